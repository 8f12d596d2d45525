"""Maximising Taffé and May's likelihood, from the staged starting values that they describe."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from jointsurv.dating import kernel as k
from jointsurv.dating.error_law import WIDEST_SHAPE, law
from jointsurv.dating.histories import Histories
from jointsurv.dating.kernel import Parts
from jointsurv.numerics import Array
from jointsurv.numerics.normal import LOG_ROOT_TWO_PI
from jointsurv.numerics.quadrature import gauss_hermite
from jointsurv.numerics.solvers import Convergence, minimize

NODE_LADDER = (1, 3, 5, 7, 11, 15, 21, 29, 41, 57, 81, 113, 161, 241, 361, 541, 811)
QUADRATURE_TOLERANCE = 1e-5
SHAPE, SHAPE_STEP = k.SIZE, 1e-3
# Each SD is floor·cosh(x). A collapsing SD then ends at x = 0, an ordinary optimum.
FLOORS = {k.SLOPE_SD: 0.02, k.ERROR_SD: 0.02, k.EXIT_SD: 0.1, k.BACK_SD: 0.01, k.FRAILTY_SD: 0.01}

MODELS = {
    "1": Parts(back_time=True, given_slopes=True),
    "2": Parts(differences=True),
    "3": Parts(exit=True),
    "2&3": Parts(differences=True, exit=True),
    "1&2": Parts(back_time=True, differences=True),
    "1&2&3": Parts(back_time=True, differences=True, exit=True),
}
SHAPES = {"lognormal": 0.0, "weibull": 1.0, "gengamma": None}


class State(NamedTuple):
    """The parameters: the kernel's and the shape, then covariates' effects on SLOPE and GAMMA0."""

    core: Array
    on_slope: Array
    on_level: Array


class Outcome(NamedTuple):
    """For each person the log-likelihood, the scores, and the posterior means of b and s."""

    loglik: Array
    scores: Array
    effects: Array
    hessian: Array


@cache
def _rules() -> tuple[Array, Array]:
    """The ladder's rules for a plain integral, stacked, and where each begins."""
    rules = []
    for count in NODE_LADDER:
        nodes, weights = gauss_hermite(count)
        # The far nodes of a long rule have weights that underflow.
        near = np.abs(nodes[:, 0]) < 35
        z = nodes[near, 0]
        rules.append(np.column_stack([z, np.log(weights[near]) + z**2 / 2 + LOG_ROOT_TWO_PI]))
    return np.vstack(rules), np.cumsum([0, *map(len, rules)])


def free_parameters(parts: Parts, free_shape: bool) -> list[int]:
    """The places in `State.core` that a model estimates."""
    free = [k.SLOPE, k.SLOPE_SD, k.ERROR_SD] * parts.differences
    free += [k.ALPHA0, k.ALPHA1, k.EXIT_SD] * parts.exit
    free += [k.ALPHA2] * (parts.exit and parts.differences)
    free += [k.GAMMA1, k.GAMMA2, k.BACK_SD, *[SHAPE] * free_shape] * parts.back_time
    if parts.back_time or parts.level:
        free += [k.GAMMA0, k.FRAILTY_SD, *[k.LINK] * parts.differences]
    return sorted(free)


def _first_rungs(parts: Parts, core: Array) -> tuple[int, int]:
    """The rules that a search starts with: across the windows' cut, and along it."""
    across = 3 if parts.back_time else int(parts.level)
    if not parts.differences:  # nothing depends on s, and one node is exact
        return across, 0
    # Three nodes serve only where 2&3 has shown that treatment depends gently on the slope.
    is_gentle = parts.back_time and abs(core[k.ALPHA2]) < np.exp(core[k.EXIT_SD] - core[k.SLOPE_SD])
    return across, 2 if core[SHAPE] or (parts.exit and not is_gentle) else 1


