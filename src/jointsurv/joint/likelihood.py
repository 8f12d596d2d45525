"""The joint likelihood with its gradient and Hessian, by adaptive Gauss–Hermite quadrature.

Write s(u) and H(u) for the score and Hessian that a subject would give were u known. Their score
is E s and their Hessian E H + Var s, both over u given their data. A late entrant is counted a
second time, with a negative weight, as someone never measured who was censored at entry.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jointsurv.joint import kernels
from jointsurv.joint.structure import Rows, Structure, Subjects
from jointsurv.numerics import Array
from jointsurv.numerics.quadrature import gauss_hermite

# Numbers in a block's largest array, which should stay in the processor's cache.
BLOCK_SIZE = 400_000
# Blocks are kept between evaluations up to this many bytes, and beyond it are built again.
KEPT_BYTES = 500e6


@dataclass(frozen=True)
class Rule:
    """The fineness of the quadrature: nodes on each axis of u, and on each panel of time."""

    counts: tuple[int, ...]
    order: int

    def points(self, size: int) -> tuple[Array, Array]:
        """The standard normal nodes in `size` dimensions, and their log weights."""
        points, weights = gauss_hermite(*self.counts[:size])
        return points, np.log(weights)


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The subjects of a fit, with weights scaled to a mean of one."""

    subjects: Subjects
    entry: Array
    exit: Array
    status: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Block:
    """Some subjects with the rows of their cumulative hazards and of their events."""

    positions: Array
    subjects: Subjects
    exposure: Rows
    events: Rows
    sign: float = 1.0

    @classmethod
    def of(
        cls, model: Structure, data: FollowUp, positions: Array, lower: Array, order: int
    ) -> "Block":
        """The subjects at `positions`, at risk from their time in `lower` to their exit."""
        subjects, upper = data.subjects.take(positions), data.exit[positions]
        exposure = model.integrals(subjects, lower[positions], upper, order)
        events = model.events(subjects, upper, data.status[positions])
        return cls(positions, subjects, exposure, events)


class Blocks:
    """A cohort in blocks that can be gone through again and again, in bounded memory.

    With `from_entry` each hazard runs from the subject's entry. Otherwise it runs from the start
    of the clock, and late entrants come again in blocks of negative sign.
    """

    def __init__(
        self, model: Structure, data: FollowUp, rule: Rule, *, from_entry: bool = False
    ) -> None:
        self.model, self.order = model, rule.order
        self.lower = data.entry if from_entry else np.full(len(data.exit), model.clock.start)
        points = len(rule.points(model.marker.n_random)[0])
        self.plan = [(data, 1.0, part) for part in self._split(data, data.exit, points)]
        if (data.entry > self.lower).any():
            known = data.subjects
            unseen = replace(known, visits=0 * known.visits, grams=np.zeros_like(known.grams))
            entrants = replace(data, subjects=unseen, exit=data.entry, status=0 * data.status)
            self.plan += [(entrants, -1.0, part) for part in self._split(data, data.entry, points)]
        self.kept: list[Block] = []
        self.spare = KEPT_BYTES

    def _split(self, data: FollowUp, upper: Array, points: int) -> list[Array]:
        order = np.argsort(upper, kind="stable")
        order = order[upper[order] > self.lower[order]]
        rows = self.model.clock.count(upper[order], self.order) * len(self.model.baselines)
        numbers = np.maximum(rows, self.model.size) * max(points, 2 * len(self.model.component))
        # With hundreds of parameters a block's Hessian is the larger array, and sets the size.
        block = np.cumsum(numbers) // max(BLOCK_SIZE, 4 * self.model.size**2)
        return np.split(order, np.flatnonzero(np.diff(block)) + 1)

    def __iter__(self) -> Iterator[Block]:
        yield from self.kept
        for data, sign, positions in self.plan[len(self.kept) :]:
            block = Block.of(self.model, data, positions, self.lower, self.order)
            block = replace(block, sign=sign)
            arrays = [*vars(block.exposure).values(), *vars(block.events).values()]
            self.spare -= sum(array.nbytes for array in arrays) + block.subjects.grams.nbytes
            if self.spare > 0:
                self.kept.append(block)
            yield block


