"""Dates as people write them. The order of day and month is proved or given, never guessed."""

import pandas as pd

from jointsurv.cohort.times import as_dates
from jointsurv.errors import DataError, listing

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


def refuse_numbered_dates(column: pd.Series, otherwise: str = "") -> None:
    """Raise `DataError` if a column looks like dates that were saved as numbers."""
    for (low, high), advice in DATES_AS_NUMBERS.items():
        if column.dtype.kind in "fi" and low <= column.min() and column.max() <= high:
            raise DataError(
                f"Column {column.name!r} has values such as {column.min()}, which look like "
                f"{advice}{otherwise}."
            )


def checked_dates(column: pd.Series, ids: pd.Series) -> pd.Series:
    """A column that a file's format defines as dates."""
    refuse_numbered_dates(column)
    return pd.Series(as_dates(column, ids), column.index)


def read_dates(text: pd.Series, date_format: str | None) -> pd.Series:
    """Text that matches `DATE`, as timestamps. Zoned times become UTC."""

    def parse(values: pd.Series, pattern: str | None, **options: bool) -> pd.Series:
        dates = pd.to_datetime(values, format=pattern, errors="coerce", utc=True, **options)
        return dates.dt.tz_localize(None).astype("datetime64[ns]")

    dates = parse(text, date_format or "ISO8601")
    if date_format and "%y" in date_format and (dates > pd.Timestamp.now()).any():
        raise DataError(
            f"has {listing(text[dates > pd.Timestamp.now()], 3)}, which a two-digit year puts in "
            "the future. Save the years with four digits."
        )
    rest = text[dates.isna()]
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
        raise DataError(
            f"has {listing(text[dates.isna()], 3)}, which no calendar has, or which is centuries "
            "away. Correct it, or list a code for 'not recorded' in missing=."
        )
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
