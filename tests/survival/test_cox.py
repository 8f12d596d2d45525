import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from cohorts import awkward_cohort, awkward_tables, weight_derivative
from jointsurv.survival.equations import solve
from jointsurv.survival.influence import Solved
from references import reference

VETERAN = js.datasets.veteran()
TIES = pytest.mark.parametrize("ties", ["efron", "breslow"])


def assert_agrees(fit, expected, tolerance):
    assert_allclose(
        fit.coef, list(expected["coef"].values()), rtol=tolerance, atol=tolerance * 1e-2
    )
    assert_allclose(
        [fit.loglik_null, fit.loglik], [expected["loglik_null"], expected["loglik"]], rtol=tolerance
    )
    for variance, key in (("model", "vcov_model"), ("sandwich", "vcov_robust")):
        scale = np.sqrt(np.diag(expected[key]))
        difference = fit.refit(fit.cohort, variance=variance).vcov.to_numpy() - expected[key]
        assert_allclose(difference / np.outer(scale, scale), 0, atol=tolerance)


@TIES
@pytest.mark.parametrize(
    "case", ["gbsg", "veteran", "veteran_strata", "veteran_weights", "pbcseq_locf"]
)
def test_agrees_with_coxph(pbc, case, ties):
    weighted = VETERAN.with_weights(0.5 + 0.5 * (np.arange(137) % 4))
    cohort, formula, options = {
        "gbsg": (js.datasets.gbsg(), "hormon + age + size + nodes", {}),
        "veteran": (VETERAN, "trt + karno + age", {}),
        "veteran_strata": (VETERAN, "trt + karno + age", {"strata": "celltype"}),
        "veteran_weights": (weighted, "trt + karno + age", {}),
        "pbcseq_locf": (pbc, "trt + age", {"marker": js.last_value("log(bili)")}),
    }[case]
    assert_agrees(
        js.cox(cohort, formula, ties=ties, **options), reference(f"cox_{case}_{ties}"), 1e-8
    )


@TIES
def test_two_stage_agrees_with_lmer_then_coxph(pbc, bili, ties):
    fit = js.cox(pbc, "trt + age", marker=bili, predict_from="all_visits", ties=ties)
    assert_agrees(fit, reference(f"twostage_pbcseq_{ties}"), 1e-4)


@TIES
def test_baseline_and_residuals_agree_with_coxph(ties):
    fit, expected = (
        js.cox(VETERAN, "trt + karno + age", ties=ties),
        reference(f"cox_veteran_{ties}"),
    )
    baseline = expected["baseline_cumhaz_at_zero_covariates"]
    cumulative = fit.baseline_hazard["cumulative"].reindex(baseline["time"], method="ffill")
    assert_allclose(cumulative, baseline["cumhaz"], rtol=1e-8)
    assert_allclose(
        fit.martingale_residuals[:5], expected["martingale_residuals_first5"], atol=1e-8
    )
    dfbeta = np.array(expected["score_residuals_first5"]) @ expected["vcov_model"]
    assert_allclose(fit.influence[:5], dfbeta, atol=1e-9)


@TIES
def test_heavy_ties_with_weights_entry_and_strata_agree_with_coxph(ties):
    row, exit = np.arange(137), np.ceil(VETERAN.exit_time / 30)
    table = VETERAN.subjects.assign(exit=exit, entry=np.minimum(row % 3, exit - 1))
    plain = js.Cohort(subjects=table, event="status", entry="entry")
    fit = js.cox(
        plain.with_weights(0.5 + 0.5 * (row % 4)), "karno + celltype", strata="trt", ties=ties
    )
    expected = reference(f"cox_hard_{ties}")
    assert_agrees(fit, expected, 1e-8)
    assert_allclose(fit.martingale_residuals, expected["martingale"], atol=1e-8)
    assert_allclose(fit.influence, expected["dfbeta"], atol=1e-9)
    assert_allclose(fit.baseline_hazard["cumulative"], expected["cumhaz"], rtol=1e-8)
    ours, theirs = (np.sort(r, axis=0) for r in (fit.schoenfeld_residuals, expected["schoenfeld"]))
    assert_allclose(ours, theirs, atol=1e-7)
    for transform, table in expected["zph"].items():
        assert_allclose(fit.refit(plain).test_proportional_hazards(transform), table, rtol=1e-7)


