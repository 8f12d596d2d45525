"""The latent-date model against its definition, and against known truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import jointsurv as js
from jointsurv.dating.latent import NODES, SLOPE_NODES, Objective
from jointsurv.numerics.quadrature import gauss_legendre


def objective_of(solution):
    model = solution.model
    return Objective(model, model.with_exits(model.blocks(NODES), solution.slopes, SLOPE_NODES))


def brute_force(fit, place):
    """One person's log-likelihood and posterior, on grids in the delay and in the slope."""
    c, model = fit.coef, fit.solution.model
    one = model.people.take(np.array([place]))
    y, time, known = one.root, one.time, one.known[0]
    share, weights = gauss_legendre(1 if known else 400)
    delay = (one.lower + share * (one.upper - one.lower))[:, None]
    log_prior = (
        np.log(weights) + c.filter(like="delay[").to_numpy() @ model.basis(one, delay)[..., 0]
    )
    log_prior -= (delay[:, 0] / 20) ** 4
    slope = np.linspace(-12, 8, 501)
    mean_slope = (
        c["slope"] + c["slope on log delay"] * np.log1p(delay) + c["slope on known date"] * known
    )
    total = stats.norm.logpdf(slope, mean_slope, c["sd of slope"]) + np.log(slope[1] - slope[0])
    level = c["set point"] + c["set point on slope"] * (slope + 2) + slope * delay
    covariance = c["sd of set point"] ** 2 + c["sd of error"] ** 2 * np.eye(len(y))
    residual = y - level[..., None] - slope[:, None] * time
    counts = stats.multivariate_normal(cov=covariance).logpdf(residual).reshape(total.shape)
    enrol = stats.norm(c["enrolment midpoint"], c["sd of enrolment"])
    spread = np.sqrt(enrol.var() + covariance[0, 0])
    enrolled = logsumexp(total + stats.norm.logcdf(level, enrol.mean(), spread), axis=1)
    for j in range(1, len(y) - (not one.treated[0])) if "exit" in c else ():
        z = (
            c["exit"]
            + c["exit on slope"] * (slope + 2)
            + c["exit on time"] * np.log(time[j] + 0.25)
        )
        z += c["exit on count"] * (y[j] - 20) + c["exit on first count"] * (y[0] - 20)
        total += stats.norm.logcdf(z if j == len(y) - 1 else -z)
    joint = logsumexp(total + counts, axis=1) + enrol.logcdf(y[0]) - enrolled + log_prior
    return logsumexp(joint) - logsumexp(log_prior), delay[:, 0], np.exp(joint - logsumexp(joint))


@pytest.mark.parametrize("dropout", ["none", "hazard"])
def test_the_likelihood_equals_brute_force(sample, dropout):
    fit = js.infection_dates(sample.cohort, treated="treated", dropout=dropout)
    loglik = objective_of(fit.solution).by_person(fit.solution.vector)[0]
    assert fit.selection.histories.known[:12].any()
    expected = [brute_force(fit, place)[0] for place in range(12)]
    np.testing.assert_allclose(loglik[:12], expected, atol=1e-4, rtol=0)


def test_the_likelihood_stays_exact_where_treatment_follows_the_slope_strongly():
    sample = js.simulate.SwissLikeDesign(40, incident=0.1).sample(np.random.default_rng(1))
    fit = js.infection_dates(sample.cohort, treated="treated")
    loglik = objective_of(fit.solution).by_person(fit.solution.vector)[0]
    assert abs(fit.coef["exit on slope"]) > 0.4
    expected = [brute_force(fit, place)[0] for place in range(20)]
    np.testing.assert_allclose(loglik[:20], expected, atol=1e-4, rtol=0)


def test_the_seed_barely_moves_the_dates_of_a_small_cohort():
    cohort = js.simulate.SwissLikeDesign(60, incident=0.1).sample(np.random.default_rng(0)).cohort
    first, *others = (js.infection_dates(cohort, treated="treated", seed=s).dates for s in range(4))
    width = (first["upper"] - first["lower"]).mean()
    for other in others:
        assert (other - first).abs().mean().max() < 0.02 * width


