"""Row numbers are not ids; and the forms in which tables, codes and options arrive."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jointsurv as js
from jointsurv.cohort.groups import group_codes


def table(ids=(1, 2, 3, 4)):
    return pd.DataFrame({"id": ids, "exit": [4, 3, 2, 1.0], "event": 1, "x": [1, 1, 2, 2]})


USES = {
    "select": lambda cohort, x: cohort.ids.isin(cohort.select(x == 2).ids) + 1,
    "with_columns": lambda cohort, x: cohort.with_columns(subjects={"z": x}).subjects["z"],
    "with_weights": lambda cohort, x: cohort.with_weights(x).weights,
    "grouping": lambda cohort, x: group_codes(cohort, x, "by")[0] + 1,
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("ids", [(1, 2, 3, 4), (3, 2, 1, 0), (10, 20, 30, 40), tuple("dcba")])
def test_row_numbers_are_refused_and_the_advice_works(use, ids):
    own = table(ids)
    cohort = js.Cohort(subjects=own)
    for part in (cohort, cohort.select(ids[1:3])):
        for rows in (own, own.iloc[::-1], own.iloc[1:]):
            with pytest.raises(js.DataError, match="row numbers.*set_index"):
                use(part, rows["x"])
        assert_array_equal(use(part, own.set_index("id")["x"]), part.subjects["x"])


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_an_index_that_can_only_be_ids_needs_no_name(use):
    by_id = pd.Series({4: 2, 3: 2, 2: 1, 1: 1})
    assert_array_equal(use(js.Cohort(subjects=table()), by_id), [1, 1, 2, 2])
    for own in (table().drop(columns="id").iloc[::-1], table(range(4))):
        assert_array_equal(use(js.Cohort(subjects=own), own["x"]), [1, 1, 2, 2])


def test_row_names_from_one_are_not_taken_for_the_same_ids_in_another_order():
    own = table((4, 3, 2, 1)).set_axis([1, 2, 3, 4])
    with pytest.raises(js.DataError, match="row numbers"):
        js.Cohort(subjects=own).select(own["x"] == 2)


def test_a_bare_mask_and_foreign_ids_are_refused():
    cohort = js.Cohort(subjects=table())
    with pytest.raises(js.DataError, match="bare mask"):
        cohort.select([True, False, True, True])
    with pytest.raises(js.DataError, match="no value for ids 1"):
        cohort.with_columns(subjects={"z": pd.Series({"1": 5})})


def test_a_visit_column_is_never_matched_by_the_rows_before_sorting():
    visits = pd.DataFrame({"id": [2, 1, 1], "time": [0, 1, 0], "y": [5, 2, 1]})
    cohort = js.Cohort(visits)
    with pytest.raises(js.DataError, match="cohort.visits"):
        cohort.with_columns(visits={"z": visits["y"]})
    own = cohort.visits
    columns = {"a": np.exp(own["y"]), "b": own.groupby("id")["y"].cumsum(), "c": lambda t: t.b + 1}
    assert cohort.with_columns(visits=columns).visits["c"].tolist() == [2, 4, 6]
    in_order = own.copy(deep=True).reset_index(drop=True)
    added = js.Cohort(in_order).with_columns(visits={"z": in_order["y"].iloc[::-1]})
    assert added.visits["z"].tolist() == [1, 2, 5]


def test_a_column_called_entry_counts_and_one_called_weight_does_not():
    cohort = js.Cohort(subjects=table().assign(entry=0.5, weight=70))
    assert (cohort.entry_time == 0.5).all() and (cohort.weights == 1).all()


@pytest.mark.parametrize("codes", [[1, 3], (1, 3), {1, 3}, np.array([1, 3]), range(1, 4, 2)])
def test_several_codes_for_one_cause(codes):
    own = table().assign(event=[0, 1, 2, 3])
    assert js.Cohort(subjects=own, causes={"a": codes, "b": 2}).status.tolist() == [0, 1, 2, 1]
    with pytest.raises(js.OptionError, match="its own code"):
        js.Cohort(subjects=own, causes={"a": codes, "b": 3})


def test_subjects_of_weight_zero_leave_and_are_counted():
    own = table().assign(w=[1, 0, 2, 1], exit=[4, np.nan, 2, 1])
    cohort = js.Cohort(subjects=own, weight="w")
    assert (cohort.ids.tolist(), cohort.zero_weight_ids.tolist()) == ([1, 3, 4], [2])
    assert "1 subjects of weight zero" in repr(cohort) and "weight zero" in repr(cohort.summary())
    assert cohort.select([1, 2]).ids.tolist() == [1]
    assert cohort.with_weights(np.array([0, 1, 1])).zero_weight_ids.tolist() == [2, 1]
    with pytest.raises(js.DataError, match="Every weight"):
        cohort.with_weights(np.zeros(3))


def test_marks_of_a_limit_follow_their_visits():
    visits = {"id": [2, 1, 1, 2], "time": [0, 1, 0, 1], "y": 1, "y_limit": [1, 0, -1, np.nan]}
    cohort = js.Cohort(pd.DataFrame(visits).assign(z=2, z_limit=50, x=3))
    assert cohort.beyond_limit("y").tolist() == [-1, 0, 1, 0]
    assert cohort.resample(np.array([1, 1, 0])).seen_by(0).beyond_limit("y").tolist() == [1, 1, -1]
    assert cohort.select([2]).beyond_limit("y").tolist() == [1, 0]
    assert not cohort.beyond_limit("z").any() and not cohort.beyond_limit("x").any()
    with pytest.raises(js.DataError, match="no column 'q'"):
        cohort.beyond_limit("q")


def test_polars_frames_make_the_same_cohort():
    polars = pytest.importorskip("polars")
    day = pd.Timestamp("2020-01-01")
    visits = pd.DataFrame({"id": ["b", "a", "a"], "y": [1, None, 2], "arm": ["x", "y", "y"]})
    visits["time"] = day + pd.to_timedelta([0, 9, 3], "D")
    theirs = polars.from_pandas(visits).with_columns(polars.col("time").cast(polars.Date))
    pd.testing.assert_frame_equal(js.Cohort(theirs).visits, js.Cohort(visits).visits)


def test_numpy_values_and_generators_as_options():
    veteran = js.datasets.veteran()
    expected = js.cox(veteran, "age", strata=["trt", "prior"], ties="breslow").coef
    for strata in (
        np.array(["trt", "prior"]),
        pd.Index(["trt", "prior"]),
        map(str, ["trt", "prior"]),
    ):
        fit = js.cox(veteran, np.str_("age"), strata=strata, ties=np.str_("breslow"))
        assert fit.coef.equals(expected) and fit.refit(veteran).coef.equals(expected)
    assert len(veteran.select(k for k in range(5))) == 5
