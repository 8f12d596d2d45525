"""The mixed-model likelihood, from per-subject sufficient statistics.

With Ψ the random-effect covariance over σ², subject i has Vᵢ = I + ZᵢΨZᵢ′. Write Aᵢ = [Xᵢ yᵢ],
Zᵢ = QᵢRᵢ with orthonormal Qᵢ, and Aᵢ = QᵢSᵢ + Eᵢ. Then Aᵢ′Vᵢ⁻¹Aᵢ = Eᵢ′Eᵢ + Sᵢ′(I + RᵢΨRᵢ′)⁻¹Sᵢ, so
an evaluation costs the same whatever the number of visits. Nothing is subtracted, which keeps a
very precise marker accurate. Arrays keep the subject on their last axis, where numpy is fastest.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.errors import FitError
from jointsurv.latent.markers import MarkerParameters
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import orthonormal
from jointsurv.numerics.solvers import Convergence, minimize

# A random effect whose SD is below this share of the error's counts as absent.
NEGLIGIBLE = 1e-4


def _inner(left: Array, right: Array) -> Array:
    """left′right for each subject."""
    return np.einsum("abn,acn->bcn", left, right)


def _whiten(square: Array, right: Array) -> tuple[Array, Array]:
    """L⁻¹`right` and log|LL′| for each subject, where LL′ = I + `square`. Both are overwritten."""
    log_det = np.zeros(square.shape[2])
    for a in range(len(square)):
        pivot = square[a, a] + 1
        for b in range(a + 1, len(square)):
            ratio = square[a, b] / pivot
            square[b, b:] -= ratio * square[a, b:]
            right[b] -= ratio * right[a]
        right[a] /= np.sqrt(pivot)
        log_det += np.log(pivot)
    return right, log_det


def _decompose(z: Array, columns: Array, first: Array, counts: Array) -> tuple[Array, Array]:
    """[R S] for each subject and E′, by modified Gram–Schmidt within every subject at once."""
    left = np.vstack([z, columns])
    upper = np.zeros((len(z), len(left), len(first)))
    lengths = np.add.reduceat(z**2, first, axis=1)
    for a in range(len(z)):
        sums = np.add.reduceat(left[a] * left[a:], first, axis=1)
        # A subject with fewer distinct visits than effects has nothing left but rounding.
        length = np.sqrt(np.where(sums[0] > 1e-22 * lengths[a], sums[0], np.inf))
        upper[a, a:] = sums / length
        left[a + 1 :] -= np.repeat(upper[a, a + 1 :] / length, counts, axis=1) * left[a]
    return upper, left[len(z) :]


@dataclass(frozen=True, eq=False)
class Statistics:
    """The data of a mixed model, on a scale where X and Z are orthonormal and y is a residual."""

    upper: Array  # [R S]
    rest: Array  # E′, a column for each visit
    within: Array  # Σw E′E
    first: Array  # each subject's first visit
    counts: Array
    weights: Array
    restricted: bool
    to_fixed: Array  # from the orthonormal scale to the data's
    to_random: Array
    least_squares: Array  # the coefficients that y is the residual from
    spread: float  # the unit of y

    @property
    def dof(self) -> float:
        return float(self.weights @ self.counts) - self.restricted * (len(self.within) - 1)


class Profile:
    """The deviance at one Ψ = ΛΛ′, with α and σ² profiled out, and its derivatives.

    The deviance is Σw log|V| + dof·log(rss/dof), plus log|Σw X′V⁻¹X| under REML.
    """

    def __init__(self, data: Statistics, factor: Array) -> None:
        self.data, self.factor = data, factor
        size = len(factor)
        root = factor.T @ data.upper[:, :size]  # RΛ
        whitened, log_det = _whiten(np.einsum("abn,cbn->acn", root, root), data.upper.copy())
        self.random, self.columns = whitened[:, :size], whitened[:, size:]  # L⁻¹R and L⁻¹S
        normal = data.within + np.einsum("abn,acn->bc", self.columns * data.weights, self.columns)
        self.inverse = np.zeros_like(normal)  # (X′V⁻¹X)⁻¹, padded for y
        self.inverse[:-1, :-1] = np.linalg.inv(normal[:-1, :-1])
        self.contrast = -self.inverse @ normal[-1]  # (-α, 1), so that A·contrast is the residual
        self.contrast[-1] = 1
        self.rss = float(self.contrast @ normal[-1])
        self.deviance = np.inf
        if self.rss > 0:
            self.deviance = data.weights @ log_det + data.dof * np.log(self.rss / data.dof)
            self.deviance += data.restricted * np.linalg.slogdet(normal[:-1, :-1])[1]

    @property
    def effects(self) -> Array:
        """Each subject's predicted random effects."""
        scores = np.einsum("abn,an->bn", self.random, self.contrast @ self.columns)
        return self.factor @ self.factor.T @ scores

    @cached_property
    def _local(self) -> "_Derivatives":
        return _Derivatives(self)

    def newton_terms(self) -> tuple[float, Array, Array]:
        """The deviance with its gradient and Hessian in the lower triangle of Λ."""
        if not np.isfinite(self.deviance):
            return np.inf, np.empty(0), np.empty(0)
        return self.deviance, self._local.gradient, self._local.hessian

    def influence(self) -> tuple[Array, Array]:
        """The derivatives of α and of Ψ in each subject's weight, subjects first."""
        data, local, contrast = self.data, self._local, self.contrast
        # Qᵢ·contrast, where Qᵢ = Aᵢ′Vᵢ⁻¹Aᵢ is the subject's share of the normal equations.
        equations = np.add.reduceat(data.rest * (contrast @ data.rest), data.first, axis=1)
        equations += np.einsum("abn,an->bn", self.columns, contrast @ self.columns)
        mixed = local.directions @ local.slopes.reshape(-1, len(data.first))
        mixed += 2 * data.dof / self.rss * local.contrast_change @ equations
        share = data.counts - data.dof * (contrast @ equations) / self.rss
        mixed += np.outer(local.rss_change / self.rss, share)
        if data.restricted:
            for row, change in zip(mixed, local.inverse_change, strict=True):
                row += np.add.reduceat((change @ data.rest * data.rest).sum(0), data.first)
                row += np.einsum("abn,abn->n", change @ self.columns, self.columns)
        # On a boundary Λ has directions that leave Ψ unchanged, hence the pseudo-inverse.
        of_factor = -np.linalg.pinv(local.hessian, 1e-12, hermitian=True) @ mixed
        of_alpha = self.inverse @ equations - local.contrast_change.T @ of_factor
        size = len(self.factor)
        return of_alpha[:-1].T, (of_factor.T @ local.directions).reshape(-1, size, size)


