"""The `extremes=` option of `cox` and `average_effect`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import CollinearityError, FitError, HorizonError, NoEventsError
from jointsurv.inference.call import Call
from jointsurv.longitudinal.extremes import (
    REMEDIES,
    ExtremesCheck,
    ExtremesError,
    describe_extremes,
    guard_extremes,
)
from jointsurv.longitudinal.paths import Marker
from jointsurv.numerics import Array
from jointsurv.survival.influence import Solved


@contextmanager
def naming_extremes(markers: Sequence[Marker], extremes: str) -> Iterator[None]:
    """Add the markers' extreme measurements to the message of a fit that they may have failed."""
    try:
        yield
    except ExtremesError:
        raise
    except (CollinearityError, NoEventsError):
        raise
    except FitError as error:
        if extremes == "error" and (named := describe_extremes(markers)):
            error.args = (f"{error} {named} {REMEDIES}",)
        raise


def check_extremes(
    solved: Solved, call: Call, window: tuple[float, float], **held: Any
) -> ExtremesCheck:
    """Solve again without the extreme measurements, on the same window and with `held` options."""
    data = solved.data
    options: Mapping[str, Any] = {**call.options, **held, "formula": data.terms}

    def estimates() -> pd.DataFrame:
        errors = np.sqrt(np.diag(solved.influence.covariance()))
        table = pd.DataFrame({"estimate": solved.estimates, "se": errors}, solved.names)
        modelled = [c for c in data.terms.columns if c.marker is not None and not c.observed]
        return table[table.index.isin([name for c in modelled for name in (c.name, c.covariate)])]

    def refit(cleaned: Cohort, markers: list[Any]) -> pd.DataFrame:
        again = {**options, "marker": markers, "variance": "influence", "extremes": "keep"}
        try:
            fit = call.function(cleaned, **{**again, "start": window[0], "horizon": window[1]})
        except HorizonError:
            # A window at its very limit may be lost with a single first visit.
            fit = call.function(cleaned, **{**again, "start": None, "horizon": None})
        return pd.DataFrame({"estimate": fit.coef, "se": fit.se})

    def exposure(subjects: Array) -> float:
        table, influence = estimates(), solved.influence
        columns = np.isin(solved.names, table.index)
        shifts = (
            np.abs(influence.total[:, columns])
            * influence.weights[:, None]
            / table["se"].to_numpy()
        )
        return float((shifts[subjects].sum(axis=0) + len(subjects) * shifts.max(axis=0)).max())

    used = any(path.source for path in data.paths)
    extremes = call.options["extremes"] if used else "keep"
    return guard_extremes(
        data.cohort, data.markers if used else (), estimates, refit, extremes, exposure=exposure
    )
