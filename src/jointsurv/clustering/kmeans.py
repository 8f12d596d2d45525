"""The k-means family: on predicted random effects, on a grid of times, and on smooth curves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from jointsurv.clustering.families import Family, spline_family
from jointsurv.clustering.lloyd import CurveFitter, indicators
from jointsurv.clustering.partition import Partition, log_squares
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.errors import FitError
from jointsurv.latent.sums import Sums
from jointsurv.longitudinal.likelihood import fit_mixed
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import shrinkage
from jointsurv.numerics.parallel import replicate_rng
from jointsurv.numerics.solvers import Convergence

MOST_ITERATIONS = 300
GRID_POINTS = 20


@dataclass(frozen=True, eq=False)
class LineEffects:
    """The random effects of a mixed model, with time in standard deviations from its start."""

    alpha: Array
    factor: Array  # the effects have covariance σ² factor factor′
    time_sd: float

    @classmethod
    def of(cls, data: Trajectories, degree: int) -> "LineEffects":
        """Fit polynomial fixed effects with a random intercept and slope, by REML."""
        time_sd = np.sqrt(np.cov(data.time, aweights=data.weights[data.subject], ddof=0))
        if len(data) < 2 or len(data.time) <= max(len(data), degree + 1):
            raise FitError("There are too few subjects or visits for a mixed model.")
        powers = np.vander(data.time / time_sd, degree + 1, increasing=True)
        solution = fit_mixed(
            powers, powers[:, :2], data.value, data.first, data.weights, restricted=True
        )
        solution.convergence.require("mixed model")
        return cls(solution.alpha, solution.factor, time_sd)

    def __call__(self, data: Trajectories) -> Array:
        powers = np.vander(data.time / self.time_sd, len(self.alpha), increasing=True)
        columns = np.vstack([powers.T[:2], data.value - powers @ self.alpha])
        grams = Sums.of(columns, data.subject, len(data)).grams.T
        return np.einsum("abn,bn->na", shrinkage(grams[:2, :2], self.factor)[0], grams[:2, 2])


@dataclass(frozen=True, eq=False)
class GridValues:
    """The marker on a common grid, joined by lines between visits and imputed beyond them."""

    grid: Array
    trend: Array  # what an imputed value follows: the mean of those still seen, or nothing

    @classmethod
    def of(cls, data: Trajectories, impute: str) -> "GridValues":
        distinct = np.unique(data.time)
        grid = distinct if len(distinct) <= 2 * GRID_POINTS else np.linspace(0, 1, GRID_POINTS)
        if impute == "last_value":
            return cls(grid, np.zeros(len(grid)))
        seen = (grid >= data.time[data.first, None]) & (grid <= data.last_time[:, None])
        shares = seen * data.weights[:, None]
        known = seen.any(axis=0)
        mean = (shares * data.on_grid(grid)).sum(axis=0)[known] / shares.sum(axis=0)[known]
        return cls(grid, np.interp(grid, grid[known], mean))

    def __call__(self, data: Trajectories) -> Array:
        inside = np.clip(self.grid, data.time[data.first, None], data.last_time[:, None])
        return data.on_grid(self.grid) + self.trend - np.interp(inside, self.grid, self.trend)


class FeatureMeans:
    """k-means on a row of features for each subject."""

    def __init__(
        self, data: Trajectories, features: Callable[[Trajectories], Array], starts: int, seed: int
    ) -> None:
        self.features, self.starts, self.seed = features, starts, seed
        self.points, self.weights = features(data), data.weights
        self.distinct = len(np.unique(self.points.round(9), axis=0))

    def __call__(self, k: int) -> Partition:
        from sklearn.cluster import KMeans

        state = int(replicate_rng(self.seed, k).integers(2**31))
        model = KMeans(
            min(k, self.distinct),
            n_init=self.starts,
            max_iter=MOST_ITERATIONS,
            tol=1e-8,
            random_state=state,
        )
        # Threads would make the sums, and so perhaps the labels, depend on the number of cores.
        with _thread_pools().limit(limits=1):
            model.fit(self.points, sample_weight=self.weights)
        assign = partial(_nearest_centre, self.features, model.cluster_centers_, k)
        dispersion = log_squares(model.inertia_)
        return Partition(indicators(model.labels_, k), assign, dispersion, _record(model.n_iter_))


@cache
def _thread_pools() -> Any:
    """Made once scikit-learn is loaded, or it would miss that library's pool."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _nearest_centre(
    features: Callable[[Trajectories], Array], centres: Array, k: int, data: Trajectories
) -> Array:
    return indicators(((centres**2).sum(axis=1) - 2 * features(data) @ centres.T).argmin(axis=1), k)


class CurveMeans:
    """k-means whose centres are spline curves, compared with each subject at their own visits."""

    def __init__(self, data: Trajectories, starts: int, seed: int) -> None:
        self.fitter = CurveFitter.of(spline_family(data, shape=False), data)
        self.starts, self.seed = starts, seed

    def __call__(self, k: int) -> Partition:
        rng, count = replicate_rng(self.seed, k), len(self.fitter.weights)
        runs = (
            self.fitter.lloyd(rng.permutation(count) % k, k, MOST_ITERATIONS)
            for _ in range(self.starts if k > 1 else 1)
        )
        labels, beta, squares, iterations = min(runs, key=lambda run: round(run[2], 7))
        assign = partial(_nearest_curve, self.fitter.family, beta)
        return Partition(indicators(labels, k), assign, log_squares(squares), _record(iterations))


def _nearest_curve(family: Family, beta: Array, data: Trajectories) -> Array:
    return indicators(CurveFitter.of(family, data).squares(beta).argmin(axis=0), len(beta))


def _record(iterations: int) -> Convergence:
    settled = iterations < MOST_ITERATIONS
    message = "the centres stopped moving" if settled else "the iteration limit was reached"
    return Convergence(settled, iterations, iterations, 0.0 if settled else np.nan, message)
