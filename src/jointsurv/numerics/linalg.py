"""Small pieces of linear algebra that several models need."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from jointsurv.errors import CollinearityError, listing
from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled


def first_dependent(gram: Array, tolerance: float = 1e-11) -> list[int]:
    """The first column that earlier ones explain, followed by those that explain it.

    `gram` is X'X. The list is empty when X has full rank.
    """
    scale = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    correlation = gram / np.outer(scale, scale)
    left = correlation.copy()
    for column in range(len(gram)):
        if left[column, column] <= tolerance:
            shares = np.linalg.solve(correlation[:column, :column], correlation[:column, column])
            return [column, *np.flatnonzero(np.abs(shares) > 1e-6).tolist()]
        left -= np.outer(left[column], left[column]) / left[column, column]
    return []


def require_independent(
    gram: Array, names: Sequence[str], kind: str, tolerance: float = 1e-11, scope: str = ""
) -> None:
    """Raise `CollinearityError`, naming the first column of X that adds nothing to the others."""
    if dependent := [names[j] for j in first_dependent(gram, tolerance)]:
        reason = f"a combination of {listing(dependent[1:])}" if dependent[1:] else "constant"
        raise CollinearityError(f"The {kind} {dependent[0]!r} is {reason}{scope}. Drop it.")


@cache
def triangle(size: int) -> tuple[Array, Array, Array]:
    """The rows and columns of a packed upper triangle, and the place in it of every entry."""
    rows, columns = np.triu_indices(size)
    place = np.empty((size, size), dtype=np.intp)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return rows, columns, place


@compiled(nogil=True)
def sweep(packed: Array, place: Array, pivots: int) -> Array:
    """Turn each [G c; c′ s] into [-K Kc; c′K s - c′Kc], where K = (I + G)⁻¹, and return |I + G|.

    `packed` has a column for each matrix, laid out as `triangle` says. G has `pivots` rows.
    """
    size, count = len(place), packed.shape[1]
    determinant = np.ones(count)
    for p in range(pivots):
        inverse = packed[place[p, p]]
        for i in range(count):
            determinant[i] *= inverse[i] + 1
            inverse[i] = -1 / (inverse[i] + 1)
        for a in range(size):
            if a == p:
                continue
            left = packed[place[a, p]]
            for b in range(a, size):
                if b != p:
                    entry, right = packed[place[a, b]], packed[place[b, p]]
                    for i in range(count):
                        entry[i] += left[i] * right[i] * inverse[i]
            for i in range(count):
                left[i] *= -inverse[i]
    return determinant


def shrinkage(gram: Array, factor: Array) -> tuple[Array, Array]:
    """K = (Ψ⁻¹ + G)⁻¹ and log|I + ΨG| for each G, where Ψ = `factor` `factor`′ may be singular.

    With G = Z′Z, K·Z′(y - Xα) is the BLUP and σ²K its conditional covariance. The subject is on
    the last axis.
    """
    size, count = gram.shape[1:]
    rows, columns, place = triangle(size)
    both_sides = np.kron(factor, factor)
    packed = both_sides.T[rows * size + columns] @ gram.reshape(size**2, count)
    log_det = np.log(sweep(packed, place, size))
    return (both_sides @ -packed[place.ravel()]).reshape(gram.shape), log_det


def orthonormal(columns: Array, weights: Array) -> tuple[Array, Array]:
    """The columns (given as rows) made orthonormal under `weights`, and the map that does it."""
    transform = np.eye(len(columns))
    for _ in range(2):  # a second pass removes the rounding that the first leaves
        step = np.linalg.inv(np.linalg.cholesky((columns * weights) @ columns.T))
        columns, transform = step @ columns, step @ transform
    return columns, transform.T


def variances_of(information: Array) -> Array:
    """The diagonal of the inverse, and very large along any direction that is flat."""
    curvature, directions = np.linalg.eigh(information)
    return directions**2 @ (1 / np.maximum(np.abs(curvature), 1e-15 * curvature.max()))


def rows_of(counts: Array, chosen: Array) -> Array:
    """The rows of the `chosen` groups, where groups lie end to end with `counts` rows each."""
    first, sizes = (np.cumsum(counts) - counts)[chosen], counts[chosen]
    return np.repeat(first - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())


def sum_by(codes: Array, values: Array, size: int) -> Array:
    """Sum the rows of `values` that share a code, for codes 0 to `size` - 1."""
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    sums = np.empty((flat.shape[1], size))
    for column, total in zip(flat.T, sums, strict=True):
        total[:] = np.bincount(codes, column, size)
    return sums.T.reshape(size, *values.shape[1:])


def weighted_median_position(values: Array, weights: Array) -> int:
    """Where the smallest value with half the weight at or below it stands in `values`."""
    order = np.argsort(values, kind="stable")
    cumulative = np.cumsum(weights[order])
    # The margin keeps an exact half from being decided by rounding.
    return int(order[np.searchsorted(cumulative, cumulative[-1] * (0.5 - 1e-12))])
