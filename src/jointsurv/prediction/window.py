"""The one rule for who counts as what in (landmark, horizon], and their censoring weights."""

import numpy as np

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.cohort.times import read_time
from jointsurv.errors import HorizonError, NoEventsError, listing
from jointsurv.numerics import Array
from jointsurv.survival.censoring import CensoringWeights
from jointsurv.survival.counts import Timeline


class Window:
    """The subjects who have entered by the landmark and leave after it.

    An event at the landmark is before the window, and one at the horizon is inside it. Someone
    censored at the horizon is known to have had no event.

    Attributes
    ----------
    cohort : Cohort
        Those subjects.
    case : ndarray
        Whether each has the event of `cause` in the window.
    weight : ndarray
        Each one's sampling weight times their censoring weight; zero if censored in the window.
    """

    def __init__(
        self,
        cohort: Cohort,
        landmark: float,
        horizon: float,
        cause: str | None,
        censoring: Grouping | None,
    ) -> None:
        require_cohort(cohort)
        status = cohort.cause_status(cause)
        self.cause = list(cohort.causes)[status - 1]
        asked = np.array([read_time("landmark", landmark), read_time("horizon", horizon)])
        self.landmark, self.horizon = landmark, horizon = cohort.snap(asked).tolist()
        span = f"({self.landmark:g}, {self.horizon:g}]"
        if self.horizon <= self.landmark:
            raise HorizonError(
                f"The window {span} is empty. The horizon is a time on the cohort's axis, and is "
                "not counted from the landmark."
            )
        at_risk = (cohort.entry_time <= landmark) & (cohort.exit_time > landmark)
        if not at_risk.any():
            raise HorizonError(f"Nobody is at risk at the landmark, {self.landmark:g}.")
        self.cohort = own = cohort.select(cohort.ids[at_risk])
        failed = (own.status > 0) & (own.exit_time <= horizon)
        known = failed | (own.exit_time >= horizon)
        self.case = failed & (own.status == status)
        self.counts = {
            "at risk at the landmark": len(own),
            "cases": int(self.case.sum()),
            "competing events": int((failed & ~self.case).sum()),
            "event-free at the horizon": int((known & ~failed).sum()),
            "censored": int((~known).sum()),
        }
        if len(cohort.causes) == 1:
            del self.counts["competing events"]

        self.group, labels = group_codes(own, censoring, "censoring")
        end = np.minimum(own.exit_time, horizon)
        line = Timeline(np.full(len(own), self.landmark), end, self.group, len(labels))
        self.weights = CensoringWeights(
            line, np.ones(len(own), bool), self.group, own.weights, failed
        )
        self.position = line.hi - 1
        self.weight = own.weights * known * self.weights.values[self.group, self.position]
        # The known stand in for everyone exactly, unless the last of a group were censored.
        short = np.bincount(self.group, self.weight) < (1 - 1e-9) * self.weights.size
        if short.any():
            lost = listing(label for label, gone in zip(labels, short, strict=True) if gone)
            last = min(end[self.group == code].max() for code in np.flatnonzero(short))
            raise HorizonError(
                f"Nobody{'' if censoring is None else f' in the group {lost}'} is followed to the "
                f"horizon, {self.horizon:g}: the censoring curve reaches zero at {last:.6g}. "
                "Choose a horizon before that."
            )
        if not self.case.any():
            raise NoEventsError(f"Nobody has the event {self.cause!r} in {span}.")
        if self.case[known].all():
            raise HorizonError(f"Everyone has the event in {span}, so there is no control.")

    def influence(self, slopes: Array) -> Array:
        """From derivatives in the log of `weight` to those in each subject's sampling weight."""
        of_weights = np.zeros((*self.weights.values.shape, slopes.shape[1]))
        np.add.at(of_weights, (self.group, self.position), slopes)
        indirect = self.weights.pullback(self.weights.timeline.times, of_weights)
        return slopes / self.cohort.weights[:, None] + indirect
