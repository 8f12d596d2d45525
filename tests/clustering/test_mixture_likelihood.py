"""The mixtures against dense normal densities, finite differences, lme4 and least squares."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import multivariate_normal

import jointsurv as js
from jointsurv.clustering.families import polynomial_family, spline_family
from jointsurv.clustering.trajectories import Reader
from jointsurv.latent import mixture
from jointsurv.latent.mixture import Evaluation, Parameters
from jointsurv.latent.mixture_fit import approach, maximise
from jointsurv.numerics.power import PowerTransform
from references import reference


def two_lines(n, seed, slope_sd=(0.1, 0.1), share=0.3):
    rng = np.random.default_rng(seed)
    second, x = rng.random(n) < share, rng.normal(5, 2, n)
    level = rng.normal(np.where(second, 3, 1), 0.5)
    slope = rng.normal(np.where(second, 0.8, 0), np.where(second, *slope_sd[::-1]))
    who = np.repeat(np.arange(n), rng.integers(1, 8, n))
    time = rng.uniform(1, 5, len(who))
    y = rng.normal(level[who] + slope[who] * time + 0.4 * x[who], 0.3)
    return js.Cohort(pd.DataFrame({"id": who, "time": time, "y": y, "x": x[who]}))


def dense_terms(fit, visits, mean, design):
    """Each class's πf(y) for one subject, from the reported parameters alone."""
    terms = []
    for g, proportion in fit.proportions.items():
        d = fit.random_cov.loc[g] if fit.random_cov.index.nlevels == 2 else fit.random_cov
        z = design(g, visits["time"].to_numpy())
        cov = z @ d.to_numpy() @ z.T + fit.sigma**2 * np.eye(len(z))
        y, above, below = (fit.transformed(visits["y"] + h) for h in (0, 1e-6, -1e-6))
        density = multivariate_normal(mean(g, visits), cov).pdf(y)
        terms.append(proportion * density * np.prod((above - below) / 2e-6))
    return terms


def assert_matches_dense(fit, mean, design):
    terms = np.array(
        [dense_terms(fit, v, mean, design) for _, v in fit.cohort.visits.groupby("id")]
    )
    assert np.log(terms.sum(axis=1)).sum() == pytest.approx(fit.loglik, abs=1e-4)
    np.testing.assert_allclose(fit.probabilities, terms / terms.sum(axis=1)[:, None], atol=1e-5)


@pytest.mark.parametrize(
    ("covariance", "transform"), [("shared", None), ("class", None), ("shared", "power")]
)
def test_growth_mixture_reports_the_parameters_of_its_likelihood(covariance, transform):
    options = {"degree": 2, "covariates": "x", "covariance": covariance, "transform": transform}
    visits = two_lines(60, 0).visits
    cohort = js.Cohort(visits.assign(y=visits["y"] ** 2) if transform else visits)
    fit = js.cluster(cohort, "y", k=2, method="growth_mixture", **options)

    def mean(g, visits):
        return (
            np.polyval(fit.coef[g].iloc[::-1], visits["time"]) + fit.coef["all", "x"] * visits["x"]
        )

    assert_matches_dense(fit, mean, lambda g, t: np.vander(t, 2, increasing=True))


def test_shape_mixture_reports_the_parameters_of_its_likelihood():
    visits = js.simulate.TrajectoryCase(2, size=20, irregular=True).sample(0).visits
    cohort = js.Cohort(visits.assign(time=3 * visits["time"] + 2, y=5 * visits["y"] + 7))
    fit = js.cluster(cohort, "y", k=2, variant="shape", transform=None)

    def design(g, t):
        mean, after, before = (fit.curves(t + h)[g].to_numpy() for h in (0, 1e-7, -1e-7))
        slope = (after - before) / 2e-7
        return np.column_stack([np.ones(len(t)), t, mean, slope, t * slope])

    assert_matches_dense(fit, lambda g, visits: fit.curves(visits["time"])[g], design)


