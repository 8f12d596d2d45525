"""The weights of the risk sets under `censoring="model"`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jointsurv.effect.observation import Observation
from jointsurv.effect.shapes import quantiles
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import sum_by
from jointsurv.survival.censoring import CensoringWeights, OfMembers
from jointsurv.survival.data import HazardData, Spells

PERIODS, EVENTS_IN_A_PERIOD = (1, 3, 6, 12), 10


class ModelledWeights:
    """Weights under which each period's events add up to those that `Observation` expects.

    They are the pooled W(t) times a factor for each period. With `individual`, each member of a
    risk set also has their own weight, relative to the others'.
    """

    def __init__(
        self,
        data: HazardData,
        pooled: CensoringWeights,
        model: Observation,
        edges: Array,
        individual: bool,
    ) -> None:
        self.pooled, self.model, self.edges, self.individual = pooled, model, edges, individual
        self.group, self.weights = pooled.group, data.cohort.weights
        self.row = np.zeros(len(data.cohort), dtype=np.intp)
        self.row[model.subjects] = np.arange(len(model.subjects))
        self.typical = model.own.sum(axis=0) / model.watched.sum(axis=0)
        rows, self.period = np.nonzero(model.failed)
        self.subject = model.subjects[rows]
        self.time = data.cohort.exit_time[self.subject]
        weights = self.weights[self.subject]
        self.event_weight = (
            weights * pooled.at(self.time)[0] * self.relative(self.subject, self.time)
        )
        self.total = np.bincount(self.period, self.event_weight)
        # The correction that is added to the weighted events could, by chance, outweigh them.
        self.least = np.bincount(self.period, weights) / 2
        self.factor = np.maximum(model.events, self.least) / self.total

    def _period(self, times: Array) -> Array:
        return np.searchsorted(self.edges[1:-1], times)

    def at(self, times: Array) -> Array:
        """The weight that everyone shares at some times, as one group's."""
        return self.pooled.at(times) * self.factor[self._period(times)]

    def relative(self, subjects: Array, times: Array) -> Array:
        """The factor by which some subjects' weights differ from `at`."""
        period = self._period(times)
        own = self.model.own[self.row[subjects], period] / self.typical[period]
        return own if self.individual else np.ones(len(subjects))

    def cut(self, spells: Spells) -> Spells:
        """Spells within which `relative` does not change."""
        if not self.individual:
            return spells
        first = np.searchsorted(self.edges[1:-1], spells.start, "right")
        counts = self._period(spells.stop) - first + 1
        spell = np.repeat(np.arange(len(first)), counts)
        period = (first - np.cumsum(counts) + counts)[spell] + np.arange(len(spell))
        bounds = np.r_[-np.inf, self.edges[1:-1], np.inf]
        start = np.maximum(spells.start[spell], bounds[period])
        stop = np.minimum(spells.stop[spell], bounds[period + 1])
        return Spells(spells.subject[spell], start, stop, tuple(p[spell] for p in spells.pieces))

    def pullback(self, times: Array, gradient: Array, members: OfMembers | None = None) -> Array:
        """From gradients in log `at` and in log `relative` to one in each subject's weight."""
        model, floored = self.model, (self.model.events < self.least)[:, None]
        of_log_factor = sum_by(self._period(times), gradient[0], len(self.total))
        of_events = -(of_log_factor / self.total[:, None])[self.period] * self.event_weight[:, None]
        influence = self.pooled.pullback(
            np.r_[times, self.time], np.vstack([gradient[0], of_events])[None]
        )
        of_target = of_log_factor / (self.factor * self.total)[:, None]
        influence[self.subject] += of_events / self.weights[self.subject, None]
        influence[self.subject] += (of_target * floored)[self.period] / 2
        for estimate, own in enumerate((of_target * ~floored).T):
            of_log_own = np.zeros(model.own.shape)
            if members is not None and self.individual:
                for subjects, when, values in (members, (self.subject, self.time, of_events)):
                    cells = self.row[subjects], self._period(when)
                    np.add.at(of_log_own, cells, values[:, estimate])
            influence[model.subjects, estimate] += model.pullback(own, of_log_own)
        return influence


def modelled_weights(
    data: HazardData,
    pooled: CensoringWeights,
    window: tuple[float, float],
    averaged: Array,
    *,
    variables: str | Sequence[str] | None,
    individual: bool,
    cap: float,
) -> tuple[HazardData, CensoringWeights | ModelledWeights]:
    """The weights for a window, and the data in spells that suit them."""
    cohort, (start, end), slack = data.cohort, window, data.cohort.tolerance
    exit, used = cohort.exit_time, data.at_risk
    events = data.event & (exit > start + slack) & (exit <= end + slack)
    censored = used & (cohort.status == 0) & (exit > start + slack) & (exit < end - slack)
    late = used & (data.entry > start + slack) & (data.entry < end)
    if not events.any() or not (censored | late).any():
        return data, pooled
    periods = max(k for k in PERIODS if k == 1 or k * EVENTS_IN_A_PERIOD <= events.sum())
    inner = quantiles(exit[events], cohort.weights[events], periods)[1:-1]
    edges = np.r_[start, np.unique(inner[inner < exit[events].max()]), end]
    model = Observation(data, edges, averaged, variables, cap)
    weights = ModelledWeights(data, pooled, model, edges, individual)
    return replace(data, spells=weights.cut(data.spells)), weights
