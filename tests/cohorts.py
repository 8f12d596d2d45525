"""Small synthetic cohorts that have every complication at once."""

import numpy as np
import pandas as pd

import jointsurv as js


def awkward_tables(seed=0, n=150):
    """Two markers, tied exits, late entry, strata, weights, a competing cause, missing values."""
    rng = np.random.default_rng(seed)
    level, slope, second = rng.normal(0, 1, n), rng.normal(0.2, 0.3, n), rng.normal(0, 1, n)
    arm = rng.integers(2, size=n)
    entry = np.where(rng.random(n) < 0.3, rng.integers(1, 5, n) / 4, 0.0)
    failure, censoring = rng.exponential(4 * np.exp(-0.6 * level)), rng.exponential(9 - 4 * arm)
    exit = entry + np.ceil(4 * np.minimum(np.minimum(failure, censoring), 6)) / 4
    status = np.where(failure < np.minimum(censoring, 6), 1 + (rng.random(n) < 0.2), 0)
    columns = {"arm": arm, "age": rng.normal(60, 8, n), "site": rng.choice(["a", "b"], n)}
    follow_up = {"entry": entry, "exit": exit, "status": status, "w": rng.uniform(0.5, 2, n)}
    subjects = pd.DataFrame({"id": range(n), **columns, **follow_up})
    times = entry[:, None] + np.cumsum(rng.uniform(0.3, 1, (n, 12)) * (np.arange(12) > 0), axis=1)
    who, visit = np.nonzero(times <= exit[:, None])
    time = times[who, visit]
    y = rng.normal(level[who] + slope[who] * time, 0.4)
    x = rng.normal(second[who] + 0.3 * level[who], 0.5)
    x[rng.random(len(x)) < 0.1] = np.nan
    return pd.DataFrame({"id": who, "time": time, "y": y, "x": x}), subjects


def awkward_cohort(visits, subjects, weighted=True):
    options = {"event": "status", "entry": "entry", "causes": {"death": 1, "other": 2}}
    return js.Cohort(visits, subjects, weight="w" if weighted else None, **options)


def weight_derivative(estimate, cohort, position, step=1e-4):
    """The central difference of `estimate(cohort)` in one subject's weight."""
    nudge = step * (np.arange(len(cohort)) == position)
    up, down = (estimate(cohort.with_weights(cohort.weights + s * nudge)) for s in (1, -1))
    return np.asarray(up - down) / (2 * step)
