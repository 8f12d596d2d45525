"""The methods of a joint fit that hold it against its cohort."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import checks_keywords
from jointsurv.joint import diagnostics
from jointsurv.joint.parameters import baseline_keys
from jointsurv.joint.submodel import MarkerSubmodel
from jointsurv.latent.likelihood import Data
from jointsurv.longitudinal.residuals import Fitted, quantile_residuals, residual_table
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import LatentModel
from jointsurv.survival.kaplan_meier import kaplan_meier


class JointResiduals(ABC):
    """Baseline hazards and residuals."""

    model: LatentModel
    cohort: Cohort

    @property
    @abstractmethod
    def _data(self) -> Data:
        """The cohort as the likelihood takes it."""

    @cached_property
    @abstractmethod
    def submodels(self) -> dict[str, MarkerSubmodel]:
        """Each marker's part of the fit."""

    def _by_baseline(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        keys, names = baseline_keys(self.model)
        keys = [key[0] if len(key) == 1 else key for key in keys]
        return pd.concat(tables, keys=keys, names=names) if names else tables[0]

    def _by_marker(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        named = (t.assign(marker=name) for t, name in zip(tables, self.submodels, strict=True))
        return pd.concat(named, ignore_index=True) if len(tables) > 1 else tables[0]

    @property
    def baseline_hazard(self) -> pd.DataFrame:
        """The `hazard` (or its mass) and the `cumulative` hazard at each event time.

        Every term is zero. The table is indexed by time, after any cause and stratum.
        """
        cohort, covariates = self.cohort, self._data.subjects.covariates
        assert covariates
        tables = []
        for cause, stratum in np.ndindex(len(self.model.causes), len(self.model.strata)):
            events = cohort.exit_time[
                (cohort.status == cause + 1) & (covariates.stratum == stratum)
            ]
            tables.append(diagnostics.baseline_curve(self.model, cause, stratum, np.unique(events)))
        return self._by_baseline(tables)

    @property
    def marker_residuals(self) -> pd.DataFrame:
        """A row for each measurement, with `observed`, `predicted`, `population` and `residual`.

        `predicted` uses the subject's mean random effects. `residual` is in units of σ, or for a
        discrete marker the normal quantile of the value's mid-rank. Drop-out distorts these, so
        check a model with `residuals`. With several markers, a last column names them.
        """
        own = self.submodels.values()
        return self._by_marker([diagnostics.fitted_values(each, self.cohort) for each in own])

    def _residual_tables(self, seed: int) -> list[pd.DataFrame]:
        model, rng = self.model, np.random.default_rng(seed)
        data = [marker.measure(self.cohort) for marker in model.markers]
        covariates = self._data.subjects.covariates
        fitted = Fitted(model.structure, model.classes, model.theta, model.rule, data, covariates)
        return [
            residual_table(
                self.cohort, data[m], *quantile_residuals(fitted, m, each.distribution, rng)
            )
            for m, each in enumerate(model.markers)
        ]

    @checks_keywords
    def residuals(self, *, seed: int = 0) -> pd.DataFrame:
        """Each measurement against what its subject's earlier visits and survival so far predict.

        The columns are those of a mixed model's `residuals`. Because each is conditional on the
        subject's being event-free, they are standard normal under the model although those with
        bad paths drop out. With several markers, a last column names them.
        """
        return self._by_marker(self._residual_tables(seed))

    @cached_property
    def _expected(self) -> Array:
        return diagnostics.expected_events(self.model, self._data)

    @property
    def martingale_residuals(self) -> Any:
        """Each subject's events minus their mean cumulative hazard; with causes, a column each."""
        observed = self.cohort.status[:, None] == np.arange(1, len(self.cohort.causes) + 1)
        table = pd.DataFrame(observed - self._expected, self.cohort.ids, list(self.cohort.causes))
        return table if table.shape[1] > 1 else table.iloc[:, 0].rename("martingale")

    @property
    def cox_snell_residuals(self) -> pd.Series:
        """Each subject's mean cumulative hazard of any event, from entry to exit.

        If the model is right, these are close to a censored sample of unit exponentials.
        """
        return pd.Series(self._expected.sum(axis=1), self.cohort.ids, name="Cox–Snell")

    @checks_keywords
    def plot_residuals(self, *, seed: int = 0) -> Any:
        """Draw three checks of each marker's `residuals`, above those of the hazard."""
        from jointsurv.joint.plots import joint_residual_plot

        cohort, markers, at_entry = self.cohort, {}, {}
        for (name, own), design, table in zip(
            self.submodels.items(), self.model.designs, self._residual_tables(seed), strict=True
        ):
            markers[name] = table, own.model.distribution.is_continuous
            # The marker at exit would show a trend even under the true model, being tied to exit.
            columns = design.time_part(cohort.entry_time) * design.subject_part(cohort)
            coefficients = np.hstack([np.tile(own.coef, (len(cohort), 1)), own.effects])
            at_entry[f"path of {name} at entry"] = np.vecdot(columns, coefficients)
        event, expected = cohort.status > 0, self.cox_snell_residuals
        # A point-mass baseline expects nothing of those who leave before the first event.
        exposed = (expected > 1e-6 * expected.mean()).to_numpy()
        sample = pd.DataFrame({"exit": expected, "event": event, "weight": cohort.weights})[exposed]
        curve = kaplan_meier(Cohort(subjects=sample.reset_index(drop=True), weight="weight")).tidy()
        paths = pd.DataFrame(at_entry, cohort.ids)
        return joint_residual_plot(markers, event - expected, paths, curve, self.model.axis.label)
