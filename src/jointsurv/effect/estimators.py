"""The four average-effect estimators, as bases and instruments for the risk-set engine.

==========  ===================  ==========
method      basis                instrument
==========  ===================  ==========
ipcw        1                    1
reweighted  1                    1/V
scaled      1/V                  1/V
spline      linear spline B(t)   B(t)/V
==========  ===================  ==========

Each reports the mean of its fitted β(t) over the censoring-weighted events.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jointsurv.effect.horizon import Window
from jointsurv.errors import FitError, OptionError, SeparationError
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import weighted_median_position
from jointsurv.numerics.splines import SplineBasis
from jointsurv.survival import adjoint
from jointsurv.survival.censoring import CensoringWeights
from jointsurv.survival.data import HazardData
from jointsurv.survival.equations import Equations, solve
from jointsurv.survival.influence import RISK_SETS, Influence, Solved
from jointsurv.survival.risk_sets import RiskSets

METHODS = ("spline", "ipcw", "reweighted", "scaled")
AVERAGING, VARIANCE = "averaging", "V(t)"


@dataclass(frozen=True, eq=False)
class FlooredVariance:
    """V(t) of the averaged terms, held above a fraction of its median over the events.

    Attributes
    ----------
    values, floored : ndarray
        Set by term: the variance used, and whether the floor set it.
    median_set : list of int
        For each term, the set whose variance is the median.
    """

    values: Array
    floored: Array
    median_set: list[int]
    fraction: float

    @classmethod
    def of(cls, sets: RiskSets, averaged: Array, fraction: float) -> "FlooredVariance":
        raw = sets.variance[:, averaged]
        median_set = [weighted_median_position(v, sets.mass * (v > 0)) for v in raw.T]
        floor = fraction * raw[median_set, np.arange(len(averaged))]
        # Where V is zero so is the residual, and any finite weight gives the same equations.
        floor = floor if fraction else np.where(raw > 0, 0.0, raw.max(axis=0))
        return cls(np.maximum(raw, floor), raw < floor, median_set, fraction)

    def pullback(self, gradient: Array) -> Array:
        """From a gradient in `values` (set, term, estimate) to one in the variances themselves."""
        raw = np.where(self.floored[..., None], 0.0, gradient)
        raw[self.median_set, np.arange(raw.shape[1])] += self.fraction * (gradient - raw).sum(
            axis=0
        )
        return raw


@dataclass(frozen=True, eq=False, kw_only=True)
class Averaged(Solved):
    """Solved equations whose estimates are averages of the fitted coefficients."""

    method: str
    averaged: Array
    variance: FlooredVariance
    knot: float | None
    simplified: dict[str, str] = field(default_factory=dict)

    @property
    def weighting(self) -> CensoringWeights:
        assert self.censoring is not None
        return self.censoring

    @cached_property
    def share(self) -> Array:
        """Each set's share of the weighted events, which estimates dF(t)/F(τ)."""
        mass = self.at.equations.sets.mass
        return mass / mass.sum()

    @property
    def estimates(self) -> Array:
        return self.share @ self.at.coefficients

    @property
    def gradient(self) -> Array:
        return (self.share @ self.at.equations.basis)[:, None] * self.at.equations.membership

    def sensitivities(self) -> dict[str, adjoint.Sensitivity]:
        at, sets = self.at, self.at.equations.sets
        direct = self.share[:, None, None] * np.eye(sets.n_terms)[self.averaged]
        routes = self._through_equations(self.gradient, direct)
        if self.method in ("spline", "scaled"):
            of_mass = (at.coefficients - self.estimates) / sets.mass.sum()
            routes[AVERAGING] = adjoint.through_mass(sets, of_mass, self.traced)
        return routes

    @cached_property
    def parameter_influence(self) -> Influence:
        """The influence on θ, from which the fitted β(t) gets its band."""
        return self.gather(self._through_equations(np.eye(len(self.at.theta)), np.zeros(())))

    def _through_equations(self, gradient: Array, direct: Array) -> dict[str, adjoint.Sensitivity]:
        """The routes to estimates with this gradient in θ, and this `direct` one in β(t)."""
        at, averaged, traced = self.at, self.averaged, self.traced
        weights = adjoint.set_multipliers(at, at.inverse.T @ gradient)
        routes = {RISK_SETS: adjoint.through_residuals(at, weights, traced)}
        if self.method != "ipcw":
            sets = at.equations.sets
            own = weights.followed[:, np.searchsorted(sets.followed, averaged)]
            of_log = -own * at.residual[:, averaged, None]
            if self.method == "scaled":
                information = at.information_of(averaged)
                of_coefficient = direct - information[..., sets.followed] @ weights.followed
                of_coefficient -= information[..., sets.pooled] @ weights.pooled
                of_log -= of_coefficient * at.coefficients[:, averaged, None]
            of_variance = self.variance.pullback(of_log / self.variance.values[..., None])
            routes[VARIANCE] = adjoint.through_variance(sets, averaged, of_variance, traced)
        return routes


def estimate(
    data: HazardData,
    window: Window,
    averaged: Array,
    *,
    method: str,
    efron: bool,
    knot: float | None,
    variance_floor: float,
) -> Averaged:
    """Solve one estimator's equations on a window."""
    sets, names = window.sets, data.names
    if not 0 <= variance_floor <= 1:
        raise OptionError(f"variance_floor={variance_floor!r} must lie from 0 to 1.")
    if knot is not None and method != "spline":
        raise OptionError("knot= belongs to method='spline'.")
    variance = FlooredVariance.of(sets, averaged, variance_floor)
    knots = _knots(sets, knot) if method == "spline" else []
    term_knots, simplified = dict.fromkeys(averaged.tolist(), knots), {}
    while True:
        try:
            solution = solve(_equations(sets, names, term_knots, variance, method, efron))
            break
        except SeparationError as error:
            # With no event on one side of the knot a bend is infinite, though the term is not.
            term = names.index(error.term)
            if not term_knots.get(term):
                raise
            term_knots[term] = term_knots[term][::2] if len(term_knots[term]) == 3 else []
            simplified[error.term] = "a straight line" if term_knots[term] else "a constant"
    return Averaged(
        data,
        *solution,
        window.censoring,
        method=method,
        averaged=averaged,
        variance=variance,
        knot=knots[1] if len(knots) == 3 else None,
        simplified=simplified,
    )


def _knots(sets: RiskSets, knot: float | None) -> list[float]:
    """The first event time, the bend and the last; fewer when the times allow no more."""
    first, last = float(sets.time.min()), float(sets.time.max())
    if knot is not None and not first < knot < last:
        raise FitError(
            f"knot={knot} must lie between the first and last events, {first:g} and {last:g}."
        )
    if knot is None:
        knot = float(sets.time[weighted_median_position(sets.time, sets.mass)])
    return sorted({first, knot, last}) if first < last else []


def _equations(
    sets: RiskSets,
    names: list[str],
    term_knots: dict[int, list[float]],
    variance: FlooredVariance,
    method: str,
    efron: bool,
) -> Equations:
    constant = np.ones((len(sets.time), 1))
    bases, instruments = [constant] * len(names), [constant] * len(names)
    for place, (term, knots) in enumerate(term_knots.items()):
        shape = SplineBasis(np.array(knots), degree=1)(sets.time) if knots else constant
        instruments[term] = shape if method == "ipcw" else shape / variance.values[:, [place]]
        bases[term] = instruments[term] if method == "scaled" else shape
    owner = np.repeat(np.arange(len(names)), [basis.shape[1] for basis in bases])
    return Equations(sets, names, owner, np.hstack(bases), np.hstack(instruments), efron)
