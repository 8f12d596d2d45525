"""Accuracy measures, by hand and against scikit-learn and lifelines, and cross-validation."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import brier_score_loss, roc_auc_score

import jointsurv as js

WINDOW = {"landmark": 1, "horizon": 4}


@pytest.fixture
def by_hand():
    """a fails at the landmark and i enters after it, which leaves seven at risk.

    Of those left after b's event at 2, one in six is censored then, so later weights are 6/5.
    """
    rows = {
        "a": (0, 1, 1, 0.9),
        "b": (0, 2, 1, 0.8),
        "c": (0, 2, 0, 0.7),
        "d": (1, 3, 2, 0.6),
        "e": (0, 4, 1, 0.4),
        "f": (0, 4, 0, 0.4),
        "g": (0, 5, 1, 0.2),
        "h": (0, 6, 0, 0.1),
        "i": (2, 3, 1, np.nan),
    }
    table = pd.DataFrame.from_dict(rows, "index", columns=["entry", "exit", "event", "risk"])
    return js.Cohort(subjects=table, entry="entry", causes={"death": 1, "other": 2})


def test_by_hand(by_hand):
    result = js.accuracy(by_hand, by_hand.subjects["risk"], **WINDOW, cause="death")
    assert list(result.counts) == [7, 2, 1, 3, 1]
    brier = (0.2**2 + 1.2 * (0.6**2 + 0.6**2 + 0.4**2 + 0.2**2 + 0.1**2)) / 7
    observed = 2.2 / 7
    expected = [
        (1 + 1.2 * 2.5 / 4) / 2.2,
        brier,
        1 - brier / (observed * (1 - observed)),
        observed / ((0.8 + 1.2 * 1.7) / 7),
    ]
    assert_allclose(result.table().loc["model"], expected)
    table = result.calibration(2).loc["model"]
    assert_allclose(table[["predicted", "observed"]], [[1.1 / 4, 1 / 4], [2.1 / 3, 1 / 2.2]])
    assert "largest censoring weight   1.200" in repr(result)


def test_against_scikit_learn_with_lifelines_weights():
    lifelines = pytest.importorskip("lifelines")
    cohort = js.simulate.joint_design(n=400).sample(0)
    risk = 1 / (1 + np.exp(-cohort.visits.groupby("id")["marker"].first().round(1)))
    result = js.accuracy(cohort, risk, **WINDOW, censoring="trt")
    table = cohort.subjects.assign(risk=risk, weight=0.0).query("exit > 1")
    for _, own in table.groupby("trt"):
        curve = lifelines.KaplanMeierFitter().fit(own["exit"], 1 - own["event"])
        known = (own["event"] == 1) | (own["exit"] > 4)
        table.loc[own.index, "weight"] = known / curve.predict(own["exit"].clip(upper=4)).to_numpy()
    case = (table["event"] == 1) & (table["exit"] <= 4)
    for measure, score in (("AUC", roc_auc_score), ("Brier", brier_score_loss)):
        expected = score(case, table["risk"], sample_weight=table["weight"])
        assert result.coef["model", measure] == pytest.approx(expected)


@given(st.integers(0, 999))
def test_influence_is_the_derivative_in_a_weight(seed):
    rng = np.random.default_rng(seed)
    columns = {"exit": rng.integers(1, 8, 80), "event": rng.integers(3, size=80)}
    table = pd.DataFrame({**columns, "group": rng.integers(2, size=80)})
    cohort = js.Cohort(subjects=table, causes={"a": 1, "b": 2})
    risk = pd.DataFrame(rng.random((80, 2)).round(1), columns=["one", "two"])
    weights, step = rng.uniform(0.5, 2, 80), rng.normal(0, 1e-6, 80)
    at, up, down = (
        js.accuracy(cohort.with_weights(w), risk, **WINDOW, cause="a", censoring="group")
        for w in (weights, weights + step, weights - step)
    )
    assert_allclose((up.coef - down.coef) / 2, step[at.risks.index] @ at.influence, atol=1e-12)
    paired = at.versus("one").loc["two"]
    assert_allclose(paired["estimate"], at.coef["two"] - at.coef["one"])
    pulls = (at.influence["two"] - at.influence["one"]).mul(weights[at.risks.index], axis=0)
    assert_allclose(paired["se"], np.linalg.norm(pulls, axis=0))


def test_bad_input(by_hand, pbc):
    risk, options = by_hand.subjects["risk"], {**WINDOW, "cause": "death"}
    for bad, message in (
        (risk.drop("e"), "no risk for ids 'e'"),
        (risk * 2, "from 0 to 1, and do not for ids 'b', 'c', 'd'"),
        (pd.concat([risk, risk[["b"]]]), "more than one value for ids 'b'"),
    ):
        with pytest.raises(js.DataError, match=message):
            js.accuracy(by_hand, bad, **options)
    for changes, error, message in (
        ({"horizon": 1}, js.HorizonError, "not counted from the landmark"),
        ({"horizon": 7}, js.HorizonError, "reaches zero at 6"),
        ({"landmark": 6, "horizon": 7}, js.HorizonError, "Nobody is at risk"),
        ({"horizon": 1.5}, js.NoEventsError, r"in \(1, 1.5\]"),
        ({"cause": None}, js.OptionError, "which cause"),
    ):
        with pytest.raises(error, match=message):
            js.accuracy(by_hand, risk, **{**options, **changes})
    with pytest.raises(js.OptionError, match="Series indexed by id"):
        js.accuracy(by_hand, risk.to_numpy(), **options)
    with pytest.raises(js.OptionError, match="cannot be fitted again"):
        js.cross_validate(by_hand, risk, **options)
    with pytest.raises(js.OptionError, match="from 2 to 312"):
        js.cross_validate(pbc, js.cox(pbc, "age"), **WINDOW, folds=1)


def test_cross_validated_risks_come_from_fits_without_the_fold(two_causes):
    cohort, window = two_causes.cohort, {"landmark": 3, "horizon": 7, "cause": "death"}
    cox = js.cox(cohort, "age", marker=two_causes.marker, cause="death")
    result = js.cross_validate(cohort, {"joint": two_causes, "cox": cox}, **window, folds=3)
    assert np.ptp(pd.crosstab(result.folds, cohort.status), axis=0).max() <= 2
    training = cohort.select(result.folds != 2)
    held = cohort.select((result.folds == 2) & (cohort.exit_time > 3))
    marker = js.mixed_model(training, "log(bili) ~ year")
    for name, fit in (
        ("joint", js.joint_model(training, "age", marker=marker)),
        ("cox", js.cox(training, "age", marker=marker, cause="death")),
    ):
        table = fit.predict_incidence(held, landmark=3, times=7, cause="death", level=None)
        assert_allclose(result.risks.loc[held.ids, name], table["incidence"])
    assert_allclose(result.coef, js.accuracy(cohort, result.risks, **window).coef)
    drawn = result.plot(groups=4)[0, 1].lines[-1].get_xydata()
    assert_allclose(drawn, result.calibration(4).loc["cox", ["predicted", "observed"]])
    plt.close("all")


def test_folds_hide_copies_of_a_subject_and_later_visits(pbc):
    def spy(training, held):
        assert not set(training.lineage) & set(held.lineage)
        assert held.visits["year"].max() <= 1
        return held.subjects["age"] / 100

    doubled = pbc.resample(np.repeat(np.arange(len(pbc)), 2))
    result = js.cross_validate(doubled, spy, **WINDOW)
    assert_allclose(result.risks["model"], doubled.subjects["age"][doubled.exit_time > 1] / 100)


def test_folds_do_not_depend_on_ids_or_workers(pbc, rebuild):
    renamed, model = rebuild(lambda t: t.assign(id=1000 - t["id"])), js.cox(pbc, "age")
    first = js.cross_validate(pbc, model, **WINDOW)
    assert_allclose(js.cross_validate(renamed, model, **WINDOW, n_jobs=2).coef, first.coef)
    assert not js.cross_validate(pbc, model, **WINDOW, seed=1).folds.equals(first.folds)


def test_row_numbers_are_not_ids(pbc):
    table, fit = pbc.subjects.reset_index(), js.cox(pbc, "age")
    with pytest.raises(js.DataError, match="row numbers"):
        js.accuracy(pbc, table["age"] / 100, **WINDOW)
    for score in (js.accuracy, js.cross_validate):
        with pytest.raises(js.DataError, match="row numbers"):
            score(pbc, fit, **WINDOW, censoring=table["trt"])
    with pytest.raises(js.DataError, match="row numbers"):
        js.cross_validate(pbc, lambda _, held: held.subjects.reset_index()["age"] / 100, **WINDOW)
    advised = js.accuracy(pbc, table.set_index("id")["age"] / 100, **WINDOW)
    assert advised.coef["model", "AUC"] == pytest.approx(
        js.accuracy(pbc, fit, **WINDOW).coef.iloc[0]
    )


def test_events_in_intervals_are_refused_and_the_advice_works():
    cohort = js.datasets.paquid(interval=True)
    risk = cohort.subjects["CEP"] / 2
    for call in (
        js.kaplan_meier,
        js.cumulative_incidence,
        lambda c: js.accuracy(c, risk, landmark=80, horizon=85),
        lambda c: js.cross_validate(c, lambda *_: risk, landmark=80, horizon=85),
    ):
        with pytest.raises(js.DataError, match="with_exact_times"):
            call(cohort)
        assert repr(call(cohort.with_exact_times()))


@pytest.fixture(scope="module")
def rivals(pbc):
    return {"age": js.cox(pbc, "age"), "bili": js.cox(pbc, marker=js.last_value("log(bili)"))}


@pytest.mark.parametrize("score", [js.accuracy, js.cross_validate])
def test_several_landmarks_are_each_scored_as_alone(pbc, rivals, score):
    together = score(pbc, rivals, landmark=[3, 1], window=3)
    for landmark in (1, 3):
        alone = score(pbc, rivals, landmark=landmark, horizon=landmark + 3)
        assert_allclose(together.at(landmark).tidy(), alone.tidy())
        assert together.counts.loc[landmark].equals(alone.counts)
        for view in ("tidy", "table", "calibration"):
            own = getattr(together, view)().xs(landmark, level="landmark")
            assert_allclose(own, getattr(alone, view)())
        assert_allclose(together.versus("age").xs(landmark, level="landmark"), alone.versus("age"))
    again = js.accuracy(pbc, together.risks, landmark=[3, 1], horizon=[6, 4])
    assert_allclose(again.coef, together.coef)
    assert "(3, 6]" in repr(together)
    drawn = together.plot(reference="age")[0].lines[0].get_ydata()
    assert_allclose(drawn, together.versus("age")["estimate"]["bili", :, "AUC"].sort_index())
    assert len(together.plot()) == len(alone.plot(reference="age")) == 3
    plt.close("all")


def test_the_mean_difference_allows_for_subjects_in_several_windows(pbc, rivals):
    when, few = {"landmark": [1, 2, 3], "window": 4}, pbc.select(range(1, 41))
    risks = js.accuracy(few, rivals, **when).risks

    def mean(weights):
        return js.accuracy(few.with_weights(weights), risks, **when).versus("age", average=True)

    at = mean(np.ones(40))
    moved = [mean(1 + step)["estimate"] - at["estimate"] for step in 1e-7 * np.eye(40)]
    assert_allclose(at["se"], np.linalg.norm(moved, axis=0) / 1e-7, rtol=1e-5)
    each = js.accuracy(few, risks, **when).versus("age")["estimate"]
    assert_allclose(at["estimate"], each.groupby("measure", sort=False).mean())


def test_models_that_rank_alike_do_not_differ_in_auc(pbc):
    risk = pbc.subjects["age"] / 100
    paired = js.accuracy(pbc, {"a": risk, "b": risk / 2, "none": 0 * risk}, **WINDOW).versus("a")
    assert paired.loc[("b", "AUC"), ["estimate", "se"]].tolist() == [0, 0]
    assert paired["se"].isna().tolist() == [False] * 7 + [True]


def test_a_function_is_told_its_landmark(pbc):
    def model(training, held, landmark, horizon):
        assert held.visit_time.max() <= landmark == horizon - 2
        return pd.Series(landmark / 10, held.ids)

    risks = js.cross_validate(pbc, model, landmark=[1, 2], window=2).risks["model"]
    assert_allclose(risks, risks.index.get_level_values("landmark") / 10)


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"landmark": 1}, "either horizon="),
        ({"landmark": 1, "horizon": 3, "window": 2}, "either horizon="),
        ({"landmark": [1, 1], "window": 2}, "twice"),
        ({"landmark": [], "window": 2}, "empty"),
        ({"landmark": [1, 2, 3], "horizon": [4, 5]}, "one for each"),
        ({"landmark": 1, "window": 0}, "positive"),
    ],
)
def test_bad_windows(pbc, rivals, when, message):
    with pytest.raises(js.OptionError, match=message):
        js.accuracy(pbc, rivals, **when)


@pytest.mark.parametrize("score", [js.accuracy, js.cross_validate])
def test_those_not_yet_measured_can_be_left_out_of_a_window(score):
    cohort, when = js.datasets.paquid(), {"landmark": [78, 84], "window": 5}
    fits = {"CEP": js.cox(cohort, "CEP"), "MMSE": js.cox(cohort, marker=js.last_value("MMSE"))}
    with pytest.raises(js.DataError, match="missing='drop'"):
        score(cohort, fits, **when)
    result = score(cohort, fits, **when, missing="drop")
    followed = cohort.ids[(cohort.entry_time <= 78) & (cohort.exit_time > 78)]
    measured = followed.intersection(cohort.visits.dropna(subset="MMSE").query("age <= 78")["ID"])
    assert result.counts.loc[78, "left out, with no risk"] == len(followed) - len(measured)
    alone = js.accuracy(cohort.select(measured), result.risks.loc[78], landmark=78, window=5)
    assert_allclose(result.at(78).tidy(), alone.tidy())
    assert "left out" in repr(result)
