"""A marker's path: what a hazard model needs to know of it at any time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeAlias, cast, runtime_checkable

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.design import Column, Design
from jointsurv.cohort.formulas import Expression, Rows, subject_rows
from jointsurv.errors import DataError, FormulaError, OptionError
from jointsurv.inference.call import Call
from jointsurv.numerics import Array

PREDICT_FROM = ("history", "all_visits")


class Source(Protocol):
    """A fitted model behind a path, through which the subjects of `cohort` influence it."""

    @property
    def cohort(self) -> Cohort: ...

    def pullback(self, gradient: Array) -> Array:
        """The derivative of some estimates in each subject's weight, subject by estimate.

        `gradient` is theirs in the path's coefficients: basis function by estimate by piece.
        """


@dataclass(frozen=True, eq=False)
class Path:
    """The value basis(t)′coefficients, in pieces that start at a subject's visits.

    Attributes
    ----------
    subject, start : ndarray
        Sorted. A piece holds for t > start, until the subject's next piece takes over. A subject
        who was never measured has none.
    coefficients : ndarray
        A row for each piece.
    basis : callable
        From times to a matrix with a row for each.
    source : Source, optional
        The fitted model that predicted the coefficients, if one did.
    """

    subject: Array
    start: Array
    coefficients: Array
    basis: Callable[[Array], Array]
    source: Source | None = None

    def at(self, subjects: Array, times: Array) -> Array:
        """The value for each pair of subject position and time; NaN before any measurement."""
        piece = pieces_at(self.subject, self.start, subjects, times, side="left")
        values = np.einsum("nl,nl->n", self.coefficients[piece], self.basis(times))
        return np.where(piece < 0, np.nan, values)


def pieces_at(subject: Array, start: Array, subjects: Array, times: Array, *, side: str) -> Array:
    """Each query's last piece that starts before its time ("left") or by then ("right"), or -1."""
    # Complex numbers sort by real and then imaginary part, which makes this one search.
    keys, queries = np.empty(len(subject), complex), np.empty(len(subjects), complex)
    keys.real, keys.imag, queries.real, queries.imag = subject, start, subjects, times
    piece = np.searchsorted(keys, queries, side="left" if side == "left" else "right") - 1
    return np.where((piece >= 0) & (subject[piece] == subjects), piece, -1)


@runtime_checkable
class Marker(Protocol):
    """Anything that can be passed as `marker=`."""

    @property
    def name(self) -> str: ...

    @property
    def expression(self) -> Expression: ...

    def measured(self, cohort: Cohort) -> tuple[Array, Array]:
        """The visits at which the marker was measured, and its values."""

    def path(self, cohort: Cohort, predict_from: str) -> Path:
        """The marker's path for the subjects of any cohort."""

    def refit(self, cohort: Cohort) -> "Marker":
        """The same marker, estimated on another cohort."""


# Given subjects' positions, their true values at some visits and a generator, the measurements.
Observe: TypeAlias = Callable[[Array, Array, np.random.Generator], Array]


class Modelled(Marker, Protocol):
    """A marker that is a fitted model, of any family."""

    @property
    def call(self) -> Call: ...

    def with_response(self, column: str) -> Marker:
        """The marker, set to `refit` itself with a column in place of its response."""

    def draw(self, cohort: Cohort, rng: np.random.Generator) -> tuple[Path, Array | Observe]:
        """A new true path for each subject, with the SD of normal errors or a way to observe it."""


def call_of(marker: Marker) -> Call:
    """The call that made a modelled marker."""
    return cast(Modelled, marker).call


Markers: TypeAlias = Marker | Sequence[Marker] | None


def as_markers(marker: Markers) -> tuple[Marker, ...]:
    """The `marker` argument as a tuple."""
    given = () if marker is None else marker if isinstance(marker, list | tuple) else (marker,)
    markers = tuple(each for each in given if isinstance(each, Marker))
    if len(markers) < len(given):
        raise OptionError(
            "marker= takes a fit of mixed_model, last_value('column'), or a list of these."
        )
    return markers


