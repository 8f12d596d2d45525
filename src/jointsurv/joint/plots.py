"""Figures of a joint model: residuals, one patient's forecasts, and calibration."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jointsurv.cohort.cohort import Cohort
from jointsurv.joint.results import JointFit
from jointsurv.report.style import BLUE, GREY, ORANGE, literal, panels, styled, visit_axis
from jointsurv.survival.kaplan_meier import kaplan_meier

BAND = {"alpha": 0.18, "linewidth": 0}


def _scatter_with_means(ax: Any, x: Any, y: Any, groups: int = 10) -> None:
    """Points, and their mean in groups of equal size along x."""
    ax.plot(x, y, ".", color=BLUE, alpha=0.3, markersize=3, rasterized=True)
    ax.axhline(0, color=GREY, linewidth=0.8)
    parts = np.array_split(np.argsort(np.asarray(x), kind="stable"), min(groups, len(x)))
    means = [[np.asarray(values)[part].mean() for part in parts] for values in (x, y)]
    ax.plot(*means, "o-", color=ORANGE, markersize=3.5)


@styled
def residual_plot(fit: JointFit) -> Any:
    """The marker's residuals against time and against normal quantiles, and the hazard's."""
    axes, cohort, name = panels(2, 2, 5.2), fit.cohort, literal(fit.marker.name)
    visits, time = fit.marker_residuals, cohort.roles.time
    _scatter_with_means(axes[0, 0], visits[time], visits["residual"])
    axes[0, 0].set(title="Marker: trend", xlabel=visit_axis(cohort), ylabel="residual / σ")
    normal = ndtri((np.arange(len(visits)) + 0.5) / len(visits))
    axes[0, 1].plot(normal, np.sort(visits["residual"]), ".", markersize=3, rasterized=True)
    axes[0, 1].axline((0, 0), slope=visits["residual"].std(), color=GREY, linewidth=0.8)
    axes[0, 1].set(title="Marker: normality", xlabel="normal quantile", ylabel="residual / σ")

    # The marker at exit would show a trend even under the true model, as it depends on the exit.
    marker = fit.model.marker
    forms = (
        marker.time_part("value", cohort.entry_time) * fit.data.subjects.parts @ marker.transform
    )
    at_entry = (forms @ marker.matrix(fit.optimum.parameters) * fit.optimum.at.means).sum(axis=1)
    event, expected = cohort.status > 0, fit.cox_snell_residuals
    _scatter_with_means(axes[1, 0], at_entry, event - expected)
    axes[1, 0].set(title="Hazard: form", xlabel=f"{name} at entry", ylabel="martingale residual")
    # A point-mass baseline expects nothing of those who leave before the first event.
    exposed = (expected > 1e-6 * expected.mean()).to_numpy()
    table = pd.DataFrame({"exit": expected, "event": event, "weight": cohort.weights})[exposed]
    curve = kaplan_meier(Cohort(subjects=table.reset_index(drop=True), weight="weight")).tidy()
    axes[1, 1].step(curve.index, curve["survival"], where="post", label="Kaplan–Meier")
    axes[1, 1].fill_between(curve.index, curve["lower"], curve["upper"], step="post", **BAND)
    grid = np.linspace(0, curve.index[-1], 200)
    axes[1, 1].plot(grid, np.exp(-grid), "--", color=GREY, label="unit exponential")
    axes[1, 1].set(title="Hazard: overall", xlabel="Cox–Snell residual", ylabel="share above")
    axes[1, 1].legend()
    return axes
