"""The forecasting methods of every fit whose model is a `LatentModel`."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping, for_new_subjects
from jointsurv.errors import check_option, checks_keywords
from jointsurv.prediction.latent_forecast import Forecaster
from jointsurv.prediction.latent_model import LatentModel
from jointsurv.prediction.patient import plot_forecast
from jointsurv.survival.request import Request


class DynamicForecasts(ABC):
    """Forecasts that are updated by each of a subject's visits."""

    model: LatentModel
    cohort: Cohort

    @property
    @abstractmethod
    def _strata(self) -> Grouping | None:
        """The grouping that gave the strata."""

    def _forecaster(
        self, cohort: Cohort | None, landmark: Any, times: Any, *options: Any, ahead: bool = True
    ) -> Forecaster:
        model, clock = self.model, self.model.structure.clock
        steps = clock.edges if clock and clock.discrete else np.empty(0)
        span: dict[str, Any] = {"start": model.start, "end": model.end, "steps": steps}
        given = self.cohort if cohort is None else cohort
        request = Request.on(model.axis, given, landmark, times, ahead=ahead, **span)
        return Forecaster(model, request, for_new_subjects(self._strata, request.cohort), *options)

    @checks_keywords
    def predict_survival(
        self,
        cohort: Cohort | None = None,
        *,
        landmark: Any = None,
        times: Any,
        level: float | None = 0.95,
        seed: int = 0,
    ) -> pd.DataFrame:
        r"""The probability of no event by each time, for subjects with none by the landmark.

        .. math:: \pi(t \mid s) = \int \frac{S(t \mid b)}{S(s \mid b)}\,
                  f(b \mid T > s,\ \text{visits up to } s)\, db

        Parameters
        ----------
        cohort : Cohort, optional
            The subjects, who may be new and need no exit or event. By default those of the fit.
            Only their covariates and their visits at or before the landmark are used, with
            whichever markers they have. A `last_value` stays where it was at the landmark.
        landmark : float or Series by id, optional
            By default each subject's last visit.
        times : array_like
            On the cohort's time axis, none before the landmark.
        level : float or None
            Of the interval for the subject's own S(t|b)/S(s|b), which allows for what is unknown
            of both their random effects and the parameters. None omits it, and is much quicker.
        seed : int
            Of the draws behind the interval. The estimate itself uses none.

        Returns
        -------
        DataFrame
            The id, the time, `survival`, `lower`, `upper` and the `landmark`. `extrapolated` marks
            times beyond the fit's follow-up. `note` says what was not yet measured, when later
            visits were ignored, and who is known to have had an event by the landmark, and so is
            forecast as if they had not.
        """
        return self._forecaster(cohort, landmark, times, level, seed).event_table("survival", None)

    @checks_keywords
    def predict_incidence(
        self,
        cohort: Cohort | None = None,
        *,
        landmark: Any = None,
        times: Any,
        cause: str | None = None,
        level: float | None = 0.95,
        seed: int = 0,
    ) -> pd.DataFrame:
        r"""The probability of one cause in (landmark, t], in a column `incidence`.

        It is the mean of :math:`\int_s^t \lambda_k(u \mid b) S(u \mid b)\,du / S(s \mid b)`. The
        incidences of all causes sum with survival to one. `cause` is required when there are
        several; the rest is as in `predict_survival`.
        """
        place = self.model.cause_place(cause)
        return self._forecaster(cohort, landmark, times, level, seed).event_table(
            "incidence", place
        )

    @checks_keywords
    def predict_marker(
        self,
        cohort: Cohort | None = None,
        *,
        landmark: Any = None,
        times: Any,
        marker: str | None = None,
        level: float | None = 0.95,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The mean true marker, in a column `predicted`, given the visits and survival so far.

        It is on the marker's own scale: a probability for a binary one, and a mean for a count or
        a score. `marker` names one of several; without it all are given, and a last column says
        which is which. Times may precede the landmark. The interval is for the true path, and
        leaves out the error of a future measurement. The rest is as in `predict_survival`.
        """
        names = [each.name for each in self.model.markers]
        check_option("marker", marker or names[0], names)
        forecaster = self._forecaster(cohort, landmark, times, level, seed, ahead=False)
        if marker or len(names) == 1:
            return forecaster.marker_table(names.index(marker or names[0]))
        tables = (forecaster.marker_table(m).assign(marker=name) for m, name in enumerate(names))
        return pd.concat(tables, ignore_index=True)

    def plot_forecast(self, patient: Any, **options: Any) -> Any:
        """Draw one patient's history and forecast, a row for each of `landmarks=`.

        `patient` is an id of the fitted cohort, or a cohort of one. The other options are
        `until`, the last time shown, `cause`, and `marker`, the name of one marker or a list.
        `landmarks="visits"` gives a row for every visit. A response such as `log(bili)` is drawn
        in the units of `bili`, unless `scale="model"`. `labels` has your words for markers, causes
        and "survival", and `xlabel` for time. `ax` takes an axes for each panel.
        """
        own = patient if isinstance(patient, Cohort) else self.cohort.select([patient])
        own = self.model.axis.adopt(own)
        return plot_forecast(self, own, start=self.model.start, end=self.model.end, **options)
