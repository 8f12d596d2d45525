"""What a cohort holds, how it is read, and the cohorts that are derived from it.

`Cohort` adds the building and the describing, which need the formulas, which need this.
"""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.cohort import tables, times
from jointsurv.cohort.alignment import RowLabels, align_subjects, align_visits
from jointsurv.cohort.roles import Roles
from jointsurv.errors import DataError, OptionError, check_option, choices, listing
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import rows_of

PER_SUBJECT = (
    "entry_time",
    "exit_time",
    "event_after_time",
    "status",
    "weights",
    "lineage",
    "origin",
)


class CohortData:
    """The tables and arrays of a `Cohort`, whose docstring describes them."""

    roles: Roles
    visits: pd.DataFrame
    subjects: pd.DataFrame
    visit_subject: Array
    visit_time: Array
    entry_time: Array
    exit_time: Array
    event_after_time: Array
    status: Array
    weights: Array
    lineage: Array
    causes: dict[str, Any]
    unit: str | None
    tolerance: float
    scale: times.Scale
    origin: Array | None
    source_ids: pd.Index | None
    zero_weight_ids: pd.Index
    n_visits_dropped: int
    _row_labels: RowLabels

    @property
    def ids(self) -> pd.Index:
        """The subjects' ids, in order."""
        return self.subjects.index

    def __len__(self) -> int:
        return len(self.subjects)

    @property
    def has_intervals(self) -> bool:
        """Whether any event is known only to lie in an interval."""
        return bool((self.event_after_time < self.exit_time).any())

    def times_of(self, name: str) -> Array:
        """A subject column of times or dates on the cohort's time axis; NaN where it is missing."""
        origin = None if name in self.roles.subject_times else self.origin
        return times.on_time_axis(self.subject_column(name), self.ids, origin, self.unit)

    def snap(self, asked: Any) -> Array:
        """Times that a user asks about, each made the cohort's own if only rounding parts them."""
        known = np.concatenate([self.entry_time, self.exit_time, self.visit_time])
        return times.snap(asked, known, self.tolerance)

    def dates_of(self, values: Array) -> pd.Series:
        """The calendar date of one time for each subject, in a cohort that was given dates."""
        if self.origin is None:
            raise DataError("This cohort's times are numbers, so they have no calendar date.")
        elapsed = pd.to_timedelta(values * times.DAYS_PER_YEAR, unit="D").round("s")
        return pd.Series(self.origin + elapsed.to_numpy(), index=self.ids)

    def subject_column(self, name: str) -> pd.Series:
        """A column that has one value for each subject, indexed by id."""
        if name in self.subjects.columns:
            return self.subjects[name]
        if name == self.roles.id:
            return self.ids.to_series()
        if name not in self.visits.columns:
            known = [*self.subjects.columns, *self.visits.columns]
            raise DataError(f"The cohort has no column {name!r}. {choices(name, known)}")
        column, position = self.visits[name], self.visit_subject
        first = np.searchsorted(position, np.arange(len(self)))
        varies = tables.differs(column, column.iloc[first[position]])
        if varies.any():
            spelt = name if str(name).isidentifier() else f"`{name}`"
            raise DataError(
                f"Column {name!r} must have one value for each subject here, but changes, or is "
                f"missing at some visits, for ids {listing(self.ids[position[varies]])}. A value "
                f"that changes enters a hazard as a marker, such as last_value({spelt!r})."
            )
        values = column.iloc[first[np.unique(position)]]
        return values.set_axis(self.ids[np.unique(position)]).reindex(self.ids)

    def by_subject(self, values: Any, what: str) -> pd.Series:
        """A user's values for the subjects, as a Series in id order; missing where none is given.

        `values` is a Series or a mapping by id, or an array in id order. A Series whose index may
        be row numbers is refused, in an error that calls it `what`.
        """
        return align_subjects(values, self.ids, self._row_labels, what)

    def beyond_limit(self, column: str) -> Array:
        """For each visit, -1 where `column` was below an assay's limit, 1 where above, else 0.

        The marks are those that a reader leaves in the column `{column}_limit`.
        """
        if column not in self.visits.columns:
            self.subject_column(column)
        name, unmarked = f"{column}_limit", np.zeros(len(self.visits), dtype=np.int8)
        if name in self.visits.columns:
            marks = self.visits[name]
        elif name in self.subjects.columns:
            marks = self.subjects[name].take(self.visit_subject)
        else:
            return unmarked
        # A column of that name with other values is the user's own, such as the limit itself.
        if marks.dtype.kind not in "fi" or not marks.dropna().isin([-1, 0, 1]).all():
            return unmarked
        return marks.fillna(0).to_numpy(dtype=np.int8)

    def require_follow_up(self) -> None:
        """Raise `DataError` unless the cohort has exits and events."""
        if not self.causes:
            raise DataError("This model needs follow-up: name the exit= and event= columns.")

    def require_exact_times(self, what: str) -> None:
        """Raise `DataError` if any event is interval-censored; `what` names the analysis."""
        if self.has_intervals:
            ids = listing(self.ids[self.event_after_time < self.exit_time], most=4)
            raise DataError(
                f"{what} needs exact event times, and the events of ids {ids} are known only to "
                f"lie between {self.roles.event_after!r} and {self.roles.exit!r}. joint_model uses "
                "such intervals as they are. Otherwise use cohort.with_exact_times(), the same as "
                "building the cohort without event_after=, which assumes that each event happened "
                "when it was found, and so dates it late; or with_exact_times(at='midpoint')."
            )

    def cause_status(self, cause: str | None) -> int:
        """The value of `status` that marks `cause`, which may be left out if there is only one."""
        self.require_follow_up()
        if cause is None and len(self.causes) > 1:
            raise OptionError(f"Say which cause to model with cause=: {listing(self.causes)}.")
        if cause is None:
            return 1
        check_option("cause", cause, list(self.causes))
        return list(self.causes).index(cause) + 1

    def outcome_order(self) -> Array:
        """The subjects' positions by status and times, which owes nothing to ids or to units.

        Random draws that pick by place in this order are the same however the data were saved.
        """
        visit_times = np.bincount(self.visit_subject, self.visit_time, len(self))
        rounded = np.round(visit_times / (self.tolerance or 1))
        return np.lexsort((rounded, self.entry_time, self.exit_time, self.status))

    def select(self, ids: Iterable[Any]) -> Self:
        """The cohort of the given ids, or of those where a boolean Series by id is true."""
        if isinstance(ids, pd.Series) and pd.api.types.infer_dtype(ids) == "boolean":
            chosen = self.by_subject(ids, "The mask given to select")
            ids = self.ids[chosen.to_numpy(dtype=object, na_value=False).astype(bool)]
        wanted = pd.Index(list(ids) if pd.api.types.is_list_like(ids) else [ids])
        if wanted.inferred_type == "boolean":
            raise DataError(
                "select takes ids, or a boolean Series by id such as cohort.subjects['age'] > 50. "
                "A bare mask does not say whose each value is."
            )
        weightless = wanted.isin(self.zero_weight_ids)
        position = self.ids.get_indexer(wanted[~weightless])
        if (position < 0).any():
            raise DataError(f"The cohort has no ids {listing(wanted[~weightless][position < 0])}.")
        if len(position) == 0:
            reason = f" Ids {listing(wanted)} have weight zero." if weightless.any() else ""
            raise DataError(f"The cohort has no ids selected.{reason}")
        position = np.unique(position)
        selected = self._take(position, self.ids[position])
        selected.zero_weight_ids = wanted[weightless].unique()
        return selected

    def resample(self, position: Array) -> Self:
        """The subjects at these positions, repeats allowed, under new ids 0, 1, 2, ..."""
        drawn = self._take(position, pd.RangeIndex(len(position), name=self.roles.id))
        drawn.source_ids, drawn.zero_weight_ids = self.ids[position], self.ids[:0]
        drawn._row_labels = RowLabels(drawn.ids, drawn.ids, visits_as_given=False)
        return drawn

    def _take(self, position: Array, ids: pd.Index) -> Self:
        counts = np.bincount(self.visit_subject, minlength=len(self))
        rows, counts = rows_of(counts, position), counts[position]
        taken = copy.copy(self)
        taken._row_labels = replace(self._row_labels, visits_as_given=False)
        taken.source_ids = None if self.source_ids is None else self.source_ids[position]
        taken.subjects = self.subjects.take(position).set_axis(ids)
        taken.visit_subject = np.repeat(np.arange(len(position)), counts)
        taken.visit_time = self.visit_time[rows]
        taken.visits = self.visits.take(rows).reset_index(drop=True)
        taken.visits[self.roles.id] = ids[taken.visit_subject]
        for name in PER_SUBJECT:
            if getattr(self, name) is not None:
                setattr(taken, name, getattr(self, name)[position])
        return taken

    def with_weights(self, weights: Array | pd.Series) -> Self:
        """The cohort under other sampling weights: a Series by id, or an array in id order.

        Subjects of weight zero leave the cohort, and are listed in `zero_weight_ids`.
        """
        weighted = copy.copy(self)
        weighted.weights = tables.as_weights(self.by_subject(weights, "weights").rename("weights"))
        if name := self.roles.weight:
            weighted.subjects = self.subjects.assign(**{name: weighted.weights})
            weighted.visits = self.visits.drop(columns=name, errors="ignore")
        if weighted.weights.all():
            return weighted
        kept = weighted.weights > 0
        weighted.zero_weight_ids = self.zero_weight_ids.append(self.ids[~kept])
        return weighted._take(np.flatnonzero(kept), self.ids[kept])

    def with_columns(
        self, *, visits: Mapping[str, Any] | None = None, subjects: Mapping[str, Any] | None = None
    ) -> Self:
        """The cohort with columns added or replaced, as `DataFrame.assign` would on each table.

        A Series for `subjects` is matched by id. One for `visits` is computed from `self.visits`.
        """
        visits, subjects = visits or {}, subjects or {}
        if fixed := [name for name in vars(self.roles).values() if name in {*visits, *subjects}]:
            raise DataError(f"Column {listing(fixed)} defines the cohort. Build a new one instead.")
        changed = copy.copy(self)
        for name, given in visits.items():
            values = given(changed.visits) if callable(given) else given
            indexes = self.visits.index, changed.visits.index
            values = align_visits(values, indexes, self._row_labels, f"Column {name!r}")
            changed.visits = changed.visits.assign(**{name: values})
        for name, given in subjects.items():
            values = given(changed.subjects) if callable(given) else given
            if pd.api.types.is_list_like(values):
                values = self.by_subject(values, f"Column {name!r}")
            changed.subjects = changed.subjects.assign(**{name: values})
        changed.visits = changed.visits.drop(columns=[*subjects], errors="ignore")
        changed.subjects = changed.subjects.drop(columns=[*visits], errors="ignore")
        return changed

    def with_exact_times(self, *, at: str = "exit") -> Self:
        """The cohort with each interval-censored event put at one time.

        Parameters
        ----------
        at : {"exit", "midpoint"}
            "exit" takes each event to have happened when it was found, which dates it late.
            "midpoint" takes the middle of its interval, and drops and counts the visits after it.
            Either way, standard errors then ignore that the time is uncertain.
        """
        check_option("at", at, ("exit", "midpoint"))
        exact = copy.copy(self)
        if at == "midpoint" and self.has_intervals:
            exact.exit_time = (self.event_after_time + self.exit_time) / 2
            exact._settle_times()
            exact = exact._with_visits(exact.visit_time <= exact.exit_time[exact.visit_subject])
            exact.n_visits_dropped += len(self.visits) - len(exact.visits)
        exact.event_after_time = exact.exit_time
        exact.roles = replace(self.roles, event_after=None)
        # Left in the tables, the column would pass for a covariate that foretells the event.
        name = self.roles.event_after
        unused = [] if name in vars(exact.roles).values() else [name]
        exact.subjects = exact.subjects.drop(columns=unused, errors="ignore")
        exact.visits = exact.visits.drop(columns=unused, errors="ignore")
        return exact

    def seen_by(self, time: float | Array) -> Self:
        """The same subjects and follow-up, without the visits after `time` (or each one's own)."""
        return self._with_visits(self.visit_time <= time)

    def _with_visits(self, kept: Array) -> Self:
        fewer = copy.copy(self)
        fewer.visits = self.visits[kept].reset_index(drop=True)
        fewer.visit_subject, fewer.visit_time = self.visit_subject[kept], self.visit_time[kept]
        fewer._row_labels = replace(self._row_labels, visits_as_given=False)
        return fewer

    def _retimed(self, shift: Array, factor: float) -> Self:
        """The cohort with each time t made `factor * (t - shift)`, for its subject's `shift`."""
        moved = copy.copy(self)
        moved.visit_time = factor * (self.visit_time - shift[self.visit_subject])
        moved.exit_time = factor * (self.exit_time - shift)
        moved.event_after_time = factor * (self.event_after_time - shift)
        if self.roles.entry:
            moved.entry_time = factor * (self.entry_time - shift)
        moved._settle_times()
        moved._check_follow_up()
        return moved

    def _settle_times(self) -> None:
        """Merge near ties in times that were changed, and write them to copies of the tables."""
        self._merge_near_ties()
        self.visits, self.subjects = self.visits.copy(), self.subjects.copy()
        self._write_times()

    def _merge_near_ties(self) -> None:
        names = ["entry_time", "visit_time"]
        names += ["exit_time", "event_after_time"] if self.roles.exit else []
        merged, self.tolerance = times.merge_near_ties([getattr(self, name) for name in names])
        vars(self).update(zip(names, merged, strict=True))

    def _write_times(self) -> None:
        if self.roles.time:
            self.visits[self.roles.time] = self.visit_time
        arrays = self.event_after_time, self.entry_time, self.exit_time
        for name, values in zip(self.roles.subject_times, arrays, strict=True):
            if name:
                self.subjects[name] = values
            if name in self.visits.columns:
                self.visits[name] = values[self.visit_subject]

    def _check_follow_up(self) -> None:
        roles = self.roles
        entry = f"entry ({roles.entry!r})" if roles.entry else "time zero (entry= sets another)"
        early = self.exit_time <= self.entry_time
        if early.any():
            raise DataError(
                f"Exit ({roles.exit!r}) is at or before {entry} for ids {listing(self.ids[early])},"
                " who are never at risk. Correct their times or drop them (a reader's exclude=)."
            )
        outside = (self.event_after_time < self.entry_time) | (
            self.event_after_time > self.exit_time
        )
        if outside.any():
            raise DataError(
                f"The last event-free time ({roles.event_after!r}) must lie between {entry} and "
                f"exit ({roles.exit!r}), and does not for ids {listing(self.ids[outside])}. Leave "
                "it missing for an event whose time is known."
            )


NOT_SAVED = (
    "This needs the training data, which a saved model does not hold. To predict, pass a cohort of "
    "the subjects; for diagnostics, fit the model again with refit(cohort)."
)


class _Absent:
    """Stands for a loaded model's cohort, and for what came of it. Any use of it is an error."""

    def _refuse(self, *args: Any, **options: Any) -> Any:
        raise DataError(NOT_SAVED)

    __len__ = __iter__ = __getitem__ = __array__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._refuse()

    def __bool__(self) -> bool:
        return False

    def __reduce__(self) -> str:
        return "ABSENT"

    def __repr__(self) -> str:
        return "<training data, which a saved model does not hold>"


ABSENT: Any = _Absent()


def require_cohort(cohort: Any) -> None:
    """Raise `DataError` unless given a `Cohort`."""
    if cohort is ABSENT:
        raise DataError(NOT_SAVED)
    if not isinstance(cohort, CohortData):
        raise DataError(
            f"Expected a Cohort, not {type(cohort).__name__}. Build one with js.Cohort(visits, "
            "subjects, id=..., time=..., exit=..., event=...)."
        )
