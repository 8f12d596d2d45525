"""The joint model's CPU time beside lme4's `lmer`, and its memory on 100,000 subjects.

R's JM takes about 48 times as long as `lmer` on a cohort of 800, and FastJM about 69 times.
"""

import resource
import time
from functools import partial

import pandas as pd
from timing import python_seconds, r_seconds

import jointsurv as js


def whole_fit(cohort, **options):
    marker = js.mixed_model(cohort, "marker ~ time")
    return js.joint_model(cohort, "trt", marker=marker, **options).se


def fits():
    rows = {}
    for n in (800, 8000):
        cohort = js.simulate.joint_design(n=n).sample(n)
        lmer = r_seconds("lmer(marker ~ time + (time | id), visits)", {"visits": cohort.visits})
        rows[n, "lmer"] = lmer, 1.0
        cases = {name: (cohort, {"baseline": name}) for name in ("weibull", "spline", "piecewise")}
        cases |= {"breslow": (cohort, {"baseline": "breslow"})} if n == 800 else {}
        cases["spline, value and slope"] = cohort, {"association": ["value", "slope"]}
        cases["spline, late entry"] = js.simulate.joint_design(n=n, late_entry=3).sample(n), {}
        cases["spline, two causes"] = (
            js.simulate.joint_design(n=n, competing_effect=-0.5).sample(n),
            {},
        )
        for name, (data, options) in cases.items():
            seconds = python_seconds(partial(whole_fit, data, **options), repeats=3)
            rows[n, name] = seconds, seconds / lmer
    return pd.DataFrame(rows, ["seconds", "in lmer times"]).T


def forecasts():
    cohort = js.simulate.joint_design(n=8000).sample(1)
    marker = js.mixed_model(cohort, "marker ~ time")
    joint, cox = (model(cohort, "trt", marker=marker) for model in (js.joint_model, js.cox))
    when = {"landmark": 2, "times": [3, 4, 5]}
    risk = 1 - joint.predict_survival(landmark=2, times=5, level=None).set_index("id")["survival"]
    one, some = cohort.select([0]), cohort.select(range(800))
    calls = {
        "joint, 1 subject, intervals": lambda: joint.predict_survival(one, **when),
        "joint, 800 subjects, intervals": lambda: joint.predict_survival(some, **when),
        "joint, 8,000 subjects": lambda: joint.predict_survival(**when, level=None),
        "cox, 8,000 subjects, intervals": lambda: cox.predict_survival(**when),
        "accuracy, 8,000 subjects": lambda: js.accuracy(cohort, risk, landmark=2, horizon=5),
    }
    return pd.Series(
        {name: python_seconds(call, 1) for name, call in calls.items()}, name="seconds"
    )


def largest():
    cohort = js.simulate.joint_design(n=100_000).sample(2)
    start = time.process_time()
    whole_fit(cohort)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"100,000 subjects: {time.process_time() - start:.1f} s, peak memory {peak:.2f} GB"


if __name__ == "__main__":
    print("Mixed model, joint model and standard errors", fits().round(3), sep="\n")
    print("\nForecasts", forecasts().round(3).to_string(), sep="\n")
    print(f"\n{largest()}")
