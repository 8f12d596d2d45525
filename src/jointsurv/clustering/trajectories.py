"""A marker's measurements, free of units and in an order that the data alone decide."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.design import Design, build_design
from jointsurv.cohort.formulas import Expression, measurements, parse, parse_expression, visit_rows
from jointsurv.errors import DataError, FormulaError
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import require_independent, rows_of

RESOLUTION = 2.0**-26


def _snap(standardised: Array) -> Array:
    """Shed the last bits, which depend on the units and could tip a search to another optimum."""
    return np.round(standardised / RESOLUTION) * RESOLUTION


@dataclass(frozen=True, eq=False)
class Trajectories:
    """The measured subjects' visits, each subject's together and in order of time."""

    position: Array  # each subject's place in the cohort
    counts: Array
    weights: Array  # with mean one
    time: Array
    value: Array
    covariates: Array

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def first(self) -> Array:
        """Each subject's first visit."""
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def subject(self) -> Array:
        """Each visit's subject."""
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def last_time(self) -> Array:
        return self.time[self.first + self.counts - 1]

    def take(self, subjects: Array) -> "Trajectories":
        counts, weights = self.counts[subjects], self.weights[subjects]
        rows = rows_of(self.counts, subjects)
        visits = self.time[rows], self.value[rows], self.covariates[rows]
        return Trajectories(self.position[subjects], counts, weights / weights.mean(), *visits)

    def with_distinct_times(self) -> "Trajectories":
        """Measurements that share a subject and a time, replaced by their mean."""
        new = (np.diff(self.subject, prepend=-1) != 0) | (np.diff(self.time, prepend=np.inf) != 0)
        starts = np.flatnonzero(new)
        return replace(
            self,
            counts=np.bincount(self.subject[starts]),
            time=self.time[starts],
            value=np.add.reduceat(self.value, starts) / np.diff(starts, append=len(new)),
            covariates=self.covariates[starts],
        )

    def on_grid(self, grid: Array) -> Array:
        """Each subject's values joined by lines, and held level outside their follow-up."""
        own = self.with_distinct_times()
        inside = np.clip(grid, own.time[own.first, None], own.last_time[:, None])
        # Laying the subjects end to end makes this one interpolation.
        offset = (np.ptp(own.time) + 1) * np.arange(len(own))
        return np.interp(inside + offset[:, None], own.time + offset[own.subject], own.value)


@dataclass(frozen=True, eq=False)
class Reader:
    """How a cohort's columns become `Trajectories`: time on [0, 1], the rest standardised."""

    marker: Expression
    design: Design
    start: float
    span: float
    time_sd: float  # on the scale of [0, 1]
    centre: float
    spread: float
    covariate_centre: Array
    covariate_spread: Array

    @classmethod
    def of(cls, cohort: Cohort, marker: str, covariates: str = "") -> "Reader":
        """Learn the scales from a cohort, and refuse one that has no trajectories."""
        expression, formula = parse_expression(marker), parse(covariates)
        if formula.response:
            raise FormulaError(f"covariates={covariates!r} should list terms only, with no '~'.")
        visits, value = measurements(expression, cohort)
        time, weights = cohort.visit_time[visits], cohort.weights[cohort.visit_subject[visits]]
        if not ((np.diff(cohort.visit_subject[visits]) == 0) & (np.diff(time) > 0)).any():
            raise DataError(
                f"Nobody has {marker!r} at two different times, so it has no trajectory."
            )
        design, matrix = build_design(formula, visit_rows(cohort, visits), baseline=True)
        columns = np.column_stack([time, value, matrix])
        centre = np.average(columns, axis=0, weights=weights)
        spread = np.sqrt(np.average((columns - centre) ** 2, axis=0, weights=weights))
        if spread[1] <= 1e-13 * abs(centre[1]):
            raise DataError(f"{marker!r} has the same value at every visit.")
        fixed = np.column_stack([np.ones(len(time)), time - centre[0], matrix])
        names = ["Intercept", str(cohort.roles.time), *design.names]
        require_independent(fixed.T @ fixed, names, "covariate", 1e-14)
        span = np.ptp(time)
        return cls(
            expression,
            design,
            start=time.min(),
            span=span,
            time_sd=float(_snap(spread[0] / span)),
            centre=centre[1],
            spread=spread[1],
            covariate_centre=centre[2:],
            covariate_spread=spread[2:],
        )

    def __call__(self, cohort: Cohort) -> Trajectories:
        visits, value = measurements(self.marker, cohort)
        subject, time = cohort.visit_subject[visits], cohort.visit_time[visits]
        covariates = self.design.matrix(visit_rows(cohort, visits))
        rows = np.lexsort((value, time, subject))
        position, counts = np.unique(subject, return_counts=True)
        data = Trajectories(
            position,
            counts,
            cohort.weights[position],
            _snap((time[rows] - self.start) / self.span),
            _snap((value[rows] - self.centre) / self.spread),
            _snap((covariates[rows] - self.covariate_centre) / self.covariate_spread),
        )
        # Random starts pick subjects by place, so the order must owe nothing to ids or to units.
        keys = (data.value**2, data.value * data.time, data.value, data.time)
        sums = [np.add.reduceat(key, data.first) for key in keys]
        return data.take(np.lexsort([data.weights, *sums, counts]))
