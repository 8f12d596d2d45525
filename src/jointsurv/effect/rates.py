"""Piecewise-exponential regression on a table of subjects by periods, and its derivative."""

import numpy as np

from jointsurv.numerics import Array
from jointsurv.numerics.solvers import minimize

# For each unit of weight, on coefficients per range of their covariate. It keeps the fit finite
# when a level has no count, and shrinks an ordinary coefficient by about one per cent.
RIDGE = 1e-4


class Rates:
    r"""The fit of :math:`\log \lambda_{ik} = \alpha_k + x_i'\gamma + z_{ik}'\delta`.

    It maximises :math:`\sum_i w_i \sum_k (d_{ik} \log\lambda_{ik} - e_{ik}\lambda_{ik})`, less a
    slight ridge. A period with no count has the rate zero.

    Parameters
    ----------
    counts, exposure : ndarray
        d and e, by subject and period.
    weights : ndarray
    steady, changing : ndarray
        x, by subject and covariate, and z, by covariate, subject and period.
    """

    def __init__(
        self, counts: Array, exposure: Array, weights: Array, steady: Array, changing: Array
    ) -> None:
        self.counts, self.weights, self.steady, self.changing = counts, weights, steady, changing
        totals = weights @ counts
        self.active = totals > 0
        self.exposure = exposure * self.active
        periods, size = len(totals), steady.shape[1] + len(changing)
        self.ridge = RIDGE * (np.arange(periods + size) >= periods)
        crude = np.where(self.active, totals, 1) / np.where(self.active, weights @ exposure, 1)
        start = np.r_[np.log(crude), np.zeros(size)]
        self.theta, record = minimize(self._objective, start, tolerance=1e-10, longest=5.0)
        record.require("regression behind the censoring weights")
        self.rate = np.exp(self._predictor(self.theta)) * self.active
        self.inverse = np.linalg.inv(self._objective(self.theta)[2])

    def _predictor(self, theta: Array) -> Array:
        periods, fixed = len(self.active), len(self.active) + self.steady.shape[1]
        steady = (self.steady @ theta[periods:fixed])[:, None] + theta[:periods]
        return steady + np.tensordot(theta[fixed:], self.changing, 1)

    def _totals(self, cells: Array) -> Array:
        """The sum over the cells of their values times their covariates."""
        of_changing = np.tensordot(self.changing, cells, 2)
        return np.concatenate([cells.sum(axis=0), cells.sum(axis=1) @ self.steady, of_changing])

    def _objective(self, theta: Array) -> tuple[float, Array, Array]:
        """Per unit of weight, so that the tolerance does not depend on the weights' scale."""
        share = self.weights[:, None] / self.weights.sum()
        predictor, counts = self._predictor(theta), share * self.counts
        expected = share * self.exposure * np.exp(predictor)
        value = expected.sum() - np.vdot(counts, predictor) + self.ridge @ theta**2 / 2
        periods, fixed = len(self.active), len(self.active) + self.steady.shape[1]
        lower = np.zeros((len(theta),) * 2)
        lower[:periods, :periods] = np.diag(expected.sum(axis=0) + ~self.active)
        lower[periods:fixed, :periods] = self.steady.T @ expected
        lower[periods:fixed, periods:fixed] = (self.steady.T * expected.sum(axis=1)) @ self.steady
        for row, covariate in enumerate(self.changing, start=fixed):
            lower[row] = self._totals(expected * covariate)
        hessian = np.tril(lower) + np.tril(lower, -1).T + np.diag(self.ridge)
        return float(value), self._totals(expected - counts) + self.ridge * theta, hessian

    def pullback(self, of_log_rate: Array) -> tuple[Array, Array]:
        """From a gradient in each cell's log rate to those in the weights and the log exposures."""
        step = self.inverse @ self._totals(of_log_rate) / self.weights.sum()
        change, expected = self._predictor(step), self.exposure * self.rate
        of_weights = np.vecdot(self.counts - expected, change) - step @ (self.ridge * self.theta)
        return of_weights, -self.weights[:, None] * expected * change
