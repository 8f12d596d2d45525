import pandas as pd
import pytest

import jointsurv as js

COLUMNS = ["last_negative", "first_positive", "registered", "birth", "primary_infection"]
COLUMNS += ["clotting_factors", "perinatal"]
# The columns above, then the window expected. Everyone's first count is on 1996-06-01.
PEOPLE = {
    "tested": ("1990-02-01", "1995-01-01", "1996-01-01", "1960-01-01", None, 0, 0,
               "1990-02-01", "1995-01-01"),
    "older": (None, None, "1996-01-01", "1960-01-01", None, 0, 0, "1980-01-01", "1996-01-01"),
    "younger": (None, None, None, "1972-05-09", None, 0, 0, "1986-05-09", "1996-06-01"),
    "clotting": (None, "1987-01-01", None, "1972-05-09", None, 1, 0, "1972-05-09", "1987-01-01"),
    "child": (None, "1990-01-01", None, "1982-03-01", None, 0, 0, "1982-03-01", "1990-01-01"),
    "seen": (None, "1996-02-01", None, None, "1996-01-10", None, 0, "1996-01-10", "1996-01-10"),
    "late test": (None, "1996-07-01", None, None, None, 0, 0, "1980-01-01", "1996-06-01"),
    "perinatal": (None, "1990-01-01", None, "1989-01-01", None, 0, 1, None, None),
}  # fmt: skip
TABLE = pd.DataFrame.from_dict(PEOPLE, "index", columns=[*COLUMNS, "opens", "closes"]).rename_axis(
    "id"
)


def windows(table):
    visits = pd.DataFrame({"id": table.index, "time": "1996-06-01", "cd4": 400})
    return js.seroconversion_windows(js.Cohort(visits, table), **{name: name for name in COLUMNS})


def test_each_fallback_of_figure_two():
    cohort = windows(TABLE)
    subjects = cohort.subjects
    for ours, expected in (("earliest", "opens"), ("latest", "closes")):
        assert subjects[ours].equals(pd.to_datetime(subjects[expected]).dt.as_unit("ns"))
    sources = subjects.loc["younger", ["earliest_from", "latest_from"]]
    assert sources.tolist() == ["14th birthday", "first count"]
    fit = js.infection_dates(cohort, treated=None, method="midpoint")
    assert fit.dates.loc["older", "estimate"] == pd.Timestamp("1988-01-01")
    assert fit.unused.to_dict() == {"perinatal": "no window"}


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("last_negative", "1995-06-01", "end before it starts for ids 'tested'"),
        ("primary_infection", "1996-01-01", "before primary infection for ids 'tested'"),
        ("birth", "1960-31-01", "cannot be read"),
        ("perinatal", 9, "true or false, but has 9 for ids 'tested'"),
    ],
)
def test_dates_that_contradict_each_other_are_errors(column, value, message):
    table = TABLE.copy()
    table.loc["tested", column] = value
    with pytest.raises(js.DataError, match=message):
        windows(table)


def test_the_cohort_s_entry_column_can_close_a_window():
    visits = pd.DataFrame({"id": [1], "time": "1996-06-01", "cd4": 400, "joined": "1996-01-01"})
    cohort = js.seroconversion_windows(js.Cohort(visits, entry="joined"), registered="joined")
    assert cohort.subjects.loc[1, "latest"] == pd.Timestamp("1996-01-01")
    fit = js.infection_dates(cohort, treated=None, latest="joined", method="midpoint")
    assert fit.dates.loc[1, "estimate"] == pd.Timestamp("1988-01-01")


def test_numeric_times_are_refused():
    with pytest.raises(js.DataError, match="calendar dates"):
        js.seroconversion_windows(js.datasets.macs())
