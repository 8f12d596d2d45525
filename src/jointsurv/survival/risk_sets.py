"""Risk sets, and sums over them, without a table of subjects by events.

Every covariate is written u(t) = Σ loading(t)·feature, with features that are fixed within a
spell: one feature for an adjuster, and one for each function of time in a marker's path.

Markers, and terms whose effect changes, are *followed*: each set keeps their second moments with
every term. The other adjusters are *pooled*. Their second moments with one another are wanted only
summed over the sets, which one matrix product gives, so a set's cost is linear in their number.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jointsurv.errors import NoEventsError
from jointsurv.numerics import Array
from jointsurv.numerics.exponential import LARGEST_EXPONENT
from jointsurv.survival import kernels
from jointsurv.survival.censoring import Weights
from jointsurv.survival.data import HazardData
from jointsurv.survival.factored import changing_moments, changing_totals

# Up to this many adjusters, following them all is quicker than the pass that pooling adds.
FEW_ADJUSTERS = 4
# A variance below this share of the second moment is rounding.
ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class Members:
    """The spells that reach a risk set, sorted by censoring group, and the weight of each group."""

    features: Array  # a one, those of the followed terms, then the pooled terms
    lead: int  # how many precede the pooled ones
    weight: Array
    lo: Array  # a spell belongs to sets lo to hi - 1
    hi: Array
    bounds: Array  # where each censoring group begins
    censoring: Array  # group by set
    offset: Array | None  # centred; part of the linear predictor, so absent from plain moments

    @cached_property
    def leading(self) -> Array:
        return np.ascontiguousarray(self.features[:, : self.lead])

    @cached_property
    def pooled(self) -> Array:
        return np.ascontiguousarray(self.features[:, self.lead :])

    def _groups(self, features: Array, slopes: Array | None) -> list[Any]:
        """For each group, the arguments of a kernel, with what never changes in the weight."""
        weight = self.weight
        changing: tuple[Array, ...] = ()
        if slopes is not None:
            steady = (self.features, slopes)
            if slopes.ndim == 2:
                steady = (self.pooled, slopes[0, self.lead :])
                changing = (np.ascontiguousarray(slopes[:, : self.lead]),)
            exponent = np.dot(*steady) + (0 if self.offset is None else self.offset)
            weight = weight * np.exp(np.clip(exponent, -LARGEST_EXPONENT, LARGEST_EXPONENT))
        parts = map(slice, self.bounds[:-1], self.bounds[1:])
        return [(features[s], weight[s], self.lo[s], self.hi[s], *changing) for s in parts]

    def group_moments(self, slopes: Array | None = None) -> Iterator[Array]:
        """For each censoring group, the leading rows of each set's packed Σ wW·exp(slopes′c)·cc′.

        `slopes` has a row for each set, is one vector for all, or is zero if None.
        """
        for group, censoring in zip(
            self._groups(self.features, slopes), self.censoring, strict=True
        ):
            if slopes is not None and slopes.ndim == 2:
                packed = changing_moments(*group)
            else:
                features, weight, lo, hi = group
                packed = kernels.steady_moments(features, weight, lo, hi, len(censoring), self.lead)
            yield np.multiply(packed, censoring[:, None], out=packed)

    def totals(self, forms: Array, slopes: Array | None = None) -> Array:
        """For each spell, the sum over its sets of wW·exp(slopes′c)·(leading c)′forms[set]."""
        flat, totals = forms.reshape(len(forms), -1), []
        changing = slopes is not None and slopes.ndim == 2
        kernel: Any = changing_totals if changing else kernels.steady_totals
        for group, censoring in zip(
            self._groups(self.leading, slopes), self.censoring, strict=True
        ):
            totals.append(kernel(*group, np.multiply(flat, censoring[:, None], order="C")))
        return np.concatenate(totals).reshape(-1, *forms.shape[2:])

    def only(self, columns: Array) -> "Members":
        """The same spells with fewer features, all of them leading."""
        return replace(self, features=self.features.take(columns, axis=1), lead=len(columns))


@dataclass(frozen=True, eq=False)
class RiskSets:
    """One risk set for each stratum and event time, in that order.

    Attributes
    ----------
    subject, spell : ndarray
        For each member, its subject and its place in the data's spells.
    followed, pooled : ndarray
        The terms of each kind, in order. Each pooled term has one feature.
    loading : ndarray
        Set by feature.
    owner, function : ndarray
        For each feature, its place in (1, u), and which of a marker's basis functions it goes with.
    centring, mean_offset : ndarray, float
        What centring took from u, set by term, and from the offset. Only the baseline has them.
    event_member, event_set, event_group : ndarray
        For each event, in the order of the sets.
    """

    time: Array
    stratum: Array
    members: Members
    subject: Array
    spell: Array
    followed: Array
    pooled: Array
    loading: Array
    owner: Array
    function: Array
    centring: Array
    mean_offset: float
    event_member: Array
    event_set: Array
    event_group: Array

    @property
    def n_terms(self) -> int:
        return self.centring.shape[1]

    @cached_property
    def event_bounds(self) -> Array:
        return np.searchsorted(self.event_set, np.arange(len(self.time) + 1))

    @cached_property
    def event_censoring(self) -> Array:
        """The censoring weight W of each event."""
        return self.members.censoring[self.event_group, self.event_set]

    @cached_property
    def event_weight(self) -> Array:
        """The weight wW of each event."""
        return self.members.weight[self.event_member] * self.event_censoring

    @cached_property
    def mass(self) -> Array:
        """The weight of each set's events."""
        return np.bincount(self.event_set, self.event_weight)

    @cached_property
    def event_features(self) -> Array:
        return self.members.features[self.event_member]

    @cached_property
    def event_values(self) -> Array:
        """(1, u) for each event."""
        loaded = self.event_features * self.loading[self.event_set]
        return loaded @ (self.owner[:, None] == np.arange(self.n_terms + 1))

    @cached_property
    def event_sums(self) -> Array:
        """Each set's Σ wW·u over its events."""
        weighted = self.event_weight[:, None] * self.event_values[:, 1:]
        return np.add.reduceat(weighted, self.event_bounds[:-1])

    @cached_property
    def rows(self) -> Array:
        """The rows of the moments of (1, u) that a set keeps: the first and the followed."""
        return np.append(0, self.followed + 1)

    @cached_property
    def row(self) -> Array:
        """For each leading feature, its term's place in `rows`."""
        return np.searchsorted(self.rows, self.owner[: self.members.lead])

    def term_moments(self, slopes: Array | None) -> tuple[Array, list[Array]]:
        """Those `rows` for each set, and for each group the first moments of the features."""
        full, by_group = np.zeros((len(self.time), len(self.rows), self.n_terms + 1)), []
        for packed in self.members.group_moments(slopes):
            kernels.add_term_moments(packed, self.loading, self.owner, self.row, full)
            by_group.append(np.ascontiguousarray(packed[:, : len(self.owner)]))
        return full, by_group

    @cached_property
    def null_moments(self) -> tuple[Array, list[Array]]:
        """`term_moments` when the linear predictor is zero."""
        return self.term_moments(None)

    @cached_property
    def mean(self) -> Array:
        """The weighted mean of u in each set."""
        moments = self.null_moments[0]
        return moments[:, 0, 1:] / moments[:, 0, :1]

    @cached_property
    def variance(self) -> Array:
        """V(t) of the followed terms, zero where only rounding is left; NaN for the pooled."""
        moments, second = self.null_moments[0], np.full(self.mean.shape, np.nan)
        squares = moments[:, np.arange(1, len(self.rows)), self.rows[1:]]
        second[:, self.followed] = squares / moments[:, 0, :1]
        variance = second - self.mean**2
        return np.where(variance <= ROUNDING * second, 0.0, variance)


