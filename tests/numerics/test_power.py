"""The power transform against Box and Cox's formula and finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import boxcox

from jointsurv.numerics.differences import jacobian
from jointsurv.numerics.power import PowerTransform

RAW = np.random.default_rng(0).lognormal(0, 0.6, 200)
VALUES = np.sort((RAW - RAW.mean()) / RAW.std())
TRANSFORM = PowerTransform.of(VALUES)
parameters = st.tuples(st.floats(-1.5, 1.5), st.floats(-5, 5)).map(np.array)


@given(parameters)
def test_it_is_a_box_cox_power_that_fixes_its_anchors(at):
    power, origin = TRANSFORM.power_and_origin(at)
    assert not VALUES[0] <= origin <= VALUES[-1]
    expected, (low, high) = (boxcox(1 - y / origin, power) for y in (VALUES, TRANSFORM.anchors))
    expected = TRANSFORM.anchors[0] + np.ptp(TRANSFORM.anchors) * (expected - low) / (high - low)
    assert_allclose(TRANSFORM(VALUES, at)[0], expected, rtol=1e-6, atol=1e-6)


@given(parameters)
def test_slopes_and_derivatives_match_differences(at):
    values = np.append(VALUES[1:-1], [-10, 20])
    above, below = (TRANSFORM(values + h, at)[0] for h in (1e-6, -1e-6))
    assert_allclose(np.exp(TRANSFORM(values, at)[1]), (above - below) / 2e-6, rtol=1e-4, atol=1e-7)
    slopes = jacobian(lambda point: np.array(TRANSFORM(VALUES, point)), at, 1e-4)
    exact = np.array(TRANSFORM.with_derivatives(VALUES, at)[2:])
    assert_allclose(exact.mT, slopes, rtol=1e-4, atol=1e-4)


@given(parameters)
def test_the_inverse_undoes_it_and_stays_in_range(at):
    assert_allclose(TRANSFORM.inverse(TRANSFORM(VALUES, at)[0], at), VALUES, atol=1e-6)
    assert_allclose(TRANSFORM.inverse(np.array([-1e9, 1e9]), at), VALUES[[0, -1]], atol=1e-6)


def test_the_origin_keeps_half_a_step_from_a_rounded_scores_ceiling():
    score = np.repeat([-3.0, -2, -1, 0, 1], [1, 3, 10, 40, 19])
    assert PowerTransform.of(score).power_and_origin(np.array([1, -50]))[1] == pytest.approx(1.5)
