"""What a clustering has learnt: how to place a new subject, and each cluster's curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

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
        """Order the clusters by their members' mean height above the curve through everyone."""
        fitter = CurveFitter.of(spline_family(data, shape=False), data)
        pooled = fitter.family.curves(fitter.fit(np.ones((1, len(data)))), data.time)[:, 0]
        shares = partition.memberships * data.weights
        height = shares @ np.add.reduceat(data.value - pooled, data.first)
        height /= np.maximum(shares @ data.counts, 1e-300)
        means = (
            partition.assign.curves
            if isinstance(partition.assign, Mixture)
            else partial(fitter.family.curves, fitter.fit(partition.memberships))
        )
        order = np.lexsort((height.round(9), partition.counts == 0))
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

    def classify(self, cohort: Cohort) -> pd.DataFrame:
        """By id, the `cluster` and each cluster's probability."""
        cohort = self.reader.axis.adopt(cohort)
        table = pd.DataFrame(np.nan, cohort.ids, self.clusters)
        if len(measured_visits(self.reader.marker, cohort)):
            data = self.reader(cohort)
            table = self.by_id(cohort, data, self.assign(data)[self.order])
        return pd.concat([most_probable(table), table], axis=1)

    def by_id(self, cohort: Cohort, data: Trajectories, memberships: Array) -> pd.DataFrame:
        """A row for every subject of the cohort, missing for those who are not in `data`."""
        table = np.full((len(cohort), len(self.order)), np.nan)
        table[data.position] = memberships.T
        return pd.DataFrame(table, cohort.ids, self.clusters)


def most_probable(probabilities: pd.DataFrame) -> pd.Series:
    """Each row's cluster as a category, since a number would enter a formula as a trend."""
    table = probabilities.to_numpy()
    codes = np.where(np.isnan(table[:, 0]), -1, table.argmax(axis=1))
    labels = pd.Categorical.from_codes(codes, list(probabilities.columns), ordered=True)
    return pd.Series(labels, probabilities.index, name="cluster")
