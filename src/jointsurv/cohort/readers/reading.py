"""`read_cohort`: from one file or two to a checked cohort."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.readers.clean import (
    FileOptions,
    FilePath,
    as_list,
    load,
    require_columns,
)
from jointsurv.cohort.readers.dates import refuse_numbered_dates
from jointsurv.cohort.readers.exclusions import FileCohort, Selection
from jointsurv.cohort.readers.ids import require_one_spelling, settle_ids
from jointsurv.errors import DataError, check_option, listing, plain


def read_cohort(
    path: FilePath,
    subjects: FilePath | None = None,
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
    without_visits: str = "error",
    exclude: Any = (),
    subjects_sheet: str | None = None,
    **options: Any,
) -> FileCohort:
    """Read a cohort from one long file, or from a file of visits and a file of subjects.

    Column names are found whatever their letter case and spacing, and take the spelling given
    here. If they are all given in lower case and the file has none so, the other columns become
    lower case too; likewise underscores for spaces.

    Parameters
    ----------
    path : path
        A row for each visit, in any format that `read_table` takes. With no column of visit
        times, a row for each subject.
    subjects : path, optional
        A row for each subject.
    id, time, exit, event, entry, event_after, weight, causes, unit, origin, after_exit
        As in `Cohort`.
    without_visits : {"error", "drop"}
        What to do with subjects who are in the second file only.
    exclude : list, optional
        Ids to leave out before the cohort is checked.
    subjects_sheet : str, optional
        The sheet that holds the subjects, in the second file or else in the first.
    **options
        `columns`, `text`, `missing`, `beyond_limit`, `decimal`, `date_format`, `encoding`,
        `sheet` and `value_labels`, as in `read_table`.

    Returns
    -------
    FileCohort
        A `Cohort` whose `exclusions` count who was left out, and whose `left_out` names them.

    Examples
    --------
    >>> js.read_cohort("visits.csv", id="patient", time="day", exit="days", event="died")
    ... # doctest: +SKIP
    """
    check_option("without_visits", without_visits, ("error", "drop"))
    chosen = FileOptions.of(options, read_cohort)
    roles = {"time": time, "exit": exit, "event": event, "entry": entry}
    roles |= {"event_after": event_after, "weight": weight}
    given = [name for name in roles.values() if name]
    named = given + [role for role, name in roles.items() if name is None and role != "weight"]
    named += [origin] if isinstance(origin, str) else []
    if isinstance(causes, Mapping):
        causes = {name: plain(codes) for name, codes in causes.items()}
    listed = causes.values() if isinstance(causes, Mapping) else ()
    by_label = any(isinstance(code, str) for codes in listed for code in as_list(codes))
    coded = [name for name in named if not (by_label and name == (event or "event"))]
    key = id or "id"
    sources = [(path, chosen)]
    if subjects is not None or subjects_sheet is not None:
        sources.append((subjects or path, replace(chosen, sheet=subjects_sheet)))
    tables = [load(file, own, id=key, named=named, coded=coded) for file, own in sources]
    require_columns(tables, [*given, *as_list(chosen.columns), *as_list(chosen.text)])

    placeholders = {name for table in tables for name in table.attrs["placeholders"]}
    first = tables[0]
    alone = len(tables) == 1 and time is None and (exit == "time" or "time" not in first)
    if alone and id is None and key not in first:
        first[key] = np.arange(len(first))
    else:
        for table in tables:
            require_columns([table], [key])
        settle_ids(tables, key)
    if alone and first[key].is_unique:
        selection = Selection(None, first, key)
    else:
        selection = Selection(first, tables[1] if len(tables) == 2 else None, key)
    if unit is None:
        for table in tables:
            for name in table.columns.intersection([time or "time", exit or "exit"]):
                refuse_numbered_dates(table[name], "; or give unit= if they are times")
    selection.exclude(exclude)
    if len(tables) == 2:
        _match(selection, without_visits)
    for name in (time or "time", exit or "exit", entry or "entry", origin):
        if isinstance(name, str) and name in placeholders:
            _require_dates(selection, name)
    return selection.cohort(**roles, causes=causes, unit=unit, origin=origin, after_exit=after_exit)


def _require_dates(selection: Selection, name: str) -> None:
    """Raise `DataError` if a column that the cohort needs had a placeholder for someone in it."""
    for table in (selection.visits, selection.subjects):
        if table is not None and name in table and table[name].isna().any():
            ids = listing(table.loc[table[name].isna(), selection.id])
            raise DataError(
                f"Column {name!r} has a placeholder such as 9999-12-31, or no date, for ids {ids}. "
                "Put the true date in the file (for someone still followed, the day when they "
                "were last seen), or leave them out with exclude=."
            )


def _match(selection: Selection, without_visits: str) -> None:
    visited, listed = (
        pd.Index(np.asarray(t[selection.id].unique()))
        for t in (selection.visits, selection.subjects)
    )
    unvisited, strangers = listed.difference(visited), visited.difference(listed)
    require_one_spelling(visited, listed, "the visits", "the subjects")
    if without_visits == "drop":
        selection.drop_subjects("no visit", unvisited)
    elif len(unvisited) and not len(strangers):
        raise DataError(
            f"Ids {listing(unvisited)} are among the subjects but have no visit. "
            "without_visits='drop' leaves them out."
        )
