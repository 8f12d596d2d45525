"""The latent-date model's likelihood and scores.

Given the delay d, the set point m and the slope s are normal and integrate in closed form. The
delay is summed over nodes in its window. Scores are posterior means of the scores that m, s and d
would give if seen. Arrays have a row for each node and a column for each person.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jointsurv.dating.histories import Histories
from jointsurv.dating.latent_dropout import REFERENCE_SLOPE, ExitHazard, Parabola
from jointsurv.numerics import Array
from jointsurv.numerics.normal import LOG_ROOT_TWO_PI, log_cdf_and_slope


class Parameters(NamedTuple):
    """The parameters, in the order of the vector that is optimised."""

    set_point: Array  # αₘ, then the covariates' effects
    slope: Array  # αₛ, then the covariates' effects
    rho: Array
    kappa: Array
    eta: Array
    log_set_point_sd: Array
    log_slope_sd: Array
    log_sigma: Array
    selection: Array  # the first root count at which half enrol, and the log of its spread
    dropout: Array
    delay: Array


@dataclass(frozen=True, eq=False)
class Block:
    """People with nodes in their windows; known dates have one node.

    Attributes
    ----------
    places : ndarray
        Where these people stand among all who are fitted.
    delay, age, log_base : ndarray
        The nodes d, log(1 + d), and their log weights under the delay's base law.
    basis : ndarray
        The columns of the delay's log density, on a first axis.
    design : ndarray
        A row for the intercept and for each covariate.
    """

    places: Array
    people: Histories
    delay: Array
    age: Array
    log_base: Array
    basis: Array
    design: Array
    exit: ExitHazard | None = None


class Evaluation:
    """One block at one value of the parameters.

    Attributes
    ----------
    posterior : ndarray
        The probability of each node, given the person's data.
    """

    def __init__(self, block: Block, at: Parameters) -> None:
        self.block, self.at = block, at
        people, lines, delay = block.people, block.people.lines, block.delay
        self.noise, self.slope_var = np.exp(2 * at.log_sigma), np.exp(2 * at.log_slope_sd)
        self.set_point_var = np.exp(2 * at.log_set_point_sd)
        self.base = at.set_point @ block.design - at.rho * REFERENCE_SLOPE
        self.prior_slope = (at.slope @ block.design + at.eta * people.known) + at.kappa * block.age

        # Given s, the mean root count is normal about base + elapsed * s, with variance level_var.
        self.level_var = self.set_point_var + self.noise / people.counts
        self.gap, self.elapsed = lines.mean_root - self.base, delay + (at.rho + lines.mean_time)
        weight = self.elapsed / self.level_var
        exit = block.exit.parabola(at.dropout) if block.exit else Parabola(*np.zeros((3, 1)))
        precision = self.elapsed * weight
        precision += 1 / self.slope_var + lines.time_time / self.noise + exit.curvature
        prior_shift = self.prior_slope / self.slope_var
        shift = prior_shift + weight * self.gap + (lines.time_root / self.noise + exit.linear)
        self.variance = 1 / precision
        self.slope = shift * self.variance
        log_joint = 0.5 * (shift * self.slope - prior_shift * self.prior_slope - np.log(precision))
        constant = exit.constant - 0.5 * (
            lines.root_root / self.noise
            + self.gap**2 / self.level_var
            + np.log(people.counts * self.level_var * self.slope_var)
            + (people.counts - 1) * np.log(self.noise)
        )

        self.remainder = None
        if block.exit and block.exit.has_remainder:
            self.remainder = block.exit.remainder(at.dropout, self.slope, self.variance)
            self.slope, self.variance = self.remainder.slope, self.remainder.variance
            log_joint += np.log(self.remainder.factor)

        self.enrolment = _Enrolment(self) if len(at.selection) else None
        if self.enrolment:
            log_joint -= self.enrolment.log_chance
            constant += self.enrolment.log_own_chance

        self.log_prior = block.log_base + np.einsum("b,bkn->kn", at.delay, block.basis)
        self.posterior, log_evidence = _normalise(log_joint + self.log_prior)
        self.log_evidence = log_evidence + constant - people.counts * LOG_ROOT_TWO_PI

    @cached_property
    def _prior(self) -> tuple[Array, Array]:
        return _normalise(self.log_prior)

    @property
    def loglik(self) -> Array:
        """Each person's log-likelihood."""
        return self.log_evidence - self._prior[1]

    def delay_information(self) -> Array:
        """Minus the Hessian in the delay's coefficients: prior less posterior variance."""
        basis, weights = self.block.basis, self.block.people.weights
        change, flat = (self._prior[0] - self.posterior) * weights, basis.reshape(len(basis), -1)
        before, after = (
            np.einsum("bkn,kn->bn", basis, p) for p in (self._prior[0], self.posterior)
        )
        centres = (before * weights) @ before.T - (after * weights) @ after.T
        return (flat * change.ravel()) @ flat.T - centres

    def mean(self, values: Array) -> Array:
        """Each person's posterior mean of a value given at each node."""
        return np.einsum("kn,...kn->...n", self.posterior, values)

    def effects(self) -> tuple[Array, Array, Array]:
        """The posterior mean of each person's set point, and the mean and SD of their slope."""
        slope = self.mean(self.slope)
        spread = np.sqrt(self.mean((self.slope - slope) ** 2 + self.variance))
        residual = self.gap - self.mean(self.elapsed * self.slope)
        own = residual * self.set_point_var / self.level_var
        return self.base + self.at.rho * slope + own, slope, spread

    def scores(self) -> Array:
        """The derivative of `loglik`, with a row for each parameter."""
        block, people, mean = self.block, self.block.people, self.mean
        lines = people.lines
        square = self.slope * self.slope + self.variance
        timed = self.elapsed * square
        slope, slope_square, fall = mean(self.slope), mean(square), mean(self.elapsed * self.slope)
        of_base = (self.gap - fall) / self.level_var
        of_rho = (self.gap * slope - mean(timed)) / self.level_var
        misfit = self.gap * (self.gap - 2 * fall) + mean(self.elapsed * timed)
        of_level_var = (misfit / self.level_var - 1) / (2 * self.level_var)
        within = lines.root_root - 2 * slope * lines.time_root + slope_square * lines.time_time
        of_log_sigma = within / self.noise - (people.counts - 1)
        of_log_sigma += 2 * self.noise * of_level_var / people.counts
        of_log_set_point_sd = 2 * self.set_point_var * of_level_var
        deviation = self.slope - self.prior_slope
        of_log_slope_sd = mean(deviation * deviation + self.variance) / self.slope_var - 1
        of_prior_slope = deviation / self.slope_var

        of_selection = []
        if enrolment := self.enrolment:
            of_centre, of_var = enrolment.derivatives()
            centre, var, stretched = mean(of_centre), mean(of_var), of_var * enrolment.elapsed
            of_base -= centre
            of_prior_slope -= of_centre * enrolment.elapsed
            of_rho -= mean(of_centre * self.prior_slope) + 2 * self.slope_var * mean(stretched)
            of_log_slope_sd -= 2 * self.slope_var * mean(stretched * enrolment.elapsed)
            of_log_set_point_sd -= 2 * self.set_point_var * var
            of_log_sigma -= 2 * self.noise * var
            of_selection = [
                centre - enrolment.own_slope / enrolment.spread,
                -2 * enrolment.spread**2 * var - enrolment.own_slope * enrolment.own_z,
            ]
        of_exit = np.empty((0, len(people)))
        if block.exit:
            moments = mean(self.remainder.moments) if self.remainder else None
            of_exit = block.exit.scores(self.at.dropout, slope, slope_square, moments)
        of_mean_slope = mean(of_prior_slope)
        return np.array(
            [
                *(of_base * block.design),
                *(of_mean_slope * block.design),
                of_rho - REFERENCE_SLOPE * of_base,
                mean(of_prior_slope * block.age),
                of_mean_slope * people.known,
                of_log_set_point_sd,
                of_log_slope_sd,
                of_log_sigma,
                *of_selection,
                *of_exit,
                *np.einsum("bkn,kn->bn", block.basis, self.posterior - self._prior[0]),
            ]
        )