def test_weighted_test_of_proportional_hazards_ignores_the_weights_scale():
    weights = 0.5 + 0.5 * (np.arange(137) % 4)
    one, other = (js.cox(VETERAN.with_weights(weights * k), "karno + age") for k in (1, 1000))
    assert_allclose(one.test_proportional_hazards(), other.test_proportional_hazards())
    assert one.test_proportional_hazards().loc["karno", "p"] < 0.01


@pytest.mark.parametrize("name", ["gbsg", "veteran"])
def test_engine_agrees_with_coxphw_given_its_weights(name):
    expected = reference(f"coxphw_are_{name}")
    fit = js.cox(getattr(js.datasets, name)(), " + ".join(expected["coef"]), ties="breslow")
    original = fit._solved()
    equations = original.at.equations
    members = replace(equations.sets.members, censoring=np.array([expected["weights"]["w"]], float))
    solved = Solved(
        original.data, *solve(replace(equations, sets=replace(equations.sets, members=members)))
    )
    assert_allclose(solved.estimates, list(expected["coef"].values()), rtol=1e-8)
    assert_allclose(solved.influence.covariance(), expected["vcov_robust"], rtol=1e-7)


def test_two_predicted_markers_agree_with_lifelines_on_the_expanded_table():
    cohort = awkward_cohort(*awkward_tables(), weighted=False)
    markers = [
        js.mixed_model(cohort, "y ~ ns(time, 2) * arm"),
        js.mixed_model(cohort, "x ~ 1", random="~ 1"),
    ]
    fit = js.cox(cohort, "age", marker=markers, cause="death")
    times = np.unique(cohort.exit_time)
    y, x = (marker.predict(times=times, predict_from="history") for marker in markers)
    table = (
        y[["id", "time"]].assign(y=y["predicted"], x=x["predicted"]).join(cohort.subjects, on="id")
    )
    first = cohort.visits.dropna().groupby("id")["time"].min()
    table = table[(table["time"] > table["id"].map(first)) & (table["time"] <= table["exit"])]
    table = table.assign(
        start=table["time"] - 0.01, died=table.eval("time == exit and status == 1")
    )
    theirs = (
        pytest.importorskip("lifelines")
        .CoxTimeVaryingFitter()
        .fit(
            table[["id", "start", "time", "died", "y", "x", "age"]],
            "died",
            "start",
            "time",
            id_col="id",
        )
    )
    assert_allclose(fit.coef, theirs.params_, atol=1e-6)
    assert fit.n_events == table["died"].sum()
    assert set(fit.unused.index) == set(cohort.ids) - set(table["id"])
    assert fit.martingale_residuals[fit.unused.index].isna().all()


@pytest.mark.parametrize("predict_from", ["history", "all_visits"])
@pytest.mark.parametrize("method", ["ml", "reml"])
def test_influence_is_the_derivative_of_both_stages(method, predict_from):
    cohort = awkward_cohort(*awkward_tables())
    markers = [
        js.mixed_model(cohort, "y ~ time * arm", method=method, by="site"),
        js.last_value("x"),
    ]
    fit = js.cox(
        cohort, "age", marker=markers, strata="arm", cause="death", predict_from=predict_from
    )
    for position in (0, 17, 80):
        expected = weight_derivative(
            lambda c: fit.refit(c, variance="model").coef, cohort, position
        )
        assert_allclose(fit.influence.iloc[position], expected, atol=1e-8)


