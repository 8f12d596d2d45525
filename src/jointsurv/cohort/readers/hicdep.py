"""HICDEP's tables as one cohort, with the dates from which seroconversion windows are built."""

import re
from dataclasses import replace
from pathlib import Path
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
from jointsurv.cohort.readers.dates import checked_dates
from jointsurv.cohort.readers.exclusions import FileCohort, Sieve
from jointsurv.cohort.readers.files import SUFFIXES, plain_name
from jointsurv.cohort.readers.ids import require_one_spelling
from jointsurv.cohort.tables import as_numbers
from jointsurv.cohort.times import origin_dates
from jointsurv.errors import DataError, listing

ID = "PATIENT"
UNKNOWN_DATE = pd.Timestamp("1911-11-11")
DAY = pd.Timedelta(1, "D")
# Each table's required fields, and then the others that are used.
FIELDS = {
    "tblBAS": (
        (),
        ("BIRTH_D", "FRSVIS_D", "ENROL_D", "HIV_POS_D", "SEROCO_D", "SEROHOW", "RECART_Y")
        + ("RECART_D", "SEX", "GENDER", "MODE"),
    ),
    "tblLAB_CD4": (("CD4_D", "CD4_V"), ("CD4_U",)),
    "tblART": (("ART_SD",), ("ART_START_RS",)),
    "tblLTFU": ((), ("DROP_D", "DEATH_Y", "DEATH_D", "L_ALIVE_D")),
}
COUNT_UNIT = r"1(\.0)?|(cells)?(/|per)(µl|μl|ul|mm3|mm³)"
PERCENT_UNIT = r"2(\.0)?|%|percent(age)?"
PRECISIONS = ("D", "M", "Y", "<", ">", "U")
PROPHYLAXIS = (40, 50)
HAEMOPHILIA, PERINATAL = 4, 8
MIDPOINT, OBSERVED = 1, (2, 3)


def hicdep_cohort(
    folder: FilePath,
    last_negative: str | None,
    enrolled_from: Any,
    exclude: Any,
    options: FileOptions,
) -> FileCohort:
    """The cohort of `read_hicdep`, before its windows are built."""
    tables = _tables(Path(folder).expanduser(), options, as_list(last_negative))
    base, counts = tables["tblBAS"], tables["tblLAB_CD4"]
    if "RECART_D" not in base and "tblART" not in tables:
        raise DataError("Dating needs the start of treatment: tblART, or RECART_D in tblBAS.")
    for name in {"tblBAS", "tblLTFU"} & set(tables):
        repeated = tables[name].loc[tables[name][ID].duplicated(), ID]
        if len(repeated):
            raise DataError(f"{name} has more than one row for ids {listing(repeated)}.")
    for name, table in tables.items():
        # Such rows would find no patient, and someone treated would pass for untreated.
        require_one_spelling(pd.Index(table[ID].unique()), pd.Index(base[ID]), name, "tblBAS")
    sieve = Sieve(counts, base, ID)
    sieve.exclude(exclude)
    sieve.drop_subjects("not in tblBAS", sieve.ids.difference(base[ID]))
    sieve.drop_subjects("no CD4 value", sieve.ids.difference(counts[ID]))
    people = _people(sieve, last_negative)
    sieve.drop_subjects("infected at birth", people.index[people["MODE"] == str(PERINATAL)])
    if enrolled_from is not None:
        late_enough = people["registered"] >= origin_dates(enrolled_from, people)
        sieve.drop_subjects("enrolled earlier, or date unknown", people.index[~late_enough])
    people["treated"] = _treatment(sieve, tables.get("tblART"))
    _counts(sieve)
    people = people.join(_follow_up(sieve, tables.get("tblLTFU"), people["treated"]), how="inner")
    sieve.subjects = people.reset_index()
    sieve.visits = sieve.visits.assign(date=sieve.visits["time"])
    return sieve.cohort(time="time", exit="exit", event="death")


