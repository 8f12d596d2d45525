"""`read_table`: one file, as people save it, to a data frame of checked types."""

import codecs
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jointsurv.cohort.readers.cells import Cells, Conventions, decimal_mark, whole_if_possible
from jointsurv.cohort.readers.dates import without_placeholders
from jointsurv.cohort.readers.files import open_sheet
from jointsurv.cohort.readers.ids import check_ids, settle_ids
from jointsurv.cohort.readers.sheets import EmptyTableError, Sheet, plain_name
from jointsurv.errors import (
    DataError,
    OptionError,
    UnknownOptionError,
    check_option,
    choices,
    listing,
    plain,
)

FilePath: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]


def as_list(values: Any) -> list[Any]:
    """One value, several or None, as a list."""
    if values is None:
        return []
    return list(values) if pd.api.types.is_list_like(values) else [values]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """What a file cannot say for itself. `read_table` describes each."""

    columns: Names | None = None
    text: Names = ()
    missing: Any = ()
    beyond_limit: str = "error"
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    value_labels: bool = True

    @classmethod
    def of(cls, options: Mapping[str, Any], reader: Callable[..., Any]) -> "FileOptions":
        """The checked options among the keywords that `reader` did not take for itself."""
        for name in options.keys() - cls.__annotations__:
            own = [name for name in signature(reader).parameters if name != "options"]
            valid = choices(name, [*own, *cls.__annotations__])
            raise UnknownOptionError(f"There is no option {name}=. {valid}")
        chosen = cls(**{name: plain(value) for name, value in options.items()})
        check_option("beyond_limit", chosen.beyond_limit, ("error", "limit", "missing"))
        check_option("decimal", chosen.decimal, (None, ".", ","))
        try:
            codecs.lookup(chosen.encoding or "utf-8")
        except LookupError:
            raise OptionError(
                f"encoding={chosen.encoding!r} is not an encoding, as 'cp1252' and 'utf-16' are."
            ) from None
        return chosen


def read_table(path: FilePath, *, id: str | None = None, **options: Any) -> pd.DataFrame:
    """Read one table, with every column as numbers, dates, truth values or text.

    The separator, the decimal mark, the header's row and the spelling of dates are worked out
    from the file. Where it allows two readings, the error names the option that settles it.
    Empty cells, "NA", "N/A", "NaN", "NULL", "#N/A" and "." are missing. So, with a warning, is a
    placeholder date such as 9999-12-31, or 1900-01-01 if no other date is within 20 years of it.

    A Stata, SAS or SPSS date is a date under any display format, and a clock time is a duration.
    An R factor keeps the order of its levels.

    Parameters
    ----------
    path : path
        Separated text (.csv, .tsv, .txt, also gzipped), a workbook (.xlsx, .xls, .ods), Parquet,
        Stata (.dta), SAS (.sas7bdat, .xpt), SPSS (.sav) or R (.rds, .RData).
    id : str, optional
        The column of ids. They become integers only if that loses nothing, so "007" stays text.

    Other Parameters
    ----------------
    columns : list of str
        Read only these columns and the id. Like every name given, they are found whatever the
        file's letter case and spacing, and take the spelling given here.
    text : list of str
        Columns to keep as text.
    missing : list
        More words, numbers or dates that mean "not recorded", such as "refused" or -99, in any
        column but the id.
    beyond_limit : {"error", "limit", "missing"}
        What a value such as "<200" becomes. A new column, `name_limit`, is -1 where the value
        was below its limit, 1 where above and otherwise 0. A mixed model treats a value that is
        so marked as censored at its limit.
    decimal : {".", ","}
    date_format : str
        As in `strftime`, such as "%d/%m/%Y". Year-month-day is understood as well.
    encoding : str
        By default UTF-8 for a text file, with or without a byte-order mark, and what a Stata, SAS,
        SPSS or R file states.
    sheet : str
        A workbook's sheet, or the name of a data frame in an R file. By default the one whose
        header has the names given.
    value_labels : bool
        Replace the codes of a Stata or SPSS column by their labels, if every code has one.

    Returns
    -------
    DataFrame
    """
    chosen = FileOptions.of(options, read_table)
    table = load(path, chosen, id=id)
    require_columns([table], [*as_list(id), *as_list(chosen.columns), *as_list(chosen.text)])
    if id:
        settle_ids([table], id)
    for name, count in table.attrs["placeholders"].items():
        warnings.warn(_placeholder_note(name, count), stacklevel=2)
    return as_text(table)


