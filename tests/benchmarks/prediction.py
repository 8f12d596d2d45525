"""Time incidence curves, rank tests and the landmark model beside R's survival and cmprsk."""

from functools import partial

import numpy as np
import pandas as pd
from timing import python_seconds, r_seconds

import jointsurv as js

SETUP = "library(cmprsk); d$state <- factor(d$event)"


def competing(n):
    rng = np.random.default_rng(0)
    exits = rng.exponential(3, n)
    table = {"exit": exits, "late": exits * rng.uniform(0, 0.9, n) * rng.integers(2, size=n)}
    return pd.DataFrame({**table, "event": rng.integers(3, size=n), "arm": np.arange(n) % 2})


def landmark_seconds(n):
    cohort, marker = js.simulate.joint_design(n=n).sample(0), js.last_value("marker")
    ours = partial(js.landmark_model, cohort, "trt", marker=marker, landmarks=range(6), window=3)
    theirs = "coxph(Surv(entry, exit, event) ~ marker + trt + poly(landmark, 2), d, cluster = id)"
    return python_seconds(ours), r_seconds(theirs, {"d": ours().stacked().reset_index()}, "", 3)


def compare(n):
    table, causes = competing(n), {"a": 1, "b": 2}
    cohort = js.Cohort(subjects=table, causes=causes)
    late = js.Cohort(subjects=table, causes=causes, entry="late")
    jobs = {
        "incidence, survfit": (
            lambda: js.cumulative_incidence(cohort, by="arm"),
            "survfit(Surv(exit, state) ~ arm, d)",
        ),
        "incidence with late entry, survfit": (
            lambda: js.cumulative_incidence(late, by="arm"),
            "survfit(Surv(late, exit, state) ~ arm, d, id = seq_len(nrow(d)))",
        ),
        "incidence, cuminc": (
            lambda: js.cumulative_incidence(cohort, variance="aalen"),
            "cuminc(d$exit, d$event)",
        ),
        "incidence and Gray's test, cuminc": (
            lambda: js.cumulative_incidence(cohort, by="arm", variance="aalen").test(),
            "cuminc(d$exit, d$event, d$arm)",
        ),
        "curves and log-rank test, survfit and survdiff": (
            lambda: js.kaplan_meier(cohort, by="arm").test(),
            "{survfit(Surv(exit, event > 0) ~ arm, d); survdiff(Surv(exit, event > 0) ~ arm, d)}",
        ),
        "curves and log-rank test, survdiff alone": (
            lambda: js.kaplan_meier(cohort, by="arm").test(),
            "survdiff(Surv(exit, event > 0) ~ arm, d)",
        ),
    }
    rows = {
        name: (python_seconds(ours), r_seconds(theirs, {"d": table}, SETUP, 3, 8000 // n or 1))
        for name, (ours, theirs) in jobs.items()
        # Its variance takes time that grows with the square of the size.
        if n <= 8000 or not name.startswith("incidence") or "cuminc" in name
    }
    if n <= 8000:
        rows["landmark_model, coxph on data already stacked"] = landmark_seconds(n)
    table = 1e3 * pd.DataFrame(rows, ["ms", "R, ms"]).T
    return table.assign(ratio=table["R, ms"] / table["ms"])


if __name__ == "__main__":
    for size in (800, 8000, 80000):
        print(f"\n{size:,} subjects\n{compare(size).round(1)}")
