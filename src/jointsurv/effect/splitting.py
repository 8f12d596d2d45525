"""The KG statistic of Fleming, Harrington and O'Sullivan, for every cut of a node."""

import numpy as np

from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled


@compiled(fastmath=True)
def kg_statistics(
    bins: Array, lo: Array, hi: Array, censored: Array, weights: Array, members: Array, least: int
) -> Array:
    """The squared KG⁰ statistic that compares censoring in bins ≤ cut with that in the rest.

    Parameters
    ----------
    bins : ndarray
        Variable by subject.
    lo, hi, censored, weights : ndarray
        A subject can be censored at the times numbered lo to hi - 1, and if so is at the last.
    members : ndarray
        The subjects in the node.
    least : int
        A cut that leaves fewer on either side scores zero.

    Returns
    -------
    ndarray
        Variable by cut.
    """
    n_bins, end = 1, 0
    for i in members:
        end = max(end, hi[i])
        for variable in range(len(bins)):
            n_bins = max(n_bins, bins[variable, i] + 1)
    # Number afresh the times at which someone in this node is censored.
    rank = np.zeros(end + 1, np.int64)
    for i in members:
        if censored[i]:
            rank[hi[i]] = 1
    for k in range(end):
        rank[k + 1] += rank[k]
    n_times = rank[end]

    statistics = np.zeros((len(bins), n_bins))
    at_risk, leaving = np.empty((n_times + 1, n_bins)), np.empty((n_times + 1, n_bins))
    tied = np.zeros(n_times + 1)
    for variable in range(len(bins)):
        at_risk[:], leaving[:], tied[:] = 0.0, 0.0, 0.0
        size = np.zeros(n_bins, np.int64)
        for i in members:
            place, last = bins[variable, i], rank[hi[i]]
            size[place] += 1
            at_risk[rank[min(lo[i], end)], place] += weights[i]
            at_risk[last, place] -= weights[i]
            if censored[i]:
                leaving[last - 1, place] += weights[i]
                tied[last - 1] += 1
        top = n_bins
        while top > 1 and size[top - 1] == 0:
            top -= 1
        largest, variance = _supremum(at_risk, leaving, tied, top)
        left = 0
        for cut in range(top - 1):
            left += size[cut]
            if size[cut] and min(left, len(members) - left) >= least and variance[cut] > 0:
                statistics[variable, cut] = largest[cut] ** 2 / variance[cut]
    return statistics


@compiled(fastmath=True)
def _supremum(changes: Array, leaving: Array, tied: Array, n_bins: int) -> tuple[Array, Array]:
    """For each cut, the largest absolute value that KG's numerator reaches, and its variance."""
    running, largest, variance = np.zeros(n_bins), np.zeros(n_bins), np.zeros(n_bins)
    left, left_leaving, uncensored = np.zeros(n_bins), np.zeros(n_bins), 1.0
    for k in range(len(tied) - 1):
        change, lost = 0.0, 0.0
        for cut in range(n_bins):
            change += changes[k, cut]
            lost += leaving[k, cut]
            left[cut] += change
            left_leaving[cut] = lost
        total = left[n_bins - 1]
        hazard = min(lost / total, 1.0)
        # (Y - d)/(Y - 1), with one subject's weight in place of 1.
        ties = 1.0 if tied[k] == 1 else (1 - hazard) / (1 - hazard / tied[k])
        for cut in range(n_bins - 1):
            product = left[cut] * (total - left[cut])
            both = product > 1e-9 * total * total
            excess = left_leaving[cut] - left[cut] * hazard
            running[cut] += excess * np.sqrt(uncensored * total / product) if both else 0.0
            variance[cut] += uncensored * ties * hazard if both else 0.0
            largest[cut] = max(largest[cut], abs(running[cut]))
        uncensored *= 1 - hazard
    return largest, variance
