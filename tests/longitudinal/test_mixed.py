import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jointsurv as js
from cohorts import awkward_cohort, awkward_tables, weight_derivative
from references import reference


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("case", ["pbcseq", "macs", "macs_all"])
def test_agrees_with_lme4(pbc, case, method):
    expected, macs = reference(f"lmm_{case}_{method}"), js.datasets.macs()
    cohort = {"pbcseq": pbc, "macs_all": macs, "macs": js.Cohort(macs.visits.query("time > 0"))}[
        case
    ]
    formula = "log(bili) ~ year" if case == "pbcseq" else "sqrt(cd4) ~ time"
    fit = js.mixed_model(cohort, formula, method=method)
    assert_allclose(fit.loglik, expected["logLik"], atol=1e-6, rtol=0)
    assert_allclose(fit.coef, list(expected["fixed"].values()), rtol=1e-4)
    assert_allclose(fit.se, list(expected["se"].values()), rtol=1e-4)
    assert_allclose(fit.sigma, expected["sigma"], rtol=1e-4)
    scale = np.sqrt(np.diag(expected["G"]))
    assert_allclose(
        (fit.random_cov.to_numpy() - expected["G"]) / np.outer(scale, scale), 0, atol=1e-4
    )
    effects = fit.random_effects.loc[expected["blup"]["id"]]
    assert_allclose((effects.to_numpy() - expected["blup"]["b"]) / scale, 0, atol=1e-4)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_splines_polynomials_and_categories_agree_with_lme4(pbc, method):
    formula = "log(bili) ~ ns(year, 3) * sex + poly(age, 2) + C(trt)"
    fit = js.mixed_model(pbc, formula, random="~ ns(year, 2)", method=method)
    expected = reference(f"lmm_rich_{method}")
    assert_allclose(fit.predict()["predicted"][:20], expected["fitted"], atol=1e-5)
    assert_allclose(fit.sigma, expected["sigma"], rtol=1e-6)
    if method == "ml":  # the restricted likelihood depends on the choice of spline basis
        assert_allclose(fit.loglik, expected["logLik"], atol=1e-6, rtol=0)


def test_random_intercept_agrees_with_statsmodels(pbc):
    theirs = smf.mixedlm("albumin ~ year + sex", pbc.visits, groups="id").fit()
    ours = js.mixed_model(pbc, "albumin ~ year + sex", random="~ 1")
    assert_allclose(ours.loglik, theirs.llf, atol=1e-5)
    assert_allclose(ours.coef, theirs.fe_params[ours.coef.index], atol=1e-5)


def balanced(values):
    n, visits = values.shape
    table = {"id": np.repeat(range(n), visits), "time": np.tile(range(visits), n)}
    return js.Cohort(pd.DataFrame({**table, "y": values.ravel()}))


def test_balanced_reml_is_the_analysis_of_variance():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(30, 1)) + rng.normal(size=(30, 4))
    fit = js.mixed_model(balanced(values), "y ~ 1", random="~ 1")
    within = values.var(axis=1, ddof=1).mean()
    assert_allclose(fit.sigma**2, within)
    assert_allclose(fit.random_cov, values.mean(axis=1).var(ddof=1) - within / 4)


def test_a_variance_of_zero_is_a_boundary_fit_and_cannot_be_a_marker():
    values = np.random.default_rng(1).normal(size=(30, 4))
    cohort = balanced(values - values.mean(axis=1, keepdims=True))
    fit = js.mixed_model(cohort, "y ~ 1", random="~ 1")
    assert fit.convergence.converged
    assert fit.convergence.boundary == ("variance of Intercept",)
    assert_allclose(fit.sigma, cohort.visits["y"].std())
    assert "boundary" in repr(fit)
    followed = js.Cohort(cohort.visits.assign(exit=4 + cohort.visits["id"], event=1))
    with pytest.raises(js.CollinearityError, match="'y' does not vary"):
        js.cox(followed, marker=fit.refit(followed))


def test_boundary_fits_are_no_worse_than_the_smaller_model():
    boundaries = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        cohort = balanced(rng.normal(size=(40, 1)) + rng.normal(size=(40, 4)))
        fit = js.mixed_model(cohort, "y ~ time")
        assert fit.loglik >= js.mixed_model(cohort, "y ~ time", random="~ 1").loglik - 1e-9
        boundaries += bool(fit.convergence.boundary)
    assert boundaries >= 5


