"""Taffé and May's likelihood, with its first two derivatives.

A person has a slope s and a frailty b. Both are integrated by the trapezoid rule, whose error falls
exponentially for a smooth integrand once the step is shorter than its sharpest feature. Treatment
can cut s off sharply, and needs many steps. Model 1's integral over b is costly but smooth in s, so
its logarithm is interpolated from a few slopes wherever that proves accurate. Derivatives follow
Louis's identity: the score is the posterior mean of the terms' scores, and the Hessian is the mean
of their Hessians plus the variance of the score.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from jointsurv.dating.error_law import REACH, STEPS_PER_UNIT, Law
from jointsurv.numerics import Array
from jointsurv.numerics.compiled import REORDERED, compiled
from jointsurv.numerics.normal import LOG_ROOT_TWO_PI
from jointsurv.numerics.quadrature import gauss_hermite

# A person's parameters. s ~ N(SLOPE, SLOPE_SD²) and b | s ~ N(LINK·(s - SLOPE), FRAILTY_SD²).
# The four SDs are held as logarithms. GAMMA0 is the mean set point where dates are given.
SLOPE, SLOPE_SD, ERROR_SD, ALPHA0, ALPHA1, ALPHA2, EXIT_SD = range(7)
GAMMA0, GAMMA1, GAMMA2, BACK_SD, LINK, FRAILTY_SD = range(7, 13)
SIZE = 13

# A term's value; its derivatives in location and log scale; then location², mixed and scale².
Term: TypeAlias = tuple[float, float, float, float, float, float]
NO_TERM = 1.0, (0.0,) * 6
# An integral ends where the log integrand has fallen this far, or after this many steps.
DEPTH, MOST_STEPS = 16, 2000
# Slopes to interpolate from, in SDs, and the matrices that turn values there into a polynomial.
NODES = tuple(gauss_hermite(count)[0].flatten() for count in (3, 5, 9))
TO_POLYNOMIAL = tuple(np.linalg.inv(np.vander(nodes, increasing=True)) for nodes in NODES)
inlined = compiled(fastmath=REORDERED, forceinline=True)


class Parts(NamedTuple):
    """Which terms are in the likelihood."""

    back_time: bool = False  # model 1
    differences: bool = False  # model 2
    exit: bool = False  # model 3
    level: bool = False  # the mean count, on a time axis that starts at infection
    given_slopes: bool = False  # model 1 reads the slope from the data


# The columns of `people`, which has a row a person. A row of `counts` is y, log L and log U.
FIRST, LAST, COUNT, TIME_TIME, TIME_ROOT, ROOT_ROOT = range(6)
FIRST_ROOT, LOG_FOLLOW_UP, TREATED, GIVEN_SLOPE = range(6, 10)


@inlined
def _shape_at(z: float, shape: float) -> tuple[float, float]:
    """The log density less that at the mode, and its derivative."""
    if shape == 0:
        return -0.5 * z * z, -z
    rise = math.expm1(min(shape * z, 300.0)) / shape
    return (z - rise) / shape, -rise


@inlined
def _mills(z: float, slope: float, law: Law, side: int) -> float:
    place = abs(z) * STEPS_PER_UNIT
    if not place < REACH * STEPS_PER_UNIT:
        return (1 - (1 - law.shape * slope) / (slope * slope)) / abs(slope)
    k = int(place)
    x, cubic = place - k, law.mills[side, k]
    return ((cubic[0] * x + cubic[1]) * x + cubic[2]) * x + cubic[3]


@inlined
def _density(z: float, inverse: float, shape: float) -> Term:
    """A density with scale 1 / `inverse`, less its constant and its log scale."""
    value, slope = _shape_at(z, shape)
    second = shape * slope - 1
    mixed = slope + z * second
    return value, -slope * inverse, -z * slope - 1, second * inverse**2, mixed * inverse, z * mixed


@inlined
def _interval(low: float, high: float, inverse: float, law: Law) -> tuple[float, Term]:
    """The probability of (low, high] as `factor`·exp(value), so that logarithms can be shared."""
    log_low, slope_low, log_high, slope_high = -np.inf, 0.0, -np.inf, 0.0
    tail_low = tail_high = 0.0
    if low > -np.inf:
        log_low, slope_low = _shape_at(low, law.shape)
        tail_low = _mills(low, slope_low, law, int(low > 0))
    if high < np.inf:
        log_high, slope_high = _shape_at(high, law.shape)
        tail_high = _mills(high, slope_high, law, int(high > 0))
    if high <= 0:
        value, at_low, at_high = log_high + law.log_peak, math.exp(log_low - log_high), 1.0
        factor = tail_high - at_low * tail_low
    elif low > 0:
        value, at_low, at_high = log_low + law.log_peak, 1.0, math.exp(log_high - log_low)
        factor = tail_low - at_high * tail_high
    else:
        value = 0.0
        at_low, at_high = math.exp(log_low + law.log_peak), math.exp(log_high + law.log_peak)
        factor = 1 - at_low * tail_low - at_high * tail_high
    at_low, at_high = at_low / factor, at_high / factor
    # An open end has no density; a finite stand-in keeps ∞·0 out of the derivatives.
    low, high = (low if at_low > 0 else 0.0), (high if at_high > 0 else 0.0)
    shift, stretch = at_high - at_low, at_high * high - at_low * low
    tilt_low, tilt_high = at_low * slope_low, at_high * slope_high
    return factor, (
        value,
        -shift * inverse,
        -stretch,
        (tilt_high - tilt_low - shift * shift) * inverse**2,
        (shift + tilt_high * high - tilt_low * low - shift * stretch) * inverse,
        stretch + tilt_high * high * high - tilt_low * low * low - stretch * stretch,
    )


@inlined
def _censored(lower: float, upper: float, location: float, inverse: float, law: Law) -> tuple:
    """The term of a value that lies in (lower, upper], or is known if these are equal."""
    if lower < upper:
        return _interval((lower - location) * inverse, (upper - location) * inverse, inverse, law)
    return inverse * law.peak, _density((upper - location) * inverse, inverse, law.shape)


@inlined
def _back_times(counts: Array, law: Law, start: float, rate: float, inverse: float) -> tuple:
    """Model 1 at `start` + `rate`·y: its value, and derivatives in start, rate and log scale."""
    value = g0 = g1 = g2 = h00 = h01 = h02 = h11 = h12 = h22 = 0.0
    product = 1.0
    for j in range(len(counts)):
        y, lower, upper = counts[j, 0], counts[j, 1], counts[j, 2]
        factor, term = _censored(lower, upper, start + rate * y, inverse, law)
        value, product = value + term[0], product * factor
        if not 1e-100 < product < 1e100:
            value, product = value + math.log(product), 1.0
        g0, g1, g2 = g0 + term[1], g1 + term[1] * y, g2 + term[2]
        h00, h01, h11 = h00 + term[3], h01 + term[3] * y, h11 + term[3] * y * y
        h02, h12, h22 = h02 + term[4], h12 + term[4] * y, h22 + term[5]
    hessian = (h00, h01, h02), (h01, h11, h12), (h02, h12, h22)
    return value + math.log(product), (g0, g1, g2), hessian


class Person(NamedTuple):
    """One person's row of `people`, rows of `counts` and parameters, with the model's parts."""

    data: Array
    counts: Array
    at: Array
    parts: Parts
    law: Law
    normal: Law


@compiled(fastmath=REORDERED)
def _over_frailty(person: Person, s: float, row: Array, hessian: Array) -> float:
    """Integrate model 1 over b at one slope, and return its logarithm's derivative in that slope.

    `row` gets the score, the mean of b and the logarithm itself. Hessians are lower triangles.
    """
    counts, at, law, is_level = person.counts, person.at, person.law, person.parts.level
    deviation, sd = s - at[SLOPE], math.exp(at[FRAILTY_SD])
    scale, mode = ERROR_SD if is_level else BACK_SD, 0.0
    mean, rate = at[GAMMA0] + at[LINK] * deviation, s if is_level else at[GAMMA1] + at[GAMMA2] * s
    inverse = math.exp(-at[scale]) * (math.sqrt(person.data[COUNT]) if is_level else 1)
    for _ in range(100):
        _, g, h = _back_times(counts, law, mean + mode, rate, inverse)
        curvature, slope = sd**-2 - h[0][0], g[0] - mode / sd**2
        mode += min(max(slope / curvature, -3 / inverse), 3 / inverse)
        if not slope * slope > curvature:
            break
    # A window's ends are sharper than its middle, and the more so under a skewed law.
    step = 1.1 / math.sqrt(curvature + (min(len(counts), 3) + 3 * law.shape**2) * inverse**2)
    # Sums of the Hessian in (mean, rate, log scale, log sd), then a row of the score and of b.
    sums, total, top, peak, side, b = np.zeros((5, 5)), 0.0, -np.inf, 0.0, 1, mode
    for count in range(MOST_STEPS):
        value, g, h = _back_times(counts, law, mean + b, rate, inverse)
        value -= 0.5 * (b / sd) ** 2
        peak, top = peak if count else value, max(top, value)
        if not value > top - DEPTH:
            if side < 0:
                break
            side, b = -1, mode - step
            continue
        weight, score, loads = math.exp(value - peak), (*g, g[0] * b, b), (1.0, 1.0, 1.0, b)
        for a in range(5):
            sums[4, a] += weight * score[a]
        for a in range(4):
            for c in range(a + 1):
                sums[a, c] += weight * (score[a] * score[c] + h[a % 3][c % 3] * loads[a] * loads[c])
        total, b = total + weight, b + side * step
    sums[3, 3] += sums[4, 3]
    sums /= total
    # The chain rule: each of these parameters moves one of the four at this rate.
    places, moved = (GAMMA0, LINK, SLOPE, GAMMA1, GAMMA2, scale, FRAILTY_SD), (0, 0, 0, 1, 1, 2, 3)
    rates, row[:], hessian[:] = (1.0, deviation, -at[LINK], 1.0, s, 1.0, 1.0), 0, 0
    for a in range(7):
        row[places[a]] = rates[a] * sums[4, moved[a]]
        for c in range(a + 1):
            entry = sums[moved[a], moved[c]] - sums[4, moved[a]] * sums[4, moved[c]]
            row_place, column = max(places[a], places[c]), min(places[a], places[c])
            hessian[row_place, column] = rates[a] * rates[c] * entry
    hessian[LINK, SLOPE] -= sums[4, 0]
    row[SIZE] = at[LINK] * deviation + sums[4, 4]
    row[SIZE + 1] = peak + math.log(total * step / sd) - LOG_ROOT_TWO_PI
    return at[LINK] * sums[4, 0] + (1 if is_level else at[GAMMA2]) * sums[4, 1]


@inlined
def _add(
    term: Term, scale: int, places: tuple, loads: tuple, weight: float, score: Array, hessian: Array
) -> None:
    """Add a term whose location has derivatives `loads` in the parameters at `places`."""
    score[scale] += term[2]
    hessian[scale, scale] += weight * term[5]
    for a in range(len(places)):
        score[places[a]] += term[1] * loads[a]
        hessian[scale, places[a]] += weight * term[4] * loads[a]
        for b in range(a + 1):
            hessian[places[a], places[b]] += weight * term[3] * loads[a] * loads[b]


@inlined
def _exit(data: Array, at: Array, s: float, inverse: float, normal: Law) -> tuple[float, Term]:
    """Model 3's term."""
    location = at[ALPHA0] + at[ALPHA1] * data[FIRST_ROOT] + at[ALPHA2] * (s - at[SLOPE])
    end = data[LOG_FOLLOW_UP]
    return _censored(end, end if data[TREATED] else np.inf, location, inverse, normal)


