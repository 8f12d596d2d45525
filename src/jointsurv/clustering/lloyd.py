"""k-means for curves: each subject joins the smooth curve that lies nearest their own visits."""

from dataclasses import dataclass

import numpy as np

from jointsurv.clustering.families import Family
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.latent.sums import Sums
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class CurveFitter:
    """Penalised least-squares curves through groups of subjects, from per-subject sums."""

    family: Family
    normal: Array  # Bᵢ′Bᵢ, a row for each subject
    cross: Array  # Bᵢ′yᵢ
    total: Array  # yᵢ′yᵢ
    weights: Array

    @classmethod
    def of(cls, family: Family, data: Trajectories) -> "CurveFitter":
        grams, mean = Sums.of(family.columns(data), data.subject, len(data)).grams, family.mean
        normal = grams[:, : len(mean), : len(mean)].reshape(len(data), -1) @ np.kron(mean, mean)
        cross, total = grams[:, : len(mean), -1] @ mean, grams[:, -1, -1].copy()
        return cls(family, normal, cross, total, data.weights)

    def fit(self, memberships: Array) -> Array:
        """The coefficients of a curve for each row of `memberships`."""
        shares, penalty = memberships * self.weights, self.family.penalty
        normal = (shares @ self.normal).reshape(len(shares), *penalty.shape) + penalty
        return np.linalg.solve(normal, (shares @ self.cross)[..., None])[..., 0]

    def squares(self, beta: Array) -> Array:
        """Each subject's sum of squares about each curve, a row for each curve."""
        products = (beta[:, :, None] * beta[:, None]).reshape(len(beta), -1)
        return self.total - 2 * beta @ self.cross.T + products @ self.normal.T

    def lloyd(self, labels: Array, k: int, most: int = 300) -> tuple[Array, Array, float, int]:
        """Alternate fitting and assigning: the labels, curves, sum of squares and iterations."""
        lowest = np.inf
        for iteration in range(1, most + 1):  # noqa: B007
            beta = self.fit(indicators(labels, k))
            squares = self.squares(beta)
            previous, labels, own = labels, squares.argmin(axis=0), squares.min(axis=0)
            for empty in np.flatnonzero(np.bincount(labels, minlength=k) == 0):
                spare = np.bincount(labels, minlength=k)[labels] > 1
                labels[np.argmax(np.where(spare, own, -np.inf))] = empty
            # Identical subjects can trade places for ever, so stop too when the cost is steady.
            cost = self.weights @ own + (beta @ self.family.penalty * beta).sum()
            if (labels == previous).all() or cost >= lowest:
                break
            lowest = cost
        return labels, beta, float(self.weights @ own), iteration


def indicators(labels: Array, k: int) -> Array:
    """A row for each cluster, with ones for its members. A label of -1 belongs to none."""
    return (labels == np.arange(k)[:, None]).astype(float)
