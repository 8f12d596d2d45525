"""A forest plot of two estimators."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.report.style import BLUE, GREY, ORANGE, literal, panels, styled


@styled
def paired_forest(tidy: pd.DataFrame, xlabel: str, *, ax: Any = None) -> Any:
    """A pair of points and bars for each marker of a panel's `tidy` table."""
    markers = tidy.index.unique("marker")
    ax, place = ax or panels(height=1.1 + 0.32 * len(markers)), np.arange(len(markers))
    ax.axvline(0, color=GREY, linewidth=0.8)
    for estimator, label, shift, colour, symbol in (
        ("Cox", "Cox", -0.17, ORANGE, "s"),
        ("average", "average effect", 0.17, BLUE, "o"),
    ):
        rows = tidy.xs(estimator, level="estimator")
        ax.hlines(place + shift, rows["lower"], rows["upper"], color=colour)
        ax.plot(rows["estimate"], place + shift, symbol, color=colour, markersize=4, label=label)
    ax.set_yticks(place, map(literal, markers))
    ax.set(xlabel=xlabel, ylim=(len(markers) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
