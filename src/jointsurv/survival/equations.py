"""The estimating equations that Cox's estimator and every censoring-robust one solve.

Parameter s belongs to one term of the model. In risk set k that term's coefficient is
Σ basis[k, s]·θ[s], and the equations are U[s] = Σₖ instrument[k, s]·residual[k, term of s] = 0,
where the residual is the weighted sum over the set's events of u minus its risk-weighted mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.errors import CollinearityError, SeparationError
from jointsurv.numerics import Array
from jointsurv.numerics.exponential import LARGEST_EXPONENT
from jointsurv.numerics.linalg import require_independent
from jointsurv.numerics.solvers import Convergence, find_root
from jointsurv.survival import kernels
from jointsurv.survival.risk_sets import ROUNDING, RiskSets


@dataclass(frozen=True, eq=False)
class Equations:
    """Risk sets with the bases and instruments of one estimator, each set by parameter.

    `names` and `term` give each parameter's name and term. `smoothed` lists the terms whose
    basis the estimator chose, and can make simpler; the formula chose the others'.
    """

    sets: RiskSets
    names: list[str]
    term: Array
    basis: Array
    instrument: Array
    efron: bool
    smoothed: Sequence[int] = ()

    @cached_property
    def membership(self) -> Array:
        """Parameter by term: one where the parameter belongs to the term."""
        return (self.term[:, None] == np.arange(self.sets.n_terms)).astype(float)

    @cached_property
    def pooled(self) -> Array:
        """The parameters of the pooled terms: one each, whose basis and instrument are one."""
        return self.membership.argmax(axis=0)[self.sets.pooled]

    @cached_property
    def followed(self) -> Array:
        """The other parameters."""
        return np.delete(np.arange(len(self.term)), self.pooled)


class Evaluation:
    """The equations at one θ. See `kernels.resolve_ties` for the attributes that it returns."""

    def __init__(self, equations: Equations, theta: Array) -> None:
        sets = equations.sets
        self.equations, self.theta = equations, theta
        self.coefficients = equations.basis @ (theta[:, None] * equations.membership)
        self.set_slopes = self.coefficients.take(sets.owner - 1, axis=1)
        self.set_slopes *= sets.loading
        self.set_slopes[:, 0] = 0
        self.slopes = self.set_slopes[0]
        if (self.set_slopes[:, 1 : sets.members.lead] != self.slopes[1 : sets.members.lead]).any():
            # Risks relative to each set's mean member cannot overflow.
            self.set_slopes[:, 0] = -np.einsum("kp,kp->k", self.coefficients, sets.mean)
            self.slopes = self.set_slopes
            self.event_score = np.vecdot(sets.event_features, self.slopes[sets.event_set])
        else:
            self.event_score = sets.event_features @ self.slopes
        offset = sets.members.offset
        if offset is not None:
            self.event_score += offset[sets.event_member]
        null = offset is None and not theta.any()
        moments, self.by_group = sets.null_moments if null else sets.term_moments(self.slopes)
        exponent = np.clip(self.event_score, -LARGEST_EXPONENT, LARGEST_EXPONENT)
        self.event_risk = sets.event_weight * np.exp(exponent)
        resolved = kernels.resolve_ties(
            moments,
            sets.rows,
            sets.event_bounds,
            sets.event_values,
            self.event_risk,
            sets.mass,
            equations.efron,
        )
        self.means, self.centre, self.information, *rest = resolved
        self.jump, self.tie_jump, self.log_total = rest
        self.residual = sets.event_sums - sets.mass[:, None] * self.centre[:, 1:]
        self.value = (equations.instrument.T @ self.residual * equations.membership).sum(axis=1)

    def expected(self, scale: Array | float = 1.0) -> Array:
        """Each member's weighted number of expected events, with each set's times `scale`."""
        sets = self.equations.sets
        forms = np.zeros((len(sets.time), sets.members.lead, 1))
        forms[:, 0, 0] = scale * self.jump[:, 0]
        expected = sets.members.totals(forms, self.slopes)[:, 0]
        removed = (scale * self.tie_jump[:, 0])[sets.event_set]
        expected[sets.event_member] -= self.event_risk * removed
        return expected

    def information_of(self, terms: Array | int) -> Array:
        """Each set's information, in the rows of some followed terms."""
        return self.information[:, np.searchsorted(self.equations.sets.followed, terms)]

    def _pooled_information(self, scale: Array | float) -> Array:
        sets = self.equations.sets
        pooled, means = sets.members.pooled, self.means.take(sets.pooled + 1, axis=1)
        share = (scale * sets.mass / np.diff(sets.event_bounds))[sets.event_set]
        return (pooled * self.expected(scale)[:, None]).T @ pooled - (means.T * share) @ means

    @cached_property
    def _pooled_total(self) -> Array:
        return self._pooled_information(1.0)

    @cached_property
    def _followed_rows(self) -> Array:
        """Each set's information, followed parameter by parameter."""
        term = self.equations.term
        if np.array_equal(term, np.arange(self.equations.sets.n_terms)):
            return self.information
        return self.information_of(term[self.equations.followed]).take(term, axis=2)

    def sandwiched(self, left: Array, right: Array, scale: Array | None = None) -> Array:
        """Σₖ scale[k]·left[k, s]·information[k, term of s, term of t]·right[k, t]."""
        term, followed, pooled = self.equations.term, self.equations.followed, self.equations.pooled
        total = np.empty((len(term), len(term)))
        if len(pooled):
            own = self._pooled_total if scale is None else self._pooled_information(scale)
            total[pooled[:, None], pooled] = own
        if len(followed):
            rows = (
                self._followed_rows if scale is None else self._followed_rows * scale[:, None, None]
            )
            total[:, followed] = np.einsum("kt,kst,ks->ts", left, rows, right[:, followed])
            if len(pooled):
                mixed = np.einsum("ks,kst->st", left[:, followed], rows[:, :, pooled])
                total[followed[:, None], pooled] = mixed
        return total

    @cached_property
    def jacobian(self) -> Array:
        """-∂U/∂θ."""
        return self.sandwiched(self.equations.instrument, self.equations.basis)

    @property
    def loglik(self) -> float:
        """The weighted log partial likelihood."""
        sets = self.equations.sets
        return float(sets.event_weight @ self.event_score - sets.mass @ self.log_total)

    @property
    def log_baseline(self) -> Array:
        """The logarithm of each set's jump in the cumulative hazard, where u is zero."""
        sets = self.equations.sets
        centring = np.einsum("kp,kp->k", self.coefficients, sets.centring) + sets.mean_offset
        return np.log(self.jump[:, 0]) + self.set_slopes[:, 0] - centring

    @cached_property
    def scales(self) -> list[Array]:
        """For U and θ, scales on which a unit step moves the log hazard by a standard deviation."""
        sides, mass = (self.equations.instrument, self.equations.basis), self.equations.sets.mass
        squares = (np.diag(self.sandwiched(side, side)) / mass.sum() for side in sides)
        return [1 / np.sqrt(np.maximum(square, 1e-300)) for square in squares]

    @cached_property
    def inverse(self) -> Array:
        """The inverse Jacobian, found on a scale where the terms' units do not matter."""
        rows, columns = self.scales
        return columns[:, None] * np.linalg.inv(rows[:, None] * self.jacobian * columns) * rows

    @property
    def model_covariance(self) -> Array:
        """The covariance of θ if the model were true and each weighted event a real one."""
        instrument = self.equations.instrument
        middle = self.sandwiched(instrument, instrument)
        return self.inverse @ middle @ self.inverse.T


