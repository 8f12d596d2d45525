"""The time axis that a fit learns from its cohort, and applies to new subjects."""

import copy
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from jointsurv.cohort import times
from jointsurv.cohort.base import CohortData, require_cohort
from jointsurv.errors import DataError, listing
from jointsurv.numerics import Array

AnyCohort = TypeVar("AnyCohort", bound=CohortData)


@dataclass(frozen=True)
class TimeAxis:
    """What a cohort's times mean. It holds no subject's data, and every field is plain data.

    Attributes
    ----------
    id, time : str
        The columns of ids and of visit times; `time` is None without visits.
    unit : str or None
    dated : bool
        Whether the times were given as dates.
    origin_rule : {"column", "date", "first visit", None}
        What time zero is. For numbers it is unknown, unless every first visit was at zero.
    origin : str or None
        The column's name, or the date in ISO form.
    tolerance : float
        The gap below which two times are one.
    """

    id: str
    time: str | None
    unit: str | None
    dated: bool
    origin_rule: str | None
    origin: str | None
    tolerance: float

    @property
    def label(self) -> str:
        """For a plot's axis: the time column's name, unless it held dates, which became years."""
        if self.dated:
            return "years"
        return self.time or (f"time ({self.unit})" if self.unit else "time")

    def adopt(self, cohort: AnyCohort) -> AnyCohort:
        """`cohort` on this axis, or a `DataError` that says why it cannot be put there.

        Dates are counted again from this axis's origin, and dates and durations are put in its
        unit. Numbers are never converted: they must be on this axis already.
        """
        require_cohort(cohort)
        if cohort.roles.time and self.time not in (None, cohort.roles.time):
            raise DataError(
                f"The model's visit times are in {self.time!r}, and these are in "
                f"{cohort.roles.time!r}. Give the column the same name."
            )
        factor, origin = self._unit_factor(cohort), self._origin_dates(cohort)
        if factor == 1 and origin is None:
            adopted = copy.copy(cohort)
        elif origin is None:
            adopted = cohort._retimed(np.zeros(len(cohort)), factor)
        else:
            adopted = cohort._retimed((origin - cohort.origin) / times.YEAR_SPAN, factor)
            adopted.origin = origin
            adopted.scale = replace(cohort.scale, origin_rule=self.origin_rule, origin=self.origin)
        adopted.unit, adopted.tolerance = self.unit or cohort.unit, self.tolerance
        return adopted

    def _unit_factor(self, cohort: CohortData) -> float:
        given = cohort.scale.given_as
        if self.unit is None and given != "numbers" and not cohort.scale.stated:
            raise DataError(
                f"These times are {given}, and the model's were numbers in no stated unit. Give "
                "numbers on the model's axis, or fit it to a cohort built with unit=."
            )
        if self.unit is None or cohort.unit in (None, self.unit):
            return 1.0
        if given == "numbers":
            raise DataError(
                f"The model's times are in {self.unit}, and these in {cohort.unit}. Convert them, "
                f"and build the cohort with unit={self.unit!r}."
            )
        return times.YEARS_PER_UNIT[str(cohort.unit)] / times.YEARS_PER_UNIT[self.unit]

    def _origin_dates(self, cohort: CohortData) -> Array | None:
        """Each subject's time zero on this axis, or None if the cohort's own stands."""
        own = cohort.scale
        if cohort.origin is None or (own.origin_rule, own.origin) == (
            self.origin_rule,
            self.origin,
        ):
            return None
        if not self.dated:
            if own.stated:
                return None
            raise DataError(
                "These times are dates, and the model's were numbers, so it cannot know the date "
                "of time zero. Build the cohort with origin=, or give numbers on the model's axis."
            )
        if self.origin_rule == "date":
            return np.full(
                len(cohort), pd.Timestamp(self.origin).to_datetime64(), cohort.origin.dtype
            )
        if self.origin_rule == "first visit":
            first = pd.Series(cohort.visit_time).groupby(cohort.visit_subject).min()
            zero, needs = first.reindex(range(len(cohort))).to_numpy(), "the first visit"
        else:
            name, needs = str(self.origin), f"the date in column {self.origin!r}"
            has_it = name in cohort.subjects.columns or name in cohort.visits.columns
            zero = cohort.times_of(name) if has_it else np.full(len(cohort), np.nan)
        if np.isnan(zero).any():
            raise DataError(
                f"The model counts time from {needs}, which ids "
                f"{listing(cohort.ids[np.isnan(zero)])} lack. Add it to their table."
            )
        return cohort.dates_of(zero).to_numpy()
