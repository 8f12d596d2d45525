"""Where each block of a latent class model lies in θ, and how θ gives each class its model.

As in the engine, a marker's mean, covariate effects and random effects are held multiplied by τ,
the inverse of its error's scale. The map is then linear, but for the effects on shape, which
multiply the class's mean.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, product
from math import prod
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from jointsurv.clustering.families import Family
from jointsurv.latent.class_blocks import ONE, BilinearClasses
from jointsurv.latent.mixture import Parameters
from jointsurv.latent.structure import Structure
from jointsurv.numerics import Array

# A class's log hazard this far from the classes' mean, or log odds this large, costs half a unit
# of log-likelihood. That keeps a class without events finite, and moves no other visibly.
LOG_HAZARD_SD, LOG_ODDS_SD = 25.0, 20.0
LEAST_VARIANCE = 1e-4  # of a starting random effect, since zero is a stationary point
NOISE_ODDS_SD = 5.0  # the same for a level of noise, which may be empty
# Under unequal noise, a subject's errors have one of these multiples of a marker's scale. The
# shares of the three are estimated, from these starts.
NOISE_SCALES, NOISE_SHARES = np.array([1, 0.55, 2.5]), np.array([0.65, 0.25, 0.1])
CLASS_HAZARDS = ("baseline", "proportional", "all")


@dataclass(frozen=True, eq=False)
class Layout:
    """Places in θ. A block that may be a class's own has a row for each class.

    The engine's own classes are *copies*: one for each class and level of noise. Their log odds
    follow the parameters in θ, and are tied to them by `embedding`.

    Attributes
    ----------
    tau, beta, gamma : tuple
        By marker.
    root : ndarray
        The lower triangle of the Cholesky factor of all markers' random effects, row by row.
    coefficients, baselines, levels : tuple
        By cause. Under proportional hazards, `levels` has each later class's log hazard ratio.
    logits : ndarray
        By class and term, less the first class's.
    noise : ndarray
        The log odds of each later level of noise, if there are several.
    size : int
        The number of parameters.
    """

    k: int
    tau: tuple[int, ...]
    beta: tuple[Array, ...]
    gamma: tuple[Array, ...]
    root: Array
    coefficients: tuple[Array, ...]
    baselines: tuple[Array, ...]
    levels: tuple[Array, ...]
    logits: Array
    noise: Array
    size: int

    @classmethod
    def of(
        cls,
        model: Structure,
        families: Sequence[Family],
        k: int,
        terms: int,
        class_hazard: str,
        unequal_noise: bool,
    ) -> Self:
        """Lay out k classes, whose probabilities have so many `terms`."""
        places = count()

        def take(*shape: int) -> Array:
            return np.fromiter(places, np.intp, prod(shape)).reshape(shape)

        def by_class(size: int, own: bool) -> Array:
            return take(k, size) if own else np.tile(take(size), (k, 1))

        pairs, proportional = zip(model.markers, families, strict=True), class_hazard[0] == "p"
        return cls(
            k,
            tuple(next(places) for _ in families),
            tuple(take(k, family.mean.shape[1]) for family in families),
            tuple(take(len(marker.transform) - 1 - len(family.mean)) for marker, family in pairs),
            by_class(model.n_random * (model.n_random + 1) // 2, not families[0].shared),
            tuple(by_class(len(each.markers), class_hazard == "all") for each in model.hazards),
            tuple(by_class(each.baselines[0].size, not proportional) for each in model.hazards),
            tuple(take((k - 1) * proportional) for _ in model.hazards),
            take(k - 1, terms),
            take((len(NOISE_SCALES) - 1) * unequal_noise),
            next(places),
        )

    @property
    def copies(self) -> int:
        """The number that each class has."""
        return 1 + len(self.noise)

    @property
    def embedding(self) -> Array:
        """The map from the parameters to θ, which ends in the log odds of the copies."""
        identity, terms = np.eye(self.size), self.logits.shape[1]
        odds = np.zeros((self.k, self.copies, terms, self.size))
        odds[1:] += identity[self.logits][:, None]
        odds[:, 1:, 0] += identity[self.noise]
        return np.vstack([identity, odds.reshape(-1, self.size)[terms:]])

    def pooled(self, by_copy: Array) -> Array:
        """Probabilities of the copies, on the first axis, summed within classes."""
        return by_copy.reshape(self.k, self.copies, -1).sum(axis=1)

    def noise_levels(self, theta: Array) -> tuple[Array, Array]:
        """Each level's multiple of the errors' scale, and its share."""
        return NOISE_SCALES[: 1 + len(self.noise)], softmax(np.r_[0, theta[self.noise]])

    def classes(
        self, model: Structure, families: Sequence[Family], start: Array
    ) -> BilinearClasses:
        """The map from θ, with the penalties on the scale that the markers have at `start`."""
        scales, terms = self.noise_levels(start)[0], []
        for copy, (g, scale) in enumerate(product(range(self.k), scales)):
            for target, *rest in self._terms(model, families, g, scale):
                parts = np.broadcast_arrays(target + copy * model.size, *rest)
                terms.append([part[np.abs(parts[-1]) > 1e-13] for part in parts])
        target, left, right, weight = map(np.concatenate, zip(*terms, strict=True))
        precision = np.pad(self._precision(model, families, start), (0, len(start) - self.size))
        count = self.k * self.copies
        return BilinearClasses(count, model.size, target, left, right, weight, precision)

    def _terms(
        self, model: Structure, families: Sequence[Family], g: int, scale: float
    ) -> Iterator[tuple]:
        """One copy's terms, as targets, left and right places and weights that broadcast."""
        entry = np.zeros((model.columns[-1].stop, 1 + model.n_random), dtype=np.intp)
        entry[model.entries] = np.arange(model.n_entries)
        effect, column = np.tril_indices(model.n_random)
        for m, family in enumerate(families):
            rows, effects, beta = entry[model.columns[m]], model.effects[m], self.beta[m][g]
            fixed, span = np.r_[self.tau[m], beta, self.gamma[m]], family.span
            yield rows[: len(fixed), 0], fixed, ONE, 1 / scale
            own = (effects.start <= effect) & (effect < effects.stop)
            targets, root = rows[len(fixed) :, 1 + column[own]], self.root[g][own]
            local = effect[own] - effects.start
            yield targets, root, ONE, span.T @ family.random[:, local] / scale
            by_mean = np.tensordot(span.T, family.random_by_mean[:, local], 1)
            yield targets[..., None], root[:, None], beta, by_mean / scale
        for cause, levels in enumerate(self.levels):
            baseline = np.r_[model.baselines[cause][0]]
            yield np.r_[model.coefficients[cause]], self.coefficients[cause][g], ONE, 1.0
            yield baseline, self.baselines[cause][g], ONE, 1.0
            if g and len(levels):  # a baseline's basis sums to one
                yield baseline, levels[g - 1], ONE, 1.0

    def _precision(self, model: Structure, families: Sequence[Family], start: Array) -> Array:
        precision = np.zeros((self.size, self.size))
        for family, tau, beta in zip(families, self.tau, self.beta, strict=True):
            precision[beta[..., None], beta[:, None]] = family.penalty / start[tau] ** 2
        of_effects = np.concatenate([family.variance_penalty for family in families])
        precision[self.root, self.root] = of_effects[np.tril_indices(model.n_random)[0]]
        centring = (np.eye(self.k) - 1 / self.k) / LOG_HAZARD_SD**2
        for places in (*self.baselines, *self.coefficients):
            if (places != places[0]).any():
                precision[places.T[..., None], places.T[:, None]] = centring
        for levels in self.levels:
            precision[np.ix_(levels, levels)] = centring[1 : 1 + len(levels), 1 : 1 + len(levels)]
        precision[self.logits, self.logits] = 1 / LOG_ODDS_SD**2
        precision[self.noise, self.noise] = 1 / NOISE_ODDS_SD**2
        return precision

    def start(self, families: Sequence[Family], fits: Sequence[Parameters]) -> Array:
        """The parameters with the markers as in their own fits, and independent within a class."""
        theta, covariances = np.zeros(self.size), []
        for m, (family, at) in enumerate(zip(families, fits, strict=True)):
            tau = theta[self.tau[m]] = np.exp(-at.log_sigma)
            theta[self.beta[m]], theta[self.gamma[m]] = tau * at.beta, tau * at.gamma
            covariance = at.root @ at.root.mT + LEAST_VARIANCE * np.eye(at.root.shape[1])
            scale = _effect_scale(family, tau)
            covariances.append(covariance * np.outer(scale, scale))
        theta[self.noise] = np.log(NOISE_SHARES / NOISE_SHARES[0])[1 : 1 + len(self.noise)]
        for g, places in enumerate(self.root):
            factor = np.linalg.cholesky(block_diag(*(own[g % len(own)] for own in covariances)))
            theta[places] = factor[np.tril_indices(len(factor))]
        return theta

    def roots(self, theta: Array, families: Sequence[Family]) -> Array:
        """Each class's root of the covariance of all random effects, on the standardised scale."""
        pairs = zip(families, self.tau, strict=True)
        scale = np.concatenate([_effect_scale(family, theta[tau]) for family, tau in pairs])
        roots = np.zeros((self.k, len(scale), len(scale)))
        roots[:, *np.tril_indices(len(scale))] = theta[self.root]
        return roots[: 1 if families[0].shared else self.k] / scale[:, None]

    def means(self, theta: Array, m: int) -> Parameters:
        """One marker's parameters as a closed-form mixture has them, but for the root."""
        logits = np.vstack([np.zeros(self.logits.shape[1]), theta[self.logits]])
        tau, none = theta[self.tau[m]], np.empty(0)
        beta, gamma = theta[self.beta[m]] / tau, theta[self.gamma[m]] / tau
        return Parameters(logits, beta, gamma, none, np.array(-np.log(tau)), none)

    def marker(self, theta: Array, families: Sequence[Family], m: int) -> Parameters:
        """All of one marker's parameters."""
        first = sum(family.random.shape[1] for family in families[:m])
        rows = self.roots(theta, families)[:, first : first + families[m].random.shape[1]]
        root = np.linalg.qr(rows.mT).R.mT if rows.size else rows[..., :0]
        return replace(self.means(theta, m), root=root)


def _effect_scale(family: Family, tau: float | Array) -> Array:
    """An effect on shape multiplies a mean that already holds τ."""
    return np.where(family.random_by_mean.any(axis=(0, 2)), 1.0, tau)
