import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def small():
    visits = {"id": [1, 1, 2, 2, 3, 4], "time": [0, 1, 0, 1, 0, 0], "y": [2, 9, None, 4, 9, None]}
    subjects = {
        "id": [1, 2, 3, 4],
        "exit": [2, 4, 6, 8],
        "event": [1, 1, 0, 0],
        "arm": ["<b>$", "b", "b", "b"],
        "smoker": [1, 0, 0, None],
        "name": ["Ann", "Bo", "Cy", "Di"],
    }
    return js.Cohort(pd.DataFrame(visits), pd.DataFrame(subjects))


def test_the_baseline_table_by_hand(small):
    summary = small.summary()
    assert summary.tables["Baseline"].T.to_dict("list") == {
        "subjects": ["2 (50%)", "2 (50%)", "4 (100%)"],
        "arm: <b>$": ["1 (50%)", "0 (0%)", "1 (25%)"],
        "arm: b": ["1 (50%)", "2 (100%)", "3 (75%)"],
        "smoker": ["1 (50%)", "0 (0%)", "1 (33%)"],
        "smoker missing": ["0", "1", "1"],
        "y": ["3.00 (1.41)", "9.00", "5.00 (3.61)"],
        "y missing": ["0", "1", "1"],
        "follow-up": ["3.00 (1.41)", "7.00 (1.41)", "5.00 (2.58)"],
    }
    assert summary.tables["Visits"].iloc[0].to_dict() == {"1": 2, "2": 2}
    assert "Ann" not in repr(summary)
    assert "<b>" not in summary._repr_html_()


def test_ranges_cover_every_visit_and_not_only_the_first(small):
    ranges = small.with_columns(visits={"y": [2, 900, None, 4, 9, None]}).summary()
    assert ranges.tables["Ranges, over all values"].T.to_dict("list") == {
        "y": [4, 2, 6.5, 900],
        "follow-up": [4, 2, 5, 8],
    }


def test_the_table_by_arm_by_hand(small):
    table = small.summary(["y", "I(exit > 3)"], by="arm").tables["Baseline"]
    assert list(table) == ["<b>$", "b", "all"]
    assert table.loc["y"].tolist() == ["2.00", "6.50 (3.54)", "5.00 (3.61)"]
    assert table.loc["I(exit > 3)"].tolist() == ["0 (0%)", "3 (100%)", "3 (75%)"]
    assert table.loc["outcome: event"].tolist() == ["1 (100%)", "1 (33%)", "2 (50%)"]
    assert "arm: b" not in small.summary(by=["arm", "event"]).tables["Baseline"].index
    with pytest.raises(js.DataError, match="by= has no value for ids 4"):
        small.summary(by="smoker")


def test_too_many_groups_are_refused_with_a_remedy_that_works(pbc):
    with pytest.raises(js.DataError, match="qcut"):
        pbc.summary(by="age")
    assert pbc.summary(by=pd.qcut(pbc.subjects["age"], 3)).tables["Baseline"].shape[1] == 4


def test_weights_act_on_means_and_shares(small):
    table = small.with_weights(np.array([3.0, 1, 1, 1])).summary(["y"]).tables["Baseline"]
    assert table.loc["subjects", "event"] == "2 (67%)"
    assert table.loc["y", "event"].startswith("2.50")


def test_columns_may_be_labelled_expressions(pbc):
    table = pbc.summary({"Bilirubin": "log(bili)"}).tables["Baseline"]
    first = np.log(pbc.visits.query("year == 0")["bili"])
    assert table.loc["Bilirubin", "all"] == f"{first.mean():.2f} ({first.std():.2f})"
    assert not {"day", "futime"} & set(pbc.summary().tables["Baseline"].index)
    with pytest.raises(js.DataError, match="Did you mean 'bili'"):
        pbc.summary(["billi"])


def test_the_plot_counts_outcomes_and_limits_its_lines(pbc):
    marker, counts = pbc.plot(most=7)
    assert marker.get_ylabel() == "bili"
    assert [len(lines.get_segments()) for lines in marker.collections] == [7, 7]
    assert [line.get_ydata()[-1] for line in counts.lines] == [0, 140, 172]
    assert counts.lines[0].get_ydata()[0] == 312
    means = pbc.plot("albumin", most=0)[0]
    assert not any(lines.get_segments() for lines in means.collections)
    at_entry = pbc.visits.query("year == 0 and death == 1")["albumin"]
    assert_allclose(means.lines[0].get_ydata()[0], at_entry.mean())


@pytest.mark.parametrize(
    ("cohort", "columns"),
    [
        (js.datasets.macs(), ["all"]),
        (js.datasets.aids(), ["death", "censored", "all"]),
        (js.datasets.paquid(interval=True), ["dem", "censored", "all"]),
        (js.datasets.lung(), ["death", "censored", "all"]),
        (js.datasets.pbc(competing=True), ["death", "transplant", "censored", "all"]),
    ],
)
def test_every_kind_of_cohort_describes_itself(cohort, columns):
    assert list(cohort.summary().tables["Baseline"]) == columns
    assert len(cohort.plot()) == bool(cohort.roles.time) + bool(cohort.causes)


def test_added_censoring_erases_only_what_comes_after_it():
    both = js.datasets.pbc(competing=True)
    short = js.simulate.CensoredAgain(both, lambda people, _: np.full(len(people), 5)).sample()
    assert_allclose(short.exit_time, np.minimum(both.exit_time, 5))
    assert (short.status == np.where(both.exit_time <= 5, both.status, 0)).all()
    assert len(short.visits) == (both.visit_time <= 5).sum()
    assert list(short.causes) == ["death", "transplant"]
