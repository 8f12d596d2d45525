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
from jointsurv.cohort.readers.dates import PLACEHOLDER_DAYS, checked_dates
from jointsurv.cohort.readers.exclusions import FileCohort, Selection
from jointsurv.cohort.readers.files import SUFFIXES
from jointsurv.cohort.readers.ids import require_one_spelling
from jointsurv.cohort.readers.sheets import EmptyTableError, plain_name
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
    "tblLTFU": ((), ("DROP_D", "DEATH_Y", "DEATH_D", "L_ALIVE", "L_ALIVE_D")),
    "tblLAB_RNA": (("RNA_D", "RNA_V"), ("RNA_L", "RNA_UL")),
}
REQUIRED = ("tblBAS", "tblLAB_CD4")
UNDETECTABLE, UNKNOWN_LIMIT = -1, 999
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
    selection = Selection(counts, base, ID)
    for name in sorted(tables.keys() - REQUIRED):
        selection.notes += tables[name].attrs["notes"]
    # The notes on "<50" name a field that the cohort does not keep; later ones count every mark.
    selection.notes = [note for note in selection.notes if "_V_limit" not in note]
    selection.exclude(exclude)
    selection.drop_subjects("not in tblBAS", selection.ids.difference(base[ID]))
    selection.drop_subjects("no CD4 value", selection.ids.difference(counts[ID]))
    people = _people(selection, last_negative)
    selection.drop_subjects("infected at birth", people.index[people["MODE"] == str(PERINATAL)])
    if enrolled_from is not None:
        late_enough = people["registered"] >= origin_dates(enrolled_from, people)
        selection.drop_subjects("enrolled earlier, or date unknown", people.index[~late_enough])
    people["treated"] = _treatment(selection, tables.get("tblART"))
    _counts(selection, options.beyond_limit)
    loads = _viral_loads(selection, tables.get("tblLAB_RNA"), options.beyond_limit)
    outcomes = _follow_up(selection, tables.get("tblLTFU"), people["treated"], loads)
    people = people.join(outcomes, how="inner")
    people["first_count"] = selection.visits.groupby(ID)["time"].min()
    if loads is not None:
        _add_loads(selection, loads, people["exit"])
    selection.subjects = people.reset_index()
    selection.visits = selection.visits.assign(date=selection.visits["time"])
    return selection.cohort(time="time", exit="exit", event="death", origin="first_count")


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
            if name in REQUIRED:
                raise DataError(f"{folder} has no {name}, only {listing(f.name for f in files)}.")
            continue
        added = [*extra, *as_list(options.columns)] if name == "tblBAS" else []
        used = [*required, *optional, *added]
        columns = used + [f"{field}_A" for field in used if field.endswith(("_D", "_SD", "ALIVE"))]
        text = [field for field in columns if field.endswith(("_A", "_U"))]
        try:
            table = load(own[0], replace(options, columns=columns, text=text), id=ID, coded=columns)
        except EmptyTableError:
            if name in REQUIRED:
                raise
            table = pd.DataFrame({ID: np.empty(0, object), **dict.fromkeys(required, np.empty(0))})
            table.attrs["notes"] = [f"{name} has no rows."]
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
    # Beside 1911-11-11, a placeholder such as 1900-01-01 is not far enough away to be found.
    recorded = recorded.mask(np.isin(recorded.to_numpy(), PLACEHOLDER_DAYS))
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


def _people(selection: Selection, last_negative: str | None) -> pd.DataFrame:
    """What tblBAS says of each person. A vague date is taken so as to widen the window."""
    base = selection.subjects
    seroconversion, how = _dates(base, "SEROCO_D"), _codes(base, "SEROHOW")
    positive, date = _dates(base, "HIV_POS_D"), seroconversion["date"]
    # A midpoint is no observation, but it gives back the negative test that it was made from.
    negative = (date - (positive["date"] - date)).where(
        (how == MIDPOINT) & (date < positive["date"])
    )
    if last_negative:
        tested = _dates(base, last_negative)["first"]
        negative = negative.where(tested.isna())
    selection.note(negative.count(), "Negative tests worked out from a midpoint in SEROCO_D")
    negative = tested.fillna(negative) if last_negative else negative
    observed = date.where(how.isin(OBSERVED))
    idle = seroconversion["recorded"] & observed.isna() & negative.isna()
    selection.note(
        idle.sum(), "Values of SEROCO_D not used, for want of a method or a precise date"
    )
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


