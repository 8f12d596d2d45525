"""The one hazard formula of `cox`, `average_effect` and `joint_model`.

Every column of a hazard is a product of three parts, any of which may be one:

    a feature of one marker × a function of the current time × a function of the subject.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.design import Column, Design, build_design
from jointsurv.cohort.formulas import Expression, Formula, Rows, parse, subject_rows
from jointsurv.errors import FormulaError, OptionError, check_option, listing
from jointsurv.longitudinal.features import Feature, corners
from jointsurv.longitudinal.hazard_formula import (
    MarkerFactor,
    Term,
    marker_factor,
    read_formula,
    time_names,
)
from jointsurv.longitudinal.last_value import LastValue
from jointsurv.longitudinal.paths import Marker, Path, call_of
from jointsurv.numerics import Array

ASSOCIATIONS = ("value", "slope", "area")


@dataclass(frozen=True, eq=False)
class HazardColumn:
    """One coefficient's column.

    Attributes
    ----------
    name, term : str
        The coefficient's name, and the term of the formula that it belongs to.
    covariate, steady_term : str
        Those two without their functions of time. The columns of a covariate add up to one β(t).
    marker : int or None
        The place among the markers of the one that it reads, and `feature` what it reads of it.
    observed : LastValue or None
        Set when that marker is carried forward: the marker, or one coded column of a category.
    variables : tuple of str
        The subject columns that it reads.
    """

    name: str
    term: str
    covariate: str
    steady_term: str
    marker: int | None
    feature: Feature | None
    observed: LastValue | None
    of_time: Column
    of_subject: Column
    variables: tuple[str, ...]

    @property
    def changes(self) -> bool:
        """Whether it has a function of time."""
        return bool(self.of_time.parts)

    def observed_path(self, cohort: Cohort) -> Path:
        """The marker's part of a column that is `observed`, with its feature applied."""
        assert self.observed is not None and self.feature is not None
        return self.feature.of_steps(self.observed.path(cohort))


@dataclass(frozen=True, eq=False)
class HazardTerms:
    """A hazard's columns, the markers' own first. It holds no subject's data.

    Attributes
    ----------
    markers : tuple of str
        The markers' names.
    start, end : float
        The earliest entry and the last exit of the cohort that it was learnt from.
    event_range : tuple of float
        Its first and last event times.
    time_name : str
        What a formula calls the current time.
    """

    columns: tuple[HazardColumn, ...]
    offsets: Design
    markers: tuple[str, ...]
    start: float
    end: float
    event_range: tuple[float, float]
    time_name: str

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def terms(self) -> list[str]:
        """Each column's term of the formula."""
        return [column.term for column in self.columns]

    @property
    def variables(self) -> list[str]:
        """The subject columns that the hazard's columns read."""
        return list(dict.fromkeys(name for column in self.columns for name in column.variables))

    def time_part(self, times: Array) -> Array:
        """Each column's function of time, a row for each time."""
        return Design(tuple(c.of_time for c in self.columns)).matrix(_time_rows(times))

    def subject_part(self, cohort: Cohort) -> Array:
        """Each column's function of the subject, a row for each subject."""
        return Design(tuple(c.of_subject for c in self.columns)).matrix(subject_rows(cohort))

    def offset(self, cohort: Cohort) -> Array:
        """The sum of the offsets, for each subject."""
        return self.offsets.matrix(subject_rows(cohort)).sum(axis=1)

    def paths(
        self, markers: Sequence[Marker], cohort: Cohort, predict_from: str
    ) -> tuple[list[Path], dict[int, Path]]:
        """Each marker's own path, and by its place the marker's part of each column with one."""
        learnt = {column.marker: column.observed for column in self.columns}
        own = [learnt.get(place) or marker for place, marker in enumerate(markers)]
        read = {id(each): each for each in (*own, *(c.observed for c in self.columns)) if each}
        paths = {key: each.path(cohort, predict_from) for key, each in read.items()}
        of_columns = {
            j: c.feature.of_steps(paths[id(c.observed)])
            if c.observed
            else c.feature.of_model(paths[id(own[c.marker])])
            for j, c in enumerate(self.columns)
            if c.feature and c.marker is not None
        }
        return [paths[id(each)] for each in own], of_columns

    @cached_property
    def kinks(self) -> Array:
        """The times at which a function of time or a feature jumps or bends, in order."""
        times = [time for c in self.columns if c.feature for time in c.feature.kinks]
        if any(column.changes for column in self.columns):
            times += corners(self.time_part, self.start, self.end)
        return np.unique(times)


