"""What the Kaplan–Meier and Aalen–Johansen estimates share."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.groups import Grouping, group_codes, group_labels, group_name
from jointsurv.cohort.times import read_time, read_times, snap
from jointsurv.errors import HorizonError, listing
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import Summarised
from jointsurv.numerics import Array
from jointsurv.report.labels import Labels
from jointsurv.survival.counts import Timeline
from jointsurv.survival.drawn import Drawn


@dataclass(frozen=True, eq=False)
class Followed:
    """The follow-up of a cohort's subjects in groups, from a starting time."""

    cohort: Cohort
    entry: Array
    group: Array  # -1 for those who left by the start
    labels: list[Any]

    @classmethod
    def of(cls, cohort: Cohort, by: Grouping | None, start: float | None, what: str) -> "Followed":
        """Check the arguments of the curve called `what`."""
        require_cohort(cohort)
        cohort.require_follow_up()
        cohort.require_exact_times(what)
        group, labels = group_codes(cohort, by, "by")
        if start is None:
            return cls(cohort, cohort.entry_time, group, labels)
        start = float(cohort.snap(read_time("start", start)))
        group = np.where(cohort.exit_time > start, group, -1)
        if len(empty := np.setdiff1d(np.arange(len(labels)), group)):
            among = "" if by is None else f" in the group {listing(labels[k] for k in empty)}"
            raise HorizonError(f"Nobody{among} is followed after start={start:g}.")
        return cls(cohort, np.maximum(cohort.entry_time, start), group, labels)

    @property
    def weighted(self) -> bool:
        return bool((self.cohort.weights != 1).any())

    def each(self) -> dict[Any, tuple[Timeline, Array, Array]]:
        """For each group, its own timeline with its subjects' weights and statuses."""
        cohort, groups = self.cohort, {}
        for code, label in enumerate(self.labels):
            own = np.flatnonzero(self.group == code)
            line = Timeline(self.entry[own], cohort.exit_time[own], 0 * own, 1)
            groups[label] = line, cohort.weights[own], cohort.status[own]
        return groups


@dataclass(frozen=True, eq=False, repr=False)
class Curves(Summarised):
    """Step functions of time, by group.

    Attributes
    ----------
    starts : dict
        For each group, the earliest entry. Its curve is for those who are event-free then.
    """

    call: Call
    followed: Followed
    starts: dict[Any, float]

    @property
    def by(self) -> str | None:
        """What the groups are called, if there are any."""
        by = self.call.options["by"]
        return None if by is None else group_name(by)

    @property
    def cohort(self) -> Cohort:
        """The cohort that was fitted."""
        return self.followed.cohort

    def refit(self, cohort: Cohort, **changes: Any) -> Self:
        """The same curves for another cohort; options may be changed."""
        return self.call.on(cohort, **changes)

    def _steps_at(
        self, exits: Array, steps: Array, first: Any, times: Array, *, closed: bool
    ) -> Array:
        """The rows of `steps` in force at `times`: unknown past the last exit, unless `closed`."""
        when = snap(times, exits, self.cohort.tolerance)
        place = np.searchsorted(exits, when, "right")
        values = np.where(place[:, None] > 0, steps[place - 1], first)
        values[(when > exits[-1]) & (not closed)] = np.nan
        return values

    def _drawn(self, tables: dict[Any, pd.DataFrame], labels: Labels) -> list[Drawn]:
        """Groups' `estimate` and limits by time, with the counts that a figure adds to them."""
        cohort, followed, drawn = self.cohort, self.followed, []
        names = group_labels(list(tables), self.by or "", labels)
        for code, (group, table) in enumerate(tables.items()):
            own = followed.group == code
            entry, exit = np.sort(followed.entry[own]), np.sort(cohort.exit_time[own])
            censored = np.isin(table.index, cohort.exit_time[own & (cohort.status == 0)])
            drawn.append(Drawn(names[code], self.starts[group], table, censored, entry, exit))
        return drawn

    def _figure(self, panels: dict[str, list[Drawn]], labels: Labels, **options: Any) -> Any:
        from jointsurv.survival.curve_plots import curves_plot

        cohort, times = self.cohort, options.pop("times")
        legend = None if self.by is None else ", ".join(map(labels, self.by.split(", ")))
        labels.check([*cohort.subjects, *cohort.visits, *cohort.causes])
        ticks = None if times is None else cohort.snap(read_times(times))
        return curves_plot(panels, legend=legend, unit=cohort.unit, ticks=ticks, **options)

    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"time": self.cohort.unit} if self.cohort.unit else {}
        if any(self.starts.values()):
            starts = dict.fromkeys(f"{start:.4g}" for start in self.starts.values())
            facts["among those event-free at"] = ", ".join(starts)
        return facts

    def _notes(self) -> list[str]:
        """Where delayed entry leaves a risk set empty, which a curve cannot show."""
        notes = []
        for label, (line, _, _) in self.followed.each().items():
            if len(empty := np.flatnonzero(line.at_risk()[0, 1:] == 0)):
                among = "" if self.by is None else f" in the group {label!r}"
                resumes = line.times[empty[-1] + 1]
                notes.append(
                    f"Nobody{among} is at risk from {line.times[empty[-1]]:.6g} to {resumes:.6g}, "
                    "so the curve rests on too few early entrants. Choose a later time with "
                    "start=, for the curve among those who are event-free then."
                )
        return notes


def log_log_limits(survival: Array, se_of_log: Array, z: float) -> tuple[Array, Array]:
    """Limits for a probability, symmetric in log(-log); a point at zero and at one."""
    inside = (survival > 0) & (survival < 1)
    stretch = np.exp(
        np.minimum(z * se_of_log * inside / -np.log(np.where(inside, survival, 0.5)), 100)
    )
    return survival**stretch, survival ** (1 / stretch)
