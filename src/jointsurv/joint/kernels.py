"""The compiled loops of the joint likelihood.

A subject owns the rows first[i] to first[i + 1]. Row g has the log hazard eta[:, g]′v, with
v = (1, u). An ordinary row is a node of a time integral, and takes its hazard from the
log-likelihood. An event row adds its log hazard.
"""

import math

import numpy as np

from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled
from jointsurv.numerics.exponential import bounded_exp

# Sums may be reordered, so that loops vectorise, but infinities and NaN keep their meaning.
FAST = {"reassoc", "contract", "nsz", "arcp"}
LARGEST_LOG = 200.0


@compiled()
def _cholesky(matrix: Array, factor: Array) -> None:
    for a in range(len(matrix)):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= factor[a, c] * factor[b, c]
            # Every matrix here is the identity plus a square, so a pivot is at least one.
            factor[a, b] = math.sqrt(max(rest, 1.0)) if a == b else rest / factor[b, b]


@compiled()
def _invert_transposed(factor: Array, inverse: Array) -> None:
    for a in range(len(factor)):
        inverse[a, :a] = 0.0
        for b in range(a, len(factor)):
            rest = 1.0 if a == b else 0.0
            for c in range(a, b):
                rest -= factor[b, c] * inverse[a, c]
            inverse[a, b] = rest / factor[b, b]


@compiled()
def _bend(matrix: Array, axes: Array, a: int, b: int) -> float:
    total = 0.0
    for c in range(len(axes)):
        for d in range(len(axes)):
            total += axes[c, a] * matrix[c, d] * axes[d, b]
    return total


@compiled()
def _align(curvature: Array, axes: Array) -> None:
    """Jacobi rotations that turn the axes to those of `curvature`, the most curved first."""
    size = len(axes)
    for _ in range(1 if size <= 2 else 4):
        for a in range(size):
            for b in range(a + 1, size):
                gap = _bend(curvature, axes, a, a) - _bend(curvature, axes, b, b)
                angle = math.atan2(2 * _bend(curvature, axes, a, b), gap) / 2
                cos, sin = math.cos(angle), math.sin(angle)
                for c in range(size):
                    left, right = axes[c, a], axes[c, b]
                    axes[c, a], axes[c, b] = cos * left + sin * right, cos * right - sin * left


@compiled()
def adapt(quadratic: Array, first: Array, eta: Array) -> tuple[Array, Array, Array]:
    """The mode of exp(-v′Av/2 - Σ exp(eta′v)) for each subject's A, and axes around it.

    The axes scale the curvature to the identity. They are also turned so that the hazard, the
    one part that is not Gaussian, acts mostly along the first, which can then take most nodes.
    Returns the modes, the axes as columns, and the log of the volume that they span.
    """
    count, size = len(quadratic), len(eta) - 1
    modes, axes, volumes = np.zeros((count, size)), np.empty((count, size, size)), np.zeros(count)
    slope, step, white = np.empty(size), np.empty(size), np.empty(size)
    bent, total, factor = np.empty((size, size)), np.empty((size, size)), np.empty((size, size))
    for i in range(count):
        u, root, best = modes[i], axes[i], np.inf
        for iteration in range(400):
            value = 0.0
            for a in range(size):
                slope[a] = quadratic[i, a + 1, 0]
                for b in range(size):
                    slope[a] += quadratic[i, a + 1, b + 1] * u[b]
                    bent[a, b] = 0.0
                value += u[a] * (slope[a] + quadratic[i, a + 1, 0]) / 2
            # The first step leaves the hazard out, and so lands on the Gaussian part's mode.
            for g in range(first[i], first[i + 1] if iteration else 0):
                log_hazard = eta[0, g]
                for a in range(size):
                    log_hazard += eta[a + 1, g] * u[a]
                hazard = math.exp(min(log_hazard, LARGEST_LOG))
                value += hazard
                for a in range(size):
                    slope[a] += hazard * eta[a + 1, g]
                    for b in range(size):
                        bent[a, b] += hazard * eta[a + 1, g] * eta[b + 1, g]
            if value > best + 1e-9 * (1 + abs(best)):
                for a in range(size):
                    step[a] /= 2
                    u[a] += step[a]
                continue
            best = value if iteration else np.inf
            for a in range(size):
                for b in range(size):
                    total[a, b] = quadratic[i, a + 1, b + 1] + bent[a, b]
            _cholesky(total, factor)
            _invert_transposed(factor, root)
            decrement = 0.0
            for a in range(size):
                white[a] = 0.0
                for b in range(size):
                    white[a] += root[b, a] * slope[b]
                decrement += white[a] ** 2
            for a in range(size):
                step[a] = 0.0
                for b in range(size):
                    step[a] += root[a, b] * white[b]
                u[a] -= step[a]
            if iteration and not decrement > 1e-6:
                break
        for a in range(size):
            volumes[i] += math.log(root[a, a])
        _align(bent, root)
    return modes, axes, volumes


