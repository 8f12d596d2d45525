"""Every public analysis of a cohort, in one form, so that a test can be run against them all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

import jointsurv as js

TIMES = ["time", "entry", "exit", "earliest", "latest", "treated"]


@dataclass(frozen=True)
class Analysis:
    """A call, and what a test may read of its result.

    `numbers` and `by_id` are free of the units of time and marker. `traits` says what the call
    takes: a "marker", "counts", "covariates", a "hazard", a "method" and "weights".
    """

    call: Callable
    numbers: Callable
    by_id: Callable | None
    traits: str

    def tables(self):
        return [table.copy() for table in (_counts if "counts" in self.traits else _markers)()]

    def cohort(self, visits=None, subjects=None, **options):
        own = self.tables()
        tables = own[0] if visits is None else visits, own[1] if subjects is None else subjects
        return js.Cohort(*tables, **{"unit": "years", **options})

    def __call__(self, cohort, terms="age", **options):
        return self.call(cohort, terms, **options)

    @property
    def column(self):
        return "cd4" if "counts" in self.traits else "marker"


def _with_covariates(cohort):
    rng, subjects = np.random.default_rng(0), cohort.subjects.reset_index()
    site = rng.choice(["north", "south"], len(subjects))
    return cohort.visits, subjects.assign(age=rng.normal(60, 8, len(subjects)), site=site)


@cache
def _markers():
    return _with_covariates(js.simulate.joint_design(n=150).sample(0))


@cache
def _counts():
    design = js.simulate.SwissLikeDesign(size=200, incident=0.3)
    return _with_covariates(design.sample(np.random.default_rng(1)).cohort)


def years(cohort, *values):
    """Times in the cohort's own unit."""
    return np.squeeze(values) * (365.25 if cohort.unit == "days" else 1)


def window(cohort):
    return {"landmark": float(years(cohort, 2)), "horizon": float(years(cohort, 5))}


def line(cohort, **options):
    return js.mixed_model(cohort, "marker ~ time", **options)


def z(fit):
    return (fit.coef / fit.se).drop("Intercept", errors="ignore")


def hazard(model, marker, **fixed):
    def call(cohort, terms, **options):
        return model(cohort, terms, marker=marker(cohort), **{**fixed, **options})

    def pull(fit):
        return fit.influence / fit.se

    return Analysis(call, z, pull, "marker covariates hazard weights")


def score(function):
    def call(cohort, terms, **options):
        fit = js.cox(cohort, terms, marker=line(cohort))
        return function(cohort, fit, **window(cohort), **options)

    return Analysis(call, lambda fit: fit.coef, lambda fit: fit.risks, "covariates hazard weights")


def clusters(method, traits="weights"):
    def call(cohort, terms, **options):
        given = {"covariates": terms} if "covariates" in traits else {}
        return js.cluster(cohort, "marker", **{"k": 2, "method": method, **given, **options})

    def shares(fit):
        return fit.follow_up["share"]

    return Analysis(call, shares, lambda fit: fit.probabilities, f"marker method {traits}")


def dates(method, traits=""):
    def call(cohort, terms, **options):
        given = {"covariates": terms} if "covariates" in traits else {}
        return js.infection_dates(
            cohort, treated="treated", **{"method": method, **given, **options}
        )

    def mean(fit):
        return fit.delays.mean()

    return Analysis(call, mean, lambda fit: fit.delays, f"counts method {traits}")


def last(cohort):
    return js.last_value("marker")


ANALYSES = {
    "kaplan_meier": Analysis(
        lambda cohort, terms, **o: js.kaplan_meier(cohort, by="site", **o),
        lambda fit: fit.tidy()[["survival", "se"]].fillna(0),
        None,
        "weights",
    ),
    "cumulative_incidence": Analysis(
        lambda cohort, terms, **o: js.cumulative_incidence(cohort, by="site", **o),
        lambda fit: fit.tidy()[["incidence", "se"]],
        None,
        "weights",
    ),
    "mixed_model": Analysis(
        lambda cohort, terms, **o: js.mixed_model(cohort, f"marker ~ time + {terms}", **o),
        z,
        lambda fit: fit.random_effects / np.sqrt(np.diag(fit.random_cov)),
        "marker covariates method weights",
    ),
    "cox": hazard(js.cox, line),
    "cox last_value": hazard(js.cox, last),
    **{
        f"average_effect {method}": hazard(js.average_effect, line, method=method)
        for method in ("likelihood", "spline", "ipcw", "reweighted", "scaled")
    },
    **{
        f"joint_model {baseline}": hazard(js.joint_model, line, baseline=baseline)
        for baseline in ("spline", "weibull", "piecewise", "breslow")
    },
    "marker_panel": Analysis(
        partial(js.marker_panel, markers=["marker"]),
        lambda fit: fit.tidy()[["estimate", "se"]],
        None,
        "marker covariates hazard method weights",
    ),
    "landmark_model": Analysis(
        lambda cohort, terms, **o: js.landmark_model(
            cohort,
            terms,
            marker=line(cohort),
            landmarks=years(cohort, 1, 2, 3),
            window=float(years(cohort, 3)),
            **o,
        ),
        z,
        lambda fit: fit.influence / fit.se,
        "marker covariates hazard weights",
    ),
    "accuracy": score(js.accuracy),
    "cross_validate": score(js.cross_validate),
    **{
        f"cluster {method}": clusters(method, "covariates weights")
        for method in ("spline_mixture", "growth_mixture", "gbtm")
    },
    "cluster joint likelihood": Analysis(
        lambda cohort, terms, **o: js.cluster(
            cohort, "marker", **{"k": 2, "method": "growth_mixture", "hazard": terms, **o}
        ),
        lambda fit: fit.follow_up["share"],
        lambda fit: fit.probabilities,
        "marker method covariates hazard weights",
    ),
    **{f"cluster {method}": clusters(method) for method in ("two_step", "spline_kmeans", "kml")},
    **{
        f"cluster {method}": clusters(method, "")
        for method in ("partial_mapping", "dtw", "frechet")
    },
    "trajectory_distances": Analysis(
        lambda cohort, terms, **o: js.trajectory_distances(cohort, "marker", **o),
        lambda matrix: pd.Series(np.nanmean(matrix)),
        lambda matrix: matrix.mean().to_frame(),
        "marker method",
    ),
    **{f"infection_dates {m}": dates(m, "covariates weights") for m in ("latent", "taffe_may")},
    **{f"infection_dates {method}": dates(method) for method in ("midpoint", "inversion")},
    "back_calculation": Analysis(
        lambda cohort, terms, **o: js.back_calculation(
            cohort, treated="treated", covariates=terms, **o
        ),
        z,
        lambda fit: fit.random_effects,
        "counts covariates weights",
    ),
}
