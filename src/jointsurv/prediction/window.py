"""The one rule for who counts as what in (landmark, horizon], and their censoring weights."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.cohort.times import read_time
from jointsurv.errors import HorizonError, NoEventsError, OptionError, listing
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
    label : float
        The landmark as it was given.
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
        cohort.require_exact_times("accuracy")
        status = cohort.cause_status(cause)
        self.cause = list(cohort.causes)[status - 1]
        asked = np.array([read_time("landmark", landmark), read_time("horizon", horizon)])
        self.label, self.censoring = float(asked[0]), censoring
        self.landmark, self.horizon = landmark, horizon = cohort.snap(asked).tolist()
        self.span = span = f"({self.landmark:g}, {self.horizon:g}]"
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

        codes, labels = group_codes(cohort, censoring, "censoring", at_risk)
        present, self.group = np.unique(codes[at_risk], return_inverse=True)
        labels = [labels[code] for code in present]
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

    def among(self, ids: pd.Index) -> "Window":
        """The window of those subjects only, who have a risk; the rest are counted."""
        if len(ids) == len(self.cohort):
            return self
        fewer = Window(
            self.cohort.select(ids), self.label, self.horizon, self.cause, self.censoring
        )
        fewer.counts["left out, with no risk"] = len(self.cohort) - len(ids)
        return fewer

    @property
    def facts(self) -> dict[str, Any]:
        """The counts, and the size of the censoring weights."""
        return self.counts | {
            "largest censoring weight": float((self.weight / self.cohort.weights).max()),
            "effective sample size": self.weight.sum() ** 2 / (self.weight**2).sum(),
        }

    def influence(self, slopes: Array) -> Array:
        """From derivatives in the log of `weight` to those in each subject's sampling weight."""
        of_weights = np.zeros((*self.weights.values.shape, slopes.shape[1]))
        np.add.at(of_weights, (self.group, self.position), slopes)
        indirect = self.weights.pullback(self.weights.timeline.times, of_weights)
        return slopes / self.cohort.weights[:, None] + indirect


def windows_of(
    cohort: Cohort, landmark: Any, horizon: Any, width: Any, cause: str | None, censoring: Any
) -> list[Window]:
    """A window for each landmark, which ends at its `horizon` or is `width` long."""
    if (horizon is None) == (width is None):
        raise OptionError(
            "Give either horizon=, the time at which the window ends, or window=, its length."
        )
    landmarks = one_or_more("landmark", landmark)
    if len(set(landmarks)) < len(landmarks):
        raise OptionError(f"landmark={landmarks.tolist()} names a time twice.")
    name, given = ("horizon", horizon) if width is None else ("window", width)
    ends = one_or_more(name, given)
    if len(ends) not in (1, len(landmarks)):
        raise OptionError(f"{name}= takes one number, or one for each of the landmarks.")
    if width is not None and (ends <= 0).any():
        raise OptionError(f"window={width!r} is a length of time, and must be positive.")
    ends = ends + landmarks * (width is not None)
    return [Window(cohort, s, t, cause, censoring) for s, t in zip(landmarks, ends, strict=True)]


def one_or_more(name: str, given: Any) -> Array:
    """The option `name`, which is a time or a list of times, as an array."""
    times = [
        read_time(name, each) for each in (given if pd.api.types.is_list_like(given) else [given])
    ]
    if not times:
        raise OptionError(f"{name}= is empty.")
    return np.array(times)
