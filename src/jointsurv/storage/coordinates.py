"""Between a joint model's stored parameters, on the data's scale, and the engine's θ."""

import numpy as np

from jointsurv.latent.baselines import LogSpline
from jointsurv.latent.structure import Structure
from jointsurv.numerics import Array

STEP = 1e-30  # imaginary, so that a derivative is exact to rounding


def natural(structure: Structure, components: int, theta: Array) -> Array:
    """The stored parameters, in the order of their covariance. `theta` may be complex."""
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
    if components > 1:
        later = theta[structure.size : 1 - components].reshape(components - 1, -1)
        parts += [(later[:, :-1] / by_effect).ravel(), later[:, -1], theta[1 - components :]]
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


def slopes(structure: Structure, components: int, theta: Array) -> Array:
    """The derivative of `natural` in each of the `free_places`, a square matrix."""
    columns = []
    for place in free_places(structure, components):
        moved = theta.astype(complex)
        moved[place] += STEP * 1j
        columns.append(natural(structure, components, moved).imag / STEP)
    return np.column_stack(columns)


def engine_estimates(
    structure: Structure, components: int, scales: list[float], values: Array, root: Array
) -> tuple[Array, Array]:
    """θ and its covariance, from the markers' `scales`, the stored `values` and their `root`."""
    free = free_places(structure, components)
    theta = np.zeros(len(free) + len(structure.mean_places))
    matrix = structure.matrix(theta)
    for marker, own, scale in zip(structure.markers, structure.columns, scales, strict=True):
        matrix[own.start, 0] = marker.unit / scale
    theta[: structure.n_entries] = matrix[structure.entries]
    # With each τ right, the map is affine in the rest, so one Newton step is exact.
    residual = values - natural(structure, components, theta)
    theta[free] += np.linalg.solve(slopes(structure, components, theta), residual)
    own_root = np.zeros((len(theta), len(free)))
    own_root[free] = np.linalg.solve(slopes(structure, components, theta), root)
    return theta, own_root @ own_root.T


def covariance_root(slope: Array, covariance: Array) -> Array:
    """The lower triangular R with RR′ = JVJ′, which keeps the digits that JVJ′ would lose."""
    variances, directions = np.linalg.eigh(covariance)
    return np.linalg.qr((slope @ (directions * np.sqrt(variances.clip(0)))).T, "r").T
