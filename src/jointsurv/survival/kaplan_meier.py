"""`kaplan_meier`: survival and cumulative hazard with no model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.groups import Grouping, group_codes, group_name
from jointsurv.cohort.times import read_times, snap
from jointsurv.errors import OptionError, checks_keywords
from jointsurv.inference.estimates import Summarised, normal_quantile
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary
from jointsurv.survival.counts import Timeline, reciprocal


@checks_keywords
def kaplan_meier(
    cohort: Cohort, *, by: Grouping | None = None, level: float = 0.95
) -> "KaplanMeierFit":
    r"""Estimate the probability of being free of any event, and the cumulative hazard.

    .. math:: \hat S(t) = \prod_{t_k \le t} (1 - d_k / Y_k), \qquad
              \hat\Lambda(t) = \sum_{t_k \le t} d_k / Y_k

    Standard errors are Greenwood's for Ŝ and :math:`(\sum d_k / Y_k^2)^{1/2}` for the cumulative
    hazard. Under sampling weights both come from the influence values.

    Parameters
    ----------
    cohort : Cohort
        With several causes, each of them is an event.
    by : str, list of str, Series or clustering, optional
        A curve for each group.
    level : float
        Of the pointwise intervals, which are taken on the log(-log) scale.

    Returns
    -------
    KaplanMeierFit
    """
    require_cohort(cohort)
    cohort.require_follow_up()
    codes, labels = group_codes(cohort, by, "by")
    z = normal_quantile(level)
    curves = {label: _curve(cohort, codes == code, z) for code, label in enumerate(labels)}
    return KaplanMeierFit(
        curves, None if by is None else group_name(by), cohort.unit, cohort.tolerance
    )


def _curve(cohort: Cohort, own: Array, z: float) -> pd.DataFrame:
    weights, failed = cohort.weights[own], cohort.status[own] > 0
    line = Timeline(cohort.entry_time[own], cohort.exit_time[own], np.zeros(own.sum(), np.intp), 1)
    at_risk, hazard = (values[0] for values in line.hazard(weights, failed))
    survival = np.cumprod(1 - hazard)
    per_survivor, per_member = reciprocal(at_risk * (1 - hazard)), reciprocal(at_risk)
    if (cohort.weights == 1).all():
        of_log, of_hazard = np.cumsum(hazard * per_survivor), np.cumsum(hazard * per_member)
    else:
        of_log, of_hazard = (
            _influence_variance(line, weights, failed, hazard, jump)
            for jump in (per_survivor, per_member)
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        stretch = np.where(survival < 1, np.exp(-z * np.sqrt(of_log) / np.log(survival)), 1.0)
    undefined = np.where(survival > 0, 1.0, np.nan)
    table = {
        "at_risk": at_risk,
        "events": line.leaving(weights * failed)[0],
        "censored": line.leaving(weights * ~failed)[0],
        "survival": survival,
        "se": undefined * survival * np.sqrt(of_log),
        "lower": undefined * survival**stretch,
        "upper": undefined * survival ** (1 / stretch),
        "cumulative_hazard": np.cumsum(hazard),
        "cumulative_hazard_se": np.sqrt(of_hazard),
    }
    is_exit = line.leaving()[0] > 0
    times = pd.Index(line.times[is_exit], name="time")
    return pd.DataFrame(np.column_stack(list(table.values()))[is_exit], times, list(table))


def _influence_variance(
    line: Timeline, weights: Array, failed: Array, hazard: Array, jump: Array
) -> Array:
    """Σ wᵢ²{∫ jump (dNᵢ - Yᵢ hazard)}² at each time, by expanding the square for those still in."""
    expected = np.cumsum(hazard * jump)
    at_entry, last = expected[line.lo - 1], line.hi - 1
    finished = line.leaving((weights * (failed * jump[last] - expected[last] + at_entry)) ** 2)[0]
    staying = [(line.at_risk(w) - line.leaving(w))[0] for w in weights**2 * at_entry ** np.c_[0:3]]
    ongoing = expected**2 * staying[0] - 2 * expected * staying[1] + staying[2]
    return np.maximum(np.cumsum(finished) + ongoing, 0)


@dataclass(frozen=True, eq=False, repr=False)
class KaplanMeierFit(Summarised):
    """Kaplan–Meier and Nelson–Aalen curves.

    Attributes
    ----------
    curves : dict
        For each group, a table with a row for each distinct exit time.
    """

    curves: dict[Any, pd.DataFrame]
    by: str | None
    unit: str | None
    tolerance: float

    def _joined(self, tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
        return tables["all"] if self.by is None else pd.concat(tables)

    def tidy(self) -> pd.DataFrame:
        """The counts, `survival` with its interval and `cumulative_hazard`, at each exit time."""
        return self._joined(self.curves)

    def at(self, times: Any) -> pd.DataFrame:
        """`survival` with its error and interval at given times; NaN past the last exit."""
        times = read_times(times)
        tables = {}
        for label, curve in self.curves.items():
            steps = curve[["survival", "se", "lower", "upper"]]
            when = snap(times, curve.index.to_numpy(), self.tolerance)
            values = np.vstack([[1, 0, 1, 1], steps])[curve.index.searchsorted(when, "right")]
            values[(when > curve.index[-1]) & (values[:, 0] > 0)] = np.nan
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

    def summary(self) -> Summary:
        """The events and the median time, by group."""
        table = self.quantile().rename(columns={"time": "median"})
        for place, name in enumerate(("events", "censored")):
            table.insert(place, name, [round(curve[name].sum()) for curve in self.curves.values()])
        return Summary(
            "Kaplan–Meier estimate", {"time": self.unit} if self.unit else {}, {"": table}
        )

    def plot(self, **options: Any) -> Any:
        """Draw the curves with their pointwise intervals, and return the axes."""
        from jointsurv.survival.curve_plots import survival_plot

        return survival_plot(self, **options)


def _crossing(curve: pd.Series, height: float) -> float:
    """Where a step curve falls to `height`; the middle of the step if it rests there."""
    reached, passed = curve.index[curve <= height + 1e-9], curve.index[curve < height - 1e-9]
    if reached.empty:
        return np.nan
    return (reached[0] + (curve.index[-1] if passed.empty else passed[0])) / 2
