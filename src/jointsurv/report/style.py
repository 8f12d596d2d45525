"""The one figure style, and the helpers that every figure shares."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import matplotlib.pyplot as plt
import seaborn as sns

from jointsurv.errors import checks_keywords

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


def panels(rows: int = 1, columns: int = 1, height: float = 3.0, **options: Any) -> Any:
    """The axes of a new figure as wide as the book's text."""
    return plt.subplots(rows, columns, figsize=(WIDTH, height), **options)[1]


def time_label(unit: str | None) -> str:
    """The label of a time axis in this unit."""
    return f"time ({unit})" if unit else "time"


def literal(label: Any) -> str:
    """A user's label, kept from being read as mathematics."""
    parts = label if isinstance(label, tuple) else (label,)
    return ", ".join(map(str, parts)).replace("$", r"\$")
