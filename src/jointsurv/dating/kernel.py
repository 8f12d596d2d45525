"""Taffé and May's likelihood by adaptive Gauss–Hermite quadrature, with exact derivatives.

A person has a frailty b and a slope s. Given both, the log-likelihood is a sum of terms that each
have a location and a log scale. The score is the posterior mean of their scores, and the Hessian
is the posterior mean of their Hessians plus the posterior variance of the score.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jointsurv.dating.error_law import REACH, STEPS_PER_UNIT, Law
from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled
from jointsurv.numerics.normal import LOG_ROOT_TWO_PI

# A person's parameters. s ~ N(SLOPE, SLOPE_SD²) and b | s ~ N(LINK·(s - SLOPE), FRAILTY_SD²).
# The four SDs are held as logarithms. GAMMA0 is the mean set point where dates are given.
SLOPE, SLOPE_SD, ERROR_SD, ALPHA0, ALPHA1, ALPHA2, EXIT_SD = range(7)
GAMMA0, GAMMA1, GAMMA2, BACK_SD, LINK, FRAILTY_SD = range(7, 13)
SIZE = 13

# A term's value; its derivatives in location and log scale; then location², mixed and scale².
Term: TypeAlias = tuple[float, float, float, float, float, float]
NOTHING = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
outer = compiled(fastmath={"contract", "reassoc", "arcp"})
# Without reference counting, which would cost these small functions more than their arithmetic.
UNCOUNTED: dict[str, Any] = {"_nrt": False}
inner = compiled(fastmath={"contract", "arcp"}, **UNCOUNTED)


class Parts(NamedTuple):
    """Which terms are in the likelihood."""

    back_time: bool = False  # model 1
    differences: bool = False  # model 2
    exit: bool = False  # model 3
    level: bool = False  # the mean count, on a time axis that starts at infection
    given_slopes: bool = False  # model 1 reads the slope from the data


# The columns of `people`, which has a row a person, and of `counts`, which has a row a count.
FIRST, COUNT, MEAN_TIME, MEAN_ROOT, TIME_TIME, TIME_ROOT, ROOT_ROOT = range(7)
LOG_FOLLOW_UP, TREATED, GIVEN_SLOPE = range(7, 10)
ROOT, LOG_LOWER, LOG_UPPER = range(3)


@inner
def _shape_at(z: float, shape: float) -> tuple[float, float]:
    """The log density less that at the mode, and its derivative."""
    if shape == 0:
        return -0.5 * z * z, -z
    rise = math.expm1(min(shape * z, 300.0)) / shape
    return (z - rise) / shape, -rise


@inner
def _mills(z: float, slope: float, law: Law, side: int) -> float:
    place = abs(z) * STEPS_PER_UNIT
    if not place < REACH * STEPS_PER_UNIT:
        return (1 - (1 - law.shape * slope) / (slope * slope)) / abs(slope)
    k = int(place)
    x, cubic = place - k, law.mills[side, k]
    return ((cubic[0] * x + cubic[1]) * x + cubic[2]) * x + cubic[3]


@inner
def _density(z: float, inverse: float, shape: float) -> Term:
    """A density with scale 1 / `inverse`, less its constant and its log scale."""
    value, slope = _shape_at(z, shape)
    curvature = shape * slope - 1
    mixed = slope + z * curvature
    return (
        value,
        -slope * inverse,
        -z * slope - 1,
        curvature * inverse**2,
        mixed * inverse,
        z * mixed,
    )


@inner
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


@inner
def _back_times(
    person: Array, counts: Array, law: Law, start: float, rate: float, inverse: float
) -> tuple[Term, tuple[float, float, float, float]]:
    """Model 1 at `start` + `rate`·y: its term in `start`, then derivatives in `rate`."""
    value = of_start = of_scale = start_start = start_scale = scale_scale = 0.0
    of_rate = rate_start = rate_rate = rate_scale = 0.0
    product = 1.0
    for j in range(int(person[FIRST]), int(person[FIRST] + person[COUNT])):
        y, lower, upper = counts[j, ROOT], counts[j, LOG_LOWER], counts[j, LOG_UPPER]
        location = start + rate * y
        if lower == upper:
            term = _density((upper - location) * inverse, inverse, law.shape)
            value += law.log_peak - upper
            product *= inverse
        else:
            low, high = (lower - location) * inverse, (upper - location) * inverse
            factor, term = _interval(low, high, inverse, law)
            product *= factor
        if not 1e-100 < product < 1e100:
            value, product = value + math.log(product), 1.0
        value, of_start, of_scale = value + term[0], of_start + term[1], of_scale + term[2]
        start_start, start_scale = start_start + term[3], start_scale + term[4]
        scale_scale += term[5]
        of_rate, rate_start = of_rate + term[1] * y, rate_start + term[3] * y
        rate_rate, rate_scale = rate_rate + term[3] * y * y, rate_scale + term[4] * y
    value += math.log(product)
    total = value, of_start, of_scale, start_start, start_scale, scale_scale
    return total, (of_rate, rate_start, rate_rate, rate_scale)


class Point(NamedTuple):
    """Everything about one person but b and s. `inverse` is exp(-`at`), for the SDs."""

    person: Array
    at: Array
    inverse: Array
    counts: Array
    parts: Parts
    law: Law
    normal: Law


@inner
def _add(
    term: Term, scale: int, places: tuple, loads: tuple, weight: float, score: Array, hessian: Array
) -> None:
    """Add a term whose location has derivatives `loads` in the parameters at `places`."""
    score[scale] += term[2]
    hessian[scale, scale] += weight * term[5]
    for a in range(len(places)):
        score[places[a]] += term[1] * loads[a]
        hessian[places[a], scale] += weight * term[4] * loads[a]
        hessian[scale, places[a]] += weight * term[4] * loads[a]
        for b in range(len(places)):
            hessian[places[a], places[b]] += weight * term[3] * loads[a] * loads[b]


@inner
def _terms(point: Point, b: float, s: float) -> tuple[float, tuple]:
    """The log density of the data, b and s; and the terms of which it is the sum."""
    person, at, inverse, parts = point.person, point.at, point.inverse, point.parts
    deviation, count = s - at[SLOPE], person[COUNT]
    of_slope = _density(deviation * inverse[SLOPE_SD], inverse[SLOPE_SD], 0.0)
    of_frailty = _density(
        (b - at[LINK] * deviation) * inverse[FRAILTY_SD], inverse[FRAILTY_SD], 0.0
    )
    value = of_slope[0] + of_frailty[0] - at[SLOPE_SD] - at[FRAILTY_SD] - 2 * LOG_ROOT_TWO_PI
    misfit, exit, level, back, of_rate = 0.0, NOTHING, NOTHING, NOTHING, (0.0, 0.0, 0.0, 0.0)
    if parts.differences:
        # Integrating out the first count's error leaves the residuals about the person's mean.
        misfit = person[ROOT_ROOT] - s * (2 * person[TIME_ROOT] - s * person[TIME_TIME])
        misfit *= inverse[ERROR_SD] ** 2
        value -= misfit / 2 + (count - 1) * (at[ERROR_SD] + LOG_ROOT_TWO_PI)
    if parts.level:
        precision = inverse[ERROR_SD] * math.sqrt(count)
        level = _density(
            (person[MEAN_ROOT] - at[GAMMA0] - b - s * person[MEAN_TIME]) * precision, precision, 0.0
        )
        value += level[0] - at[ERROR_SD] - LOG_ROOT_TWO_PI
    elif parts.differences:
        value -= math.log(count) / 2
    if parts.exit:
        first_root = point.counts[int(person[FIRST]), ROOT]
        location = at[ALPHA0] + at[ALPHA1] * first_root + at[ALPHA2] * deviation
        z = (person[LOG_FOLLOW_UP] - location) * inverse[EXIT_SD]
        if person[TREATED]:
            exit = _density(z, inverse[EXIT_SD], 0.0)
            value += exit[0] - at[EXIT_SD] - person[LOG_FOLLOW_UP] - LOG_ROOT_TWO_PI
        else:
            factor, exit = _interval(z, np.inf, inverse[EXIT_SD], point.normal)
            value += exit[0] + math.log(factor)
    if parts.back_time:
        rate = at[GAMMA1] + at[GAMMA2] * (person[GIVEN_SLOPE] if parts.given_slopes else s)
        start = at[GAMMA0] + b
        back, of_rate = _back_times(person, point.counts, point.law, start, rate, inverse[BACK_SD])
        value += back[0]
    return value, (of_slope, of_frailty, misfit, exit, level, back, of_rate)


@inner
def _in_effects(point: Point, b: float, s: float) -> Term:
    """The log density, and its derivatives in b, s, bb, bs and ss."""
    value, (of_slope, of_frailty, _, exit, level, back, of_rate) = _terms(point, b, s)
    person, at = point.person, point.at
    link, time, alpha = at[LINK], person[MEAN_TIME], at[ALPHA2]
    gamma = 0.0 if point.parts.given_slopes else at[GAMMA2]
    precision = point.inverse[ERROR_SD] ** 2 * point.parts.differences
    of_s = -of_slope[1] + link * of_frailty[1] + alpha * exit[1] + time * level[1]
    of_s += gamma * of_rate[0] + precision * (person[TIME_ROOT] - s * person[TIME_TIME])
    s_s = of_slope[3] + link**2 * of_frailty[3] + alpha**2 * exit[3] + time**2 * level[3]
    s_s += gamma**2 * of_rate[2] - precision * person[TIME_TIME]
    b_s = -link * of_frailty[3] + time * level[3] + gamma * of_rate[1]
    b_b = of_frailty[3] + level[3] + back[3]
    return value, level[1] + back[1] - of_frailty[1], of_s, b_b, b_s, s_s


@inner
def _in_parameters(
    point: Point, s: float, terms: tuple, weight: float, score: Array, hessian: Array
) -> None:
    """Set `score` to the log density's gradient, and add `weight` times its Hessian."""
    of_slope, of_frailty, misfit, exit, level, back, of_rate = terms
    person, at, deviation = point.person, point.at, s - point.at[SLOPE]
    for a in range(SIZE):
        score[a] = 0
    _add(of_slope, SLOPE_SD, (SLOPE,), (1.0,), weight, score, hessian)
    _add(of_frailty, FRAILTY_SD, (SLOPE, LINK), (-at[LINK], deviation), weight, score, hessian)
    _add(level, ERROR_SD, (GAMMA0,), (1.0,), weight, score, hessian)
    score[ERROR_SD] += misfit - (person[COUNT] - 1)
    hessian[ERROR_SD, ERROR_SD] -= 2 * weight * misfit
    loads = (-at[ALPHA2], 1.0, point.counts[int(person[FIRST]), ROOT], deviation)
    _add(exit, EXIT_SD, (SLOPE, ALPHA0, ALPHA1, ALPHA2), loads, weight, score, hessian)
    _add(back, BACK_SD, (GAMMA0,), (1.0,), weight, score, hessian)
    slope = person[GIVEN_SLOPE] if point.parts.given_slopes else s
    score[GAMMA1], score[GAMMA2] = of_rate[0], of_rate[0] * slope
    hessian[GAMMA1, GAMMA1] += weight * of_rate[2]
    hessian[GAMMA2, GAMMA2] += weight * of_rate[2] * slope * slope
    for a, b, mixed in (
        (SLOPE, LINK, -of_frailty[1]),
        (SLOPE, ALPHA2, -exit[1]),
        (GAMMA1, GAMMA0, of_rate[1]),
        (GAMMA2, GAMMA0, of_rate[1] * slope),
        (GAMMA1, GAMMA2, of_rate[2] * slope),
        (GAMMA1, BACK_SD, of_rate[3]),
        (GAMMA2, BACK_SD, of_rate[3] * slope),
    ):
        hessian[a, b] += weight * mixed
        hessian[b, a] += weight * mixed


