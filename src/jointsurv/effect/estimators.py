"""The four average-effect estimators, as bases and instruments for the risk-set engine.

==========  ===================  ==========
method      basis                instrument
==========  ===================  ==========
ipcw        1                    1
reweighted  1                    1/V
scaled      1/V                  1/V
spline      linear spline B(t)   B(t)/V
==========  ===================  ==========

Each reports the mean of its fitted β(t) over the censoring-weighted events. Where the formula
gives a term functions of time, they stand in for the 1 or the spline.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jointsurv.effect.horizon import Guards, Window, supported_window
from jointsurv.effect.shapes import (
    MIN_EVENTS,
    SHAPES,
    broken_line,
    quantiles,
    supporting_events,
    thinned,
)
from jointsurv.effect.weights import ModelledWeights, modelled_weights
from jointsurv.errors import FitError, OptionError, SeparationError, check_count, check_option
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import weighted_median_position
from jointsurv.numerics.solvers import Convergence
from jointsurv.survival import adjoint
from jointsurv.survival.censoring import CensoringWeights, Weights
from jointsurv.survival.data import HazardData
from jointsurv.survival.equations import Equations, Evaluation, solve
from jointsurv.survival.influence import RISK_SETS, Influence, Solved
from jointsurv.survival.risk_sets import RiskSets, risk_sets

METHODS = ("spline", "ipcw", "reweighted", "scaled")
AVERAGING, VARIANCE = "averaging", "V(t)"
# Each risk set keeps a matrix of the averaged terms. Beyond so many numbers in all, neighbouring
# events share a set.
MOST_MOMENTS, POOLED_TIMES = 4_000_000, 250
# Enough times for the fit that only chooses a method and checks the terms.
ROUGH_TIMES = 400
# A level with less than this share of the events is rare.
RARE = 0.2


@dataclass(frozen=True, eq=False)
class FlooredVariance:
    """V(t) of the averaged terms, held above a fraction of its median over the events.

    Attributes
    ----------
    values, floored : ndarray
        Set by term: the variance used, and whether the floor set it.
    median_set : list of int
        For each term, the set whose variance is the median.
    ignored : list of int
        The places of terms that are not weighted by their variance.
    """

    values: Array
    floored: Array
    median_set: list[int]
    fraction: float
    ignored: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, sets: RiskSets, averaged: Array, fraction: float) -> "FlooredVariance":
        raw = sets.variance[:, averaged]
        median_set = [weighted_median_position(v, sets.mass * (v > 0)) for v in raw.T]
        floor = fraction * raw[median_set, np.arange(len(averaged))]
        # Where V is zero so is the residual, and any finite weight gives the same equations.
        floor = floor if fraction else np.where(raw > 0, 0.0, raw.max(axis=0))
        return cls(np.maximum(raw, floor), raw < floor, median_set, fraction)

    def ignoring(self, places: list[int]) -> "FlooredVariance":
        """The same with a variance of one, and no floor, for some terms."""
        values, floored = self.values.copy(), self.floored.copy()
        values[:, places], floored[:, places] = 1.0, False
        return replace(self, values=values, floored=floored, ignored=places)

    def pullback(self, gradient: Array) -> Array:
        """From a gradient in `values` (set, term, estimate) to one in the variances themselves."""
        raw = np.where(self.floored[..., None], 0.0, gradient)
        raw[self.median_set, np.arange(raw.shape[1])] += self.fraction * (gradient - raw).sum(
            axis=0
        )
        raw[:, self.ignored] = 0
        return raw


@dataclass(frozen=True, eq=False)
class Root:
    """The parameters that solve the equations, and the knots of each term's spline."""

    theta: Array
    term_knots: dict[int, list[float]]
    convergence: Convergence


