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
    event_after: str | None = None

    @property
    def subject_times(self) -> tuple[str | None, str | None, str | None]:
        """The subject columns that hold times."""
        return self.event_after, self.entry, self.exit


def identify(
    visits: pd.DataFrame | None, subjects: pd.DataFrame | None, id: str | None
) -> tuple[pd.DataFrame | None, pd.DataFrame | None, str]:
    """Both tables with the ids in a column, and that column's name."""
    if visits is None and subjects is None:
        raise DataError("A cohort needs a visit table, a subject table or both.")
    visits, subjects = tables.as_pandas(visits), tables.as_pandas(subjects)
    lone_table = visits is None and isinstance(subjects, pd.DataFrame)
    if id is None and lone_table and subjects is not None and "id" not in subjects.columns:
        id = str(subjects.index.name or "id")
        subjects = subjects if subjects.index.name else subjects.assign(id=subjects.index)
    id = id or "id"
    if subjects is not None:
        subjects = tables.with_id_column(subjects, id, "subject")
    if visits is not None:
        visits = tables.with_id_column(visits, id, "visit")
        if len(visits) == 0:
            raise DataError("The visit table has no rows.")
    return visits, subjects, id


def find_roles(
    visits: pd.DataFrame | None,
    subjects: pd.DataFrame | None,
    id: str,
    named: Mapping[str, str | None],
    causes: Mapping[str, Any] | None,
) -> Roles:
    """The column for each role: the one named, or else a free one that is called after the role."""
    if visits is None and named["time"] is not None:
        raise DataError("time= names the visit times; the end of follow-up is named with exit=.")
    found: dict[str, str | None] = {}
    for role, name in named.items():
        # A column called "weight" is as likely to be a body's.
        unclaimed = name is None and (role == "weight" or role in (id, *named.values()))
        searched = (visits,) if role == "time" else (visits, subjects)
        found[role] = None if unclaimed else tables.find_column(name, role, *searched)
    roles = Roles(id, **found)
    if visits is not None and roles.time in (None, *roles.subject_times):
        raise DataError(
            "A visit table needs its own column of visit times, named with time=. A table with "
            "one row for each subject is passed as subjects=."
        )
    needs_event = causes or roles.event_after
    if (roles.exit is None) != (roles.event is None) or (needs_event and roles.event is None):
        raise DataError("Follow-up needs both an exit= column and an event= column.")
    return roles
