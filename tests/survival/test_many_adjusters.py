"""Many adjusters are pooled over the risk sets, which must change nothing but the time taken."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from cohorts import awkward_cohort, awkward_tables, weight_derivative
from jointsurv.survival import risk_sets

FORMULA = "a + b + arm + c + d + age + e"
OPTIONS = {"strata": "site", "cause": "death"}
WINDOW = {"censoring": "arm", "start": 0.25, "horizon": 4, "min_at_risk": 5}


@pytest.fixture(scope="module")
def cohort():
    visits, subjects = awkward_tables()
    noise = np.random.default_rng(1).normal(size=(5, len(subjects)))
    return awkward_cohort(visits, subjects.assign(**dict(zip("abcde", noise, strict=True))))


def fit(cohort, method, marker="y ~ time", **options):
    markers = [js.mixed_model(cohort, marker), js.last_value("x")] if marker else None
    if method == "cox":
        return js.cox(cohort, FORMULA, marker=markers, **OPTIONS, **options)
    options |= {"of": ["arm", "y"] if marker else "arm", "method": method}
    options |= {"knot": 1.6} if method == "spline" else {}
    return js.average_effect(cohort, FORMULA, marker=markers, **OPTIONS, **WINDOW, **options)


def everything(result):
    shared = [result.coef, result.vcov, *result.influence_parts.values()]
    shared.append(result.refit(result.cohort, variance="model").vcov)
    if hasattr(result, "loglik"):
        checks = result.martingale_residuals, result.test_proportional_hazards()
        return [*shared, result.loglik, result.baseline_hazard, *checks]
    return [*shared, result.local_effects(), result.effect_over_time().drop(columns="stratum")]


@pytest.mark.parametrize("method", ["cox", "spline", "ipcw", "reweighted", "scaled"])
@pytest.mark.parametrize("marker", ["y ~ time", None])
@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_pooling_gives_what_following_every_term_gives(cohort, method, marker, ties, monkeypatch):
    pooled = everything(fit(cohort, method, marker, ties=ties))
    monkeypatch.setattr(risk_sets, "FEW_ADJUSTERS", 100)
    for one, other in zip(pooled, everything(fit(cohort, method, marker, ties=ties)), strict=True):
        assert_allclose(one, other, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("method", ["cox", "spline", "scaled"])
def test_influence_is_the_derivative_in_a_weight(cohort, method):
    whole = fit(cohort, method)
    assert len(whole._solved().at.equations.sets.pooled) >= 6
    derivative = weight_derivative(lambda nudged: fit(nudged, method).coef, cohort, 11)
    assert_allclose(whole.influence.iloc[11], derivative, atol=1e-6)


@pytest.mark.parametrize(
    ("term", "message"),
    [("site", "does not vary"), ("I(0 * a + 0.1)", "does not vary"), ("I(a - b)", "combination")],
)
def test_a_pooled_term_that_adds_nothing_is_named(cohort, term, message):
    with pytest.raises(js.CollinearityError, match=message):
        js.cox(cohort, f"{FORMULA} + {term}", **OPTIONS)


def test_a_pooled_term_that_separates_is_named(cohort):
    spared = (cohort.status != 1) & (cohort.ids % 4 == 0)
    with pytest.raises(js.SeparationError, match="'spared'"):
        js.cox(cohort.with_columns(subjects={"spared": spared}), f"{FORMULA} + spared", **OPTIONS)
