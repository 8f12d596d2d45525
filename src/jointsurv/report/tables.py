"""Data frames as Markdown tables."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def number(value: Any, digits: int = 2) -> str:
    """A number for print: fixed decimals, thousands marked, a true minus sign, blank if missing."""
    if isinstance(value, int | np.integer):
        return f"{value:,}".replace("-", "−")
    return "" if np.isnan(value) else f"{value:z,.{digits}f}".replace("-", "−")


def with_error(table: pd.DataFrame, column: str, digits: int = 3) -> pd.Series:
    """A study's column as text, with its Monte Carlo error in parentheses."""
    pairs = zip(table[column], table[f"{column}_mc"], strict=True)
    cells = [f"{number(value, digits)}\u00a0({number(error, digits)})" for value, error in pairs]
    return pd.Series(cells, table.index, name=column)


def escape_markdown(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_{}\[\]<>|$#&~:@!])", r"\\\1", " ".join(text.splitlines()))


def markdown_table(
    frame: pd.DataFrame, *, digits: int | Mapping[Any, int] = 3, markup: bool = False
) -> str:
    """A pipe table, in which a row label that repeats the one above is left blank.

    Parameters
    ----------
    frame : DataFrame
        Its index is shown unless it is an unnamed range.
    digits : int or mapping
        Decimals for all columns, or by column (three where not given).
    markup : bool
        Leave text as Markdown, so that it may hold mathematics. Otherwise it stays literal.
    """

    def cell(value: Any, places: int | None = None) -> str:
        if places is not None and isinstance(value, int | float | np.number):
            return number(value, places)
        text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
        return text.replace("|", r"\|") if markup else escape_markdown(text)

    columns = []
    if frame.index.name or not isinstance(frame.index, pd.RangeIndex):
        labels = frame.index.to_frame(index=False)
        repeats = (labels == labels.shift()).cummin(axis=1)
        repeats.iloc[:, -1] = False
        for level, name in enumerate(frame.index.names):
            shown = labels.iloc[:, level].astype(object).mask(repeats.iloc[:, level], "")
            columns.append([cell(name or " "), ":--", *map(cell, shown)])
    for name, values in frame.items():
        places = digits.get(name, 3) if isinstance(digits, Mapping) else digits
        cells = [cell(value, places) for value in values]
        numeric = all(re.fullmatch(r"[-−\d.,%()/\s]*", text) for text in cells)
        columns.append([cell(name), "--:" if numeric else ":--", *cells])
    return "\n".join("| " + " | ".join(row) + " |" for row in zip(*columns, strict=True))