def load(
    path: FilePath,
    options: FileOptions,
    *,
    id: str | None,
    named: Collection[str] = (),
    coded: Collection[str] = (),
    prepare: Callable[[str, Any], Any] = lambda name, column: column,
) -> pd.DataFrame:
    """A file's table, with its text and its ids as categories, which are quicker to check.

    `named` columns take that spelling if the file has them, and `coded` ones keep their codes.
    `prepare` may change each column of the `Sheet` before it is read. The frame's `attrs` hold
    the file's name, notes on what was done to its values, and counts of placeholder dates.
    """
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected a file's path, not {type(path).__name__}. Cohort takes tables.")
    file = Path(path).expanduser()
    wanted = [*as_list(id), *named, *as_list(options.columns)]
    expected = list(dict.fromkeys([*wanted, *as_list(options.text)]))
    try:
        sheet = open_sheet(
            file, expected, sheet=options.sheet, encoding=options.encoding, decimal=options.decimal
        )
        names = _names(sheet, expected)
        marks = [f"{name}_limit" for name in wanted]
        places = [
            k for k, name in enumerate(names) if options.columns is None or name in wanted + marks
        ]
        if not np.any(_filled_rows(sheet.columns)):
            raise EmptyTableError("There is no row below the header.")
        if not places:
            raise DataError(f"It has no column {wanted[0]!r}. {choices(wanted[0], names)}")
        for place in places:
            if reason := sheet.unreadable.get(sheet.names[place]):
                raise DataError(
                    f"Column {names[place]!r} {reason}. List the columns that you need in columns=."
                )
            sheet.columns[place] = prepare(names[place], sheet.columns[place])
        table = _interpret(sheet, names, places, id, coded, options)
    except DataError as error:
        raise type(error)(f"{file}: {error}") from error.__cause__
    table.attrs |= {"file": str(file), "header": names}
    return table


def _names(sheet: Sheet, expected: Sequence[str]) -> list[str]:
    """The header, tidied, and spelt as `expected` where it has those names."""
    header = [normalize("NFC", " ".join(name.split()).strip('"')) for name in sheet.names]
    respelt: dict[str, str] = {}
    for name in (name for name in expected if name not in header):
        alike = [
            own for own in header if plain_name(own) == plain_name(name) and own not in expected
        ]
        if len(alike) > 1:
            raise DataError(f"{name!r} could be any of the columns {listing(alike)}.")
        respelt |= dict.fromkeys(alike, name)
    # Someone who asks for `visit_date` from a header of "Visit Date" means the rest likewise.
    lowered = [old for old, new in respelt.items() if new == new.lower() and old != old.lower()]
    lower = len(lowered) == len(respelt) > 1 and not set(expected) & set(header)
    joined = [old for old, new in respelt.items() if " " in old and "_" in new]
    lower_words = bool(set(joined) & set(lowered))

    def follow(name: str) -> str:
        name = name.lower() if lower or (lower_words and " " in name) else name
        return name.replace(" ", "_") if joined else name

    return [name if name in expected else respelt.get(name) or follow(name) for name in header]


