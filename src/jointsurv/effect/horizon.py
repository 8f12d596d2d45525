"""The window of time that the data support, with its censoring weights and risk sets."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from numbers import Real

import numpy as np

from jointsurv.errors import HorizonError, OptionError
from jointsurv.numerics import Array
from jointsurv.survival.censoring import CensoringWeights
from jointsurv.survival.counts import Timeline, reciprocal
from jointsurv.survival.data import HazardData
from jointsurv.survival.equations import require_varying
from jointsurv.survival.risk_sets import RiskSets

# A group that is still recruiting needs this many at risk, or one death could end its curve.
SMALLEST_OPEN_GROUP = 5
# The survivors that a group may lose sight of, and the share of all survivors that all may.
HANDFUL, HANDFUL_SHARE = 10, 0.1


@dataclass(frozen=True)
class Guards:
    """The limits that keep the weights stable; see `average_effect`."""

    min_at_risk: int
    min_uncensored: float

    def __post_init__(self) -> None:
        numbers = all(isinstance(value, Real) for value in vars(self).values())
        if not (numbers and self.min_at_risk >= 1 and 0 <= self.min_uncensored <= 1):
            raise OptionError("min_at_risk must be at least 1, and min_uncensored from 0 to 1.")


@dataclass(frozen=True, eq=False)
class Window:
    """The events in (start, horizon], and why the data support nothing later, if that is known."""

    start: float
    horizon: float
    limit: str | None
    censoring: CensoringWeights
    sets: RiskSets


def supported_window(
    data: HazardData,
    groups: tuple[Array, list],
    averaged: Array,
    guards: Guards,
    start: float | None,
    horizon: float | None,
    sets_of: Callable[[float, float, CensoringWeights], RiskSets],
    every_term: bool,
) -> Window:
    """The window asked for, or the longest usable one; a request beyond that is an error.

    Within it `every_term` that is averaged must vary among those at risk, or else at least one.
    """
    cohort, used, slack = data.cohort, data.at_risk, data.cohort.tolerance
    codes, labels = groups
    line = Timeline(data.entry[used], cohort.exit_time[used], codes[used], len(labels))
    first, last, limit = _well_attended(data, line, guards, start)
    earliest = float(line.times[first - 1])
    if start is not None and start < earliest - slack and first > 1:
        raise HorizonError(
            f"start={start} is too early: too few subjects have entered. The first usable time is "
            f"{_rounded(earliest, ROUND_CEILING)}; min_at_risk and min_uncensored set the limit."
        )
    begin = earliest if start is None else max(float(start), earliest)
    # Early risk sets that are too thin to use are too thin to estimate survival from.
    origin = begin + slack if first > 1 else -np.inf
    censoring = CensoringWeights(line, used, codes, cohort.weights, cohort.status > 0, origin)
    first = min(int(np.searchsorted(line.times, begin + slack, "right")), last)
    last, limit = _well_observed(censoring, labels, guards, first, last, limit)
    latest = float(line.times[last])
    end = latest if horizon is None else min(float(horizon), latest)
    if end <= begin:
        raise HorizonError(f"No usable time lies between {begin:g} and {end:g}: {limit}.")
    sets = sets_of(begin, end, censoring)
    require_varying([data.names[j] for j in averaged], sets.variance[:, averaged].max(axis=0) > 0)

    # An effect is undefined while everyone at risk has the same value.
    varying = [sets.time[sets.variance[:, term] > 0] for term in averaged]
    firsts, lasts = np.array([(times.min(), times.max()) for times in varying]).T
    flat_start = sets.time[sets.time < (firsts.max() if every_term else firsts.min())]
    if len(flat_start):
        if start is None:
            later = flat_start.max(), horizon, sets_of, every_term
            return supported_window(data, groups, averaged, guards, *later)
        raise HorizonError(
            f"start={start} is too early: an averaged term does not yet vary. The first usable "
            f"time is {_rounded(flat_start.max(), ROUND_CEILING)}."
        )
    shortest = int(lasts.argmin() if every_term else lasts.argmax())
    if varying[shortest].max() < sets.time.max():
        latest = end = float(varying[shortest].max())
        limit = f"{data.names[averaged[shortest]]!r} no longer varies among those at risk"
        sets = sets_of(begin, end, censoring)
    if horizon is not None and horizon > latest + slack:
        raise HorizonError(
            f"horizon={horizon} is more than the data support: {limit}. The last usable time is "
            f"{_rounded(latest, ROUND_FLOOR)}."
        )
    return Window(begin, end, limit if horizon is None else None, censoring, sets)


def _well_attended(
    data: HazardData, line: Timeline, guards: Guards, start: float | None
) -> tuple[int, int, str]:
    """The run of positions with enough at risk that holds `start`, or else the most events."""
    heads = line.at_risk()
    crowded = heads.sum(axis=0) >= guards.min_at_risk
    recruiting = np.cumsum(line.entering()[:, ::-1], axis=1)[:, ::-1] > 0
    thin = recruiting & (heads < min(SMALLEST_OPEN_GROUP, guards.min_at_risk))
    weight = line.at_risk(data.cohort.weights[data.at_risk])
    growing = np.arange(len(line.times)) < weight.argmax(axis=1)[:, None]
    thin |= growing & (weight < guards.min_uncensored * weight.max(axis=1, keepdims=True))
    usable = crowded & ~thin.any(axis=0)
    if not usable.any():
        reason = (
            f"fewer than min_at_risk={guards.min_at_risk} subjects are ever at risk together"
            if not crowded.any()
            else "the censoring groups are never all under observation together; try "
            "censoring='pooled'"
        )
        raise HorizonError(f"The data support no window of time: {reason}.")
    begins, ends = np.flatnonzero(np.diff(usable, prepend=False, append=False)).reshape(-1, 2).T
    if start is None:
        events = np.cumsum(line.leaving(data.event[data.at_risk]).sum(axis=0))
        run = int((events[ends - 1] - events[begins - 1]).argmax())
    else:
        run = min(int(np.searchsorted(line.times[ends - 1], start, "right")), len(ends) - 1)
    if ends[run] == len(usable):
        limit = "follow-up ends"
    elif crowded[ends[run]]:
        limit = "a censoring group runs low before its last members enter"
    else:
        limit = f"fewer than min_at_risk={guards.min_at_risk} subjects remain at risk"
    return int(begins[run]), int(ends[run]) - 1, limit


def _well_observed(
    censoring: CensoringWeights, labels: list, guards: Guards, first: int, last: int, limit: str
) -> tuple[int, str]:
    """Cut the run where a group that has survivors is nearly all censored."""
    # 1/W is the chance of being under observation. It peaks at one when all enter together.
    observed = reciprocal(censoring.values)
    peak = np.maximum.accumulate(observed, axis=1)
    unseen = (observed == 0) & (censoring.survival > 0)
    scarce = (observed > 0) & (observed < (guards.min_uncensored - 1e-12) * peak)
    if guards.min_uncensored > 0:
        scarce |= unseen & ~_lost_by_chance(censoring, unseen, first)[:, None]
    failing = scarce[:, first : last + 1]
    if not failing.any():
        return last, limit
    offset = int(failing.any(axis=0).argmax())
    group = f" in group {labels[failing[:, offset].argmax()]!r}" if len(labels) > 1 else ""
    reason = f"the share uncensored{group} falls below min_uncensored={guards.min_uncensored}"
    return first + offset - 1, reason


def _lost_by_chance(censoring: CensoringWeights, unseen: Array, first: int) -> Array:
    """Whether each group's last member, when censored, stood for no more than a handful.

    Every small group ends so sooner or later, as any Kaplan–Meier curve does, and that should
    not end the window for everyone. The allowance is nothing to a large cohort.
    """
    groups = np.arange(len(unseen))
    when = first + unseen[:, first:].argmax(axis=1)
    survivors = censoring.size[:, None] * censoring.survival[:, when]
    lost = (survivors * unseen[:, when]).sum(axis=0)
    people = np.bincount(censoring.timeline.group) * censoring.survival[groups, when]
    return (people <= HANDFUL) & (lost <= HANDFUL_SHARE * survivors.sum(axis=0))


def _rounded(time: float, direction: str) -> str:
    """A time for a message, rounded towards the side on which it can be passed back."""
    return f"{float(Context(prec=6, rounding=direction).create_decimal(repr(float(time)))):g}"
