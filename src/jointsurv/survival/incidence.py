"""`cumulative_incidence`: the probability of each of several competing events, with no model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping
from jointsurv.cohort.times import read_times
from jointsurv.errors import OptionError, check_option, checks_keywords
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import normal_quantile
from jointsurv.numerics import Array
from jointsurv.report.labels import Labels
from jointsurv.report.summary import Summary
from jointsurv.survival.counts import Timeline, before, reciprocal, tied_variance
from jointsurv.survival.curves import Curves, Followed, log_log_limits
from jointsurv.survival.rank_tests import gray, rank_tests

ESTIMATES = ["incidence", "se", "lower", "upper"]


@checks_keywords
def cumulative_incidence(
    cohort: Cohort,
    *,
    by: Grouping | None = None,
    start: float | None = None,
    variance: str = "influence",
    level: float = 0.95,
) -> "IncidenceFit":
    r"""Estimate the probability of each cause by time t, as Aalen and Johansen did.

    .. math:: \hat F_c(t) = \sum_{t_k \le t} \hat S(t_k-)\, d_{ck} / Y_k ,

    where Ŝ is the Kaplan–Meier curve for an event of any cause. The incidences and Ŝ sum to one.

    Parameters
    ----------
    cohort : Cohort
        It may have delayed entry and sampling weights.
    by : str, list of str, Series or clustering, optional
        Curves for each group.
    start : float, optional
        Estimate the curves among those who are event-free at this time. By default, at the
        earliest entry.
    variance : {"influence", "aalen"}
        "influence" is the infinitesimal jackknife, as in R's ``survfit``. "aalen" is Aalen's
        martingale estimate, as in ``cmprsk``; it is slightly larger, and takes no weights.
    level : float
        Of the pointwise intervals, which are taken on the scale of log(-log F).

    Returns
    -------
    IncidenceFit
    """
    check_option("variance", variance, ("influence", "aalen"))
    normal_quantile(level)
    followed = Followed.of(cohort, by, start, "cumulative_incidence")
    if variance == "aalen" and followed.weighted:
        raise OptionError("variance='aalen' takes no sampling weights; use variance='influence'.")
    groups = followed.each()
    steps = {label: _steps(*own, len(cohort.causes), variance) for label, own in groups.items()}
    starts = {label: float(line.times[0]) for label, (line, _, _) in groups.items()}
    options = {"by": by, "start": start, "variance": variance, "level": level}
    return IncidenceFit(Call(cumulative_incidence, options), followed, starts, steps)


@dataclass(frozen=True, eq=False)
class _Steps:
    """One group's estimates at its exit times; the last three are cause by time."""

    times: Array
    at_risk: Array
    survival: Array
    events: Array
    incidence: Array
    se: Array


def _steps(line: Timeline, weights: Array, status: Array, n_causes: int, variance: str) -> _Steps:
    failed = status > 0
    at_risk, hazard = (values[0] for values in line.hazard(weights, failed))
    events = np.vstack([line.leaving(weights * (status == c + 1)) for c in range(n_causes)])
    survival = np.cumprod(1 - hazard)
    per_event = before(survival, 1.0) * reciprocal(at_risk)
    per_survivor = reciprocal(at_risk * (1 - hazard))
    incidence = np.minimum(np.cumsum(events * per_event, axis=1), 1.0)
    # An event at u moves F(t) by a(u) - F(t)·b(u); a is larger if the event is of F's own cause.
    b, of_other = per_survivor, incidence * per_survivor
    of_own, competing = of_other + per_event, events.sum(axis=0) - events
    if variance == "aalen":
        own, other = tied_variance(events, at_risk), tied_variance(competing, at_risk)
        aa = np.cumsum(own * of_own**2 + other * of_other**2, axis=1)
        ab = np.cumsum((own * of_own + other * of_other) * b, axis=1)
        bb = np.cumsum((own + other) * b**2, axis=1)
    else:
        expected = (events * of_own + competing * of_other) * reciprocal(at_risk)
        if (weights == 1).all() and (line.lo == 1).all():
            # Without weights or late entry, the influences at different times are orthogonal.
            square = events * of_own**2 + competing * of_other**2 - at_risk * expected**2
            aa, ab = np.cumsum(square, axis=1), np.cumsum(expected * (b > 0), axis=1)
            bb = np.cumsum(hazard * b)
        else:
            last, products = line.hi - 1, partial(line.influence_products, weights)
            second = failed * b[last], hazard * b
            firsts = [
                (failed * of_other[c, last] + (status == c + 1) * per_event[last], expected[c])
                for c in range(n_causes)
            ]
            aa = np.array([products(first, first) for first in firsts])
            ab = np.array([products(first, second) for first in firsts])
            bb = products(second, second)
    se = np.sqrt(np.maximum(aa - incidence * (2 * ab - incidence * bb), 0))
    is_exit = np.flatnonzero(line.leaving()[0])
    columns = line.times, at_risk, survival, events, incidence, se
    return _Steps(*(column.take(is_exit, axis=-1) for column in columns))


