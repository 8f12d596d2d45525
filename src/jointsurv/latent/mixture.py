"""The engine's closed-form case: a mixture of mixed models for a normal marker, with no hazard.

A subject's columns are Aᵢ = [functions of time, covariates, marker]. In class g the residual is
Aᵢρ and the covariance σ²Vᵢ, where Vᵢ = I + AᵢFF′Aᵢ′ and F holds the random-effect design times
D's square root, over σ. So the likelihood needs only Aᵢ′Aᵢ, and no nodes. Arrays run class first
and subject last.

Each subject may have a scale of their own, by which their errors and random effects are all
multiplied. If its inverse square is gamma, their values are multivariate t, still in closed form.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln

from jointsurv.latent import membership
from jointsurv.latent.sums import Sums
from jointsurv.numerics import Array
from jointsurv.numerics.compiled import compiled
from jointsurv.numerics.linalg import sweep, triangle
from jointsurv.numerics.power import PowerTransform

BLOCK = 60_000  # numbers in the largest array, which keeps the work in cache and the memory flat
LEAST_VARIANCE = 1e-6  # added to each squared error, so that data without noise have an optimum
# A weak penalty on a transform's parameters, since a straight line has no origin.
POWER_PENALTY = np.array([0.01, 0.1])


@dataclass(frozen=True, eq=False)
class ClassModel:
    """A class's mixed model, with each function of time given by its coefficients on Aᵢ's.

    Attributes
    ----------
    mean : ndarray
        The class mean is `mean` β.
    random, random_by_mean : ndarray
        The random effects multiply the columns of `random` + `random_by_mean` β.
    penalty : ndarray
        Half of β′ `penalty` β is taken from the log-likelihood.
    variance_penalty : ndarray
        So is half of each random effect's variance times this.
    shared : bool
        Whether all classes have one covariance of the random effects.
    df : float
        The degrees of freedom of the multivariate t, which for the normal are infinite.
    """

    mean: Array
    random: Array
    random_by_mean: Array
    penalty: Array
    variance_penalty: Array
    shared: bool
    df: float = field(default=np.inf, kw_only=True)

    def random_design(self, beta: Array) -> Array:
        """By class, function of time and random effect."""
        return self.random + (self.random_by_mean @ beta.T).transpose(2, 0, 1)


@dataclass(frozen=True, eq=False)
class Parameters:
    """A mixture's parameters, for a standardised marker."""

    logits: Array  # by class and term of the membership model, the intercept first
    beta: Array  # a row for each class
    gamma: Array  # the covariates' effects, which the classes share
    root: Array  # D = root root′, for each class or once for all
    log_sigma: Array
    power: Array  # the transform's, or empty to take the marker as the problem holds it

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in vars(self).values()])

    def like(self, flat: Array) -> "Parameters":
        """The parameters of this shape whose `flat()` is given."""
        parts, start = [], 0
        for part in vars(self).values():
            parts.append(flat[start : start + part.size].reshape(part.shape))
            start += part.size
        return Parameters(*parts)

    @property
    def count(self) -> int:
        """The number that are free: one class's logits and the rotations of a root are not."""
        covariances, effects = self.root.shape[:2]
        redundant = self.logits.shape[1] + covariances * effects * (effects - 1) // 2
        return self.flat().size - redundant


@dataclass(frozen=True, eq=False)
class Visits:
    """What a transform needs in order to make the marker's entries of Aᵢ′Aᵢ anew."""

    transform: PowerTransform
    columns: Array  # by column and visit, the marker last
    subject: Array
    size: int

    @cached_property
    def products(self) -> tuple[Any, Any]:
        """The sparse map from values at the visits to their sums with each column; its adjoint."""
        others = self.columns[:-1].T
        visit, column = np.nonzero(others)
        starts = np.append(0, np.count_nonzero(others, axis=1).cumsum())
        parts = others[visit, column], column * self.size + self.subject[visit], starts
        adjoint = csr_array(parts, (len(others), others.shape[1] * self.size))
        return adjoint.T, adjoint


