"""`read_adni`: progression to dementia, from a file in the format of ADNIMERGE."""

import re
from functools import partial
from typing import Any

import pandas as pd
import pyarrow.compute as pc

from jointsurv.cohort.readers.clean import (
    FileOptions,
    FilePath,
    Names,
    as_list,
    load,
    require_columns,
)
from jointsurv.cohort.readers.dates import checked_dates
from jointsurv.cohort.readers.exclusions import FileCohort, Selection
from jointsurv.cohort.readers.ids import settle_ids
from jointsurv.cohort.readers.sheets import plain_name
from jointsurv.cohort.tables import as_numbers
from jointsurv.cohort.times import YEAR
from jointsurv.errors import DataError, check_count, check_option, listing

STATES = {"cn": "CN", "nl": "CN", "mci": "MCI", "dementia": "Dementia"}
ENROLLED_AS = ("CN", "SMC", "EMCI", "LMCI")
KEYS = ("VISCODE", "EXAMDATE", "EXAMDATE_bl", "Years_bl", "DX", "DX_bl")
COVARIATES = ("AGE", "PTGENDER", "PTEDUCAT", "PTETHCAT", "PTRACCAT", "PTMARRY", "APOE4")
# Names are listed so that they keep one spelling: R's exports write RAVLT.learning.
MEASURES = (
    *("CDRSB", "ADAS11", "ADAS13", "ADASQ4", "MMSE", "MOCA", "FAQ", "LDELTOTAL"),
    *("RAVLT_immediate", "RAVLT_learning", "RAVLT_forgetting", "RAVLT_perc_forgetting"),
    *("Ventricles", "Hippocampus", "WholeBrain", "Entorhinal", "Fusiform", "MidTemp", "ICV"),
    *("FDG", "PIB", "AV45", "ABETA", "TAU", "PTAU"),
)
# Differences and composites, for which -1 and -4 are values like any other.
SIGNED = r"ravlt(learning|(perc)?forgetting)|mpacc.*|years|month|m"
NEVER_NEGATIVE = "|".join(
    [
        *map(plain_name, (*KEYS, *COVARIATES, *MEASURES)),
        *("digitscor", "trabscor", "ecog(pt|sp).*", "fbb", "site", "imageuid", "fldstreng"),
        *("fsversion", "colprot", "origprot", "ptid"),
    ]
)
NOT_RECORDED = r"^\s*[-−][14]([.,]0*)?([eE]\+?0+)?\s*$"


