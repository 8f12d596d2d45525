"""Dates as people write them. The order of day and month is proved or given, never guessed."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jointsurv.cohort.times import as_dates
from jointsurv.errors import DataError, listing
from jointsurv.numerics import Array

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
CLOCK = r"(?:[ T:]\s*\d{1,2}:\d\d\S*(?: ?[ap]m| ?utc| ?[+-]\d\d:?\d\d)?)?"
YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
YEAR_LAST = r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d\d)"
NAMED = rf"(?:\d{{1,2}}\.?[- /]?{MONTH}[- /]?|{MONTH} \d{{1,2}},? )(?:\d{{4}}|\d\d)"
DATE = rf"(?i)^(?:{YEAR_FIRST}|{YEAR_LAST}|{NAMED}){CLOCK}$"

# The numbers that a spreadsheet, or a program that writes 20200131, gives to recent dates.
DATES_AS_NUMBERS = {
    (25_569, 73_050): "a spreadsheet's numbers for dates. Format them as dates and save again",
    (19_000_101, 21_001_231): "dates without separators. Give date_format='%Y%m%d'",
}
PLACEHOLDER_NUMBERS = (2_958_465, 99_991_231, 99_999_999)
# What databases put for "never", "not yet" or "unknown". Any date in these years is one.
PLACEHOLDER_YEARS = (
    *(0, 1, 1000, 1111, 1582, 1600, 1601, 1753, 2500, 2999, 3000, 3999, 4000, 4712, 5000),
    *(7777, 8888, *range(9000, 10_001)),
)
# These could be real, so each is a placeholder only if it is far from the column's other dates.
PLACEHOLDER_DAYS = np.array(
    ["1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1901-01-01"]
    + ["2099-01-01", "2099-09-09", "2099-12-31", "2100-01-01", "2100-12-31", "2199-12-31"],
    "datetime64[D]",
)
FAR = np.timedelta64(20 * 365, "D")
NO_SUCH_DATE = (
    "which no calendar has, or which is centuries away. Correct it, or list a code for "
    "'not recorded' in missing=."
)


def from_seconds(seconds: pd.Series, epoch: str | None = None) -> pd.Series:
    """Dates so many seconds after `epoch`, or else durations. Infinite ones are missing."""
    values = seconds.to_numpy(float, na_value=np.nan)
    known = np.isfinite(values)
    # Milliseconds are exact in a float, and reach any year; the clip only averts an overflow.
    elapsed = np.rint(np.where(known, values, 0).clip(-1e15, 1e15) * 1000).astype("timedelta64[ms]")
    elapsed[~known] = np.timedelta64("NaT")
    return pd.Series(elapsed if epoch is None else np.datetime64(epoch) + elapsed, seconds.index)


def without_placeholders(dates: Array) -> Array:
    """Dates of any resolution in nanoseconds, with NaT for a placeholder such as 9999-12-31."""
    days, gap = dates.astype("datetime64[D]"), np.isnat(dates)
    years = days.astype("datetime64[Y]").astype(np.int64) + 1970
    gap |= np.isin(years, PLACEHOLDER_YEARS)
    if (wild := ~gap & ((years < 1678) | (years > 2261))).any():
        raise DataError(f"has {listing(days[wild].astype(str), 3)}, {NO_SUCH_DATE}")
    doubtful = np.isin(days, PLACEHOLDER_DAYS)
    others = days[~gap & ~doubtful]
    for day in np.unique(days[doubtful]):
        if not (np.abs(others - day) < FAR).any():
            gap |= days == day
    return np.where(gap, np.datetime64("NaT"), dates).astype("datetime64[ns]")


def refuse_numbered_dates(column: pd.Series, otherwise: str = "") -> None:
    """Raise `DataError` if a column looks like dates that were saved as numbers."""
    if column.dtype.kind not in "fi":
        return
    column = column[~column.isin(PLACEHOLDER_NUMBERS)]
    for (low, high), advice in DATES_AS_NUMBERS.items():
        if low <= column.min() and column.max() <= high:
            raise DataError(
                f"Column {column.name!r} has values such as {column.min()}, which look like "
                f"{advice}{otherwise}."
            )


def checked_dates(column: pd.Series, ids: pd.Series) -> pd.Series:
    """A column that a file's format defines as dates."""
    refuse_numbered_dates(column)
    return pd.Series(as_dates(column, ids), column.index)


