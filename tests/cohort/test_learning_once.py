"""What a formula learns from its data is applied unchanged to any other."""

import json
import pickle
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jointsurv as js
from jointsurv.cohort.design import build_design
from jointsurv.cohort.formulas import learn, measurements, parse, parse_expression, subject_rows

TABLE = js.datasets.veteran().subjects.assign(
    old=lambda t: t["age"] > 60,
    grade=lambda t: pd.cut(t["karno"], [0, 40, 70, 100], labels=["poor", "fair", "good"]),
    band=lambda t: pd.cut(t["age"], [0, 50, 65, 100]),
    seen=lambda t: pd.Timestamp("2001-01-01") + pd.to_timedelta(t["diagtime"], "D"),
    scale=lambda t: t["karno"] / 10,
    **{"my age": lambda t: t["age"], "my_age": 1},
)
AGE, KARNO, TRT = (TABLE[name].astype(float) for name in ("age", "karno", "trt"))


def rows(table):
    return subject_rows(js.Cohort(subjects=table))


def design(formula, table=TABLE):
    return build_design(parse(f"0 + {formula}"), rows(table))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("I(age - np.mean(age))", AGE - AGE.mean()),
        ("I((age - age.mean()) / age.std())", (AGE - AGE.mean()) / AGE.std()),
        ("I((age - mean(age)) / sd(age))", (AGE - AGE.mean()) / AGE.std()),
        ("I(age > age.median())", AGE.median() < AGE),
        ("I(age - age[trt == 1].mean())", AGE - AGE[TRT == 1].mean()),
        ("I(np.min(-age) ** 2 + age)", AGE.max() ** 2 + AGE),
        (
            "np.digitize(age, np.quantile(age, [0.3, 0.6]))",
            np.digitize(AGE, AGE.quantile([0.3, 0.6])),
        ),
        ("np.mean([age, karno], axis=0)", (AGE + KARNO) / 2),
        ("np.sum(poly(age, 2, raw=True), axis=1)", AGE + AGE**2),
        ("np.max([age, karno], 0)", np.maximum(AGE, KARNO)),
        ("I((age > 50) + (trt == 1))", 1 * (AGE > 50) + (TRT == 1)),
        ("I((age > 50) - (trt == 1))", 1 * (AGE > 50) - (TRT == 1)),
        ("np.add(old, old)", 2 * (AGE > 60)),
        ("I(old + old - -old)", 3 * (AGE > 60)),
        ("I(age > 50 & trt == 1)", (AGE > 50) & (TRT == 1)),
        ("I(~(age > 50) | (trt == 1))", (AGE <= 50) | (TRT == 1)),
        ("I(50 < age <= 60)", (AGE > 50) & (AGE <= 60)),
        ("I(celltype in ['large', 'adeno'])", TABLE["celltype"].isin(["large", "adeno"])),
        ("I(grade >= 'fair')", KARNO > 40),
        ("ifelse(age > 60, age, 0)", AGE * (AGE > 60)),
        ("I((age > 60).astype(int))", AGE > 60),
        ("log(age, 2)", np.log2(AGE)),
        ("log(age, base=10)", np.log10(AGE)),
        ("I(`my age` + my_age)", AGE + 1),
        ("scale(scale)", (KARNO - KARNO.mean()) / KARNO.std()),
        ("I((seen - seen.min()) / np.timedelta64(1, 'D'))", TABLE["diagtime"] - 1),
    ],
)
def test_expressions_by_hand_and_for_one_subject(formula, expected):
    learnt, matrix = design(formula)
    assert_allclose(matrix[:, 0], np.asarray(expected, dtype=float), atol=1e-12)
    assert_allclose(learnt.matrix(rows(TABLE.iloc[[17]])), matrix[[17]], atol=1e-12)


@pytest.mark.parametrize(
    "knots",
    ["(60, 50)", "np.array([50, 60])", "c(50, 60)", "np.linspace(50, 60, 2)", "range(50, 61, 10)"],
)
@pytest.mark.parametrize("spline", ["ns", "bs"])
def test_knots_in_any_spelling(spline, knots):
    expected = design(f"{spline}(age, knots=[50, 60])")[1]
    assert_array_equal(design(f"{spline}(age, knots={knots})")[1], expected)