def read_adni(
    path: FilePath,
    *,
    baseline: Names | None = None,
    min_visits: int = 1,
    complete: Names = (),
    exclude: Any = (),
    interval: bool = False,
    **options: Any,
) -> FileCohort:
    """Read ADNIMERGE as a cohort that is followed from baseline to a diagnosis of dementia.

    Follow-up ends at the first visit with that diagnosis, even if a later one reverses it, or else
    at the last visit with any diagnosis. A blank diagnosis is never taken for a normal one. Both
    codings are understood: "CN", "MCI" and "Dementia", and the older "NL" and "MCI to Dementia".
    ADNI's codes -1 and -4 are missing, except in scores that can be negative (RAVLT's learning and
    forgetting, and the mPACC) and in columns that ADNIMERGE does not have. The file records no
    deaths, so they count as censoring. The reader has been tested on synthetic files only.

    Parameters
    ----------
    path : path
        It needs `RID`, `DX`, and `EXAMDATE` or `Years_bl`.
    baseline : list of {"CN", "SMC", "EMCI", "LMCI"}, optional
        Keep only those with these values of `DX_bl`. By default everyone free of dementia.
    min_visits : int
        Keep only those with this many visits up to their exit. Chu (2024) asks for 3.
    complete : list of str, optional
        Chu's rule for scans: leave out a subject whose first or last visit lacks any of these
        columns, and any other visit that does. Like `min_visits`, it selects on the future.
    exclude : list, optional
        Values of `RID` to leave out.
    interval : bool
        Take dementia to have arisen at some time after the last visit without it and by the visit
        that found it, as `Cohort`'s `event_after` does, and not on the day of that visit. Only a
        full likelihood, such as `joint_model`'s, can fit such a cohort.
    **options
        As in `read_table`, except that values such as ">1700" are set to their limit and marked.

    Returns
    -------
    FileCohort
        Visits are at `year` and follow-up ends at `years`, with `dementia` 1 for progression, which
        happened at some time after `last_free`. `DX` is in the newer coding, and `APOE4_carrier`
        is 1 for one allele or two. `exclusions` counts who was left out at each step.
    """
    check_count("min_visits", min_visits, 1)
    check_option("interval", interval, (False, True))
    baseline, complete = as_list(baseline), as_list(complete)
    for group in baseline:
        check_option("baseline", group, ENROLLED_AS)
    chosen = FileOptions.of({"beyond_limit": "limit", **options}, read_adni)
    named = [*KEYS, *COVARIATES, *complete, *(MEASURES if chosen.columns is None else ())]
    blanked: dict[str, int] = {}
    coded = ["EXAMDATE", "EXAMDATE_bl", *MEASURES]
    table = load(
        path, chosen, id="RID", named=named, coded=coded, prepare=partial(_without_codes, blanked)
    )
    table.attrs["notes"] += _notes_on_codes(table, blanked)
    timed_by = "Years_bl" if "Years_bl" in table and "EXAMDATE" not in table else "EXAMDATE"
    needed = ["RID", "DX", timed_by, *complete, *as_list(chosen.columns)]
    require_columns([table], needed + ["DX_bl"] * bool(baseline))
    settle_ids([table], "RID")
    if table["RID"].dtype.kind != "i":
        _refuse_mixed_ids(table["RID"].cat.categories)
        table["RID"] = table["RID"].astype(object)
    table["DX"], table["year"] = _states(table["DX"], table["RID"]), _years(table)
    if "APOE4" in table:
        alleles = pd.Series(as_numbers(table["APOE4"], table["RID"]))
        table["APOE4_carrier"] = (alleles > 0).astype(float).mask(~(alleles >= 0))

    selection = Selection(table.sort_values(["RID", "year"], kind="stable"), None, "RID")
    selection.exclude(exclude)
    selection.drop_visits("visit without a date", selection.visits["year"].isna())
    _select_at_baseline(selection, baseline)
    _follow(selection)
    if complete:
        lacking = selection.visits[complete].isna().any(axis=1)
        ends = lacking.groupby(selection.visits["RID"]).agg(["first", "last"]).any(axis=1)
        selection.drop_subjects("first or last visit incomplete", ends.index[ends])
        selection.drop_visits("incomplete visit", lacking[selection.visits.index])
    if min_visits > 1:
        counts = selection.visits["RID"].value_counts()
        selection.drop_subjects(
            f"fewer than {min_visits} visits", counts.index[counts < min_visits]
        )
    after = "last_free" if interval else None
    return selection.cohort(
        time="year", exit="years", event="dementia", unit="years", event_after=after
    )


def _refuse_mixed_ids(ids: pd.Index) -> None:
    """An id that is damaged in some rows would split a subject in two."""
    is_number = ids.str.fullmatch("[0-9]+")
    if is_number.any() and not is_number.all():
        raise DataError(
            f"Column 'RID' holds whole numbers, but also {listing(ids[~is_number])}. Correct them."
        )


def _is_among(pattern: str, name: str) -> bool:
    """Whether a column, or the one whose baseline value it holds, is named by the pattern."""
    return bool(re.fullmatch(f"({pattern})(bl)?", plain_name(name)))


def _without_codes(blanked: dict[str, int], name: str, column: Any) -> Any:
    """A file's column with gaps for -1 and -4 if it cannot be negative; `blanked` counts them."""
    if _is_among(SIGNED, name) or not _is_among(NEVER_NEGATIVE, name):
        return column
    if not isinstance(column, pd.Series):
        coded = pc.match_substring_regex(column, NOT_RECORDED)
        blanked[name] = pc.sum(coded).as_py()
        return pc.if_else(coded, "", column)
    codes = [value for value in column.dropna().unique() if re.match(NOT_RECORDED, str(value))]
    blanked[name] = int(column.isin(codes).sum())
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories(codes)
    return column.mask(column.isin(codes))


