"""Joining a visit table to a subject table by id, and the checks that this needs."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.errors import DataError, choices, listing
from jointsurv.numerics import Array


def as_pandas(table: Any) -> Any:
    """A polars frame or an Arrow table as a pandas frame, and anything else as it is."""
    is_foreign = not isinstance(table, pd.DataFrame) and hasattr(table, "to_pandas")
    return table.to_pandas() if is_foreign else table


def find_column(name: str | None, role: str, *tables: pd.DataFrame | None) -> str | None:
    """The column that plays `role`: the one named, or else one called after the role."""
    columns = [column for table in tables if table is not None for column in table.columns]
    if name is None:
        return role if role in columns else None
    if name not in columns:
        raise DataError(f"{role}={name!r} is not a column. {choices(name, columns)}")
    return name


def with_id_column(table: pd.DataFrame, id_name: str, kind: str) -> pd.DataFrame:
    """The table with its ids in a column, wherever they were, and none of them missing."""
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"The {kind} table must be a DataFrame, not {type(table).__name__}.")
    if table.columns.has_duplicates:
        repeated = listing(table.columns[table.columns.duplicated()])
        raise DataError(f"The {kind} table has more than one column called {repeated}.")
    if len(table) == 0 and kind == "subject":
        raise DataError("The subject table has no rows.")
    if id_name not in table.columns:
        if id_name not in table.index.names:
            raise DataError(
                f"The {kind} table has no column {id_name!r}; name its id column with id=. "
                + choices(id_name, table.columns)
            )
        table = table.reset_index(id_name)
    missing = table[id_name].isna().to_numpy()
    if missing.any():
        rows = listing(table.index[missing])
        raise DataError(f"Column {id_name!r} of the {kind} table is missing in rows {rows}.")
    return table


def sorted_ids(values: pd.Series) -> pd.Index:
    """The distinct ids, in order."""
    ids = pd.Index(np.asarray(values.unique()), name=values.name)
    try:
        return ids.sort_values()
    except TypeError:
        kinds = listing(type(value).__name__ for value in ids)
        raise DataError(
            f"Column {values.name!r} mixes ids of types {kinds}. Convert it with astype(str)."
        ) from None


def index_subjects(subjects: pd.DataFrame, id_name: str) -> pd.DataFrame:
    """The subject table indexed by id, in id order."""
    given = subjects[id_name]
    if given.duplicated().any():
        raise DataError(
            f"The subject table has more than one row for ids {listing(given[given.duplicated()])}."
            " If it has a row for each visit, pass it as visits."
        )
    ids = sorted_ids(given)
    return subjects.drop(columns=id_name).iloc[rows_of_ids(given, ids)].set_axis(ids)


def rows_of_ids(column: pd.Series, ids: pd.Index) -> Array:
    """The position of each of `ids` in a column that has it once."""
    return pd.Index(np.asarray(column)).get_indexer(ids)


def match_visits(visit_ids: pd.Series, ids: pd.Index) -> Array:
    """The position in `ids` of each visit's subject; every id must be in both."""
    given = np.asarray(visit_ids)
    position = ids.get_indexer(given)
    if (position < 0).any():
        strangers = pd.unique(given[position < 0])
        if pd.Index(strangers).astype(str).isin(ids.astype(str)).any():
            raise DataError(
                f"Ids {listing(strangers)} are {type(strangers[0]).__name__} in the visit table "
                f"and {type(ids[0]).__name__} in the subject table. Give column "
                f"{visit_ids.name!r} one type in both."
            )
        raise DataError(f"Ids {listing(strangers)} are in the visit table but have no subject row.")
    unvisited = np.bincount(position, minlength=len(ids)) == 0
    if unvisited.any():
        raise DataError(
            f"Ids {listing(ids[unvisited])} are in the subject table but have no visit. Drop them,"
            " or keep them by adding a visit whose markers are missing."
        )
    return position


def differs(left: pd.Series, right: pd.Series) -> Array:
    """Where two equally long columns disagree; two missing values agree."""
    if left.dtype.kind in "fiub" and isinstance(left.dtype, np.dtype) and left.dtype == right.dtype:
        first, second = left.to_numpy(), right.to_numpy()
        return (first != second) & ((first == first) | (second == second))
    codes = pd.factorize(pd.concat([left, right], ignore_index=True))[0]
    return codes[: len(left)] != codes[len(left) :]


def first_rows(position: Array) -> Array:
    """The first visit of each subject, given that every subject has one."""
    first = np.empty(position.max() + 1, dtype=np.intp)
    first[position[::-1]] = np.arange(len(position))[::-1]
    return first


def add_constant_columns(
    visits: pd.DataFrame,
    subjects: pd.DataFrame,
    position: Array,
    *,
    skip: set[str],
    required: set[str],
) -> pd.DataFrame:
    """The subject table with every visit column that never changes within a subject."""
    first = first_rows(position)
    constant = []
    for name in visits.columns:
        if name in skip:
            continue
        shared = name in subjects.columns
        expected = subjects[name].iloc[position] if shared else visits[name].iloc[first[position]]
        varies = differs(visits[name], expected)
        if not varies.any():
            constant += [] if shared else [name]
        elif shared or name in required:
            ids = listing(subjects.index[position[varies]])
            advice = " If the two tables mean different things by it, rename one." if shared else ""
            raise DataError(
                f"Column {name!r} should have one value for each subject, but has several for ids "
                f"{ids}.{advice}"
            )
    return pd.concat([subjects, visits[constant].iloc[first].set_axis(subjects.index)], axis=1)


def as_numbers(column: pd.Series, ids: pd.Index | pd.Series) -> Array:
    """A column as floats, with NaN where it is missing; text is an error."""
    if column.dtype.kind not in "fiub":
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        text = (numbers.isna() & column.notna()).to_numpy()
        if text.any():
            raise DataError(
                f"Column {column.name!r} should hold numbers, but has {listing(column[text])} for "
                f"ids {listing(np.asarray(ids)[text])}."
            )
        column = numbers
    return column.to_numpy(dtype=float, na_value=np.nan)


def as_weights(column: pd.Series) -> Array:
    """A column by id as sampling weights: none negative, and not all zero."""
    weights = as_numbers(column, column.index)
    require_finite(weights, str(column.name), column.index)
    if (weights < 0).any():
        ids = listing(column.index[weights < 0])
        raise DataError(
            f"Weights ({column.name!r}) must be positive or zero, and are not for {ids}."
        )
    if not weights.any():
        raise DataError(f"Every weight ({column.name!r}) is zero.")
    return weights


def require_finite(values: Array, name: str, ids: pd.Index | pd.Series) -> None:
    """Raise `DataError` where `values` is missing or infinite."""
    bad = ~np.isfinite(values)
    if bad.any():
        raise DataError(
            f"Column {name!r} is missing or infinite for ids {listing(np.asarray(ids)[bad])}."
        )