def require_varying(names: list[str], varies: Array) -> None:
    """Raise `CollinearityError` unless each term varies within some risk set."""
    if not varies.all():
        raise CollinearityError(
            f"{names[varies.argmin()]!r} does not vary within any risk set, so its effect cannot "
            "be estimated. It is constant, or fixed by the strata, or zero at every event time, or "
            "a marker or slope whose random effects vanish."
        )


def _require_identified(null: Evaluation) -> None:
    equations = null.equations
    smoothed = np.isin(equations.term, equations.smoothed)
    kept = np.flatnonzero(~smoothed | (np.diff(equations.term, prepend=-1) != 0))
    basis, names = np.where(smoothed, 1.0, equations.basis), [equations.names[s] for s in kept]
    within = null.sandwiched(basis, basis)[np.ix_(kept, kept)]
    between = equations.sets.mass @ (null.centre[:, 1 + equations.term] * basis)[:, kept] ** 2
    require_varying(names, np.diag(within) > ROUNDING * between)
    require_independent(within, names, "term", scope=" within risk sets")


def solve(equations: Equations) -> tuple[Evaluation, Convergence]:
    """Solve the equations from θ = 0, or raise an error that says why they have no solution."""
    latest = [Evaluation(equations, np.zeros(len(equations.term)))]
    _require_identified(latest[0])
    rows, columns = latest[0].scales
    jacobians: list[Array] = []

    def scaled(point: Array) -> tuple[Array, Array]:
        if jacobians:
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
        name = equations.names[suspect.argmax()]
        raise SeparationError(
            f"The effect of {name!r} is infinite: it separates those who have the event from the "
            "others at risk, as when one level has no event. Merge levels, or drop the term.",
            name,
        )
    convergence.require("hazard model")
    return latest[0], convergence
