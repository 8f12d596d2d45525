"""`censoring="model"`: the law of the event times, from regressions for censoring and for entry.

The window is cut into periods. A subject's weight in one is the reciprocal of their fitted chance
of having entered and of being uncensored, up to a cap. Whatever weight is lost and not made up by
others, as when a whole site stops early, is carried forward by a third regression, of the event
itself; and what late entrants bring is carried back. This is augmented inverse-probability
weighting: right if the weights are, or if that hazard is.
"""

from collections.abc import Sequence

import numpy as np

from jointsurv.effect.history import regressors
from jointsurv.effect.rates import Rates
from jointsurv.latent.unseen import MOST_UNSEEN
from jointsurv.numerics import Array
from jointsurv.survival.counts import reciprocal
from jointsurv.survival.data import HazardData


def _later(values: Array) -> Array:
    """Sums over each period and those after it."""
    return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]


class _Capped:
    """exp(`logarithm`) up to a cap, and where it is `free` of that."""

    def __init__(self, logarithm: Array, cap: float) -> None:
        self.free = logarithm < np.log(cap)
        self.value = np.exp(np.minimum(logarithm, np.log(cap)))


class Observation:
    """Who is under observation in which period, and how many events each period would have had.

    Attributes
    ----------
    subjects : ndarray
        The positions of those at risk at some time between the first and last of `edges`.
    own : ndarray
        Their weights, by subject and period; zero where they are not under observation.
    events : ndarray
        Each period's events, had everyone entered at the start and nobody been censored.
    """

    def __init__(
        self,
        data: HazardData,
        edges: Array,
        averaged: Array,
        variables: str | Sequence[str] | None,
        cap: float,
    ) -> None:
        cohort, slack = data.cohort, data.cohort.tolerance
        inside = data.at_risk & (cohort.exit_time > edges[0] + slack) & (data.entry < edges[-1])
        self.subjects = chosen = np.flatnonzero(inside)
        entry, exit, self.weights = (
            data.entry[chosen],
            cohort.exit_time[chosen],
            cohort.weights[chosen],
        )
        lower, upper = (np.clip(time[:, None], edges[:-1], edges[1:]) for time in (entry, exit))
        self.exposure, self.before = upper - lower, lower - edges[:-1]
        self.watched, self.length = self.exposure > 0, np.diff(edges)
        self.after_entry, self.after_exit = edges[1:] - lower, edges[1:] - upper
        last = self.watched & (exit[:, None] <= edges[1:] + slack * (edges[1:] == edges[-1]))
        status, event = cohort.status[chosen, None], data.event[chosen, None]
        self.censored = last & (status == 0) & (exit[:, None] < edges[-1] - slack)
        self.failed, self.ended = last & event, last & (status > 0)
        self.stayed = self.watched & (np.cumsum(self.watched, axis=1) > 1)
        self.entering = self.watched & ~self.stayed & (entry > edges[0] + slack)[:, None]
        x = regressors(data, chosen, np.maximum(lower, entry[:, None]), averaged, variables)

        def regression(counts: Array, exposure: Array, *design: Array) -> Rates | None:
            return Rates(counts, exposure, self.weights, *design) if counts.any() else None

        self.leaving = regression(self.censored, self.exposure, x.of_censoring, x.history)
        rate = self.leaving.rate if self.leaving else 0 * lower
        # The period's own share must not depend on when in it the subject left.
        self.within, self.so_far = rate * self.after_entry / 2, rate * self.exposure
        self.of_censoring = _Capped(np.cumsum(self.so_far, axis=1) - self.so_far + self.within, cap)
        self.uncensored = self.of_censoring.value * self.watched
        # Seen backwards in time, entry is an event for which those under observation are at risk.
        restored = self.exposure * self.uncensored
        self.arriving = regression(self.entering, restored, x.at_entry, x.history[:0])
        self.to_come = self.arriving.rate * self.length if self.arriving else 0 * lower
        self.of_entry = _Capped(_later(self.to_come) - self.to_come / 2, cap)
        self.own = self.uncensored * self.of_entry.value
        self.causes = [
            Rates(counts, self.exposure, self.weights, x.at_entry, x.trends)
            for counts in (self.failed, self.ended & ~event)
            if counts.any()
        ]
        self.hazard = np.sum([each.rate for each in self.causes], axis=0)
        self.share = self.causes[0].rate * reciprocal(self.hazard)
        self._carry_forward()
        self.imputed = self.of_entry.value * self.later + (
            self._carry_back() if self.arriving else 0
        )
        self.mass = self.own * self.failed + self.share * self.imputed
        self.events = self.weights @ self.mass

    def _carry_forward(self) -> None:
        """The events `later` of the weight that the censored leave, less what others take on."""
        previous = np.where(self.stayed, np.roll(self.uncensored, 1, axis=1), self.watched)
        self.shed, self.left = previous - self.uncensored, self.censored * self.uncensored
        spans = self.length, self.after_entry, self.after_exit
        self.decay = [np.exp(-self.hazard * span) for span in spans]
        added = self.shed * self.decay[1] + self.left * self.decay[2]
        self.carried = np.zeros((len(added), added.shape[1] + 1), order="F")
        for k in range(added.shape[1]):
            self.carried[:, k + 1] = self.carried[:, k] * self.decay[0][:, k] + added[:, k]
        self.later = self.shed + self.left - np.diff(self.carried, axis=1)

    def _carry_back(self) -> Array:
        """The earlier events of the weight that entrants bring, less what others give up."""
        joined = self.watched & ~self.stayed
        self.alive = np.cumsum(joined - self.uncensored * self.ended - self.later, axis=1)
        self.given_up = np.diff(self.of_entry.value, axis=1, append=1)
        # The reciprocals of survival to each period's end, and to entry if that is sooner.
        self.to_end, self.to_entry = (
            _Capped(np.cumsum(self.hazard * span, axis=1), MOST_UNSEEN)
            for span in (self.length, self.before)
        )
        self.falls = [
            -np.diff(1 / e.value, axis=1, prepend=1) for e in (self.to_end, self.to_entry)
        ]
        brought = (self.entering * self.of_entry.value).sum(axis=1, keepdims=True)
        self.at_start = [
            _later(self.alive * self.given_up * self.to_end.value),
            brought * self.to_entry.value[:, -1:],
        ]
        return self.falls[0] * self.at_start[0] + self.falls[1] * self.at_start[1]

    @property
    def modelled(self) -> float:
        """The share of the events that the weighted ones do not account for."""
        return float(1 - self.weights @ (self.own * self.failed).sum(axis=1) / self.events.sum())

    def pullback(self, of_events: Array, of_log_own: Array) -> Array:
        """From gradients in `events` and in log `own` to one in the weights of `subjects`."""
        influence, of_mass = self.mass @ of_events, np.outer(self.weights, of_events)
        of_imputed, entry_weight = of_mass * self.share, self.of_entry.value
        of_later, of_log_share = of_imputed * entry_weight, of_imputed * self.imputed
        of_hazard = -of_log_share * reciprocal(self.hazard)
        of_log = of_log_own + of_mass * self.failed * self.own
        if self.arriving:
            of_entry, of_rates, of_joined = self._through_earlier(of_imputed)
            of_log_entry = (of_entry + of_imputed * self.later) * entry_weight + of_log
            of_log_entry *= self.of_entry.free
            of_to_come = np.cumsum(of_log_entry, axis=1) - of_log_entry / 2
            of_weights, of_log_exposure = self.arriving.pullback(of_to_come * self.to_come)
            influence += of_weights
            of_hazard += of_rates
            of_later -= of_joined
            of_log += of_log_exposure - of_joined * self.ended * self.uncensored
        of_uncensored, of_rates = self._through_later(of_later)
        for place, cause in enumerate(self.causes):
            of_log_rate = (of_hazard + of_rates) * cause.rate + (place == 0) * of_log_share
            influence += cause.pullback(of_log_rate)[0]
        if self.leaving:
            of_log = (of_log + of_uncensored * self.uncensored) * self.of_censoring.free
            of_log_rate = (_later(of_log) - of_log) * self.so_far + of_log * self.within
            influence += self.leaving.pullback(of_log_rate)[0]
        return influence

    def _through_later(self, gradient: Array) -> tuple[Array, Array]:
        """From a gradient in `later` to those in the censoring weights and in the hazard."""
        decay, of_carried = self.decay, np.diff(gradient, axis=1, append=0)
        for k in reversed(range(gradient.shape[1] - 1)):
            of_carried[:, k] += of_carried[:, k + 1] * decay[0][:, k + 1]
        of_shed, of_left = (gradient + of_carried * each for each in decay[1:])
        of_hazard = -of_carried * (
            self.carried[:, :-1] * decay[0] * self.length
            + self.shed * decay[1] * self.after_entry
            + self.left * decay[2] * self.after_exit
        )
        return of_left * self.censored - of_shed + np.roll(
            of_shed * self.stayed, -1, axis=1
        ), of_hazard

    def _through_earlier(self, gradient: Array) -> tuple[Array, Array, Array]:
        """From one in `_carry_back` to those in the entry weights, the hazard and who joins."""
        of_back = np.cumsum(gradient * self.falls[0], axis=1) * self.to_end.value
        of_brought = (gradient * self.falls[1]).sum(axis=1, keepdims=True)
        to_end, to_entry = (
            -np.diff(gradient * size, axis=1, append=0) / each.value
            for size, each in zip(self.at_start, (self.to_end, self.to_entry), strict=True)
        )
        to_end += of_back * self.alive * self.given_up
        to_entry[:, -1:] += of_brought * self.at_start[1]
        of_hazard = _later(to_end * self.to_end.free) * self.length
        of_hazard += _later(to_entry * self.to_entry.free) * self.before
        of_entry = self.entering * of_brought * self.to_entry.value[:, -1:]
        of_entry -= np.diff(of_back * self.alive, axis=1, prepend=0)
        return of_entry, of_hazard, _later(of_back * self.given_up)
