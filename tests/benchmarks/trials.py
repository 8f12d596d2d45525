"""A trial's joint model beside lme4's `lmer`, and its overall effect beside the fit.

The model has a marker by treatment interaction and a spline β(t). Its time includes that of its
mixed model and its standard errors.
"""

from functools import partial

import numpy as np
import pandas as pd
from timing import peak_megabytes, python_seconds, r_seconds

from jointsurv.simulate import trial_design


def whole_fit(design, cohort):
    return design.fit(cohort).se


def timings():
    rows = {}
    for n in (800, 8000):
        design = trial_design("interaction", n=n)
        cohort = design.sample(n)
        visits = cohort.visits.assign(trt=cohort.subjects["trt"].to_numpy()[cohort.visit_subject])
        lmer = r_seconds("lmer(marker ~ time + time:trt + (time | id), visits)", {"visits": visits})
        seconds = python_seconds(partial(whole_fit, design, cohort), repeats=5)
        overall = partial(design.fit(cohort).overall_effect, "trt")
        few, many = (python_seconds(partial(overall, t)) for t in ([2, 5], np.linspace(0.1, 7, 40)))
        rows[n] = {
            "lmer, seconds": lmer,
            "joint model, seconds": seconds,
            "joint model, in lmer times": seconds / lmer,
            "overall effect at 2 times, in fits": few / seconds,
            "overall effect at 40 times, in fits": many / seconds,
            "overall effect at 2 times, megabytes": peak_megabytes(partial(overall, [2, 5])),
        }
    return pd.DataFrame(rows).rename_axis(columns="subjects")


if __name__ == "__main__":
    print(timings().round(3))
