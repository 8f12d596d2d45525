"""Putting numbers and dates on one time axis."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.tables import as_numbers
from jointsurv.errors import DataError, OptionError, listing
from jointsurv.numerics import Array

DAYS_PER_YEAR = 365.25
YEAR = pd.Timedelta(DAYS_PER_YEAR, unit="D")
YEARS_PER_UNIT = {
    "years": 1.0,
    "months": 1 / 12,
    "weeks": 7 / DAYS_PER_YEAR,
    "days": 1 / DAYS_PER_YEAR,
}
# The relative gap below which two times are one time; R's survival package uses the same.
TIE_TOLERANCE = float(np.sqrt(np.finfo(float).eps))


def holds_dates(column: pd.Series) -> bool:
    """Whether a column holds dates, as timestamps, `datetime.date` or year-first text."""
    if column.dtype.kind in "Mfiubm":
        return column.dtype.kind == "M"
    present = column.dropna()
    first = present.iloc[0] if len(present) else None
    if isinstance(first, str):
        return len(first) >= 8 and first[:4].isdigit() and first[4] in "-/"
    return isinstance(first, datetime.date)


def as_dates(column: pd.Series, ids: pd.Index | pd.Series) -> Array:
    """A column as datetime64, with NaT where it is missing. Zoned times become UTC."""
    if not holds_dates(column) and column.notna().any():
        raise DataError(
            f"Column {column.name!r} should hold dates, as the cohort's other times do, but has "
            f"{listing(column.dropna(), most=3)}. Convert it with pandas.to_datetime."
        )
    is_text = column.dtype.kind != "M"
    dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True, cache=is_text)
    unread = (dates.isna() & column.notna()).to_numpy()
    if unread.any():
        raise DataError(
            f"Column {column.name!r} has {listing(column[unread])} for ids "
            f"{listing(np.asarray(ids)[unread])}, which cannot be read as year-month-day."
        )
    return dates.dt.tz_localize(None).to_numpy(dtype="datetime64[ns]")


def on_time_axis(column: pd.Series, ids: pd.Index | pd.Series, origin: Array | None) -> Array:
    """Numbers as they are, or dates as years since `origin`."""
    if origin is not None:
        return (as_dates(column, ids) - origin) / YEAR.to_timedelta64()
    if column.dtype.kind == "m":
        raise DataError(
            f"Column {column.name!r} holds durations. Divide it by a unit, such as "
            "pandas.Timedelta(1, 'D')."
        )
    if holds_dates(column):
        raise DataError(f"Column {column.name!r} holds dates, but the cohort's times are numbers.")
    return as_numbers(column, ids)


def origin_dates(origin: Any, subjects: pd.DataFrame) -> Array:
    """Each subject's time zero, from a column name or from one date for all."""
    if isinstance(origin, str) and origin in subjects.columns:
        column = subjects[origin]
    else:
        column = pd.Series(origin, index=subjects.index, name="origin")
        if not holds_dates(column):
            raise DataError(
                f"origin={origin!r} is neither a date nor a column with one date for each subject."
            )
    dates = as_dates(column, subjects.index)
    if np.isnat(dates).any():
        ids = listing(subjects.index[np.isnat(dates)])
        raise DataError(f"Column {column.name!r} is missing for ids {ids}.")
    return dates


def merge_near_ties(columns: list[Array]) -> tuple[list[Array], float]:
    """Give times that differ by rounding only the smallest of their values.

    Returns the columns and the tolerance: `TIE_TOLERANCE` times the mean absolute distinct time.
    """
    distinct, codes = np.unique(np.concatenate(columns), return_inverse=True)
    tolerance = TIE_TOLERANCE * float(np.abs(distinct).mean()) if len(distinct) else 0.0
    is_new = np.diff(distinct, prepend=-np.inf) > tolerance
    merged = distinct[is_new][np.cumsum(is_new) - 1][codes]
    return np.split(merged, np.cumsum([len(column) for column in columns])[:-1]), tolerance


def snap(asked: Any, known: Array, tolerance: float) -> Array:
    """Each time asked about, or else the latest of `known` that is within `tolerance` of it."""
    known = np.sort(known)
    nearest = known[np.searchsorted(known, asked + tolerance, "right") - 1]
    return np.where(np.abs(nearest - asked) <= tolerance, nearest, asked)


def read_time(name: str, value: Any) -> float:
    """One finite time."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise OptionError(f"{name}={value!r} should be one number, on the cohort's time axis.")
    if not np.isfinite(value):
        raise OptionError(f"{name}={value!r} must be finite.")
    return float(value)


def read_times(times: Any) -> Array:
    """One finite time or several, as an array."""
    given = np.atleast_1d(times)
    if given.size == 0:
        raise OptionError("times is empty.")
    if given.ndim > 1 or given.dtype.kind not in "fiu" or not np.isfinite(given).all():
        raise OptionError("times must be a list of finite numbers, on the cohort's time axis.")
    return given.astype(float)
