"""The guard that keeps a few wild measurements from deciding a hazard fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.errors import FitError, JointsurvError, OptionError, check_option, checks_keywords
from jointsurv.longitudinal.paths import Markers, markers_on
from jointsurv.numerics import Array

EXTREMES = ("error", "keep")
MOST_SHIFT = 2.0
NEAR_SHIFT = 1.5
MOST_NAMED = 5
# Up to this standardised residual a value cannot dominate a risk set, and its influence is true.
MILD = 10.0

REMEDIES = (
    "Check the values, which the mixed model lists in `.extremes`. Correct them, or remove them "
    "with cohort = js.without_extremes(cohort, marker), and fit again. If they are "
    "real, model a transform of the marker, such as its log, or give mixed_model "
    "family='student'. To use them as they are, pass extremes='keep'."
)


class ExtremesError(FitError):
    """A few extreme measurements decide a marker's coefficient."""


@dataclass(frozen=True, eq=False)
class ExtremesCheck:
    """What `guard_extremes` found.

    Attributes
    ----------
    shift : float or None
        The most standard errors by which setting the extremes aside moved a marker's coefficient;
        None if there were none, or they were kept unchecked.
    refitted : bool
        False if they were so mild that `shift` is a bound from influence values.
    """

    markers: tuple[Any, ...]
    shift: float | None = None
    refitted: bool = True

    @property
    def notes(self) -> tuple[str, ...]:
        """A note that names the extreme measurements for a summary, if there are any."""
        named = describe_extremes(self.markers)
        if not named:
            return ()
        if self.shift is None:
            return (f"{named} The fit uses all values, unchecked (extremes='keep').",)
        if not self.refitted:
            return (f"{named} The fit uses all values; these are too mild to decide it.",)
        return (
            f"{named} The fit uses all values; without these, no marker's coefficient moves by "
            f"more than {np.ceil(10 * self.shift) / 10:.1f} standard errors.",
        )


def guard_extremes(
    cohort: Cohort,
    markers: Sequence[Any],
    estimates: Callable[[], pd.DataFrame],
    refit: Callable[[Cohort, list[Any]], pd.DataFrame],
    extremes: str = "error",
    *,
    refit_markers: bool = True,
    exposure: Callable[[Array], float] | None = None,
) -> ExtremesCheck:
    """Refuse a hazard fit whose markers' coefficients rest on extreme measurements.

    A wild value may inflate a standard error or shrink it, so a coefficient's move is measured in
    the smaller of its standard errors with and without the extremes.

    Parameters
    ----------
    cohort : Cohort
    markers : sequence
        The fit's markers, fitted to `cohort`. Those that are not mixed models have no extremes.
    estimates : callable
        Gives the `estimate` and `se` of the coefficients that involve a marker.
    refit : callable
        From a cohort and its markers, both without the extremes, to a table with the same rows
        or more. Neither function is called unless there are extremes to check.
    extremes : {"error", "keep"}
    refit_markers : bool
        False spares their fits where `refit` has no use for them.
    exposure : callable, optional
        From subjects' positions to the standard errors by which they could move a coefficient:
        their own influence, and as much again for each as the most influential subject has.

    Raises
    ------
    ExtremesError
        If a coefficient moves by over two standard errors, or cannot be estimated without them.
    """
    check_option("extremes", extremes, EXTREMES)
    markers = tuple(markers)
    named = "" if extremes == "keep" else describe_extremes(markers)
    if not named:
        return ExtremesCheck(markers)
    fitted, screened = estimates(), _screened(markers)
    if exposure and (bound := _mild_bound(cohort, screened, fitted, exposure)) < NEAR_SHIFT:
        return ExtremesCheck(markers, bound, refitted=False)

    def shift_without(cleaned: Cohort, which: str) -> float:
        try:
            without = refit(cleaned, [each.refit(cleaned) for each in markers if refit_markers])
        except JointsurvError as error:
            reason = f"Without {which} the model cannot be fitted: {error}"
            raise ExtremesError(f"{named} {reason} {REMEDIES}") from error
        before, after = fitted["estimate"], without.reindex(fitted.index)
        shifts = (before - after["estimate"]).abs() / np.fmin(fitted["se"], after["se"])
        place = int(np.argmax(shifts.fillna(np.inf).to_numpy()))
        if not shifts.iloc[place] <= MOST_SHIFT:
            raise ExtremesError(
                f"{named} Without {which} the coefficient of {fitted.index[place]!r} moves from "
                f"{before.iloc[place]:.3g} to {after['estimate'].iloc[place]:.3g}, which is "
                f"{shifts.iloc[place]:.2f} standard errors. {REMEDIES}"
            )
        return float(shifts.iloc[place])

    shift = shift_without(_set_aside(cohort, screened), "them")
    # Milder extremes that pull the other way can hide part of the worst one's effect.
    if shift > NEAR_SHIFT and any(len(each.extremes) > 1 for each in screened):
        shift_without(_set_aside(cohort, screened, most=1), "the most extreme")
    return ExtremesCheck(markers, shift)


