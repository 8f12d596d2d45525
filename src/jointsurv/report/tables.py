"""Data frames as Markdown, LaTeX and CSV tables, in which a user's labels stay text."""

import csv
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jointsurv.errors import OptionError, checks_keywords, choices

Digits: TypeAlias = int | Mapping[Any, int]

LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After the end of a row, a bracket or a star would be read as its option.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "\u00a0": "~",
    }
)


def number(value: Any, digits: int = 2) -> str:
    """A number for print: fixed decimals, thousands marked, a true minus sign, blank if missing."""
    if isinstance(value, int | np.integer):
        return f"{value:,}".replace("-", "−")
    return "" if np.isnan(value) else f"{value:z,.{digits}f}".replace("-", "−")


def decimals_for(spread: float, significant: int = 2) -> int:
    """The decimals that show a standard error or deviation to so many significant digits."""
    if not (np.isfinite(spread) and spread > 0):
        return significant
    return max(0, significant - 1 - int(np.floor(np.log10(spread))))


def with_error(table: pd.DataFrame, column: str, digits: int = 3) -> pd.Series:
    """A study's column as text, with its Monte Carlo error in parentheses."""
    pairs = zip(table[column], table[f"{column}_mc"], strict=True)
    cells = [f"{number(value, digits)}\u00a0({number(error, digits)})" for value, error in pairs]
    return pd.Series(cells, table.index, name=column)


def escape_markdown(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_{}\[\]<>|$#&~:@!])", r"\\\1", " ".join(text.splitlines()))


def escape_latex(text: str) -> str:
    """Text that LaTeX sets as it is, on one line."""
    return " ".join(text.splitlines()).translate(LATEX)


def escape_spreadsheet(text: str) -> str:
    """Text that a spreadsheet will not run as a formula: an apostrophe goes before any that would.

    Where the list separator is a semicolon, what follows one can become a cell of its own.
    """
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[-+=@＝＋－＠])", r"\1'", text)


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)


def _shows_index(frame: pd.DataFrame) -> bool:
    return bool(frame.index.name) or not isinstance(frame.index, pd.RangeIndex)


def _grid(
    frame: pd.DataFrame, digits: Digits, escape: Callable[[str], str]
) -> tuple[list[bool], list[tuple[str, ...]]]:
    """Whether each column is set to the right, and the rows of cells from the header down."""
    columns, right = [], []
    if _shows_index(frame):
        labels = frame.index.to_frame(index=False)
        repeats = (labels == labels.shift()).cummin(axis=1)
        repeats.iloc[:, -1] = False
        for level, name in enumerate(frame.index.names):
            shown = labels.iloc[:, level].astype(object).mask(repeats.iloc[:, level], "")
            columns.append([name or " ", *shown])
            right.append(False)
    for name, values in frame.items():
        places = digits.get(name, 3) if isinstance(digits, Mapping) else digits
        cells = [
            number(value, places)
            if isinstance(value, int | float | np.number) and not isinstance(value, bool)
            else _text(value)
            for value in values
        ]
        if name == "p" and values.dtype.kind == "f":
            least = 10.0**-places
            cells = [
                f"<{number(least, places)}" if p < least else c
                for p, c in zip(values, cells, strict=True)
            ]
        columns.append([name, *cells])
        right.append(all(re.fullmatch(r"<?[-−\d.,%()/\s]*", text) for text in cells))
    return right, [tuple(escape(_text(cell)) for cell in row) for row in zip(*columns, strict=True)]


def markdown_table(frame: pd.DataFrame, *, digits: Digits = 3, markup: bool = False) -> str:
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
    escape = (lambda text: text.replace("|", r"\|")) if markup else escape_markdown
    right, (header, *rows) = _grid(frame, digits, escape)
    rule = ["--:" if own else ":--" for own in right]
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, rule, *rows))


def latex_table(frame: pd.DataFrame, *, digits: Digits = 3) -> str:
    """The same table as a `tabular`, for a document that loads the booktabs package."""
    right, rows = _grid(frame, digits, escape_latex)
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    opening = r"\begin{tabular}{" + "".join("r" if own else "l" for own in right) + "}"
    lines = [opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


def csv_table(frame: pd.DataFrame) -> str:
    """Comma-separated values, with numbers at full precision and no cell that is a formula."""

    def cell(value: Any) -> Any:
        is_number = isinstance(value, int | float | np.number)
        return value if is_number else escape_spreadsheet(_text(value))

    names = [*frame.index.names, *frame.columns] if _shows_index(frame) else list(frame.columns)
    parts = [frame.index.to_frame(index=False)] if _shows_index(frame) else []
    cells = pd.concat([*parts, frame.reset_index(drop=True)], axis=1).astype(object).map(cell)
    header = [escape_spreadsheet(_text(name)) for name in names]
    return cells.to_csv(
        index=False, header=header, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )


@checks_keywords
def write_table(frame: pd.DataFrame, path: str | os.PathLike[str], *, digits: Digits = 3) -> None:
    """Save a table as Markdown (.md), LaTeX (.tex) or CSV (.csv), by the path's suffix.

    Labels stay text in each: markup is escaped, and in CSV an apostrophe goes before text that a
    spreadsheet would run as a formula.

    Parameters
    ----------
    frame : DataFrame
        Such as a fit's `tidy()`, a panel's `table()` or a cohort's `exclusions`.
    path : path
    digits : int or mapping
        Decimals for all columns, or by column. CSV keeps every digit.
    """
    if not isinstance(frame, pd.DataFrame):
        raise OptionError(
            f"write_table takes a DataFrame, not {type(frame).__name__}: pass a fit's tidy(), a "
            "panel's table(), or one of a summary's tables."
        )
    file = Path(path).expanduser()
    suffix, printed = file.suffix.lower(), {".md": markdown_table, ".tex": latex_table}
    if suffix == ".csv":
        # Without a byte-order mark, Excel misreads all but ASCII.
        file.write_text(csv_table(frame), encoding="utf-8-sig")
    elif suffix in printed:
        file.write_text(printed[suffix](frame, digits=digits) + "\n", encoding="utf-8")
    else:
        raise OptionError(f"Cannot write {suffix!r} tables. {choices(suffix, [*printed, '.csv'])}")
