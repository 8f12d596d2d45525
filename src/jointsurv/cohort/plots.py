"""`Cohort.plot`: trajectories by outcome, above the course of follow-up."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import measurements, parse_expression
from jointsurv.cohort.summary import marker_columns, outcome_groups
from jointsurv.errors import DataError, check_count
from jointsurv.numerics import Array
from jointsurv.report.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, literal, panels, styled

PERIODS = 8
FEWEST_IN_A_MEAN = 10


@styled
def cohort_plot(cohort: Cohort, markers: str | Sequence[str] | None = None, most: int = 40) -> Any:
    """A panel for each marker, and one for the numbers under follow-up."""
    if markers is None:
        varied = sorted(marker_columns(cohort), key=lambda name: cohort.visits[name].nunique() < 10)
        markers = varied[:1]
    markers = [markers] if isinstance(markers, str) else list(markers)
    check_count("most", most, 0)
    ratios = [2.0] * len(markers) + [1.3] * bool(cohort.causes)
    if not ratios:
        raise DataError("The cohort has neither a marker nor follow-up to draw.")
    layout = {"sharex": True, "height_ratios": ratios, "squeeze": False}
    axes = panels(len(ratios), 1, 1.2 * sum(ratios) + 0.6, **layout)[:, 0]
    groups = outcome_groups(cohort) or {"all": np.ones(len(cohort), dtype=bool)}
    colours = dict(zip(groups, cycle((RED, ORANGE, PURPLE, GREEN))))
    colours |= {"censored": BLUE, "all": BLUE}
    for ax, marker in zip(axes, markers, strict=False):
        text = f"`{marker}`" if marker in cohort.visits.columns else marker
        visits, values = measurements(parse_expression(text), cohort)
        for label, own in groups.items():
            kept = own[cohort.visit_subject[visits]]
            _trajectories(ax, cohort, visits[kept], values[kept], colours[label], most)
        ax.set_ylabel(literal(marker))
    if cohort.causes:
        _follow_up(axes[-1], cohort, groups, colours)
        labels = ["under follow-up", *map(literal, groups)]
        axes[0].figure.legend(axes[-1].lines, labels, loc="outside upper center", ncols=4)
    unit = f" ({cohort.unit})" if cohort.unit else ""
    axes[-1].set_xlabel(f"time{unit}")
    return axes


def _trajectories(
    ax: Any, cohort: Cohort, visits: Array, values: Array, colour: str, most: int
) -> None:
    """Some subjects' own lines, and the mean of all the measurements in each period."""
    if len(visits) == 0:
        return
    subject, time = cohort.visit_subject[visits], cohort.visit_time[visits]
    bounds = np.flatnonzero(np.diff(subject, prepend=-1, append=-1))
    shown = np.unique(np.linspace(0, len(bounds) - 2, most).astype(int))
    points = np.column_stack([time, values])
    paths = [points[bounds[k] : bounds[k + 1]] for k in shown]
    ax.add_collection(LineCollection(paths, colors=colour, linewidths=0.6, alpha=0.35))
    weight = cohort.weights[subject]
    period = np.searchsorted(np.quantile(time, np.arange(1, PERIODS) / PERIODS), time)
    periods = pd.DataFrame({"weight": weight, "time": weight * time, "value": weight * values})
    sums = periods.groupby(period).sum()
    sums = sums[pd.Series(subject).groupby(period).nunique() >= FEWEST_IN_A_MEAN]
    means = sums["time"] / sums["weight"], sums["value"] / sums["weight"]
    ax.plot(*means, "o-", color=colour, linewidth=2.2, markersize=4)
    ax.autoscale_view()


def _follow_up(ax: Any, cohort: Cohort, groups: dict[str, Array], colours: dict[str, str]) -> None:
    times = np.linspace(cohort.entry_time.min(), cohort.exit_time.max(), 200)

    def reached(moments: Array) -> Array:
        return np.searchsorted(np.sort(moments), times, "right")

    ax.plot(times, reached(cohort.entry_time) - reached(cohort.exit_time), "--", color=GREY)
    for label, own in groups.items():
        ax.plot(times, reached(cohort.exit_time[own]), color=colours[label])
    ax.set(ylabel="subjects", ylim=(0, None))
