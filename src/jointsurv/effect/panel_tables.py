"""A panel of markers as tables for print."""

import pandas as pd

from jointsurv.report.tables import decimals_for, number


def comparison_table(labels: list[str], tidy: pd.DataFrame, level: float) -> pd.DataFrame:
    """Each estimator's interval and z, as in Chu's Table 3.8."""
    columns, digits = {}, _digits(tidy)
    for estimator in ("Cox", "average"):
        rows = tidy.xs(estimator, level="estimator")
        estimate, lower, upper = (_text(rows[k], digits) for k in ("estimate", "lower", "upper"))
        interval = estimate + (" (" + lower + ",\u00a0" + upper + ")").where(lower != "", "")
        columns[f"{estimator} ({100 * level:g}% CI)"] = interval
        columns[f"{estimator} z"] = rows["z"].map(lambda z: number(z, 1))
    return _with_counts(labels, tidy, columns)


def error_table(labels: list[str], tidy: pd.DataFrame) -> pd.DataFrame:
    """The average effect under both variances, as in Chu's Table 4.4."""
    rows, digits = tidy.xs("average", level="estimator"), _digits(tidy)
    columns = {"average": _text(rows["estimate"], digits)}
    for name, error in (("influence", "se"), ("bootstrap", "bootstrap_se")):
        columns[f"{name} SE"] = _text(rows[error], digits + 1)
        columns[f"{name} z"] = (rows["estimate"] / rows[error]).map(lambda z: number(z, 1))
    return _with_counts(labels, tidy, columns)


def _digits(tidy: pd.DataFrame) -> pd.Series:
    """For each marker, the decimals that its smaller standard error warrants, and at least two."""
    smallest = tidy["se"].groupby("marker", sort=False).min()
    return smallest.map(lambda error: max(2, decimals_for(3 * error)))


def _text(values: pd.Series, digits: pd.Series) -> pd.Series:
    return values.astype(object).combine(digits, number)


def _with_counts(labels: list[str], tidy: pd.DataFrame, columns: dict) -> pd.DataFrame:
    """The columns after the counts, with a row for every marker that was asked for."""
    counts = tidy.xs("average", level="estimator")[["participants", "events"]]
    table = counts.map(number).assign(**columns).reindex(labels, fill_value="")
    table.loc[~table.index.isin(counts.index), list(columns)[0]] = "not fitted"
    return table
