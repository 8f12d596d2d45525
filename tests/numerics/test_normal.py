import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jointsurv.numerics import normal

LOWER = np.array([-np.inf, -60, -1, 9, 45, 0.5, -np.inf])
UPPER = np.array([-50, -59.9, 2, 10, np.inf, 0.5001, np.inf])


def test_the_log_probability_of_an_interval_survives_both_tails():
    assert special.ndtr(10) - special.ndtr(9) == 0
    inside = np.clip(0, LOWER, UPPER)
    expected = stats.norm.logpdf(inside) - stats.truncnorm.logpdf(inside, LOWER, UPPER)
    np.testing.assert_allclose(normal.log_interval(LOWER, UPPER), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("p", [0.025, 0.5, 0.9])
def test_truncated_quantiles_equal_scipy(p):
    expected = stats.truncnorm.ppf(p, LOWER, UPPER)
    np.testing.assert_allclose(normal.truncated_quantile(p, LOWER, UPPER), expected, atol=1e-9)


@given(st.floats(-200, 30))
def test_the_slope_of_the_log_cdf_is_its_derivative(z):
    value, slope = normal.log_cdf_and_slope(np.array([z]))
    assert value[0] == pytest.approx(special.log_ndtr(z), rel=1e-12, abs=1e-15)
    difference = (special.log_ndtr(z + 1e-5) - special.log_ndtr(z - 1e-5)) / 2e-5
    assert slope[0] == pytest.approx(difference, rel=1e-6)


def test_the_log_cdf_equals_scipys_between_the_tables_points_and_beyond_its_ends():
    z = np.linspace(-45, 12, 100_003)
    value, slope = normal.log_cdf_and_slope(z)
    np.testing.assert_allclose(value, special.log_ndtr(z), rtol=1e-14, atol=1e-15)
    mills = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    np.testing.assert_allclose(slope, mills, rtol=1e-13, atol=1e-13)
    assert np.isnan(normal.log_cdf_and_slope(np.array([np.nan]))).all()
