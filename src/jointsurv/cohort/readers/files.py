"""From a file to named columns. What the text in them means is left to `cells`."""

import csv
import io
from collections.abc import Collection
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jointsurv.cohort.readers.r_files import R_FILES, r_sheet
from jointsurv.cohort.readers.sheets import (
    EmptyTableError,
    Sheet,
    check_sheet,
    header_rank,
    only_fitting,
    typed_sheet,
)
from jointsurv.cohort.readers.statistical import STATISTICAL, statistical_sheet
from jointsurv.errors import DataError, choices

TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat", ".gz", ".bz2")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
SUFFIXES = (*TEXT, *WORKBOOKS, *PARQUET, *STATISTICAL, *R_FILES)
SEPARATORS = ",;\t|"
HEADER_WITHIN = 100


def open_sheet(
    path: Path,
    expected: Collection[str],
    *,
    sheet: str | None,
    encoding: str | None,
    decimal: str | None,
) -> Sheet:
    """Read a file by its suffix. The header is the row that has most of the `expected` names."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise DataError("There is no such file.")
    if suffix not in SUFFIXES:
        raise DataError(f"Files ending in {suffix!r} cannot be read. {choices(suffix, SUFFIXES)}")
    if path.stat().st_size == 0:
        raise EmptyTableError("The file is empty.")
    if suffix in TEXT:
        return _delimited(path, expected, encoding or "utf-8-sig")
    if suffix in R_FILES:
        return r_sheet(path, expected, sheet, encoding)
    if suffix in WORKBOOKS:
        return _workbook(path, expected, sheet, decimal or ".")
    return _parquet(path) if suffix in PARQUET else statistical_sheet(path, encoding)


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
    except OSError as error:
        raise DataError(f"It cannot be read as text: {error}") from error
    if not any(line.strip() for line in head):
        raise EmptyTableError("The file is empty.")
    try:
        candidates = [
            (number, separator, next(csv.reader([line], delimiter=separator), []))
            for number, line in enumerate(head)
            for separator in SEPARATORS
        ]
    except csv.Error as error:
        raise DataError(f"It is not a table of separated values: {error}.") from error
    header, separator, names = max(candidates, key=lambda c: header_rank(c[2], expected))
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
            check_sheet(sheet, book.sheet_names)
            names = book.sheet_names if sheet is None else [sheet]
            opened = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            sheets = {name: own.to_python(preserve_errors=True) for name, own in opened.items()}
    except CalamineError as error:
        raise DataError(f"It cannot be read as a workbook: {error}") from error
    ranks = {
        name: [header_rank(row, expected) for row in rows[:HEADER_WITHIN]]
        for name, rows in sheets.items()
        if rows
    }
    if not ranks:
        raise EmptyTableError("The workbook is empty.")
    sheet = only_fitting({name: max(rank)[0] for name, rank in ranks.items()}, "Sheets")
    rows = sheets[sheet][ranks[sheet].index(max(ranks[sheet])) :]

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
    return typed_sheet((frame.reset_index() if any(frame.index.names) else frame).items(), {}, {})
