import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jointsurv as js
from cohorts import awkward_cohort, awkward_tables, weight_derivative
from jointsurv.survival.sampling import sample_event_times
from references import reference

COLUMNS = {
    "at_risk": "n_risk",
    "events": "n_event",
    "censored": "n_censor",
    "survival": "surv",
    "se": "se_surv",
    "lower": "lower",
    "upper": "upper",
    "cumulative_hazard": "cumhaz",
    "cumulative_hazard_se": "se_cumhaz",
}


@pytest.mark.parametrize("name", ["lung", "veteran", "paquid_left_truncated"])
def test_kaplan_meier_agrees_with_survfit(name):
    cohort = getattr(js.datasets, name.split("_")[0])()
    fit, expected = js.kaplan_meier(cohort), reference(f"km_{name}")
    assert_allclose(fit.tidy().index, expected["time"])
    for ours, theirs in COLUMNS.items():
        assert_allclose(fit.tidy()[ours], np.array(expected[theirs], float), atol=1e-8)
    for percent in ("25", "50", "75"):
        quantiles = [expected["quantiles"][key][percent] for key in ("quantile", "lower", "upper")]
        assert_allclose(fit.quantile(int(percent) / 100).iloc[0], np.array(quantiles, float))


@pytest.mark.filterwarnings("ignore:It looks like your weights")
def test_weighted_curve_with_entry_agrees_with_lifelines_and_finite_differences():
    lifelines = pytest.importorskip("lifelines")
    cohort = awkward_cohort(*awkward_tables(n=60))
    fit, times = js.kaplan_meier(cohort), [0.6, 2, 4]
    theirs = lifelines.KaplanMeierFitter().fit(
        cohort.exit_time, cohort.status > 0, entry=cohort.entry_time, weights=cohort.weights
    )
    assert_allclose(fit.at(times)["survival"], theirs.predict(times))
    influence = [
        weight * weight_derivative(lambda c: js.kaplan_meier(c).at(times)["survival"], cohort, i)
        for i, weight in enumerate(cohort.weights)
    ]
    assert_allclose(fit.at(times)["se"], np.linalg.norm(influence, axis=0), rtol=1e-6)


def test_curve_is_unknown_after_the_last_censoring(pbc):
    survival = js.kaplan_meier(pbc, by="sex").at([0, 50])["survival"]
    assert_allclose(survival["f"], [1, np.nan])


@pytest.mark.parametrize("family", ["Weibull", "LogNormal", "LogLogistic"])
def test_the_books_parametric_fits_agree_with_survreg(family):
    lifelines = pytest.importorskip("lifelines")
    lung, expected = js.datasets.lung(), reference(f"survreg_{family.lower()}_lung")
    table = lung.subjects[["time", "age", "sex"]].assign(dead=lung.status)
    fit = getattr(lifelines, f"{family}AFTFitter")().fit(
        table, "time", "dead", fit_options={"ftol": 1e-15}
    )
    assert_allclose(fit.log_likelihood_, expected["loglik"], atol=1e-5)
    location = fit.params_[fit.params_.index[0][0]][["Intercept", "age", "sex"]]
    assert_allclose(location, list(expected["coef"].values()), rtol=1e-5, atol=1e-5)
    log_scale = fit.params_.iloc[-1] * (1 if family == "LogNormal" else -1)
    assert_allclose(np.exp(log_scale), expected["scale"], atol=1e-5)


def test_sampled_times_follow_the_hazard_from_entry():
    edges, n = np.linspace(0, 5, 201), 5000
    increments = np.broadcast_to(np.diff(edges**2), (n, 200))
    times = sample_event_times(edges, increments, np.random.default_rng(0), np.full(n, 0.51))
    assert stats.kstest(times**2 - 0.51**2, "expon").pvalue > 0.01
