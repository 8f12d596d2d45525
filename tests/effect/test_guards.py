import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.simulate import smooth_design


def exponential_cohort(n=600, seed=0, censor=lambda x, rng: np.inf, rate=lambda x: 0.3):
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=n)
    failure, censoring = rng.exponential(size=n) / rate(x), censor(x, rng)
    table = {"x": x, "u": rng.normal(size=n), "exit": np.minimum(failure, censoring)}
    return js.Cohort(subjects=pd.DataFrame({**table, "event": failure <= censoring}))


def test_the_horizon_is_the_last_time_with_twenty_at_risk(pbc, bili):
    fit = js.average_effect(pbc, "trt + age", marker=bili)
    assert (fit.start, fit.horizon) == (0, np.sort(pbc.exit_time)[-20])
    assert fit.refit(pbc, min_at_risk=50).horizon == np.sort(pbc.exit_time)[-50]


def test_the_seed_does_not_decide_the_horizon(pbc, bili):
    fits = [
        js.average_effect(pbc, "trt + age", marker=bili, censoring="tree", seed=seed)
        for seed in range(8)
    ]
    assert len({fit.horizon for fit in fits}) == 1
    assert np.ptp([fit.coef.iloc[0] for fit in fits]) < fits[0].se.iloc[0] / 2


def test_a_horizon_too_far_names_one_that_works(pbc, bili):
    with pytest.raises(js.HorizonError, match="last usable time") as caught:
        js.average_effect(pbc, "age", marker=bili, horizon=14)
    named = float(re.search(r"time is ([\d.]+)\.", str(caught.value))[1])
    assert_allclose(named, js.average_effect(pbc, "age", marker=bili).horizon, rtol=1e-5)
    assert js.average_effect(pbc, "age", marker=bili, horizon=named).horizon == named


def test_an_event_at_the_horizon_counts_and_one_at_the_start_does_not():
    veteran = js.datasets.veteran()
    fit = js.average_effect(veteran, "karno", start=8, horizon=100)
    assert fit.n_events == veteran.subjects.eval("8 < time <= 100 and status == 1").sum()


def test_the_window_ends_where_a_groups_censoring_curve_reaches_zero():
    cohort = exponential_cohort(censor=lambda x, rng: np.where(x == 1, 2.0, 9.0))
    fit = js.average_effect(cohort, "x + u", censoring="tree")
    assert fit.horizon == 2
    assert set(fit.censoring_groups) == {"x ≤ 0", "x > 0"}
    with pytest.raises(js.HorizonError, match="in group 'x > 0'.*usable time is 2"):
        js.average_effect(cohort, "x + u", censoring="tree", horizon=3)


def test_weights_are_capped_by_the_horizon():
    cohort = exponential_cohort(3000, censor=lambda x, rng: rng.exponential(2 - x))
    fit = js.average_effect(cohort, "x", censoring="x")
    assert 9 < fit.largest_weight <= 10
    assert fit.effective_events < fit.n_events
    assert fit.refit(cohort, min_uncensored=0.05).horizon > fit.horizon


def test_the_window_ends_when_a_term_stops_varying():
    cohort = exponential_cohort(rate=lambda x: 0.2 + 2 * x)
    fit = js.average_effect(cohort, "x")
    assert fit.horizon == cohort.exit_time[cohort.subjects["x"] == 1].max()


def test_delayed_entry_starts_the_window_late():
    design = smooth_design("rising", entry=lambda people, rng: rng.uniform(0, 3, len(people)))
    cohort = design.sample(0)
    fit = js.average_effect(cohort, "trt", marker=js.last_value("marker"))
    assert ((cohort.entry_time <= fit.start) & (cohort.exit_time > fit.start)).sum() >= 20
    assert 0 < fit.start < 1
    with pytest.raises(js.HorizonError, match="first usable time"):
        fit.refit(cohort, start=0)


def test_a_bend_with_no_events_to_support_it_is_straightened():
    table = exponential_cohort(300).subjects
    rare = (table["exit"].rank().isin([5, 30, 60]) | (table["exit"].rank() > 295)).astype(int)
    fit = js.average_effect(js.Cohort(subjects=table.assign(x=rare)), "x", min_events=0)
    assert "fitted as a straight line" in repr(fit).replace("\n", " ")
    assert np.isfinite(fit.se).all()


def test_the_floor_steadies_a_marker_that_barely_varies_at_first():
    def population(n, rng):
        return {
            "trt": rng.integers(2, size=n),
            "age": rng.normal(size=n),
            "intercept": np.zeros(n),
            "slope": rng.normal(0, 0.5, n),
        }

    design = smooth_design("rising", population=population, effect=0.5, error_sd=0.1, n=400)

    def estimate(**options):
        return lambda c: js.average_effect(
            c, marker=js.mixed_model(c, "marker ~ time"), method="reweighted", **options
        )

    estimators = {"floor": estimate(), "none": estimate(variance_floor=0)}
    table = (
        js.simulate.run_study({"fan": design}, estimators, replicates=30, n_jobs=1)
        .table()
        .loc["fan"]
    )
    assert table.loc["floor", "failed"] == 0
    assert table.loc["floor", "rmse"] < min(0.3, table.loc["none", "rmse"] / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "splines"}, "Did you mean 'spline'"),
        ({"censoring": "poled"}, "Did you mean 'pooled'"),
        ({"censoring": "age"}, "at most 100"),
        ({"of": "sex"}, "Choose from 'trt', 'age'"),
        ({"split_on": ["years"]}, "only what is known at entry"),
        ({"split_on": ["bili"]}, "'bili' must have one value"),
        ({"horizon": "8"}, "must be a number"),
        ({"horizon": 0.01}, "no event"),
        ({"start": 5, "horizon": 3}, "must come before"),
        ({"start": 20}, "No usable time"),
        ({"min_at_risk": 400}, "support no window"),
        ({"knot": 50}, "between the first and last events"),
    ],
)
def test_misused_options_say_what_is_valid(pbc, options, message):
    with pytest.raises(js.JointsurvError, match=message):
        js.average_effect(pbc, "trt + age", **options)
