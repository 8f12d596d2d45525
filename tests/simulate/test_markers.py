import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import jointsurv as js
from jointsurv.errors import OptionError
from jointsurv.simulate import SimulatedMarker, markers_design, run_study

POINTS = np.array([0, 1, 2])


@pytest.mark.parametrize(
    ("family", "cdf"),
    [
        ("normal", stats.norm(0.7, 0.5).cdf(POINTS)),
        ("student", stats.t(4, 0.7, 0.5).cdf(POINTS)),
        ("binomial", [expit(-0.7), 1, 1]),
        ("ordinal", expit(np.array([-1, 0.5, 2]) - 0.7)),
        ("poisson", stats.poisson(np.exp(0.7)).cdf(POINTS)),
        ("negative_binomial", stats.nbinom(2, 2 / (2 + np.exp(0.7))).cdf(POINTS)),
    ],
)
def test_each_family_has_its_law(family, cdf):
    values = SimulatedMarker(family=family).measure(np.full(200_000, 0.7), np.random.default_rng(0))
    assert_allclose((values[:, None] <= POINTS).mean(axis=0), cdf, atol=0.004)


def test_values_are_recorded_and_then_set_to_their_limits():
    marker = SimulatedMarker(error_sd=0, record=lambda y, rng: 2 * y, limits=(-1, None))
    assert list(marker.measure(np.array([-0.75, 0.25, 9]), np.random.default_rng(0))) == [
        -1,
        0.5,
        18,
    ]


def test_random_effects_keep_their_moments_under_another_law():
    correlation = np.eye(4)
    correlation[0, 3] = correlation[3, 0] = -0.6
    markers = {"a": SimulatedMarker(intercept=2), "b": SimulatedMarker(slope_sd=0.1)}
    names = ("a_intercept", "a_slope", "b_intercept", "b_slope")
    design = markers_design(
        markers,
        correlation=correlation,
        standardised=lambda rng, shape: rng.exponential(size=shape) - 1,
        n=30_000,
        observed=names,
        steps=7,
    )
    effects = design.sample(0).subjects[list(names)]
    assert_allclose(effects.mean(), [2, 0.25, 0, 0.25], atol=0.02)
    assert_allclose(effects.std(), [1, 0.25, 1, 0.1], rtol=0.03)
    assert_allclose(effects.corr(), correlation, atol=0.02)
    assert_allclose(effects["a_intercept"].skew(), 2, atol=0.2)


def test_the_hazard_follows_the_linear_predictors():
    """Without error and with close visits, the last value is the linear predictor."""
    effects = {"a": 0.8, "b": -0.5}
    markers = {name: SimulatedMarker(effect=value, error_sd=0) for name, value in effects.items()}
    design = markers_design(markers, n=4000, visits=0.1)
    fit = js.cox(design.sample(0), "trt", marker=[js.last_value(name) for name in markers])
    assert (abs(fit.coef - [0.8, -0.5, -0.5]) < 3 * fit.se).all()
    assert design.average_effect(term="b") == pytest.approx(-0.5)


def test_a_study_scores_every_term():
    def last_values(cohort):
        return js.cox(cohort, "trt", marker=[js.last_value("y2"), js.last_value("y1")])

    study = run_study({"": markers_design(n=200)}, {"": last_values}, replicates=4, cache=False)
    table, means = study.table().iloc[0], study.means().iloc[0]
    assert table["truth"] == -0.5
    assert_allclose(
        means[["y2 bias", "y2 se", "y2 coverage"]], table[["bias", "mean_se", "coverage"]]
    )
    assert {"y1 bias", "trt coverage"} <= set(means.index)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SimulatedMarker(family="gamma"),
        lambda: SimulatedMarker(slope_sd=-1),
        lambda: SimulatedMarker(limits=(2, 1)),
        lambda: markers_design({}),
        lambda: markers_design({"time": SimulatedMarker()}),
        lambda: markers_design(correlation=-0.5),
        lambda: markers_design(correlation=np.eye(3)),
        lambda: markers_design(error_sd=1),
    ],
)
def test_an_impossible_design_is_refused(make):
    with pytest.raises(OptionError):
        make()
