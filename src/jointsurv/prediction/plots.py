"""Figures of a joint model: residuals, one patient's forecasts, and calibration."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import read_time
from jointsurv.errors import DataError, HorizonError
from jointsurv.joint.results import JointFit
from jointsurv.prediction.accuracy import Accuracy
from jointsurv.report.style import BLUE, GREY, RED, literal, panels, styled, visit_axis
from jointsurv.survival.request import Request

BAND = {"alpha": 0.18, "linewidth": 0}


@styled
def forecast_plot(
    fit: JointFit,
    patient: Cohort,
    *,
    landmarks: Sequence[float] | None = None,
    until: float | None = None,
    cause: str | None = None,
) -> Any:
    """A row for each landmark, with the marker beside survival or one cause's incidence.

    By default the landmarks are three of the patient's visits, from the first to the last.
    """
    if len(patient) != 1:
        raise DataError(f"A forecast is drawn for one patient, and this cohort has {len(patient)}.")
    if landmarks is None:
        visits = np.unique(np.maximum(patient.visit_time, fit.start))
        visits = visits if len(visits) else np.array([fit.start])
        landmarks = np.unique(
            visits[np.linspace(0, len(visits) - 1, 3).round().astype(int)]
        ).tolist()
    marks = [read_time("landmarks", landmark) for landmark in np.atleast_1d(landmarks)]
    until = fit.horizon if until is None else read_time("until", until)
    if not marks or until <= max(marks):
        raise HorizonError(f"Give at least one landmark, and each before until={until:g}.")
    rows, time = len(marks), fit.cohort.roles.time
    axes = panels(rows, 2, 0.8 + 1.5 * rows, sharex=True, sharey="col", squeeze=False)
    grid = np.linspace(
        patient.visit_time.min(initial=max(fit.start, patient.entry_time[0])), until, 30
    )
    for (left, right), landmark in zip(axes, marks, strict=True):
        known = Request.of(fit.cohort, patient, landmark, until)
        if known.has_measured(fit.marker.model.response.variables):
            seen, values = fit.marker.measured(known.cohort)
            left.plot(known.cohort.visit_time[seen], values, "o", color="black", markersize=3.5)
        path = fit.predict_marker(patient, landmark=landmark, times=grid)
        ahead = np.linspace(landmark, until, 30)
        if cause is None:
            risk = fit.predict_survival(patient, landmark=landmark, times=ahead)
        else:
            risk = fit.predict_incidence(patient, landmark=landmark, times=ahead, cause=cause)
        for ax, table, colour in ((left, path, BLUE), (right, risk, RED)):
            ax.plot(table[time], table.iloc[:, 2], color=colour)
            ax.fill_between(table[time], table["lower"], table["upper"], color=colour, **BAND)
            ax.axvline(landmark, color=GREY, linewidth=0.8, linestyle=":")
            if until > fit.horizon:
                ax.axvspan(fit.horizon, until, color=GREY, hatch="//", **BAND)
        left.set_ylabel(f"known at {landmark:.3g}")
        right.set_ylim(-0.02, 1.02)
    axes[0, 0].set_title(literal(fit.marker.name))
    axes[0, 1].set_title(f"risk of {literal(cause)}" if cause else "probability of no event")
    axes[0, 0].figure.supxlabel(visit_axis(fit.cohort), fontsize="medium")
    return axes


@styled
def calibration_plot(result: Accuracy, *, groups: int = 5) -> Any:
    """Observed against predicted risk in groups of rising risk, a panel for each model."""
    table, names = result.calibration(groups), result.risks.columns
    columns = min(3, len(names))
    rows = -(-len(names) // columns)
    axes = panels(rows, columns, 0.6 + 2.3 * rows, sharex=True, sharey=True, squeeze=False)
    top = min(1.0, 1.05 * table[["predicted", "upper"]].max(axis=None))
    for ax, name in zip(axes.flat, names, strict=False):
        own = table.loc[name]
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        ax.vlines(own["predicted"], own["lower"], own["upper"], color=BLUE, linewidth=1)
        ax.plot(own["predicted"], own["observed"], "o", color=BLUE, markersize=4, clip_on=False)
        ax.set(title=literal(name), xlabel="predicted risk", aspect="equal")
        ax.set(xlim=(0, top), ylim=(0, top))
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    for ax in axes[:, 0]:
        ax.set_ylabel("observed risk")
    return axes
