"""A marker carried forward from its last measurement."""

from dataclasses import dataclass

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import Expression, measurements, parse_expression
from jointsurv.errors import DataError, listing
from jointsurv.longitudinal.paths import Path
from jointsurv.numerics import Array


@dataclass(frozen=True)
class LastValue:
    """The marker that `last_value` returns."""

    expression: Expression

    @property
    def name(self) -> str:
        return self.expression.text

    def measured(self, cohort: Cohort) -> tuple[Array, Array]:
        return measurements(self.expression, cohort)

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


def _flat(times: Array) -> Array:
    return np.ones((len(times), 1))


def last_value(expression: str) -> LastValue:
    """A marker whose value at time t is its last measurement strictly before t.

    Parameters
    ----------
    expression : str
        A visit column or a function of visit columns, such as "log(bili)". Visits at which it
        is missing are passed over.

    Examples
    --------
    >>> js.cox(pbc, "trt + age", marker=js.last_value("log(bili)"))  # doctest: +SKIP
    """
    return LastValue(parse_expression(expression))
