"""How good predicted risks are: discrimination, the Brier score and calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping
from jointsurv.cohort.tables import as_numbers
from jointsurv.errors import (
    DataError,
    OptionError,
    check_count,
    check_option,
    checks_keywords,
    listing,
)
from jointsurv.inference.estimates import Estimates, influence_covariance, normal_quantile
from jointsurv.numerics import Array
from jointsurv.prediction.window import Window
from jointsurv.report.summary import Summary

MEASURES = ("AUC", "Brier", "scaled Brier", "observed/expected")


@checks_keywords
def accuracy(
    cohort: Cohort,
    risk: Any,
    *,
    landmark: float,
    horizon: float,
    cause: str | None = None,
    censoring: Grouping | None = None,
) -> "Accuracy":
    r"""Score predicted risks of an event in (landmark, horizon], among those at risk at its start.

    A case has the event of `cause` in that window; everyone else whose outcome is known is a
    control, those with a competing event included. With :math:`D_i` one for a case, and
    :math:`v_i` the sampling weight over the probability of staying uncensored (zero if censored),

    .. math:: \text{AUC} = \frac{\sum_{ij} v_i v_j D_i (1 - D_j)
              \{1(r_i > r_j) + \tfrac12 1(r_i = r_j)\}}{\sum_{ij} v_i v_j D_i (1 - D_j)}, \qquad
              \text{Brier} = \frac{\sum_i v_i (D_i - r_i)^2}{\sum_i v_i}.

    The scaled Brier score is one minus its ratio to that of giving everyone the observed risk.

    Parameters
    ----------
    cohort : Cohort
        A model flatters itself on the cohort that it was fitted to; see `cross_validate`.
    risk : Series by id, fit of `cox` or `joint_model`, or a mapping or DataFrame of these by name
        Probabilities of the event, not of survival. Those of subjects not at risk are not read.
    landmark, horizon : float
        Both on the cohort's time axis.
    cause : str, optional
        Required when the cohort has several.
    censoring : str, list of str or Series, optional
        Groups within which censoring is independent of the outcome and of the risks, each with
        its own Kaplan–Meier weights. By default there is one.

    Returns
    -------
    Accuracy
        Its standard errors allow for the estimated weights, and take the risks as given.
    """
    window = Window(cohort, landmark, horizon, cause, censoring)
    risks = {name: risks_of(given, window, name) for name, given in by_name(risk).items()}
    return Accuracy.of(window, pd.DataFrame(risks))


def by_name(models: Any) -> dict[Any, Any]:
    """One model or several, as a dict."""
    named = (
        dict(models.items()) if isinstance(models, Mapping | pd.DataFrame) else {"model": models}
    )
    if not named:
        raise OptionError("There is no model to score.")
    return named


def risks_of(given: Any, window: Window, name: Any, cohort: Cohort | None = None) -> pd.Series:
    """The checked risks of those at risk, or of some of them, from a fit or a Series."""
    cohort = window.cohort if cohort is None else cohort
    if hasattr(given, "predict_incidence"):
        when = {"landmark": window.landmark, "times": window.horizon}
        table = given.predict_incidence(cohort, **when, cause=window.cause, level=None)
        given = table["incidence"].set_axis(cohort.ids)
    if not isinstance(given, pd.Series):
        raise OptionError(
            f"The risks of {name!r} should be a Series indexed by id, or a fit of cox or "
            f"joint_model, not {type(given).__name__}."
        )
    if given.index.has_duplicates:
        repeated = listing(given.index[given.index.duplicated()])
        raise DataError(f"{name!r} has more than one risk for ids {repeated}.")
    values = as_numbers(given.reindex(cohort.ids).rename(name), cohort.ids)
    if np.isnan(values).any():
        raise DataError(
            f"{name!r} has no risk for ids {listing(cohort.ids[np.isnan(values)])}, who are at "
            "risk at the landmark. Give them one, or leave them out with cohort.select(...)."
        )
    outside = (values < 0) | (values > 1)
    if outside.any():
        raise DataError(
            f"The risks of {name!r} must lie from 0 to 1, and do not for ids "
            f"{listing(cohort.ids[outside])}."
        )
    return pd.Series(values, cohort.ids)


def _measures(risk: Array, case: Array, weight: Array) -> tuple[list[float], list[Array]]:
    """`MEASURES`, and the derivative of each in the logarithm of each subject's weight."""
    share = weight / weight.sum()
    observed, expected = share @ case, share @ risk
    rank = np.unique(risk, return_inverse=True)[1]
    cases = np.bincount(rank, share * case) / observed
    controls = np.bincount(rank, share * ~case) / (1 - observed)
    # The share of the other kind against whom each subject is ranked rightly; a tie counts half.
    right = np.where(
        case, (controls.cumsum() - controls / 2)[rank], (1 - cases.cumsum() + cases / 2)[rank]
    )
    auc = share @ (case * right) / observed
    loss, null = (case - risk) ** 2, observed * (1 - observed)
    brier = share @ loss
    of_null = (1 - 2 * observed) * (case - observed)
    ratio = observed / expected if expected > 0 else np.nan
    slopes = [
        (right - auc) / np.where(case, observed, 1 - observed),
        loss - brier,
        (brier * of_null / null - (loss - brier)) / null,
        (case - ratio * risk) * ratio / observed,
    ]
    return [auc, brier, 1 - brier / null, ratio], [share * slope for slope in slopes]


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy(Estimates):
    """The accuracy of some predicted risks; `coef` is indexed by model and measure.

    Attributes
    ----------
    risks : DataFrame
        A column for each model, and a row for each subject at risk at the landmark.
    influence : DataFrame
        The derivative of `coef` in each of those subjects' weight.
    folds : Series or None
        After cross-validation, each subject's fold.
    """

    window: Window
    risks: pd.DataFrame
    influence: pd.DataFrame
    folds: pd.Series | None

    @classmethod
    def of(cls, window: Window, risks: pd.DataFrame, folds: pd.Series | None = None) -> "Accuracy":
        """Score checked risks."""
        scored = [_measures(r.to_numpy(), window.case, window.weight) for _, r in risks.items()]
        index = pd.MultiIndex.from_product([risks.columns, MEASURES], names=["model", "measure"])
        coef = pd.Series(np.concatenate([values for values, _ in scored]), index, name="estimate")
        influence = window.influence(np.vstack([slopes for _, slopes in scored]).T)
        covariance = influence_covariance(influence, window.cohort.weights)
        labelled = pd.DataFrame(influence, risks.index, index)
        return cls(coef, covariance, window, risks, labelled, folds)

    def table(self) -> pd.DataFrame:
        """The estimates, a row for each model and a column for each measure."""
        values = self.coef.to_numpy().reshape(-1, len(MEASURES))
        return pd.DataFrame(values, self.risks.columns.rename("model"), list(MEASURES))

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each model and measure: `estimate`, `se`, `lower` and `upper`."""
        return super().tidy(level).drop(columns=["z", "p"])

    @property
    def counts(self) -> pd.Series:
        """The subjects at risk at the landmark, and what became of them by the horizon."""
        return pd.Series(self.window.counts, name="subjects")

    def versus(self, reference: Any, level: float = 0.95) -> pd.DataFrame:
        """Each other model's measures minus those of `reference`, with paired tests."""
        check_option("reference", reference, list(self.risks.columns))
        if self.risks.shape[1] == 1:
            raise OptionError(f"There is no other model to set against {reference!r}.")
        own = self.risks.columns == reference
        contrast = np.kron(np.eye(len(own)) - own, np.eye(len(MEASURES)))
        others = np.repeat(~own, len(MEASURES))
        contrast = contrast[others]
        influence = self.influence.to_numpy() @ contrast.T
        coef = pd.Series(contrast @ self.coef.to_numpy(), self.coef.index[others])
        covariance = influence_covariance(influence, self.window.cohort.weights)
        return _Differences(coef, covariance).tidy(level)

    def calibration(self, groups: int = 5, level: float = 0.95) -> pd.DataFrame:
        """The mean `predicted` and the weighted `observed` risk, in groups of rising risk.

        Groups are of equal size, except that equal risks stay together. The interval is Wilson's,
        on the group's effective sample size.
        """
        check_count("groups", groups, 1)
        window, z, tables = self.window, normal_quantile(level), {}
        for name, risk in self.risks.items():
            cuts = np.quantile(risk, np.arange(1, groups) / groups, method="inverted_cdf")
            columns = {
                "subjects": 1,
                "cases": window.case,
                "sampled": window.cohort.weights,
                "risk": window.cohort.weights * risk,
                "weight": window.weight,
                "square": window.weight**2,
                "case": window.weight * window.case,
            }
            sums = pd.DataFrame(columns).groupby(np.searchsorted(cuts, risk)).sum()
            observed, size = sums["case"] / sums["weight"], sums["weight"] ** 2 / sums["square"]
            middle = (observed * size + z**2 / 2) / (size + z**2)
            margin = z * (size * observed * (1 - observed) + z**2 / 4) ** 0.5 / (size + z**2)
            table = sums[["subjects", "cases"]].assign(
                predicted=sums["risk"] / sums["sampled"],
                observed=observed,
                lower=(middle - margin).clip(0, observed),
                upper=(middle + margin).clip(observed, 1),
            )
            tables[name] = table.set_axis(pd.RangeIndex(1, len(table) + 1))
        return pd.concat(tables, names=["model", "group"])

    def summary(self) -> Summary:
        """The measures, with the counts and the size of the censoring weights."""
        window = self.window
        known = window.weight > 0
        facts = {
            **window.counts,
            "largest censoring weight": float((window.weight / window.cohort.weights).max()),
            "effective sample size": window.weight.sum() ** 2 / (window.weight[known] ** 2).sum(),
        }
        facts |= {} if self.folds is None else {"cross-validation folds": self.folds.nunique()}
        title = f"Accuracy for {window.cause} in ({window.landmark:g}, {window.horizon:g}]"
        return Summary(title, facts, {"": self.tidy()})

    def plot(self, **options: Any) -> Any:
        """Draw `calibration`, a panel for each model; `groups=` sets the number of points."""
        from jointsurv.prediction.plots import calibration_plot

        return calibration_plot(self, **options)


@dataclass(frozen=True, eq=False, repr=False)
class _Differences(Estimates):
    def summary(self) -> Summary:
        return Summary("Differences in accuracy", {}, {"": self.tidy()})
