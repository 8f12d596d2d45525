import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jointsurv as js
from jointsurv.cohort.base import ABSENT
from saved_models import MODELS, liver, mixed, newcomers, predictions


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    fit, path = MODELS[request.param](), tmp_path_factory.mktemp("saved") / "model.jointsurv"
    fit.save(path)
    return fit, js.load(path), path


def test_a_loaded_model_predicts_as_the_fit_does(saved):
    fit, loaded, _ = saved
    assert isinstance(loaded, type(fit))
    for ours, theirs in zip(*(predictions(each).values() for each in (loaded, fit)), strict=True):
        assert_frame_equal(ours, theirs, rtol=1e-8, atol=1e-10)
        assert ours.select_dtypes("number").notna().all(axis=None)


def test_it_summarises_as_the_fit_does(saved):
    fit, loaded, _ = saved
    ours, theirs = loaded.summary(), fit.summary()
    assert (ours.title, ours.facts) == (theirs.title, theirs.facts)
    assert len(ours.notes) == len(theirs.notes)
    assert repr(ours).startswith(repr(type(theirs)(theirs.title, theirs.facts, theirs.tables)))
    assert_frame_equal(loaded.tidy(), fit.tidy(), rtol=1e-10)
    if len(fit.coef):
        assert_frame_equal(loaded.table(), fit.table())
        assert loaded.report() == fit.report()


def test_each_attribute_is_the_fits_or_says_that_it_needs_the_data(saved):
    fit, loaded, _ = saved
    for name in (name for name in dir(fit) if name[0] != "_"):
        try:
            theirs = getattr(fit, name)
        except (AttributeError, js.JointsurvError):
            continue
        try:
            ours = getattr(loaded, name)
        except js.DataError as error:
            assert "needs the training data" in str(error), name
            continue
        if ours is ABSENT:
            continue
        if isinstance(theirs, pd.DataFrame | pd.Series):
            assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(theirs), rtol=1e-4, obj=name)
        elif isinstance(theirs, float | int | np.ndarray):
            assert_allclose(ours, theirs, 1e-9, 1e-14, err_msg=name)


def test_the_file_holds_no_id_and_no_column_that_was_not_used(saved):
    with zipfile.ZipFile(saved[2]) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not re.search(rb"PATIENT|PRIVATE|remark", content)
    for column in ("age", "bili", "albumin"):
        values = liver().visits[column].to_numpy(float)
        # Knots are values of a column, and a round value may be any constant.
        found = {v for v in set(values[values % 0.25 != 0]) if v.tobytes() in content}
        assert len(found) <= 7 * (column != "age")


def test_a_loaded_model_can_be_saved_again_and_sent_to_a_worker(saved, tmp_path):
    loaded = pickle.loads(pickle.dumps(saved[1]))
    loaded.save(tmp_path / "again")
    again = js.load(tmp_path / "again")
    assert repr(again) == repr(loaded)
    assert_frame_equal(*(next(iter(predictions(f).values())) for f in (again, loaded)), rtol=1e-8)


@pytest.fixture
def reloaded(tmp_path):
    def reload(fit):
        fit.save(tmp_path / "model")
        return js.load(tmp_path / "model")

    return reload


@pytest.mark.parametrize("name", ["mixed", "cox", "landmark", "joint"])
def test_diagnostics_say_that_they_need_the_data_and_a_refit_gives_them(name, reloaded):
    fit = MODELS[name]()
    loaded = reloaded(fit)
    calls = {"predict": {}, "predict_survival": {"times": 5}, "plot_forecast": {"patient": 1}}
    calls |= {"mean_trajectory": {"times": 1}, "overall_effect": {"column": "sex", "times": 2}}
    calls |= {name: {} for name in ("residuals", "plot_residuals", "stacked", "plot_influence")}
    calls |= {name: {} for name in ("test_proportional_hazards", "variance_ladder")}
    for method in calls.keys() & dir(fit):
        with pytest.raises(js.DataError, match="needs the training data"):
            getattr(loaded, method)(**calls[method])
    assert_allclose(loaded.refit(fit.cohort).influence, fit.influence, atol=1e-8)


def test_a_loaded_model_serves_as_a_marker_and_is_validated_on_new_data(reloaded):
    path = mixed()
    fit = js.joint_model(liver(), "age", marker=reloaded(path))
    assert_allclose(fit.coef, js.joint_model(liver(), "age", marker=path).coef)
    scores = (js.accuracy(liver(), f, landmark=2, horizon=5).coef for f in (fit, reloaded(fit)))
    assert_allclose(*scores)
    assert reloaded(fit).plot_forecast(newcomers().select(["new-2"]), landmarks=1).shape == (1, 2)


