"""Figures of a mixed model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jointsurv.report.style import BLUE, GREY, ORANGE, literal, panels, styled

MEANS = {"fmt": "o-", "color": ORANGE, "markersize": 3, "linewidth": 1.2}
REFERENCE = {"color": "black", "linewidth": 0.8}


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


def _means_of_tenths(ax: Any, x: pd.Series, y: pd.Series) -> None:
    """The mean of each tenth of the points, with its 95% interval. Ties are never split."""
    ranks = x.rank(method="dense") if x.nunique() <= 10 else np.ceil(10 * x.rank(pct=True))
    parts = pd.DataFrame({"x": x, "y": y}).groupby(ranks)
    means = parts.mean()
    ax.errorbar(means["x"], means["y"], 1.96 * parts["y"].sem(), **MEANS)


def _draw_residuals(axes: Any, name: str, table: pd.DataFrame, continuous: bool, time: str) -> None:
    """One marker's quantile residuals in three panels."""
    residual, expected = table["residual"], table["expected"]
    # Beside the points themselves, a trend that matters would be too small to see.
    _means_of_tenths(axes[0], table.iloc[:, 1], residual)
    axes[0].axhline(0, **REFERENCE)
    reach = max(0.3, *np.abs(axes[0].get_ylim()))
    axes[0].set(
        xlabel=literal(time), ylabel=f"mean residual of {literal(name)}", ylim=(-reach, reach)
    )
    if continuous:
        axes[1].plot(expected, residual, ".", color=GREY, markersize=2, alpha=0.25, rasterized=True)
        _means_of_tenths(axes[1], expected, residual)
        axes[1].axhline(0, **REFERENCE)
    else:
        _means_of_tenths(axes[1], expected, table["observed"])
        axes[1].axline((expected.mean(),) * 2, slope=1, **REFERENCE)
    shown = "residual" if continuous else "mean observed"
    axes[1].set(xlabel="expected from the past", ylabel=shown)
    quantiles = ndtri(np.arange(0.5, len(table)) / len(table))
    axes[2].plot(quantiles, np.sort(residual), ".", color=BLUE, markersize=2, rasterized=True)
    axes[2].axline((0, 0), slope=1, **REFERENCE)
    axes[2].set(xlabel="normal quantile", ylabel="residual")


@styled
def residual_plot(
    tables: Mapping[str, tuple[pd.DataFrame, bool]], time: str, spare: int = 0
) -> Any:
    """A row of panels for each marker, given its residuals and whether it is continuous.

    `spare` rows are left empty below them.
    """
    rows = len(tables) + spare
    axes = panels(rows, 3, 0.3 + 2.0 * rows, squeeze=False)
    for own, (name, (table, continuous)) in zip(axes, tables.items(), strict=False):
        _draw_residuals(own, name, table, continuous, time)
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
