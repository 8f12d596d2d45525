"""A hazard formula and its markers' designs, as the raw columns that the latent engine takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.latent.rows import Covariates
from jointsurv.longitudinal.paths import Path, SeparatedDesign, pieces_at
from jointsurv.longitudinal.terms import HazardColumn, HazardTerms
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class HazardLayout:
    """One cause's terms. It holds no subject's data.

    Attributes
    ----------
    designs : tuple
        For each marker that the terms know, its path's design, or None if it is carried forward.
    """

    terms: HazardTerms
    designs: tuple[SeparatedDesign | None, ...]

    def _design(self, column: HazardColumn) -> SeparatedDesign | None:
        return None if column.marker is None else self.designs[column.marker]

    @property
    def markers(self) -> tuple[int | None, ...]:
        """Each term's marker, numbered among those that are modelled."""
        modelled = [place for place, design in enumerate(self.designs) if design]
        return tuple(
            modelled.index(c.marker) if c.marker in modelled else None for c in self.terms.columns
        )

    @property
    def widths(self) -> tuple[int, ...]:
        """Each term's number of raw columns. The area under steps is a line between visits."""
        return tuple(
            len(design.of_time.columns)
            if (design := self._design(column))
            else 1 + (column.feature is not None and column.feature.kind == "area")
            for column in self.terms.columns
        )

    def time_part(self, times: Array) -> Array:
        """Each raw column's function of time, a row for each time."""
        known, parts = {}, [np.empty((len(times), 0))]
        for column, width, own in zip(
            self.terms.columns, self.widths, self.terms.time_part(times).T, strict=True
        ):
            key = column.marker, column.feature
            if key not in known:
                design = self._design(column)
                known[key] = (
                    column.feature(design.time_part, times)
                    if design and column.feature
                    else times[:, None] ** np.arange(width)
                )
            parts.append(known[key] * own[:, None])
        return np.hstack(parts)

    def steps(self, cohort: Cohort) -> dict[int, Path]:
        """The path of each term's marker that is carried forward, by the term's place."""
        columns = enumerate(self.terms.columns)
        return {j: column.observed_path(cohort) for j, column in columns if column.observed}

    def spell_part(
        self, cohort: Cohort, steps: dict[int, Path], subject: Array, start: Array
    ) -> Array:
        """Each raw column's multiplier in spells. Before a first value, that value stands in."""
        known = [design and design.subject_part(cohort) for design in self.designs]
        parts = [np.empty((len(subject), 0))]
        for j, own in enumerate(self.terms.subject_part(cohort)[subject].T):
            marker = self.terms.columns[j].marker
            if path := steps.get(j):
                piece = pieces_at(path.subject, path.start, subject, start, side="right")
                first = np.minimum(np.searchsorted(path.subject, subject), len(path.subject) - 1)
                part = path.coefficients[np.maximum(piece, first)]
            else:
                part = np.ones((1, 1)) if marker is None else np.asarray(known[marker])[subject]
            parts.append(part * own[:, None])
        return np.hstack(parts)


def covariates_of(
    cohort: Cohort, layouts: Sequence[HazardLayout], stratum: Array
) -> tuple[Covariates, Array]:
    """The hazards' covariates, and when each subject first has all that are carried forward."""
    steps = [layout.steps(cohort) for layout in layouts]
    subject, start = np.arange(len(cohort)), np.full(len(cohort), -np.inf)
    known_from = start.copy()
    for path in (path for own in steps for path in own.values()):
        first = np.full(len(cohort), np.inf)
        first[path.subject[::-1]] = path.start[::-1]
        known_from = np.maximum(known_from, first)
        # A spell ends only where a value changes, which for a treatment is seldom.
        same_subject = np.diff(path.subject) == 0
        changes = 1 + np.flatnonzero(same_subject & np.diff(path.coefficients, axis=0).any(axis=1))
        subject, start = np.r_[subject, path.subject[changes]], np.r_[start, path.start[changes]]
    if len(subject) > len(cohort):
        subject, start = np.unique(np.c_[subject, start], axis=0).T
        subject = subject.astype(np.intp)
    parts = tuple(
        layout.spell_part(cohort, own, subject, start)
        for layout, own in zip(layouts, steps, strict=True)
    )
    offsets = np.column_stack([layout.terms.offset(cohort) for layout in layouts])
    return Covariates(np.bincount(subject), start, parts, offsets, stratum), known_from
