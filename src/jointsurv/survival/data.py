"""A hazard model's data: who is at risk when, with which covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.design import Design, build_design
from jointsurv.cohort.formulas import parse, subject_rows
from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.errors import FormulaError, NoEventsError, OptionError, check_option, listing
from jointsurv.longitudinal.paths import PREDICT_FROM, Marker, Path, pieces_at
from jointsurv.numerics import Array

Markers: TypeAlias = Marker | Sequence[Marker] | None


@dataclass(frozen=True, eq=False)
class Spells:
    """Intervals (start, stop] of follow-up within which no marker's path changes piece."""

    subject: Array
    start: Array
    stop: Array
    pieces: tuple[Array, ...]  # for each marker, the piece in force


@dataclass(frozen=True, eq=False)
class HazardData:
    """What a hazard model takes from a cohort. Arrays have a row for every subject.

    Attributes
    ----------
    entry : ndarray
        The later of entry and the first measurement of every marker; infinite if there is none.
    event : ndarray
        Whether the subject was at risk, and left by the cause that is modelled.
    """

    cohort: Cohort
    markers: tuple[Marker, ...]
    paths: tuple[Path, ...]
    design: Design
    adjusters: Array
    stratum: Array
    strata: list
    entry: Array
    event: Array
    spells: Spells

    @property
    def names(self) -> list[str]:
        """The names of the coefficients, markers first."""
        return [marker.name for marker in self.markers] + self.design.names

    @property
    def at_risk(self) -> Array:
        """Whether each subject is ever at risk."""
        return self.entry < self.cohort.exit_time

    def unused(self, start: float, horizon: float) -> pd.Series:
        """The reason why a subject is never at risk within a window, by id."""
        reasons = {
            "a marker was never measured": np.isinf(self.entry),
            "first measured at exit": ~self.at_risk,
            "followed only outside the window": (self.entry >= horizon)
            | (self.cohort.exit_time <= start),
        }
        reason = np.select(list(reasons.values()), list(reasons), "")
        return pd.Series(reason, self.cohort.ids, name="reason")[reason != ""]


def check_window(start: float | None, horizon: float | None) -> None:
    """Raise `OptionError` unless those given are numbers, in order."""
    for name, value in (("start", start), ("horizon", horizon)):
        if value is not None and not (np.isreal(value) and np.ndim(value) == 0 and value == value):
            raise OptionError(f"{name}={value!r} must be a number on the cohort's time axis.")
    if start is not None and horizon is not None and start >= horizon:
        raise OptionError(f"start={start} must come before horizon={horizon}.")


def as_markers(marker: Markers) -> tuple[Marker, ...]:
    """The `marker` argument as a tuple."""
    given = () if marker is None else marker if isinstance(marker, list | tuple) else (marker,)
    markers = tuple(each for each in given if isinstance(each, Marker))
    if len(markers) < len(given):
        raise OptionError(
            "marker= takes a fit of mixed_model, last_value('column'), or a list of these."
        )
    return markers


def hazard_data(
    cohort: Cohort,
    formula: str,
    marker: Markers,
    *,
    predict_from: str,
    strata: Grouping | None,
    cause: str | None,
) -> HazardData:
    """Check a hazard model's arguments, and evaluate its covariates."""
    require_cohort(cohort)
    check_option("predict_from", predict_from, PREDICT_FROM)
    status, markers, terms = cohort.cause_status(cause), as_markers(marker), parse(formula)
    outcomes = {cohort.roles.exit, cohort.roles.event} & set(terms.variables)
    if terms.response or outcomes:
        raise FormulaError(
            f"{formula!r} should list covariates only; the outcome is the cohort's exit and event."
        )
    design, adjusters = build_design(terms, subject_rows(cohort), baseline=True)
    names = [each.name for each in markers] + design.names
    if len(set(names)) < len(names):
        twice = listing(name for name in names if names.count(name) > 1)
        raise FormulaError(f"{twice} is in the model twice.")
    if not names:
        raise FormulaError("The model has no term: give a formula, a marker or both.")

    paths = tuple(each.path(cohort, predict_from) for each in markers)
    entry = cohort.entry_time
    for path in paths:
        first = np.full(len(cohort), np.inf)
        first[path.subject[::-1]] = path.start[::-1]
        entry = np.maximum(entry, first)
    at_risk = entry < cohort.exit_time
    event = at_risk & (cohort.status == status)
    if not event.any():
        after = " after a measurement of the marker" if markers else ""
        raise NoEventsError(f"No subject has the event {list(cohort.causes)[status - 1]!r}{after}.")
    stratum, labels = group_codes(cohort, strata, "strata", at_risk)
    spells = _spells(paths, entry, cohort.exit_time)
    return HazardData(
        cohort, markers, paths, design, adjusters, stratum, labels, entry, event, spells
    )


def _spells(paths: tuple[Path, ...], entry: Array, exit: Array) -> Spells:
    pieces: tuple[Array, ...]
    if not paths:
        subject, start, pieces = np.arange(len(entry)), entry, ()
    elif len(paths) == 1:
        subject, start = paths[0].subject, paths[0].start
        pieces = (np.arange(len(subject)),)
    else:
        subject = np.concatenate([path.subject for path in paths])
        start = np.concatenate([path.start for path in paths])
        order = np.lexsort((start, subject))
        subject, start = subject[order], start[order]
        pieces = tuple(pieces_at(p.subject, p.start, subject, start, side="right") for p in paths)
    is_last = np.diff(subject, append=-1) != 0
    stop = np.where(is_last, exit[subject], np.roll(start, -1))
    start = np.maximum(start, entry[subject])
    keep = np.flatnonzero(start < stop)
    return Spells(subject[keep], start[keep], stop[keep], tuple(piece[keep] for piece in pieces))
