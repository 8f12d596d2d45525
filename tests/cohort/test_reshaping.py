import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jointsurv as js

REFERENCE = Path(__file__).parents[1] / "reference"
DAY = pd.Timestamp("2020-01-01")


@pytest.fixture
def rows():
    table = [(2, 3, 5, 1, 7), (1, 0, 2, 0, 4), (2, 1, 3, 0, 6), (1, 2, 9, 0, 5)]
    return pd.DataFrame(table, columns=["id", "start", "stop", "event", "x"])


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("form", ["numbers", "durations", "dates"])
def test_start_stop_rows_give_rs_coxph(ties, form):
    heart = pd.read_csv(REFERENCE / "start_stop_heart.csv").sample(frac=1, random_state=0)
    for name in ("start", "stop") * (form != "numbers"):
        heart[name] = pd.to_timedelta(heart[name], "D")
        heart[name] += DAY if form == "dates" else pd.Timedelta(0)
    cohort = js.Cohort.from_intervals(heart, origin=DAY if form == "dates" else None)
    fit = js.cox(cohort, "age + surgery", marker=js.last_value("transplant"), ties=ties)
    expected = json.loads((REFERENCE / "start_stop_heart.json").read_text(encoding="utf-8"))[ties]
    assert_allclose(fit.coef, expected["coef"], atol=1e-8)
    assert_allclose(fit.se, expected["se_robust"], atol=1e-8)


def test_rows_become_visits_and_follow_up(rows):
    cohort = js.Cohort.from_intervals(rows.assign(entry="ward", stop=rows["stop"] * (1 + 1e-13)))
    assert_allclose([cohort.entry_time, cohort.exit_time, cohort.status], [[0, 1], [9, 5], [0, 1]])
    assert cohort.visits[["start", "x"]].to_numpy().tolist() == [[0, 4], [2, 5], [1, 6], [3, 7]]
    assert (cohort.subjects["entry"] == "ward").all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [4, 0, 1, 2]}, "gap between intervals for ids 2"),
        ({"start": [2, 0, 1, 2]}, "overlap for ids 2"),
        ({"stop": [3, 2, 3, 9]}, "not after 'start' for ids 2"),
        ({"event": [1, 1, 0, 0]}, "before the last interval for ids 1"),
        ({"event": [1, None, 0, 0]}, "'event' is missing for ids 1"),
        ({"stop": [5, None, 3, 9]}, "'stop' is missing or infinite for ids 1"),
    ],
)
def test_faulty_rows_are_refused_by_id(rows, change, message):
    with pytest.raises(js.DataError, match=message):
        js.Cohort.from_intervals(rows.assign(**change))


@pytest.fixture
def wide():
    table = {"id": [3, 1, 2], "exit": [9, 4, 0.5], "event": [0, 1, 1], "a0": [5, 1, None]}
    return pd.DataFrame(table | {"a6": [6, None, None], "b2": ["x", "y", None], "b6": "z"})


def test_a_wide_table_by_hand(wide):
    wide["b6"] = ["z", None, None]
    cohort = js.Cohort.from_wide(wide, markers={"a": {"a0": 0, "a6": 6}, "b": {"b2": 2, "b6": 6}})
    assert cohort.visits.astype(object).where(cohort.visits.notna(), "-").to_dict("list") == {
        "id": [1, 1, 2, 3, 3, 3],
        "time": [0, 2, 0, 0, 2, 6],
        "a": [1, "-", "-", 5, "-", 6],
        "b": ["-", "y", "-", "-", "x", "z"],
    }
    assert list(cohort.subjects) == ["exit", "event"]


def test_a_wide_table_with_each_subjects_own_dates(wide):
    later = DAY + pd.to_timedelta([730.5, None, None], "D")
    wide = wide.assign(d0=DAY, d6=later, exit=DAY + pd.to_timedelta(wide["exit"] * 365.25, "D"))
    cohort = js.Cohort.from_wide(wide, {"a": {"a0": "d0", "a6": "d6"}}, origin="d0")
    assert_array_equal(cohort.visit_time, [0, 0, 0, 2])
    assert_allclose(cohort.exit_time, [4, 0.5, 9])
    with pytest.raises(js.DataError, match="'d6' is missing for ids 1"):
        js.Cohort.from_wide(wide, {"a": {"a0": "d6"}}, origin="d0")


def test_a_dated_visit_without_values_still_starts_the_clock():
    days = {"d0": [0, 100], "d1": [50, 200], "exit": [365.25, 465.25]}
    table = pd.DataFrame({name: DAY + pd.to_timedelta(own, "D") for name, own in days.items()})
    table, markers = table.assign(a=[1, None], b=[2, None], event=1), {"y": {"a": "d0", "b": "d1"}}
    assert_allclose(js.Cohort.from_wide(table, markers).exit_time, [1, 1])
    table.loc[1, ["d0", "d1"]] = pd.NaT
    with pytest.raises(js.DataError, match="Ids 1 have no visit.*origin="):
        js.Cohort.from_wide(table, markers)
    assert js.Cohort.from_wide(table, markers, origin=DAY).exit_time[1] == 465.25 / 365.25


def test_a_trial_made_wide_gives_the_same_fit():
    aids = js.datasets.aids()
    table = aids.subjects.join(aids.visits.pivot(index="patient", columns="obstime", values="CD4"))
    markers = {"CD4": {month: month for month in np.unique(aids.visit_time)}}
    again = js.Cohort.from_wide(table, markers, time="obstime", exit="Time", event="death")
    one, other = (js.cox(c, "drug", marker=js.last_value("CD4")).coef for c in (aids, again))
    assert_allclose(other, one, atol=1e-12)


@pytest.mark.parametrize(
    ("markers", "options", "message"),
    [
        (["a0", "a6"], {}, "columns and their times"),
        ({"a": {"a00": 0}}, {}, "Did you mean 'a0'"),
        ({"a": {"a0": None}}, {}, "a number or a column's name"),
        ({"a": {"a0": 0, "a6": DAY}}, {}, "all numbers"),
        ({"a": {"a0": 0, "a6": 0}}, {}, "both given the time 0"),
        ({"a": {"a0": 0}}, {"time": "exit"}, "has a column 'exit' already"),
        ({"b": {"b6": 6}}, {}, "after exit .* ids 1, 2"),
    ],
)
def test_faulty_wide_tables_are_explained(wide, markers, options, message):
    with pytest.raises(js.JointsurvError, match=message):
        js.Cohort.from_wide(wide, markers, **options)
