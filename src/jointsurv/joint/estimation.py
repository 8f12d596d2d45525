"""Maximising the joint likelihood: from the two-stage fit, through ever finer quadrature."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jointsurv.errors import ConvergenceError, SeparationError, listing
from jointsurv.joint.baselines import Steps
from jointsurv.joint.likelihood import Blocks, Evaluation, FollowUp, Rule, evaluate, plug_in_terms
from jointsurv.joint.structure import Structure
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import require_independent
from jointsurv.numerics.solvers import Convergence, minimize

RULES = (
    Rule((5, 3, 3, 3), 3),
    Rule((8, 4, 3, 3), 4),
    Rule((16, 5, 3, 3), 6),
    Rule((28, 8, 4, 3), 9),
    Rule((48, 12, 5, 3), 14),
)
# A rule is fine enough when it moves the estimates by less than this many standard errors.
SETTLED = 0.1
# By how much, for each subject, a coarse rule's likelihood may disagree with its gradient.
NOISE = 1e-4
# A search that takes longer is usually misled by its rule, and does better under the next.
ITERATIONS_PER_RULE = 15
# Less curvature than this, on the standardised scale, is none.
FLAT = 1e-8


@dataclass(frozen=True, eq=False)
class Optimum:
    """The estimates, and the likelihood's derivatives there under weights of mean one."""

    parameters: Array
    free: Array
    at: Evaluation
    rule: Rule
    convergence: Convergence

    @cached_property
    def inverse(self) -> Array:
        """The inverse information, with zeros for the parameters that are held at zero."""
        inverse, free = np.zeros_like(self.at.information), np.ix_(self.free, self.free)
        inverse[free] = np.linalg.inv(self.at.information[free])
        return inverse


def maximise(
    model: Structure, data: FollowUp, factor: Array, free: Array, names: list[str]
) -> Optimum:
    """Fit the model, starting from a mixed model whose Cholesky factor is `factor`.

    `free` lists the parameters to estimate; the rest are zero. `names` is for messages.
    """
    blocks = Blocks(model, data, RULES[0])
    parameters = _two_stage(model, data, blocks, factor, free, names)
    iterations = evaluations = 0
    for rule in RULES:
        blocks = blocks if rule is RULES[0] else Blocks(model, data, rule)
        search = _Search(model, blocks, data.weights, rule, parameters, free)
        found, record = minimize(
            search,
            parameters[free],
            tolerance=1e-2 if rule is RULES[0] else 1e-5,
            max_iterations=ITERATIONS_PER_RULE,
            noise=NOISE * len(data.weights),
        )
        iterations, evaluations = iterations + record.iterations, evaluations + record.evaluations
        step = found - parameters[free]
        parameters = search.whole(found)
        information = search.last.information[np.ix_(free, free)]
        moved = np.sqrt(abs(step @ information @ step)) if record.converged else np.inf
        if rule is not RULES[0] and moved < SETTLED:
            break
    record = replace(record, iterations=iterations, evaluations=evaluations)
    _require_maximum(information, record, free, names)
    if moved > 5 * SETTLED:
        raise ConvergenceError(
            f"The joint model did not converge: the finest quadrature still moved the estimates "
            f"by {moved:.1f} standard errors. Try fewer random effects."
        )
    at = replace(search.last, loglik=search.last.loglik + record.criterion / 2)
    return Optimum(parameters, free, at, rule, record)


@dataclass(eq=False)
class _Search:
    """The objective in the free parameters, which remembers its last evaluation."""

    model: Structure
    blocks: Blocks
    weights: Array
    rule: Rule
    start: Array
    free: Array

    def whole(self, point: Array) -> Array:
        parameters = self.start.copy()
        parameters[self.free] = point
        return parameters

    def __call__(self, point: Array) -> tuple[float, Array, Array]:
        # A wild trial step may overflow. Its value is then not finite, and the step is halved.
        with np.errstate(all="ignore"):
            at = evaluate(self.model, self.blocks, self.weights, self.rule, self.whole(point))
        self.last = at
        value = -at.loglik if np.isfinite(at.loglik + at.information.sum()) else np.inf
        return value, -at.gradient[self.free], at.information[np.ix_(self.free, self.free)]


