"""The result of `cluster`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from jointsurv.clustering.continuum import DISTINCT
from jointsurv.clustering.model import ClusterModel, most_probable
from jointsurv.clustering.partition import Partition
from jointsurv.clustering.trajectories import RESOLUTION, Reader, Trajectories
from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.formulas import Expression, measured_visits
from jointsurv.cohort.times import read_times
from jointsurv.errors import DataError, checks_keywords, listing
from jointsurv.inference.bootstrap import Bootstrap, bootstrap, resample_subjects
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import Summarised
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence
from jointsurv.report.summary import Summary

FEW = 5  # subjects, below which a cluster may be no more than outliers
SUPPORT = 3  # members whose visits must reach a time, for a curve to be shown there
SAME_CURVE = 0.01  # standard deviations of the marker

# A bootstrap replicate asks for one refit twice when a clustering is both `by` and `strata`.
_LAST_REFIT: WeakKeyDictionary["Clustering", "Clustering"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Evidence:
    """How k was chosen: a row for each that was tried, the criterion, and the starts for each."""

    table: pd.DataFrame
    criterion: str
    starts: int


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(Summarised):
    """Subjects in clusters numbered from 1, in rising order of the marker's level.

    Attributes
    ----------
    call : Call
    model : ClusterModel
        What places new subjects and draws the curves.
    cohort : Cohort
        The subjects of the fit.
    """

    call: Call
    model: ClusterModel
    cohort: Cohort
    data: Trajectories
    partition: Partition
    evidence: Evidence

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        call: Call,
        reader: Reader,
        data: Trajectories,
        partition: Partition,
        evidence: Evidence,
    ) -> Self:
        """Put a partition in order, and draw a smooth curve through each of its clusters."""
        model = ClusterModel.of(reader, data, partition)
        return cls(call, model, cohort, data, partition, evidence)

    @property
    def name(self) -> str:
        """The marker, as the call wrote it."""
        return self.model.reader.marker.text

    @property
    def _expressions(self) -> list[Expression]:
        return [self.model.reader.marker]

    @property
    def _names(self) -> str:
        return ", ".join(each.text for each in self._expressions)

    @property
    def _position(self) -> Array:
        """The place in the cohort of each subject who has a cluster."""
        return self.data.position

    @property
    def _weights(self) -> Array:
        weights = self.cohort.weights[self._position]
        return weights / weights.mean()

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.model.order)

    @property
    def criteria(self) -> pd.DataFrame:
        """The evidence on each k that was tried.

        A fit that did not converge, or whose `smallest` cluster is empty, is passed over when
        there is another to choose. For a mixture, `reached` counts the starts that led to its
        classes; those that were dropped as unpromising count as failures. `distinctness` is
        infinite for joint classes whose hazards alone tell them all apart.
        """
        return self.evidence.table

    @property
    def _clusters(self) -> pd.Index:
        return self.model.clusters

    @property
    def _memberships(self) -> Array:
        return self.partition.memberships[self.model.order]

    @property
    def probabilities(self) -> pd.DataFrame:
        """Each subject's probability of each cluster, which only in a mixture is not 0 or 1."""
        table = np.full((len(self.cohort), self.k), np.nan)
        table[self._position] = self._memberships.T
        return pd.DataFrame(table, self.cohort.ids, self._clusters)

    @property
    def labels(self) -> pd.Series:
        """Each subject's most probable cluster, by id; missing for those in `unused`.

        The labels 1 to k are ordered categories, so a formula gives each its own effect.
        """
        return most_probable(self.probabilities)

    @property
    def unused(self) -> pd.Series:
        """The reason why a subject has no label, by id."""
        absent = self.cohort.ids.delete(self._position)
        return pd.Series(f"{self._names} never measured", absent, name="reason")

    @property
    def entropy(self) -> float:
        """One less the mean entropy of the probabilities over log k, so 1 if all are certain.

        It is NaN for one cluster, and for methods that give no probabilities.
        """
        return np.nan

    @property
    def convergence(self) -> Convergence:
        """The solver's record, whose `boundary` also names empty and duplicate clusters."""
        record = self.partition.convergence
        empty = [f"empty cluster {g}" for g in self._clusters[self._sizes == 0]]
        times = np.quantile(self.data.time, np.linspace(0, 1, 21))
        curves = self.model.means(times)[:, self.model.order]
        same = [
            f"duplicate clusters {g + 1} and {h + 1}"
            for g, h in combinations(range(self.k), 2)
            if np.abs(curves[:, g] - curves[:, h]).max() < SAME_CURVE
        ]
        return replace(record, boundary=(*record.boundary, *empty, *same))

    @property
    def _codes(self) -> Array:
        """The cluster of each subject who has one, from zero."""
        return self._memberships.argmax(axis=0)

    @property
    def _sizes(self) -> Array:
        return np.bincount(self._codes, minlength=self.k)

    @checks_keywords
    def curves(self, times: Any = None) -> pd.DataFrame:
        """Each cluster's curve, a column each, at the mean of any covariates.

        A mixture's curves are its class means, which a transform takes back to medians. The
        other methods' are smooth least-squares curves through the members' visits. All are on
        the marker's own scale, and level off where they would leave the range of its values.

        Parameters
        ----------
        times : array_like, optional
            By default 101 times across the cohort's visits, with each curve NaN before three of
            its members have been seen, and after all but two have left. At times that are given,
            curves are extrapolated as far as needed.
        """
        reader, data, grid = self.model.reader, self.data, np.linspace(0, 1, 101)
        at = reader.start + reader.span * grid if times is None else read_times(times)
        values = self.model.curves(at)
        for g in range(self.k) if times is None else ():
            members = _numbers(self.labels)[data.position] == g + 1
            entered = (data.time[data.first][members, None] <= grid + RESOLUTION).sum(axis=0)
            staying = (data.last_time[members, None] >= grid - RESOLUTION).sum(axis=0)
            needed = SUPPORT if members.sum() >= FEW else 1
            values[np.minimum(entered, staying) < needed, g] = np.nan
        return pd.DataFrame(values, pd.Index(at, name=reader.axis.time), self._clusters)

    @property
    def follow_up(self) -> pd.DataFrame:
        """Each cluster's subjects, their share, mean visits, mean last visit and any events.

        Clusters that differ mainly here may be clusters of drop-out, not of trajectories. The
        share and the means use the sampling weights.
        """
        cohort, position, codes, weights = self.cohort, self._position, self._codes, self._weights
        mass = np.bincount(codes, weights, self.k)
        columns = {"subjects": self._sizes, "share": mass / mass.sum()}
        visits = self._visits(cohort)
        subject, last = cohort.visit_subject[visits], cohort.entry_time.astype(float)
        last[subject] = cohort.visit_time[visits]  # of a subject's visits, the last is written last
        counts = np.bincount(subject, minlength=len(cohort))
        for name, values in (("visits", counts), ("last_visit", last)):
            total = np.bincount(codes, weights * values[position], self.k)
            columns[name] = total / np.where(mass > 0, mass, np.nan)
        for status, cause in enumerate(cohort.causes, start=1):
            ended = cohort.status[position] == status
            columns[f"events ({cause})"] = np.bincount(codes[ended], minlength=self.k)
        return pd.DataFrame(columns, self._clusters)

    def _visits(self, cohort: Cohort) -> Array:
        """The visits at which any marker that the cohort has was measured."""
        columns = {*cohort.visits, *cohort.subjects}
        present = [each for each in self._expressions if set(each.variables) <= columns]
        visits = [measured_visits(each, cohort) for each in present or self._expressions]
        return np.unique(np.concatenate(visits))

    @checks_keywords
    def classify(self, cohort: Cohort, *, landmark: Any = None) -> pd.DataFrame:
        """Place the subjects of any cohort in these clusters, without changing the clusters.

        A mixture uses Bayes' rule, k-means the nearest centre, and a hierarchical method the
        nearest subject of the fit. Only the visits up to `landmark` are used, which is a time or a
        Series by id, and by default each subject's last visit. Joint classes also use that the
        subject had no event by then, and never their later outcome.

        Returns
        -------
        DataFrame
            By id, the `cluster` and a column of probabilities for each. The row is missing for a
            subject who was never measured, unless the classes are joint.
        """
        return self.model.classify(cohort, landmark)

    def probabilities_by_visit(self, cohort: Cohort | None = None) -> pd.DataFrame:
        """`classify` after each visit, from that visit and the earlier ones; by id and time."""
        return self._by_visit(cohort, self._at_visit)

    def _at_visit(self, cohort: Cohort, landmarks: pd.Series) -> pd.DataFrame:
        return self.classify(cohort, landmark=landmarks)

    def _by_visit(
        self, cohort: Cohort | None, at: Callable[[Cohort, pd.Series], pd.DataFrame]
    ) -> pd.DataFrame:
        """The tables `at` everyone's first visit, their second, and so on, sorted by subject."""
        axis = self.model.reader.axis
        cohort = axis.adopt(self.cohort if cohort is None else cohort)
        visits = self._visits(cohort)
        if len(visits) == 0:
            raise DataError(f"Nobody in this cohort has a value of {self._names}.")
        keys = np.unique(cohort.visit_subject[visits] + 1j * cohort.visit_time[visits])
        subject, time, tables = keys.real.astype(np.intp), keys.imag, []
        number = np.arange(len(keys)) - np.searchsorted(subject, subject)
        for turn in range(number.max() + 1):
            rows = np.flatnonzero(number == turn)
            seen = cohort.select(cohort.ids[subject[rows]])
            tables.append(at(seen, pd.Series(time[rows], seen.ids)).set_axis(rows))
        names = [cohort.ids.name, axis.time]
        index = pd.MultiIndex.from_arrays([cohort.ids[subject], time], names=names)
        return pd.concat(tables).sort_index().set_axis(index)

    def refit(self, cohort: Cohort, **changes: Any) -> "Clustering":
        """The same call on another cohort, with the same k, or with the options in `changes`.

        k is not chosen again, because a resample's repeated subjects look like small clusters.
        """
        require_cohort(cohort)
        last = _LAST_REFIT.get(self)
        if last is not None and last.cohort is cohort and not changes:
            return last
        # A parametric bootstrap's cohort holds the marker itself, in a column named after it.
        names, marker = [each.text for each in self._expressions], dict[str, Any]()
        if set(names) & set(cohort.visits):
            names = [f"`{name}`" if name in cohort.visits else name for name in names]
            marker["marker"] = names if names[1:] else names[0]
        fit: Clustering = self.call.on(cohort, **marker | changes)
        if not changes:
            _LAST_REFIT[self] = fit
        return fit

    @checks_keywords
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
        original = pd.Series(_numbers(self.labels), self.cohort.lineage).groupby(level=0).max()
        before = original[resample.lineage[once]].to_numpy()
        after = _numbers(self.refit(resample).labels)[once]
        both = np.zeros((self.k + 1, self.k + 1))
        np.add.at(both, (before, after), resample.weights[once])
        both = both[1:, 1:]
        members = both.sum(axis=1, keepdims=True)
        either = np.where(members > 0, members, np.nan) + both.sum(axis=0) - both
        return pd.Series((both / either).max(axis=1), self._clusters)

    def summary(self) -> Summary:
        """The clusters' sizes and follow-up, the evidence on k, and anything amiss."""
        facts: dict[str, Any] = {"subjects": len(self._position)}
        facts["visits"] = len(self._visits(self.cohort))
        if missing := len(self.cohort.visits) - facts["visits"]:
            facts["visits with the marker missing"] = missing
        if len(self.unused):
            facts["subjects never measured"] = len(self.unused)
        tables = {"": self.follow_up}
        if len(self.criteria) > 1:
            shown = self.criteria.drop(columns="converged")
            tables[f"Choice of k, by the criterion {self.evidence.criterion!r}"] = shown
        title = f"Clusters of {self._names} ({self.call.options['method']}): k = {self.k}"
        return Summary(title, facts, tables, self._notes())

    def _notes(self) -> tuple[str, ...]:
        notes, criteria, counts = list(self.partition.notes), self.criteria, self._sizes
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

    @checks_keywords
    def plot(self, *, ax: Any = None, most: int = 100) -> Any:
        """Draw the trajectories and curve of each cluster, and return the axes.

        `most` is the number of subjects drawn in a cluster, and `ax` puts all on one panel.
        """
        from jointsurv.clustering import plots

        visits = plots.labelled_visits(self.cohort, self.model.reader.marker, self.labels)
        titles = self.cohort.axis.label, self.name
        return plots.trajectories_by_cluster(visits, self.curves(), titles, ax=ax, most=most)


def _numbers(labels: pd.Series) -> Array:
    """The labels as whole numbers, with zero for none."""
    return labels.cat.codes.to_numpy(int) + 1
