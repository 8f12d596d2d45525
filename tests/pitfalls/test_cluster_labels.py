"""Clusters in later analyses: labels are categories, ids are ids, and a fit learns once."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.clustering.plots import trajectories_by_label
from jointsurv.latent.mixture import Evaluation, Problem

METHODS = ["spline_mixture", "gbtm", "two_step", "spline_kmeans", "kml", "partial_mapping"]


@pytest.fixture(scope="module", params=METHODS)
def fit(request, pbc):
    return js.cluster(pbc, "log(bili)", k=3, method=request.param)


def test_labels_enter_a_formula_as_categories(fit, pbc):
    by_hand = js.cox(
        pbc.with_columns(subjects={"b": fit.labels == 2, "c": fit.labels == 3}), "b + c"
    )
    for labels in (fit.labels, fit.classify(pbc)["cluster"]):
        assert_allclose(
            js.cox(pbc.with_columns(subjects={"group": labels}), "group").coef, by_hand.coef
        )
    assert (fit.labels >= 2).sum() == fit.follow_up["subjects"][1:].sum()
    assert fit.classify(pbc.select([1]))["cluster"].cat.categories.tolist() == [1, 2, 3]


def test_a_subject_never_measured_is_classified_alone_as_in_a_batch(fit):
    visits = pd.DataFrame({"id": [1, 2], "year": 0.0, "bili": [np.nan, 1.0]})
    both = js.Cohort(visits, time="year")
    pd.testing.assert_frame_equal(fit.classify(both.select([1])), fit.classify(both).loc[[1]])
    assert fit.classify(both).loc[1].isna().all()


def test_a_fit_holds_no_solver_and_its_model_does_not_grow_with_the_cohort(fit, pbc):
    stored = pickle.dumps(fit)
    assert not any(kind.__name__.encode() in stored for kind in (Evaluation, Problem))
    if fit.call.options["method"] != "partial_mapping":
        double = fit.refit(pbc.resample(np.tile(np.arange(len(pbc)), 2)))
        assert len(pickle.dumps(double.model)) < len(pickle.dumps(fit.model)) + 8 * len(pbc)


@pytest.mark.parametrize("marker", ["scale(log(bili))", "I(bili / np.mean(bili))"])
def test_statistics_in_the_marker_and_covariates_are_frozen(pbc, marker):
    fit = js.cluster(pbc, marker, k=2, covariates="center(age)", starts=2)
    alone = fit.classify(pbc.select([7]))
    assert_allclose(alone[[1, 2]], fit.probabilities.loc[[7]], atol=1e-9)
    assert np.ravel(fit.plot())[0].has_data()


def test_new_dates_are_counted_from_the_fits_origin(pbc):
    visits = pbc.visits.assign(on=pd.Timestamp("2000-01-01") + pd.to_timedelta(pbc.visits.day, "D"))
    dated = visits[["id", "on", "bili"]]
    fit = js.cluster(js.Cohort(dated, time="on", origin="2000-01-01"), "log(bili)", k=2)
    late = dated[dated["on"] > "2002"]
    right = fit.classify(js.Cohort(late, time="on", origin="2000-01-01"))
    pd.testing.assert_frame_equal(fit.classify(js.Cohort(late, time="on")), right)


def test_row_numbers_are_not_taken_for_ids(pbc):
    labels = js.cluster(pbc, "log(bili)", k=2, method="kml").labels
    by_row = labels.reset_index(drop=True)
    for pair in ((labels, by_row), (by_row, labels)):
        with pytest.raises(js.DataError, match="row numbers"):
            js.simulate.agreement(*pair)
    with pytest.raises(js.DataError, match="row numbers"):
        trajectories_by_label(pbc, "bili", by_row)
    assert js.simulate.agreement(labels, labels[::-1])["error"] == 0


def test_dtw_without_its_library_names_the_extra(pbc, monkeypatch):
    monkeypatch.setitem(sys.modules, "dtaidistance", None)
    for call in (js.cluster, js.trajectory_distances):
        with pytest.raises(ImportError, match="extra 'dtw'"):
            call(pbc, "bili", method="dtw")
        assert call(pbc.select(pbc.ids[:20]), "bili", method="frechet") is not None


def test_the_advice_in_errors_works(pbc):
    two_times = js.Cohort(pd.DataFrame({"id": np.repeat(range(9), 2), "time": [0, 1] * 9}))
    two_times = js.Cohort(two_times.visits.assign(y=np.random.default_rng(0).normal(size=18)))
    with pytest.raises(js.DataError, match="Lower degree="):
        js.cluster(two_times, "y", k=2, method="gbtm")
    assert js.cluster(two_times, "y", k=2, method="gbtm", degree=1).k == 2
    weighted = pbc.with_weights(np.linspace(1, 2, len(pbc)))
    with pytest.raises(js.DataError, match="mixtures and the k-means"):
        js.cluster(weighted, "bili", k=2, method="frechet")
    assert all(js.cluster(weighted, "bili", k=2, method=m).k == 2 for m in METHODS[:-1])


def test_numpy_values_and_generators_are_options(pbc):
    options = {"method": np.str_("gbtm"), "degree": np.int64(1), "seed": np.random.default_rng(0)}
    fit = js.cluster(pbc, np.str_("albumin"), k=(k for k in (1, 2)), **options)
    assert fit.refit(pbc).coef.equals(fit.coef)
    assert fit.refit(pbc, k=np.arange(3, 4)).k == 3
