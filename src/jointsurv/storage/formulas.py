"""The stored form of time axes, frozen formulas and a hazard's terms."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.axis import TimeAxis
from jointsurv.cohort.column_types import ColumnType
from jointsurv.cohort.design import Column, Design, Factor
from jointsurv.cohort.formulas import Expression
from jointsurv.cohort.times import YEARS_PER_UNIT
from jointsurv.errors import DataError
from jointsurv.longitudinal.features import Feature
from jointsurv.longitudinal.last_value import LastValue
from jointsurv.longitudinal.terms import HazardColumn, HazardTerms
from jointsurv.storage import expressions
from jointsurv.storage.archive import Record

TYPES = ("number", "flag", "date", "duration", "text", "category", "ordered")
ORIGINS = ("column", "date", "first visit")
LEVEL = (str, int, float, bool)
MOST_LEVELS = 100_000
# A list of levels or constants with this many entries for each subject is a list of the subjects.
IDENTIFYING_SHARE, FEWEST_IDENTIFYING = 0.75, 12


def write_axis(axis: TimeAxis) -> dict[str, Any]:
    return {
        "id_column": axis.id,
        "time_column": axis.time,
        "unit": axis.unit,
        "dates": axis.dated,
        "origin_rule": axis.origin_rule,
        "origin": axis.origin,
        "tolerance": axis.tolerance,
    }


def read_axis(record: Record) -> TimeAxis:
    rule, origin = record.optional_text("origin_rule", ORIGINS), record.optional_text("origin")
    record.require(rule != "date" or pd.Timestamp(str(origin)), "origin", "a date")
    record.require(record.number("tolerance") >= 0, "tolerance", "at least zero")
    names = record.text("id_column"), record.optional_text("time_column")
    unit = record.optional_text("unit", YEARS_PER_UNIT)
    return TimeAxis(*names, unit, record.flag("dates"), rule, origin, record.number("tolerance"))


class FormulaWriter:
    """Writes one model's formulas, and gathers the `factors` that their columns share."""

    def __init__(self, cohort: Any) -> None:
        self.size: float = len(cohort) if cohort else np.inf
        self.id: str | None = cohort.roles.id if cohort else None
        self.places: dict[Factor, int] = {}
        self.factors: list[dict[str, Any]] = []

    def require_anonymous(self, what: str, count: int, columns: Sequence[str] = ()) -> None:
        """Refuse to store `count` values if they would list the subjects."""
        if self.id in columns or count >= max(FEWEST_IDENTIFYING, IDENTIFYING_SHARE * self.size):
            raise DataError(
                f"The model cannot be saved: {what} reads the ids, or holds a value for nearly "
                "every subject, and the file would list them. Compute it as a column with a few "
                "levels, or of numbers, and fit again."
            )

    def expression(self, expression: Expression) -> dict[str, Any]:
        frozen = None if expression.is_column else expressions.stored(expression.code)
        constants = sum(isinstance(n, ast.Constant) for n in ast.walk(ast.parse(frozen or "")))
        count = max(constants, *(len(own.levels) for own in expression.types))
        self.require_anonymous(repr(expression.text), count, expression.variables)
        columns = [{"name": t.name, "type": t.kind, "levels": t.levels} for t in expression.types]
        return {"text": expression.text, "columns": columns, "frozen": frozen}

    def _parts(self, column: Column) -> list[dict[str, Any]]:
        for factor, _ in column.parts:
            if factor not in self.places:
                self.require_anonymous(repr(factor.expression.text), len(factor.levels or ()))
                self.places[factor] = len(self.factors)
                self.factors.append({**self.expression(factor.expression), "levels": factor.levels})
        return [{"factor": self.places[f], "weights": w.tolist()} for f, w in column.parts]

    def design(self, design: Design) -> list[dict[str, Any]]:
        return [{"name": c.name, "term": c.term, "product": self._parts(c)} for c in design.columns]

    def _carried(self, marker: LastValue) -> dict[str, Any]:
        if marker.coding is None:
            return {"value": self.expression(marker.expression), "coded": None}
        return {"value": None, "coded": self.design(marker.coding)[0]}

    def hazard(self, terms: HazardTerms) -> dict[str, Any]:
        columns = [
            {
                "name": c.name,
                "term": c.term,
                "covariate": c.covariate,
                "covariate_term": c.steady_term,
                "of_time": self._parts(c.of_time),
                "of_subject": self._parts(c.of_subject),
                "of_marker": c.feature
                and {
                    "marker": c.marker,
                    "feature": c.feature.kind,
                    "span": c.feature.span if np.isfinite(c.feature.span) else None,
                    "from": c.feature.start,
                    "carried": c.observed and self._carried(c.observed),
                },
            }
            for c in terms.columns
        ]
        return {
            "columns": columns,
            "offsets": self.design(terms.offsets),
            "time_name": terms.time_name,
            "follow_up": [terms.start, terms.end],
            "event_range": terms.event_range,
        }


