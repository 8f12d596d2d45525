"""How good predicted risks are: discrimination, the Brier score and calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping
from jointsurv.cohort.tables import as_numbers
from jointsurv.cohort.times import read_time
from jointsurv.errors import (
    DataError,
    OptionError,
    check_count,
    check_option,
    checks_keywords,
    listing,
)
from jointsurv.inference.estimates import (
    Estimates,
    influence_covariance,
    normal_quantile,
    wald_table,
)
from jointsurv.prediction.measures import MEASURES, calibration_groups, measures
from jointsurv.prediction.window import Window, windows_of
from jointsurv.report.summary import Summary

MISSING = ("error", "drop")
LEVELS = ["model", "landmark", "measure"]


@checks_keywords
def accuracy(
    cohort: Cohort,
    risk: Any,
    *,
    landmark: Any,
    horizon: Any = None,
    window: Any = None,
    cause: str | None = None,
    censoring: Grouping | None = None,
    missing: str = "error",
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
    risk : Series by id, fit that forecasts, or a mapping or DataFrame of these by name
        Probabilities of the event, not of survival. Those of subjects not at risk are not read.
        A Series indexed by landmark and id gives each landmark its own.
    landmark : float or list of float
    horizon, window : float or list of float
        Give one: the time on the cohort's axis at which the window ends, or its length.
    cause : str, optional
        Required when the cohort has several.
    censoring : str, list of str or Series, optional
        Groups within which censoring is independent of the outcome and of the risks, each with
        its own Kaplan–Meier weights. By default there is one.
    missing : {"error", "drop"}
        What to do if a model has no risk for someone, as a Cox or landmark model has none before
        their first measurement. "drop" leaves them out of that window for every model.

    Returns
    -------
    Accuracy
        Its standard errors allow for the estimated weights, and take the risks as given.
        `versus` gives intervals for the differences between models.
    """
    check_option("missing", missing, MISSING)
    windows, named = windows_of(cohort, landmark, horizon, window, cause, censoring), by_name(risk)
    risks = [
        pd.DataFrame({name: risks_of(given, each, name, missing) for name, given in named.items()})
        for each in windows
    ]
    return Accuracy.of(windows, risks, several=pd.api.types.is_list_like(landmark))


def by_name(models: Any) -> dict[Any, Any]:
    """One model or several, as a dict."""
    named = (
        dict(models.items()) if isinstance(models, Mapping | pd.DataFrame) else {"model": models}
    )
    if not named:
        raise OptionError("There is no model to score.")
    return named


def risks_of(
    given: Any, window: Window, name: Any, missing: str, cohort: Cohort | None = None
) -> pd.Series:
    """The checked risks of those at risk, or of some of them, from a fit or a Series."""
    cohort = window.cohort if cohort is None else cohort
    if hasattr(given, "predict_incidence"):
        when = {"landmark": window.landmark, "times": window.horizon}
        table = given.predict_incidence(cohort, **when, cause=window.cause, level=None)
        given = table["incidence"].set_axis(cohort.ids)
    if not isinstance(given, pd.Series):
        raise OptionError(
            f"The risks of {name!r} should be a Series indexed by id, or a fit of cox, "
            f"landmark_model or joint_model, not {type(given).__name__}."
        )
    if given.index.names[0] == "landmark" and given.index.nlevels == 2:
        given = given[given.index.get_level_values(0) == window.label].droplevel(0)
    values = as_numbers(cohort.by_subject(given, f"The risk of {name!r}").rename(name), cohort.ids)
    if missing == "error" and np.isnan(values).any():
        raise DataError(
            f"{name!r} has no risk for ids {listing(cohort.ids[np.isnan(values)])}, who are at "
            f"risk at the landmark, {window.landmark:g}. A Cox or landmark model has none for "
            "those not measured by then. Give them one, or leave them out with missing='drop'."
        )
    outside = (values < 0) | (values > 1)
    if outside.any():
        raise DataError(
            f"The risks of {name!r} must lie from 0 to 1, and do not for ids "
            f"{listing(cohort.ids[outside])}."
        )
    return pd.Series(values, cohort.ids)


