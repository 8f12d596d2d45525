"""A file's named columns, and what the readers of every format share."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jointsurv.errors import DataError, OptionError, choices, listing


class EmptyTableError(DataError):
    """A file has no row of data."""


@dataclass(frozen=True, eq=False)
class Sheet:
    """A file's columns: Arrow strings where it holds text, and Series where it knows the type.

    Attributes
    ----------
    usual_point : bool
        Whether this kind of file writes 1.234 for a little over one, unless it shows otherwise.
    labels : dict
        By column, the labels of its codes.
    unreadable : dict
        By column, why it cannot be read. That is an error only if the column is wanted.
    """

    names: list[str]
    columns: list[Any]
    usual_point: bool = True
    labels: Mapping[str, dict[Any, str]] = field(default_factory=dict)
    unreadable: Mapping[str, str] = field(default_factory=dict)


def typed_sheet(
    named: Iterable[tuple[Any, pd.Series]],
    labels: Mapping[str, dict[Any, str]],
    unreadable: Mapping[str, str],
) -> Sheet:
    """The sheet of a file that records its columns' types."""
    names, columns = [], []
    for name, column in named:
        column = column.reset_index(drop=True)
        kind = pd.api.types.infer_dtype(column)
        if kind == "string":
            column = pa.chunked_array([column.fillna("").to_numpy(object)], pa.string())
        elif kind == "categorical":
            column = column.cat.as_ordered()  # so that its first level stays the reference
        elif isinstance(column.dtype, pd.DatetimeTZDtype):
            column = column.dt.tz_convert(None)
        elif kind in ("date", "datetime"):
            # Microseconds reach the year 9999, and nanoseconds do not.
            column = pd.Series(np.array(column.where(column.notna(), None), "datetime64[us]"))
        elif column.dtype == object and kind in ("integer", "floating", "decimal", "empty"):
            column = column.astype(float)
        names.append(str(name))
        columns.append(column)
    return Sheet(names, columns, labels=labels, unreadable=unreadable)


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """A column name without its letter case, spaces, dots, dashes and underscores."""
    return re.sub(r"[\s._-]", "", name).casefold()


def header_rank(row: Iterable[Any], expected: Collection[str]) -> tuple[int, int]:
    """How many of the expected names a row has, and then how many of its cells are words."""
    names = [plain_name(str(cell)) for cell in row]
    found = len(set(names) & set(map(plain_name, expected)))
    words = [name[:1].isalpha() for name in names]
    # R and pandas leave the corner above their row labels empty.
    has_corner = len(names) > 1 and not names[0] and all(words[1:])
    return found, sum(words) + has_corner


def check_sheet(sheet: str | None, names: Sequence[str]) -> None:
    """Raise `OptionError` if a table was named that the file does not have."""
    if sheet is not None and sheet not in names:
        raise OptionError(f"There is no sheet {sheet!r}. {choices(sheet, names)}")


def only_fitting(found: Mapping[str, int], kind: str) -> str:
    """Of a file's tables, the one in which most of the expected names were `found`."""
    fitting = [name for name, count in found.items() if count == max(found.values())]
    if len(fitting) > 1:
        raise DataError(f"{kind} {listing(fitting)} could each be the table. Name one with sheet=.")
    return fitting[0]


def wrong_encoding(encoding: str | None) -> DataError:
    """The error for a typed file whose text cannot be decoded."""
    tried = repr(encoding) if encoding else "that the file states or implies"
    return DataError(
        f"The text is not in the encoding {tried}. Give encoding=, such as 'cp1252' (Western "
        "Windows) or 'utf-8'."
    )
