"""The ways in which such software commonly fails its users, each tried on every analysis.

Faults of the tables themselves are refused by `Cohort`, through which every analysis must pass,
and are tested with it.
"""

import inspect
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from analyses import ANALYSES, line
from matrix import PREDICTIONS, assert_same, change_times, clean, every, forecast


def test_every_function_of_a_cohort_is_tried():
    takes_cohort = {
        name
        for name in js.__all__
        if inspect.isfunction(function := getattr(js, name))
        and "cohort" in inspect.signature(function).parameters
    }
    # These give a cohort for an analysis to use, and have tests of their own.
    preparations = {"seroconversion_windows", "without_extremes"}
    assert takes_cohort - {name.split()[0] for name in ANALYSES} == preparations


@every()
def test_row_order_column_order_index_and_kind_of_id_change_nothing(name):
    analysis = ANALYSES[name]
    visits, subjects = (
        table.assign(id="P" + (1000 - table["id"]).astype(str)).sample(frac=1, random_state=0)
        for table in analysis.tables()
    )
    visits = visits.astype({"id": "category"}).iloc[:, ::-1].set_axis([7] * len(visits))
    fit = analysis(analysis.cohort(visits, subjects.set_index("id")))
    assert_same(name, fit, ids=lambda id: 1000 - int(id[1:]))


@every()
def test_nullable_and_arrow_columns_change_nothing(name):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    tables = visits.convert_dtypes(), subjects.convert_dtypes(dtype_backend="pyarrow")
    assert_same(name, analysis(analysis.cohort(*tables)), atol=1e-9)


@every()
def test_time_in_days_changes_nothing(name):
    analysis = ANALYSES[name]
    tables = change_times(analysis, lambda times: times * 365.25)
    assert_same(name, analysis(analysis.cohort(*tables, unit="days")))


@every()
def test_times_that_differ_by_rounding_are_one_time(name):
    analysis, rng = ANALYSES[name], np.random.default_rng(0)
    tied = change_times(analysis, lambda times: np.ceil(20 * times) / 20)
    noisy = change_times(
        analysis, lambda times: np.ceil(20 * times) / 20 * (1 + 1e-13 * rng.normal(size=len(times)))
    )
    one, other = (analysis(analysis.cohort(*tables)) for tables in (tied, noisy))
    assert_allclose(analysis.numbers(other), analysis.numbers(one), atol=1e-6)


@every(any_of=("marker", "hazard"))
@pytest.mark.parametrize(("scale", "shift"), [(10_000, 0), (1, 1000), (1e-4, 0)])
def test_the_unit_and_origin_of_the_marker_and_a_covariate_change_nothing(name, scale, shift):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    visits["marker"] = visits["marker"] * scale + shift
    subjects["age"] = subjects["age"] * scale + shift
    assert_same(name, analysis(analysis.cohort(visits, subjects)))


@every("weights")
def test_the_scale_of_sampling_weights_changes_nothing(name):
    analysis = ANALYSES[name]
    cohort = analysis.cohort()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(cohort))
    # REML counts the weights as people, so ML is the one that ignores their scale.
    options = {"method": "ml"} if name == "mixed_model" else {}
    one, other = (analysis(cohort.with_weights(weights * k), **options) for k in (50, 5000))
    assert_allclose(analysis.numbers(other), analysis.numbers(one), atol=2e-3)


@every(any_of=("marker", "counts"))
def test_visits_without_the_marker_are_left_out_and_counted(name):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    blanks = visits.head(37).assign(**{analysis.column: np.nan})
    fit = analysis(analysis.cohort(pd.concat([visits, blanks]), subjects))
    assert_same(name, fit, atol=1e-9)
    if not isinstance(fit, pd.DataFrame):
        assert repr(fit) != repr(clean(name))


@every(any_of=("marker", "counts"))
def test_a_subject_never_measured_keeps_their_row_with_the_reason(name):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    visits.loc[visits["id"] == 17, analysis.column] = np.nan
    fit = analysis(analysis.cohort(visits, subjects))
    if name == "marker_panel":
        # This marker is noisy enough for the likelihood, which keeps the never measured.
        assert fit.tidy()["participants"].tolist() == [len(subjects) - 1, len(subjects)]
        return
    rows = analysis.by_id(fit)
    assert rows.index.tolist() == subjects["id"].tolist()
    if name.startswith("joint_model") or name.endswith("likelihood"):
        assert rows.loc[17].abs().sum() > 0
    elif name == "infection_dates midpoint":
        assert fit.dates.loc[17].notna().all()
    else:
        assert not rows.loc[17].fillna(0).any()
        assert isinstance(fit, pd.DataFrame) or fit.unused[17]