class _Derivatives:
    """First and second derivatives of a `Profile` along each entry of Λ's lower triangle.

    With P = Z′V⁻¹Z and T = Z′V⁻¹A, d log|V| = tr(P dΨ) and d(A′V⁻¹A) = -T′ dΨ T.
    """

    def __init__(self, at: Profile) -> None:
        data, size, scale = at.data, len(at.factor), at.data.dof / at.rss
        rows, columns = np.tril_indices(size)
        steps = np.eye(size)[rows][:, :, None] * at.factor.T[columns][:, None, :]
        steps = steps + steps.transpose(0, 2, 1)
        self.directions = steps.reshape(len(rows), -1)  # dΨ
        precision, remainder = _inner(at.random, at.random), _inner(at.random, at.columns)
        loading = scale * np.outer(at.contrast, at.contrast) + data.restricted * at.inverse
        spread = np.einsum("abn,cbn->acn", loading @ remainder, remainder)
        self.slopes = precision - spread
        slope = self.slopes @ data.weights
        self.gradient = self.directions @ slope.ravel()

        change = -np.einsum("sac,abcd->sbd", steps, _pair_sums(remainder, remainder, data.weights))
        normal_change = change @ at.contrast
        self.rss_change = normal_change @ at.contrast
        self.contrast_change = -normal_change @ at.inverse
        self.inverse_change = -at.inverse @ change @ at.inverse
        pairs = _pair_sums(precision, 2 * spread - precision, data.weights)
        self.hessian = (
            np.einsum("sda,abcd->sbc", steps, pairs).reshape(len(rows), -1) @ self.directions.T
            + 2 * scale * self.contrast_change @ normal_change.T
            - scale / at.rss * np.outer(self.rss_change, self.rss_change)
            + data.restricted * np.einsum("sab,tab->st", self.inverse_change, change)
            + 2 * slope[rows][:, rows] * (columns[:, None] == columns)
        )


def _pair_sums(left: Array, right: Array, weights: Array) -> Array:
    """Σᵢ wᵢ left[a, b, i] right[c, d, i], indexed by a, b, c, d."""
    sums = (left * weights).reshape(-1, len(weights)) @ right.reshape(-1, len(weights)).T
    return sums.reshape(*left.shape[:2], *right.shape[:2])


@dataclass(frozen=True, eq=False)
class Solution:
    """A mixed model's parameters on the scale of the data.

    Attributes
    ----------
    alpha, alpha_covariance, sigma, loglik, restricted, convergence
    scaled_factor : ndarray
        Λ on the scale where the random effects' design is orthonormal.
    to_fixed, to_random : ndarray
        From the orthonormal scale to the data's.
    """

    alpha: Array
    alpha_covariance: Array
    sigma: float
    scaled_factor: Array
    loglik: float
    restricted: bool
    convergence: Convergence
    to_fixed: Array
    to_random: Array

    @property
    def factor(self) -> Array:
        """Λ, such that the random effects have covariance σ²ΛΛ′."""
        return self.to_random @ self.scaled_factor

    @property
    def parameters(self) -> MarkerParameters:
        return MarkerParameters(self.alpha, self.sigma * self.factor, self.sigma)


