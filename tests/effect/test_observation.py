"""`censoring="model"`, the default window, and the shape that a term gets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from cohorts import awkward_cohort, awkward_tables, weight_derivative
from jointsurv.effect import estimators
from jointsurv.effect.rates import Rates
from jointsurv.simulate import hard_design


def test_the_regression_is_a_poisson_model(monkeypatch):
    api = pytest.importorskip("statsmodels.api")
    monkeypatch.setattr("jointsurv.effect.rates.RIDGE", 0.0)
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(200, 2)), rng.normal(size=(1, 200, 3))
    exposure, weights = rng.random((200, 3)), rng.integers(1, 4, 200) * 1.0
    counts = rng.poisson(exposure * np.exp(0.5 * x[:, :1] - 0.3 * z[0]))
    design = np.c_[np.tile(np.eye(3), (200, 1)), x.repeat(3, axis=0), z.ravel()]
    options = {"exposure": exposure.ravel(), "freq_weights": weights.repeat(3)}
    expected = api.GLM(counts.ravel(), design, api.families.Poisson(), **options).fit().params
    assert_allclose(Rates(counts, exposure, weights, x, z).theta, expected, atol=1e-7)


@pytest.mark.parametrize("method", ["spline", "ipcw", "reweighted", "scaled"])
@pytest.mark.parametrize("min_uncensored", [0.1, 0.5], ids=["free", "capped"])
def test_influence_is_the_derivative_through_all_three_regressions(method, min_uncensored):
    cohort = awkward_cohort(*awkward_tables())
    marker = js.mixed_model(cohort, "y ~ time")
    options = {"method": method, "cause": "death", "min_uncensored": min_uncensored}
    fit = js.average_effect(cohort, "age + arm", marker=marker, min_events=0, **options)
    model = fit._solved().censoring.model
    assert model.leaving and model.arriving and len(model.causes) == 2 and len(model.events) > 1
    assert min_uncensored == 0.1 or (model.watched & ~model.of_censoring.free).any()
    held = {"start": fit.start, "horizon": fit.horizon, "knot": fit.knot, "variance": "model"}
    late = np.argmax(cohort.entry_time)
    for position in (17, late, *(np.argmax(cohort.status == code) for code in range(3))):
        expected = weight_derivative(lambda c: fit.refit(c, **held).coef, cohort, position)
        assert_allclose(fit.influence.iloc[position], expected, atol=1e-6)


@pytest.mark.parametrize("method", ["spline", "ipcw"])
def test_weight_two_is_a_subject_listed_twice(method):
    cohort = awkward_cohort(*awkward_tables(), weighted=False)
    twice = cohort.resample(np.append(np.arange(150), np.arange(3)))
    weighted = cohort.with_weights(1.0 + (np.arange(150) < 3))
    options = {"method": method, "ties": "breslow", "horizon": 3, "cause": "death"}
    one, other = (js.average_effect(c, "age", **options) for c in (twice, weighted))
    assert_allclose(one.coef, other.coef, rtol=1e-7)


def fitted_incidence(fit, time):
    curve = fit.effect_over_time()
    return curve["share"][curve["time"] <= time].sum()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("censored by age", {}),
        ("late entry", {"censoring": None}),
        ("short site", {"adjusters": {"trt": 0.5, "site": 2.0}}),
        ("drop-out", {"error_sd": 0.2, "effect": 1.0, "drop_out": lambda y: 0.15 * np.exp(y)}),
    ],
)
def test_the_events_have_the_law_that_they_would_have_had(name, changes, monkeypatch):
    monkeypatch.setattr(estimators, "MOST_MOMENTS", 0)
    design = hard_design(name, n=20_000, steps=60, **changes)
    cohort = design.sample(0)
    marker = js.last_value("marker") if name == "drop-out" else None
    fit = js.average_effect(cohort, " + ".join(design.adjusters), marker=marker)
    pooled = fit.refit(cohort, censoring="pooled")
    truth = np.divide(*design.incidence([1.2, fit.horizon]))
    assert abs(fitted_incidence(fit, 1.2) - truth) < 0.015
    assert (
        name in ("short site", "censored by age")
        or abs(fitted_incidence(pooled, 1.2) - truth) > 0.02
    )


def test_chus_estimator_finds_uncensored_cox_when_drop_out_follows_the_marker(monkeypatch):
    monkeypatch.setattr(estimators, "MOST_MOMENTS", 0)
    design = hard_design("drop-out", n=12_000, steps=60, error_sd=0.1, visits=0.25)
    design = replace(design, drop_out=lambda y: 0.2 * np.exp(0.8 * y))
    marker = js.last_value("marker")
    whole = js.cox(replace(design, drop_out=lambda y: 1e-9 + 0 * y).sample(0), marker=marker)
    cohort = design.sample(0)
    bias = js.cox(cohort, marker=marker).coef.iloc[0] - whole.coef.iloc[0]
    fit = js.average_effect(cohort, marker=marker, method="ipcw")
    assert abs(fit.coef.iloc[0] - whole.coef.iloc[0]) < bias / 3


def test_a_site_that_stops_early_does_not_cut_the_window():
    cohort = hard_design("short site").sample(0)
    fit = js.average_effect(cohort, "trt + site")
    assert fit.horizon == 8
    assert js.average_effect(cohort, "trt + site", censoring="tree").horizon < 1
    text = " ".join(repr(fit).split())
    assert "rests on the fitted hazard" in text
    assert "site varies among those at risk only" in text
    assert 0.01 < fit.modelled < 0.12


def test_the_seed_changes_nothing():
    cohort = hard_design("censored by age").sample(0)
    one, other = (js.average_effect(cohort, "age", seed=seed) for seed in (0, 1))
    assert (one.horizon, *one.coef, *one.se) == (other.horizon, *other.coef, *other.se)


def test_a_rare_exposure_gets_a_constant_and_a_common_one_a_bend():
    cohort = hard_design("rare exposure", adjusters={"rare": 0.5, "trt": 0.2}).sample(0)
    fit = js.average_effect(cohort, "rare + trt")
    assert np.ptp(fit.effect_over_time("rare")["estimate"]) == 0
    assert fit.test_constant()["df"].to_dict() == {"trt": 2}
    assert "rare is fitted as a constant" in " ".join(repr(fit).split())


def test_pooling_event_times_hardly_moves_many_terms(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2500, 6)), columns=list("abcdef"))
    failure = rng.exponential(np.exp(-0.5 * table["a"]))
    censoring = rng.exponential(2 * np.exp(0.4 * table["a"]))
    table = table.assign(exit=np.minimum(failure, censoring), event=failure < censoring)
    cohort = js.Cohort(subjects=table)
    exact = js.average_effect(cohort, "a + b + c + d + e + f")
    monkeypatch.setattr(estimators, "MOST_MOMENTS", 0)
    pooled = exact.refit(cohort)
    assert "neighbouring events are tied" in " ".join(repr(pooled).split())
    assert_allclose((pooled.coef - exact.coef) / exact.se, 0, atol=0.15)
    assert_allclose(pooled.se, exact.se, rtol=0.03)
