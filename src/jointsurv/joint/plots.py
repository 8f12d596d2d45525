"""Figures of a joint model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.longitudinal.plots import MEANS, REFERENCE, residual_plot
from jointsurv.numerics import Array
from jointsurv.report.style import BLUE, GREY, literal, panels, styled

BAND = {"alpha": 0.18, "linewidth": 0}


@styled
def joint_residual_plot(
    markers: Mapping[str, tuple[pd.DataFrame, bool]],
    steps: pd.DataFrame,
    weights: Array,
    cox_snell: pd.DataFrame,
    time: str,
) -> Any:
    """A row of quantile residuals for each marker, above the hazard's checks.

    Those are the excess of events in an `event_residuals` table, against time and the first
    marker's path or against the first two paths, and the Kaplan–Meier table `cox_snell`.
    """
    axes = residual_plot(markers, time, spare=1)
    against = {f"predicted {name}": steps[name] for name in steps.columns[5:7]}
    if len(against) == 1:
        against = {f"{time} at the last visit": steps["start"], **against}
    for ax, (label, values) in zip(axes[-1], against.items(), strict=False):
        _observed_over_expected(ax, steps, weights, values.to_numpy())
        ax.set(xlabel=literal(label), ylabel="events / expected")
    ax, grid = axes[-1, 2], np.linspace(0, cox_snell.index[-1], 200)
    ax.step(cox_snell.index, cox_snell["survival"], where="post", label="Kaplan–Meier")
    ax.fill_between(cox_snell.index, cox_snell["lower"], cox_snell["upper"], step="post", **BAND)
    ax.plot(grid, np.exp(-grid), "--", color=GREY, label="exponential")
    ax.set(xlabel="Cox–Snell residual", ylabel="share above")
    ax.legend(loc="upper right", handlelength=1.5, borderaxespad=0)
    return axes


def _observed_over_expected(ax: Any, steps: pd.DataFrame, weights: Array, x: Array) -> None:
    """The ratio in groups of steps that expect about equally many events, with 95% intervals."""
    expected = weights * steps["expected"].to_numpy()
    count = np.clip(steps["event"].sum() // 25, 2, 8)
    shares = np.arange(1, count) / count
    cuts = np.quantile(x, shares, weights=expected, method="inverted_cdf")
    terms = {"x": x * expected, "events": weights * steps["event"], "expected": expected}
    sums = (
        pd.DataFrame({**terms, "variance": weights * expected})
        .groupby(np.searchsorted(cuts, x))
        .sum()
    )
    ratios = sums.div(sums["expected"], axis=0)
    margin = 1.96 * np.sqrt(sums["variance"]) / sums["expected"]
    ax.errorbar(ratios["x"], ratios["events"], margin, **MEANS)
    ax.axhline(1, **REFERENCE)
    ax.set_ylim(bottom=0)


@styled
def predictive_plot(table: pd.DataFrame, time: str, by: str | None = None) -> Any:
    """A panel for each measure of a `predictive_check` table; with groups, a column for each."""
    measures = list(table["measure"].unique())
    if "group" in table:
        groups = list(dict.fromkeys(table["group"]))
        rows, columns = len(measures), len(groups)
        parts = [
            (measure, literal(group), table[[each == group for each in table["group"]]])
            for measure in measures
            for group in groups
        ]
    else:
        columns = 2 if len(measures) in (2, 4) else 3
        rows, parts = -(-len(measures) // columns), [(measure, "", table) for measure in measures]
    shared: dict[str, Any] = {"sharex": True, "sharey": "row" if "group" in table else False}
    axes = panels(rows, columns, 0.9 + 1.9 * rows, squeeze=False, **shared)
    for ax, (measure, group, own) in zip(axes.flat, parts, strict=False):
        _observed_in_band(ax, own[own["measure"] == measure], measure.startswith("mean of"))
        place = ax.get_subplotspec()
        if place.is_first_col() or "group" not in table:
            ax.set_ylabel(literal(measure))
        if place.is_first_row() and group:
            ax.set_title(f"{literal(by)}: {group}" if by else group)
    for ax in axes.flat[len(parts) :]:
        ax.set_visible(False)
        axes[-2, ax.get_subplotspec().colspan[0]].tick_params(labelbottom=True)
    figure = axes[0, 0].figure
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.supxlabel(literal(time), fontsize="medium")
    return axes


def _observed_in_band(ax: Any, table: pd.DataFrame, points: bool) -> None:
    time, style = table["time"], {"marker": "o" * points, "markersize": 3.5, "linewidth": 1.1}
    ax.plot(time, table["observed"], color="black", zorder=3, label="observed", **style)
    ax.plot(time, table["simulated"], "--", color=BLUE, linewidth=1.1, label="simulated median")
    ax.fill_between(
        time, table["lower"], table["upper"], color=BLUE, label="simulated band", **BAND
    )
    if len(table) == 1:
        ax.vlines(time, table["lower"], table["upper"], color=BLUE, alpha=0.3, linewidth=8)
