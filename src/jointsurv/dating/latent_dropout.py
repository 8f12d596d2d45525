"""The start of treatment, which may tell more of a person's slope than their counts do.

Treatment follows count j ≥ 2 with probability Φ{α₀(s + 2) + α₁ + α₂yⱼ + α₃y₁ + α₄log(tⱼ + ¼)},
with roots y measured from 20. The last three terms keep a rule that reads the counts or the
calendar from being taken for one that reads the slope.

The log probability of a person's exit is smooth and concave in s. It is replaced by the parabola
through three Gauss–Hermite nodes of the slope's posterior, which keeps the slope normal. The cubic
left over averages to zero under a normal law, and a bound on α₀ keeps it small.
"""

from typing import NamedTuple

import numpy as np

from jointsurv.dating.histories import Histories
from jointsurv.numerics import Array
from jointsurv.numerics.normal import log_cdf_and_slope

# Set points and exits are described for a typical person, with this slope and root count.
REFERENCE_SLOPE, REFERENCE_ROOT = -2.0, 20.0
STRONGEST = 1.0


def bounded(free: float) -> tuple[float, float]:
    """α₀ from the parameter that is optimised, and its derivative."""
    share = np.tanh(free / STRONGEST)
    return STRONGEST * share, 1 - share**2


class Parabola(NamedTuple):
    """constant + linear·s - curvature·s² / 2, for each person."""

    constant: Array
    linear: Array
    curvature: Array


class ExitHazard:
    """The exits of some people, whose slopes have about this posterior `centre` and `sd`.

    What followed a censored person's last count is unknown, and does not enter.
    """

    def __init__(self, people: Histories, centre: Array, sd: Array) -> None:
        self.centre, self.step = centre, np.sqrt(3) * sd
        person = people.person
        rank = np.arange(len(person)) - people.first[person]
        is_last = rank == people.counts[person] - 1
        rows = np.flatnonzero((rank > 0) & (~is_last | people.treated[person]))
        self.owner, sign = person[rows], np.where(is_last[rows], 1.0, -1.0)
        roots = people.root[np.array([rows, people.first[self.owner]])] - REFERENCE_ROOT
        columns = [np.ones(len(rows)), *roots, np.log(people.time[rows] + 0.25)]
        self.columns = sign * np.array(columns)
        slopes = centre + self.step * np.array([[-1], [0], [1]]) - REFERENCE_SLOPE
        self.slopes = sign * slopes[:, self.owner]
        self.first = np.flatnonzero(np.diff(self.owner, prepend=-1))
        self._last: tuple[bytes, Array, Array] | None = None

    def _by_person(self, rows: Array) -> Array:
        sums = np.zeros((len(rows), len(self.centre)))
        sums[:, self.owner[self.first]] = np.add.reduceat(rows, self.first, axis=1)
        return sums

    def _decisions(self, alpha: Array) -> tuple[Array, Array]:
        """At each node, each person's log probability, and each decision's slope in its probit."""
        if self._last is None or self._last[0] != alpha.tobytes():
            z = bounded(alpha[0])[0] * self.slopes + alpha[1:] @ self.columns
            log_chance, rate = log_cdf_and_slope(z)
            self._last = alpha.tobytes(), self._by_person(log_chance), rate
        return self._last[1:]

    def parabola(self, alpha: Array) -> Parabola:
        """The log probability of each person's exit, as a function of their slope."""
        (low, middle, high), centre = self._decisions(alpha)[0], self.centre
        rate, curvature = (high - low) / (2 * self.step), (2 * middle - low - high) / self.step**2
        constant = middle - centre * (rate + curvature * centre / 2)
        return Parabola(constant, rate + curvature * centre, curvature)

    def scores(self, alpha: Array, slope: Array, square: Array) -> Array:
        """The derivatives in `alpha`, given the posterior means of s and s²."""
        first = (slope - self.centre) / self.step
        second = (square - self.centre * (2 * slope - self.centre)) / self.step**2
        shares = np.array([(second - first) / 2, 1 - second, (second + first) / 2])
        rate = self._decisions(alpha)[1] * shares.take(self.owner, axis=1)
        of_slope = bounded(alpha[0])[1] * (rate * self.slopes).sum(axis=0)
        return self._by_person(np.vstack([of_slope, rate.sum(axis=0) * self.columns]))
