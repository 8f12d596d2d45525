"""Dating beside lme4's `lmer` on the same counts. Run as `python tests/benchmarks/dating.py`."""

from functools import partial

import numpy as np
import pandas as pd
from timing import peak_megabytes, python_seconds, r_seconds

import jointsurv as js
from jointsurv.simulate.broken_dating import KINDS

COHORTS = {
    "paper's design, 500": js.simulate.TaffeMayDesign(),
    "MACS, wide windows": js.simulate.MacsMasking("wide"),
    "MACS, grid windows": js.simulate.MacsMasking("grid"),
    **{f"threshold {d}, 1,500": js.simulate.ThresholdDesign(1500, d) for d in (4.5, 6.5)},
    **{f"{kind}, 1,500": js.simulate.BrokenDatingDesign(kind) for kind in KINDS},
    "Swiss-like, 4,217": js.simulate.SwissLikeDesign(calendar=True),
    "Swiss-like, 50,000": js.simulate.SwissLikeDesign(50_000, calendar=True),
}


def dates(cohort, method, **options):
    fit = js.infection_dates(cohort, treated="treated", method=method, **options)
    return fit.dates, fit.se


def measure(design):
    cohort = design.sample(np.random.default_rng(2008)).cohort
    repeats = 5 if len(cohort) < 5000 else 1
    visits = cohort.visits[["id", "time", "cd4"]]
    visits = visits.assign(time=visits["time"] - visits.groupby("id")["time"].transform("min"))
    lmer = r_seconds("lmer(sqrt(cd4) ~ time + (time | id), v)", {"v": visits}, repeats=repeats)
    row = {"counts": len(visits), "lmer, s": lmer}
    for method in ("latent", "taffe_may"):
        call = partial(dates, cohort, method)
        seconds = python_seconds(call, repeats)
        row |= {f"{method}, s": seconds, f"{method} / lmer": seconds / lmer}
        row[f"{method}, MB"] = peak_megabytes(call)
    if "viral_load" in cohort.visits:
        call = partial(dates, cohort, "latent", viral_load="viral_load")
        row["with loads / lmer"] = python_seconds(call, repeats) / lmer
    return row


if __name__ == "__main__":
    rows = {name: measure(design) for name, design in COHORTS.items()}
    print(pd.DataFrame.from_dict(rows, orient="index").round(2).to_string())
