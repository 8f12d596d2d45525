import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jointsurv as js


@pytest.fixture
def visits():
    return pd.DataFrame({"id": [2, 1, 1, 3], "time": [0, 1.0, 0, 0], "y": [5, 2, 1, np.nan]})


@pytest.fixture
def subjects():
    return pd.DataFrame(
        {"id": [3, 1, 2], "exit": [4, 1.0, 2], "event": [0, 1, 1], "age": [7, 8, 9]}
    )


def test_tables_are_joined_by_id_and_left_unchanged(visits, subjects):
    before = visits.copy(), subjects.copy()
    cohort = js.Cohort(visits, subjects)
    assert cohort.subjects["age"].to_dict() == {1: 8, 2: 9, 3: 7}
    assert_array_equal(cohort.visits["y"], [1, 2, 5, np.nan])
    assert visits.equals(before[0]) and subjects.equals(before[1])


def test_one_long_table_is_enough(visits, subjects):
    cohort = js.Cohort(visits.merge(subjects))
    assert cohort.subjects.equals(js.Cohort(visits, subjects).subjects)


@pytest.mark.parametrize("kind", [str, "category", "Int64", float])
def test_ids_of_any_type_in_a_column_or_the_index(visits, subjects, kind):
    visits, subjects = visits.astype({"id": kind}), subjects.astype({"id": kind})
    cohort = js.Cohort(visits.set_axis([0] * 4), subjects.set_index("id"))
    assert list(cohort.ids) == sorted(subjects["id"])
    assert_array_equal(cohort.exit_time, [1, 2, 4])


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("visits", {"id": ["2", "1", "1", "3"]}, "str in the visit table and int64 in the subject"),
        ("visits", {"id": [2, 1, 9, 3]}, "Ids 9 are in the visit table"),
        ("visits", {"id": [2, 1, 1, 1]}, "Ids 3 are in the subject table"),
        ("visits", {"id": [2, 1, None, 3]}, "'id' .* missing in rows 2"),
        ("visits", {"age": [9, 8, 80, 7]}, "'age' should have one value .* ids 1"),
        ("visits", {"time": [0, 1.5, 0, 0]}, "ids 1.*after_exit='drop'"),
        ("visits", {"time": [0, np.nan, 0, 0]}, "'time' is missing or infinite for ids 1"),
        ("visits", {"time": ["0", "1", "soon", "0"]}, "'soon' for ids 1"),
        ("subjects", {"id": [3, 1, 1]}, "more than one row for ids 1"),
        ("subjects", {"id": [3, "1", 2]}, "mixes ids"),
        ("subjects", {"exit": [0, 1, 2]}, "at or before .* ids 3"),
        ("subjects", {"event": [1, 2, 2]}, "codes 1, 2.*causes="),
        ("subjects", {"event": [0, 1, 2]}, "codes 0, 1, 2.*causes="),
        ("subjects", {"event": [0, None, 1]}, "'event' is missing for ids 1"),
    ],
)
def test_faulty_tables_are_named(visits, subjects, table, change, message):
    tables = {"visits": visits, "subjects": subjects}
    tables[table] = tables[table].assign(**change)
    with pytest.raises(js.DataError, match=message):
        js.Cohort(**tables)


def test_an_exit_that_varies_in_a_long_table_is_named(visits):
    with pytest.raises(js.DataError, match="'exit' should have one value .* ids 1"):
        js.Cohort(visits.assign(exit=[3, 3, 4, 3], event=0))


def test_misspelt_arguments_list_the_valid_ones(visits, subjects):
    with pytest.raises(js.DataError, match="Did you mean 'exit'"):
        js.Cohort(visits, subjects, exit="Exit")
    with pytest.raises(js.OptionError, match="'error', 'drop'"):
        js.Cohort(visits, subjects, after_exit="ignore")


def test_weights_must_be_positive(visits, subjects):
    with pytest.raises(js.DataError, match="must be positive or zero, and are not for 1"):
        js.Cohort(visits, subjects.assign(w=[1, -1, 2]), weight="w")


