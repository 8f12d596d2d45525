"""The estimators against a plain rewriting of their equations, and against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import root

import jointsurv as js
from cohorts import awkward_cohort, awkward_tables, weight_derivative
from references import reference

METHODS = pytest.mark.parametrize("method", ["spline", "ipcw", "reweighted", "scaled"])


def two_markers(cohort, method="reml"):
    return [
        js.mixed_model(cohort, "y ~ time * arm", method=method),
        js.mixed_model(cohort, "x ~ 1", random="~ 1", method=method),
    ]


def held_fixed(fit):
    names = {
        "censoring": "censoring_groups",
        "start": "start",
        "horizon": "horizon",
        "knot": "knot",
    }
    return {option: getattr(fit, name) for option, name in names.items()} | {"variance": "model"}


def by_the_book(cohort, marker, method, horizon, knot):
    """Subject-by-time tables, lifelines' censoring curves and scipy's solver; Breslow ties."""
    exit, dead, subjects = cohort.exit_time, cohort.status == 1, cohort.subjects
    times = np.unique(exit[dead & (exit <= horizon)])
    z = (
        marker.predict(times=times, predict_from="history")["predicted"]
        .to_numpy()
        .reshape(len(exit), -1)
    )
    q = (exit[:, None] >= times).astype(float)
    for arm in (0, 1):
        own = subjects["trt"].to_numpy() == arm
        censoring = (
            pytest.importorskip("lifelines")
            .KaplanMeierFitter()
            .fit(exit[own] - 1e-6 * dead[own], ~dead[own])
        )
        q[own] /= censoring.predict(times - 1e-5).to_numpy()
    sets = [
        (
            q[own, k],
            (dead & (exit == time))[own],
            z[own, k],
            subjects["age"].to_numpy()[own] - 50,
            time,
        )
        for own in (subjects["sex"].to_numpy() == sex for sex in "fm")
        for k, time in enumerate(times)
        if (dead & (exit == time))[own].any()
    ]

    def terms(weight, values, time):
        variance = np.cov(values, aweights=weight, ddof=0)
        basis = np.array([1, time, max(time - knot, 0)] if method == "spline" else [1.0])
        return basis / (variance if method == "scaled" else 1), basis / (
            1 if method == "ipcw" else variance
        )

    def score(theta):
        total = 0
        for weight, died, values, age, time in sets:
            basis, instrument = terms(weight, values, time)
            risk = weight * np.exp(basis @ theta[:-1] * values + theta[-1] * age)
            residual = [weight[died] @ (u[died] - risk @ u / risk.sum()) for u in (values, age)]
            total = total + np.append(instrument * residual[0], residual[1])
        return total

    theta = root(score, np.zeros(4 if method == "spline" else 2), tol=1e-12).x
    fitted = [terms(weight, values, time)[0] @ theta[:-1] for weight, _, values, _, time in sets]
    return np.average(fitted, weights=[weight @ died for weight, died, *_ in sets]), theta[-1]


@METHODS
def test_estimates_solve_the_written_equations(pbc, bili, method):
    options = {"censoring": "trt", "strata": "sex", "ties": "breslow", "variance_floor": 0}
    fit = js.average_effect(pbc, "age", marker=bili, method=method, horizon=8, **options)
    assert_allclose(fit.coef, by_the_book(pbc, bili, method, 8, fit.knot or 0), rtol=1e-7)


def test_pooled_weights_come_close_to_coxphw():
    """coxphw keeps an event at risk of a tied censoring, so the two differ slightly."""
    expected = reference("coxphw_are_gbsg")
    options = {"censoring": "pooled", "ties": "breslow", "min_at_risk": 1, "min_uncensored": 0}
    fit = js.average_effect(
        js.datasets.gbsg(), "hormon + age + size + nodes", method="ipcw", **options
    )
    assert_allclose((fit.coef - list(expected["coef"].values())) / fit.se, 0, atol=0.01)


def test_without_censoring_ipcw_is_cox():
    veteran = js.datasets.veteran()
    dead = veteran.select(veteran.subjects["status"] == 1)
    fit, cox = js.average_effect(dead, "karno", method="ipcw", min_at_risk=1), js.cox(dead, "karno")
    assert_allclose(fit.coef, cox.coef)


@METHODS
@pytest.mark.parametrize("likelihood", ["ml", "reml"])
@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_influence_is_the_derivative_of_the_whole_pipeline(method, likelihood, ties):
    cohort = awkward_cohort(*awkward_tables())
    options = {
        "method": method,
        "ties": ties,
        "strata": "site",
        "censoring": "arm",
        "cause": "death",
    }
    fit = js.average_effect(cohort, "age + arm", marker=two_markers(cohort, likelihood), **options)
    for position in (0, 17, 80, np.argmax(cohort.status == 0), np.argmax(cohort.status == 2)):
        expected = weight_derivative(
            lambda c: fit.refit(c, **held_fixed(fit)).coef, cohort, position
        )
        assert_allclose(fit.influence.iloc[position], expected, atol=1e-7)
    if likelihood == "ml":
        assert_allclose(cohort.weights @ fit.influence, 0, atol=1e-8)


@METHODS
def test_influence_with_a_late_start_a_binding_floor_and_no_marker(method):
    visits, subjects = awkward_tables()
    cohort = awkward_cohort(
        None, subjects.assign(entry=np.maximum(subjects["entry"], (subjects["exit"] > 1) * 0.5))
    )
    options = {"method": method, "cause": "death", "censoring": "pooled", "variance_floor": 0.97}
    fit = js.average_effect(
        cohort, "age + arm + site", of=["age", "arm"], start=0.6, min_uncensored=0.3, **options
    )
    assert fit._solved().variance.floored.any()
    for position in range(0, 150, 15):
        expected = weight_derivative(
            lambda c: fit.refit(c, **held_fixed(fit)).coef, cohort, position
        )
        assert_allclose(fit.influence.iloc[position], expected, atol=1e-7)


def test_the_parts_add_up_from_the_sandwich_to_the_whole(pbc, bili):
    fit = js.average_effect(pbc, "trt + age", marker=bili, horizon=8, method="spline")
    assert_allclose(sum(fit.influence_parts.values()), fit.influence)
    assert_allclose(fit.variance_ladder().iloc[0], fit.refit(pbc, variance="sandwich").se)
    assert_allclose(fit.variance_ladder().iloc[-1], fit.se)
    leader = fit.most_influential().index[0]
    without = fit.refit(pbc.select(pbc.ids.drop(leader)), knot=fit.knot)
    assert_allclose(
        fit.coef.iloc[0] - without.coef.iloc[0], fit.most_influential().iloc[0], rtol=0.5
    )


def test_the_curve_averages_to_the_estimate_and_its_band_is_its_influence(pbc, bili):
    fit = js.average_effect(pbc, "trt + age", marker=bili, horizon=8)
    curve = fit.effect_over_time()
    assert_allclose(curve["share"] @ curve["estimate"], fit.coef.iloc[0])
    constant = fit.refit(pbc, method="reweighted")
    assert_allclose(constant.effect_over_time()["se"], constant.se.iloc[0])


@METHODS
def test_weight_two_is_a_subject_listed_twice(method):
    cohort = awkward_cohort(*awkward_tables(), weighted=False)
    twice = cohort.resample(np.append(np.arange(150), np.arange(40)))
    weighted = cohort.with_weights(1.0 + (np.arange(150) < 40))
    options = {
        "method": method,
        "ties": "breslow",
        "censoring": "arm",
        "horizon": 3,
        "cause": "death",
        "min_events": 0,
    }
    one, other = (
        js.average_effect(c, "age", marker=two_markers(c), **options) for c in (twice, weighted)
    )
    assert_allclose(one.coef, other.coef, rtol=1e-7)


@given(
    seed=st.integers(0, 1000),
    method=st.sampled_from(["spline", "ipcw", "reweighted", "scaled"]),
    unit=st.sampled_from([1 / 12, 365.25]),
    scale=st.sampled_from([1e-3, 1e4]),
    shift=st.floats(-1000, 1000),
)
def test_order_ids_and_units_do_not_matter(seed, method, unit, scale, shift):
    def analyse(visits, subjects):
        cohort = js.Cohort(visits, subjects)
        marker = js.mixed_model(cohort, "marker ~ time")
        return js.average_effect(cohort, "trt + age", marker=marker, method=method)

    cohort = js.simulate.smooth_design("waning", n=500).sample(seed)
    visits, subjects = cohort.visits, cohort.subjects.reset_index()
    names = np.random.default_rng(seed).permutation(500).astype(str)
    changed = (
        visits.assign(
            id=names[visits["id"]],
            time=visits["time"] * unit,
            marker=(visits["marker"] + shift) * scale,
        ),
        subjects.assign(id=names, exit=subjects["exit"] * unit),
    )
    one, other = (
        analyse(visits, subjects),
        analyse(*(t.sample(frac=1, random_state=seed) for t in changed)),
    )
    assert_allclose(other.horizon / unit, one.horizon)
    assert_allclose(other.coef * [scale, 1, 1], one.coef, atol=1e-6)
    assert_allclose(other.influence.loc[names] * [scale, 1, 1], one.influence, atol=1e-6)