@dataclass(frozen=True, eq=False, kw_only=True)
class Averaged(Solved):
    """Solved equations whose estimates are averages of the fitted coefficients."""

    method: str
    averaged: Array
    variance: FlooredVariance
    knot: float | None
    root: Root
    simplified: dict[str, str] = field(default_factory=dict)
    tied: bool = False  # whether neighbouring event times were pooled

    @cached_property
    def share(self) -> Array:
        """Each set's share of the weighted events, which estimates dF(t)/F(τ)."""
        mass = self.at.equations.sets.mass
        return mass / mass.sum()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.at.equations.names))

    @property
    def estimates(self) -> Array:
        return self.at.theta @ self.gradient

    @property
    def gradient(self) -> Array:
        equations = self.at.equations
        means = np.where(np.isin(equations.term, self.averaged), self.share @ equations.basis, 1.0)
        return means[:, None] * (np.array(equations.names)[:, None] == self.names)

    def sensitivities(self) -> dict[str, adjoint.Sensitivity]:
        at, sets = self.at, self.at.equations.sets
        reported = np.array(self.data.names)[self.averaged, None] == self.names
        routes = self._through_equations(self.gradient, self.share[:, None, None] * reported)
        if self.method in ("spline", "scaled") or np.isin(self.averaged, self.data.changing).any():
            effects = at.coefficients[:, self.averaged]
            of_mass = (effects - self.share @ effects) @ reported / sets.mass.sum()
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


def is_modelled(options: Mapping[str, Any]) -> bool:
    """Whether a call asks for `censoring="model"`."""
    return isinstance(options["censoring"], str) and options["censoring"] == "model"


def events_for_a_knot(options: Mapping[str, Any]) -> int:
    """A call's `min_events`, checked, or its default."""
    if options["min_events"] is None:
        is_tree = isinstance(options["censoring"], str) and options["censoring"] == "tree"
        return 0 if is_tree else MIN_EVENTS
    check_count("min_events", options["min_events"], 0)
    return options["min_events"]


class _WeightedSets:
    """Builds a window's risk sets, and keeps the weights and the spells of the latest."""

    def __init__(
        self, data: HazardData, averaged: Array, options: Mapping[str, Any], most_times: int | None
    ) -> None:
        self.data, self.averaged, self.options, self.most_times = (
            data,
            averaged,
            options,
            most_times,
        )

    def __call__(self, start: float, end: float, grouped: CensoringWeights) -> RiskSets:
        data, options, cohort = self.data, self.options, self.data.cohort
        self.weights: Weights = grouped
        self.in_spells = data
        if is_modelled(options):
            self.in_spells, self.weights = modelled_weights(
                data,
                grouped,
                (start, end),
                self.averaged,
                variables=options["split_on"],
                # A β(t) that is free to change leaves the risk sets no need of each subject's own
                # weight, unless censoring follows something that the hazard leaves out.
                individual=options["method"] != "spline" or bool(options["split_on"]),
                cap=1 / max(options["min_uncensored"], 1e-6),
            )
        start, end = start + cohort.tolerance, end + cohort.tolerance
        events = data.event & (cohort.exit_time > start) & (cohort.exit_time <= end)
        times, most = cohort.exit_time[events], self.most_times
        count = len(np.unique(times))
        if count * len(self.averaged) ** 2 > MOST_MOMENTS:
            most = min(most or POOLED_TIMES, POOLED_TIMES)
        self.tied, grid = most is not None and count > most, None
        if most and self.tied:
            grid = np.unique(quantiles(times, cohort.weights[events], most)[1:])
            if isinstance(self.weights, ModelledWeights):
                grid = np.union1d(grid, self.weights.edges[1:-1])
        return risk_sets(self.in_spells, start, end, self.weights, self.averaged, grid)


