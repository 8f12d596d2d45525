"""A hazard model's data: who is at risk when, with which covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.errors import FormulaError, NoEventsError, OptionError, check_option
from jointsurv.inference.bootstrap import cluster_codes
from jointsurv.longitudinal.extremes import EXTREMES
from jointsurv.longitudinal.paths import (
    PREDICT_FROM,
    Marker,
    Markers,
    Path,
    as_markers,
    markers_on,
    pieces_at,
)
from jointsurv.longitudinal.terms import HazardColumn, HazardTerms, hazard_terms
from jointsurv.numerics import Array

TIES = ("efron", "breslow")


@dataclass(frozen=True, eq=False)
class Spells:
    """Intervals (start, stop] of follow-up within which no marker's path changes piece."""

    subject: Array
    start: Array
    stop: Array
    pieces: tuple[Array, ...]  # for each path, the piece in force


@dataclass(frozen=True, eq=False)
class HazardData:
    """What a hazard model takes from a cohort. Arrays have a row for every subject.

    The engine works on *covariates*: a formula's columns without their functions of time, which
    it counts as part of the coefficient. Those that read a marker come first.

    Attributes
    ----------
    covariates : tuple of HazardColumn
        The first column of each.
    paths : tuple of Path
        One for each covariate that reads a marker, its function of the subject included.
    subject_parts : ndarray
        Each covariate's function of the subject.
    offset, cluster : ndarray or None
    entry : ndarray
        The later of entry and the first measurement of every marker; infinite if there is none.
    event : ndarray
        Whether the subject was at risk, and left by the cause that is modelled.
    """

    cohort: Cohort
    markers: tuple[Marker, ...]
    terms: HazardTerms
    covariates: tuple[HazardColumn, ...]
    paths: tuple[Path, ...]
    subject_parts: Array
    offset: Array | None
    stratum: Array
    strata: list
    cluster: Array | None
    entry: Array
    event: Array
    spells: Spells

    @property
    def names(self) -> list[str]:
        """The names of the covariates."""
        return [column.covariate for column in self.covariates]

    @cached_property
    def owner(self) -> Array:
        """Each column's covariate."""
        names = self.names
        return np.array([names.index(column.covariate) for column in self.terms.columns])

    @property
    def changing(self) -> Array:
        """The covariates to which the formula gives a function of time."""
        return np.unique(self.owner[[column.changes for column in self.terms.columns]])

    @property
    def adjusters(self) -> Array:
        """The covariates that read no marker."""
        return self.subject_parts[:, len(self.paths) :]

    @property
    def at_risk(self) -> Array:
        """Whether each subject is ever at risk."""
        return self.entry < self.cohort.exit_time

    def absences(self, start: float, horizon: float) -> dict[str, Array]:
        """For each reason to be never at risk within a window, those to whom it is the first."""
        unmeasured = np.isinf(self.entry)
        outside = (self.entry >= horizon) | (self.cohort.exit_time <= start)
        return {
            "a marker was never measured": unmeasured,
            "first measured at exit": ~self.at_risk & ~unmeasured,
            "followed only outside the window": outside & self.at_risk,
        }

    def unused(self, start: float, horizon: float) -> pd.Series:
        """The reason why a subject is never at risk within a window, by id."""
        reasons = self.absences(start, horizon)
        reason = np.select(list(reasons.values()), list(reasons), "")
        return pd.Series(reason, self.cohort.ids, name="reason")[reason != ""]


def check_window(start: float | None, horizon: float | None) -> None:
    """Raise `OptionError` unless those given are numbers, in order."""
    for name, value in (("start", start), ("horizon", horizon)):
        if value is not None and not (np.isreal(value) and np.ndim(value) == 0 and value == value):
            raise OptionError(f"{name}={value!r} must be a number on the cohort's time axis.")
    if start is not None and horizon is not None and start >= horizon:
        raise OptionError(f"start={start} must come before horizon={horizon}.")


