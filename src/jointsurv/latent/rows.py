"""Subjects' data, laid out in blocks as tables of rows that are linear in the coefficients."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from jointsurv.latent import kernels
from jointsurv.latent.baselines import Clock
from jointsurv.latent.densities import Density, Poisson
from jointsurv.latent.markers import MarkerData
from jointsurv.latent.structure import Structure
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import rows_of


@dataclass(frozen=True, eq=False)
class Covariates:
    """What the hazards read of each subject, in spells within which it is constant.

    Attributes
    ----------
    counts : ndarray
        Each subject's number of spells, at least one.
    start : ndarray
        A spell holds for t > start, until the next. A subject's first starts at minus infinity.
    parts : tuple of ndarray
        For each cause, each spell's multiple of each raw column's function of time.
    offsets, stratum : ndarray
        By subject, and the offsets by cause too.
    """

    counts: Array
    start: Array
    parts: tuple[Array, ...]
    offsets: Array
    stratum: Array

    def take(self, positions: Array) -> "Covariates":
        """Those of some subjects, repeats allowed."""
        spell = rows_of(self.counts, positions)
        parts, own = tuple(each[spell] for each in self.parts), (self.offsets, self.stratum)
        return Covariates(
            self.counts[positions], self.start[spell], parts, *(a[positions] for a in own)
        )

    def spells(self, positions: Array) -> tuple[Array, Array, Array, Array]:
        """Some subjects' spells: each one's subject among them, its number, start and stop."""
        spell = rows_of(self.counts, positions)
        owner = np.repeat(np.arange(len(positions)), self.counts[positions])
        start = self.start[spell]
        stop = np.where(np.diff(owner, append=-1) == 0, np.roll(start, -1), np.inf)
        return owner, spell, start, stop


@dataclass(frozen=True, eq=False)
class Subjects:
    """All that the likelihood reads of each subject, apart from their follow-up."""

    markers: tuple[MarkerData, ...]
    covariates: Covariates | None = None

    def __len__(self) -> int:
        return len(self.markers[0].constant)


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of one density. Row j has the linear predictor Σ features[j, f]·c[column[f]].

    In a hazard's rows each feature also has a coefficient, and an offset and a baseline are added.

    Attributes
    ----------
    first : ndarray
        Each subject's first row, with one more for the end.
    dispersion : slice
        The place of the density's own parameter.
    cause : int or None
    places, values : ndarray
        The baseline's parameters that act on each row, and their multipliers.
    """

    density: Density
    first: Array
    response: Array
    features: Array
    column: Array
    dispersion: slice
    cause: int | None = None
    time: Array = field(default_factory=lambda: np.empty(0))
    offset: Array | float = 0.0
    places: Array | None = None
    values: Array | None = None

    def design(self, model: Structure, parameters: Array) -> Array:
        """The map from the features to the linear predictor's form in c."""
        design = np.zeros((len(self.column), model.columns[-1].stop))
        weights = 1.0 if self.cause is None else parameters[model.terms[self.cause].place]
        design[np.arange(len(design)), self.column] = weights
        return design

    def loadings(self, model: Structure, parameters: Array) -> Array:
        """Each row's linear predictor as a form in v."""
        loadings = self.features @ (self.design(model, parameters) @ model.matrix(parameters))
        if self.places is not None and self.values is not None:
            baseline = np.einsum("jf,jf->j", parameters.take(self.places), self.values)
            loadings[:, 0] += self.offset + baseline
        return loadings

    def hazards(self, model: Structure, parameters: Array, nodes: Array) -> Array:
        """A hazard's increment in each row, at each of its subject's nodes."""
        eta = self.apply(self.loadings(model, parameters), nodes)
        return self.density(eta, self.response, 0.0)[2]

    def sum_products(self, left: Array, right: Array) -> Array:
        """left′right over each subject's rows."""
        out = np.zeros((len(self.first) - 1, left.shape[1], right.shape[1]))
        if out.size:
            kernels.sum_products(self.first, _packed(left), _packed(right), out)
        return out

    def total(self, values: Array) -> Array:
        """The sum of each subject's rows of `values`."""
        return self.sum_products(np.ones((len(values), 1)), values)[:, 0]

    def apply(self, left: Array, matrices: Array, *, transposed: bool = False) -> Array:
        """Each row of `left` times its subject's matrix, or the transpose of that."""
        out = np.empty((len(left), matrices.shape[1 if transposed else 2]))
        kernel = kernels.apply_transposed if transposed else kernels.apply
        kernel(self.first, _packed(left), _packed(matrices), out)
        return out

    @cached_property
    def acting(self) -> Array:
        """The places of the baseline's parameters that act on some row."""
        if self.places is None:
            return np.arange(0)
        return np.flatnonzero(np.bincount(self.places.ravel()))

    @cached_property
    def owner(self) -> Array:
        """Each row's subject."""
        return np.repeat(np.arange(len(self.first) - 1), np.diff(self.first))


