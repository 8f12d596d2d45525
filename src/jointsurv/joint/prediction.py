"""Dynamic prediction from a joint model: quadrature for the mean, draws for the interval."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jointsurv.cohort.design import Design
from jointsurv.cohort.formulas import subject_rows
from jointsurv.errors import check_seed
from jointsurv.inference.estimates import normal_quantile
from jointsurv.joint import kernels
from jointsurv.joint.baselines import Steps
from jointsurv.joint.likelihood import Block, Posterior, Rule
from jointsurv.joint.structure import Rows, Structure, Subjects
from jointsurv.longitudinal.prediction import measure
from jointsurv.numerics import Array
from jointsurv.survival.request import Request, walk

# Far ahead, survival is nearly a step along the first axis, and needs many nodes there.
RULE = Rule((48, 7, 4, 3), order=6)
DRAWS, POINTS_PER_DRAW = 200, 16
BLOCK_SIZE = 1_000_000

# From the parameters and each subject's nodes to a quantity, subject by time by node.
Quantity: TypeAlias = Callable[[Array, Array], Array]


class Forecaster:
    """The forecasts of one request."""

    def __init__(
        self,
        model: Structure,
        adjusters: Design,
        parameters: Array,
        covariance: Array,
        request: Request,
        level: float | None,
        seed: int,
    ) -> None:
        request.require_watched(model.clock.start)
        self.model, self.parameters, self.request, self.level = model, parameters, request, level
        cohort, marker, count = request.cohort, model.marker, len(model.associations)
        parts, size = marker.design.subject_part(cohort), marker.transform.shape[1]
        history = np.zeros(len(cohort), dtype=np.intp), np.zeros((len(cohort), size, size))
        if request.has_measured(marker.model.response.variables):
            history = marker.grams(measure(marker.model, cohort), len(cohort))
        centred = adjusters.matrix(subject_rows(cohort)) - model.centre[count:]
        self.subjects = Subjects(parts, centred / model.scale[count:], *history)
        if level is not None:
            normal_quantile(level)
            rng = np.random.default_rng(check_seed(seed))
            self.draws = _draw_parameters(model, parameters, covariance, rng)
            self.points = _stratified_normals(marker.n_random, rng)

    def event_table(self, name: str, cause: int | None) -> pd.DataFrame:
        """Survival if `cause` is None, and otherwise that cause's incidence."""
        request, model = self.request, self.model
        if not model.clock.discrete:
            # Panels grow with distance, so that even a far horizon needs few.
            ahead = request.landmark + model.marker.reach / 32 * 1.4 ** np.arange(60)
            edges = np.unique(np.r_[model.clock.edges, request.times, ahead])
            edges = edges[(edges > model.clock.start) & (edges < request.times[-1])]
            model = replace(model, clock=replace(model.clock, edges=edges))

        def future(subjects: Subjects) -> Rows:
            lower, upper = np.repeat([[request.landmark], [request.times[-1]]], len(subjects), 1)
            return model.integrals(subjects, lower, upper, RULE.order)

        shared = future(self.subjects.take(np.arange(1)))
        steps = _Steps(shared, request, len(model.baselines), cause)

        def prepare(subjects: Subjects, at: Posterior) -> Quantity:
            rows = future(subjects)
            _turn_towards(at, model.log_hazard(rows, self.parameters)[0])

            def probability(parameters: Array, nodes: Array) -> Array:
                hazard = kernels.hazards(rows.first, model.log_hazard(rows, parameters)[0], nodes)
                return steps.probability(hazard[0].reshape(len(subjects), -1, nodes.shape[2]))

            return probability

        values = np.clip(self._summarise(prepare, len(shared.time)), 0, 1)
        values[:, :, request.times == request.landmark] = cause is None
        return request.table(name, values, self.subjects.visits == 0)

    def marker_table(self) -> pd.DataFrame:
        """The true marker."""
        marker = self.model.marker
        of_time = marker.time_part("value", self.request.times)

        def prepare(subjects: Subjects, at: Posterior) -> Quantity:
            forms = (subjects.parts[:, None] * of_time) @ marker.transform
            return lambda point, nodes: forms @ marker.matrix(point) @ nodes.transpose(1, 0, 2)

        return self.request.table(
            "predicted", self._summarise(prepare, 0), self.subjects.visits == 0
        )

    def _summarise(self, prepare: Callable[[Subjects, Posterior], Quantity], rows: int) -> Array:
        """The mean of a quantity and the bounds of its interval, each subject by time."""
        model, request, level = self.model, self.request, self.level
        rule = RULE.points(model.marker.n_random)
        rows += int(model.clock.count(np.array(request.landmark), RULE.order)) + len(request.times)
        size = max(1, BLOCK_SIZE // (rows * len(rule[0])))
        values = np.empty((1 if level is None else 3, len(self.subjects), len(request.times)))
        everyone = np.arange(len(self.subjects))
        for own in np.split(everyone, everyone[size::size]):
            block = self._history(own)
            at = Posterior(model, block, self.parameters)
            quantity = prepare(block.subjects, at)
            nodes, probability = at.weigh(*rule)[:2]
            values[0, own] = np.einsum("ntk,nk->nt", quantity(self.parameters, nodes), probability)
        # Each draw has few points, so blocks can be larger, until the draws kept fill them.
        size = BLOCK_SIZE // max(rows * POINTS_PER_DRAW, len(request.times) * DRAWS * 4) + 1
        for own in np.split(everyone, everyone[size::size]) if level is not None else ():
            block = self._history(own)
            quantity = prepare(block.subjects, Posterior(model, block, self.parameters))
            values[1:, own] = self._bounds(block, quantity, float(level or 0))
        return values

    def _history(self, own: Array) -> Block:
        model, subjects = self.model, self.subjects.take(own)
        start, landmark = np.repeat([[model.clock.start], [self.request.landmark]], len(own), 1)
        exposure = model.integrals(subjects, start, landmark, RULE.order)
        return Block(own, subjects, exposure, model.events(subjects, landmark, 0 * own))

    def _bounds(self, block: Block, quantity: Quantity, level: float) -> Array:
        """Quantiles over draws of the parameters and, for each, weighted draws of the effects."""
        samples, masses = [], []
        for parameters, points in zip(self.draws, self.points, strict=True):
            at = Posterior(self.model, block, parameters)
            nodes, probability = at.weigh(points, np.zeros(len(points)))[:2]
            samples.append(quantity(parameters, nodes))
            masses.append(probability / DRAWS)
        sample, mass = np.concatenate(samples, axis=2), np.concatenate(masses, axis=1)
        order = np.argsort(sample, axis=2)
        below = np.cumsum(np.take_along_axis(mass[:, None], order, axis=2), axis=2)[:, :, :-1]
        ranks = np.stack([(below < (1 + side * level) / 2).sum(axis=2) for side in (-1, 1)], axis=2)
        bounds = np.take_along_axis(sample, np.take_along_axis(order, ranks, axis=2), axis=2)
        return bounds.transpose(2, 0, 1)


class _Steps:
    """How the rows ahead of a landmark, which all subjects share, are pooled into steps."""

    def __init__(self, rows: Rows, request: Request, n_causes: int, cause: int | None) -> None:
        # Only a contest between causes depends on the order of things between the times asked for.
        contest = cause is not None and n_causes > 1
        grid = np.unique(np.r_[request.landmark, rows.time] if contest else request.times)
        self.cause, self.shape = cause, (n_causes if contest else 1, len(grid))
        cell = np.searchsorted(grid, rows.time) * self.shape[0] + rows.cause * contest
        cells, self.first = np.unique(cell, return_index=True)
        self.step, self.of_cause = np.divmod(cells, self.shape[0])
        self.ends = np.searchsorted(grid, request.times, side="right") - 1

    def probability(self, hazard: Array) -> Array:
        """From hazards, subject by row by node, to probabilities, subject by time by node."""
        increments = np.zeros((self.shape[0], len(hazard), self.shape[1], hazard.shape[2]))
        if len(self.first):
            pooled = np.add.reduceat(hazard, self.first, axis=1)
            increments[self.of_cause, :, self.step] = pooled.transpose(1, 0, 2)
        return walk(increments, self.cause)[1][:, self.ends]


def _turn_towards(at: Posterior, eta: Array) -> None:
    """Turn each subject's axes so that the hazard ahead varies most along the first."""
    count, size = at.mode.shape
    loadings = eta[1:].reshape(size, count, eta.shape[1] // count).transpose(1, 2, 0) @ at.axes
    directions = np.linalg.eigh(loadings.transpose(0, 2, 1) @ loadings)[1]
    at.axes = at.axes @ directions[:, :, ::-1]


def _draw_parameters(
    model: Structure, parameters: Array, covariance: Array, rng: np.random.Generator
) -> Array:
    """Draws from the estimates' sampling distribution, in mirrored pairs."""
    # The hazard of a step with d events is gamma, with log variance near 1/d. Drawn as a normal
    # on the log scale, a mass with one event would on average be 65% too large.
    events = np.zeros(model.size)
    for baseline, first in zip(model.baselines, model.baseline_first, strict=False):
        if isinstance(baseline, Steps):
            events[first : first + baseline.size] = baseline.events
    steps = np.flatnonzero(events)
    rest = covariance.copy()
    rest[steps, steps] -= 1 / events[steps]
    variances, directions = np.linalg.eigh(rest)
    root = directions * np.sqrt(np.maximum(variances, 0)) @ directions.T
    shifts = rng.standard_normal((DRAWS // 2, model.size)) @ root
    draws = parameters + np.vstack([shifts, -shifts])
    draws[:, steps] += np.log(rng.gamma(events[steps], 1 / events[steps], (DRAWS, len(steps))))
    return draws


def _stratified_normals(size: int, rng: np.random.Generator) -> Array:
    """Standard normal points, spread evenly on each axis both within a draw and over all."""
    shape = DRAWS, POINTS_PER_DRAW, size
    coarse, fine = rng.random(shape).argsort(axis=1), rng.random(shape).argsort(axis=0)
    within = np.take_along_axis(fine, coarse, axis=1)
    return ndtri((coarse + (within + 0.5) / DRAWS) / POINTS_PER_DRAW)
