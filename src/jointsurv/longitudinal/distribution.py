"""How a marker's measurements scatter around its path: family, levels, limits and transform."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc, expit, gammaincc, ndtr, stdtr

from jointsurv.latent.markers import CONTINUOUS, COUNTS, MarkerParameters, level_probabilities
from jointsurv.numerics import Array
from jointsurv.numerics.monotone import MonotoneSpline
from jointsurv.numerics.power import PowerTransform

LINKS = {"binomial": "log odds", "ordinal": "log odds", **dict.fromkeys(COUNTS, "log mean")}


@dataclass(frozen=True, eq=False)
class Transform:
    """A rising curve of the standardised marker, rescaled to the marker's own mean and spread.

    `moments` holds the mean and the standard deviation of the marker, and then of the curve.
    """

    curve: PowerTransform | MonotoneSpline
    parameters: Array
    moments: Array

    def __call__(self, values: Array) -> tuple[Array, Array]:
        """The transformed values, and the logarithm of the slope at each."""
        centre, spread, curve_centre, curve_spread = self.moments
        curved, log_slope = self.curve((values - centre) / spread, self.parameters)
        scaled = centre + spread * (curved - curve_centre) / curve_spread
        return scaled, log_slope - np.log(curve_spread)

    def inverse(self, transformed: Array) -> Array:
        """Back to the marker's own scale, within the range of the values that were fitted."""
        centre, spread, curve_centre, curve_spread = self.moments
        curved = curve_centre + curve_spread * (transformed - centre) / spread
        return centre + spread * self.curve.inverse(curved, self.parameters)

    def describe(self) -> str:
        """A phrase for a summary."""
        if isinstance(self.curve, MonotoneSpline):
            return "a rising spline"
        power, origin = self.curve.power_and_origin(self.parameters)
        origin = self.moments[0] + self.moments[1] * origin
        return f"the power {power:.3g} of the distance from {origin:.4g}"


@dataclass(frozen=True, eq=False)
class Distribution:
    """The law of a measurement given the linear predictor.

    A *working* value is what the likelihood sees: a value transformed, or a level's number.

    Attributes
    ----------
    levels : tuple
        Of a binary or ordinal marker, in order.
    limits : tuple of float
        Values at or beyond them are censored there.
    marked : bool
        Whether values that a reader marked as beyond a limit are censored too.
    """

    family: str = "normal"
    df: float = 4.0
    levels: tuple[Any, ...] = ()
    limits: tuple[float, float] = (-np.inf, np.inf)
    marked: bool = False
    transform: Transform | None = None

    @property
    def is_continuous(self) -> bool:
        return self.family in CONTINUOUS

    @property
    def scale(self) -> str:
        """The scale of the linear predictor; empty if it is the marker's own."""
        return "transformed" if self.transform else LINKS.get(self.family, "")

    @property
    def scores(self) -> Array:
        """The levels as numbers: an ordinal marker's own if they are, and otherwise 0, 1, ..."""
        numeric = self.family == "ordinal" and not any(isinstance(v, str) for v in self.levels)
        return np.array(self.levels if numeric else range(len(self.levels)), dtype=float)

    def working(self, observed: Array) -> tuple[Array, Array]:
        """The working values, and -1 or +1 for each that is at or beyond a limit."""
        if self.levels:
            return np.searchsorted(self.scores, observed) * 1.0, np.zeros(len(observed), np.int8)
        # A limit typed as log(0.6) must catch the value that the formula computes from 0.6.
        low, high = (np.isclose(observed, limit, rtol=1e-9, atol=0) for limit in self.limits)
        low, high = low | (observed < self.limits[0]), high | (observed > self.limits[1])
        values = np.clip(observed, *self.limits)
        return self.transform(values)[0] if self.transform else values, 1 * high - low

    def mean(self, predictor: Array, parameters: MarkerParameters) -> Array:
        """The marker on its own scale: the mean, or under a transform the median."""
        if self.family == "ordinal":
            return level_probabilities(predictor, parameters.thresholds) @ self.scores
        if self.is_continuous:
            return self.transform.inverse(predictor) if self.transform else predictor
        return expit(predictor) if self.family == "binomial" else np.exp(predictor)

    def cdf(self, working: Array, predictor: Array, parameters: MarkerParameters) -> Array:
        """The probability of a working value no greater than this."""
        if self.is_continuous:
            residual = (working - predictor) / parameters.scale
            return stdtr(self.df, residual) if self.family == "student" else ndtr(residual)
        if self.levels:
            cuts = np.r_[-np.inf, parameters.thresholds if self.family == "ordinal" else 0, np.inf]
            return expit(cuts[working.astype(np.intp) + 1] - predictor)
        count, mean, size = np.maximum(working + 1, 1), np.exp(predictor), parameters.scale
        if self.family == "poisson":
            return gammaincc(count, mean) * (working >= 0)
        return betainc(size, count, size / (size + mean)) * (working >= 0)

    def draw(
        self, predictor: Array, parameters: MarkerParameters, rng: np.random.Generator
    ) -> Array:
        """New measurements on the marker's own scale, set to a limit where they pass it."""
        shape = predictor.shape
        if self.is_continuous:
            student = self.family == "student"
            errors = rng.standard_t(self.df, shape) if student else rng.standard_normal(shape)
            return np.clip(
                self.mean(predictor + parameters.scale * errors, parameters), *self.limits
            )
        if self.levels:
            cuts = parameters.thresholds if self.family == "ordinal" else [0.0]
            return self.scores[np.searchsorted(cuts, predictor + rng.logistic(size=shape))]
        mean, size = np.exp(np.minimum(predictor, 40)), parameters.scale
        return rng.poisson(mean if self.family == "poisson" else rng.gamma(size, mean / size)) * 1.0
