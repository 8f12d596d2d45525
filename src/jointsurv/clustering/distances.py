"""Distances between trajectories, and hierarchical clustering on them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jointsurv.clustering.families import Family, spline_family
from jointsurv.clustering.lloyd import CurveFitter, indicators
from jointsurv.clustering.partition import Partition, log_squares
from jointsurv.clustering.smoothing import Smoother
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.errors import DataError
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence

MOST_SUBJECTS, MOST_VISITS = 10_000, 200_000
PAIRS_WORTH_THREADS = 20_000
NEW_AT_A_TIME = 500


def require_small(method: str, data: Trajectories) -> None:
    """Refuse data whose distance matrix would take too much time or memory."""
    if len(data) > MOST_SUBJECTS or len(data.time) > MOST_VISITS:
        raise DataError(
            f"method={method!r} compares every pair of subjects, and takes at most "
            f"{MOST_SUBJECTS:,} subjects and {MOST_VISITS:,} visits; these data have {len(data):,} "
            f"and {len(data.time):,}. The cost of method='spline_mixture' grows only in proportion."
        )


@dataclass(frozen=True, eq=False)
class Distance:
    """A distance between polygons in the plane of time and marker.

    Attributes
    ----------
    name : {"partial_mapping", "dtw", "frechet"}
    units : tuple
        What time and the marker are multiplied by.
    stretches : ndarray
        For partial mapping, the shares of the longer polygon's excess length that are tried.
    smoother : Smoother, optional
        What the measurements go through first.
    """

    name: str
    units: tuple[float, float]
    stretches: Array
    smoother: Smoother | None = None

    def defined_for(self, data: Trajectories) -> Array:
        """Who has this distance to others: a single point has no length to map."""
        return (data.last_time > data.time[data.first]) | (self.name != "partial_mapping")

    def polygons(self, data: Trajectories) -> list[Array]:
        """Each subject's vertices, as rows of time, marker and arc length so far."""
        data = (self.smoother(data) if self.smoother else data).with_distinct_times()
        points = np.column_stack([data.time, data.value]) * self.units
        steps = np.hypot(*np.diff(points, axis=0, prepend=0).T)
        steps[data.first] = 0
        arcs = np.cumsum(steps)
        return np.split(
            np.column_stack([points, arcs - arcs[data.first][data.subject]]), data.first[1:]
        )

    def __call__(self, polygons: list[Array], new: int = 0) -> Array:
        """All pairs in SciPy's condensed order, or the first `new` against each of the rest."""
        count = len(polygons)
        columns = np.full(new, new) if new else np.arange(1, count)
        lengths = count - columns
        large = lengths.sum() > PAIRS_WORTH_THREADS
        if self.name == "dtw":
            return _dtw(polygons, new, large)
        import joblib

        from jointsurv.clustering import kernels

        edges = np.cumsum([0, *map(len, polygons)])
        out, places = np.empty(lengths.sum()), np.cumsum(lengths) - lengths
        kernel: Any = partial(kernels.partial_mapping, stretches=self.stretches)
        kernel = kernels.frechet if self.name == "frechet" else kernel
        points, workers = np.concatenate(polygons), joblib.cpu_count() if large else 1
        # Rows get shorter down the matrix, so they are dealt out in turn.
        joblib.Parallel(workers, backend="threading")(
            joblib.delayed(kernel)(
                points, edges, np.arange(turn, len(columns), workers), columns, places, out
            )
            for turn in range(workers)
        )
        return out


def _dtw(polygons: list[Array], new: int, parallel: bool) -> Array:
    try:
        from dtaidistance import dtw_ndim
    except ImportError as error:
        raise ImportError(
            "method='dtw' needs the package dtaidistance, which is in jointsurv's extra 'dtw'. "
            "Install it with: pip install dtaidistance. method='frechet' needs nothing more."
        ) from error

    if len(polygons) < 2:
        return np.empty(0)
    return np.asarray(
        dtw_ndim.distance_matrix(
            [np.ascontiguousarray(polygon[:, :2]) for polygon in polygons],
            ndim=2,
            block=((0, new), (new, len(polygons))) if new else None,
            inner_dist="euclidean",
            compact=True,
            use_c=True,
            parallel=parallel,
        )
    )


class Hierarchy:
    """Agglomerative clustering, cut into k.

    A subject who has no distance to the others joins the cluster whose mean curve is nearest.
    """

    def __init__(self, data: Trajectories, distance: Distance, linkage: str) -> None:
        from scipy.cluster import hierarchy

        self.distance, self.in_tree = distance, distance.defined_for(data)
        if self.in_tree.sum() < 2:
            raise DataError("Partial mapping needs two subjects who were each measured twice.")
        self.polygons = distance.polygons(data.take(np.flatnonzero(self.in_tree)))
        self.pairs = distance(self.polygons)
        self.tree = hierarchy.linkage(self.pairs, linkage)
        self.fitter = CurveFitter.of(spline_family(data, shape=False), data)

    def __call__(self, k: int) -> Partition:
        from scipy.cluster.hierarchy import fcluster

        cut = fcluster(self.tree, k, "maxclust") - 1
        labels = np.full(len(self.in_tree), -1)
        labels[self.in_tree] = cut
        beta = self.fitter.fit(indicators(labels, cut.max() + 1))
        labels = np.where(self.in_tree, labels, self.fitter.squares(beta).argmin(axis=0))
        assign = _Nearest(self.distance, self.polygons, cut, self.fitter.family, beta, k)
        merges = len(cut) - 1 - cut.max()
        record = Convergence(True, merges, merges, 0.0, "the tree was cut")
        outside = int((~self.in_tree).sum())
        note = (
            f"Subjects measured at a single time ({outside:,}) have no curve to map. They took no "
            "part in the tree, and joined the cluster whose mean curve is nearest."
        )
        notes = (note,) if outside else ()
        return Partition(indicators(labels, k), assign, self._dispersion(cut), record, notes=notes)

    def _dispersion(self, labels: Array) -> float:
        """Σ d²/n over the pairs in each cluster: the sum of squares, if d is Euclidean."""
        sizes, total, start = np.bincount(labels), 0.0, 0
        for i, label in enumerate(labels[:-1]):
            later = labels[i + 1 :]
            together = self.pairs[start : start + len(later)][later == label]
            total, start = total + together @ together / sizes[label], start + len(later)
        return log_squares(total)


@dataclass(frozen=True, eq=False)
class _Nearest:
    """Gives a new subject the label of the nearest in the tree, or else of the nearest curve."""

    distance: Distance
    known: list[Array]
    labels: Array
    family: Family
    beta: Array
    k: int

    def __call__(self, data: Trajectories) -> Array:
        labels = CurveFitter.of(self.family, data).squares(self.beta).argmin(axis=0)
        comparable = np.flatnonzero(self.distance.defined_for(data))
        for start in range(0, len(comparable), NEW_AT_A_TIME):
            new = comparable[start : start + NEW_AT_A_TIME]
            distances = self.distance(self.distance.polygons(data.take(new)) + self.known, len(new))
            labels[new] = self.labels[distances.reshape(len(new), -1).argmin(axis=1)]
        return indicators(labels, self.k)