def _treatment(selection: Selection, episodes: pd.DataFrame | None) -> pd.Series:
    """The earliest day on which treatment may have begun. Those with none known are left out."""
    base = selection.subjects.set_index(ID, drop=False)
    stated = _dates(base, "RECART_D")
    start, treated = stated["first"], stated["recorded"] | (_codes(base, "RECART_Y") == 1)
    if episodes is not None:
        episodes = episodes[~_codes(episodes, "ART_START_RS").isin(PROPHYLAXIS)]
        began = _dates(episodes, "ART_SD")["first"]
        first = began.groupby(episodes[ID]).min().reindex(base.index)
        differing = (first - start).abs() > 31 * DAY
        selection.note(
            differing.sum(),
            "People whose RECART_D and first ART_SD are over a month apart; the earlier is used",
        )
        # An undated episode may be the first, unless tblBAS says when that was.
        vague = base.index.isin(episodes.loc[began.isna(), ID]) & start.isna()
        start = pd.concat([start, first], axis=1).min(axis=1).mask(vague)
        treated |= base.index.isin(episodes[ID])
    selection.drop_subjects("treated from an unknown date", base.index[treated & start.isna()])
    return start


def _with_limits(
    table: pd.DataFrame, field: str, name: str, undetectable: Any, beyond_limit: str
) -> pd.DataFrame:
    """A laboratory value under `name`, and its marks. HICDEP writes "below 50" as -50.

    A value of -1 does not state its limit, which is then `undetectable`.
    """
    value = _codes(table, field)
    side = _codes(table, f"{field}_limit").fillna(0).mask(value < 0, -1).astype(int)
    value = value.abs().mask(value == UNDETECTABLE, undetectable)
    value = value.mask(side != 0) if beyond_limit == "missing" else value
    return pd.DataFrame({name: value, f"{name}_limit": side})


def _counts(selection: Selection, beyond_limit: str) -> None:
    """Reduce the visits to dated counts, in columns `time` and `cd4`, with any marks of limits."""
    if "CD4_U" in selection.visits and selection.visits["CD4_U"].notna().any():
        unit = selection.visits["CD4_U"].astype("string").str.lower().str.replace(" ", "")
        known = unit.str.fullmatch(f"{COUNT_UNIT}|{PERCENT_UNIT}").fillna(True)
        if not known.all():
            raise DataError(
                f"Column 'CD4_U' has {listing(unit[~known])} for ids "
                f"{listing(selection.visits.loc[~known, ID])}. Expected 1 (cells/µl) or 2 (%)."
            )
        selection.drop_visits("CD4 as a percentage", unit.str.fullmatch(PERCENT_UNIT).fillna(False))
        selection.drop_visits("CD4 without a unit", selection.visits["CD4_U"].isna())
    table = selection.visits
    counts = _with_limits(table, "CD4_V", "cd4", 1, beyond_limit)
    selection.visits = table[[ID]].assign(time=_dates(table, "CD4_D")["date"], **counts)
    selection.drop_visits("CD4 without a value", selection.visits["cd4"].isna())
    selection.drop_visits("CD4 without a date", selection.visits["time"].isna())
    selection.drop_visits("CD4 entered twice", selection.visits.duplicated())
    marked = (selection.visits["cd4_limit"] != 0).sum()
    selection.note(marked, "Counts beyond a detection limit, set to it and marked in cd4_limit")
    if not marked:
        selection.visits = selection.visits.drop(columns="cd4_limit")


