"""No forecast passes over a visit in silence, and each starts by default from the last one."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from matrix import clean

FORECASTERS = pytest.mark.parametrize(
    "name", ["cox", "cox last_value", "landmark_model", "joint_model spline"]
)
ESTIMATES = ["survival", "lower", "upper"]


def patients():
    visits = {"id": [1, 1, 2, 2, 2], "time": [0, 1.25, 0, 1, 2.0014], "marker": [0, 1, 1, 0, 2]}
    return js.Cohort(pd.DataFrame({**visits, "age": 60}))


@FORECASTERS
def test_each_subject_is_forecast_from_their_own_last_visit(name):
    table = clean(name).predict_survival(patients(), times=[2, 4]).set_index("id")
    assert table["note"].tolist() == ["", "", "time precedes the landmark", ""]
    assert table["survival"].isna().tolist() == [False, False, True, False]
    for each, last in ((1, 1.25), (2, 2.0014)):
        alone = clean(name).predict_survival(patients().select([each]), landmark=last, times=4)
        assert table.loc[each, "landmark"].tolist() == [last, last]
        assert_allclose(table.loc[each, ESTIMATES].iloc[1], alone[ESTIMATES].iloc[0], atol=1e-3)


@FORECASTERS
def test_a_visit_just_after_the_landmark_is_mentioned(name):
    table = clean(name).predict_incidence(patients(), landmark=2, times=4, level=None)
    assert table["note"].tolist() == ["", "visits after the landmark ignored"]
