import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import jointsurv as js
from jointsurv.report.tables import interval_text

HOSTILE = ["=1+1", "@SUM(A1)", "-2+3", "#N/A", "<r><t>x</t></r>", "_x0041_", "007", "a & <b>"]


@pytest.fixture(scope="module")
def fit(pbc):
    return js.cox(pbc, "age + sex + sex:trt + trt", marker=js.last_value("C(stage)"))


def cell(fit, name, units=1):
    ratios = np.exp(units * fit.tidy().loc[name, ["estimate", "lower", "upper"]].to_numpy(float))
    return "{:.2f} ({:.2f} to {:.2f})".format(*ratios)


def test_rows_have_labels_references_and_units(fit):
    labels = {"age": "Age", "sex": "Sex", "m": "men", ("stage", 4): "IV", "albumin": "unused"}
    table = fit.table(labels, per={"age": 10})["HR (95% CI)"]
    assert table["Age, per 10"] == cell(fit, "age", 10)
    assert table["Sex: f"] == table["stage: 1"] == "1 (reference)"
    assert table["Sex: men"] == cell(fit, "sex[T.m]")
    assert table["stage: IV"] == cell(fit, "C(stage)[T.4]")
    assert table["Sex: men × trt"] == cell(fit, "sex[T.m]:trt")
    assert list(fit.table(terms=["trt", "sex"]).index) == ["trt", "sex: f", "sex: m"]


def test_the_reference_is_the_level_that_the_formula_chose(pbc):
    table = js.cox(pbc, "C(sex, contr.treatment('m'))").table()
    assert table.iloc[:, 0].str.contains("reference").to_dict() == {"sex: m": True, "sex: f": False}
    assert "reference" not in js.cox(pbc, "C(sex, contr.sum)").table().to_string()


def test_models_and_causes_stand_side_by_side(fit, two_causes):
    table = js.model_table({"Cox": fit, "Joint": two_causes}, p=False).droplevel(1, axis=1)
    assert list(table) == ["Cox", "Joint, death", "Joint, transplant"]
    assert table.loc["age", "Joint, transplant"] == cell(two_causes, ("transplant", "age"))
    assert table.loc["log(bili)", "Cox"] == ""


def test_two_terms_with_one_label_keep_their_rows(fit):
    assert len(fit.table({"age": "x", "trt": "x"})) == len(fit.table())


def test_pooled_fits_keep_their_ratios_and_references(pbc):
    pooled = js.pool(js.cox(pbc.select(pbc.ids[k:]), "sex") for k in range(3))
    assert list(pooled.table()["HR (95% CI)"]) == ["1 (reference)", cell(pooled, "sex[T.m]")]


def test_each_family_has_its_own_measure(pbc, bili):
    odds = js.mixed_model(pbc, "ascites ~ year", random="~ 1", family="binomial")
    assert odds.table().to_dict()["OR (95% CI)"] == {"year": cell(odds, "year")}
    assert bili.table(level=0.9).columns[0] == "Estimate (90% CI)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"agee": "Age", "sex": "Sex"}}, "Did you mean 'age'"),
        ({"labels": {"Years lived": "age"}}, "names nothing"),
        ({"labels": ["Age"]}, "dictionary"),
        ({"per": {"sex": 2}}, "no numeric term"),
        ({"per": {"age": 0}}, "number of units"),
        ({"terms": "bmi"}, "no term 'bmi'"),
        ({"label": {}}, "Did you mean 'labels'"),
    ],
)
def test_a_slip_in_an_option_is_refused(fit, options, message):
    with pytest.raises(js.OptionError, match=message):
        fit.table(**options)


def test_a_narrow_interval_gets_the_digits_that_it_needs():
    assert interval_text(1.0004, 1.0002, 1.0006) == "1.0004 (1.0002 to 1.0006)"
    assert interval_text(-0.5, -1, 0) == "−0.50 (−1.00 to 0.00)"


def test_a_report_quotes_the_fits_own_numbers_and_options(pbc, bili, weibull):
    text = weibull.report({"log(bili)": "log bilirubin"}, terms="log(bili)")
    estimate, limits = cell(weibull, "log(bili)").rstrip(")").split(" (")
    assert f"{estimate} (95% CI {limits}; p < 0.001) per unit of log bilirubin." in text
    assert all(part in text for part in ("312 subjects", "140 events", "Weibull", "model-based"))
    effect = js.average_effect(pbc, "trt", marker=bili, horizon=8)
    assert f"{effect.n_events} events between 0 and 8 years" in effect.report()
    for method, model in (("spline", "Censoring weights"), ("likelihood", "joint model")):
        text = effect.refit(pbc, method=method).report()
        assert [each for each in ("Censoring weights", "joint model") if each in text] == [model]
    assert "stratified Cox" in js.cox(pbc, "age", strata="sex").report()
    assert "1,945 measurements of log(B)" in bili.report({"bili": "B"})
    assert "1 and 2" in js.landmark_model(pbc, "age", landmarks=[1, 2], window=3).report()


def test_a_baseline_table_by_arm(pbc):
    labels = {"age": "Age", ("trt", 0): "Placebo", ("trt", 1): "Drug", "f": "women"}
    table = pbc.baseline_table(["age", "sex", "bili"], by="trt", labels=labels, median="bili")
    assert list(table) == ["Placebo", "Drug", "All"]
    own = pbc.visits.groupby("id").first().query("trt == 1")
    assert (
        table.loc["Age, mean (SD)", "Drug"] == f"{own['age'].mean():.1f} ({own['age'].std():.1f})"
    )
    quartiles = "{:.2f} ({:.2f} to {:.2f})".format(*own["bili"].quantile([0.5, 0.25, 0.75]))
    assert table.loc["bili, median (IQR)", "Drug"] == quartiles
    assert table.loc["sex: women, n (%)", "All"] == "276 (88%)"


def test_text_stays_text_in_word_and_excel(tmp_path):
    frame = pd.DataFrame({"=name": HOSTILE, "value": np.pi}, HOSTILE)
    for name in ("t.docx", "t.xlsx"):
        js.write_table(frame, tmp_path / name, caption="=caption", note="=note")
    rows = docx.Document(tmp_path / "t.docx").tables[0].rows[1:]
    assert [[c.text for c in row.cells] for row in rows] == [[t, t, "3.142"] for t in HOSTILE]
    rows = (
        pd.read_excel(
            tmp_path / "t.xlsx", header=None, dtype=object, na_filter=False, engine="calamine"
        )
        .to_numpy()
        .tolist()
    )
    assert rows[2:-1] == [[text, text, pytest.approx(np.pi, 1e-14)] for text in HOSTILE]
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert {c.data_type for row in sheet for c in row} == {"s", "n"}


def test_a_models_name_spans_its_columns(tmp_path, two_causes):
    for name in ("t.docx", "t.xlsx", "t.tex", "t.md", "t.csv"):
        js.write_table(two_causes.table(), tmp_path / name)
    top = docx.Document(tmp_path / "t.docx").tables[0].rows[0].cells
    assert [c.text for c in top] == ["", "death", "death", "transplant", "transplant"]
    merged = openpyxl.load_workbook(tmp_path / "t.xlsx").active.merged_cells
    assert set(map(str, merged)) == {"B1:C1", "D1:E1"}
    assert "death HR (95% CI)" in (tmp_path / "t.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["t.docx", "t.xlsx"])
def test_a_table_that_cannot_be_written_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(js.DataError, match="control character"):
        js.write_table(pd.DataFrame({"a": ["bell\x07"]}), tmp_path / name)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
