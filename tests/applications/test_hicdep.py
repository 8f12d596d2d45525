import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jointsurv as js

# Invented people, each of whom meets a rule or two.
TABLES = {
    "tblBAS": """\
PATIENT,BIRTH_D,ENROL_D,GENDER,MODE,HIV_POS_D,HIV_POS_D_A,SEROCO_D,SEROHOW,RECART_Y,RECART_D,NEG_D
01,1970-06-01,2000-02-01,1,9,2000-01-15,M,,,1,2002-06-01,
02,1960-01-01,2000-02-01,2,99,2000-01-21,D,2000-01-01,1,0,,
03,1960-01-01,2000-02-01,9,1,1911-11-11,,1999-12-01,3,0,,
04,1960-01-01,2000-02-01,1,1,2000-01-01,D,,,1,1911-11-11,
05,1999-01-01,2000-02-01,1,8,2000-01-01,D,,,0,,
06,1960-01-01,1990-02-01,1,4,1990-01-01,D,1988-01-01,,0,,1987-01-01
07,1960-01-01,2000-02-01,1,1,2000-01-01,D,,,0,,
""",
    "tblLAB_CD4": """\
PATIENT,CD4_D,CD4_V,CD4_U
01,2000-03-01,500,1
01,2000-03-01,500,1
01,2000-03-01,25,2
01,2001-03-01,-20,cells/µl
01,1911-11-11,400,1
02,2000-03-01,600,1
02,2000-09-01,550,1
02,2003-01-01,500,1
03,2000-06-01,700,1
04,2000-03-01,300,1
05,2000-03-01,900,1
06,1990-03-01,450,1
07,2000-03-01,30,%
99,2000-03-01,300,1
""",
    "tblART": """\
PATIENT,ART_ID,ART_SD,ART_SD_A,ART_START_RS
01,J05AF01,2001-07-01,Y,30
02,J05AF01,1998-01-01,D,40
""",
    "tblLTFU": """\
PATIENT,DEATH_Y,DEATH_D,L_ALIVE_D
02,1,2001-03-01,
06,1,1911-11-11,1991-03-01
""",
}


@pytest.fixture
def read(tmp_path):
    def from_text(changes=(), **options):
        for name, text in {**TABLES, **dict(changes)}.items():
            if text:
                (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8")
        return js.read_hicdep(tmp_path, **options)

    return from_text


def days(column):
    return column.dt.strftime("%Y-%m-%d").fillna("").tolist()


def test_windows_treatment_and_follow_up_by_hand(read):
    cohort = read()
    people = cohort.subjects
    assert list(cohort.ids) == ["01", "02", "03", "06"]
    assert days(people["earliest"]) == ["1984-06-01", "1999-12-12", "1999-12-01", "1960-01-01"]
    assert days(people["latest"]) == ["2000-01-31", "2000-01-21", "1999-12-01", "1990-01-01"]
    assert days(people["treated"]) == ["2001-01-01", "", "", ""]
    assert_allclose(cohort.exit_time * 365.25, [365, 365, 1, 365])
    assert list(cohort.status) == [0, 1, 0, 0]
    assert list(cohort.visits["cd4"]) == [500, 10, 600, 550, 700, 450]
    assert people["sex"].fillna("").tolist() == ["male", "female", "", "male"]
    assert people["MODE"].fillna("").tolist() == ["9", "", "1", "4"]


def test_everyone_and_every_change_is_accounted_for(read):
    cohort = read()
    assert cohort.left_out.to_dict() == {
        "04": "treated from an unknown date",
        "05": "infected at birth",
        "07": "CD4 as a percentage",
        "99": "not in tblBAS",
    }
    steps = cohort.exclusions
    assert steps["visits left out"].sum() + len(cohort.visits) == 14
    assert list(steps.loc[["CD4 entered twice", "CD4 dated after death"]].iloc[:, 1]) == [1, 1]
    for words in ("midpoint", "not used", "month apart", "detection limit", "Undated", "one day"):
        assert [note[-4:] for note in cohort.notes if words in note] == [": 1."]


def test_options(read):
    assert days(read(last_negative="NEG_D").subjects["earliest"])[-1] == "1987-01-01"
    assert list(read(enrolled_from="1992-01-01", exclude="02").ids) == ["01", "03"]
    assert "NEG_D" in read(columns=["NEG_D"]).subjects


def test_two_tables_are_enough(read):
    cohort = read({"tblART": "", "tblLTFU": ""})
    assert days(cohort.subjects["treated"])[0] == "2002-06-01"
    assert not cohort.status.any()


@pytest.mark.parametrize(
    ("table", "old", "new", "message"),
    [
        ("tblLAB_CD4", "cells/µl", "10^9/l", "'10\\^9/l' for ids '01'"),
        ("tblLAB_CD4", "CD4_V", "VALUE", "no column 'CD4_V'"),
        ("tblLAB_CD4", "\n0", "\n", "leading zeros"),
        ("tblBAS", "\n07", "\n06", "more than one row for ids '06'"),
        ("tblBAS", ",M,", ",Q,", "precision"),
        ("tblBAS", TABLES["tblBAS"], "", "has no tblBAS"),
    ],
)
def test_what_is_not_understood_is_named(read, table, old, new, message):
    with pytest.raises(js.DataError, match=message):
        read({table: TABLES[table].replace(old, new)})


def test_a_simulated_cohort_gets_the_same_dates_through_its_tables(tmp_path):
    cohort = js.simulate.SwissLikeDesign(300, calendar=True).sample(np.random.default_rng(0)).cohort
    for name, table in js.simulate.hicdep_tables(cohort).items():
        table.to_csv(tmp_path / f"{name.upper()}.csv", index=False, sep=";", date_format="%d.%m.%Y")
    direct, through = (
        js.infection_dates(each, treated="treated", method="taffe_may").dates["estimate"]
        for each in (cohort, js.read_hicdep(tmp_path))
    )
    assert abs(direct.to_numpy() - through.to_numpy()).max() < pd.Timedelta(2, "D")
