"""`Cohort.summary`: who is in a cohort, by how their follow-up ended or by any grouping."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.base import CohortData
from jointsurv.cohort.column_types import plain_levels
from jointsurv.cohort.formulas import learn, measurements, parse_expression, subject_rows
from jointsurv.cohort.groups import Grouping, group_codes, group_labels, group_name
from jointsurv.cohort.transforms import Categories
from jointsurv.errors import DataError, FormulaError, check_option
from jointsurv.numerics import Array
from jointsurv.report.labels import Labels
from jointsurv.report.summary import Summary
from jointsurv.report.tables import decimals_for, number

MOST_LEVELS = 12
MOST_GROUPS = 20
MOST_VISIT_COUNTS = 16
Columns = str | Sequence[str] | Mapping[str, str] | None


def outcome_groups(cohort: CohortData) -> dict[str, Array]:
    """A mask of the subjects for each cause, and for the censored; only those that occur."""
    labels = ["censored", *map(str, cohort.causes)] if cohort.causes else []
    order = [*range(1, len(labels)), 0] if labels else []
    return {labels[k]: cohort.status == k for k in order if (cohort.status == k).any()}


def marker_columns(cohort: CohortData) -> list[str]:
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


def cohort_summary(cohort: CohortData, columns: Columns, by: Grouping | None) -> Summary:
    """The baseline table, the ranges, the visit counts and the record of the reading."""
    facts: dict[str, Any] = {"subjects": len(cohort)}
    facts |= {"visits": len(cohort.visits)} if cohort.roles.time else {}
    facts |= {"time": cohort.unit} if cohort.unit else {}
    facts |= {"by": group_name(by)} if by is not None and group_name(by) else {}
    chosen, unlisted = _chosen(cohort, columns, by)
    variables = {label: _values(cohort, name) for label, name in chosen.items()}
    tables = {"Baseline": _baseline(cohort, variables, by)}
    if len(ranges := _ranges(cohort, variables)):
        tables["Ranges, over all values"] = ranges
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
    if cohort.has_intervals:
        widths = (cohort.exit_time - cohort.event_after_time)[cohort.status > 0]
        notes.append(
            f"Events known only to lie in an interval: {np.count_nonzero(widths):,}, of median "
            f"length {np.median(widths[widths > 0]):.3g}. Follow-up runs to the interval's end."
        )
    if len(cohort.zero_weight_ids):
        notes.append(f"Subjects of weight zero, left out: {len(cohort.zero_weight_ids):,}.")
    # A reader's cohort carries the record of the reading.
    exclusions = getattr(cohort, "exclusions", ())
    if len(exclusions) > 1:
        tables["On reading"] = exclusions
    elif cohort.n_visits_dropped:
        notes.append(f"Visits after exit, left out: {cohort.n_visits_dropped:,}.")
    return Summary("Cohort", facts, tables, (*notes, *getattr(cohort, "notes", ())))


def baseline_table(
    cohort: CohortData, columns: Columns, by: Grouping | None, labels: Any, median: Any
) -> pd.DataFrame:
    """The baseline table alone, in the user's words, with each row saying what its numbers are."""
    words, chosen = Labels(labels), _chosen(cohort, columns, by)[0]
    variables = {label: _values(cohort, name) for label, name in chosen.items()}
    quantities = {k: k for k, own in [*variables.items(), *_follow_up(cohort)] if _is_quantity(own)}
    quantities |= {name: label for label, name in chosen.items() if label in quantities}
    median = [median] if isinstance(median, str) else list(median or ())
    for name in median:
        check_option("median", name, list(quantities))
    table = _baseline(cohort, variables, by, words, [quantities[name] for name in median])
    words.check([*cohort.subjects, *cohort.visits])
    return table


