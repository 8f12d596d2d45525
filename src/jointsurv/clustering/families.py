"""The mixtures' functions of time, and the random effects that multiply them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.polynomial.legendre import legvander

from jointsurv.clustering.trajectories import Trajectories
from jointsurv.latent.mixture import ClassModel, Problem, Visits
from jointsurv.latent.sums import Sums
from jointsurv.numerics import Array
from jointsurv.numerics.power import PowerTransform
from jointsurv.numerics.splines import SplineBasis, quantile_knots

KNOTS = 6
LEAST_GAP = 0.02  # between two knots, as a share of the usual gap
ROUGHNESS = 1e-3  # weight of ∫μ″², with even knots on [0, 1] and the marker standardised
RIDGE = 1e-8  # gives a class seen at too few times a unique mean
# Standard deviations of amplitude, timing and speed that cost half a unit of log-likelihood.
# Without a cost, an ever flatter mean times an ever larger variance would have no optimum.
SHAPE_SD = np.array([0.25, 0.05, 0.15])


@dataclass(frozen=True, eq=False)
class Family(ClassModel):
    """A class's model, with the `basis` that gives its functions of time."""

    name: str
    basis: Callable[[Array], Array]

    @property
    def span(self) -> Array:
        """Orthonormal columns that span the random-effect design, whatever the mean."""
        return np.eye(len(self.mean)) if self.name == "shape" else np.linalg.qr(self.random).Q

    def columns(self, data: Trajectories) -> Array:
        """The functions of time, the covariates and the marker, with a column for each visit."""
        return np.column_stack([self.basis(data.time), data.covariates, data.value]).T

    def problem(self, data: Trajectories, transform: PowerTransform | None = None) -> Problem:
        """The data as the engine takes them."""
        columns = self.columns(data)
        visits = Visits(transform, columns, data.subject, len(data)) if transform else None
        sums, design = Sums.of(columns, data.subject, len(data)), data.membership.T.copy()
        return Problem.of(self, sums, data.weights, design, visits)

    def curves(self, beta: Array, time: Array) -> Array:
        """Each class's mean, a column each."""
        return self.basis(time) @ self.mean @ beta.T


def _legendre(degree: int, time: Array) -> Array:
    return legvander(2 * time - 1, degree)


def polynomial_family(degree: int, effects: int, shared: bool = True) -> Family:
    """Polynomial means, of which the first `effects` coefficients vary between subjects."""
    identity = np.eye(degree + 1)
    return Family(
        mean=identity,
        random=identity[:, :effects],
        random_by_mean=np.zeros((degree + 1, effects, degree + 1)),
        penalty=RIDGE * identity,
        variance_penalty=np.zeros(effects),
        shared=shared,
        name="polynomial",
        basis=partial(_legendre, degree),
    )


def spline_family(data: Trajectories, *, shape: bool, shared: bool = True) -> Family:
    """Penalised cubic-spline means, with a random intercept and slope.

    With `shape`, random effects on μ, μ′ and tμ′ also vary a curve's amplitude, timing and speed.
    """
    # A mean has no more coefficients than there are distinct times to fix them.
    distinct = np.unique(data.time)
    count, degree = int(np.clip(len(distinct) - 2, 2, KNOTS)), min(3, len(distinct) - 1)
    # Knots follow the visits after baseline. Too stiff a mean would inflate the effects on shape.
    levels = np.linspace(0, 1, count)[1:] ** (1 + 1e-9)  # so that rounding decides no tie
    weights = data.weights[data.subject] * (data.time > distinct[0])
    knots = np.append(
        distinct[0], np.quantile(data.time, levels, weights=weights, method="inverted_cdf")
    )
    if (np.diff(knots) < LEAST_GAP * np.median(np.diff(knots))).any() or not np.diff(knots).all():
        knots = quantile_knots(distinct, count)
    splines = SplineBasis(knots, degree)
    # μ′ and tμ′ have one continuous derivative fewer than μ, which doubling the knots allows.
    basis = SplineBasis(np.repeat(knots, 2)[1:-1], degree) if shape else splines
    grid = np.interp(np.linspace(0, count - 1, 8 * KNOTS), np.arange(count), knots)
    expand = np.linalg.pinv(basis(grid))
    values, slopes = splines(grid), splines(grid, derivative=1)
    line = expand @ _legendre(1, grid)
    mean = expand @ values
    random = np.pad(line, [(0, 0), (0, 3 * shape)])
    by_mean = np.zeros((*random.shape, mean.shape[1]))
    if shape:
        by_mean[:, 2:] = np.stack(
            [mean, expand @ slopes, expand @ (grid[:, None] * slopes)], axis=1
        )
    # Curvature is judged against the spacing of the knots, or one very late visit would squeeze
    # the rest into a corner of [0, 1] where every bend is dear.
    bends = np.diff(slopes, axis=0) * np.diff(grid)[:, None] * (len(grid) - 1) ** 1.5
    penalty = ROUGHNESS * bends.T @ bends + RIDGE * np.eye(mean.shape[1])
    variance_penalty = np.array([0, 0, *SHAPE_SD**-2])[: random.shape[1]]
    name = "shape" if shape else "plain"
    return Family(mean, random, by_mean, penalty, variance_penalty, shared, name, basis)