@dataclass(frozen=True, eq=False, repr=False)
class IncidenceFit(Curves):
    """Aalen–Johansen curves. Its tables have a row for each group, cause and time."""

    steps: dict[Any, _Steps]

    def _estimates(self, incidence: Array, se: Array) -> dict[str, Array]:
        z = normal_quantile(self.call.options["level"])
        limits = log_log_limits(incidence, se * reciprocal(incidence), z)
        return dict(zip(ESTIMATES, (incidence, se, *limits), strict=True))

    def _long(self, columns: dict[Any, dict[str, Array]]) -> pd.DataFrame:
        """One table from each group's columns, which are by time, or cause by time."""
        causes, tables = np.array(list(self.cohort.causes), object)[:, None], []
        for label, own in columns.items():
            named = zip(["cause", *own], np.broadcast_arrays(causes, *own.values()), strict=True)
            table = pd.DataFrame({name: values.ravel() for name, values in named})
            if self.by is not None:
                name = self.by if self.by and self.by not in table else "group"
                table.insert(0, name, [label] * len(table))
            tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def tidy(self) -> pd.DataFrame:
        """The counts, and `incidence` with its error and interval, at each exit time."""
        return self._long(
            {
                label: {"time": own.times, "at_risk": own.at_risk, "events": own.events}
                | self._estimates(own.incidence, own.se)
                for label, own in self.steps.items()
            }
        )

    @checks_keywords
    def at(self, times: Any) -> pd.DataFrame:
        """`incidence` with its error and interval at given times; NaN past the last censoring."""
        times, columns = read_times(times), {}
        for label, own in self.steps.items():
            steps = np.vstack([own.incidence, own.se]).T
            values = self._steps_at(own.times, steps, 0, times, closed=own.survival[-1] == 0)
            columns[label] = {"time": times} | self._estimates(*np.split(values.T, 2))
        return self._long(columns)

    @checks_keywords
    def test(self, strata: Grouping | None = None) -> pd.DataFrame:
        """Gray's test that the groups have the same incidence: `chi2`, `df` and `p` by cause.

        With `strata`, groups are compared within each stratum. Under sampling weights the score's
        variance is the sandwich. `kaplan_meier(...).test(cause=)` compares cause-specific hazards.
        """
        scores = {cause: partial(gray, c + 1) for c, cause in enumerate(self.cohort.causes)}
        return rank_tests(self.followed, scores, strata, "cause")

    def summary(self) -> Summary:
        """The events, and the incidences at a few round times."""
        first, last = max(self.starts.values()), min(own.times[-1] for own in self.steps.values())
        if last <= first:
            last = max(own.times[-1] for own in self.steps.values())
        span = (last - first) / 4
        unit = 10 ** np.floor(np.log10(span))
        step = unit * max(size for size in (1, 2, 5) if size <= max(span / unit, 1))
        times = step * np.arange(first // step + 1, last // step + 1)
        times = times[1::2] if len(times) > 5 else times
        index = pd.MultiIndex.from_tuples([(k, c) for k in self.steps for c in self.cohort.causes])
        values = self.at(times)["incidence"].to_numpy().reshape(len(index), -1)
        table = pd.DataFrame(values, index, [f"by {time:g}" for time in times])
        events = np.concatenate([own.events.sum(axis=1) for own in self.steps.values()])
        table.insert(0, "events", events.round().astype(int))
        table = table.droplevel(0) if self.by is None else table
        title = "Cumulative incidence (Aalen–Johansen)"
        return Summary(title, self._facts(), {"": table}, tuple(self._notes()))

    @checks_keywords
    def plot(
        self,
        cause: str | None = None,
        *,
        ax: Any = None,
        intervals: bool = True,
        at_risk: bool = True,
        censored: bool = True,
        times: Any = None,
        labels: Mapping[Any, str] | None = None,
        xlabel: str | None = None,
        ylabel: str | None = None,
    ) -> Any:
        """Draw the curves of every cause, or of one, above the numbers at risk; return the axes.

        Groups share a panel, and then each cause has its own, for which `ax` needs an axes each.
        The other options are those of `KaplanMeierFit.plot`.
        """
        check_option("cause", cause, [None, *self.cohort.causes])
        words, panels = Labels(labels), {}
        for c, name in enumerate(self.cohort.causes):
            tables = {
                group: pd.DataFrame(self._estimates(own.incidence[c], own.se[c]), own.times)
                for group, own in self.steps.items()
            }
            if cause in (None, name):
                tables = {group: own.drop(columns="se") for group, own in tables.items()}
                panels[str(words.get(name, name))] = self._drawn(tables, words)
        if self.by is None:
            panels = {"": [replace(own, label=name) for name, (own,) in panels.items()]}
        shown = {"intervals": intervals, "at_risk": at_risk, "censored": censored, "times": times}
        texts = {"xlabel": xlabel, "ylabel": "cumulative incidence" if ylabel is None else ylabel}
        return self._figure(panels, words, first=0.0, ax=ax, **shown, **texts)
