"""What every public fit promises, whichever method made it."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jointsurv as js


def line(cohort):
    return js.mixed_model(cohort, "marker ~ time")


CALLS = {
    "mixed_model": lambda c, **o: js.mixed_model(c, "marker ~ time + age", **o),
    "cox": lambda c, **o: js.cox(c, "age", marker=line(c), **o),
    "average_effect": lambda c, **o: js.average_effect(c, "age", marker=line(c), **o),
    "joint_model": lambda c, **o: js.joint_model(c, "age", marker=line(c), **o),
    "cluster": lambda c, **o: js.cluster(
        c, "marker", k=2, **{"method": "growth_mixture", "covariates": "age", **o}
    ),
    "infection_dates": lambda c, **o: js.infection_dates(
        c, treated="treated", covariates="age", **o
    ),
}
EVERY_FIT = pytest.mark.parametrize("name", CALLS)


def tables(name):
    if name != "infection_dates":
        cohort = js.simulate.smooth_design("waning", n=200).sample(0)
        return cohort.visits, cohort.subjects.reset_index()
    cohort = js.simulate.TaffeMayDesign().sample(np.random.default_rng(0)).cohort
    subjects = cohort.subjects.assign(age=np.random.default_rng(0).normal(size=len(cohort)))
    return cohort.visits, subjects.reset_index()


def fit_to(name, visits, subjects, **options):
    return CALLS[name](js.Cohort(visits, subjects, unit="years"), **options)


@EVERY_FIT
def test_a_fit_shows_itself_and_survives_pickling(name):
    fit = fit_to(name, *tables(name))
    assert fit.convergence.converged
    assert_allclose(fit.se**2, np.diag(fit.vcov))
    assert_allclose(fit.tidy()["estimate"], fit.coef)
    assert (fit.confint(0.99).iloc[:, 0] < fit.confint(0.9).iloc[:, 0]).all()
    assert repr(fit) == repr(fit.summary()) == repr(pickle.loads(pickle.dumps(fit)))
    assert "<table" in fit._repr_html_()
    assert np.ravel(fit.plot())[0].has_data()
    plt.close("all")


@EVERY_FIT
def test_shuffled_tables_with_other_ids_give_the_same_fit(name):
    original = tables(name)
    changed = [
        table.assign(id=(1000 - table["id"]).astype(str).astype("category")).sample(
            frac=1, random_state=0
        )
        for table in original
    ]
    one, other = fit_to(name, *original), fit_to(name, *changed)
    assert_allclose((other.coef - one.coef) / one.se, 0, atol=1e-3)


@EVERY_FIT
def test_refit_repeats_the_fit(name):
    cohort = js.Cohort(*tables(name), unit="years")
    fit = CALLS[name](cohort)
    assert_allclose(fit.refit(cohort).coef, fit.coef)


@EVERY_FIT
def test_a_missing_covariate_is_named_with_its_id(name):
    visits, subjects = tables(name)
    with pytest.raises(js.DataError, match="'age'.* 17"):
        fit_to(name, visits, subjects.assign(age=subjects["age"].mask(subjects["id"] == 17)))


@EVERY_FIT
def test_a_misspelt_option_lists_the_valid_ones(name):
    option = "variance" if name in ("cox", "joint_model") else "method"
    with pytest.raises(js.OptionError, match="Choose from"):
        fit_to(name, *tables(name), **{option: "best"})
    with pytest.raises(js.OptionError, match=f"Did you mean '{option}'"):
        fit_to(name, *tables(name), **{option + "s": "best"})


@EVERY_FIT
def test_a_data_frame_is_not_mistaken_for_a_cohort(name):
    with pytest.raises(js.DataError, match="Expected a Cohort"):
        CALLS[name](tables(name)[0])