def visit_counts(cohort: CohortData) -> pd.DataFrame:
    """Subjects by their number of visits, in ranges if there are many such numbers."""
    counts = np.bincount(cohort.visit_subject, minlength=len(cohort))
    width = -(-(np.ptp(counts) + 1) // MOST_VISIT_COUNTS)
    subjects = np.bincount((counts - counts.min()) // width)
    lows = counts.min() + width * np.arange(len(subjects))
    labels = [f"{low}" if width == 1 else f"{low}–{low + width - 1}" for low in lows]
    return pd.DataFrame([subjects], ["subjects"], labels)


def plot_tables(
    cohort: CohortData, markers: str | Sequence[str] | None
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """For `cohort_plot`: each marker's measurements, and each subject's follow-up and outcome."""
    if markers is None:
        varied = sorted(marker_columns(cohort), key=lambda name: cohort.visits[name].nunique() < 10)
        markers = varied[:1]
    groups = outcome_groups(cohort) or {"all": np.ones(len(cohort), dtype=bool)}
    outcome = pd.Categorical.from_codes(np.argmax(list(groups.values()), axis=0), list(groups))
    measured = {}
    for marker in [markers] if isinstance(markers, str) else markers:
        expression = parse_expression(f"`{marker}`" if marker in cohort.visits.columns else marker)
        visits, value = measurements(learn(expression, cohort), cohort)
        subject = cohort.visit_subject[visits]
        columns = {"subject": subject, "time": cohort.visit_time[visits], "value": value}
        columns |= {"weight": cohort.weights[subject], "outcome": outcome[subject]}
        measured[marker] = pd.DataFrame(columns)
    subjects = pd.DataFrame(
        {"entry": cohort.entry_time, "exit": cohort.exit_time, "outcome": outcome}
    )
    return measured, subjects


def _chosen(cohort: CohortData, columns: Columns, by: Any) -> tuple[dict[str, str], list[str]]:
    """The columns to show by label, and those passed over by default."""
    if isinstance(columns, Mapping):
        return dict(columns), []
    if columns is not None:
        return {name: name for name in ([columns] if isinstance(columns, str) else columns)}, []
    grouped = by if isinstance(by, list | tuple) else [by] if isinstance(by, str) else []
    names = [
        name for name in cohort.subjects if name not in (*vars(cohort.roles).values(), *grouped)
    ]
    names = [name for name in names if not _restates(cohort.subjects[name], cohort.exit_time)]
    unlisted = [name for name in names if not _is_listable(cohort.subjects[name])]
    shown = [name for name in names if name not in unlisted] + marker_columns(cohort)
    return {str(name): name for name in shown}, list(map(str, unlisted))


def _is_listable(column: pd.Series) -> bool:
    if column.dtype.kind in "fiubMm":
        return column.dtype.kind in "fiub"
    # A value for each subject would be a list of names or record numbers.
    return column.nunique() <= min(MOST_LEVELS, max(1, len(column) // 2))


def _values(cohort: CohortData, name: str) -> pd.Series:
    """Every value of a column or an expression, indexed by its subject's position."""
    if name in cohort.subjects.columns:
        return cohort.subjects[name].reset_index(drop=True)
    if name in cohort.visits.columns:
        return cohort.visits[name].set_axis(cohort.visit_subject)
    expression = parse_expression(name)
    if expression.is_column:
        name = expression.variables[0]
        known = name in cohort.visits.columns
        return (
            _values(cohort, name) if known else cohort.subject_column(name).reset_index(drop=True)
        )
    if set(expression.variables) <= set(cohort.subjects.columns):
        present = cohort.subjects[list(expression.variables)].notna().all(axis=1).to_numpy()
        rows = subject_rows(cohort.select(cohort.ids[present]))
        value = expression.learn(rows).evaluate(rows)
        if isinstance(value, Categories):
            value = pd.Categorical(value.values, value.levels)
        if np.ndim(value) != 1:
            raise FormulaError(f"{name!r} must give one value for each subject.")
        return pd.Series(value, np.flatnonzero(present))
    visits, values = measurements(learn(expression, cohort), cohort)
    return pd.Series(values, cohort.visit_subject[visits])


def _follow_up(cohort: CohortData) -> list[tuple[str, pd.Series]]:
    entry = [("entry", pd.Series(cohort.entry_time))] if cohort.roles.entry else []
    length = pd.Series(cohort.exit_time - cohort.entry_time)
    return [*entry, ("follow-up", length)] if cohort.roles.exit else entry


def _is_quantity(column: pd.Series) -> bool:
    return column.dtype.kind in "fiu" and not column.dropna().isin([0, 1]).all()


def _ranges(cohort: CohortData, variables: Mapping[str, pd.Series]) -> pd.DataFrame:
    """The extremes of each quantity at any visit, where a slip in typing or a code shows."""
    columns = [*variables.items(), *_follow_up(cohort)]
    columns += [("visit time", pd.Series(cohort.visit_time))] if cohort.roles.time else []
    columns += [("sampling weight", pd.Series(cohort.weights))]
    known = {label: own.dropna().to_numpy(float) for label, own in columns if _is_quantity(own)}
    rows = [(len(own), own.min(), np.median(own), own.max()) for own in known.values()]
    return pd.DataFrame(rows, list(known), ["values", "min", "median", "max"])


def _groups(cohort: CohortData, by: Grouping | None, words: Labels) -> list[tuple[str, Array]]:
    if by is None:
        return [(words.get(name, name), own) for name, own in outcome_groups(cohort).items()]
    codes, labels = group_codes(cohort, by, "by")
    if len(labels) > MOST_GROUPS:
        raise DataError(
            f"by= makes {len(labels):,} groups, and a table takes {MOST_GROUPS}. Group its values "
            "first, as in by=pandas.qcut(cohort.subjects[column], 3)."
        )
    names = group_labels(labels, group_name(by), words)
    if isinstance(labels[0], int | float) and group_name(by):
        pairs = zip(names, plain_levels(labels), strict=True)
        names = [f"{words(group_name(by))}: {n}" if n == str(own) else n for n, own in pairs]
    return [(name, codes == code) for code, name in enumerate(names)]


def _baseline(
    cohort: CohortData,
    values: Mapping[str, pd.Series],
    by: Grouping | None,
    labels: Labels | None = None,
    median: Sequence[str] = (),
) -> pd.DataFrame:
    """With `labels` it is for a paper, and each row names its statistic."""
    words = labels or Labels(None)

    def fixed(text: str) -> str:
        return words.get(text, text.capitalize() if labels else text)

    groups = [*_groups(cohort, by, words), (fixed("all"), np.ones(len(cohort), dtype=bool))]
    masks, weights = [mask for _, mask in groups], cohort.weights
    rows = [(fixed("subjects"), "n (%)", [_share(mask, masks[-1], weights) for mask in masks])]
    variables = [
        (name, words(name) if labels else name, own.groupby(level=0).first())
        for name, own in values.items()
    ]
    unit = f", {cohort.unit}" if labels and cohort.unit else ""
    variables += [(k, words.get(k, fixed(k) + unit), own) for k, own in _follow_up(cohort)]
    for name, label, given in variables:
        column = given.reindex(range(len(cohort)))
        known = column.notna().to_numpy()
        if column.dtype.kind in "Mm":
            raise DataError(f"{name!r} holds dates or durations; turn them into numbers first.")
        if _is_quantity(column):
            numbers = column.to_numpy(dtype=float, na_value=np.nan)
            digits = decimals_for(float(np.std(numbers[known])), 3)
            cell, kind = (_median, "median (IQR)") if name in median else (_mean, "mean (SD)")
            cells = [cell(numbers[own & known], weights[own & known], digits) for own in masks]
            rows.append((label, kind, cells))
        else:
            codes, levels = pd.factorize(column, sort=True)
            for level, code in _levels(levels, column.dtype.kind in "fiub"):
                shown = label if level is None else f"{label}: {words.level(name, level)}"
                cells = [_share(codes == code, own & known, weights) for own in masks]
                rows.append((shown, "n (%)", cells))
        if not known.all():
            rows.append((f"{label} missing", "n", [number((own & ~known).sum()) for own in masks]))
    if by is not None:
        for name, ended in outcome_groups(cohort).items():
            cells = [_share(ended, own, weights) for own in masks]
            rows.append((f"{fixed('outcome')}: {words.get(name, name)}", "n (%)", cells))
    index = [f"{label}, {kind}" if labels else label for label, kind, _ in rows]
    return pd.DataFrame([row[2] for row in rows], index, [group[0] for group in groups])


def _levels(levels: pd.Index, is_flag: bool) -> list[tuple[Any, int]]:
    """The level and code of each row of a category. Yes or no needs only the one."""
    if is_flag:
        return [(None, len(levels) - 1 if any(levels) else len(levels))] if len(levels) else []
    return [(level, code) for code, level in enumerate(plain_levels(levels))]


def _median(values: Array, weights: Array, digits: int) -> str:
    if not len(values):
        return ""
    weighted: dict[str, Any] = {"weights": weights, "method": "inverted_cdf"}
    quartiles = np.quantile(values, [0.5, 0.25, 0.75], **(weighted if np.ptp(weights) else {}))
    return "{} ({} to {})".format(*(number(each, digits) for each in quartiles))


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
