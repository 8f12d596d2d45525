"""Forecasts from joint and Cox models."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import jointsurv as js

LATER = "visits after the landmark ignored"
WHEN = {"landmark": 5, "times": [6, 8, 10]}


@pytest.fixture(scope="module")
def models(pbc, bili):
    return {
        "joint": js.joint_model(pbc, "sex + age", marker=bili),
        "masses": js.joint_model(pbc, "sex + age", marker=bili, baseline="breslow"),
        "two-stage": js.cox(pbc, "sex + age", marker=bili),
        "all visits": js.cox(pbc, "sex + age", marker=bili, predict_from="all_visits"),
        "last value": js.cox(pbc, "sex + age", marker=js.last_value("log(bili)")),
    }


@pytest.fixture(params=["joint", "masses", "two-stage", "all visits", "last value"])
def model(models, request):
    return models[request.param]


def newcomer(**columns):
    visits = {"id": "new", "year": [0, 1, 2], "bili": [1, 1.5, 3], "sex": "f", "age": 50, **columns}
    return js.Cohort(pd.DataFrame(visits), time="year")


def test_alone_as_in_a_batch_and_blind_to_the_future(model, pbc):
    batch = model.predict_survival(pbc.select([2, 5, 7, 11]), **WHEN)
    visits = pbc.select([7]).visits[["id", "year", "bili", "sex", "age"]]
    visits = visits.assign(bili=visits["bili"].mask(visits["year"] > 5, 0.0))
    alone = model.predict_survival(js.Cohort(visits, time="year"), **WHEN)
    assert_frame_equal(alone, batch[batch["id"] == 7].reset_index(drop=True), rtol=1e-9)
    assert ((alone["lower"] < alone["survival"]) & (alone["survival"] < alone["upper"])).all()


def test_a_visit_at_the_landmark_counts(model):
    calm, flare = (
        model.predict_survival(newcomer(bili=[1, 1, last]), landmark=2, times=[5, 2], level=None)
        for last in (1, 9)
    )
    assert flare["survival"][0] < calm["survival"][0] - 0.02
    assert flare["survival"][1] == 1


def test_flags(model, pbc):
    table = model.predict_survival(pbc.select([1, 2]), landmark=5, times=[14, 15])
    assert list(table["extrapolated"]) == [False, True] * 2
    assert list(table["note"]) == ["had an event by the landmark"] * 2 + [LATER] * 2
    unseen = model.predict_survival(newcomer(year=[3, 4, 5]), landmark=2, times=4)
    assert unseen["note"][0] == f"not measured by the landmark; {LATER}"
    assert np.isnan(unseen["survival"][0]) != hasattr(model, "longitudinal")


def test_bad_requests(model, pbc):
    with pytest.raises(js.DataError, match="level 'x' for ids 'new'"):
        model.predict_survival(newcomer(sex="x"), **WHEN)
    with pytest.raises(js.HorizonError, match="times 3.0 precede the landmark"):
        model.predict_survival(newcomer(), landmark=5, times=[3, 6])
    with pytest.raises(js.DataError, match="in years, and these in days"):
        model.predict_survival(js.Cohort(newcomer().visits, time="year", unit="days"), **WHEN)
    with pytest.raises(js.DataError, match="no column 'bili'"):
        model.predict_survival(
            js.Cohort(newcomer().visits.drop(columns="bili"), time="year"), **WHEN
        )
    with pytest.raises(js.DataError, match="Expected a Cohort"):
        model.predict_survival(pbc.visits, **WHEN)
    for bad in ({"landmark": [1, 2]}, {"landmark": np.nan}, {"times": [np.inf]}, {"level": 95}):
        with pytest.raises(js.OptionError):
            model.predict_survival(newcomer(), **{**WHEN, **bad})


@pytest.mark.parametrize("kind", ["spline", "breslow", "cox"])
def test_incidences_rise_and_sum_with_survival_to_one(two_causes, kind):
    cohort = two_causes.cohort
    if kind == "cox":
        fit = js.cox(cohort, "age", marker=two_causes.marker, cause="death")
    else:
        fit = two_causes.refit(cohort, baseline=kind)
    when = {"cohort": cohort.select([2, 7, 19]), "landmark": 3, "times": [3, 4, 9, 14, 50, 1000]}
    total = fit.predict_survival(**when)["survival"]
    for cause in cohort.causes:
        table = fit.predict_incidence(**when, cause=cause)
        assert (table.groupby("id")["incidence"].diff().dropna() >= 0).all()
        assert (table["lower"] <= table["upper"]).all()
        total += table["incidence"]
    assert_allclose(total, 1, atol=1e-12)
    with pytest.raises(js.OptionError, match="Did you mean 'death'"):
        fit.predict_incidence(**when, cause="deaths")


@pytest.mark.parametrize("landmark", [0.0, 4.0])
def test_incidence_and_marker_against_sums_on_a_grid(two_causes, landmark):
    fit = two_causes.refit(two_causes.cohort, baseline="weibull")
    marker, patient = fit.longitudinal, fit.cohort.select([7])
    axis = np.linspace(-5, 5, 101)
    white = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    level, slope = (marker.coef.to_numpy() + white @ np.linalg.cholesky(marker.random_cov).T).T
    edges = np.linspace(0, 10, 401)[:, None]
    path, gains = level + slope * (edges[1:] + edges[:-1]) / 2, {}
    for cause in fit.cohort.causes:
        (intercept, log_shape), (value, age) = fit.baseline.loc[cause, "estimate"], fit.coef[cause]
        risk = np.exp(intercept + value * path + age * patient.subjects["age"].item())
        gains[cause] = risk * np.diff(edges ** np.exp(log_shape), axis=0)
    total, past = sum(gains.values()), round(landmark * 40)
    seen = patient.visits[patient.visits["year"] <= landmark]
    errors = np.log(seen[["bili"]].to_numpy()) - level - slope * seen[["year"]].to_numpy()
    mass = stats.norm.pdf(errors / marker.sigma).prod(axis=0) * stats.norm.pdf(white).prod(axis=1)
    mass *= np.exp(-total[:past].sum(axis=0))
    mass /= mass.sum()
    lost = -np.diff(np.exp(-np.cumsum(total[past:], axis=0)), axis=0, prepend=1)
    when = {"landmark": landmark, "times": 10, "level": None}
    for cause, gain in gains.items():
        expected = (lost * (gain / total)[past:]).sum(axis=0) @ mass
        found = fit.predict_incidence(patient, **when, cause=cause)["incidence"].item()
        assert found == pytest.approx(expected, abs=5e-4)
    found = fit.predict_marker(patient, **when)["predicted"].item()
    assert found == pytest.approx((level + 10 * slope) @ mass, abs=1e-3)


@pytest.mark.parametrize("baseline", ["spline", "breslow"])
def test_intervals_cover_each_subjects_own_truth(baseline):
    cohort, rng = js.simulate.joint_design(n=500).sample(2), np.random.default_rng(0)
    marker = js.mixed_model(cohort, "marker ~ time")
    fit = js.joint_model(cohort, "trt", marker=marker, baseline=baseline)
    level, slope = rng.multivariate_normal([0, 0.25], [[1, 0.075], [0.075, 0.0625]], 500).T
    t = np.arange(0.005, 3, 0.01)[:, None]
    gains = 0.01 * 0.045 * t**0.3 * np.exp(level + slope * t)
    alive = np.flatnonzero(rng.exponential(size=500) > gains[:100].sum(axis=0))
    visits = pd.DataFrame({"id": alive.repeat(2), "time": np.tile([0, 1], len(alive)), "trt": 0})
    visits["marker"] = rng.normal(level[visits["id"]] + slope[visits["id"]] * visits["time"], 0.5)
    when = {"cohort": js.Cohort(visits), "landmark": 1, "times": 3, "level": 0.8}
    for table, truth in (
        (fit.predict_survival(**when), np.exp(-gains[100:].sum(axis=0))),
        (fit.predict_marker(**when), level + 3 * slope),
    ):
        below, above = (
            (truth[alive] < table["lower"]).mean(),
            (truth[alive] > table["upper"]).mean(),
        )
        assert 0.04 < below < 0.16
        assert 0.04 < above < 0.16


def test_a_landmark_before_the_hazards_start(rebuild):
    cohort = rebuild(lambda t: t[t["years"] > 1].assign(start=1.0), entry="start")
    fit = js.joint_model(cohort, marker=js.mixed_model(cohort, "log(bili) ~ year"))
    assert "earliest entry, at 1" in repr(fit)
    for model in (fit, js.cox(cohort, "age")):
        with pytest.raises(js.HorizonError, match="precedes"):
            model.predict_survival(landmark=0.5, times=3)


def test_cox_forecast_agrees_with_lifelines():
    cohort = js.datasets.gbsg()
    table = cohort.subjects[["rfstime", "status", "nodes", "age", "meno"]]
    table = table.assign(rfstime=table["rfstime"] + np.linspace(0, 0.5, len(table)))
    cohort = js.Cohort(subjects=table, exit="rfstime", event="status")
    theirs = (
        pytest.importorskip("lifelines")
        .CoxPHFitter()
        .fit(table, "rfstime", "status", strata="meno")
    )
    times = np.sort(table.loc[table["status"] == 1, "rfstime"])[[40, 150, 250]]
    some = cohort.select(cohort.ids[:9])
    curves = theirs.predict_survival_function(some.subjects, times=times)[some.ids].to_numpy()
    fit = js.cox(cohort, "nodes + age", strata="meno")
    ours = fit.predict_survival(some, landmark=times[0], times=times[1:])
    assert_allclose(ours["survival"], (curves[1:] / curves[0]).T.ravel(), rtol=1e-4)
    with pytest.raises(js.DataError, match="no stratum 5"):
        fit.predict_survival(js.Cohort(subjects=some.subjects.assign(meno=5)), landmark=0, times=9)


def test_cox_carries_the_last_value_forward(models, pbc):
    fit, jumps = models["last value"], models["last value"].baseline_hazard["hazard"]
    risk = np.exp(fit.coef @ [np.log(3), 0, 50])
    expected = np.exp(-risk * jumps[(jumps.index > 2.5) & (jumps.index <= 7)].sum())
    found = fit.predict_survival(newcomer(), landmark=2.5, times=7)["survival"].item()
    assert found == pytest.approx(expected)


def test_cox_intervals_are_those_of_r():
    # survfit(coxph(Surv(time, status) ~ karno + age, veteran, ties = "breslow"),
    #         data.frame(karno = 60, age = 70), conf.type = "log-log"), at 30 and 200 days.
    fit = js.cox(js.datasets.veteran(), "karno + age", ties="breslow", variance="model")
    patient = js.Cohort(subjects=pd.DataFrame({"karno": [60], "age": [70]}))
    table = fit.predict_survival(patient, landmark=0, times=[30, 200])
    assert_allclose(
        table[["survival", "lower", "upper"]],
        [[0.74031242, 0.64236313, 0.81524214], [0.18284379, 0.09908021, 0.28684736]],
        atol=1e-7,
    )


def test_cox_incidence_interval_matches_the_bootstrap(two_causes):
    cohort, rng = two_causes.cohort, np.random.default_rng(0)
    fit = js.cox(cohort, "age", marker=js.last_value("log(bili)"), cause="death")
    when = {"cohort": newcomer(age=40), "landmark": 2, "times": 8}
    table = fit.predict_incidence(**when).iloc[0]
    refits = (fit.refit(cohort.resample(rng.integers(312, size=312))) for _ in range(80))
    spread = np.std([each.predict_incidence(**when, level=None)["incidence"] for each in refits])
    assert (table["upper"] - table["lower"]) / 3.92 == pytest.approx(spread, rel=0.2)


def test_figures_draw_the_numbers(two_causes):
    axes = two_causes.plot_forecast(2, landmarks=[1, 5], until=10, cause="death")
    drawn = axes[1, 1].lines[0].get_xydata()[-1]
    patient = two_causes.cohort.select([2])
    table = two_causes.predict_incidence(patient, landmark=5, times=10, cause="death")
    assert_allclose(drawn, [10, table["incidence"].item()], atol=1e-3)
    assert [len(ax.lines[0].get_xdata()) for ax in axes[:, 0]] == [3, 5]
    assert two_causes.plot_forecast(newcomer()).shape == (3, 2)
    residuals = two_causes.plot_residuals()[0, 1].lines[0].get_ydata()
    assert_allclose(residuals, two_causes.residuals()["residual"])
    plt.close("all")


def test_a_lone_causes_interval_mirrors_survivals_even_next_to_one(pbc, bili):
    fit, when = js.cox(pbc, "trt + age", marker=bili), {"landmark": 2, "times": [5, 30]}
    incidence, survival = fit.predict_incidence(**when), fit.predict_survival(**when)
    assert survival["survival"].min() < 1e-15
    assert_allclose(incidence[["lower", "upper"]], 1 - survival[["upper", "lower"]], atol=1e-12)