@pytest.mark.parametrize("name", ["shape", "class", "none"])
@pytest.mark.parametrize(("membership", "power"), [("", 0), ("x", 2)])
def test_gradient_matches_finite_differences(name, membership, power, monkeypatch):
    monkeypatch.setattr(mixture, "BLOCK", 7)
    cohort, rng = two_lines(20, 1), np.random.default_rng(0)
    data = Reader.of(cohort, "y", "x", membership)(cohort)
    family = {
        "shape": spline_family(data, shape=True),
        "class": polynomial_family(2, 2, shared=False),
        "none": polynomial_family(2, 0),
    }[name]
    problem = family.problem(data, PowerTransform.of(data.value))
    problem = replace(problem, weights=rng.uniform(0.5, 2, 20))
    effects, size = family.random_by_mean.shape[1:]
    roots = 1 if family.shared else 2, effects, effects
    shapes = [(2, len(problem.design)), (2, size), 1, roots, (), power]
    at = Parameters(*(np.array(rng.normal(0, 0.3, shape)) for shape in shapes))
    differences = [
        Evaluation(problem, at.like(at.flat() + step)).objective
        - Evaluation(problem, at.like(at.flat() - step)).objective
        for step in 1e-6 * np.eye(at.flat().size)
    ]
    gradient = Evaluation(problem, at).gradient().flat()
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-6, rtol=1e-5, atol=1e-5)


def test_two_coincident_classes_are_a_saddle_that_the_maximiser_leaves():
    cohort = two_lines(200, 4)
    one, two = (js.cluster(cohort, "y", k=k, method="gbtm", degree=1) for k in (1, 2))
    at, problem = one.model.assign.at, one.model.assign.problem(one.data)
    twice = replace(at, logits=np.zeros((2, 1)), beta=np.tile(at.beta, (2, 1)))
    stuck = approach(problem, twice, 100)[0]
    assert stuck.loglik == pytest.approx(Evaluation(problem, at).loglik)
    found, record = maximise(problem, twice)
    assert record.converged
    assert found.loglik - stuck.loglik == pytest.approx(two.loglik - one.loglik, abs=1e-3)


def test_one_class_is_lme4s_mixed_model(pbc):
    fit = js.cluster(pbc, "log(bili)", k=1, method="growth_mixture")
    ours = js.mixed_model(pbc, "log(bili) ~ year", method="ml")
    assert fit.loglik == pytest.approx(reference("lmm_pbcseq_ml")["logLik"], abs=1e-5)
    np.testing.assert_allclose(fit.coef, ours.coef, rtol=1e-4)
    np.testing.assert_allclose(fit.random_cov, ours.random_cov, rtol=1e-3)


def test_one_class_without_random_effects_is_least_squares(pbc):
    fit = js.cluster(pbc, "log(bili)", k=1, method="gbtm", covariates="age")
    ols = smf.ols("np.log(bili) ~ year + I(year**2) + age", pbc.visits).fit()
    np.testing.assert_allclose(fit.coef, ols.params, rtol=1e-5)
    np.testing.assert_allclose(fit.se, ols.bse * np.sqrt(ols.df_resid / ols.nobs), rtol=1e-4)
    assert fit.loglik == pytest.approx(ols.llf)
    assert fit.criteria.loc[1, "bic"] == pytest.approx(-2 * ols.llf + 5 * np.log(312))


def test_weighted_errors_are_the_sandwich(pbc):
    weights = pd.Series(np.random.default_rng(0).uniform(0.5, 3, 312), pbc.ids)
    fit = js.cluster(pbc.with_weights(weights), "log(bili)", k=1, method="gbtm", degree=1)
    model = smf.wls("np.log(bili) ~ year", pbc.visits, weights=pbc.visits["id"].map(weights))
    wls = model.fit(
        cov_type="cluster", cov_kwds={"groups": pbc.visits["id"], "use_correction": False}
    )
    np.testing.assert_allclose(fit.coef, wls.params, rtol=1e-5)
    np.testing.assert_allclose(fit.se, wls.bse, rtol=1e-3)


def test_a_large_cohort_recovers_class_covariances_and_covariates():
    cohort = two_lines(4000, 2, slope_sd=(0.05, 0.3))
    fit = js.cluster(cohort, "y", k=2, method="growth_mixture", covariance="class", covariates="x")
    assert (np.abs(fit.coef - [1, 0, 3, 0.8, 0.4]) < 3.5 * fit.se).all()
    assert fit.se.max() < 0.06
    slopes = [np.sqrt(fit.random_cov.loc[(g, "time"), "time"]) for g in (1, 2)]
    assert slopes == pytest.approx([0.05, 0.3], abs=0.025)
    assert fit.proportions.tolist() == pytest.approx([0.7, 0.3], abs=0.025)
    assert fit.sigma == pytest.approx(0.3, abs=0.01)


def test_default_starts_find_a_class_of_two_per_cent():
    fit = js.cluster(
        two_lines(500, 3, share=0.02), "y", k=2, method="growth_mixture", covariates="x"
    )
    assert fit.proportions[2] == pytest.approx(0.02, abs=0.012)
    assert fit.coef[2, "time"] == pytest.approx(0.8, abs=0.2)
