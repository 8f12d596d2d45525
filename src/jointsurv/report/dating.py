"""The diagrams that introduce the dating of an infection."""

from typing import Any

import numpy as np

from jointsurv.report.style import BLUE, GREEN, GREY, ORANGE, RED, panels, styled


@styled
def two_time_scales() -> Any:
    """A diagram of five invented people, by calendar time and by time since their first count."""
    infected = np.array([1983, 1992.6, 1987, 1990, 1996.8])
    first, last = infected + [10, 0.4, 7.5, 6, 1.7], infected + [12, 6.4, 11, 10.5, 6.2]
    axes = panels(1, 2, height=2.4, sharey=True)
    for ax, zero, label in zip(axes, (0, first), ("year", "years of follow-up"), strict=True):
        row = np.arange(5)
        ax.hlines(row, infected - zero, first - zero, color=GREY, linestyle=":", label="unseen")
        ax.hlines(row, first - zero, last - zero, color=BLUE, linewidth=3, label="followed")
        ax.plot(infected - zero, row, "x", color=RED, label="infection")
        ax.set(xlabel=label, yticks=row, yticklabels=list("ABCDE"), ylim=(4.5, -0.5))
    axes[0].set_xticks([1985, 1990, 1995, 2000])
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return axes


@styled
def window_and_back_times() -> Any:
    """A diagram of a seroconversion window, and of the times back from one count."""
    ax = panels(height=2.5)
    opens, infected, closes, counts = 0.0, 3.2, 5.5, np.array([7.2, 8.4, 9.6])
    ax.axvspan(opens, closes, color="0.92")
    ax.axhline(0, color="black", linewidth=0.8)
    ax.plot(counts, 0 * counts, "o", color=BLUE)
    ax.plot(infected, 0, "x", color=RED, markersize=9)
    for x, text in {
        opens: "last negative test,\n14th birthday or 1980",
        infected: "infection",
        closes: "first positive test\nor registration",
        counts[0]: "count 1",
        counts[2]: "count $j$",
    }.items():
        ax.text(x, -0.3, text, ha="center", va="top")
    for height, (start, end, name, colour) in enumerate(
        [
            (infected, counts[0], "delay $d_i$", GREEN),
            (closes, counts[2], "$L_{ij}$", ORANGE),
            (infected, counts[2], "$T_{ij}$", RED),
            (opens, counts[2], "$U_{ij}$", ORANGE),
        ],
        start=1,
    ):
        arrow = {"arrowstyle": "->", "color": colour, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", (start, 0.7 * height), (end, 0.7 * height), arrowprops=arrow)
        ax.text(end + 0.1, 0.7 * height, name, va="center")
    ax.set(xlim=(-1.2, 10.4), ylim=(-1.3, 3.2))
    ax.set_axis_off()
    return ax
