"""The likelihood of a mixture of mixed models, its gradient and its EM step.

In class g the residual is Aᵢρ and the covariance σ²Vᵢ, where Vᵢ = I + AᵢFF′Aᵢ′ and F holds the
random-effect design times D's square root, over σ. Arrays run class first and subject last.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from jointsurv.clustering.families import Family
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.longitudinal.likelihood import shrinkage
from jointsurv.numerics import Array

BLOCK = 45_000  # numbers in the largest array, which keeps the work in cache and the memory flat
LEAST_VARIANCE = 1e-6  # added to each squared error, so that data without noise have an optimum


@dataclass(frozen=True, eq=False)
class Parameters:
    """A mixture's parameters, on the standardised scale."""

    logits: Array
    beta: Array  # a row for each class
    gamma: Array  # the covariates' effects, which the classes share
    root: Array  # D = root root′, for each class or once for all
    log_sigma: Array

    def flat(self) -> Array:
        return np.concatenate([np.ravel(part) for part in vars(self).values()])

    def like(self, flat: Array) -> "Parameters":
        """The parameters of this shape whose `flat()` is given."""
        parts, start = [], 0
        for part in vars(self).values():
            parts.append(flat[start : start + part.size].reshape(part.shape))
            start += part.size
        return Parameters(*parts)

    @property
    def proportions(self) -> Array:
        odds = np.exp(self.logits - self.logits.max())
        return odds / odds.sum()


@dataclass(frozen=True, eq=False)
class Problem:
    """A family and the data, with each Aᵢ′Aᵢ packed as its entries' multiples of `pattern`.

    The matrices are symmetric and splines make them banded, so most entries need no storing.
    """

    family: Family
    pattern: Array  # entry, row, column
    entries: Array  # entry, subject
    counts: Array
    weights: Array

    @classmethod
    def of(cls, family: Family, data: Trajectories) -> "Problem":
        gram = family.gram(data)
        rows, columns = np.nonzero(np.triu(gram.any(axis=2)))
        pattern, entry = np.zeros((len(rows), *gram.shape[:2])), np.arange(len(rows))
        pattern[entry, rows, columns] = pattern[entry, columns, rows] = 1
        return cls(family, pattern, gram[rows, columns], data.counts, data.weights)


