"""A marker carried forward from its last measurement."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.design import Design, build_design
from jointsurv.cohort.formulas import (
    Expression,
    Formula,
    learn,
    measured_visits,
    measurements,
    parse_expression,
    visit_rows,
)
from jointsurv.errors import DataError, listing
from jointsurv.longitudinal.paths import Path
from jointsurv.numerics import Array


@dataclass(frozen=True)
class LastValue:
    """The marker that `last_value` returns, or one column of it as `coded` has learnt it."""

    expression: Expression
    coding: Design | None = None

    @property
    def name(self) -> str:
        return self.coding.names[0] if self.coding else self.expression.text

    def coded(self, cohort: Cohort, contrasted: bool = True) -> list["LastValue"]:
        """A marker for each column, with a category's levels learnt from `cohort`."""
        visits = measured_visits(self.expression, cohort)
        if len(visits) == 0:
            raise DataError(f"{self.name!r} is missing at every visit.")
        if self.expression.is_column and _holds_numbers(visit_rows(cohort).column(self.name)):
            return [LastValue(learn(self.expression, cohort))]
        formula = Formula(None, ((self.expression,),), intercept=False)
        rows = visit_rows(cohort, visits)
        design = build_design(formula, rows, baseline=contrasted)[0]
        return [LastValue(self.expression, Design((column,))) for column in design.columns]

    def measured(self, cohort: Cohort) -> tuple[Array, Array]:
        """The visits at which it was measured and its values, which for a category are a code."""
        if self.coding is None and not self.expression.types:
            return self.coded(cohort, contrasted=False)[-1].measured(cohort)
        if self.coding is None:
            return measurements(self.expression, cohort)
        visits = measured_visits(self.expression, cohort)
        return visits, self.coding.matrix(visit_rows(cohort, visits))[:, 0]

    def path(self, cohort: Cohort, predict_from: str = "history") -> Path:
        visits, values = self.measured(cohort)
        subject, time = cohort.visit_subject[visits], cohort.visit_time[visits]
        clash = (np.diff(subject) == 0) & (np.diff(time) == 0) & (np.diff(values) != 0)
        if clash.any():
            raise DataError(
                f"{self.name!r} has two values at one time for ids "
                f"{listing(cohort.ids[subject[1:][clash]])}, so neither is the last. Keep one of "
                "them or their mean, or use a mixed model, which takes both."
            )
        return Path(subject, time, values[:, None], _flat)

    def refit(self, cohort: Cohort) -> "LastValue":
        return self


def _holds_numbers(values: Any) -> bool:
    if values.dtype.kind == "f" or isinstance(values, pd.Categorical):
        return values.dtype.kind == "f"
    distinct = pd.Series(pd.unique(values)).dropna()
    return bool(pd.to_numeric(distinct, errors="coerce").notna().all())


def _flat(times: Array) -> Array:
    return np.ones((len(times), 1))


def last_value(expression: str) -> LastValue:
    """A marker whose value at time t is its last measurement strictly before t.

    Parameters
    ----------
    expression : str
        A visit column or a function of visit columns, such as "log(bili)". Visits at which it
        is missing are passed over. Text, or "C(stage)", is a category, with a column for each level
        but the first.

    Examples
    --------
    >>> js.cox(pbc, "trt + age", marker=js.last_value("log(bili)"))  # doctest: +SKIP
    """
    return LastValue(parse_expression(expression))
