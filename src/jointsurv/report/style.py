"""The one figure style, and the helpers that every figure shares."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.ticker import MaxNLocator, NullLocator

from jointsurv.errors import OptionError, checks_keywords

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, _ = COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
GREY = "#666666"
WIDTH = 7.2
# A figure this wide keeps type of about seven points when it is shrunk to a journal's column.
NARROW = 4.5
DASHES: tuple[Any, ...] = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 2)))

STYLE: Any = {
    **sns.axes_style("ticks"),
    "axes.prop_cycle": mpl.rcsetup.cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.dpi": 110,
    "figure.figsize": (WIDTH, 3.2),
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "image.cmap": "cividis",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
}

Options = ParamSpec("Options")
Drawn = TypeVar("Drawn")


def styled(draw: Callable[Options, Drawn]) -> Callable[Options, Drawn]:
    """Draw in the package's style, leaving the user's own settings as they were."""

    @wraps(draw)
    def wrapper(*args: Options.args, **kwargs: Options.kwargs) -> Drawn:
        with mpl.rc_context(STYLE):
            return draw(*args, **kwargs)

    return checks_keywords(wrapper)


def panels(
    rows: int = 1, columns: int = 1, height: float = 3.0, width: float = WIDTH, **options: Any
) -> Any:
    """The axes of a new figure, by default as wide as the book's text."""
    return plt.subplots(rows, columns, figsize=(width, height), **options)[1]


def line_style(place: int) -> dict[str, Any]:
    """The colour and the dashes of one of several lines, so that they differ in grey too."""
    return {"color": COLOURS[place % len(COLOURS)], "linestyle": DASHES[place % len(DASHES)]}


def plain_log_axis(axis: Any, low: float, high: float, most: int) -> None:
    """Put at most so many plain numbers, at round places, on a logarithmic axis."""
    powers = range(int(np.floor(np.log10(low))), int(np.ceil(np.log10(high))) + 1)
    rounds = [[m * 10.0**k for k in powers for m in steps] for steps in ((1, 2, 5), (1, 3))]
    rounds += [[10.0**k for k in powers if k % step == 0] for step in (1, 2, 3, 5, 10, 50)]
    if high / low < 5:
        rounds.insert(0, MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))  # type: ignore[arg-type]
    inside = ([tick for tick in own if low <= tick <= high] for own in rounds)
    axis.set_ticks(next((own for own in inside if len(own) <= most), [1]))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def inches_wide(ax: Any) -> float:
    """The width of some axes."""
    return float(ax.bbox.width / ax.figure.dpi)


def make_room(ax: Any, below: float = 0) -> None:
    """Shrink axes so that their labels, and so many points `below` them, stay on the page.

    A figure that has a layout engine does this itself.
    """
    figure = ax.figure
    if figure.get_layout_engine() is None:
        page = figure.transSubfigure.inverted()
        box, drawn = ax.get_position(), ax.get_tightbbox().transformed(page)
        left, right = box.x0 + max(0.01 - drawn.x0, 0), box.x1 - max(drawn.x1 - 0.99, 0)
        bottom = box.y0 + max(0.01 - drawn.y0, below / 72 * figure.dpi / figure.bbox.height)
        if left < right and bottom < box.y1:
            ax.set_position([left, bottom, right - left, box.y1 - bottom])
            ax.set_in_layout(True)


def given_axes(ax: Any, shape: tuple[int, ...], what: str) -> Any:
    """A user's axes as an array of this shape."""
    if np.size(ax) != np.prod(shape):
        raise OptionError(f"{what}: give {' by '.join(map(str, shape))} axes, not {np.size(ax)}.")
    return np.reshape(ax, shape)


def time_label(unit: str | None) -> str:
    """The label of a time axis in this unit."""
    return f"time ({unit})" if unit else "time"


def literal(label: Any) -> str:
    """A user's label, kept from being read as mathematics."""
    parts = label if isinstance(label, tuple) else (label,)
    return ", ".join(map(str, parts)).replace("$", r"\$")
