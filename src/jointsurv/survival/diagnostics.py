"""Residuals of a Cox model, and the score test of proportional hazards."""

import numpy as np
from scipy.special import chdtrc

from jointsurv.errors import FitError
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import first_dependent, sum_by
from jointsurv.survival.adjoint import set_multipliers, through_residuals
from jointsurv.survival.counts import Timeline
from jointsurv.survival.influence import Solved

TRANSFORMS = ("km", "identity", "log", "rank")


def martingale_residuals(solved: Solved) -> Array:
    """Each subject's events minus their expected number; NaN for those never at risk."""
    at, data = solved.at, solved.data
    sets = at.equations.sets
    by_subject = np.bincount(sets.subject, at.expected(), len(data.cohort)) / data.cohort.weights
    return np.where(data.at_risk, data.event - by_subject, np.nan)


def schoenfeld_residuals(solved: Solved) -> Array:
    """Each event's covariates minus their risk-weighted mean, in the order of the risk sets."""
    sets = solved.at.equations.sets
    of_terms = (sets.event_values - solved.at.centre[sets.event_set])[:, 1:]
    return of_terms[:, solved.data.owner] * solved.at.equations.basis[sets.event_set]


def transformed_time(solved: Solved, transform: str) -> Array:
    """The function of time along which each risk set's effect is allowed to change."""
    data, time = solved.data, solved.at.equations.sets.time
    used, exit = data.at_risk, data.cohort.exit_time
    if transform == "km":
        line = Timeline(data.entry[used], exit[used], np.zeros(used.sum(), dtype=np.intp), 1)
        hazard = line.hazard(np.ones(used.sum()), data.event[used])[1][0]
        return 1 - np.cumprod(1 - hazard)[np.searchsorted(line.times, time) - 1]
    if transform == "rank":
        ordered = np.sort(exit[used])
        return (np.searchsorted(ordered, time) + np.searchsorted(ordered, time, "right")) / 2
    if transform == "log" and time.min() <= 0:
        raise FitError("transform='log' needs positive event times.")
    return np.log(time) if transform == "log" else time


def trend_test(solved: Solved, trend: Array, blocks: list[Array]) -> list[tuple[float, int, float]]:
    """Score tests that blocks of coefficients are β + θ·trend(t) with θ zero: χ², df and p."""
    at, sets = solved.at, solved.at.equations.sets
    trend, basis = trend - trend.mean(), at.equations.basis
    score = trend @ (at.residual[:, solved.data.owner] * basis)
    cross = at.sandwiched(basis, basis, trend)
    adjustment = cross @ at.inverse
    variance = at.sandwiched(basis, basis, trend**2) - adjustment @ cross
    if (sets.members.weight != 1).any():
        # Sampling weights are not counts, so the score needs its sandwich variance.
        weights, none = set_multipliers(at, np.eye(len(score))), np.empty(0, dtype=np.intp)
        members = through_residuals(at, weights, none, trend).members
        members -= through_residuals(at, weights, none).members @ adjustment.T
        by_subject = sum_by(sets.subject, members, len(solved.data.cohort))
        variance = by_subject.T @ by_subject
    if any(first_dependent(variance[np.ix_(b, b)]) for b in blocks):
        raise FitError("The events fall at too few times for a change of every effect to be seen.")
    statistics = [score[b] @ np.linalg.solve(variance[np.ix_(b, b)], score[b]) for b in blocks]
    return [(s, len(b), chdtrc(len(b), s)) for s, b in zip(statistics, blocks, strict=True)]
