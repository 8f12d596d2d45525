"""Figures of hazard models."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jointsurv.report.style import BLUE, GREY, RED, literal, panels, styled, time_label


@styled
def influence_plot(
    table: pd.DataFrame, term: str, count: int, unit: str | None, *, ax: Any = None
) -> Any:
    """Each subject's `influence` against their `exit`, naming the first `count` rows."""
    ax, event = ax or panels(), table["event"]
    ax.axhline(0, color=GREY, linewidth=0.8)
    for own, colour, symbol, label in ((~event, BLUE, "o", "no event"), (event, RED, "^", "event")):
        style = {"color": colour, "markersize": 3.5, "alpha": 0.6, "label": label}
        ax.plot(table["exit"][own], table["influence"][own], symbol, **style)
    # Neighbours' labels go above and below in turn, so that they do not collide.
    for turn, (name, row) in enumerate(table.head(count).sort_values("exit").iterrows()):
        beside = {"xytext": (4, 4 if turn % 2 else -11), "textcoords": "offset points"}
        ax.annotate(literal(name), (row["exit"], row["influence"]), **beside)
    ax.margins(y=0.15)
    ax.set(xlabel=f"exit {time_label(unit)}", ylabel=f"influence on {literal(term)}")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def draw_effect(
    ax: Any, curve: pd.DataFrame, term: Any, level: float = 0.95, *, labelled: bool = True
) -> None:
    """Draw a table of β(t) with its band."""
    ax.axhline(0, color=GREY, linewidth=0.8)
    label = f"fitted β(t), {level:.0%} band" if labelled else None
    ax.plot(curve["time"], curve["estimate"], color=BLUE, label=label)
    ax.fill_between(curve["time"], curve["lower"], curve["upper"], color=BLUE, alpha=0.15, lw=0)
    ax.set_ylabel(f"log hazard ratio,\n{literal(term)}")


@styled
def changing_effect_plot(
    curves: Mapping[Any, pd.DataFrame], unit: str | None, level: float = 0.95, *, ax: Any = None
) -> Any:
    """A panel for each table of β(t), by its term's name. One panel is returned bare."""
    if ax is None:
        ax = panels(len(curves), 1, 0.9 + 1.9 * len(curves), sharex=True)
    axes = list(ax) if pd.api.types.is_list_like(ax) else [ax]
    for own, (term, curve) in zip(axes, curves.items(), strict=True):
        draw_effect(own, curve, term, level)
    axes[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1))
    axes[-1].set_xlabel(time_label(unit))
    return ax
