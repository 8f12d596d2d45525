"""`Cohort.plot`: trajectories by outcome, above the course of follow-up."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

from jointsurv.errors import DataError, check_count
from jointsurv.numerics import Array
from jointsurv.report.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    literal,
    panels,
    styled,
    time_label,
)

PERIODS = 8
FEWEST_IN_A_MEAN = 10


@styled
def cohort_plot(
    markers: Mapping[str, pd.DataFrame], subjects: pd.DataFrame, unit: str | None, most: int
) -> Any:
    """A panel for each marker, and one for the numbers under follow-up.

    A marker's table has `subject`, `time`, `value`, `weight` and `outcome`, in order of subject
    and time. `subjects` has `entry`, `exit` (infinite without follow-up) and `outcome`.
    """
    check_count("most", most, 0)
    followed = bool(np.isfinite(subjects["exit"]).all())
    ratios = [2.0] * len(markers) + [1.3] * followed
    if not ratios:
        raise DataError("The cohort has neither a marker nor follow-up to draw.")
    layout: dict[str, Any] = {"sharex": True, "height_ratios": ratios, "squeeze": False}
    axes = panels(len(ratios), 1, 1.2 * sum(ratios) + 0.6, **layout)[:, 0]
    outcomes = subjects["outcome"].cat.categories
    colours = dict(zip(outcomes, cycle((RED, ORANGE, PURPLE, GREEN))))
    colours |= {"censored": BLUE, "all": BLUE}
    for ax, (marker, table) in zip(axes, markers.items(), strict=False):
        for outcome, own in table.groupby("outcome", observed=True):
            _trajectories(ax, own, colours[outcome], most)
        ax.set_ylabel(literal(marker))
    if followed:
        _follow_up(axes[-1], subjects, colours)
        labels = ["under follow-up", *map(literal, outcomes)]
        axes[0].figure.legend(axes[-1].lines, labels, loc="outside upper center", ncols=4)
    axes[-1].set_xlabel(time_label(unit))
    return axes


def _trajectories(ax: Any, table: pd.DataFrame, colour: str, most: int) -> None:
    """Some subjects' own lines, and the mean of all the measurements in each period."""
    subject, time, values, weight = (
        table[name].to_numpy() for name in ("subject", "time", "value", "weight")
    )
    bounds = np.flatnonzero(np.diff(subject, prepend=-1, append=-1))
    shown = np.unique(np.linspace(0, len(bounds) - 2, most).astype(int))
    points = np.column_stack([time, values])
    paths = [points[bounds[k] : bounds[k + 1]] for k in shown]
    ax.add_collection(LineCollection(paths, colors=colour, linewidths=0.6, alpha=0.35))
    period = np.searchsorted(np.quantile(time, np.arange(1, PERIODS) / PERIODS), time)
    periods = pd.DataFrame({"weight": weight, "time": weight * time, "value": weight * values})
    sums = periods.groupby(period).sum()
    sums = sums[pd.Series(subject).groupby(period).nunique() >= FEWEST_IN_A_MEAN]
    means = sums["time"] / sums["weight"], sums["value"] / sums["weight"]
    ax.plot(*means, "o-", color=colour, linewidth=2.2, markersize=4)
    ax.autoscale_view()


def _follow_up(ax: Any, subjects: pd.DataFrame, colours: dict[str, str]) -> None:
    times = np.linspace(subjects["entry"].min(), subjects["exit"].max(), 200)

    def reached(moments: pd.Series) -> Array:
        return np.searchsorted(np.sort(moments), times, "right")

    ax.plot(times, reached(subjects["entry"]) - reached(subjects["exit"]), "--", color=GREY)
    for outcome, own in subjects.groupby("outcome", observed=True):
        ax.plot(times, reached(own["exit"]), color=colours[outcome])
    ax.set(ylabel="subjects", ylim=(0, None))