class Likelihood:
    """One model on one set of people, with each person's quadrature as it stands.

    The vector of a state is its free core parameters followed by the covariates' effects.
    """

    def __init__(
        self,
        people: Histories,
        parts: Parts,
        start: State,
        *,
        free_shape: bool = False,
        slopes: Array | None = None,
    ) -> None:
        self.people, self.parts, self.start = people, parts, start
        self.free = free_parameters(parts, free_shape)
        self.linked = [k.SLOPE] * parts.differences + [k.GAMMA0] * parts.level
        lines, person = people.lines, people.person
        with np.errstate(divide="ignore"):
            limits = np.log(np.array([people.lower, people.upper])[:, person] + people.time)
            log_follow_up = np.log(people.follow_up)
        self.counts = np.ascontiguousarray(np.column_stack([people.root, *limits]))
        self.rows = np.column_stack(
            [
                people.first,
                people.counts,
                lines.mean_time + people.lower,
                *lines[1:],
                log_follow_up,
                people.treated,
                np.zeros(len(people)) if slopes is None else slopes,
            ]
        )
        self.frames = np.zeros((len(people), 6))
        self.frames[:, 1] = start.core[k.SLOPE]
        self.rungs = np.tile(_first_rungs(parts, start.core), (len(people), 1))

    def vector(self, state: State) -> Array:
        return np.concatenate([state.core[self.free], *state[1 : 1 + len(self.linked)]])

    def state(self, vector: Array) -> State:
        core = self.start.core.copy()
        core[self.free] = vector[: len(self.free)]
        effects = vector[len(self.free) :].reshape(
            len(self.linked), self.people.covariates.shape[1]
        )
        return State(core, *effects, *self.start[1 + len(effects) :])

    def __call__(self, vector: Array, adapt: bool = True, tolerance: float = np.inf) -> Outcome:
        """Evaluate, after moving the nodes if `adapt`, and adding nodes to meet `tolerance`."""
        state, people = self.state(vector), self.people
        own = np.tile(state.core[: k.SIZE], (len(people), 1))
        own[:, k.SLOPE] += people.covariates @ state.on_slope
        own[:, k.GAMMA0] += people.covariates @ state.on_level

        def run(shape: float, adapt: bool, tolerance: float) -> tuple[Array, Array, Array]:
            data = self.rows, self.counts, own, self.parts, (law(shape), law(0.0)), *_rules()
            return k.evaluate(*data, self.frames, self.rungs, adapt, tolerance)

        shape = float(state.core[SHAPE])
        loglik, means, hessians = run(shape, adapt, tolerance)
        scores = means[:, : k.SIZE]
        if SHAPE in self.free:
            # The incomplete gamma function has no closed derivative in its shape.
            up, down = (run(shape + step, False, np.inf) for step in (SHAPE_STEP, -SHAPE_STEP))
            scores = np.column_stack([scores, (up[0] - down[0]) / (2 * SHAPE_STEP)])
            hessians = np.pad(hessians, ((0, 0), (0, 1), (0, 1)))
            mixed = (up[1] - down[1])[:, : k.SIZE] / (2 * SHAPE_STEP)
            hessians[:, SHAPE, :SHAPE] = hessians[:, :SHAPE, SHAPE] = mixed
            hessians[:, SHAPE, SHAPE] = (up[0] - 2 * loglik + down[0]) / SHAPE_STEP**2
        count = people.covariates.shape[1]
        places = np.array([*self.free, *np.repeat(self.linked, count)], dtype=int)
        loads = np.hstack(
            [np.ones((len(people), len(self.free))), *[people.covariates] * len(self.linked)]
        )
        hessian = np.tensordot(people.weights, hessians, 1)[np.ix_(places, places)]
        for j in range(len(self.free), len(places)):
            row = (people.weights * loads[:, j]) @ (hessians[:, places[j], places] * loads)
            hessian[j] = hessian[:, j] = row
        return Outcome(loglik, scores[:, places] * loads, means[:, k.SIZE :], hessian)


