"""Products with the matrix of relative risks, which is never stored.

Row j, with features cⱼ (the first is one), belongs to the risk sets lo[j] ≤ k < hi[j], and its
entry there is R[j, k] = weight[j]·exp(slopes[k]′cⱼ). Two products serve every estimator:

- moments: for each set, Σⱼ R[j, k] cⱼcⱼ′, as the leading rows of its upper triangle;
- totals: for each row, Σₖ R[j, k] cⱼ′forms[k].

When slopes change from set to set, R is made a small tile at a time. When they do not, the
exponential folds into the weight and a product takes n log n steps on a segment tree. A running
sum would be quicker still, but subtracting those who leave ruins it when risks differ widely.
"""

import numba
import numpy as np

from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled
from jointsurv.numerics.exponential import bounded_exp

TILE_SETS = 32
TILE_ROWS = 128

kernel = compiled(fastmath={"contract"})
inlined = numba.njit(inline="always")


@inlined
def _packed_size(lead: int, size: int) -> int:
    return lead * size - lead * (lead - 1) // 2


@inlined
def _add_row(target: Array, to: int, source: Array, origin: int) -> None:
    for column in range(target.shape[1]):
        target[to, column] += source[origin, column]


@inlined
def _add_contraction(
    features: Array, row: int, weight: float, summed: Array, place: int, out: Array
) -> None:
    width = out.shape[1]
    for a in range(features.shape[1]):
        scaled = weight * features[row, a]
        for column in range(width):
            out[row, column] += scaled * summed[place, numba.uint64(a * width + column)]


@kernel
def _open_tile(lo: Array, hi: Array, slopes: Array, first: int, rows: Array, tile: Array) -> int:
    """Fill in the rows that reach a tile's sets and its transposed slopes; count those rows."""
    for k in range(TILE_SETS):
        for a in range(slopes.shape[1]):
            tile[a, k] = slopes[min(first + k, len(slopes) - 1), a]
    count = numba.uint64(0)
    for j in range(len(lo)):
        rows[count] = j
        count += numba.uint64((lo[j] < first + TILE_SETS) & (hi[j] > first))
    return int(numba.int64(count))


@kernel
def _fill_risks(
    features: Array, lo: Array, hi: Array, tile: Array, first: int, rows: Array, work: Array
) -> tuple[Array, Array]:
    """Some rows' features, transposed, and their exp(slopes′c) on a tile, zero if not at risk."""
    size, count = features.shape[1], len(rows)
    gathered = work[: size * count].reshape(size, count)
    risks = work[size * count : (size + TILE_SETS) * count].reshape(count, TILE_SETS)
    for a in range(size):
        for place in range(count):
            gathered[a, place] = features[rows[place], a]
    np.dot(gathered[: len(tile)].T, tile, risks)
    flat = risks.ravel()
    for cell in range(len(flat)):
        flat[cell] = bounded_exp(flat[cell])
    for place in range(count):
        begin, end = lo[rows[place]] - first, hi[rows[place]] - first
        if begin > 0 or end < TILE_SETS:
            for k in range(TILE_SETS):
                risks[place, k] = risks[place, k] if (k >= begin) & (k < end) else 0.0
    return gathered, risks


@kernel
def tiled_moments(features: Array, weight: Array, lo: Array, hi: Array, slopes: Array) -> Array:
    (n_sets, lead), size = slopes.shape, features.shape[1]
    n_moments = _packed_size(lead, size)
    moments = np.zeros((n_sets + TILE_SETS, n_moments))
    reaching, tile = np.empty(len(lo) + 1, np.uint64), np.empty((lead, TILE_SETS))
    work = np.empty((size + TILE_SETS) * TILE_ROWS)
    space, partial = np.empty(n_moments * TILE_ROWS), np.empty((TILE_SETS, n_moments))
    for first in range(0, n_sets, TILE_SETS):
        count = _open_tile(lo, hi, slopes, first, reaching, tile)
        for begin in range(0, count, TILE_ROWS):
            rows = reaching[begin : min(begin + TILE_ROWS, count)]
            gathered, risks = _fill_risks(features, lo, hi, tile, first, rows, work)
            products = space[: n_moments * len(rows)].reshape(n_moments, len(rows))
            for place in range(len(rows)):
                products[0, place] = weight[rows[place]]
            # The first feature is one, so row a of the products is the weight times feature a.
            entry = 0
            for a in range(lead):
                for b in range(a, size):
                    target, left, right = products[entry], products[a], gathered[b]
                    for place in range(len(rows)):
                        target[place] = left[place] * right[place]
                    entry += 1
            np.dot(risks.T, products.T, partial)
            for k in range(TILE_SETS):
                _add_row(moments, first + k, partial, k)
    return moments[:n_sets]