def test_dropped_visits_are_counted(visits, subjects):
    cohort = js.Cohort(visits.assign(time=[0, 1.5, 0, 0]), subjects, after_exit="drop")
    assert len(cohort.visits) == 3
    assert "1 visits after exit dropped" in repr(cohort)


def test_causes_name_the_codes_and_censor_the_rest(visits, subjects):
    coded = subjects.assign(event=["alive", "dead", "moved"])
    assert_array_equal(js.Cohort(visits, coded, causes={"death": "dead"}).status, [1, 0, 0])
    with pytest.raises(js.DataError, match="'Dead', which column 'event' never holds"):
        js.Cohort(visits, coded, causes={"death": "Dead"})


def test_times_that_differ_by_rounding_are_one_time(visits, subjects):
    cohort = js.Cohort(
        visits.assign(time=[0, 0.1 + 0.2, 0, 0]), subjects.assign(exit=[0.1 * 3, 0.3, 2])
    )
    assert cohort.exit_time[0] == cohort.exit_time[2] == cohort.visit_time[1]


@pytest.mark.parametrize("spell", [lambda dates: dates, lambda dates: dates.astype(str)])
def test_dates_become_years_since_each_origin(visits, subjects, spell):
    start = pd.Series(pd.to_datetime(["2001-03-01", "1999-12-31", "2010-06-15"]), [1, 2, 3])

    def dated(table, column):
        return table["id"].map(start) + pd.to_timedelta(table[column] * 1461, unit="D")

    visits["time"], subjects["exit"] = spell(dated(visits, "time")), spell(dated(subjects, "exit"))
    cohort = js.Cohort(
        visits, subjects.assign(start=spell(subjects["id"].map(start))), origin="start"
    )
    assert_allclose(cohort.exit_time, [4, 8, 16])
    assert_allclose(cohort.visit_time, js.Cohort(visits, subjects).visit_time)
    assert list(cohort.dates_of(np.zeros(3))) == list(start)


def test_dates_and_numbers_do_not_mix(visits, subjects):
    with pytest.raises(js.DataError, match="'exit' should hold dates"):
        js.Cohort(visits.assign(time=pd.Timestamp("2020-01-01")), subjects)


def test_select_keeps_ids_and_visits(pbc):
    two = pbc.select([7, 2])
    assert list(two.ids) == [2, 7]
    assert two.visits.equals(pbc.visits[pbc.visits["id"].isin([2, 7])].reset_index(drop=True))
    assert len(pbc.select(pbc.subjects["sex"] == "m")) == 36
    with pytest.raises(js.DataError, match="no ids 999"):
        pbc.select([2, 999])


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("pbc", (312, 1945, 140)),
        ("macs", (369, 2376, 0)),
        ("veteran", (137, 0, 128)),
        ("gbsg", (686, 0, 299)),
        ("lung", (228, 0, 165)),
    ],
)
def test_bundled_cohorts_have_their_published_sizes(name, counts):
    cohort = getattr(js.datasets, name)()
    assert (len(cohort), len(cohort.visits), cohort.status.sum()) == counts


def test_columns_are_added_to_a_copy_and_never_over_a_role(pbc):
    older = pbc.with_columns(subjects={"age": pbc.subjects["age"] + 10}, visits={"one": 1})
    assert (older.subject_column("age") - pbc.subject_column("age")).round(9).eq(10).all()
    assert "one" in older.visits and "one" not in pbc.visits
    with pytest.raises(js.DataError, match="'years' defines the cohort"):
        pbc.with_columns(subjects={"years": 1.0})


def test_seen_by_keeps_a_visit_at_that_time_and_everyones_follow_up(pbc):
    early = pbc.seen_by(0)
    assert early.visits["id"].tolist() == pbc.ids.tolist()
    assert (early.exit_time == pbc.exit_time).all()
