"""The mixed-model likelihood, from per-subject sufficient statistics.

With Ψ the random-effect covariance over σ², subject i has Vᵢ = I + ZᵢΨZᵢ′. Writing Aᵢ = [Xᵢ yᵢ],
everything follows from Gᵢ = Zᵢ′Zᵢ, Tᵢ = Zᵢ′Aᵢ and Σwᵢ Aᵢ′Aᵢ, so an evaluation costs the same
whatever the number of visits. Arrays keep the subject on their last axis, where numpy is fastest.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.errors import FitError
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence, minimize

# A random effect whose SD is below this share of the error's counts as absent.
NEGLIGIBLE = 1e-4


def _product(left: Array, right: Array) -> Array:
    """The matrix product for each subject."""
    return np.einsum("abn,bcn->acn", left, right)


def shrinkage(factor: Array, gram: Array) -> tuple[Array, Array]:
    """K = (Ψ⁻¹ + G)⁻¹ and log|I + ΨG| for each G, where Ψ = `factor` `factor`′ may be singular.

    K times Z′(y - Xα) is the predicted random effect, and σ²K is its conditional covariance.
    """
    size, count = gram.shape[1:]
    inner: Array = (np.kron(factor.T, factor.T) @ gram.reshape(size * size, count)).reshape(
        gram.shape
    )
    # Gaussian elimination on I + Λ′GΛ = LDL′, carrying L⁻¹Λ′ along.
    solved = np.repeat(factor.T[:, :, None], count, axis=2)
    pivots = np.empty((size, count))
    for a in range(size):
        pivots[a] = inner[a, a] + 1
        for b in range(a + 1, size):
            ratio = inner[b, a] / pivots[a]
            inner[b, b:] -= ratio * inner[a, b:]
            inner[b + 1 :, b] = inner[b, b + 1 :]
            solved[b] -= ratio * solved[a]
    return np.einsum("abn,acn->bcn", solved / pivots[:, None], solved), np.log(pivots).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Statistics:
    """The data of a mixed model, on a scale where X and Z are orthonormal and y is a residual."""

    columns: Array  # A′, a column for each visit
    first: Array  # each subject's first visit
    counts: Array
    weights: Array
    gram: Array  # G
    cross: Array  # T
    total: Array  # Σw A′A
    restricted: bool

    @property
    def dof(self) -> float:
        return float(self.weights @ self.counts) - self.restricted * (len(self.total) - 1)


class Profile:
    """The deviance at one Ψ = ΛΛ′, with α and σ² profiled out, and its derivatives.

    The deviance is Σw log|V| + dof·log(rss/dof), plus log|Σw X′V⁻¹X| under REML.
    """

    def __init__(self, data: Statistics, factor: Array) -> None:
        self.data, self.factor = data, factor
        self.shrink, log_det = shrinkage(factor, data.gram)
        self.shrunk = _product(self.shrink, data.cross)
        normal = data.total - np.einsum("abn,acn->bc", data.cross * data.weights, self.shrunk)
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
        return self.contrast @ self.shrunk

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
        pulled = np.add.reduceat(data.columns * (contrast @ data.columns), data.first, axis=1)
        pulled -= np.einsum("abn,an->bn", data.cross, self.effects)
        mixed = local.directions @ local.slopes.reshape(-1, len(data.first))
        mixed += 2 * data.dof / self.rss * local.contrast_change @ pulled
        share = data.counts - data.dof * (contrast @ pulled) / self.rss
        mixed += np.outer(local.rss_change / self.rss, share)
        if data.restricted:
            for row, change in zip(mixed, local.inverse_change, strict=True):
                row += np.add.reduceat((change @ data.columns * data.columns).sum(0), data.first)
                row -= np.einsum("abn,abn->n", change @ data.cross, self.shrunk)
        # On a boundary Λ has directions that leave Ψ unchanged, hence the pseudo-inverse.
        of_factor = -np.linalg.pinv(local.hessian, 1e-10, hermitian=True) @ mixed
        of_alpha = self.inverse @ pulled - local.contrast_change.T @ of_factor
        size = len(self.factor)
        return of_alpha[:-1].T, (of_factor.T @ local.directions).reshape(-1, size, size)


class _Derivatives:
    """First and second derivatives of a `Profile` along each entry of Λ's lower triangle.

    With P = Z′V⁻¹Z and R = Z′V⁻¹A, d log|V| = tr(P dΨ) and d(A′V⁻¹A) = -R′ dΨ R.
    """

    def __init__(self, at: Profile) -> None:
        data, size, scale = at.data, len(at.factor), at.data.dof / at.rss
        rows, columns = np.tril_indices(size)
        steps = np.eye(size)[rows][:, :, None] * at.factor.T[columns][:, None, :]
        steps = steps + steps.transpose(0, 2, 1)
        self.directions = steps.reshape(len(rows), -1)  # dΨ
        precision = data.gram - _product(data.gram, _product(at.shrink, data.gram))
        remainder = data.cross - _product(data.gram, at.shrunk)
        loading = scale * np.outer(at.contrast, at.contrast) + data.restricted * at.inverse
        spread = np.einsum("abn,cbn->acn", loading @ remainder, remainder)
        self.slopes = precision - spread
        slope = self.slopes @ data.weights
        self.gradient = self.directions @ slope.ravel()

        change = -np.einsum("sac,abcd->sbd", steps, _pair_sums(remainder, remainder, data.weights))
        pushed = change @ at.contrast
        self.rss_change = pushed @ at.contrast
        self.contrast_change = -pushed @ at.inverse
        self.inverse_change = -at.inverse @ change @ at.inverse
        pairs = _pair_sums(precision, 2 * spread - precision, data.weights)
        self.hessian = (
            np.einsum("sda,abcd->sbc", steps, pairs).reshape(len(rows), -1) @ self.directions.T
            + 2 * scale * self.contrast_change @ pushed.T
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
    """A fitted mixed model on the scale of the data.

    Attributes
    ----------
    alpha, alpha_covariance, sigma, loglik
    factor : ndarray
        Λ, such that the random effects have covariance σ²ΛΛ′.
    effects : ndarray
        Predicted random effects, a row for each subject.
    """

    alpha: Array
    alpha_covariance: Array
    sigma: float
    factor: Array
    loglik: float
    effects: Array
    convergence: Convergence
    profile: Profile
    to_fixed: Array  # from the orthonormal scale to the data's
    to_random: Array

    @cached_property
    def influence(self) -> tuple[Array, Array]:
        """The derivatives of α and of Ψ = ΛΛ′ in each subject's weight."""
        of_alpha, of_psi = self.profile.influence()
        both_sides = np.kron(self.to_random, self.to_random)
        of_psi = (of_psi.reshape(len(of_psi), -1) @ both_sides.T).reshape(of_psi.shape)
        return of_alpha @ self.to_fixed.T, of_psi

    @property
    def rank(self) -> int:
        """The number of directions in which the random effects vary."""
        return int((np.linalg.svd(self.profile.factor, compute_uv=False) > NEGLIGIBLE).sum())


