"""Interval-censored events in the joint likelihood, and in all that follows a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import jointsurv as js
from jointsurv.errors import DataError, OptionError
from jointsurv.simulate import interval_design, joint_design


def fitted(cohort, **options):
    marker = js.mixed_model(cohort, "marker ~ time")
    return js.joint_model(cohort, "trt", marker=marker, **{"baseline": "weibull", **options})


def with_subjects(cohort, **columns):
    return js.Cohort(cohort.visits, cohort.subjects.assign(**columns), causes=cohort.causes)


@pytest.fixture(scope="module")
def fit():
    return fitted(interval_design(n=150, late_entry=2).sample(0))


def test_design_finds_each_event_at_the_next_visit():
    cohort = interval_design(n=300, late_entry=3, competing_effect=0).sample(0)
    cases = cohort.subjects.query("event == 1")
    assert ((cases["event_after"] < cases["onset"]) & (cases["onset"] <= cases["exit"])).all()
    times = cohort.visits.groupby("id")["time"]
    last_two = times.apply(lambda own: own.iloc[-2:].tolist())[cases.index].tolist()
    assert_allclose(last_two, cases[["event_after", "exit"]])
    assert ((times.max() == cohort.exit_time) == (cohort.status != 2)).all()
    with pytest.raises(OptionError, match="visits="):
        interval_design(censoring=lambda people, rng: rng.random(len(people)))


def grid_loglik(fit):
    """Straight paths and Weibull hazards, by sums on even grids of b and of t^shape.

    An interval has probability S(a) - S(b), of which each small step gives a cause its share.
    """
    cohort, marker, axis = fit.cohort, fit.longitudinal, np.linspace(-5.5, 5.5, 51)
    white = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    prior = stats.norm.logpdf(white).sum(axis=1) + 2 * np.log(axis[1] - axis[0])
    level, slope = (marker.coef.to_numpy() + white @ np.linalg.cholesky(marker.random_cov).T).T
    several = len(cohort.causes) > 1
    tables = [
        (fit.coef[cause], fit.baseline.loc[cause, "estimate"])
        if several
        else (fit.coef, fit.baseline["estimate"])
        for cause in cohort.causes
    ]

    def increments(a, b, trt, steps=50):
        edges = np.linspace(a, b, steps + 1)[:, None]
        path = level + slope * (edges[1:] + edges[:-1]) / 2
        return np.array(
            [
                np.diff(edges ** np.exp(base["log shape"]), axis=0)
                * np.exp(base["intercept"] + coef["marker"] * path + coef["trt"] * trt)
                for coef, base in tables
            ]
        )

    total = 0
    for i, trt in enumerate(cohort.subjects["trt"]):
        visits, cause = cohort.visits[cohort.visit_subject == i], cohort.status[i] - 1
        entry, a, b = cohort.entry_time[i], cohort.event_after_time[i], cohort.exit_time[i]
        path = level + slope * visits[["time"]].to_numpy()
        density = stats.norm.logpdf(visits[["marker"]], path, marker.sigma).sum(axis=0)
        arrives = prior - increments(0, entry, trt).sum(axis=(0, 1))
        density += arrives - increments(entry, a, trt).sum(axis=(0, 1))
        if a < b:
            own = increments(a, b, trt)
            failed = -np.expm1(-own.sum(axis=0).cumsum(axis=0))
            density += np.log(
                (np.diff(failed, prepend=0, axis=0) * own[cause] / own.sum(axis=0)).sum(axis=0)
            )
        elif cause >= 0:
            density += np.log(increments(b - 1e-7, b, trt, 1)[cause, 0] / 1e-7)
        total += logsumexp(density) - logsumexp(arrives)
    return total


@pytest.mark.parametrize(
    "changes", [{}, {"late_entry": 3}, {"late_entry": 3, "competing_effect": -0.5}]
)
def test_loglik_is_the_integral_written_out(changes):
    cohort = interval_design(n=80, **changes).sample(2)
    # Some of the first cause are exact, and some of the second lie in an interval.
    after = cohort.subjects["event_after"].mask(cohort.ids % 5 == 0)
    after = after.mask((cohort.status == 2) & (cohort.ids % 2 == 0), cohort.entry_time)
    own = fitted(with_subjects(cohort, event_after=after))
    assert own.loglik == pytest.approx(grid_loglik(own), abs=0.02)


@pytest.mark.parametrize("late_entry", [0, 3])
def test_without_association_it_is_lifelines_weibull(late_entry):
    cohort = interval_design(n=300, late_entry=late_entry).sample(1)
    own = fitted(cohort, association=[])
    table = pd.DataFrame({"trt": cohort.subjects["trt"], "a": cohort.event_after_time + 1e-12})
    table["b"] = np.where(cohort.status, cohort.exit_time, np.inf)
    entry = {"entry_col": "entry"} if late_entry else {}
    table = table.assign(entry=cohort.entry_time) if late_entry else table
    peer = (
        pytest.importorskip("lifelines")
        .WeibullAFTFitter()
        .fit_interval_censoring(table, "a", "b", **entry)
    )
    log_shape = peer.params_["rho_", "Intercept"]
    expected = -np.exp(log_shape) * peer.params_["lambda_"][["trt", "Intercept"]]
    assert_allclose([own.coef["trt"], *own.baseline["estimate"]], [*expected, log_shape], atol=2e-3)
    se = peer.standard_errors_["rho_", "Intercept"]
    assert own.baseline.loc["log shape", "se"] == pytest.approx(se, rel=5e-3)
    alone = js.mixed_model(cohort, "marker ~ time", method="ml")
    assert own.loglik == pytest.approx(alone.loglik + peer.log_likelihood_, abs=0.01)


@pytest.mark.parametrize("baseline", ["weibull", "spline", "piecewise"])
def test_narrow_intervals_are_exact_times(baseline):
    cohort, width = joint_design(n=200, late_entry=2, competing_effect=0.5).sample(0), 1e-5
    options = {"baseline": baseline, "knots": None if baseline == "weibull" else [3.0]}
    exact = fitted(cohort, **options)
    narrow = fitted(with_subjects(cohort, event_after=cohort.exit_time - width), **options)
    assert narrow.cohort.has_intervals
    assert_allclose(narrow.parameters, exact.parameters, atol=2e-3)
    events = (cohort.status > 0).sum()
    assert narrow.loglik - events * np.log(width) == pytest.approx(exact.loglik, abs=0.01)
    assert_allclose(narrow.martingale_residuals, exact.martingale_residuals, atol=5e-3)
    assert_allclose(narrow.residuals()["residual"], exact.residuals()["residual"], atol=5e-3)
    asked = {"cohort": cohort.select(cohort.ids[:5]), "landmark": 3, "times": 6, "level": None}
    forecasts = (each.predict_survival(**asked)["survival"] for each in (narrow, exact))
    assert_allclose(*forecasts, atol=1e-3)


def test_a_weight_of_two_is_a_subject_twice(fit):
    cohort = fit.cohort
    twice = cohort.ids[:50]
    copies = cohort.visits[cohort.visits["id"].isin(twice)].eval("id = id + 1000")
    subjects = pd.concat([cohort.subjects, cohort.subjects.loc[twice].rename(lambda i: i + 1000)])
    repeated = fit.refit(js.Cohort(pd.concat([cohort.visits, copies]), subjects))
    weighted = fit.refit(cohort.with_weights(1.0 + cohort.ids.isin(twice)))
    assert_allclose(weighted.parameters["estimate"], repeated.parameters["estimate"], atol=2e-3)
    assert weighted.loglik == pytest.approx(repeated.loglik, abs=0.02)


def test_influence_is_the_derivative_in_a_weight(fit):
    case = fit.cohort.ids[fit.cohort.status == 1][0]
    up, down = (
        fit.refit(fit.cohort.with_weights(1 + step * (fit.cohort.ids == case))).coef
        for step in (0.2, -0.2)
    )
    assert_allclose(fit.influence.loc[case], (up - down) / 0.4, rtol=0.03, atol=1e-4)


def test_martingale_residuals_sum_to_zero(fit):
    own = fitted(interval_design(n=150).sample(0))
    assert own.martingale_residuals.sum() == pytest.approx(0, abs=0.02)
    assert fit.plot_residuals().shape == (2, 3)


def test_a_forecast_ignores_the_interval(fit):
    cases = fit.cohort.select(fit.cohort.ids[fit.cohort.event_after_time > 4][:20])
    assert cases.has_intervals
    new = js.Cohort(cases.visits, cases.subjects[["trt", "entry"]])
    own, other = (fit.predict_survival(each, landmark=3, times=6) for each in (cases, new))
    assert_allclose(own[["survival", "lower", "upper"]], other[["survival", "lower", "upper"]])


def test_what_needs_exact_times_refuses_and_its_remedy_works(fit):
    cohort, exact = fit.cohort, fit.cohort.with_exact_times()
    analyses = [
        lambda own: js.accuracy(own, fit, landmark=3, horizon=5),
        lambda own: fit.refit(own, baseline="breslow"),
        lambda own: js.cox(own, "trt"),
    ]
    for analysis in analyses:
        with pytest.raises(DataError, match="with_exact_times"):
            analysis(cohort)
        analysis(exact)
    with pytest.raises(js.errors.JointsurvError):
        js.likelihood_ratio(fit.refit(exact, association=[]), fit)


def test_intervals_remove_the_bias_of_the_right_end():
    cohort = interval_design(n=1000, late_entry=3).sample(0)
    own, late = fitted(cohort), fitted(cohort.with_exact_times())
    assert abs(own.coef["marker"] - 1) < 2.5 * own.se["marker"]
    assert late.coef["marker"] < 1 - 3 * late.se["marker"]
