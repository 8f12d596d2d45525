"""The curves of subjects of whom only the covariates are known, with their gradients.

Every log hazard is linear in v = (1, u), and u is standard normal. So one rule for u and one walk
through time give all the curves, and one pass back gives their derivatives.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from jointsurv.latent.likelihood import log_class_prior
from jointsurv.latent.rows import Covariates
from jointsurv.numerics import Array
from jointsurv.numerics.differences import jacobian
from jointsurv.numerics.linalg import sum_by
from jointsurv.numerics.quadrature import gauss_hermite
from jointsurv.prediction.latent_model import LatentModel

PANELS, ORDER = 6, 3
# The relative error allowed on each axis of u, and the reach of an even grid in SDs.
TOLERANCE, REACH = 1e-3, 5.5
MOST_NODES, LEAST_MASS = 2048, 1e-7
# Beyond this many patterns of covariates, those whose log hazards share a cell are averaged. The
# error is of the order of the squared width, which so shrinks as fast as a standard error.
MOST_EXACT, CELL_WIDTH = 32, 1.5
BLOCK_SIZE = 40_000
# Nobody survives a step with this log hazard, and a larger one would cost the gradient digits.
CERTAIN = 12.0


@dataclass(frozen=True, eq=False)
class Patterns:
    """Rows of covariates: for each cause the multiples of `Curves.of_time`, and the stratum."""

    parts: list[Array]
    stratum: Array

    @classmethod
    def of(cls, covariates: Covariates) -> "Patterns":
        """Each subject's raw columns, then a one for their centring, then the offset."""
        pairs = zip(covariates.parts, covariates.offsets.T, strict=True)
        return cls(
            [np.c_[own, np.ones(len(own)), offset] for own, offset in pairs], covariates.stratum
        )

    @property
    def table(self) -> Array:
        return np.column_stack([*self.parts, self.stratum])

    def pooled(self, group: Array, weights: Array) -> "Patterns":
        """The mean of each group, whose members share a stratum."""
        totals = np.bincount(group, weights)
        shares, stratum = (weights / totals[group])[:, None], np.zeros(len(totals), dtype=np.intp)
        stratum[group] = self.stratum
        return Patterns([sum_by(group, own * shares, len(totals)) for own in self.parts], stratum)


