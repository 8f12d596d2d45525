"""Figures of a mixed model."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.report.style import BLUE, GREY, literal, panels, styled


@styled
def fitted_paths(fitted: pd.DataFrame, shown: pd.Index | None, xlabel: str, marker: str) -> Any:
    """A panel for each subject of a `predict` table, with their own path and the population's."""
    id_name, time = fitted.columns[:2]
    if shown is None:
        ranked = fitted.groupby(id_name)["observed"].mean().sort_values(kind="stable").index
        shown = ranked[np.unique((np.arange(0.5, 8) / 8 * len(ranked)).astype(int))]
    columns = min(4, len(shown))
    rows = -(-len(shown) // columns)
    axes = panels(rows, columns, 0.9 + 1.5 * rows, sharex=True, sharey=True, squeeze=False)
    for ax, subject in zip(axes.flat, shown, strict=False):
        own = fitted[fitted[id_name] == subject]
        ax.plot(own[time], own["observed"], "o", color="black", markersize=3, label="measured")
        ax.plot(own[time], own["predicted"], marker="_", color=BLUE, label="own fitted path")
        ax.plot(own[time], own["population"], "--", marker="_", color=GREY, label="population")
        ax.set_title(literal(f"{id_name} {subject}"))
    for ax in axes.flat[len(shown) :]:
        ax.set_visible(False)
    figure = axes[0, 0].figure
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.supxlabel(literal(xlabel), fontsize="medium")
    figure.supylabel(literal(marker), fontsize="medium")
    return axes


@styled
def mean_curves(
    table: pd.DataFrame, xlabel: str, ylabel: str, *, zero: bool = False, ax: Any = None
) -> Any:
    """A curve with its band for each arm of a `mean_trajectory` table."""
    ax = ax or panels()
    *arms, time = table.columns[: table.columns.get_loc("estimate")]
    if zero:
        ax.axhline(0, color=GREY, linewidth=0.8)
    curves = table.groupby(arms, sort=False, observed=True) if arms else [("", table)]
    lines, labels = [], []
    for place, (arm, own) in enumerate(curves):
        style = {"linestyle": ("-", "--", ":", "-.")[place % 4], "marker": "o" * (len(own) < 15)}
        lines += ax.plot(own[time], own["estimate"], **style)
        colour = lines[-1].get_color()
        ax.fill_between(own[time], own["lower"], own["upper"], color=colour, alpha=0.18, lw=0)
        labels.append(literal(arm))
    if arms:
        ax.legend(lines, labels, title=literal(tuple(arms)))
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    return ax
