"""Figures of survival and incidence curves."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from jointsurv.numerics import Array
from jointsurv.report.style import (
    NARROW,
    given_axes,
    inches_wide,
    line_style,
    literal,
    make_room,
    panels,
    styled,
    time_label,
)
from jointsurv.survival.drawn import Drawn

LINE = 11  # points from one row of numbers to the next
SHORT_LABEL = 9  # characters that fit in the margin; a longer label gets a line of its own
MOST_ROWS = 12


@styled
def curves_plot(
    curves: Mapping[str, Sequence[Drawn]],
    *,
    first: float,
    legend: str | None,
    unit: str | None,
    ticks: Array | None,
    ax: Any,
    intervals: bool,
    at_risk: bool,
    censored: bool,
    xlabel: str | None,
    ylabel: str,
) -> Any:
    """A panel for each title, with step curves that start from the value `first`.

    `legend` names the groups. Without it, the curves of a panel are of the same subjects.
    """
    groups = next(iter(curves.values()))
    counted = [] if not at_risk else groups[:1] if legend is None else groups
    if len(counted) > MOST_ROWS:
        counted = []
    beside = legend is None or all(len(group.label) <= SHORT_LABEL for group in groups)
    depth = LINE * (1.3 + len(counted) * (2 - beside)) * bool(counted)
    if ax is None:
        height = 0.9 + 1.9 * len(curves) + depth / 72
        axes = panels(len(curves), 1, height, NARROW, sharex=True, sharey=True, squeeze=False)[:, 0]
    else:
        axes = given_axes(ax, (len(curves),), "Each cause has a panel, unless you choose a cause=")
    for own, (title, drawn) in zip(axes, curves.items(), strict=True):
        lines = [_steps(own, c, k, first, intervals, censored) for k, c in enumerate(drawn)]
        if own is axes[0] and (legend is not None or not first):
            names = [literal(curve.label) for curve in drawn]
            own.legend(lines, names, title=literal(legend or ""), handlelength=2.6)
        inches = inches_wide(own)
        own.set_title(literal(textwrap.fill(title, max(20, int(13 * inches)))))
        own.set_ylabel(literal(ylabel))
    for own in axes:
        own.set_ylim(0, 1.04 if first else min(1.02, own.get_ylim()[1]))
        times = _time_axis(own, groups, ticks)
        if not any(_is_above(own, other) for other in axes):
            own.set_xlabel(literal(time_label(unit) if xlabel is None else xlabel))
            _numbers_at_risk(own, counted, times, legend is not None, beside)
            make_room(own, depth)
    return axes[0] if len(axes) == 1 else axes


def _is_above(ax: Any, other: Any) -> bool:
    box, below = ax.get_position(), other.get_position()
    return ax.figure is other.figure and box.y0 > below.y0 and abs(box.x0 - below.x0) < 0.1


def _steps(ax: Any, curve: Drawn, place: int, first: float, intervals: bool, censored: bool) -> Any:
    time, style = np.append(curve.start, curve.table.index), line_style(place)
    value, lower, upper = (np.append(first, column) for column in curve.table.to_numpy().T)
    (line,) = ax.step(time, value, where="post", linewidth=1.4, **style)
    if intervals:
        shade = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
        ax.fill_between(time, lower, upper, step="post", **shade)
    if censored:
        # Above the line, so that many ticks do not fill in its dashes.
        marks = time[1:][curve.censored], value[1:][curve.censored]
        ax.scatter(*marks, s=14, marker=2, color=style["color"], linewidths=0.5, label="_censored")
    return line


def _time_axis(ax: Any, groups: Sequence[Drawn], ticks: Array | None) -> Array:
    """Fix the ticks, so that the numbers at risk stay under them."""
    start, end = min(g.start for g in groups), max(g.exit[-1] for g in groups)
    if ticks is None:
        inches = inches_wide(ax)
        digits = len(f"{max(len(group.exit) for group in groups):,}")
        bins = int(np.clip(inches / max(0.5, 0.11 * digits), 3, 8))
        ticks = np.asarray(MaxNLocator(bins, steps=[1, 2, 5, 10]).tick_values(start, end))
        ticks = ticks[(ticks >= start) & (ticks <= end)]
    elif ticks.max() > start:
        start, end = min(start, ticks.min()), ticks.max()
    ax.set_xticks(ticks)
    ax.set_xlim(start - 0.04 * (end - start), end + 0.03 * (end - start))
    return ticks


def _numbers_at_risk(
    ax: Any, groups: Sequence[Drawn], times: Array, named: bool, beside: bool
) -> None:
    def write(text: str, x: Any, row: float, across: Any, shift: float = 0, **style: Any) -> None:
        at = {"xycoords": (across, ax.xaxis.label), "textcoords": "offset points"}
        options = {"va": "top", "fontsize": 8.5, "annotation_clip": False, **at, **style}
        ax.annotate(text, (x, 0), (shift, -3 - LINE * row), **options)

    if groups:
        write("Number at risk", 0, 0, "axes fraction", fontweight="bold")
    for place, group in enumerate(groups):
        row, counts = (place + 1) * (2 - beside), group.at_risk(times)
        if named and beside:
            margin = 4 + 2 * len(f"{counts[0]:,}") if len(counts) else 4
            # A bare number would pass for one of the counts.
            label = literal(group.label) + ":" * group.label[-1:].isdigit()
            write(label, 0, row, "axes fraction", -margin, ha="right", fontstyle="italic")
        elif named:
            write(literal(group.label), 0, row - 1, "axes fraction", fontstyle="italic")
        for time, count in zip(times, counts, strict=True):
            write(f"{count:,}", time, row, "data", ha="center")
