"""From a parsed formula to a design matrix whose columns remember their factors.

formulaic parses the text and evaluates each factor. The products are taken here, because a
marker's path needs every column apart as a function of time times a function of the subject.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts

from jointsurv.cohort.formulas import Expression, Formula, Rows, require_defined
from jointsurv.cohort.tables import as_numbers
from jointsurv.cohort.transforms import Categories
from jointsurv.errors import DataError, FormulaError, listing
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class Factor:
    """An expression with what it learnt from the data: knots, centres or levels."""

    expression: Expression
    state: dict[str, Any] = field(default_factory=dict)

    def __call__(self, rows: Rows) -> Array:
        """The factor's columns; a category gives an indicator for each level."""
        data = {name: rows.column(name) for name in self.expression.variables}
        for name, values in data.items():
            missing = np.flatnonzero(pd.isna(values))
            if len(missing):
                raise DataError(
                    f"Column {name!r} is missing for ids {listing(rows.ids(missing))}. Fill it "
                    f"in, or leave them out with cohort.select(cohort.subjects[{name!r}].notna())."
                )
        value = self.expression.evaluate(data, self.state)
        if isinstance(value, Categories):
            return self._indicators(value, rows)
        if isinstance(value, pd.Categorical) or np.asarray(value).dtype.kind in "OUS":
            value = _numbers_or_categories(value, self.expression.text, rows)
        if "levels" in self.state or np.asarray(value).dtype.kind not in "fiub":
            return self._indicators(Categories(value), rows)
        if np.ndim(value) == 0:
            raise FormulaError(f"{self.expression.text!r} reads no column.")
        columns = np.asarray(value, dtype=float).reshape(
            rows.size, np.prod(np.shape(value)[1:], dtype=int)
        )
        require_defined(columns, self.expression.text, rows)
        if not self.state:
            self.expression.require_rowwise(data, value)
            self.state["checked"] = True
        return columns

    def _indicators(self, given: Categories, rows: Rows) -> Array:
        codes, seen = pd.factorize(given.values, sort=True)
        if seen.dtype.kind in "Mm":
            raise FormulaError(f"{self.expression.text!r} holds dates; turn them into numbers.")
        seen = [int(v) if isinstance(v, float) and v.is_integer() else v for v in seen.tolist()]
        levels = self.state.setdefault("levels", list(given.levels or seen))
        self.state.setdefault("contrasts", given.contrasts or TreatmentContrasts())
        place = pd.Index(levels, dtype=object).get_indexer(pd.Index(seen, dtype=object))[codes]
        if (place < 0).any():
            unseen = np.flatnonzero(place < 0)
            raise DataError(
                f"{self.expression.text!r} has level {listing(seen[c] for c in codes[unseen])} for "
                f"ids {listing(rows.ids(unseen))}; the model knows only {listing(levels)}."
            )
        return (place[:, None] == np.arange(len(levels))).astype(float)

    def coding(self, width: int, contrasted: bool) -> list[tuple[str, Array]]:
        """The name of each coded column, and its weights on the factor's own columns."""
        text, levels = self.expression.text, self.state.get("levels")
        if levels is None:
            names = [text] if width == 1 else [f"{text}[{k + 1}]" for k in range(width)]
            return list(zip(names, np.eye(width), strict=True))
        if contrasted and len(levels) < 2:
            raise DataError(f"{text!r} has the one level {listing(levels)}, and so no effect.")
        contrasts = self.state["contrasts"]
        try:
            matrix = contrasts.get_coding_matrix(levels, reduced_rank=contrasted)
        except ValueError as error:
            raise FormulaError(f"Cannot code {text!r}: {error}") from error
        pattern = contrasts.get_factor_format(levels, reduced_rank=contrasted)
        return [(pattern.format(name=text, field=k), matrix[k].to_numpy(float)) for k in matrix]


def _numbers_or_categories(value: Any, text: str, rows: Rows) -> Any:
    """Refuse a numeric column that a few stray words would turn into many categories."""
    if isinstance(value, pd.Categorical):
        return value
    if pd.api.types.infer_dtype(value) in ("floating", "integer", "mixed-integer-float", "decimal"):
        return np.asarray(value, dtype=float)
    distinct = pd.Series(pd.unique(value))
    if pd.to_numeric(distinct, errors="coerce").notna().sum() > max(10, len(distinct) / 2):
        as_numbers(pd.Series(value, name=text), rows.ids(np.arange(rows.size)))
        raise DataError(f"{text!r} holds numbers as text. Convert it, or write C({text}).")
    return value


@dataclass(frozen=True, eq=False)
class Column:
    """A design column: the product of one coded column from each of its term's factors."""

    name: str
    term: str
    parts: tuple[tuple[Factor, Array], ...]


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of a formula, ready to be evaluated on the same or on new rows."""

    columns: tuple[Column, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def matrix(self, rows: Rows, known: dict[Factor, Array] | None = None) -> Array:
        """The design matrix on `rows`; `known` holds factors already evaluated there."""
        known = dict(known or {})
        matrix = np.ones((rows.size, len(self.columns)), order="F")
        for values, column in zip(matrix.T, self.columns, strict=True):
            for factor, weights in column.parts:
                if factor not in known:
                    known[factor] = factor(rows)
                values *= known[factor][:, 0] if len(weights) == 1 else known[factor] @ weights
        return matrix


def build_design(formula: Formula, rows: Rows, *, baseline: bool = False) -> tuple[Design, Array]:
    """Learn a formula's design from `rows`, and evaluate it there.

    A category is coded by contrasts when the term without it is in the model, as in R. With
    `baseline`, a baseline hazard stands in for the intercept, which gets no column.
    """
    factors = {e: Factor(e) for term in formula.terms for e in term}
    known = {factor: factor(rows) for factor in factors.values()}
    present = {frozenset(term) for term in formula.terms}
    if formula.intercept or baseline:
        present.add(frozenset())
    columns = [Column("Intercept", "Intercept", ())] if formula.intercept and not baseline else []
    for term in formula.terms:
        members = [factors[expression] for expression in term]
        codings = [
            f.coding(known[f].shape[1], frozenset(term) - {f.expression} in present)
            for f in members
        ]
        if len(term) == 1 and "levels" in members[0].state:
            present.add(frozenset())
        label = ":".join(expression.text for expression in term)
        for choice in itertools.product(*codings):
            names, weights = zip(*choice, strict=True)
            columns.append(
                Column(":".join(names), label, tuple(zip(members, weights, strict=True)))
            )
    design = Design(tuple(columns))
    return design, design.matrix(rows, known)
