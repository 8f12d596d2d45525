"""The products of `kernels` under changing slopes, in linear time where the risks factor.

The matrix exp(slopes[k]′cⱼ) is often a short sum of products of a row's factor and a set's, each
of which the steady kernels can take. That is so when the slopes change in a few steps, and when
all but one of the features with changing slopes take a few values: a last, continuous one is cut
into bins, in each of which the exponential's series reaches rounding error in 18 terms.
"""

from collections.abc import Iterator

import numpy as np

from jointsurv.numerics import Array
from jointsurv.survival import kernels

# Below this many pairs of a row and a set, tiles are quicker than any search for factors.
FEW_PAIRS = 500_000
# What a row or a set costs a steady kernel, in such pairs.
STEADY_COST = 12
FEW_VALUES = 16
SERIES_TERMS = 18

Factors = Iterator[tuple[Array, Array, Array]]  # some rows, their factors, and the sets'


def changing_moments(features: Array, weight: Array, lo: Array, hi: Array, slopes: Array) -> Array:
    """The result of `kernels.tiled_moments`."""
    factors = _factors(features, lo, hi, slopes)
    if factors is None:
        return kernels.tiled_moments(features, weight, lo, hi, slopes)
    total = np.zeros(())
    for rows, of_rows, of_sets in factors:
        own = features[rows], weight[rows] * of_rows, lo[rows], hi[rows]
        total = total + kernels.steady_moments(*own, *slopes.shape) * of_sets[:, None]
    return total


def changing_totals(
    features: Array, weight: Array, lo: Array, hi: Array, slopes: Array, forms: Array
) -> Array:
    """The result of `kernels.tiled_totals`."""
    factors = _factors(features, lo, hi, slopes)
    if factors is None:
        return kernels.tiled_totals(features, weight, lo, hi, slopes, forms)
    totals = np.zeros((len(lo), forms.shape[1] // features.shape[1]))
    for rows, of_rows, of_sets in factors:
        own = features[rows], weight[rows] * of_rows, lo[rows], hi[rows]
        totals[rows] += kernels.steady_totals(*own, forms * of_sets[:, None])
    return totals


def _factors(features: Array, lo: Array, hi: Array, slopes: Array) -> Factors | None:
    """The cheapest way to factor the risks, or None if tiles are cheaper still."""
    pairs, features = (hi - lo).sum(), features[:, : slopes.shape[1]]
    if pairs < FEW_PAIRS:
        return None
    budget, row_cost = pairs / STEADY_COST, len(lo) * (4 if lo.any() else 1)
    changing = 1 + np.flatnonzero(np.ptp(slopes[:, 1:], axis=0))
    many = [a for a in changing if len(np.unique(features[:: 1 + len(lo) // 500, a])) > FEW_VALUES]
    begins = np.r_[0, 1 + np.flatnonzero(np.diff(slopes[:, changing], axis=0).any(axis=1))]
    stepwise = len(begins) * (row_cost + len(slopes))
    # Apart, the two factors could overflow where their product would not.
    if (len(many) > 1 and stepwise > budget) or not (
        np.abs(slopes).max(axis=0) @ np.abs(features).max(axis=0) < 100
    ):
        return None
    if len(many) < 2:
        middle = (slopes.max(axis=0) + slopes.min(axis=0)) / 2
        centres = np.zeros(features.shape)
        centres[:, changing] = features[:, changing]
        for a in many:
            width = 2 / np.abs(slopes[:, a] - middle[a]).max()
            centres[:, a] = np.round(features[:, a] / width) * width
        order = np.lexsort(centres.T)
        edges = 1 + np.flatnonzero(np.diff(centres[order], axis=0).any(axis=1))
        cost = (SERIES_TERMS if many else 1) * (row_cost + (len(edges) + 1) * len(slopes))
        if cost < min(budget, stepwise):
            return _by_cell(features, slopes, middle, centres, np.split(order, edges), many)
    return _by_step(features, lo, hi, slopes, begins) if stepwise <= budget else None


def _by_step(features: Array, lo: Array, hi: Array, slopes: Array, begins: Array) -> Factors:
    for begin, end in zip(begins, np.r_[begins[1:], len(slopes)], strict=True):
        rows, of_sets = np.flatnonzero((lo < end) & (hi > begin)), np.zeros(len(slopes))
        of_sets[begin:end] = np.exp(slopes[begin:end, 0])
        yield rows, np.exp(features[rows, 1:] @ slopes[begin, 1:]), of_sets


def _by_cell(
    features: Array, slopes: Array, middle: Array, centres: Array, cells: list[Array], many: list
) -> Factors:
    change = slopes - middle
    for rows in cells:
        centre = centres[rows[0]]
        of_rows, of_sets = np.exp(features[rows] @ middle), np.exp(change @ centre + change[:, 0])
        yield rows, of_rows, of_sets
        for a in many:
            # Scaled so that neither factor's powers depend on the feature's unit.
            reach = np.abs(change[:, a]).max()
            distance, rate = (features[rows, a] - centre[a]) * reach, change[:, a] / reach
            for power in range(1, SERIES_TERMS):
                of_rows, of_sets = of_rows * distance / power, of_sets * rate
                yield rows, of_rows, of_sets