@compiled(fastmath=REORDERED)
def _over_slope(person: Person, frame: tuple, curve: Array, means: Array, hessian: Array) -> float:
    """The log-likelihood less its constant. `frame` holds the slope's centre, SD and step.

    Model 1's row is a polynomial in x = (s - centre) / sd with the coefficients in `curve`, or if
    there are none is computed at each step. `means` gets the posterior means of the score, of b and
    of the powers of x, and `hessian` all but the polynomial's own share.
    """
    (centre, sd, step), data, at, parts = frame, person.data, person.at, person.parts
    is_direct = len(curve) == 0 and (parts.back_time or parts.level)
    on_slope, on_error = math.exp(-at[SLOPE_SD]), math.exp(-at[ERROR_SD])
    on_exit = math.exp(-at[EXIT_SD])
    row, own = np.empty(SIZE + 2), np.empty((SIZE, SIZE))
    means[:], hessian[:], total, top, peak, side, s = 0, 0, 0.0, -np.inf, 0.0, 1, centre
    for count in range(1 if parts.given_slopes else MOST_STEPS):
        x, deviation, power, row[:] = (s - centre) / sd, s - at[SLOPE], 1.0, 0
        near = min(max(x, -4.5), 4.5)  # Far from its nodes, the polynomial goes on as a parabola.
        for k in range(len(curve)):
            for a in range(SIZE + 2):
                row[a] += curve[k, a] * power
            power *= x if k < 2 else near
        if is_direct:
            _over_frailty(person, s, row, own)
        prior = _density(deviation * on_slope, on_slope, 0.0)
        # Integrating out the first count's error leaves the residuals about the person's mean.
        misfit = (data[ROOT_ROOT] - s * (2 * data[TIME_ROOT] - s * data[TIME_TIME])) * on_error**2
        factor, exit = _exit(data, at, s, on_exit, person.normal) if parts.exit else NO_TERM
        value = row[SIZE + 1] + exit[0] + math.log(factor) + prior[0] - misfit / 2
        peak, top = peak if count else value, max(top, value)
        if not value > top - DEPTH:
            if side < 0:
                break
            side, s = -1, centre - step
            continue
        weight = power = math.exp(value - peak)
        _add(prior, SLOPE_SD, (SLOPE,), (1.0,), weight, row, hessian)
        loads = (-at[ALPHA2], 1.0, data[FIRST_ROOT], deviation)
        _add(exit, EXIT_SD, (SLOPE, ALPHA0, ALPHA1, ALPHA2), loads, weight, row, hessian)
        hessian[ALPHA2, SLOPE] -= weight * exit[1]
        row[ERROR_SD] += misfit - (data[COUNT] - 1)
        hessian[ERROR_SD, ERROR_SD] -= 2 * weight * misfit
        for a in range(SIZE + 1):
            means[a] += weight * row[a]
        for a in range(SIZE if is_direct or len(curve) else GAMMA0):
            for c in range(a + 1):
                hessian[a, c] += weight * (row[a] * row[c] + (own[a, c] if is_direct else 0.0))
        for k in range(SIZE + 1, len(means)):
            means[k], power = means[k] + power, power * (x if k < SIZE + 3 else near)
        total, s = total + weight, s + side * step
    means /= total
    for a in range(SIZE):
        for c in range(a + 1):
            hessian[a, c] = hessian[a, c] / total - means[a] * means[c]
    constant = math.log(step) - at[SLOPE_SD] - LOG_ROOT_TWO_PI - (data[COUNT] - 1) * at[ERROR_SD]
    return row[SIZE + 1] if parts.given_slopes else peak + math.log(total) + constant


