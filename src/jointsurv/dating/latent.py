"""Fitting the latent-date model, and each person's posterior under it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jointsurv.dating.delay_law import NODES, Cells
from jointsurv.dating.histories import Histories, Loads
from jointsurv.dating.latent_likelihood import Evaluation, Likelihood, is_fitted
from jointsurv.dating.priors import Layout
from jointsurv.dating.published import combined
from jointsurv.errors import FitError
from jointsurv.inference.delta import delta_method
from jointsurv.inference.estimates import influence_covariance
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence, minimize

# The search and the curvature make do with few nodes. The last steps and the dates get many.
ROUGH_NODES = 12
CENTRING_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class LatentModel:
    """The posterior mode of the parameters, with the covariance of its normal approximation.

    Both are for covariates less their `centre` and divided by their `scale`. The dates average
    over the parameters at `vector` ± `shift`.
    """

    layout: Layout
    vector: Array
    covariance: Array
    centre: Array
    scale: Array
    shift: Array

    def posterior(self, people: Histories, loads: Loads | None) -> Callable[[Array], Cells]:
        """The law of these people's delays, as a function of parameters near the estimates."""
        people = replace(people, covariates=(people.covariates - self.centre) / self.scale)
        likelihood = Likelihood(self.layout, people, loads, NODES)
        for _ in range(CENTRING_ROUNDS):
            likelihood.centre(likelihood(self.vector, scores=False).moments)
        return lambda vector: Cells(people, likelihood(vector, scores=False).posterior)

    def estimates(self) -> tuple[pd.Series, Array]:
        """Each parameter on the scale that its name says, and their covariance."""
        names, covariates = self.layout.names, self.layout.covariates
        linear = np.eye(len(names))
        for effect in (*self.layout.effects, "delay"):
            own = [names.index(f"{effect}: {covariate}") for covariate in covariates]
            linear[own, own] = 1 / self.scale
            if effect in names:
                linear[names.index(effect), own] = -self.centre / self.scale
        is_log = np.char.startswith(names, "sd of")
        is_bounded = np.array(names) == "exit on slope"

        def natural(vector: Array) -> Array:
            values = linear @ vector
            values[is_log], values[is_bounded] = np.exp(vector[is_log]), np.tanh(vector[is_bounded])
            return values

        coef, covariance = delta_method(natural, self.vector, self.covariance)
        return pd.Series(coef, names, name="estimate"), covariance


class Objective:
    """Minus the penalised log-likelihood. `last` is the evaluation behind the latest value."""

    last: Evaluation

    def __init__(self, likelihood: Likelihood, weights: Array) -> None:
        self.likelihood, self.layout, self.weights = likelihood, likelihood.layout, weights

    def __call__(self, vector: Array) -> tuple[float, Array]:
        # A trial step may overflow. Its value is then infinite, and the solver halves the step.
        with np.errstate(all="ignore"):
            self.last, offset = self.likelihood(vector), vector - self.layout.mean
            value = self.layout.precision @ offset**2 / 2 - self.last.loglik @ self.weights
            gradient = self.layout.precision * offset - self.last.scores @ self.weights
            return value if np.isfinite(value + gradient.sum()) else np.inf, gradient

    def curvature(self, vector: Array, step: float = 1e-6) -> tuple[Array, Array]:
        """The Hessian, and the gradient of the total of the delays, by forward differences."""
        rows, delay = [], self.likelihood.delay
        for moved in (*(vector + step * np.eye(len(vector))), vector):
            rows.append([*self(moved)[1], (self.last.posterior * delay).sum(axis=0) @ self.weights])
        slopes = (np.array(rows[:-1]) - rows[-1]) / step
        return (slopes[:, :-1] + slopes[:, :-1].T) / 2, slopes[:, -1]

    def newton(self, vector: Array) -> tuple[float, Array, Array]:
        return *self(vector), self.curvature(vector)[0]

    def descend(
        self, start: Array, tolerance: float, hessian: Array | None = None
    ) -> tuple[Array, Convergence]:
        """Move the parabolas to the last posterior, and minimise by secant steps from `hessian`.

        Without one, the outer product of the scores serves while the objective falls quickly.
        """
        self.likelihood.centre(self.last.moments)
        # A censored load moves the posterior far, so its parabola takes longer to settle.
        for _ in range(CENTRING_ROUNDS // 2 if self.likelihood.censored else 0):
            self.likelihood.centre(self.likelihood(start, scores=False).moments)
        lowest = np.inf

        def objective(vector: Array) -> tuple[float, Array, Array | None]:
            nonlocal lowest
            value, gradient = self(vector)
            fall, lowest, scores = lowest - value, min(lowest, value), self.last.scores
            if hessian is not None or not fall > 1:
                return value, gradient, hessian if fall == np.inf else None
            information = (scores * self.weights) @ scores.T + np.diag(self.layout.precision)
            return value, gradient, information

        return minimize(objective, start, tolerance=tolerance, check_curvature=False)


def fit_latent(
    layout: Layout, people: Histories, loads: Loads | None
) -> tuple[LatentModel, Cells, Array, float, Convergence]:
    """The model, the posteriors, the mean random effects, the log-likelihood and the search."""
    standardised, centre, scale = people.standardised()
    likelihood, vector = Likelihood(layout, standardised, loads, ROUGH_NODES), layout.mean
    objective = Objective(likelihood, standardised.weights * is_fitted(people))
    objective.last, records = likelihood(vector, scores=False), []
    for tolerance in (10, 1, *[0.1] * 20) if likelihood.censored else (1, 0.01):
        vector, record = objective.descend(vector, tolerance)
        records.append(record)
        if record.iterations == 1 and tolerance < 1:
            break
    hessian, direction = objective.curvature(vector)
    if not np.linalg.eigvalsh(np.nan_to_num(hessian))[0] > 0:
        # Secant steps can stop short on a flat ridge, or at a saddle. Newton's own do not.
        vector, record = minimize(objective.newton, vector, tolerance=1e-3, max_iterations=40)
        records, (hessian, direction) = [*records, record], objective.curvature(vector)
        if not np.linalg.eigvalsh(np.nan_to_num(hessian))[0] > 0:
            raise FitError("The latent-date model's likelihood has no clear peak on these data.")
    likelihood.place_nodes(NODES)
    for _ in range(30):
        vector, record = objective.descend(vector, 0.01, hessian)
        records.append(record)
        if record.iterations == 1 or not record.converged:
            break
    else:
        raise FitError("The latent-date model did not settle. With viral_load=, try without it.")
    record.require("latent-date model")

    covariance, last = np.linalg.inv(hessian), likelihood(vector)
    if np.ptp(people.weights) > 0:
        middle = influence_covariance(last.scores.T, objective.weights) + np.diag(layout.precision)
        covariance = covariance @ middle @ covariance
    # Of the parameters' error, what matters moves all dates together. Two nodes integrate over it.
    shift = covariance @ direction
    shift /= np.sqrt(shift @ direction) or 1
    up, down = (likelihood(vector + sign * shift, scores=False).posterior for sign in (1, -1))
    is_bound = any(np.cosh(vector[layout.parts["exit"]][:1]) ** 2 > 10)
    record = replace(combined(records), boundary=("exit on slope",) * is_bound)
    model = LatentModel(layout, vector, covariance, centre, scale, shift)
    loglik = float(last.loglik @ objective.weights)
    return model, Cells(people, (up + down) / 2), last.effects, loglik, record
