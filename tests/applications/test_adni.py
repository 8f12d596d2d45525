import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jointsurv as js

# Invented: 1 progresses and reverts, 2 has dementia at baseline, 3 ends on a blank diagnosis,
# 4 is seen once, 5 lacks a scan in the middle, and 10001 lacks one at the end.
SMALL = """\
RID,VISCODE,EXAMDATE,DX_bl,DX,APOE4,ICV,ABETA,mPACCdigit
1,m102,2018-07-01,LMCI,Dementia to MCI,2,9,,-4
1,bl,2010-01-01,LMCI,MCI,2,9,<200,-1
1,m06,2010-07-01,LMCI,,2,9,,
1,m12,2011-01-01,LMCI,MCI,2,9,,
1,m24,2012-01-01,LMCI,MCI to Dementia,2,9,,
2,bl,2010-01-01,AD,,0,9,800,
2,m12,2011-01-01,AD,Dementia,0,9,,
3,bl,2010-01-01,CN,NL,0,9,>1700,
3,m12,2011-01-01,CN,NL to MCI,0,9,,
3,m24,2012-01-01,CN,,0,9,,
3,m36,,CN,Dementia,0,9,,
4,bl,2010-01-01,SMC,NL,1,9,900,
5,bl,2010-01-01,EMCI,MCI,,9,,
5,m12,2011-01-01,EMCI,MCI,,,,
5,m24,2012-01-01,EMCI,MCI to NL,,9,,
10001,bl,2010-01-01,EMCI,MCI,1,9,,
10001,m12,2011-01-01,EMCI,MCI,1,9,,
10001,m24,2012-01-01,EMCI,MCI,1,,,
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text=SMALL, **options):
        (tmp_path / "ADNIMERGE_01Jan2000.csv").write_text(text, encoding="utf-8")
        return js.read_adni(tmp_path / "ADNIMERGE_01Jan2000.csv", **options)

    return from_text


def test_follow_up_by_hand(read):
    cohort = read()
    assert list(cohort.ids) == [1, 3, 5, 10001]
    assert_allclose(cohort.exit_time * 365.25, [730, 365, 730, 730])
    assert list(cohort.status) == [1, 0, 0, 0]
    assert_allclose(cohort.subjects["last_free"] * 365.25, [365, 365, 730, 730])
    assert_allclose(cohort.subjects["APOE4_carrier"], [1, 0, np.nan, 1])
    assert cohort.left_out.to_dict() == {
        2: "dementia at baseline",
        4: "no diagnosis after baseline",
    }
    lost = cohort.exclusions["visits left out"]
    assert lost[lost > 0].to_dict() == {
        "visit without a date": 1,
        "dementia at baseline": 2,
        "no diagnosis after baseline": 1,
        "visit after dementia": 1,
        "visit after the last diagnosis": 1,
    }
    assert "later reversed: 1." in cohort.notes[-1]


def test_limits_are_marked_and_negative_scores_kept(read):
    first = read().visits.groupby("RID").first()
    assert first.loc[[1, 3], ["ABETA", "ABETA_limit"]].to_numpy().tolist() == [[200, -1], [1700, 1]]
    assert first.loc[1, "mPACCdigit"] == -1


def test_the_rules_that_look_ahead_act_only_on_request(read):
    assert list(read(min_visits=3).ids) == [1, 5, 10001]
    assert read(complete="ICV").visits["RID"].value_counts().to_dict() == {1: 4, 3: 2, 5: 2}
    strict = read(complete="ICV", min_visits=3)
    assert list(strict.ids) == [1]
    assert strict.left_out[[5, 10001]].tolist() == [
        "fewer than 3 visits",
        "first or last visit incomplete",
    ]
    assert list(read(baseline=["EMCI", "LMCI"]).ids) == [1, 5, 10001]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MCI to NL", "Other", "'Other' for ids 5"),
        ("1,m06", "#REF!,m06", "'RID' holds whole numbers, but also '#REF!'"),
        ("SMC", "Patient", "'PATIENT' for ids 4"),
        ("EXAMDATE", "DATE", "no column 'EXAMDATE'"),
    ],
)
def test_what_is_not_understood_is_named(read, old, new, message):
    with pytest.raises(js.DataError, match=message):
        read(SMALL.replace(old, new))


@pytest.fixture(scope="module")
def synthetic():
    return js.simulate.adnimerge()


def test_the_synthetic_file_has_the_published_counts(read, synthetic):
    in_file = synthetic["RID"].value_counts().value_counts().sort_index()
    assert list(in_file) == [41, 72, 200, 239, 246, 213, 79, 26, 23, 24, 28, 16, 4, 1, 1]
    cohort = read(synthetic.to_csv(index=False), min_visits=3)
    tables = cohort.summary().tables
    assert list(tables["Visits"].iloc[0]) == [144, 115, 114, 161, 59, 5, 6, 5, 7, 5, 1]
    rows = tables["Baseline"].T.to_dict("list")
    assert rows["subjects"] == ["177 (28%)", "445 (72%)", "622 (100%)"]
    assert rows["PTGENDER: Female"] == ["70 (40%)", "208 (47%)", "278 (45%)"]
    assert rows["APOE4_carrier"] == ["111 (63%)", "177 (40%)", "288 (46%)"]
    assert rows["AGE"] == ["73.45 (7.43)", "71.74 (7.26)", "72.23 (7.34)"]
    assert_allclose(cohort.subjects.groupby("dementia")["years"].mean(), [3.28, 2.40], atol=0.03)
    measured = cohort.visits.groupby("RID")[["FDG", "Hippocampus"]].count() > 0
    assert [*measured.sum(), *measured[cohort.status == 1].sum()] == [287, 558, 81, 156]


def test_codings_spellings_and_time_columns_agree(read, synthetic):
    new = read(synthetic.to_csv(index=False))
    old = js.simulate.adnimerge(coding="old").sample(frac=1, random_state=0)
    assert {"MCI to Dementia", "Dementia to MCI"} < set(old["DX"])
    from_r = read(old.rename(columns=lambda name: name.replace("_", ".")).to_csv(index=False))
    assert_frame_equal(from_r.visits, new.visits)
    undated = read(synthetic.drop(columns=["EXAMDATE", "EXAMDATE_bl"]).to_csv(index=False))
    assert_allclose(undated.exit_time, new.exit_time, atol=1e-5)
    assert pd.Series(undated.status == new.status).all()


CODED = """\
RID,EXAMDATE,DX,PTGENDER,APOE4,MMSE,MMSE_bl,EcogPtMem,ABETA,RAVLT_learning,mPACCdigit_bl,mine
1,2010-01-01,MCI,-4,-4,-1,-1,-4,<200,-1,-4,-4
1,2011-01-01,-4,-4,-4,27,-1,1.5,-4,-4,-4,2
1,2012-01-01,Dementia,-4,-4,-4.0,-1,-1,900,2,-4,2
1,-4,MCI,-4,-4,25,-1,2,900,2,-4,2
2,2010-01-01,CN,Male,1,30,30,1,>1700,3,1,2
2,2011-01-01,CN,Male,1,29,30,1,-1,3,1,2
"""


@pytest.mark.parametrize("suffix", ["csv", "parquet", "dta"])
def test_codes_are_missing_where_a_measure_cannot_be_negative(tmp_path, suffix):
    table, path = pd.read_csv(io.StringIO(CODED)), tmp_path / f"adni.{suffix}"
    if suffix == "parquet":
        table = table.astype({"PTGENDER": "category", "ABETA": "category", "EXAMDATE": "category"})
    getattr(table, {"csv": "to_csv", "parquet": "to_parquet", "dta": "to_stata"}[suffix])(path)
    cohort = js.read_adni(path)
    visits, gap = cohort.visits, np.nan
    assert_allclose(visits["MMSE"], [gap, 27, gap, 30, 29])
    assert_allclose(visits["EcogPtMem"], [gap, 1.5, gap, 1, 1])
    assert_allclose(visits["ABETA"], [200, gap, 900, 1700, gap])
    assert list(cohort.beyond_limit("ABETA")) == [-1, 0, 0, 1, 0]
    assert cohort.subjects.loc[1, ["PTGENDER", "APOE4", "MMSE_bl"]].isna().all()
    assert list(visits["RAVLT_learning"]) == [-1, -4, 2, 3, 3]
    assert list(cohort.subjects["mPACCdigit_bl"]) == [-4, 1]
    assert list(cohort.subjects["last_free"] * 365.25) == [0, 365]
    assert "MMSE 2," in " ".join(cohort.notes)
    assert "kept in 'mine', which" in " ".join(cohort.notes)


def test_dementia_may_lie_between_the_last_free_visit_and_the_one_that_found_it(read):
    assert not read().has_intervals
    cohort = read(interval=True)
    assert_allclose(cohort.event_after_time * 365.25, [365, 365, 730, 730])
    assert_allclose(cohort.exit_time * 365.25, [730, 365, 730, 730])
    assert list(read(CODED, interval=True).event_after_time[:1]) == [0]
