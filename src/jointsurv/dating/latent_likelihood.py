"""The latent-date model's likelihood and scores.

Given the delay d, each marker's slope and set point are normal and integrate in closed form. The
delay is summed over nodes in its window. By Fisher's identity, a score is the posterior mean of the
score that the delay and the random effects would give if they were seen.
"""

import math
from typing import NamedTuple

import numpy as np

from jointsurv.dating import delay_law
from jointsurv.dating.histories import Histories, Loads
from jointsurv.dating.priors import Layout
from jointsurv.dating.probit_terms import CensoredLoads, Treatment
from jointsurv.dating.rules import FLOOR_COUNT
from jointsurv.numerics import Array
from jointsurv.numerics.compiled import REORDERED, compiled
from jointsurv.numerics.normal import LOG_ROOT_TWO_PI, log_cdf_and_slope

# The parameters are fitted to those whose first count is above the floor, as a truncated sample.
LOWEST_ROOT = math.sqrt(FLOOR_COUNT + 0.5)
# The share of people who are missing from the cohort falls at this rate as the first root rises.
FADING = 0.1


def is_fitted(people: Histories) -> Array:
    """Whether each person's first count is high enough to inform the parameters."""
    return people.root[people.first] > math.sqrt(FLOOR_COUNT)


@compiled(fastmath=REORDERED)
def integrate(
    trend: tuple, mean: Array, precision: Array, data: Array, delay: Array, age: Array, prior: Array
) -> tuple[Array, Array, Array, Array]:
    """Integrate over z, which is each marker's slope and set point, and sum over the delay.

    z has this `precision` about `mean` + `trend`·`age`, where `age` is log(1 + d). `data` holds the
    log density of each marker's values as a parabola, and `prior` the log weight of each node.
    Returns the log integral, less the normal law's constant; the posterior of the nodes; the
    parabolas' moments; and the posterior mean of ww′, where w = (z, age, 1).
    """
    q, (count, size) = len(trend), delay.shape  # a tuple's length is fixed, so loops over q unroll
    log_integral, posterior = np.empty(size), np.empty((count, size))
    moments, products = np.zeros(data.shape), np.zeros((q + 2, q + 2, size))
    swept, w, mass = np.empty((count, q + 1, q + 1)), np.ones((count, q + 2)), np.empty(count)
    for i in range(size):
        least, total = np.inf, 0.0
        for k in range(count):
            # A holds the posterior precision, bordered by the log density's gradient at the prior
            # mean and by -2 times its value there.
            A, d, w[k, q] = swept[k], delay[k, i], age[k, i]
            A[q, q], mass[k] = -2 * prior[k, i], 1.0
            for a in range(q):
                w[k, a] = mean[a, i] + trend[a] * age[k, i]
                for b in range(a + 1):
                    A[a, b] = precision[a, b]
            for s in range(0, q, 2):
                c, slope, level = data[s // 2, :, i], w[k, s], w[k, s + 1] + d * w[k, s]
                of_level = c[1] + 2 * c[3] * level + c[4] * slope
                of_slope = c[2] + c[4] * level + 2 * c[5] * slope
                A[s, s] -= 2 * (c[5] + d * (c[4] + d * c[3]))
                A[s + 1, s] -= c[4] + 2 * d * c[3]
                A[s + 1, s + 1] -= 2 * c[3]
                A[q, s], A[q, s + 1] = of_slope + d * of_level, of_level
                A[q, q] -= 2 * c[0] + (c[1] + of_level) * level + (c[2] + of_slope) * slope
            # Goodnight's sweep leaves minus the covariance, the mean's shift and -2 times the peak.
            for p in range(q):
                inverse = 1 / A[p, p]
                for a in range(q + 1):
                    for b in range(a + 1):
                        if a != p and b != p:
                            A[a, b] -= A[max(a, p), min(a, p)] * A[max(b, p), min(b, p)] * inverse
                for a in range(q + 1):
                    A[max(a, p), min(a, p)] *= inverse
                A[p, p], mass[k] = -inverse, mass[k] * inverse
            least = min(least, A[q, q])
        for k in range(count):
            mass[k] = math.sqrt(mass[k]) * math.exp((least - swept[k, q, q]) / 2)
            total += mass[k]
        log_integral[i] = math.log(total) - least / 2
        for k in range(count):
            A, d, posterior[k, i] = swept[k], delay[k, i], mass[k] / total
            for a in range(q + 2):
                w[k, a] += A[q, a] if a < q else 0.0
                for b in range(a + 1):
                    product = w[k, a] * w[k, b] - (A[a, b] if a < q else 0.0)
                    products[a, b, i] += posterior[k, i] * product
                    products[b, a, i] = products[a, b, i]
            for s in range(0, q, 2):
                slope, level, mixed = w[k, s], w[k, s + 1] + d * w[k, s], A[s + 1, s] + d * A[s, s]
                square = level * level - A[s + 1, s + 1] - d * (A[s + 1, s] + mixed)
                own = 1.0, level, slope, square, level * slope - mixed, slope * slope - A[s, s]
                for j in range(6):
                    moments[s // 2, j, i] += posterior[k, i] * own[j]
    return log_integral, posterior, moments, products


class Evaluation(NamedTuple):
    """With a column for each person. `posterior` has a row for each node of the delay."""

    loglik: Array
    scores: Array
    posterior: Array
    moments: Array
    effects: Array


def _squares(person: Array, time: Array, value: Array, size: int) -> Array:
    """Each person's Σ(value - ℓ - s·time)² as a parabola. Its coefficient on ℓ² is their number."""
    terms = value * value, -2 * value, -2 * value * time, np.ones(len(time)), 2 * time, time * time
    return np.array([np.bincount(person, term, size) for term in terms])


class Likelihood:
    """Some people's likelihood, as a function of the vector that `layout` describes."""

    def __init__(self, layout: Layout, people: Histories, loads: Loads | None, nodes: int) -> None:
        self.layout, self.people, size = layout, people, len(people)
        self.design = np.vstack([np.ones(size), people.known, people.covariates.T])
        squares = [_squares(people.person, people.time, people.root, size)]
        self.treatment = Treatment(people) if layout.has("exit") else None
        self.censored = None
        if loads is not None:
            person, time, value, _ = (column[loads.side == 0] for column in loads)
            squares.append(_squares(person, time, value, size))
            self.censored = CensoredLoads(loads, size) if loads.side.any() else None
        self.squares, self.is_centred = np.array(squares), False
        self.own_faded = np.exp(FADING * np.minimum(LOWEST_ROOT - people.root[people.first], 0))
        self.place_nodes(nodes)

    def place_nodes(self, count: int) -> None:
        """Sum over this many nodes in each window."""
        self.delay, weights = delay_law.nodes(self.people, count)
        self.age, self.terms = np.log1p(self.delay), delay_law.terms(self.people, self.delay)
        self.log_base = np.log(weights) + delay_law.log_base(self.delay)

    def centre(self, moments: Array) -> None:
        """Fit the parabolas about this posterior. Until then their factors are left out."""
        self.is_centred = True
        for factor, own in zip((self.treatment, self.censored), moments, strict=False):
            if factor:
                factor.centre(own)

    def __call__(self, vector: Array, scores: bool = True) -> Evaluation:
        """Without `scores`, the log-likelihood is left out too."""
        layout, q = self.layout, len(self.layout.effects)
        at = {part: vector[place] for part, place in layout.parts.items()}
        # Each random effect is a regression on those before it, on age, and on the design.
        coef = np.zeros((q, q + 1 + len(self.design)))
        coef[layout.responses, layout.predictors] = at["regression"]
        coef[:, q + 1] -= coef[:, :q] @ layout.typical
        residual, variance = np.eye(q, q + 1) - coef[:, : q + 1], np.exp(2 * at["sd"])[:, None]
        solved = np.linalg.solve(residual[:, :q], coef[:, q:])
        trend, mean = solved[:, 0], solved[:, 1:] @ self.design
        precision = residual[:, :q].T @ (residual[:, :q] / variance)

        noise, counts = np.exp(2 * at["error"])[:, None], self.squares[:, 3]
        data = self.squares / (-2 * noise[:, None])
        if self.treatment and self.is_centred:
            data[0] += self.treatment.parabola(at["exit"])
        if self.censored and self.is_centred:
            data[1] += self.censored.parabola(at["error"][1])
        log_prior = self.log_base + np.einsum("b,bkn->kn", at["delay"], self.terms)
        log_integral, posterior, moments, products = integrate(
            tuple(trend), mean, precision, data, self.delay, self.age, log_prior
        )
        effects = products[q + 1, :q]
        if not scores:
            return Evaluation(np.empty(0), np.empty(0), posterior, moments, effects)

        # The posterior mean of each regression's residual times z, age and 1.
        base = coef[:, q + 1 :] @ self.design
        cross = np.einsum("ab,bcn->acn", residual, products[:-1]) - base[:, None] * products[-1]
        squared = np.einsum("ab,abn->an", residual, cross[:, :-1]) - base * cross[:, -1]
        of_sd = squared / variance - 1
        cross /= variance[:, None]
        of_error = np.einsum("mjn,mjn->mn", self.squares, moments) / noise - counts
        if self.censored:
            of_error[1] += self.censored.score(moments[1])

        # Given the delay, the first root y is normal. It is enrolled with probability
        # 1 - missing·exp{-FADING·(y - LOWEST_ROOT)}, whose mean divides the likelihood.
        missing = -np.expm1(at["enrolment"].sum())
        elapsed, slope = self.delay + coef[1, 0], mean[0] + trend[0] * self.age
        sd = np.sqrt(variance[0] * elapsed**2 + (variance[1] + noise[0]))
        z, tilt = (elapsed * slope + (base[1] - LOWEST_ROOT)) / sd, FADING * sd
        log_above, density = log_cdf_and_slope(z)
        faded = np.exp(log_cdf_and_slope(z - tilt)[0] - log_above + tilt * (tilt / 2 - z))
        above, log_total = delay_law.normalise(log_prior + log_above)
        mean_faded, own = _total(above, faded), self.own_faded
        loglik = log_integral - log_total + np.log((1 - missing * own) / (1 - missing * mean_faded))
        loglik -= at["sd"].sum() + (at["error"] + LOG_ROOT_TWO_PI) @ counts
        of_missing = mean_faded / (1 - missing * mean_faded) - own / (1 - missing * own)

        # The log divisor's derivative in the mean of y, and -2 times that in its variance.
        above /= 1 - missing * mean_faded
        density, faded = above * density / sd, above * faded * missing
        of_mean = (1 - missing) * density + FADING * faded
        of_variance = density * ((1 - missing) * z / sd - missing * FADING) + FADING**2 * faded
        of_level, of_noise = of_mean.sum(axis=0), of_variance.sum(axis=0)
        of_slope = of_mean * elapsed
        cross[0, -1] -= of_slope.sum(axis=0)
        cross[0, q] -= _total(of_slope, self.age)
        cross[1, -1] -= of_level
        cross[1, 0] += variance[0] * _total(of_variance, elapsed) - _total(of_mean, slope)
        of_sd[0] += variance[0] * _total(of_variance * elapsed, elapsed)
        of_sd[1] += variance[1] * of_noise
        of_error[0] += noise[0] * of_noise

        cross[:, :q] -= cross[:, -1:] * layout.typical[:, None]
        of_coef = np.hstack([cross[:, :-1], cross[:, -1:] * self.design])
        rows = [of_coef[layout.responses, layout.predictors], of_sd, of_error]
        rows += [(missing - 1) * of_missing] * layout.has("enrolment")
        rows += [self.treatment.scores(moments[0])] if self.treatment else []
        rows += [_total(self.terms, posterior - above + faded)]
        return Evaluation(loglik, np.vstack(rows), posterior, moments, effects)


def _total(first: Array, second: Array) -> Array:
    """Each person's sum over the nodes of a product."""
    return np.einsum("...kn,kn->...n", first, second)
