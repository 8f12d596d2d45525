"""From the sensitivities of the risk sets to each subject's influence, stage by stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jointsurv.inference.estimates import influence_covariance
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import sum_by
from jointsurv.numerics.solvers import Convergence
from jointsurv.survival.adjoint import Sensitivity, set_multipliers, through_residuals
from jointsurv.survival.censoring import CensoringWeights
from jointsurv.survival.data import HazardData
from jointsurv.survival.equations import Evaluation

RISK_SETS, CENSORING, MARKER_MODEL = "risk sets", "censoring weights", "marker model"


@dataclass(frozen=True, eq=False)
class Influence:
    """The derivative of some estimates in each subject's weight, as a sum of named parts.

    Its subjects are the cohort's, then any others to whom a marker model was fitted.
    """

    ids: pd.Index
    weights: Array
    parts: Mapping[str, Array]

    @property
    def total(self) -> Array:
        return np.sum(list(self.parts.values()), axis=0)

    def covariance(self, part: str | None = None) -> Array:
        """The covariance that the whole influence gives, or one part of it."""
        return influence_covariance(self.total if part is None else self.parts[part], self.weights)


@dataclass(frozen=True, eq=False)
class Solved:
    """Solved equations whose parameters are the estimates, as in the Cox model."""

    data: HazardData
    at: Evaluation
    convergence: Convergence
    censoring: CensoringWeights | None = None

    @property
    def estimates(self) -> Array:
        return self.at.theta

    @property
    def gradient(self) -> Array:
        """The derivative of the estimates in θ, parameter by estimate."""
        return np.eye(len(self.at.theta))

    @property
    def traced(self) -> Array:
        """The features that a fitted marker model predicts."""
        fitted = [place + 1 for place, path in enumerate(self.data.paths) if path.source]
        return np.flatnonzero((self.at.equations.sets.owner[:, None] == fitted).any(axis=1))

    def sensitivities(self) -> dict[str, Sensitivity]:
        """The routes by which the inputs of the risk sets reach the estimates."""
        weights = set_multipliers(self.at, self.at.inverse.T @ self.gradient)
        return {RISK_SETS: through_residuals(self.at, weights, self.traced)}

    @cached_property
    def influence(self) -> Influence:
        return self.gather(self.sensitivities())

    def gather(self, routes: Mapping[str, Sensitivity]) -> Influence:
        """Follow sensitivities on to the subjects, through the censoring and marker models."""
        cohort, sets = self.data.cohort, self.at.equations.sets
        parts = {
            name: sum_by(sets.subject, route.members, len(cohort)) / cohort.weights[:, None]
            for name, route in routes.items()
        }
        if self.censoring is not None:
            of_weights = np.sum([route.censoring for route in routes.values()], axis=0)
            rest = self.censoring.pullback(sets.time, of_weights)
            parts = {RISK_SETS: parts.pop(RISK_SETS), CENSORING: rest, **parts}
        influence = Influence(cohort.ids, cohort.weights, parts)
        of_features = sum(route.features for route in routes.values())
        for place in range(len(self.data.paths)):
            influence = self._add_marker(influence, place, np.asarray(of_features))
        return influence

    def _add_marker(self, influence: Influence, place: int, of_features: Array) -> Influence:
        path, sets, traced = self.data.paths[place], self.at.equations.sets, self.traced
        if path.source is None:
            return influence
        piece = self.data.spells.pieces[place][sets.spell]
        gradient = np.zeros((path.coefficients.shape[1], of_features.shape[2], len(path.subject)))
        for column in np.flatnonzero(sets.owner[traced] == place + 1):
            summed = sum_by(piece, of_features[:, column], len(path.subject))
            gradient[sets.function[traced[column]]] = summed.T
        added, fitted_to = path.source.pullback(gradient), path.source.cohort
        ids, weights, parts = influence.ids, influence.weights, dict(influence.parts)
        if not fitted_to.ids.equals(ids):
            others = ~fitted_to.ids.isin(ids)
            ids = ids.append(fitted_to.ids[others])
            weights = np.append(weights, fitted_to.weights[others])
            parts = {
                name: np.pad(part, ((0, others.sum()), (0, 0))) for name, part in parts.items()
            }
            added = sum_by(ids.get_indexer(fitted_to.ids), added, len(ids))
        parts[MARKER_MODEL] = parts.get(MARKER_MODEL, 0) + added
        return Influence(ids, weights, parts)
