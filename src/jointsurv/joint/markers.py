"""What the hazard sees of a marker: its value, slope or area, as linear forms in one vector.

With u standard normal and v = (1, u), a subject's path has coefficients Θv on the columns

    (the starting population path, the fixed effects, the random effects),

where Θ holds a one, the change in the fixed effects, and the Cholesky factor of D. Nothing is
divided by D, so a singular D is an ordinary point. Columns are on the orthonormal scale of the
starting mixed model, which makes the fit independent of units.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from jointsurv.longitudinal.likelihood import Solution
from jointsurv.longitudinal.paths import SeparatedDesign
from jointsurv.longitudinal.prediction import Measurements, Specification, path_design
from jointsurv.longitudinal.results import MixedFit
from jointsurv.numerics import Array
from jointsurv.numerics.quadrature import gauss_legendre

ASSOCIATIONS = ("value", "slope", "area")
AREA_PANELS = 128


@dataclass(frozen=True, eq=False)
class MarkerForms:
    """The marker's side of a joint model.

    Attributes
    ----------
    transform : ndarray
        From the design's columns to those that Θv multiplies, in the marker's units.
    unit : float
        The starting error's standard deviation, in which residuals are measured.
    reach : float
        The largest absolute time of the fit.
    """

    model: Specification
    design: SeparatedDesign
    transform: Array
    unit: float
    reach: float

    @classmethod
    def of(cls, fit: MixedFit) -> "MarkerForms":
        solution: Solution = fit.groups[0].solution
        transform = block_diag(
            np.column_stack([solution.alpha, solution.to_fixed]),
            solution.sigma * solution.to_random,
        )
        reach = float(np.abs(np.r_[fit.cohort.entry_time, fit.cohort.exit_time]).max())
        return cls(fit.model, path_design(fit.model, fit.cohort), transform, solution.sigma, reach)

    @property
    def n_fixed(self) -> int:
        return len(self.model.fixed.columns)

    @property
    def n_random(self) -> int:
        return len(self.model.random.columns)

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The row and column in Θ of each of its free entries."""
        rows, columns = np.tril_indices(self.n_random)
        return (
            1 + np.r_[np.arange(self.n_fixed), self.n_fixed + rows],
            np.r_[np.zeros(self.n_fixed, dtype=np.intp), 1 + columns],
        )

    def matrix(self, parameters: Array) -> Array:
        """Θ, from a vector that starts with its free entries."""
        matrix = np.zeros((self.transform.shape[1], 1 + self.n_random))
        matrix[0, 0] = 1
        matrix[self.entries] = parameters[: len(self.entries[0])]
        return matrix

    def grams(self, data: Measurements, size: int) -> tuple[Array, Array]:
        """Each subject's number of visits, and the G for which v′Θ′GΘv is their sum of squares."""
        columns = self.transform.T @ np.vstack([data.fixed.T, data.random.T]) / self.unit
        columns[0] -= data.response / self.unit
        grams = np.zeros((size, len(columns), len(columns)))
        first = data.first
        for place, column in enumerate(columns if len(first) else ()):
            grams[data.subject[first], place] = np.add.reduceat(column * columns, first, axis=1).T
        return np.bincount(data.subject, minlength=size), grams

    def time_part(self, association: str, times: Array) -> Array:
        """Each design column's function of time, its derivative or its integral from zero."""
        if association == "value":
            return self.design.time_part(times)
        if association == "slope":
            # The step stays clear of zero, beyond which a root or a logarithm has no value.
            step = np.minimum(1e-5 * self.reach, np.where(times == 0, np.inf, np.abs(times) / 100))
            after, before = times + step, times - step
            change = self.design.time_part(after) - self.design.time_part(before)
            return change / (after - before)[:, None]
        width = self.reach / AREA_PANELS
        panel = np.clip(np.trunc(times / width), -4 * AREA_PANELS, 4 * AREA_PANELS).astype(int)
        edges = np.arange(panel.min(initial=0), panel.max(initial=0) + 1) * width
        whole = self._integrals(np.r_[edges[0], edges[:-1]], edges).cumsum(axis=0)
        zero = -panel.min(initial=0)
        return whole[panel + zero] - whole[zero] + self._integrals(panel * width, times)

    def _integrals(self, lower: Array, upper: Array) -> Array:
        points, weights = gauss_legendre(3)
        integrals = np.zeros((len(lower), len(self.transform)))
        some = np.flatnonzero(lower != upper)
        length = (upper - lower)[some]
        for point, weight in zip(points, weights, strict=True):
            values = self.design.time_part(lower[some] + point * length)
            integrals[some] += weight * length[:, None] * values
        return integrals
