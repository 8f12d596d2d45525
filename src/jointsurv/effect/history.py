"""What the censoring models know of a subject: covariates, and the markers' history so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.effect.shapes import quantiles
from jointsurv.errors import DataError, OptionError, listing
from jointsurv.longitudinal.last_value import LastValue
from jointsurv.longitudinal.paths import Marker, pieces_at
from jointsurv.numerics import Array
from jointsurv.survival.data import HazardData

RANDOM_EFFECTS = "random_effects"
MOST_LEVELS = 100
MOST_TRENDS = 4


@dataclass(frozen=True, eq=False)
class Regressors:
    """Designs with each column centred, and scaled by its range.

    Attributes
    ----------
    of_censoring, at_entry : ndarray
        By subject and column: the covariates, with the time of entry or with each marker then.
    history, trends : ndarray
        By column, subject and period: each marker's latest measurement, and the products of the
        averaged terms with time.
    """

    of_censoring: Array
    at_entry: Array
    history: Array
    trends: Array


def regressors(
    data: HazardData,
    subjects: Array,
    times: Array,
    averaged: Array,
    variables: str | Sequence[str] | None,
) -> Regressors:
    """The designs for some subjects, with a row of `times` for each, the first being their entry.

    The hazard's own covariates, strata and markers are always in them; `variables` adds more.
    """
    markers = [each for marker in data.markers for each in _coded(data, marker)]
    history = np.zeros((len(markers), *times.shape))
    for own, marker in zip(history, markers, strict=True):
        asked = np.repeat(subjects, times.shape[1]), times.ravel()
        own[:] = last_measurements(data, marker, *asked, detrended=True).reshape(times.shape)
    history = _scaled(history.reshape(len(markers), times.size).T).T.reshape(-1, *times.shape)
    columns = [data.subject_parts[subjects]]
    columns += [] if data.offset is None else [data.offset[subjects, None]]
    if 1 < len(data.strata) <= MOST_LEVELS:
        columns.append(data.stratum[subjects, None] == np.arange(len(data.strata)))
    named = [variables] if isinstance(variables, str) else variables or []
    rows = np.searchsorted(np.flatnonzero(data.at_risk), subjects)
    for column in known_at_entry(data, [name for name in named if name not in data.terms.markers]):
        if column.dtype.kind not in "fiub" and column.nunique() > MOST_LEVELS:
            raise OptionError(f"{column.name!r} in split_on= has over {MOST_LEVELS} levels.")
        coded = column.to_frame() if column.dtype.kind in "fiub" else pd.get_dummies(column)
        columns.append(coded.to_numpy(dtype=float)[rows])
    covariates, first = _scaled(np.hstack(columns)), history[:, :, 0].T
    shifting = np.hstack([first, _scaled(data.subject_parts[subjects][:, averaged])])
    shifting = shifting if shifting.shape[1] <= MOST_TRENDS else first
    return Regressors(
        np.hstack([covariates, _scaled(times[:, :1])]),
        np.hstack([covariates, first]),
        history,
        shifting.T[:, :, None] * np.linspace(-0.5, 0.5, times.shape[1]),
    )


def _scaled(columns: Array) -> Array:
    """Those that vary, around the middle of their range and in units of it."""
    low, high = columns.min(axis=0), columns.max(axis=0)
    varies = high - low > 1e-12 * np.maximum(np.abs(low), np.abs(high))
    return (columns - (low + high) / 2)[:, varies] / (high - low)[varies]


def _coded(data: HazardData, marker: Marker) -> Sequence[Marker]:
    return marker.coded(data.cohort) if isinstance(marker, LastValue) else [marker]


def last_measurements(
    data: HazardData, marker: Marker, subjects: Array, times: Array, *, detrended: bool = False
) -> Array:
    """The last measurement up to each time, or the mean of several taken together.

    `detrended` takes out the median slope within subjects, which makes a late entrant's first
    measurement comparable with an early one's.
    """
    visits, values = marker.measured(data.cohort)
    subject, time = data.cohort.visit_subject[visits], data.cohort.visit_time[visits]
    new = (np.diff(subject, prepend=-1) != 0) | (np.diff(time, prepend=0) != 0)
    occasion, subject, time = np.cumsum(new) - 1, subject[new], time[new]
    means = np.bincount(occasion, values) / np.bincount(occasion)
    first = np.flatnonzero(np.diff(subject, prepend=-1))
    last = np.r_[first[1:], len(subject)] - 1
    first, last = first[last > first], last[last > first]
    if detrended and len(first):
        span = time[last] - time[first]
        weights = data.cohort.weights[subject[first]] * span
        means = means - quantiles((means[last] - means[first]) / span, weights, 2)[1] * time
    return means[pieces_at(subject, time, subjects, times, side="right")]


def known_at_entry(data: HazardData, names: Sequence[str]) -> list[pd.Series]:
    """The columns that `split_on` names, for those who are ever at risk."""
    markers, used = {marker.name: marker for marker in data.markers}, np.flatnonzero(data.at_risk)
    columns: list[pd.Series] = []
    for name in dict.fromkeys(names):
        if name in markers:
            for each in _coded(data, markers[name]):
                values = last_measurements(data, each, used, data.entry[used])
                columns.append(pd.Series(values, name=f"{each.name} at entry"))
        elif name == RANDOM_EFFECTS:
            columns += _random_effects(data)
        elif name in (data.cohort.roles.exit, data.cohort.roles.event):
            raise OptionError(
                f"split_on= takes only what is known at entry, which {name!r} is not."
            )
        else:
            columns.append(data.cohort.subject_column(name)[data.at_risk])
    for column in columns:
        if column.isna().any():
            ids = listing(column.index[column.isna()])
            raise DataError(
                f"The model of censoring needs {column.name!r}, which is missing for ids {ids}."
            )
    return columns


def _random_effects(data: HazardData) -> list[pd.Series]:
    fits: list[Any] = [marker for marker in data.markers if hasattr(marker, "random_effects")]
    if not fits:
        raise OptionError(f"split_on={RANDOM_EFFECTS!r} needs a mixed model as a marker.")
    return [
        column.rename(f"{fit.name} {name} effect")
        for fit in fits
        for name, column in fit.random_effects.reindex(data.cohort.ids[data.at_risk]).items()
    ]