class _Search:
    """The likelihood as the solver sees it: negated, with floors under the SDs."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.floored = [j for j, place in enumerate(likelihood.free) if place in FLOORS]
        self.floors = np.array([FLOORS[likelihood.free[j]] for j in self.floored])
        self.best = np.inf, likelihood.frames.copy()

    def enter(self, vector: Array) -> Array:
        point = vector.copy()
        point[self.floored] = np.arccosh(
            np.maximum(np.exp(vector[self.floored]) / self.floors, 1.5)
        )
        return point

    def leave(self, point: Array) -> Array:
        vector, x = point.copy(), point[self.floored]
        vector[self.floored] = np.log(self.floors / 2) + np.logaddexp(x, -x)
        return vector

    def __call__(
        self, point: Array, adapt: bool = True, tolerance: float = np.inf
    ) -> tuple[float, Array, Array]:
        likelihood, vector = self.likelihood, self.leave(point)
        too_skewed = abs(likelihood.state(vector).core[SHAPE]) > WIDEST_SHAPE
        if too_skewed or np.abs(vector[self.floored]).max() > 6:
            return np.inf, point, np.eye(len(point))
        if adapt:  # Seek the modes from those of the best point, never from a wild trial's.
            likelihood.frames[:] = self.best[1]
        with np.errstate(all="ignore"):
            outcome, weights = likelihood(vector, adapt, tolerance), likelihood.people.weights
            value, gradient = -float(weights @ outcome.loglik), -weights @ outcome.scores
        if not np.isfinite(value + outcome.hessian.sum()):
            return np.inf, point, np.eye(len(point))
        if value < self.best[0]:
            self.best = value, likelihood.frames.copy()
        rate, curvature = np.ones(len(point)), np.zeros(len(point))
        rate[self.floored] = np.tanh(point[self.floored])
        curvature[self.floored] = 1 - rate[self.floored] ** 2
        hessian = np.diag(gradient * curvature) - outcome.hessian * np.outer(rate, rate)
        return value, gradient * rate, hessian

    def roughly(self) -> tuple[Array, Convergence]:
        """Near the optimum, on few nodes."""
        likelihood = self.likelihood
        start = self.enter(likelihood.vector(likelihood.start))
        noise = 0.1 + 2e-4 * len(likelihood.people)
        if likelihood.start.core[SHAPE] != 0:  # A skewed law's windows end in a cliff.
            likelihood(self.leave(start), tolerance=1e-2)
        # The nodes move between calls. A rise within their error must not stall the search.
        return minimize(self, start, tolerance=noise, max_iterations=40, noise=noise)

    def exactly(self, start: Array) -> tuple[Array, Convergence, float]:
        """A few steps on the nodes chosen at `start`, which held still give exact derivatives.

        Also returns what the steps gained, for each person.
        """
        values: list[float] = []

        def held(point: Array) -> tuple[float, Array, Array]:
            found = self(point, False) if values else self(point, True, QUADRATURE_TOLERANCE)
            values.append(found[0])
            return found

        point, record = minimize(held, start, tolerance=1e-5, max_iterations=4)
        return point, record, (values[0] - min(values)) / len(self.likelihood.people)


@dataclass(frozen=True, eq=False)
class Solution:
    """A maximum of the likelihood. `at_floor` holds the places in the core of collapsed SDs."""

    likelihood: Likelihood
    state: State
    outcome: Outcome
    convergence: Convergence
    at_floor: tuple[int, ...]


def _maximise(likelihood: Likelihood) -> Solution:
    search = _Search(likelihood)
    point, record = search.roughly()
    iterations, evaluations = record.iterations, record.evaluations
    for _ in range(30):
        point, record, gain = search.exactly(point)
        iterations, evaluations = iterations + record.iterations, evaluations + record.evaluations
        # The nodes must have been chosen near where the search ended, the nearer for a skewed law.
        is_near = record.iterations <= 2 or (gain < 1e-4 and not likelihood.start.core[SHAPE])
        if record.converged and is_near:
            break
    vector = search.leave(point)
    at_floor = tuple(likelihood.free[j] for j in search.floored if abs(point[j]) < 0.05)
    record = replace(record, iterations=iterations, evaluations=evaluations)
    return Solution(likelihood, likelihood.state(vector), likelihood(vector), record, at_floor)


def _rough(likelihood: Likelihood) -> tuple[State, Array]:
    """A state near the optimum, and each person's modal slope there."""
    search = _Search(likelihood)
    return likelihood.state(search.leave(search.roughly()[0])), search.best[1][:, 1]


