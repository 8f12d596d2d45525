"""Dates, durations and intervals, and putting new subjects on a fit's axis."""

import datetime
import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jointsurv as js
from jointsurv.cohort.axis import TimeAxis

DAY = pd.Timestamp("2010-01-01")
ARRAYS = "visit_time", "entry_time", "exit_time", "event_after_time"


def after(*years):
    return DAY + pd.to_timedelta(np.array(years) * 365.25, "D")


@pytest.fixture
def dated():
    visits = pd.DataFrame({"id": [1, 1, 2, 2], "time": after(1, 2, 3, 5)})
    times = {"born": after(-60, -70), "joined": after(0.5, 2), "exit": after(4, 6)}
    return visits, pd.DataFrame({"id": [1, 2], **times, "free": after(3, np.nan), "event": 1})


ORIGINS = [{}, {"origin": "born"}, {"origin": "2009-06-01"}, {"origin": "joined"}]


@pytest.mark.parametrize("entry", [None, "joined"])
@pytest.mark.parametrize("fitted", ORIGINS)
@pytest.mark.parametrize("new", ORIGINS)
def test_adopting_equals_building_with_the_fits_origin(dated, entry, fitted, new):
    expected, given = (
        js.Cohort(*dated, entry=entry, event_after="free", **o) for o in (fitted, new)
    )
    axis, before = TimeAxis(**json.loads(json.dumps(asdict(expected.axis)))), given.visits.copy()
    adopted = axis.adopt(axis.adopt(given))
    for name in ARRAYS:
        assert_allclose(getattr(adopted, name), getattr(expected, name), atol=1e-12)
    pd.testing.assert_frame_equal(adopted.subjects, expected.subjects)
    pd.testing.assert_frame_equal(adopted.visits, expected.visits)
    assert_allclose(adopted.times_of("born"), expected.times_of("born"), atol=1e-12)
    assert adopted.axis == axis and given.visits.equals(before)


def test_a_patient_without_the_origin_is_refused_until_it_is_added(dated):
    axis, visits = js.Cohort(*dated, origin="born").axis, dated[0].head(2)
    with pytest.raises(js.DataError, match="column 'born', which ids 1 lack"):
        axis.adopt(js.Cohort(visits))
    assert_allclose(axis.adopt(js.Cohort(visits.assign(born=after(-60)[0]))).visit_time, [61, 62])


def test_dates_for_a_fit_to_numbers(dated):
    def axis(times, **options):
        return js.Cohort(pd.DataFrame({"id": 1, "time": times}), **options).axis

    new = js.Cohort(dated[0])
    assert_allclose(axis([0, 9], unit="months").adopt(new).visit_time, [0, 12, 0, 24])
    with pytest.raises(js.DataError, match="no stated unit"):
        axis([0, 9]).adopt(new)
    with pytest.raises(js.DataError, match="origin="):
        axis([65, 70], unit="years").adopt(new)
    aged = axis([65, 70], unit="years").adopt(js.Cohort(*dated, origin="born"))
    assert_allclose(aged.visit_time, [61, 62, 73, 75])


@pytest.mark.parametrize("kind", ["timedelta64[s]", object, "duration[us][pyarrow]"])
def test_durations_are_put_in_the_unit(kind):
    spans = pd.Series([datetime.timedelta(days=7), datetime.timedelta(days=1461)], dtype=kind)
    table = pd.DataFrame({"exit": spans, "event": 1})
    years, weeks = js.Cohort(subjects=table), js.Cohort(subjects=table, unit="weeks")
    assert (years.unit, years.exit_time[1], weeks.exit_time[0]) == ("years", 4, 1)
    assert_allclose(weeks.axis.adopt(years).exit_time, weeks.exit_time)
    with pytest.raises(js.DataError, match="unit="):
        js.Cohort(subjects=table.assign(entry=2))
    assert js.Cohort(subjects=table.assign(entry=2), unit="days").exit_time[0] == 7


@pytest.mark.parametrize(
    "far",
    [
        ["2016-01-01", "9999-12-31"],
        [datetime.date(2016, 1, 1), datetime.date(9999, 12, 31)],
        np.array(["2016-01-01", "9999-12-31"], dtype="datetime64[s]"),
    ],
)
def test_a_placeholder_date_is_far_off_and_is_never_follow_up(dated, far):
    visits, subjects = dated
    cohort = js.Cohort(visits.merge(subjects.assign(until=far)))
    assert_allclose(cohort.times_of("until"), [5, 7987], atol=0.3)
    assert "until" in repr(cohort.summary())
    with pytest.raises(js.DataError, match="'exit' has a placeholder .* ids 2.*last contact"):
        js.Cohort(visits, subjects.assign(exit=far))


@pytest.fixture
def found():
    visits = pd.DataFrame({"id": [1, 1, 1, 2, 3], "time": [0, 2, 4, 0, 0]})
    table = {"id": [1, 2, 3], "exit": [4, 5, 6], "event": [1, 1, 0], "free": [2, None, 1]}
    return visits, pd.DataFrame(table)


def test_intervals_follow_their_subjects(found):
    cohort = js.Cohort(*found, event_after="free")
    assert_array_equal(cohort.event_after_time, [2, 5, 6])
    assert_array_equal(cohort.resample(np.array([2, 0, 0])).event_after_time, [6, 2, 2])
    assert cohort.seen_by(1).has_intervals and not cohort.select([2, 3]).has_intervals
    assert_array_equal(js.Cohort(*found).event_after_time, [4, 5, 6])


@pytest.mark.parametrize("free", [-1, 4.5])
def test_an_interval_outside_follow_up_is_refused(found, free):
    with pytest.raises(js.DataError, match="'free'.* ids 1"):
        js.Cohort(found[0], found[1].assign(free=[free, None, None]), event_after="free")


def test_the_remedies_for_intervals(found):
    cohort = js.Cohort(*found, event_after="free")
    with pytest.raises(js.DataError, match="cox needs exact.*joint_model.*with_exact_times"):
        cohort.require_exact_times("cox")
    late, middle = cohort.with_exact_times(), cohort.with_exact_times(at="midpoint")
    assert not (late.has_intervals or middle.has_intervals) and cohort.has_intervals
    assert late.subjects["exit"].tolist() == cohort.subjects["exit"].tolist() == [4, 5, 6]
    assert middle.subjects["exit"].tolist() == middle.exit_time.tolist() == [3, 5, 6]
    assert (len(middle.visits), middle.n_visits_dropped) == (4, 1)


def test_paquids_intervals_have_the_published_ages_as_midpoints():
    published, intervals = js.datasets.paquid(), js.datasets.paquid(interval=True)
    assert (len(published), published.status.sum()) == (499, 128)
    assert (intervals.event_after_time < intervals.exit_time).sum() == 128
    assert_allclose(intervals.with_exact_times(at="midpoint").exit_time, published.exit_time)
