"""The sufficient statistics of normal measurements, subject by subject."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled


@dataclass(frozen=True, eq=False)
class Sums:
    """Aᵢ′Aᵢ for each subject, where Aᵢ has a row for each of their visits.

    With Aᵢ = [Xᵢ Zᵢ yᵢ], a normal likelihood needs nothing else, so the visits are read once.

    Attributes
    ----------
    grams : ndarray
        By subject, column and column. It is zero for a subject who was never measured.
    counts : ndarray
        Each subject's number of visits.
    """

    grams: Array
    counts: Array

    @classmethod
    def of(cls, columns: Array, subject: Array, size: int) -> Self:
        """Sum the products of `columns`, which is by column and visit, within each subject.

        `subject` is each visit's position among the `size` subjects, in rising order.
        """
        if (np.diff(subject) < 0).any():
            raise ValueError("The visits must be sorted by subject.")
        counts = np.bincount(subject, minlength=size)
        if len(counts) > size or columns.shape[1] != len(subject):
            raise ValueError("Each visit needs a subject, at a position below `size`.")
        return cls(_grams(np.ascontiguousarray(columns.T, float), counts), counts)

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, positions: Array | slice) -> Self:
        """The sums of some subjects, in the order given."""
        return type(self)(self.grams[positions], self.counts[positions])


@compiled(nogil=True)
def _grams(visits: Array, counts: Array) -> Array:
    width, start = visits.shape[1], 0
    grams = np.zeros((len(counts), width, width))
    for i in range(len(counts)):
        for j in range(start, start + counts[i]):
            for a in range(width):
                if visits[j, a] != 0:  # as most of a spline basis is
                    for b in range(width):
                        grams[i, a, b] += visits[j, a] * visits[j, b]
        start += counts[i]
    return grams