def test_a_note_on_extreme_values_names_nobody(reloaded):
    fit = js.cox(liver(), "age", marker=mixed())
    assert "PATIENT-200" in repr(fit)
    for each in (reloaded(fit), *reloaded(fit).markers):
        assert "The cohort had 1 extreme value of log(bili)." in " ".join(each.summary().notes)


def test_strata_given_by_id_become_a_column(reloaded):
    fit = js.cox(liver(), "age", strata=liver().subjects["sex"])
    loaded, by_name = reloaded(fit), fit.refit(liver(), strata="sex")
    assert "in a column 'sex'" in repr(loaded)
    assert_frame_equal(predictions(loaded)["survival"], predictions(by_name)["survival"])


@pytest.mark.parametrize(
    "formula",
    [
        "I(name == 'PATIENT-3!')",
        "C(id == 'PATIENT-3')",
        "np.digitize(age, np.unique(age.round(3))[1:])",
    ],
)
def test_a_formula_that_lists_the_subjects_is_not_saved(formula, tmp_path):
    cohort = liver().with_columns(subjects={"name": liver().ids.to_series() + "!"})
    with pytest.raises(js.DataError, match="the file would list them"):
        mixed(f"albumin ~ year + {formula}", cohort).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_clustering_as_strata_is_refused_with_a_remedy_that_works(reloaded):
    groups = MODELS["mixture of lines"]()
    with pytest.raises(js.DataError, match="Make the labels a column"):
        reloaded(js.cox(liver(), "age", strata=groups))
    fit = js.cox(liver().with_columns(subjects={"cluster": groups.labels}), "age", strata="cluster")
    labels = reloaded(groups).classify(newcomers())["cluster"]
    people = newcomers().with_columns(subjects={"cluster": labels})
    assert_frame_equal(*(f.predict_survival(people, times=5) for f in (fit, reloaded(fit))))


def test_a_cox_file_does_not_show_the_last_subject_at_risk(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"exit": np.arange(1, 41), "event": 1, "x": rng.normal(50, 9, 40)})
    js.cox(js.Cohort(subjects=table), "x").save(tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        numbers = np.concatenate([file[name].ravel() for name in file if "arrays" in name])
    assert not np.isclose(np.abs(numbers)[:, None], table["x"].to_numpy(), 1e-7).any()


def test_a_cox_model_whose_other_cause_fails_is_saved_without_forecasts(reloaded):
    cohort = liver(True)
    never_transplanted = (cohort.status != 2) & (np.arange(len(cohort)) % 2 == 0)
    cohort = cohort.with_columns(subjects={"z": pd.Series(never_transplanted, cohort.ids)})
    fit = js.cox(cohort, "z", cause="death")
    assert_frame_equal(reloaded(fit).table(), fit.table())
    for each in (fit, reloaded(fit)):
        with pytest.raises(js.FitError, match="needs the hazard of 'transplant'"):
            each.predict_survival(cohort, times=3)


def test_dates_are_counted_from_the_fits_origin(reloaded):
    start = pd.Timestamp("2001-03-01")
    table = liver().visits[["id", "bili"]].assign(diagnosed=start - pd.Timedelta(days=400))
    table["seen"] = start + pd.to_timedelta(liver().visits["day"], "D")
    fit = js.mixed_model(js.Cohort(table, time="seen", origin="diagnosed"), "log(bili) ~ seen")
    people = js.Cohort(table.head(9), time="seen")
    assert_frame_equal(reloaded(fit).predict(people), fit.predict(people))


@pytest.mark.parametrize(
    "term",
    [
        "center(age) + I((age - age.mean()) ** 2)",
        "poly(age, 3, raw=True)",
        "cr(age, knots=np.quantile(age, [0.3, 0.6]))",
        "bs(age, knots=c(45, 55), degree=1)",
        "I(ns(age, 3)[:, 1])",
        "C(sex, contr.sum) + C(band, contr.poly)",
        "C(np.digitize(age, range(40, 70, 10)))",
        "I(40 < age <= 60 & sex == 'f') + I(trt in [1])",
        "I(sex.map({'f': -1, 'm': 2 ** 0.5})) + log(age, 2)",
        "np.clip(age, -np.inf, 60) + I(np.sin(2 * np.pi * year))",
        "C(trt.astype(str)) + ifelse(age > median(age), age, 0)",
        "I(np.mean([age, trt], axis=0)) + scale(age, center=False)",
    ],
)
def test_every_kind_of_term_means_the_same_when_loaded(term, reloaded):
    fit = mixed(f"albumin ~ {term}", random="~ 1")
    assert_frame_equal(reloaded(fit).predict(newcomers()), fit.predict(newcomers()), rtol=1e-11)


def test_a_joint_models_file_does_not_grow_with_its_cohort(tmp_path):
    sizes = []
    for cohort in (liver().select(liver().ids[:220]), liver().resample(np.arange(2000) % 312)):
        js.joint_model(cohort, "age", marker=mixed(cohort=cohort)).save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0] < 20_000
