"""The result of `cluster`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.special import entr

from jointsurv.clustering.choice import DISTINCT
from jointsurv.clustering.families import spline_family
from jointsurv.clustering.lloyd import CurveFitter
from jointsurv.clustering.partition import Partition
from jointsurv.clustering.trajectories import RESOLUTION, Reader, Trajectories
from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.times import read_times
from jointsurv.errors import listing
from jointsurv.inference.bootstrap import Bootstrap, bootstrap, resample_subjects
from jointsurv.inference.estimates import Summarised
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence
from jointsurv.report.summary import Summary

FEW = 5  # subjects, below which a cluster may be no more than outliers
SAME_CURVE = 0.01  # standard deviations of the marker

# A bootstrap replicate asks for one refit twice when a clustering is both `by` and `strata`.
_LAST_REFIT: WeakKeyDictionary["Clustering", "Clustering"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ClusterCall:
    """The arguments of a call of `cluster`, but for k."""

    marker: str
    method: str
    criterion: str
    seed: int
    options: Mapping[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(Summarised):
    """Subjects in clusters numbered from 1, in rising order of the marker's level.

    Attributes
    ----------
    criteria : DataFrame
        The evidence on each k that was tried. A fit that did not converge, or whose `smallest`
        cluster is empty, is passed over when there is another to choose.
    """

    cohort: Cohort
    call: ClusterCall
    reader: Reader
    data: Trajectories
    partition: Partition
    order: Array  # the partition's row for each cluster
    means: Callable[[Array], Array]  # the partition's curves, on the standardised scale
    criteria: pd.DataFrame

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        call: ClusterCall,
        reader: Reader,
        data: Trajectories,
        partition: Partition,
        criteria: pd.DataFrame,
    ) -> Self:
        """Put a partition in order, and draw a smooth curve through each of its clusters."""
        fitter = CurveFitter.of(spline_family(data.time, shape=False), data)
        means = partial(fitter.family.curves, fitter.fit(partition.memberships))
        return cls(
            cohort, call, reader, data, partition, by_level(partition, data), means, criteria
        )

    @property
    def name(self) -> str:
        """The marker, as the call wrote it."""
        return self.reader.marker.text

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.order)

    @property
    def _clusters(self) -> pd.Index:
        return pd.RangeIndex(1, self.k + 1, name="cluster")

    @property
    def probabilities(self) -> pd.DataFrame:
        """Each subject's probability of each cluster, which only in a mixture is not 0 or 1."""
        return self._by_id(self.cohort, self.data, self.partition.memberships)

    def _by_id(self, cohort: Cohort, data: Trajectories, memberships: Array) -> pd.DataFrame:
        table = np.full((len(cohort), self.k), np.nan)
        table[data.position] = memberships[self.order].T
        return pd.DataFrame(table, cohort.ids, self._clusters)

    @property
    def labels(self) -> pd.Series:
        """Each subject's most probable cluster, by id; missing for those in `unused`."""
        return _most_probable(self.probabilities)

    @property
    def unused(self) -> pd.Series:
        """The reason why a subject has no label, by id."""
        absent = self.cohort.ids.delete(self.data.position)
        return pd.Series(f"{self.name} never measured", absent, name="reason")

    @property
    def entropy(self) -> float:
        """One less the mean entropy of the probabilities over log k, so 1 if all are certain.

        It is NaN for one cluster, and for methods that give no probabilities.
        """
        if self.k == 1 or self.partition.mixture is None:
            return np.nan
        doubt = np.average(entr(self.partition.memberships).sum(axis=0), weights=self.data.weights)
        return float(1 - doubt / np.log(self.k))

    @property
    def convergence(self) -> Convergence:
        """The solver's record, whose `boundary` also names empty and duplicate clusters."""
        record = self.partition.convergence
        empty = [
            f"empty cluster {g}" for g in self._clusters[self.partition.counts[self.order] == 0]
        ]
        curves = self.means(np.quantile(self.data.time, np.linspace(0, 1, 21)))[:, self.order]
        same = [
            f"duplicate clusters {g + 1} and {h + 1}"
            for g, h in combinations(range(self.k), 2)
            if np.abs(curves[:, g] - curves[:, h]).max() < SAME_CURVE
        ]
        return replace(record, boundary=(*record.boundary, *empty, *same))

    @property
    def _codes(self) -> Array:
        """The cluster of each subject of `data`, from zero."""
        return self.partition.memberships[self.order].argmax(axis=0)

    def curves(self, times: Any = None) -> pd.DataFrame:
        """Each cluster's mean curve, a column each, at the mean of any covariates.

        A mixture's curves are its class means. The other methods' are smooth least-squares
        curves through the members' visits.

        Parameters
        ----------
        times : array_like, optional
            By default 101 times across the cohort's visits, with each curve NaN outside its own
            members' visits. At times that are given, curves are extrapolated as far as needed.
        """
        reader, data = self.reader, self.data
        grid = reader.start + reader.span * np.linspace(0, 1, 101)
        at = grid if times is None else read_times(times)
        scaled = (at - reader.start) / reader.span
        values = reader.centre + reader.spread * self.means(scaled)[:, self.order]
        for g in range(self.k) if times is None else ():
            seen = data.time[self._codes[data.subject] == g]
            outside = (scaled < seen.min(initial=2) - RESOLUTION) | (
                scaled > seen.max(initial=-1) + RESOLUTION
            )
            values[outside, g] = np.nan
        return pd.DataFrame(values, pd.Index(at, name=self.cohort.roles.time), self._clusters)

    @property
    def follow_up(self) -> pd.DataFrame:
        """Each cluster's subjects, their share, mean visits, mean last visit and any events.

        Clusters that differ mainly here may be clusters of drop-out, not of trajectories. The
        share and the means use the sampling weights.
        """
        data, reader, codes = self.data, self.reader, self._codes
        mass = np.bincount(codes, data.weights, self.k)
        columns = {"subjects": np.bincount(codes, minlength=self.k), "share": mass / mass.sum()}
        last = reader.start + reader.span * data.last_time
        for name, values in (("visits", data.counts), ("last_visit", last)):
            total = np.bincount(codes, data.weights * values, self.k)
            columns[name] = total / np.where(mass > 0, mass, np.nan)
        for status, cause in enumerate(self.cohort.causes, start=1):
            ended = self.cohort.status[data.position] == status
            columns[f"events ({cause})"] = np.bincount(codes[ended], minlength=self.k)
        return pd.DataFrame(columns, self._clusters)

    def classify(self, cohort: Cohort) -> pd.DataFrame:
        """Place the subjects of any cohort in these clusters, without changing the clusters.

        A mixture uses Bayes' rule, k-means the nearest centre, and a hierarchical method the
        nearest subject of the fit.

        Returns
        -------
        DataFrame
            By id, the `cluster` and a column of probabilities for each. The row is missing for a
            subject who was never measured.
        """
        require_cohort(cohort, self.cohort)
        data = self.reader(cohort)
        table = self._by_id(cohort, data, self.partition.assign(data))
        return pd.concat([_most_probable(table), table], axis=1)

    def refit(self, cohort: Cohort) -> "Clustering":
        """The same method on another cohort, with the same k.

        k is not chosen again, because a resample's repeated subjects look like small clusters.
        """
        from jointsurv.clustering.cluster import cluster

        require_cohort(cohort)
        last, call = _LAST_REFIT.get(self), self.call
        if last is None or last.cohort is not cohort:
            # A parametric bootstrap's cohort holds the marker itself, in a column named after it.
            marker = f"`{self.name}`" if self.name in cohort.visits else call.marker
            last = _LAST_REFIT[self] = cluster(
                cohort, marker, k=self.k, method=call.method, seed=call.seed, **call.options
            )
        return last

    def stability(
        self,
        replicates: int = 100,
        *,
        seed: int = 0,
        n_jobs: int = -1,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """How well each cluster is found again when subjects are resampled (Hennig, 2007).

        A cluster's Jaccard index in a resample is its greatest overlap with a cluster found
        there: the subjects in both over the subjects in either. The arguments are `Bootstrap`'s.

        Returns
        -------
        DataFrame
            By cluster, the mean `jaccard` with its Monte Carlo error, the share of resamples in
            which it `dissolved` (an index of at most one half), and the `replicates` that had
            some of its members and could be fitted.
        """
        settings = Bootstrap(replicates, seed=seed, n_jobs=n_jobs, progress=progress)
        draw = partial(resample_subjects, self.cohort)
        found = bootstrap(draw, self._jaccard, self._clusters, settings).estimates
        dissolved = (found <= 0.5).sum() / found.count()
        columns = {"jaccard": found.mean(), "jaccard_mc": found.sem(), "dissolved": dissolved}
        return pd.DataFrame({**columns, "replicates": found.count()})

    def _jaccard(self, resample: Cohort) -> pd.Series:
        once = np.unique(resample.lineage, return_index=True)[1]
        original = pd.Series(self.labels.to_numpy(), self.cohort.lineage).groupby(level=0).first()
        before = original[resample.lineage[once]].fillna(0).to_numpy(int)
        after = self.refit(resample).labels.iloc[once].fillna(0).to_numpy(int)
        both = np.zeros((self.k + 1, self.k + 1))
        np.add.at(both, (before, after), resample.weights[once])
        both = both[1:, 1:]
        members = both.sum(axis=1, keepdims=True)
        either = np.where(members > 0, members, np.nan) + both.sum(axis=0) - both
        return pd.Series((both / either).max(axis=1), self._clusters)

    def summary(self) -> Summary:
        """The clusters' sizes and follow-up, the evidence on k, and anything amiss."""
        facts: dict[str, Any] = {"subjects": len(self.data), "visits": len(self.data.time)}
        if missing := len(self.cohort.visits) - len(self.data.time):
            facts["visits with the marker missing"] = missing
        if len(self.unused):
            facts["subjects never measured"] = len(self.unused)
        tables = {"": self.follow_up}
        if len(self.criteria) > 1:
            shown = self.criteria.drop(columns="converged")
            tables[f"Choice of k, by the criterion {self.call.criterion!r}"] = shown
        title = f"Clusters of {self.name} ({self.call.method}): k = {self.k}"
        return Summary(title, facts, tables, self._notes())

    def _notes(self) -> tuple[str, ...]:
        notes, criteria, counts = (
            list(self.partition.notes),
            self.criteria,
            self.partition.counts[self.order],
        )
        if faults := [name for name in self.convergence.boundary if "cluster" in name]:
            notes.append(f"The data do not support {self.k} clusters: {'; '.join(faults)}.")
        if len(few := self._clusters[(counts > 0) & (counts < FEW)]):
            notes.append(f"Under {FEW} subjects, who may be outliers, in cluster {listing(few)}.")
        if len(failed := criteria.index[~criteria["converged"]]):
            notes.append(
                f"The fit did not converge, and was passed over, for k = {listing(failed)}."
            )
        if "distinctness" in criteria and len(
            same := criteria.index[criteria["distinctness"] <= DISTINCT]
        ):
            notes.append(f"Two classes differ only in degree for k = {listing(same)}.")
        if len(criteria) > 1 and self.k == criteria.index[-1]:
            notes.append("The largest k that was tried was chosen; a larger one may be better.")
        return tuple(notes)

    def plot(self, **options: Any) -> Any:
        """Draw the trajectories and mean curve of each cluster, and return the axes.

        `most=` is the number of subjects drawn in a cluster, and `ax=` puts all on one panel.
        """
        from jointsurv.report.clustering import trajectories_by_cluster

        return trajectories_by_cluster(self, **options)


def by_level(partition: Partition, data: Trajectories) -> Array:
    """The partition's rows, by their members' mean height above the curve through everyone."""
    fitter = CurveFitter.of(spline_family(data.time, shape=False), data)
    pooled = fitter.family.curves(fitter.fit(np.ones((1, len(data)))), data.time)[:, 0]
    shares = partition.memberships * data.weights
    height = shares @ np.add.reduceat(data.value - pooled, data.first)
    height /= np.maximum(shares @ data.counts, 1e-300)
    return np.lexsort((height.round(9), partition.counts == 0))


def _most_probable(probabilities: pd.DataFrame) -> pd.Series:
    table = probabilities.to_numpy()
    labels = pd.Series(table.argmax(axis=1) + 1, probabilities.index, "Int64", name="cluster")
    return labels.mask(np.isnan(table[:, 0]))
