"""What every method hands back for one number of clusters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from jointsurv.clustering.trajectories import Trajectories
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence


@dataclass(frozen=True, eq=False)
class Partition:
    """Clusters in the order in which the method found them.

    Attributes
    ----------
    memberships : ndarray
        A row for each cluster, of probabilities or of zeros and ones.
    assign : callable
        The same for new subjects. For a mixture it is a `Mixture`.
    dispersion : float
        The logarithm of the spread within clusters, which the gap statistic compares.
    convergence : Convergence
    criteria : dict
        Numbers for the table that compares values of k.
    notes : tuple of str
        For the summary.
    """

    memberships: Array
    assign: Callable[[Trajectories], Array]
    dispersion: float
    convergence: Convergence
    criteria: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def counts(self) -> Array:
        """The number of subjects for whom each cluster is the most probable."""
        return np.bincount(self.memberships.argmax(axis=0), minlength=len(self.memberships))


# A method made ready for one set of data, as a function of k.
Clusterer: TypeAlias = Callable[[int], Partition]


def log_squares(total: float) -> float:
    """The logarithm of a sum of squares that may be zero."""
    return float(np.log(max(total, 1e-12)))
