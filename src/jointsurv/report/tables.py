"""Data frames as tables in files, in which a user's labels stay text."""

import csv
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jointsurv.errors import OptionError, checks_keywords, choices
from jointsurv.report import office
from jointsurv.report.files import FilePath, as_path, write_whole

Digits: TypeAlias = int | Mapping[Any, int]

NUMERIC = re.compile(r"<?([-−\d.,%()/\s]|(?<=\d )to |\(reference\))*")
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
        "×": r"$\times$",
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


def interval_text(estimate: float, lower: float, upper: float, digits: int = 2) -> str:
    """As "1.52 (1.10 to 2.09)", with more decimals if those would not tell the three apart."""
    values = float(estimate), float(lower), float(upper)
    if not np.isfinite(values).all():
        return number(estimate, digits) if np.isnan(lower) else "not estimable"
    gaps = [gap for gap in (estimate - lower, upper - estimate) if gap > 0]
    digits = max(digits, min(8, decimals_for(min(gaps), 1))) if gaps else digits
    texts = [number(v, digits) if abs(v) < 1e9 else f"{v:.1e}".replace("-", "−") for v in values]
    return "{} ({} to {})".format(*texts)


def p_text(p: float) -> str:
    """A p-value to three decimals, and never as zero."""
    return "<0.001" if p < 0.001 else number(p, 3)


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


def _cell(value: Any, places: int, is_p: bool) -> tuple[str, float | None, int]:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return _text(value), None, 0
    if isinstance(value, int | np.integer):
        whole = int(value)  # a spreadsheet would round a long record number
        return (number(whole), whole, 0) if abs(whole) < 1e15 else (str(whole), None, 0)
    least = 10.0**-places
    text = f"<{number(least, places)}" if is_p and float(value) < least else number(value, places)
    return text, float(value), places


def _cells(
    frame: pd.DataFrame, digits: Digits
) -> tuple[list[office.Row], list[office.Row], list[bool]]:
    """The rows of the heading, those of the body, and whether each column is set to the right."""
    columns, right, depth = [], [], frame.columns.nlevels
    if _shows_index(frame):
        labels = frame.index.to_frame(index=False)
        repeats = (labels == labels.shift()).cummin(axis=1)
        repeats.iloc[:, -1] = False
        for level, name in enumerate(frame.index.names):
            shown = labels.iloc[:, level].astype(object).mask(repeats.iloc[:, level], "")
            texts = [*[""] * (depth - 1), name or " ", *shown]
            columns.append([_cell(_text(text), 0, False) for text in texts])
            right.append(False)
    for name, values in frame.items():
        places = digits.get(name, 3) if isinstance(digits, Mapping) else digits
        headings = name if depth > 1 else (name,)
        cells = [_cell(value, places, headings[-1] == "p") for value in values]
        columns.append([*(_cell(_text(text), 0, False) for text in headings), *cells])
        right.append(all(NUMERIC.fullmatch(cell[0]) for cell in cells))
    rows: list[office.Row] = list(zip(*columns, strict=True)) or [()]
    return rows[:depth], rows[depth:], right


def _grid(
    frame: pd.DataFrame, digits: Digits, escape: Callable[[str], str]
) -> tuple[list[bool], list[list[str]]]:
    """Whether each column is set to the right, and the rows of text under one row of headings."""
    header, body, right = _cells(frame, digits)
    headings = [" ".join(filter(None, (c[0] for c in own))) for own in zip(*header, strict=True)]
    rows = [headings, *([cell[0] for cell in row] for row in body)]
    return right, [list(map(escape, row)) for row in rows]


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
def write_table(
    frame: pd.DataFrame, path: FilePath, *, digits: Digits = 3, caption: str = "", note: str = ""
) -> None:
    """Save a table as Word (.docx), Excel (.xlsx), Markdown (.md), LaTeX (.tex) or CSV (.csv).

    Labels stay text in each: markup is escaped, no cell of a workbook is a formula, and in CSV an
    apostrophe goes before text that a spreadsheet would run. The file is written whole, or not at
    all.

    Parameters
    ----------
    frame : DataFrame
        Such as a fit's `table()` or `tidy()`, or a cohort's `baseline_table()`.
    path : path
        Its suffix chooses the format.
    digits : int or mapping
        Decimals for all columns, or by column. CSV and Excel keep every digit.
    caption, note : str
        Text above and below the table. CSV has no place for them.
    """
    if not isinstance(frame, pd.DataFrame):
        raise OptionError(
            f"write_table takes a DataFrame, not {type(frame).__name__}: pass a fit's table() or "
            "tidy(), a cohort's baseline_table(), or one of a summary's tables."
        )
    as_path(path)
    suffix, caption, note = Path(path).suffix.lower(), _text(caption), _text(note)
    if suffix in (".docx", ".xlsx"):
        write = office.word_table if suffix == ".docx" else office.excel_table
        content = write(*_cells(frame, digits), caption, note)
    elif suffix == ".csv":
        if caption or note:
            raise OptionError("A CSV file has no place for a caption or a note. Write .xlsx.")
        # Without a byte-order mark, Excel misreads all but ASCII.
        content = csv_table(frame).encode("utf-8-sig")
    elif suffix == ".md":
        parts = (
            escape_markdown(caption),
            markdown_table(frame, digits=digits),
            escape_markdown(note),
        )
        content = ("\n\n".join(filter(None, parts)) + "\n").encode("utf-8")
    elif suffix == ".tex":
        lines = [latex_table(frame, digits=digits)]
        lines += [rf"\par\smallskip{{\footnotesize {escape_latex(note)}}}"] if note else []
        if caption:
            opening = r"\begin{table}", r"\centering", rf"\caption{{{escape_latex(caption)}}}"
            lines = [*opening, *lines, r"\end{table}"]
        content = ("\n".join(lines) + "\n").encode("utf-8")
    else:
        formats = [".docx", ".xlsx", ".md", ".tex", ".csv"]
        raise OptionError(f"Cannot write {suffix!r} tables. {choices(suffix, formats)}")
    write_whole(path, content)
