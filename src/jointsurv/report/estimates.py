"""Figures that any fit can draw."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.report.style import BLUE, GREY, literal, panels, styled


@styled
def forest(
    table: pd.DataFrame, *, ax: Any = None, xlabel: str = "estimate and 95% interval"
) -> Any:
    """A point and a bar for each row of a table with `estimate`, `lower` and `upper`."""
    ax = ax or panels(height=0.9 + 0.3 * len(table))
    place = np.arange(len(table))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(place, table["lower"], table["upper"], color=BLUE)
    ax.plot(table["estimate"], place, "o", color=BLUE)
    ax.set_yticks(place, map(literal, table.index))
    ax.set(xlabel=xlabel, ylim=(len(table) - 0.5, -0.5))
    return ax
