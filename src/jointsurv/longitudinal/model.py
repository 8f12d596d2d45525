"""A fitted mixed model apart from its cohort: all that a prediction needs."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.cohort.axis import TimeAxis
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.cohort.times import read_times
from jointsurv.errors import DataError, OptionError, check_option, listing
from jointsurv.latent.markers import level_probabilities
from jointsurv.longitudinal.generalised import LatentSolution
from jointsurv.longitudinal.likelihood import Solution
from jointsurv.longitudinal.measurements import Measurements, Specification
from jointsurv.longitudinal.paths import PREDICT_FROM, pieces_at, separate
from jointsurv.longitudinal.prediction import MixedGroup
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class MixedModel(Specification):
    """The frozen response, designs and time axis, and the parameters. It holds no subject's data.

    Attributes
    ----------
    solutions : mapping
        Each group's parameters, by label. Without `by=` there is one group.
    sizes : ndarray
        The total weight of each group's subjects.
    """

    axis: TimeAxis
    solutions: Mapping[Any, Solution | LatentSolution]
    sizes: Array

    @classmethod
    def of(cls, model: Specification, cohort: Cohort, groups: Sequence[MixedGroup]) -> Self:
        """Keep the parameters of groups fitted to `cohort`."""
        solutions = {group.label: group.solution for group in groups}
        sizes = np.array([cohort.weights[group.subjects].sum() for group in groups])
        return cls(model.response, model.fixed, model.random, cohort.axis, solutions, sizes)

    def split(self, cohort: Cohort, by: Grouping | None = None) -> list[MixedGroup]:
        """The measurements of an adopted cohort, by fitted group."""
        data = self.measure(cohort)
        membership = self._membership(cohort, by, data.subject)
        return self._groups(cohort, data, membership)

    def _groups(self, cohort: Cohort, data: Measurements, membership: Array) -> list[MixedGroup]:
        own = [membership[data.subject] == place for place in range(len(self.solutions))]
        return [
            MixedGroup(label, data if rows.all() else data.take(rows), solution, cohort.weights)
            for rows, (label, solution) in zip(own, self.solutions.items(), strict=True)
            if rows.any()
        ]

    def _membership(self, cohort: Cohort, by: Grouping | None, needed: Array) -> Array:
        """Each subject's place in `solutions`; -1 for those not `needed` who have no label."""
        if by is None:
            if len(self.solutions) > 1:
                raise OptionError("This model was fitted by group: give each subject's with by=.")
            return np.zeros(len(cohort), dtype=np.intp)
        codes, labels = group_codes(cohort, by, "by", np.isin(np.arange(len(cohort)), needed))
        fitted = {label: place for place, label in enumerate(self.solutions)}
        unseen = [labels[code] for code in np.unique(codes[needed]) if labels[code] not in fitted]
        if unseen:
            raise DataError(f"The model was fitted to no group {listing(unseen)}.")
        return np.array([*(fitted.get(label, -2) for label in labels), -1])[codes]

    def predict(
        self,
        cohort: Cohort,
        *,
        times: Any = None,
        predict_from: str = "all_visits",
        by: Grouping | None = None,
    ) -> pd.DataFrame:
        """The table of `MixedFit.predict`. `by` gives the groups of a model fitted by group."""
        check_option("predict_from", predict_from, PREDICT_FROM)
        cohort, history = self.axis.adopt(cohort), predict_from == "history"
        data = self.measure(cohort) if times is None else self.measure_any(cohort)
        membership = self._membership(cohort, by, data.subject)
        at = data if times is None else self._on_grid(cohort, times)
        if (membership[at.subject] == -2).any():
            self._membership(cohort, by, np.flatnonzero(membership == -2))
        alphas = np.array([solution.alpha for solution in self.solutions.values()])
        alphas = np.vstack([alphas, np.average(alphas, axis=0, weights=self.sizes)])
        population = np.einsum("np,np->n", at.fixed, alphas[membership[at.subject]])
        predicted, when = population.copy(), at.time if times is None else cohort.snap(at.time)
        for group in self._groups(cohort, data, membership):
            predictor = group.predictor(history)
            subject = group.data.subject[predictor.rows]
            start = group.data.time if history else np.full(len(subject), -np.inf)
            piece = pieces_at(subject, start, at.subject, when, side="left")
            predicted += np.where(piece < 0, 0, (at.random * predictor.effects[piece]).sum(axis=1))
        table: dict = {cohort.roles.id: cohort.ids[at.subject], self.axis.time: at.time}
        table |= {"observed": at.observed} if times is None else {}
        columns = self._own_scale(predicted, population, membership[at.subject])
        return pd.DataFrame({**table, **columns})

    def _own_scale(self, predicted: Array, population: Array, group: Array) -> dict[str, Array]:
        """A prediction's columns, from the subject's linear predictor and the population's."""
        distribution, predictors = self.distribution, np.array([predicted, population])
        if not distribution.scale:
            return {"predicted": predicted, "population": population}
        groups = [solution.parameters for solution in self.solutions.values()]
        cuts = np.array([each.thresholds for each in groups])
        cuts = np.vstack([cuts, np.average(cuts, axis=0, weights=self.sizes)])[group]
        means = distribution.mean(predictors, replace(groups[0], thresholds=cuts))
        columns = {"predicted": means[0], "population": means[1], "linear_predictor": predicted}
        if distribution.family == "ordinal":
            shares = level_probabilities(predicted, cuts).T
            columns |= {f"P({v})": p for v, p in zip(distribution.levels, shares, strict=True)}
        return columns

    def _on_grid(self, cohort: Cohort, times: Any) -> Measurements:
        times, cohort = read_times(times), copy.copy(cohort)
        cohort.roles = replace(cohort.roles, time=self.axis.time)  # it may have no visit table
        x, z = (
            (design.subject_part(cohort)[:, None] * design.time_part(times)).reshape(
                len(cohort) * len(times), len(design.of_time.columns)
            )
            for design in (separate(self.fixed, cohort), separate(self.random, cohort))
        )
        subject = np.repeat(np.arange(len(cohort)), len(times))
        return Measurements.exact(subject, np.tile(times, len(cohort)), np.empty(0), x, z)
