"""Aalen–Johansen curves and the rank tests, against R's survival and cmprsk."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jointsurv as js
from references import reference

R = reference("curves_pbcseq")


@pytest.fixture(scope="module")
def liver():
    """The cohorts of make_curves.R, by name."""
    pbc = js.datasets.pbc(competing=True)
    table = pbc.visits.drop_duplicates("id").reset_index(drop=True)
    table = table.assign(whole=np.ceil(table["years"]), w=0.5 + 0.5 * (table.index % 4))
    table["late"] = np.minimum(table.index % 3, table["whole"] - 1)
    roles = {
        "years": {"exit": "years"},
        "whole": {"exit": "whole"},
        "entry": {"exit": "whole", "entry": "late"},
        "weighted": {"exit": "whole", "entry": "late", "weight": "w"},
    }
    return {
        name: js.Cohort(subjects=table, event="status", causes=pbc.causes, **own)
        for name, own in roles.items()
    }


@pytest.mark.parametrize("name", ["years", "whole", "entry", "weighted"])
def test_incidence_agrees_with_survfit(liver, name):
    table = js.cumulative_incidence(liver[name], by="trt").at(R["times"])
    assert list(table)[:5] == ["trt", "cause", "time", "incidence", "se"]
    wide = table.pivot_table(["incidence", "se"], ["trt", "time"], "cause")
    for column, expected in R["survfit"][name].items():
        assert_allclose(wide[column], expected, atol=1e-10)


@pytest.mark.parametrize("name", ["years", "whole"])
def test_aalens_variance_and_grays_test_agree_with_cmprsk(liver, name):
    cohort = liver[name]
    table = js.cumulative_incidence(cohort, by="trt", variance="aalen").at(R["times"])
    wide = table.pivot_table(["incidence", "se"], ["cause", "trt"], "time")
    for column, expected in R["cuminc"][name].items():
        assert_allclose(wide[column], expected, atol=1e-10)
    for case, by, strata in (
        ("sex", "sex", None),
        ("stage", "stage", None),
        ("strata", "stage", "sex"),
    ):
        test = js.cumulative_incidence(cohort, by=by).test(strata)
        assert_allclose(test["chi2"], R["gray"][name][case], rtol=1e-9)
        test = js.kaplan_meier(cohort, by=by).test(strata)
        assert_allclose(test["chi2"], R["log_rank"][name][case], rtol=1e-9)
    test = js.kaplan_meier(cohort, by="stage").test(cause="transplant")
    assert_allclose(test[["chi2", "df"]], [[R["log_rank"][name]["transplant"], 3]])


def test_log_rank_with_late_entry_or_weights_is_the_score_test_of_coxph(liver):
    late = js.kaplan_meier(liver["entry"].select(range(1, 41)), by="stage").test()
    assert_allclose(late["chi2"], R["score"]["entry"])
    weighted = js.kaplan_meier(liver["weighted"], by="stage").test(strata="sex")
    assert_allclose(weighted["chi2"], R["score"]["weighted"])


def drawn(rng, n):
    exits = rng.integers(1, 9, n)
    table = {"exit": exits, "late": np.minimum(rng.integers(3, size=n), exits - 1)}
    table |= {"event": rng.integers(3, size=n), "group": np.arange(n) % 3}
    return js.Cohort(subjects=pd.DataFrame(table), entry="late", causes={"a": 1, "b": 2})


@given(st.integers(0, 999))
def test_incidences_complete_the_survival_curve_and_errors_are_derivatives(seed):
    rng, times = np.random.default_rng(seed), [1, 3, 6]
    weights = rng.uniform(0.5, 2, 25)
    cohort = drawn(rng, 25).with_weights(weights)
    table = js.cumulative_incidence(cohort).at(times)
    total = table.groupby("time")["incidence"].sum()
    assert_allclose(total + js.kaplan_meier(cohort).at(times)["survival"], 1)
    moved = [
        js.cumulative_incidence(cohort.with_weights(weights * (1 + step))).at(times)["incidence"]
        - table["incidence"]
        for step in 1e-7 * np.eye(25)
    ]
    assert_allclose(table["se"], np.linalg.norm(moved, axis=0) / 1e-7, atol=1e-6)
    assert table.eval("0 <= lower <= incidence <= upper <= 1").all()


def test_the_sandwich_for_grays_test_nears_his_variance_and_ignores_the_weights_scale():
    rng = np.random.default_rng(0)
    table = {"exit": rng.exponential(size=6000), "event": rng.integers(3, size=6000)}
    table = pd.DataFrame({**table, "group": np.arange(6000) % 3})
    cohort = js.Cohort(subjects=table, causes={"a": 1, "b": 2})
    plain, small, large = (
        js.cumulative_incidence(cohort.with_weights(np.full(6000, w)), by="group").test()["chi2"]
        for w in (1, 1e-6, 1e6)
    )
    assert_allclose(small, large)
    assert_allclose(small, plain, rtol=0.03)


def test_an_early_empty_risk_set_is_reported_and_the_advice_works():
    rows = [(60, 61, 1, "x"), (62, 70, 1, "x"), (62, 72, 2, "x"), (62, 75, 0, "x")]
    rows += [(60, 68, 2, "y"), (63, 71, 1, "y"), (63, 74, 0, "y")]
    table = pd.DataFrame(rows, columns=["entry", "exit", "event", "arm"])
    cohort = js.Cohort(subjects=table, entry="entry", causes={"a": 1, "b": 2})
    for estimate in (js.kaplan_meier, js.cumulative_incidence):
        assert "'x' is at risk from 61 to 62" in repr(estimate(cohort, by="arm"))
        assert "Nobody" not in repr(estimate(cohort, by="arm", start=62))
    with pytest.raises(js.HorizonError, match=r"by time 61.*start="):
        js.cumulative_incidence(cohort, by="arm").test()
    later = js.cumulative_incidence(cohort, by="arm", start=62)
    assert later.test()["p"].between(0, 1).all()
    assert_allclose(later.at([73, 80]).query("arm == 'x'")["incidence"], [1 / 3, np.nan] * 2)
    with pytest.raises(js.HorizonError, match="Nobody in the group 'y'"):
        js.kaplan_meier(cohort, by="arm", start=74)


def test_tests_that_cannot_be_made(liver):
    with pytest.raises(js.OptionError, match="Give by="):
        js.kaplan_meier(liver["years"]).test()
    with pytest.raises(js.NoEventsError, match="one stratum"):
        js.cumulative_incidence(liver["years"], by="sex").test(strata="sex")
    with pytest.raises(js.OptionError, match="no sampling weights"):
        js.cumulative_incidence(liver["weighted"], variance="aalen")
    untransplanted = liver["years"].select(liver["years"].subjects["status"] != 1)
    test = js.cumulative_incidence(untransplanted, by="sex").test()
    assert test["df"].tolist() == [1, 0]
    assert test["p"].isna().tolist() == [False, True]


def test_output_says_what_it_is(liver):
    aged = liver["years"].subjects.eval("until = age + years")
    cohort = js.Cohort(
        subjects=aged, entry="age", exit="until", event="status", causes=liver["years"].causes
    )
    curve = js.kaplan_meier(cohort)
    assert "composite event: death or transplant" in repr(curve)
    assert "cumulative_incidence" in repr(curve)
    assert curve.plot().get_title() == "Composite event: death or transplant"
    for ax in (curve.plot(), js.cumulative_incidence(cohort).plot()):
        assert ax.lines[0].get_xdata()[0] == aged["age"].min()
    by_sex = js.cumulative_incidence(liver["years"], by=["sex", "trt"])
    assert [ax.get_title() for ax in by_sex.plot()] == ["death", "transplant"]
    assert by_sex.summary().tables[""]["events"].sum() == 169
    plt.close("all")
