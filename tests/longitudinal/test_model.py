import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js

NEW = pd.DataFrame({"id": [1, 2], "sex": ["m", "f"], "age": [40.0, 60.0]})
UNMEASURED = {
    "no visit table": lambda: js.Cohort(subjects=NEW),
    "marker missing": lambda: js.Cohort(NEW.assign(year=0.0, bili=np.nan), time="year"),
    "marker None": lambda: js.Cohort(NEW.assign(year=0.0, bili=None), time="year"),
    "another measured": lambda: js.Cohort(NEW.assign(year=0.0, bili=[np.nan, 3.0]), time="year"),
}


@pytest.mark.parametrize("predict_from", ["history", "all_visits"])
@pytest.mark.parametrize("by", [None, "sex"])
@pytest.mark.parametrize("case", UNMEASURED)
def test_someone_with_no_visit_gets_the_populations_path(pbc, case, by, predict_from):
    fit = js.mixed_model(pbc, "log(bili) ~ year + age", by=by)
    path = fit.predict(UNMEASURED[case](), times=[1, 5], predict_from=predict_from)
    coef = fit.coef["m"] if by else fit.coef
    assert path[["id", "year"]].to_numpy().tolist() == [[1, 1], [1, 5], [2, 1], [2, 5]]
    assert_allclose(path.predicted[:2], [coef @ [1, 1, 40], coef @ [1, 5, 40]])


def test_no_visit_and_no_group_gives_the_groups_average(pbc):
    fit = js.mixed_model(pbc, "log(bili) ~ year", by="sex")
    path = fit.predict(js.Cohort(subjects=NEW.assign(sex=["m", None])), times=[0])
    shares = pbc.subjects.sex.value_counts(normalize=True)
    assert path.predicted[1] == pytest.approx(shares @ fit.coef.xs("Intercept", level="term"))
    with pytest.raises(js.DataError, match="no group 'M'"):
        fit.predict(js.Cohort(subjects=NEW.assign(sex="M")), times=[0])


def test_the_model_predicts_alone_and_does_not_grow_with_the_cohort(pbc):
    fit = js.mixed_model(pbc, "log(bili) ~ ns(year, 2) + sex")
    larger = fit.refit(pbc.resample(np.tile(np.arange(len(pbc)), 5)))
    stored = pickle.dumps(fit.model)
    assert abs(len(pickle.dumps(larger.model)) - len(stored)) < 50
    assert len(stored) < 5000
    patient = pbc.select([2])
    pd.testing.assert_frame_equal(pickle.loads(stored).predict(patient), fit.predict(patient))


def test_a_refit_may_change_options(pbc, bili):
    expected = js.mixed_model(pbc, "log(bili) ~ year", method="ml")
    assert bili.refit(pbc, method="ml").loglik == expected.loglik


def test_new_dates_are_counted_from_the_fits_origin(pbc):
    day = pd.Timestamp("2010-01-01")
    table = pbc.visits[["id", "bili"]].assign(
        time=day + pd.to_timedelta(pbc.visits.day, "D"), diagnosed=day - pd.Timedelta(days=400)
    )
    cohort = js.Cohort(table, origin="diagnosed")
    fit = js.mixed_model(cohort, "log(bili) ~ time")
    new = fit.predict(js.Cohort(table[table.id == 2]), times=[4])
    assert_allclose(new.predicted, fit.predict(cohort.select([2]), times=[4]).predicted)


@pytest.mark.parametrize("response", ["scale(bili)", "I(bili / np.mean(bili))"])
def test_a_statistic_in_the_response_is_learnt_once(pbc, response):
    fit = js.mixed_model(pbc, f"{response} ~ year")
    together = fit.predict().query("id == 2").reset_index(drop=True)
    pd.testing.assert_frame_equal(fit.predict(pbc.select([2])), together)
