"""Censoring weights from Kaplan–Meier curves, and their derivative in the subjects' weights."""

from typing import Protocol, TypeAlias

import numpy as np

from jointsurv.numerics import Array
from jointsurv.survival.counts import Timeline, reciprocal

# Some subjects, a time for each, and a gradient in their log weights then, by estimate.
OfMembers: TypeAlias = tuple[Array, Array, Array]


class Weights(Protocol):
    """What the risk sets ask of censoring weights. `group` numbers each subject's."""

    group: Array

    def at(self, times: Array) -> Array:
        """The weights at some times of follow-up, group by time."""

    def relative(self, subjects: Array, times: Array) -> Array:
        """The factor by which some subjects' weights differ from their group's."""

    def pullback(self, times: Array, gradient: Array, members: OfMembers | None = None) -> Array:
        """From gradients in the logarithms of those two to one in each subject's weight."""


class CensoringWeights:
    """W(t) = n·Ŝ(t-)/Y(t) within each group, where Ŝ counts events of every cause.

    When all enter at zero this is 1/Ŝ_C(t-), with an event preceding a censoring at the same
    time. With delayed entry it undoes the truncation too.

    Parameters
    ----------
    timeline : Timeline
        Of the subjects in the mask `included`.
    included, group, weights, failed : ndarray
        For every subject; `failed` marks an event of any cause.
    origin : float
        Ŝ is conditional on surviving to this time, and n counts those still to leave.
    """

    def __init__(
        self,
        timeline: Timeline,
        included: Array,
        group: Array,
        weights: Array,
        failed: Array,
        origin: float = -np.inf,
    ) -> None:
        self.timeline, self.included, self.group = timeline, included, group
        self.counted = timeline.times[timeline.hi - 1] > origin
        self.failed = failed[included] & self.counted
        self.size = np.bincount(timeline.group, weights[included] * self.counted, timeline.n_groups)
        self.at_risk, self.hazard = timeline.hazard(weights[included], self.failed)
        self.survival = np.ones_like(self.hazard)  # Ŝ(t-)
        np.cumprod(1 - self.hazard[:, :-1], axis=1, out=self.survival[:, 1:])
        self.values = self.size[:, None] * self.survival * reciprocal(self.at_risk)

    def at(self, times: Array) -> Array:
        """The weights at some times of follow-up, group by time."""
        return self.values.take(np.searchsorted(self.timeline.times, times), axis=1)

    def relative(self, subjects: Array, times: Array) -> Array:
        """The members of a group share its weight."""
        return np.ones(len(subjects))

    def pullback(self, times: Array, gradient: Array, members: OfMembers | None = None) -> Array:
        """From a gradient in log W (group, time, estimate) to one in each subject's weight."""
        line = self.timeline
        position = np.searchsorted(line.times, times)
        of_included = np.empty((len(line.group), gradient.shape[2]))
        for group, of_group in enumerate(gradient):
            of_log = np.zeros((len(line.times), gradient.shape[2]))
            np.add.at(of_log, position, of_group)
            total = of_log.sum(axis=0)
            later = total - np.cumsum(of_log, axis=0)
            at_risk, hazard = self.at_risk[group, :, None], self.hazard[group, :, None]
            of_failed = -later * reciprocal(at_risk * (1 - hazard))
            of_at_risk = np.cumsum(-hazard * of_failed - of_log * reciprocal(at_risk), axis=0)
            own = np.flatnonzero(line.group == group)
            last = line.hi[own] - 1
            of_included[own] = of_at_risk[last] - of_at_risk[line.lo[own] - 1]
            of_included[own] += self.failed[own, None] * of_failed[last]
            of_included[own] += self.counted[own, None] * total * reciprocal(self.size)[group]
        influence = np.zeros((len(self.included), gradient.shape[2]))
        influence[self.included] = of_included
        return influence