@dataclass(frozen=True, eq=False, repr=False)
class Accuracy(Estimates):
    """The accuracy of some predicted risks.

    `coef` is indexed by model and measure, or by model, landmark and measure if the landmarks were
    given as a list. Its covariance allows for the subjects whom windows and models share.

    Attributes
    ----------
    risks : DataFrame
        A column for each model, and a row for each subject at risk at each landmark.
    influence : DataFrame
        The derivative of `coef` in each of those subjects' weight.
    folds : Series or None
        After cross-validation, each subject's fold.
    """

    windows: list[Window]
    risks: pd.DataFrame
    influence: pd.DataFrame
    folds: pd.Series | None

    @classmethod
    def of(
        cls,
        windows: list[Window],
        risks: list[pd.DataFrame],
        *,
        several: bool,
        folds: pd.Series | None = None,
    ) -> "Accuracy":
        """Score checked risks, a table for each window, among those who have them all."""
        risks = [table.dropna() for table in risks]
        for window, table in zip(windows, risks, strict=True):
            if table.empty:
                raise DataError(f"Nobody has a risk from every model in {window.span}.")
        windows = [window.among(t.index) for window, t in zip(windows, risks, strict=True)]
        models, labels = risks[0].columns, [window.label for window in windows]
        sampled = pd.concat([pd.Series(w.cohort.weights, w.cohort.ids) for w in windows])
        sampled = sampled[~sampled.index.duplicated()]
        values = np.empty((len(models), len(windows), len(MEASURES)))
        influence = np.zeros((len(sampled), *values.shape))
        for place, (window, table) in enumerate(zip(windows, risks, strict=True)):
            scored = [measures(r, window.case, window.weight) for r in table.to_numpy().T]
            values[:, place] = [own for own, _ in scored]
            own = window.influence(np.vstack([slopes for _, slopes in scored]).T)
            rows = sampled.index.get_indexer(table.index)
            influence[rows, :, place] = own.reshape(len(own), len(models), -1)
        index = pd.MultiIndex.from_product([models, labels, MEASURES], names=LEVELS)
        index = index if several else index.droplevel("landmark")
        flat = influence.reshape(len(sampled), -1)
        return cls(
            pd.Series(values.ravel(), index, name="estimate"),
            influence_covariance(flat, sampled.to_numpy()),
            windows,
            pd.concat(risks, keys=labels, names=["landmark"]) if several else risks[0],
            pd.DataFrame(flat, sampled.index, index),
            folds,
        )

    @property
    def _several(self) -> bool:
        return "landmark" in self.coef.index.names

    def at(self, landmark: float) -> "Accuracy":
        """The result at one of the landmarks."""
        labels = [window.label for window in self.windows]
        check_option("landmark", read_time("landmark", landmark), labels)
        risks = self.risks.loc[landmark] if self._several else self.risks
        window = self.windows[labels.index(landmark)]
        return self.of([window], [risks], several=False, folds=self.folds)

    def table(self) -> pd.DataFrame:  # type: ignore[override]
        """The estimates, a row for each model and landmark and a column for each measure."""
        rows = self.coef.index[:: len(MEASURES)].droplevel("measure")
        return pd.DataFrame(self.coef.to_numpy().reshape(len(rows), -1), rows, list(MEASURES))

    def _table(self, level: float) -> pd.DataFrame:
        return super()._table(level).drop(columns=["z", "p"])

    @property
    def counts(self) -> Any:
        """Those at risk at the landmark, and what became of them; a row for each of several."""
        if not self._several:
            return pd.Series(self.windows[0].counts, name="subjects")
        labels = pd.Index([window.label for window in self.windows], name="landmark")
        return (
            pd.DataFrame([window.counts for window in self.windows], labels).fillna(0).astype(int)
        )

    @checks_keywords
    def versus(self, reference: Any, level: float = 0.95, *, average: bool = False) -> pd.DataFrame:
        """Each other model's measures minus those of `reference`, with paired intervals and tests.

        With `average`, the mean difference over the landmarks: one comparison in place of many.
        """
        models, count = self.risks.columns, len(self.windows)
        check_option("reference", reference, list(models))
        check_option("average", average, (False, True))
        if len(models) == 1:
            raise OptionError(f"There is no other model to set against {reference!r}.")
        own, index = models == reference, self.coef.index
        over_time = np.full((1, count), 1 / count) if average else np.eye(count)
        rows = np.kron(np.kron((np.eye(len(own)) - own)[~own], over_time), np.eye(len(MEASURES)))
        index = index[index.get_level_values("model") != reference]
        index = index.droplevel("landmark").unique() if average and self._several else index
        # A measure that is undefined for one model, at one landmark, must not spoil the others.
        known = self.coef.notna().to_numpy()
        estimate = np.where(rows[:, ~known].any(axis=1), np.nan, rows @ self.coef.fillna(0))
        variance = np.vecdot(rows @ np.nan_to_num(self.covariance), rows)
        # Models that rank alike differ in AUC by rounding only.
        same = variance <= 1e-14 * (rows**2 @ np.nan_to_num(np.diag(self.covariance)))
        estimate[same & (np.abs(estimate) < 1e-12)] = 0
        se = np.sqrt(np.where(same, 0, variance)) + 0 * estimate
        return wald_table(pd.Series(estimate, index), se, level)

    @checks_keywords
    def calibration(self, groups: int = 5, level: float = 0.95) -> pd.DataFrame:
        """The mean `predicted` and the weighted `observed` risk, in groups of rising risk.

        Groups are of equal size, except that equal risks stay together. The interval is Wilson's,
        on the group's effective sample size.
        """
        check_count("groups", groups, 1)
        z = normal_quantile(level)
        tables = {
            (name, window.label): calibration_groups(
                (risk.loc[window.label] if self._several else risk).to_numpy(), window, groups, z
            )
            for name, risk in self.risks.items()
            for window in self.windows
        }
        table = pd.concat(tables, names=LEVELS[:2])
        return table if self._several else table.droplevel("landmark")

    def summary(self) -> Summary:
        """The measures, with the counts and the size of the censoring weights."""
        first, facts = self.windows[0], [window.facts for window in self.windows]
        folds = {} if self.folds is None else {"cross-validation folds": self.folds.nunique()}
        if not self._several:
            title = f"Accuracy for {first.cause} in {first.span}"
            return Summary(title, facts[0] | folds, {"": self.tidy()})
        counts = pd.DataFrame(facts, [window.span for window in self.windows], dtype=object).T
        counts = counts.where(counts.notna(), 0)
        notes = ("tidy() has the intervals, and versus(model) those of the differences.",)
        tables = {"": self.table(), "Windows": counts}
        return Summary(f"Accuracy for {first.cause}", folds, tables, notes)

    @checks_keywords
    def plot(self, *, groups: int = 5, reference: Any = None) -> Any:  # type: ignore[override]
        """Draw `calibration` in so many `groups`, or with several landmarks the measures at each.

        With a `reference` model, draw the others' differences from it, with 95% intervals.
        """
        from jointsurv.prediction import plots

        if not self._several and reference is None:
            return plots.calibration_plot(self.calibration(groups))
        table = self.tidy() if reference is None else self.versus(reference)
        if not self._several:
            table = pd.concat({self.windows[0].label: table}, names=["landmark"])
        unit = self.windows[0].cohort.unit
        return plots.landmarks_plot(table, list(self.risks.columns), reference, unit)
