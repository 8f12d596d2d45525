"""Each row's density against scipy's, and its derivatives against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln, log_expit

from jointsurv.latent import densities

ETA = np.linspace(-6, 6, 13)[None] + np.zeros((4, 1))
COUNTS = np.array([[0.0], [1], [7], [300]])
EXPOSED = np.c_[COUNTS, np.ones(4)]


def negative_binomial(size):
    def law(eta):
        return stats.nbinom.logpmf(COUNTS, size, size / (size + np.exp(eta))) + gammaln(COUNTS + 1)

    return densities.NegativeBinomial(), COUNTS, np.log(size), law


CASES = {
    "poisson": (
        densities.Poisson(),
        EXPOSED,
        0.0,
        lambda eta: stats.poisson.logpmf(COUNTS, np.exp(eta)) + gammaln(COUNTS + 1),
    ),
    "logit": (densities.Logit(), COUNTS, 0.0, log_expit),
    "normal tail": (densities.NormalTail(), COUNTS, 0.0, stats.norm.logcdf),
    "t": (
        densities.Student(3.5),
        COUNTS,
        0.0,
        lambda eta: stats.t.logpdf(eta, 3.5) - stats.t.logpdf(0, 3.5),
    ),
    "t tail": (densities.StudentTail(3.5), COUNTS, 0.0, stats.t(3.5).logcdf),
    "overdispersed": negative_binomial(2.5),
    "nearly poisson": negative_binomial(3e4),
}


@pytest.mark.parametrize("name", CASES)
def test_a_density_and_its_derivatives(name):
    density, response, dispersion, law = CASES[name]
    at, up, down = (density(ETA + h, response, dispersion) for h in (0, 1e-5, -1e-5))
    assert_allclose(at[0], law(ETA), rtol=1e-9, atol=1e-8)
    assert_allclose(at[1], (up[0] - down[0]) / 2e-5, rtol=1e-6, atol=1e-6)
    assert_allclose(at[2], (down[1] - up[1]) / 2e-5, rtol=1e-6, atol=1e-6)
    assert (density.working_weight(ETA, at[2]) >= 0).all()


@pytest.mark.parametrize("size", [2.5, 3e4, 1e9])
def test_the_derivatives_in_a_dispersion(size):
    density, points = densities.NegativeBinomial(), np.log(size) + np.array([0, 1e-3, -1e-3])
    at, up, down = (density.dispersion_terms(ETA, COUNTS, point) for point in points)
    _, above, below = (density(ETA, COUNTS, point) for point in points)
    assert_allclose(at[0], (above[0] - below[0]) / 2e-3, rtol=1e-5, atol=1e-9)
    assert_allclose(at[1], (below[1] - above[1]) / 2e-3, rtol=1e-5, atol=1e-9)
    assert_allclose(at[2], (down[0] - up[0]) / 2e-3, rtol=1e-5, atol=1e-9)


def test_a_huge_mean_is_never_likely():
    value = densities.NegativeBinomial()(np.full((4, 1), 1e4), COUNTS, 0.0)[0]
    assert (value < -5e3).all()
