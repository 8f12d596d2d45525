"""The log density of one row of data, as a function of its linear predictor η.

`eta` has a row for each row of data and a column for each node. Terms that are free of every
parameter are left to the caller.
"""

from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.special import digamma, gammaln, polygamma, stdtr

from jointsurv.latent import kernels
from jointsurv.numerics import Array
from jointsurv.numerics.normal import log_cdf_and_slope

STIRLING = 1e4

# The log density, its slope in η, and minus its second derivative.
Terms: TypeAlias = tuple[Array, Array, Array]


class Density:
    """A family of rows. `dispersion` is its own parameter, if it has one."""

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        raise NotImplementedError

    def working_weight(self, eta: Array, curvature: Array) -> Array:
        """A positive curvature, with which to seek the posterior mode and to scale the nodes."""
        return curvature


class Poisson(Density):
    """yη - e·exp(η), where `response` holds the count y and the exposure e.

    It is also a hazard's likelihood: an event is a count with no exposure, and a node of the
    cumulative hazard is an exposure with no count.
    """

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        return kernels.poisson(eta, response)


def _logistic(eta: Array) -> tuple[Array, Array]:
    """log F(η) and 1 - F(η), for the logistic F."""
    odds = np.exp(np.minimum(-eta, kernels.LARGEST_LOG))
    return np.minimum(eta, -np.log1p(odds)), odds / (1 + odds)


class Logit(Density):
    """log F(η) for the logistic F. A failure's row has the sign of its design reversed."""

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        value, slope = _logistic(eta)
        return value, slope, slope * (1 - slope)


def _gamma_ratio(count: Array, size: float, derivative: int) -> Array:
    """log{Γ(count + k) / Γ(k)} - count·log k, or its first term's derivative in k = `size`."""
    total = count + size
    if size < STIRLING:
        function = (gammaln, digamma, partial(polygamma, 1))[derivative]
        return function(total) - function(size) - (derivative == 0) * count * np.log(size)
    # Near the Poisson those differences would be lost to rounding, and Stirling's series is exact.
    growth, gap = np.log1p(count / size), count / (size * total)
    if derivative == 0:
        return (total - 0.5) * growth - count - gap / 12
    further = gap * (1 / size + 1 / total)
    if derivative == 1:
        return growth + gap / 2 + further / 12
    return -gap - further / 2 - (size**-3 - total**-3) / 6


class NegativeBinomial(Density):
    """Counts of mean μ = exp(η) and variance μ + μ²/k, where `dispersion` is log k."""

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        size = np.exp(dispersion)
        log_share, share = _logistic(dispersion - eta)  # log{k / (μ + k)} and μ / (μ + k)
        value = response * eta + (response + size) * log_share + _gamma_ratio(response, size, 0)
        fitted = (response + size) * share
        return value, response - fitted, fitted * (1 - share)

    def dispersion_terms(self, eta: Array, response: Array, dispersion: float) -> Terms:
        """The slope in log k, and minus its derivatives in η and in log k."""
        size = np.exp(dispersion)
        log_share, share = _logistic(dispersion - eta)
        own = size * (log_share + _gamma_ratio(response, size, 1))
        fitted = (response + size) * share
        mixed = size * share - fitted * (1 - share)
        trigamma = size**2 * _gamma_ratio(response, size, 2)
        return own + fitted - response, mixed, -(own + trigamma + size * share + mixed)


class NormalTail(Density):
    """log Φ(η): a normal value that is known only to lie beyond a limit."""

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        value, slope = log_cdf_and_slope(eta)
        return value, slope, slope * (eta + slope)


@dataclass(frozen=True)
class Student(Density):
    """Student's t at the standardised residual η."""

    df: float

    @property
    def constant(self) -> float:
        """The logarithm of the density at zero."""
        halves = gammaln((self.df + 1) / 2) - gammaln(self.df / 2)
        return float(halves - np.log(self.df * np.pi) / 2)

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        inflation = 1 + eta * eta / self.df
        weight = (self.df + 1) / self.df / inflation
        return -(self.df + 1) / 2 * np.log(inflation), -weight * eta, weight * (2 / inflation - 1)

    def working_weight(self, eta: Array, curvature: Array) -> Array:
        # The weight of reweighted least squares, scaled so that its mean is Fisher's information.
        return (self.df + 1) ** 2 / (self.df + 3) / (self.df + eta * eta)


@dataclass(frozen=True)
class StudentTail(Student):
    """The logarithm of the t distribution function: a t value that lies beyond a limit."""

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        log_density, log_slope, _ = super().__call__(eta, response, dispersion)
        value = np.log(np.maximum(stdtr(self.df, eta), 1e-300))
        slope = np.exp(log_density + self.constant - value)
        return value, slope, slope * (slope - log_slope)

    def working_weight(self, eta: Array, curvature: Array) -> Array:
        return np.maximum(curvature, super().working_weight(eta, curvature) * (eta < 0))


class LogScale(Density):
    """log η: the Jacobian of a residual that is multiplied by η, the inverse of its scale."""

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        return np.log(eta), 1 / eta, 1 / eta**2


class ThresholdGap(Density):
    """log{1 - exp(-η)}, for two thresholds η apart.

    With the logistic F, F(b) - F(a) = F(b)F(-a){1 - exp(a - b)}. So an ordinal value is two binary
    rows and this term, which no random effect enters.
    """

    def __call__(self, eta: Array, response: Array, dispersion: float) -> Terms:
        slope = 1 / np.expm1(eta)
        return np.log(-np.expm1(-eta)), slope, slope * (1 + slope)
