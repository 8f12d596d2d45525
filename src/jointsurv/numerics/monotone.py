"""A rising spline, whose shape is estimated."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import BSpline

from jointsurv.numerics import Array

# A curve bends most in the tails, so the knots lie at these quantiles rather than at even ones.
LEVELS = (0, 0.04, 0.2, 0.5, 0.8, 0.96, 1)


@dataclass(frozen=True, eq=False)
class MonotoneSpline:
    """The curves h whose slope is a quadratic spline with positive coefficients: I-splines.

    The parameters are the logarithms of those coefficients, less the middle one's, which is zero.
    Beyond the outer knots h is a straight line.
    """

    knots: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """The splines with knots at quantiles of these values."""
        knots = np.unique(np.quantile(values, LEVELS, method="nearest"))
        return cls(knots if len(knots) > 3 else np.quantile(np.unique(values), LEVELS[::2]))

    @property
    def size(self) -> int:
        return len(self.knots)

    def with_derivatives(
        self, values: Array, parameters: Array
    ) -> tuple[Array, Array, Array, Array]:
        """h and log h′, and their derivatives in each parameter."""
        held = self.size // 2
        coefficients = np.diag(np.exp(np.insert(parameters, held, 0)))
        spline = BSpline(np.pad(self.knots, 2, mode="edge"), coefficients, 2)
        inside, integral = np.clip(values, self.knots[0], self.knots[-1]), spline.antiderivative()
        slopes = spline(inside).T
        parts = (integral(inside) - integral(0.0)).T + (values - inside) * slopes
        slope, free = slopes.sum(axis=0), np.arange(self.size + 1) != held
        return parts.sum(axis=0), np.log(slope), parts[free], slopes[free] / slope

    def __call__(self, values: Array, parameters: Array) -> tuple[Array, Array]:
        """h and log h′."""
        return self.with_derivatives(values, parameters)[:2]

    def inverse(self, transformed: Array, parameters: Array) -> Array:
        """The values with this transform, or else the nearer of the outer knots."""
        places = np.linspace(0, self.size - 1, 4000)
        grid = np.interp(places, np.arange(self.size), self.knots)
        return np.interp(transformed, self(grid, parameters)[0], grid)
