"""Coverage of the intervals for accuracy and landmark forecasts, and the size of the rank tests.

Run as: python tests/benchmarks/prediction_coverage.py [tests|accuracy|validated|landmark]
"""

import sys

import numpy as np
import pandas as pd

import jointsurv as js

CAUSES = {"a": 1, "b": 2}
WHEN = {"landmark": [0, 1, 2], "window": 2, "cause": "a"}


def sample(rng, n, censored=True):
    """Cause a depends on x and z, and cause b on x."""
    x, z, noise = rng.normal(size=(3, n))
    rates = [0.15 * np.exp(0.7 * x + 0.5 * z), 0.05 * np.exp(0.5 * x)]
    times = rng.exponential(size=(3, n)) / [*rates, np.full(n, 0.2 if censored else 1e-9)]
    table = {"exit": times.min(axis=0), "event": (times.argmin(axis=0) + 1) % 3}
    return js.Cohort(
        subjects=pd.DataFrame({**table, "x": x, "z": z, "noise": noise}), causes=CAUSES
    )


def differences(scored):
    each, mean = scored.versus("x"), scored.versus("x", average=True)
    mean = pd.concat({"mean": mean}, names=["landmark"]).swaplevel(0, 1)
    return pd.concat([each, mean])


def covered(tables, truth):
    hits = [(table["lower"] <= truth) & (truth <= table["upper"]) for table in tables]
    return 100 * pd.concat(hits, axis=1).mean(axis=1)


def accuracy(rng, replicates=1000):
    def scored(cohort):
        x, z = cohort.subjects["x"], cohort.subjects["z"]
        risks = {"x": 0.3 * np.exp(0.7 * x), "x + z": 0.3 * np.exp(0.7 * x + 0.5 * z)}
        return differences(js.accuracy(cohort, -np.expm1(-pd.DataFrame(risks)), **WHEN))

    truth = scored(sample(rng, 500_000, censored=False))["estimate"]
    return covered([scored(sample(rng, 400)) for _ in range(replicates)], truth).unstack()


def validated(rng, replicates=300):
    """The target is the mean accuracy, in new subjects, of models fitted to cohorts of 400."""
    new, tables, truths = sample(rng, 100_000, censored=False), [], []
    for number in range(replicates):
        cohort = sample(rng, 400)
        fits = {terms: js.cox(cohort, terms, cause="a") for terms in ("x", "x + z", "x + noise")}
        tables.append(differences(js.cross_validate(cohort, fits, **WHEN)))
        if number < 25:
            own = new.select(range(4000 * number, 4000 * number + 4000))
            truths.append(differences(js.accuracy(own, fits, **WHEN))["estimate"])
    return covered(tables, sum(truths) / len(truths)).unstack()


def tests(rng, replicates=2000):
    """Per cent of rejections at the 5% level, among three groups that differ only in follow-up."""
    rejected = []
    for _ in range(replicates):
        group, event = np.arange(600) % 3, rng.integers(1, 3, 600)
        time, lost = rng.exponential(2, 600), rng.exponential(2 + 2 * group)
        table = pd.DataFrame({"exit": np.minimum(time, lost), "event": event * (time <= lost)})
        late = rng.uniform(0, 1 + group) * (rng.random(600) < 0.6)
        table = table.assign(group=group, late=late, w=rng.uniform(0.5, 3, 600))
        cohorts = {
            "weights": js.Cohort(subjects=table, causes=CAUSES, weight="w"),
            "late entry": js.Cohort(
                subjects=table.query("late < exit"), causes=CAUSES, entry="late"
            ),
        }
        rejected.append(
            {
                (name, curve.__name__): curve(cohort, by="group").test()["p"].iloc[0] < 0.05
                for name, cohort in cohorts.items()
                for curve in (js.kaplan_meier, js.cumulative_incidence)
            }
        )
    return 100 * pd.DataFrame(rejected).mean()


def landmark(rng, replicates=500):
    """The target is the fit to 100,000 subjects, since no landmark model is true here."""
    visits = {"id": [1, 1, 2, 2], "time": [0, 1.5, 0, 3], "marker": [0, 0.5, 1, 2], "trt": 0}
    patients = js.Cohort(pd.DataFrame(visits))

    def fitted(n):
        cohort = js.simulate.joint_design(n=n).sample(int(rng.integers(2**31)))
        marker = js.last_value("marker")
        fit = js.landmark_model(cohort, "trt", marker=marker, landmarks=range(5), window=3)
        forecast = fit.predict_survival(patients, times=4.5).set_index("id")
        return pd.concat([fit.tidy(), forecast.rename(columns={"survival": "estimate"})])

    truth = fitted(100_000)["estimate"]
    return covered([fitted(400) for _ in range(replicates)], truth)


if __name__ == "__main__":
    for study in (tests, accuracy, validated, landmark):
        if study.__name__ in sys.argv or len(sys.argv) == 1:
            print(f"\n{study.__name__}\n{study(np.random.default_rng(0)).round(1)}", flush=True)
