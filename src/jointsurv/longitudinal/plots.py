"""Figures of a mixed model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jointsurv.longitudinal.results import MixedFit
from jointsurv.report.style import BLUE, GREY, literal, panels, styled, visit_axis


@styled
def fitted_paths(fit: MixedFit, *, ids: Sequence[Any] | None = None) -> Any:
    """A panel for each subject, with measurements, own fitted path and the population's.

    By default eight subjects are shown, spread over the range of the marker's mean.
    """
    id_name, time = fit.cohort.roles.id, fit.cohort.roles.time
    fitted = fit.predict()
    if ids is None:
        ranked = fitted.groupby(id_name)["observed"].mean().sort_values(kind="stable").index
        shown = ranked[np.unique((np.arange(0.5, 8) / 8 * len(ranked)).astype(int))]
    else:
        shown = fit.cohort.select(ids).ids
    columns = min(4, len(shown))
    rows = -(-len(shown) // columns)
    axes = panels(rows, columns, 0.9 + 1.5 * rows, sharex=True, sharey=True, squeeze=False)
    for ax, subject in zip(axes.flat, shown, strict=False):
        own = fitted[fitted[id_name] == subject]
        ax.plot(own[time], own["observed"], "o", color="black", markersize=3, label="measured")
        ax.plot(own[time], own["predicted"], marker="_", color=BLUE, label="own fitted path")
        ax.plot(own[time], own["population"], "--", marker="_", color=GREY, label="population")
        ax.set_title(literal(f"{id_name} {subject}"))
    for ax in axes.flat[len(shown) :]:
        ax.set_visible(False)
    figure = axes[0, 0].figure
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.supxlabel(visit_axis(fit.cohort), fontsize="medium")
    figure.supylabel(literal(fit.name), fontsize="medium")
    return axes
