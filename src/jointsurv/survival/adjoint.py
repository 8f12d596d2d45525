"""The derivative of the estimates in every subject's weight, by one backward pass.

An estimate φ(θ) moves by the derivative of φ + λ′U at fixed θ, where J′λ = ∂φ/∂θ. That sum is
traced back through the risk sets to the three things that weights reach: the members' weights
themselves, the censoring weights, and the features that the marker models predict.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jointsurv.numerics import Array
from jointsurv.numerics.linalg import sum_by
from jointsurv.survival.equations import Evaluation
from jointsurv.survival.risk_sets import RiskSets

BLOCK_SIZE = 1_000_000


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How estimates (the last axis) respond to the inputs of the risk sets, through one route.

    Attributes
    ----------
    members : ndarray
        To the logarithm of each member's weight.
    censoring : ndarray
        To the logarithm of each censoring weight, group by set.
    features : ndarray
        To each member's traced features, member by feature.
    """

    members: Array
    censoring: Array
    features: Array


class Multipliers(NamedTuple):
    """The weight that some estimates (the last axis) put on each set's residual of each term."""

    followed: Array  # set by term
    pooled: Array  # by term, the same in every set


def set_multipliers(at: Evaluation, multiplier: Array) -> Multipliers:
    """Those of λ′U."""
    equations, followed = at.equations, at.equations.followed
    membership = equations.membership[followed][:, equations.sets.followed]
    spread = membership[:, :, None] * multiplier[followed, None, :]
    by_set = np.tensordot(equations.instrument[:, followed], spread, 1)
    return Multipliers(by_set, multiplier[equations.pooled])


def _with_gradient(forms: Array, slopes: Array, traced: Array) -> Array:
    """Forms for f = exp(slopes′c)·c′forms and then for its derivative in each traced feature."""
    if len(traced) == 0:
        return forms[:, :, None]
    factors = np.hstack([np.ones((len(forms), 1)), slopes[:, traced]])
    extended = forms[:, :, None, :] * factors[:, None, :, None]
    extended[:, 0, 1:] += forms[:, traced]
    return extended


def _at_events(sets: RiskSets, forms: Array, weight: Array) -> Array:
    features = sets.event_features[:, : sets.members.lead] * weight[:, None]
    flat = forms.reshape(*forms.shape[:2], -1)
    size = max(1, BLOCK_SIZE // flat[0].size)
    blocks = (slice(first, first + size) for first in range(0, len(features), size))
    products = [features[own, None] @ flat[sets.event_set[own]] for own in blocks]
    return np.concatenate(products).reshape(len(features), *forms.shape[2:])


def _by_group(sets: RiskSets, of_events: Array) -> Array:
    shape = sets.members.censoring.shape
    cell = sets.event_group * shape[1] + sets.event_set
    return sum_by(cell, of_events, shape[0] * shape[1]).reshape(*shape, -1)


def through_residuals(
    at: Evaluation, weights: Multipliers, traced: Array, scale: Array | float = 1.0
) -> Sensitivity:
    """The sensitivity of Σₖ scale[k]·weights[k]′residual[k] at fixed coefficients.

    With no more than this, the variance is Lin and Wei's sandwich.
    """
    sets, count = at.equations.sets, weights.pooled.shape[1]
    lead, any_pooled = sets.members.lead, len(sets.pooled) > 0

    def comparison(jump: Array) -> Array:
        # jump[0]·weights′(mean - u): what one more unit of risk does to the expected value,
        # written as a linear form in the leading features. The pooled terms' share of u is the
        # same in every set, so a last column gathers what is to multiply it.
        jump = jump * np.reshape(scale, (-1, 1))
        forms = np.zeros((len(jump), lead, count + any_pooled))
        loading = -jump[:, :1] * sets.loading[:, 1:lead]
        forms[:, 1:, :count] = weights.followed[:, sets.row[1:] - 1] * loading[:, :, None]
        forms[:, :1, :count] = jump[:, None, sets.followed + 1] @ weights.followed
        if any_pooled:
            forms[:, 0, :count] += jump[:, sets.pooled + 1] @ weights.pooled
            forms[:, 0, count] = -jump[:, 0]
        return forms

    def completed(values: Array, pooled: Array) -> Array:
        if not any_pooled:
            return values
        return values[..., :count] + values[..., count:] * (pooled @ weights.pooled)[:, None]

    forms = comparison(at.jump)
    totals = sets.members.totals(_with_gradient(forms, at.set_slopes, traced), at.slopes)
    own = _with_gradient(comparison(at.centre), np.zeros_like(at.set_slopes), traced)
    of_events = _at_events(sets, own, -sets.event_weight)
    if at.tie_jump[:, 0].any():
        removed = _with_gradient(comparison(at.tie_jump), at.set_slopes, traced)
        of_events -= _at_events(sets, removed, at.event_risk)
    totals[sets.event_member] += of_events
    totals = completed(totals, sets.members.pooled)
    censoring = _by_group(sets, completed(of_events[:, :1], sets.event_features[:, lead:])[:, 0])
    for of_group, moments in zip(censoring, at.by_group, strict=True):
        of_group += np.einsum("kf,kfo->ko", moments[:, :lead], forms[..., :count])
        if any_pooled:
            of_group += forms[:, 0, count:] * (moments[:, lead:] @ weights.pooled)
    return Sensitivity(totals[:, 0], censoring, totals[:, 1:])


def through_mass(sets: RiskSets, gradient: Array, traced: Array) -> Sensitivity:
    """The sensitivity of something with this gradient in the weight of each set's events."""
    of_events = sets.event_weight[:, None] * gradient[sets.event_set]
    members = np.zeros((len(sets.subject), gradient.shape[1]))
    members[sets.event_member] = of_events
    features = np.zeros((len(members), len(traced), gradient.shape[1]))
    return Sensitivity(members, _by_group(sets, of_events), features)


def through_variance(sets: RiskSets, terms: Array, gradient: Array, traced: Array) -> Sensitivity:
    """The sensitivity of something with this gradient (set, term, estimate) in V(t) of `terms`.

    A member of weight q moves V by (q/Q)·{(u - mean)² - V} per unit of log q.
    """
    n_members, n_estimates = len(sets.subject), gradient.shape[2]
    members, features = (
        np.zeros((n_members, n_estimates)),
        np.zeros((n_members, len(traced), n_estimates)),
    )
    censoring = np.zeros((*sets.members.censoring.shape, n_estimates))
    total = sets.null_moments[0][:, 0, 0]
    for place, term in enumerate(terms):
        columns = np.flatnonzero((sets.owner == 0) | (sets.owner == term + 1))
        own = sets.members.only(columns)
        deviation = sets.loading[:, columns]
        deviation[:, 0] = -sets.mean[:, term]
        quadratic = deviation[:, :, None] * deviation[:, None, :]
        quadratic[:, 0, 0] -= sets.variance[:, term]
        scale = gradient[:, place] / total[:, None]
        halves = own.totals(quadratic[..., None] * scale[:, None, None])
        members += np.einsum("mf,mfo->mo", own.features, halves)
        features[:, np.isin(traced, columns)] = 2 * halves[:, np.isin(columns, traced)]
        packed = (2 * quadratic - quadratic * np.eye(len(columns)))[
            :, *np.triu_indices(len(columns))
        ]
        for of_group, moments in zip(censoring, own.group_moments(), strict=True):
            of_group += np.einsum("km,km->k", moments, packed)[:, None] * scale
    return Sensitivity(members, censoring, features)