def risk_sets(
    data: HazardData,
    start: float = -np.inf,
    horizon: float = np.inf,
    censoring: Weights | None = None,
    changing: Iterable[int] = (),
    grid: Array | None = None,
) -> RiskSets:
    """The risk sets of the events in (start, horizon], for effects of which some are `changing`.

    A `grid` lists some of the event times, the last included. Each event is then tied at the next.
    """
    cohort, spells = data.cohort, data.spells
    is_event = data.event & (cohort.exit_time > start) & (cohort.exit_time <= horizon)
    if not is_event.any():
        raise NoEventsError(f"There is no event between times {start:g} and {horizon:g}.")
    times, exit = np.unique(cohort.exit_time[is_event]), cohort.exit_time
    if grid is not None:
        times, exit = grid, exit.copy()
        exit[is_event] = grid[np.searchsorted(grid, exit[is_event])]
        final = spells.stop == cohort.exit_time[spells.subject]
        spells = replace(spells, stop=np.where(final, exit[spells.subject], spells.stop))

    def key(subject: Array, time: Array) -> Array:
        return data.stratum[subject] * (len(times) + 1) + np.searchsorted(times, time, "right")

    keys = np.unique(key(np.flatnonzero(is_event), exit[is_event]))
    stratum, rank = np.divmod(keys, len(times) + 1)
    time = times[rank - 1]
    lo, hi = key(spells.subject, spells.start), key(spells.subject, spells.stop)
    if len(data.strata) > 1:
        lo, hi = np.searchsorted(keys, lo, "right"), np.searchsorted(keys, hi, "right")
    spell = np.flatnonzero(lo < hi)
    bounds, weights = np.array([0, len(spell)]), np.ones((1, len(time)))
    if censoring is not None:
        spell = spell[np.argsort(censoring.group[spells.subject[spell]], kind="stable")]
        weights = censoring.at(time)
        bounds = np.searchsorted(
            censoring.group[spells.subject[spell]], np.arange(len(weights) + 1)
        )
    subject, lo, hi = spells.subject[spell], lo[spell], hi[spell]
    ending = np.flatnonzero(is_event[subject] & (spells.stop[spell] == exit[subject]))
    ending = ending[np.argsort(hi[ending], kind="stable")]
    is_followed = np.arange(len(data.names)) < len(data.paths)
    is_followed[[*changing, *data.changing]] = True
    is_followed |= (~is_followed).sum() <= FEW_ADJUSTERS
    features, loading, owner, function, centring = _features(data, spell, time, is_followed)
    pooled = np.flatnonzero(~is_followed)
    mean_offset = 0.0 if data.offset is None else float(data.offset[subject].mean())
    offset = None if data.offset is None else data.offset[subject] - mean_offset
    lead, weight = len(owner) - len(pooled), cohort.weights[subject]
    if censoring is not None:
        weight = weight * censoring.relative(subject, time[hi - 1])
    return RiskSets(
        time,
        stratum,
        Members(features, lead, weight, lo, hi, bounds, weights, offset),
        subject,
        spell,
        np.flatnonzero(is_followed),
        pooled,
        loading,
        owner,
        function,
        centring,
        mean_offset,
        event_member=ending,
        event_set=hi[ending] - 1,
        event_group=np.searchsorted(bounds, ending, "right") - 1,
    )