@compiled(fastmath={"contract"})
def hazards(first: Array, eta: Array, nodes: Array) -> tuple[Array, Array]:
    """exp(eta′v) for each row at each of its subject's nodes, and each subject's sum of them."""
    size, count, points = nodes.shape
    hazard, total = np.empty((eta.shape[1], points)), np.zeros((count, points))
    for i in range(count):
        for g in range(first[i], first[i + 1]):
            row, level = hazard[g], eta[0, g]
            for k in range(points):
                row[k] = level
            for a in range(1, size):
                loading, node = eta[a, g], nodes[a, i]
                for k in range(points):
                    row[k] += loading * node[k]
        own = hazard[first[i] : first[i + 1]].reshape(-1)
        for k in range(len(own)):
            own[k] = bounded_exp(min(max(own[k], -LARGEST_LOG), LARGEST_LOG))
        for g in range(first[i], first[i + 1]):
            for k in range(points):
                total[i, k] += hazard[g, k]
    return hazard, total


@compiled(fastmath=FAST)
def add_scores(
    first: Array,
    columns: Array,
    values: Array,
    component: Array,
    hazard: Array,
    nodes: Array,
    scores: Array,
) -> None:
    """Take Σ hazard · ∂eta from each subject's score at each node.

    The derivative of row g's log hazard in parameter columns[f, g] is the sum over f of
    values[f, g] times v[component[f]].
    """
    _, count, points = nodes.shape
    for i in range(count):
        for g in range(first[i], first[i + 1]):
            for f in range(len(component)):
                column, value, a = np.uint64(columns[f, g]), values[f, g], np.uint64(component[f])
                for k in range(points):
                    scores[column, i, k] -= value * hazard[g, k] * nodes[a, i, k]


@compiled(fastmath=FAST)
def add_information(
    first: Array,
    columns: Array,
    values: Array,
    component: Array,
    hazard: Array,
    nodes: Array,
    mass: Array,
    half: Array,
) -> Array:
    """Add Σ mass·hazard·∂eta ∂eta′ to `half` + `half`′; return each row's Σ mass·hazard·v."""
    size, count, points = nodes.shape
    moments, means = np.empty((size, size)), np.empty((size, len(hazard)))
    for i in range(count):
        for g in range(first[i], first[i + 1]):
            for a in range(size):
                for b in range(a + 1):
                    total = 0.0
                    for k in range(points):
                        total += mass[i, k] * hazard[g, k] * nodes[a, i, k] * nodes[b, i, k]
                    moments[a, b] = moments[b, a] = total
                means[a, g] = moments[a, 0]
            for f in range(len(component)):
                column, value, j = np.uint64(columns[f, g]), values[f, g], np.uint64(component[f])
                half[column, column] += value * value * moments[j, j] / 2
                for e in range(f):
                    share = value * values[e, g] * moments[j, np.uint64(component[e])]
                    half[column, np.uint64(columns[e, g])] += share
    return means