def test_knots_from_statistics():
    assert_allclose(design("ns(age, knots=np.median(age))")[1], design("ns(age, 2)")[1])
    assert_allclose(design("ns(age, knots=age.quantile([1/3, 2/3]))")[1], design("ns(age, 3)")[1])


NUMBERS = st.recursive(
    st.sampled_from(
        ["age", "karno", "diagtime", "old", "(celltype == 'large')", "(grade > 'poor')"]
    ),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({} + {})",
                "({} * np.mean({}))",
                "({} > np.median({}))",
                "({} - (1 * {}).max())",
                "np.maximum({}, np.quantile(1 * {}, 0.3))",
                "center({} + {})",
                "scale({} + age)",
                "poly({} + age, 2)[:, 1]",
                "ns({} + age, 2)[:, 0]",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)
FACTORS = st.builds(
    str.format,
    st.sampled_from(["I({})", "C({0} > np.mean({0}))", "bs({} + age, 4)", "band", "C(grade)"]),
    NUMBERS,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(FACTORS, FACTORS, st.sets(st.integers(0, len(TABLE) - 1), min_size=1, max_size=3))
def test_any_subjects_alone_equal_the_batch_and_alter_nothing(first, second, chosen):
    try:
        learnt, matrix = design(f"{first} * {second}")
    except js.DataError:
        assume(False)
    before, chosen = pickle.dumps(learnt), sorted(chosen)
    assert_allclose(learnt.matrix(rows(TABLE.iloc[chosen])), matrix[chosen], rtol=1e-9, atol=1e-9)
    assert pickle.dumps(learnt) == before


def test_what_is_learnt_is_json():
    learnt, _ = design("band + C(old) + poly(age - age.mean(), 2) + I(grade > 'poor') + celltype")
    factors = [asdict(factor) for column in learnt.columns for factor, _ in column.parts]
    assert "58.30656" in json.dumps(factors)


@pytest.mark.parametrize(
    ("formula", "column", "retyped"),
    [
        ("age", "age", lambda x: x.astype(str)),
        ("log(age)", "age", lambda x: x.astype("category")),
        ("I(age > 60)", "age", lambda x: x.astype(str)),
        ("C(trt)", "trt", lambda x: x.astype(str)),
        ("C(old)", "old", lambda x: x.astype(int)),
        ("old", "old", lambda x: x.astype(object)),
        ("I(grade > 'poor')", "grade", lambda x: x.astype(str)),
        (
            "I(grade > 'poor')",
            "grade",
            lambda x: x.cat.reorder_categories(["good", "fair", "poor"]),
        ),
        ("grade", "grade", lambda x: x.astype(str).astype("category")),
        ("band", "band", lambda x: x.astype(str)),
    ],
)
def test_the_same_values_in_another_type(formula, column, retyped):
    learnt, matrix = design(formula)
    assert_array_equal(
        learnt.matrix(rows(TABLE.assign(**{column: retyped(TABLE[column])}))), matrix
    )


@pytest.mark.parametrize(
    ("formula", "change"),
    [
        ("age", {"age": "seventy"}),
        ("age", {"age": pd.Timestamp("1950-01-01")}),
        ("age", {"age": pd.Timedelta(70, "D")}),
        ("I(trt == 1)", {"trt": "standard"}),
        ("I(celltype == 'large')", {"celltype": "Large"}),
        ("I(celltype == 'large')", {"celltype": 1}),
        ("old", {"old": "no"}),
        ("old", {"old": 2}),
    ],
)
def test_other_values_are_refused_by_column_and_id(formula, change):
    with pytest.raises(js.DataError, match=f"'{next(iter(change))}'.* ids 17"):
        design(formula)[0].matrix(rows(TABLE.iloc[[17]].assign(**change)))


def test_a_markers_statistics_are_learnt_from_its_measurements():
    pbc, expression = js.datasets.pbc(), parse_expression("scale(log(chol))")
    learnt, logs = learn(expression, pbc), np.log(pbc.visits["chol"].dropna())
    expected = ((logs - logs.mean()) / logs.std())[pbc.visits["id"] == 2]
    assert_allclose(measurements(learnt, pbc.select([2]))[1], expected)
    never = pbc.ids[pbc.visits.groupby("id")["chol"].count() == 0][:1]
    assert measurements(learnt, pbc.select(never))[1].size == 0
    with pytest.raises(js.FormulaError, match="depends on the other rows"):
        measurements(expression, pbc)