@given(
    st.floats(0.01, 400), st.floats(-50, 50), st.sampled_from([1e-4, 1, 1e4]), st.floats(-1e3, 1e3)
)
def test_units_and_origins_do_not_matter(pbc, bili, unit, start, scale, shift):
    visits = pbc.visits[["id"]].assign(
        time=(pbc.visit_time + start) * unit, y=(np.log(pbc.visits["bili"]) + shift) * scale
    )
    fit = js.mixed_model(js.Cohort(visits), "y ~ time")
    assert_allclose(
        fit.predict()["predicted"] / scale - shift, bili.predict()["predicted"], atol=1e-6
    )


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_weight_two_is_a_subject_listed_twice(pbc, method):
    twice = pbc.resample(np.append(np.arange(312), np.arange(50)))
    weighted = pbc.with_weights(1.0 + (np.arange(312) < 50))
    one, other = (js.mixed_model(c, "log(bili) ~ year", method=method) for c in (twice, weighted))
    assert_allclose(one.coef, other.coef)
    assert_allclose(one.random_cov, other.random_cov)
    assert_allclose(one.loglik, other.loglik)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_influence_is_the_derivative_in_a_weight(method):
    cohort = awkward_cohort(*awkward_tables())
    fit = js.mixed_model(cohort, "y ~ time * arm + age", method=method, by="site")
    for position in (0, 17, 80):
        expected = weight_derivative(lambda c: fit.refit(c).coef, cohort, position)
        assert_allclose(fit.influence.iloc[position], expected, atol=1e-8)
    assert_allclose(fit.se**2, (fit.influence.mul(cohort.weights, axis=0) ** 2).sum())


def test_by_is_a_fit_for_each_group(pbc):
    fit = js.mixed_model(pbc, "log(bili) ~ year", by="sex")
    men = js.mixed_model(pbc.select(pbc.subjects["sex"] == "m"), "log(bili) ~ year")
    assert_allclose(fit.coef["m"], men.coef)
    assert_allclose(fit.sigma["m"], men.sigma)
    assert_allclose(
        fit.predict(men.cohort, times=[3])["predicted"], men.predict(times=[3])["predicted"]
    )


def test_history_uses_the_visits_strictly_before(pbc, bili):
    patient = pbc.select([2])
    t, y = patient.visit_time, np.log(patient.visits["bili"].to_numpy())
    z, d, alpha = np.column_stack([t**0, t]), bili.random_cov.to_numpy(), bili.coef.to_numpy()
    covariance = z[:3] @ d @ z[:3].T + bili.sigma**2 * np.eye(3)
    effects = d @ z[:3].T @ np.linalg.solve(covariance, (y - z @ alpha)[:3])
    predicted = bili.predict(patient, times=[0, t[3]], predict_from="history")["predicted"]
    assert_allclose(predicted, [alpha[0], z[3] @ (alpha + effects)])
    assert_allclose(bili.path(pbc).at(np.array([1]), t[[3]]), predicted[1])


def test_missing_values_are_counted_and_subjects_keep_their_row(pbc):
    fit = js.mixed_model(pbc, "chol ~ year")
    assert fit.summary().facts["visits with the marker missing"] == 821
    assert len(fit.random_effects) == 312
    assert list(fit.unused.index) == list(pbc.ids[pbc.visits.groupby("id")["chol"].count() == 0])


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("bili ~ year + I(2 * year)", {}, js.CollinearityError, "combination of 'year'"),
        ("log(edema) ~ year", {}, js.DataError, "infinite or undefined for ids"),
        ("bili ~ year + chol", {}, js.DataError, "'chol' is missing for ids 1"),
        ("age ~ year", {"random": "~ 1"}, js.FitError, "error variance is zero"),
        ("sex ~ year", {}, js.OptionError, "family='binomial'"),
        ("year", {}, js.FormulaError, "needs a response"),
        ("bili ~ year", {"method": "REML"}, js.OptionError, "Did you mean 'reml'"),
    ],
)
def test_faulty_models_are_told_apart(pbc, formula, options, error, message):
    with pytest.raises(error, match=message):
        js.mixed_model(pbc, formula, **options)


def test_a_changing_column_fits_but_is_refused_as_a_marker(pbc):
    fit = js.mixed_model(pbc, "log(bili) ~ year + albumin")
    with pytest.raises(js.FormulaError, match="'albumin' changes between visits"):
        js.cox(pbc, "age", marker=fit)


@pytest.mark.parametrize("error_sd", [1e-3, 1e-6])
def test_a_very_precise_marker_is_fitted(error_sd):
    cohort = js.simulate.smooth_design("rising", n=300, error_sd=error_sd).sample(0)
    fit = js.mixed_model(cohort, "marker ~ time")
    assert_allclose([fit.sigma, *np.sqrt(np.diag(fit.random_cov))], [error_sd, 1, 0.2], rtol=0.15)


def test_two_visits_each_cannot_support_a_random_slope():
    with pytest.raises(js.FitError, match="random='~ 1'"):
        js.mixed_model(balanced(np.random.default_rng(0).normal(size=(30, 2))), "y ~ time")


def test_weights_that_sum_to_one_suit_ml_and_are_refused_by_reml(pbc):
    shares = pbc.with_weights(np.full(312, 1 / 312))
    with pytest.raises(js.FitError, match="Rescale them"):
        js.mixed_model(shares, "log(bili) ~ year")
    one, other = (js.mixed_model(c, "log(bili) ~ year", method="ml") for c in (pbc, shares))
    assert_allclose(one.coef, other.coef)