class Curves:
    """Four curves at increasing `times`, for the causes in the mask `chosen` together.

    They are the incidence F(t), the integral of s dF(s), survival from all causes, and dF/dt.
    The times of the cohort's `events` show where the integrals need short steps.

    Attributes
    ----------
    steps : ndarray
        The nodes of the integral over time.
    of_time : list of ndarray
        For each cause, each column's function of time at the steps and then at `times`.
    telling : list of ndarray
        The rows of those by which the nodes are placed and the subjects grouped.
    baselines : list of list
        For each cause and stratum, the log baseline there and its derivative in its parameters.
    """

    def __init__(self, model: LatentModel, times: Array, chosen: Array, events: Array) -> None:
        self.model, self.times, self.chosen = model, times, chosen
        structure, clock = model.structure, model.structure.clock
        assert clock
        # A hazard may have no value at the very start.
        instants = np.maximum(times, clock.start + 1e-6 * (model.end - clock.start))
        if not clock.discrete:
            shares = np.arange(PANELS) / PANELS
            even = clock.start + (instants[-1] - clock.start) * shares[2::2]
            crowded = np.quantile(np.r_[events[events < instants[-1]], instants[-1]], shares)
            edges = np.unique(np.r_[clock.edges, instants, even, crowded])
            clock = replace(clock, edges=edges[edges < instants[-1]])
        nodes, widths, _, place = clock.nodes(np.array([clock.start]), instants[-1:], ORDER)
        self.steps = nodes[place]
        self.ends = np.searchsorted(self.steps, times, side="right")
        at = np.r_[self.steps, instants]
        self.of_time = [np.c_[h.time_part(at), np.ones((len(at), 2))] for h in structure.hazards]
        # Long before any event, as at birth on an age scale, hazards vary widely and matter little.
        telling = (at >= events.min()) | (np.arange(len(at)) >= len(self.steps))
        self.telling = [own[telling] for own in self.of_time]
        log_widths = np.r_[np.log(widths[place]), 0 * times]
        self.baselines = [
            [self._baseline(cause, stratum, at, log_widths) for stratum in range(len(model.strata))]
            for cause in range(len(model.causes))
        ]

    def _baseline(
        self, cause: int, stratum: int, at: Array, log_widths: Array
    ) -> tuple[Array, Array]:
        structure, count = self.model.structure, len(self.steps)
        baseline = structure.hazards[cause].baselines[stratum]
        own = self.model.theta[structure.baselines[cause][stratum]]
        first, multipliers = baseline(at)
        design = np.zeros((len(at), baseline.size))
        design[np.arange(len(at)), first + np.arange(baseline.width)[:, None]] = multipliers
        values = design @ own + log_widths
        assert structure.clock
        if structure.clock.discrete:
            values[:count][~np.isin(self.steps, baseline.breaks)] = -np.inf
            # Masses have no rate until they are smoothed. It only weighs strata and causes against
            # each other: one baseline alone cancels from a ratio.
            masses = structure.clock.edges
            bandwidth = (masses.std() or 1.0) * len(masses) ** -0.2
            smoothed = own - ((at[count:, None] - baseline.breaks) / bandwidth) ** 2 / 2
            values[count:], design[count:] = logsumexp(smoothed, axis=1), softmax(smoothed, axis=1)
        return values, design

    def _loadings(self, theta: Array) -> Array:
        """By class, each column's form in v, the causes' columns one after another."""
        structure, by_class = self.model.structure, []
        for parameters in self.model.classes.expand(theta):
            matrix, rows = structure.matrix(parameters), []
            for terms in structure.terms:
                forms = parameters[terms.place, None] * matrix[terms.column]
                rows += [terms.transform @ forms, -terms.shift @ forms, matrix[0]]
            by_class.append(np.vstack(rows))
        return np.array(by_class)

    def _shares(self, theta: Array) -> Array:
        return np.exp(log_class_prior(self.model.classes, theta, np.ones((1, 1))))[:, 0]

    def _by_cause(self, rows: Array) -> list[Array]:
        return np.split(rows, np.cumsum([own.shape[1] for own in self.of_time])[:-1])

    def _roots(self, loadings: Array) -> list[Array]:
        """For each cause, R such that |R·parts|² is the mean square of the log hazard's form."""
        return [
            np.linalg.qr((own[:, None] * forms.T).reshape(-1, len(forms))).R / math.sqrt(len(own))
            for own, forms in zip(self.telling, self._by_cause(loadings), strict=True)
        ]

    def groups(self, arms: list[Patterns], weights: Array) -> Array:
        """Number the subjects so that those of one number have nearly one hazard in every arm."""
        exact = _row_codes(np.hstack([arm.table for arm in arms]))
        if exact.max() < MOST_EXACT:
            return exact
        theta, shares = self.model.theta, weights / weights.sum()
        roots = self._roots(np.tensordot(self._shares(theta), self._loadings(theta), 1))
        places = np.hstack(
            [own @ root.T for arm in arms for own, root in zip(arm.parts, roots, strict=True)]
        )
        places = (places - shares @ places) / math.sqrt(len(arms))
        axes = np.linalg.eigh((places.T * shares) @ places)[1]
        cells = np.round(places @ axes * len(weights) ** 0.25 / CELL_WIDTH)
        return _row_codes(np.column_stack([cells, *(arm.stratum for arm in arms)]))

    def means(self, arms: list[Patterns], weights: Array) -> tuple[Array, Array]:
        """Each pattern's curves, and the gradient in θ of their sum under `weights`.

        They are by arm, pattern, curve and time; and by arm, curve, time and parameter.
        """
        theta, structure = self.model.theta, self.model.structure
        loadings, shares = self._loadings(theta), self._shares(theta)
        others = np.r_[: structure.n_dense, structure.size : len(theta)]

        def summaries(values: Array) -> Array:
            point = theta.copy()
            point[others] = values
            return np.c_[self._loadings(point).reshape(len(shares), -1), self._shares(point)]

        slopes = jacobian(summaries, theta[others])
        values = np.zeros((len(arms), len(weights), 4, len(self.times)))
        gradient = np.zeros((len(arms), 4, len(self.times), len(theta)))
        for forms, share, slope in zip(loadings, shares, slopes, strict=True):
            basis, nodes, masses = self._rule(arms, weights, forms)
            turned = self._by_cause(forms @ basis)
            size = max(1, BLOCK_SIZE // (len(masses) * len(self.of_time[0])))
            for a, arm in enumerate(arms):
                blocks = [
                    self._walk(arm, own, weights[own], turned, nodes, masses)
                    for own in np.split(np.arange(len(weights)), range(size, len(weights), size))
                ]
                own = np.concatenate([block[0] for block in blocks])
                of_forms, of_baselines = (share * sum(block[j] for block in blocks) for j in (1, 2))
                values[a] += share * own
                gradient[a] += of_baselines
                of_forms = (of_forms @ basis.T).reshape(4, len(self.times), -1)
                of_share = np.tensordot(weights, own, 1)[..., None]
                gradient[a][..., others] += np.concatenate([of_forms, of_share], axis=2) @ slope
        return values, gradient

    def _rule(
        self, arms: list[Patterns], weights: Array, forms: Array
    ) -> tuple[Array, Array, Array]:
        """A basis for v along which the hazards vary most, with nodes on it and their masses."""
        pairs = list(zip(self.telling, self._by_cause(forms[:, 1:]), strict=True))
        squares = np.zeros((sum(len(own) for own in self.telling), *[forms.shape[1] - 1] * 2))
        for arm in arms:
            by_cause = []
            for parts, (of_time, own) in zip(arm.parts, pairs, strict=True):
                rows = of_time[:, :, None] * own
                by_cause.append(rows.mT @ ((parts.T * weights) @ parts) @ rows)
            squares = squares + np.concatenate(by_cause) / len(arms)
        axes = np.linalg.eigh(squares.mean(axis=0))[1][:, ::-1]
        spreads = np.sqrt(abs(np.einsum("ja,tjk,ka->ta", axes, squares, axes)).max(axis=0))
        active = spreads**2 / 2 > TOLERANCE
        points, masses = _normal_rule(spreads[active])
        basis = np.zeros((1 + len(axes), 1 + active.sum()))
        basis[0, 0], basis[1:, 1:] = 1, axes[:, active]
        return basis, np.vstack([np.ones(len(masses)), points]), masses

    def _walk(
        self,
        arm: Patterns,
        own: Array,
        weights: Array,
        forms: list[Array],
        nodes: Array,
        masses: Array,
    ) -> tuple[Array, Array, Array]:
        """Some patterns' curves, and their weighted gradient in `forms` and in the baselines."""
        count, stratum, hazards, rates = len(self.steps), arm.stratum[own], [], []
        for cause, (parts, of_time) in enumerate(zip(arm.parts, self.of_time, strict=True)):
            loadings = of_time @ (parts[own, :, None] * forms[cause])
            loadings[..., 0] += [self.baselines[cause][s][0] for s in stratum]
            eta = loadings @ nodes
            hazards.append(np.exp(np.minimum(eta[:, :count], CERTAIN)))
            rates.append(np.exp(np.minimum(eta[:, count:], 100)) * self.chosen[cause])
        total = reduce(np.add, hazards) + 1e-100
        alive = np.exp(-np.minimum(_running(total), 250))
        lost = alive[:, :-1] - alive[:, 1:]
        # As in a forecast, each step's loss is shared among the causes by their hazards.
        share = sum(h for h, c in zip(hazards, self.chosen, strict=True) if c) / total
        gained, steps, survival = lost * share, self.steps[:, None], alive[:, self.ends]
        incidence, moment = _running(gained), _running(gained * steps)
        curves = [incidence[:, self.ends], moment[:, self.ends], survival, sum(rates) * survival]
        at_ends = np.stack(curves, axis=1)

        # A step's hazard adds to that step's loss, and thins all that comes after it.
        weighted, times = nodes * masses, np.arange(len(self.times))
        after = (at_ends[:, :, :, None] * weighted).reshape(len(own), -1, len(masses))
        common, lost = share * (alive[:, 1:] - lost / total), lost / total
        before = np.arange(count) < self.ends[:, None, None]
        structure, of_forms = self.model.structure, []
        of_baselines = np.zeros((4, len(times), len(self.model.theta)))
        for cause, hazard in enumerate(hazards):
            direct = common + lost if self.chosen[cause] else common
            # By pattern, curve, time, entry of v and row.
            slopes = np.zeros((len(own), 4, len(times), len(nodes), count + len(times)))
            stepwise = slopes[..., :count]
            stepwise -= (after @ hazard.mT).reshape(stepwise.shape)
            stepwise[:, 0] += (weighted @ (hazard * (direct + incidence[:, 1:])).mT)[:, None]
            stepwise[:, 1] += (weighted @ (hazard * (direct * steps + moment[:, 1:])).mT)[:, None]
            stepwise *= before
            instant = (rates[cause] * survival) @ weighted.T
            slopes[:, 3][:, times, :, count + times] = instant.transpose(1, 0, 2)
            by_column = slopes.reshape(len(own), -1, count + len(times)) @ self.of_time[cause]
            summed = np.einsum("por,pr->or", by_column, arm.parts[cause][own] * weights[:, None])
            of_forms.append(summed.reshape(4, len(times), len(nodes), -1).mT)
            for s in np.unique(stratum):
                by_row = np.tensordot(weights * (stratum == s), slopes[:, :, :, 0], 1)
                of_baselines[..., structure.baselines[cause][s]] = (
                    by_row @ self.baselines[cause][s][1]
                )
        return at_ends @ masses, np.concatenate(of_forms, axis=2), of_baselines


def _running(increments: Array) -> Array:
    """Sums over the steps so far, starting with none."""
    sums = np.zeros((len(increments), increments.shape[1] + 1, increments.shape[2]))
    np.cumsum(increments, axis=1, out=sums[:, 1:])
    return sums


def _row_codes(table: Array) -> Array:
    """Equal rows get equal numbers, from zero."""
    table = np.c_[table[:, (table != table[0]).any(axis=0)], np.zeros(len(table))]
    order, codes = np.lexsort(table.T), np.empty(len(table), dtype=np.intp)
    codes[order] = np.r_[0, np.diff(table[order], axis=0).any(axis=1).cumsum()]
    return codes


def _normal_rule(spreads: Array) -> tuple[Array, Array]:
    """Points, a row for each axis, and masses, for log hazards with these SDs along the axes."""
    points, masses = np.empty((0, 1)), np.ones(1)
    # On few axes nodes are cheap, and less is smoothed away by the others.
    tolerance = TOLERANCE if len(spreads) > 2 else TOLERANCE / 20
    for axis, spread in enumerate(spreads):
        if spread > 1.5 or (axis == 0 and spread > 0.6):
            # Survival is then nearly a step, on which an even grid beats Gauss's rule.
            step = min(0.9, math.pi**2 / -math.log(tolerance) / spread)
            own = step * np.arange(-(REACH // step), REACH // step + 1)
            weights = softmax(-(own**2) / 2)
        else:
            # The error of Gauss's rule for the mean of exp(spread·u).
            errors = (spread ** (2 * n) / math.perm(2 * n, n) for n in range(1, 20))
            nodes, weights = gauss_hermite(1 + sum(error > tolerance for error in errors))
            own = nodes[:, 0]
        points = np.vstack([np.repeat(points, len(own), axis=1), np.tile(own, len(masses))])
        masses = np.outer(masses, weights).ravel()
        points, masses = points[:, masses > LEAST_MASS], masses[masses > LEAST_MASS]
        if len(masses) > MOST_NODES:
            from scipy.stats import qmc

            half = ndtri(qmc.Sobol(len(spreads), seed=0).random(MOST_NODES // 2)).T
            return np.hstack([half, -half]), np.full(MOST_NODES, 1 / MOST_NODES)
    return points, masses / masses.sum()
