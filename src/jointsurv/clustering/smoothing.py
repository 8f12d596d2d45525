"""Each subject's own penalised spline, for distances that noise would otherwise lengthen."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jointsurv.clustering.families import Family, spline_family
from jointsurv.clustering.lloyd import CurveFitter
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import shrinkage

PENALTIES = 10.0 ** np.arange(-4, 5.1, 0.5)  # multiples of the family's own
VAGUE = 1e-6  # the precision of a subject's level and slope, beside that of a measurement


@dataclass(frozen=True, eq=False)
class Smoother:
    """Fits μ + fᵢ to each subject, with the least Σ(y - μ - fᵢ)² + λ∫fᵢ″².

    μ is the curve through everyone, so a subject with few visits borrows its bends. One λ serves
    all subjects, and maximises the restricted likelihood of the mixed model that this implies.
    """

    family: Family
    pooled: Array  # μ's coefficients
    factor: Array  # a square root of the inverse penalty

    @classmethod
    def of(cls, data: Trajectories) -> Self:
        family = spline_family(data, shape=False)
        fitter = CurveFitter.of(family, data)
        pooled = fitter.fit(np.ones((1, len(data))))[0]
        spare = len(data.time) - np.minimum(data.with_distinct_times().counts, 2).sum()
        roughness, directions = np.linalg.eigh(family.penalty)
        roughness = np.where(np.arange(len(roughness)) < 2, 0, roughness)  # lines are free
        candidates = [
            cls(family, pooled, directions / np.sqrt(penalty * roughness + VAGUE))
            for penalty in PENALTIES
        ]
        total = fitter.squares(pooled[None]).sum()

        def deviance(smoother: Self) -> float:
            _, explained, log_det = smoother._departures(fitter)
            return float(spare * np.log(max(total - explained, 1e-12)) + log_det)

        return min(candidates, key=deviance)

    def _departures(self, fitter: CurveFitter) -> tuple[Array, float, float]:
        """Each fᵢ's coefficients, the sum of squares that they explain, and Σ log|Vᵢ|."""
        normal = fitter.normal.reshape(-1, len(self.pooled), len(self.pooled))
        cross = fitter.cross - normal @ self.pooled
        shrink, log_det = shrinkage(normal.T, self.factor)
        departures = np.einsum("abn,nb->na", shrink, cross)
        return departures, float((departures * cross).sum()), float(log_det.sum())

    def __call__(self, data: Trajectories) -> Trajectories:
        """The data with each measurement replaced by its subject's curve at that time."""
        own = self.pooled + self._departures(CurveFitter.of(self.family, data))[0]
        basis = self.family.basis(data.time) @ self.family.mean
        return replace(data, value=(basis * own[data.subject]).sum(axis=1))
