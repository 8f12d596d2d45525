"""Forest plots: a row for each term, with a point and a bar for each estimate."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from jointsurv.report.style import (
    BLUE,
    GREY,
    NARROW,
    ORANGE,
    inches_wide,
    literal,
    make_room,
    panels,
    plain_log_axis,
    styled,
)

# An axis of ratios goes no further from one than this; an arrow marks an interval that does.
FURTHEST = 1e4


def _rows(ax: Any, labels: pd.Index, xlabel: str, null: float = 0) -> None:
    ax.axvline(null, color=GREY, linewidth=0.8)
    ax.set_yticks(range(len(labels)), map(literal, labels))
    ax.set(xlabel=xlabel, ylim=(len(labels) - 0.5, -0.5))


def _bars(
    ax: Any, table: pd.DataFrame, shift: float, colour: str, symbol: str, **style: Any
) -> None:
    place = np.arange(len(table)) + shift
    ax.hlines(place, table["lower"], table["upper"], color=colour)
    ax.plot(table["estimate"], place, symbol, color=colour, **style)


@styled
def forest(rows: pd.DataFrame, xlabel: str, *, ratios: bool, ax: Any = None) -> Any:
    """Each of `labelled_rows`, under its part's heading, and beside it any `text`."""
    width = NARROW if ax is None else inches_wide(ax) / 0.8
    lines: list[dict[str, Any]] = []
    for part, own in rows.groupby("part", sort=False):
        lines += [{"label": part, "heading": True}] * bool(part) + own.to_dict("records")
    table = pd.DataFrame(lines).reindex(columns=[*rows.columns, "heading"])
    labels = [textwrap.fill(label, max(14, int(5 * width))) for label in table["label"]]
    heights = np.array([1.6 + label.count("\n") for label in labels])
    place = heights.cumsum() - heights / 2
    ax = ax or panels(height=0.7 + 0.14 * heights.sum(), width=NARROW)
    ax.axvline(float(ratios), color=GREY, linewidth=0.8)
    values = table[["estimate", "lower", "upper"]].to_numpy(float)
    shown = values.clip(1 / FURTHEST, FURTHEST) if ratios else values
    base = table["reference"].eq(True).to_numpy()
    ax.hlines(place, shown[:, 1], shown[:, 2], color=BLUE)
    inside = ~base & (shown == values)[:, 0]
    ax.plot(values[inside, 0], place[inside], "s", color=BLUE, markersize=4.5)
    ax.plot(values[base, 0], place[base], "s", color=GREY, markersize=4.5, markerfacecolor="white")
    for side, arrow in ((1, "<"), (2, ">")):
        if (cut := np.abs(shown - values)[:, side] > 0).any():
            ax.plot(shown[cut, side], place[cut], arrow, color=BLUE, markersize=4.5)
    ax.set_yticks(place, map(literal, labels), fontsize=8.5)
    for label, is_heading in zip(ax.get_yticklabels(), table["heading"].notna(), strict=True):
        label.set_fontweight("bold" if is_heading else "normal")
    ax.set(ylim=(heights.sum(), 0))
    ax.set_xlabel(literal(xlabel))
    ax.tick_params(axis="y", length=0)
    ax.spines[["left", "top", "right"]].set_visible(False)
    ticks = max(4, int(1.4 * width) - 2 * ("text" in table))
    if ratios:
        ax.set_xscale("log")
        low, high = np.nanmin(shown, initial=1), np.nanmax(shown, initial=1)
        margin = max(high / low, 1.001) ** 0.08
        ax.set_xlim(low / margin, high * margin)
        plain_log_axis(ax.xaxis, low / margin, high * margin, ticks)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(ticks))
    for y, text in zip(place, table["text"].fillna(""), strict=True) if "text" in table else ():
        at = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points"}
        short = text.replace(" to ", "–") if ratios else text
        ax.annotate(short, (1, y), (4, 0), va="center", fontsize=8.5, **at)
    make_room(ax)
    return ax


@styled
def paired_forest(tidy: pd.DataFrame, xlabel: str, *, ax: Any = None) -> Any:
    """Both estimators of each marker in a panel's `tidy` table."""
    markers = tidy.index.unique("marker")
    ax = ax or panels(height=1.1 + 0.32 * len(markers))
    _rows(ax, markers, xlabel)
    for estimator, label, shift, colour, symbol in (
        ("Cox", "Cox", -0.17, ORANGE, "s"),
        ("average", "average effect", 0.17, BLUE, "o"),
    ):
        own = tidy.xs(estimator, level="estimator")
        _bars(ax, own, shift, colour, symbol, markersize=4, label=label)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