def _features(data: HazardData, spell: Array, time: Array, followed: Array) -> tuple[Array, ...]:
    n_markers, n_terms = len(data.paths), len(data.names)
    blocks = [
        path.coefficients.T.take(pieces[spell], axis=1)
        for path, pieces in zip(data.paths, data.spells.pieces, strict=True)
    ]
    sizes = [len(block) for block in blocks] + [1] * (n_terms - n_markers)
    features = np.vstack([*blocks, data.adjusters.T.take(data.spells.subject[spell], axis=1)])
    bases = [path.basis(time) for path in data.paths]
    loading = np.hstack([*bases, np.ones((len(time), n_terms - n_markers))])
    term = np.repeat(np.arange(n_terms), sizes)
    function = np.concatenate([np.arange(size) for size in sizes])
    centre = features.mean(axis=1)
    centring = (loading * centre) @ (term[:, None] == np.arange(n_terms))
    # A feature of a path that everyone shares is part of the baseline hazard.
    leading = followed[term] & (np.ptp(features, axis=1) > 0) & loading.any(axis=0)
    kept = np.r_[np.flatnonzero(leading), np.flatnonzero(~followed[term])]
    centred = np.ones((len(spell), len(kept) + 1))
    centred[:, 1:] = (features[kept] - centre[kept, None]).T
    loading = np.ascontiguousarray(np.hstack([np.ones((len(time), 1)), loading[:, kept]]))
    return centred, loading, np.append(0, term[kept] + 1), np.append(0, function[kept]), centring
