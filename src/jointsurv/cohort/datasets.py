"""The public cohorts that ship with the package; `data/README.md` credits each."""

from pathlib import Path

import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import DAYS_PER_YEAR

__all__ = ["aids", "gbsg", "lung", "macs", "paquid", "pbc", "veteran"]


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


def aids() -> Cohort:
    """The ddI/ddC trial in advanced HIV infection: 467 patients, 1,405 visits, 188 deaths.

    Visits are at `obstime` (0, 2, 6, 12 and 18 months) and follow-up ends at `Time` (months), with
    `death` 1 for those who died. The id is `patient`. `CD4` is already the square root of the
    count. Subjects have `drug` ("ddC" or "ddI"), `gender`, `prevOI` ("AIDS" if diagnosed before
    entry, else "noAIDS") and `AZT` ("failure" or "intolerance" of zidovudine). These are text, so
    each one's reference level is the first in the alphabet.

    The names are those of R's JM. Its `start`, `stop` and `event`, which restate the visit times
    and the outcome as intervals, are left out.
    """
    visits = _read("aids").drop(columns=["start", "stop", "event"])
    return Cohort(visits, id="patient", time="obstime", exit="Time", event="death", unit="months")


def paquid(*, interval: bool = False) -> Cohort:
    """A sample of the Paquid study of ageing: 499 people, of whom 128 developed dementia.

    Time is age in years, with delayed entry: people enter at `age_init`, are seen at `age` and
    leave at `agedem`, with `dem` 1 for dementia. The id is `ID`. Subjects have `CEP` (1 with a
    primary school certificate) and `male`. Visits record the cognitive scores `MMSE` (0 to 30,
    with a ceiling), `BVRT` (0 to 15) and `IST` (0 to 40), dependency `HIER` (0 to 3) and
    depressive symptoms `CESD`, all with gaps. The names are those of R's lcmm.

    Parameters
    ----------
    interval : bool
        Give each dementia as the interval in which it began. `agedem` is then the age at the visit
        of diagnosis, and `age_free` the age when last found free of dementia.

    Notes
    -----
    lcmm describes `agedem` as the age at diagnosis, or at last contact for those without dementia.
    In fact no case has a visit at that age: it lies exactly midway between the last visit before
    it (entry, for three cases) and a later visit, and so is an imputed onset. `interval` takes
    those two for the interval's ends. The later one is the next visit, except for id 59, where it
    is the next but one.

    Of the file's 500 people, id 184 is left out, whose exit is at entry. Visits after exit are
    dropped, and the cohort counts them: every case has some, and so do ids 214 and 318. With
    `interval` the visit of diagnosis is at the exit, and stays. Nobody has a visit at entry.
    Deaths are not recorded, so those who died are censored at their last contact.
    """
    visits = _read("paquid").query("agedem > age_init")
    if interval:
        age, case = visits["age"], visits["dem"] == 1
        before = age.where(age <= visits["agedem"]).groupby(visits["ID"]).transform("max")
        before = before.fillna(visits["age_init"])
        ends_it = (age - (2 * visits["agedem"] - before)).abs() < 1e-3
        after = age.where(ends_it).groupby(visits["ID"]).transform("min")
        visits = visits.assign(
            age_free=before.where(case), agedem=after.where(case, visits["agedem"])
        )
    return Cohort(
        visits,
        id="ID",
        time="age",
        entry="age_init",
        exit="agedem",
        event="dem",
        event_after="age_free" if interval else None,
        unit="years",
        after_exit="drop",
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
