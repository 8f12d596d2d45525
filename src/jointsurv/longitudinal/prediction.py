"""Predicted paths of a mixed model, and their derivative in its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import Design, Expression, measurements, visit_rows
from jointsurv.longitudinal.likelihood import Solution, shrinkage
from jointsurv.longitudinal.paths import Path, separate
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class Specification:
    """A mixed model's response and its two designs."""

    response: Expression
    fixed: Design
    random: Design


@dataclass(frozen=True, eq=False)
class Measurements:
    """The visits at which a marker was measured, sorted by subject and time."""

    subject: Array
    time: Array
    response: Array
    fixed: Array
    random: Array

    @property
    def first(self) -> Array:
        """The first row of each subject who has one."""
        return np.flatnonzero(np.diff(self.subject, prepend=-1))

    def take(self, rows: Array) -> "Measurements":
        return Measurements(*(values[rows] for values in vars(self).values()))


def measure(model: Specification, cohort: Cohort) -> Measurements:
    """Evaluate a fitted model's response and designs on any cohort."""
    visits, response = measurements(model.response, cohort)
    rows = visit_rows(cohort, visits)
    subject, time = cohort.visit_subject[visits], cohort.visit_time[visits]
    return Measurements(
        subject, time, response, model.fixed.matrix(rows), model.random.matrix(rows)
    )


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
        self.shrink = shrinkage(solution.profile.factor, self.gram)[0]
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


def predicted_path(
    model: Specification,
    cohort: Cohort,
    groups: Sequence[tuple[Measurements, Solution]],
    history: bool,
) -> Path:
    """The path x(t)′α + z(t)′b(t), where each group of subjects has its own solution.

    Its `pullback` is valid only on the cohort that the solutions were fitted to.
    """
    design = separate(Design(model.fixed.columns + model.random.columns), cohort)
    keys = design.time_keys
    distinct = list(dict.fromkeys(keys))
    function = np.array([distinct.index(key) for key in keys])
    representative = [keys.index(key) for key in distinct]
    of_subject = design.subject_part(cohort)
    n_fixed = len(model.fixed.columns)

    predictors = [Predictor(data, solution, history) for data, solution in groups]
    subjects = [p.data.subject[p.rows] for p in predictors]
    coefficients = []
    for predictor, subject in zip(predictors, subjects, strict=True):
        terms = of_subject[subject]
        terms[:, :n_fixed] *= predictor.solution.alpha
        terms[:, n_fixed:] *= predictor.effects
        coefficients.append(terms @ (function[:, None] == np.arange(len(distinct))))
    order = np.argsort(np.concatenate(subjects), kind="stable")
    places = np.split(np.argsort(order, kind="stable"), np.cumsum([len(s) for s in subjects])[:-1])

    def pullback(gradient: Array) -> Array:
        influence = np.zeros((len(cohort), gradient.shape[2]))
        for predictor, subject, place in zip(predictors, subjects, places, strict=True):
            by_function = np.ascontiguousarray(gradient[place].transpose(1, 2, 0))
            scale = of_subject[subject].T
            direct = [by_function[function[j]] @ scale[j] for j in range(n_fixed)]
            of_effects = by_function[function[n_fixed:]] * scale[n_fixed:, None]
            of_alpha, of_psi = predictor.pullback(of_effects)
            alpha_influence, psi_influence = predictor.solution.influence
            influence[predictor.data.subject[predictor.first]] = alpha_influence @ (
                of_alpha + direct
            ) + np.tensordot(psi_influence, of_psi, 2)
        return influence

    return Path(
        subject=np.concatenate(subjects)[order],
        start=np.concatenate([p.data.time[p.rows] for p in predictors])[order],
        coefficients=np.concatenate(coefficients)[order],
        basis=lambda times: design.time_part(times)[:, representative],
        pullback=pullback,
    )