def _tables(folder: Path, options: FileOptions, extra: list[str]) -> dict[str, pd.DataFrame]:
    if not folder.is_dir():
        raise DataError(
            f"{folder} is not a folder. Give the folder that holds tblBAS and the rest."
        )
    files = [file for file in sorted(folder.iterdir()) if file.suffix.lower() in SUFFIXES]
    tables = {}
    for name, (required, optional) in FIELDS.items():
        # A table's name may be followed by a date, but not by more of another table's name.
        pattern = rf"(tbl)?{plain_name(name[3:])}\d*"
        own = [file for file in files if re.fullmatch(pattern, plain_name(file.name.split(".")[0]))]
        if len(own) > 1:
            raise DataError(f"{listing(file.name for file in own)} could each be {name}. Keep one.")
        if not own:
            if name in ("tblBAS", "tblLAB_CD4"):
                raise DataError(f"{folder} has no {name}, only {listing(f.name for f in files)}.")
            continue
        added = [*extra, *as_list(options.columns)] if name == "tblBAS" else []
        used = [*required, *optional, *added]
        columns = used + [f"{field}_A" for field in used if field.endswith(("_D", "_SD"))]
        text = [field for field in columns if field.endswith(("_A", "_U"))]
        table = load(own[0], replace(options, columns=columns, text=text), id=ID, coded=columns)
        require_columns([table], [ID, *required, *added])
        table[ID] = np.asarray(table[ID])
        tables[name] = table
    return tables


def _codes(table: pd.DataFrame, field: str) -> pd.Series:
    values = as_numbers(table[field], table[ID]) if field in table else np.nan
    return pd.Series(values, table.index)


def _dates(table: pd.DataFrame, field: str) -> pd.DataFrame:
    """A field's `date` if it is good to a month, the `first` and `last` days that it allows, and
    whether it was `recorded` at all, if only as unknown.
    """
    given = checked_dates(table[field], table[ID]) if field in table else pd.NaT
    recorded = pd.Series(given, table.index, dtype="datetime64[ns]")
    precision = table.get(f"{field}_A", pd.Series("D", table.index))
    precision = precision.astype("string").fillna("D").str.upper()
    if not precision.isin(PRECISIONS).all():
        raise DataError(
            f"Column '{field}_A' has {listing(precision[~precision.isin(PRECISIONS)])}; a date's "
            f"precision is one of {listing(PRECISIONS)}."
        )
    date = recorded.mask(recorded == UNKNOWN_DATE)
    first, last = date.mask(precision.isin(["<", "U"])), date.mask(precision.isin([">", "U"]))
    for period in "MY":
        span = date[precision == period].dt.to_period(period)
        first[span.index], last[span.index] = span.dt.start_time, span.dt.end_time.dt.normalize()
    date = date.where(precision.isin(["D", "M"]))
    return pd.DataFrame({"date": date, "first": first, "last": last, "recorded": recorded.notna()})


def _people(sieve: Sieve, last_negative: str | None) -> pd.DataFrame:
    """What tblBAS says of each person. A vague date is taken so as to widen the window."""
    base = sieve.subjects
    seroconversion, how = _dates(base, "SEROCO_D"), _codes(base, "SEROHOW")
    positive, date = _dates(base, "HIV_POS_D"), seroconversion["date"]
    # A midpoint is no observation, but it gives back the negative test that it was made from.
    negative = (date - (positive["date"] - date)).where(
        (how == MIDPOINT) & (date < positive["date"])
    )
    if last_negative:
        tested = _dates(base, last_negative)["first"]
        negative = negative.where(tested.isna())
    sieve.note(negative.count(), "Negative tests worked out from a midpoint in SEROCO_D")
    negative = tested.fillna(negative) if last_negative else negative
    observed = date.where(how.isin(OBSERVED))
    idle = seroconversion["recorded"] & observed.isna() & negative.isna()
    sieve.note(idle.sum(), "Values of SEROCO_D not used, for want of a method or a precise date")
    seen = pd.concat([_dates(base, field)["last"] for field in ("FRSVIS_D", "ENROL_D")], axis=1)
    sex, mode = _codes(base, "SEX" if "SEX" in base else "GENDER"), _codes(base, "MODE")
    own = {
        "sex": sex.map({1: "male", 2: "female"}),
        "MODE": mode.mask(mode == 99).map("{:g}".format, na_action="ignore"),
        "birth": _dates(base, "BIRTH_D")["first"],
        "registered": seen.min(axis=1),
        "last_negative": negative,
        "first_positive": positive["last"],
        "primary_infection": observed,
        "clotting_factors": mode == HAEMOPHILIA,
    }
    used = [*FIELDS["tblBAS"][1], last_negative]
    others = [name for name in base if name.removesuffix("_A") not in used]
    return base[others].assign(**own).set_index(ID)


