"""Ids in files, which spreadsheets round, shorten and respell."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jointsurv.errors import DataError, listing


def check_ids(ids: pd.Series, name: str) -> None:
    """Raise `DataError` for an id that is missing, rounded, or the label of a total."""
    distinct = pa.array(ids.cat.categories, pa.string())
    for pattern, fault in (
        (r"^\d([.,]\d+)?E\+\d+$", "which a spreadsheet has rounded. Export the ids as text"),
        (r"(?i)^((grand )?totals?|sum|mean|average):?$", "a row of totals. Remove that row"),
    ):
        found = distinct.filter(pc.match_substring_regex(distinct, pattern))
        if len(found):
            raise DataError(f"Column {name!r} has {listing(found.to_pylist(), 3)}, {fault}.")
    if ids.isna().any():
        rows = listing(np.flatnonzero(ids.isna()) + 1)
        raise DataError(
            f"Column {name!r} is missing in rows {rows} below the header. Every row needs its id: "
            "remove a row of units or notes, and fill in merged cells."
        )


def require_one_spelling(ids: pd.Index, known: pd.Index, where: str, known_where: str) -> None:
    """Raise `DataError` for ids that are not `known` only for their zeros, case or ".0"."""
    strangers = ids.difference(known)
    if len(strangers):
        own, other = (
            each.astype(str).str.lstrip("0").str.removesuffix(".0").str.casefold()
            for each in (strangers, known)
        )
        if own.isin(other).any():
            raise DataError(
                f"Ids {listing(strangers[own.isin(other)], 3)} in {where} are "
                f"{listing(known[other.isin(own)], 3)} in {known_where}. Write them alike: a "
                "spreadsheet drops leading zeros unless the column is text."
            )


def settle_ids(tables: Sequence[pd.DataFrame], id: str) -> None:
    """Turn the ids of all the tables into integers, if every one of them is plainly an integer."""
    distinct = [pa.array(table[id].cat.categories, pa.string()) for table in tables]
    whole = r"^(0|-?[1-9]\d{0,17})(\.0)?$"
    if all(pc.all(pc.match_substring_regex(ids, whole)).as_py() for ids in distinct):
        for table, ids in zip(tables, distinct, strict=True):
            numbers = pc.replace_substring(ids, ".0", "").cast(pa.int64()).to_numpy()
            table[id] = numbers[table[id].cat.codes]
