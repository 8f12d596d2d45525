"""The interface that every fit offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from jointsurv.errors import OptionError
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary


def normal_quantile(level: float) -> float:
    """The multiple of a standard error that gives a two-sided interval at `level`."""
    if not 0 < level < 1:
        raise OptionError(f"level={level!r} must lie between 0 and 1, as 0.95 does.")
    return float(ndtri((1 + level) / 2))


def influence_covariance(influence: Array, weights: Array) -> Array:
    """Σ (wᵢgᵢ)(wᵢgᵢ)′, where gᵢ is the derivative of the estimates in subject i's weight."""
    weighted = influence * weights[:, None]
    return weighted.T @ weighted


class Summarised(ABC):
    """A result that shows itself through its summary."""

    @abstractmethod
    def summary(self) -> Summary:
        """The result with its counts, tables and notes."""

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Summarised):
    """Coefficients with a covariance matrix.

    Attributes
    ----------
    coef : Series
    covariance : ndarray
        Their covariance; `vcov` labels it.
    """

    coef: pd.Series
    covariance: Array

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of `coef`."""
        return pd.DataFrame(self.covariance, index=self.coef.index, columns=self.coef.index)

    @property
    def se(self) -> pd.Series:
        """The standard errors of `coef`."""
        return pd.Series(np.sqrt(np.diag(self.covariance)), index=self.coef.index, name="se")

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Wald intervals, `coef` ± z·`se`, in columns `lower` and `upper`."""
        margin = normal_quantile(level) * self.se
        return pd.DataFrame({"lower": self.coef - margin, "upper": self.coef + margin})

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each term: `estimate`, `se`, `lower`, `upper`, `z` and the two-sided `p`."""
        z = self.coef / self.se
        columns = {"estimate": self.coef, "se": self.se, **self.confint(level), "z": z}
        table = pd.DataFrame({**columns, "p": 2 * ndtr(-z.abs())})
        return table.rename_axis("term") if table.index.nlevels == 1 else table

    def plot(self, **options: Any) -> Any:
        """Draw the estimates with their 95% intervals, and return the axes."""
        from jointsurv.report.forest import forest

        return forest(self.tidy(), **options)
