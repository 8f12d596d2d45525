import formulaic
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from jointsurv.cohort.design import build_design
from jointsurv.cohort.formulas import parse, subject_rows

VETERAN = js.datasets.veteran()


def design(formula, cohort=VETERAN):
    return build_design(parse(formula), subject_rows(cohort))


@pytest.mark.parametrize(
    "formula",
    [
        "karno * celltype + log(age)",
        "0 + celltype + C(trt)",
        "celltype:karno + I(age**2)",
        "C(celltype, contr.sum) + poly(age, 3)",
        "C(celltype, contr.treatment('large')) + scale(age):center(karno)",
        "C(trt, levels=[2, 1]) + C(trt, levels=[2, 1]):celltype",
    ],
)
def test_columns_equal_formulaics(formula):
    ours, matrix = design(formula)
    theirs = formulaic.model_matrix(formula, VETERAN.subjects)
    assert sorted(ours.names) == sorted(theirs.columns)
    assert_allclose(matrix, theirs[ours.names], atol=1e-12)


def test_one_subject_is_coded_as_in_the_batch():
    ours, matrix = design("celltype * ns(age, 3) + scale(karno) + bs(diagtime, 4) + poly(age, 2)")
    assert_allclose(ours.matrix(subject_rows(VETERAN.select([40]))), matrix[[40]], atol=1e-12)


def test_an_unseen_level_is_named():
    ours, _ = design("celltype", VETERAN.select(VETERAN.subjects["celltype"] != "large"))
    with pytest.raises(js.DataError, match="level 'large' for ids"):
        ours.matrix(subject_rows(VETERAN))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("karnoo", "Did you mean 'karno'"),
        ("lg(age)", "no function 'lg'"),
        ("age +* karno", "Cannot parse"),
        ("age + (1 | trt)", "random|parse"),
        ("log(prior)", "'log.prior.' is infinite or undefined for ids 0"),
        ("ns(age)", "df="),
        ("I(age - age[0])", "depends on the other rows"),
        ("C(np.sort(age) > 50)", "depends on the other rows"),
        ("ns(np.cumsum(age), 2)", "no function 'np.cumsum'"),
        ("I(age.rank())", "no function '.rank'"),
        ("np.sum(poly(age, 2), -1)", "depends on the other rows"),
        ("np.nan_to_num(age, copy=False)", "syntax"),
        ("np.isin(age, karno)", "depends on the other rows"),
        ("np.log(age, karno)", r"log\(x, 2\)"),
        ("np.mean(age)", "one value for each row"),
        ("ns(age, knots=[5])", "34 to 81"),
        ("I(lambda: age)", "syntax"),
        ("C(np.log(prior - 1))", "undefined for ids 0"),
    ],
)
def test_faulty_formulas_are_explained(formula, message):
    with pytest.raises(js.JointsurvError, match=message):
        design(formula)


def test_a_missing_covariate_names_ids_and_a_remedy_that_works():
    lung = js.datasets.lung()
    with pytest.raises(js.DataError, match=r"'ph_ecog' is missing for ids 13\..*cohort.select"):
        js.cox(lung, "ph_ecog")
    assert js.cox(lung.select(lung.subjects["ph_ecog"].notna()), "ph_ecog").n_subjects == 227


def test_a_stray_word_does_not_turn_numbers_into_categories():
    subjects = VETERAN.subjects.assign(
        age=np.where(VETERAN.ids == 5, "old", VETERAN.subjects["age"])
    )
    with pytest.raises(js.DataError, match="'old' for ids 5"):
        design("age", js.Cohort(subjects=subjects))


def test_rs_spelling_of_a_power_is_understood():
    assert_allclose(design("0 + I(2 * age^2 + 1)")[1][:, 0], 2 * VETERAN.subjects["age"] ** 2 + 1)
