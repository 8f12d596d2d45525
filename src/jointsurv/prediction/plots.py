"""Figures of forecasts: one patient's, their calibration, and their accuracy over time."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.report.style import (
    BLUE,
    COLOURS,
    GREY,
    NARROW,
    RED,
    given_axes,
    inches_wide,
    literal,
    panels,
    plain_log_axis,
    styled,
)

BAND = {"alpha": 0.18, "linewidth": 0}


@styled
def patient_plot(
    curves: Mapping[float, list[pd.DataFrame]],
    measured: list[pd.Series],
    titles: list[str],
    logarithmic: list[bool],
    xlabel: str,
    end: float,
    outcome: tuple[float, str] | None,
    given: Any,
) -> Any:
    """A row for each landmark, with each marker's `measured` values and path, and then the risk.

    Each of `curves` has an estimate and its limits, by time. Times past `end` are hatched, and
    `outcome` says when and how the patient's follow-up ended.
    """
    rows, columns = len(curves), len(titles)
    if given is None:
        size = 0.8 + 1.15 * rows, max(NARROW, 1.8 * columns)
        axes = panels(rows, columns, *size, sharex=True, sharey="col", squeeze=False)
    else:
        axes = given_axes(given, (rows, columns), "Each landmark has a row of panels")
    colours = [BLUE] * len(measured) + [RED]
    for row, (landmark, tables) in zip(axes, curves.items(), strict=True):
        for ax, values in zip(row, measured, strict=False):
            if len(seen := values[values.index <= landmark]):
                ax.plot(seen.index, seen, "o", color="black", markersize=3.5)
        until = tables[-1].index[-1]
        for ax, table, colour in zip(row, tables, colours, strict=True):
            ax.plot(table.index, table.iloc[:, 0], color=colour)
            ax.fill_between(table.index, table["lower"], table["upper"], color=colour, **BAND)
            ax.axvline(landmark, color=GREY, linewidth=0.8, linestyle=":")
            if until > end:
                ax.axvspan(end, until, color=GREY, hatch="//", **BAND)
            if outcome and outcome[0] <= until:
                ax.axvline(outcome[0], color="black", linewidth=0.8)
        row[0].set_ylabel(f"known at {_short(landmark)}")
        row[-1].set_ylim(-0.02, 1.02)
    span = min(ax.get_xlim()[0] for ax in axes.flat), max(ax.get_xlim()[1] for ax in axes.flat)
    for ax in axes.flat:
        ax.set_xlim(span)
        ax.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
    for place, (column, is_log) in enumerate(zip(axes.T, logarithmic, strict=False)):
        for ax in column:
            ax.set_yscale("log" if is_log else "linear")
        low, high = min(ax.get_ylim()[0] for ax in column), max(ax.get_ylim()[1] for ax in column)
        if is_log:
            # Far ahead, a band can span many decades, and would flatten the path and the visits.
            paths = np.concatenate([own[place].iloc[:, 0] for own in curves.values()])
            seen_values = np.r_[paths, measured[place]]
            low, high = max(low, seen_values.min() / 4), min(high, seen_values.max() * 4)
        for ax in column:
            ax.set_ylim(low, high)
            if is_log:
                plain_log_axis(ax.yaxis, low, high, 5)
    for ax, title in zip(axes[0], titles, strict=True):
        inches = inches_wide(ax)
        ax.set_title(literal(textwrap.fill(title, max(14, int(16 * inches)))), fontsize=9)
    ending = f"; {outcome[1]} at {_short(outcome[0])}" if outcome else ""
    line = " (solid line)" if outcome and outcome[0] <= until else ""
    figure = axes[0, 0].figure
    if len(figure.axes) == axes.size and figure.get_layout_engine():
        figure.supxlabel(literal(xlabel + ending + line), fontsize="medium")
    else:
        for ax in axes[-1]:
            ax.set_xlabel(literal(xlabel))
    return axes


def _short(time: float) -> str:
    return f"{time:.3g}" if abs(time) < 100 else f"{time:.0f}"


@styled
def calibration_plot(table: pd.DataFrame) -> Any:
    """Observed against predicted risk in groups of rising risk, a panel for each model."""
    names = table.index.unique("model")
    columns = 2 if len(names) == 4 else min(3, len(names))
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
        ax.tick_params(labelbottom=True)
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    for ax in axes[:, 0]:
        ax.set_ylabel("observed risk")
    return axes


@styled
def landmarks_plot(table: pd.DataFrame, models: list[Any], reference: Any, unit: str | None) -> Any:
    """Three measures against the landmark, or their differences from those of `reference`."""
    table = table.reset_index().sort_values("landmark")
    landmarks, shown = table["landmark"].unique(), [name for name in models if name != reference]
    gap = np.diff(landmarks).min() if len(landmarks) > 1 else 1
    shifts = 0.4 * gap * (np.arange(len(shown)) - (len(shown) - 1) / 2) / len(shown)
    axes, lines = panels(1, 3, 2.9, sharex=True), {}
    for ax, measure in zip(axes, ("AUC", "scaled Brier", "observed/expected"), strict=True):
        for name, shift in zip(shown, shifts, strict=True):
            own = table[(table["model"] == name) & (table["measure"] == measure)]
            at, colour = own["landmark"] + shift, COLOURS[models.index(name) % len(COLOURS)]
            ax.vlines(at, own["lower"], own["upper"], color=colour, linewidth=0.8, alpha=0.6)
            (lines[name],) = ax.plot(at, own["estimate"], "o-", color=colour, markersize=3)
        if reference is not None or measure == "observed/expected":
            ax.axhline(float(reference is None), color=GREY, linewidth=0.8)
        ax.set(title=measure, xlabel=f"landmark ({unit})" if unit else "landmark")
    if len(landmarks) <= 6:
        axes[0].set_xticks(landmarks)
    if reference is not None:
        axes[0].set_ylabel(f"difference from {literal(reference)}")
    labels = list(map(literal, lines))
    axes[0].figure.legend(lines.values(), labels, loc="outside upper center", ncols=5)
    return axes
