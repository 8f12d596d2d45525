"""The `Cohort`: visits and subjects, joined by id and checked once."""

import copy
import html
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.cohort import tables, times
from jointsurv.cohort.events import event_status
from jointsurv.cohort.roles import Roles, check_roles, identify
from jointsurv.errors import DataError, OptionError, check_option, checks_keywords, choices, listing
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import rows_of


class Cohort:
    """Repeated measurements and follow-up of a set of subjects.

    A subject is at risk on the interval (entry, exit]. One long table is enough, and so is a
    subject table alone. The tables given are never modified.

    Parameters
    ----------
    visits : DataFrame, optional
        A row for each visit. Columns that never change within a subject also join `subjects`.
    subjects : DataFrame, optional
        A row for each subject. Alone and without an id column, its index gives the ids.
    id, time, exit, event : str, optional
        Column names; each defaults to a column of that name. A cohort without `exit` and
        `event` serves every model that has no hazard.
    entry : str, optional
        The column of entry times. Without it, everyone enters at zero.
    weight : str, optional
        The column of positive sampling weights, which act on every stage of a fit.
    causes : mapping, optional
        `{name: code}` for an event column that is not 0/1. Codes not listed are censored.
    unit : {"years", "months", "weeks", "days"}, optional
        The unit of numeric times. Times are never converted; dating an infection needs it.
    origin : str or date, optional
        Each subject's time zero when times are dates, which become years of 365.25 days.
        By default the entry date, or without one the first visit.
    after_exit : {"error", "drop"}
        What to do with visits after a subject's exit. A visit at the exit time is valid.

    Attributes
    ----------
    visits : DataFrame
        Sorted by id and time.
    subjects : DataFrame
        Indexed by id, in id order. Every array over subjects has this order.
    visit_subject, visit_time : ndarray
        For each visit, its subject's position and its time.
    entry_time, exit_time, status, weights : ndarray
        For each subject. `status` is zero when censored, else the cause's place in `causes`.
    lineage : ndarray
        Equal for subjects who are bootstrap copies of one person.
    source_ids : Index or None
        In a resample, each subject's id in the cohort that it was drawn from.

    Notes
    -----
    Visit, entry and exit times closer than 1.5e-8 times the mean absolute time count as one time,
    the smallest of them. This is the only tolerance on times. It is applied here, once, and to
    the landmarks, horizons and other times that are later asked about.
    """

    @checks_keywords
    def __init__(
        self,
        visits: pd.DataFrame | None = None,
        subjects: pd.DataFrame | None = None,
        *,
        id: str | None = None,
        time: str | None = None,
        exit: str | None = None,
        event: str | None = None,
        entry: str | None = None,
        weight: str | None = None,
        causes: Mapping[str, Any] | None = None,
        unit: str | None = None,
        origin: Any = None,
        after_exit: str = "error",
    ) -> None:
        check_option("after_exit", after_exit, ("error", "drop"))
        check_option("unit", unit, (None, *times.YEARS_PER_UNIT))
        visits, subjects, id = identify(visits, subjects, id)
        self.roles = Roles(
            id=id,
            time=None if visits is None else tables.find_column(time, "time", visits),
            exit=tables.find_column(exit, "exit", visits, subjects),
            event=tables.find_column(event, "event", visits, subjects),
            entry=entry and tables.find_column(entry, "entry", visits, subjects),
            weight=weight and tables.find_column(weight, "weight", visits, subjects),
        )
        check_roles(self.roles, visits, time, causes)
        self.unit = unit
        self._join(visits, subjects)
        self._read_times(origin)
        self._read_outcomes(causes)
        self._order_visits(after_exit)
        self.lineage = np.arange(len(self))
        self.source_ids: pd.Index | None = None

    def _join(self, visits: pd.DataFrame | None, subjects: pd.DataFrame | None) -> None:
        roles = self.roles
        if subjects is not None:
            self.subjects = tables.index_subjects(subjects, roles.id)
        elif visits is not None:
            self.subjects = pd.DataFrame(index=tables.sorted_ids(visits[roles.id]))
        if visits is None:
            self.visits = pd.DataFrame({roles.id: self.ids[:0]})
            self.visit_subject = np.empty(0, dtype=np.intp)
            return
        self.visits = visits
        self.visit_subject = tables.match_visits(visits[roles.id], self.ids)
        self.subjects = tables.add_constant_columns(
            visits,
            self.subjects,
            self.visit_subject,
            skip={roles.id, str(roles.time)},
            required={
                name for name in (roles.exit, roles.event, roles.entry, roles.weight) if name
            },
        )

    def _read_times(self, origin: Any) -> None:
        roles = self.roles
        leading = self.visits[roles.time] if roles.time else self.subjects.get(roles.exit)
        self.origin: Array | None = None
        if leading is not None and times.holds_dates(leading):
            if self.unit not in (None, "years"):
                raise OptionError(f"Dates become years; unit={self.unit!r} is for numeric times.")
            self.unit, self.origin = "years", self._origin(origin)
        elif origin is not None:
            raise OptionError("origin is for times given as dates, and these times are numbers.")
        columns = [np.zeros(len(self)), np.empty(0), np.empty(0)]
        for place, name in enumerate((roles.entry, roles.exit)):
            if name:
                columns[place] = times.on_time_axis(self.subjects[name], self.ids, self.origin)
                tables.require_finite(columns[place], name, self.ids)
        if roles.time:
            zero = None if self.origin is None else self.origin[self.visit_subject]
            columns[2] = times.on_time_axis(self.visits[roles.time], self.visits[roles.id], zero)
            tables.require_finite(columns[2], roles.time, self.visits[roles.id])
        merged, self.tolerance = times.merge_near_ties(columns)
        self.entry_time, exit_time, self.visit_time = merged
        self.exit_time = exit_time if roles.exit else np.full(len(self), np.inf)

    def _origin(self, origin: Any) -> Array:
        origin = self.roles.entry if origin is None else origin
        if origin is not None:
            return times.origin_dates(origin, self.subjects)
        if self.roles.time is None:
            raise DataError("Exit times are dates: give each subject's time zero with origin=.")
        dates = times.as_dates(self.visits[self.roles.time], self.visits[self.roles.id])
        return pd.Series(dates).groupby(self.visit_subject).min().to_numpy()

    def _read_outcomes(self, causes: Mapping[str, Any] | None) -> None:
        roles = self.roles
        self.causes: dict[str, Any] = {}
        self.status = np.zeros(len(self), dtype=np.int64)
        if roles.event:
            self.status = event_status(self.subjects[roles.event], causes)
            self.causes = dict(causes or {roles.event: 1})
        early = self.exit_time <= self.entry_time
        if early.any():
            entry = f"entry ({roles.entry!r})" if roles.entry else "time zero (entry= sets another)"
            raise DataError(
                f"Exit ({roles.exit!r}) is at or before {entry} for ids {listing(self.ids[early])},"
                " who are never at risk. Correct their times or drop them (a reader's exclude=)."
            )
        self.weights = np.ones(len(self))
        if roles.weight:
            self.weights = self._checked_weights(self.subjects[roles.weight])

    def _checked_weights(self, column: pd.Series) -> Array:
        weights = tables.as_numbers(column, self.ids)
        tables.require_finite(weights, str(column.name), self.ids)
        if (weights <= 0).any():
            ids = listing(self.ids[weights <= 0])
            raise DataError(f"Weights ({column.name!r}) must be positive, and are not for {ids}.")
        return weights

    def _order_visits(self, after_exit: str) -> None:
        late = self.visit_time > self.exit_time[self.visit_subject]
        if late.any() and after_exit == "error":
            raise DataError(
                f"{late.sum()} visits ({self.roles.time!r}) fall after exit ({self.roles.exit!r}), "
                f"for ids {listing(self.ids[self.visit_subject[late]])}. Check that both are in "
                "one unit; after_exit='drop' leaves such visits out."
            )
        self.n_visits_dropped = int(late.sum())
        # Several times quicker than lexsort: group the rows by subject, then finish with complex
        # numbers, which sort by real and then imaginary part.
        order = np.sort(self.visit_subject * len(late) + np.arange(len(late))) % max(len(late), 1)
        keys = self.visit_subject[order] + 1j * self.visit_time[order]
        order = order[np.argsort(keys, kind="stable")]
        order = order[~late[order]]
        self.visit_subject, self.visit_time = self.visit_subject[order], self.visit_time[order]
        self.visits = self.visits.take(order)
        self.visits.index = pd.RangeIndex(len(order))
        if self.roles.time:
            self.visits[self.roles.time] = self.visit_time
        for name, values in (
            (self.roles.entry, self.entry_time),
            (self.roles.exit, self.exit_time),
        ):
            if name:
                self.subjects[name] = values
            if name in self.visits.columns:
                self.visits[name] = values[self.visit_subject]

    @property
    def ids(self) -> pd.Index:
        """The subjects' ids, in order."""
        return self.subjects.index

    def __len__(self) -> int:
        return len(self.subjects)

    def times_of(self, name: str) -> Array:
        """A subject column of times or dates on the cohort's time axis; NaN where it is missing."""
        converted = name in (self.roles.entry, self.roles.exit)
        origin = None if converted else self.origin
        return times.on_time_axis(self.subject_column(name), self.ids, origin)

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
            raise DataError(
                f"Column {name!r} must have one value for each subject here, but changes, or is "
                f"missing at some visits, for ids {listing(self.ids[position[varies]])}. A value "
                f"that changes enters a hazard as a marker, such as last_value({name!r})."
            )
        values = column.iloc[first[np.unique(position)]]
        return values.set_axis(self.ids[np.unique(position)]).reindex(self.ids)

    def require_follow_up(self) -> None:
        """Raise `DataError` unless the cohort has exits and events."""
        if not self.causes:
            raise DataError("This model needs follow-up: name the exit= and event= columns.")

    def cause_status(self, cause: str | None) -> int:
        """The value of `status` that marks `cause`, which may be left out if there is only one."""
        self.require_follow_up()
        if cause is None and len(self.causes) > 1:
            raise OptionError(f"Say which cause to model with cause=: {listing(self.causes)}.")
        if cause is None:
            return 1
        check_option("cause", cause, list(self.causes))
        return list(self.causes).index(cause) + 1

    def select(self, ids: Iterable[Any]) -> Self:
        """The cohort of the given ids, or of those where a boolean Series by id is true."""
        if isinstance(ids, pd.Series) and ids.dtype.kind == "b":
            ids = ids.index[ids]
        wanted = pd.Index(list(ids) if pd.api.types.is_list_like(ids) else [ids])
        position = self.ids.get_indexer(wanted)
        if (position < 0).any() or len(position) == 0:
            raise DataError(f"The cohort has no ids {listing(wanted[position < 0]) or 'selected'}.")
        position = np.unique(position)
        return self._take(position, self.ids[position])

    def outcome_order(self) -> Array:
        """The subjects' positions by status and times, which owes nothing to ids or to units.

        Random draws that pick by place in this order are the same however the data were saved.
        """
        visit_times = np.bincount(self.visit_subject, self.visit_time, len(self))
        rounded = np.round(visit_times / (self.tolerance or 1))
        return np.lexsort((rounded, self.entry_time, self.exit_time, self.status))

    def resample(self, position: Array) -> Self:
        """The subjects at these positions, repeats allowed, under new ids 0, 1, 2, ..."""
        drawn = self._take(position, pd.RangeIndex(len(position), name=self.roles.id))
        drawn.source_ids = self.ids[position]
        return drawn

    def _take(self, position: Array, ids: pd.Index) -> Self:
        counts = np.bincount(self.visit_subject, minlength=len(self))
        rows, counts = rows_of(counts, position), counts[position]
        taken = copy.copy(self)
        taken.source_ids = None if self.source_ids is None else self.source_ids[position]
        taken.subjects = self.subjects.take(position).set_axis(ids)
        taken.visit_subject = np.repeat(np.arange(len(position)), counts)
        taken.visit_time = self.visit_time[rows]
        taken.visits = self.visits.take(rows).reset_index(drop=True)
        taken.visits[self.roles.id] = ids[taken.visit_subject]
        for name in ("entry_time", "exit_time", "status", "weights", "lineage", "origin"):
            if getattr(self, name) is not None:
                setattr(taken, name, getattr(self, name)[position])
        return taken

    def with_weights(self, weights: Array | pd.Series) -> Self:
        """The cohort under other sampling weights: a Series by id, or an array in id order."""
        weighted = copy.copy(self)
        weighted.weights = self._checked_weights(pd.Series(weights, index=self.ids, name="weights"))
        if self.roles.weight:
            weighted.subjects = self.subjects.assign(**{self.roles.weight: weighted.weights})
        return weighted

    def with_columns(
        self, *, visits: Mapping[str, Any] | None = None, subjects: Mapping[str, Any] | None = None
    ) -> Self:
        """The cohort with columns added or replaced, as `DataFrame.assign` would on each table."""
        visits, subjects = visits or {}, subjects or {}
        if fixed := [name for name in vars(self.roles).values() if name in {*visits, *subjects}]:
            raise DataError(f"Column {listing(fixed)} defines the cohort. Build a new one instead.")
        changed = copy.copy(self)
        changed.visits = self.visits.assign(**visits).drop(columns=[*subjects], errors="ignore")
        changed.subjects = self.subjects.assign(**subjects).drop(columns=[*visits], errors="ignore")
        return changed

    def seen_by(self, time: float) -> Self:
        """The same subjects and follow-up, without the visits after `time`."""
        seen, known = self.visit_time <= time, copy.copy(self)
        known.visits = self.visits[seen].reset_index(drop=True)
        known.visit_subject, known.visit_time = self.visit_subject[seen], self.visit_time[seen]
        return known

    def summary(self, columns: Any = None) -> Any:
        """A baseline table by outcome, the visit counts, and who a reader left out.

        `columns` lists the columns or marker expressions to show, or maps labels to them. The
        result's `tables` are data frames, ready for `write_table`.
        """
        from jointsurv.cohort.summary import cohort_summary

        return cohort_summary(self, columns)

    def plot(self, markers: Any = None, *, most: int = 40) -> Any:
        """Draw markers (by default the first) by outcome, above the numbers under follow-up.

        Thin lines are `most` subjects of each outcome, and thick ones the mean of all measurements.
        """
        from jointsurv.cohort.plots import cohort_plot

        return cohort_plot(self, markers, most)

    def __repr__(self) -> str:
        parts = [f"{len(self):,} subjects"]
        if self.roles.time:
            parts.append(f"{len(self.visits):,} visits")
        counts = np.bincount(self.status, minlength=len(self.causes) + 1)
        parts += [f"{n:,} events ({name})" for name, n in zip(self.causes, counts[1:], strict=True)]
        if self.causes:
            parts.append(f"{counts[0]:,} censored")
        if self.n_visits_dropped:
            parts.append(f"{self.n_visits_dropped:,} visits after exit dropped")
        if self.unit:
            parts.append(f"time in {self.unit}")
        return "Cohort: " + ", ".join(parts)

    def _repr_html_(self) -> str:
        return f'<p class="mathjax_ignore">{html.escape(repr(self))}</p>'


def require_cohort(cohort: Any, fitted: Cohort | None = None) -> None:
    """Raise `DataError` unless given a `Cohort`, in the unit of time of any that was `fitted`."""
    if not isinstance(cohort, Cohort):
        raise DataError(
            f"Expected a Cohort, not {type(cohort).__name__}. Build one with js.Cohort(visits, "
            "subjects, id=..., time=..., exit=..., event=...)."
        )
    if fitted is not None and cohort.unit and fitted.unit and cohort.unit != fitted.unit:
        raise DataError(f"The model's times are in {fitted.unit}, and these in {cohort.unit}.")