def _orthonormal(columns: Array, weights: Array) -> tuple[Array, Array]:
    """The columns (given as rows) made orthonormal under `weights`, and the map that does it."""
    transform = np.eye(len(columns))
    for _ in range(2):  # a second pass removes the rounding that the first leaves
        step = np.linalg.inv(np.linalg.cholesky((columns * weights) @ columns.T))
        columns, transform = step @ columns, step @ transform
    return columns, transform.T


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
    counts = np.diff(first, append=len(response))
    share = np.repeat(weights, counts) / (weights @ counts)
    x, to_fixed = _orthonormal(fixed.T, share)
    z, to_random = _orthonormal(random.T, share)
    least_squares = x @ (share * response)
    residual = response - least_squares @ x
    spread = np.sqrt(share @ residual**2)
    if spread <= 1e-12 * np.sqrt(share @ response**2):
        raise FitError("The fixed effects explain the marker exactly, so it has no variance.")
    columns = np.vstack([x, residual / spread])
    data = Statistics(
        columns,
        first,
        counts,
        weights,
        gram=np.add.reduceat(z[:, None] * z, first, axis=2),
        cross=np.stack([np.add.reduceat(row * columns, first, axis=1) for row in z]),
        total=np.eye(len(columns)) * (weights @ counts),
        restricted=restricted,
    )
    if data.dof <= 0:
        raise FitError("The weighted number of visits is below the number of fixed effects.")
    at, convergence = _maximise(data)
    variance = at.rss / data.dof
    deviance = at.deviance + data.dof * (1 + np.log(2 * np.pi * spread**2))
    deviance -= 2 * restricted * np.linalg.slogdet(to_fixed)[1]
    return Solution(
        alpha=to_fixed @ (least_squares - spread * at.contrast[:-1]),
        alpha_covariance=variance * spread**2 * to_fixed @ at.inverse[:-1, :-1] @ to_fixed.T,
        sigma=float(spread * np.sqrt(variance)),
        factor=to_random @ at.factor,
        loglik=float(-deviance / 2),
        effects=spread * (to_random @ at.effects).T,
        convergence=convergence,
        profile=at,
        to_fixed=spread * to_fixed,
        to_random=to_random,
    )


def _maximise(data: Statistics) -> tuple[Profile, Convergence]:
    size = len(data.gram)
    lower = np.tril_indices(size)

    def profile(entries: Array) -> Profile:
        factor = np.zeros((size, size))
        factor[lower] = entries
        return Profile(data, factor)

    # Two EM steps bring Ψ to the right order of magnitude, where Newton's method is quick.
    factor = 2 * np.eye(size)
    for _ in range(2):
        at = Profile(data, factor)
        second_moment = (at.effects * data.weights) @ at.effects.T * data.dof / at.rss
        factor = np.linalg.cholesky((second_moment + at.shrink @ data.weights) / data.weights.sum())
    entries, convergence = minimize(lambda x: profile(x).newton_terms(), factor[lower])
    # Exactly zero, lest rounding pass for a difference between subjects.
    at = profile(entries * (np.abs(entries).max() > NEGLIGIBLE))
    if at.rss < 1e-11 * data.dof:
        raise FitError(
            "The random effects explain the marker exactly, so its error variance is zero. "
            "A column that is constant for each subject belongs in the hazard's formula."
        )
    return at, convergence
