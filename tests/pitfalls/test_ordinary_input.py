"""Forms in which data and options ordinarily arrive, each tried on every analysis."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from analyses import ANALYSES
from matrix import assert_same, change_times, every


@every()
def test_weight_zero_is_leaving_out(name):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    extra = [table[table["id"] < 9].eval("id = id + 5000") for table in (visits, subjects)]
    subjects = pd.concat([subjects.assign(w=1), extra[1].assign(w=0, age=np.nan)])
    cohort = analysis.cohort(pd.concat([visits, extra[0]]), subjects, weight="w")
    assert_same(name, analysis(cohort), atol=1e-9)


@every()
def test_polars_frames_with_durations_and_a_placeholder_date(name):
    polars, analysis = pytest.importorskip("polars"), ANALYSES[name]
    visits, subjects = change_times(analysis, lambda times: pd.to_timedelta(times * 365.25, "D"))
    subjects["until"] = np.full(len(subjects), np.datetime64("9999-12-31", "ms"))
    assert_same(name, analysis(analysis.cohort(*map(polars.from_pandas, (visits, subjects)))))


@every("hazard")
def test_several_codes_for_one_cause(name):
    analysis = ANALYSES[name]
    subjects = analysis.tables()[1].eval("event = event * (1 + id % 2)")
    cohort = analysis.cohort(subjects=subjects, causes={"event": [1, 2]})
    assert_same(name, analysis(cohort, np.str_("age")), atol=1e-9)


@every("hazard")
def test_a_column_called_entry_counts(name):
    analysis = ANALYSES[name]
    subjects = analysis.tables()[1].eval("entry = (id % 4 == 0) * exit / 4")
    named = analysis.cohort(subjects=subjects.rename(columns={"entry": "late"}), entry="late")
    one, other = analysis(named), analysis(analysis.cohort(subjects=subjects))
    assert_allclose(analysis.numbers(other), analysis.numbers(one), atol=1e-9)


@every("hazard")
def test_intervals_are_used_or_refused_with_a_remedy_that_works(name):
    analysis = ANALYSES[name]
    subjects = analysis.tables()[1].eval("free = exit / 2")
    cohort = analysis.cohort(subjects=subjects, event_after="free")
    exact = analysis(cohort.with_exact_times())
    assert_same(name, exact, atol=1e-9)
    try:
        fit = analysis(cohort)
    except js.JointsurvError as error:
        assert "with_exact_times" in str(error)
    else:
        assert not np.allclose(analysis.numbers(fit), analysis.numbers(exact))


def test_a_numpy_generator_is_a_seed():
    analysis = ANALYSES["cross_validate"]
    first, again, other = (
        analysis(analysis.cohort(), seed=np.random.default_rng(k)).coef for k in (1, 1, 2)
    )
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize(
    "use",
    [
        lambda cohort, x: js.kaplan_meier(cohort, by=x > 60),
        lambda cohort, x: js.cumulative_incidence(cohort, by=x > 60),
        lambda cohort, x: js.cox(cohort, "age", strata=x > 60),
        lambda cohort, x: js.average_effect(cohort, "age", method="ipcw", censoring=x > 60),
        lambda cohort, x: js.accuracy(cohort, x / 100, landmark=2, horizon=5),
        lambda cohort, x: cohort.summary(by=x > 60),
    ],
    ids=["kaplan_meier", "cumulative_incidence", "strata", "censoring", "accuracy", "summary"],
)
def test_row_numbers_are_not_taken_for_ids(use):
    visits, subjects = (table.eval("id = id + 1") for table in ANALYSES["cox"].tables())
    cohort = js.Cohort(visits, subjects).select(range(1, 140))
    with pytest.raises(js.DataError, match="row numbers"):
        use(cohort, subjects["age"])
    assert repr(use(cohort, subjects.set_index("id")["age"])) == repr(
        use(cohort, cohort.subjects["age"])
    )
