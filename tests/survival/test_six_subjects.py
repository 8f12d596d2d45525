"""Six subjects whose likelihood, residuals and weights can be worked out on paper.

id  entry  exit  event  x    at time 1, a dies and b is censored;
a   0      1     1      1    at time 2, c and d die together, and f enters;
b   0      1     0      0    at time 3, e dies, and f is censored.
c   0      2     1      1
d   0      2     1      0    With r = exp(β) the risk sums are 2r + 3 at time 1,
e   0      3     1      0    r + 2 at time 2 (r + 1 of it dying), and r + 1 at time 3.
f   2      3     0      1
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import jointsurv as js

TABLE = pd.DataFrame(
    {
        "id": list("fcaebd"),
        "entry": [2, 0, 0, 0, 0, 0],
        "exit": [3, 2, 1, 3, 1, 2],
        "event": [0, 1, 1, 1, 0, 1],
        "x": [1, 1, 1, 0, 0, 0],
    }
)
SIX = js.Cohort(subjects=TABLE, entry="entry")


def comparisons(r, ties):
    """For each of the four deaths: the risk sum, and the part of it with x = 1."""
    second = (r / 2 + 3 / 2, r / 2) if ties == "efron" else (r + 2, r)
    return np.array([(2 * r + 3, 2 * r), (r + 2, r), second, (r + 1, r)]).T


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox(ties):
    r = brentq(lambda r: 2 - np.sum(np.divide(*comparisons(r, ties)[::-1])), 0.01, 100, xtol=1e-14)
    total, exposed = comparisons(r, ties)
    mean, jump = exposed / total, 1 / total
    fit = js.cox(SIX, "x", ties=ties, variance="model")
    assert_allclose(fit.coef, np.log(r))
    assert_allclose(fit.loglik, 2 * np.log(r) - np.log(total).sum())
    assert_allclose(fit.vcov, 1 / (mean @ (1 - mean)))
    assert_allclose(fit.baseline_hazard["hazard"], [jump[0], jump[1] + jump[2], jump[3]])

    stays = 0.5 if ties == "efron" else 1
    tied = [1, 1, stays, 0]
    exposure = np.array([[1, 0, 0, 0], [1, 0, 0, 0], tied, tied, [1, 1, 1, 1], [0, 0, 0, 1]])
    x, died = np.array([1, 0, 1, 0, 0, 1]), np.array([1, 0, 1, 1, 1, 0])
    expected = exposure * jump * r ** x[:, None]
    assert_allclose(fit.martingale_residuals, died - expected.sum(axis=1))
    centre = np.array([mean[0], 0, mean[1:3].mean(), mean[1:3].mean(), mean[3], 0])
    assert_allclose(fit.schoenfeld_residuals["x"], (x - centre)[died == 1])
    score = died * (x - centre) - (expected * (x[:, None] - mean)).sum(axis=1)
    assert_allclose(fit.influence["x"], score / (mean @ (1 - mean)))


def test_kaplan_meier():
    curve = js.kaplan_meier(SIX).tidy()
    assert_allclose(curve["at_risk"], [5, 3, 2])
    assert_allclose(curve["survival"], [4 / 5, 4 / 15, 2 / 15])


def test_censoring_weights_put_the_event_before_a_tied_censoring():
    together = js.Cohort(subjects=TABLE.drop(columns="entry"))
    fit = js.average_effect(together, "x", method="ipcw", censoring="pooled", min_at_risk=1)
    # Of the five who outlive time 1, one is censored there.
    assert_allclose(fit.censoring_weights["all"], [1, 5 / 4, 5 / 4])


def test_censoring_weights_undo_late_entry():
    fit = js.average_effect(SIX, "x", method="ipcw", censoring="pooled", min_at_risk=1)
    assert_allclose(fit.censoring_weights["all"], [6 / 5, 6 * (4 / 5) / 3, 6 * (4 / 15) / 2])