class Posterior:
    """The distribution of u given a block's data, at one vector of parameters."""

    def __init__(self, model: Structure, block: Block, parameters: Array) -> None:
        self.block = block
        matrix, log_sigma = model.marker.matrix(parameters), parameters[model.log_sigma]
        grams, size = block.subjects.grams, matrix.shape[1]
        count, width = grams.shape[:2]
        self.precision = np.exp(-2 * log_sigma)
        self.pull = (grams.reshape(-1, width) @ (matrix * self.precision)).reshape(count, width, -1)
        self.squares = matrix.T @ self.pull
        self.eta, self.terms = model.log_hazard(block.exposure, parameters)
        event_eta, self.event_terms = model.log_hazard(block.events, parameters)
        # All but the cumulative hazard is Gaussian in u: exp(-v′·quadratic·v / 2).
        self.quadratic = self.squares + np.diag(np.arange(size) > 0)
        self.quadratic[block.events.owner, 0] -= event_eta.T
        self.quadratic[block.events.owner, :, 0] -= event_eta.T
        self.mode, self.axes, volume = kernels.adapt(self.quadratic, block.exposure.first, self.eta)
        log_error = log_sigma + np.log(model.marker.unit) + np.log(2 * np.pi) / 2
        self.constant = volume - block.subjects.visits * log_error

    def weigh(self, points: Array, log_weights: Array) -> tuple[Array, Array, Array, Array]:
        """Place a rule for the standard normal on each subject's axes.

        Returns v and the probability at each subject's nodes, each row's hazard there, and each
        subject's log-likelihood.
        """
        count, size = self.mode.shape
        nodes = np.ones((1 + size, count, len(points)))
        for a in range(size):
            np.matmul(self.axes[:, a], points.T, out=nodes[1 + a])
            nodes[1 + a] += self.mode[:, a, None]
        hazard, cumulative = kernels.hazards(self.block.exposure.first, self.eta, nodes)
        log_mass = log_weights + (points**2).sum(axis=1) / 2 - cumulative
        log_mass -= _quadratic_form(self.quadratic, nodes) / 2
        largest = log_mass.max(axis=1)
        log_mass -= largest[:, None]
        # Exactly zero, because a hopeless node's hazard is huge, and subnormal numbers are slow.
        mass = np.exp(np.maximum(log_mass, -100)) * (log_mass > -100)
        total = mass.sum(axis=1)
        return nodes, mass / total[:, None], hazard, largest + np.log(total) + self.constant


def _quadratic_form(matrices: Array, nodes: Array) -> Array:
    by_subject = nodes.transpose(1, 0, 2)
    return np.einsum("nak,nak->nk", matrices @ by_subject, by_subject)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The log-likelihood, its gradient and the information, with each subject's share."""

    loglik: float
    gradient: Array
    information: Array
    scores: Array
    means: Array  # of v, given the subject's data


def evaluate(
    model: Structure, blocks: Blocks, weights: Array, rule: Rule, parameters: Array
) -> Evaluation:
    """The weighted log-likelihood and its derivatives."""
    loglik, half = 0.0, np.zeros((model.size, model.size))
    scores = np.zeros((len(weights), model.size))
    means = np.empty((len(weights), 1 + model.marker.n_random))
    for block in blocks:
        weight = block.sign * weights[block.positions]
        at = Posterior(model, block, parameters)
        nodes, probability, hazard, own = at.weigh(*rule.points(model.marker.n_random))
        loglik += float(weight @ own)
        mass = probability * weight[:, None]
        at_nodes = np.zeros((model.size, *probability.shape))
        _add_marker_terms(model, at, nodes, mass, at_nodes, half)
        _add_hazard_terms(model, at, nodes, mass, hazard, at_nodes, half)
        used = _used(model, block)
        spread = at_nodes[used]
        mean = np.einsum("pnk,nk->pn", spread, probability)
        spread -= mean[:, :, None]
        spread *= np.sqrt(np.abs(mass))
        spread = spread.reshape(len(spread), -1)
        places = np.arange(model.size)[used]
        half[np.ix_(places, places)] -= block.sign / 2 * (spread @ spread.T)
        scores[np.ix_(block.positions, places)] += block.sign * mean.T
        if block.sign > 0:
            means[block.positions] = np.einsum("ank,nk->na", nodes, probability)
    return Evaluation(loglik, weights @ scores, half + half.T, scores, means)


