"""The estimating equations that Cox's estimator and every censoring-robust one solve.

Parameter s belongs to one term of the model. In risk set k that term's coefficient is
Σ basis[k, s]·θ[s], and the equations are U[s] = Σₖ instrument[k, s]·residual[k, term of s] = 0,
where the residual is the weighted sum over the set's events of u minus its risk-weighted mean.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.errors import CollinearityError, SeparationError
from jointsurv.numerics import Array
from jointsurv.numerics.exponential import LARGEST_EXPONENT
from jointsurv.numerics.linalg import require_independent
from jointsurv.numerics.solvers import Convergence, find_root
from jointsurv.survival import kernels
from jointsurv.survival.risk_sets import RiskSets

TIES = ("efron", "breslow")


@dataclass(frozen=True, eq=False)
class Equations:
    """Risk sets with the bases and instruments of one estimator, each set by parameter."""

    sets: RiskSets
    names: list[str]
    term: Array
    basis: Array
    instrument: Array
    efron: bool

    @cached_property
    def membership(self) -> Array:
        """Parameter by term: one where the parameter belongs to the term."""
        return (self.term[:, None] == np.arange(len(self.names))).astype(float)

    def sandwiched(self, left: Array, information: Array, right: Array) -> Array:
        """Σₖ left[k, s]·information[k, term of s, term of t]·right[k, t]."""
        if len(self.term) > len(self.names):
            information = information.take(self.term, axis=1).take(self.term, axis=2)
        return np.einsum("ks,kst,kt->st", left, information, right)


class Evaluation:
    """The equations at one θ. See `kernels.resolve_ties` for the attributes that it returns."""

    def __init__(self, equations: Equations, theta: Array) -> None:
        sets = equations.sets
        self.equations, self.theta = equations, theta
        self.coefficients = (equations.basis * theta) @ equations.membership
        self.set_slopes = np.zeros(sets.loading.shape)
        self.set_slopes[:, 1:] = self.coefficients[:, sets.owner[1:] - 1] * sets.loading[:, 1:]
        self.slopes = self.set_slopes[0]
        if (self.set_slopes != self.slopes).any():
            # Risks relative to each set's mean member cannot overflow.
            self.set_slopes[:, 0] = -np.einsum("kp,kp->k", self.coefficients, sets.mean)
            self.slopes = self.set_slopes
        moments, self.by_group = (
            sets.term_moments(self.slopes) if theta.any() else sets.null_moments
        )
        features = sets.members.features[sets.event_member]
        self.event_score = np.einsum("ef,ef->e", features, self.set_slopes[sets.event_set])
        exponent = np.clip(self.event_score, -LARGEST_EXPONENT, LARGEST_EXPONENT)
        self.event_risk = sets.event_weight * np.exp(exponent)
        resolved = kernels.resolve_ties(
            moments,
            sets.event_bounds,
            sets.event_values,
            self.event_risk,
            sets.mass,
            equations.efron,
        )
        self.centre, self.information, self.drift, self.tie_drift, self.log_total = resolved
        self.residual = sets.event_sums - sets.mass[:, None] * self.centre[:, 1:]
        self.value = np.einsum("ks,ks->s", equations.instrument, self.residual[:, equations.term])
        self.jacobian = equations.sandwiched(
            equations.instrument, self.information, equations.basis
        )

    @property
    def loglik(self) -> float:
        """The weighted log partial likelihood."""
        sets = self.equations.sets
        return float(sets.event_weight @ self.event_score - sets.mass @ self.log_total)

    @property
    def log_baseline(self) -> Array:
        """The logarithm of each set's jump in the cumulative hazard, where u is zero."""
        centring = np.einsum("kp,kp->k", self.coefficients, self.equations.sets.offset)
        return np.log(self.drift[:, 0]) + self.set_slopes[:, 0] - centring

    @cached_property
    def inverse(self) -> Array:
        """The inverse Jacobian, found on a scale where the terms' units do not matter."""
        rows, columns = _scales(self.equations)
        return columns[:, None] * np.linalg.inv(rows[:, None] * self.jacobian * columns) * rows

    @property
    def model_covariance(self) -> Array:
        """The covariance of θ if the model were true and each weighted event a real one."""
        instrument = self.equations.instrument
        middle = self.equations.sandwiched(instrument, self.information, instrument)
        return self.inverse @ middle @ self.inverse.T


def _scales(equations: Equations) -> tuple[Array, Array]:
    """Scales for U and θ on which a unit step moves the log hazard by one standard deviation."""
    sets = equations.sets
    weighted = (sets.mass / sets.mass.sum())[:, None] * sets.variance[:, equations.term]
    rows, columns = (
        1 / np.sqrt(np.maximum(np.einsum("ks,ks->s", weighted, side**2), 1e-300))
        for side in (equations.instrument, equations.basis)
    )
    return rows, columns


def require_identified(sets: RiskSets, names: list[str]) -> None:
    """Raise `CollinearityError` if a term is constant, or repeats others, within the risk sets."""
    for name, variance in zip(names, sets.variance.T, strict=True):
        if not variance.any():
            raise CollinearityError(
                f"{name!r} does not vary within any risk set, so its effect cannot be estimated. "
                "It is constant, or fixed by the strata, or a marker whose random effects vanish."
            )
    moments = sets.null_moments[0]
    second = np.tensordot(sets.mass / moments[:, 0, 0], moments[:, 1:, 1:], 1)
    within = second - (sets.mean.T * sets.mass) @ sets.mean
    require_independent(within, names, "term", scope=" within risk sets")


def solve(equations: Equations) -> tuple[Evaluation, Convergence]:
    """Solve the equations from θ = 0, or raise an error that says why they have no solution."""
    rows, columns = _scales(equations)
    latest: list[Evaluation] = []
    jacobians: list[Array] = []

    def scaled(point: Array) -> tuple[Array, Array]:
        latest[:] = [Evaluation(equations, point * columns)]
        jacobians.append(rows[:, None] * latest[0].jacobian * columns)
        return rows * latest[0].value, jacobians[-1]

    with np.errstate(all="ignore"):
        point, convergence = find_root(scaled, np.zeros(len(columns)))
    # Under separation the estimate drifts for ever in a direction whose information dies away.
    suspect, runaway = np.abs(point), not convergence.converged and np.abs(point).max() > 10
    if np.isfinite(jacobians[-1]).all():
        _, singular, directions = np.linalg.svd(jacobians[-1])
        if singular[-1] <= 1e-7 * np.linalg.svd(jacobians[0], compute_uv=False)[-1]:
            suspect, runaway = np.abs(directions[-1]), True
    if runaway:
        name = equations.names[equations.term[suspect.argmax()]]
        raise SeparationError(
            f"The effect of {name!r} is infinite: it separates those who have the event from the "
            "others at risk, as when one level has no event. Merge levels, or drop the term.",
            name,
        )
    convergence.require("hazard model")
    return latest[0], convergence
