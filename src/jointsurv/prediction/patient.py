"""`plot_forecast`: one patient's history and forecasts, from any fit that predicts its markers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort import syntax
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import Expression
from jointsurv.cohort.times import read_time
from jointsurv.errors import DataError, HorizonError, OptionError, check_option, checks_keywords
from jointsurv.numerics import Array
from jointsurv.prediction.window import one_or_more
from jointsurv.report.labels import Labels
from jointsurv.survival.request import anyone_measured

POINTS, MOST_ROWS = 30, 24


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
    scale: str = "marker",
    ax: Any = None,
    labels: Mapping[Any, str] | None = None,
    xlabel: str | None = None,
) -> Any:
    """A row for each landmark, with the markers beside survival or one cause's incidence.

    The fit's hazards run from `start` to `end`. By default the landmarks are three of the patient's
    visits, from the first to the last, and "visits" takes them all. Every marker is drawn, unless
    `marker` names one or a list. No landmark may follow the patient's exit, and no marker's path
    is drawn past their event.

    A response such as `log(bili)` is drawn in the units of `bili`, unless `scale` is "model". `ax`
    has a row for each landmark, and a column for each marker and for the risk. `labels` has your
    words for the markers, the causes and "survival".
    """
    check_option("scale", scale, ("marker", "model"))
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
    words, titles, logarithmic = Labels(labels), [], []
    for place, name in enumerate(names):
        expression = markers[name].expression
        continuous = getattr(markers[name], "model", markers[name]).distribution.is_continuous
        back = _inverse(expression) if continuous and scale == "marker" else None
        titles.append(words(expression.variables[0] if back else name))
        if back:
            measured[place] = measured[place].map(back)
            for tables in curves.values():
                tables[place] = tables[place].apply(back)
        positive = all((own[place] > 0).all(axis=None) for own in curves.values())
        logarithmic.append(bool(back and "log" in name and positive and all(measured[place] > 0)))
    survival = words.get("survival", "probability of no event")
    titles.append(f"risk of {words.get(cause, cause)}" if cause else survival)
    ending = (exit, words.get(outcome, outcome)) if np.isfinite(exit) else None
    axis = patient.axis
    clock = f"time ({axis.unit})" if axis.unit and axis.label == "time" else axis.label
    xlabel = words.get(axis.time, clock) if xlabel is None else xlabel
    words.check([*patient.subjects, *patient.visits, *patient.causes])
    return patient_plot(curves, measured, titles, logarithmic, xlabel, end, ending, ax)


def _inverse(expression: Expression) -> Callable[[Any], Any] | None:
    """From a monotone function of one numeric column back to the column; otherwise None."""
    if expression.is_column or [own.kind for own in expression.types] != ["number"]:
        return None
    positive = np.geomspace(1e-12, 1e12, 50_001)
    for grid in (np.r_[-positive[::-1], 0, positive], positive):
        values = np.asarray(syntax.run(expression.code, [grid]), dtype=float)
        grid, values = grid[np.isfinite(values)], values[np.isfinite(values)]
        # Beside a shift, rounding makes the smallest steps flat. Larger flat steps have no inverse.
        steps, large = np.diff(values), np.abs(grid[1:]) > 1e-3
        for sign in (1, -1) if large.any() else ():
            if (sign * steps >= 0).all() and (sign * steps[large] > 0).all():
                return partial(np.interp, xp=values[::sign], fp=grid[::sign])
    return None


def _landmarks(patient: Cohort, given: Any, entry: float, until: float, outcome: str) -> Array:
    """The landmarks, at each of which the patient must be known to be event-free."""
    exit, failed = patient.exit_time[0], patient.status[0] > 0
    # An event found at a visit happened at some time after the patient was last seen without it.
    free = patient.event_after_time[0] if patient.has_intervals and failed else exit

    def event_free(times: Array) -> Array:
        return (times <= free) & ~(failed & (times >= exit))

    if given is None or isinstance(given, str) and given == "visits":
        visits = np.unique(np.maximum(patient.visit_time, entry))
        visits = visits[event_free(visits) & (visits < until)]
        visits = visits if len(visits) else np.array([entry])
        three = np.unique(visits[np.linspace(0, len(visits) - 1, 3).round().astype(int)])
        marks = three if given is None else visits
    else:
        marks = patient.snap(one_or_more("landmarks", given))
    if len(marks) > MOST_ROWS:
        raise OptionError(f"A figure takes {MOST_ROWS} landmarks, not {len(marks)}. List fewer.")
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
