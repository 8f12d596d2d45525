import matplotlib.pyplot as plt
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.report.tables import markdown_table, number

HOSTILE = r"<b>$\bad{$|*x*"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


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