def _used(model: Structure, block: Block) -> Array | slice:
    """The parameters that a block depends on: of point masses, only those before its end."""
    if not model.clock.discrete:
        return slice(None)
    return np.r_[np.arange(model.baseline_first[0]), np.unique(block.exposure.columns[0])]


def _add_marker_terms(
    model: Structure, at: Posterior, nodes: Array, mass: Array, scores: Array, half: Array
) -> None:
    (rows, columns), last = model.marker.entries, model.log_sigma
    by_subject, subjects = nodes.transpose(1, 0, 2), at.block.subjects
    pulled = -at.pull @ by_subject
    for score, row, column in zip(scores, rows, columns, strict=False):
        np.multiply(pulled[:, row], nodes[column], out=score)
    scores[last] = _quadratic_form(at.squares, nodes) - subjects.visits[:, None]
    moments = (by_subject * mass[:, None]) @ by_subject.transpose(0, 2, 1)
    pairs = np.tensordot(subjects.grams, moments, axes=(0, 0)) * at.precision
    half[:last, :last] += pairs[rows[:, None], rows, columns[:, None], columns] / 2
    half[last, :last] += 2 * scores[:last].reshape(last, -1) @ mass.ravel()
    half[last, last] += np.vdot(at.squares, moments)


def _add_hazard_terms(
    model: Structure,
    at: Posterior,
    nodes: Array,
    mass: Array,
    hazard: Array,
    scores: Array,
    half: Array,
) -> None:
    exposure, events, component = at.block.exposure, at.block.events, model.component
    derivative = exposure.first, exposure.columns, at.terms, component
    kernels.add_scores(*derivative, hazard, nodes, scores)
    expected = kernels.add_information(*derivative, hazard, nodes, mass, half)
    # An event's score is that of a hazard of minus one.
    minus_one = np.full((len(events.owner), mass.shape[1]), -1.0)
    kernels.add_scores(
        events.first, events.columns, at.event_terms, component, minus_one, nodes, scores
    )
    observed = np.einsum("ank,nk->an", nodes, mass)[:, events.owner]
    # A log hazard is linear in each association and in Θ, but holds their product.
    for rows, residual in ((exposure, expected), (events, -observed)):
        for cause, places in enumerate(model.effects):
            own = residual if len(model.effects) == 1 else residual * (rows.cause == cause)
            for place, form in zip(places, rows.forms, strict=False):
                half[place, : model.log_sigma] += (form @ own.T)[model.marker.entries]


def plug_in_terms(
    model: Structure, blocks: Blocks, weights: Array, known: Array, parameters: Array
) -> tuple[float, Array, Array]:
    """Minus the hazards' log-likelihood and its derivatives, were each subject's v `known`."""
    linear, size = model.n_linear, known.shape[1]
    count = linear + len(model.associations)
    picked = np.r_[np.arange(linear), linear + size * np.arange(count - linear)]
    value, gradient, half = 0.0, np.zeros(model.size), np.zeros((model.size, model.size))
    paths = model.marker.matrix(parameters) @ known.T
    for block in blocks:
        for rows in (block.exposure, block.events):
            owner, columns = block.positions[rows.owner], rows.columns[picked]
            marker = np.einsum("arg,rg->ag", rows.forms, paths.take(owner, axis=1))
            values = np.vstack([rows.linear, marker])
            eta = np.einsum("fg,fg->g", parameters.take(columns), values) + rows.log_weight
            if rows is block.events:
                residual = -weights[owner]
                value += residual @ eta
            else:
                residual = weights[owner] * np.exp(np.minimum(eta, kernels.LARGEST_LOG))
                value += residual.sum()
                whole, flat = np.array([0, len(eta)]), np.zeros(count, dtype=np.intp)
                one = np.ones((1, 1, 1))
                kernels.add_information(
                    whole, columns, values, flat, residual[:, None].copy(), one, one[0], half
                )
            gradient += np.bincount(columns.ravel(), (values * residual).ravel(), model.size)
    return float(value), gradient, half + half.T
