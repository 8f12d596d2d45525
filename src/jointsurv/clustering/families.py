"""The mixtures' bases and random effects, all written in one dictionary of columns.

A subject's dictionary is Aᵢ = [functions of time, covariates, marker]. Any class's mean, residual
or random-effect design is Aᵢ times a small matrix, so the visits are read once, into Aᵢ′Aᵢ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.polynomial.legendre import legvander

from jointsurv.clustering.trajectories import Trajectories
from jointsurv.numerics import Array
from jointsurv.numerics.splines import SplineBasis, quantile_knots

KNOTS = 6
ROUGHNESS = 1e-3  # weight of ∫μ″², with even knots on [0, 1] and the marker standardised
RIDGE = 1e-8  # gives a class seen at too few times a unique mean
# Standard deviations of amplitude, timing and speed that cost half a unit of log-likelihood.
# Without a cost, an ever flatter mean times an ever larger variance would have no optimum.
SHAPE_SD = np.array([0.25, 0.05, 0.15])


@dataclass(frozen=True, eq=False)
class Family:
    """A class's model, with every function of time given by its coefficients on `basis`.

    Attributes
    ----------
    name : str
    basis : callable
        From times to the dictionary's functions of time.
    mean : ndarray
        The class mean is `mean` β.
    fixed, moving : ndarray
        The random effects multiply the columns of `fixed` + `moving` β.
    penalty : ndarray
        Half of β′ `penalty` β is taken from the log-likelihood.
    restraint : ndarray
        So is half of each random effect's variance times this.
    shared : bool
        Whether all classes have one covariance of the random effects.
    """

    name: str
    basis: Callable[[Array], Array]
    mean: Array
    fixed: Array
    moving: Array
    penalty: Array
    restraint: Array
    shared: bool = True

    def gram(self, data: Trajectories) -> Array:
        """Aᵢ′Aᵢ, with the subject on the last axis."""
        columns = np.vstack([self.basis(data.time).T, data.covariates.T, data.value])
        gram = np.empty((len(columns), len(columns), len(data)))
        for a, column in enumerate(columns):
            gram[a, a:] = gram[a:, a] = np.add.reduceat(column * columns[a:], data.first, axis=1)
        return gram

    def curves(self, beta: Array, time: Array) -> Array:
        """Each class's mean, a column each."""
        return self.basis(time) @ self.mean @ beta.T


def _legendre(degree: int, time: Array) -> Array:
    return legvander(2 * time - 1, degree)


def polynomial_family(degree: int, effects: int, shared: bool = True) -> Family:
    """Polynomial means, of which the first `effects` coefficients vary between subjects."""
    identity = np.eye(degree + 1)
    still = np.zeros((degree + 1, effects, degree + 1))
    basis = partial(_legendre, degree)
    return Family(
        "polynomial",
        basis,
        identity,
        identity[:, :effects],
        still,
        RIDGE * identity,
        np.zeros(effects),
        shared,
    )


def spline_family(time: Array, *, shape: bool, shared: bool = True) -> Family:
    """Penalised cubic-spline means, with a random intercept and slope.

    With `shape`, random effects on μ, μ′ and tμ′ also vary a curve's amplitude, timing and speed.
    """
    # A mean has no more coefficients than there are distinct times to fix them.
    distinct = np.unique(time)
    count, degree = int(np.clip(len(distinct) - 2, 2, KNOTS)), min(3, len(distinct) - 1)
    knots = quantile_knots(distinct, count)
    splines = SplineBasis(knots, degree)
    # μ′ and tμ′ have one continuous derivative fewer than μ, which doubling the knots allows.
    basis = SplineBasis(np.repeat(knots, 2)[1:-1], degree) if shape else splines
    grid = np.interp(np.linspace(0, count - 1, 8 * KNOTS), np.arange(count), knots)
    expand = np.linalg.pinv(basis(grid))
    values, slopes = splines(grid), splines(grid, derivative=1)
    line = expand @ _legendre(1, grid)
    mean = expand @ values
    fixed = np.pad(line, [(0, 0), (0, 3 * shape)])
    moving = np.zeros((*fixed.shape, mean.shape[1]))
    if shape:
        moving[:, 2:] = np.stack([mean, expand @ slopes, expand @ (grid[:, None] * slopes)], axis=1)
    # Curvature is judged against the spacing of the knots, or one very late visit would squeeze
    # the rest into a corner of [0, 1] where every bend is dear.
    bends = np.diff(slopes, axis=0) * np.diff(grid)[:, None] * (len(grid) - 1) ** 1.5
    penalty = ROUGHNESS * bends.T @ bends + RIDGE * np.eye(mean.shape[1])
    restraint = np.array([0, 0, *SHAPE_SD**-2])[: fixed.shape[1]]
    name = "shape" if shape else "plain"
    return Family(name, basis, mean, fixed, moving, penalty, restraint, shared)
