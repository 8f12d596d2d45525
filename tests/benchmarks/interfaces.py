"""Time every public call with its summary, forecast and figure, its memory and its first call."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import peak_megabytes, python_seconds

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


def other_calls(n, folder):
    """The rest of the public functions, by name."""
    cohort = js.simulate.joint_design(n=n).sample(n + 1)
    design = js.simulate.SwissLikeDesign(size=n, calendar=True)
    infected = design.sample(np.random.default_rng(n + 1)).cohort
    marker = js.mixed_model(cohort, "marker ~ time")
    small, large = (js.joint_model(cohort, terms, marker=marker) for terms in ("", "trt"))
    window, cox = {"landmark": 2, "horizon": 5}, js.cox(cohort, "trt", marker=marker)
    long = cohort.visits.join(cohort.subjects, on="id")
    long.to_csv(folder / "long.csv", index=False)
    files = map(js.simulate.adnimerge, range(round(n / 1213)))
    adni = pd.concat(file.assign(RID=file["RID"] + 2000 * k) for k, file in enumerate(files))
    adni.to_csv(folder / "adni.csv", index=False)
    for name, table in js.simulate.hicdep_tables(infected).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return {
        "Cohort": partial(js.Cohort, long),
        "read_cohort": partial(js.read_cohort, folder / "long.csv"),
        "read_table": partial(js.read_table, folder / "long.csv"),
        "read_adni": partial(js.read_adni, folder / "adni.csv"),
        "read_hicdep": partial(js.read_hicdep, folder),
        "write_table": partial(js.write_table, cohort.subjects, folder / "table.md"),
        "marker_panel": partial(js.marker_panel, cohort, "trt", markers=["marker"], n_jobs=1),
        "likelihood_ratio": partial(js.likelihood_ratio, small, large),
        "accuracy": partial(js.accuracy, cohort, cox, **window),
        "cross_validate": partial(js.cross_validate, cohort, cox, **window),
        "pool": partial(js.pool, [cox] * 20),
        "trajectory_distances": partial(
            js.trajectory_distances, cohort.select(range(n // 4)), "marker"
        ),
        "seroconversion_windows": partial(
            js.seroconversion_windows, infected, first_positive="latest"
        ),
        "back_calculation": partial(js.back_calculation, infected, treated="treated"),
    }


def draw(fit):
    import matplotlib.pyplot as plt

    np.ravel(fit.plot())[0].figure.canvas.draw()
    plt.close("all")


def measure(call, predict=None):
    result, steps = call(), {"call": call}
    if hasattr(result, "summary"):
        steps |= {"summary": lambda: repr(result.summary()), "plot": partial(draw, result)}
    steps |= {"predict": partial(predict, result)} if predict else {}
    row = {step: 1e3 * python_seconds(run, repeats=3) for step, run in steps.items()}
    return {**row, "peak MB": peak_megabytes(call)}


def warm(n):
    rows = {name: measure(*pair) for name, pair in calls(n).items()}
    with tempfile.TemporaryDirectory() as folder:
        rows |= {name: measure(call) for name, call in other_calls(n, Path(folder)).items()}
    table = pd.DataFrame.from_dict(rows, orient="index").loc[list(rows)].round(1)
    print(f"\n{n:,} subjects, CPU milliseconds\n{table.to_string(na_rep='')}")
    print("trajectory_distances takes a quarter of the subjects.")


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