def test_dates_are_the_posterior_s_mean_and_quantiles():
    sample = js.simulate.TaffeMayDesign(3000).sample(np.random.default_rng(0))
    fit = js.infection_dates(sample.cohort, treated="treated")
    people = fit.selection.histories
    certain = replace(fit.solution, covariance=1e-12 * fit.solution.covariance)
    given_estimates = replace(fit, cells=certain.posterior(np.random.default_rng(0))).delays
    for place in np.flatnonzero(~people.known)[:5]:
        _, delay, mass = brute_force(fit, place)
        limits = np.interp([0.025, 0.975], np.cumsum(mass) - mass / 2, delay)
        row = people.position[place]
        np.testing.assert_allclose(given_estimates.iloc[row], [mass @ delay, *limits], atol=0.025)
        # In so large a cohort, the parameters' uncertainty adds little.
        ours = fit.delays.iloc[row]
        assert ours["estimate"] == pytest.approx(mass @ delay, abs=0.06)
        assert 1 < (ours["upper"] - ours["lower"]) / np.ptp(limits) < 1.05
        density = fit.density(ours.name)
        assert np.trapezoid(density, density.index) == pytest.approx(1, abs=0.01)


def test_scores_and_curvature_equal_finite_differences(ragged):
    cohort = ragged.with_weights(np.linspace(1, 2, len(ragged)))
    solution = js.infection_dates(cohort, treated="treated", covariates="ccr5").solution
    objective, vector = objective_of(solution), solution.vector + 0.02
    scores, hessian = objective.by_person(vector)[1], objective.hessian(vector)
    for j, step in enumerate(1e-5 * np.eye(len(vector))):
        up, down = (objective.by_person(vector + sign * step)[0] for sign in (1, -1))
        np.testing.assert_allclose(scores[j], (up - down) / 2e-5, atol=1e-6, rtol=1e-5)
        up, down = (objective.penalised(vector + sign * step)[1] for sign in (1, -1))
        np.testing.assert_allclose(hessian[j], (up - down) / 2e-5, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("mean_delay", [2.4, 4.8, 6.6])
def test_dates_follow_the_true_delay_and_come_close_to_the_best_possible(mean_delay):
    design, rows = js.simulate.SwissLikeDesign(1500, mean_delay), []
    for seed in range(3):
        sample = design.sample(np.random.default_rng(seed))
        scores = sample.score(js.infection_dates(sample.cohort, treated="treated").dates)
        rows.append({**scores, "floor": sample.score(sample.bayes_dates())["rmse"]})
    mean = pd.DataFrame(rows).mean()
    assert abs(mean["bias"]) < 0.35
    assert 92 < mean["coverage"] < 98  # three cohorts leave a Monte Carlo error near 0.6
    assert mean["floor"] < mean["rmse"] < 1.12 * mean["floor"]


@pytest.mark.parametrize(
    "design", [js.simulate.TaffeMayDesign(2000), js.simulate.SwissLikeDesign(2000)]
)
def test_the_bayes_dates_are_calibrated(design):
    sample = design.sample(np.random.default_rng(0))
    scores = sample.score(sample.bayes_dates())
    assert abs(scores["bias"]) < 3 * scores["rmse"] / np.sqrt(1800)
    assert 93.5 < scores["coverage"] < 97.5


def test_covariates_recover_an_effect_on_the_set_point_in_their_own_units():
    sample = js.simulate.SwissLikeDesign(2000, ccr5_effect=2).sample(np.random.default_rng(0))
    fit = js.infection_dates(sample.cohort, treated="treated", covariates="ccr5")
    assert abs(fit.coef["set point: ccr5"] - 2) < 2.5 * fit.se["set point: ccr5"] < 1.5
    assert abs(fit.coef["slope: ccr5"]) < 2.5 * fit.se["slope: ccr5"]
    moved = js.infection_dates(sample.cohort, treated="treated", covariates="I(1000 + 1e4 * ccr5)")
    np.testing.assert_allclose(moved.dates, fit.dates, atol=1e-6)
    assert 1e4 * moved.coef.iloc[1] == pytest.approx(fit.coef["set point: ccr5"])


def test_without_known_dates_a_prior_is_required_and_moves_the_dates(sample):
    prevalent = sample.cohort.select(sample.truth["prevalent"])
    with pytest.raises(js.DataError, match="no prior.*SetPointPrior"):
        js.infection_dates(prevalent, treated="treated")
    delays = [
        js.infection_dates(prevalent, treated="treated", prior=js.SetPointPrior(mean=mean, sd=2.7))
        .delays["estimate"].mean()
        for mean in (26, 30)
    ]  # fmt: skip
    assert delays[1] - delays[0] > 1


def test_seroconverters_give_a_prior_for_another_cohort():
    rng = np.random.default_rng(0)
    known = js.simulate.SwissLikeDesign(600, incident=1).sample(rng)
    prior = js.infection_dates(known.cohort, treated="treated").set_point_prior
    assert (prior.mean, prior.sd) == pytest.approx((27.8, 2.7), abs=0.45)
    unknown = js.simulate.SwissLikeDesign(1500, incident=0).sample(rng)
    scores = unknown.score(js.infection_dates(unknown.cohort, treated="treated", prior=prior).dates)
    assert abs(scores["bias"]) < 0.6 and scores["coverage"] > 90


@pytest.mark.parametrize(
    "arguments", [{"mean": 784, "sd": 3}, {"mean": 28, "sd": 0}, {"mean": np.nan, "sd": 3}]
)
def test_a_senseless_prior_is_refused(arguments):
    with pytest.raises(js.OptionError):
        js.SetPointPrior(**arguments)


def test_small_cohorts_converge_and_beat_the_midpoint():
    errors = []
    for seed in range(12):
        sample = js.simulate.SwissLikeDesign(40, incident=0.1).sample(np.random.default_rng(seed))
        fits = (
            js.infection_dates(sample.cohort, treated="treated", method=m)
            for m in ("latent", "midpoint")
        )
        errors.append([sample.score(fit.dates)["rmse"] for fit in fits])
    assert np.divide(*np.mean(errors, axis=0)) < 0.75


def test_windows_that_open_decades_too_early_do_little_harm():
    scores = []
    for seed in range(4):
        sample = js.simulate.SwissLikeDesign(400).sample(np.random.default_rng(seed))
        subjects = sample.cohort.subjects
        early = subjects.assign(earliest=subjects["earliest"] - 25 * sample.truth["prevalent"])
        cohorts = sample.cohort, js.Cohort(sample.cohort.visits, early, unit="years")
        fits = (js.infection_dates(cohort, treated="treated") for cohort in cohorts)
        scores.append([sample.score(fit.dates)["rmse"] for fit in fits])
    usual, wider = np.mean(scores, axis=0)
    assert wider < 1.1 * usual


def test_weights_act_on_the_fit_and_their_scale_does_not(sample, latent):
    weights = np.where(sample.truth["slope"] < -2, 4.0, 1.0)
    fits = [latent.refit(sample.cohort.with_weights(scale * weights)) for scale in (1, 1000)]
    np.testing.assert_allclose(fits[0].dates, fits[1].dates, atol=1e-5)
    assert fits[0].coef["slope"] < latent.coef["slope"] - 0.3


def test_draws_have_the_posterior_s_mean_and_coverage(latent):
    draws, dates = latent.draws(400), latent.dates[latent.basis != "known date"]
    draws = draws.loc[dates.index]
    assert (draws.mean(axis=1) - dates["estimate"]).abs().mean() < 0.15
    inside = draws.ge(dates["lower"], axis=0) & draws.le(dates["upper"], axis=0)
    assert inside.to_numpy().mean() == pytest.approx(0.95, abs=0.015)
