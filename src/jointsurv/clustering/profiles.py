"""The mean of a subject's characteristic in each class, when nobody's class is known."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointsurv.cohort.design import build_design
from jointsurv.cohort.formulas import Formula, Rows, parse
from jointsurv.errors import FormulaError
from jointsurv.inference.estimates import influence_covariance, wald_table
from jointsurv.numerics import Array
from jointsurv.numerics.differences import jacobian


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How the posterior probabilities depend on the estimates.

    Attributes
    ----------
    moved : callable
        From a change in the estimates to the probabilities, by cluster and subject, and each
        subject's log-likelihood.
    inverse : ndarray
        The inverse information on such a change.
    step : float
        A change that is small.
    """

    moved: Callable[[Array], tuple[Array, Array]]
    inverse: Array
    step: float


def class_means(
    text: str,
    rows: Rows,
    weights: Array,
    modelled: Collection[str],
    fit: Sensitivity,
    level: float,
) -> pd.DataFrame:
    """A row for each column of the formula `text` and each cluster; see `profiles`."""
    formula = parse(text)
    if formula.response or not formula.terms:
        raise FormulaError(f"{text!r} should list subject columns, as in 'age + sex'.")
    names: list[str] = []
    columns: list[Array] = []
    known: list[bool] = []
    for term in formula.terms:
        design, matrix = build_design(Formula(None, (term,), intercept=False), rows)
        names, columns = names + design.names, [*columns, *matrix.T]
        known += [{v for each in term for v in each.variables} <= set(modelled)] * matrix.shape[1]
    values, unchanged = np.array(columns), np.zeros(len(fit.inverse))
    shares = fit.moved(unchanged)[0]

    def means_and_logliks(change: Array) -> Array:
        moved, logliks = fit.moved(change)
        means = [_means(*each, moved, weights)[0] for each in zip(values, known, strict=True)]
        return np.append(means, logliks)

    fits = [_means(*each, shares, weights) for each in zip(values, known, strict=True)]
    means, influence = (np.concatenate(part) for part in zip(*fits, strict=True))
    slopes = jacobian(means_and_logliks, unchanged, fit.step)
    influence = influence.T + slopes[len(means) :] @ fit.inverse @ slopes[: len(means)].T
    clusters = pd.RangeIndex(1, len(shares) + 1)
    index = pd.MultiIndex.from_product([names, clusters], names=["term", "cluster"])
    se = np.sqrt(np.diag(influence_covariance(influence, weights)))
    weighted = [_means(own, True, shares, weights)[0] for own in values]
    table = wald_table(pd.Series(means, index), se, level).drop(columns=["z", "p"])
    return table.assign(weighted_mean=np.ravel(weighted))


def _means(values: Array, modelled: bool, shares: Array, weights: Array) -> tuple[Array, Array]:
    """Each class's mean, and its derivative in each subject's weight at fixed probabilities."""
    slope = np.diag(shares @ weights) if modelled else (shares * weights) @ shares.T
    inverse = np.linalg.pinv(slope, hermitian=True)
    means = inverse @ (shares @ (weights * values))
    return means, inverse @ (shares * (values - (means[:, None] if modelled else means @ shares)))
