"""`cox`: the proportional-hazards model, and its result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping
from jointsurv.errors import check_option, checks_keywords
from jointsurv.inference.bootstrap import Bootstrap
from jointsurv.inference.call import Call
from jointsurv.report.summary import Summary
from jointsurv.survival import diagnostics
from jointsurv.survival.cox_forecast import cox_forecast
from jointsurv.survival.data import Markers, check_window, hazard_data
from jointsurv.survival.equations import TIES, Equations, Evaluation, solve
from jointsurv.survival.influence import Solved
from jointsurv.survival.results import HazardFit
from jointsurv.survival.risk_sets import risk_sets
from jointsurv.survival.variance import read_variance


@checks_keywords
def cox(
    cohort: Cohort,
    formula: str = "",
    *,
    marker: Markers = None,
    start: float | None = None,
    horizon: float | None = None,
    predict_from: str = "history",
    ties: str = "efron",
    strata: Grouping | None = None,
    cause: str | None = None,
    variance: str | Bootstrap = "influence",
) -> "CoxFit":
    r"""Fit Cox's proportional-hazards model, with or without repeatedly measured markers.

    With :math:`u_i(t)` the markers at time t followed by the adjusters, the estimate solves

    .. math:: \sum_{\text{events } i} w_i \Big\{ u_i(X_i) -
              \frac{\sum_j w_j Y_j(X_i)\, u_j(X_i)\, e^{\beta' u_j(X_i)}}
                   {\sum_j w_j Y_j(X_i)\, e^{\beta' u_j(X_i)}} \Big\} = 0 .

    Parameters
    ----------
    cohort : Cohort
    formula : str
        The adjusters, which have one value for each subject, as in "trt + age". May be empty.
    marker : fit of `mixed_model`, `last_value`, or a list of these, optional
        A subject is at risk only after the first measurement of every marker.
    start, horizon : float, optional
        Use only the events in (start, horizon]. By default, all.
    predict_from : {"history", "all_visits"}
        Predict a mixed model's path from visits strictly before t, or from all of them. The
        latter looks into the future, and biases the estimate.
    ties : {"efron", "breslow"}
    strata : str, list of str, Series or clustering, optional
        Groups with their own baseline hazard.
    cause : str, optional
        Required when the cohort has several; the others then end follow-up.
    variance : {"influence", "sandwich", "model", "bootstrap"} or Bootstrap
        "influence" is Lin and Wei's sandwich plus the uncertainty of the fitted mixed models,
        which "sandwich" and "model" (the inverse information) ignore.

    Returns
    -------
    CoxFit
    """
    check_option("ties", ties, TIES)
    check_window(start, horizon)
    variance = read_variance(variance)
    choices: dict = {"predict_from": predict_from, "strata": strata, "cause": cause}
    others = {"marker": marker, "start": start, "horizon": horizon, "ties": ties}
    call = Call(cox, {"formula": formula, **choices, **others, "variance": variance})
    data = hazard_data(cohort, formula, marker, **choices)
    first, last = float(data.entry.min()), float(cohort.exit_time.max())
    first, last = (first if start is None else start), (last if horizon is None else horizon)
    sets, names = risk_sets(data, first + cohort.tolerance, last + cohort.tolerance), data.names
    constant = np.ones((len(sets.time), len(names)))
    equations = Equations(sets, names, np.arange(len(names)), constant, constant, ties == "efron")
    window = {"start": first, "horizon": last}
    return CoxFit.build(Solved(data, *solve(equations)), call, variance, **window)


@dataclass(frozen=True, eq=False, repr=False)
class CoxFit(HazardFit):
    """A fitted Cox model."""

    @property
    def loglik(self) -> float:
        """The maximised log partial likelihood."""
        return self.solved.at.loglik

    @property
    def loglik_null(self) -> float:
        """The log partial likelihood with every coefficient zero."""
        return Evaluation(self.solved.at.equations, np.zeros(len(self.coef))).loglik

    @property
    def baseline_hazard(self) -> pd.DataFrame:
        """The jump (`hazard`) and the `cumulative` hazard at each event time, where u is zero.

        It follows the fit's rule for ties, and is indexed by time, or by stratum and time.
        """
        sets, strata = self.solved.at.equations.sets, self.solved.data.strata
        with np.errstate(over="ignore"):
            hazard = pd.Series(np.exp(self.solved.at.log_baseline))
        table = pd.DataFrame(
            {"hazard": hazard, "cumulative": hazard.groupby(sets.stratum).cumsum()}
        )
        if self.call.options["strata"] is None:
            return table.set_axis(pd.Index(sets.time, name="time"))
        levels = [pd.Index(strata, tupleize_cols=False)[sets.stratum], sets.time]
        return table.set_axis(pd.MultiIndex.from_arrays(levels, names=["stratum", "time"]))

    @property
    def martingale_residuals(self) -> pd.Series:
        """Each subject's number of events minus the number expected; NaN if never at risk."""
        residuals = diagnostics.martingale_residuals(self.solved)
        return pd.Series(residuals, self.cohort.ids, name="martingale")

    @property
    def schoenfeld_residuals(self) -> pd.DataFrame:
        """Each event's covariates minus their risk-weighted mean, indexed by id and time."""
        sets = self.solved.at.equations.sets
        levels = [self.cohort.ids[sets.subject[sets.event_member]], sets.time[sets.event_set]]
        index = pd.MultiIndex.from_arrays(levels, names=[self.cohort.roles.id, "time"])
        table = pd.DataFrame(diagnostics.schoenfeld_residuals(self.solved), index, self.coef.index)
        return table.iloc[np.argsort(levels[1], kind="stable")]

    def predict_survival(
        self,
        cohort: Cohort | None = None,
        *,
        landmark: float,
        times: Any,
        level: float | None = 0.95,
    ) -> pd.DataFrame:
        """The probability of no event by each time, for subjects with none by the landmark.

        Arguments and columns are those of a joint model's `predict_survival`. A last value stays
        where it was at the landmark, and a mixed model's path continues from the visits up to it;
        a subject with no such visit gets NaN. The interval allows for the coefficients and the
        baseline hazard, and takes that path as known. With several causes, the same model is
        fitted to each of the others.
        """
        return cox_forecast(self, cohort, landmark, times, level)

    def predict_incidence(
        self,
        cohort: Cohort | None = None,
        *,
        landmark: float,
        times: Any,
        cause: str | None = None,
        level: float | None = 0.95,
    ) -> pd.DataFrame:
        """The probability of one cause, by default the fit's, in (landmark, t]."""
        return cox_forecast(self, cohort, landmark, times, level, cause, incidence=True)

    def test_proportional_hazards(self, transform: str = "km") -> pd.DataFrame:
        r"""Score tests of :math:`\theta = 0` in :math:`\beta(t) = \beta + \theta g(t)`.

        There is a row for each term and one for all together, as in R's ``cox.zph``. Under
        sampling weights the score's variance is the sandwich.

        Parameters
        ----------
        transform : {"km", "identity", "log", "rank"}
            g(t); "km" is one minus the Kaplan–Meier curve just before t.
        """
        check_option("transform", transform, diagnostics.TRANSFORMS)
        data = self.solved.data
        terms = pd.Index(data.names[: len(data.markers)] + [c.term for c in data.design.columns])
        blocks = [np.flatnonzero(terms == term) for term in terms.unique()]
        drift = diagnostics.transformed_time(self.solved, transform)
        tests = diagnostics.drift_test(self.solved, drift, [*blocks, np.arange(len(terms))])
        index = pd.Index([*terms.unique(), "all terms"], name="term")
        return pd.DataFrame(tests, index, ["chi2", "df", "p"])

    def summary(self) -> Summary:
        """The log hazard ratios, and the counts of subjects and events used."""
        facts = {**self._facts(), "log partial likelihood": f"{self.loglik:.2f}"}
        if any(self.call.options[name] is not None for name in ("start", "horizon")):
            facts = {"window": f"{self.start:.4g} to {self.horizon:.4g}", **facts}
        table = self.tidy()
        with np.errstate(over="ignore"):
            table["hazard ratio"] = np.exp(self.coef)
        return Summary("Cox model", facts, {"": table}, self._notes())