def markers_on(cohort: Cohort, marker: Markers) -> tuple[tuple[Marker, ...], tuple[str, ...]]:
    """The `marker` argument with every model fitted to `cohort`, and a summary's notes on that.

    A model of another cohort gives only its formulas and options: equal ids need not be the same
    people, and the errors of a hazard fit must allow for the data behind its markers.
    """
    markers, notes = [], []
    for given in as_markers(marker):
        fitted_to = getattr(given, "cohort", cohort)
        markers.append(given if fitted_to is cohort else given.refit(cohort))
        if fitted_to is not cohort and not _same_measurements(given, fitted_to, cohort):
            notes.append(
                f"The model of {given.name} was fitted to another cohort, and has been refitted "
                "to this one."
            )
    return tuple(markers), tuple(notes)


def _same_measurements(marker: Marker, first: Cohort | None, second: Cohort) -> bool:
    if not first or not first.ids.equals(second.ids):
        return False
    data = ((c.weights, c.visit_time, *marker.measured(c)) for c in (first, second))
    return all(map(np.array_equal, *data))


@dataclass(frozen=True, eq=False)
class SeparatedDesign:
    """A design whose every column is a function of time times a function of the subject."""

    of_time: Design
    of_subject: Design

    def time_part(self, times: Array) -> Array:
        """Each column's function of time, a row for each time."""
        return self.of_time.matrix(Rows(lambda _: times, len(times), lambda _: ["(any)"]))

    def subject_part(self, cohort: Cohort) -> Array:
        """Each column's function of the subject, a row for each subject."""
        return self.of_subject.matrix(subject_rows(cohort))

    @cached_property
    def function(self) -> Array:
        """For each column, which of the distinct functions of time in `basis` it has."""
        keys = [
            frozenset((factor.expression.text, weights.tobytes()) for factor, weights in c.parts)
            for c in self.of_time.columns
        ]
        distinct = list(dict.fromkeys(keys))
        return np.array([distinct.index(key) for key in keys])

    def basis(self, times: Array) -> Array:
        """The distinct functions of time, a row for each time."""
        return self.time_part(times)[:, np.unique(self.function, return_index=True)[1]]

    def on_basis(self, terms: Array) -> Array:
        """From each column's multiple of its function of time to coefficients on `basis`."""
        return terms @ (self.function[:, None] == np.arange(self.function.max() + 1))


def separate(design: Design, cohort: Cohort) -> SeparatedDesign:
    """Split each column into its time and subject factors, or refuse by the column's name."""
    for column in design.columns:
        for factor, _ in column.parts:
            _require_separable(factor.expression.text, factor.expression.variables, cohort)
    return split_by_time(design, str(cohort.roles.time))


def split_by_time(design: Design, time: str) -> SeparatedDesign:
    """The factors of each column that read the column `time`, apart from the rest."""
    of_time, of_subject = [], []
    for column in design.columns:
        timed = tuple(part for part in column.parts if time in part[0].expression.variables)
        fixed = tuple(part for part in column.parts if time not in part[0].expression.variables)
        if any(factor.levels is not None for factor, _ in timed):
            raise FormulaError(f"{column.term!r} has no value between visits, so it has no path.")
        of_time.append(Column(column.name, column.term, timed))
        of_subject.append(Column(column.name, column.term, fixed))
    return SeparatedDesign(Design(tuple(of_time)), Design(tuple(of_subject)))


def _require_separable(text: str, variables: tuple[str, ...], cohort: Cohort) -> None:
    time = cohort.roles.time
    if time in variables and len(variables) > 1:
        raise FormulaError(
            f"{text!r} mixes time with other columns, so this model cannot be a marker. Write it "
            f"as sums and products of terms, as in '{time} + age + {time}:age'."
        )
    for name in () if time in variables else variables:
        if name in (cohort.roles.exit, cohort.roles.event):
            raise FormulaError(f"A marker's path cannot depend on the outcome {name!r}.")
        try:
            cohort.subject_column(name)
        except DataError as error:
            if name not in cohort.visits.columns:
                raise
            raise FormulaError(
                f"Column {name!r} changes between visits, so its value at an event time is unknown "
                f"and this model cannot be a marker. Use only {time!r} and columns that are "
                "constant for each subject."
            ) from error
