"""The public cohorts that ship with the package; `data/README.md` credits each."""

from pathlib import Path

import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import DAYS_PER_YEAR

__all__ = ["gbsg", "lung", "macs", "pbc", "veteran"]


def _read(name: str) -> pd.DataFrame:
    package = Path(__file__).parents[1]
    # A wheel carries the files inside the package; a checkout keeps them beside src.
    folder = package / "data" if (package / "data").is_dir() else package.parents[1] / "data"
    return pd.read_csv(folder / f"{name}.csv")


def pbc(*, competing: bool = False) -> Cohort:
    """The Mayo Clinic trial in primary biliary cholangitis: 312 patients, 1,945 visits.

    Visits are at `year` and follow-up ends at `years`, with `death` 1 for the 140 who died.
    Subjects have `trt` (1 D-penicillamine, 0 placebo), `age` and `sex`. Visits record `bili`
    (mg/dl), `albumin` (g/dl), `protime` (s), `chol`, `alk_phos`, `ast`, `platelet`, `ascites`,
    `hepato`, `spiders`, `edema` and `stage`.

    Parameters
    ----------
    competing : bool
        Treat the 29 transplants as a second cause, not as censoring. The event column is then
        `status`, with causes "death" and "transplant".
    """
    visits = _read("pbcseq").rename(columns={"alk.phos": "alk_phos"})
    visits["year"] = visits["day"] / DAYS_PER_YEAR
    visits["years"] = visits["futime"] / DAYS_PER_YEAR
    visits["death"] = (visits["status"] == 2).astype(int)
    return Cohort(
        visits,
        time="year",
        exit="years",
        event="status" if competing else "death",
        causes={"death": 2, "transplant": 1} if competing else None,
        unit="years",
    )


def macs() -> Cohort:
    """CD4 counts of 369 men in the Multicenter AIDS Cohort Study, with no event.

    `time` is in years since seroconversion and is negative before it. Visits record `cd4`
    (cells per microlitre), `drugs`, `partners`, `packs` and `cesd`; `age` is centred.
    """
    return Cohort(_read("macs_cd4"), unit="years")


def veteran() -> Cohort:
    """The Veterans Administration lung cancer trial: 137 patients, 128 deaths.

    Follow-up ends at `time` (days) with `status` 1 for death. Covariates: `trt` (1 standard,
    2 test), `celltype`, `karno` (Karnofsky score), `diagtime`, `age` and `prior`.
    """
    return Cohort(subjects=_read("veteran"), exit="time", event="status", unit="days")


def gbsg() -> Cohort:
    """The German Breast Cancer Study Group's cohort: 686 patients, 299 events.

    Follow-up ends at `rfstime` (days) with `status` 1 for recurrence or death. Covariates:
    `hormon` (hormone therapy), `age`, `meno`, `size`, `grade`, `nodes`, `pgr` and `er`.
    """
    return Cohort(subjects=_read("gbsg"), id="pid", exit="rfstime", event="status", unit="days")


def lung() -> Cohort:
    """The North Central Cancer Treatment Group's lung cancer cohort: 228 patients, 165 deaths.

    Follow-up ends at `time` (days) with `status` 2 for death and 1 for censoring. Covariates:
    `age`, `sex` (1 male, 2 female), `inst`, `ph_ecog`, `ph_karno`, `pat_karno`, `meal_cal` and
    `wt_loss`, the last six with gaps.
    """
    subjects = _read("lung").rename(columns=lambda name: name.replace(".", "_"))
    return Cohort(subjects=subjects, exit="time", event="status", causes={"death": 2}, unit="days")