def _two_stage(
    model: Structure, data: FollowUp, blocks: Blocks, factor: Array, free: Array, names: list[str]
) -> Array:
    """The mixed model's estimates, and the hazards' with each predicted path taken as true."""
    parameters = np.zeros(model.size)
    # A zero on the factor's diagonal is a stationary point, which Newton's method never leaves.
    floor = 0.05 * min(1.0, np.abs(factor).max())
    factor = factor + np.diag(np.where(np.abs(np.diag(factor)) < floor, floor - np.diag(factor), 0))
    parameters[model.marker.n_fixed : model.log_sigma] = factor[np.tril_indices(len(factor))]
    matrix = model.marker.matrix(parameters)
    squares = matrix.T @ data.subjects.grams @ matrix
    effects = np.linalg.solve(squares[:, 1:, 1:] + np.eye(len(factor)), -squares[:, 1:, :1])
    known = np.column_stack([np.ones(len(effects)), effects[:, :, 0]])
    if (data.entry > model.clock.start).any():
        blocks = Blocks(model, data, RULES[0], from_entry=True)
    own = free[free > model.log_sigma]

    def objective(point: Array) -> tuple[float, Array, Array]:
        parameters[own] = point
        value, gradient, hessian = plug_in_terms(model, blocks, data.weights, known, parameters)
        latest[:] = hessian[np.ix_(own, own)]
        return value, gradient[own], latest.copy()

    latest = np.empty((len(own), len(own)))
    _set_crude_rates(model, parameters, lambda: objective(parameters[own]), own)
    initial = objective(parameters[own])[2]
    # The baseline goes first, so that the term which is blamed is one that the user wrote.
    order = np.argsort(own < model.baseline_first[0], kind="stable")
    require_independent(initial[np.ix_(order, order)], [names[j] for j in own[order]], "term", 1e-9)
    found, record = minimize(objective, parameters[own], tolerance=1e-6, max_iterations=60)
    shrunk = np.diag(np.linalg.inv(initial)) / _variances(latest)
    runaway = own[np.argsort(shrunk, kind="stable")][: (shrunk < 1e-5).sum()]
    if len(runaway):
        terms = runaway[runaway < model.baseline_first[0]]
        raise SeparationError(
            f"The likelihood keeps rising as the coefficient of "
            f"{listing(names[j] for j in (terms if len(terms) else runaway))} runs off to "
            "infinity: it separates those with the event from those without. Drop the term, or "
            "merge its levels.",
            names[terms[0] if len(terms) else runaway[0]],
        )
    record.require("two-stage fit that starts the joint model")
    parameters[own] = found
    return parameters


def _set_crude_rates(
    model: Structure, parameters: Array, terms: Callable[[], tuple[float, Array, Array]], own: Array
) -> None:
    """Set each baseline to events over exposure, piece by piece where it has pieces."""
    # Starting from one event in the length of follow-up keeps the sums below in range.
    parameters[model.baseline_first[0] :] = -np.log(
        1 if model.clock.discrete else model.marker.reach
    )
    _, gradient, hessian = terms()
    for baseline, first in zip(model.baselines, model.baseline_first, strict=False):
        places = np.searchsorted(own, first) + np.arange(baseline.size)
        # A basis sums to one, so a row of the Hessian sums to the expected count.
        expected = hessian[np.ix_(places, places)].sum(axis=1)
        observed = expected - gradient[places]
        ratio = (
            observed / expected if isinstance(baseline, Steps) else observed.sum() / expected.sum()
        )
        parameters[own[places]] += np.log(ratio)


def _variances(information: Array) -> Array:
    """The diagonal of the inverse, and very large along any direction that is flat."""
    curvature, directions = np.linalg.eigh(information)
    return directions**2 @ (1 / np.maximum(curvature, 1e-15 * curvature.max()))


def _require_maximum(
    information: Array, record: Convergence, free: Array, names: list[str]
) -> None:
    if not np.isfinite(information).all():
        replace(record, converged=False).require("joint model")
    curvature, directions = np.linalg.eigh(information)
    if record.converged and curvature[0] > max(FLAT, 1e-14 * curvature[-1]):
        return
    loading = np.abs(directions[:, np.argmin(np.abs(curvature))])
    # Baseline parameters share one name, and must not crowd out a term that runs off with them.
    flat = listing(names[j] for j in free[loading > loading.max() / 10])
    reason = "it stopped where the likelihood is flat" if record.converged else record.message
    raise ConvergenceError(
        f"The joint model did not converge: {reason} after {record.iterations} iterations. The "
        f"data say least about {flat}. Try fewer associations, random effects or knots."
    )
