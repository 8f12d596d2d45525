"""Predicted paths of a mixed model, and their derivative in its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.longitudinal.generalised import LatentPredictor, LatentSolution
from jointsurv.longitudinal.likelihood import Solution, weight_derivatives
from jointsurv.longitudinal.measurements import Measurements, Specification
from jointsurv.longitudinal.paths import Path, Source
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import shrinkage


def _running_sums(values: Array, first: Array) -> Array:
    """Cumulative sums along the last axis that start again at each subject."""
    totals = np.add.reduceat(values, first, axis=-1)
    # Taking each subject's total out as the next begins keeps the sums small, and so accurate.
    stepped = values.copy()
    stepped[..., first[1:]] -= totals[..., :-1]
    return np.cumsum(stepped, axis=-1)


class Predictor:
    """Random effects predicted from each subject's visits so far, or from all of them."""

    def __init__(self, data: Measurements, solution: Solution, history: bool) -> None:
        self.data, self.solution, self.history = data, solution, history
        self.first = data.first
        # The orthonormal scale of the fit keeps Z′Z well conditioned whatever the time origin.
        self.z = (data.random @ solution.to_random).T
        self.rows = np.arange(len(data.time)) if history else self.first
        self.gram = self._sums(self.z[:, None] * self.z)
        self.shrink = shrinkage(self.gram, solution.scaled_factor)[0]
        self.score = self._sums(self.z * (data.response - data.fixed @ solution.alpha))
        self.scaled_effects = np.einsum("abn,bn->an", self.shrink, self.score)

    def _sums(self, values: Array) -> Array:
        if self.history:
            return _running_sums(values, self.first)
        return np.add.reduceat(values, self.first, axis=-1)

    @property
    def effects(self) -> Array:
        """A row for each piece of the path."""
        return (self.solution.to_random @ self.scaled_effects).T

    def pullback(self, of_effects: Array) -> tuple[Array, Array]:
        """From a gradient in `effects` (effect, estimate, piece) to those in α and in Ψ.

        With v = Z′V⁻¹(y - Xα), the effects are b = Ψv, and db = (I - KG) dΨ v - K Z′X dα.
        """
        to_random = self.solution.to_random
        of_scaled = np.tensordot(to_random.T, of_effects, 1)
        shrunk = np.einsum("abn,bon->aon", self.shrink, of_scaled)
        of_alpha = -sum(
            self._sums(row * self.data.fixed.T) @ part.T
            for row, part in zip(self.z, shrunk, strict=True)
        )
        left = of_scaled - np.einsum("abn,bon->aon", self.gram, shrunk)
        right = self.score - np.einsum("abn,bn->an", self.gram, self.scaled_effects)
        back = np.linalg.inv(to_random)
        return np.asarray(of_alpha), np.einsum("ac,aob,bd->cdo", back, left @ right.T, back)


@dataclass(frozen=True, eq=False)
class MixedGroup:
    """A group's parameters, with its members' measurements and their cohort's weights."""

    label: Any
    data: Measurements
    solution: Solution | LatentSolution
    weights: Array

    @property
    def subjects(self) -> Array:
        """The positions of the members who were measured."""
        return self.data.subject[self.data.first]

    @cached_property
    def influence(self) -> tuple[Array, Array]:
        """For a group that was fitted, the derivatives of α and of the rest in each weight."""
        if isinstance(self.solution, LatentSolution):
            return self.solution.weight_derivatives(self.data, self.weights)
        return weight_derivatives(self.solution, *self.data.arrays(self.weights))

    def predictor(self, history: bool) -> Predictor | LatentPredictor:
        """The members' random effects, from their visits so far or from all of them."""
        if isinstance(self.solution, LatentSolution):
            return LatentPredictor(self.data, self.solution, history)
        return Predictor(self.data, self.solution, history)


class PathPredictor:
    """The path x(t)′α + z(t)′b(t) of the subjects of `cohort`, who make up `groups`."""

    def __init__(
        self, model: Specification, cohort: Cohort, groups: Sequence[MixedGroup], history: bool
    ) -> None:
        self.labels, self.n_fixed = [group.label for group in groups], len(model.fixed.columns)
        self.design = model.path_design(cohort)
        self.predictors = [group.predictor(history) for group in groups]
        subject = np.concatenate([p.data.subject[p.rows] for p in self.predictors])
        self.order = np.argsort(subject, kind="stable")
        self.subject = subject[self.order]
        self.scale = self.design.subject_part(cohort).T.take(subject, axis=1)

    def path(self, source: Source | None = None) -> Path:
        parameters = [
            np.vstack([np.repeat(p.solution.alpha[:, None], len(p.rows), axis=1), p.effects.T])
            for p in self.predictors
        ]
        terms = (self.scale * np.hstack(parameters)).take(self.order, axis=1)
        start = np.concatenate([p.data.time[p.rows] for p in self.predictors])[self.order]
        return Path(self.subject, start, self.design.on_basis(terms.T), self.design.basis, source)


@dataclass(frozen=True, eq=False)
class TrainingSource:
    """The cohort and groups that a model was fitted to, as the source of a predicted path."""

    cohort: Cohort
    groups: Sequence[MixedGroup]
    paths: PathPredictor

    def pullback(self, gradient: Array) -> Array:
        paths, fitted = self.paths, {group.label: group for group in self.groups}
        influence = np.zeros((len(self.cohort), gradient.shape[1]))
        by_group = gradient.take(np.argsort(paths.order, kind="stable"), axis=2)
        of_parameters = by_group[paths.design.function] * paths.scale[:, None]
        ends = np.cumsum([len(predictor.rows) for predictor in paths.predictors])
        for label, predictor, own in zip(
            paths.labels, paths.predictors, np.split(of_parameters, ends[:-1], axis=2), strict=True
        ):
            of_alpha, of_rest = predictor.pullback(own[paths.n_fixed :])
            of_alpha += own[: paths.n_fixed].sum(axis=2)
            group = fitted[label]
            on_alpha, on_rest = group.influence
            through_rest = np.tensordot(on_rest, of_rest, on_rest.ndim - 1)
            influence[group.subjects] = on_alpha @ of_alpha + through_rest
        return influence
