"""Infection after a given time, infections by year, and the reading of viral loads."""

import numpy as np
import pandas as pd
import pytest

import jointsurv as js

METHODS = ["latent", "taffe_may", "midpoint", "inversion"]


@pytest.fixture(scope="module")
def calendar():
    design = js.simulate.ThresholdDesign(400, incident=0.2, detection_limit=5000, calendar=True)
    return design.sample(np.random.default_rng(0))


def test_both_questions_by_hand():
    subjects = pd.DataFrame(
        {
            "id": list("abcde"),
            "earliest": [1990, 1991.5, 1992, np.nan, 1990],
            "latest": [1994, 1992.5, 1992, 1993, 1991],
            "arrived": [1993, 1991, 1992, 1990, np.nan],
            "w": [1, 2, 1, 1, 1],
        }
    )
    visits = pd.DataFrame({"id": subjects["id"], "time": 1995, "cd4": 400})
    cohort = js.Cohort(visits, subjects, unit="years", weight="w")
    fit = js.infection_dates(cohort, treated=None, method="midpoint")
    np.testing.assert_allclose(fit.probability_after("arrived"), [0.25, 1, 0, np.nan, np.nan])
    table = fit.infections_by_year()
    assert table.index.tolist() == [1990, 1991, 1992, 1993, 1994]
    np.testing.assert_allclose(table["estimate"], [1.25, 1.25, 2.25, 0.25, 0], atol=1e-8)
    np.testing.assert_allclose(table["se"] ** 2, np.array([3, 19, 19, 3, 0]) / 16, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_probabilities_and_years_are_those_of_the_draws(calendar, method):
    cohort = calendar.cohort
    arrived = cohort.subjects["latest"] - pd.to_timedelta(cohort.ids.to_numpy() * 8 - 100, "D")
    cohort = cohort.with_columns(subjects={"arrived": arrived})
    fit = js.infection_dates(cohort, treated="treated", method=method)
    draws, after, table = fit.draws(300), fit.probability_after("arrived"), fit.infections_by_year()
    assert (draws.gt(arrived, axis=0).mean(axis=1) - after).abs().mean() < 0.025
    counted = draws.apply(lambda dates: dates.dt.year.value_counts()).reindex(table.index).fillna(0)
    assert table["estimate"].sum() == pytest.approx(400)
    assert ((table["estimate"] - counted.mean(axis=1)).abs() < 0.5 + 0.5 * table["se"]).all()
    many = table["estimate"] > 15
    np.testing.assert_allclose(table["se"][many], counted.std(axis=1)[many], rtol=0.2)
    assert (table["lower"] <= table["estimate"] + 1e-9).all() and (table["lower"] >= 0).all()
    assert (table["estimate"] <= table["upper"] + 1e-9).all()
    bars = table.plot().patches
    np.testing.assert_allclose([bar.get_height() for bar in bars], table["estimate"])


@pytest.mark.parametrize("method", METHODS)
def test_those_without_a_date_have_no_probability_and_no_year(ragged, method):
    fit = js.infection_dates(ragged, treated="treated", method=method)
    after = fit.probability_after("latest")
    assert after.index[after.isna()].equals(fit.unused.index) and after.max() == 0
    assert fit.infections_by_year()["estimate"].sum() == pytest.approx(after.count())


def test_the_probability_is_calibrated_in_each_fifth():
    rows = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        sample = js.simulate.ThresholdDesign(incident=0.2).sample(rng)
        arrived = sample.cohort.subjects["latest"] - rng.uniform(0, 10, 1500)
        cohort = sample.cohort.with_columns(subjects={"arrived": arrived})
        after = js.infection_dates(cohort, treated="treated").probability_after("arrived")
        rows.append(pd.DataFrame({"said": after, "was": arrived < 0})[sample.truth["prevalent"]])
    table = pd.concat(rows)
    means = table.groupby(pd.qcut(table["said"], 5), observed=True).mean()
    np.testing.assert_allclose(means["said"], means["was"], atol=0.05)


def test_a_column_that_holds_no_time_is_refused(latent, calendar):
    dated = js.infection_dates(calendar.cohort, treated="treated", method="midpoint")
    for fit, column, message in [
        (latent, "ccr5", "yes or no"),
        (latent, "lates", "Did you mean 'latest'"),
        (latent, latent.dates["estimate"], "by its name"),
        (dated, "cd4", "one value for each subject"),
    ]:
        with pytest.raises(js.JointsurvError, match=message):
            fit.probability_after(column)


def with_loads(cohort, **columns):
    return js.infection_dates(
        cohort.with_columns(visits=columns), treated="treated", viral_load="viral_load"
    )


def test_loads_may_be_logged_and_a_pile_at_the_limit_needs_no_marks(calendar):
    cohort, load = calendar.cohort, calendar.cohort.visits["viral_load"]
    expected = with_loads(cohort).delays
    np.testing.assert_allclose(with_loads(cohort, viral_load=np.log10(load)).delays, expected)
    np.testing.assert_allclose(with_loads(cohort, viral_load_limit=0).delays, expected)


def test_loads_follow_the_data_rules():
    sample = js.simulate.ThresholdDesign(300, incident=0.2).sample(np.random.default_rng(0))
    visits, subjects = sample.cohort.visits, sample.cohort.subjects
    times = pd.concat([subjects["exit"][subjects["treated"].notna()], subjects["latest"] - 0.1])
    more = times.rename("time").reset_index().assign(viral_load=50.0, viral_load_limit=-1)
    fit = with_loads(js.Cohort(pd.concat([visits, more]), subjects.reset_index(), unit="years"))
    np.testing.assert_allclose(fit.dates, with_loads(sample.cohort).dates, atol=1e-6)
    assert fit.accounting["loads left out"].sum() == len(more)
    assert next(fit.cohorts(1)).visits["viral_load"].isna().sum() == len(more)
    assert len(fit.masking_check()) > 5 and len(fit.split_half()) > 200


def test_people_without_loads_and_loads_without_counts_are_used(calendar):
    cohort, visits = calendar.cohort, calendar.cohort.visits
    has = visits["id"] % 2 == 0
    changes = {name: visits[name].where(has) for name in ("viral_load", "viral_load_limit")}
    fit = with_loads(cohort, cd4=visits["cd4"].mask(visits["time"].between(0.4, 0.6)), **changes)
    assert len(fit.unused) == 0 and len(fit.selection.loads.value) == has.sum()


def test_impossible_loads_are_refused_and_the_advice_works(calendar):
    cohort, load = calendar.cohort, calendar.cohort.visits["viral_load"]
    low = load <= 5000
    for wrong in (load.mask(low, 0), load.mask(low, -1), load.mask(low), np.log(load)):
        with pytest.raises(js.DataError, match="is no viral load.* for ids"):
            with_loads(cohort, viral_load=wrong)
    advised = with_loads(cohort, viral_load=load.mask(low, 5000), viral_load_limit=-1 * low)
    assert f"{low.sum()} censored" in repr(advised)
    with pytest.raises(js.DataError, match="Only 0 people have a measured"):
        with_loads(cohort, viral_load=0 * load + 400, viral_load_limit=-1 + 0 * low)
    with pytest.raises(js.OptionError, match="no use for viral_load="):
        js.infection_dates(cohort, treated="treated", method="taffe_may", viral_load="viral_load")


def test_loads_come_through_hicdep_tables(calendar, tmp_path):
    for name, table in js.simulate.hicdep_tables(calendar.cohort).items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    fit, direct = with_loads(js.read_hicdep(tmp_path)), with_loads(calendar.cohort)
    assert np.count_nonzero(fit.selection.loads.side) > 100
    assert fit.coef["load slope"] == pytest.approx(direct.coef["load slope"], abs=0.01)
