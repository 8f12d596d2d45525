"""Mixed models whose random effects must be integrated out: a front end to the latent engine."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from jointsurv.errors import FitError
from jointsurv.inference.delta import delta_method
from jointsurv.latent.derivatives import Derivatives
from jointsurv.latent.estimation import maximise, refined_loglik
from jointsurv.latent.likelihood import Blocks, Data, evaluate, mixtures
from jointsurv.latent.markers import COUNTS, Marker, MarkerParameters
from jointsurv.latent.posterior import Posterior
from jointsurv.latent.rows import Subjects
from jointsurv.latent.rules import Rule
from jointsurv.latent.structure import Structure
from jointsurv.longitudinal.distribution import Distribution
from jointsurv.longitudinal.likelihood import Solution, fit_mixed
from jointsurv.longitudinal.measurements import Measurements, Specification
from jointsurv.numerics import Array
from jointsurv.numerics.differences import jacobian
from jointsurv.numerics.linalg import orthonormal
from jointsurv.numerics.solvers import Convergence

# Histories are laid out this many rows at a time.
HISTORY_ROWS = 500_000
# A t marker starts from a normal fit, with residuals cut at this many robust standard deviations.
WINSOR = 5.0
# A negative binomial whose extra variance is below this share of the Poisson's has none.
NO_DISPERSION = 1e-3


@dataclass(frozen=True, eq=False)
class LatentSolution:
    """A mixed model's parameters, as the engine has them.

    Attributes
    ----------
    inverse : ndarray
        The inverse information on `theta`.
    linear : Solution or None
        For a family that wild values can mislead, the normal fit to `screened` values.
    """

    structure: Structure
    theta: Array
    inverse: Array
    rule: Rule
    loglik: float
    convergence: Convergence
    linear: Solution | None

    @cached_property
    def parameters(self) -> MarkerParameters:
        return self.structure.marker_parameters(self.theta, 0)

    @property
    def alpha(self) -> Array:
        return self.parameters.fixed

    @property
    def alpha_covariance(self) -> Array:
        return delta_method(self._fixed, self.theta, self.inverse)[1]

    def _fixed(self, theta: Array) -> Array:
        return self.structure.marker_parameters(theta, 0).fixed

    def weight_derivatives(self, data: Measurements, weights: Array) -> tuple[Array, Array]:
        """The derivatives of α and of θ in each subject's weight, given the data of the fit."""
        blocks = Blocks(self.structure, _data(self.structure.markers[0], data, weights), self.rule)
        of_theta = evaluate(blocks, self.theta, information=False).scores @ self.inverse
        return of_theta @ jacobian(self._fixed, self.theta).T, of_theta


def screened(distribution: Distribution, values: Array) -> Array:
    """Working values on a scale where a normal model is a fair first fit."""
    return np.log(values + 0.5) if distribution.family in COUNTS else values


def _data(marker: Marker, data: Measurements, weights: Array) -> Data:
    """The measured subjects alone, under weights of mean one."""
    first = data.first
    own = weights[data.subject[first]]
    packed = replace(data, subject=np.searchsorted(data.subject[first], data.subject))
    return Data(Subjects((packed.laid_out(marker, len(first)),)), own / own.mean())


def first_guess(
    distribution: Distribution, data: Measurements, weights: Array
) -> tuple[MarkerParameters, Solution | None]:
    """Starting values, and the normal fit behind them if it can screen for wild values."""
    family, values = distribution.family, screened(distribution, data.response)
    thresholds = np.empty(0)
    if family == "student":
        centre = np.median(values)
        reach = WINSOR * np.quantile(np.abs(values - centre), 0.9) / 1.645
        values = np.clip(values, centre - reach, centre + reach) if reach > 0 else values
    if not distribution.levels:
        try:
            linear = fit_mixed(*replace(data, response=values).arrays(weights), restricted=False)
            start = linear.parameters
            if family in COUNTS:
                start = replace(start, scale=1 / max(start.scale**2, 1e-3))
            return start, None if family == "student" else linear
        except FitError:
            if distribution.is_continuous:
                raise
    elif family == "ordinal":
        counts = np.bincount(values.astype(np.intp), minlength=len(distribution.levels))
        if (counts == 0).any():
            raise FitError(
                f"No measurement has the level {distribution.levels[counts.argmin()]!r}."
            )
        thresholds, values = 1.5 * logit(counts.cumsum()[:-1] / counts.sum()), 0 * values
    else:
        share = (values.sum() + 0.5) / (len(values) + 1)
        values = 1.5 * (logit(share) + values - share)
    to_random = orthonormal(data.random.T, np.full(len(values), 1 / len(values)))[1]
    root = to_random * np.where(np.arange(len(to_random)), 0.7, 2.0)
    return MarkerParameters(np.linalg.lstsq(data.fixed, values)[0], root, 1.0, thresholds), None