def test_risks_that_differ_enormously_keep_their_precision():
    ordinary = pd.DataFrame(
        {"exit": [1, 2, 5, 6, 7, 8], "x": [0, 1, 0, 1, 0, 0], "entry": 0, "event": 1}
    )
    # This subject passes through briefly and is certain to die, which adds nothing to the score.
    extreme = pd.DataFrame({"exit": [4], "x": [200], "entry": 3, "event": 1})
    both = pd.concat([ordinary, extreme], ignore_index=True)
    without, with_them = (
        js.cox(js.Cohort(subjects=t, entry="entry"), "x") for t in (ordinary, both)
    )
    assert without.coef["x"] * 200 > 50
    assert_allclose(with_them.coef, without.coef, atol=1e-8)


@pytest.mark.parametrize(
    ("change", "formula", "error", "message"),
    [
        (
            {"early": VETERAN.exit_time < 30},
            "age + early",
            js.SeparationError,
            "'early' is infinite",
        ),
        ({"safe": VETERAN.status == 0}, "age + safe", js.SeparationError, "'safe' is infinite"),
        ({"order": -VETERAN.exit_time}, "age + order", js.SeparationError, "'order' is infinite"),
        (
            {"months": VETERAN.subjects["age"] * 12},
            "age + months",
            js.CollinearityError,
            "'months' is a combination of 'age'",
        ),
        ({"one": 0.1}, "age + one", js.CollinearityError, "'one' does not vary"),
        ({"status": 0}, "age", js.NoEventsError, "No subject has the event"),
        ({}, "time ~ age", js.FormulaError, "covariates only"),
        ({}, "", js.FormulaError, "no term"),
    ],
)
def test_failures_are_told_apart(change, formula, error, message):
    cohort = js.Cohort(subjects=VETERAN.subjects.assign(**change), exit="time", event="status")
    with pytest.raises(error, match=message):
        js.cox(cohort, formula)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "bili"}, r"'bili' must have one value.*last_value"),
        ({"marker": "bili"}, "marker= takes"),
        ({"ties": "exact"}, "'efron', 'breslow'"),
        ({"variance": "robust"}, "'influence', 'sandwich'"),
        ({"predict_from": "past"}, "'history', 'all_visits'"),
        ({"strata": "Sex"}, "Did you mean 'sex'"),
    ],
)
def test_misused_options_say_what_is_valid(pbc, options, message):
    with pytest.raises(js.JointsurvError, match=message):
        js.cox(pbc, **{"formula": "age", **options})


def test_several_causes_need_a_choice(pbc):
    competing = js.datasets.pbc(competing=True)
    with pytest.raises(js.OptionError, match="'death', 'transplant'"):
        js.cox(competing, "age")
    assert_allclose(js.cox(competing, "age", cause="death").coef, js.cox(pbc, "age").coef)


def test_two_values_at_one_time_have_no_last(pbc):
    visits = pd.concat([pbc.visits, pbc.visits.head(1).assign(bili=1.0)])
    with pytest.raises(js.DataError, match="two values at one time for ids 1"):
        js.cox(
            js.Cohort(visits, time="year", exit="years", event="death"),
            marker=js.last_value("bili"),
        )


def test_a_fit_survives_pickling(pbc, bili):
    fit = js.cox(pbc, "age", marker=[bili, js.last_value("albumin")], variance="model")
    assert_allclose(pickle.loads(pickle.dumps(fit)).influence, fit.influence)


def test_a_forecast_does_not_take_its_stratum_from_later_visits(pbc):
    clusters = js.cluster(pbc, "log(bili)", k=2, method="growth_mixture")
    fit = js.cox(pbc, "age", strata=clusters)
    early = js.Cohort(pbc.visits.query("year <= 1").drop(columns=["years", "death"]), time="year")
    known = clusters.classify(early)["cluster"]
    assert (known != clusters.labels).any()
    renamed = js.Cohort(early.visits.assign(id=early.visits["id"] + 1000), time="year")
    forecasts = [fit.predict_survival(c, landmark=1, times=[5])["survival"] for c in (pbc, renamed)]
    assert_allclose(*forecasts)