def _mild_bound(
    cohort: Cohort, markers: Sequence[Any], fitted: pd.DataFrame, exposure: Callable[[Array], float]
) -> float:
    """A generous estimate of the shift if the extremes are all mild, and otherwise infinity.

    Besides acting on their own subjects, they inflate a variance by some share, which changes a
    coefficient by a smaller share.
    """
    tables = [marker.extremes for marker in markers]
    squares = [table["residual"].to_numpy() ** 2 for table in tables]
    if max(own.max(initial=0) for own in squares) > MILD**2:
        return np.inf
    visits = [sum(len(group.data.time) for group in marker.groups) for marker in markers]
    share = sum(own.sum() / count for own, count in zip(squares, visits, strict=True))
    subjects = np.unique(cohort.visit_subject[np.concatenate([t.index for t in tables])])
    return share * float((fitted["estimate"] / fitted["se"]).abs().max()) + exposure(subjects)


def _screened(markers: Sequence[Any]) -> list[Any]:
    return [marker for marker in markers if hasattr(type(marker), "extremes")]


@checks_keywords
def without_extremes(cohort: Cohort, marker: Markers) -> Cohort:
    """The cohort with the extreme measurements of one or more markers made missing.

    Parameters
    ----------
    cohort : Cohort
        It is not modified. Its visits and their other columns all stay.
    marker : fit of `mixed_model`, or a list of markers
        A hazard model that is given them with the new cohort refits them to it.

    Examples
    --------
    >>> js.cox(js.without_extremes(pbc, albumin), "age", marker=albumin)  # doctest: +SKIP
    """
    require_cohort(cohort)
    markers = _screened(markers_on(cohort, marker)[0])
    if not markers:
        raise OptionError("without_extremes needs a fit of mixed_model, or a list that has one.")
    return _set_aside(cohort, markers)


def _set_aside(cohort: Cohort, markers: Sequence[Any], most: int | None = None) -> Cohort:
    columns: dict[str, pd.Series] = {}
    for each in markers:
        extreme = np.zeros(len(cohort.visits), dtype=bool)
        extreme[each.extremes.index[:most]] = True
        read = [name for name in each.expression.variables if name != cohort.roles.time]
        # A column that is constant for each subject, such as a baseline, is not the measurement.
        names = [name for name in read if name not in cohort.subjects.columns] or read
        for name in names if extreme.any() else ():
            columns[name] = columns.get(name, cohort.visits[name]).mask(extreme)
    return cohort.with_columns(visits=columns) if columns else cohort


def describe_extremes(markers: Sequence[Any]) -> str:
    """Sentences that name the markers' extreme measurements; empty if there are none."""
    tables = [(marker.name, marker.extremes) for marker in _screened(markers)]
    return " ".join(name_extremes(name, table) for name, table in tables if len(table))


def name_extremes(marker: str, table: pd.DataFrame) -> str:
    """A sentence that names the first rows of an `extremes` table by value, id and time."""
    id_name, time_name = table.columns[:2]
    rows = zip(table["value"].head(MOST_NAMED), table[id_name], table[time_name], strict=False)
    named = ", ".join(
        f"{value:.4g} ({id_name} {subject}, {time_name} {time:.4g})"
        for value, subject, time in rows
    )
    more = f" and {len(table) - MOST_NAMED:,} more" if len(table) > MOST_NAMED else ""
    return f"Extreme value{'s' * (len(table) > 1)} of {marker}: {named}{more}."