def parameter_names(model: Structure, markers: list[Specification]) -> list[str]:
    """What to call each marker's parameters in a message."""
    by_row = ["one"]
    for marker, engine in zip(markers, model.markers, strict=True):
        of = f" of {marker.name}"
        by_row += [
            f"the error variance{of}",
            *(f"{n}'s effect on {marker.name}" for n in marker.fixed.names),
        ]
        by_row += [f"a threshold{of}"] * len(engine.thresholds)
        by_row += [f"the variance of the random {name}{of}" for name in marker.random.names]
    dispersed = [
        each.name for each, m in zip(markers, model.markers, strict=True) if m.has_dispersion
    ]
    return [by_row[row] for row in model.entries[0]] + [f"the dispersion of {n}" for n in dispersed]


def fit_latent(model: Specification, data: Measurements, weights: Array) -> LatentSolution:
    """Maximise the likelihood of a marker of any family, some of whose values may be censored."""
    distribution = model.distribution
    start, linear = first_guess(distribution, data, weights)
    marker = Marker.around(distribution.family, distribution.df, start, data.fixed, data.random)
    structure, engine = Structure((marker,)), _data(marker, data, weights)
    names = parameter_names(structure, [model])
    optimum = maximise(structure, engine, structure.start([start]), names, what="mixed model")
    mean_weight = weights[data.subject[data.first]].mean()
    loglik = refined_loglik(structure, engine, optimum) * mean_weight
    inverse = optimum.inverse / mean_weight
    return LatentSolution(
        structure, optimum.theta, inverse, optimum.rule, loglik, optimum.convergence, linear
    )


def lacks_dispersion(family: str, parameters: MarkerParameters, counts: Array) -> bool:
    """Whether a negative binomial has become a Poisson."""
    return family == "negative_binomial" and counts.mean() < NO_DISPERSION * parameters.scale


def batches(sizes: Array) -> list[Array]:
    """Runs of positions whose `sizes` add up to about `HISTORY_ROWS` at most."""
    ends = np.flatnonzero(np.diff(np.cumsum(sizes + 1) // HISTORY_ROWS)) + 1
    return np.split(np.arange(len(sizes)), ends)


class LatentPredictor:
    """Posterior mean random effects, from each subject's visits so far or from all of them."""

    def __init__(self, data: Measurements, solution: LatentSolution, history: bool) -> None:
        self.data, self.solution, first = data, solution, data.first
        self.rows = np.arange(len(data.time)) if history else first
        visits = np.diff(first, append=len(data.time))
        self.counts = self.rows + 1 - np.repeat(first, visits) if history else visits

    def _posteriors(self) -> Iterator[tuple[Array, Posterior]]:
        model, theta, rule = self.solution.structure, self.solution.theta, self.solution.rule
        for batch in batches(self.counts):
            histories = self.data.histories(self.data.subject[self.rows[batch]], self.counts[batch])
            subjects = Subjects((histories.laid_out(model.markers[0], len(batch)),))
            for cases, mixture in mixtures(
                Blocks(model, Data(subjects, 1 + 0 * batch), rule), theta
            ):
                yield batch[cases.positions], mixture.posteriors[0]

    @cached_property
    def effects(self) -> Array:
        """A row for each piece of the path."""
        root = self.solution.parameters.root
        effects = np.empty((len(self.rows), len(root)))
        for pieces, at in self._posteriors():
            effects[pieces] = at.mean[:, 1:] @ root.T
        return effects

    @property
    def covariances(self) -> Array:
        """For each piece, the posterior covariance of the standardised random effects."""
        size = self.solution.structure.n_random
        covariances = np.empty((len(self.rows), size, size))
        for pieces, at in self._posteriors():
            covariances[pieces] = (at.second_moment - at.mean[..., None] * at.mean[:, None])[
                :, 1:, 1:
            ]
        return covariances

    def pullback(self, of_effects: Array) -> tuple[Array, Array]:
        """From a gradient in `effects` (effect, estimate, piece) to none in α and one in θ."""
        model, theta = self.solution.structure, self.solution.theta
        marker, tau = model.markers[0], model.matrix(theta)[1, 0]
        of_c = np.tensordot(marker.transform[marker.n_fixed :].T / tau, of_effects, 1)
        of_theta = np.zeros((len(theta), of_effects.shape[1]))
        for pieces, at in self._posteriors():
            slopes = Derivatives(at, np.ones(len(pieces))).mean_slopes()[:, 1:]
            of_theta += np.einsum("nkp,kon->po", slopes, of_c[:, :, pieces], optimize=True)
        if marker.is_continuous:
            of_theta[0] -= np.einsum("na,aon->o", self.effects, of_effects) / tau
        return np.zeros((marker.n_fixed, of_effects.shape[1])), of_theta
