"""The parametric bootstrap's cohorts: draws from a fitted two-stage model."""

from typing import cast

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import OptionError
from jointsurv.longitudinal.paths import Marker, Modelled, Path
from jointsurv.numerics import Array
from jointsurv.survival.follow_up import other_exits, visits_until
from jointsurv.survival.influence import Solved
from jointsurv.survival.sampling import blocks, sample_event_times


class FittedWorld:
    """The same subjects, with new random effects, measurement errors and event times.

    Subjects keep their covariates, entry and visit times, and whatever ended their follow-up
    other than the event. One who had the event gets such an end from those who outlasted them,
    and further visits like theirs. Markers are drawn independently.
    """

    def __init__(self, solved: Solved) -> None:
        data, sets = solved.data, solved.at.equations.sets
        self.fits = [cast(Modelled, marker) for marker in data.markers if hasattr(marker, "draw")]
        if len(self.fits) < len(data.markers):
            raise OptionError(
                "The parametric bootstrap needs a mixed model for every marker. Drop "
                "parametric=True to resample subjects."
            )
        if data.cluster is not None:
            raise OptionError(
                "The parametric bootstrap draws subjects independently, so it cannot allow for "
                "cluster=. Drop parametric=True to resample whole clusters."
            )
        self.features = [
            (c.marker, c.feature) for c in data.covariates if c.feature and c.marker is not None
        ]
        self.offset = (np.zeros(len(data.cohort)) if data.offset is None else data.offset)[
            data.at_risk
        ]
        self.cohort = data.cohort.select(data.cohort.ids[data.at_risk])
        self.entry, self.event = data.entry[data.at_risk], data.event[data.at_risk]
        self.parts, self.stratum = data.subject_parts[data.at_risk], data.stratum[data.at_risk]
        self.group = np.zeros(len(self.cohort), dtype=np.intp)
        if solved.censoring is not None:
            self.group = solved.censoring.group[data.at_risk]
        self.time, self.set_stratum = sets.time, sets.stratum
        self.coefficients, self.log_baseline = solved.at.coefficients, solved.at.log_baseline
        # The hazard is fitted only from the last event before the window to the last within it.
        earlier = self.cohort.exit_time[self.event & (self.cohort.exit_time < sets.time.min())]
        self.begin = earlier.max(initial=self.entry.min())

    @property
    def markers(self) -> list[Marker]:
        """The markers, set to refit themselves on the column that `draw` names after them."""
        return [fit.with_response(fit.name) for fit in self.fits]

    def draw(self, rng: np.random.Generator) -> Cohort:
        cohort, roles = self.cohort, self.cohort.roles
        truths = [fit.draw(cohort, rng) for fit in self.fits]
        event_time = self._event_times([path for path, _ in truths], rng)
        other_exit, other_status = other_exits(cohort, self.entry, self.event, self.group, rng)
        exit = np.minimum(event_time, other_exit)
        status = np.where(event_time <= other_exit, cohort.status[self.event][0], other_status)
        subjects = cohort.subjects.drop(columns=[fit.name for fit in self.fits], errors="ignore")
        subjects = subjects.assign(**{str(roles.exit): exit, str(roles.event): status})
        visits = None
        if self.fits:
            subject, time, like = visits_until(cohort, exit, rng)
            visits = pd.DataFrame({roles.id: cohort.ids[subject], roles.time: time})
            for fit, (path, error) in zip(self.fits, truths, strict=True):
                taken = np.isin(like, fit.measured(cohort)[0])
                true = path.at(subject, time)
                values = (
                    error(subject, true, rng)
                    if callable(error)
                    else rng.normal(true, error[subject])
                )
                visits[fit.name] = np.where(taken, values, np.nan)
        causes = {
            name: code for code, name in enumerate(cohort.causes, 1) if (status == code).any()
        }
        columns = {**vars(roles), "time": roles.time if self.fits else None, "event_after": None}
        drawn = Cohort(visits, subjects, **columns, causes=causes or None, unit=cohort.unit)
        return drawn.with_weights(cohort.weights)

    def _event_times(self, truths: list[Path], rng: np.random.Generator) -> Array:
        paths = [feature.of_model(truths[marker]) for marker, feature in self.features]
        scaled = [path.coefficients * self.parts[:, [m]] for m, path in enumerate(paths)]
        features = np.hstack([*scaled, self.parts[:, len(paths) :], self.offset[:, None]])
        times = np.full(len(self.cohort), np.inf)
        for stratum in np.unique(self.set_stratum):
            own = self.set_stratum == stratum
            coefficients = self.coefficients[own].T
            slopes = [
                path.basis(self.time[own]).T * coefficients[m] for m, path in enumerate(paths)
            ]
            loading = np.vstack([*slopes, coefficients[len(paths) :], np.ones(own.sum())])
            members, edges = (
                np.flatnonzero(self.stratum == stratum),
                np.append(self.begin, self.time[own]),
            )
            for block in blocks(len(members), len(edges)):
                rows = members[block]
                increments = np.exp(
                    np.minimum(features[rows] @ loading + self.log_baseline[own], 5)
                )
                times[rows] = sample_event_times(edges, increments, rng, self.entry[rows])
        return times
