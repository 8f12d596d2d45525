"""A fitted landmark model apart from its data, and its forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.axis import TimeAxis
from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import FitError, HorizonError, listing
from jointsurv.longitudinal.paths import Marker
from jointsurv.prediction.stacking import LandmarkDesign
from jointsurv.survival.cox import CoxFit
from jointsurv.survival.cox_forecast import CoxModel
from jointsurv.survival.request import Request


@dataclass(frozen=True, eq=False)
class LandmarkModel:
    """What a forecast needs of a landmark model. It holds no subject's data.

    Attributes
    ----------
    hazard : CoxModel
        Of the stacked data, with every cause.
    failure : str or None
        Why there is no forecast, if the hazard of another cause could not be fitted.
    """

    design: LandmarkDesign
    axis: TimeAxis
    hazard: CoxModel
    failure: str | None = None

    @classmethod
    def of(cls, design: LandmarkDesign, axis: TimeAxis, fit: CoxFit) -> "LandmarkModel":
        """From the Cox fit of one cause to the stacked data."""
        try:
            with design.naming_errors():
                return cls(design, axis, fit.with_all_causes().model)
        except FitError as error:
            return cls(design, axis, fit.model, str(error))

    def forecast(
        self,
        cohort: Cohort,
        markers: Sequence[Marker],
        landmark: Any,
        times: Any,
        level: float | None,
        cause: int | None = None,
    ) -> pd.DataFrame:
        """Survival, or the cumulative incidence of a `cause`."""
        if self.failure:
            raise FitError(self.failure)
        name = "survival" if cause is None else "incidence"
        design = self.design
        first, last = design.landmarks[[0, -1]]
        landmark = first if landmark is None and first == last else landmark
        span = {"start": first, "end": min(design.terms.end, last + design.window)}
        request = Request.on(self.axis, cohort, landmark, times, **span)
        cohort, landmarks = request.cohort, request.landmarks
        uncovered = ~design.covers(landmarks, self.axis.tolerance)
        beyond = request.times > landmarks[:, None] + design.window + self.axis.tolerance
        self._require_answer(request, uncovered, beyond, np.isscalar(landmark))
        known = design.values(cohort, markers, np.arange(len(cohort)), landmarks)
        unmeasured = np.isnan(known).sum(axis=1) > 0
        blank = (uncovered | unmeasured)[:, None] | beyond | request.early
        columns = [name] if level is None else [name, "lower", "upper"]
        values = np.full((len(columns), *blank.shape), np.nan)
        if len(own := np.flatnonzero(~blank.all(axis=1))):
            rows = Cohort(
                subjects=design.table(known, landmarks, design.terms.offset(cohort)).iloc[own]
            )
            when = pd.Series(landmarks[own], rows.ids), request.times
            strata = "place" if design.stratified else None
            table = self.hazard.forecast(rows, (), strata, *when, level, cause)
            values[:, own] = table[columns].to_numpy().T.reshape(len(columns), len(own), -1)
        notes = {"no model for this landmark": uncovered, "time is beyond the window": beyond}
        return request.table(name, np.where(blank, np.nan, values), unmeasured, notes=notes)

    def _require_answer(self, request: Request, uncovered: Any, beyond: Any, shared: bool) -> None:
        """Refuse what one landmark given for all cannot answer, and a request with no answer."""
        design = self.design
        if uncovered.all():
            between = "" if design.stratified else ", or a time between two whose windows meet"
            raise HorizonError(
                f"The model cannot forecast from {request.landmarks[0]:g}. Give landmark= one of "
                f"{listing(design.landmarks.tolist())}{between}; or refit it with other landmarks."
            )
        if beyond.any() if shared else beyond[~uncovered].all():
            latest = request.landmarks[~uncovered].max()
            raise HorizonError(
                f"The model forecasts {design.window:g} ahead, from {latest:g} to "
                f"{latest + design.window:g}, and not to {request.times[-1]:g}. Ask for earlier "
                "times, or refit it with a longer window=."
            )
