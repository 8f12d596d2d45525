"""Figures of dates of infection."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from jointsurv.report.style import BLUE, RED, literal, panels, styled


@styled
def dates_in_windows(table: pd.DataFrame, level: float, unit: str | None, ax: Any) -> Any:
    """A row for each person, with their window, interval and date, and any `truth`."""
    ax, row = ax or panels(height=1.2 + 0.12 * len(table)), np.arange(len(table))
    ax.hlines(row, table["opens"], table["closes"], color="0.85", linewidth=5, label="window")
    ax.hlines(row, table["lower"], table["upper"], color=BLUE, label=f"{100 * level:g}% interval")
    ax.plot(table["estimate"], row, "o", color=BLUE, markersize=4, label="estimate")
    if "truth" in table:
        ax.plot(table["truth"], row, "x", color=RED, markersize=5, label="truth")
    ax.set_yticks(row, map(literal, table.index), fontsize="x-small")
    ax.set_xlabel("date of infection" + (f", in {unit}" if unit else ""))
    ax.set_ylabel(literal(table.index.name))
    ax.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


@styled
def infections_by_year(table: pd.DataFrame, ax: Any) -> Any:
    """A bar for each year's infections, with its interval."""
    ax = ax or panels()
    ax.bar(table.index, table["estimate"], color=BLUE, alpha=0.45, label="estimate")
    ax.vlines(table.index, table["lower"], table["upper"], color=BLUE, label="interval")
    ax.set(xlabel="year of infection", ylabel="infections in people later diagnosed")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax
