"""A power transform with an estimated origin, which therefore owes nothing to the units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from jointsurv.numerics import Array
from jointsurv.numerics.splines import quantile_knots

# The origin stays this share of the way from the median to an extreme value beyond that value.
LEAST_MARGIN = 0.01
TINY = 1e-7  # stands in for a zero by which the formulas would divide


@dataclass(frozen=True, eq=False)
class PowerTransform:
    """The rising curves h with h′(y) ∝ (1 + ρy)^(a/ρ), for a standardised y.

    This is Box and Cox's power 1 + a/ρ of the distance from the origin -1/ρ, which lies below
    the values or above them. It includes the identity (a = 0), every shifted logarithm (a = -ρ)
    and the exponentials (ρ = 0). Beyond the values that it was made for, h is a straight line.

    The two parameters are a, and the logit of ρ's place in `rates`.

    Attributes
    ----------
    extremes : ndarray
        The least and greatest value.
    anchors : ndarray
        Two values that h leaves where they are.
    rates : ndarray
        The least and greatest ρ.
    """

    extremes: Array
    anchors: Array
    rates: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """The transforms of these values, whose mean must be near zero."""
        ordered = np.sort(values)
        origins = np.array([-_below(-ordered[::-1]), _below(ordered)])
        return cls(ordered[[0, -1]], quantile_knots(ordered, 11)[[1, -2]], -1 / origins)

    def __call__(self, values: Array, parameters: Array) -> tuple[Array, Array]:
        """h and log h′ at any values."""
        inside = np.clip(values, *self.extremes)
        transformed, log_slope = self.with_derivatives(inside, parameters)[:2]
        return transformed + (values - inside) * np.exp(log_slope), log_slope

    def inverse(self, transformed: Array, parameters: Array) -> Array:
        """The values with this transform, or else the nearer of `extremes`."""
        rate, exponent = self._rate_and_exponent(parameters)
        ends = np.expm1(exponent * np.log1p(rate * self.extremes) / rate) / exponent
        low, high = self(self.extremes, parameters)[0]
        share = np.clip((transformed - low) / (high - low), 0, 1)
        power = np.maximum(exponent * (ends[0] + share * (ends[1] - ends[0])), -1 + 1e-16)
        return np.clip(np.expm1(rate * np.log1p(power) / exponent) / rate, *self.extremes)

    def power_and_origin(self, parameters: Array) -> tuple[float, float]:
        """λ and c, such that h is linear in |y - c|^λ."""
        rate, exponent = self._rate_and_exponent(parameters)
        return exponent / rate, -1 / rate

    def with_derivatives(
        self, values: Array, parameters: Array
    ) -> tuple[Array, Array, Array, Array]:
        """h and log h′ at values within `extremes`, and their derivatives in each parameter."""
        (rate, exponent), values = (
            self._rate_and_exponent(parameters),
            np.append(values, self.anchors),
        )
        curvature = exponent - rate
        logarithm = np.log1p(rate * values) / rate
        of_logarithm = (values / (1 + rate * values) - logarithm) / rate
        growth = np.expm1(exponent * logarithm)
        raw, slopes = growth / exponent, np.empty((2, len(values)))
        growth += 1
        slopes[0] = (logarithm * growth - raw) / exponent
        of_rate = (rate - self.rates[0]) * (self.rates[1] - rate) / (self.rates[1] - self.rates[0])
        slopes[1] = of_rate * (slopes[0] + growth * of_logarithm)

        scale = (self.anchors[1] - self.anchors[0]) / (raw[-1] - raw[-2])
        of_log_scale = (slopes[:, -2:-1] - slopes[:, -1:]) / (raw[-1] - raw[-2])
        raw = raw[:-2] - raw[-2]
        of_log_slope = np.stack([logarithm[:-2], curvature * of_rate * of_logarithm[:-2]])
        return (
            self.anchors[0] + scale * raw,
            np.log(scale) + curvature * logarithm[:-2],
            scale * (slopes[:, :-2] - slopes[:, -2:-1] + of_log_scale * raw),
            of_log_slope + of_log_scale,
        )

    def _rate_and_exponent(self, parameters: Array) -> tuple[float, float]:
        """ρ and a + ρ."""
        rate = self.rates[0] + (self.rates[1] - self.rates[0]) * expit(parameters[1])
        rate = rate if abs(rate) > TINY else TINY
        return rate, parameters[0] + rate if abs(parameters[0] + rate) > TINY else TINY


def _below(ordered: Array) -> float:
    """The nearest that an origin may come to the values from below.

    An origin at a value would make the likelihood infinite. Values tied at the least are taken
    to have been rounded, from as wide an interval as the next so many values fill.
    """
    ties = np.searchsorted(ordered, ordered[0], "right")
    rounding = (ordered[min(2 * ties, len(ordered)) - 1] - ordered[0]) / 2
    margin = max(rounding, LEAST_MARGIN * (ordered[len(ordered) // 2] - ordered[0]))
    return float(min(ordered[0] - margin, -TINY))
