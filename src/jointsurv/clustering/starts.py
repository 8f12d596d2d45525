"""First partitions for a mixture, each good at a different kind of cluster."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from jointsurv.clustering.families import spline_family
from jointsurv.clustering.kmeans import LineEffects
from jointsurv.clustering.lloyd import CurveFitter, indicators
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.errors import FitError
from jointsurv.numerics import Array

MOST_IN_TREE = 300


class Starts:
    """Partitions of `data` for EM to start from."""

    def __init__(self, data: Trajectories) -> None:
        self.data = data
        self.curves = CurveFitter.of(spline_family(data, shape=False), data)
        self.effects = _whitened_lines(data)

    def __call__(self, k: int, rng: np.random.Generator) -> Iterator[Array]:
        """Endless partitions into `k`, in which -1 leaves a subject out."""
        yield self._ward(k, 0.5)
        yield self._ward(k, 0.25)
        yield _slices(np.add.reduceat(self.data.value, self.data.first) / self.data.counts, k)
        for turn in count():
            yield self._with_fringe(k, turn, rng)
            yield self.curves.lloyd(rng.permutation(len(self.data)) % k, k, most=15)[0]
            yield _kmeans(self.effects, k, rng)

    def _ward(self, k: int, share: float) -> Array:
        """Ward's clusters of the longest followed, over the time for which all of them are seen."""
        from scipy.cluster.hierarchy import fcluster, linkage

        data = self.data
        size = min(max(int(share * len(data)), 3 * k), len(data), MOST_IN_TREE)
        longest = np.argsort(-(data.last_time - data.time[data.first]).round(9), kind="stable")[
            :size
        ]
        grid = np.linspace(0, data.last_time[longest].min(), 12)
        labels = np.full(len(data), -1)
        tree = linkage(data.take(longest).on_grid(grid), "ward")
        labels[longest] = fcluster(tree, k, "maxclust") - 1
        return labels

    def _with_fringe(self, k: int, turn: int, rng: np.random.Generator) -> Array:
        """A small class at the edge of the cloud of effects, which k-means would never offer."""
        points = self.effects
        # Each turn looks in a new direction, by setting aside those near the last turn's choice.
        for _ in range(turn + 1):
            farthest = points[np.argmax((points**2).sum(axis=1))]
            away = points @ farthest < 0.7 * farthest @ farthest
            points = points[away] if away.any() else points
        # Whitened effects have no longest axis, so the rest are split along a random one.
        labels = _slices(self.effects @ rng.standard_normal(2), k - 1)
        labels[np.argsort(-self.effects @ farthest)[: max(2, len(labels) // 50)]] = k - 1
        return labels


def _slices(score: Array, k: int) -> Array:
    """k groups of equal size, from the lowest scores to the highest."""
    return np.argsort(np.argsort(score, kind="stable")) * k // len(score)


def _whitened_lines(data: Trajectories) -> Array:
    """Each subject's predicted level and slope, made uncorrelated."""
    try:
        effects = LineEffects.of(data, degree=1)(data)
    except (FitError, np.linalg.LinAlgError):  # too few visits, or no noise, for a mixed model
        effects = data.on_grid(np.array([0.0, 1.0]))
    centred = effects - effects.mean(axis=0)
    covariance = centred.T @ centred / len(data)
    ridge = (1e-3 * np.trace(covariance) + 1e-12) * np.eye(2)
    return centred @ np.linalg.cholesky(np.linalg.inv(covariance + ridge))


def _kmeans(points: Array, k: int, rng: np.random.Generator) -> Array:
    """A few rounds of k-means from random subjects: a start needs variety more than precision."""
    centres = points[rng.choice(len(points), k, replace=False)]
    for _ in range(5):
        labels = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        members = indicators(labels, k)
        centres = members @ points / np.maximum(members.sum(axis=1), 1)[:, None]
    return labels