_packed = np.ascontiguousarray


def hazard_rows(
    model: Structure,
    covariates: Covariates,
    positions: Array,
    lower: Array,
    upper: Array,
    status: Array,
    order: int,
    clock: Clock | None = None,
) -> list[Rows]:
    """For each cause, the nodes of its cumulative hazard over (lower, upper], then any event.

    `status` is zero, or the number from one of the cause that occurs at `upper`.
    """
    clock = clock or model.clock
    assert clock is not None
    owner, spell, start, stop = covariates.spells(positions)
    times, weights, piece, place = clock.nodes(
        np.maximum(start, lower[owner]), np.minimum(stop, upper[owner]), order
    )
    ending = np.flatnonzero((start < upper[owner]) & (upper[owner] <= stop))
    tables = []
    for cause, hazard in enumerate(model.hazards):
        events = ending[status[owner[ending]] == cause + 1]
        at = np.r_[times, upper[owner[events]]]
        pieces, which = np.r_[piece, events], np.r_[place, len(times) + np.arange(len(events))]
        stratum = covariates.stratum[positions][owner[pieces]]
        rows = np.argsort(pieces, kind="stable")
        if clock.discrete:
            has_mass = np.array([np.isin(at, baseline.breaks) for baseline in hazard.baselines])
            has_mass[:, len(times) :] = True
            rows = rows[has_mass[stratum, which][rows]]
        pieces, which, stratum = pieces[rows], which[rows], stratum[rows]
        response = np.zeros((len(at), 2))
        response[: len(times), 1], response[len(times) :, 0] = weights, 1
        terms, subject = model.terms[cause], owner[pieces]
        raw = hazard.time_part(at).take(which, axis=0)
        raw *= covariates.parts[cause].take(spell[pieces], axis=0)
        tables.append(
            Rows(
                Poisson(),
                np.r_[0, np.bincount(subject, minlength=len(positions)).cumsum()],
                np.asarray(response.take(which, axis=0)),
                raw @ terms.transform - terms.shift,
                terms.column,
                slice(0),
                cause,
                at[which],
                covariates.offsets[positions, cause][subject],
                *_baseline_rows(model, cause, at, which, stratum),
            )
        )
    return tables


def _baseline_rows(
    model: Structure, cause: int, times: Array, which: Array, stratum: Array
) -> tuple[Array, Array]:
    baselines = model.hazards[cause].baselines
    width = max(baseline.width for baseline in baselines)
    values = np.zeros((len(baselines), len(times), width))
    places = np.empty(values.shape, dtype=np.intp)
    for s, (baseline, own) in enumerate(zip(baselines, model.baselines[cause], strict=True)):
        shift, multipliers = baseline(times)
        values[s, :, : baseline.width] = multipliers.T
        places[s] = own.start + shift[:, None] + np.minimum(np.arange(width), baseline.width - 1)
    flat = stratum * len(times) + which
    return places.reshape(-1, width).take(flat, axis=0), values.reshape(-1, width).take(
        flat, axis=0
    )


@dataclass(frozen=True, eq=False)
class Block:
    """Some subjects' data, ready for any vector of parameters.

    Attributes
    ----------
    grams : ndarray
        Each subject's G, for which c′Gc is the sum of their squared normal residuals.
    tallies : tuple of ndarray
        Each marker's.
    """

    grams: Array
    tallies: tuple[Array, ...]
    constant: Array
    tables: tuple[Rows, ...]

    @classmethod
    def of(
        cls, model: Structure, subjects: Subjects, positions: Array, *, measured: bool = True
    ) -> Self:
        """The measurements of the subjects at `positions`, or none unless `measured`."""
        size = model.columns[-1].stop
        grams, constant = np.zeros((len(positions), size, size)), np.zeros(len(positions))
        tallies = tuple(measured * data.tallies[positions] for data in subjects.markers)
        tables = []
        for m, data in enumerate(subjects.markers if measured else ()):
            own = model.columns[m]
            grams[:, own, own] = data.sums.grams[positions]
            constant += data.constant[positions]
            for visits in data.tables:
                rows = rows_of(visits.counts, positions)
                first = np.r_[0, np.cumsum(visits.counts[positions])]
                values = visits.response[rows], visits.forms[rows], np.arange(size)[own]
                tables.append(Rows(visits.density, first, *values, model.dispersions[m]))
        return cls(grams, tallies, constant, tuple(rows for rows in tables if len(rows.features)))

    def with_rows(self, tables: list[Rows]) -> Self:
        """The block with the rows of hazards added."""
        return replace(self, tables=(*self.tables, *tables))

    @property
    def nbytes(self) -> int:
        arrays = (array for rows in self.tables for array in vars(rows).values())
        return self.grams.nbytes + sum(getattr(array, "nbytes", 0) for array in arrays)
