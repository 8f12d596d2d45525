"""From a file to named columns. What the text in them means is left to `cells`."""

import csv
import io
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jointsurv.errors import DataError, OptionError, choices, listing

TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat", ".gz", ".bz2")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
STATISTICAL = {
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
    ".sav": "sav",
    ".zsav": "sav",
}
SUFFIXES = (*TEXT, *WORKBOOKS, *PARQUET, *STATISTICAL)
SEPARATORS = ",;\t|"
HEADER_WITHIN = 100


@dataclass(frozen=True, eq=False)
class Sheet:
    """A file's columns: Arrow strings where it holds text, and Series where it knows the type.

    Attributes
    ----------
    usual_point : bool
        Whether this kind of file writes 1.234 for a little over one, unless it shows otherwise.
    labels : dict
        By column, the value labels of a Stata or SPSS file.
    """

    names: list[str]
    columns: list[Any]
    usual_point: bool = True
    labels: dict[str, dict[Any, str]] = field(default_factory=dict)


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """A column name without its letter case, spaces, dots, dashes and underscores."""
    return re.sub(r"[\s._-]", "", name).casefold()


def open_sheet(
    path: Path, expected: Collection[str], *, sheet: str | None, encoding: str, decimal: str | None
) -> Sheet:
    """Read a file by its suffix. The header is the row that has most of the `expected` names."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise DataError("There is no such file.")
    if suffix not in SUFFIXES:
        raise DataError(f"Files ending in {suffix!r} cannot be read. {choices(suffix, SUFFIXES)}")
    if suffix in TEXT:
        return _delimited(path, expected, encoding)
    if suffix in WORKBOOKS:
        return _workbook(path, expected, sheet, decimal or ".")
    return _parquet(path) if suffix in PARQUET else _statistical(path, STATISTICAL[suffix])


def _header_rank(row: Iterable[Any], expected: Collection[str]) -> tuple[int, int]:
    """How many of the expected names a row has, and then how many of its cells are words."""
    names = [plain_name(str(cell)) for cell in row]
    found = len(set(names) & set(map(plain_name, expected)))
    words = [name[:1].isalpha() for name in names]
    # R and pandas leave the corner above their row labels empty.
    has_corner = len(names) > 1 and not names[0] and all(words[1:])
    return found, sum(words) + has_corner


def _delimited(path: Path, expected: Collection[str], encoding: str) -> Sheet:
    from pyarrow import csv as arrow_csv

    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding) as file:
            head = list(islice(file, HEADER_WITHIN))
            # In pieces, which stay in the processor's cache.
            body = [piece.encode() for piece in iter(partial(file.read, 1 << 16), "")]
    except UnicodeError as error:
        raise DataError(
            f"The text is not in the encoding {encoding!r}. Save it as UTF-8, or give encoding=, "
            "such as 'cp1252' (Excel's CSV on Windows) or 'utf-16' (its Unicode text)."
        ) from error
    except (OSError, LookupError) as error:
        raise DataError(f"It cannot be read as text: {error}") from error
    if not any(line.strip() for line in head):
        raise DataError("The file is empty.")
    try:
        candidates = [
            (number, separator, next(csv.reader([line], delimiter=separator), []))
            for number, line in enumerate(head)
            for separator in SEPARATORS
        ]
    except csv.Error as error:
        raise DataError(f"It is not a table of separated values: {error}.") from error
    header, separator, names = max(candidates, key=lambda c: _header_rank(c[2], expected))
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f" \t{separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    places = [str(place) for place in range(len(names))]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(b"".join([*map(str.encode, head[header + 1 :]), *body, b"\n"])),
            arrow_csv.ReadOptions(column_names=places, use_threads=False, block_size=1 << 22),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise DataError(f"It is not a table of separated values: {error}") from error
        raise DataError(
            f"The header has {len(names)} fields separated by {separator!r}, but the row "
            f"{ragged[0].text[:80]!r} has {ragged[0].actual_columns}. Remove notes below the "
            "table, and put quotes round a value that holds the separator."
        ) from error
    last = table.columns[-1][-1].as_py() if len(table) else ""
    # An unclosed quote in the last column takes in the rest of the file, and the row still fits.
    if last.endswith("\n"):
        raise DataError(f"The quote that opens {last.splitlines()[0][:40]!r} is never closed.")
    return Sheet(names, table.columns, usual_point=separator == ",")


def _workbook(path: Path, expected: Collection[str], sheet: str | None, decimal: str) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise OptionError(
                    f"There is no sheet {sheet!r}. {choices(sheet, book.sheet_names)}"
                )
            names = book.sheet_names if sheet is None else [sheet]
            opened = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            sheets = {name: own.to_python(preserve_errors=True) for name, own in opened.items()}
    except CalamineError as error:
        raise DataError(f"It cannot be read as a workbook: {error}") from error
    ranks = {
        name: [_header_rank(row, expected) for row in rows[:HEADER_WITHIN]]
        for name, rows in sheets.items()
        if rows
    }
    if not ranks:
        raise DataError("The workbook is empty.")
    most = max(max(rank)[0] for rank in ranks.values())
    fitting = [name for name, rank in ranks.items() if max(rank)[0] == most]
    if len(fitting) > 1:
        raise DataError(f"Sheets {listing(fitting)} could each be the table. Name one with sheet=.")
    rank = ranks[fitting[0]]
    rows = sheets[fitting[0]][rank.index(max(rank)) :]

    # One column may mix numbers, dates and text, so every cell is written out and read as text.
    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        return cell.value if isinstance(cell, CellError) else str(cell)

    columns = [list(map(text, column)) for column in zip(*rows, strict=True)]
    return Sheet(
        [column[0] for column in columns],
        [pa.chunked_array([column[1:]], pa.string()) for column in columns],
    )


def _parquet(path: Path) -> Sheet:
    try:
        frame = pd.read_parquet(path)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"It cannot be read as Parquet: {error}") from error
    return _typed(frame.reset_index() if any(frame.index.names) else frame, {})


def _statistical(path: Path, kind: str) -> Sheet:
    import pyreadstat

    try:
        frame, meta = getattr(pyreadstat, f"read_{kind}")(path, dates_as_pandas_datetime=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise DataError(f"It cannot be read as a {path.suffix} file: {error}") from error
    return _typed(frame, meta.variable_value_labels)


def _typed(frame: pd.DataFrame, labels: dict[str, dict[Any, str]]) -> Sheet:
    columns = []
    for _, column in frame.reset_index(drop=True).items():
        kind = pd.api.types.infer_dtype(column)
        if kind == "string":
            column = pa.chunked_array([column.fillna("").to_numpy(object)], pa.string())
        elif kind == "categorical":
            column = column.cat.as_ordered()  # so that its first level stays the reference
        elif kind in ("date", "datetime"):
            column = pd.to_datetime(column)
        elif column.dtype == object and kind in ("integer", "floating", "decimal", "empty"):
            column = column.astype(float)
        columns.append(column)
    return Sheet(list(map(str, frame.columns)), columns, labels=labels)