@inner
def _adapt(point: Point, frame: Array) -> None:
    """Move `frame` to the posterior mode (b, s), followed by a root of the inverse curvature.

    The first axis is the combination b + c·s that the windows cut off sharply, and the second
    runs along the cut, where the integrand is almost normal and a few nodes are enough.
    """
    b, s = frame[0], frame[1]
    here = _in_effects(point, b, s)
    for _ in range(100):
        value, of_b, of_s, b_b, b_s, s_s = here
        determinant = b_b * s_s - b_s * b_s
        step_b = (b_s * of_s - s_s * of_b) / determinant
        step_s = (b_s * of_b - b_b * of_s) / determinant
        if not step_b * of_b + step_s * of_s > 1e-9:
            break
        for _ in range(40):
            here = _in_effects(point, b + step_b, s + step_s)
            if here[0] >= value:
                break
            step_b, step_s = step_b / 2, step_s / 2
        b, s = b + step_b, s + step_s
    var_b, cov, var_s = -s_s / determinant, b_s / determinant, -b_b / determinant
    frame[0], frame[1] = b, s
    if point.parts.back_time:
        c = 0.0 if point.parts.given_slopes else point.at[GAMMA2] * point.person[MEAN_ROOT]
        sd = math.sqrt(var_b + c * (2 * cov + c * var_s))
        along = 1 / (math.sqrt(determinant) * sd)
        frame[2], frame[3] = (var_b + c * cov) / sd, (cov + c * var_s) / sd
        frame[4], frame[5] = -c * along, along
    else:  # b given s is then exactly normal
        sd = math.sqrt(var_s)
        frame[2], frame[3], frame[4], frame[5] = 1 / math.sqrt(-b_b), 0.0, cov / sd, sd


