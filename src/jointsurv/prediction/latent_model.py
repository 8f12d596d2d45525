"""A fitted model of markers and hazards apart from its cohort: all that a forecast needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jointsurv.cohort.axis import TimeAxis
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.errors import DataError, OptionError, check_option, listing
from jointsurv.latent.classes import Classes
from jointsurv.latent.likelihood import Data, FollowUp
from jointsurv.latent.rows import Subjects
from jointsurv.latent.rules import Rule
from jointsurv.latent.structure import Structure
from jointsurv.longitudinal.hazards import HazardLayout, covariates_of
from jointsurv.longitudinal.measurements import Measurements, Specification
from jointsurv.longitudinal.paths import SeparatedDesign
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class LatentForm:
    """The frozen formulas of a model, and the engine's structure for them.

    Attributes
    ----------
    strata : tuple
        Their labels.
    end : float
        The last exit of the cohort that it was learnt from.
    """

    axis: TimeAxis
    markers: tuple[Specification, ...]
    layouts: tuple[HazardLayout, ...]
    causes: tuple[str, ...]
    strata: tuple
    structure: Structure
    end: float

    @property
    def start(self) -> float:
        """The time from which the hazards run."""
        assert self.structure.clock
        return self.structure.clock.start

    @property
    def designs(self) -> list[SeparatedDesign]:
        """Each modelled marker's design, apart as time times subject."""
        return [design for design in self.layouts[0].designs if design]

    def cause_place(self, cause: str | None) -> int:
        """A cause's place from zero. It may be left out if there is only one."""
        if cause is None and len(self.causes) > 1:
            raise OptionError(f"Say which cause with cause=: {listing(self.causes)}.")
        check_option("cause", cause or self.causes[0], self.causes)
        return self.causes.index(cause or self.causes[0])

    def stratum(self, cohort: Cohort, strata: Grouping | None) -> Array:
        """Each subject's place among the model's strata."""
        codes, labels = group_codes(cohort, strata, "strata")
        if unseen := [label for label in labels if label not in self.strata]:
            raise DataError(f"The model has no stratum {listing(unseen)}.")
        return np.array([self.strata.index(label) for label in labels])[codes]

    def subjects(
        self, cohort: Cohort, measurements: Sequence[Measurements], strata: Grouping | None
    ) -> tuple[Subjects, Array]:
        """What the engine reads of a cohort, and from when each subject's covariates are known."""
        pairs = zip(measurements, self.structure.markers, strict=True)
        markers = tuple(data.laid_out(marker, len(cohort)) for data, marker in pairs)
        covariates, known_from = covariates_of(cohort, self.layouts, self.stratum(cohort, strata))
        return Subjects(markers, covariates), known_from

    def data(self, cohort: Cohort, strata: Grouping | None) -> Data:
        """A cohort with its follow-up, as the likelihood takes it."""
        measurements = [marker.measure_any(cohort) for marker in self.markers]
        return with_follow_up(cohort, self.subjects(cohort, measurements, strata)[0])


def with_follow_up(cohort: Cohort, subjects: Subjects) -> Data:
    """The subjects with the cohort's weights and follow-up."""
    times = cohort.entry_time, cohort.event_after_time, cohort.exit_time
    return Data(subjects, cohort.weights / cohort.weights.mean(), FollowUp(*times, cohort.status))


@dataclass(frozen=True, eq=False)
class LatentModel(LatentForm):
    """A form with its estimates, on the engine's scale, and the rule that they settled under."""

    classes: Classes
    theta: Array
    covariance: Array
    rule: Rule
