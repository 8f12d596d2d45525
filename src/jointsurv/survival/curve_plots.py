"""Figures of survival and incidence curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.errors import OptionError
from jointsurv.report.style import literal, panels, styled, time_label


@styled
def survival_plot(
    curves: Mapping[Any, pd.DataFrame],
    starts: Mapping[Any, float],
    by: str | None,
    unit: str | None,
    causes: list[str],
    ax: Any,
    intervals: bool,
) -> Any:
    """A step curve for each group, from its earliest entry."""
    ax = ax or panels()
    _draw_steps(ax, curves, starts, "survival", by, intervals)
    ax.set(xlabel=time_label(unit), ylabel="probability of no event", ylim=(0, 1.02))
    if len(causes) > 1:
        ax.set_title(literal(f"Composite event: {' or '.join(causes)}"))
    return ax


@styled
def incidence_plot(
    tables: Mapping[str, Mapping[Any, pd.DataFrame]],
    starts: Mapping[Any, float],
    by: str | None,
    unit: str | None,
    ax: Any,
    intervals: bool,
) -> Any:
    """Each cause's curves by group: all in one panel without groups, else a panel for each."""
    if by is None:
        axes = [ax or panels()]
        curves = {cause: groups["all"] for cause, groups in tables.items()}
        first = dict.fromkeys(curves, starts["all"])
        _draw_steps(axes[0], curves, first, "incidence", "", intervals)
    else:
        if ax is not None and np.size(ax) != len(tables):
            raise OptionError(f"Each cause has a panel: give {len(tables)} axes, or one cause=.")
        axes = list(np.ravel(panels(1, len(tables), sharey=True) if ax is None else ax))
        for own, (cause, groups) in zip(axes, tables.items(), strict=True):
            legend = by if own is axes[-1] else None
            _draw_steps(own, groups, starts, "incidence", legend, intervals)
            own.set_title(literal(cause))
    for own in axes:
        own.set(xlabel=time_label(unit), ylim=(0, min(1.02, own.get_ylim()[1])))
    axes[0].set_ylabel("cumulative incidence")
    return axes[0] if len(axes) == 1 else np.array(axes)


def _draw_steps(
    ax: Any,
    curves: Mapping[Any, pd.DataFrame],
    starts: Mapping[Any, float],
    column: str,
    legend: str | None,
    intervals: bool,
) -> None:
    lines, first = [], float(column == "survival")
    for label, curve in curves.items():
        time = np.append(starts[label], curve.index)
        value, lower, upper = (np.append(first, curve[name]) for name in (column, "lower", "upper"))
        lines += ax.step(time, value, where="post")
        if intervals:
            shade = {"color": lines[-1].get_color(), "alpha": 0.15, "linewidth": 0}
            ax.fill_between(time, lower, upper, step="post", **shade)
    if legend is not None:
        ax.legend(lines, list(map(literal, curves)), title=literal(legend))
