"""Which column of a cohort's tables plays which role."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jointsurv.cohort import tables
from jointsurv.errors import DataError


@dataclass(frozen=True)
class Roles:
    """The name of the column that plays each role, or None."""

    id: str
    time: str | None
    exit: str | None
    event: str | None
    entry: str | None
    weight: str | None


def identify(
    visits: pd.DataFrame | None, subjects: pd.DataFrame | None, id: str | None
) -> tuple[pd.DataFrame | None, pd.DataFrame | None, str]:
    """Both tables with the ids in a column, and that column's name."""
    if visits is None and subjects is None:
        raise DataError("A cohort needs a visit table, a subject table or both.")
    lone_table = visits is None and isinstance(subjects, pd.DataFrame)
    if id is None and lone_table and subjects is not None and "id" not in subjects.columns:
        id = str(subjects.index.name or "id")
        subjects = subjects.rename_axis(id)
    id = id or "id"
    if subjects is not None:
        subjects = tables.with_id_column(subjects, id, "subject")
    if visits is not None:
        visits = tables.with_id_column(visits, id, "visit")
        if len(visits) == 0:
            raise DataError("The visit table has no rows.")
    return visits, subjects, id


def check_roles(
    roles: Roles, visits: pd.DataFrame | None, time: str | None, causes: Mapping[str, Any] | None
) -> None:
    """Raise `DataError` unless the roles that were found make sense together."""
    if visits is not None and (roles.time is None or roles.time == roles.exit):
        raise DataError(
            "A visit table needs its own column of visit times, named with time=. A table with "
            "one row for each subject is passed as subjects=."
        )
    if visits is None and time is not None:
        raise DataError("time= names the visit times; the end of follow-up is named with exit=.")
    if (roles.exit is None) != (roles.event is None) or (causes and roles.event is None):
        raise DataError("Follow-up needs both an exit= column and an event= column.")
