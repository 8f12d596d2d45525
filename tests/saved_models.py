"""Models of every kind and option that a file can hold, and what each predicts for new people."""

from functools import cache

import numpy as np
import pandas as pd

import jointsurv as js

CAUSES = {"death": 2, "transplant": 1}
ROLES = {"time": "year", "exit": "years", "event": "status", "unit": "years"}


@cache
def visits():
    """The liver cohort, with ids, and a column that no model reads, that can be searched for."""
    table = js.datasets.pbc(competing=True).visits
    return table.assign(
        id="PATIENT-" + table["id"].astype(str),
        remark="PRIVATE",
        count=(table["platelet"].fillna(250) // 5).astype(int),
        band=pd.cut(table["age"], [-np.inf, 45.5, 55, np.inf]),
        w=1 + table["id"] % 3,
    )


@cache
def liver(competing=False, **roles):
    return js.Cohort(
        visits(), **ROLES, causes=CAUSES if competing else {"failure": [1, 2]}, **roles
    )


def newcomers():
    """Three people as seen by year two. Stored predictions are theirs, so never change them."""
    table = visits().query("id in ['PATIENT-2', 'PATIENT-7', 'PATIENT-24'] and year <= 2")
    table = table.assign(id=table["id"].str.replace("PATIENT", "new"), age=table["age"].round())
    return js.Cohort(table.drop(columns=["years", "status"]), time="year", unit="years")


def mixed(formula="log(bili) ~ year", cohort=None, **options):
    return js.mixed_model(cohort or liver(), formula, **options)


def classes(marker="log(bili)", cohort=None, **options):
    usual = {"k": 2, "starts": 2, "transform": None, "family": "normal", "limits": None}
    return js.cluster(cohort or liver(), marker, **usual | options)


def last(*names):
    return [js.last_value(name) for name in names]


@cache
def infected(seed=1, size=200):
    """A synthetic cohort with counts, and with viral loads that pile up at an assay's limit."""
    cohort = (
        js.simulate.SwissLikeDesign(size, incident=0.2).sample(np.random.default_rng(seed)).cohort
    )
    noise = np.random.default_rng(seed).normal(0, 0.5, len(cohort.visits))
    load = np.maximum(10 ** (6 - np.sqrt(cohort.visits["cd4"]) / 10 + noise), 1000)
    return cohort.with_columns(visits={"load": load})


@cache
def newly_diagnosed():
    rows = [(1, 5.0, 420, 8e3), (1, 5.5, 380, 1e3), (1, 6.5, 330, 2e4), (2, 3.0, 80, np.nan)]
    people = {"id": [1, 2], "earliest": [-6.0, 0.0], "latest": [5.0, 3.0], "ccr5": [0, 1]}
    table = pd.DataFrame(rows, columns=["id", "time", "cd4", "load"])
    return js.Cohort(table, pd.DataFrame(people).assign(treated=[7, np.nan]), unit="years")


LINE = {"random": "~ 1"}
MODELS = {
    "mixed": lambda: mixed("log(bili) ~ ns(year, 2) * sex + scale(age)", random="~ year"),
    "mixed by group": lambda: mixed(by=["sex", "trt"], method="ml"),
    "mixed by interval": lambda: mixed(by="band"),
    "mixed weighted": lambda: mixed("scale(albumin) ~ poly(year, 2)", liver(weight="w"), **LINE),
    "mixed student": lambda: mixed(family="student", df=5),
    "mixed censored": lambda: mixed(limits=(np.log(0.6), np.inf)),
    "mixed binomial": lambda: mixed("ascites ~ year + sex", family="binomial", **LINE),
    "mixed ordinal": lambda: mixed("stage ~ year", family="ordinal", **LINE),
    "mixed poisson": lambda: mixed("count ~ year", family="poisson", **LINE),
    "mixed negative binomial": lambda: mixed("count ~ year", family="negative_binomial", **LINE),
    "mixed power": lambda: mixed("bili ~ year", transform="power"),
    "mixed spline": lambda: mixed("bili ~ year", transform="spline"),
    "cox": lambda: js.cox(
        liver(True), "sex + bs(age, 4)", marker=mixed(cohort=liver(True)), cause="death"
    ),
    "cox terms": lambda: js.cox(
        liver(),
        "trt + trt:log(year) + offset(age / 20) + slope(log(bili)) + area(albumin, window=2)",
        marker=[mixed(), *last("albumin", "C(stage)", "scale(protime)")],
        strata="sex",
        cluster="band",
    ),
    "cox bootstrap": lambda: js.cox(
        liver(), "age + trt + sex", horizon=8, variance=js.Bootstrap(3, n_jobs=1)
    ),
    "landmark": lambda: js.landmark_model(
        liver(True),
        "age + log(bili):year",
        marker=mixed(cohort=liver(True)),
        landmarks=[1, 2, 3],
        window=5,
        cause="death",
    ),
    "landmark stratified": lambda: js.landmark_model(
        liver(),
        "offset(age / 20)",
        marker=last("bili"),
        landmarks=[1, 2],
        window=5,
        baseline="stratified",
    ),
    "joint": lambda: js.joint_model(
        liver(True),
        {"death": "age + sex + slope(log(bili))", "transplant": "age"},
        marker=mixed(cohort=liver(True)),
    ),
    "joint families": lambda: js.joint_model(
        liver(),
        "age + lag(stage, by=1)",
        marker=[
            mixed("stage ~ year", family="ordinal", **LINE),
            mixed("count ~ year", family="negative_binomial", **LINE),
            *last("albumin"),
        ],
        baseline="weibull",
        extremes="keep",
    ),
    "joint mixture": lambda: js.joint_model(
        liver(), "age", marker=mixed(), components=2, baseline="piecewise", strata="trt"
    ),
    "joint breslow": lambda: js.joint_model(
        few := liver(weight="w").select(liver().ids[::4]),
        "age",
        marker=mixed("bili ~ year", few, transform="power", **LINE),
        baseline="breslow",
        extremes="keep",
    ),
    "mixture": lambda: classes("bili", transform="power", membership="age", covariates="sex"),
    "mixture of shapes": lambda: classes(
        variant="shape", covariance="class", family="multivariate_t"
    ),
    "mixture of lines": lambda: classes(method="gbtm", k=[1, 2, 3], membership="trt"),
    "mixture censored": lambda: classes(
        "bili", method="growth_mixture", limits=(0.6, None), family="student", transform="power"
    ),
    "mixture of markers": lambda: classes(
        ["log(bili)", "albumin"], variant="plain", family="unequal_noise", covariates="age"
    ),
    "mixture with events": lambda: classes(
        cohort=liver(True),
        method="growth_mixture",
        hazard="age",
        membership="trt",
        covariates="sex",
    ),
    "mixture with proportional events": lambda: classes(
        variant="shape", hazard="age", class_hazard="proportional", baseline="piecewise"
    ),
    "dating": lambda: js.infection_dates(
        infected(), treated="treated", covariates="scale(ccr5)", viral_load="load"
    ),
    "dating with a prior": lambda: js.infection_dates(
        infected(), treated=None, prior=js.SetPointPrior(mean=27, sd=4), enrolment="none"
    ),
}


def predictions(fit):
    """Each of a fit's tables of predictions for the newcomers, by name."""
    if isinstance(fit, js.InfectionDates):
        return {"dates": fit.predict(newly_diagnosed())}
    people, when = newcomers(), {"landmark": 2, "times": [3, 6]}
    if isinstance(fit, js.MixedFit):
        return {"visits": fit.predict(people), "times": fit.predict(people, times=[0, 5])}
    tables = {}
    if isinstance(fit, js.Clustering):
        tables = {"classes": fit.classify(people), "curves": fit.curves([0, 3, 20])}
    if hasattr(fit, "predict_survival"):
        cause = "death" if "death" in repr(fit) else "failure"
        tables["survival"] = fit.predict_survival(people, **when)
        tables["incidence"] = fit.predict_incidence(people, **when, cause=cause)
    if hasattr(fit, "predict_marker"):
        tables["marker"] = fit.predict_marker(people, **when)
    return tables
