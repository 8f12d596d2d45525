"""`kaplan_meier`: survival and cumulative hazard with no model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping
from jointsurv.cohort.times import read_times
from jointsurv.errors import OptionError, checks_keywords
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import normal_quantile
from jointsurv.numerics import Array
from jointsurv.report.labels import Labels
from jointsurv.report.summary import Summary
from jointsurv.survival.counts import Timeline, reciprocal
from jointsurv.survival.curves import Curves, Followed, log_log_limits
from jointsurv.survival.rank_tests import log_rank, rank_tests


@checks_keywords
def kaplan_meier(
    cohort: Cohort, *, by: Grouping | None = None, start: float | None = None, level: float = 0.95
) -> "KaplanMeierFit":
    r"""Estimate the probability of being free of any event, and the cumulative hazard.

    .. math:: \hat S(t) = \prod_{t_k \le t} (1 - d_k / Y_k), \qquad
              \hat\Lambda(t) = \sum_{t_k \le t} d_k / Y_k

    Standard errors are Greenwood's for Ŝ and :math:`(\sum d_k / Y_k^2)^{1/2}` for the cumulative
    hazard. Under sampling weights both come from the influence values.

    Parameters
    ----------
    cohort : Cohort
        With several causes, each of them is an event; `cumulative_incidence` tells them apart.
    by : str, list of str, Series or clustering, optional
        A curve for each group.
    start : float, optional
        Estimate the curves among those who are event-free at this time. By default, at the
        earliest entry.
    level : float
        Of the pointwise intervals, which are taken on the log(-log) scale.

    Returns
    -------
    KaplanMeierFit
    """
    followed, z = Followed.of(cohort, by, start, "kaplan_meier"), normal_quantile(level)
    groups, weighted = followed.each(), followed.weighted
    curves = {label: _curve(*own, weighted, z) for label, own in groups.items()}
    starts = {label: float(line.times[0]) for label, (line, _, _) in groups.items()}
    call = Call(kaplan_meier, {"by": by, "start": start, "level": level})
    return KaplanMeierFit(call, followed, starts, curves)


def _curve(line: Timeline, weights: Array, status: Array, weighted: bool, z: float) -> pd.DataFrame:
    failed = status > 0
    at_risk, hazard = (values[0] for values in line.hazard(weights, failed))
    survival = np.cumprod(1 - hazard)
    per_survivor, per_member = reciprocal(at_risk * (1 - hazard)), reciprocal(at_risk)
    if weighted:
        integrals = [(failed * f[line.hi - 1], hazard * f) for f in (per_survivor, per_member)]
        of_log, of_hazard = (line.influence_products(weights, f, f).clip(0) for f in integrals)
    else:
        of_log, of_hazard = np.cumsum(hazard * per_survivor), np.cumsum(hazard * per_member)
    lower, upper = log_log_limits(survival, np.sqrt(of_log), z)
    undefined = np.where(survival > 0, 1.0, np.nan)
    table = {
        "at_risk": at_risk,
        "events": line.leaving(weights * failed)[0],
        "censored": line.leaving(weights * ~failed)[0],
        "survival": survival,
        "se": undefined * survival * np.sqrt(of_log),
        "lower": undefined * lower,
        "upper": undefined * upper,
        "cumulative_hazard": np.cumsum(hazard),
        "cumulative_hazard_se": np.sqrt(of_hazard),
    }
    is_exit = line.leaving()[0] > 0
    times = pd.Index(line.times[is_exit], name="time")
    return pd.DataFrame(np.column_stack(list(table.values()))[is_exit], times, list(table))


@dataclass(frozen=True, eq=False, repr=False)
class KaplanMeierFit(Curves):
    """Kaplan–Meier and Nelson–Aalen curves.

    Attributes
    ----------
    curves : dict
        For each group, a table with a row for each distinct exit time.
    """

    curves: dict[Any, pd.DataFrame]

    def _joined(self, tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
        return tables["all"] if self.by is None else pd.concat(tables)

    def tidy(self) -> pd.DataFrame:
        """The counts, `survival` with its interval and `cumulative_hazard`, at each exit time."""
        return self._joined(self.curves)

    @checks_keywords
    def at(self, times: Any) -> pd.DataFrame:
        """`survival` with its error and interval at given times; NaN past the last exit."""
        times = read_times(times)
        tables = {}
        for label, curve in self.curves.items():
            steps = curve[["survival", "se", "lower", "upper"]]
            exits, rows = curve.index.to_numpy(), steps.to_numpy()
            values = self._steps_at(exits, rows, [1, 0, 1, 1], times, closed=rows[-1, 0] == 0)
            tables[label] = pd.DataFrame(values, pd.Index(times, name="time"), steps.columns)
        return self._joined(tables)

    def quantile(self, share: float = 0.5) -> pd.DataFrame:
        """The time by which `share` have had an event, with its interval; NaN if never reached."""
        if not 0 < share < 1:
            raise OptionError(f"share={share!r} must lie between 0 and 1.")
        columns = {"time": "survival", "lower": "lower", "upper": "upper"}
        rows = [
            [_crossing(c[name], 1 - share) for name in columns.values()]
            for c in self.curves.values()
        ]
        return pd.DataFrame(rows, list(self.curves), list(columns))

    @checks_keywords
    def test(self, strata: Grouping | None = None, *, cause: str | None = None) -> pd.DataFrame:
        r"""The log-rank test that the groups have the same hazard: `chi2`, `df` and `p`.

        The score of group g is :math:`\sum_k (d_{gk} - d_k Y_{gk} / Y_k)`. Its variance is
        hypergeometric, as in R's ``survdiff``, and under sampling weights the sandwich.

        Parameters
        ----------
        strata : str, list of str, Series or clustering, optional
            Compare the groups within each stratum.
        cause : str, optional
            Compare the cause-specific hazards of this cause, not those of any event.
        """
        status = None if cause is None else self.cohort.cause_status(cause)
        return rank_tests(self.followed, {"log-rank": partial(log_rank, status)}, strata, "test")

    def summary(self) -> Summary:
        """The events and the median time, by group."""
        table = self.quantile().rename(columns={"time": "median"})
        for place, name in enumerate(("events", "censored")):
            table.insert(place, name, [round(curve[name].sum()) for curve in self.curves.values()])
        title, facts, notes = "Kaplan–Meier estimate", self._facts(), self._notes()
        if len(causes := self.cohort.causes) > 1:
            title += f" for the composite event: {' or '.join(map(str, causes))}"
            notes.append(
                "Whichever cause comes first counts as the event. For the probability of each "
                "cause, use cumulative_incidence."
            )
        return Summary(title, facts, {"": table}, tuple(notes))

    @checks_keywords
    def plot(
        self,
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
        """Draw the curves above their numbers at risk, and return the axes.

        Parameters
        ----------
        ax : Axes, optional
        intervals, at_risk, censored : bool
            Whether to show pointwise intervals, the numbers at risk, and a tick at each censoring.
            The numbers count subjects, whatever their sampling weights, for up to 12 groups.
        times : array_like, optional
            Where the axis has its ticks and numbers at risk. It ends at the last of them.
        labels : mapping, optional
            Your words for the grouping, its levels and the causes, as in `model_table`.
        xlabel, ylabel : str, optional
        """
        words, columns = Labels(labels), ["survival", "lower", "upper"]
        curves = self._drawn({group: own[columns] for group, own in self.curves.items()}, words)
        causes = [str(words.get(cause, cause)) for cause in self.cohort.causes]
        title = f"Composite event: {' or '.join(causes)}" * (len(causes) > 1)
        shown = {"intervals": intervals, "at_risk": at_risk, "censored": censored, "times": times}
        texts = {
            "xlabel": xlabel,
            "ylabel": "probability of no event" if ylabel is None else ylabel,
        }
        return self._figure({title: curves}, words, first=1.0, ax=ax, **shown, **texts)


def _crossing(curve: pd.Series, height: float) -> float:
    """Where a step curve falls to `height`; the middle of the step if it rests there."""
    reached, passed = curve.index[curve <= height + 1e-9], curve.index[curve < height - 1e-9]
    if reached.empty:
        return np.nan
    return (reached[0] + (curve.index[-1] if passed.empty else passed[0])) / 2
