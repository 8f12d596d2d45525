"""The likelihood-ratio test of two nested joint models."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jointsurv.errors import DataError, OptionError
from jointsurv.joint.baselines import LogSpline
from jointsurv.joint.results import JointFit
from jointsurv.numerics import Array


def likelihood_ratio(first: JointFit, second: JointFit) -> pd.Series:
    r"""Test the smaller of two nested joint models against the larger, given in either order.

    The statistic :math:`2(\ell_1 - \ell_0)` is referred to :math:`\chi^2_d`, where d is the number
    of added parameters. One added random effect puts the null on a boundary, and the reference is
    then an equal mixture of :math:`\chi^2_d` and :math:`\chi^2_{d-1}`. With more, the test is
    conservative.

    Returns
    -------
    Series
        `chi2`, `df` and `p`.
    """
    if not (isinstance(first, JointFit) and isinstance(second, JointFit)):
        raise OptionError("likelihood_ratio compares two fits of joint_model.")
    smaller, larger = sorted((first, second), key=lambda fit: fit.n_parameters)
    for fit in (smaller, larger):
        fit.require_likelihood("A likelihood-ratio test")
    if not all(map(np.array_equal, _outcomes(smaller), _outcomes(larger))):
        raise DataError("The two fits describe different subjects, measurements or follow-up.")
    df = larger.n_parameters - smaller.n_parameters
    reasons = [part for part, nested in _nesting(smaller, larger).items() if not nested]
    if reasons or df == 0:
        reason = (
            f"the smaller one's {reasons[0]} a special case of the larger one's" if reasons else ""
        )
        raise OptionError(
            f"The models are not nested: {reason or 'they have equally many parameters'}. Compare "
            "their aic instead."
        )
    chi2 = max(2 * (larger.loglik - smaller.loglik), 0.0)
    p = chdtrc(df, chi2)
    if larger.model.marker.n_random == smaller.model.marker.n_random + 1:
        p = (p + chdtrc(df - 1, chi2)) / 2
    return pd.Series({"chi2": chi2, "df": df, "p": p}, name="likelihood ratio")


def _outcomes(fit: JointFit) -> tuple[Array, ...]:
    data, visits = fit.data, fit.marker.groups[0].data
    return data.entry, data.exit, data.status, visits.subject, visits.time, visits.response


def _nesting(smaller: JointFit, larger: JointFit) -> dict[str, bool]:
    small, large = (fit.marker.groups[0].data for fit in (smaller, larger))
    return {
        "fixed effects are not": _spans(large.fixed, small.fixed),
        "random effects are not": _spans(large.random, small.random),
        "adjusters are not": _spans(
            larger.data.subjects.adjusters, smaller.data.subjects.adjusters
        ),
        "associations are not": _associations(smaller) <= _associations(larger),
        "baseline is not": _baselines_nest(smaller, larger),
    }


def _spans(columns: Array, others: Array) -> bool:
    basis = np.linalg.qr(columns)[0]
    left = others - basis @ (basis.T @ others)
    return bool((np.linalg.norm(left, axis=0) <= 1e-7 * np.linalg.norm(others, axis=0)).all())


def _associations(fit: JointFit) -> set[tuple[int, str]]:
    names = fit.model.associations
    estimated = np.isin(fit.model.effects[:, : len(names)], fit.optimum.free)
    return {(int(cause), names[place]) for cause, place in np.argwhere(estimated)}


def _baselines_nest(smaller: JointFit, larger: JointFit) -> bool:
    if smaller.start != larger.start or smaller.model.clock.discrete != larger.model.clock.discrete:
        return False
    for small, large in zip(smaller.model.baselines, larger.model.baselines, strict=True):
        if isinstance(small, LogSpline):
            nested = (
                isinstance(large, LogSpline)
                and large.shift == small.shift
                and set(small.knots) <= set(large.knots)
            )
        elif isinstance(large, LogSpline):
            nested = small.size == 1
        else:
            nested = set(small.breaks) <= set(large.breaks)
        if not nested:
            return False
    return True
