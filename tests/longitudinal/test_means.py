import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jointsurv as js


@pytest.mark.parametrize(
    "terms",
    ["year * trt + sex * year + age", "year * C(trt) * age", "trt * I(age + year) + I(age**2)"],
)
def test_means_and_differences_agree_with_statsmodels(pbc, terms):
    fit = js.mixed_model(pbc, f"albumin ~ {terms}", random="~ 1", method="ml")
    theirs = smf.mixedlm(f"albumin ~ {terms}", pbc.visits, groups="id").fit(reml=False)
    means, size = fit.mean_trajectory([1, 6], "trt"), len(fit.coef)
    rows = []
    for trt, year in zip(means.trt, means.year, strict=True):
        everyone = pbc.subjects.assign(trt=trt, year=year)
        columns = smf.ols(f"albumin ~ {terms}", pd.concat([pbc.visits, everyone.assign(albumin=0)]))
        rows.append(columns.exog[len(pbc.visits) :].mean(axis=0))
    rows = np.array(rows)
    differences = fit.mean_trajectory([1, 6], "trt", difference=True)
    for table, weights in ((means, rows), (differences, rows[2:] - rows[:2])):
        expected = theirs.t_test(weights.reshape(-1, size))
        assert_allclose(table.estimate, expected.effect, atol=1e-4)
        # statsmodels inverts the observed information of all parameters together; lme4 does not.
        assert_allclose(table.se, expected.sd.ravel(), rtol=0.02)
    assert differences.trt.tolist() == ["1 vs 0"] * 2


def test_weights_count_as_copies(pbc):
    weights = 1 + np.arange(len(pbc)) % 3
    copies = pbc.resample(np.repeat(np.arange(len(pbc)), weights))
    weighted, copied = (
        js.mixed_model(cohort, "albumin ~ year * age + sex").mean_trajectory([3], "sex").estimate
        for cohort in (pbc.with_weights(weights), copies)
    )
    assert_allclose(weighted, copied)


def test_groups_fitted_apart_are_arms(pbc):
    fit = js.mixed_model(pbc, "log(bili) ~ year", by="sex")
    table = fit.mean_trajectory([2], "sex", reference="m")
    by_hand = fit.contrast("f: Intercept + 2 * f: year - m: Intercept - 2 * m: year")
    assert table.sex.item() == "f vs m"
    assert_allclose(table[by_hand.columns], by_hand)


def test_chosen_values_and_visits_as_categories(rebuild):
    cohort = rebuild(lambda table: table.assign(year=np.floor(table.year).clip(upper=2)))
    fit = js.mixed_model(cohort, "albumin ~ C(year) * age + sex", random="~ 1")
    table = fit.mean_trajectory([2], {"age": [40, 60]}, difference=True)
    assert_allclose(table.estimate, 20 * (fit.coef["age"] + fit.coef["C(year)[T.2]:age"]))
    lines = fit.plot_mean_trajectory(by="sex").lines
    assert_allclose(lines[1].get_ydata(), fit.mean_trajectory([0, 1, 2], "sex").estimate[3:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "sex"}, "not a covariate"),
        ({"by": "age"}, "too many for arms"),
        ({"by": {"age": []}}, "needs values"),
        ({"difference": True}, "two arms"),
        ({"by": "trt", "reference": 2}, "not an arm"),
    ],
)
def test_bad_arms_are_refused(pbc, options, message):
    fit = js.mixed_model(pbc, "albumin ~ year * trt + age")
    with pytest.raises(js.OptionError, match=message):
        fit.mean_trajectory([1], **options)


def test_a_terms_wald_test_does_not_depend_on_its_coding(pbc):
    first, second = (
        js.mixed_model(pbc, f"albumin ~ {curve} * sex").wald(f"sex:{curve}")
        for curve in ("poly(year,3)", "bs(year, df=3)")
    )
    assert first.df.item() == 3
    assert_allclose(first, second, rtol=1e-5)
