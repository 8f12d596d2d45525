"""Figures of clusters of trajectories."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import Expression, learn, measurements, parse_expression
from jointsurv.report.style import COLOURS, literal, panels, styled

PANELS_IN_A_ROW = 4


def labelled_visits(cohort: Cohort, marker: Expression, labels: pd.Series) -> pd.DataFrame:
    """A row for each measurement, with its `subject`, `time`, `value` and `label`."""
    visits, values = measurements(marker, cohort)
    subject = cohort.visit_subject[visits]
    label = cohort.by_subject(labels, "labels").array.take(subject)
    columns = {"subject": subject, "time": cohort.visit_time[visits], "value": values}
    return pd.DataFrame({**columns, "label": label})


@styled
def trajectories_by_label(
    cohort: Cohort, marker: str, labels: pd.Series, *, ax: Any = None, most: int = 100
) -> Any:
    """Subjects' trajectories on one panel, coloured by a Series of labels by id.

    At most `most` subjects are drawn for a label, spread evenly over its members.
    """
    visits = labelled_visits(cohort, learn(parse_expression(marker), cohort), labels)
    ax = ax or panels()
    for place, (_, members) in enumerate(visits.groupby("label", observed=False)):
        _draw(ax, members, _colour(place), most)
    return ax


@styled
def trajectories_by_cluster(
    visits: pd.DataFrame,
    curves: pd.DataFrame,
    titles: tuple[str, str],
    *,
    ax: Any = None,
    most: int = 100,
) -> Any:
    """A panel for each column of `curves` with its `labelled_visits`, or all of them on `ax`."""
    (time, marker), k = map(literal, titles), curves.shape[1]
    axes = np.array([ax] * k)
    if ax is None:
        rows = -(-k // PANELS_IN_A_ROW)
        shape = rows, -(-k // rows)
        axes = panels(*shape, 0.9 + 1.9 * rows, sharex=True, sharey=True, squeeze=False)
        axes.flat[0].figure.supxlabel(time, fontsize="medium")
        axes.flat[0].figure.supylabel(marker, fontsize="medium")
    for place, (panel, (label, curve)) in enumerate(zip(axes.flat, curves.items(), strict=False)):
        members = visits[visits["label"] == label]
        _draw(panel, members, _colour(place), most)
        if ax is None:
            panel.plot(curve, color="black", linewidth=2, zorder=3)
            panel.set_title(f"Cluster {label} (n = {members['subject'].nunique():,})")
        else:
            panel.plot(curve, color="white", linewidth=4, zorder=3)
            panel.plot(
                curve, color=_colour(place), linewidth=2.4, zorder=3, label=f"cluster {label}"
            )
    for panel in axes.flat[k:]:
        panel.set_visible(False)
    if ax is not None:
        ax.set(xlabel=time, ylabel=marker)
    return axes if ax is None else ax


@styled
def marker_panels(count: int) -> Any:
    """A panel for each of several markers, in a flat array."""
    rows = -(-count // 3)
    axes = panels(rows, -(-count // rows), 0.4 + 2.5 * rows, squeeze=False).ravel()
    for panel in axes[count:]:
        panel.set_visible(False)
    return axes[:count]


@styled
def with_legend(axes: Any) -> Any:
    """The axes, with the first one's legend above their figure."""
    handles, labels = axes[0].get_legend_handles_labels()
    axes[0].figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 6))
    return axes


@styled
def curves_by_cluster(table: pd.DataFrame, titles: tuple[str, str], *, ax: Any = None) -> Any:
    """The first column of a table by cluster and time, in a band from `lower` to `upper`."""
    ax = ax or panels()
    for place, (label, own) in enumerate(table.groupby(level=0)):
        own, colour = own.droplevel(0).sort_index(), _colour(place)
        ax.plot(own.iloc[:, 0], color=colour, label=f"cluster {label}")
        ax.fill_between(own.index, own["lower"], own["upper"], color=colour, alpha=0.2, linewidth=0)
    ax.set(xlabel=literal(titles[0]), ylabel=literal(titles[1]), ylim=(-0.02, 1.02))
    ax.legend()
    return ax


def _colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def _draw(ax: Any, visits: pd.DataFrame, colour: str, most: int) -> None:
    if len(visits) == 0:
        return
    subjects = visits["subject"].unique()
    shown = visits[visits["subject"].isin(subjects[:: -(-len(subjects) // max(most, 1))])]
    points = shown[["time", "value"]].to_numpy()
    paths = np.split(points, np.flatnonzero(np.diff(shown["subject"])) + 1)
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