def _viral_loads(
    selection: Selection, table: pd.DataFrame | None, beyond_limit: str
) -> pd.DataFrame | None:
    """Dated loads, in columns `time`, `viral_load` and `viral_load_limit`, if there are any."""
    if table is None or table.empty:
        return None
    value, lower, upper = (_codes(table, field) for field in ("RNA_V", "RNA_L", "RNA_UL"))
    # No assay can show that there is no virus at all.
    value = value.mask(value == 0, UNDETECTABLE)
    lower = lower.where((lower > 0) & (lower != UNKNOWN_LIMIT))
    # "Below the highest limit in use" holds whichever assay it was.
    below = (value < UNDETECTABLE) | (_codes(table, "RNA_V_limit") < 0)
    stated = pd.concat([lower, value[below].abs()]).dropna()
    assumed = stated.max() if len(stated) else value[value > 0].min()
    selection.note(
        ((value == UNDETECTABLE) & lower.isna()).sum() if assumed > 0 else 0,
        f"Undetectable viral loads with no limit stated, taken to be below {assumed:g}",
    )
    above = (value >= upper) & (upper > UNKNOWN_LIMIT)
    table = table.assign(RNA_V=value, RNA_V_limit=_codes(table, "RNA_V_limit").mask(above, 1))
    loads = _with_limits(table, "RNA_V", "viral_load", lower.fillna(assumed), beyond_limit)
    loads = loads.assign(**{ID: table[ID], "time": _dates(table, "RNA_D")["date"]})
    usable = loads.notna().all(axis=1) & ~loads.duplicated()
    selection.note(
        (~usable).sum(), "Viral loads left out, for no date, value or limit, or as repeats"
    )
    selection.note(
        (loads.loc[usable, "viral_load_limit"] != 0).sum(),
        "Viral loads beyond an assay's limit, set to it and marked in viral_load_limit",
    )
    return loads[usable]


def _add_loads(selection: Selection, loads: pd.DataFrame, exit: pd.Series) -> None:
    """Put each load beside that day's count, or else in a visit of its own."""
    loads = loads[loads[ID].isin(selection.ids)]
    late = loads["time"] > exit.reindex(loads[ID]).to_numpy()
    selection.note(late.sum(), "Viral loads left out, as dated after death")
    # Two values of one kind on a day must not double the other kind.
    counts, loads = (
        each.assign(repeat=each.groupby([ID, "time"]).cumcount())
        for each in (selection.visits, loads[~late])
    )
    visits = counts.merge(loads, how="outer", on=[ID, "time", "repeat"]).drop(columns="repeat")
    selection.note(len(visits) - len(counts), "Visits added for a viral load without a count")
    marks = visits.filter(like="_limit").fillna(0).astype(int)
    selection.visits = visits.assign(**marks)


def _follow_up(
    selection: Selection,
    outcomes: pd.DataFrame | None,
    treated: pd.Series,
    loads: pd.DataFrame | None,
) -> pd.DataFrame:
    """Each person's `exit`, at death or when last known to be alive, and `death`."""
    everyone = selection.subjects[[ID]]
    outcomes = everyone if outcomes is None else everyone.merge(outcomes, how="left", on=ID)
    outcomes = outcomes.set_index(ID, drop=False)
    death = _dates(outcomes, "DEATH_D")
    latest = death["last"].reindex(selection.visits[ID]).to_numpy()
    selection.drop_visits("CD4 dated after death", selection.visits["time"] > latest)
    counted = selection.visits.groupby(ID)["time"].agg(["min", "max"])
    signs = [_dates(outcomes, field)["first"] for field in ("DROP_D", "L_ALIVE", "L_ALIVE_D")]
    signs += [] if loads is None else [loads.groupby(ID)["time"].max()]
    alive = pd.concat([counted["max"], treated, *signs], axis=1).max(axis=1)[counted.index]
    died = death["date"].fillna(death["last"].where(death["first"].notna()))[counted.index]
    dead = (death["recorded"] | (_codes(outcomes, "DEATH_Y") == 1))[counted.index]
    selection.note((dead & died.isna()).sum(), "Undated deaths, censored when last known alive")
    exit = died.mask(died < counted["max"], counted["max"]).fillna(alive)
    brief = exit <= counted["min"]
    selection.note(brief.sum(), "People seen on one day only, and given one day of follow-up")
    return pd.DataFrame({"exit": exit.mask(brief, counted["min"] + DAY), "death": died.notna() * 1})
