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
    assert list(cohort.visits["cd4"]) == [500, 20, 600, 550, 700, 450]
    assert list(cohort.beyond_limit("cd4")) == [0, -1, 0, 0, 0, 0]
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


@pytest.mark.parametrize("field", ["L_ALIVE", "l_alive", "L_ALIVE_D"])
def test_last_known_alive_extends_follow_up(read, field):
    cohort = read({"tblLTFU": f"PATIENT,{field},{field}_A\n01,2003-03-01,D\n03,2001-07-01,Y\n"})
    assert days(cohort.dates_of(cohort.exit_time))[::2] == ["2003-03-01", "2001-01-01"]


@pytest.mark.parametrize("empty", ["\n", "PATIENT\n", "PATIENT,ART_SD,DEATH_D,RNA_D,RNA_V\n,,,,\n"])
def test_an_optional_table_may_be_empty(read, empty):
    cohort = read(dict.fromkeys(["tblART", "tblLTFU", "tblLAB_RNA"], empty))
    assert days(cohort.subjects["treated"]) == ["2002-06-01", "", "", ""]
    assert not cohort.status.any()
    assert "tblART has no rows." in cohort.notes
    with pytest.raises(js.DataError, match="tblLAB_CD4"):
        read({"tblLAB_CD4": empty})


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta"])
def test_an_empty_table_in_another_format(read, tmp_path, suffix):
    writer = {"xlsx": "to_excel", "parquet": "to_parquet", "dta": "to_stata"}[suffix]
    getattr(pd.DataFrame({"PATIENT": [], "ART_SD": []}), writer)(tmp_path / f"tblART.{suffix}")
    assert days(read({"tblART": ""}).subjects["treated"])[0] == "2002-06-01"


def test_a_placeholder_is_no_death_and_no_treatment(read):
    base = TABLES["tblBAS"].replace(",1,0,,", ",1,0,9999-12-31,")
    cohort = read({"tblBAS": base, "tblLTFU": "PATIENT,DEATH_Y,DEATH_D\n02,0,9999-12-31\n"})
    assert days(cohort.subjects["treated"])[1] == ""
    assert not cohort.status.any()
    assert sum("Placeholder" in note for note in cohort.notes) == 2


def test_a_placeholder_is_found_beside_the_unknown_date(read):
    base = TABLES["tblBAS"].replace("2000-01-21", "1900-01-01")
    assert days(read({"tblBAS": base}).subjects["latest"])[1] == "2000-02-01"


LOADS = """\
PATIENT,RNA_D,RNA_V,RNA_L,RNA_UL
01,2000-02-20,750000,,750000
01,2000-03-01,12000,50,750000
01,2000-03-01,12000,50,750000
01,2001-03-01,-400,,
01,2001-06-01,-1,20,
02,2000-03-01,<50,,
02,2000-03-01,90,,
02,2000-09-01,-1,999,
02,2002-01-01,800,,
03,1911-11-11,100,,
04,2000-03-01,100,,
"""


def test_viral_loads_by_hand(read):
    cohort, gap = read({"tblLAB_RNA": LOADS}), np.nan
    visits = cohort.visits
    assert list(visits["PATIENT"]) == [*["01"] * 4, *["02"] * 3, "03", "06"]
    assert_allclose(visits["time"] * 365.25, [-10, 0, 365, 457, 0, 0, 184, 0, 0])
    assert_allclose(visits["cd4"], [gap, 500, 20, gap, 600, gap, 550, 700, 450])
    assert_allclose(visits["viral_load"], [750000, 12000, 400, 20, 50, 90, 400, gap, gap])
    assert list(cohort.beyond_limit("viral_load")) == [1, 0, -1, -1, -1, 0, -1, 0, 0]
    assert list(cohort.beyond_limit("cd4")) == [0, 0, -1, 0, 0, 0, 0, 0, 0]
    assert_allclose(cohort.exit_time * 365.25, [457, 365, 1, 365])
    for words in ("taken to be below 400: 1.", "as repeats: 2.", "after death: 1.", "count: 3."):
        assert any(note.endswith(words) for note in cohort.notes), words


def test_with_no_limit_stated_an_undetectable_load_is_below_the_lowest_measured(read):
    loads = "PATIENT,RNA_D,RNA_V\n01,2000-03-01,0\n02,2000-03-01,70\n03,2000-06-01,-1\n"
    cohort = read({"tblLAB_RNA": loads})
    assert list(cohort.visits["viral_load"].dropna()) == [70, 70, 70]
    assert list(cohort.beyond_limit("viral_load")) == [-1, 0, 0, 0, -1, 0]


def test_simulated_loads_come_back_through_the_tables(tmp_path):
    rng = np.random.default_rng(0)
    cohort = js.simulate.SwissLikeDesign(40, calendar=True).sample(rng).cohort
    load = np.round(10 ** rng.normal(3, 1.2, len(cohort.visits)))
    cohort = cohort.with_columns(visits={"viral_load": load})
    for name, table in js.simulate.hicdep_tables(cohort).items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    through = js.read_hicdep(tmp_path)
    assert_allclose(through.visits["viral_load"], np.maximum(load, 50))
    assert list(through.beyond_limit("viral_load")) == list(-1 * (load < 50))
