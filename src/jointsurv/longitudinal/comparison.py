"""Comparing fits by their likelihoods: AIC, BIC and the likelihood-ratio test."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import DataError, OptionError
from jointsurv.longitudinal.measurements import Measurements, Specification
from jointsurv.numerics import Array


class Likelihood(ABC):
    """A fit by maximum likelihood."""

    cohort: Cohort

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of parameters estimated."""

    @abstractmethod
    def _full_loglik(self) -> float:
        """The maximised log-likelihood, never restricted."""

    @abstractmethod
    def _outcomes(self) -> list[Array]:
        """The data whose likelihood it is."""

    @abstractmethod
    def _nested_in(self, larger: Any) -> dict[str, bool]:
        """For each part of the model, worded for a message, whether `larger` contains it."""

    @abstractmethod
    def _n_variances(self) -> int:
        """The number of variances and dispersions, whose null value is on a boundary."""

    def _checked_loglik(self, purpose: str) -> float:
        if (self.cohort.weights != 1).any():
            raise OptionError(
                f"{purpose} does not hold under sampling weights. Use the Wald tests of wald()."
            )
        return self._full_loglik()

    @property
    def aic(self) -> float:
        """-2ℓ + 2 `n_parameters`, where ℓ is the maximised log-likelihood, never REML's.

        It compares fits to the same values: y with a transform of y, but not y with log(y). A
        baseline of point masses compares only with another.
        """
        return -2 * self._checked_loglik("AIC") + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """-2ℓ + `n_parameters` times the logarithm of the number of subjects."""
        penalty = float(np.log(len(self.cohort))) * self.n_parameters
        return -2 * self._checked_loglik("BIC") + penalty


def likelihood_ratio(first: Likelihood, second: Likelihood) -> pd.Series:
    r"""Test the smaller of two nested models against the larger, given in either order.

    The statistic :math:`2(\ell_1 - \ell_0)` is referred to :math:`\chi^2_d`, where d is the number
    of added parameters. One added random effect or dispersion puts the null on a boundary, and the
    reference is then an equal mixture of :math:`\chi^2_d` and :math:`\chi^2_{d-1}`. With more, the
    test is conservative.

    Parameters
    ----------
    first, second : two fits of `mixed_model`, or two of `joint_model`
        A REML fit is fitted again by maximum likelihood.

    Returns
    -------
    Series
        `chi2`, `df` and `p`.
    """
    if not (isinstance(first, Likelihood) and type(first) is type(second)):
        raise OptionError(
            "likelihood_ratio compares two fits of mixed_model, or two of joint_model."
        )
    smaller, larger = sorted((first, second), key=lambda fit: fit.n_parameters)
    logliks = [fit._checked_loglik("A likelihood-ratio test") for fit in (smaller, larger)]
    outcomes = smaller._outcomes(), larger._outcomes()
    if len(outcomes[0]) != len(outcomes[1]) or not all(map(np.array_equal, *outcomes)):
        raise DataError("The two fits describe different subjects, measurements or follow-up.")
    df = larger.n_parameters - smaller.n_parameters
    reasons = [part for part, nested in smaller._nested_in(larger).items() if not nested]
    if reasons or df == 0:
        reason = (
            f"the smaller one's {reasons[0]} a special case of the larger one's" if reasons else ""
        )
        raise OptionError(
            f"The models are not nested: {reason or 'they have equally many parameters'}. Compare "
            "their aic instead."
        )
    chi2 = max(2 * (logliks[1] - logliks[0]), 0.0)
    p = chdtrc(df, chi2)
    if larger._n_variances() == smaller._n_variances() + 1:
        p = (p + (chdtrc(df - 1, chi2) if df > 1 else chi2 == 0)) / 2
    return pd.Series({"chi2": chi2, "df": df, "p": p}, name="likelihood ratio")


def spans(columns: Array, others: Array) -> bool:
    """Whether each of `others` is a combination of `columns`."""
    left = others - columns @ np.linalg.lstsq(columns, others)[0] if columns.size else others
    return bool((np.linalg.norm(left, axis=0) <= 1e-6 * np.linalg.norm(others, axis=0)).all())


def marker_outcomes(data: Sequence[Measurements]) -> list[Array]:
    """What two fits must share for their likelihoods of some markers to be compared."""
    return [part for each in data for part in (each.subject, each.time, each.observed, each.beyond)]


def marker_nesting(
    small: tuple[Specification, Measurements], large: tuple[Specification, Measurements]
) -> dict[str, bool]:
    """Whether each part of one marker's model is a special case of another's."""
    own, other = small[0].distribution, large[0].distribution
    level = np.ones((len(large[1].time), int(other.family == "ordinal")))
    same = (own.family, own.df * (own.family == "student")) == (
        other.family,
        other.df * (other.family == "student"),
    )
    curves = [type(getattr(each.transform, "curve", None)) for each in (own, other)]
    return {
        "fixed effects are not": spans(np.hstack([level, large[1].fixed]), small[1].fixed),
        "random effects are not": spans(large[1].random, small[1].random),
        "family is not": same or (own.family, other.family) == ("poisson", "negative_binomial"),
        "transform is not": own.transform is None or curves[0] is curves[1],
    }
