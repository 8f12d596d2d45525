"""Forest plots: a row for each term, with a point and a bar for each estimate."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, MaxNLocator

from jointsurv.report.style import BLUE, GREY, ORANGE, literal, panels, styled


def _rows(ax: Any, labels: pd.Index, xlabel: str, null: float = 0) -> None:
    ax.axvline(null, color=GREY, linewidth=0.8)
    ax.set_yticks(range(len(labels)), map(literal, labels))
    ax.set(xlabel=xlabel, ylim=(len(labels) - 0.5, -0.5))


def _bars(
    ax: Any, table: pd.DataFrame, shift: float, colour: str, symbol: str, **style: Any
) -> None:
    place = np.arange(len(table)) + shift
    ax.hlines(place, table["lower"], table["upper"], color=colour)
    ax.plot(table["estimate"], place, symbol, color=colour, **style)


@styled
def forest(table: pd.DataFrame, *, ax: Any = None, xlabel: str | None = None) -> Any:
    """Each row of a `tidy` table. Ratios are drawn on a logarithmic axis, about one."""
    ax = ax or panels(height=0.9 + 0.3 * len(table))
    ratios = "ratio" in table.columns
    if ratios:
        table = table.rename(
            columns={"ratio": "estimate", "ratio_lower": "lower", "ratio_upper": "upper"}
        )
        ax.set_xscale("log")
        decades = np.log10(max(table["upper"].max(), 1) / min(table["lower"].min(), 1))
        steps = (1,) if decades > 3 else (1, 2, 5) if decades > 0.7 else None
        ax.xaxis.set_major_locator(
            LogLocator(subs=steps) if steps else MaxNLocator(6, steps=[1, 2, 5, 10])
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    xlabel = xlabel or f"{'ratio' if ratios else 'estimate'} and 95% interval"
    _rows(ax, table.index, xlabel, null=float(ratios))
    _bars(ax, table, 0, BLUE, "o")
    return ax


@styled
def paired_forest(tidy: pd.DataFrame, xlabel: str, *, ax: Any = None) -> Any:
    """Both estimators of each marker in a panel's `tidy` table."""
    markers = tidy.index.unique("marker")
    ax = ax or panels(height=1.1 + 0.32 * len(markers))
    _rows(ax, markers, xlabel)
    for estimator, label, shift, colour, symbol in (
        ("Cox", "Cox", -0.17, ORANGE, "s"),
        ("average", "average effect", 0.17, BLUE, "o"),
    ):
        own = tidy.xs(estimator, level="estimator")
        _bars(ax, own, shift, colour, symbol, markersize=4, label=label)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