def _notes_on_codes(table: pd.DataFrame, blanked: dict[str, int]) -> list[str]:
    counts = ", ".join(f"{name} {count:,}" for name, count in blanked.items() if count)
    notes = [f"Codes -1 and -4 made missing: {counts}."] if counts else []
    doubtful = [
        name
        for name, values in table.select_dtypes("number").items()
        if name not in blanked
        and not (_is_among(SIGNED, name) or name.endswith("_limit"))
        and values.isin([-1, -4]).any()
    ]
    if doubtful:
        notes.append(
            f"Values -1 and -4 are kept in {listing(doubtful)}, which ADNIMERGE does not have. If "
            "they are codes there, make them missing in the file."
        )
    return notes


def _states(diagnosis: pd.Series, ids: pd.Series) -> pd.Series:
    """The state at each visit, which in "MCI to Dementia" is the part after "to"."""
    text = diagnosis.astype("string")
    states = text.str.casefold().str.replace(r"^(nl|mci|dementia) to ", "", regex=True).map(STATES)
    unknown = states.isna() & text.notna()
    if unknown.any():
        raise DataError(
            f"Column 'DX' has {listing(text[unknown])} for ids {listing(ids[unknown])}. Expected "
            "CN or NL, MCI, Dementia, a change such as 'MCI to Dementia', or nothing."
        )
    return states


def _years(table: pd.DataFrame) -> pd.Series:
    """Years since baseline: from the dates where there are any, for `Years_bl` is rounded."""
    ids, years = table["RID"], pd.Series(float("nan"), table.index)
    if "EXAMDATE" in table:
        dates = checked_dates(table["EXAMDATE"], ids)
        marked = dates.where(table["VISCODE"] == "bl") if "VISCODE" in table else dates
        zero = marked.groupby(ids).transform("min")
        if "EXAMDATE_bl" in table:
            zero = zero.fillna(checked_dates(table["EXAMDATE_bl"], ids))
        years = (dates - zero.fillna(dates.groupby(ids).transform("min"))) / YEAR
    if "Years_bl" in table:
        years = years.fillna(pd.Series(as_numbers(table["Years_bl"], ids)))
    return years


def _select_at_baseline(selection: Selection, baseline: list[str]) -> None:
    visits = selection.visits
    demented = visits.loc[(visits["DX"] == "Dementia") & (visits["year"] <= 0), "RID"]
    enrolled = pd.Series(None, selection.ids, dtype=object)
    if "DX_bl" in visits:
        enrolled = visits["DX_bl"].astype("string").str.upper().groupby(visits["RID"]).first()
        unknown = enrolled.dropna()[lambda group: ~group.isin([*ENROLLED_AS, "AD"])]
        if len(unknown):
            raise DataError(
                f"Column 'DX_bl' has {listing(unknown)} for ids {listing(unknown.index)}. Expected "
                f"{', '.join(ENROLLED_AS)} or AD."
            )
    selection.drop_subjects(
        "dementia at baseline", [*demented, *enrolled.index[enrolled.isin(["AD"])]]
    )
    known = visits.loc[visits["DX"].notna() & (visits["year"] <= 0), "RID"]
    unassessed = enrolled.index[enrolled.isna() & ~enrolled.index.isin(known)]
    selection.drop_subjects("no diagnosis at baseline", unassessed)
    if baseline:
        selection.drop_subjects(
            "another group at baseline", enrolled.index[~enrolled.isin(baseline)]
        )


def _follow(selection: Selection) -> None:
    """Add each subject's exit and event, and leave out the visits after it."""
    visits = selection.visits
    ids, year, demented = visits["RID"], visits["year"], visits["DX"] == "Dementia"
    free = visits["DX"].notna() & ~demented
    onset = year.where(demented).groupby(ids).transform("min")
    last_free = year.where(free & ~(year >= onset)).groupby(ids).transform("max").fillna(0)
    exit = onset.fillna(last_free)
    selection.visits = visits.assign(years=exit, dementia=onset.notna() * 1, last_free=last_free)
    reverted = ids[free & (year > onset)].nunique()
    selection.note(reverted, "Subjects counted as progressing whose dementia was later reversed")
    selection.drop_subjects("no diagnosis after baseline", ids[exit <= 0])
    selection.drop_visits("visit after dementia", (year > onset)[selection.visits.index])
    selection.drop_visits("visit after the last diagnosis", (year > exit)[selection.visits.index])
