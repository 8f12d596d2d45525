"""Time each fit with its summary, forecast and figure, its memory, and its first call."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from timing import python_seconds

import jointsurv as js

FORECAST = {"landmark": 2, "times": [3, 4, 5]}


def calls(n):
    """By name, a fit and its way of predicting for twenty subjects."""
    cohort = js.simulate.joint_design(n=n).sample(n + 1)
    infected = js.simulate.SwissLikeDesign(size=n).sample(np.random.default_rng(n + 1)).cohort
    marker, few = js.mixed_model(cohort, "marker ~ time"), cohort.select(range(20))
    hazard = {"cohort": cohort, "formula": "trt", "marker": marker}

    def forecast(fit):
        return fit.predict_survival(few, **FORECAST)

    return {
        "kaplan_meier": (partial(js.kaplan_meier, cohort, by="trt"), lambda fit: fit.at([3, 4, 5])),
        "mixed_model": (
            partial(marker.refit, cohort),
            lambda fit: fit.predict(few, times=[3, 4, 5]),
        ),
        "cox": (partial(js.cox, **hazard), forecast),
        "average_effect": (
            partial(js.average_effect, **hazard),
            lambda fit: fit.effect_over_time(),
        ),
        "joint_model": (partial(js.joint_model, **hazard), forecast),
        "cluster": (partial(js.cluster, cohort, "marker", k=3), lambda fit: fit.classify(few)),
        "infection_dates": (
            partial(js.infection_dates, infected, treated="treated"),
            lambda fit: fit.draws(20),
        ),
    }


def draw(fit):
    import matplotlib.pyplot as plt

    np.ravel(fit.plot())[0].figure.canvas.draw()
    plt.close("all")


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def warm(n):
    rows = {}
    for name, (call, predict) in calls(n).items():
        fit = call()
        steps = {
            "fit": call,
            "summary": partial(repr, fit),
            "predict": partial(predict, fit),
            "plot": partial(draw, fit),
        }
        rows[name] = {step: 1e3 * python_seconds(run, repeats=3) for step, run in steps.items()}
        rows[name]["peak MB"] = peak_megabytes(call)
    print(f"\n{n:,} subjects, CPU milliseconds\n{pd.DataFrame(rows).T.round(1)}")


def first_calls():
    rows = {}
    for name in calls(300):
        with tempfile.TemporaryDirectory() as cache:
            command, environment = (
                [sys.executable, __file__, name],
                {**os.environ, "NUMBA_CACHE_DIR": cache},
            )
            rows[name] = [
                float(subprocess.check_output(command, env=environment)) for _ in range(2)
            ]
    table = pd.DataFrame(rows, ["compiling", "from the cache"]).T
    print(f"\nA process's first call, CPU seconds\n{table.round(1)}")


if __name__ == "__main__":
    os.environ["MPLBACKEND"] = "agg"
    if sys.argv[1:]:
        call, start = calls(300)[sys.argv[1]][0], time.process_time()
        call()
        print(time.process_time() - start)
    else:
        warm(1000)
        warm(10_000)
        first_calls()
