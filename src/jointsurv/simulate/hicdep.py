"""Synthetic tables in HICDEP's format. They hold no patient's data."""

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import YEAR

DETECTION_LIMIT = 50


def hicdep_tables(cohort: Cohort, seed: int = 0) -> dict[str, pd.DataFrame]:
    """A simulated cohort as `tblBAS`, `tblLAB_CD4`, `tblART` and `tblLTFU`.

    A window of no width is recorded as a seroconversion illness, and any other as the midpoint of
    two tests. What a reader must see past is added: a percentage beside a tenth of the counts,
    and an earlier course of prophylaxis for a twentieth of the people. A cohort with a column
    `viral_load`, in copies/ml, also gets `tblLAB_RNA`, from an assay that detects 50 copies.

    Parameters
    ----------
    cohort : Cohort
        With calendar dates and the columns `cd4`, `earliest`, `latest` and `treated`, such as
        a sample of ``SwissLikeDesign(calendar=True)`` has.
    seed : int
    """
    rng, people, size = np.random.default_rng(seed), cohort.subjects, len(cohort)
    names = pd.Series([f"{place:06d}" for place in range(size)], cohort.ids)
    first = cohort.dates_of(np.zeros(size))
    known = people["earliest"] == people["latest"]
    base = pd.DataFrame(
        {
            "PATIENT": names,
            "BIRTH_D": (people["earliest"] - YEAR * rng.uniform(16, 45, size)).dt.floor("D"),
            "ENROL_D": first,
            "SEX": rng.choice([1, 2], size, p=[0.7, 0.3]),
            "MODE": rng.choice([1, 2, 6, 99], size, p=[0.35, 0.25, 0.35, 0.05]),
            "HIV_POS_D": people["latest"],
            "SEROCO_D": (people["earliest"] + (people["latest"] - people["earliest"]) / 2),
            "SEROHOW": np.where(known, 3, 1),
            "RECART_Y": people["treated"].notna() * 1,
            "RECART_D": people["treated"],
        }
    )
    base["SEROCO_D"] = base["SEROCO_D"].dt.floor("D")
    dates = first.to_numpy()[cohort.visit_subject] + pd.Series(cohort.visit_time) * YEAR
    counts = pd.DataFrame(
        {
            "PATIENT": names.to_numpy()[cohort.visit_subject],
            "CD4_D": dates.dt.round("D"),
            "CD4_V": cohort.visits["cd4"],
            "CD4_U": 1,
        }
    )
    visits, counts = counts, counts.dropna().astype({"CD4_V": int})
    shares = counts.sample(frac=0.1, random_state=rng)
    shares = shares.assign(CD4_V=np.minimum(shares["CD4_V"] // 20, 60), CD4_U=2)
    therapy = pd.DataFrame({"PATIENT": names, "ART_SD": people["treated"], "ART_START_RS": 30})
    prophylaxis = therapy.assign(ART_SD=people["earliest"] - pd.Timedelta(400, "D"))
    episodes = [
        therapy.dropna().assign(ART_ID="J05AF01"),
        therapy.dropna().assign(ART_ID="J05AF05"),
        prophylaxis.sample(frac=0.05, random_state=rng).assign(ART_ID="J05AF01", ART_START_RS=40),
    ]
    exit, died = cohort.dates_of(cohort.exit_time).dt.round("D"), cohort.status > 0
    outcomes = {"DEATH_Y": died * 1, "DEATH_D": exit.where(died), "L_ALIVE": exit.mask(died)}
    tables = {
        "tblBAS": base,
        "tblLAB_CD4": pd.concat([counts, shares]),
        "tblART": pd.concat(episodes),
        "tblLTFU": pd.DataFrame({"PATIENT": names, **outcomes}),
    }
    if "viral_load" in cohort.visits:
        load = cohort.visits["viral_load"].round()
        below = (load < DETECTION_LIMIT) | (cohort.visits.get("viral_load_limit", 0) < 0)
        value = load.mask(below, -load.clip(lower=DETECTION_LIMIT))
        loads = visits[["PATIENT"]].assign(RNA_D=visits["CD4_D"], RNA_V=value)
        tables["tblLAB_RNA"] = loads.dropna().astype({"RNA_V": int})
    return {
        k: t.sort_values("PATIENT", kind="stable", ignore_index=True) for k, t in tables.items()
    }
