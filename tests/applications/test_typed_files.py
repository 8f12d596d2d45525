"""Files that record their columns' types: Stata, SAS, SPSS, Parquet and R."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import jointsurv as js
from clean_file import ROLES, assert_clean

FILES = Path(__file__).parent / "files"
WRITERS = {"dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport, "sav": pyreadstat.write_sav}
# 31 December 2009 in days since 1960, and in seconds since 14 October 1582.
DAYS, SPSS = 18_262, (datetime.date(2009, 12, 31) - datetime.date(1582, 10, 14)).days * 86_400
DAY, MORNING = pd.Timestamp("2009-12-31"), pd.Timestamp("2009-12-31 08:30")
HOURS = 8.5 * 3_600


@pytest.fixture
def save(tmp_path):
    def write(suffix, shown, values):
        path = tmp_path / f"a.{suffix}"
        table = pd.DataFrame({"id": range(len(values)), "x": np.array(values, float)})
        WRITERS[suffix](table, path, variable_format={"x": shown})
        return path

    return write


SHOWN = [
    ("dta", "%td %tdDD/NN/CCYY %-tdMon_dd,_CCYY %d %dD_m_Y %-d %tdCCYY", DAYS, DAY),
    ("dta", "%tc %tcDDmonCCYY_HH:MM %-tcCCYY-NN-DD", (DAYS * 86_400 + HOURS) * 1000, MORNING),
    ("dta", "%tC %tCDDmonCCYY", (DAYS * 86_400 + HOURS + 24) * 1000, MORNING),
    ("dta", "%tw", 49 * 52 + 2, pd.Timestamp("2009-01-15")),
    ("dta", "%tm %tmMon_CCYY", 599, pd.Timestamp("2009-12-01")),
    ("dta", "%tm", -1, pd.Timestamp("1959-12-01")),
    ("dta", "%tq", 199, pd.Timestamp("2009-10-01")),
    ("dta", "%th", 99, pd.Timestamp("2009-07-01")),
    ("dta", "%ty %9.0g %tg %10.2fc", 2009, 2009),
    ("xpt", "DATE7. DATE11. DDMMYYP10. MMDDYY8. YYMMDDN8. MONYY7. WORDDATE18. YEAR4.", DAYS, DAY),
    ("xpt", "E8601DA10. B8601DA. IS8601DA. NLDATE20. EURDFDD10. YYQ6. JULIAN7.", DAYS, DAY),
    (
        "xpt",
        "DATETIME16. DATETIME22.3 E8601DT19. DTDATE9. E8601DN.",
        DAYS * 86_400 + HOURS,
        MORNING,
    ),
    ("xpt", "TIME8. HHMM5. E8601TM.", HOURS, pd.Timedelta(8.5, "h")),
    ("xpt", "BEST12. DOLLAR8.2 COMMA9. DAYSFMT.", DAYS, DAYS),
    ("sav", "DATE9 DATE11 ADATE8 EDATE10 SDATE10 JDATE7 QYR8 MOYR8 WKYR10", SPSS, DAY),
    ("sav", "DATETIME17 DATETIME23.2 YMDHMS19", SPSS + HOURS, MORNING),
    ("sav", "TIME8 DTIME12", HOURS, pd.Timedelta(8.5, "h")),
    ("sav", "F8.2 WKDAY9 MONTH9", 3, 3),
]


@pytest.mark.parametrize(
    ("suffix", "shown", "stored", "meant"),
    [(suffix, shown, *rest) for suffix, formats, *rest in SHOWN for shown in formats.split()],
)
def test_a_date_is_a_date_under_any_display_format(save, suffix, shown, stored, meant):
    read = js.read_table(save(suffix, shown, [stored, np.nan]))["x"]
    assert read[0] == meant
    assert pd.isna(read[1])


@pytest.mark.parametrize("unit", ["tc", "td", "tw", "tm", "tq", "th"])
def test_stata_dates_agree_with_pandas(tmp_path, unit):
    dates = pd.DataFrame({"x": pd.date_range("1921-03-05", periods=200, freq="197D")})
    dates.to_stata(tmp_path / "a.dta", convert_dates={"x": unit})
    assert list(js.read_table(tmp_path / "a.dta")["x"]) == list(pd.read_stata(tmp_path / "a.dta").x)


def test_a_business_calendar_is_refused_only_if_wanted(save):
    path = save("dta", "%tbsimple", [1, 2])
    with pytest.raises(js.DataError, match="business calendar.*columns="):
        js.read_table(path)
    assert list(js.read_table(path, columns="id")["id"]) == [0, 1]


@pytest.mark.parametrize(
    ("suffix", "shown", "values"),
    [
        ("dta", "%td", [DAYS, 2_936_549]),
        ("dta", "%tc", [DAYS * 86_400_000, 2_936_550 * 86_400_000 - 1]),
        ("xpt", "DATE9.", [DAYS, 2_936_547]),
        ("sav", "DATE11", [SPSS, 0]),
        ("sav", "DATE11", [SPSS, SPSS + (2_936_549 - DAYS) * 86_400]),
    ],
)
def test_a_placeholder_date_is_missing(save, suffix, shown, values):
    with pytest.warns(UserWarning, match="Placeholder dates in x"):
        assert list(js.read_table(save(suffix, shown, values))["x"]) == [DAY, pd.NaT]


@pytest.mark.parametrize("kind", [datetime.date, datetime.datetime])
@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_placeholder_in_parquet_or_a_workbook(tmp_path, suffix, kind):
    dates = pd.Series([kind(2009, 12, 31), kind(9999, 12, 31), None], dtype=object)
    table, path = pd.DataFrame({"id": [1, 2, 3], "x": dates}), tmp_path / f"a.{suffix}"
    table.to_parquet(path) if suffix == "parquet" else table.to_excel(path)
    with pytest.warns(UserWarning, match="made missing: 1"):
        assert list(js.read_table(path)["x"]) == [DAY, pd.NaT, pd.NaT]


def test_a_mistyped_year_is_no_placeholder_and_the_remedy_works(save):
    path = save("dta", "%td", [DAYS, (datetime.date(2909, 3, 4) - datetime.date(1960, 1, 1)).days])
    with pytest.raises(js.DataError, match="'x' has '2909-03-04'.*missing="):
        js.read_table(path)
    assert list(js.read_table(path, missing="2909-03-04")["x"]) == [DAY, pd.NaT]
    assert len(js.read_table(path, columns="id")) == 2


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    ("encoding", "town"), [("cp1252", "Zürich"), ("latin-1", "Genève"), ("cp1251", "Москва")]
)
def test_a_statistical_file_takes_an_encoding(tmp_path, suffix, encoding, town):
    path = tmp_path / f"a.{suffix}"
    WRITERS[suffix](pd.DataFrame({"town": ["qqqqqq"]}), path)
    path.write_bytes(path.read_bytes().replace(b"qqqqqq", town.encode(encoding)))
    with pytest.raises(js.DataError, match="encoding="):
        js.read_table(path)
    assert js.read_table(path, encoding=encoding)["town"][0] == town


def test_several_labels_or_codes_for_one_cause(tmp_path):
    table = pd.DataFrame({"id": [1, 2, 3], "exit": [3, 4, 5], "event": [0, 1, 2]})
    labels = {"event": {0: "alive", 1: "transplant", 2: "dead"}}
    pyreadstat.write_dta(table, tmp_path / "a.dta", variable_value_labels=labels)
    for codes in ([1, 2], ["transplant", "dead"], np.array(["transplant", "dead"])):
        assert list(js.read_cohort(tmp_path / "a.dta", causes={"any": codes}).status) == [0, 1, 1]


def test_an_r_file_gives_the_same_cohort_and_keeps_the_order_of_levels():
    cohort = js.read_cohort(FILES / "cohort.rds", **ROLES)
    assert_clean(cohort)
    assert list(cohort.subjects["town"].cat.categories) == ["Zürich", "Bern"]


@pytest.mark.parametrize("name", ["study.RData", "list.rds"])
def test_an_r_file_may_hold_several_objects(name):
    with pytest.raises(js.DataError, match="'labs', 'people' could each.*sheet="):
        js.read_table(FILES / name, id="patient")
    assert_clean(js.read_cohort(FILES / name, sheet="labs", subjects_sheet="people", **ROLES))
    assert len(js.read_table(FILES / name, columns="bili")) == 3
    with pytest.raises(js.OptionError, match="Did you mean 'labs'"):
        js.read_table(FILES / name, sheet="lab")


def test_each_kind_of_r_column():
    with pytest.warns(UserWarning, match="Placeholder"):
        table = js.read_table(FILES / "kinds.rds", beyond_limit="limit")
    assert table.astype(object).where(table.notna(), None).to_dict("list") == {
        "rownames": ["x", "y", "z"],
        "count": [1, None, 3],
        "sequence": [1, 2, 3],
        "flag": [True, False, True],
        "unsure": [1, None, 0],
        "word": ["a", None, "c"],
        "nothing": [None] * 3,
        "assay": [200, 350, 1700],
        "assay_limit": [-1, 0, 1],
        "stage": ["late", None, "early"],
        "until": [pd.Timestamp("2020-01-15"), None, None],
        "whole_days": [pd.Timestamp("2020-01-15"), None, pd.Timestamp("1970-01-01")],
        "stamp": [pd.Timestamp("2020-07-01 08:30"), None, None],
        "followed": [pd.Timedelta(10.5, "D"), None, pd.Timedelta(14, "D")],
        "scaled": [-1, 0, 1],
        "named": [1, 2, 3],
        "arm": ["new", "old", None],
    }
    stage = js.read_table(FILES / "kinds.rds", columns="stage", missing="late")["stage"]
    assert list(stage.cat.categories) == ["early"]


def test_what_r_saved_that_is_no_table_is_named_and_the_remedies_work():
    with pytest.raises(js.DataError, match="no data frame"):
        js.read_table(FILES / "vector.rds")
    for name in ("outcome", "items"):
        with pytest.raises(js.DataError, match=f"'{name}' is a list or a matrix.*columns="):
            js.read_table(FILES / "odd.rds", columns=name)
    assert_allclose(js.read_table(FILES / "odd.rds", columns="id")["id"], [1, 2])
    with pytest.raises(js.DataError, match="encoding=, such as 'cp1252'"):
        js.read_table(FILES / "latin1.rds")
    assert js.read_table(FILES / "latin1.rds", encoding="cp1252")["town"][0] == "Zür"
