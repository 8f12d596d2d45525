"""Matching a user's Series to subjects or visits, never taking row numbers for ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.errors import DataError, listing


@dataclass(frozen=True, eq=False)
class RowLabels:
    """How the row labels of the tables that a cohort was built from relate to its own.

    Attributes
    ----------
    ids : Index
        All the ids in the tables.
    subject_rows : Index or None
        The label of each one's row in the subject table, if there was one.
    visits_as_given : bool
        Whether each visit still has the label that it came with.
    """

    ids: pd.Index
    subject_rows: pd.Index | None
    visits_as_given: bool


def align_subjects(values: Any, ids: pd.Index, labels: RowLabels, what: str) -> pd.Series:
    """`values` as a Series indexed by `ids`; see `Cohort.by_subject`."""
    if isinstance(values, Mapping):
        values = pd.Series(values).rename_axis(ids.name)
    if not isinstance(values, pd.Series):
        if getattr(values, "ndim", 1) > 1:
            raise DataError(f"{what} must be one column, with a value for each subject.")
        column = pd.Series(values)
        if pd.api.types.is_list_like(values) and len(column) != len(ids):
            raise DataError(
                f"{what} has {len(column):,} values for {len(ids):,} subjects. Give one for each "
                "of cohort.ids, or a Series by id."
            )
        return column.set_axis(ids) if len(column) == len(ids) else pd.Series(values, index=ids)
    index = values.index
    if index.name == ids.name and index.equals(ids):
        return values
    advice = f"Index it by id, as in table.set_index({ids.name!r})[column]"
    if index.name != ids.name and _may_be_row_numbers(index, labels):
        raise DataError(
            f"{what} is indexed by {listing(index[:4])}, ..., which may be row numbers and not "
            f"ids. {advice}; or, if these are ids, say so with .rename_axis({ids.name!r})."
        )
    if index.has_duplicates:
        repeated = listing(index[index.duplicated()])
        raise DataError(f"{what} has more than one value for ids {repeated}.")
    if len(index) and (index.nlevels > 1 or not ids.isin(index).any()):
        raise DataError(
            f"{what} has no value for ids {listing(ids, most=4)}: its index holds "
            f"{listing(index[:4])}, .... {advice}."
        )
    return values.reindex(ids)


def _may_be_row_numbers(index: pd.Index, labels: RowLabels) -> bool:
    """Whether numbers that are not named as ids could match the ids by coincidence."""
    if index.dtype.kind not in "iu" or len(index) == 0:
        return False
    ids, rows = labels.ids, labels.subject_rows
    if not index.isin(ids).all():
        return True
    if rows is not None and rows.nlevels == 1 and rows.isin(ids).all():
        return not rows.equals(ids)
    # Only the full set of ids is no coincidence, unless it starts at zero as row numbers do.
    return not ids.isin(index).all() or index.min() == 0


def align_visits(values: Any, indexes: tuple[pd.Index, ...], labels: RowLabels, what: str) -> Any:
    """`values` for the visits, unless their labels may be those of the rows before sorting.

    `indexes` are those of the cohort's visit table; a Series computed from it shares its index.
    """
    count = len(indexes[0])
    if not isinstance(values, pd.Series):
        if np.ndim(values) and len(values) != count:
            raise DataError(f"{what} has {len(values):,} values for {count:,} visits.")
        return values
    if any(values.index.is_(own) for own in indexes):
        return values
    index = values.index
    if (
        labels.visits_as_given
        and index.name is None
        and index.is_unique
        and index.isin(indexes[0]).all()
    ):
        return values
    raise DataError(
        f"{what} is a Series whose row numbers may not be those of cohort.visits, which is sorted "
        "by id and time. Compute it from cohort.visits; or, if it is in that order, pass "
        ".to_numpy()."
    )
