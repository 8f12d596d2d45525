"""How many nodes each axis gets: a ladder of ever finer rules, shaped by the posteriors."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.latent.posterior import Laplace, Nodes
from jointsurv.numerics import Array
from jointsurv.numerics.quadrature import gauss_hermite

MOST_NODES, MOST_ON_AN_AXIS = 40_000, 80
TIME_ORDERS = (3, 4, 6, 9, 14)
# An axis gets fineness·(its skewness measure)^POWER nodes. That gave the axes of binary, censored,
# t and count markers, and of hazards, errors of about one size on the liver cohort.
POWER = 0.22
FIRST_FINENESS, FIRST_NODES = 10.0, 64
# From one rule to the next, the most that the fineness and the number of nodes grow.
FINER, MORE_NODES = 1.6, 5.0
# So few nodes cost next to nothing, and no rule after the first has fewer.
FREE = (8, 3)
# An axis with less than this share of its curvature from rows gets no nodes under the first rule.
GAUSSIAN = 1e-3


@dataclass(frozen=True)
class Rule:
    """The fineness of the quadrature: nodes on each leading axis, and on each panel of time."""

    counts: tuple[int, ...]
    order: int = TIME_ORDERS[0]

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    @cached_property
    def nodes(self) -> Nodes:
        points, weights = gauss_hermite(*self.counts or (1,))
        return Nodes(points[:, : len(self.counts)], np.log(weights))


def departures(laplace: Laplace) -> Array:
    """How far each subject's posterior is from normal along each axis, by two measures.

    The first is the share of the curvature that is not Gaussian. The second weights each row's
    part in that by the variance of its linear predictor, and is of the order of a squared skewness.
    """
    axes, shares = laplace.turned()
    skewness = np.zeros_like(shares)
    for rows, loadings, weights in zip(
        laplace.block.tables, laplace.loadings, laplace.weights, strict=True
    ):
        squares = rows.apply(loadings[:, 1:], axes) ** 2
        skewness += rows.sum_products(weights * squares.sum(axis=1, keepdims=True), squares)[:, 0]
    return np.stack([shares, skewness], axis=1)


@dataclass(eq=False)
class Ladder:
    """Rules for one fit, each finer than the last."""

    level: int = -1
    fineness: float = FIRST_FINENESS / FINER
    rule: Rule = Rule(())

    def climb(self, shares: Array, skewness: Array) -> Rule | None:
        """The next rule, given the cohort's mean `departures`; None if it would be too large."""
        self.level += 1
        if self.level == len(TIME_ORDERS):
            return None
        active = max(int((shares > GAUSSIAN / 4**self.level).sum()), int(shares[0] > 0))
        least = np.where((shares[:active] > 0.2) | (np.arange(active) == 0), 3, 2)
        before = np.array([*self.rule.counts, *[1] * active][:active], dtype=int)
        if self.level:
            # Unless all that matter are refined, a rule could agree with the last and be wrong.
            least = np.maximum(least, before + (skewness[:active] > 0.05))
        if self.level and active <= len(FREE):
            least = np.maximum(least, FREE[:active])
        most = FIRST_NODES if self.level == 0 else MORE_NODES * max(self.rule.size, FIRST_NODES)
        for self.fineness in self.fineness * FINER * 0.95 ** np.arange(40):  # noqa: B020
            wanted = np.minimum(self.fineness * skewness[:active] ** POWER, MOST_ON_AN_AXIS)
            counts = np.maximum(np.round(wanted).astype(int), least)
            if counts.prod() <= most or (counts == least).all():
                break
        self.rule = Rule(tuple(counts.tolist()), TIME_ORDERS[self.level])
        return self.rule if self.rule.size <= MOST_NODES else None