class Evaluation:
    """One pass over the subjects at given parameters.

    Parameters
    ----------
    problem, at
    memberships : ndarray, optional
        Class probabilities to use in place of the posterior ones, as a start does.
    with_normal : bool
        Also sum Aᵢ′Vᵢ⁻¹Aᵢ, which `em_step` and `scaling` need and `gradient` does not.
    """

    def __init__(
        self,
        problem: Problem,
        at: Parameters,
        memberships: Array | None = None,
        *,
        with_normal: bool = False,
    ) -> None:
        self.problem, self.at = problem, at
        family, k = problem.family, len(at.logits)
        (timed, effects), width = family.fixed.shape, problem.pattern.shape[1]
        self.variance = np.exp(2 * at.log_sigma)
        self.design = family.fixed + (family.moving @ at.beta.T).transpose(2, 0, 1)
        self.maps = np.zeros((k, effects + 1, width))  # F′, then ρ′
        self.maps[:, :-1, :timed] = (self.design @ at.root).mT / np.exp(at.log_sigma)
        self.maps[:, -1, :timed] = -at.beta @ family.mean.T
        self.maps[:, -1, timed:-1] = -at.gamma
        self.maps[:, -1, -1] = 1
        self.posterior = np.empty((k, len(problem.counts)))
        self.subject_loglik = np.empty(len(problem.counts))
        self._visits = float(problem.weights @ problem.counts)
        blur = LEAST_VARIANCE * self._visits / self.variance
        self.sizes, self.rss = np.zeros(k), blur  # rss is in units of σ²
        self.pulls = np.zeros((k, effects + 1, width))  # the gradient in F′, then minus that in ρ′
        self.normal = np.zeros((k, width, width))
        # How each entry of Aᵢ′Aᵢ enters [F ρ]′Aᵢ′Aᵢ, and [F ρ]′Aᵢ′Aᵢ[F ρ].
        one_side = self.maps.reshape(-1, width) @ problem.pattern.reshape(-1, width).T
        self._one_side = one_side.reshape(k, effects + 1, -1, width)
        self._both_sides = (self._one_side @ self.maps.mT[:, None]).transpose(1, 3, 0, 2).copy()
        size = max(1, BLOCK // (k * (effects + 1) ** 2))
        for start in range(0, len(problem.counts), size):
            self._add(slice(start, start + size), memberships, with_normal)
        self.loglik = float(problem.weights @ self.subject_loglik)
        penalty = (at.beta @ family.penalty * at.beta).sum() + (family.restraint @ at.root**2).sum()
        self.objective = self.loglik - float(blur + penalty) / 2

    def _add(self, block: slice, memberships: Array | None, with_normal: bool) -> None:
        entries, (k, rows, width) = self.problem.entries[:, block], self.maps.shape
        effects, count = rows - 1, entries.shape[1]
        inner = (self._both_sides.reshape(-1, len(entries)) @ entries).reshape(rows, rows, -1)
        shrink, log_det = shrinkage(inner[:-1, :-1])
        shrink = shrink.reshape(effects, effects, k, count)
        inner = inner.reshape(rows, rows, k, count)
        # With u the predicted effects on the scale of F, (-u, 1) combines F and ρ into V⁻¹ρ.
        combine = np.ones((rows, k, count))
        combine[:-1] = -np.einsum("abgn,bgn->agn", shrink, inner[:-1, -1])
        squares = np.einsum("agn,agn->gn", combine, inner[-1]) / self.variance
        constant = self.problem.counts[block] * np.log(2 * np.pi * self.variance)
        densities = -(constant + log_det.reshape(k, count) + squares) / 2
        densities += np.log(np.maximum(self.at.proportions, 1e-300))[:, None]
        highest = densities.max(axis=0)
        odds = np.exp(np.maximum(densities - highest, -200))
        total = odds.sum(axis=0)
        self.posterior[:, block] = odds / total
        self.subject_loglik[block] = highest + np.log(total)

        shares = self.posterior if memberships is None else memberships
        shares = shares[:, block] * self.problem.weights[block]
        self.sizes += shares.sum(axis=1)
        self.rss += float((shares * squares).sum())
        loads = np.multiply(combine[:, None], combine * (shares / self.variance), out=inner)
        shrink *= shares
        loads[:-1, :-1] += shrink
        sums = (loads.reshape(-1, count) @ entries.T).reshape(rows, rows, k, -1)
        pulls = sums.transpose(2, 0, 1, 3).reshape(k, rows, -1) @ self._one_side.reshape(
            k, -1, width
        )
        pulls[:, :-1] *= -1
        self.pulls += pulls
        if not with_normal:
            return
        whole = shares @ entries.T @ self.problem.pattern.reshape(len(entries), -1)
        self.normal += whole.reshape(k, width, width)
        for g in range(k):
            cross = self._one_side[g, :-1].mT @ entries
            shrunk = np.einsum("abn,bdn->adn", shrink[:, :, g], cross)
            self.normal[g] -= (shrunk @ cross.mT).sum(axis=0)

    def _pooled(self, by_class: Array) -> Array:
        """Summed over the classes, if they share their covariance."""
        return by_class.sum(axis=0, keepdims=True) if len(self.at.root) == 1 else by_class

    @cached_property
    def _mean_gradient(self) -> tuple[Array, Array]:
        """The gradient in β and in γ, with the random-effect design held still."""
        family, timed = self.problem.family, len(self.problem.family.mean)
        of_beta = self.pulls[:, -1, :timed] @ family.mean - self.at.beta @ family.penalty
        return of_beta, self.pulls[:, -1, timed:-1].sum(axis=0)

    def gradient(self) -> Parameters:
        """The exact gradient of `objective`."""
        at, family = self.at, self.problem.family
        of_beta, of_gamma = self._mean_gradient
        of_product = self.pulls[:, :-1, : len(family.mean)].mT / np.exp(at.log_sigma)
        of_design = (of_product @ at.root.mT).reshape(len(at.beta), -1)
        through_maps = (self.pulls[:, :-1] * self.maps[:, :-1]).sum()
        return Parameters(
            logits=self.sizes - self.sizes.sum() * at.proportions,
            beta=of_beta + of_design @ family.moving.reshape(-1, at.beta.shape[1]),
            gamma=of_gamma,
            root=self._pooled(self.design.mT @ of_product) - family.restraint[:, None] * at.root,
            log_sigma=np.array(self.rss - self._visits - through_maps),
        )

    def _mean_information(self) -> Array:
        """The information on (β, γ) if the classes were known."""
        family, (k, size) = self.problem.family, self.at.beta.shape
        timed, normal = len(family.mean), self.normal[:, :-1, :-1] / self.variance
        information = np.zeros((k * size + len(self.at.gamma),) * 2)
        within = family.mean.T @ normal[:, :timed, :timed] @ family.mean + family.penalty
        between = (family.mean.T @ normal[:, :timed, timed:]).reshape(k * size, -1)
        for g, matrix in enumerate(within):
            information[g * size : (g + 1) * size, g * size : (g + 1) * size] = matrix
        information[: k * size, k * size :] = between
        information[k * size :, : k * size] = between.T
        information[k * size :, k * size :] = normal[:, timed:, timed:].sum(axis=0)
        return information

    def mean_step(self) -> Parameters:
        """The proportions updated, and the means by generalised least squares."""
        at, (of_beta, of_gamma) = self.at, self._mean_gradient
        step = np.linalg.solve(self._mean_information(), np.append(of_beta, of_gamma))
        return replace(
            at,
            logits=np.log((self.sizes + 1e-8) / self.sizes.sum()),
            beta=at.beta + step[: at.beta.size].reshape(at.beta.shape),
            gamma=at.gamma + step[at.beta.size :],
        )

    def em_step(self) -> Parameters:
        """`mean_step`, with D and σ² set to the expected squares of the effects and the errors."""
        # F′ times the gradient in F is Σ{E(uu′ | y) - I}, for effects u scaled to unit variance.
        excess = self._pooled(self.pulls[:, :-1] @ self.maps[:, :-1].mT)
        identity = np.eye(excess.shape[1])
        moments = identity + excess / (self._pooled(self.sizes)[:, None, None] + 1e-3)
        errors = (self.rss - np.einsum("gaa->", excess)) / self._visits
        return replace(
            self.mean_step(),
            root=self.at.root @ _power(moments, 0.5),
            log_sigma=np.array(self.at.log_sigma + np.log(max(errors, 1e-4)) / 2),
        )

    def scaling(self) -> Array:
        """Steps of about one standard error in independent directions, a column each."""
        timed, sizes = len(self.problem.family.mean), self._pooled(self.sizes) + 1
        normal = self.normal[:, :timed, :timed] / self.variance
        precision = self._pooled(self.design.mT @ normal @ self.design)
        revealed = self.at.root.mT @ precision @ self.at.root / sizes[:, None, None]
        # The additions stand in for the curvature that is left where a variance is near zero.
        identity = np.eye(revealed.shape[1])
        revealed += identity / np.sqrt(sizes)[:, None, None]
        precision += np.diag(self.problem.family.restraint + 0.01)
        # A mean is also known through the random effects that multiply it.
        moved = np.einsum("dap,gar->grdp", self.problem.family.moving, self.at.root)
        of_means, size = self._mean_information(), self.at.beta.size
        of_means[:size, :size] += block_diag(*(moved.mT @ normal[:, None] @ moved).sum(axis=1))
        return block_diag(
            np.diag((self.sizes + 1) ** -0.5),
            _power(of_means, -0.5),
            *map(np.kron, _power(precision, -0.5), _power(2 * revealed, -0.5)),
            [[self._visits**-0.5]],
        )


def _power(matrices: Array, exponent: float) -> Array:
    """A power of symmetric matrices, with eigenvalues kept above rounding."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, 1e-14 * values.max(initial=1.0))
    return vectors * values[..., None, :] ** exponent @ vectors.mT
