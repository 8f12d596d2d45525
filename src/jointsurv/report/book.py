"""What the book's chapters use to show numbers, tables and figures.

A downloaded chapter runs with the package alone, so nothing here needs the book's tools.
"""

import json
import os
import sys
from base64 import b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from html import escape
from importlib import import_module
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import matplotlib as mpl
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from jointsurv.errors import check_option
from jointsurv.report.style import BLUE, COLOURS, GREEN, GREY, ORANGE, PURPLE, RED, STYLE, panels
from jointsurv.report.tables import markdown_table, number, with_error

__all__ = [
    "BLUE",
    "COLOURS",
    "GREEN",
    "GREY",
    "ORANGE",
    "PURPLE",
    "RED",
    "by_profile",
    "number",
    "optional",
    "panels",
    "quote",
    "reference",
    "slider",
    "table",
    "use_style",
    "with_error",
]

Value = TypeVar("Value")


def use_style() -> None:
    """Draw every later figure in the book's style."""
    if "ipykernel" in sys.modules:
        from matplotlib_inline.backend_inline import set_matplotlib_formats

        set_matplotlib_formats("retina")
    mpl.rcParams.update(STYLE)


def optional(name: str) -> ModuleType | None:
    """A library that the package does not install; or None, with a line on how to get it."""
    if find_spec(name) is None:
        print(f"Skipped, for want of {name}. To run this, install it: pip install {name}")
        return None
    return import_module(name)


def reference(case: str) -> Any:
    """Another package's stored answer, from the clone's tests/reference or the wheel's copy."""
    package = Path(__file__).parents[1]
    shipped = package / "reference"
    folder = shipped if shipped.is_dir() else package.parents[1] / "tests" / "reference"
    return json.loads((folder / f"{case}.json").read_text(encoding="utf-8"))


def by_profile(*, quick: Value, full: Value) -> Value:
    """The value for the profile that `JOINTSURV_PROFILE` names; "quick" is the default."""
    profile = os.environ.get("JOINTSURV_PROFILE") or "quick"
    check_option("JOINTSURV_PROFILE", profile, ("quick", "full"))
    return quick if profile == "quick" else full


def quote(digits: int = 2, /, **values: Any) -> None:
    """Offer numbers to the prose, where the role {glue:text}`name` prints each."""
    # A downloaded chapter has the numbers in its prose already.
    if find_spec("myst_nb") is None:
        return
    from myst_nb import glue

    for name, value in values.items():
        glue(name, value if isinstance(value, str) else number(value, digits), display=False)


@dataclass(frozen=True, repr=False)
class Table:
    """A table that a notebook shows as the Markdown in `data`, and a terminal as `text`."""

    data: str
    text: str

    def _repr_markdown_(self) -> str:
        return self.data

    def __repr__(self) -> str:
        return self.text


def table(frame: pd.DataFrame, name: str = "", caption: str = "", **options: Any) -> Table:
    """Show a table; with a `name` and `caption` it is numbered, and {numref} can cite it.

    The other options are those of `markdown_table`.
    """
    text = markdown_table(frame, **options)
    # Only the book's build can read the directive. A notebook gets plain Markdown.
    if name and os.environ.get("JOINTSURV_BUILDING"):
        return Table(f":::{{table}} {caption}\n:name: {name}\n\n{text}\n:::", text)
    return Table(f"{caption}\n\n{text}".lstrip(), text)


@dataclass(frozen=True, repr=False)
class Slider:
    """A figure of stills, as a PNG image, and the HTML of the frames that replace it on the web."""

    stills: bytes
    frames: str

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict, dict]:
        data = {"image/png": b64encode(self.stills).decode()}
        if self.frames:
            data["text/html"] = self.frames
        # It is drawn at twice the size at which it is shown, like the book's other figures.
        return data, {"image/png": {"width": plt.imread(BytesIO(self.stills)).shape[1] // 2}}

    def __repr__(self) -> str:
        return "<Figure of stills>"


def _drawn(draw: Callable[[list], object], values: Iterable) -> Figure:
    draw(list(values))
    figure = plt.gcf()
    plt.close(figure)
    return figure


def _png(figure: Figure) -> bytes:
    image = BytesIO()
    figure.savefig(image, format="png", dpi=2 * figure.dpi)
    return image.getvalue()


def _share_limits(figures: list[Figure]) -> None:
    """Hold the axes still from frame to frame, so that only the data move."""
    for panel in zip(*(figure.axes for figure in figures), strict=True):
        for limits in ("xlim", "ylim"):
            ends = [getattr(ax, f"get_{limits}")() for ax in panel]
            span = sorted(
                [min(map(min, ends)), max(map(max, ends))], reverse=bool(ends[0][0] > ends[0][1])
            )
            for ax in panel:
                ax.set(**{limits: span})


def slider(
    draw: Callable[[list], object], values: Iterable, *, stills: Iterable, label: str
) -> Slider:
    """A figure that moves on the web, and shows a few stills in print and in a notebook.

    Parameters
    ----------
    draw
        Given a list of values, draws a new figure with a panel, or a row of panels, for each.
    values
        The slider's positions. Each gets a frame, `draw([value])`, and all share their limits.
    stills
        The values that are shown together where nothing can move.
    label
        What the values are, as it is written beside the slider.
    """
    frames = ""
    if os.environ.get("JOINTSURV_BUILDING"):
        figures = {value: _drawn(draw, [value]) for value in values}
        _share_limits(list(figures.values()))
        for value, figure in figures.items():
            text = escape(f"{value:g}" if isinstance(value, float) else str(value))
            frames += (
                f'<img alt="{escape(label)}: {text}" data-value="{text}" '
                f'src="data:image/png;base64,{b64encode(_png(figure)).decode()}">'
            )
        frames = f'<div class="slider" data-label="{escape(label)}" hidden>{frames}</div>'
    return Slider(_png(_drawn(draw, stills)), frames)
