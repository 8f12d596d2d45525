"""Between a file's parameters, which are on the data's scale, and the latent engine's θ."""

from collections.abc import Callable

import numpy as np

from jointsurv.latent.baselines import LogSpline
from jointsurv.latent.classes import Classes, Components
from jointsurv.latent.structure import Structure
from jointsurv.numerics import Array

STEP = 1e-30  # imaginary, so that a derivative is exact to rounding


def joint_parameters(structure: Structure, classes: Classes, theta: Array) -> Array:
    """A joint model's, in the order of their covariance. `theta` may be complex."""
    matrix = structure.matrix(np.zeros(structure.size)).astype(theta.dtype)
    matrix[structure.entries] = theta[: structure.n_entries]
    taus = np.array([matrix[own.start, 0] for own in structure.columns])
    parts = []
    for m, marker in enumerate(structure.markers):
        means = matrix[structure.columns[m], 0] / taus[m]
        parts += [marker.transform[: marker.n_fixed] @ means, marker.thresholds @ means]
        parts += [theta[structure.dispersions[m]]]
        parts += [np.log(marker.unit / taus[[m]])] if marker.is_continuous else []
    by_effect = np.repeat(taus, [marker.n_random for marker in structure.markers])
    factor = matrix[structure.random_rows, 1:] / by_effect[:, None]
    parts.append(factor[np.tril_indices(len(factor))])
    if isinstance(classes, Components):
        count = classes.count
        later = theta[structure.size : 1 - count].reshape(count - 1, -1) @ classes.units.T
        parts += [(later[:, :-1] / by_effect).ravel(), later[:, -1], theta[1 - count :]]
    for cause, hazard in enumerate(structure.hazards):
        scale = np.array([1 if m is None else taus[m] for m in hazard.markers]) / hazard.scale
        parts.append(coefficients := theta[structure.coefficients[cause]] * scale)
        for baseline, own in zip(hazard.baselines, structure.baselines[cause], strict=True):
            values = theta[own] - coefficients @ hazard.centre
            parts.append(baseline.at_knots @ values if isinstance(baseline, LogSpline) else values)
    return np.concatenate(parts)


def free_places(structure: Structure, components: int) -> Array:
    """The places in θ that are estimated. The random effects' means stay at zero."""
    size = structure.size + (components - 1) * (structure.n_random + 2)
    return np.setdiff1d(np.arange(size), structure.mean_places)


def slopes(stored: Callable[[Array], Array], theta: Array, free: Array) -> Array:
    """The derivative of the `stored` parameters in the `free` places of θ, a square matrix."""
    columns = []
    for place in free:
        moved = theta.astype(complex)
        moved[place] += STEP * 1j
        columns.append(stored(moved).imag / STEP)
    return np.column_stack(columns)


def engine_estimates(
    stored: Callable[[Array], Array], start: Array, free: Array, values: Array, root: Array
) -> tuple[Array, Array]:
    """θ and its covariance, from the stored `values` and the `root` of theirs.

    `start` must have each marker's τ. The map is affine in the rest, so one Newton step is exact.
    """
    theta = start.copy()
    theta[free] += np.linalg.solve(slopes(stored, theta, free), values - stored(theta))
    own_root = np.zeros((len(theta), len(free)))
    own_root[free] = np.linalg.solve(slopes(stored, theta, free), root)
    return theta, own_root @ own_root.T


def covariance_root(slope: Array, covariance: Array) -> Array:
    """The lower triangular R with RR′ = JVJ′, which keeps the digits that JVJ′ would lose."""
    variances, directions = np.linalg.eigh(covariance)
    return np.linalg.qr((slope @ (directions * np.sqrt(variances.clip(0)))).T).R.T
