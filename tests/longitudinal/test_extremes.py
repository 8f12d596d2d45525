from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.longitudinal import likelihood
from jointsurv.longitudinal.extremes import guard_extremes


def normal_visits(subjects=300, visits=5, sigma=0.3, seed=0):
    """Straight paths about 10, with from one to `visits` visits each."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(subjects), rng.integers(1, visits + 1, subjects))
    time = rng.uniform(0, 4, len(who))
    path = rng.normal(10, 1, subjects)[who] + rng.normal(0.2, 0.2, subjects)[who] * time
    table = pd.DataFrame({"id": 100 + who, "time": time, "y": rng.normal(path, sigma)})
    return table.assign(arm=who % 2).sort_values(["id", "time"], ignore_index=True)


def extremes(table, formula="y ~ time", **options):
    return js.mixed_model(js.Cohort(table), formula, **options).extremes


@pytest.mark.parametrize(
    ("subjects", "sigma", "cohorts"), [(10, 0.3, 40), (20_000, 0.3, 1), (300, 1e-5, 2), (300, 5, 2)]
)
def test_normal_cohorts_have_none(subjects, sigma, cohorts):
    for seed in range(cohorts):
        assert extremes(normal_visits(subjects, sigma=sigma, seed=seed)).empty


@pytest.mark.parametrize("by", [None, "arm"])
@pytest.mark.parametrize("visits", [1, 2, 3, 5])
@pytest.mark.parametrize("wild", [100, 0.5, -99, 9999])
def test_a_wild_value_is_listed_without_its_neighbours(wild, visits, by):
    table = normal_visits()
    row = np.flatnonzero(table.groupby("id").y.transform("size") == visits)[0]
    table.loc[row, "y"] = wild
    table.loc[len(table) - 1, "y"] = np.nan
    found = extremes(table.sample(frac=1, random_state=0), by=by)
    assert found.index.tolist() == [row]
    assert found.iloc[0, :3].tolist() == table.loc[row, ["id", "time", "y"]].tolist()


@pytest.mark.parametrize("codes", [[-99] * 150, [0] * 50, [1e5, 999, -99, 25, 25, 0]])
def test_wild_values_do_not_mask_one_another(codes):
    table = normal_visits()
    rows = np.random.default_rng(1).choice(len(table), len(codes), replace=False)
    table.loc[rows, "y"] = codes
    assert set(extremes(table).index) == set(rows)


def test_subjects_measured_in_another_unit_are_listed_whole():
    table = normal_visits()
    wrong = table.id < 120
    assert set(extremes(table.assign(y=table.y * np.where(wrong, 10, 1))).index) == set(
        table.index[wrong]
    )


def test_the_residual_is_that_of_the_conditional_normal_law():
    table = normal_visits(sigma=0.1)
    own = table[table.groupby("id").y.transform("size") == 5].head(5)
    row = own.index[2]
    table.loc[row, "y"] += 3
    found = extremes(table)
    clean = js.mixed_model(js.Cohort(table.drop(row)), "y ~ time")
    z = np.column_stack([np.ones(5), own.time])
    precision = np.linalg.inv(z @ clean.random_cov.to_numpy() @ z.T + clean.sigma**2 * np.eye(5))
    score = (precision @ (table.y[own.index] - z @ clean.coef))[2]
    assert found.index.tolist() == [row]
    assert_allclose(found.residual, score / np.sqrt(precision[2, 2]), rtol=1e-6)
    assert_allclose(found.value - found.expected, score / precision[2, 2], rtol=1e-6)


@given(st.floats(-4, 4), st.floats(-1e3, 1e3))
def test_units_and_origins_do_not_matter(power, origin):
    table = normal_visits(60)
    table.loc[[7, 50], "y"] = 30, -5
    moved = table.assign(y=-(10**power) * table.y, time=12 * table.time + origin)
    pd.testing.assert_series_equal(extremes(moved).residual, -extremes(table).residual, rtol=1e-4)


def test_the_summary_names_them_and_one_call_removes_them():
    table = normal_visits().assign(other=1.0)
    table.loc[40, "y"] = 999
    cohort = js.Cohort(table)
    fit = js.mixed_model(cohort, "log(y) ~ time")
    assert fit.extremes.y.tolist() == [999]
    assert f"6.907 (id {table.id[40]}, time {table.time[40]:.4g})" in fit.summary().notes[-1]
    cleaned = js.without_extremes(cohort, [fit, js.last_value("other")])
    assert np.flatnonzero(cleaned.visits.isna().any(axis=1)).tolist() == [40]
    assert cohort.visits.y[40] == 999
    assert_allclose(fit.refit(cleaned).coef, fit.refit(js.Cohort(table.drop(40))).coef)
    with pytest.raises(js.OptionError, match="mixed_model"):
        js.without_extremes(cohort, js.last_value("y"))


def row(estimate, se):
    return pd.DataFrame({"estimate": estimate, "se": se}, ["y"])


@pytest.fixture(scope="module")
def wild():
    table = normal_visits()
    table.loc[[40, 80], "y"] = 999, 30
    return js.mixed_model(js.Cohort(table), "y ~ time")


@pytest.mark.parametrize(("se_with", "se_without"), [(0.1, 1), (1, 0.1)])
def test_the_guard_counts_in_the_smaller_standard_error(wild, se_with, se_without):
    def guard(moved):
        refit = lambda cohort, markers: row(moved, se_without)  # noqa: E731
        return guard_extremes(wild.cohort, [wild], lambda: row(0, se_with), refit)

    assert guard(0.19).shift == pytest.approx(1.9)
    assert "999" in guard(0.19).notes[0]
    with pytest.raises(js.ExtremesError, match=r"999.*2\.10 standard.*without_extremes.*'keep'"):
        guard(0.21)


def test_a_mild_extreme_does_not_excuse_the_worst(wild):
    def refit(cohort, markers):
        assert markers[0].cohort is cohort
        return row({2: 1.8, 1: 2.2}[cohort.visits.y.isna().sum()], 1)

    with pytest.raises(js.ExtremesError, match="Without the most extreme"):
        guard_extremes(wild.cohort, [wild], lambda: row(0, 1), refit)


def test_a_fit_that_exists_only_through_its_extremes_is_refused(wild):
    def refit(cohort, markers):
        raise js.FitError("No events.")

    with pytest.raises(js.ExtremesError, match="cannot be fitted: No events"):
        guard_extremes(wild.cohort, [wild], lambda: row(0, 1), refit)


def test_nothing_is_refitted_without_need(wild):
    clean = wild.refit(js.Cohort(normal_visits()))
    assert guard_extremes(clean.cohort, [clean, js.last_value("y")], None, None).notes == ()
    assert "999" in guard_extremes(wild.cohort, [wild], None, None, "keep").notes[0]


@pytest.mark.parametrize("marker", ["log(bili)", "albumin", "log(protime)"])
def test_heavy_tailed_real_markers_have_few(pbc, marker):
    assert 0 < len(js.mixed_model(pbc, f"{marker} ~ year").extremes) < 20


def test_values_above_a_crowded_floor_are_not_extreme_for_that():
    table = normal_visits()
    assert len(extremes(table.assign(y=table.y.clip(lower=table.y.quantile(0.8))))) < 10


def test_a_fit_that_a_wild_value_breaks_names_it(monkeypatch):
    table = normal_visits()
    table.loc[40, "y"] = 999
    monkeypatch.setattr(likelihood, "minimize", partial(likelihood.minimize, max_iterations=1))
    with pytest.raises(js.ConvergenceError, match=rf"999 \(id {table.id[40]}"):
        extremes(table)
