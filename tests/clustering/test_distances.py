"""The distances against hand-solved cases and their definitions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

import jointsurv as js
from jointsurv.clustering import distances
from jointsurv.clustering.smoothing import Smoother
from jointsurv.clustering.trajectories import Reader

METHODS = ["partial_mapping", "dtw", "frechet"]


def cohort_of(**polygons):
    rows = [(name, *point) for name, points in polygons.items() for point in points]
    return js.Cohort(pd.DataFrame(rows, columns=["id", "time", "y"]))


@pytest.fixture(scope="module")
def cohort():
    return js.simulate.TrajectoryCase(3, size=5, irregular=True, spacing=0.5).sample(0)


def standardised(cohort):
    points = cohort.visits[["time", "y"]]
    return [p.to_numpy() for _, p in (points / points.std(ddof=0)).groupby(cohort.visits["id"])]


def test_printed_algorithm_by_hand():
    # S = 4 and T = 8. With two stretches κ is 1.5 or 2, and 1.5 maps (4, 0) to (6, 3).
    cohort = cohort_of(a=[(0, 0), (4, 0)], b=[(0, 3), (8, 3)])
    matrix = js.trajectory_distances(cohort, "y", printed=True, stretches=2)
    assert matrix.loc["a", "b"] == matrix.loc["b", "a"] == pytest.approx((3 + np.sqrt(13)) / 2)


def test_a_curve_is_its_own_truncation_only_if_left_unstretched():
    whole = [(0, 0), (1, 2), (2, 1), (4, 3)]
    cohort = cohort_of(whole=whole, part=whole[:3])
    assert js.trajectory_distances(cohort, "y").loc["part", "whole"] == pytest.approx(0, abs=1e-6)
    assert js.trajectory_distances(cohort, "y", printed=True).loc["part", "whole"] > 0.1


def test_partial_mapping_follows_its_definition(cohort):
    def arcs(points):
        return np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))

    def distance(*pair):
        short, long = sorted(pair, key=lambda points: arcs(points)[-1])
        s, t = arcs(short), arcs(long)
        means = []
        for stretch in np.linspace(1, t[-1] / s[-1], 21):
            mapped = np.column_stack([np.interp(stretch * s, t, column) for column in long.T])
            means.append(np.trapezoid(np.linalg.norm(short - mapped, axis=1), s / s[-1]))
        return min(means)

    polygons = standardised(cohort)
    expected = [[distance(a, b) for a in polygons] for b in polygons]
    np.testing.assert_allclose(js.trajectory_distances(cohort, "y"), expected, atol=1e-6)


@pytest.mark.parametrize(("method", "join"), [("dtw", np.add), ("frechet", max)])
def test_warping_distances_follow_their_recursion(cohort, method, join):
    def distance(a, b):
        @cache
        def best(i, j):
            if min(i, j) < 0:
                return 0 if i == j else np.inf
            before = min(best(i - 1, j), best(i, j - 1), best(i - 1, j - 1))
            return join(np.linalg.norm(a[i] - b[j]), before)

        return best(len(a) - 1, len(b) - 1)

    polygons = standardised(cohort)
    expected = [[distance(a, b) for a in polygons] for b in polygons]
    np.testing.assert_allclose(
        js.trajectory_distances(cohort, "y", method=method), expected, atol=1e-5
    )


def test_polygons_of_one_length_do_not_depend_on_which_comes_first():
    bent, straight = [(0, 0), (3, 4), (6, 0)], [(0, 0), (10, 0)]
    one, other = cohort_of(a=bent, b=straight), cohort_of(a=straight, b=bent)
    found = [js.trajectory_distances(c, "y", printed=True).loc["a", "b"] for c in (one, other)]
    assert found == pytest.approx([2, 2])


def test_duplicate_times_are_averaged_and_single_times_reported():
    twice = [(0, 1), (0, -1), (1, 1), (1, 1), (2, 0)]
    cohort = cohort_of(a=twice, b=[(0, 0), (1, 1), (2, 0)], c=[(1, 5), (1, 6)], d=[(0, np.nan)])
    matrix = js.trajectory_distances(cohort, "y")
    assert matrix.loc["a", "b"] == pytest.approx(0, abs=1e-6)
    assert matrix.isna().all().tolist() == [False, False, True, True]
    assert js.trajectory_distances(cohort, "y", method="dtw").loc["a", "c"] > 0


@pytest.mark.parametrize("method", METHODS)
def test_threads_change_nothing(cohort, method, monkeypatch):
    alone = js.trajectory_distances(cohort, "y", method=method)
    monkeypatch.setattr(distances, "PAIRS_WORTH_THREADS", 0)
    assert alone.equals(js.trajectory_distances(cohort, "y", method=method))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rule", ["ward", "average"])
def test_clusters_are_scipys_on_the_public_matrix(cohort, method, rule):
    tree = linkage(squareform(js.trajectory_distances(cohort, "y", method=method)), rule)
    labels = js.cluster(cohort, "y", k=4, method=method, linkage=rule).labels
    assert js.simulate.agreement(labels, pd.Series(fcluster(tree, 4, "maxclust")))["error"] == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("subjects", "visits"), [(10_001, 2), (2, 100_001)])
def test_too_much_data_is_refused_naming_the_method_that_scales(method, subjects, visits):
    table = {"id": np.repeat(range(subjects), visits), "time": np.tile(range(visits), subjects)}
    large = js.Cohort(pd.DataFrame(table).assign(y=np.arange(subjects * visits) % 7))
    with pytest.raises(js.DataError, match="at most 10,000 subjects.*spline_mixture"):
        js.cluster(large, "y", k=2, method=method)
    with pytest.raises(js.DataError, match="spline_mixture"):
        js.trajectory_distances(large, "y", method=method)


def test_smoothing_is_each_subjects_penalised_least_squares_and_removes_noise():
    noisy, clean = (js.simulate.TrajectoryCase(3, noise=sd).sample(0) for sd in (0.2, 1e-9))
    reader = Reader.of(noisy, "y")
    data, truth = (d.take(np.argsort(d.position)) for d in (reader(noisy), reader(clean)))
    smoother = Smoother.of(data)
    smooth, own = smoother(data).value, data.subject == 7
    basis = smoother.family.basis(data.time[own]) @ smoother.family.mean
    stacked = np.vstack([basis, np.linalg.inv(smoother.factor)])
    residual = np.pad(data.value[own] - basis @ smoother.pooled, (0, basis.shape[1]))
    direct = basis @ (smoother.pooled + np.linalg.lstsq(stacked, residual)[0])
    np.testing.assert_allclose(smooth[own], direct, atol=1e-6)
    assert np.std(smooth - truth.value) < 0.7 * np.std(data.value - truth.value)


def test_smoothed_partial_mapping_classifies_as_it_clustered():
    cohort = js.simulate.TrajectoryCase(3, size=15, noise=0.2).sample(0)
    fit = js.cluster(cohort, "y", k=3, method="partial_mapping", smooth=True)
    assert fit.classify(cohort.select([3, 20, 40]))["cluster"].equals(fit.labels[[3, 20, 40]])
    rough, smooth = (js.trajectory_distances(cohort, "y", smooth=s) for s in (False, True))
    assert smooth.iloc[:15, :15].mean().mean() < 0.8 * rough.iloc[:15, :15].mean().mean()
