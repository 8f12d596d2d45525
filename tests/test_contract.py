"""What every public result promises, whichever method made it."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from analyses import ANALYSES


@pytest.fixture(scope="module", params=[n for n in ANALYSES if n != "trajectory_distances"])
def fitted(request):
    analysis = ANALYSES[request.param]
    return analysis, analysis(analysis.cohort())


def test_a_result_shows_itself_and_survives_pickling(fitted):
    fit = fitted[1]
    assert repr(fit) == repr(fit.summary()) == repr(pickle.loads(pickle.dumps(fit)))
    assert "<table" in fit._repr_html_()
    assert np.ravel(fit.plot())[0].has_data()
    plt.close("all")
    with pytest.raises(TypeError, match="colour"):
        fit.plot(colour="red")


def test_a_second_call_or_a_refit_repeats_the_result(fitted):
    analysis, fit = fitted
    again = getattr(fit, "refit", analysis)(analysis.cohort())
    assert repr(again) == repr(fit)


@pytest.mark.parametrize(
    "name",
    [
        "mixed_model",
        "cox",
        "average_effect spline",
        "joint_model spline",
        "cluster growth_mixture",
        "infection_dates latent",
        "back_calculation",
    ],
)
def test_the_views_of_a_fits_estimates_agree(name):
    fit = ANALYSES[name](ANALYSES[name].cohort())
    assert fit.convergence.converged
    assert_allclose(fit.se**2, np.diag(fit.vcov))
    assert_allclose(fit.tidy()["estimate"], fit.coef)
    assert (fit.confint(0.99).iloc[:, 0] < fit.confint(0.9).iloc[:, 0]).all()
