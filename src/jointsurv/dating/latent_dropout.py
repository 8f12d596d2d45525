"""The start of treatment, which may tell more of a person's slope than their counts do.

Treatment follows count j ≥ 2 with probability Φ{α₀(s + 2) + α₁ + α₂yⱼ + α₃y₁ + α₄log(tⱼ + ¼)},
with roots y measured from 20. The last three terms keep a rule that reads the counts or the
calendar from being taken for one that reads the slope.

The log probability of a person's exit is smooth and concave in s, and is computed at Gauss–Hermite
nodes of the slope's posterior. A parabola takes nearly all of it, and keeps the slope normal. The
factor that is left is near one, since α₀ is bounded. It is replaced by the polynomial through its
values at the nodes, whose mean under a normal law is known.
"""

from typing import NamedTuple

import numpy as np

from jointsurv.dating.histories import Histories
from jointsurv.numerics import Array
from jointsurv.numerics.normal import log_cdf_and_slope, normal_moments
from jointsurv.numerics.quadrature import gauss_hermite

# Set points and exits are described for a typical person, with this slope and root count.
REFERENCE_SLOPE, REFERENCE_ROOT = -2.0, 20.0
STRONGEST = 1.0
# Far outside its nodes a polynomial may turn negative. Only a very unlikely delay reaches there.
LEAST_FACTOR = 1e-3


def bounded(free: float) -> tuple[float, float]:
    """α₀ from the parameter that is optimised, and its derivative."""
    share = np.tanh(free / STRONGEST)
    return STRONGEST * share, 1 - share**2


class Parabola(NamedTuple):
    """constant + linear·s - curvature·s² / 2, for each person."""

    constant: Array
    linear: Array
    curvature: Array


class Remainder(NamedTuple):
    """What the parabola leaves, at each node of the delay.

    `factor` multiplies the likelihood, and `slope` and `variance` are the slope's with it included.
    `moments` are those of the standardised slope without it, each divided by `factor`.
    """

    factor: Array
    slope: Array
    variance: Array
    moments: Array


class ExitHazard:
    """The exits of some people, given roughly the posterior mean and SD of their `slopes`.

    What followed a censored person's last count is unknown, and does not enter. With three `nodes`
    the parabola passes through them all, and there is no remainder.
    """

    def __init__(self, people: Histories, slopes: Array, nodes: int) -> None:
        centre, sd = slopes
        self.centre, self.sd, self.has_remainder = centre, sd, nodes > 3
        points, weights = gauss_hermite(nodes)
        powers = points ** np.arange(nodes)
        self.to_polynomial, self.quadratic = np.linalg.inv(powers), powers[:, :3]
        weighted = self.quadratic.T * weights
        self.to_parabola = np.linalg.solve(weighted @ self.quadratic, weighted)

        person = people.person
        rank = np.arange(len(person)) - people.first[person]
        is_last = rank == people.counts[person] - 1
        rows = np.flatnonzero((rank > 0) & (~is_last | people.treated[person]))
        self.owner, sign = person[rows], np.where(is_last[rows], 1.0, -1.0)
        roots = people.root[np.array([rows, people.first[self.owner]])] - REFERENCE_ROOT
        columns = [np.ones(len(rows)), *roots, np.log(people.time[rows] + 0.25)]
        self.columns = sign * np.array(columns)
        self.slopes = sign * (centre + sd * points - REFERENCE_SLOPE)[:, self.owner]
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

    def _left_over(self, alpha: Array) -> Array:
        log_chance = self._decisions(alpha)[0]
        return np.exp(log_chance - self.quadratic @ (self.to_parabola @ log_chance))

    def parabola(self, alpha: Array) -> Parabola:
        """Nearly the log probability of each person's exit, as a function of their slope."""
        (middle, first, second), centre = self.to_parabola @ self._decisions(alpha)[0], self.centre
        rate, curvature = first / self.sd, -2 * second / self.sd**2
        constant = middle - centre * (rate + curvature * centre / 2)
        return Parabola(constant, rate + curvature * centre, curvature)

    def remainder(self, alpha: Array, slope: Array, variance: Array) -> Remainder:
        """The rest, for slopes that with the parabola alone have this mean and variance."""
        polynomial = self.to_polynomial @ self._left_over(alpha)
        size, centre, sd = len(polynomial), self.centre, self.sd
        moments = normal_moments((slope - centre) / sd, variance / sd**2, size + 2)
        factor, first, second = (
            np.einsum("jn,jkn->kn", polynomial, moments[power : power + size]) for power in range(3)
        )
        is_near, factor = factor > LEAST_FACTOR, np.maximum(factor, LEAST_FACTOR)
        first, second = np.where(is_near, (first / factor, second / factor), moments[1:3])
        slope, variance = centre + sd * first, sd**2 * (second - first * first)
        return Remainder(factor, slope, variance, moments[:size] * (is_near / factor))

    def scores(self, alpha: Array, slope: Array, square: Array, moments: Array | None) -> Array:
        """The derivatives in `alpha`, from the posterior means of s, s² and `Remainder.moments`."""
        first = (slope - self.centre) / self.sd
        second = (square - self.centre * (2 * slope - self.centre)) / self.sd**2
        shares = self.to_parabola.T @ np.array([np.ones_like(first), first, second])
        if moments is not None:
            own = self._left_over(alpha) * (self.to_polynomial.T @ moments)
            shares += own - self.to_parabola.T @ (self.quadratic.T @ own)
        rate = self._decisions(alpha)[1] * shares.take(self.owner, axis=1)
        of_slope = bounded(alpha[0])[1] * (rate * self.slopes).sum(axis=0)
        return self._by_person(np.vstack([of_slope, rate.sum(axis=0) * self.columns]))
