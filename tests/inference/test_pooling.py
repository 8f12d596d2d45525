import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jointsurv as js


def pair(estimate, variance, name="x"):
    return pd.Series({name: estimate}), [[variance]]


def test_three_imputations_by_hand():
    # W = 2 and B = 1, so V = 2 + 4/3, the share is 0.4 and there are 2 / 0.16 degrees of freedom.
    pooled = js.pool([pair(1, 1), pair(2, 2), pair(3, 3)])
    row, se = pooled.tidy().loc["x"], np.sqrt(10 / 3)
    assert (row["estimate"], row["se"], pooled.dof["x"]) == pytest.approx((2, se, 12.5))
    assert (row["lower"], row["upper"]) == pytest.approx(stats.t.interval(0.95, 12.5, 2, se))
    assert row["p"] == pytest.approx(2 * stats.t.sf(2 / se, 12.5))
    assert "0.4000" in repr(pooled)


def test_identical_fits_pool_to_that_fit(bili):
    pooled = js.pool(bili for _ in range(4))
    pd.testing.assert_frame_equal(pooled.vcov, bili.vcov)
    pd.testing.assert_frame_equal(pooled.confint(), bili.confint())


def test_a_labelled_covariance_is_matched_by_name(bili):
    pooled = js.pool([(bili.coef, bili.vcov.iloc[::-1, ::-1])] * 2)
    pd.testing.assert_series_equal(pooled.se, bili.se)


@pytest.mark.parametrize(
    ("fits", "message"),
    [
        ([pair(1, 1)], "at least two"),
        ([pair(1, 1), pair(1, 1, "y")], "Fit 2 has terms 'y'"),
        ([pair(1, 1), pair(np.nan, 1)], "Fit 2 lacks"),
        ([1.0, 2.0], "not float"),
    ],
)
def test_what_cannot_be_pooled_is_refused(fits, message):
    with pytest.raises(js.JointsurvError, match=message):
        js.pool(fits)


def test_contrasts_and_tests_of_a_pooled_fit_use_its_degrees_of_freedom():
    draws = np.random.default_rng(0).normal(1, 0.5, (4, 2))
    pooled = js.pool((pd.Series(draw, ["a", "b"]), np.eye(2)) for draw in draws)
    difference = js.pool((pd.Series({"a - b": a - b}), 2.0) for a, b in draws)
    np.testing.assert_allclose(pooled.contrast("a - b"), difference.tidy())
    np.testing.assert_allclose(pooled.wald().p, pooled.tidy().p)
    limits = pooled.tidy(exponentiate=True)[["ratio_lower", "ratio_upper"]]
    np.testing.assert_allclose(limits, np.exp(pooled.confint()))
