"""The standard normal law on an interval, accurate however far into a tail it lies.

Φ(b) - Φ(a) is exactly zero in floating point once a passes 8.3. Every function here reflects the
interval into the lower tail, where log Φ keeps its precision. Either end may be infinite.
"""

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from jointsurv.numerics import Array

LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))


def log_density(z: Array) -> Array:
    """log φ(z)."""
    return -0.5 * z * z - LOG_ROOT_TWO_PI


def log_cdf(z: Array) -> Array:
    """log Φ(z) to an absolute error near 1e-16, and quicker than `log_ndtr` where Φ is not tiny."""
    return np.log(ndtr(z)) if z.min(initial=0) > -35 else log_ndtr(z)


def log_cdf_and_slope(z: Array) -> tuple[Array, Array]:
    """log Φ(z), and its derivative φ(z) / Φ(z)."""
    value = log_cdf(z)
    return value, np.exp(log_density(z) - value)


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
