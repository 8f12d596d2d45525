"""A marker's formulas, and the rows that they give on a cohort."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.design import Design
from jointsurv.cohort.formulas import measured_visits, visit_rows
from jointsurv.latent.markers import Marker, MarkerData
from jointsurv.longitudinal.distribution import Distribution
from jointsurv.longitudinal.paths import SeparatedDesign, separate
from jointsurv.longitudinal.response import Response
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class Measurements:
    """The visits at which a marker was measured, sorted by subject and time.

    Attributes
    ----------
    response : ndarray
        The working values; `observed` has them on the marker's own scale.
    beyond : ndarray
        -1 or +1 where the true value lies below or above the one given, and otherwise zero.
    """

    subject: Array
    time: Array
    response: Array
    fixed: Array
    random: Array
    observed: Array
    beyond: Array

    @classmethod
    def exact(
        cls, subject: Array, time: Array, response: Array, fixed: Array, random: Array
    ) -> Self:
        """Measurements that are neither censored nor transformed."""
        return cls(subject, time, response, fixed, random, response, np.zeros(len(time), np.int8))

    @property
    def first(self) -> Array:
        """The first row of each subject who has one."""
        return np.flatnonzero(np.diff(self.subject, prepend=-1))

    def take(self, rows: Array) -> "Measurements":
        return Measurements(*(values[rows] for values in vars(self).values()))

    def arrays(self, weights: Array) -> tuple[Array, Array, Array, Array, Array]:
        """What the normal likelihood takes, given the weight of every subject of the cohort."""
        first = self.first
        return self.fixed, self.random, self.response, first, weights[self.subject[first]]

    def laid_out(self, marker: Marker, size: int) -> MarkerData:
        """What the engine takes, for a cohort of `size` subjects."""
        design = np.hstack([self.fixed, self.random])
        return marker.data(design, self.response, self.beyond, self.subject, size)

    def histories(self, subjects: Array, counts: Array) -> "Measurements":
        """A new subject for each of `subjects`, who has the first `counts` of their visits."""
        first = np.searchsorted(self.subject, subjects)
        taken = self.take(
            np.repeat(first - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        )
        taken.subject[:] = np.repeat(np.arange(len(counts)), counts)
        return taken


@dataclass(frozen=True, eq=False)
class Specification:
    """A mixed model's response and its two designs."""

    response: Response
    fixed: Design
    random: Design

    @property
    def name(self) -> str:
        """The response, as the formula writes it."""
        return self.response.expression.text

    @property
    def distribution(self) -> Distribution:
        return self.response.distribution

    def measure(self, cohort: Cohort) -> Measurements:
        """Evaluate the response and the designs on any cohort."""
        visits, observed, working, beyond = self.response.read(cohort)
        rows = visit_rows(cohort, visits)
        when = cohort.visit_subject[visits], cohort.visit_time[visits]
        designs = self.fixed.matrix(rows), self.random.matrix(rows)
        return Measurements(*when, working, *designs, observed, beyond)

    def measure_any(self, cohort: Cohort) -> Measurements:
        """`measure`, but with no rows if nobody was measured."""
        if len(cohort.visits) and len(measured_visits(self.response.expression, cohort)):
            return self.measure(cohort)
        none, designs = np.empty(0), (self.fixed, self.random)
        matrices = (np.empty((0, len(design.columns))) for design in designs)
        return Measurements.exact(none.astype(np.intp), none, none, *matrices)

    def path_design(self, cohort: Cohort) -> SeparatedDesign:
        """The fixed and then the random columns, each apart as time times subject."""
        return separate(Design(self.fixed.columns + self.random.columns), cohort)
