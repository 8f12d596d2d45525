"""Figures of a mixed model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jointsurv.report.style import BLUE, GREY, ORANGE, literal, panels, styled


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


def scatter_with_means(ax: Any, x: Any, y: Any, groups: int = 10) -> None:
    """Points, and the mean of each tenth of them with its 95% interval."""
    ax.plot(x, y, ".", color=GREY, markersize=2, alpha=0.35, rasterized=True)
    tenth = pd.qcut(x, groups, duplicates="drop") if len(set(x)) > groups else x
    parts = pd.DataFrame({"x": x, "y": y}).groupby(tenth, observed=True)
    means = parts.mean()
    margin = 1.96 * parts["y"].sem()
    ax.errorbar(means["x"], means["y"], margin, fmt="o-", color=ORANGE, markersize=3, linewidth=1.2)


def draw_residuals(axes: Any, name: str, table: pd.DataFrame, continuous: bool, time: str) -> None:
    """One marker's quantile residuals in three panels."""
    residual, name = table["residual"], literal(name)
    scatter_with_means(axes[0], table.iloc[:, 1], residual)
    axes[0].axhline(0, color="black", linewidth=0.8)
    axes[0].set(xlabel=literal(time), ylabel=f"residual of {name}")
    if continuous:
        scatter_with_means(axes[1], table["expected"], residual)
        axes[1].axhline(0, color="black", linewidth=0.8)
    else:
        scatter_with_means(axes[1], table["expected"], table["observed"])
        axes[1].axline((table["expected"].mean(),) * 2, slope=1, color="black", linewidth=0.8)
    axes[1].set(xlabel="expected from the past", ylabel="residual" if continuous else "observed")
    quantiles = ndtri(np.arange(0.5, len(table)) / len(table))
    axes[2].plot(quantiles, np.sort(residual), ".", color=BLUE, markersize=2, rasterized=True)
    axes[2].axline((0, 0), slope=1, color="black", linewidth=0.8)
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
        draw_residuals(own, name, table, continuous, time)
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