@dataclass(frozen=True, eq=False)
class Problem:
    """A class model and the data, with each Aᵢ′Aᵢ packed as its entries' multiples of `pattern`.

    The matrices are symmetric and splines make them banded, so most entries need no storing.
    """

    model: ClassModel
    pattern: Array  # entry, row, column; the marker's entries come last
    entries: Array  # entry, subject
    counts: Array
    weights: Array
    design: Array  # of the membership model, by term and subject
    log_jacobian: Array  # each subject's, of any transform that `entries` have been through
    visits: Visits | None = None

    @classmethod
    def of(
        cls,
        model: ClassModel,
        sums: Sums,
        weights: Array,
        design: Array,
        visits: Visits | None = None,
    ) -> Self:
        """Pack `sums`. The `visits` are needed only for a transform."""
        needed = np.array(sums.grams.any(axis=0))
        needed[-1] = True
        rows, columns = np.nonzero(np.tril(needed))
        pattern, entry = np.zeros((len(rows), *needed.shape)), np.arange(len(rows))
        pattern[entry, rows, columns] = pattern[entry, columns, rows] = 1
        entries = np.ascontiguousarray(sums.grams[:, rows, columns].T)
        zero = np.zeros(len(sums))
        return cls(model, pattern, entries, sums.counts, weights, design, zero, visits)

    def holding(self, power: Array) -> "Problem":
        """The problem in which the marker has been through the transform with these parameters."""
        if power.size == 0:
            return self
        assert self.visits is not None
        return self._with_marker(*self.visits.transform(self.visits.columns[-1], power))

    def _with_marker(self, values: Array, log_slope: Array) -> "Problem":
        assert self.visits is not None
        subject, size, width = self.visits.subject, len(self.counts), self.pattern.shape[1]
        cross = (self.visits.products[0] @ values).reshape(-1, size)
        entries = np.vstack([self.entries[:-width], cross, np.bincount(subject, values**2, size)])
        return replace(self, entries=entries, log_jacobian=np.bincount(subject, log_slope, size))


