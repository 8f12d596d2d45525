"""Whole cohorts drawn from a fitted joint model, and followed as the real one was."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from jointsurv.cohort.cohort import Cohort
from jointsurv.latent.baselines import Clock
from jointsurv.latent.likelihood import log_class_prior
from jointsurv.latent.rows import Covariates, Rows, hazard_rows
from jointsurv.longitudinal.residuals import path_coefficients
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import LatentModel
from jointsurv.survival.follow_up import other_exits, visits_until
from jointsurv.survival.sampling import blocks, sample_event_times

# The hazard is constant on each of this many steps, and on shorter ones near the start.
STEPS, HALVINGS = 80, 12
# A late entrant's random effects are picked among this many draws, by their chance of arriving.
CANDIDATES = 400
# The cohorts whose random effects and event times are drawn together.
BATCH = 50


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What was seen of a cohort's subjects, real or simulated.

    Attributes
    ----------
    after, exit, status : ndarray
        By subject; an event lies in (after, exit].
    markers : list of tuple
        For each marker, the subject, the time and the value of each measurement.
    """

    after: Array
    exit: Array
    status: Array
    markers: list[tuple[Array, Array, Array]]


class Simulator:
    """The same subjects, with new random effects, events and measurements.

    Subjects keep their covariates, entry, visits and censoring. One who had an event is censored
    later, and seen again, like the others of their group. A `last_value` stays as it was last seen.

    A draw of the random effects is v = (1, u), in the block of its class, with zeros in the others.
    """

    def __init__(
        self, model: LatentModel, cohort: Cohort, covariates: Covariates, groups: Array
    ) -> None:
        self.model, self.cohort, self.covariates, self.groups = model, cohort, covariates, groups
        self.parameters = model.classes.expand(model.theta)
        self.shares = np.exp(log_class_prior(model.classes, model.theta, np.ones((1, 1))))[:, 0]
        self.subject_parts = [design.subject_part(cohort) for design in model.designs]
        self.measured, self.limits, seen = [], [], []
        for marker in model.markers:
            visits, values, _, beyond = marker.response.read(cohort)
            # Where assays differ in their limits, the narrowest puts all values on one footing.
            low, high = marker.distribution.limits
            self.limits.append(
                (values[beyond < 0].max(initial=low), values[beyond > 0].min(initial=high))
            )
            self.measured.append(np.isin(np.arange(len(cohort.visit_time)), visits))
            when = cohort.visit_subject[visits], cohort.visit_time[visits]
            seen.append((*when, np.clip(values, *self.limits[-1])))
        self.observed = Outcomes(cohort.event_after_time, cohort.exit_time, cohort.status, seen)

    def cohorts(self, count: int, rng: np.random.Generator) -> Iterator[Outcomes]:
        """The outcomes of `count` simulated cohorts."""
        cohort, clock = self.cohort, self._clock()
        width = (len(clock.edges) + self.covariates.counts.max()) * BATCH
        parts = [np.arange(len(cohort))[block] for block in blocks(len(cohort), width)]
        for first in range(0, count, BATCH):
            size = min(BATCH, count - first)
            effects = [self._entrants(own, size, rng) for own in parts]
            times = [
                self._event_times(*each, clock, rng) for each in zip(parts, effects, strict=True)
            ]
            for own, latent in zip(np.vstack(effects).T, np.hstack(times).T, strict=True):
                yield self._follow(own.T, latent, rng)

    def _clock(self) -> Clock:
        own = self.model.structure.clock
        assert own
        if own.discrete:
            return own
        even = np.linspace(own.start, self.model.end, STEPS + 1)[1:-1]
        early = own.start + (even[0] - own.start) * 0.5 ** np.arange(1, HALVINGS)
        return Clock(own.start, np.unique(np.r_[early, even, own.edges]), 1, discrete=False)

    def _population(self, subjects: int, count: int, rng: np.random.Generator) -> Array:
        """Draws of the random effects, by subject, entry and draw."""
        v = rng.standard_normal((subjects, 1, 1 + self.model.structure.n_random, count))
        v[:, :, 0] = 1
        classes = rng.choice(len(self.shares), (subjects, 1, 1, count), p=self.shares)
        return (v * (classes == np.arange(len(self.shares))[:, None, None])).reshape(
            subjects, -1, count
        )

    def _increments(
        self,
        positions: Array,
        span: tuple[Array, Array],
        effects: Array,
        order: int,
        clock: Clock | None = None,
    ) -> Iterator[tuple[Rows, Array]]:
        """For each cause, its rows over a span and their cumulative hazard under each draw."""
        structure = self.model.structure
        for rows in hazard_rows(
            structure, self.covariates, positions, *span, 0 * positions, order, clock
        ):
            loadings = np.hstack([rows.loadings(structure, own) for own in self.parameters])
            yield (
                rows,
                np.exp(np.minimum(rows.apply(loadings, effects), 100)) * rows.response[:, 1:],
            )

    def _entrants(self, positions: Array, count: int, rng: np.random.Generator) -> Array:
        """Draws of the random effects of subjects who were event-free at their entry."""
        entry, start = self.cohort.entry_time[positions], self.model.start
        if (entry <= start).all():
            return self._population(len(positions), count, rng)
        pool = self._population(len(positions), CANDIDATES, rng)
        spent = self._increments(positions, (0 * entry + start, entry), pool, 3)
        chances = softmax(-sum(rows.total(own) for rows, own in spent), axis=1)
        picks = np.array([rng.choice(CANDIDATES, count, p=own) for own in chances])
        return np.take_along_axis(pool, picks[:, None], axis=2)

    def _event_times(
        self, positions: Array, effects: Array, clock: Clock, rng: np.random.Generator
    ) -> Array:
        """When each cause alone would strike, by cause, subject and draw."""
        entry, count = self.cohort.entry_time[positions], effects.shape[2]
        times = np.full((len(self.model.causes), len(positions), count), np.inf)
        found = self._increments(positions, (entry, 0 * entry + self.model.end), effects, 1, clock)
        for own, (rows, increments) in zip(times, found, strict=True):
            # Each subject's rows are their steps, and time is first counted in those.
            step = np.arange(len(rows.owner)) - rows.first[rows.owner]
            table = np.zeros((len(positions), count, step.max(initial=0) + 1))
            table[rows.owner, :, step] = np.minimum(increments, 1e3)
            edges = np.arange(table.shape[2] + 1.0)
            place = sample_event_times(edges, table.reshape(own.size, -1), rng).reshape(own.shape)
            struck = np.nonzero(np.isfinite(place))
            whole, part = np.divmod(place[struck], 1)
            row = rows.first[struck[0]] + whole.astype(np.intp)
            own[struck] = (
                rows.time[row] + (not clock.discrete) * (part - 0.5) * rows.response[row, 1]
            )
        return times

    def _follow(self, effects: Array, latent: Array, rng: np.random.Generator) -> Outcomes:
        """What is seen of subjects, given their random effects and their time of each cause."""
        cohort = self.cohort
        censoring = other_exits(cohort, cohort.entry_time, cohort.status > 0, self.groups, rng)[0]
        onset = latent.min(axis=1)
        status = np.where(onset <= censoring, latent.argmin(axis=1) + 1, 0)
        after = exit = last = np.minimum(onset, censoring)
        until = censoring if cohort.has_intervals else exit
        subject, time, row = visits_until(cohort, until, rng)
        if cohort.has_intervals:
            after, exit, last = self._found(exit, status, censoring, (subject, time), rng)
        markers, seen = [], time <= last[subject]
        for m, measured in enumerate(self.measured):
            own = seen & measured[row]
            when = subject[own], time[own]
            markers.append((*when, self._measure(m, effects, *when, rng)))
        return Outcomes(after, exit, status, markers)

    def _found(
        self,
        onset: Array,
        status: Array,
        censoring: Array,
        visits: tuple[Array, Array],
        rng: np.random.Generator,
    ) -> tuple[Array, Array, Array]:
        """The ends of each event's interval, and the time to which the markers are measured.

        Subjects are examined at entry, at visits, at censoring and at the ends of their real
        interval. Each cause has its real share of intervals, and of measurements at their end.
        """
        cohort, everyone = self.cohort, np.arange(len(self.cohort))
        real = cohort.event_after_time < cohort.exit_time
        subject = np.r_[visits[0], np.tile(everyone[real], 2)]
        time = np.r_[visits[1], cohort.event_after_time[real], cohort.exit_time[real]]
        after, exit, later = cohort.entry_time.copy(), censoring.copy(), time >= onset[subject]
        np.maximum.at(after, subject[~later], time[~later])
        np.minimum.at(exit, subject[later], time[later])
        size = len(cohort.causes) + 1
        counts = np.maximum(np.bincount(cohort.status, minlength=size), 1)
        hidden = rng.random(len(cohort)) < (np.bincount(cohort.status, real, size) / counts)[status]
        after, exit = np.where(hidden, after, onset), np.where(hidden, exit, onset)
        inside = cohort.visit_time > cohort.event_after_time[cohort.visit_subject]
        share = len(np.unique(cohort.visit_subject[inside])) / real.sum()
        return after, exit, np.where(rng.random(len(cohort)) < share, exit, after)

    def _measure(
        self, marker: int, effects: Array, subject: Array, time: Array, rng: np.random.Generator
    ) -> Array:
        model, values = self.model, np.empty(len(time))
        columns = model.designs[marker].time_part(time) * self.subject_parts[marker][subject]
        by_class = np.split(effects[subject], len(self.parameters), axis=1)
        for parameters, v in zip(self.parameters, by_class, strict=True):
            structure, own = model.structure, v[:, 0] == 1
            coefficients = v[own] @ path_coefficients(structure, parameters, marker).T
            values[own] = model.markers[marker].distribution.draw(
                np.vecdot(columns[own], coefficients),
                structure.marker_parameters(parameters, marker),
                rng,
            )
        return np.clip(values, *self.limits[marker])
