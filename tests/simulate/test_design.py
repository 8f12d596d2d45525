import numpy as np
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.simulate import Design, scenario, step_effect


def flat_design(**changes):
    """A marker of zero, so that event times are exponential whatever β(t) is."""
    settings = {"population": lambda n, rng: {"u": np.zeros(n)}, "trajectory": lambda p, t: p.u * t}
    return Design(**{**settings, "effect": step_effect(1, 2.0), "baseline": 0.5, **changes})


def test_true_average_has_its_closed_form():
    survival = np.exp(-0.5 * np.array([0, 0.5, 1, 3]))
    late = 2 * (survival[2] - survival[3])
    assert_allclose(flat_design().average_effect(3), late / (1 - survival[3]))
    assert_allclose(flat_design().average_effect(3, start=0.5), late / (survival[1] - survival[3]))


def test_a_competing_cause_takes_its_share():
    design = flat_design(competing=lambda people, t: 0.25, n=5000)
    expected = 2 / 3 * (1 - np.exp(-0.75 * 4))
    assert_allclose(design.incidence(4), expected)
    assert_allclose((design.sample(0).status == 1).mean(), expected, atol=0.02)


@pytest.mark.parametrize(
    "entry", [None, lambda people, rng: np.maximum(rng.uniform(-1, 2, len(people)), 0)]
)
def test_samples_follow_the_designs_own_incidence(entry):
    design = scenario("slope", None, n=5000, entry=entry)
    curve = js.kaplan_meier(design.sample(0)).at([0.5, 1.5, 3])
    assert (abs(1 - curve["survival"] - design.incidence(curve.index)) < 3 * curve["se"]).all()


@pytest.mark.parametrize(
    ("case", "late"), [(1, "group == 1"), (2, "z == 1"), (3, "group == 1 and z == 1")]
)
def test_censoring_cases_follow_the_power_law(case, late):
    subjects = scenario("proportional", case, n=5000, baseline=1e-9).sample(0).subjects
    early = (subjects["exit"] <= 1).groupby(subjects.eval(late)).mean()
    assert_allclose(early, [0.25**0.6, 0.25**1.4], atol=0.03)


def test_chus_step_designs_have_the_target_found_by_quadrature():
    assert_allclose(scenario("intercept", 1).average_effect(), -0.355, atol=0.003)


def test_a_correct_model_fitted_to_the_expected_cohort_gives_the_true_coefficients():
    kinds = {"group": [1, 1, 2, 2], "z": [0, 1, 0, 1], "intercept": [0] * 4, "slope": [0] * 4}
    design = js.simulate.two_group_design(visits=0.02, steps=200)
    cohort = design.expected_cohort(kinds, [0.24, 0.16, 0.36, 0.24], lambda t: 1 - t / 5)
    assert_allclose(cohort.weights.sum(), design.n)
    assert_allclose(js.cox(cohort, "z", marker=js.last_value("marker")).coef, [-1, 1], atol=0.02)