def read_expression(record: Record) -> Expression:
    types = tuple(
        ColumnType(own.text("name"), own.text("type", TYPES), _levels(own))
        for own in record.records("columns", least=1)
    )
    text, names = record.text("text"), tuple(own.name for own in types)
    if not record.has("frozen"):
        record.require(len(types) == 1, "columns", "one column")
        return Expression(text, names, True, types=types)
    return Expression(
        text, names, False, expressions.restored(record.text("frozen"), len(types)), types
    )


def _levels(record: Record) -> tuple[Any, ...]:
    levels = tuple(record.entries("levels", *LEVEL, most=MOST_LEVELS))
    record.require(len(set(levels)) == len(levels), "levels", "distinct")
    return levels


class FormulaReader:
    """Reads the formulas of the model whose record this is."""

    def __init__(self, model: Record) -> None:
        self.factors = [
            Factor(read_expression(own), _levels(own) if own.has("levels") else None)
            for own in model.records("factors")
        ]

    def _parts(self, record: Record, key: str) -> tuple:
        parts = []
        for own in record.records(key, most=20):
            factor = self.factors[own.count("factor", 0, len(self.factors) - 1)]
            plain = 1 if factor.expression.is_column else None
            weights = own.numbers("weights", len(factor.levels) if factor.levels else plain)
            own.require(len(weights) > 1 or weights.tolist() == [1], "weights", "[1], or several")
            parts.append((factor, weights))
        return tuple(parts)

    def _column(self, record: Record) -> Column:
        return Column(record.text("name"), record.text("term"), self._parts(record, "product"))

    def design(self, record: Record, key: str) -> Design:
        return Design(tuple(map(self._column, record.records(key))))

    def _carried(self, record: Record) -> LastValue:
        if record.has("value"):
            return LastValue(read_expression(record.record("value")))
        column = self._column(record.record("coded"))
        return LastValue(column.parts[0][0].expression, Design((column,)))

    def hazard(self, record: Record, markers: Sequence[Any]) -> HazardTerms:
        start, end = record.numbers("follow_up", 2).tolist()
        record.require(start < end, "follow_up", "increasing")
        columns = []
        for own in record.records("columns"):
            blank = Column(own.text("name"), own.text("term"), ())
            parts = [replace(blank, parts=self._parts(own, k)) for k in ("of_time", "of_subject")]
            read = tuple(name for f, _ in parts[1].parts for name in f.expression.variables)
            names = blank.name, blank.term, own.text("covariate"), own.text("covariate_term")
            columns.append(HazardColumn(*names, *self._of_marker(own, markers, end), *parts, read))  # type: ignore[call-arg,arg-type]
        first, last = record.numbers("event_range", 2).tolist()
        return HazardTerms(
            tuple(columns),
            self.design(record, "offsets"),
            tuple(marker.name for marker in markers),
            start,
            end,
            (first, last),
            record.text("time_name"),
        )

    def _of_marker(
        self, column: Record, markers: Sequence[Any], end: float
    ) -> tuple[Any, Any, Any]:
        if not column.has("of_marker"):
            return None, None, None
        own = column.record("of_marker")
        place, kind = own.count("marker", 0, len(markers) - 1), own.get("feature")
        own.text("feature", ("value", "slope", "area", "lag"))
        feature = Feature(kind, own.number("span", null=np.inf), own.number("from"), end)
        own.require(feature.span >= 0 and feature.start < end, "span", "within follow-up")
        is_carried = isinstance(markers[place], LastValue)
        own.require(own.has("carried") == is_carried, "carried", "given for a last value alone")
        return place, feature, self._carried(own.record("carried")) if is_carried else None
