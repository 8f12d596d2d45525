"""The small cohort that every file in the readers' tests should give."""

import numpy as np
from numpy.testing import assert_allclose

ROLES = {"id": "patient", "time": "visit_date", "exit": "exit_date", "event": "died"}


def assert_clean(cohort):
    assert list(cohort.ids) == ["007", "010"]
    assert_allclose(cohort.visit_time, [0, 170 / 365.25, 0])
    assert_allclose(cohort.exit_time, [779 / 365.25, 407 / 365.25])
    assert list(cohort.status) == [1, 0]
    assert list(cohort.subjects["town"]) == ["Zürich", "Bern"]
    assert_allclose(cohort.visits["bili"], [1.25, np.nan, -0.5])
    assert_allclose(cohort.visits["alk_phos"], [1200, 15300.5, 950])