def _regress(columns: list[Array], response: Array, weights: Array) -> tuple[Array, float]:
    design, root = np.column_stack([np.ones(len(response)), *columns]), np.sqrt(weights)
    coef = np.linalg.lstsq(design * root[:, None], response * root, rcond=None)[0]
    return coef, float(np.sqrt(np.average((response - design @ coef) ** 2, weights=weights)))


def _first_guess(people: Histories) -> State:
    lines, weights, core = people.lines, people.weights, np.zeros(k.SIZE + 1)
    core[k.SLOPE] = weights @ lines.time_root / (weights @ lines.time_time)
    misfit = weights @ (lines.root_root - core[k.SLOPE] * lines.time_root)
    core[k.ERROR_SD] = np.log(max(misfit / (weights @ (people.counts - 1)), 0.01)) / 2
    exit, spread = _regress([people.root[people.first]], np.log(people.follow_up), weights)
    core[[k.ALPHA0, k.ALPHA1, k.EXIT_SD]] = *exit, np.log(max(spread, 0.3))
    return State(core, *np.zeros((2, people.covariates.shape[1])))


def _guess_back_times(people: Histories, state: State, slopes: Array, shape: float) -> State:
    person, core = people.person, state.core.copy()
    middle = np.log((people.lower + people.upper)[person] / 2 + people.time)
    columns = [people.root, people.root * slopes[person]]
    gamma, spread = _regress(columns, middle, people.weights[person])
    core[[k.GAMMA0, k.GAMMA1, k.GAMMA2]] = gamma
    core[[k.BACK_SD, k.FRAILTY_SD, SHAPE]] = *np.log([0.7 * max(spread, 0.3)] * 2), shape
    return state._replace(core=core)


def fit_published(people: Histories, parts: Parts, shape: float | None = 0.0) -> Solution:
    """Fit models 2 and 3 apart, then together, then model 1 on their slopes, then all at once.

    `shape` is that of the back-times' law, or None to estimate it. With `parts.level`, each
    person's `lower` is taken as their delay.
    """
    state, slopes = _first_guess(people), None
    exit = parts.exit or (parts.given_slopes and people.treated.any())
    stages = [MODELS["2"]] * (parts != MODELS["3"]) + [MODELS["3"], MODELS["2&3"]] * bool(exit)
    for stage in stages[: stages.index(parts) if parts in stages else None]:
        if stage == stages[-1] and parts.given_slopes:
            solution = _maximise(Likelihood(people, stage, state))
            state, slopes = solution.state, solution.outcome.effects[:, 1]
        else:
            state, slopes = _rough(Likelihood(people, stage, state))
    if slopes is not None and parts.level:
        level = people.lines.mean_root - slopes * (people.lines.mean_time + people.lower)
        (mean, link), spread = _regress([slopes - state.core[k.SLOPE]], level, people.weights)
        state.core[[k.GAMMA0, k.LINK, k.FRAILTY_SD]] = mean, link, np.log(max(spread, 0.5))
    if slopes is not None and parts.back_time:
        state = _guess_back_times(people, state, slopes, shape or 0.0)
        if not parts.given_slopes:
            state = _rough(Likelihood(people, MODELS["1"], state, slopes=slopes))[0]
        if shape is None:
            state = _rough(Likelihood(people, parts, state, slopes=slopes))[0]
            state.core[SHAPE] = 0.1
    return _maximise(Likelihood(people, parts, state, free_shape=shape is None, slopes=slopes))
