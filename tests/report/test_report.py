import pandas as pd
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.report import book
from jointsurv.report.tables import markdown_table, number

HOSTILE = r"<b>$\bad{$|*x*"


def test_effect_plot_draws_the_curve_the_average_and_the_weights(pbc, bili):
    fit = js.average_effect(pbc, "trt + age", marker=bili, horizon=8, censoring="trt")
    effect, weights = fit.plot()
    assert_allclose(effect.lines[1].get_ydata(), fit.effect_over_time()["estimate"])
    assert_allclose(effect.collections[1].get_segments()[0][:, 1], fit.coef.iloc[0])
    assert_allclose([line.get_ydata() for line in weights.lines], fit.censoring_weights.T)


def test_influence_plot_names_the_leaders(pbc, bili):
    fit = js.cox(pbc, "age", marker=bili)
    named = {text.get_text() for text in fit.plot_influence().texts}
    assert named == set(fit.most_influential().index.astype(str))


def test_mixed_plot_shows_the_chosen_subjects(bili):
    assert [ax.get_title() for ax in bili.plot(ids=[7, 2]).flat] == ["id 2", "id 7"]


def test_users_text_stays_text(pbc):
    table = pbc.subjects.assign(arm=pbc.subjects["trt"].map({0: "0", 1: HOSTILE}))
    cohort = js.Cohort(subjects=table, exit="years", event="death")
    for fit in (js.cox(cohort, "arm"), js.kaplan_meier(cohort, by="arm")):
        assert "<b>" not in fit._repr_html_()
        assert "&lt;b&gt;" in fit._repr_html_()
        fit.plot().figure.canvas.draw()
    row = markdown_table(pd.DataFrame({"label": [HOSTILE]})).splitlines()[-1]
    assert row == r"| \<b\>\$\\bad\{\$\|\*x\* |"


def test_numbers_for_print():
    assert [number(v) for v in (-0.001, -1.256, 12345, float("nan"))] == [
        "0.00",
        "−1.26",
        "12,345",
        "",
    ]


def test_a_tiny_p_value_is_not_printed_as_zero():
    rows = markdown_table(pd.DataFrame({"p": [1e-9, 0.0123]})).splitlines()
    assert rows[1:] == ["| --: |", r"| \<0.001 |", "| 0.012 |"]


def test_a_legend_says_what_the_groups_are(pbc):
    assert js.kaplan_meier(pbc, by="trt").plot().get_legend().get_title().get_text() == "trt"


def test_an_axis_of_years_is_not_named_after_the_dates_they_came_from(pbc):
    dates = pd.Timestamp("2000-01-01") + pd.to_timedelta(pbc.visits["year"] * 365.25, "D")
    cohort = js.Cohort(pbc.visits[["id", "bili"]].assign(seen=dates), time="seen")
    assert (
        js.mixed_model(cohort, "log(bili) ~ seen").plot().flat[0].figure.get_supxlabel() == "years"
    )


def test_a_books_table_is_plain_markdown_in_a_notebook(monkeypatch):
    frame = pd.DataFrame({"a": [1]})
    assert book.table(frame, "tab-a", "What to see.").data.startswith("What to see.\n\n| a |")
    monkeypatch.setenv("JOINTSURV_BUILDING", "1")
    assert book.table(frame, "tab-a", "What to see.").data.startswith(":::{table} What to see.")
