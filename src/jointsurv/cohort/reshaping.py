"""Start-stop rows and wide tables, reshaped to the visits and subjects of a cohort."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort import tables, times
from jointsurv.cohort.events import cause_codes, event_status
from jointsurv.cohort.roles import identify
from jointsurv.errors import (
    DataError,
    OptionError,
    UnknownOptionError,
    check_option,
    choices,
    listing,
)
from jointsurv.numerics import Array

INTERVAL_OPTIONS = ("causes", "weight", "unit", "origin")


def from_intervals(
    rows: Any, id: str, start: str, stop: str, event: str, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A visit for each row, with its subject's entry, exit and event; and `Cohort`'s options."""
    for name in options.keys() - INTERVAL_OPTIONS:
        raise UnknownOptionError(f"There is no option {name}=. {choices(name, INTERVAL_OPTIONS)}")
    rows = identify(rows, None, id)[0]
    for role, name in (("start", start), ("stop", stop), ("event", event)):
        tables.find_column(name, role, rows)
    subject = tables.sorted_ids(rows[id]).get_indexer(np.asarray(rows[id]))
    opens, closes = _interval_ends(rows, id, start, stop, options.get("unit"))
    order = np.lexsort((closes, opens, subject))
    rows, subject, opens, closes = rows.take(order), subject[order], opens[order], closes[order]
    continued = np.append(np.diff(subject) == 0, False)
    gap = np.roll(opens, -1) - closes
    causes = None if options.get("causes") is None else cause_codes(options["causes"])
    status = event_status(rows[event].set_axis(rows[id]), causes)
    faults = {
        f"{stop!r} is not after {start!r}": (closes <= opens, "Correct or drop those rows."),
        "Intervals overlap": (continued & (gap < 0), "Each must start where the last one stops."),
        "There is a gap between intervals": (
            continued & (gap > 0),
            "A subject is at risk from entry to exit. Add a row for the gap if they were at risk "
            "in it; if not, give each unbroken spell its own id, and the person as cluster=.",
        ),
        "An event comes before the last interval": (
            continued & (status > 0),
            "Follow-up ends at the first event: drop the rows after it.",
        ),
    }
    for fault, (where, remedy) in faults.items():
        if where.any():
            raise DataError(f"{fault} for ids {listing(rows[id][where])}. {remedy}")
    last = np.flatnonzero(~continued)
    first = np.append(0, last[:-1] + 1)
    columns = {name: rows[name].array.take(last[subject]) for name in (stop, event)}
    roles = {"id": id, "time": start, "exit": stop, "event": event}
    if opens[first].any() or times.holds_dates(rows[start]) or "entry" in rows.columns:
        entry = "entry"
        while entry in rows.columns:
            entry = f"first_{entry}"
        columns[entry], roles["entry"] = rows[start].array.take(first[subject]), entry
    return rows.assign(**columns), {**options, **roles, "causes": causes}


def _interval_ends(rows: Any, id: str, start: str, stop: str, unit: str | None) -> list[Array]:
    """The starts and stops as numbers, equal where only rounding parts them."""
    origin = None
    if times.holds_dates(rows[start]):
        origin = np.array([pd.Series(times.as_dates(rows[start], rows[id])).min()], times.DATE)
    unit = "years" if times.holds_durations(rows[start]) and unit is None else unit
    check_option("unit", unit, (None, *times.YEARS_PER_UNIT))
    ends = [times.on_time_axis(rows[name], rows[id], origin, unit) for name in (start, stop)]
    for name, values in zip((start, stop), ends, strict=True):
        tables.require_finite(values, name, rows[id])
    return times.merge_near_ties(ends)[0]


def from_wide(
    table: Any, markers: Any, id: str | None, time: str, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """The visit table, the subject table and the name of their id column."""
    _, given, id = identify(None, table, id)
    assert given is not None
    subjects = tables.index_subjects(given, id)
    occasions = _occasions(markers, subjects)
    measured = {column for columns in occasions.values() for column in columns.values()}
    timed = {when for when in occasions if isinstance(when, str)}
    # A visit's own time column may also be the entry or the origin.
    roles = {value for value in options.values() if isinstance(value, str)}
    roles |= {"entry", "exit", "event"}
    kept = subjects.drop(columns=list(measured | (timed - roles)))
    if taken := [name for name in (time, *markers) if name in (id, *kept.columns)]:
        raise DataError(
            f"The table has a column {listing(taken)} already. Give the visit times another name "
            "with time=, or the marker another name in markers=."
        )
    blocks = []
    for when, columns in occasions.items():
        block = pd.DataFrame({name: subjects[column] for name, column in columns.items()})
        seen = block.notna().any(axis=1)
        block.insert(0, time, subjects[when] if isinstance(when, str) else when)
        if (untimed := seen & block[time].isna()).any():
            raise DataError(
                f"Column {when!r} is missing for ids {listing(subjects.index[untimed])}, who have "
                f"a value in {listing(columns.values())}."
            )
        seen = block[time].notna() if isinstance(when, str) else seen
        blocks += [block[seen]] if seen.any() else []
    if not blocks:
        raise DataError(f"Columns {listing(sorted(measured))} hold no value.")
    if len({(times.holds_dates(b[time]), times.holds_durations(b[time])) for b in blocks}) > 1:
        raise DataError("The times in markers= must be all numbers, all durations or all dates.")
    visits = pd.concat(blocks)
    unseen = kept[~kept.index.isin(visits.index)]
    if len(unseen):
        visits = pd.concat([visits, _empty_visits(unseen, visits[time], options).to_frame(time)])
    return visits.reindex(columns=[time, *markers]).reset_index(), given[[id, *kept.columns]], id


def _occasions(markers: Any, subjects: pd.DataFrame) -> dict[Any, dict[str, str]]:
    """For each time, or column of times, the column that holds each marker."""
    is_nested = isinstance(markers, Mapping) and all(
        isinstance(own, Mapping) and own for own in markers.values()
    )
    if not (is_nested and markers):
        raise OptionError(
            "markers= maps each marker's name to its columns and their times, as in "
            "{'cd4': {'cd4_0': 0, 'cd4_6': 6}}."
        )
    occasions: dict[Any, dict[str, str]] = {}
    for name, columns in markers.items():
        for column, when in columns.items():
            tables.find_column(column, "markers", subjects)
            if isinstance(when, str):
                tables.find_column(when, f"The time of {column}", subjects)
            elif not pd.api.types.is_scalar(when) or pd.isna(when):
                raise OptionError(f"The time of {column!r} must be a number or a column's name.")
            if occasions.setdefault(when, {}).setdefault(name, column) != column:
                raise DataError(
                    f"Columns {occasions[when][name]!r} and {column!r} of {name!r} are both given "
                    f"the time {when!r}."
                )
    return occasions


def _empty_visits(
    unseen: pd.DataFrame, seen_at: pd.Series, options: Mapping[str, Any]
) -> pd.Series:
    """A time within follow-up for the one visit of each subject who has no measurement."""
    for name in (options.get("entry") or "entry", options.get("origin")):
        if isinstance(name, str) and name in unseen.columns:
            return unseen[name]
    if times.holds_dates(seen_at):
        if options.get("origin") is None:
            raise DataError(
                f"Ids {listing(unseen.index)} have no visit to count time from. Give each "
                "subject's time zero with origin=."
            )
        return pd.Series(options["origin"], unseen.index)
    earliest = seen_at.min()
    return pd.Series(min(earliest, 0) if seen_at.dtype.kind in "fiu" else earliest, unseen.index)
