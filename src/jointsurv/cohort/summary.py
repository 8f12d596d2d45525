"""`Cohort.summary`: who is in a cohort, by how their follow-up ended."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import measurements, parse_expression
from jointsurv.cohort.readers.exclusions import FileCohort
from jointsurv.errors import DataError
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary
from jointsurv.report.tables import decimals_for, number

MOST_LEVELS = 12
MOST_VISIT_COUNTS = 16
Columns = str | Sequence[str] | Mapping[str, str] | None


def outcome_groups(cohort: Cohort) -> dict[str, Array]:
    """A mask of the subjects for each cause, and for the censored; only those that occur."""
    labels = ["censored", *map(str, cohort.causes)] if cohort.causes else []
    order = [*range(1, len(labels)), 0] if labels else []
    return {labels[k]: cohort.status == k for k in order if (cohort.status == k).any()}


def marker_columns(cohort: Cohort) -> list[str]:
    """The visit columns of numbers that change within a subject, other than copies of time."""
    fixed = {cohort.roles.id, cohort.roles.time, *cohort.subjects.columns}
    numeric = cohort.visits.select_dtypes(["number", "bool"], exclude="timedelta")
    fixed |= {f"{name}_limit" for name in numeric}
    varying = [name for name in numeric if name not in fixed]
    return [name for name in varying if not _restates(numeric[name], cohort.visit_time)]


def _restates(column: pd.Series, times: Array) -> bool:
    """Whether a column is these times in another unit."""
    if column.dtype.kind not in "fiu" or not np.isfinite(times).all():
        return False
    pair = pd.DataFrame({"column": column.to_numpy(float, na_value=np.nan), "times": times})
    return bool(len(pair) > 9 and pair.corr().iloc[0, 1] > 1 - 1e-7)


def cohort_summary(cohort: Cohort, columns: Columns = None) -> Summary:
    """The baseline table, the visit counts and the record of the reading."""
    facts: dict[str, Any] = {"subjects": len(cohort)}
    facts |= {"visits": len(cohort.visits)} if cohort.roles.time else {}
    facts |= {"time": cohort.unit} if cohort.unit else {}
    chosen, unlisted = _chosen(cohort, columns)
    tables = {"Baseline": _baseline(cohort, chosen)}
    notes = ["Numbers are mean (SD) or count (%). A marker's baseline is its first measurement."]
    if (cohort.weights != 1).any():
        notes.append("Means, deviations and percentages use the sampling weights; counts do not.")
    if unlisted:
        notes.append(f"Dates and text with many values are not shown: {', '.join(unlisted)}.")
    if cohort.roles.time:
        tables["Visits"] = visit_counts(cohort)
        same = (np.diff(cohort.visit_subject) == 0) & (np.diff(cohort.visit_time) == 0)
        if same.any():
            notes.append(f"Visits at the same time as the subject's last one: {same.sum():,}.")
    if isinstance(cohort, FileCohort):
        tables |= {"On reading": cohort.exclusions} if len(cohort.exclusions) > 1 else {}
        notes += cohort.notes
    return Summary("Cohort", facts, tables, tuple(notes))


def visit_counts(cohort: Cohort) -> pd.DataFrame:
    """Subjects by their number of visits, in ranges if there are many such numbers."""
    counts = np.bincount(cohort.visit_subject, minlength=len(cohort))
    width = -(-(np.ptp(counts) + 1) // MOST_VISIT_COUNTS)
    subjects = np.bincount((counts - counts.min()) // width)
    lows = counts.min() + width * np.arange(len(subjects))
    labels = [f"{low}" if width == 1 else f"{low}–{low + width - 1}" for low in lows]
    return pd.DataFrame([subjects], ["subjects"], labels)


def _chosen(cohort: Cohort, columns: Columns) -> tuple[dict[str, str], list[str]]:
    """The columns to show by label, and those passed over by default."""
    if isinstance(columns, Mapping):
        return dict(columns), []
    if columns is not None:
        return {name: name for name in ([columns] if isinstance(columns, str) else columns)}, []
    names = [name for name in cohort.subjects if name not in vars(cohort.roles).values()]
    names = [name for name in names if not _restates(cohort.subjects[name], cohort.exit_time)]
    unlisted = [name for name in names if not _is_listable(cohort.subjects[name])]
    shown = [name for name in names if name not in unlisted] + marker_columns(cohort)
    return {str(name): name for name in shown}, list(map(str, unlisted))


def _is_listable(column: pd.Series) -> bool:
    if column.dtype.kind in "fiubMm":
        return column.dtype.kind in "fiub"
    # A value for each subject would be a list of names or record numbers.
    return column.nunique() <= min(MOST_LEVELS, max(1, len(column) // 2))


def _first_values(cohort: Cohort, name: str) -> pd.Series:
    if name in cohort.subjects.columns:
        return cohort.subjects[name]
    if name in cohort.visits.columns:
        values, subject = cohort.visits[name], cohort.visit_subject
    else:
        expression = parse_expression(name)
        if expression.is_column and expression.text not in cohort.visits.columns:
            return cohort.subject_column(expression.text)
        visits, measured = measurements(expression, cohort)
        values, subject = pd.Series(measured), cohort.visit_subject[visits]
    return values.groupby(subject).first().reindex(range(len(cohort)))


def _baseline(cohort: Cohort, chosen: Mapping[str, str]) -> pd.DataFrame:
    groups = list(outcome_groups(cohort).items()) + [("all", np.ones(len(cohort), dtype=bool))]
    masks, weights = [mask for _, mask in groups], cohort.weights
    rows = [("subjects", [_share(mask, masks[-1], weights) for mask in masks])]
    variables = [(label, _first_values(cohort, name)) for label, name in chosen.items()]
    if cohort.roles.entry:
        variables.append(("entry", pd.Series(cohort.entry_time)))
    if cohort.roles.exit:
        variables.append(("follow-up", pd.Series(cohort.exit_time - cohort.entry_time)))
    for label, column in variables:
        known = column.notna().to_numpy()
        if column.dtype.kind in "Mm":
            raise DataError(f"{label!r} holds dates or durations; turn them into numbers first.")
        if column.dtype.kind in "fiub" and not column[known].isin([0, 1]).all():
            values = column.to_numpy(dtype=float, na_value=np.nan)
            digits = decimals_for(float(np.std(values[known])), 3)
            cells = [_mean(values[own & known], weights[own & known], digits) for own in masks]
            rows.append((label, cells))
        else:
            codes, levels = pd.factorize(column, sort=True)
            for level, code in _levels(label, levels, column.dtype.kind in "fiub"):
                rows.append((level, [_share(codes == code, own & known, weights) for own in masks]))
        if not known.all():
            rows.append((f"{label} missing", [number((own & ~known).sum()) for own in masks]))
    labels, cells = zip(*rows, strict=True)  # type: ignore[assignment]
    return pd.DataFrame(list(cells), list(labels), [name for name, _ in groups])


def _levels(label: str, levels: pd.Index, is_flag: bool) -> list[tuple[str, int]]:
    """The label and code of each row of a category. Yes or no needs only the one."""
    if is_flag:
        return [(label, len(levels) - 1 if any(levels) else len(levels))] if len(levels) else []
    return [(f"{label}: {level}", code) for code, level in enumerate(levels)]


def _share(chosen: Array, among: Array, weights: Array) -> str:
    if not among.any():
        return ""
    share = weights[chosen & among].sum() / weights[among].sum()
    return f"{(chosen & among).sum():,} ({share:.0%})"


def _mean(values: Array, weights: Array, digits: int) -> str:
    if len(values) < 2:
        return number(values[0], digits) if len(values) else ""
    mean, deviation = np.average(values, weights=weights), np.sqrt(np.cov(values, aweights=weights))
    return f"{number(mean, digits)} ({number(deviation, digits)})"
