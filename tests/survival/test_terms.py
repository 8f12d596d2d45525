"""The hazard formula: its columns, its features and its refusals."""

import pickle

import numpy as np
import pytest
from scipy.integrate import quad

import jointsurv as js
from jointsurv.longitudinal.features import Feature
from jointsurv.longitudinal.paths import Path
from jointsurv.longitudinal.terms import hazard_terms


def test_columns_are_named_and_ordered(pbc, bili):
    formula = "trt + sex:log(year) + log( bili ):trt + area(log(bili), 2.0) + offset(age / 10)"
    terms = hazard_terms(formula, [bili], pbc, association=["slope", "value"])
    own = ["log(bili)", "slope(log(bili))", "area(log(bili), window=2)"]
    assert terms.names == [*own, "trt", "sex[T.m]:log(year)", "log(bili):trt"]
    terms = pickle.loads(pickle.dumps(terms))
    assert terms.time_part(np.array([np.e**2]))[0] == pytest.approx([1, 1, 1, 1, 2, 1])
    assert terms.subject_part(pbc)[:, -1] == pytest.approx(pbc.subjects.trt)
    assert terms.offset(pbc) == pytest.approx(pbc.subjects.age / 10)
    assert hazard_terms("trt", [bili], pbc, association=[]).names == ["trt"]


def test_categories_are_coded_as_in_r(pbc, bili):
    def names(formula, **options):
        return hazard_terms(formula, [bili], pbc, **options).names

    assert names("log(bili):sex") == ["log(bili)", "log(bili):sex[T.m]"]
    assert names("log(bili):sex", association=[]) == ["log(bili):sex[f]", "log(bili):sex[m]"]
    assert len(names("trt:C(year > 2)")) == len(names("trt + trt:C(year > 2)")) == 3


def test_jumps_and_bends_are_found(pbc, bili):
    formula = "trt:I(12 * year > 30) + age:np.maximum(year, 4) + age:log(year) + trt:ns(year, 3)"
    terms = hazard_terms(formula + " + lag(log(bili), by=1/2)", [bili], pbc)
    assert terms.kinks == pytest.approx([0.5, 2.5, 4], abs=1e-7)


@pytest.mark.parametrize(
    ("kind", "span", "exact"),
    [
        ("slope", 0, np.cos),
        ("area", np.inf, lambda t: np.cos(1) - np.cos(t)),
        ("area", 2, lambda t: np.cos(np.maximum(t - 2, 1)) - np.cos(t)),
        ("lag", 2, lambda t: np.sin(np.maximum(t - 2, 1))),
    ],
)
def test_features_of_a_sine(kind, span, exact):
    times = np.array([1, 1.3, 3, 7.7, 12])
    got = Feature(kind, span, 1, 9)(lambda t: np.sin(t)[:, None], times)
    assert got[:, 0] == pytest.approx(exact(times), abs=1e-8)


@pytest.mark.parametrize(("kind", "span"), [("area", np.inf), ("area", 1.5), ("lag", 1.5)])
def test_features_of_values_carried_forward(kind, span):
    subject, start = np.array([0, 0, 0, 0, 2, 2]), np.array([-1, -0.5, 1, 2.2, 0.7, 3])
    values = np.array([9.0, 2, -1, 4, 3, 5])
    path = Path(subject, start, values[:, None], lambda t: np.ones((len(t), 1)))
    feature = Feature(kind, span, 0, 6).of_steps(path)
    for who in (0, 2):
        visits, own = start[subject == who], values[subject == who]

        def step(t, visits=visits, own=own):
            return own[max(np.searchsorted(visits, t) - 1, 0)]

        for time in (0.8, 1.2, 1.9, 2.4, 3.3, 4.1, 5.9):
            lower = max(time - span, 0)
            exact = step(lower) if kind == "lag" else quad(step, lower, time, points=visits)[0]
            assert feature.at(np.array([who]), np.array([time]))[0] == pytest.approx(exact)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("trt * ns(year, 3)", "baseline hazard already"),
        ("years", "outcome"),
        ("I(trt * year)", "product of terms"),
        ("slope(albumin)", "takes a marker"),
        ("lag(log(bili))", "by=1"),
        ("lag(log(bili), by=-1)", "positive"),
        ("I(slope(log(bili))**2)", "linear"),
        ("bili:trt", "not the marker"),
        ("log(bili):slope(log(bili))", "two markers"),
        ("offset(sex)", "one number"),
        ("offset(albumin)", "one number"),
        ("offset(age):trt", "no interaction"),
        ("strata(sex)", "strata="),
    ],
)
def test_refusals_give_the_reason(pbc, bili, formula, reason):
    with pytest.raises(js.FormulaError, match=reason):
        hazard_terms(formula, [bili], pbc)
