"""Wild values, foreign markers and inexact times in the partial likelihoods, with the advice."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jointsurv as js

MODELS = pytest.mark.parametrize("model", [js.cox, js.average_effect])


@pytest.fixture(scope="module")
def slipped(pbc):
    """One albumin value has lost its decimal point."""
    factor = np.where(pbc.visits.index == 700, 10, 1)
    return pbc.with_columns(visits={"albumin": pbc.visits["albumin"] * factor})


@MODELS
def test_a_wild_value_is_refused_and_each_remedy_works(pbc, slipped, model):
    albumin = js.mixed_model(slipped, "albumin ~ year")
    with pytest.raises(js.ExtremesError, match=f"id {pbc.visits['id'][700]},"):
        model(slipped, "trt + age", marker=albumin)
    assert "unchecked" in repr(model(slipped, "trt + age", marker=albumin, extremes="keep"))
    clean = model(pbc, "trt + age", marker=albumin)
    mended = model(js.without_extremes(slipped, albumin), "trt + age", marker=albumin)
    assert abs(mended.coef.iloc[0] - clean.coef.iloc[0]) < clean.se.iloc[0]


@pytest.mark.parametrize("horizon", [None, 8])
def test_a_panel_names_a_wild_marker_and_keeps_the_rest(slipped, horizon):
    options = {"markers": ["log(bili)", "albumin"], "horizon": horizon}
    panel = js.marker_panel(slipped, "age", **options)
    assert list(panel.rows) == ["log(bili)"]
    assert "Extreme value" in panel.failures["albumin"]
    assert js.marker_panel(slipped, "age", **options, extremes="keep").failures.empty


@MODELS
def test_a_model_of_another_cohort_is_refitted_whatever_its_ids(pbc, bili, model):
    others = pbc.resample(np.arange(150, 312))  # new people under ids that the model has seen
    foreign, own = (model(others, "age", marker=m) for m in (bili, bili.refit(others)))
    assert_allclose(foreign.tidy().iloc[:, :2], own.tidy().iloc[:, :2])
    assert foreign.influence.index.equals(others.ids)
    assert "refitted" in repr(foreign)
    assert "refitted" not in repr(own)


@pytest.mark.parametrize("model", [js.cox, js.average_effect, js.marker_panel])
def test_interval_censoring_is_refused_and_the_remedy_works(model):
    cohort = js.datasets.paquid(interval=True)
    options = {"markers": ["IST"]} if model is js.marker_panel else {}
    with pytest.raises(js.DataError, match="with_exact_times"):
        model(cohort, "CEP", **options)
    assert model(cohort.with_exact_times(at="exit"), "CEP", **options).tidy()["se"].gt(0).all()


def test_an_area_does_not_depend_on_where_time_zero_lies(pbc, bili, rebuild):
    def later(table):
        return table.assign(year=table["year"] + 60, years=table["years"] + 60, entry=60.0)

    fits = [js.cox(c, "age", marker=bili, association="area") for c in (pbc, rebuild(later))]
    assert_allclose(fits[0].coef, fits[1].coef, rtol=1e-4)


@MODELS
def test_a_text_category_is_its_indicator(pbc, model):
    cohort = pbc.with_columns(visits={"oedema": np.where(pbc.visits["edema"] > 0, "yes", "no")})
    text, number = (model(cohort, marker=js.last_value(m)) for m in ("oedema", "I(edema > 0)"))
    assert text.coef.index.tolist() == ["oedema[T.yes]"]
    assert_allclose(text.coef, number.coef)


@pytest.mark.parametrize("marker", ["bili", "scale(bili)", "I(bili - np.mean(bili))", "C(edema)"])
def test_a_last_value_learns_once(pbc, marker):
    fit = js.cox(pbc, marker=js.last_value(marker))
    alone, all_ = (fit.predict_survival(c, landmark=0, times=[3]) for c in (pbc.select([1]), pbc))
    assert_allclose(alone["survival"], all_["survival"][:1])


def test_words_in_a_column_of_numbers_are_refused_at_prediction(pbc):
    fit, new = js.cox(pbc, marker=js.last_value("bili")), pbc.select([2])
    with pytest.raises(js.DataError, match="bili"):
        fit.predict_survival(new.with_columns(visits={"bili": ["high"] * 9}), times=[12])


def test_one_cluster_and_a_parametric_bootstrap_of_clusters_are_refused(pbc):
    cohort = pbc.with_columns(subjects={"one": np.zeros(312), "centre": np.arange(312) % 9})
    with pytest.raises(js.DataError, match="Leave it out"):
        js.cox(cohort, "age", cluster="one")
    with pytest.raises(js.OptionError, match="Drop parametric"):
        js.cox(cohort, "age", cluster="centre", variance=js.Bootstrap(5, parametric=True))
    assert "only 9 clusters" in repr(
        js.cox(cohort, "age", cluster="centre", variance=js.Bootstrap(5, n_jobs=1))
    )
