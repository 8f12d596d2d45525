"""Forecasts from a landmark: the rules that every model shares."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.times import read_time, read_times
from jointsurv.errors import (
    DataError,
    HorizonError,
    listing,
)
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class Request:
    """Whom to forecast, from when and for when.

    Attributes
    ----------
    cohort : Cohort
        Without the visits after the landmark, so that no forecast can see them.
    given : ndarray
        The times as they were asked for.
    times, asked : ndarray
        The distinct times in order, and the place among them of each of `given`.
    """

    fitted: Cohort
    cohort: Cohort
    landmark: float
    given: Array
    times: Array
    asked: Array

    @classmethod
    def of(
        cls, fitted: Cohort, cohort: Cohort | None, landmark: Any, times: Any, *, ahead: bool = True
    ) -> "Request":
        """Check the arguments of a forecast. Unless `ahead`, times may precede the landmark."""
        cohort = fitted if cohort is None else cohort
        require_cohort(cohort, fitted)
        if cohort.roles.time and fitted.roles.time not in (None, cohort.roles.time):
            raise DataError(
                f"The model's visit times are in {fitted.roles.time!r}, and these are in "
                f"{cohort.roles.time!r}. Give the column the same name."
            )
        given = read_times(times)
        asked = np.r_[read_time("landmark", landmark), given]
        # The later of two near ties, so that what either cohort has then is not in the future.
        landmark, *times = np.maximum(fitted.snap(asked), cohort.snap(asked)).tolist()
        if ahead and (early := given < landmark - fitted.tolerance).any():
            raise HorizonError(
                f"The times {listing(given[early])} precede the landmark, {landmark:g}. "
                "Times are on the cohort's axis, and are not counted from the landmark."
            )
        distinct = np.unique(np.maximum(times, landmark) if ahead else times, return_inverse=True)
        return cls(fitted, cohort.seen_by(landmark), landmark, given, *distinct)

    def require_watched(self, start: float) -> None:
        """Raise `HorizonError` if the landmark precedes `start`, where the hazards begin."""
        if self.landmark < start:
            raise HorizonError(
                f"The landmark, {self.landmark:g}, precedes the time from which the model's "
                f"hazards run, {start:g}."
            )

    def has_measured(self, variables: tuple[str, ...]) -> bool:
        """Whether anyone has a visit by the landmark at which none of `variables` is missing."""
        visits = self.cohort.visits
        # A column that is absent altogether is left for the formula to report.
        return bool(visits[visits.columns.intersection(list(variables))].notna().all(axis=1).any())

    def table(self, name: str, values: Array, unmeasured: Array, last: Any = None) -> pd.DataFrame:
        """A row for each subject and time, from estimates and any bounds, each subject by time.

        `last` is the end of the follow-up behind each subject's forecast, if not the whole fit's.
        """
        cohort, count = self.cohort, len(self.asked)
        times = self.times[self.asked]
        table = {
            cohort.roles.id: cohort.ids.repeat(count),
            self.fitted.roles.time or "time": np.tile(self.given, len(cohort)),
        }
        table |= {
            label: column[:, self.asked].ravel()
            for label, column in zip((name, "lower", "upper"), values, strict=False)
        }
        last = np.full(len(cohort), self.fitted.exit_time.max()) if last is None else last
        notes = {
            "had an event by the landmark": (cohort.status > 0)
            & (cohort.exit_time <= self.landmark),
            "not measured by the landmark": unmeasured,
        }
        note = np.select(list(notes.values()), list(notes), "").repeat(count)
        return pd.DataFrame(
            {**table, "extrapolated": (times > last[:, None]).ravel(), "note": note}
        )


def walk(increments: Array, cause: int | None) -> tuple[Array, Array]:
    """Survival after each step, and the probability asked for: that, or one cause's incidence.

    `increments` is the cumulative hazard by cause, subject and step, with any further axes. Each
    step's loss is shared among the causes, so that incidences and survival sum to one exactly.
    """
    total = increments.sum(axis=0)
    survival = np.exp(-np.cumsum(total, axis=1))
    if cause is None:
        return survival, survival
    lost = -np.expm1(-total)
    lost[:, 1:] *= survival[:, :-1]
    share = increments[cause] / np.maximum(total, 1e-300)
    return survival, np.minimum(np.cumsum(lost * share, axis=1), 1.0)
