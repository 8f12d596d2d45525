"""What the book's chapters use to show numbers, tables and figures."""

import os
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
    "panels",
    "quote",
    "table",
    "use_style",
    "with_error",
]

Value = TypeVar("Value")


def use_style() -> None:
    """Draw every later figure in the book's style."""
    from matplotlib_inline.backend_inline import set_matplotlib_formats

    set_matplotlib_formats("retina")
    mpl.rcParams.update(STYLE)


def by_profile(*, quick: Value, full: Value) -> Value:
    """The value for the profile that `JOINTSURV_PROFILE` names; "quick" is the default."""
    profile = os.environ.get("JOINTSURV_PROFILE") or "quick"
    check_option("JOINTSURV_PROFILE", profile, ("quick", "full"))
    return quick if profile == "quick" else full


def quote(digits: int = 2, /, **values: Any) -> None:
    """Offer numbers to the prose, where the role {glue:text}`name` prints each."""
    from myst_nb import glue

    for name, value in values.items():
        glue(name, value if isinstance(value, str) else number(value, digits), display=False)


def table(frame: pd.DataFrame, name: str = "", caption: str = "", **options: Any) -> Any:
    """Show a table; with a `name` and `caption` it is numbered, and {numref} can cite it.

    The other options are those of `markdown_table`.
    """
    from IPython.display import Markdown

    text = markdown_table(frame, **options)
    # Only the book's build can read the directive. A notebook gets plain Markdown.
    if name and os.environ.get("JOINTSURV_BUILDING"):
        return Markdown(f":::{{table}} {caption}\n:name: {name}\n\n{text}\n:::")
    return Markdown(f"{caption}\n\n{text}".lstrip())
