"""Synthetic cohorts from a joint model, whose event is found only at visits."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import OptionError
from jointsurv.numerics import Array
from jointsurv.simulate.design import Design, People
from jointsurv.simulate.joint import JointDesign, joint_design
from jointsurv.simulate.scenarios import irregular_visits


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalDesign(JointDesign):
    """A `JointDesign` whose event is found at the next visit, where the marker is measured too.

    Follow-up ends at the last visit, so `visits` says who drops out and there is no `censoring`.
    A competing event before then is timed exactly, and is known to have come first. The subject
    table has the interval's start in `event_after`, and the time that it hides in `onset`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.censoring or not callable(self.visits):
            raise OptionError(
                "Follow-up ends at the last visit here. In place of censoring=, give visits= a "
                "function whose times are infinite once a subject has dropped out."
            )

    def _observe(self, people: People, rng: np.random.Generator) -> Cohort:
        assert callable(self.visits)
        times = np.asarray(self.visits(people, rng), dtype=float)
        times = np.where(times <= self.end, times, np.inf)
        last = np.where(times < np.inf, times, people.entry).max(axis=1, keepdims=True)
        event = np.where(people.exit <= last, people.event, 0)
        found = np.where(times >= people.exit, times, np.inf).min(axis=1, keepdims=True)
        free = np.where(times < people.exit, times, people.entry).max(axis=1, keepdims=True)
        exit = np.select([event == 0, event == 1], [last, found], people.exit)
        hidden = {"event_after": free, "onset": people.exit}
        hidden = {name: np.where(event == 1, own, np.nan) for name, own in hidden.items()}
        # Design measures strictly before the exit, so a visit at the exit needs it a hair later.
        seen = People(
            {**vars(people), **hidden, "event": event, "exit": np.nextafter(exit, np.inf)}
        )
        drawn, observed = np.minimum(times, 2 * self.end), (*self.observed, *hidden)
        return Design._observe(replace(self, visits=lambda *_: drawn, observed=observed), seen, rng)


def interval_design(*, gap: float = 2.0, **changes: Any) -> IntervalDesign:
    """`joint_design`, with the event found only at visits.

    Visits come at entry and then `gap` years apart on average, the last at seven years. Everyone
    comes back once, and thereafter drops out after an exponential time with a mean of twelve years.

    Parameters
    ----------
    gap : float
    **changes
        Passed to `joint_design`, such as `n`, `late_entry` and `competing_effect`.
    """
    exact = joint_design(**changes)
    schedule = irregular_visits(gap, most=int(2 * exact.end / gap) + 8)

    def visits(people: People, rng: np.random.Generator) -> Array:
        times = np.minimum(schedule(people, rng), exact.end)
        leaves = times[:, [1]] + rng.exponential(12, (len(people), 1))
        return np.where((np.diff(times, prepend=-1) > 0) & (times <= leaves), times, np.inf)

    settings = {each.name: getattr(exact, each.name) for each in fields(exact)}
    settings |= {"visits": changes.get("visits", visits), "censoring": changes.get("censoring")}
    return IntervalDesign(**settings)
