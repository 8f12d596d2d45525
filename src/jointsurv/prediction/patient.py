"""`plot_forecast`: one patient's history and forecasts, from any fit that predicts its markers."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import read_time
from jointsurv.errors import DataError, HorizonError, check_option, checks_keywords
from jointsurv.numerics import Array
from jointsurv.prediction.window import one_or_more
from jointsurv.survival.request import anyone_measured

POINTS = 30


@checks_keywords
def plot_forecast(
    fit: Any,
    patient: Cohort,
    *,
    start: float,
    end: float,
    landmarks: Any = None,
    until: float | None = None,
    cause: str | None = None,
    marker: Any = None,
) -> Any:
    """A row for each landmark, with the markers beside survival or one cause's incidence.

    The fit's hazards run from `start` to `end`. By default the landmarks are three of the patient's
    visits, from the first to the last, and every marker is drawn; `marker` names one or a list.
    No landmark may follow the patient's exit, and no marker's path is drawn past their event.
    """
    if len(patient) != 1:
        raise DataError(
            f"A forecast is drawn for one patient, and this cohort has {len(patient)}. Choose one "
            "with cohort.select([id])."
        )
    markers = {each.name: each for each in fit.markers}
    names = list(markers) if marker is None else np.atleast_1d(marker).tolist()
    for name in names:
        check_option("marker", name, list(markers))
    exit, status = float(patient.exit_time[0]), int(patient.status[0])
    outcome = ["censored", *map(str, patient.causes)][status]
    entry = max(start, patient.entry_time[0])
    until = end if until is None else read_time("until", until)
    marks = _landmarks(patient, landmarks, entry, until, outcome)
    first = patient.visit_time.min(initial=min(entry, marks.min()))
    grid = np.linspace(first, min(exit, until) if status else until, POINTS)
    curves = {}
    for landmark in marks.tolist():
        choices = [{"marker": name} if len(markers) > 1 else {} for name in names]
        tables = [fit.predict_marker(patient, landmark=landmark, times=grid, **c) for c in choices]
        when = {"landmark": landmark, "times": np.linspace(landmark, until, POINTS)}
        if cause is None:
            tables.append(fit.predict_survival(patient, **when))
        else:
            tables.append(fit.predict_incidence(patient, **when, cause=cause))
        curves[landmark] = [table.iloc[:, 2:5].set_axis(table.iloc[:, 1]) for table in tables]
    from jointsurv.prediction.plots import patient_plot

    measured = [_measured(markers[name], patient) for name in names]
    titles = [*names, f"risk of {cause}" if cause else "probability of no event"]
    ending = (exit, outcome) if np.isfinite(exit) else None
    return patient_plot(curves, measured, titles, patient.axis.label, end, ending)


def _landmarks(patient: Cohort, given: Any, entry: float, until: float, outcome: str) -> Array:
    """The landmarks, at each of which the patient must be known to be event-free."""
    exit, failed = patient.exit_time[0], patient.status[0] > 0
    # An event found at a visit happened at some time after the patient was last seen without it.
    free = patient.event_after_time[0] if patient.has_intervals and failed else exit

    def event_free(times: Array) -> Array:
        return (times <= free) & ~(failed & (times >= exit))

    if given is None:
        visits = np.unique(np.maximum(patient.visit_time, entry))
        visits = visits[event_free(visits) & (visits < until)]
        visits = visits if len(visits) else np.array([entry])
        marks = np.unique(visits[np.linspace(0, len(visits) - 1, 3).round().astype(int)])
    else:
        marks = patient.snap(one_or_more("landmarks", given))
    if not event_free(marks).all():
        raise HorizonError(
            f"The patient's follow-up ended at {exit:.6g} ({outcome}), so they are not known to be "
            f"event-free at {marks.max():g}. Choose landmarks before {free:.6g}."
        )
    if until <= marks.max():
        raise HorizonError(
            f"The landmark {marks.max():g} is not before until={until:g}. Give a later until=."
        )
    return marks


def _measured(marker: Any, patient: Cohort) -> pd.Series:
    if not anyone_measured(patient, marker.expression.variables):
        return pd.Series([], np.empty(0), float)
    visits, values = marker.measured(patient)
    return pd.Series(values, patient.visit_time[visits])
