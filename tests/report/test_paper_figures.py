import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.cohort.formulas import learn, measurements, parse_expression
from jointsurv.prediction.patient import _inverse


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_numbers_at_risk_and_censoring_marks_by_hand():
    table = {"entry": [0, 0, 0, 2, 3], "exit": [1, 2, 4, 5, 6], "event": [1, 0, 1, 0, 1]}
    ax = js.kaplan_meier(js.Cohort(subjects=pd.DataFrame(table))).plot(times=[0, 2, 4, 6])
    assert texts(ax) == ["Number at risk", "3", "2", "3", "1"]
    assert_allclose(ax.collections[-1].get_offsets(), [[2, 2 / 3], [5, 4 / 9]])


def test_groups_differ_in_grey_and_take_labels(pbc):
    labels = {"sex": "Sex", "f": "Women", "m": "$Men$"}
    ax = js.cumulative_incidence(pbc, by="sex").plot(labels=labels, times=[0, 5], xlabel="Years")
    at_five = pbc.subjects.query("years >= 5")["sex"].value_counts().astype(str)
    assert texts(ax)[1:] == ["Women", "276", at_five["f"], r"\$Men\$", "36", at_five["m"]]
    assert len({line.get_linestyle() for line in ax.lines}) == 2
    assert (ax.get_legend().get_title().get_text(), ax.get_xlabel()) == ("Sex", "Years")


@pytest.mark.parametrize("layout", [None, "constrained", "tight"])
@pytest.mark.parametrize("kind", ["curves", "forest"])
def test_nothing_falls_off_a_figure_one_column_wide(pbc, joint, kind, layout):
    figure, ax = plt.subplots(figsize=(3.4, 3), layout=layout)
    labels = {"trt": "Randomised treatment", ("trt", 1): "D-penicillamine"}
    fit = js.kaplan_meier(pbc, by="trt") if kind == "curves" else joint
    assert fit.plot(ax=ax, labels=labels) is ax
    figure.canvas.draw()
    for text in (*ax.texts, ax.xaxis.label):
        assert figure.bbox.padded(1).count_contains(text.get_window_extent().corners()) == 4


def test_a_subfigure_takes_either_figure(pbc, joint):
    for part, fit in zip(plt.figure().subfigures(2), (js.kaplan_meier(pbc), joint), strict=True):
        assert fit.plot(ax=part.subplots()).has_data()


def test_a_forest_draws_the_tables_hazard_ratios(pbc):
    fit = js.cox(pbc, "age + sex")
    ax = fit.plot(labels={"age": "Age"}, per={"age": 10})
    assert ax.get_xscale() == "log"
    assert [t.get_text() for t in ax.get_yticklabels()] == ["Age, per 10", "sex: f", "sex: m"]
    assert_allclose(ax.lines[1].get_xdata(), np.exp(fit.coef * [10, 1]))
    assert fit.plot(exponentiate=False).get_xscale() == "linear"


def test_a_forecast_is_drawn_in_the_markers_units_visit_by_visit(pbc, weibull):
    patient = pbc.select([3])
    axes = weibull.plot_forecast(patient, landmarks="visits", labels={"bili": "Bilirubin"})
    assert (len(axes), axes[0, 0].get_title()) == (len(patient.visits), "Bilirubin")
    points, path = axes[-1, 0].lines[:2]
    assert_allclose(points.get_ydata(), patient.visits["bili"], 1e-6)
    table = weibull.predict_marker(patient, times=path.get_xdata(), level=None)
    assert_allclose(path.get_ydata(), np.exp(table["predicted"]), 1e-6)
    given = plt.subplots(1, 2)[1]
    drawn = weibull.plot_forecast(patient, landmarks=0, ax=given, scale="model")
    assert (drawn[0, 0], given[0].get_title()) == (given[0], "log(bili)")
    with pytest.raises(js.OptionError, match="give 2 by 2 axes"):
        weibull.plot_forecast(patient, landmarks=[0, 1], ax=given)


@pytest.mark.parametrize("text", ["sqrt(bili)", "log(bili + 1, 2)", "scale(bili)", "I(1 / bili)"])
def test_a_monotone_response_is_undone(pbc, text):
    expression = learn(parse_expression(text), pbc)
    assert_allclose(
        _inverse(expression)(measurements(expression, pbc)[1]), pbc.visits["bili"], 1e-6
    )


@pytest.mark.parametrize("text", ["pmin(bili, 5)", "abs(bili - 2)", "I(bili / albumin)"])
def test_another_response_is_left_on_the_models_scale(pbc, text):
    assert _inverse(learn(parse_expression(text), pbc)) is None