def hazard_terms(
    formula: str,
    markers: Sequence[Marker],
    cohort: Cohort,
    *,
    association: str | Sequence[str] = "value",
    cause: str | None = None,
    window: tuple[float | None, float | None] = (None, None),
) -> HazardTerms:
    """Learn a hazard's columns from a cohort.

    Parameters
    ----------
    formula : str
        Covariates, a marker's name, `slope(m)`, `area(m)`, `area(m, window=)`, `lag(m, by=)`,
        their interactions with covariates and with functions of time, and `offset(x)`. The
        current time is the visit times' column, the exit's, or `time` if no column has that name.
        A whole area starts at the earliest entry, or at its `start=`. Windows and lags reach back
        no further than the earliest entry or visit: a window is cut there, and a lag waits there.
    markers : sequence of markers
    cohort : Cohort
    association : {"value", "slope", "area"} or a list of these
        Each marker's own terms. Beside a modelled marker, one that is carried forward is a
        covariate, and has its value. An empty list leaves every marker to the formula.
    cause : str, optional
        Splines in time have their knots at quantiles of this cause's event times; by default,
        of all the events'.
    window : tuple, optional
        Only the events in (start, horizon] place those knots.
    """
    cohort.require_follow_up()
    names = [marker.name for marker in markers]
    _require_distinct(names)
    written, offsets = read_formula(formula, markers, cohort)
    terms = [*_own_terms(association, markers, cohort), *written]
    terms.sort(key=lambda term: len(term) > 1 or not isinstance(term[0], MarkerFactor))
    terms = list({frozenset(term): term for term in terms}.values())
    coder = _Coder(markers, cohort, _event_times(cohort, cause, *window))
    present = {frozenset(term) for term in terms}
    columns = [column for term in terms for column in coder.columns(term, present)]
    _require_distinct([column.name for column in columns])
    start, end = float(cohort.entry_time.min()), float(cohort.exit_time.max())
    events = float(coder.event_times.min()), float(coder.event_times.max())
    return HazardTerms(
        tuple(columns), coder.offsets(offsets), tuple(names), start, end, events, coder.time_name
    )


def direct_columns(terms: HazardTerms, markers: Sequence[Marker]) -> list[str]:
    """The columns of covariates that also act through a marker, because its model has them."""
    return [column.name for column in terms.columns if _mediators(column, terms, markers)]


def direct_notes(terms: HazardTerms, markers: Sequence[Marker]) -> tuple[str, ...]:
    """A summary's note on `direct_columns`, if there are any."""
    found = {c.steady_term: _mediators(c, terms, markers) for c in terms.columns}
    direct = ", ".join(term for term, mediators in found.items() if mediators)
    through = ", ".join(dict.fromkeys(name for names in found.values() for name in names))
    note = (
        f"Direct effect only: {direct}. It compares subjects with the same {through}, and leaves "
        "out what acts through the marker, whose model has the covariate too."
    )
    return (note,) if direct else ()


def _mediators(column: HazardColumn, terms: HazardTerms, markers: Sequence[Marker]) -> list[str]:
    names = []
    for place in sorted(
        {c.marker for c in terms.columns if c.marker is not None and not c.observed}
    ):
        options = call_of(markers[place]).options
        texts = [text for text in (options["formula"], options.get("random")) if text]
        read = {name for text in texts for name in parse(text).variables}
        by = options.get("by")
        read |= {by} if isinstance(by, str) else set(by) if isinstance(by, list | tuple) else set()
        if column.marker is None and read & set(column.variables):
            names.append(markers[place].name)
    return names


def _event_times(
    cohort: Cohort, cause: str | None, start: float | None, horizon: float | None
) -> Array:
    events = cohort.status > 0 if cause is None else cohort.status == cohort.cause_status(cause)
    events &= start is None or cohort.exit_time > start
    events &= horizon is None or cohort.exit_time <= horizon
    # With no event at all, the model that asked says so.
    return cohort.exit_time[events] if events.any() else cohort.exit_time


def _own_terms(
    association: str | Sequence[str], markers: Sequence[Marker], cohort: Cohort
) -> list[Term]:
    kinds: list[Any] = list(association) if isinstance(association, list | tuple) else [association]
    for kind in kinds:
        check_option("association", kind, ASSOCIATIONS)
    if len(set(kinds)) < len(kinds):
        raise OptionError(f"association={association!r} names one of them twice.")
    kinds = [kind for kind in ASSOCIATIONS if kind in kinds]
    modelled = [not isinstance(marker, LastValue) for marker in markers]
    return [
        (marker_factor(kind, place, markers, cohort),)
        for place in range(len(markers))
        for kind in (["value"] if kinds and any(modelled) and not modelled[place] else kinds)
    ]


