"""Weighted counts of those at risk and of those who leave, by group, on one grid of times."""

import numpy as np

from jointsurv.numerics import Array


class Timeline:
    """Follow-up on the grid of all entry and exit times.

    Position k stands for the interval that ends at times[k], within which nobody comes or goes.
    A subject is at risk at positions lo to hi - 1, and leaves at the last of them.
    """

    def __init__(self, entry: Array, exit: Array, group: Array, n_groups: int) -> None:
        self.times, position = np.unique(np.concatenate([entry, exit]), return_inverse=True)
        self.lo, self.hi = np.split(position + 1, 2)
        self.group, self.n_groups = group, n_groups

    def _tally(self, position: Array, weights: Array | None) -> Array:
        cells = self.group * len(self.times) + position
        return np.bincount(cells, weights, self.n_groups * len(self.times)).reshape(
            self.n_groups, -1
        )

    def leaving(self, weights: Array | None = None) -> Array:
        """The weight that leaves at each position, group by position."""
        return self._tally(self.hi - 1, weights)

    def entering(self, weights: Array | None = None) -> Array:
        """The weight that enters at the end of each position."""
        return self._tally(self.lo - 1, weights)

    def at_risk(self, weights: Array | None = None) -> Array:
        """The weight at risk at each position; without weights, the number."""
        change = self.leaving(weights) - self.entering(weights)
        return np.cumsum(change[:, ::-1], axis=1)[:, ::-1]

    def hazard(self, weights: Array, failed: Array) -> tuple[Array, Array]:
        """The weight at risk, and the share of it that fails, with empty and full sets exact."""
        heads = self.at_risk()
        at_risk = np.where(heads > 0, self.at_risk(weights), 0.0)
        share = self.leaving(weights * failed) / np.where(heads > 0, at_risk, 1.0)
        return at_risk, np.where((heads > 0) & (self.leaving(failed) == heads), 1.0, share)


def reciprocal(values: Array) -> Array:
    """1/values, with zero where there is nothing to divide by."""
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values > 0)