def _interpret(
    sheet: Sheet,
    names: list[str],
    places: list[int],
    id: str | None,
    coded: Collection[str],
    options: FileOptions,
) -> pd.DataFrame:
    missing, text = as_list(options.missing), as_list(options.text)
    notes: list[str] = []
    filled = _filled_rows(sheet.columns)
    columns: dict[str, Any] = {}
    for place in places:
        name, column = names[place], sheet.columns[place]
        if not name and not _filled_rows([column]).any():
            continue
        name = name or f"column_{place + 1}"
        if name in columns:
            raise DataError(f"More than one column is called {name!r}. Rename one.")
        if isinstance(column, pd.Series):
            column = column[filled].reset_index(drop=True)
            column = column if name == id else _without_codes(column, missing)
            labels = sheet.labels.get(sheet.names[place], {})
            is_code = column.dtype.kind in "fiu" and name != id
            if options.value_labels and labels and is_code and name not in coded:
                column = _labelled(column, labels, name, notes)
            if column.dtype.kind == "f":
                column = pd.Series(whole_if_possible(column.to_numpy(float, na_value=np.nan)))
            # Times and events that R made into factors are read again from their levels.
            is_factor = name in coded and isinstance(column.dtype, pd.CategoricalDtype)
            if name != id and name not in text and not is_factor:
                columns[name] = column
                continue
            column = pa.chunked_array([column.astype("string").fillna("")]).cast(pa.string())
        elif not filled.all():
            column = column.filter(filled)
        columns[name] = Cells(column, [] if name == id else list(map(str, missing)))

    for name in columns.keys() & {id, *text}:
        columns[name] = pd.Series(columns[name].categories())
    if id in columns:
        check_ids(columns[id], id)
    unread = {name: cells for name, cells in columns.items() if isinstance(cells, Cells)}
    decimal = options.decimal or decimal_mark(unread, sheet.usual_point)
    conventions = Conventions(
        decimal, options.date_format, options.beyond_limit, columns.get(id or "")
    )
    table: dict[str, Any] = {}
    placeholders = {}
    for name, column in columns.items():
        read = conventions.read(name, column) if name in unread else {name: column}
        if read[name].dtype.kind == "M":
            given = column.codes >= 0 if name in unread else column.notna()
            read[name] = read[name] if name in unread else _typed_dates(column, name)
            if count := int((given & np.isnat(read[name])).sum()):
                placeholders[name] = count
                notes.append(_placeholder_note(name, count))
        if missing and name in unread and read[name].dtype.kind in "fiM":
            read[name] = _without_codes(pd.Series(read[name]), missing)
        if (flag := f"{name}_limit") in read:
            if flag in columns:
                raise DataError(f"Column {flag!r} is in the way of the marks of {name!r}.")
            fate = "set to the limit" if options.beyond_limit == "limit" else "made missing"
            notes.append(
                f"{np.count_nonzero(read[flag]):,} values of {name} beyond an assay's limit were "
                f"{fate}; {flag} marks them."
            )
        table |= read
    frame = pd.DataFrame(table, copy=False)
    frame.attrs = {"notes": notes, "placeholders": placeholders}
    return frame


def _without_codes(column: pd.Series, missing: list[Any]) -> pd.Series:
    """A typed column without the values listed in `missing`, however those are written."""
    if not missing:
        return column
    written = pd.Series(list(map(str, missing)))
    if column.dtype.kind == "M":
        days = column.to_numpy().astype("datetime64[D]").astype(str)
        return column.mask(np.isin(days, written.str[:10].tolist()))
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        return column.cat.remove_categories(levels[levels.astype(str).isin(written)])
    if column.dtype.kind in "fiu":
        return column.mask(column.isin(pd.to_numeric(written, errors="coerce").dropna()))
    return column.mask(column.isin(missing)) if column.dtype == object else column


def _typed_dates(column: pd.Series, name: str) -> Any:
    try:
        return without_placeholders(column.to_numpy())
    except DataError as error:
        raise DataError(f"Column {name!r} {error}") from None


def _placeholder_note(name: str, count: int) -> str:
    return f"Placeholder dates in {name}, such as 9999-12-31, made missing: {count:,}."


def _filled_rows(columns: Iterable[Any]) -> Any:
    """Whether each row has anything in it."""
    filled: Any = False
    for column in columns:
        if isinstance(column, pd.Series):
            filled = filled | column.notna().to_numpy()
        else:
            filled = filled | pc.not_equal(pc.ascii_trim_whitespace(column), "").to_numpy()
        if filled.all():
            break
    return filled


def _labelled(column: pd.Series, labels: dict[Any, str], name: str, notes: list[str]) -> pd.Series:
    named = column.isin(list(labels))
    if (named | column.isna()).all():
        order = list(dict.fromkeys(labels[code] for code in sorted(column.dropna().unique())))
        return column.map(labels).astype(pd.CategoricalDtype(order, ordered=True))
    if named.any():
        meanings = listing(f"{code:g} = {labels[code]}" for code in sorted(column[named].unique()))
        notes.append(
            f"{name} is kept as numbers, though some have labels ({meanings}). List any that mean "
            "'not recorded' in missing=."
        )
    return column


def require_columns(tables: Sequence[pd.DataFrame], names: Iterable[str]) -> None:
    """Raise `DataError` for a name that none of the loaded tables has."""
    for name in names:
        if not any(name in table for table in tables):
            files = " and ".join(table.attrs["file"] for table in tables)
            known = [own for table in tables for own in table.attrs["header"]]
            raise DataError(f"There is no column {name!r} in {files}. {choices(name, known)}")


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The same frame with plain text for its unordered categories, and without its `attrs`."""
    table.attrs = {}
    for name, kind in table.dtypes.items():
        if isinstance(kind, pd.CategoricalDtype) and not kind.ordered:
            table[name] = np.asarray(table[name])
    return table