@every(any_of=("marker", "counts"))
def test_one_visit_subjects_and_repeated_times_get_a_result(name):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    visits = visits[(visits["id"] % 5 > 0) | ~visits["id"].duplicated()]
    fit = analysis(analysis.cohort(pd.concat([visits, visits.iloc[::9]]), subjects))
    assert np.isfinite(np.asarray(analysis.numbers(fit), dtype=float)).all()
    if analysis.by_id and not isinstance(fit, pd.DataFrame):
        lacking = analysis.by_id(fit).isna().any(axis=1)
        assert set(lacking.index[lacking]) <= set(getattr(fit, "unused", pd.Series()).index)


@every(any_of=("marker", "counts"))
@pytest.mark.parametrize("value", [np.inf, "<5"])
def test_a_measurement_that_is_no_number_is_named_with_its_id(name, value):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    visits[analysis.column] = visits[analysis.column].mask(visits["id"] == 17, value)
    with pytest.raises(js.DataError, match=f"'{analysis.column}'.* 17"):
        analysis(analysis.cohort(visits, subjects))


@every("covariates")
def test_a_missing_covariate_is_named_with_its_id_and_the_remedy(name):
    analysis = ANALYSES[name]
    subjects = analysis.tables()[1]
    subjects.loc[subjects["id"] == 17, "age"] = np.nan
    with pytest.raises(js.DataError, match="'age'.* 17.*select"):
        analysis(analysis.cohort(subjects=subjects))


@every("covariates", any_of=("hazard", "counts"))
def test_a_constant_covariate_that_varies_is_named_with_its_id(name):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    visits["dose"] = visits["id"] % 3 + (visits["id"] == 17) * visits["time"]
    with pytest.raises(js.DataError, match="'dose'.* 17"):
        analysis(analysis.cohort(visits, subjects), "dose")


@every("covariates")
@pytest.mark.parametrize("terms", ["age + months", "age + same"])
def test_a_term_that_adds_nothing_is_named(name, terms):
    analysis = ANALYSES[name]
    subjects = analysis.tables()[1].eval("months = 12 * age + 6").assign(same=0.1)
    with pytest.raises(js.CollinearityError, match=terms.split()[-1]):
        analysis(analysis.cohort(subjects=subjects), terms)


@every("hazard")
def test_separation_is_named(name):
    analysis = ANALYSES[name]
    subjects = analysis.tables()[1].eval("spared = (event == 0) & (id < 40)")
    with pytest.raises(js.SeparationError, match="spared"):
        analysis(analysis.cohort(subjects=subjects), "age + spared")


@every("hazard")
def test_no_events_is_told_apart_from_other_failures(name):
    analysis = ANALYSES[name]
    with pytest.raises(js.NoEventsError):
        analysis(analysis.cohort(subjects=analysis.tables()[1].assign(event=0)))


@every("hazard")
def test_a_cohort_without_follow_up_is_told_what_it_lacks(name):
    analysis = ANALYSES[name]
    subjects = analysis.tables()[1].drop(columns=["exit", "event"])
    with pytest.raises(js.DataError, match="exit= and event="):
        analysis(analysis.cohort(subjects=subjects))


@every()
@pytest.mark.parametrize("size", [1, 2, 5, 12])
def test_a_tiny_cohort_gives_a_result_or_one_of_our_errors(name, size):
    analysis = ANALYSES[name]
    try:
        fit = analysis(analysis.cohort().select(range(size)))
    except js.JointsurvError as error:
        assert len(str(error).split()) > 4
    else:
        assert np.isfinite(np.asarray(analysis.numbers(fit), dtype=float)).all()
        assert repr(fit)


@every("covariates")
def test_a_misspelt_term_lists_the_columns(name):
    with pytest.raises(js.DataError, match="Did you mean 'age'"):
        ANALYSES[name](ANALYSES[name].cohort(), "agee")


@every()
def test_a_misspelt_keyword_lists_the_valid_ones(name):
    with pytest.raises(js.OptionError, match="methd.*Choose from"):
        ANALYSES[name](ANALYSES[name].cohort(), methd="best")


@every("method")
def test_a_misspelt_method_lists_the_valid_ones(name):
    with pytest.raises(js.OptionError, match="'best'.*Choose from"):
        ANALYSES[name](ANALYSES[name].cohort(), method="best")


@every()
def test_a_data_frame_is_not_mistaken_for_a_cohort(name):
    with pytest.raises(js.DataError, match="Expected a Cohort"):
        ANALYSES[name](ANALYSES[name].tables()[0])


@every()
def test_the_tables_are_left_as_they_were(name):
    analysis = ANALYSES[name]
    tables = analysis.tables()
    cohort = analysis.cohort(*tables)
    analysis(cohort)
    fresh = analysis.cohort()
    used, expected = (*tables, cohort.visits, cohort.subjects), (fresh.visits, fresh.subjects)
    for table, before in zip(used, (*analysis.tables(), *expected), strict=True):
        pd.testing.assert_frame_equal(table, before)


