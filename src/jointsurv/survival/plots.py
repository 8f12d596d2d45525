"""Figures of survival curves and hazard models."""

from typing import Any

from jointsurv.report.style import BLUE, GREY, RED, literal, panels, styled, time_label
from jointsurv.survival.results import HazardFit


@styled
def influence_plot(fit: HazardFit, term: str | None, count: int, *, ax: Any = None) -> Any:
    """Each subject's pull on an estimate against their exit time."""
    ax, cohort = ax or panels(), fit.cohort
    ranked = fit.most_influential(term, len(fit.influence))
    shift = ranked.reindex(cohort.ids).to_numpy()
    event = fit.solved.data.event
    ax.axhline(0, color=GREY, linewidth=0.8)
    for own, colour, symbol, label in ((~event, BLUE, "o", "no event"), (event, RED, "^", "event")):
        style = {"color": colour, "markersize": 3.5, "alpha": 0.6, "label": label}
        ax.plot(cohort.exit_time[own], shift[own], symbol, **style)
    named = cohort.ids.get_indexer(ranked.index[ranked.index.isin(cohort.ids)][:count])
    # Neighbours' labels go above and below in turn, so that they do not collide.
    for turn, place in enumerate(sorted(named, key=cohort.exit_time.__getitem__)):
        beside = {"xytext": (4, 4 if turn % 2 else -11), "textcoords": "offset points"}
        ax.annotate(literal(cohort.ids[place]), (cohort.exit_time[place], shift[place]), **beside)
    ax.margins(y=0.15)
    ax.set(xlabel=f"exit {time_label(cohort.unit)}", ylabel=f"pull on {literal(ranked.name)}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