def _require_distinct(names: list[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise FormulaError(f"{listing(twice)} is in the model twice.")


def _time_rows(times: Array) -> Rows:
    return Rows(lambda _: times, len(times), lambda rows: [f"(any, at time {times[rows[0]]:g})"])


class _Coder:
    """Codes each factor on its own rows: subjects, visits or event times."""

    def __init__(self, markers: Sequence[Marker], cohort: Cohort, event_times: Array) -> None:
        self.markers, self.cohort, self.clock = markers, cohort, time_names(cohort)
        self.event_times = event_times
        spare = "time" if "time" in self.clock else str(cohort.roles.exit)
        self.time_name = cohort.roles.time or spare
        self.covariates: dict[frozenset[str], str] = {}
        self.known: dict[tuple[Any, bool], Sequence[Any]] = {}

    def is_time(self, factor: MarkerFactor | Expression) -> bool:
        return isinstance(factor, Expression) and bool(self.clock & set(factor.variables))

    def columns(self, term: Term, present: set[frozenset]) -> list[HazardColumn]:
        """A term's columns. A category has contrasts if the term without it is there, as in R."""
        label = ":".join(factor.text for factor in term)
        self._check(term, label)
        codings = []
        for factor in term:
            rest = frozenset(term) - {factor}
            # The baseline hazard holds every function of time alone.
            key = factor, rest in present or all(map(self.is_time, rest))
            if key not in self.known:
                self.known[key] = self._coded(*key)
            codings.append(self.known[key])
        return [self._product(term, label, choice) for choice in itertools.product(*codings)]

    def offsets(self, expressions: list[Expression]) -> Design:
        columns: list[Column] = []
        for expression in expressions:
            changing = self.clock | set(self.cohort.visits) - set(self.cohort.subjects)
            unknown = {*changing, self.cohort.roles.event} & set(expression.variables)
            coded = () if unknown else self._coded(expression, False)
            if [column.name for column in coded] != [expression.text]:
                raise FormulaError(
                    f"The offset {expression.text!r} must be one number for each subject, known "
                    "at entry."
                )
            columns += coded
        return Design(tuple(columns))

    def _check(self, term: Term, label: str) -> None:
        roles, time = self.cohort.roles, self.time_name
        expressions = [factor for factor in term if isinstance(factor, Expression)]
        read = {name for expression in expressions for name in expression.variables}
        for expression in filter(self.is_time, expressions):
            if set(expression.variables) - self.clock:
                raise FormulaError(
                    f"{expression.text!r} mixes the current time with other columns. Write it as "
                    f"a product of terms, as in 'x:log({time})'."
                )
        alone = all(map(self.is_time, term))
        if roles.event in read or (alone and roles.exit in read):
            raise FormulaError(
                f"{label!r} is the outcome, which the cohort's exit and event give. A formula "
                "should list covariates only."
            )
        if alone:
            raise FormulaError(
                f"{label!r} is a function of time alone, which the baseline hazard already holds. "
                f"For an effect that changes with time write 'x + x:{label}', with ':' for '*'."
            )
        if len(term) - len(expressions) > 1:
            raise FormulaError(f"{label!r} multiplies two markers, and a term may hold only one.")
        for marker, expression in itertools.product(self.markers, expressions):
            shared = set(marker.expression.variables) & set(expression.variables)
            if shared - self.clock - set(self.cohort.subjects):
                raise FormulaError(
                    f"{expression.text!r} changes between visits, and is not the marker "
                    f"{marker.name!r}. Write the marker's name as it is, or add "
                    f"last_value({expression.text!r}) to marker=."
                )

    def _coded(self, factor: MarkerFactor | Expression, contrasted: bool) -> Sequence[Any]:
        if isinstance(factor, Expression):
            rows = (
                _time_rows(self.event_times) if self.is_time(factor) else subject_rows(self.cohort)
            )
            formula = Formula(None, ((factor,),), intercept=False)
            return build_design(formula, rows, baseline=contrasted)[0].columns
        marker = self.markers[factor.marker]
        if not isinstance(marker, LastValue):
            return [None]
        if factor.feature.kind == "slope":
            raise FormulaError(
                f"last_value({marker.name!r}) is flat between visits, so it has no slope. Use a "
                "mixed model as the marker."
            )
        return marker.coded(self.cohort, contrasted)

    def _product(self, term: Term, label: str, choice: tuple[Any, ...]) -> HazardColumn:
        names, steady, marker, feature, observed = [], [], None, None, None
        parts: dict[bool, tuple] = {True: (), False: ()}
        variables: tuple[str, ...] = ()
        for factor, coded in zip(term, choice, strict=True):
            timed = self.is_time(factor)
            if isinstance(factor, MarkerFactor):
                marker, feature, observed = factor.marker, factor.feature, coded
                level = coded.name.removeprefix(self.markers[marker].name) if coded else ""
                names.append(factor.text + level)
            else:
                names.append(coded.name)
                parts[timed] += coded.parts
                variables += () if timed else factor.variables
            steady += [] if timed else names[-1:]
        name = ":".join(names)
        covariate = self.covariates.setdefault(frozenset(steady), ":".join(steady))
        texts = covariate, ":".join(factor.text for factor in term if not self.is_time(factor))
        blank = Column(name, label, ())
        of_time, of_subject = (replace(blank, parts=parts[timed]) for timed in (True, False))
        return HazardColumn(
            name, label, *texts, marker, feature, observed, of_time, of_subject, variables
        )
