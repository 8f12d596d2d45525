"""Putting numbers and dates on one time axis."""

import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jointsurv.cohort.tables import as_numbers
from jointsurv.errors import DataError, OptionError, listing
from jointsurv.numerics import Array

DAYS_PER_YEAR = 365.25
YEAR = pd.Timedelta(DAYS_PER_YEAR, unit="D")
# Microseconds reach the year 9999, which databases use for "not yet"; nanoseconds end in 2262.
DATE = "datetime64[us]"
YEAR_SPAN = YEAR.to_timedelta64().astype("timedelta64[us]")
FIRST_PLACEHOLDER = np.datetime64("2262-01-01")
FIRST_DATE = np.datetime64("1678-01-01")
YEARS_PER_UNIT = {
    "years": 1.0,
    "months": 1 / 12,
    "weeks": 7 / DAYS_PER_YEAR,
    "days": 1 / DAYS_PER_YEAR,
}
# The relative gap below which two times are one time; R's survival package uses the same.
TIE_TOLERANCE = float(np.sqrt(np.finfo(float).eps))


@dataclass(frozen=True)
class Scale:
    """How a cohort's times were given: as "numbers", "durations" or "dates".

    `origin_rule` and `origin` are as in `TimeAxis`. `stated` says that the user chose the origin
    of dates, or the unit of durations.
    """

    given_as: str
    origin_rule: str | None = None
    origin: str | None = None
    stated: bool = False


def holds_durations(column: pd.Series) -> bool:
    """Whether a column holds durations, in pandas's type or as `datetime.timedelta`."""
    return column.dtype.kind == "m" or pd.api.types.infer_dtype(column) == "timedelta"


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
    dates = _dates_or_placeholders(column, ids)
    refuse_placeholders(dates, str(column.name), ids)
    return dates.astype("datetime64[ns]")


def _dates_or_placeholders(column: pd.Series, ids: pd.Index | pd.Series) -> Array:
    if not holds_dates(column) and column.notna().any():
        raise DataError(
            f"Column {column.name!r} should hold dates, as the cohort's other times do, but has "
            f"{listing(column.dropna(), most=3)}. Give all its times in one form; text that "
            "is not year first needs pandas.to_datetime."
        )
    is_text = column.dtype.kind != "M"
    read = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True, cache=is_text)
    dates = read.dt.tz_localize(None).to_numpy(dtype=DATE, copy=True)
    unread = np.isnat(dates) & column.notna().to_numpy()
    if unread.any():
        # pandas 2 reads text and date objects only as far as 2262.
        dates[unread] = pc.strptime(
            column[unread].astype(str).str[:10].tolist(), "%Y-%m-%d", "us", error_is_null=True
        ).to_numpy(zero_copy_only=False)
        unread &= ~_are_placeholders(dates)
    if unread.any():
        raise DataError(
            f"Column {column.name!r} has {listing(column[unread])} for ids "
            f"{listing(np.asarray(ids)[unread])}, which cannot be read as year-month-day."
        )
    return dates


def _are_placeholders(dates: Array) -> Array:
    return (dates >= FIRST_PLACEHOLDER) | (dates < FIRST_DATE)


def refuse_placeholders(dates: Array, name: str, ids: pd.Index | pd.Series) -> None:
    """Raise `DataError` for a date such as 9999-12-31 where a real one is needed."""
    far = _are_placeholders(dates)
    if far.any():
        raise DataError(
            f"Column {name!r} has a placeholder such as 9999-12-31 "
            f"for ids {listing(np.asarray(ids)[far])}. Put the real date in its place; for "
            "follow-up that has not ended, that is the date of last contact."
        )


def on_time_axis(
    column: pd.Series, ids: pd.Index | pd.Series, origin: Array | None, unit: str | None = None
) -> Array:
    """Numbers as they are, durations in `unit`, or dates in `unit` (else years) since `origin`."""
    span = np.timedelta64(round(YEAR.total_seconds() * YEARS_PER_UNIT[unit or "years"]), "s")
    if origin is not None:
        return (_dates_or_placeholders(column, ids) - origin.astype(DATE)) / span
    if holds_durations(column):
        if unit is None:
            raise DataError(
                f"Column {column.name!r} holds durations, and the cohort's other times are "
                "numbers. Give their unit with unit=, and the durations are put in it."
            )
        return pd.to_timedelta(column).to_numpy("timedelta64[us]") / span
    if holds_dates(column):
        raise DataError(
            f"Column {column.name!r} holds dates, but the cohort's times are numbers. Give all its "
            "times in one form, or rename the column if it is not one of them."
        )
    return as_numbers(column, ids)


def origin_dates(origin: Any, subjects: pd.DataFrame) -> Array:
    """Each subject's time zero, from a column name or from one date for all."""
    if isinstance(origin, str) and origin in subjects.columns:
        column = subjects[origin]
    elif pd.api.types.is_list_like(origin):
        raise DataError("origin= takes one date, or the name of a column with each subject's.")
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
