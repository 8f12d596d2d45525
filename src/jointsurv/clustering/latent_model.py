"""What latent classes on the general engine have learnt, apart from their cohort."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.clustering.class_markers import ClassMarker
from jointsurv.clustering.families import Family
from jointsurv.clustering.latent_fit import ClassFit
from jointsurv.clustering.layout import Layout
from jointsurv.clustering.model import labelled, rising_order
from jointsurv.clustering.trajectories import Reader, Trajectories, subject_rows_of
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import subject_rows
from jointsurv.latent.likelihood import Blocks, Data, FollowUp, mixtures
from jointsurv.latent.mixture import Parameters
from jointsurv.latent.rows import Subjects
from jointsurv.longitudinal.hazards import covariates_of
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import LatentModel
from jointsurv.survival.request import Request


@dataclass(frozen=True, eq=False)
class LatentClassModel(LatentModel):
    """The part of such a clustering that classifies and forecasts. It holds no subject's data.

    Attributes
    ----------
    layout : Layout
        The places of the parameters in `theta`.
    order : ndarray
        The place among the engine's classes of each cluster.
    extremes : ndarray
        Each marker's least and greatest standardised value.
    shown : int
        The marker whose `reader` and `curves` are meant.
    """

    markers: tuple[ClassMarker, ...]
    layout: Layout
    order: Array
    extremes: Array
    shown: int = 0

    @classmethod
    def of(cls, fit: ClassFit, cohort: Cohort, data: list[Trajectories]) -> Self:
        """Order the clusters by the first marker's level."""
        problem, events = fit.problem, fit.problem.events
        hazards = (events.layouts, tuple(cohort.causes)) if events else ((), ())
        end = float(cohort.exit_time.max()) if events else np.inf
        return cls(
            cohort.axis,
            problem.markers,
            *hazards,
            ("all",),
            problem.structure,
            end,
            fit.classes,
            fit.at.theta,
            fit.covariance,
            fit.rule,
            fit.layout,
            rising_order(data[0], fit.memberships[:, data[0].position]),
            np.array([[each.value.min(), each.value.max()] for each in data]),
        )

    @property
    def designs(self) -> Any:
        """The markers, each of which has its design apart as time times subject."""
        return list(self.markers)

    @property
    def families(self) -> list[Family]:
        return [marker.family for marker in self.markers]

    @property
    def reader(self) -> Reader:
        return self.markers[self.shown].reader

    @property
    def clusters(self) -> pd.Index:
        return pd.RangeIndex(1, len(self.order) + 1, name="cluster")

    @cached_property
    def parameters(self) -> list[Parameters]:
        """Each marker's, on its standardised and transformed scale."""
        return [self.layout.marker(self.theta, self.families, m) for m in range(len(self.markers))]

    def by_cluster(self, theta: Array) -> Array:
        """The parameters of the engine's structure, a row for each cluster."""
        return self.classes.expand(theta)[self.order * self.layout.copies]

    def means(self, time: Array) -> Array:
        """The classes' standardised means, a column each, with the markers one below another."""
        pairs = zip(self.families, self.parameters, strict=True)
        return np.vstack([family.curves(at.beta, time) for family, at in pairs])

    def curves(self, times: Array) -> Array:
        """Each cluster's curve in the marker's units and within its range, a column each."""
        marker, reader, beta = (
            self.markers[self.shown],
            self.reader,
            self.parameters[self.shown].beta,
        )
        means = marker.family.curves(beta[self.order], (times - reader.start) / reader.span)
        values = reader.centre + reader.spread * means
        if transform := marker.distribution.transform:
            values = transform.inverse(values)
        return np.clip(values, *reader.centre + reader.spread * self.extremes[self.shown])

    def class_design(self, cohort: Cohort) -> Array:
        """The terms of the class probabilities, by term and subject."""
        return np.vstack([np.ones(len(cohort)), self.reader.membership(subject_rows(cohort)).T])

    def classify(self, cohort: Cohort, landmark: Any = None) -> pd.DataFrame:
        """By id, the `cluster` and each cluster's probability, as known at `landmark`."""
        cohort, follow_up, covariates = self.axis.adopt(cohort), None, None
        span: dict[str, Any] = {"start": self.start if self.causes else -np.inf, "end": self.end}
        request = Request.on(self.axis, cohort, landmark, 0, ahead=False, **span)
        cohort, columns = request.cohort, {*cohort.visits, *cohort.subjects}
        # A patient may lack some markers altogether, but to lack all is taken for a mistake.
        has = [set(marker.expression.variables) <= columns for marker in self.markers]
        measurements = [
            marker.measure_any(cohort if present or not any(has) else cohort.seen_by(-np.inf))
            for marker, present in zip(self.markers, has, strict=True)
        ]
        pairs, nobody = zip(measurements, self.structure.markers, strict=True), 0 * cohort.status
        laid_out = tuple(data.laid_out(marker, len(cohort)) for data, marker in pairs)
        known = np.unique(np.concatenate([each.subject for each in measurements]))
        design = np.ones((self.layout.logits.shape[1], len(cohort)))
        if self.causes:
            follow_up = FollowUp(nobody + self.start, request.landmarks, request.landmarks, nobody)
            covariates, known = (
                covariates_of(cohort, self.layouts, nobody)[0],
                np.arange(len(cohort)),
            )
        if len(known):
            design[1:, known] = self.reader.membership(subject_rows_of(cohort, known)).T
        data = Data(Subjects(laid_out, covariates), np.ones(len(cohort)), follow_up, design)
        table = np.full((len(cohort), len(self.order)), np.nan)
        for cases, at in mixtures(
            Blocks(self.structure, data, self.rule, known), self.theta, self.classes
        ):
            table[cases.positions] = self.layout.pooled(at.probability)[self.order].T
        return labelled(pd.DataFrame(table, cohort.ids, self.clusters))
