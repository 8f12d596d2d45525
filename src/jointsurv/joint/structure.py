"""A joint model's parameters, and its data laid out as rows for the kernels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.joint.baselines import Baseline, Clock
from jointsurv.joint.markers import MarkerForms
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class Subjects:
    """What the likelihood reads of each subject, apart from their follow-up."""

    parts: Array  # each marker column's function of the subject
    adjusters: Array  # standardised
    visits: Array
    grams: Array

    def __len__(self) -> int:
        return len(self.parts)

    def take(self, rows: Array) -> "Subjects":
        return Subjects(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Rows:
    """A hazard at some times of each subject; every array but `first` ends in the row's axis.

    Attributes
    ----------
    first, owner : ndarray
        Each subject's first row, with one more for the end, and each row's subject.
    columns : ndarray
        The parameter behind each of `Structure.component`.
    linear : ndarray
        The baseline's multipliers and the adjusters.
    forms : ndarray
        By association, the standardised marker as a linear form in Θv.
    """

    first: Array
    owner: Array
    time: Array
    cause: Array
    log_weight: Array
    columns: Array
    linear: Array
    forms: Array


@dataclass(frozen=True, eq=False)
class Structure:
    """The form of a joint model, which with a vector of parameters is the whole model.

    The vector holds the free entries of Θ, log σ, each cause's associations and adjusters, and
    last each cause's baseline. Associations and adjusters are standardised by `centre` and `scale`.
    """

    marker: MarkerForms
    associations: tuple[str, ...]
    baselines: tuple[Baseline, ...]
    clock: Clock
    centre: Array
    scale: Array

    @property
    def log_sigma(self) -> int:
        """The place of log σ, which is also the number of parameters in Θ."""
        return len(self.marker.entries[0])

    @cached_property
    def effects(self) -> Array:
        """The place of each cause's associations and adjusters, a row for each cause."""
        shape = len(self.baselines), len(self.scale)
        return self.log_sigma + 1 + np.arange(shape[0] * shape[1]).reshape(shape)

    @cached_property
    def baseline_first(self) -> Array:
        """The place of each cause's first baseline parameter, and the number of all parameters."""
        sizes = [baseline.size for baseline in self.baselines]
        return self.log_sigma + 1 + self.effects.size + np.cumsum([0, *sizes])

    @property
    def size(self) -> int:
        return int(self.baseline_first[-1])

    @cached_property
    def width(self) -> int:
        return max(baseline.width for baseline in self.baselines)

    @cached_property
    def n_linear(self) -> int:
        return self.width + len(self.scale) - len(self.associations)

    @cached_property
    def component(self) -> Array:
        """Which of v multiplies each term in the derivative of a log hazard.

        The terms are those of `Rows.linear`, then one for each association and each of v, and
        then one for each free entry of Θ.
        """
        each = np.tile(np.arange(1 + self.marker.n_random), len(self.associations))
        return np.r_[np.zeros(self.n_linear, dtype=np.intp), each, self.marker.entries[1]]

    def integrals(self, subjects: Subjects, lower: Array, upper: Array, order: int) -> Rows:
        """The nodes of each subject's cumulative hazards over (lower, upper], in order of time."""
        times, weights, owner, place = self.clock.nodes(lower, upper, order)
        count = len(self.baselines)
        cause = np.tile(np.arange(count), len(owner))
        owner, place = np.repeat(owner, count), np.repeat(place, count)
        if self.clock.discrete:
            has_mass = np.array([np.isin(times, baseline.breaks) for baseline in self.baselines])
            kept = has_mass[cause, place]
            owner, place, cause = owner[kept], place[kept], cause[kept]
        # A panel so narrow that its weight rounds to zero adds nothing.
        log_weight = np.log(np.maximum(weights, 1e-100))[place]
        return self._rows(subjects, owner, times, place, cause, log_weight)

    def events(self, subjects: Subjects, time: Array, status: Array) -> Rows:
        """A row for each subject who had an event."""
        owner = np.flatnonzero(status)
        place = np.arange(len(owner))
        return self._rows(subjects, owner, time[owner], place, status[owner] - 1, 0.0 * place)

    def _rows(
        self,
        subjects: Subjects,
        owner: Array,
        times: Array,
        place: Array,
        cause: Array,
        log_weight: Array,
    ) -> Rows:
        count, width, size = len(self.associations), self.width, 1 + self.marker.n_random
        multipliers = np.zeros((width, len(self.baselines), len(times)))
        places = np.empty(multipliers.shape, dtype=np.intp)
        for k, baseline in enumerate(self.baselines):
            shift, multipliers[: baseline.width, k] = baseline(times)
            steps = np.minimum(np.arange(width), baseline.width - 1)[:, None]
            places[:, k] = self.baseline_first[k] + shift + steps
        flat = cause * len(times) + place
        columns = np.empty((len(self.component), len(owner)), dtype=np.intp)
        columns[:width] = places.reshape(width, -1).take(flat, axis=1)
        of_cause = np.hstack([self.effects[:, count:], self.effects[:, :count].repeat(size, 1)])
        columns[width : -self.log_sigma] = of_cause.T.take(cause, axis=1)
        columns[-self.log_sigma :] = np.arange(self.log_sigma)[:, None]
        linear = np.empty((self.n_linear, len(owner)))
        linear[:width] = multipliers.reshape(width, -1).take(flat, axis=1)
        linear[width:] = subjects.adjusters.T.take(owner, axis=1)

        parts, transform = subjects.parts.T.take(owner, axis=1), self.marker.transform
        forms = np.empty((count, transform.shape[1], len(owner)))
        for a, association in enumerate(self.associations):
            of_time = self.marker.time_part(association, times).T.take(place, axis=1)
            np.matmul(transform.T / self.scale[a], of_time * parts, out=forms[a])
            forms[a, 0] -= self.centre[a] / self.scale[a]
        first = np.searchsorted(owner, np.arange(len(subjects) + 1))
        return Rows(first, owner, times[place], cause, log_weight, columns, linear, forms)

    def log_hazard(self, rows: Rows, parameters: Array) -> tuple[Array, Array]:
        """Each row's log hazard as a linear form in v, and the terms of its derivative."""
        linear, size = self.n_linear, 1 + self.marker.n_random
        matrix = self.marker.matrix(parameters)
        values = np.empty(rows.columns.shape)
        values[:linear] = rows.linear
        form = np.zeros(rows.forms.shape[1:])
        for a, own in enumerate(rows.forms):
            np.matmul(matrix.T, own, out=values[linear + a * size : linear + (a + 1) * size])
            form += own * parameters[self.effects[:, a]].take(rows.cause)
        values[-self.log_sigma :] = form[self.marker.entries[0]]
        eta = matrix.T @ form
        eta[0] += rows.log_weight
        eta[0] += np.einsum("fg,fg->g", parameters.take(rows.columns[:linear]), rows.linear)
        return eta, values