@kernel
def tiled_totals(
    features: Array, weight: Array, lo: Array, hi: Array, slopes: Array, forms: Array
) -> Array:
    n_sets, size = slopes.shape
    totals = np.zeros((len(lo), forms.shape[1] // size))
    reaching, tile = np.empty(len(lo) + 1, np.uint64), np.empty((size, TILE_SETS))
    work = np.empty((size + TILE_SETS) * TILE_ROWS)
    summed = np.empty((TILE_ROWS, forms.shape[1]))
    for first in range(0, n_sets, TILE_SETS):
        count = _open_tile(lo, hi, slopes, first, reaching, tile)
        tile_forms = np.zeros((TILE_SETS, forms.shape[1]))
        for k in range(min(TILE_SETS, n_sets - first)):
            _add_row(tile_forms, k, forms, first + k)
        for begin in range(0, count, TILE_ROWS):
            rows = reaching[begin : min(begin + TILE_ROWS, count)]
            risks = _fill_risks(features, lo, hi, tile, first, rows, work)[1]
            np.dot(risks, tile_forms, summed[: len(rows)])
            for place in range(len(rows)):
                _add_contraction(features, rows[place], weight[rows[place]], summed, place, totals)
    return totals


@inlined
def _cover(begin: int, end: int, n_sets: int, first_prefix: int, nodes: Array) -> int:
    """The nodes that cover sets begin to end - 1, and how many they are.

    Node 1 is the root, n_sets + k is the leaf of set k, and first_prefix + k stands for sets 0 to
    k: the usual range, which then costs one step.
    """
    if begin == 0:
        nodes[0] = first_prefix + end - 1
        return 1
    count, begin, end = 0, begin + n_sets, end + n_sets
    while begin < end:
        nodes[count] = begin
        count += begin & 1
        nodes[count] = end - 1
        count += end & 1
        begin, end = (begin + 1) >> 1, end >> 1
    return count


@kernel
def steady_moments(
    features: Array, weight: Array, lo: Array, hi: Array, n_sets: int, lead: int
) -> Array:
    size = features.shape[1]
    # Without late entry or strata every range starts at the first set, and the tree stays empty.
    first_prefix = 2 * n_sets if lo.any() else 0
    tree = np.zeros((first_prefix + n_sets + 1, _packed_size(lead, size)))
    products, nodes = np.empty((1, tree.shape[1])), np.empty(128, np.uint64)
    for row in range(len(lo)):
        entry = 0
        for a in range(lead):
            scaled = weight[row] * features[row, a]
            for b in range(size - a):
                products[0, numba.uint64(entry + b)] = scaled * features[row, numba.uint64(a + b)]
            entry += size - a
        for place in range(_cover(lo[row], hi[row], n_sets, first_prefix, nodes)):
            _add_row(tree, nodes[place], products, 0)
    for node in range(first_prefix + n_sets - 1, first_prefix - 1, -1):
        _add_row(tree, node, tree, node + 1)
    for node in range(2, first_prefix):
        _add_row(tree, node, tree, node >> 1)
    for k in range(n_sets if first_prefix else 0):
        _add_row(tree, first_prefix + k, tree, n_sets + k)
    return tree[first_prefix:-1]


@kernel
def steady_totals(features: Array, weight: Array, lo: Array, hi: Array, forms: Array) -> Array:
    n_sets = len(forms)
    first_prefix = 2 * n_sets if lo.any() else 0
    tree = np.zeros((first_prefix + n_sets, forms.shape[1]))
    for k in range(n_sets):
        if first_prefix:
            _add_row(tree, n_sets + k, forms, k)
        _add_row(tree, first_prefix + k, forms, k)
        if k > 0:
            _add_row(tree, first_prefix + k, tree, first_prefix + k - 1)
    for node in range(first_prefix - 1, 1, -1):
        _add_row(tree, node >> 1, tree, node)
    totals = np.zeros((len(lo), forms.shape[1] // features.shape[1]))
    summed, nodes = np.empty((1, forms.shape[1])), np.empty(128, np.uint64)
    for row in range(len(lo)):
        for column in range(summed.shape[1]):
            summed[0, column] = 0.0
        for place in range(_cover(lo[row], hi[row], n_sets, first_prefix, nodes)):
            _add_row(summed, 0, tree, nodes[place])
        _add_contraction(features, row, weight[row], summed, 0, totals)
    return totals


@kernel
def add_term_moments(moments: Array, loading: Array, owner: Array, row: Array, full: Array) -> None:
    """Add packed moments of the features to some rows of each set's matrix for (1, u).

    Component owner[a] of (1, u) is the sum of loading[k, a]·c[a] over its features a. That of a
    leading feature is the one whose moments go in row[a].
    """
    for k in range(len(moments)):
        entry = 0
        for a in range(len(row)):
            for b in range(a, len(owner)):
                value = moments[k, entry] * loading[k, a] * loading[k, b]
                full[k, row[a], owner[b]] += value
                if a < b < len(row):
                    full[k, row[b], owner[a]] += value
                entry += 1


@kernel
def resolve_ties(
    moments: Array,
    rows: Array,
    bounds: Array,
    values: Array,
    risks: Array,
    mass: Array,
    efron: bool,
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Compare each set's events with their risk set: the one place where ties are handled.

    Each of d tied events carries mass/d, and under Efron's rule the l-th of them meets a risk set
    from which a fraction l/d of all d has been removed. `values` holds (1, u) for each event, and
    `moments` those `rows` of each set's matrix for (1, u).

    Returns the mean of (1, u) that each event meets, and for each set: that mean averaged over its
    events; those rows of the information; the sum over events of (mass/d)·mean/denominator,
    whose first entry is the jump of the baseline hazard; that sum with each term times l/d; and
    the mean log denominator.
    """
    n_sets, n_rows, size = moments.shape
    means, centre = np.empty(values.shape), np.zeros((n_sets, size))
    jump, tie_jump = np.zeros((n_sets, size)), np.zeros((n_sets, size))
    information, log_total = np.zeros((n_sets, n_rows - 1, size - 1)), np.zeros(n_sets)
    tied = np.zeros((n_rows, size))
    for k in range(n_sets):
        count = bounds[k + 1] - bounds[k]
        if efron and count > 1:
            tied[:] = 0.0
            for event in range(bounds[k], bounds[k + 1]):
                for a in range(n_rows):
                    for b in range(size):
                        tied[a, b] += risks[event] * values[event, rows[a]] * values[event, b]
        for step in range(count):
            event, removed, part = bounds[k] + step, efron * step / count, 1 / count
            inverse, share = 1 / (moments[k, 0, 0] - removed * tied[0, 0]), mass[k] * part
            log_total[k] -= np.log(inverse) * part
            for b in range(size):
                means[event, b] = mean = (moments[k, 0, b] - removed * tied[0, b]) * inverse
                centre[k, b] += mean * part
                jump[k, b] += share * inverse * mean
                tie_jump[k, b] += removed * share * inverse * mean
            for a in range(1, n_rows):
                own = means[event, rows[a]]
                for b in range(1, size):
                    second = (moments[k, a, b] - removed * tied[a, b]) * inverse
                    information[k, a - 1, b - 1] += share * (second - own * means[event, b])
    return means, centre, information, jump, tie_jump, log_total
