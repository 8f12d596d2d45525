"""Six estimators of the CD4 slope, and the check of fit that rests on their agreement."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.dating.back_calculation import BackCalculation, fit_models
from jointsurv.dating.histories import Histories
from jointsurv.dating.rules import Selection, select
from jointsurv.inference.estimates import Summarised
from jointsurv.longitudinal.mixed import mixed_model
from jointsurv.longitudinal.results import MixedFit
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Slopes(Summarised):
    """Estimates of the yearly change in the root count, among people counted at two times.

    Attributes
    ----------
    mean : DataFrame
        Each estimator's mean `slope` and its `se`, which is model-based as in the paper unless
        the cohort has sampling weights.
    individual : DataFrame
        Each person's slope, with a column for each estimator.
    agreement : Series
        The correlation of individual slopes that need no dates with those that use them, with and
        without model 3.
    """

    mean: pd.DataFrame
    individual: pd.DataFrame
    agreement: pd.Series

    def table(self) -> pd.DataFrame:
        """The layout of Table I: `mean`, then the unweighted spread of the individual slopes."""
        slopes = self.individual
        spread = {"mean": slopes.mean(), "se of mean": slopes.sem()}
        spread |= {"min": slopes.min(), "max": slopes.max()}
        spread |= {f"P{p:g}": slopes.quantile(p / 100) for p in (2.5, 50, 75, 97.5)}
        return self.mean.join(pd.DataFrame(spread))

    def summary(self) -> Summary:
        """The table, and the agreement."""
        tables = {"": self.table(), "Agreement": self.agreement.to_frame()}
        people = int(self.individual.iloc[:, 0].count())
        return Summary("Slopes of the root CD4 count", {"people": people}, tables)


def mixed_line(people: Histories, delays: Array) -> MixedFit:
    """The mixed model of the root count on the time since the first count plus `delays`."""
    time = people.time + delays[people.person]
    cohort = Cohort(pd.DataFrame({"id": people.person, "time": time, "y": people.root}))
    return mixed_model(cohort.with_weights(people.weights / people.weights.mean()), "y ~ time")


def lmeed(selection: Selection, delays: Array) -> BackCalculation:
    """The mixed model on the time since the estimated dates, with model 3 if there is one."""
    selection = select(selection.cohort, selection.rules)
    people = selection.histories
    models = "2&3" if (people.treated & people.repeated).any() else "2"
    return fit_models(selection, models=models, delays=delays[people.position])


def compare_slopes(selection: Selection, delays: Array) -> Slopes:
    """Fit the estimators, without covariates; those with model 3 only if someone is treated."""
    selection = select(selection.cohort, replace(selection.rules, covariates=""))
    fitted = np.flatnonzero(selection.histories.repeated)
    delays = delays[selection.histories.position]
    people = selection.histories.take(fitted)
    variance = "robust" if (people.weights != 1).any() else "model"

    def published(models: str, delays: Array | None = None) -> tuple[float, float, Array]:
        fit = fit_models(selection, models=models, variance=variance, delays=delays)
        return fit.coef["beta1"], fit.se["beta1"], fit.effects[:, 1]

    def mixed(delays: Array) -> tuple[float, float, Array]:
        fit = mixed_line(people, delays)
        slope = fit.coef["time"]
        return slope, fit.se["time"], slope + fit.random_effects["time"].to_numpy()

    differences = published("2")
    own = people.lines.time_root / people.lines.time_time
    share = people.weights / people.weights.sum()
    se = np.linalg.norm(share * (own - share @ own)) * np.sqrt(len(own) / (len(own) - 1))
    rows = {"UWLS": (share @ own, se, own), "Model 2": differences, "LME": mixed(0 * own)}
    pairs = {"Model 2 and LME on the dates": (differences, mixed(delays[fitted]))}
    if people.treated.any():
        rows["Models 2&3"] = published("2&3")
        if people.known.any():
            rows["Models 1&2&3"] = published("1&2&3")
        rows["LMEED"] = published("2&3", delays)
        pairs["Models 2&3 and LMEED"] = rows["Models 2&3"], rows["LMEED"]
    individual = {name: selection.spread(row[2], people) for name, row in rows.items()}
    agreement = {name: np.corrcoef(a[2], b[2])[0, 1] for name, (a, b) in pairs.items()}
    return Slopes(
        pd.DataFrame([row[:2] for row in rows.values()], list(rows), ["slope", "se"]),
        pd.DataFrame(individual, selection.cohort.ids),
        pd.Series(agreement, name="correlation"),
    )
