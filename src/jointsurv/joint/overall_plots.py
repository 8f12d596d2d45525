"""The figure of a joint model's overall effect."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from jointsurv.errors import OptionError
from jointsurv.report.style import BLUE, literal, panels, styled, time_label


@styled
def overall_effect_plot(
    table: pd.DataFrame, title: str, unit: str | None, level: float, *, ax: Any = None
) -> Any:
    """A panel for each measure of `overall_effect`, with the hazard ratio on a log scale."""
    if ax is None:
        ax = panels(1, 3, 2.8, sharex=True)
        ax[0].figure.suptitle(f"{literal(title)}, with {100 * level:g}% intervals", fontsize=10)
    if np.size(ax) != 3:
        raise OptionError("ax= needs three axes, one for each measure.")
    in_unit = f" ({literal(unit)})" if unit else ""
    labels = "risk difference", f"restricted mean\ndifference{in_unit}", "marginal hazard ratio"
    by_measure = table.groupby("measure", sort=False)
    for own, label, (measure, rows) in zip(np.ravel(ax), labels, by_measure, strict=True):
        curve, is_ratio = rows.droplevel("measure"), measure == "log hazard ratio"
        curve = np.exp(curve) if is_ratio else curve
        own.axhline(int(is_ratio), color="black", linewidth=0.8)
        limits = curve.index, curve["lower"], curve["upper"]
        if len(curve) < 8:
            own.vlines(*limits, color=BLUE, linewidth=1)
            own.plot(curve["estimate"], "o", color=BLUE)
        else:
            own.fill_between(*limits, color=BLUE, alpha=0.18, linewidth=0)
            own.plot(curve["estimate"], color=BLUE)
        own.set(xlabel=literal(time_label(unit)), ylabel=label)
        if is_ratio:
            own.set_yscale("log")
            low, high = own.get_ylim()
            wide = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
            own.yaxis.set_major_locator(wide if high > 6 * low else MaxNLocator(6))
            own.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            own.yaxis.set_minor_locator(NullLocator())
    return ax