@inner
def _integrate(
    point: Point,
    frame: Array,
    across: Array,
    along: Array,
    derivatives: bool,
    means: Array,
    hessian: Array,
    score: Array,
) -> float:
    """One person's log-likelihood on two rules, whose rows are a node and its log weight.

    With `derivatives`, `means` gets the score followed by the posterior means of b and s.
    """
    peak, total = _terms(point, frame[0], frame[1])[0], 0.0
    for k in range(len(across)):
        for m in range(len(along)):
            b = frame[0] + frame[2] * across[k, 0] + frame[4] * along[m, 0]
            s = frame[1] + frame[3] * across[k, 0] + frame[5] * along[m, 0]
            value, terms = _terms(point, b, s)
            weight = math.exp(value - peak + across[k, 1] + along[m, 1])
            if not weight > 1e-14:
                continue
            total += weight
            if derivatives:
                _in_parameters(point, s, terms, weight, score, hessian)
                means[SIZE] += weight * b
                means[SIZE + 1] += weight * s
                for a in range(SIZE):
                    weighted = weight * score[a]
                    means[a] += weighted
                    for c in range(a + 1):
                        hessian[a, c] += weighted * score[c]
    if derivatives:
        for a in range(SIZE + 2):
            means[a] /= total
        for a in range(SIZE):
            for c in range(a + 1):
                hessian[a, c] = hessian[c, a] = hessian[a, c] / total - means[a] * means[c]
    return peak + math.log(total * abs(frame[2] * frame[5] - frame[3] * frame[4]))


