"""What a clustering has learnt: how to place a new subject, and each cluster's curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.clustering.families import spline_family
from jointsurv.clustering.lloyd import CurveFitter
from jointsurv.clustering.mixture import Mixture
from jointsurv.clustering.partition import Partition
from jointsurv.clustering.trajectories import Reader, Trajectories
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import measured_visits
from jointsurv.numerics import Array
from jointsurv.survival.request import Request


@dataclass(frozen=True, eq=False)
class ClusterModel:
    """The part of a clustering that predicts.

    It holds no subject's data, except under a hierarchical method, whose rule for a new subject
    is to find the nearest curve of the fit.

    Attributes
    ----------
    reader : Reader
    assign, means : callable
        Memberships from trajectories, and curves from times, in the method's own order of
        clusters and on the standardised scale.
    order : ndarray
        The place in that order of each cluster.
    extremes : ndarray
        The least and greatest standardised value of the marker.
    """

    reader: Reader
    assign: Callable[[Trajectories], Array]
    means: Callable[[Array], Array]
    order: Array
    extremes: Array

    @classmethod
    def of(cls, reader: Reader, data: Trajectories, partition: Partition) -> Self:
        """Put the clusters in order, with a mixture's own curves or else smooth ones."""
        means: Callable[[Array], Array]
        if isinstance(partition.assign, Mixture):
            means = partition.assign.curves
        else:
            fitter = CurveFitter.of(spline_family(data, shape=False), data)
            means = partial(fitter.family.curves, fitter.fit(partition.memberships))
        order = rising_order(data, partition.memberships)
        extremes = np.array([data.value.min(), data.value.max()])
        return cls(reader, partition.assign, means, order, extremes)

    @property
    def clusters(self) -> pd.Index:
        return pd.RangeIndex(1, len(self.order) + 1, name="cluster")

    def curves(self, times: Array) -> Array:
        """Each cluster's curve in the marker's units and within its range, a column each."""
        reader = self.reader
        values = self.means((times - reader.start) / reader.span)[:, self.order]
        return reader.centre + reader.spread * np.clip(values, *self.extremes)

    def classify(self, cohort: Cohort, landmark: Any = None) -> pd.DataFrame:
        """By id, the `cluster` and each cluster's probability, from the visits by `landmark`."""
        cohort = self.reader.axis.adopt(cohort)
        if landmark is not None:
            span: dict[str, Any] = {"start": -np.inf, "end": np.inf, "ahead": False}
            cohort = Request.on(self.reader.axis, cohort, landmark, 0, **span).cohort
        table = pd.DataFrame(np.nan, cohort.ids, self.clusters)
        if len(measured_visits(self.reader.marker, cohort)):
            data = self.reader(cohort)
            table.iloc[data.position] = self.assign(data)[self.order].T
        return labelled(table)


def rising_order(data: Trajectories, memberships: Array) -> Array:
    """Clusters by their members' mean height above the curve through everyone; empty ones last."""
    fitter = CurveFitter.of(spline_family(data, shape=False), data)
    pooled = fitter.family.curves(fitter.fit(np.ones((1, len(data)))), data.time)[:, 0]
    shares = memberships * data.weights
    height = shares @ np.add.reduceat(data.value - pooled, data.first)
    height /= np.maximum(shares @ data.counts, 1e-300)
    counts = np.bincount(memberships.argmax(axis=0), minlength=len(memberships))
    return np.lexsort((height.round(9), counts == 0))


def labelled(probabilities: pd.DataFrame) -> pd.DataFrame:
    """The table with the most probable `cluster` in front."""
    return pd.concat([most_probable(probabilities), probabilities], axis=1)


def most_probable(probabilities: pd.DataFrame) -> pd.Series:
    """Each row's cluster as a category, since a number would enter a formula as a trend."""
    table = probabilities.to_numpy()
    codes = np.where(np.isnan(table[:, 0]), -1, table.argmax(axis=1))
    labels = pd.Categorical.from_codes(codes, list(probabilities.columns), ordered=True)
    return pd.Series(labels, probabilities.index, name="cluster")
