"""Figures of a joint model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.longitudinal.plots import residual_plot, scatter_with_means
from jointsurv.report.style import GREY, literal, styled

BAND = {"alpha": 0.18, "linewidth": 0}


@styled
def joint_residual_plot(
    markers: Mapping[str, tuple[pd.DataFrame, bool]],
    martingale: pd.Series,
    at_entry: pd.DataFrame,
    cox_snell: pd.DataFrame,
    time: str,
) -> Any:
    """A row of quantile residuals for each marker, above the hazard's checks.

    Those are the martingale residuals against the first two columns of `at_entry`, and the
    Kaplan–Meier table `cox_snell` of the Cox–Snell residuals.
    """
    axes = residual_plot(markers, time, spare=1)
    axes[-1, 1].set_visible(at_entry.shape[1] > 1)
    for ax, name in zip(axes[-1, :2], at_entry, strict=False):
        scatter_with_means(ax, at_entry[name], martingale)
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set(xlabel=literal(name), ylabel="martingale residual")
    ax, grid = axes[-1, 2], np.linspace(0, cox_snell.index[-1], 200)
    ax.step(cox_snell.index, cox_snell["survival"], where="post", label="Kaplan–Meier")
    ax.fill_between(cox_snell.index, cox_snell["lower"], cox_snell["upper"], step="post", **BAND)
    ax.plot(grid, np.exp(-grid), "--", color=GREY, label="exponential")
    ax.set(xlabel="Cox–Snell residual", ylabel="share above")
    ax.legend()
    return axes
