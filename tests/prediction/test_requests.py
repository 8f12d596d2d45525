"""The rules that all forecasts share, and the figure of one patient's."""

from functools import partial
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.prediction.patient import plot_forecast
from jointsurv.survival.request import Request


@pytest.fixture(scope="module")
def clinic():
    """a has the event at a visit, b's only visit precedes entry, and c has no visit."""
    visits = pd.DataFrame({"id": [*"aaabcd"], "time": [0, 1, 3, 0.5, 5, 0.1 + 0.2]})
    subjects = {"id": [*"abcd"], "entry": [0, 2, 0, 0], "exit": [3, 9, 9, 9], "event": [1, 0, 0, 0]}
    return js.Cohort(visits, pd.DataFrame(subjects)).seen_by(4)


def table(cohort, landmark, times):
    request = Request.on(cohort.axis, cohort, landmark, times, start=0.2, end=8)
    unmeasured = ~np.isin(np.arange(len(cohort)), request.cohort.visit_subject)
    return request.table("value", np.ones((1, len(cohort), len(request.times))), unmeasured)


def test_the_default_landmark_is_the_last_time_that_a_subject_was_seen(clinic):
    rows = table(clinic, None, [9, 0.3])
    assert_allclose(rows["landmark"][::2], [3, 2, 0.2, 0.3])
    assert_allclose(rows["value"][1::2], [np.nan, np.nan, 1, 1])
    assert rows["extrapolated"].tolist() == [True, False] * 4
    assert rows["note"][1::2].tolist() == [
        "had an event by the landmark; time precedes the landmark",
        "time precedes the landmark",
        "not measured by the landmark",
        "",
    ]


def test_notes_do_not_hide_one_another(clinic):
    notes = table(clinic, 0.3, 5)["note"].tolist()
    assert notes[0] == "visits after the landmark ignored"
    assert notes[1] == "not measured by the landmark; visits after the landmark ignored"
    assert notes[3] == ""


def test_landmarks_by_id(clinic):
    own = pd.Series({"d": 4, "c": 3, "b": 2, "a": 1})
    assert table(clinic, own, 5)["landmark"].tolist() == [1, 2, 3, 4]
    with pytest.raises(js.DataError, match="'a'"):
        table(clinic, own[:3], 5)


def test_times_counted_from_the_landmark_are_refused(clinic):
    with pytest.raises(js.HorizonError, match="not counted from the landmark"):
        table(clinic, 2, [1, 5])
    with pytest.raises(js.HorizonError, match="the last visit"):
        table(clinic.select(["a"]), None, [1, 2])
    with pytest.raises(js.HorizonError, match="hazards run"):
        table(clinic, 0, 5)


@pytest.mark.parametrize(("patient", "outcome"), [(3, "death"), (5, "censored")])
def test_nobody_is_drawn_as_alive_after_their_exit(pbc, weibull, patient, outcome):
    exit = pbc.subjects.loc[patient, "years"]
    with pytest.raises(js.HorizonError, match=rf"\({outcome}\).*before {exit:.6g}"):
        weibull.plot_forecast(patient, landmarks=[1, 6])
    marker, risk = weibull.plot_forecast(patient, landmarks=exit - 0.01, until=8)[0]
    assert f"{outcome} at {exit:.3g}" in marker.figure.get_supxlabel()
    assert marker.lines[1].get_xdata()[-1] == (exit if outcome == "death" else 8)
    assert risk.lines[-1].get_xdata()[0] == exit
    plt.close("all")


def test_a_visit_at_the_event_is_no_landmark(pbc, weibull):
    visits = pbc.select([3]).visits
    patient = js.Cohort(
        visits.assign(years=visits["year"].max()), time="year", exit="years", event="death"
    )
    last = weibull.plot_forecast(patient)[-1, 1].lines[0].get_xdata()[0]
    assert last == visits["year"].iloc[-2]
    plt.close("all")


def test_each_marker_of_a_fit_has_its_own_column(pbc, weibull, bili):
    albumin = js.mixed_model(pbc, "albumin ~ year")
    fits = {bili.name: weibull, albumin.name: weibull.refit(pbc, marker=albumin)}
    both = SimpleNamespace(
        markers=(bili, albumin),
        predict_marker=lambda *who, marker, **when: fits[marker].predict_marker(*who, **when),
        predict_survival=weibull.predict_survival,
    )
    draw = partial(plot_forecast, both, pbc.select([2]), start=0, end=14, landmarks=3)
    assert [ax.get_title() for ax in draw()[0]][:2] == ["bili", "albumin"]
    chosen, _ = draw(marker="albumin")[0]
    seen = pbc.visits.query("id == 2 and year <= 3")
    assert_allclose(chosen.lines[0].get_xydata(), seen[["year", "albumin"]])
    assert 2 < chosen.lines[1].get_ydata()[0] < 5
    with pytest.raises(js.OptionError, match=r"Did you mean 'log\(bili\)'"):
        draw(marker="log(bil)")
    plt.close("all")
