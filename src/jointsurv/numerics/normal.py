"""The normal law: its distribution function, and intervals however far into a tail they lie.

Φ(b) - Φ(a) is exactly zero in floating point once a passes 8.3. So every function reflects an
interval into the lower tail, where log Φ keeps its precision. Either end may be infinite.
"""

from functools import cache

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled

LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))
# Below the table an asymptotic series is exact to rounding, and above it Φ is one.
LOWEST, HIGHEST, STEPS = -38, 9, 32


def log_density(z: Array) -> Array:
    """log φ(z)."""
    return -0.5 * z * z - LOG_ROOT_TWO_PI


@cache
def _taylor_table() -> Array:
    """At each point of a grid, eight Taylor coefficients of log Φ.

    Its slope m solves m′ = -m(z + m), which gives each coefficient of m from those before it.
    """
    z = np.arange(LOWEST * STEPS, HIGHEST * STEPS + 1) / STEPS
    m = [np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))]
    for k in range(6):
        square = sum(m[j] * m[k - j] for j in range(k + 1))
        m.append(-(z * m[k] + (m[k - 1] if k else 0) + square) / (k + 1))
    return np.column_stack([log_ndtr(z), *(term / (k + 1) for k, term in enumerate(m))])


@compiled(fastmath={"contract"})
def _from_table(points: Array, table: Array, values: Array, slopes: Array) -> None:
    for i, z in enumerate(points):
        if z > LOWEST:
            place = (min(z, HIGHEST) - LOWEST) * STEPS
            row = np.uint64(place + 0.5)
            step, value, slope = min(z, HIGHEST) - (LOWEST + row / STEPS), table[row, 7], 0.0
            for k in range(6, -1, -1):
                value, slope = value * step + table[row, k], slope * step + value
        else:
            r = 1 / (z * z)
            ratio = (1 - r * (1 - r * (3 - r * (15 - r * (105 - r * 945))))) / -z
            value, slope = np.log(ratio) - 0.5 * z * z - LOG_ROOT_TWO_PI, 1 / ratio
        values[i], slopes[i] = value, slope


def log_cdf_and_slope(z: Array) -> tuple[Array, Array]:
    """log Φ(z) and its derivative φ(z) / Φ(z), several times faster than scipy gives the first.

    Where they are near zero, their error is absolute: 1e-15 and 1e-13.
    """
    values, slopes = np.empty((2, z.size))
    _from_table(z.ravel(), _taylor_table(), values, slopes)
    return values.reshape(z.shape), slopes.reshape(z.shape)


def _reflected(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    flipped = lower > -upper
    return flipped, np.where(flipped, -upper, lower), np.where(flipped, -lower, upper)


def log_interval(lower: Array, upper: Array) -> Array:
    """log{Φ(upper) - Φ(lower)}, for `lower` < `upper`."""
    _, lower, upper = _reflected(lower, upper)
    log_upper = log_ndtr(upper)
    return log_upper + np.log(-np.expm1(log_ndtr(lower) - log_upper))


def truncated_quantile(p: Array | float, lower: Array, upper: Array) -> Array:
    """Φ⁻¹{(1 - p)Φ(lower) + pΦ(upper)}: the quantile at 0 < p < 1 of Z given the interval."""
    flipped, low, high = _reflected(lower, upper)
    p = np.where(flipped, 1 - p, p)
    z = ndtri_exp(np.logaddexp(np.log1p(-p) + log_ndtr(low), np.log(p) + log_ndtr(high)))
    return np.clip(np.where(flipped, -z, z), lower, upper)
