"""Time the mixed model, Cox and the average effect beside R: python tests/benchmarks/effects.py"""

import resource
import sys
from functools import partial

import numpy as np
import pandas as pd
from timing import python_seconds, r_seconds

import jointsurv as js

LMER = "lmer(marker ~ time + (time | id), visits)"
PATHS = f"fit <- {LMER}; a <- coef(fit)$id[, 1]; s <- coef(fit)$id[, 2]; subjects$k <- seq_along(a)"
COXPH_TT = """coxph(Surv(exit, event) ~ tt(k) + trt + age, subjects,
                    tt = function(x, t, ...) a[x] + s[x] * t)"""


def cohort_of(n, whole_days=False):
    """About six irregular visits a subject, and 38% events."""
    design = js.simulate.smooth_design(
        "waning", n=n, baseline=0.16, visits=js.simulate.irregular_visits(0.52)
    )
    cohort = design.sample(n)
    if not whole_days:
        return cohort
    visits = cohort.visits.assign(time=np.floor(cohort.visit_time * 365.25))
    return js.Cohort(visits, cohort.subjects.assign(exit=np.ceil(cohort.exit_time * 365.25)))


def jobs(cohort):
    marker = js.mixed_model(cohort, "marker ~ time")
    effect = partial(js.average_effect, cohort, "trt + age", marker=marker, method="spline")

    # Each call gets a marker that has not yet worked out its own influence or extreme values.
    def fresh(call, **options):
        for group in marker.groups:
            vars(group).pop("influence", None)
        vars(marker).pop("_extremes", None)
        return call(**options)

    cox = partial(js.cox, cohort, "trt + age", marker=marker)
    return {
        "mixed_model": (partial(js.mixed_model, cohort, "marker ~ time"), "lmer"),
        "cox, marker": (partial(fresh, cox), "coxph tt()"),
        "cox, marker, model variance": (partial(cox, variance="model"), "coxph tt()"),
        "average_effect": (partial(fresh, effect), "coxph tt()"),
        "average_effect, likelihood": (partial(fresh, effect, method="likelihood"), "lmer"),
        "average_effect, model variance": (partial(effect, variance="model"), "coxph tt()"),
    }


def compare(n):
    cohort = cohort_of(n)
    tables = {"visits": cohort.visits, "subjects": cohort.subjects}
    peers = {"lmer": r_seconds(LMER, tables)}
    if n <= 1000:  # at 8,000 it takes minutes, so lmer is the yardstick
        peers["coxph tt()"] = r_seconds(COXPH_TT, tables, PATHS)
    rows = {}
    for name, (call, peer) in jobs(cohort).items():
        peer = peer if peer in peers else "lmer"
        ours = python_seconds(call)
        rows[name] = {
            "ms": 1e3 * ours,
            "peer": peer,
            "peer ms": 1e3 * peers[peer],
            "ratio": peers[peer] / ours,
        }
    print(f"\n{cohort}\n{pd.DataFrame.from_dict(rows, orient='index').round(1)}")


def scale(n):
    cohort = cohort_of(n, whole_days=True)
    print(f"\n{cohort}, times in whole days")
    for name, (call, _) in jobs(cohort).items():
        print(f"{name:32}{python_seconds(call, repeats=1):6.2f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


def likelihood_scale(n):
    cohort = cohort_of(n)
    seconds = python_seconds(jobs(cohort)["average_effect, likelihood"][0], repeats=1)
    print(f"likelihood, continuous times   {seconds:6.2f} s")


def many_covariates(n=60_000, count=50):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, count))).add_prefix("x")
    formula = " + ".join(table)
    failure = rng.exponential(np.exp(-0.5 * table["x0"]))
    censoring = rng.exponential(0.6 * np.exp(0.3 * table["x1"]))
    table = table.assign(exit=np.minimum(failure, censoring), event=failure < censoring)
    seconds = python_seconds(
        partial(js.average_effect, js.Cohort(subjects=table), formula), repeats=1
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{count} covariates, {n:,} subjects: {seconds:.1f} s, peak memory {peak:.2f} GiB")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        many_covariates()  # first, so that the peak is its own
    for size in map(int, sys.argv[1:] or (800, 8000, 100_000)):
        for job in (scale, likelihood_scale) if size > 20_000 else (compare,):
            job(size)
