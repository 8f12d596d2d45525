"""The spline basis: B-splines that continue as straight lines beyond their outer knots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline

from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class SplineBasis:
    """A B-spline basis whose columns sum to one.

    Attributes
    ----------
    knots : ndarray
        Increasing, with the two boundary knots first and last.
    degree : int
    natural : bool
        Restrict a cubic basis to zero curvature at both boundaries, which leaves one column
        for each knot.
    """

    knots: Array
    degree: int = 3
    natural: bool = False

    def __call__(self, x: Array, derivative: int = 0) -> Array:
        """The basis at `x`, or its first derivative, with one more axis than `x`."""
        x = np.asarray(x, dtype=float)
        spline = self._spline
        inside = np.clip(x, self.knots[0], self.knots[-1])
        values = spline(inside, nu=derivative)
        beyond = x != inside
        if derivative == 0 and beyond.any():
            values[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
        return values

    @cached_property
    def _spline(self) -> BSpline:
        padded = np.pad(np.asarray(self.knots, dtype=float), self.degree, mode="edge")
        columns = np.eye(len(padded) - self.degree - 1)
        if self.natural:
            # Zero curvature fixes the second and the last but one coefficient.
            curvature = BSpline(padded, columns, self.degree)(padded[[0, -1]], nu=2)
            fixed = [1, len(columns) - 2]
            free = np.delete(np.arange(len(columns)), fixed)
            columns = columns[:, free]
            columns[fixed] = -np.linalg.solve(curvature[:, fixed], curvature[:, free])
        return BSpline(padded, columns, self.degree)


def quantile_knots(x: Array, count: int) -> Array:
    """`count` knots at equally spaced quantiles of `x`, its extremes included.

    Where ties would make two knots coincide, the quantiles are those of the distinct values.
    """
    levels = np.linspace(0, 1, count)
    knots = np.quantile(x, levels)
    return knots if (np.diff(knots) > 0).all() else np.quantile(np.unique(x), levels)
