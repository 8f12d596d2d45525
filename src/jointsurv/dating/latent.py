"""Fitting the latent-date model, and each person's posterior under it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jointsurv.dating import delay_law
from jointsurv.dating.histories import Histories
from jointsurv.dating.latent_dropout import REFERENCE_SLOPE, ExitHazard, bounded
from jointsurv.dating.latent_likelihood import Block, Evaluation, Parameters
from jointsurv.dating.priors import COVARIATE_SDS, Priors, SetPointPrior
from jointsurv.errors import FitError
from jointsurv.inference.estimates import influence_covariance
from jointsurv.numerics import Array
from jointsurv.numerics.normal import balanced_normals
from jointsurv.numerics.solvers import Convergence, minimize

# The search and the curvature make do with few nodes. The last steps and the dates get many.
ROUGH_NODES, NODES = 14, 40
# Nodes in the slope, for the exit's factor. Three give just a parabola; twenty magnify rounding.
ROUGH_SLOPE_NODES, SLOPE_NODES = 3, 11
# A small cohort knows its parameters less well, so it needs more draws, and can afford more.
FEWEST_PAIRS, MOST_PAIRS, PAIRS_TIMES_PEOPLE = 10, 128, 25_000
# Blocks of this many nodes keep numpy's temporaries in the processor's cache.
BLOCK = 15_000


@dataclass(frozen=True, eq=False)
class LatentModel:
    """The data, with weights of mean one and standardised covariates, and the priors."""

    people: Histories
    basis: delay_law.DelayBasis
    priors: Priors

    @cached_property
    def places(self) -> dict[str, slice]:
        """Where each group of parameters stands in the vector."""
        sizes = [len(self.priors[group]) for group in Parameters._fields]
        ends = np.cumsum(sizes)
        return dict(zip(Parameters._fields, map(slice, ends - sizes, ends), strict=True))

    @cached_property
    def prior(self) -> tuple[list[str], Array, Array]:
        """Each parameter's name, prior mean and prior precision."""
        rows = [row for group in Parameters._fields for row in self.priors[group]]
        names, means, sds = zip(*rows, strict=True)
        return list(names), np.array(means, dtype=float), np.array(sds, dtype=float) ** -2

    def unpack(self, vector: Array) -> Parameters:
        return Parameters(*(vector[place] for place in self.places.values()))

    def blocks(self, nodes: int) -> list[Block]:
        """Everyone in blocks, as yet without a model of their exits."""
        blocks = []
        for known, count in ((True, 1), (False, nodes)):
            alike = np.flatnonzero(self.people.known == known)
            for start in range(0, len(alike), BLOCK // count):
                chosen = alike[start : start + BLOCK // count]
                people = self.people.take(chosen)
                delay, weights = delay_law.nodes(people, count)
                age, covariates = np.log1p(delay), people.covariates.T
                basis = np.vstack([self.basis(people, delay), covariates[:, None] * age])
                design = np.vstack([np.ones(len(people)), covariates])
                log_base = np.log(weights) + delay_law.log_base(delay)
                blocks.append(Block(chosen, people, delay, age, log_base, basis, design))
        return blocks

    def with_exits(self, blocks: list[Block], slopes: Array, nodes: int) -> list[Block]:
        """The blocks with their exits, expanded about each slope's posterior mean and SD."""
        if not self.priors["dropout"]:
            return blocks
        return [replace(b, exit=ExitHazard(b.people, slopes[:, b.places], nodes)) for b in blocks]


class Objective:
    """Minus the penalised log-likelihood."""

    def __init__(self, model: LatentModel, blocks: list[Block]) -> None:
        self.model, self.blocks, self.lowest = model, blocks, np.inf

    def by_person(self, vector: Array) -> tuple[Array, Array]:
        """Each person's log-likelihood, and their scores in a column."""
        at, size = self.model.unpack(vector), len(self.model.people)
        loglik, scores = np.empty(size), np.empty((len(vector), size))
        for block in self.blocks:
            evaluation = Evaluation(block, at)
            loglik[block.places], scores[:, block.places] = evaluation.loglik, evaluation.scores()
        return loglik, scores

    def effects(self, vector: Array) -> Array:
        """Rows of each person's posterior mean set point, mean slope and SD of slope."""
        effects = np.empty((3, len(self.model.people)))
        for block in self.blocks:
            effects[:, block.places] = Evaluation(block, self.model.unpack(vector)).effects()
        return effects

    def penalised(self, vector: Array) -> tuple[float, Array, Array]:
        """The value, the gradient and the scores."""
        (_, mean, precision), weights = self.model.prior, self.model.people.weights
        # A trial step may overflow. Its value is then infinite, and the solver halves the step.
        with np.errstate(all="ignore"):
            loglik, scores = self.by_person(vector)
            shrinkage = precision * (vector - mean)
            value, gradient = (
                shrinkage @ (vector - mean) / 2 - weights @ loglik,
                shrinkage - scores @ weights,
            )
            return value if np.isfinite(value + gradient.sum()) else np.inf, gradient, scores

    def hessian(self, vector: Array, step: float = 1e-6) -> Array:
        """The Hessian: exact in the delay's law, else by differences of the analytic gradient."""
        at, split = self.model.unpack(vector), self.model.places["delay"].start
        gradient, hessian = self.penalised(vector)[1], np.diag(self.model.prior[2])
        for row, moved in enumerate(vector + step * np.eye(split, len(vector))):
            hessian[row] = (self.penalised(moved)[1] - gradient) / step
        hessian[split:, :split] = hessian[:split, split:].T
        hessian[split:, split:] += sum(Evaluation(b, at).delay_information() for b in self.blocks)
        return (hessian + hessian.T) / 2

    def exactly(self, vector: Array) -> tuple[float, Array, Array]:
        """The value, the gradient and the Hessian itself."""
        value, gradient, _ = self.penalised(vector)
        return value, gradient, self.hessian(vector) if value < np.inf else np.eye(len(vector))

    def __call__(self, vector: Array) -> tuple[float, Array, Array | None]:
        value, gradient, scores = self.penalised(vector)
        fall, self.lowest = self.lowest - value, min(self.lowest, value)
        # The scores' outer product serves far from the optimum, and secant updates near it.
        information = (scores * self.model.people.weights) @ scores.T + np.diag(self.model.prior[2])
        return value, gradient, information if fall > 2 else None


@dataclass(frozen=True, eq=False)
class LatentSolution:
    """The posterior mode of the parameters, with the covariance of its normal approximation.

    Draws use `draw_blocks`, whose exits are just parabolas: chance moves a draw far more than the
    remainder would.
    """

    model: LatentModel
    effects: Array
    slopes: Array
    vector: Array
    covariance: Array
    loglik: float
    convergence: Convergence
    covariate_centre: Array
    covariate_scale: Array

    def draw_blocks(self) -> list[Block]:
        return self.model.with_exits(self.model.blocks(NODES), self.slopes, ROUGH_SLOPE_NODES)

    def _parameters(self, normals: Array) -> list[Parameters]:
        root = np.linalg.cholesky(self.covariance)
        return [self.model.unpack(self.vector + root @ row) for row in normals]

    def posterior(self, rng: np.random.Generator) -> delay_law.Cells:
        """The law of each person's delay, averaged over draws of the parameters."""
        people = self.model.people
        pairs = min(max(PAIRS_TIMES_PEOPLE // len(people), FEWEST_PAIRS), MOST_PAIRS)
        draws = self._parameters(balanced_normals(pairs, len(self.vector), rng))
        blocks = self.draw_blocks()
        mass = np.full((NODES, len(people)), 1 / NODES)
        for block in blocks:
            if not block.people.known.any():
                total = sum(Evaluation(block, at).posterior for at in draws)
                mass[:, block.places] = total / len(draws)
        return delay_law.Cells(people, mass)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Delays in `count` rows, each under its own draw of the parameters."""
        delays = np.empty((count, len(self.model.people)))
        blocks, normals = self.draw_blocks(), rng.standard_normal((count, len(self.vector)))
        for row, at in zip(delays, self._parameters(normals), strict=True):
            for block in blocks:
                cells = delay_law.Cells(block.people, Evaluation(block, at).posterior)
                row[block.places] = cells.quantile(rng.random(len(block.people)))
        return delays

    def natural(self) -> tuple[list[str], Array, Array]:
        """Names, estimates and covariance, each parameter on the scale that its name says."""
        names, places = self.model.prior[0], self.model.places
        jacobian, count = np.eye(len(names)), len(self.covariate_scale)
        for group in COVARIATE_SDS:
            effects = np.arange(places[group].stop - count, places[group].stop)
            jacobian[effects, effects] = 1 / self.covariate_scale
            if group != "delay":
                shift = -self.covariate_centre / self.covariate_scale
                jacobian[places[group].start, effects] = shift
        estimates = jacobian @ self.vector
        logged = np.flatnonzero([name.startswith("sd of") for name in names])
        estimates[logged] = jacobian[logged, logged] = np.exp(estimates[logged])
        if self.model.priors["dropout"]:
            first = places["dropout"].start
            estimates[first], jacobian[first, first] = bounded(estimates[first])
        return names, estimates, jacobian @ self.covariance @ jacobian.T

    def set_point_prior(self) -> SetPointPrior:
        """What this fit knows of the set point, to be handed to a cohort without known dates."""
        at, se = map(self.model.unpack, (self.vector, np.sqrt(np.diag(self.covariance))))
        return SetPointPrior(
            mean=float(at.set_point[0]),
            sd=float(np.exp(at.log_set_point_sd[0])),
            on_slope=float(at.rho[0]),
            mean_se=float(se.set_point[0]),
            log_sd_se=float(se.log_set_point_sd[0]),
            on_slope_se=float(se.rho[0]),
        )


def _typical_slopes(people: Histories) -> Array:
    """Each slope's posterior mean and SD if slopes have variance 2 and errors variance 6."""
    precision = 1 / 2 + people.lines.time_time / 6
    return np.array(
        [(REFERENCE_SLOPE / 2 + people.lines.time_root / 6) / precision, precision**-0.5]
    )


def _is_peak(gradient: Array, hessian: Array) -> bool:
    """Whether the likelihood curves down, with its top within a tenth of a standard error."""
    curvature, directions = np.linalg.eigh(hessian)
    return bool(curvature[0] > 0 and ((gradient @ directions) ** 2 / curvature).sum() < 0.01)


def fit_latent(people: Histories, priors: Priors) -> LatentSolution:
    """Maximise the penalised likelihood."""
    weights = people.weights / people.weights.mean()
    centre = weights @ people.covariates / len(people)
    scale = np.sqrt(weights @ (people.covariates - centre) ** 2 / len(people))
    people = replace(people, weights=weights, covariates=(people.covariates - centre) / scale)
    basis = delay_law.DelayBasis.of(people.take(np.flatnonzero(~people.known)), ROUGH_NODES)
    model = LatentModel(people, basis, priors)
    _, mean, precision = model.prior

    few, many = model.blocks(ROUGH_NODES), model.blocks(NODES)
    rough = Objective(model, model.with_exits(few, _typical_slopes(people), ROUGH_SLOPE_NODES))
    vector, first = minimize(rough, mean, tolerance=0.01, check_curvature=False)
    slopes = rough.effects(vector)[1:]
    objective = Objective(model, model.with_exits(many, slopes, SLOPE_NODES))
    vector, last = minimize(objective, vector, tolerance=1e-4, check_curvature=False)
    hessian = Objective(model, model.with_exits(few, slopes, ROUGH_SLOPE_NODES)).hessian(vector)
    records = [first, last]
    if not _is_peak(objective.penalised(vector)[1], hessian):
        # Secant updates can stop short on a flat ridge. Newton's own steps do not.
        vector, last = minimize(objective.exactly, vector, tolerance=1e-4, max_iterations=40)
        records, hessian = [*records, last], objective.hessian(vector)
    last.require("latent-date model")
    if not np.linalg.eigvalsh(hessian)[0] > 0:
        raise FitError("The latent-date model's likelihood has no clear peak on these data.")
    is_bound = any(bounded(x)[1] < 0.1 for x in model.unpack(vector).dropout[:1])
    convergence = replace(
        last,
        iterations=sum(record.iterations for record in records),
        evaluations=sum(record.evaluations for record in records),
        boundary=("exit on slope",) * is_bound,
    )
    covariance = np.linalg.inv(hessian)
    loglik, scores = objective.by_person(vector)
    if np.ptp(weights) > 0:
        middle = influence_covariance(scores.T, weights) + np.diag(precision)
        covariance = covariance @ middle @ covariance
    total, effects = float(weights @ loglik), objective.effects(vector)[:2]
    return LatentSolution(
        model, effects, slopes, vector, covariance, total, convergence, centre, scale
    )
