"""Time the jobs that R's survival package also does, beside it."""

from functools import partial

import numpy as np
import pandas as pd
from effects import cohort_of
from timing import python_seconds, r_seconds

import jointsurv as js

SURV = "Surv(exit, event)"
SPELLS = """spells <- tmerge(subjects, subjects, id = id, dead = event(exit, event))
spells <- tmerge(spells, visits, id = id, marker = tdc(time, marker))"""
TIMES = [1, 3, 5]


def jobs(cohort):
    """By name: our call, R's, and what R does first, untimed."""

    def terms(count):
        return " + ".join(["trt", "age", *(f"x{j}" for j in range(count - 2))])

    def coxph(count, robust="TRUE"):
        return f"coxph({SURV} ~ {terms(count)}, subjects, robust = {robust})"

    fit, fitted = js.cox(cohort, terms(10)), f"fit <- {coxph(10, 'FALSE')}"
    return {
        "kaplan_meier": (
            partial(js.kaplan_meier, cohort, by="trt"),
            f"survfit({SURV} ~ trt, subjects)",
            "",
        ),
        **{
            f"cox, {k} terms": (partial(js.cox, cohort, terms(k)), coxph(k), "")
            for k in (2, 10, 40)
        },
        "cox, last value": (
            partial(js.cox, cohort, terms(2), marker=js.last_value("marker")),
            "coxph(Surv(tstart, tstop, dead) ~ marker + trt + age, spells, cluster = id)",
            SPELLS,
        ),
        "test_proportional_hazards": (fit.test_proportional_hazards, "cox.zph(fit)", fitted),
        "predict_survival, 800 subjects": (
            partial(fit.predict_survival, cohort.select(range(800)), landmark=0, times=TIMES),
            f"summary(survfit(fit, subjects[1:800, ]), times = c{tuple(TIMES)})",
            fitted,
        ),
    }


def changing_effects(n):
    """Effects that change with time, beside `tt()` where R can finish."""
    cohort, rows = cohort_of(n), {}
    knots = np.quantile(cohort.exit_time[cohort.status > 0], [0, 1 / 3, 2 / 3, 1])
    spline = "splines::ns(t, knots = c({1}, {2}), Boundary.knots = c({0}, {3}))".format(*knots)
    shapes = {"log(time)": "log(t)", "I(time > 2)": "(t > 2)", "ns(time, 3)": spline}
    for name in ("trt", "age"):
        for ours, theirs in shapes.items():
            transform = f"function(x, t, ...) x * {theirs}"
            call = f"coxph({SURV} ~ trt + age + tt({name}), subjects, tt = {transform})"
            peer = (
                r_seconds(call, {"subjects": cohort.subjects}, repeats=3) if n <= 1000 else np.nan
            )
            fit = partial(js.cox, cohort, f"trt + age + {name}:{ours}")
            rows[f"{name}:{ours}"] = python_seconds(fit, repeats=3), peer
    table = 1e3 * pd.DataFrame(rows, ["ms", "R, ms"]).T
    return table.assign(ratio=table["R, ms"] / table["ms"])


def compare(n):
    cohort = cohort_of(n)
    noise = np.random.default_rng(0).normal(size=(38, n))
    cohort = cohort.with_columns(subjects={f"x{j}": column for j, column in enumerate(noise)})
    tables, rows = {"visits": cohort.visits, "subjects": cohort.subjects.reset_index()}, {}
    for name, (ours, theirs, setup) in jobs(cohort).items():
        rows[name] = python_seconds(ours), r_seconds(theirs, tables, setup, 3, loops=8000 // n)
    table = 1e3 * pd.DataFrame(rows, ["ms", "R, ms"]).T
    return table.assign(ratio=table["R, ms"] / table["ms"])


if __name__ == "__main__":
    for size in (800, 8000):
        print(f"\n{size:,} subjects\n{compare(size).round(1)}")
    for size in (800, 8000, 80_000):
        print(f"\n{size:,} subjects, changing effects\n{changing_effects(size).round(1)}")
