"""One marker's part of a panel: both estimates, their errors and the marker's scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import regroup
from jointsurv.effect.average import average_effect
from jointsurv.effect.groups import value_at_entry
from jointsurv.effect.results import EffectFit
from jointsurv.errors import FitError, HorizonError
from jointsurv.inference.bootstrap import Bootstrap, bootstrap, resample_subjects
from jointsurv.longitudinal.mixed import mixed_model
from jointsurv.survival.cox import CoxFit, cox

ESTIMATORS = pd.Index(["Cox", "average"], name="estimator")
SHARED_WITH_COX = ("marker", "predict_from", "ties", "strata", "cause", "variance")


@dataclass(frozen=True, eq=False)
class Row:
    """A marker's numbers, with a row for each of `ESTIMATORS`, and what to say beside them."""

    numbers: pd.DataFrame
    notes: tuple[str, ...]
    unmeasured: int  # visits at which the marker is missing


@dataclass(frozen=True, eq=False)
class Analysis:
    """What a panel's markers share. Each method takes the formula of one marker's mixed model."""

    cohort: Cohort
    formula: str
    random: str | None
    horizon: float | None
    options: Mapping[str, Any]
    bootstrap: Bootstrap | None

    def effect(self, model: str, variance: str = "influence") -> EffectFit:
        marker = mixed_model(self.cohort, model, random=self.random)
        chosen = {**self.options, "horizon": self.horizon, "variance": variance}
        return average_effect(self.cohort, self.formula, marker=marker, **chosen)

    def reach(self, model: str) -> tuple[float, str | None]:
        """The latest horizon that the marker supports, and what limits it."""
        effect = self.effect(model, "model")
        return effect.horizon, effect.limit

    def row(self, model: str) -> Row:
        effect = self.effect(model)
        naive, data = cox_beside(effect), effect.solved.data
        weights = self.cohort.weights[data.at_risk]
        numbers = pd.DataFrame(
            {
                "participants": [naive.n_subjects, effect.n_subjects],
                "events": [naive.n_events, effect.n_events],
                "start": effect.start,
                "horizon": effect.horizon,
                "baseline_sd": _deviation(value_at_entry(data, data.markers[0]), weights),
                "estimate": [naive.coef.iloc[0], effect.coef.iloc[0]],
                "se": [naive.se.iloc[0], effect.se.iloc[0]],
                "model_se": [np.sqrt(naive.solved.at.model_covariance[0, 0]), np.nan],
            },
            ESTIMATORS,
        )
        notes = list(effect.summary().notes)
        if self.bootstrap:
            draw = partial(resample_subjects, self.cohort)
            try:
                replicates = bootstrap(
                    draw, partial(self._again, model), ESTIMATORS, self.bootstrap
                )
                numbers["bootstrap_se"] = replicates.estimates.std()
                notes += [replicates.describe()] if len(replicates.failures) else []
            except FitError as error:
                numbers["bootstrap_se"] = np.nan
                notes.append(str(error))
        measured = data.markers[0].measured(self.cohort)[0]
        return Row(numbers, tuple(notes), len(self.cohort.visits) - len(measured))

    def _again(self, model: str, resample: Cohort) -> pd.Series:
        options = {name: regroup(value, resample) for name, value in self.options.items()}
        marker = mixed_model(resample, model, random=self.random)
        fit = partial(average_effect, resample, self.formula, marker=marker, variance="model")
        assert self.horizon is not None
        try:
            effect = fit(horizon=self.horizon, **options)
        except HorizonError:
            # Many resamples fall short of a horizon at the limit; to drop them would select.
            effect = fit(**options)
            if effect.horizon > self.horizon:
                raise
        return pd.Series([cox_beside(effect).coef.iloc[0], effect.coef.iloc[0]], ESTIMATORS)


def cox_beside(effect: EffectFit) -> CoxFit:
    """Cox's model on the marker, the subjects and the window of an average effect."""
    shared = {name: effect.call.options[name] for name in SHARED_WITH_COX}
    formula = effect.call.options["formula"]
    return cox(effect.cohort, formula, start=effect.start, horizon=effect.horizon, **shared)


def _deviation(values: pd.Series, weights: np.ndarray) -> float:
    """The standard deviation, or NaN where the values are all one and can set no scale."""
    return float(np.sqrt(np.cov(values, aweights=weights))) if values.nunique() > 1 else np.nan
