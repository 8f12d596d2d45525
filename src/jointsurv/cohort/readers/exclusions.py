"""A cohort read from files, which remembers who was left out and why."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.readers.clean import as_list, as_text
from jointsurv.errors import DataError, listing


class FileCohort(Cohort):
    """The `Cohort` that a reader returns. Its `summary` includes the record of the reading.

    Attributes
    ----------
    exclusions : DataFrame
        A row for each step of the reading: the subjects and visits that it left out, and those
        that remained.
    left_out : Series
        By id, the step at which each missing subject was left out.
    notes : tuple of str
        What was done to any value, in counts and without ids.
    """

    exclusions: pd.DataFrame
    left_out: pd.Series
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        lost = (
            f"; {len(self.left_out):,} subjects left out on reading" if len(self.left_out) else ""
        )
        return super().__repr__() + lost


class Selection:
    """Visits and subjects on their way from files to a cohort, with a record of each step."""

    def __init__(self, visits: pd.DataFrame | None, subjects: pd.DataFrame | None, id: str) -> None:
        tables = [table for table in (visits, subjects) if table is not None]
        self.notes = [note for table in tables for note in table.attrs.get("notes", ())]
        self.id = id
        self.ids = pd.Index(np.concatenate([np.asarray(table[id].unique()) for table in tables]))
        self.ids = self.ids.unique() if len(tables) > 1 else self.ids
        for table in tables:
            table.attrs = {}
        self.visits: Any = visits
        self.subjects: Any = subjects
        self._steps = {"in the file": (len(self.ids), self._n_visits)}
        self._left_out: list[pd.Series] = []

    @property
    def _n_visits(self) -> int:
        return 0 if self.visits is None else len(self.visits)

    def drop_subjects(self, reason: str, ids: Iterable[Any]) -> None:
        """Leave out these subjects, with their visits."""
        going = self.ids[self.ids.isin(ids)]
        self.ids = self.ids[~self.ids.isin(going)]
        if len(self.ids) == 0:
            raise DataError(f"Nobody is left after leaving out those with: {reason}.")
        self.visits, self.subjects = (
            None if table is None else table[~table[self.id].isin(going)]
            for table in (self.visits, self.subjects)
        )
        self._left_out += [pd.Series(reason, going)] if len(going) else []
        self._steps[reason] = (len(self.ids), self._n_visits)

    def drop_visits(self, reason: str, going: pd.Series) -> None:
        """Leave out these visits, and any subject who has no other."""
        touched = pd.Index(self.visits.loc[going, self.id].unique())
        self.visits = self.visits[~going]
        self.drop_subjects(reason, touched[~touched.isin(self.visits[self.id])])

    def exclude(self, ids: Any) -> None:
        """Leave out the subjects whom the user named."""
        named = pd.Index(as_list(ids)).astype(str)
        if len(named):
            own = self.ids.astype(str)
            if not named.isin(own).all():
                raise DataError(
                    f"exclude= lists {listing(named[~named.isin(own)])}, not in the file."
                )
            self.drop_subjects("named in exclude=", self.ids[own.isin(named)])

    def note(self, count: Any, text: str) -> None:
        """Record how many met with something, if any did."""
        if count:
            self.notes.append(f"{text}: {int(count):,}.")

    def cohort(self, **options: Any) -> FileCohort:
        """The cohort of those who remain."""
        cohort = FileCohort(self.visits, self.subjects, id=self.id, **options)
        cohort.visits, cohort.subjects = as_text(cohort.visits), as_text(cohort.subjects)
        if len(cohort.zero_weight_ids):
            self.drop_subjects("weight of zero", cohort.zero_weight_ids)
        if cohort.n_visits_dropped:
            self._steps["visit after exit"] = (len(cohort), len(cohort.visits))
        remaining = pd.DataFrame(self._steps, ["subjects", "visits"]).T.rename_axis("step")
        lost = (remaining.shift() - remaining).fillna(0).astype(int).add_suffix(" left out")
        cohort.exclusions = pd.concat([lost, remaining], axis=1)
        left_out = pd.concat(self._left_out or [pd.Series([], self.ids[:0], dtype=object)])
        cohort.left_out = left_out.rename("reason").rename_axis(self.id).sort_index()
        cohort.notes = tuple(self.notes)
        return cohort
