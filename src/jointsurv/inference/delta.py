"""The delta method."""

from collections.abc import Callable

from jointsurv.numerics import Array
from jointsurv.numerics.differences import jacobian


def delta_method(
    function: Callable[[Array], Array], estimate: Array, covariance: Array, step: float = 1e-6
) -> tuple[Array, Array]:
    """f(θ̂) and its covariance JVJ′, where J is the derivative of f at θ̂.

    J is taken by central differences, so θ should be on a scale where one is a large change.
    """
    slopes = jacobian(function, estimate, step)
    return function(estimate), slopes @ covariance @ slopes.T