def _treatment(sieve: Sieve, episodes: pd.DataFrame | None) -> pd.Series:
    """The earliest day on which treatment may have begun. Those with none known are left out."""
    base = sieve.subjects.set_index(ID, drop=False)
    stated = _dates(base, "RECART_D")
    start, treated = stated["first"], stated["recorded"] | (_codes(base, "RECART_Y") == 1)
    if episodes is not None:
        episodes = episodes[~_codes(episodes, "ART_START_RS").isin(PROPHYLAXIS)]
        began = _dates(episodes, "ART_SD")["first"]
        first = began.groupby(episodes[ID]).min().reindex(base.index)
        differing = (first - start).abs() > 31 * DAY
        sieve.note(
            differing.sum(),
            "People whose RECART_D and first ART_SD are over a month apart; the earlier is used",
        )
        # An undated episode may be the first, unless tblBAS says when that was.
        vague = base.index.isin(episodes.loc[began.isna(), ID]) & start.isna()
        start = pd.concat([start, first], axis=1).min(axis=1).mask(vague)
        treated |= base.index.isin(episodes[ID])
    sieve.drop_subjects("treated from an unknown date", base.index[treated & start.isna()])
    return start


def _counts(sieve: Sieve) -> None:
    """Reduce the visits to dated counts, in columns `time` and `cd4`."""
    if "CD4_U" in sieve.visits and sieve.visits["CD4_U"].notna().any():
        unit = sieve.visits["CD4_U"].astype("string").str.lower().str.replace(" ", "")
        known = unit.str.fullmatch(f"{COUNT_UNIT}|{PERCENT_UNIT}").fillna(True)
        if not known.all():
            raise DataError(
                f"Column 'CD4_U' has {listing(unit[~known])} for ids "
                f"{listing(sieve.visits.loc[~known, ID])}. Expected 1 (cells/µl) or 2 (%)."
            )
        sieve.drop_visits("CD4 as a percentage", unit.str.fullmatch(PERCENT_UNIT).fillna(False))
        sieve.drop_visits("CD4 without a unit", sieve.visits["CD4_U"].isna())
    sieve.visits = sieve.visits.assign(
        time=_dates(sieve.visits, "CD4_D")["date"], cd4=_codes(sieve.visits, "CD4_V")
    )[[ID, "time", "cd4"]]
    sieve.drop_visits("CD4 without a value", sieve.visits["cd4"].isna())
    sieve.drop_visits("CD4 without a date", sieve.visits["time"].isna())
    sieve.drop_visits("CD4 entered twice", sieve.visits.duplicated())
    count = sieve.visits["cd4"]
    sieve.note((count < 0).sum(), "Counts below a detection limit, set to half of it")
    sieve.visits = sieve.visits.assign(cd4=count.where(count >= 0, -count / 2))


def _follow_up(sieve: Sieve, outcomes: pd.DataFrame | None, treated: pd.Series) -> pd.DataFrame:
    """Each person's `exit`, at death or when last known to be alive, and `death`."""
    everyone = sieve.subjects[[ID]]
    outcomes = everyone if outcomes is None else everyone.merge(outcomes, how="left", on=ID)
    outcomes = outcomes.set_index(ID, drop=False)
    death = _dates(outcomes, "DEATH_D")
    latest = death["last"].reindex(sieve.visits[ID]).to_numpy()
    sieve.drop_visits("CD4 dated after death", sieve.visits["time"] > latest)
    counted = sieve.visits.groupby(ID)["time"].agg(["min", "max"])
    signs = [_dates(outcomes, field)["first"] for field in ("DROP_D", "L_ALIVE_D")]
    alive = pd.concat([counted["max"], treated, *signs], axis=1).max(axis=1)[counted.index]
    died = death["date"].fillna(death["last"].where(death["first"].notna()))[counted.index]
    dead = (death["recorded"] | (_codes(outcomes, "DEATH_Y") == 1))[counted.index]
    sieve.note((dead & died.isna()).sum(), "Undated deaths, censored when last known alive")
    exit = died.mask(died < counted["max"], counted["max"]).fillna(alive)
    brief = exit <= counted["min"]
    sieve.note(brief.sum(), "People seen on one day only, and given one day of follow-up")
    return pd.DataFrame({"exit": exit.mask(brief, counted["min"] + DAY), "death": died.notna() * 1})
