"""Figures of clusters of trajectories."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

from jointsurv.clustering.results import Clustering
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import measurements, parse_expression
from jointsurv.report.style import COLOURS, literal, panels, styled, visit_axis

PANELS_IN_A_ROW = 4


@styled
def trajectories_by_label(
    cohort: Cohort, marker: str, labels: pd.Series, *, ax: Any = None, most: int = 100
) -> Any:
    """Subjects' trajectories on one panel, coloured by a Series of labels by id.

    At most `most` subjects are drawn for a label, spread evenly over its members.
    """
    ax = ax or panels()
    for place, label in enumerate(sorted(labels.dropna().unique())):
        _draw(ax, cohort, marker, labels.index[labels.isin([label])], _colour(place), most)
    return ax


@styled
def trajectories_by_cluster(fit: Clustering, *, ax: Any = None, most: int = 100) -> Any:
    """A panel for each cluster with its members and its mean curve, or all of them on `ax`."""
    time, marker = visit_axis(fit.cohort), literal(fit.name)
    axes = np.array([ax] * fit.k)
    if ax is None:
        rows = -(-fit.k // PANELS_IN_A_ROW)
        shape = rows, -(-fit.k // rows)
        axes = panels(*shape, 0.9 + 1.9 * rows, sharex=True, sharey=True, squeeze=False)
        axes.flat[0].figure.supxlabel(time, fontsize="medium")
        axes.flat[0].figure.supylabel(marker, fontsize="medium")
    labels = fit.labels
    for place, (panel, (label, curve)) in enumerate(
        zip(axes.flat, fit.curves().items(), strict=False)
    ):
        members = labels.index[labels.isin([label])]
        _draw(panel, fit.cohort, fit.call.marker, members, _colour(place), most)
        if ax is None:
            panel.plot(curve, color="black", linewidth=2, zorder=3)
            panel.set_title(f"Cluster {label} (n = {len(members):,})")
        else:
            panel.plot(curve, color="white", linewidth=4, zorder=3)
            panel.plot(
                curve, color=_colour(place), linewidth=2.4, zorder=3, label=f"cluster {label}"
            )
    for panel in axes.flat[fit.k :]:
        panel.set_visible(False)
    if ax is not None:
        ax.set(xlabel=time, ylabel=marker)
    return axes if ax is None else ax


def _colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def _draw(ax: Any, cohort: Cohort, marker: str, ids: pd.Index, colour: str, most: int) -> None:
    if len(ids) == 0:
        return
    shown = cohort.select(ids[:: -(-len(ids) // max(most, 1))])
    visits, values = measurements(parse_expression(marker), shown)
    points = np.column_stack([shown.visit_time[visits], values])
    paths = np.split(points, np.flatnonzero(np.diff(shown.visit_subject[visits])) + 1)
    ax.add_collection(LineCollection(paths, colors=colour, linewidths=0.6, alpha=0.45))
    # A dot at each last visit shows the drop-out, and anyone who was seen only once.
    ax.plot(
        *np.transpose([path[-1] for path in paths]),
        ".",
        color=colour,
        markersize=4,
        alpha=0.8,
        zorder=2.1,
    )
    ax.autoscale_view()
