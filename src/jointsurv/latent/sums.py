"""The sufficient statistics of normal measurements, subject by subject."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jointsurv.numerics import Array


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
        columns, counts = np.ascontiguousarray(columns, float), np.bincount(subject, minlength=size)
        measured = np.flatnonzero(counts)
        first = (np.cumsum(counts) - counts)[measured]
        grams = np.zeros((size, len(columns), len(columns)))
        for a, column in enumerate(columns):
            products = np.add.reduceat(column * columns[a:], first, axis=1).T
            grams[measured, a, a:] = grams[measured, a:, a] = products
        return cls(grams, counts)

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, positions: Array | slice) -> Self:
        """The sums of some subjects, in the order given."""
        return type(self)(self.grams[positions], self.counts[positions])
