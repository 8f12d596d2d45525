"""Damped Newton iterations, and the record that every fit keeps of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jointsurv.errors import ConvergenceError
from jointsurv.numerics import Array

MOST_HALVINGS = 30


@dataclass(frozen=True)
class Convergence:
    """How a solver ended.

    Attributes
    ----------
    converged : bool
        Whether the stopping rule was met.
    iterations, evaluations : int
        Steps taken, and calls of the objective.
    criterion : float
        The last value of the quantity that the stopping rule watches.
    message : str
        The reason for stopping.
    boundary : tuple of str
        Parameters whose estimate lies on the edge of their range, such as a variance of zero.
    """

    converged: bool
    iterations: int
    evaluations: int
    criterion: float
    message: str
    boundary: tuple[str, ...] = ()

    def require(self, model: str) -> None:
        """Raise `ConvergenceError` unless the solver converged."""
        if not self.converged:
            raise ConvergenceError(
                f"The {model} did not converge: {self.message} after {self.iterations} iterations."
            )


def minimize(
    objective: Callable[[Array], tuple[float, Array, Array]],
    start: Array,
    *,
    tolerance: float = 1e-12,
    max_iterations: int = 200,
    noise: float = 0.0,
) -> tuple[Array, Convergence]:
    """Minimise by Newton steps, halved until the objective falls.

    Negative curvature is reflected, so a step leads downhill and away from saddle points.

    Parameters
    ----------
    objective : callable
        Returns the value, the gradient g and the Hessian H, or an approximation to it.
    start : ndarray
    tolerance : float
        Bound on the Newton decrement g'H⁻¹g. The step that meets it is still taken.
    max_iterations : int
    noise : float
        The error of an objective that is only approximate. A step may raise it by this much.
    """
    point = np.asarray(start, dtype=float)
    value, gradient, hessian = objective(point)
    evaluations, decrement = 1, np.inf
    for iteration in range(1, max_iterations + 1):
        if not (np.isfinite(value) and np.isfinite(hessian).all()):
            message = "the objective is not finite"
            return point, Convergence(False, iteration, evaluations, decrement, message)
        step = _downhill_step(gradient, hessian)
        decrement = float(-gradient @ step)
        if decrement < tolerance:
            message = "the gradient vanished"
            return point + step, Convergence(True, iteration, evaluations, decrement, message)
        # Next to the optimum the true fall is smaller than the rounding in the objective.
        rounding = 1e-11 * (1 + abs(value)) + noise
        for _ in range(MOST_HALVINGS):
            trial = objective(point + step)
            evaluations += 1
            if trial[0] <= value + 1e-4 * (gradient @ step) + rounding:
                break
            step = step / 2
        else:
            message = "no step lowers the objective"
            return point, Convergence(decrement < 1e-6, iteration, evaluations, decrement, message)
        point = point + step
        value, gradient, hessian = trial
    message = "the iteration limit was reached"
    return point, Convergence(decrement < 1e-6, max_iterations, evaluations, decrement, message)


def _downhill_step(gradient: Array, hessian: Array) -> Array:
    curvature, directions = np.linalg.eigh(hessian)
    curvature = np.abs(curvature)
    curvature = np.maximum(curvature, 1e-12 * curvature.max() + 1e-300)
    return -directions @ (gradient @ directions / curvature)


def find_root(
    equations: Callable[[Array], tuple[Array, Array]],
    start: Array,
    *,
    tolerance: float = 1e-9,
    max_iterations: int = 40,
) -> tuple[Array, Convergence]:
    """Solve U(x) = 0 by Newton steps, halved until the next step would be shorter.

    That test needs no objective, so it serves estimating equations that are not a gradient.
    On convergence, the last call of `equations` was at the point returned.

    Parameters
    ----------
    equations : callable
        Returns U and J = -dU/dx.
    start : ndarray
        Scale the unknowns so that one is a large change in each.
    tolerance : float
        Bound on the largest component of the remaining Newton step.
    max_iterations : int
    """
    point = np.asarray(start, dtype=float)
    residual, jacobian = equations(point)
    evaluations, remaining = 1, np.inf
    for iteration in range(max_iterations):
        try:
            inverse = np.linalg.inv(jacobian)
        except np.linalg.LinAlgError:
            message = "the Jacobian is singular"
            return point, Convergence(False, iteration, evaluations, remaining, message)
        step = inverse @ residual
        remaining, length = float(np.abs(step).max()), np.linalg.norm(step)
        if remaining < tolerance:
            message = "the equations are solved"
            return point, Convergence(True, iteration, evaluations, remaining, message)
        step = step * min(1.0, 5.0 / remaining)
        for _ in range(MOST_HALVINGS):
            residual, jacobian = equations(point + step)
            evaluations += 1
            if np.linalg.norm(inverse @ residual) < length:
                break
            step = step / 2
        else:
            message = "no step brings the equations closer to zero"
            return point, Convergence(False, iteration, evaluations, remaining, message)
        point = point + step
    message = "the iteration limit was reached"
    return point, Convergence(False, max_iterations, evaluations, remaining, message)
