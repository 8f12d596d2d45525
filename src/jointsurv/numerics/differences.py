"""Derivatives by central differences."""

from collections.abc import Callable

import numpy as np

from jointsurv.numerics import Array


def jacobian(function: Callable[[Array], Array], point: Array, step: float = 1e-6) -> Array:
    """The derivative of `function` at `point`, with the point's axis last."""
    changes = [function(point + h) - function(point - h) for h in step * np.eye(len(point))]
    return np.stack(changes, axis=-1) / (2 * step)