EVERY_PREDICTION = pytest.mark.parametrize("name", PREDICTIONS)


@cache
def with_site(name):
    return ANALYSES[name](ANALYSES[name].cohort(), "age + site")


def patient(name, unit="years", **changes):
    """Subject 17 as a stranger would arrive: one long table, with no follow-up."""
    visits, subjects = ANALYSES[name].tables()
    own = visits[visits["id"] == 17].merge(subjects.drop(columns=["exit", "event"]))
    return js.Cohort(own.assign(id="new", **changes), unit=unit)


@EVERY_PREDICTION
def test_one_new_patient_is_predicted_as_in_a_batch(name):
    fit, predict = with_site(name), PREDICTIONS[name]
    alone, batch = predict(fit, patient(name)), predict(fit, fit.cohort.select(range(10, 20)))
    assert set(alone["id"]) == {"new"}
    columns = alone.select_dtypes("number").columns
    assert_allclose(alone[columns].astype(float), batch.query("id == 17")[columns].astype(float))


@EVERY_PREDICTION
def test_a_patient_in_another_unit_of_time_is_refused(name):
    with pytest.raises(js.DataError, match="years.*days"):
        PREDICTIONS[name](with_site(name), patient(name, unit="days"))


@pytest.mark.parametrize("name", [n for n in PREDICTIONS if "covariates" in ANALYSES[n].traits])
def test_an_unseen_level_is_named(name):
    with pytest.raises(js.DataError, match="'east' for ids 'new'"):
        PREDICTIONS[name](with_site(name), patient(name, site="east"))


@pytest.mark.parametrize("name", [n for n in PREDICTIONS if not n.startswith("cluster")])
@pytest.mark.parametrize("error", [-1e-13, 1e-13])
def test_rounding_does_not_move_a_visit_or_an_event_across_a_landmark_or_horizon(name, error):
    fit, own = with_site(name), patient(name)
    landmark = own.visit_time[1]
    end = np.sort(fit.cohort.exit_time[fit.cohort.status > 0])[-10]
    exact, rounded = (PREDICTIONS[name](fit, own, landmark + e, end + e) for e in (0, error))
    assert rounded["time"].tolist() == [landmark + error, end + error]
    assert_allclose(rounded.select_dtypes("number"), exact.select_dtypes("number"), atol=1e-9)


def test_a_curve_is_read_after_an_event_that_only_rounding_puts_later():
    subjects = pd.DataFrame({"exit": [0.1 + 0.2, 1, 2, 3], "event": [1, 1, 1, 0]})
    assert js.kaplan_meier(js.Cohort(subjects=subjects)).at(0.3)["survival"].item() == 0.75


@pytest.mark.parametrize("name", [n for n, predict in PREDICTIONS.items() if predict is forecast])
def test_incidences_far_past_follow_up_are_coherent_and_flagged(name):
    analysis = ANALYSES[name]
    subjects = analysis.tables()[1].eval("event = event * (1 + (id % 3 == 0))")
    cohort = analysis.cohort(subjects=subjects, causes={"death": 1, "other": 2})
    fit = analysis(cohort, **({"cause": "death"} if name.startswith("cox") else {}))
    asked = {"cohort": patient(name), "landmark": 1, "times": [1, 3, 7, 20, 700], "level": None}
    survival = fit.predict_survival(**asked)
    incidences = [fit.predict_incidence(**asked, cause=c)["incidence"] for c in cohort.causes]
    assert_allclose(survival["survival"] + sum(incidences), 1, atol=1e-4)
    assert (np.diff(incidences) > -1e-12).all()
    assert survival["extrapolated"].tolist() == [False, False, False, True, True]


@pytest.mark.parametrize("name", ["mixed_model", "joint_model spline", "cluster growth_mixture"])
def test_a_variance_on_its_boundary_is_named_and_is_no_failure(name):
    analysis = ANALYSES[name]
    visits, subjects = analysis.tables()
    # Noise that is orthogonal to each subject's line leaves the slopes no variance at all.
    noise = visits.assign(e=np.random.default_rng(0).normal(size=len(visits))).groupby("id")
    off_line = noise[["time", "e"]].apply(
        lambda own: own["e"] - (x := np.vander(own["time"], 2)) @ np.linalg.pinv(x) @ own["e"]
    )
    visits["marker"] = visits.groupby("id")["marker"].transform("first") + off_line.droplevel(0) / 3
    fit = analysis(analysis.cohort(visits, subjects))
    assert fit.convergence.converged
    assert fit.convergence.boundary
    assert line(fit.cohort).convergence.boundary
