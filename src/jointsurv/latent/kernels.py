"""The engine's compiled loops. Subject i owns the rows first[i] to first[i + 1] of a table."""

import math

import numpy as np

from jointsurv.numerics import Array
from jointsurv.numerics.compiled import REORDERED, compiled
from jointsurv.numerics.exponential import bounded_exp

LARGEST_LOG = 200.0
# The Newton decrement at which a posterior mode is found.
MODE_TOLERANCE = 1e-8


@compiled()
def sum_products(first: Array, left: Array, right: Array, out: Array) -> None:
    """out[i] = left[rows]′ right[rows], for each subject that has rows."""
    for i in range(len(out)):
        if first[i] < first[i + 1]:
            np.dot(left[first[i] : first[i + 1]].T, right[first[i] : first[i + 1]], out[i])


@compiled()
def apply(first: Array, left: Array, matrices: Array, out: Array) -> None:
    """out[rows] = left[rows] matrices[i]."""
    for i in range(len(matrices)):
        if first[i] < first[i + 1]:
            np.dot(left[first[i] : first[i + 1]], matrices[i], out[first[i] : first[i + 1]])


@compiled()
def apply_transposed(first: Array, left: Array, matrices: Array, out: Array) -> None:
    """out[rows] = left[rows] matrices[i]′."""
    for i in range(len(matrices)):
        if first[i] < first[i + 1]:
            np.dot(left[first[i] : first[i + 1]], matrices[i].T, out[first[i] : first[i + 1]])


@compiled(fastmath={"contract"})
def poisson(eta: Array, response: Array) -> tuple[Array, Array, Array]:
    """yη - e·exp(η), its slope and minus its curvature, with y and e in `response`."""
    value, slope, mean = np.empty_like(eta), np.empty_like(eta), np.empty_like(eta)
    flat, means = eta.reshape(-1), mean.reshape(-1)
    for k in range(len(flat)):
        means[k] = bounded_exp(min(max(flat[k], -LARGEST_LOG), LARGEST_LOG))
    for j in range(len(eta)):
        count, exposure = response[j, 0], response[j, 1]
        for k in range(eta.shape[1]):
            mean[j, k] *= exposure
            value[j, k], slope[j, k] = count * eta[j, k] - mean[j, k], count - mean[j, k]
    return value, slope, mean


@compiled(fastmath=REORDERED)
def predictors(first: Array, loadings: Array, effects: Array) -> Array:
    """Each row's linear predictor at its subject's u; `loadings` is by v = (1, u) and row."""
    eta = loadings[0].copy()
    for i in range(len(effects)):
        for a in range(effects.shape[1]):
            for j in range(np.uint64(first[i]), np.uint64(first[i + 1])):
                eta[j] += loadings[a + 1, j] * effects[i, a]
    return eta


@compiled(fastmath=REORDERED)
def add_expansion(
    first: Array, loadings: Array, value: Array, slope: Array, weight: Array, expansion: Array
) -> None:
    """Add the rows' log density, its gradient in u and minus its Hessian to a bordered matrix."""
    for i in range(len(expansion)):
        start, stop = np.uint64(first[i]), np.uint64(first[i + 1])
        for j in range(start, stop):
            expansion[i, 0, 0] += value[j]
        for a in range(1, len(loadings)):
            total = 0.0
            for j in range(start, stop):
                total += slope[j] * loadings[a, j]
            expansion[i, a, 0] += total
            for b in range(1, a + 1):
                total = 0.0
                for j in range(start, stop):
                    total += weight[j] * loadings[a, j] * loadings[b, j]
                expansion[i, a, b] += total


