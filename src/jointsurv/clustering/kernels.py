"""Distances between polygons, compiled.

The polygons' vertices are the rows of `points`, those of polygon i from `edges[i]` to
`edges[i + 1]`. A kernel compares each polygon i of `rows` with every j from `columns[i]` on, and
writes the distances into `out` from `places[i]`.
"""

import numpy as np

from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled


@compiled(nogil=True)
def _mismatch(short: Array, long: Array, stretches: Array) -> float:
    """The least mean gap between `short` and a first part of `long`.

    A vertex is (time, value, arc length so far). Each of `stretches` is the share of the excess
    length of `long` that the first part takes in.
    """
    length, best = short[-1, 2], np.inf
    opening = np.sqrt((short[0, 0] - long[0, 0]) ** 2 + (short[0, 1] - long[0, 1]) ** 2)
    for share in stretches:
        stretch = 1 + share * (long[-1, 2] - length) / length
        total, before, j = 0.0, opening, 1
        for i in range(1, len(short)):
            along = stretch * short[i, 2]
            while j < len(long) - 1 and long[j, 2] < along:
                j += 1
            back = (long[j, 2] - along) / (long[j, 2] - long[j - 1, 2])
            across = long[j, 0] - back * (long[j, 0] - long[j - 1, 0]) - short[i, 0]
            up = long[j, 1] - back * (long[j, 1] - long[j - 1, 1]) - short[i, 1]
            gap = np.sqrt(across * across + up * up)
            total += (before + gap) * (short[i, 2] - short[i - 1, 2])
            before = gap
            if total >= best:
                break
        best = min(best, total)
    return best / (2 * length)


@compiled(nogil=True)
def partial_mapping(
    points: Array,
    edges: Array,
    rows: Array,
    columns: Array,
    places: Array,
    out: Array,
    stretches: Array,
) -> None:
    for i in rows:
        own = points[edges[i] : edges[i + 1]]
        for j in range(columns[i], len(edges) - 1):
            other = points[edges[j] : edges[j + 1]]
            # Of two polygons with one length neither is the shorter, so both ways are tried.
            distance = np.inf
            if own[-1, 2] <= other[-1, 2] * (1 + 1e-6):
                distance = _mismatch(own, other, stretches)
            if other[-1, 2] <= own[-1, 2] * (1 + 1e-6):
                distance = min(distance, _mismatch(other, own, stretches))
            out[places[i] + j - columns[i]] = distance


@compiled(nogil=True)
def frechet(
    points: Array, edges: Array, rows: Array, columns: Array, places: Array, out: Array
) -> None:
    leash = np.empty(len(points))  # squared, to each vertex of the other polygon
    for i in rows:
        for j in range(columns[i], len(edges) - 1):
            count = edges[j + 1] - edges[j]
            leash[:count] = np.inf
            for a in range(edges[i], edges[i + 1]):
                diagonal, left = 0.0 if a == edges[i] else np.inf, np.inf
                for b in range(count):
                    across = points[a, 0] - points[edges[j] + b, 0]
                    up = points[a, 1] - points[edges[j] + b, 1]
                    left = max(across * across + up * up, min(diagonal, leash[b], left))
                    diagonal, leash[b] = leash[b], left
            out[places[i] + j - columns[i]] = np.sqrt(leash[count - 1])
