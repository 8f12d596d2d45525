"""Stata, SAS and SPSS files, whose dates are numbers that only a display format marks."""

import codecs
import re
from pathlib import Path

import numpy as np
import pandas as pd

from jointsurv.cohort.readers.dates import from_seconds
from jointsurv.cohort.readers.sheets import Sheet, typed_sheet, wrong_encoding
from jointsurv.errors import DataError

STATISTICAL = {
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
    ".sav": "sav",
    ".zsav": "sav",
}
DAY = 86_400
SAS_AND_STATA_EPOCH, SPSS_EPOCH = "1960-01-01", "1582-10-14"

# Families of formats, without their widths. pyreadstat itself knows only a few spellings.
SAS_DATETIME = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)|NLDATM\w*|[A-Z]{3}DFDT"
    r"|(B|E|IS|ND)8601(D[NTXZ]|LX)"
)
SAS_DATE = (
    r"DATE|DAY|DOWNAME|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPSZ]?|YYMON|MON(NAME|TH|YY)"
    r"|QTRR?|YEAR|WEEK(DAT[EX]|DAY|[UVW])|YYWEEK[UVW]|WORDDAT[EX]|JUL(DAY|IAN)|PDJUL[GI]"
    r"|NENGO|MINGUO|HDATE|HEBDATE|NLDATE\w*|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)"
    r"|(B|E|IS|ND)8601DA"
)
SAS_DURATION = r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIM\w+|(B|E|IS|ND)8601(T[MXZ]|LZ)"
SPSS_DATE = r"[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR"
SPSS_DURATION = r"[DM]?TIME"
# The months that began just after a leap second, which Stata's %tC counts and %tc does not.
AFTER_LEAP_SECONDS = np.array(
    [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
    + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
    "datetime64[s]",
)


def statistical_sheet(path: Path, encoding: str | None) -> Sheet:
    """The file's columns, with every date as a date and every clock time as a duration."""
    import pyreadstat

    kind = STATISTICAL[path.suffix.lower()]
    # iconv lacks some of Python's spellings, such as "latin-1".
    name = encoding and codecs.lookup(encoding).name.removesuffix("-sig")
    try:
        frame, meta = getattr(pyreadstat, f"read_{kind}")(
            path, encoding=name, disable_datetime_conversion=True
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise wrong_encoding(encoding) from error
        raise DataError(f"It cannot be read as a {path.suffix} file: {error}") from error
    convert = {"dta": _stata, "sav": _spss}.get(kind, _sas)
    columns, unreadable = dict(frame.items()), {}
    for name, shown in meta.original_variable_types.items():
        if not shown or meta.readstat_variable_types[name] == "string":
            continue
        if re.match("%-?tb", shown):
            unreadable[name] = "counts the days of a business calendar, which the file lacks"
        else:
            columns[name] = convert(columns[name], shown)
    return typed_sheet(columns.items(), meta.variable_value_labels, unreadable)


def _family(shown: str) -> str:
    return shown.upper().rstrip("0123456789.")


def _sas(column: pd.Series, shown: str) -> pd.Series:
    for pattern, seconds in ((SAS_DATETIME, 1), (SAS_DATE, DAY)):
        if re.fullmatch(pattern, _family(shown)):
            return from_seconds(column.astype(float) * seconds, SAS_AND_STATA_EPOCH)
    return from_seconds(column) if re.fullmatch(SAS_DURATION, _family(shown)) else column


def _spss(column: pd.Series, shown: str) -> pd.Series:
    if re.fullmatch(SPSS_DATE, _family(shown)):
        return from_seconds(column, SPSS_EPOCH)
    return from_seconds(column) if re.fullmatch(SPSS_DURATION, _family(shown)) else column


def _stata(column: pd.Series, shown: str) -> pd.Series:
    """A week, month, quarter or half-year becomes its first day. A year (%ty) stays a number."""
    found = re.match(r"%-?(?:t([cCdwmqh])|d)", shown)
    if not found:
        return column
    unit, count = found[1] or "d", column.astype(float)
    if unit in "cC":
        seconds = count / 1000
        if unit == "C":
            leaps = (np.sort(AFTER_LEAP_SECONDS) - np.datetime64(SAS_AND_STATA_EPOCH)).astype(float)
            seconds -= np.searchsorted(leaps + np.arange(len(leaps)), seconds, "right")
        return from_seconds(seconds, SAS_AND_STATA_EPOCH)
    if unit == "d":
        return from_seconds(count * DAY, SAS_AND_STATA_EPOCH)
    # Stata's year has 52 weeks, the first of which starts on 1 January.
    months, days = (
        (count // 52 * 12, count % 52 * 7)
        if unit == "w"
        else (count * {"m": 1, "q": 3, "h": 6}[unit], count * 0)
    )
    epoch = np.datetime64(SAS_AND_STATA_EPOCH)
    first = (epoch.astype("datetime64[M]") + months.fillna(0).to_numpy(int)).astype(epoch.dtype)
    return from_seconds(((first - epoch).astype(float) + days) * DAY, SAS_AND_STATA_EPOCH)