@compiled(fastmath=REORDERED)
def _integrate(person: Person, tolerance: float, means: Array, hessian: Array) -> tuple:
    """One person's log-likelihood and mean slope. `tolerance` bounds the interpolation's error."""
    data, at, parts, powers = person.data, person.at, person.parts, means[SIZE + 1 :]
    # The slope's mean and variance under models 2 and 3 alone have a closed form.
    prior, error = math.exp(-2 * at[SLOPE_SD]), math.exp(-2 * at[ERROR_SD])
    variance, cut = 1 / (prior + error * data[TIME_TIME]), 0.0
    first = variance * (prior * at[SLOPE] + error * data[TIME_ROOT])
    if parts.exit:
        noise, rate = math.exp(2 * at[EXIT_SD]), at[ALPHA2] * variance
        term = _exit(data, at, first, (noise + rate * at[ALPHA2]) ** -0.5, person.normal)[1]
        first, variance = first + rate * term[1], variance + rate**2 * term[3]
        cut = 0 if data[TREATED] else at[ALPHA2] ** 2 / noise
    first = data[GIVEN_SLOPE] if parts.given_slopes else first
    centre, sd = first, math.sqrt(variance)
    for rule in range(len(NODES) if parts.differences and (parts.back_time or parts.level) else 0):
        nodes, to_polynomial, size = NODES[rule], TO_POLYNOMIAL[rule], len(NODES[rule])
        rows, own, slopes = np.empty((size, SIZE + 2)), np.empty((size, SIZE, SIZE)), np.empty(size)
        for k in range(size):
            slopes[k] = sd * _over_frailty(person, centre + sd * nodes[k], rows[k], own[k])
        curve = to_polynomial @ rows
        step = ((1 + 2 * abs(curve[2, -1])) / sd**2 + cut) ** -0.5
        loglik = _over_slope(person, (centre, sd, step), curve, means, hessian)
        centre, sd = centre + sd * powers[1], sd * math.sqrt(powers[2] - powers[1] ** 2)
        # The polynomial should have model 1's derivative, and the posterior lie among its nodes.
        for j in range(1, size):
            for k in range(size):
                slopes[k] -= j * curve[j, -1] * nodes[k] ** (j - 1)
        misfit = np.abs(slopes[size // 2 - 1 : size // 2 + 2]).mean()
        if misfit < tolerance / 2 * math.exp(-3 * powers[1] ** 2):
            for k in range(size):
                share = (powers[:size] * to_polynomial[:, k]).sum()
                for a in range(SIZE):
                    for c in range(a + 1):
                        hessian[a, c] += share * own[k, a, c]
            return loglik, centre
    if parts.back_time or parts.level:  # Model 1 can be no more sharply curved in s than this.
        back = math.exp(2 * at[BACK_SD]) / (data[COUNT] + 3 * person.law.shape**2)
        rate = abs(at[LINK]) + abs(at[GAMMA2]) * data[FIRST_ROOT]
        cut += rate**2 / (math.exp(2 * at[FRAILTY_SD]) + back)
        cut += at[GAMMA2] ** 2 * data[ROOT_ROOT] / back
    frame = first, 1.0, (1 / variance + cut) ** -0.5
    loglik = _over_slope(person, frame, np.empty((0, SIZE + 2)), means, hessian)
    return loglik, first + powers[1]


@compiled(fastmath=REORDERED)
def evaluate(
    people: Array, counts: Array, parameters: Array, parts: Parts, laws: tuple, tolerance: float
) -> tuple[Array, Array, Array]:
    """Each person's log-likelihood, score with posterior means of b and s, and Hessian."""
    size, means, loglik = len(people), np.empty(SIZE + 1 + len(NODES[-1])), np.empty(len(people))
    scores, second = np.empty((size, SIZE + 2)), np.empty((size, SIZE, SIZE))
    for i, data in enumerate(people):
        own = counts[int(data[FIRST]) : int(data[LAST])]
        person = Person(data, own, parameters[i], parts, *laws)
        loglik[i], scores[i, SIZE + 1] = _integrate(person, tolerance, means, second[i])
        for a in range(SIZE + 1):
            scores[i, a] = means[a]
            for c in range(a if a < SIZE else 0):
                second[i, c, a] = second[i, a, c]
    return loglik, scores, second
