import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import jointsurv as js
from jointsurv.errors import FitError, OptionError
from jointsurv.inference.contrasts import term_of
from jointsurv.inference.estimates import Estimates, hazard_table


class Plain(Estimates):
    def summary(self):
        raise NotImplementedError


@pytest.fixture(scope="module")
def peer():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "g": rng.choice(list("abc"), 200)})
    return smf.poisson("y ~ g * x", table.assign(y=rng.poisson(2, 200))).fit(disp=0)


@pytest.fixture(scope="module")
def fit(peer):
    return Plain(peer.params, peer.cov_params().to_numpy())


@pytest.fixture(scope="module")
def causes():
    index = pd.MultiIndex.from_product([["death", "graft"], ["trt", "age"]])
    return Plain(pd.Series([1.0, 2, 3, 4], index), np.diag([1.0, 4, 1, 4]))


def test_tests_of_terms_agree_with_statsmodels(fit, peer):
    theirs = peer.wald_test_terms(scalar=True).table
    np.testing.assert_allclose(
        fit.wald().loc[theirs.index], theirs.iloc[:, [0, 2, 1]].astype(float)
    )
    together = peer.wald_test(np.eye(6)[3:], scalar=True)
    assert fit.wald(["x", "x : g", "g:x"]).chi2.item() == pytest.approx(together.statistic)
    assert fit.wald("g[T.b]").p.item() == pytest.approx(peer.pvalues["g[T.b]"])


@pytest.mark.parametrize(
    "given",
    [
        "x + 2 * g[T.b]:x - g[T.c]",
        {"x": 1, "g[T.b]:x": 2, "g[T.c]": -1},
        {"mine": "x - g[T.c] + 4 * `g[T.b]:x` / 2"},
        [pd.Series({"x": 1, "g[T.b]:x": 2, "g[T.c]": -1})],
        pd.DataFrame({"x": [1], "g[T.b]:x": 2, "g[T.c]": -1}),
    ],
)
def test_a_contrast_agrees_with_statsmodels(fit, peer, given):
    theirs = peer.t_test([0, 0, -1, 1, 2, 0]).summary_frame(alpha=0.1).to_numpy()
    np.testing.assert_allclose(fit.contrast(given, level=0.9), theirs[:, [0, 1, 4, 5, 2, 3]])
    ratios = fit.contrast(given, level=0.9, exponentiate=True)
    np.testing.assert_allclose(ratios.iloc[:, :3], np.exp(theirs[:, [0, 4, 5]]))


@pytest.mark.parametrize(
    "given", ["x * x", "x + 1", "xx", "x - x", "x, x", "", {"z": 1}, {"x": np.nan}, [1, 0], {}]
)
def test_a_bad_contrast_is_refused(fit, given):
    with pytest.raises(OptionError):
        fit.contrast(given)


def test_causes_by_hand(causes):
    assert causes.wald("trt").iloc[0, :2].tolist() == pytest.approx([10, 2])
    assert causes.wald(("graft", "age")).iloc[0, :2].tolist() == pytest.approx([4, 1])
    assert causes.wald("trt", equal=True).iloc[0, :2].tolist() == pytest.approx([2, 1])
    table = causes.contrast("graft: trt - death: trt", {("graft", "trt"): 1, ("death", "trt"): -1})
    assert table.estimate.tolist() == [2, 2]
    assert list(table.index) == ["graft: trt - death: trt"] * 2


def test_bad_tests_are_refused(fit, causes):
    for model, term in ((fit, "z"), (fit, []), (fit, ("a", "x")), (causes, ("flu", "trt"))):
        with pytest.raises(OptionError):
            model.wald(term)
    with pytest.raises(OptionError, match="only one"):
        fit.wald("x", equal=True)
    with pytest.raises(FitError, match="singular"):
        Plain(fit.coef, np.ones((6, 6))).wald("g")


def test_terms_are_read_from_names():
    assert term_of("ns(t, knots=[1, 2])[1]:g[T.(0, 1]]") == "ns(t, knots=[1, 2]):g"
    assert term_of("g[T.a:b]:x") == "g:x"


def test_ratios_stand_beside_their_own_limits(fit, peer):
    limits = np.exp(peer.conf_int())
    tidy, table = fit.tidy(exponentiate=True), hazard_table(fit)
    assert list(tidy) == ["ratio", "ratio_lower", "ratio_upper", "z", "p"]
    assert list(table) == ["log HR", "se", "hazard ratio", "HR lower 95%", "HR upper 95%", "p"]
    np.testing.assert_allclose(tidy[["ratio_lower", "ratio_upper"]], limits)
    np.testing.assert_allclose(table.iloc[:, 3:5], limits)
    assert fit.plot(exponentiate=True).get_xscale() == "log"
    with pytest.raises(js.JointsurvError, match="exponentiate"):
        fit.tidy(exponent=True)
