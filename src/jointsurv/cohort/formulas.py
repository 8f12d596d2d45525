"""From a formula to a design matrix whose columns remember their factors.

formulaic parses the text and evaluates each factor. The products are taken here, because a
marker's path needs every column apart as a function of time times a function of the subject.
"""

import ast
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_eval

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.tables import as_numbers
from jointsurv.cohort.transforms import FUNCTIONS, Categories
from jointsurv.errors import DataError, FormulaError, choices, listing
from jointsurv.numerics import Array


@dataclass(frozen=True)
class Rows:
    """Where a formula finds its variables: a column by name, and each row's id for messages."""

    column: Callable[[str], Any]
    size: int
    ids: Callable[[Array], Any]


def _plain(column: pd.Series) -> Any:
    if column.dtype.kind in "fiu":
        return column.to_numpy(dtype=float, na_value=np.nan)
    return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()


def subject_rows(cohort: Cohort) -> Rows:
    """A row for each subject."""
    return Rows(lambda name: _plain(cohort.subject_column(name)), len(cohort), cohort.ids.take)


def visit_rows(cohort: Cohort, keep: Array | slice = slice(None)) -> Rows:
    """A row for each visit in `keep`, which also sees its subject's columns."""
    subject = cohort.visit_subject[keep]

    def column(name: str) -> Any:
        if name in cohort.visits.columns and name not in cohort.subjects.columns:
            return _plain(cohort.visits[name])[keep]
        return _plain(cohort.subject_column(name))[subject]

    return Rows(column, len(subject), lambda rows: cohort.ids[subject[rows]])


@dataclass(frozen=True)
class Expression:
    """One factor of a formula, such as `age` or `log(bili)`, and the columns it reads."""

    text: str
    variables: tuple[str, ...]
    is_column: bool

    def evaluate(self, data: Mapping[str, Any], state: dict[str, Any]) -> Any:
        if self.is_column:
            return data[self.variables[0]]
        try:
            with np.errstate(all="ignore"):
                return stateful_eval(self.text, {**FUNCTIONS, **data}, None, state, None)
        except Exception as error:
            raise FormulaError(f"Cannot evaluate {self.text!r}: {error}") from error

    def require_rowwise(self, data: Mapping[str, Any], value: Any) -> None:
        """Refuse an expression such as `x - x.mean()`, which means something else on new rows."""
        if self.is_column or not isinstance(value, np.ndarray) or value.shape[1:] or not value.size:
            return
        for row in (value.argmin(), value.argmax()):
            alone = self.evaluate({name: v[[row]] for name, v in data.items()}, {})
            if not np.allclose(alone, value[row], rtol=1e-9, atol=1e-9 * np.abs(value).max()):
                raise FormulaError(
                    f"{self.text!r} depends on the other rows, so it would mean something else for "
                    "a new subject or time. Write the constants out, as in I((x - 3.5) / 0.5); a "
                    "covariate may also use center(x) or scale(x)."
                )


@dataclass(frozen=True)
class Formula:
    """A parsed formula: the response if any, and each term's factors."""

    response: Expression | None
    terms: tuple[tuple[Expression, ...], ...]
    intercept: bool

    @property
    def variables(self) -> list[str]:
        """The columns that the terms read."""
        names = (name for term in self.terms for factor in term for name in factor.variables)
        return list(dict.fromkeys(names))


@lru_cache(maxsize=512)
def _parse(text: str) -> Formula:
    # R writes a power as ^, which inside I(...) would be Python's exclusive or.
    spelt = re.sub(r"""(`[^`]*`|'[^']*'|"[^"]*")|\^""", lambda found: found[1] or "**", text)
    try:
        parsed: Any = formulaic.Formula(spelt.strip() or "1")
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0].partition(". ")[0]
        hint = " Random effects are given with random=." if "|" in text else ""
        raise FormulaError(f"Cannot parse the formula {text!r}: {reason}{hint}") from error
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not isinstance(right, formulaic.SimpleFormula):
        raise FormulaError(f"Cannot use '|' in {text!r}; random effects are given with random=.")
    response = None
    if left is not None:
        if len(left) != 1 or len(left[0].factors) != 1:
            raise FormulaError(f"{text!r} needs a single response; wrap arithmetic in I(...).")
        response = _expression(left[0].factors[0])
    terms = [tuple(map(_expression, term.factors)) for term in right if str(term) != "1"]
    return Formula(response, tuple(terms), intercept=len(terms) < len(right))


def parse(text: str) -> Formula:
    """Parse `response ~ terms`, `~ terms`, `terms` or the empty formula."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text, such as 'age + sex', not {type(text).__name__}.")
    return _parse(text)


def parse_expression(text: str) -> Expression:
    """Parse one column or one function of columns, such as `log(bili)`."""
    formula = parse(text)
    if formula.response or len(formula.terms) != 1 or len(formula.terms[0]) != 1:
        raise FormulaError(
            f"{text!r} should be one column or expression. Wrap arithmetic in I(...), and a "
            "name with spaces in backticks."
        )
    return formula.terms[0][0]


def _expression(factor: Any) -> Expression:
    if factor.eval_method.value == "lookup":
        return Expression(factor.expr, (factor.expr,), is_column=True)
    aliases: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, aliases))))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    for function in called:
        if isinstance(function, ast.Name) and function.id not in FUNCTIONS:
            raise FormulaError(
                f"Formulas have no function {function.id!r}. {choices(function.id, FUNCTIONS)}"
            )
    names = [
        aliases.get(node.id, node.id)
        for node in nodes
        if isinstance(node, ast.Name) and node not in called and node.id not in ("np", "contr")
    ]
    return Expression(factor.expr, tuple(dict.fromkeys(names)), is_column=False)


def measurements(expression: Expression, cohort: Cohort) -> tuple[Array, Array]:
    """The visits at which a marker was measured, and its value at each.

    A visit is left out when a column that the expression reads is missing. Any other value that
    is not finite, such as the logarithm of zero, is an error.
    """
    if cohort.roles.time is None:
        raise DataError(f"{expression.text!r} is a marker, and the cohort has no visits.")
    rows = visit_rows(cohort)
    data = {name: rows.column(name) for name in expression.variables}
    missing = np.zeros(rows.size, dtype=bool)
    for name, values in data.items():
        if expression.is_column and values.dtype.kind != "f":
            data[name] = as_numbers(pd.Series(values, name=name), rows.ids(np.arange(rows.size)))
        missing |= pd.isna(values)
    measured = np.flatnonzero(~missing)
    if len(measured) == 0:
        raise DataError(f"{expression.text!r} is missing at every visit.")
    data = {name: values[measured] for name, values in data.items()}
    value = expression.evaluate(data, {})
    if np.shape(value) != measured.shape:
        raise FormulaError(f"{expression.text!r} must give one number at each visit.")
    value = np.asarray(value, dtype=float)
    _require_finite(value, expression.text, visit_rows(cohort, measured))
    expression.require_rowwise(data, value)
    return measured, value


def _require_finite(values: Array, text: str, rows: Rows) -> None:
    if not np.isfinite(values).all():
        bad = np.unique(np.nonzero(~np.isfinite(values))[0])
        raise DataError(f"{text!r} is infinite or undefined for ids {listing(rows.ids(bad))}.")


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
        _require_finite(columns, self.expression.text, rows)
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