def settled_options(
    cohort: Cohort, options: Mapping[str, Any]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """A call's options, checked and with its markers fitted to `cohort`, and any notes on that."""
    require_cohort(cohort)
    cohort.require_exact_times("A partial likelihood")
    check_option("ties", options["ties"], TIES)
    check_option("extremes", options["extremes"], EXTREMES)
    check_window(options["start"], options["horizon"])
    markers, notes = markers_on(cohort, options["marker"])
    several = isinstance(options["marker"], list | tuple)
    return {**options, "marker": list(markers) if several else next(iter(markers), None)}, notes


def data_of_call(cohort: Cohort, options: Mapping[str, Any]) -> HazardData:
    """`hazard_data` from the options of `cox` or `average_effect`."""
    shared = ("formula", "marker", "association", "predict_from", "strata", "cluster", "cause")
    window = options["start"], options["horizon"]
    return hazard_data(cohort, **{name: options[name] for name in shared}, window=window)


def hazard_data(
    cohort: Cohort,
    formula: str | HazardTerms,
    marker: Markers,
    *,
    predict_from: str,
    strata: Grouping | None,
    cause: str | None,
    association: Any = "value",
    cluster: Grouping | None = None,
    window: tuple[float | None, float | None] = (None, None),
) -> HazardData:
    """Check a hazard model's arguments, and evaluate its covariates.

    In place of a formula it takes the terms of an earlier fit, whose knots and levels then stand.
    """
    require_cohort(cohort)
    check_option("predict_from", predict_from, PREDICT_FROM)
    status, markers = cohort.cause_status(cause), as_markers(marker)
    terms = formula
    if not isinstance(terms, HazardTerms):
        learning = {"association": association, "cause": cause, "window": window}
        terms = hazard_terms(terms, markers, cohort, **learning)
    if not terms.columns:
        raise FormulaError("The model has no term: give a formula, a marker or both.")
    names = [column.covariate for column in terms.columns]
    first = sorted(map(names.index, set(names)), key=lambda j: (terms.columns[j].marker is None, j))
    covariates, parts = tuple(terms.columns[j] for j in first), terms.subject_part(cohort)[:, first]

    own, of_columns = terms.paths(markers, cohort, predict_from)
    paths = tuple(
        _scaled(of_columns[j], parts[:, k]) for k, j in enumerate(first) if j in of_columns
    )
    entry = cohort.entry_time
    for path in own:
        measured = np.full(len(cohort), np.inf)
        measured[path.subject[::-1]] = path.start[::-1]
        entry = np.maximum(entry, measured)
    at_risk = entry < cohort.exit_time
    event = at_risk & (cohort.status == status)
    if not event.any():
        after = " after a measurement of the marker" if markers else ""
        raise NoEventsError(f"No subject has the event {list(cohort.causes)[status - 1]!r}{after}.")
    return HazardData(
        cohort,
        markers,
        terms,
        covariates,
        paths,
        parts,
        terms.offset(cohort) if terms.offsets.columns else None,
        *group_codes(cohort, strata, "strata", at_risk),
        cluster_codes(cohort, cluster),
        entry,
        event,
        _spells(paths, entry, cohort.exit_time),
    )


def _scaled(path: Path, part: Array) -> Path:
    if (part == 1).all():
        return path
    return replace(path, coefficients=path.coefficients * part[path.subject, None])


def _spells(paths: tuple[Path, ...], entry: Array, exit: Array) -> Spells:
    distinct = {id(path.start): path for path in paths}
    if not paths:
        subject, start, pieces = np.arange(len(entry)), entry, {}
    elif len(distinct) == 1:
        subject, start = paths[0].subject, paths[0].start
        pieces = {id(start): np.arange(len(subject))}
    else:
        subject = np.concatenate([path.subject for path in distinct.values()])
        start = np.concatenate([path.start for path in distinct.values()])
        order = np.lexsort((start, subject))
        subject, start = subject[order], start[order]
        pieces = {
            key: pieces_at(path.subject, path.start, subject, start, side="right")
            for key, path in distinct.items()
        }
    is_last = np.diff(subject, append=-1) != 0
    stop = np.minimum(np.where(is_last, np.inf, np.roll(start, -1)), exit[subject])
    start = np.maximum(start, entry[subject])
    keep = np.flatnonzero(start < stop)
    in_force = tuple(pieces[id(path.start)][keep] for path in paths)
    return Spells(subject[keep], start[keep], stop[keep], in_force)
