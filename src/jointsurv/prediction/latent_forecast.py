"""Dynamic prediction from a latent model: quadrature for the mean, draws for the interval."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jointsurv.cohort.groups import Grouping
from jointsurv.errors import check_seed
from jointsurv.inference.estimates import normal_quantile
from jointsurv.latent import kernels, membership
from jointsurv.latent.baselines import Steps
from jointsurv.latent.classes import origins
from jointsurv.latent.likelihood import log_class_prior
from jointsurv.latent.posterior import Laplace, Nodes, Posterior
from jointsurv.latent.rows import Block, Rows, hazard_rows
from jointsurv.latent.rules import Rule
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import LatentModel
from jointsurv.survival.request import Request, walk

# Far ahead, survival is nearly a step along the first axis, and needs many nodes there.
COUNTS, ORDER, MOST_NODES = (48, 7, 4, 3), 4, 20_000
# The weight of what is forecast, beside the data's curvature, in turning the axes.
EMPHASIS = 10.0
PANELS = 12
FLAT_VARIANCE = 4.0
DRAWS, POINTS_PER_DRAW = 200, 16
BLOCK_SIZE = 1_000_000

# From a class's parameters and each subject's nodes to a quantity, by subject, time and node.
Quantity: TypeAlias = Callable[[Array, Array], Array]
# From positions to that, and to the mean square of the loadings on u of what it depends on.
Target: TypeAlias = Callable[[Array], tuple[Quantity, Callable[[Array], Array]]]


class Forecaster:
    """The forecasts of one request. `class_design` is the design of the class probabilities."""

    def __init__(
        self,
        model: LatentModel,
        request: Request,
        strata: Grouping | None,
        level: float | None,
        seed: int,
        class_design: Array | None = None,
    ) -> None:
        self.model, self.structure, self.request, self.level = (
            model,
            model.structure,
            request,
            level,
        )
        cohort, columns = request.cohort, {*request.cohort.visits, *request.cohort.subjects}
        # A patient may lack some markers altogether, but to lack all is taken for a mistake.
        has = [set(each.response.expression.variables) <= columns for each in model.markers]
        measurements = [
            marker.measure_any(cohort if present or not any(has) else cohort.seen_by(-np.inf))
            for marker, present in zip(model.markers, has, strict=True)
        ]
        self.subjects, known_from = model.subjects(cohort, measurements, strata)
        self.unknown = known_from > request.landmarks
        self.unmeasured = np.array([~np.isin(range(len(cohort)), m.subject) for m in measurements])
        self.class_design = np.ones((1, len(cohort))) if class_design is None else class_design
        if level is not None:
            normal_quantile(level)
            rng = np.random.default_rng(check_seed(seed))
            self.draws = _draw_parameters(model, rng)
            self.points = _stratified_normals(self.structure.n_random, rng)

    def _table(self, name: str, values: Array) -> pd.DataFrame:
        nothing, notes = np.logical_and.reduce(self.unmeasured), {}
        for marker, unmeasured in zip(self.model.markers, self.unmeasured, strict=True):
            notes[f"{marker.name} not measured by the landmark"] = unmeasured & ~nothing
        notes["a covariate is unknown at the landmark"] = self.unknown
        values[:, self.unknown] = np.nan
        return self.request.table(name, values, nothing, notes=notes)

    def event_table(self, name: str, cause: int | None) -> pd.DataFrame:
        """Survival if `cause` is None, and otherwise that cause's incidence."""
        request, model, clock = self.request, self.structure, self.structure.clock
        assert clock and self.subjects.covariates
        covariates = self.subjects.covariates
        if not clock.discrete:
            # Beyond follow-up the panels grow with distance, so that even a far horizon needs few.
            shares = np.r_[np.arange(PANELS) / PANELS, 1 + (1.4 ** np.arange(60) - 1) / 4]
            edges = clock.start + (self.model.end - clock.start) * shares
            edges = np.unique(np.r_[clock.edges, request.times, edges])
            clock = replace(clock, edges=edges[(edges > clock.start) & (edges < request.times[-1])])

        def target(own: Array) -> tuple[Quantity, Callable[[Array], Array]]:
            lower = request.landmarks[own]
            upper = np.maximum(lower, request.times[-1])
            tables = hazard_rows(model, covariates, own, lower, upper, 0 * own, ORDER, clock)
            steps = _Steps(tables, lower, request.times, cause)

            def probability(parameters: Array, nodes: Array) -> Array:
                return steps.probability(
                    [rows.hazards(model, parameters, nodes) for rows in tables]
                )

            def squares(parameters: Array) -> Array:
                loadings = [rows.loadings(model, parameters)[:, 1:] for rows in tables]
                counts = sum(np.diff(rows.first) for rows in tables)
                sums = [r.sum_products(a, a) for r, a in zip(tables, loadings, strict=True)]
                return np.sum(sums, axis=0) / np.maximum(counts, 1)[:, None, None]

            return probability, squares

        rows = int(clock.count(request.times[-1], ORDER)) * len(model.hazards)
        values = np.clip(self._summarise(target, rows), 0, 1)
        values[:, request.times == request.landmarks[:, None]] = cause is None
        return self._table(name, values)

    def marker_table(self, place: int) -> pd.DataFrame:
        """One true marker, on its own scale."""
        design, model = self.model.designs[place], self.structure
        of_time, parts = (
            design.time_part(self.request.times),
            design.subject_part(self.request.cohort),
        )
        distribution = self.model.markers[place].distribution

        def target(own: Array) -> tuple[Quantity, Callable[[Array], Array]]:
            forms = (parts[own, None] * of_time) @ model.markers[place].transform

            def loadings(parameters: Array) -> Array:
                rows = model.matrix(parameters)[model.columns[place]]
                return forms @ rows / rows[0, 0]

            def mean(parameters: Array, nodes: Array) -> Array:
                own = model.marker_parameters(parameters, place)
                return distribution.mean(loadings(parameters) @ nodes, own)

            def squares(parameters: Array) -> Array:
                slopes = loadings(parameters)[..., 1:] / model.markers[place].unit
                return slopes.mT @ slopes / len(of_time)

            return mean, squares

        rows = len(of_time) * max(len(distribution.levels), 1)
        return self._table("predicted", self._summarise(target, rows))

    def _counts(self) -> tuple[int, ...]:
        """Nodes for what is forecast, and on the later axes for what the fit needed too."""
        counts = np.zeros(self.structure.n_random + len(COUNTS), dtype=int)
        markers = zip(self.structure.markers, self.model.markers, strict=True)
        if any(
            m.family != "normal" or np.isfinite(s.distribution.limits).any() for m, s in markers
        ):
            counts[1 : 1 + len(self.model.rule.counts)] = self.model.rule.counts
        counts[: len(COUNTS)] = np.maximum(counts[: len(COUNTS)], COUNTS)
        counts = counts[: self.structure.n_random][counts[: self.structure.n_random] > 0]
        while counts.prod() > MOST_NODES:
            counts[np.argmax(counts / np.r_[4, np.ones(len(counts) - 1)])] -= 1
        return tuple(counts.tolist())

    def _blocks(self, numbers: int) -> Iterator[tuple[Array, Block]]:
        """The subjects' histories, in blocks that have about so many numbers for each."""
        model, everyone = self.structure, np.arange(len(self.subjects))
        assert model.clock and self.subjects.covariates
        size = max(1, BLOCK_SIZE // numbers)
        for own in np.split(everyone, everyone[size::size]):
            span = np.full(len(own), model.clock.start), self.request.landmarks[own]
            rows = hazard_rows(model, self.subjects.covariates, own, *span, 0 * own, ORDER)
            yield own, Block.of(model, self.subjects, own).with_rows(rows)

    def _weigh(self, own: Array, theta: Array, posteriors: list[Posterior]) -> list[Array]:
        """The probability of each class's nodes, given the history."""
        if len(posteriors) == 1:
            return [posteriors[0].probability]
        log_prior = log_class_prior(self.model.classes, theta, self.class_design[:, own])
        shares = membership.posterior(log_prior + [at.loglik for at in posteriors])[0]
        return [
            at.probability * share[:, None] for at, share in zip(posteriors, shares, strict=True)
        ]

    def _summarise(self, target: Target, rows: int) -> Array:
        """The mean of a quantity and the bounds of its interval, each subject by time."""
        model, request, counts = self.structure, self.request, self._counts()
        assert model.clock
        rows += int(model.clock.count(request.landmarks.max(), ORDER)) + len(request.times)
        values = np.zeros((1 if self.level is None else 3, len(self.subjects), len(request.times)))
        by_class = self.model.classes.expand(self.model.theta)
        for own, block in self._blocks(rows * Rule(counts[:3]).size):
            quantity, squares = target(own)
            posteriors = []
            for parameters in by_class:
                laplace = Laplace(model, block, parameters)
                axes, shares = laplace.turned(EMPHASIS * squares(parameters))
                # An axis on which nothing varies needs no nodes.
                active = int((shares > 1e-11 * (1 + shares[:, :1])).any(axis=0).sum())
                posteriors.append(Posterior(laplace, Rule(counts[:active]).nodes, axes))
            masses = self._weigh(own, self.model.theta, posteriors)
            for parameters, at, mass in zip(by_class, posteriors, masses, strict=True):
                values[0, own] += np.einsum("ntk,nk->nt", quantity(parameters, at.nodes), mass)
        if self.level is not None:
            # Each draw has few points, so blocks can be larger, until the draws kept fill them.
            for own, block in self._blocks(
                max(rows * POINTS_PER_DRAW, len(request.times) * DRAWS * 4)
            ):
                values[1:, own] = self._bounds(own, block, target(own)[0], self.level)
        return values

    def _bounds(self, own: Array, block: Block, quantity: Quantity, level: float) -> Array:
        """Quantiles over draws of the parameters and, for each, weighted draws of the effects."""
        samples, masses = [], []
        for theta, points in zip(self.draws, self.points, strict=True):
            rule, posteriors = Nodes(points, np.zeros(len(points))), []
            for parameters in self.model.classes.expand(theta):
                laplace = Laplace(self.structure, block, parameters)
                posteriors.append(Posterior(laplace, rule, laplace.root))
                samples.append(quantity(parameters, posteriors[-1].nodes))
            masses += self._weigh(own, theta, posteriors)
        sample, mass = np.concatenate(samples, axis=2), np.concatenate(masses, axis=1) / DRAWS
        order = np.argsort(sample, axis=2)
        below = np.cumsum(np.take_along_axis(mass[:, None], order, axis=2), axis=2)[:, :, :-1]
        ranks = np.stack([(below < (1 + side * level) / 2).sum(axis=2) for side in (-1, 1)], axis=2)
        bounds = np.take_along_axis(sample, np.take_along_axis(order, ranks, axis=2), axis=2)
        return bounds.transpose(2, 0, 1)


class _Steps:
    """How each subject's rows ahead of their landmark are pooled into steps."""

    def __init__(
        self, tables: list[Rows], landmarks: Array, times: Array, cause: int | None
    ) -> None:
        # Only a contest between causes depends on the order of things between the times asked for.
        contest, everyone = cause is not None and len(tables) > 1, np.arange(len(landmarks))
        keys = [
            rows.owner + 1j * (rows.time if contest else times[np.searchsorted(times, rows.time)])
            for rows in tables
        ]
        grid = np.unique(np.concatenate([everyone + 1j * landmarks, *keys]))
        origin = np.searchsorted(grid.real, everyone)
        asked = everyone[:, None] + 1j * np.maximum(times, landmarks[:, None])
        self.ends = np.searchsorted(grid, asked, side="right") - 1 - origin[:, None]
        self.cause, self.cells = cause, []
        for own in keys:
            cells, first = np.unique(np.searchsorted(grid, own), return_index=True)
            subject = grid.real[cells].astype(np.intp)
            self.cells.append((first, subject, cells - origin[subject]))

    def probability(self, hazards: list[Array]) -> Array:
        """From each cause's hazards, by row and node, to probabilities by subject, time, node."""
        shape = len(hazards), len(self.ends), self.ends.max() + 1, hazards[0].shape[1]
        increments = np.zeros(shape)
        for own, hazard, (first, subject, step) in zip(
            increments, hazards, self.cells, strict=True
        ):
            if len(first):
                pooled = np.empty((len(first), 1, hazard.shape[1]))
                kernels.sum_products(
                    np.r_[first, len(hazard)], np.ones((len(hazard), 1)), hazard, pooled
                )
                own[subject, step] = pooled[:, 0]
        return walk(increments, self.cause)[1][np.arange(shape[1])[:, None], self.ends]


def _draw_parameters(model: LatentModel, rng: np.random.Generator) -> Array:
    """Draws from the estimates' sampling distribution, in mirrored pairs."""
    # The hazard of a step with d events is gamma, with log variance near 1/d. Drawn as a normal
    # on the log scale, a mass with one event would on average be 65% too large.
    events = np.zeros(model.structure.size + 1)
    for hazard, places in zip(model.structure.hazards, model.structure.baselines, strict=True):
        for baseline, own in zip(hazard.baselines, places, strict=True):
            events[own] = baseline.events if isinstance(baseline, Steps) else 0
    origin, shared = origins(model.classes, model.theta)
    events = events[origin] * shared
    steps = np.flatnonzero(events)
    rest = model.covariance.copy()
    rest[steps, steps] -= 1 / events[steps]
    # A dispersion on its boundary has no normal law, and makes no difference there.
    dispersions = range(model.structure.n_entries, model.structure.dispersions[-1].stop)
    flat = np.isin(origin, dispersions) & (np.diag(rest) > FLAT_VARIANCE)
    rest[flat], rest[:, flat] = 0, 0
    variances, directions = np.linalg.eigh(rest)
    root = directions * np.sqrt(np.maximum(variances, 0)) @ directions.T
    shifts = rng.standard_normal((DRAWS // 2, len(events))) @ root
    draws = model.theta + np.vstack([shifts, -shifts])
    draws[:, steps] += np.log(rng.gamma(events[steps], 1 / events[steps], (DRAWS, len(steps))))
    return draws


def _stratified_normals(size: int, rng: np.random.Generator) -> Array:
    """Standard normal points, spread evenly on each axis both within a draw and over all."""
    shape = DRAWS, POINTS_PER_DRAW, size
    coarse, fine = rng.random(shape).argsort(axis=1), rng.random(shape).argsort(axis=0)
    within = np.take_along_axis(fine, coarse, axis=1)
    return ndtri((coarse + (within + 0.5) / DRAWS) / POINTS_PER_DRAW)
