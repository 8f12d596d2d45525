"""Gaussian quadrature rules."""

from functools import cache

import numpy as np
from scipy.special import roots_hermitenorm, roots_legendre

from jointsurv.numerics import Array


@cache
def gauss_hermite(*counts: int) -> tuple[Array, Array]:
    """The product rule for E f(Z) with Z standard normal, `counts[d]` nodes along axis d.

    Returns the nodes, a row each, and weights that sum to one. Both are shared: do not modify.
    """
    nodes, weights = zip(*(roots_hermitenorm(count) for count in counts), strict=True)
    grid = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, len(counts))
    mass = np.prod(np.meshgrid(*weights, indexing="ij"), axis=0).ravel()
    return grid, mass / mass.sum()


@cache
def gauss_legendre(count: int) -> tuple[Array, Array]:
    """Nodes and weights for an integral over [0, 1]. Both are shared: do not modify."""
    nodes, weights = roots_legendre(count)
    return (nodes + 1) / 2, weights / 2