def estimate(
    data: HazardData,
    groups: tuple[Array, list],
    options: Mapping[str, Any],
    known: Root | None = None,
    most_times: int | None = None,
) -> tuple[Averaged, Window]:
    """Solve the equations that the options of `average_effect` ask for, given censoring groups.

    With the `known` root of an earlier call, they are only evaluated there. `most_times` ties the
    events at so many times, for a rough answer in linear time.
    """
    method, knot, variance_floor = options["method"], options["knot"], options["variance_floor"]
    averaged, efron = _averaged_terms(data, options["of"]), options["ties"] == "efron"
    guards, min_events = (
        Guards(options["min_at_risk"], options["min_uncensored"]),
        events_for_a_knot(options),
    )
    sets_of = _WeightedSets(data, averaged, options, most_times)
    every_term = not is_modelled(options) or method == "scaled"
    span = options["start"], options["horizon"]
    window = supported_window(data, groups, averaged, guards, *span, sets_of, every_term)
    sets, names, data = window.sets, data.names, sets_of.in_spells
    if not 0 <= variance_floor <= 1:
        raise OptionError(f"variance_floor={variance_floor!r} must lie from 0 to 1.")
    if knot is not None and method != "spline":
        raise OptionError("knot= belongs to method='spline'.")
    variance = FlooredVariance.of(sets, averaged, variance_floor)
    term_knots: dict[int, list[float]] = {}
    simplified, rare = {}, []
    for term in np.setdiff1d(averaged, data.changing).tolist():
        knots = _knots(sets, term, knot, every_term) if method == "spline" else []
        events = supporting_events(sets, term)
        term_knots[term] = thinned(np.array(knots), events, min_events).tolist()
        if len(term_knots[term]) < len(knots):
            simplified[names[term]] = SHAPES[len(term_knots[term])]
            # Each of a handful of events lowers V(t) so much that 1/V biases their effect.
            if events < min(min_events, RARE * len(sets.event_set)):
                rare.append(int(np.searchsorted(averaged, term)))
    variance = variance.ignoring(rare)
    term_knots = known.term_knots if known else term_knots
    while True:
        equations = _equations(sets, data, averaged, term_knots, variance, method, efron)
        try:
            at, convergence = (
                (Evaluation(equations, known.theta), known.convergence)
                if known
                else solve(equations)
            )
            break
        except SeparationError as error:
            # With no event on one side of the knot a bend is infinite, though the term is not.
            term = names.index(error.term) if error.term in names else -1
            if not term_knots.get(term):
                raise
            term_knots[term] = term_knots[term][::2] if len(term_knots[term]) == 3 else []
            simplified[error.term] = SHAPES[len(term_knots[term])]
    solved = Averaged(
        data,
        at,
        convergence,
        sets_of.weights,
        method=method,
        averaged=averaged,
        variance=variance,
        knot=next((knots[1] for knots in term_knots.values() if len(knots) == 3), None),
        root=Root(at.theta, term_knots, convergence),
        simplified=simplified,
        tied=sets_of.tied,
    )
    return solved, window


def _averaged_terms(data: HazardData, of: str | Sequence[str] | None) -> Array:
    if of is None:
        return np.arange(len(data.paths) or len(data.names))
    wanted = [of] if isinstance(of, str) else list(of)
    terms = [column.steady_term for column in data.covariates]
    if not wanted:
        raise OptionError("of= must name at least one term.")
    for name in wanted:
        check_option("of", name, [*terms, *data.names])
    return np.flatnonzero(np.isin(terms, wanted) | np.isin(data.names, wanted))


def _knots(sets: RiskSets, term: int, knot: float | None, every_term: bool) -> list[float]:
    """The first event time at which a term varies, the bend and the last, where they differ."""
    first, last = float(sets.time.min()), float(sets.time.max())
    if knot is not None and not first < knot < last:
        raise FitError(
            f"knot={knot} must lie between the first and last events, {first:g} and {last:g}."
        )
    if not every_term:
        varying = sets.time[sets.variance[:, term] > 0]
        first, last = float(varying.min()), float(varying.max())
    if knot is None or not first < knot < last:
        mass = sets.mass * ((first <= sets.time) & (sets.time <= last))
        knot = float(sets.time[weighted_median_position(sets.time, mass)])
    return sorted({first, knot, last}) if first < last else []


def _equations(
    sets: RiskSets,
    data: HazardData,
    averaged: Array,
    term_knots: dict[int, list[float]],
    variance: FlooredVariance,
    method: str,
    efron: bool,
) -> Equations:
    """An averaged term's parameters all bear its name; the others are the formula's columns."""
    of_time, places = data.terms.time_part(sets.time), {term: k for k, term in enumerate(averaged)}
    names, owner, bases, instruments = [], [], [], []
    for j, (column, term) in enumerate(zip(data.terms.columns, data.owner, strict=True)):
        basis = instrument = of_time[:, [j]]
        if term_knots.get(term):
            basis = instrument = broken_line(np.array(term_knots[term]), sets.time)
        if term in places and method != "ipcw":
            instrument = basis / variance.values[:, [places[term]]]
        bases.append(instrument if method == "scaled" else basis)
        instruments.append(instrument)
        names += [column.covariate if term in places else column.name] * basis.shape[1]
        owner += [term] * basis.shape[1]
    sides = np.hstack(bases), np.hstack(instruments)
    return Equations(sets, names, np.array(owner), *sides, efron, list(term_knots))
