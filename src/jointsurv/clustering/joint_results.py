"""The result of `cluster` with `hazard=`: joint latent classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.clustering import class_survival
from jointsurv.clustering.class_survival import ClassHazards
from jointsurv.clustering.latent_results import LatentClassClustering
from jointsurv.clustering.reporting import ratio_table
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import read_time, read_times
from jointsurv.errors import (
    HorizonError,
    OptionError,
    check_count,
    checks_keywords,
    listing,
)
from jointsurv.prediction.dynamic import DynamicForecasts
from jointsurv.prediction.latent_forecast import Forecaster
from jointsurv.report.summary import Summary
from jointsurv.survival.request import Request

FEW_EVENTS = 5  # that a class is expected to hold, below which its own hazard is hardly known


@dataclass(frozen=True, eq=False, repr=False)
class JointClustering(LatentClassClustering, DynamicForecasts):
    r"""Joint latent classes: given their class, a subject's markers and event are independent.

    `probabilities` and `labels` use all that is known of a subject, their outcome included. They
    describe the cohort, and must not be covariates of a model for that outcome. `classify`,
    `probabilities_by_visit` and the forecasts use only what is known at a landmark s:

    .. math:: P(g \mid y, T > s) \propto \pi_g\, f_g(\text{visits up to } s)\, S_g(s).
    """

    @property
    def _strata(self) -> None:
        return None

    def _forecaster(
        self, cohort: Cohort | None, landmark: Any, times: Any, *options: Any, ahead: bool = True
    ) -> Forecaster:
        model, given = self.model, self.cohort if cohort is None else cohort
        span: dict[str, Any] = {"start": model.start, "end": model.end, "ahead": ahead}
        request, (level, seed) = Request.on(model.axis, given, landmark, times, **span), options
        return Forecaster(model, request, None, level, seed, model.class_design(request.cohort))

    @property
    def _modelled(self) -> set[str]:
        hazards = {name for layout in self.model.layouts for name in layout.terms.variables}
        roles = self.cohort.roles
        return super()._modelled | hazards | {str(roles.entry), str(roles.exit), str(roles.event)}

    @property
    def hazard(self) -> ClassHazards:
        """The logarithms of `hazard_ratios`, with `tidy`, `wald` and `contrast`."""
        return class_survival.log_hazard_ratios(self.model, self.cohort, 1)

    @checks_keywords
    def hazard_ratios(self, level: float = 0.95, *, reference: int = 1) -> pd.DataFrame:
        """The hazard of each cluster against `reference`, and the effect of each term of `hazard=`.

        A term's effect is that within a class. Unless the classes' hazards are proportional, a
        cluster's row is the ratio of cumulative hazards from the earliest entry to the median time
        of the events, at the mean of the terms. Classes and hazards are estimated together, so the
        intervals allow for doubt about who is in which class.

        Returns
        -------
        DataFrame
            By term, and by cause if there are several: `ratio`, `ratio_lower`, `ratio_upper`,
            `z` and `p`.
        """
        check_count("reference", reference, 1, self.k)
        ratios = class_survival.log_hazard_ratios(self.model, self.cohort, reference)
        return ratios.tidy(level, exponentiate=True)

    @checks_keywords
    def survival(
        self, times: Any = None, *, start: float | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        r"""Each cluster's probability of no event, averaged over its members' covariates.

        .. math:: S_g(t) = \sum_i p_{ig} S_g(t \mid a_i) \big/ \sum_i p_{ig}

        Parameters
        ----------
        times : array_like, optional
            By default 51 times from `start` to the last exit.
        start : float, optional
            The time at which all are event-free. By default the earliest entry.
        level : float
            Of the pointwise intervals, which are symmetric in the log odds and take the members'
            covariates as given. Beyond 400 distinct patterns of these, a systematic sample is used.

        Returns
        -------
        DataFrame
            By cluster and time: `survival`, `se`, `lower` and `upper`.
        """
        return self._by_class("survival", times, start, None, level)

    @checks_keywords
    def incidence(
        self,
        times: Any = None,
        *,
        cause: str | None = None,
        start: float | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each cluster's cumulative `incidence` of one cause. The rest is as in `survival`."""
        return self._by_class("incidence", times, start, self.model.cause_place(cause), level)

    def _by_class(
        self, name: str, times: Any, start: float | None, cause: int | None, level: float
    ) -> pd.DataFrame:
        model, cohort = self.model, self.cohort
        start = float(cohort.entry_time.min()) if start is None else read_time("start", start)
        times = (
            np.linspace(start, max(model.end, start), 51) if times is None else read_times(times)
        )
        if start < model.start:
            raise HorizonError(
                f"start={start:g} precedes the model's hazards, from {model.start:g}."
            )
        if (times < start).any():
            raise HorizonError(f"The times {listing(times[times < start])} precede {start:g}.")
        shares = self._memberships * self._weights
        columns = class_survival.class_curves(model, cohort, shares, start, times, cause, level)
        index = pd.MultiIndex.from_product(
            [self._clusters, pd.Index(times, name=cohort.roles.time)]
        )
        table = pd.DataFrame({key: values.ravel() for key, values in columns.items()}, index)
        return table.rename(columns={"estimate": name})

    @checks_keywords
    def plot_survival(self, *, cause: str | None = None, ax: Any = None, **options: Any) -> Any:
        """Draw each cluster's `survival`, or its `incidence` of a cause, and return the axes."""
        from jointsurv.clustering import plots

        table = self.incidence(cause=cause, **options) if cause else self.survival(**options)
        title = f"risk of {cause}" if cause else "probability of no event"
        return plots.curves_by_cluster(table, (self.cohort.axis.label, title), ax=ax)

    @checks_keywords
    def probabilities_by_visit(
        self, cohort: Cohort | None = None, *, window: float | None = None, cause: str | None = None
    ) -> pd.DataFrame:
        """The class probabilities after each visit, given the visits and no event so far.

        With `window`, a column `risk` has the probability of `cause` within that time of the visit.
        """
        if window is None:
            return super().probabilities_by_visit(cohort)
        if not (window := read_time("window", window)) > 0:
            raise OptionError(f"window={window:g} must be positive.")
        model, place = self.model, self.model.cause_place(cause)

        def with_risk(seen: Cohort, landmarks: pd.Series) -> pd.DataFrame:
            table = self._at_visit(seen, landmarks)
            since = np.maximum(landmarks.to_numpy(), model.start)
            risks = class_survival.window_risks(model, seen, since, window, place)
            return table.assign(risk=(table[list(self._clusters)] * risks.T).sum(axis=1))

        return self._by_visit(cohort, with_risk)

    def _at_visit(self, cohort: Cohort, landmarks: pd.Series) -> pd.DataFrame:
        # A visit before the hazards start is placed at that start, without the visits between.
        seen = cohort.seen_by(landmarks.to_numpy()[cohort.visit_subject])
        return self.classify(seen, landmark=landmarks.clip(lower=self.model.start))

    def summary(self) -> Summary:
        """The classes, their hazards, the evidence on k, and anything amiss."""
        summary, tables = super().summary(), {}
        if len(ratios := self.hazard_ratios()):
            tables["Hazard ratios"] = ratio_table(ratios, "hazard ratio", "HR")
        facts = {**summary.facts, "baseline": self._option("baseline")}
        title = summary.title.replace("Clusters", "Joint latent classes", 1)
        return replace(summary, title=title, facts=facts, tables={**summary.tables, **tables})

    def _notes(self) -> tuple[str, ...]:
        notes, cohort = list(super()._notes()), self.cohort
        if self.k == 1:
            return tuple(notes)
        if self._option("class_hazard") != "proportional":
            times = ", ".join(f"{time:.4g}" for time in class_survival.median_event_times(cohort))
            notes.append(
                "Each cluster has its own baseline, so its hazard ratio is that of the cumulative "
                f"hazards by the median time of the events, {times}."
            )
        for status, cause in enumerate(cohort.causes, start=1):
            few = self._clusters[self._memberships @ (cohort.status == status) < FEW_EVENTS]
            if len(few):
                notes.append(
                    f"Under {FEW_EVENTS} events ({cause}) fall to cluster {listing(few)}, so its "
                    "hazard is hardly known, and Wald intervals for it are unreliable."
                )
        notes.append("The labels use each subject's outcome. classify() gives labels that do not.")
        return tuple(notes)
