"""Figures of survival curves and hazard models."""

from typing import Any

import numpy as np

from jointsurv.report.style import literal, panels, styled, time_label
from jointsurv.survival.kaplan_meier import KaplanMeierFit


@styled
def survival_plot(fit: KaplanMeierFit, *, ax: Any = None, intervals: bool = True) -> Any:
    """A step curve for each group."""
    ax, lines = ax or panels(), []
    for curve in fit.curves.values():
        time = np.append(min(0, curve.index[0]), curve.index)
        survival, lower, upper = (
            np.append(1, curve[name]) for name in ("survival", "lower", "upper")
        )
        lines += ax.step(time, survival, where="post")
        if intervals:
            shade = {"color": lines[-1].get_color(), "alpha": 0.15, "linewidth": 0}
            ax.fill_between(time, lower, upper, step="post", **shade)
    ax.set(xlabel=time_label(fit.unit), ylabel="probability of no event", ylim=(0, 1.02))
    if fit.by is not None:
        ax.legend(lines, list(map(literal, fit.curves)), title=literal(fit.by))
    return ax