class Evaluation:
    """One pass over the subjects at given parameters.

    Parameters
    ----------
    problem, at
    memberships : ndarray, optional
        Class probabilities to use in place of the posterior ones, as a start does.
    with_normal : bool
        Also sum Aᵢ′Vᵢ⁻¹Aᵢ, which the information needs and the gradient does not.

    Attributes
    ----------
    loglik, objective : float
        The log-likelihood, and the same less the penalties.
    posterior, prior, subject_loglik : ndarray
    sizes : ndarray
        Each class's weighted number of subjects.
    maps, map_gradient : ndarray
        Each class's F′ with ρ′ below it, and the log-likelihood's gradient in them.
    """

    def __init__(
        self,
        problem: Problem,
        at: Parameters,
        memberships: Array | None = None,
        *,
        with_normal: bool = False,
    ) -> None:
        self.problem, self.at, self._data = problem, at, problem
        model, k, size = problem.model, len(at.beta), len(problem.counts)
        (timed, effects), width = model.random.shape, problem.pattern.shape[1]
        if at.power.size:
            assert problem.visits is not None
            self._marker, log_slope, self._of_marker, self.of_log_slope = (
                problem.visits.transform.with_derivatives(problem.visits.columns[-1], at.power)
            )
            self._data = problem._with_marker(self._marker, log_slope)
            self._of_entries = np.empty((width, size))
        self.variance = np.exp(2 * at.log_sigma)
        self.random_design = model.random_design(at.beta)
        self.maps = np.zeros((k, effects + 1, width))
        self.maps[:, :-1, :timed] = (self.random_design @ at.root).mT / np.exp(at.log_sigma)
        self.maps[:, -1, :timed] = -at.beta @ model.mean.T
        self.maps[:, -1, timed:-1] = -at.gamma
        self.maps[:, -1, -1] = 1
        # With an intercept alone, everyone has the first subject's class probabilities.
        log_prior = membership.log_prior(
            at.logits, problem.design if len(problem.design) > 1 else problem.design[:, :1]
        )
        self.prior, self._log_prior = np.exp(log_prior), log_prior + np.zeros(size)
        self.posterior, self.subject_loglik = np.empty((k, size)), np.empty(size)
        self.visits = float(problem.weights @ problem.counts)
        floor = LEAST_VARIANCE * self.visits / self.variance
        self.sizes, self.rss = np.zeros(k), floor  # rss is in units of σ²
        self.normal = np.zeros((k, width, width))

        # How each entry of Aᵢ′Aᵢ enters [F ρ]′Aᵢ′Aᵢ, and the upper triangle of [F ρ]′Aᵢ′Aᵢ[F ρ].
        rows, columns, self._place = triangle(effects + 1)
        one_side = self.maps.reshape(-1, width) @ problem.pattern.reshape(-1, width).T
        self._one_side = one_side.reshape(k, effects + 1, -1, width)
        both_sides = (one_side.reshape(k, -1, width) @ self.maps.mT).reshape(
            k, effects + 1, -1, effects + 1
        )
        self._both_sides = both_sides[:, rows, :, columns].reshape(len(rows) * k, -1)
        self._moments = np.zeros(self._both_sides.shape)
        step = max(1, BLOCK // (k * len(rows)))
        for start in range(0, size, step):
            self._add(slice(start, start + step), memberships, with_normal)
        moments = self._moments.reshape(len(rows), k, -1)[self._place].transpose(2, 0, 1, 3)
        self.map_gradient = -moments.reshape(k, effects + 1, -1) @ one_side.reshape(k, -1, width)

        self.subject_loglik += self._data.log_jacobian
        self.subject_loglik -= problem.counts * np.log(2 * np.pi * self.variance) / 2
        if model.df < np.inf:
            self.subject_loglik += t_constant(model.df, problem.counts)
        self.loglik = float(problem.weights @ self.subject_loglik)
        penalty = (at.beta @ model.penalty * at.beta).sum()
        penalty += (model.variance_penalty @ at.root**2).sum()
        penalty += POWER_PENALTY[: at.power.size] @ at.power**2
        self.objective = self.loglik - float(floor + penalty) / 2

    def _swept(self, block: slice) -> tuple[Array, Array]:
        """[F ρ]′Aᵢ′Aᵢ[F ρ] after `sweep`, by packed entry, class and subject; and log|Vᵢ|."""
        k, rows = self.maps.shape[:2]
        packed = (self._both_sides @ self._data.entries[:, block]).reshape(
            rows * (rows + 1) // 2, -1
        )
        log_det = np.log(sweep(packed, self._place, rows - 1))
        return packed.reshape(len(packed), k, -1), log_det.reshape(k, -1)

    def squares(self) -> Array:
        """Each subject's squared Mahalanobis distance from their most probable class."""
        squares = self._swept(slice(None))[0][-1] / self.variance
        return squares[self.posterior.argmax(axis=0), np.arange(squares.shape[1])]

    def random_effects(self) -> tuple[Array, Array]:
        """The BLUPs of u, where b = root u, and their covariances; class and subject come last."""
        swept = self._swept(slice(None))[0][self._place]
        return swept[:-1, -1] / np.sqrt(self.variance), -swept[:-1, :-1]

    def _add(self, block: slice, memberships: Array | None, with_normal: bool) -> None:
        entries, (k, _, width) = self._data.entries[:, block], self.maps.shape
        packed, log_det = self._swept(block)
        deviance = squares = packed[-1] / self.variance
        df, precision = self.problem.model.df, 1.0  # the posterior mean of the inverse square scale
        if df < np.inf:
            total, inflation = df + self.problem.counts[block], 1 + np.maximum(squares, 0) / df
            deviance, precision = total * np.log(inflation), total / df / inflation
        self.posterior[:, block], self.subject_loglik[block] = membership.posterior(
            self._log_prior[:, block] - (log_det + deviance) / 2
        )
        shares = self.posterior if memberships is None else memberships
        shares = shares[:, block] * self.problem.weights[block]
        self.sizes += shares.sum(axis=1)
        weighted = shares * precision
        self.rss += float(np.vdot(weighted, squares))
        if with_normal:
            whole = weighted @ entries.T @ self.problem.pattern.reshape(len(entries), -1)
            self.normal += whole.reshape(k, width, width)
            for g in range(k):
                cross = self._one_side[g, :-1].mT @ entries
                shrink = packed[self._place[:-1, :-1], g] * weighted[g]
                self.normal[g] += (np.einsum("abn,bdn->adn", shrink, cross) @ cross.mT).sum(axis=0)
        scaled = weighted.ravel() / self.variance
        _to_moments(packed.reshape(len(packed), -1), self._place, shares.ravel(), scaled)
        moments = packed.reshape(-1, entries.shape[1])
        self._moments += moments @ entries.T
        if self.at.power.size:
            rows, columns, _ = triangle(len(self._place))
            times = np.repeat(np.where(rows == columns, -0.5, -1.0), k)
            self._of_entries[:, block] = self._both_sides[:, -width:].T * times @ moments

    def pooled(self, by_class: Array) -> Array:
        """Summed over the classes, if they share their covariance."""
        return by_class.sum(axis=0, keepdims=True) if len(self.at.root) == 1 else by_class

    def mean_gradient(self) -> tuple[Array, Array]:
        """The gradient in β and in γ, with the random-effect design held still."""
        model, of_residual = self.problem.model, self.map_gradient[:, -1]
        timed = len(model.mean)
        of_beta = -of_residual[:, :timed] @ model.mean - self.at.beta @ model.penalty
        return of_beta, -of_residual[:, timed:-1].sum(axis=0)

    def gradient(self) -> Parameters:
        """The exact gradient of `objective`."""
        at, problem, model = self.at, self.problem, self.problem.model
        of_beta, of_gamma = self.mean_gradient()
        of_product = self.map_gradient[:, :-1, : len(model.mean)].mT / np.exp(at.log_sigma)
        of_design = (of_product @ at.root.mT).reshape(len(at.beta), -1)
        of_root = self.pooled(self.random_design.mT @ of_product)
        through_maps = (self.map_gradient[:, :-1] * self.maps[:, :-1]).sum()
        return Parameters(
            membership.logit_score(self.posterior, self.prior, problem.design, problem.weights),
            beta=of_beta + of_design @ model.random_by_mean.reshape(-1, at.beta.shape[1]),
            gamma=of_gamma,
            root=of_root - model.variance_penalty[:, None] * at.root,
            log_sigma=np.array(self.rss - self.visits - through_maps),
            power=self._power_gradient() if at.power.size else at.power,
        )

    def _power_gradient(self) -> Array:
        visits = self.problem.visits
        assert visits is not None
        of_marker = visits.products[1] @ self._of_entries[:-1].ravel()
        of_marker += 2 * self._marker * self._of_entries[-1][visits.subject]
        of_jacobian = self.of_log_slope @ self.problem.weights[visits.subject]
        return self._of_marker @ of_marker + of_jacobian - POWER_PENALTY * self.at.power


def t_constant(df: float | Array, counts: Array) -> Array:
    """The log density of the multivariate t at its centre, less that of the normal."""
    return gammaln((df + counts) / 2) - gammaln(df / 2) - counts * np.log(df / 2) / 2


@compiled(nogil=True)
def _to_moments(packed: Array, place: Array, shares: Array, scaled: Array) -> None:
    """From swept matrices to `shares` times E(cc′ | y)/σ², where Aᵢ[F ρ]c are the errors.

    `scaled` is `shares` over σ², times each subject's expected precision.
    """
    last, count = len(place) - 1, len(shares)
    packed[place[last, last]] = scaled
    for a in range(last):
        blup = packed[place[a, last]]
        for b in range(a, last):
            entry, other = packed[place[a, b]], packed[place[b, last]]
            for i in range(count):
                entry[i] = blup[i] * other[i] * scaled[i] - entry[i] * shares[i]
        for i in range(count):
            blup[i] *= -scaled[i]
