"""The censoring tree: grown on the KG statistic, pruned by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jointsurv.effect.splitting import kg_statistics
from jointsurv.numerics import Array

FOLDS = 5
DEEPEST = 4
SMALLEST_LEAF, SMALLEST_SHARE = 30, 0.05
# With no true difference KG² has mean 1.83, and exceeds 4 in about one sample in ten.
WORTH_GROWING, PRICE_OF_SPLIT = 4.0, 3.0


@dataclass(frozen=True, eq=False)
class Split:
    """A node that sends bins up to `cut` of one variable to the left. A leaf is None."""

    variable: int
    cut: int
    statistic: float
    left: "Split | None"
    right: "Split | None"
    held_out: float = 0.0


class TreeData:
    """Censoring times and binned variables, with a column of `bins` for each subject."""

    def __init__(
        self,
        bins: Array,
        entry: Array,
        exit: Array,
        censored: Array,
        weights: Array,
        lineage: Array,
    ) -> None:
        times = np.unique(exit[censored])
        self.bins, self.exit, self.censored = bins, exit, censored
        self.lo = np.searchsorted(times, entry, "right")
        # An event precedes a censoring at the same time, so is no longer open to it.
        self.hi = np.searchsorted(times, exit, "left") + censored
        _, self.first_copy, self.person = np.unique(lineage, return_index=True, return_inverse=True)
        # On this scale the weights sum to the effective number of people, so that neither
        # sampling weights nor bootstrap copies pass for more evidence than they are.
        of_people = np.bincount(self.person, weights)
        self.weights = weights * of_people.sum() / (of_people @ of_people)

    def statistics(self, bins: Array, members: Array, least: int) -> Array:
        return kg_statistics(bins, self.lo, self.hi, self.censored, self.weights, members, least)

    def grow(self, members: Array, others: Array, least: int, depth: int = 0) -> Split | None:
        """Split `members` greedily, and score each split on the held-out `others` too."""
        if depth == DEEPEST or len(members) < 2 * least:
            return None
        # Rounding makes the choice between equally good cuts independent of the rows' order.
        statistics = self.statistics(self.bins, members, least).round(8)
        variable, cut = map(int, np.unravel_index(statistics.argmax(), statistics.shape))
        if statistics[variable, cut] < WORTH_GROWING:
            return None
        right = self.bins[variable] > cut
        held_out = self.statistics(right[None].view(np.int8), others, 1)[0, 0] if len(others) else 0
        branches = [
            self.grow(members[side[members]], others[side[others]], least, depth + 1)
            for side in (~right, right)
        ]
        return Split(variable, cut, statistics[variable, cut], branches[0], branches[1], held_out)


def splits(tree: Split | None) -> Iterator[Split]:
    """Every split of a tree."""
    if tree is not None:
        yield tree
        yield from splits(tree.left)
        yield from splits(tree.right)


def prune(tree: Split | None, cost: float) -> tuple[Split | None, float]:
    """The subtree with the largest Σ(KG² - cost) over its splits, and that sum."""
    if tree is None:
        return None, 0.0
    (left, left_gain), (right, right_gain) = prune(tree.left, cost), prune(tree.right, cost)
    gain = tree.statistic - cost + left_gain + right_gain
    if gain <= 0:
        return None, 0.0
    return Split(tree.variable, tree.cut, tree.statistic, left, right, tree.held_out), gain


def _costs(tree: Split | None) -> list[float]:
    """A cost typical of each tree in LeBlanc and Crowley's nested sequence, largest tree first."""
    limits = [WORTH_GROWING]
    while tree is not None:
        weakest = min(np.mean([below.statistic for below in splits(top)]) for top in splits(tree))
        limits.append(float(weakest))
        tree = prune(tree, limits[-1] * (1 + 1e-9))[0]
    return np.sqrt(np.multiply(limits[:-1], limits[1:])).tolist()


def assign_folds(data: TreeData, seed: int) -> Array:
    """Deal people to folds in an order set by their data, so that ids and row order do not count.

    Bootstrap copies of one person share a fold.
    """
    first, keys = data.first_copy, (*data.bins, data.weights, data.lo, data.censored, data.exit)
    order = np.lexsort([key[first] for key in keys])
    hands = np.tile(np.arange(FOLDS), (len(first) // FOLDS + 1, 1))
    folds = np.empty(len(first), dtype=np.intp)
    folds[order] = np.random.default_rng(seed).permuted(hands, axis=1).ravel()[: len(first)]
    return folds[data.person]


def censoring_tree(data: TreeData, folds: Array) -> Split | None:
    """The subtree whose splits, regrown without each fold, best hold up on that fold."""
    everyone = np.arange(len(folds))
    least = max(SMALLEST_LEAF, int(SMALLEST_SHARE * len(folds)))
    tree = data.grow(everyone, everyone[:0], least)
    if tree is None:
        return None
    costs = _costs(tree)[::-1]
    scores = np.zeros(len(costs))
    for fold in range(FOLDS):
        regrown = data.grow(
            everyone[folds != fold], everyone[folds == fold], least - least // FOLDS
        )
        for place, cost in enumerate(costs):
            kept = splits(prune(regrown, cost)[0])
            scores[place] += sum(split.held_out - PRICE_OF_SPLIT for split in kept)
    return prune(tree, costs[scores.round(8).argmax()])[0] if scores.max() > 0 else None
