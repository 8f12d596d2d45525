"""A fit learns once: its statistics, types, levels and time axis hold for any new subject."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from analyses import ANALYSES, TIMES
from matrix import PREDICTIONS, assert_same, every

STATISTICS = (
    "poly(age - np.mean(age), 2) + C(age > age.median()) + I((site == 'north') + (age > 65))"
)
WITH_COVARIATES = [name for name in PREDICTIONS if "covariates" in ANALYSES[name].traits]
DAY = pd.Timestamp("2010-01-01")


@cache
def fitted(name):
    return ANALYSES[name](ANALYSES[name].cohort(), STATISTICS)


def numbers(name, fit, cohort):
    rows = PREDICTIONS[name](fit, cohort)
    return rows[rows["id"] == 17].select_dtypes("number").astype(float)


def patient(visits, subjects):
    return visits[visits["id"] == 17].merge(subjects.drop(columns=["exit", "event"]))


@every("covariates")
def test_a_statistic_in_a_formula_is_the_number_that_it_stands_for(name):
    # A change of scale alone, which moves no intercept.
    assert_same(name, ANALYSES[name](ANALYSES[name].cohort(), "I(age / np.median(age))"))


@pytest.mark.parametrize("name", WITH_COVARIATES)
def test_one_patient_in_any_types_equals_the_batch_and_alters_nothing(name):
    fit, own = fitted(name), patient(*ANALYSES[name].tables())
    expected = numbers(name, fit, fit.cohort.select(range(10, 30)))
    before = pickle.dumps(fit)
    for table in (own.astype({"age": str, "site": "category"}), own):
        assert_allclose(numbers(name, fit, js.Cohort(table)), expected, rtol=1e-6, atol=1e-9)
    with pytest.raises(js.DataError, match="'age'.* 17"):
        numbers(name, fit, js.Cohort(own.assign(age="old")))
    assert pickle.dumps(fit) == before


@pytest.mark.parametrize(
    "name",
    ["mixed_model", "cox", "cox last_value", "joint_model weibull", "cluster growth_mixture"],
)
def test_a_statistic_in_a_marker_is_learnt_once(name):
    marker, cohort = "I(marker - np.mean(marker))", ANALYSES[name].cohort()
    if name.startswith("cluster"):
        fit = js.cluster(cohort, marker, k=2, method="growth_mixture")
    elif name == "cox last_value":
        fit = js.cox(cohort, marker=js.last_value(marker))
    else:
        fit = js.mixed_model(cohort, f"{marker} ~ time")
        fit = fit if name == "mixed_model" else getattr(js, name.split()[0])(cohort, marker=fit)
    alone, batch = (numbers(name, fit, cohort.select(ids)) for ids in ([17], range(10, 30)))
    assert_allclose(alone, batch, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_new_patients_dates_are_counted_from_the_fits_origin(name):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    for table in (visits, subjects):
        for column in table.columns.intersection(TIMES):
            table[column] = DAY + pd.to_timedelta(np.round(table[column] * 365.25), "D")
    subjects["diagnosed"] = DAY - pd.to_timedelta(100 + subjects["id"], "D")
    cohort = analysis.cohort(visits, subjects, origin="diagnosed")
    fit, own = analysis(cohort), patient(visits, subjects)
    expected = numbers(name, fit, cohort.select([17]))
    assert_allclose(numbers(name, fit, js.Cohort(own)), expected, rtol=1e-6, atol=1e-9)
    with pytest.raises(js.DataError, match="'diagnosed'"):
        numbers(name, fit, js.Cohort(own.drop(columns="diagnosed")))