@outer
def evaluate(
    people: Array,
    counts: Array,
    parameters: Array,
    parts: Parts,
    laws: tuple[Law, Law],
    rules: Array,
    ends: Array,
    frames: Array,
    rungs: Array,
    adapt: bool,
    tolerance: float,
) -> tuple[Array, Array, Array]:
    """Each person's log-likelihood, score with posterior means of b and s, and Hessian.

    Rule k is `rules[ends[k]:ends[k + 1]]`, and `rungs` names each person's rule on each axis. With
    `adapt` their `frames` move to the mode. With a finite `tolerance` their rungs rise until two
    further ones change the log-likelihood by less.
    """
    size = len(people)
    loglik, means = np.empty(size), np.zeros((size, SIZE + 2))
    hessians, score = np.zeros((size, SIZE, SIZE)), np.empty(SIZE)
    values = np.empty(len(ends) - 1)
    for i in range(size):
        at, frame, rung = parameters[i], frames[i], rungs[i]
        point = Point(people[i], at, np.exp(-at), counts, parts, laws[0], laws[1])
        if adapt:
            _adapt(point, frame)
        for axis in range(0 if parts.back_time else 1, 2 if tolerance < np.inf else 0):
            other, lowest = rules[ends[1] : ends[2]], rung[axis]
            for k in range(lowest, len(values)):
                rule = rules[ends[k] : ends[k + 1]]
                across, along = (rule, other) if axis == 0 else (other, rule)
                values[k] = _integrate(
                    point, frame, across, along, False, score, hessians[i], score
                )
                rung[axis] = k
                if k >= lowest + 2 and np.ptp(values[k - 2 : k + 1]) < tolerance:
                    rung[axis] = k - 2
                    break
        across, along = (
            rules[ends[rung[0]] : ends[rung[0] + 1]],
            rules[ends[rung[1]] : ends[rung[1] + 1]],
        )
        loglik[i] = _integrate(point, frame, across, along, True, means[i], hessians[i], score)
    return loglik, means, hessians
