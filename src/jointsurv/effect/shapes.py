"""How much shape a term's β(t) may have, and the broken lines that give it that."""

import numpy as np

from jointsurv.numerics import Array
from jointsurv.survival.risk_sets import RiskSets

MIN_EVENTS = 15
SHAPES = {0: "a constant", 2: "a straight line"}
# Keeps a quantile from sitting on an exact tie, where the least change of a weight would move it.
OFF_TIE = 1 - np.pi * 1e-4


def quantiles(values: Array, weights: Array, pieces: int) -> Array:
    """The values that cut the weight into equal pieces, with the least and the greatest."""
    order = np.argsort(values, kind="stable")
    cumulative = np.cumsum(weights[order])
    places = np.searchsorted(cumulative, cumulative[-1] * OFF_TIE * np.arange(pieces) / pieces)
    return values[order[np.r_[places, -1]]]


def supporting_events(sets: RiskSets, term: int) -> int:
    """The events on the rarer side of a term's mean over events: in its rarer level, if binary."""
    values = sets.event_values[:, 1 + term] + sets.centring[sets.event_set, term]
    values = values[sets.variance[sets.event_set, term] > 0]
    above = int((values > values.mean()).sum())
    return min(above, len(values) - above)


def thinned(knots: Array, events: int, min_events: int) -> Array:
    """As many of the knots as leave each `min_events`: all, every second, the ends, or none."""
    while len(knots) > 2 and len(knots) * min_events > events:
        knots = np.r_[knots[:-1:2], knots[-1]]
    return knots if len(knots) > 1 and len(knots) * min_events <= events else knots[:0]


def broken_line(knots: Array, times: Array) -> Array:
    """A column for each knot: one there, zero at the others, and level beyond the outer two."""
    if len(knots) < 2:
        return np.ones((len(times), 1))
    return np.column_stack([np.interp(times, knots, unit) for unit in np.eye(len(knots))])