def read_dates(text: pd.Series, date_format: str | None) -> pd.Series:
    """Text that matches `DATE`, as timestamps. Zoned times become UTC, and placeholders NaT."""
    found = pc.extract_regex(pa.array(text), r"^(?:[^:]*?\D)??(?P<year>\d{4})")
    year = pc.struct_field(found, "year").cast(pa.float64()).to_numpy(zero_copy_only=False)
    dates = _parse_dates(text[~np.isin(year, PLACEHOLDER_YEARS)], date_format).reindex(text.index)
    return pd.Series(without_placeholders(dates.to_numpy()), text.index)


def _parse_dates(text: pd.Series, date_format: str | None) -> pd.Series:
    def parse(values: pd.Series, pattern: str | None) -> pd.Series:
        dates = pd.to_datetime(values, format=pattern, errors="coerce", utc=True, cache=False)
        dates = dates.dt.tz_localize(None)
        return dates.where(dates.dt.year.between(1678, 2261)).astype("datetime64[ns]")

    dates = parse(text, date_format or "ISO8601")
    if date_format and "%y" in date_format and (dates > pd.Timestamp.now()).any():
        raise DataError(
            f"has {listing(text[dates > pd.Timestamp.now()], 3)}, which a two-digit year puts in "
            "the future. Save the years with four digits."
        )
    rest = text[dates.isna()]
    if rest.empty:
        return dates
    short = rest.str.fullmatch(rf"(?i)(?!{YEAR_FIRST}).*[^\d:]\d\d{CLOCK}")
    short &= ~rest.str.contains(r"\d{4}")
    if short.any():
        raise DataError(
            f"has dates such as {rest[short].iloc[0]!r}, with no century. Save the years with "
            "four digits, or give date_format=, such as '%d/%m/%y'."
        )
    parts = rest.str.extract(f"^{YEAR_LAST}(.*)").dropna()
    if len(parts) and date_format:
        raise DataError(f"has {listing(rest[parts.index], 3)}, not in the form {date_format!r}.")
    if len(parts):
        day, month = _day_and_month(rest[parts.index], parts[0], parts[1])
        rest = rest.mask(
            rest.index.isin(parts.index), parts[2] + "-" + month + "-" + day + parts[3]
        )
    # SAS joins a date to its time with a colon.
    rest = rest.str.replace(r"(?<=\d{4}):", " ", n=1, regex=True)
    dates = dates.fillna(parse(rest, "ISO8601"))
    # The lenient parser would swap an impossible month with the day, so it sees no such date.
    wordy = rest[dates[rest.index].isna() & ~rest.str.match(r"\d{4}\D(?:1[3-9]|[2-9]\d)")]
    dates = dates.fillna(parse(wordy, "mixed"))
    if dates.isna().any():
        raise DataError(f"has {listing(text[dates.isna()], 3)}, {NO_SUCH_DATE}")
    return dates


def _day_and_month(text: pd.Series, first: pd.Series, second: pd.Series) -> tuple[pd.Series, ...]:
    day_first, month_first = first.astype(int) > 12, second.astype(int) > 12
    if day_first.any() and month_first.any():
        raise DataError(
            f"has both {text[day_first].iloc[0]!r}, with the day first, and "
            f"{text[month_first].iloc[0]!r}, with the month first. Write them one way."
        )
    unsure = first.astype(int) != second.astype(int)
    if unsure.any() and not (day_first.any() or month_first.any()):
        raise DataError(
            f"has dates such as {text[unsure].iloc[0]!r}, and none shows whether the day or the "
            "month is first. Give date_format=, such as '%d/%m/%Y' or '%m/%d/%Y'."
        )
    return (first, second) if day_first.any() else (second, first)