class _Enrolment:
    """Selection on the first root count y, which enrols with probability Φ((y - c) / spread).

    Given the delay, y is normal, and so the chance of enrolling is again a value of Φ.
    """

    def __init__(self, model: Evaluation) -> None:
        at, people = model.at, model.block.people
        half, self.spread = at.selection[0], np.exp(at.selection[1])
        self.own_z = (people.root[people.first] - half) / self.spread
        self.log_own_chance, self.own_slope = log_cdf_and_slope(self.own_z)
        self.elapsed = model.block.delay + at.rho
        steady = self.spread**2 + model.set_point_var + model.noise
        self.sd = np.sqrt(steady + model.slope_var * self.elapsed * self.elapsed)
        self.z = (model.base - half + self.elapsed * model.prior_slope) / self.sd
        self.log_chance, self.rate = log_cdf_and_slope(self.z)

    def derivatives(self) -> tuple[Array, Array]:
        """Those of `log_chance` in the mean of y and in its variance."""
        of_centre = self.rate / self.sd
        return of_centre, -0.5 * of_centre * self.z / self.sd


def _normalise(log_mass: Array) -> tuple[Array, Array]:
    """Each column as probabilities, and the logarithm of its total."""
    top = log_mass.max(axis=0)
    mass = np.exp(log_mass - top)
    total = mass.sum(axis=0)
    return mass / total, top + np.log(total)