@compiled()
def newton_step(
    quadratic: Array, expansion: Array, modes: Array, steps: Array, best: Array, roots: Array
) -> int:
    """One damped step towards each mode of exp(-v′Av/2) times the rows; returns how many go on.

    `best` is the highest log density so far, and infinite once a mode is found. `roots` gets an
    upper triangular square root of the inverse curvature.
    """
    size, searching = modes.shape[1], 0
    slope, white, factor = np.empty(size), np.empty(size), np.empty((size, size))
    for i in range(len(modes)):
        if best[i] == np.inf:
            continue
        value = expansion[i, 0, 0]
        for a in range(size):
            gaussian = quadratic[i, a + 1, 0]
            for b in range(size):
                gaussian += quadratic[i, a + 1, b + 1] * modes[i, b]
            value -= modes[i, a] * (gaussian + quadratic[i, a + 1, 0]) / 2
            slope[a] = expansion[i, a + 1, 0] - gaussian
        if value < best[i] - 1e-9 * (1 + abs(best[i])):
            for a in range(size):
                steps[i, a] /= 2
                modes[i, a] -= steps[i, a]
            searching += 1
            continue
        for a in range(size):
            for b in range(a + 1):
                rest = quadratic[i, a + 1, b + 1] + expansion[i, a + 1, b + 1]
                for c in range(b):
                    rest -= factor[a, c] * factor[b, c]
                # The matrix is the identity plus a square, so a pivot is at least one.
                factor[a, b] = math.sqrt(max(rest, 1.0)) if a == b else rest / factor[b, b]
        decrement = 0.0
        for b in range(size):
            white[b] = 0.0
            for a in range(b + 1):
                rest = 1.0 if a == b else 0.0
                for c in range(a, b):
                    rest -= factor[b, c] * roots[i, a, c]
                roots[i, a, b] = rest / factor[b, b]
                white[b] += roots[i, a, b] * slope[a]
            decrement += white[b] ** 2
        if not decrement > MODE_TOLERANCE:
            # It stays where its curvature was taken, however long others in the block go on.
            best[i] = np.inf
            continue
        for a in range(size):
            steps[i, a] = 0.0
            for b in range(a, size):
                steps[i, a] += roots[i, a, b] * white[b]
            modes[i, a] += steps[i, a]
        best[i] = value
        searching += 1
    return searching


@compiled(fastmath=REORDERED)
def add_node_scores(factors: Array, nodes: Array, products: Array, scores: Array) -> None:
    """scores[place] += factors[:, left]·nodes[:, right], for each such triple of `products`."""
    for e in range(products.shape[1]):
        left, right, place = products[0, e], products[1, e], products[2, e]
        for i in range(len(nodes)):
            for k in range(nodes.shape[2]):
                scores[place, i, k] += factors[i, left, k] * nodes[i, right, k]


@compiled(fastmath=REORDERED)
def add_sparse_scores(
    first: Array, places: Array, values: Array, slope: Array, scores: Array
) -> None:
    """scores[places[j, f]] += values[j, f]·slope[j], at the nodes of row j's subject."""
    for i in range(len(first) - 1):
        for j in range(first[i], first[i + 1]):
            for f in range(places.shape[1]):
                place, value = np.uint64(places[j, f]), values[j, f]
                for k in range(slope.shape[1]):
                    scores[place, i, k] += value * slope[j, k]


@compiled(fastmath=REORDERED)
def centre_scores(scores: Array, probability: Array, root_mass: Array) -> Array:
    """Return each subject's mean scores, and leave their deviations times `root_mass`."""
    means = np.empty((len(probability), len(scores)))
    for place in range(len(scores)):
        for i in range(len(probability)):
            mean = 0.0
            for k in range(probability.shape[1]):
                mean += scores[place, i, k] * probability[i, k]
            means[i, place] = mean
            for k in range(probability.shape[1]):
                scores[place, i, k] = (scores[place, i, k] - mean) * root_mass[i, k]
    return means


@compiled(fastmath=REORDERED)
def add_baseline_information(
    places: Array, values: Array, crossed: Array, curvature: Array, half: Array
) -> None:
    """Add the information of a baseline, alone and with other parameters, to `half` + `half`′.

    `crossed` is each row's curvature times its derivative in the parameters that come first.
    """
    for j in range(len(places)):
        for f in range(places.shape[1]):
            place, value = np.uint64(places[j, f]), values[j, f]
            for e in range(crossed.shape[1]):
                half[place, e] += value * crossed[j, e]
            value *= curvature[j]
            half[place, place] += value * values[j, f] / 2
            for e in range(f):
                half[place, np.uint64(places[j, e])] += value * values[j, e]


@compiled()
def add_lower(lower: Array, places: Array, half: Array) -> None:
    """Add to `half` + `half`′, at `places`, the symmetric matrix with this lower triangle."""
    for e in range(len(places)):
        half[places[e], places[e]] += lower[e, e] / 2
        for f in range(e):
            half[places[e], places[f]] += lower[e, f]


@compiled(fastmath=REORDERED)
def add_kronecker(left: Array, right: Array, products: Array, out: Array) -> None:
    """Add to the lower triangle of `out` those entries of Σ left[i] ⊗ right[i] that are listed."""
    for i in range(len(left)):
        for e in range(products.shape[1]):
            a, b = np.uint64(products[0, e]), np.uint64(products[1, e])
            for f in range(e + 1):
                c, d = np.uint64(products[0, f]), np.uint64(products[1, f])
                out[e, f] += left[i, a, c] * right[i, b, d]
