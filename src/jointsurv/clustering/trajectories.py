"""A marker's measurements, free of units and in an order that the data alone decide."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jointsurv.cohort.axis import TimeAxis
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.design import Design, build_design
from jointsurv.cohort.formulas import (
    Expression,
    Rows,
    learn,
    measurements,
    parse,
    parse_expression,
    subject_rows,
    visit_rows,
)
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
    membership: Array  # by subject, the terms of the class probabilities, the intercept first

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
        position, membership = self.position[subjects], self.membership[subjects]
        return Trajectories(position, counts, weights / weights.mean(), *visits, membership)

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
class Terms:
    """A formula's columns, with the centre and spread that standardise each."""

    design: Design
    centre: Array
    spread: Array

    @classmethod
    def of(
        cls, option: str, text: str, rows: Rows, weights: Array, given: dict[str, Array]
    ) -> Self:
        """Learn the terms, which must add something to an intercept and the `given` columns."""
        formula = parse(text)
        if formula.response:
            raise FormulaError(f"{option}={text!r} should list terms only, with no response.")
        design, matrix = build_design(formula, rows, baseline=True)
        columns = np.column_stack([np.ones(rows.size), *given.values(), matrix])
        names = ["Intercept", *given, *design.names]
        require_independent(columns.T @ columns, names, "covariate", 1e-14)
        return cls(design, *_centre_and_spread(matrix, weights))

    def __call__(self, rows: Rows) -> Array:
        return _snap((self.design.matrix(rows) - self.centre) / self.spread)


def _centre_and_spread(columns: Array, weights: Array) -> tuple[Array, Array]:
    centre = weights @ columns / weights.sum()
    return centre, np.sqrt(weights @ (columns - centre) ** 2 / weights.sum())


def subject_rows_of(cohort: Cohort, position: Array) -> Rows:
    """A row for each of some subjects, so that the others may lack a column."""
    rows = subject_rows(cohort)
    return replace(
        rows,
        column=lambda name: rows.column(name)[position],
        size=len(position),
        ids=lambda places: rows.ids(position[places]),
    )


@dataclass(frozen=True, eq=False)
class Reader:
    """How a cohort's columns become `Trajectories`: time on [0, 1], the rest standardised."""

    axis: TimeAxis
    marker: Expression
    covariates: Terms
    membership: Terms
    start: float
    span: float
    time_sd: float  # on the scale of [0, 1]
    centre: float
    spread: float

    @classmethod
    def of(cls, cohort: Cohort, marker: str, covariates: str = "", membership: str = "") -> Self:
        """Learn the scales from a cohort, and refuse one that has no trajectories."""
        expression = learn(parse_expression(marker), cohort)
        visits, value = measurements(expression, cohort)
        time, subject = cohort.visit_time[visits], cohort.visit_subject[visits]
        if not ((np.diff(subject) == 0) & (np.diff(time) > 0)).any():
            raise DataError(
                f"Nobody has {marker!r} at two different times, so it has no trajectory."
            )
        weights, position = cohort.weights[subject], np.unique(subject)
        centre, spread = _centre_and_spread(np.column_stack([time, value]), weights)
        if spread[1] <= 1e-13 * abs(centre[1]):
            raise DataError(f"{marker!r} has the same value at every visit.")
        trend = {str(cohort.roles.time): time - centre[0]}
        subjects = subject_rows_of(cohort, position)
        return cls(
            cohort.axis,
            expression,
            Terms.of("covariates", covariates, visit_rows(cohort, visits), weights, trend),
            Terms.of("membership", membership, subjects, cohort.weights[position], {}),
            start=time.min(),
            span=np.ptp(time),
            time_sd=float(_snap(spread[0] / np.ptp(time))),
            centre=centre[1],
            spread=spread[1],
        )

    def __call__(self, cohort: Cohort) -> Trajectories:
        visits, value = measurements(self.marker, cohort)
        subject, time = cohort.visit_subject[visits], cohort.visit_time[visits]
        rows = np.lexsort((value, time, subject))
        position, counts = np.unique(subject, return_counts=True)
        membership = self.membership(subject_rows_of(cohort, position))
        data = Trajectories(
            position,
            counts,
            cohort.weights[position],
            _snap((time[rows] - self.start) / self.span),
            _snap((value[rows] - self.centre) / self.spread),
            self.covariates(visit_rows(cohort, visits))[rows],
            np.column_stack([np.ones(len(position)), membership]),
        )
        # Starts pick subjects by place, so the order must owe nothing to ids or to units.
        keys = (*data.covariates.T, data.value**2, data.value * data.time, data.value, data.time)
        sums = [np.add.reduceat(key, data.first) for key in keys]
        return data.take(np.lexsort([*membership.T, data.weights, *sums, counts]))
