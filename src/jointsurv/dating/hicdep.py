"""`read_hicdep`: from HICDEP's tables to a cohort that is ready for `infection_dates`."""

from typing import Any, cast

from jointsurv.cohort.readers.clean import FileOptions, FilePath
from jointsurv.cohort.readers.exclusions import FileCohort
from jointsurv.cohort.readers.hicdep import hicdep_cohort
from jointsurv.dating.windows import seroconversion_windows


def read_hicdep(
    folder: FilePath,
    *,
    last_negative: str | None = None,
    enrolled_from: Any = None,
    exclude: Any = (),
    **options: Any,
) -> FileCohort:
    """Read CD4 counts, viral loads, seroconversion windows and treatment from HICDEP's tables.

    `SEROCO_D` is a known date when `SEROHOW` says that it was observed. When it is a midpoint, it
    and `HIV_POS_D` give back the last negative test. Treatment starts at the earlier of `RECART_D`
    and the first `ART_SD` that is not prophylaxis for exposure. The date 1911-11-11 means unknown,
    and a date marked as good to a month or a year is taken so as to widen the window or to bring
    treatment forward. Percentages are left out, and so are people infected at birth. Follow-up ends
    at death, or else at the last sign of life: a test, treatment, `DROP_D`, or `L_ALIVE` (also
    spelt `L_ALIVE_D`). The reader has been tested on synthetic files only.

    A value below a detection limit, written -50 or "<50", is set to the limit and marked, so that
    a mixed model treats it as censored. A load of -1 or 0 is below `RNA_L`; failing that, below the
    highest limit that the table states, or else its lowest measured load. A load at or above
    `RNA_UL` is marked too.

    Parameters
    ----------
    folder : path
        With `tblBAS` and `tblLAB_CD4`, and `tblART`, `tblLTFU` and `tblLAB_RNA` if there are such,
        in any format that `read_table` takes. The last three may be empty.
    last_negative : str, optional
        A column that you have added to `tblBAS`, which has no field for the last negative test.
    enrolled_from : date, optional
        Keep only those first seen on or after this day. Taffé and May start in 1992.
    exclude : list, optional
        Values of `PATIENT` to leave out.
    **options
        As in `read_table`. Here `columns` lists further columns of `tblBAS` to keep.

    Returns
    -------
    FileCohort
        Visits have `cd4`, `date`, and `time` in years since the first count. With `tblLAB_RNA`
        they have `viral_load` in copies/ml, and a load on a day without a count is a visit of its
        own. `viral_load_limit` and `cd4_limit` mark values beyond a limit. Subjects have
        `earliest` and `latest` as from `seroconversion_windows`, `treated`, `exit`, `death`, `sex`
        and `MODE`. `exclusions` counts who was left out at each step.

    Examples
    --------
    >>> js.infection_dates(js.read_hicdep("tables"), treated="treated")  # doctest: +SKIP
    """
    chosen = FileOptions.of({"beyond_limit": "limit", **options}, read_hicdep)
    cohort = hicdep_cohort(folder, last_negative, enrolled_from, exclude, chosen)
    evidence = ("last_negative", "first_positive", "registered", "birth", "primary_infection")
    columns: dict[str, Any] = {name: name for name in (*evidence, "clotting_factors")}
    return cast(FileCohort, seroconversion_windows(cohort, **columns))
