from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from cohorts import awkward_cohort, awkward_tables
from jointsurv.inference.bootstrap import resample_subjects
from jointsurv.numerics.parallel import replicate_rng


@pytest.fixture(scope="module")
def effect():
    cohort = js.simulate.smooth_design("waning", n=400).sample(0)
    return js.average_effect(
        cohort, "trt + age", marker=js.mixed_model(cohort, "marker ~ time"), horizon=3
    )


@pytest.mark.parametrize("parametric", [False, True])
def test_bootstrap_is_centred_on_the_fit_and_as_wide_as_its_influence(effect, parametric):
    fit = effect.refit(effect.cohort, variance=js.Bootstrap(100, parametric=parametric, n_jobs=1))
    assert_allclose(fit.se, effect.se, rtol=0.25)
    assert_allclose((fit.bootstrap.estimates.mean() - fit.coef) / fit.se, 0, atol=0.5)


def test_a_replicate_is_a_refit_of_everything(effect):
    fit = effect.refit(effect.cohort, variance=js.Bootstrap(3, seed=5, n_jobs=1))
    drawn = resample_subjects(effect.cohort, replicate_rng(5, 2))
    by_hand = js.average_effect(
        drawn, "trt + age", marker=js.mixed_model(drawn, "marker ~ time"), horizon=3
    )
    assert_allclose(fit.bootstrap.estimates.loc[2], by_hand.coef)


def test_workers_do_not_change_the_answer_and_progress_is_shown(effect, capsys):
    one, two = (
        effect.refit(effect.cohort, variance=js.Bootstrap(20, n_jobs=k, progress=True))
        for k in (1, 2)
    )
    assert one.bootstrap.estimates.equals(two.bootstrap.estimates)
    assert "Bootstrap" in capsys.readouterr().err


def test_failed_replicates_are_counted_and_shown():
    veteran = js.datasets.veteran()
    table = veteran.subjects.assign(rare=veteran.ids.isin([0, 3]))
    cohort = js.Cohort(subjects=table, exit="time", event="status")
    fit = js.cox(cohort, "rare", variance=js.Bootstrap(60, n_jobs=1))
    absent = sum(
        not resample_subjects(cohort, replicate_rng(0, k)).subjects["rare"].any() for k in range(60)
    )
    assert len(fit.bootstrap.failures) == absent > 0
    assert f"{absent} failed" in repr(fit)


@dataclass
class MedianSplit:
    labels: pd.Series
    refits: list

    def classify(self, cohort):
        return self.labels.to_frame("cluster")

    def refit(self, cohort):
        self.refits.append(len(cohort))
        return MedianSplit(cohort.subjects["age"] > cohort.subjects["age"].median(), self.refits)


def test_a_labelling_is_redone_and_a_series_follows_the_copies(pbc):
    settings, split = js.Bootstrap(4, n_jobs=1), MedianSplit(pbc.subjects["age"] > 50, [])
    js.cox(pbc, "trt", strata=split, variance=settings)
    assert split.refits == [312] * 4
    by_name, by_series = (
        js.cox(pbc, "trt", strata=s, variance=settings) for s in ("sex", pbc.subjects["sex"])
    )
    assert_allclose(by_name.se, by_series.se)


def test_parametric_bootstrap_with_every_complication():
    cohort = awkward_cohort(*awkward_tables(n=300))
    markers = [
        js.mixed_model(cohort, "exp(y / 9) ~ time"),
        js.mixed_model(cohort, "x ~ 1", random="~ 1"),
    ]
    fit = js.cox(cohort, "age", marker=markers, strata="site", cause="death")
    drawn = fit.refit(cohort, variance=js.Bootstrap(60, parametric=True, n_jobs=1))
    assert drawn.bootstrap.failures.empty
    assert_allclose(np.log(drawn.se / fit.se), 0, atol=0.4)
    with pytest.raises(js.OptionError, match="needs a mixed model"):
        fit.refit(cohort, marker=js.last_value("y"), variance=js.Bootstrap(parametric=True))
