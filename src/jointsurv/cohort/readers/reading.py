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
from jointsurv.cohort.readers.exclusions import FileCohort, Sieve
from jointsurv.cohort.readers.ids import require_one_spelling, settle_ids
from jointsurv.errors import DataError, check_option, listing


def read_cohort(
    path: FilePath,
    subjects: FilePath | None = None,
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
    id, time, exit, event, entry, weight, causes, unit, origin, after_exit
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
    roles = {"time": time, "exit": exit, "event": event, "entry": entry, "weight": weight}
    given = [name for name in roles.values() if name]
    named = given + [role for role in ("time", "exit", "event") if roles[role] is None]
    named += [origin] if isinstance(origin, str) else []
    by_label = isinstance(causes, Mapping) and any(isinstance(c, str) for c in causes.values())
    coded = [name for name in named if not (by_label and name == (event or "event"))]
    key = id or "id"
    sources = [(path, chosen)]
    if subjects is not None or subjects_sheet is not None:
        sources.append((subjects or path, replace(chosen, sheet=subjects_sheet)))
    tables = [load(file, own, id=key, named=named, coded=coded) for file, own in sources]
    require_columns(tables, [*given, *as_list(chosen.columns), *as_list(chosen.text)])

    first = tables[0]
    alone = len(tables) == 1 and time is None and (exit == "time" or "time" not in first)
    if alone and id is None and key not in first:
        first[key] = np.arange(len(first))
    else:
        for table in tables:
            require_columns([table], [key])
        settle_ids(tables, key)
    if alone and first[key].is_unique:
        sieve = Sieve(None, first, key)
    else:
        sieve = Sieve(first, tables[1] if len(tables) == 2 else None, key)
    if unit is None:
        for table in tables:
            for name in table.columns.intersection([time or "time", exit or "exit"]):
                refuse_numbered_dates(table[name], "; or give unit= if they are times")
    sieve.exclude(exclude)
    if len(tables) == 2:
        _match(sieve, without_visits)
    return sieve.cohort(**roles, causes=causes, unit=unit, origin=origin, after_exit=after_exit)


def _match(sieve: Sieve, without_visits: str) -> None:
    visited, listed = (
        pd.Index(np.asarray(t[sieve.id].unique())) for t in (sieve.visits, sieve.subjects)
    )
    unvisited, strangers = listed.difference(visited), visited.difference(listed)
    require_one_spelling(visited, listed, "the visits", "the subjects")
    if without_visits == "drop":
        sieve.drop_subjects("no visit", unvisited)
    elif len(unvisited) and not len(strangers):
        raise DataError(
            f"Ids {listing(unvisited)} are among the subjects but have no visit. "
            "without_visits='drop' leaves them out."
        )
