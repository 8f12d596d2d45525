"""A clustered marker as the general engine takes it: on a family's basis, censored at limits."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from jointsurv.clustering.families import Family
from jointsurv.clustering.trajectories import Reader
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.design import Design
from jointsurv.cohort.formulas import Expression
from jointsurv.errors import FormulaError
from jointsurv.latent.markers import Marker
from jointsurv.longitudinal.distribution import Distribution
from jointsurv.longitudinal.measurements import Measurements, Specification
from jointsurv.longitudinal.paths import SeparatedDesign, separate
from jointsurv.longitudinal.response import Response
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class ClassMarker(Specification):
    """A marker whose design is a constant, the family's functions of time, and the covariates.

    Attributes
    ----------
    separated : SeparatedDesign or None
        The covariates apart as time times subject, unless one changes between visits.
    """

    reader: Reader
    family: Family
    separated: SeparatedDesign | None

    @classmethod
    def of(cls, response: Response, reader: Reader, family: Family, cohort: Cohort) -> Self:
        covariates, separated = reader.covariates.design, None
        with suppress(FormulaError):
            separated = separate(covariates, cohort)
        return cls(response, covariates, Design(()), reader, family, separated)

    def distributed(self, distribution: Distribution) -> Self:
        """The same marker under another law of its measurements."""
        return replace(self, response=replace(self.response, distribution=distribution))

    @property
    def model(self) -> Self:
        """Where a fitted marker keeps its `distribution`."""
        return self

    @property
    def expression(self) -> Expression:
        return self.response.expression

    def measured(self, cohort: Cohort) -> tuple[Array, Array]:
        """The visits at which the marker was measured, and its values."""
        return self.response.measured(cohort)

    @property
    def engine(self) -> Marker:
        """The engine's marker: τ, the standardised mean and covariates, and the family's `span`."""
        reader, terms, law, family = (
            self.reader,
            self.reader.covariates,
            self.distribution,
            self.family,
        )
        timed, effects = family.random.shape
        transform = reader.spread * block_diag(1, family.mean, np.diag(1 / terms.spread))
        transform[0, 0] = reader.centre
        transform[0, 1 + family.mean.shape[1] :] = -reader.spread * terms.centre / terms.spread
        random = np.pad(family.span, [(1, len(transform) - 1 - timed), (0, 0)])
        transform = np.hstack([transform, reader.spread * random])
        return Marker(law.family, law.df, transform, transform[:0], reader.spread, effects)

    def _of_time(self, times: Array) -> Array:
        if len(times) == 0:
            return np.empty((0, 1 + len(self.family.mean)))
        basis = self.family.basis((times - self.reader.start) / self.reader.span)
        return np.column_stack([np.ones(len(times)), basis])

    def measure_any(self, cohort: Cohort) -> Measurements:
        """The measurements, which may be none, with the whole design in `fixed`."""
        data = super().measure_any(cohort)
        return replace(data, fixed=np.hstack([self._of_time(data.time), data.fixed]))

    def log_jacobian(self, data: Measurements, weights: Array) -> float:
        """What takes the log-likelihood of the working values to that of the marker."""
        if (transform := self.distribution.transform) is None:
            return 0.0
        exact = data.beyond == 0
        return float(weights[data.subject[exact]] @ transform(data.observed[exact])[1])

    def _path(self) -> SeparatedDesign:
        if self.separated is None:
            raise FormulaError(
                f"{self.name!r} cannot be forecast, because a term of covariates= has no value "
                "between visits. Use only time and columns that are constant for each subject."
            )
        return self.separated

    def time_part(self, times: Array) -> Array:
        """Each column's function of time, a row for each time."""
        return np.hstack([self._of_time(times), self._path().time_part(times)])

    def subject_part(self, cohort: Cohort) -> Array:
        """Each column's function of the subject, a row for each subject."""
        ones = np.ones((len(cohort), 1 + len(self.family.mean)))
        return np.hstack([ones, self._path().subject_part(cohort)])