def _statistics(
    fixed: Array, random: Array, response: Array, first: Array, weights: Array, restricted: bool
) -> Statistics:
    counts = np.diff(first, append=len(response))
    share = np.repeat(weights, counts) / (weights @ counts)
    x, to_fixed = orthonormal(fixed.T, share)
    z, to_random = orthonormal(random.T, share)
    least_squares = x @ (share * response)
    residual = response - least_squares @ x
    spread = np.sqrt(share @ residual**2)
    if spread <= 1e-12 * np.sqrt(share @ response**2):
        raise FitError("The fixed effects explain the marker exactly, so it has no variance.")
    upper, rest = _decompose(z, np.vstack([x, residual / spread]), first, counts)
    within = (rest * np.repeat(weights, counts)) @ rest.T
    scale = to_fixed, to_random, least_squares, spread
    return Statistics(upper, rest, within, first, counts, weights, restricted, *scale)


def fit_mixed(
    fixed: Array, random: Array, response: Array, first: Array, weights: Array, *, restricted: bool
) -> Solution:
    """Maximise the likelihood of y = Xα + Zb + ε, or the restricted likelihood.

    Parameters
    ----------
    fixed, random, response : ndarray
        X, Z and y, of full rank, with each subject's rows together.
    first, weights : ndarray
        Each subject's first row and weight.
    restricted : bool
    """
    data = _statistics(fixed, random, response, first, weights, restricted)
    to_fixed, spread = data.to_fixed, data.spread
    if restricted and weights.sum() < min(len(weights) / 2, 10 * len(to_fixed)) or data.dof <= 0:
        raise FitError(
            f"REML takes the weights for numbers of people, and they sum to {weights.sum():.3g}. "
            "Rescale them to a mean of one, or use method='ml'."
        )
    at, convergence = _maximise(data)
    variance = at.rss / data.dof
    deviance = at.deviance + data.dof * (1 + np.log(2 * np.pi * spread**2))
    deviance -= 2 * restricted * np.linalg.slogdet(to_fixed)[1]
    return Solution(
        alpha=to_fixed @ (data.least_squares - spread * at.contrast[:-1]),
        alpha_covariance=variance * spread**2 * to_fixed @ at.inverse[:-1, :-1] @ to_fixed.T,
        sigma=float(spread * np.sqrt(variance)),
        scaled_factor=at.factor,
        loglik=float(-deviance / 2),
        restricted=restricted,
        convergence=convergence,
        to_fixed=spread * to_fixed,
        to_random=data.to_random,
    )


def weight_derivatives(
    solution: Solution, fixed: Array, random: Array, response: Array, first: Array, weights: Array
) -> tuple[Array, Array]:
    """The derivatives of α and of Ψ = ΛΛ′ in each subject's weight, given the data of the fit."""
    data = _statistics(fixed, random, response, first, weights, solution.restricted)
    of_alpha, of_psi = Profile(data, solution.scaled_factor).influence()
    both_sides = np.kron(solution.to_random, solution.to_random)
    of_psi = (of_psi.reshape(len(of_psi), -1) @ both_sides.T).reshape(of_psi.shape)
    return of_alpha @ solution.to_fixed.T, of_psi


def _maximise(data: Statistics) -> tuple[Profile, Convergence]:
    size = len(data.upper)
    lower = np.tril_indices(size)

    def profile(entries: Array) -> Profile:
        factor = np.zeros((size, size))
        factor[lower] = entries
        return Profile(data, factor)

    entries, convergence = minimize(lambda x: profile(x).newton_terms(), _start(data)[lower])
    # Exactly zero, lest rounding pass for a difference between subjects.
    return profile(entries * (np.abs(entries).max() > NEGLIGIBLE)), convergence


def _start(data: Statistics) -> Array:
    """A Λ of the right order of magnitude, from which Newton's method is quick."""
    size = len(data.upper)
    spare = data.weights @ (data.counts - (np.einsum("aan->an", data.upper[:, :size]) > 0).sum(0))
    if spare == 0:
        raise FitError(
            f"No subject has more measurements than the {size} random effects can fit exactly, so "
            "their variance cannot be told from the error's. Use fewer, as in random='~ 1'."
        )
    ridge = 1e-16 * data.dof * np.eye(len(data.within) - 1)
    slopes = np.linalg.lstsq(data.within[:-1, :-1] + ridge, data.within[:-1, -1])[0]
    error_variance = (data.within[-1, -1] - slopes @ data.within[:-1, -1]) / spare
    if error_variance < 1e-14 * max(1, data.within[-1, -1] / spare):
        raise FitError(
            "The random effects explain the marker exactly, so its error variance is zero. "
            "A column that is constant for each subject belongs in the hazard's formula."
        )
    factor = np.eye(size) / np.sqrt(min(error_variance, 1))
    for _ in range(2):  # steps of the EM algorithm
        at, psi = Profile(data, factor), factor @ factor.T
        second_moment = (at.effects * data.weights) @ at.effects.T * data.dof / at.rss
        explained = psi @ (_inner(at.random, at.random) @ data.weights) @ psi
        updated = (1 + 1e-9) * psi + (second_moment - explained) / data.weights.sum()
        factor = np.linalg.cholesky(updated)
    return factor
