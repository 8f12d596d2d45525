"""The `Cohort`: visits and subjects, joined by id and checked once."""

import html
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.cohort import reshaping, tables, times
from jointsurv.cohort.alignment import RowLabels
from jointsurv.cohort.axis import TimeAxis
from jointsurv.cohort.base import CohortData, require_cohort
from jointsurv.cohort.events import cause_codes, event_status
from jointsurv.cohort.groups import Grouping
from jointsurv.cohort.roles import find_roles, identify
from jointsurv.cohort.summary import baseline_table, cohort_summary, plot_tables
from jointsurv.errors import DataError, OptionError, check_option, checks_keywords, listing
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary

__all__ = ["Cohort", "require_cohort"]


class Cohort(CohortData):
    """Repeated measurements and follow-up of a set of subjects.

    A subject is at risk on the interval (entry, exit]. One long table is enough, and so is a
    subject table alone. The tables given, pandas or polars, are never modified.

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
        The column of entry times, by default one called "entry". Without it, everyone enters at
        zero.
    event_after : str, optional
        For interval-censored events, the column of the last time known to be event-free: the
        event lies in (that time, exit]. A missing value means that the event is at the exit.
        The column is not read for censored subjects, who are event-free until their exit.
    weight : str, optional
        The column of sampling weights, which act on every stage of a fit. Subjects of weight zero
        stand for nobody: they leave the cohort, which lists and counts them.
    causes : mapping, optional
        `{name: code}` for an event column that is not 0/1, or `{name: [code, ...]}` for a cause
        with several codes. Codes not listed are censored.
    unit : {"years", "months", "weeks", "days"}, optional
        The unit of numeric times, which are never converted; dating an infection needs it.
        Durations are put in this unit, by default years.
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
    event_after_time : ndarray
        The start of the interval that holds each event; `exit_time` if it is exact or censored.
    zero_weight_ids : Index
        The subjects who were left out because their weight is zero.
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
        event_after: str | None = None,
        weight: str | None = None,
        causes: Mapping[str, Any] | None = None,
        unit: str | None = None,
        origin: Any = None,
        after_exit: str = "error",
    ) -> None:
        check_option("after_exit", after_exit, ("error", "drop"))
        check_option("unit", unit, (None, *times.YEARS_PER_UNIT))
        visits, subjects, id = identify(visits, subjects, id)
        named = {"time": time, "exit": exit, "event": event, "entry": entry, "weight": weight}
        self.roles = find_roles(visits, subjects, id, {**named, "event_after": event_after}, causes)
        self.unit = unit
        self._join(visits, subjects)
        given_ids = self.ids
        self._read_weights(visits, subjects)
        self._read_outcomes(causes)
        self._read_times(origin)
        given_rows = self._order_visits(after_exit)
        self.lineage = np.arange(len(self))
        self.source_ids = None
        rows = (
            None
            if subjects is None
            else subjects.index[tables.rows_of_ids(subjects[id], given_ids)]
        )
        self._row_labels = RowLabels(given_ids, rows, given_rows.equals(self.visits.index))

    @classmethod
    def from_intervals(
        cls,
        rows: pd.DataFrame,
        *,
        id: str = "id",
        start: str = "start",
        stop: str = "stop",
        event: str = "event",
        **options: Any,
    ) -> Self:
        """A cohort from start-stop rows, as in R's `Surv(start, stop, event)`.

        Each row becomes a visit at its `start`, so `last_value(column)` is the row's value
        throughout (start, stop], and `cox` equals `coxph` on the rows. Where a value is missing
        the one before it is carried on, whereas R drops the row. A subject enters at their first
        start and exits at their last stop. Gaps, overlaps and an event before a subject's last
        row are refused, by id.

        Parameters
        ----------
        rows : DataFrame
            A row for each interval, in any order.
        id, start, stop, event : str
            Column names. In the cohort `start` is the visit time and `stop` the exit.
        **options
            `causes`, `weight`, `unit` and `origin`, as in `Cohort`.
        """
        visits, options = reshaping.from_intervals(rows, id, start, stop, event, options)
        return cls(visits, **options)

    @classmethod
    def from_wide(
        cls,
        table: pd.DataFrame,
        markers: Mapping[str, Mapping[str, Any]],
        *,
        id: str | None = None,
        time: str = "time",
        **options: Any,
    ) -> Self:
        """A cohort from a table with a row for each subject and a column for each measurement.

        Parameters
        ----------
        table : DataFrame
        markers : mapping
            `{name: {column: time}}`, as in `{"cd4": {"cd4_0": 0, "cd4_6": 6}}`. A time is a
            number, or the name of a column with each subject's own time or date. Measurements at
            one time share a visit. A subject has a visit at a fixed time if they have a value
            there, and at every time of their own. One with none keeps an empty visit.
        id : str, optional
            The id column. Without one, the index gives the ids.
        time : str
            The name to give the column of visit times.
        **options
            As in `Cohort`: `exit`, `event`, `entry`, `unit` and the rest.
        """
        visits, subjects, id = reshaping.from_wide(table, markers, id, time, options)
        return cls(visits, subjects, id=id, time=time, **options)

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
            required={name for name in (*roles.subject_times, roles.event, roles.weight) if name},
        )

    def _read_weights(self, visits: pd.DataFrame | None, subjects: pd.DataFrame | None) -> None:
        name, id = self.roles.weight, self.roles.id
        weights = tables.as_weights(self.subjects[name]) if name else np.ones(len(self))
        self.weights, self.zero_weight_ids = weights[weights > 0], self.ids[weights == 0]
        if len(self.zero_weight_ids):
            visits, subjects = (
                None if table is None else table[~table[id].isin(self.zero_weight_ids)]
                for table in (visits, subjects)
            )
            self._join(visits, subjects)

    def _read_outcomes(self, causes: Mapping[str, Any] | None) -> None:
        self.causes, self.status = {}, np.zeros(len(self), dtype=np.int64)
        if self.roles.event:
            causes = None if causes is None else cause_codes(causes)
            self.status = event_status(self.subjects[self.roles.event], causes)
            self.causes = dict(causes or {self.roles.event: 1})

    def _read_times(self, origin: Any) -> None:
        roles, count = self.roles, len(self)
        self._read_scale(origin)
        self.entry_time, self.exit_time = np.zeros(count), np.full(count, np.inf)
        self.visit_time = np.empty(0)
        if roles.entry:
            self.entry_time = self._on_axis(self.subjects[roles.entry], self.ids, self.origin)
        if roles.exit:
            self.exit_time = self._on_axis(self.subjects[roles.exit], self.ids, self.origin)
        if roles.time:
            zero = None if self.origin is None else self.origin[self.visit_subject]
            self.visit_time = self._on_axis(self.visits[roles.time], self.visits[roles.id], zero)
        self.event_after_time = self.exit_time.copy()
        if roles.event_after:
            column = self.subjects[roles.event_after]
            known = column.notna().to_numpy() & (self.status > 0)
            zero = None if self.origin is None else self.origin[known]
            self.event_after_time[known] = self._on_axis(column[known], self.ids[known], zero)
        self._merge_near_ties()
        self._check_follow_up()

    def _on_axis(self, column: pd.Series, ids: pd.Index | pd.Series, origin: Array | None) -> Array:
        values = times.on_time_axis(column, ids, origin, self.unit)
        tables.require_finite(values, str(column.name), ids)
        if origin is not None:
            dates = origin.astype(times.DATE) + values * times.YEAR_SPAN
            times.refuse_placeholders(dates, str(column.name), ids)
        return values

    def _read_scale(self, origin: Any) -> None:
        """Settle the unit and the origin, by whether the times are numbers, durations or dates."""
        roles = self.roles
        columns = [self.visits[roles.time]] if roles.time else []
        columns += [self.subjects[name] for name in (roles.exit, roles.entry) if name]
        self.origin = None
        if columns and times.holds_dates(columns[0]):
            if self.unit not in (None, "years"):
                raise OptionError(f"Dates become years; unit={self.unit!r} is for numeric times.")
            self.unit = "years"
            self._read_origin(origin)
        elif origin is not None:
            raise OptionError("origin is for times given as dates, and these times are numbers.")
        elif columns and all(map(times.holds_durations, columns)):
            self.scale = times.Scale("durations", stated=self.unit is not None)
            self.unit = self.unit or "years"
        else:
            self.scale = times.Scale("numbers")

    def _read_origin(self, given: Any) -> None:
        roles, origin = self.roles, self.roles.entry if given is None else given
        if origin is not None:
            self.origin = times.origin_dates(origin, self.subjects)
            is_column = isinstance(origin, str) and origin in self.subjects.columns
            rule = ("column", origin) if is_column else ("date", str(self.origin[0]))
            self.scale = times.Scale("dates", *rule, stated=given is not None)
        elif roles.time:
            dates = times.as_dates(self.visits[roles.time], self.visits[roles.id])
            self.origin = pd.Series(dates).groupby(self.visit_subject).min().to_numpy()
            self.scale = times.Scale("dates", "first visit")
        else:
            raise DataError("Exit times are dates: give each subject's time zero with origin=.")

    def _order_visits(self, after_exit: str) -> pd.Index:
        """Sort the visits by subject and time, and return the labels that their rows had."""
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
        labels, self.visits.index = self.visits.index, pd.RangeIndex(len(order))
        self._write_times()
        return labels

    @property
    def axis(self) -> TimeAxis:
        """What the times mean. A fit keeps this, and `axis.adopt(cohort)` puts others on it."""
        scale, dated = self.scale, self.origin is not None
        first = self.visit_time[np.diff(self.visit_subject, prepend=-1) > 0]
        from_first_visit = not dated and len(first) and not first.any()
        rule = "first visit" if from_first_visit else scale.origin_rule
        roles = self.roles
        return TimeAxis(roles.id, roles.time, self.unit, dated, rule, scale.origin, self.tolerance)

    @checks_keywords
    def summary(self, columns: Any = None, *, by: Grouping | None = None) -> Summary:
        """A baseline table, the range of each quantity, the visit counts, and who was left out.

        The result's `tables` are data frames, ready for `write_table`.

        Parameters
        ----------
        columns : list or mapping, optional
            The columns or expressions to show, or labels mapped to them.
        by : str, list of str, Series by id or clustering, optional
            The groups of the baseline table, such as a trial's arms. By default, the outcomes.
        """
        return cohort_summary(self, columns, by)

    @checks_keywords
    def baseline_table(
        self,
        columns: Any = None,
        *,
        by: Grouping | None = None,
        labels: Mapping[Any, str] | None = None,
        median: Any = None,
    ) -> pd.DataFrame:
        """A paper's first table, for `write_table`. A marker's baseline is its first measurement.

        Means, quartiles and percentages use any sampling weights, and counts do not. Percentages
        are of those whose value is known.

        Parameters
        ----------
        columns, by
            As in `summary`.
        labels : mapping, optional
            Your words for columns, levels and causes, as in `model_table`.
        median : str or list of str, optional
            The columns, or "follow-up", to give as median and quartiles in place of mean and SD.
        """
        return baseline_table(self, columns, by, labels, median)

    @checks_keywords
    def plot(self, markers: Any = None, *, most: int = 40) -> Any:
        """Draw markers (by default the first) by outcome, above the numbers under follow-up.

        Thin lines are `most` subjects of each outcome, and thick ones the mean of all measurements.
        """
        from jointsurv.cohort.plots import cohort_plot

        return cohort_plot(*plot_tables(self, markers), self.unit, most)

    def __repr__(self) -> str:
        parts = [f"{len(self):,} subjects"]
        if self.roles.time:
            parts.append(f"{len(self.visits):,} visits")
        counts = np.bincount(self.status, minlength=len(self.causes) + 1)
        parts += [f"{n:,} events ({name})" for name, n in zip(self.causes, counts[1:], strict=True)]
        if self.causes:
            parts.append(f"{counts[0]:,} censored")
        if self.has_intervals:
            parts.append(f"{(self.event_after_time < self.exit_time).sum():,} events in intervals")
        if len(self.zero_weight_ids):
            parts.append(f"{len(self.zero_weight_ids):,} subjects of weight zero left out")
        if self.n_visits_dropped:
            parts.append(f"{self.n_visits_dropped:,} visits after exit dropped")
        if self.unit:
            parts.append(f"time in {self.unit}")
        return "Cohort: " + ", ".join(parts)

    def _repr_html_(self) -> str:
        return f'<p class="mathjax_ignore">{html.escape(repr(self))}</p>'
