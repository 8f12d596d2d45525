"""The methods of a joint fit that hold it against its cohort."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.errors import OptionError, check_count, check_seed, checks_keywords
from jointsurv.inference.estimates import normal_quantile
from jointsurv.joint import diagnostics
from jointsurv.joint.parameters import baseline_keys
from jointsurv.joint.predictive_check import predictive_table
from jointsurv.joint.simulation import Simulator
from jointsurv.joint.submodel import MarkerSubmodel
from jointsurv.latent.likelihood import Data
from jointsurv.longitudinal.residuals import Fitted, quantile_residuals, residual_table
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import LatentModel
from jointsurv.survival.kaplan_meier import kaplan_meier

MOST_GROUPS = 12


class JointResiduals(ABC):
    """Baseline hazards, residuals and the predictive check."""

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

    @property
    def _fitted(self) -> Fitted:
        model = self.model
        data = [marker.measure(self.cohort) for marker in model.markers]
        return Fitted(model.structure, model.classes, model.theta, model.rule, data, self._data)

    def _residual_tables(self, seed: int) -> list[pd.DataFrame]:
        fitted, rng = self._fitted, np.random.default_rng(check_seed(seed))
        return [
            residual_table(self.cohort, data, *quantile_residuals(fitted, m, own.distribution, rng))
            for m, (own, data) in enumerate(
                zip(self.model.markers, fitted.measurements, strict=True)
            )
        ]

    @checks_keywords
    def residuals(self, *, seed: int = 0) -> pd.DataFrame:
        """Each measurement against what its subject's earlier visits and survival so far predict.

        The columns are those of a mixed model's `residuals`. Because each is conditional on the
        subject's being event-free, they are standard normal under the model although those with
        bad paths drop out. A visit before entry is conditional on reaching entry, and one at
        which an event is found on that event. With several markers, a last column names them;
        residuals of one visit may then be correlated.
        """
        return self._by_marker(self._residual_tables(seed))

    @checks_keywords
    def event_residuals(self, *, seed: int = 0) -> pd.DataFrame:
        """Each step of follow-up from one visit to the next, with what the past predicts of it.

        After the id, `start` and `stop` come `event`, one if an event of any cause ended the step,
        and `expected`, minus the log of the forecast survival over it. Last is each marker's
        predicted linear predictor at `start`. Under the model, events less those expected have
        mean zero whatever the past, and subjects' totals of `expected` are a censored sample of
        unit exponentials. `seed` places an event within its interval.
        """
        rng = np.random.default_rng(check_seed(seed))
        return diagnostics.event_steps(self.model, self._fitted, self.cohort, rng)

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

        The mean is given all the subject's data, their fate included. These therefore only roughly
        resemble a censored sample of unit exponentials; `event_residuals` gives an exact one.
        """
        return pd.Series(self._expected.sum(axis=1), self.cohort.ids, name="Cox–Snell")

    @checks_keywords
    def plot_residuals(self, *, seed: int = 0) -> Any:
        """Draw three checks of each marker's `residuals`, above three of `event_residuals`."""
        from jointsurv.joint.plots import joint_residual_plot

        markers = {
            own.name: (table, own.distribution.is_continuous)
            for own, table in zip(self.model.markers, self._residual_tables(seed), strict=True)
        }
        steps, ids = self.event_residuals(seed=seed), self.cohort.ids
        subject = ids.get_indexer(steps.iloc[:, 0])
        totals = np.bincount(subject, steps["expected"])
        sample = {"exit": totals, "event": self.cohort.status > 0, "weight": self.cohort.weights}
        # A point-mass baseline expects nothing of those who leave before the first event.
        exposed = pd.DataFrame(sample)[totals > 1e-6 * totals.mean()].reset_index(drop=True)
        curve = kaplan_meier(Cohort(subjects=exposed, weight="weight")).tidy()
        weights = self.cohort.weights[subject]
        return joint_residual_plot(markers, steps, weights, curve, self.model.axis.label)

    @checks_keywords
    def predictive_check(
        self,
        by: Grouping | None = None,
        *,
        replicates: int = 200,
        bins: int = 8,
        level: float = 0.95,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Observed mean trajectories and survival, beside those of cohorts simulated from the fit.

        A simulated cohort has the same subjects, with their covariates, entry, visits and
        censoring, and new random effects, events and measurements. Its measurements stop at its
        own events, so drop-out bends its means as it bends the real ones. A subject who outlives
        their real event is censored later, and seen again, like others who were still followed.

        Parameters
        ----------
        by : str, list of str, Series or clustering, optional
            At most twelve groups to check apart, which must not depend on markers or outcomes.
        replicates : int
            The number of simulated cohorts.
        bins : int
            The most spans of time, of about equal counts, within which a marker is averaged.
        level : float
            The share of simulated cohorts within the band, at each time apart.
        seed : int

        Returns
        -------
        DataFrame
            `measure` is "mean of" each marker, on the scale of its response, and then "survival"
            by Kaplan–Meier or, with several causes, "incidence of" each by Aalen–Johansen. An event
            in an interval counts at its middle, in real and simulated cohorts alike. Then come any
            `group`, the `time`, the number `n` measured or at risk, the `observed` value, and the
            median `simulated` one with `lower` and `upper`. The parameters are held at their
            estimates, so a right model strays outside less often than `level` says.
        """
        check_count("replicates", replicates, 20)
        check_count("bins", bins, 1, 100)

        normal_quantile(level)
        groups, labels = group_codes(self.cohort, by, "by")
        if len(labels) > MOST_GROUPS:
            raise OptionError(
                f"by= has {len(labels)} groups, and the limit is {MOST_GROUPS}. Cut a continuous "
                "column into a few, as in by=pd.qcut(cohort.subjects['age'], 3)."
            )
        covariates, rng = self._data.subjects.covariates, np.random.default_rng(check_seed(seed))
        assert covariates
        simulator = Simulator(self.model, self.cohort, covariates, groups)
        table = predictive_table(simulator, replicates, bins, level, rng)
        table["group"] = [labels[code] for code in table["group"]]
        return table.drop(columns="group") if by is None else table

    def plot_predictive_check(self, by: Grouping | None = None, **options: Any) -> Any:
        """Draw `predictive_check`, which takes the same options; each group has its panels."""
        from jointsurv.joint.plots import predictive_plot

        table = self.predictive_check(by, **options)
        return predictive_plot(table, self.model.axis.label, by if isinstance(by, str) else None)
