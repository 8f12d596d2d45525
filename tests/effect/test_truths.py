"""Large synthetic cohorts, on which the default must find a known average that Cox misses."""

from dataclasses import replace

import numpy as np
import pytest

import jointsurv as js
from jointsurv.simulate import smooth_design


def population(n, rng):
    # Paths that stay parallel: a growing V(t) would push Cox's estimate back towards the truth.
    effects = {"intercept": rng.normal(0, 1, n), "slope": rng.normal(0.2, 0.05, n)}
    return {"trt": rng.integers(2, size=n), "age": rng.normal(0, 1, n), **effects}


def censoring(people, rng):
    return rng.exponential(1 / (0.12 * np.exp(people.trt + 0.15 * np.tanh(people.age))))


WANING = smooth_design(
    "waning", n=30_000, error_sd=0.15, steps=120, population=population, censoring=censoring
)


def in_weeks(cohort):
    """Round exits up to the week, which keeps the number of risk sets small."""
    subjects = cohort.subjects.assign(exit=np.ceil(cohort.exit_time * 52) / 52)
    roles = {"entry": cohort.roles.entry, "causes": cohort.causes}
    return js.Cohort(cohort.visits, subjects, **roles)


def assert_recovers(design, fit, term="marker"):
    truth = design.average_effect(fit.horizon, fit.start, term)
    assert fit.se[term] < 0.03
    assert abs(fit.coef[term] - truth) < 3 * fit.se[term]
    return truth


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"entry": lambda people, rng: np.maximum(rng.uniform(-0.3, 3, len(people)), 0)},
        {"competing": lambda people, t: 0.15 * np.exp(0.5 * people.age)},
    ],
    ids=["censoring", "delayed entry", "competing cause"],
)
def test_a_markers_average_effect(changes):
    design = replace(WANING, **changes)
    cohort = in_weeks(design.sample(1))
    options = {"marker": js.mixed_model(cohort, "marker ~ time"), "cause": "event"}
    fit = js.average_effect(cohort, "trt + age", **options)
    truth, cox = assert_recovers(design, fit), js.cox(cohort, "trt + age", **options)
    assert fit.method == "spline"
    assert abs(cox.coef["marker"] - truth) > 4 * cox.se["marker"]


def test_two_markers():
    design = replace(WANING, adjusters={"trt": -0.4, "age": lambda t: 0.15 * t})
    cohort = in_weeks(design.sample(2))
    # The second marker is age, which is not shown but measured with a little error.
    second = np.random.default_rng(2).normal(
        cohort.subjects["age"].to_numpy()[cohort.visit_subject], 0.1
    )
    cohort = js.Cohort(cohort.visits.assign(age=second), cohort.subjects.drop(columns="age"))
    markers = [
        js.mixed_model(cohort, "marker ~ time"),
        js.mixed_model(cohort, "age ~ 1", random="~ 1"),
    ]
    fit = js.average_effect(cohort, "trt", marker=markers)
    assert_recovers(design, fit)
    assert_recovers(design, fit, "age")
    assert list(fit.tidy()["role"]) == ["average", "average", "adjuster"]


def test_no_marker():
    design = replace(WANING, effect=0.0, adjusters={"trt": lambda t: -1 + 0.35 * t, "age": 0.3})
    cohort = in_weeks(design.sample(3))
    truth = assert_recovers(design, js.average_effect(cohort, "trt + age"), "trt")
    assert_recovers(design, js.average_effect(cohort, "trt + age"), "age")
    assert abs(js.cox(cohort, "trt + age").coef["trt"] - truth) > 0.1
