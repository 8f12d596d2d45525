"""Parsing a formula, and evaluating its expressions on a cohort's subjects or visits."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_eval

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.tables import as_numbers
from jointsurv.cohort.transforms import FUNCTIONS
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
    require_defined(value, expression.text, visit_rows(cohort, measured))
    expression.require_rowwise(data, value)
    return measured, value


def require_defined(values: Array, text: str, rows: Rows) -> None:
    """Raise `DataError` where an expression has no finite value."""
    if not np.isfinite(values).all():
        bad = np.unique(np.nonzero(~np.isfinite(values))[0])
        raise DataError(f"{text!r} is infinite or undefined for ids {listing(rows.ids(bad))}.")
