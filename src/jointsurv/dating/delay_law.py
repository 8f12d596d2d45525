"""The law of the delay inside a window: its basis, its nodes, and a posterior on them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jointsurv.dating.histories import Histories
from jointsurv.numerics import Array
from jointsurv.numerics.quadrature import gauss_legendre
from jointsurv.numerics.splines import SplineBasis

KNOT_SHARES = np.array([0, 0.15, 0.35, 0.6, 1])
EDGE_YEARS = 0.25
RARE_YEARS = 20
COLUMNS = len(KNOT_SHARES) + 1


def place(people: Histories, share: Array) -> Array:
    """Delays at shares of each window, crowded towards the short ones, where counts say most."""
    return people.lower + (people.upper - people.lower) * share**2


def nodes(people: Histories, count: int) -> tuple[Array, Array]:
    """Gauss–Legendre delays, a row for each node, and their weights, which sum to one."""
    share, weights = gauss_legendre(count)
    return place(people, share[:, None]), (2 * share * weights)[:, None]


def log_base(delay: Array) -> Array:
    """The log density that the basis tilts: nearly level, until few would have lived untreated.

    Without it, a small cohort whose windows open in 1980 keeps some belief in delays of 40 years.
    """
    return -((delay / RARE_YEARS) ** 4)


@dataclass(frozen=True, eq=False)
class Cells:
    """A law of each person's delay, from the probability of each of their nodes.

    The weights of a Gauss rule, laid end to end, tile the window with a cell around each node.
    """

    people: Histories
    mass: Array

    def mean(self) -> Array:
        return (self.mass * nodes(self.people, len(self.mass))[0]).sum(axis=0)

    def quantile(self, p: Array | float) -> Array:
        """Each person's delay at probability `p`."""
        below, shares = (
            np.cumsum(self.mass, axis=0),
            np.cumsum([0, *gauss_legendre(len(self.mass))[1]]),
        )
        cell, person = (
            np.minimum((below < p).sum(axis=0), len(below) - 1),
            np.arange(below.shape[1]),
        )
        unused = (below[cell, person] - p) / np.maximum(self.mass[cell, person], 1e-300)
        return place(self.people, shares[cell + 1] - np.clip(unused, 0, 1) * np.diff(shares)[cell])


@dataclass(frozen=True, eq=False)
class DelayBasis:
    """A natural spline in the delay, and the log distance to each end of the window.

    `whitening` makes the columns uncorrelated with variance one under a uniform delay, so that
    one prior suits every coefficient.
    """

    spline: SplineBasis
    whitening: Array

    @classmethod
    def of(cls, people: Histories, count: int) -> Self:
        """The basis for these windows."""
        if len(people) == 0:
            return cls(SplineBasis(KNOT_SHARES, natural=True), np.eye(COLUMNS))
        reach = np.quantile(people.upper, 0.9, weights=people.weights, method="inverted_cdf")
        raw = cls(SplineBasis(KNOT_SHARES * reach, natural=True), np.eye(COLUMNS))
        delay, weights = nodes(people, count)
        columns = raw(people, delay)
        columns -= (columns * weights).sum(axis=1, keepdims=True)
        columns *= np.sqrt(weights * people.weights / people.weights.sum())
        flat = columns.reshape(COLUMNS, -1)
        variance, axes = np.linalg.eigh(flat @ flat.T)
        variance = np.maximum(variance, 1e-9 * variance.max())
        return replace(raw, whitening=axes / np.sqrt(variance) @ axes.T)

    def __call__(self, people: Histories, delay: Array) -> Array:
        """The columns at `delay`, on a new first axis."""
        # The spline's columns sum to one, and a density does not notice a constant.
        curve = np.moveaxis(self.spline(delay), -1, 0)[1:]
        edges = np.log(np.array([people.upper - delay, delay - people.lower]) + EDGE_YEARS)
        return np.tensordot(self.whitening, np.concatenate([curve, edges]), 1)
