import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from saved_models import MODELS, infected, newly_diagnosed

LIMITS = ["estimate", "lower", "upper"]


@pytest.fixture(scope="module")
def fit():
    return MODELS["dating"]()


def test_the_fits_own_people_get_the_fits_own_dates(fit):
    assert_allclose(fit.predict(infected())[LIMITS], fit.dates, atol=0.01)
    assert fit.learnt.load_limits[0] == 3


def test_a_person_alone_gets_the_date_that_they_get_among_others(fit):
    people = newly_diagnosed()
    alone = pd.concat(fit.predict(people.select([id])) for id in people.ids)
    assert_allclose(alone[LIMITS], fit.predict(people)[LIMITS], 1e-9)


def test_someone_who_cannot_be_dated_is_told_why(fit):
    untimed = newly_diagnosed().with_columns(subjects={"treated": [4.0, 2.0]})
    table = fit.predict(untimed)
    assert table["estimate"].isna().all()
    assert set(table["basis"]) == {"no count before treatment"}


def test_a_loaded_model_has_no_dates_of_its_own(fit, tmp_path):
    fit.save(tmp_path / "model")
    with pytest.raises(js.DataError, match="needs the training data"):
        js.load(tmp_path / "model").infections_by_year()
