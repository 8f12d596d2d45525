"""What the book's chapters use to show numbers, tables and figures.

A downloaded chapter runs with the package alone, so nothing here needs the book's tools.
"""

import json
import os
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import matplotlib as mpl
import pandas as pd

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
