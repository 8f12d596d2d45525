"""The result of `joint_model`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.design import Design
from jointsurv.errors import OptionError
from jointsurv.inference.bootstrap import Replicates
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import Estimates, influence_covariance
from jointsurv.joint import diagnostics
from jointsurv.joint.estimation import Optimum
from jointsurv.joint.likelihood import FollowUp
from jointsurv.joint.longitudinal import MarkerSubmodel
from jointsurv.joint.prediction import Forecaster
from jointsurv.joint.structure import Structure
from jointsurv.longitudinal.likelihood import NEGLIGIBLE
from jointsurv.longitudinal.mixed import boundary_names
from jointsurv.longitudinal.results import MixedFit
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence
from jointsurv.report.summary import Summary
from jointsurv.survival.request import Request


@dataclass(frozen=True, eq=False, repr=False)
class JointFit(Estimates):
    """A fitted joint model; `coef` holds log hazard ratios, the marker's first.

    With several causes, `coef` is indexed by cause and term.

    Attributes
    ----------
    bootstrap : Replicates or None
        With a bootstrap variance, its `estimates` and its `failures`.
    """

    call: Call
    adjusters: Design
    model: Structure
    data: FollowUp
    optimum: Optimum
    full_covariance: Array  # of all the parameters, on the scale that they are fitted on
    to_coef: Array
    bootstrap: Replicates | None = None

    @classmethod
    def of(
        cls,
        call: Call,
        adjusters: Design,
        model: Structure,
        data: FollowUp,
        optimum: Optimum,
        terms: list[str],
    ) -> Self:
        """Put an optimum on the scale of the data."""
        cohort, covariance = call.options["marker"].cohort, optimum.inverse
        if call.options["variance"] == "sandwich" or (cohort.weights != 1).any():
            covariance = influence_covariance(optimum.at.scores @ covariance, data.weights)
        estimated = np.isin(model.effects, optimum.free)
        to_coef = np.zeros((estimated.sum(), model.size))
        to_coef[np.arange(len(to_coef)), model.effects[estimated]] = (
            1 / model.scale[estimated.nonzero()[1]]
        )
        index = pd.MultiIndex.from_product([list(cohort.causes), terms], names=["cause", "term"])
        labels = index[estimated.ravel()] if len(cohort.causes) > 1 else pd.Index(terms)
        coef = pd.Series(to_coef @ optimum.parameters, labels, name="estimate")
        of_coef = to_coef @ covariance @ to_coef.T
        return cls(coef, of_coef, call, adjusters, model, data, optimum, covariance, to_coef)

    @property
    def marker(self) -> MixedFit:
        """The mixed model fitted alone, from which the joint fit started."""
        return self.call.options["marker"]

    @property
    def cohort(self) -> Cohort:
        """The cohort that was fitted."""
        return self.marker.cohort

    @property
    def start(self) -> float:
        """The time from which the hazards run."""
        return self.model.clock.start

    @property
    def horizon(self) -> float:
        """The end of follow-up, beyond which a forecast is an extrapolation."""
        return float(self.cohort.exit_time.max())

    def refit(self, cohort: Cohort, **changes: Any) -> Self:
        """The whole analysis again on another cohort; options may be changed."""
        return self.call.on(cohort, **changes)

    @property
    def convergence(self) -> Convergence:
        """The solver's record, with any variance or correlation that is on its boundary."""
        marker = self.model.marker
        scaled = marker.matrix(self.optimum.parameters)[1 + marker.n_fixed :, 1:]
        rank = int((np.linalg.svd(scaled, compute_uv=False) > NEGLIGIBLE).sum())
        group = self.marker.groups[0]
        factor, names = group.solution.to_random @ scaled, marker.model.random.names
        boundary = boundary_names(factor, rank, group.data.random, names)
        return replace(self.optimum.convergence, boundary=boundary)

    @property
    def loglik(self) -> float:
        """The maximised log-likelihood of the measurements and the follow-up together."""
        return float(self.optimum.at.loglik * self.cohort.weights.mean())

    @property
    def n_parameters(self) -> int:
        """The number of parameters estimated, the baselines' included."""
        return len(self.optimum.free)

    @property
    def aic(self) -> float:
        """-2 `loglik` + 2 `n_parameters`. A fit with point masses compares only with another."""
        self.require_likelihood("AIC")
        return -2 * self.loglik + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """-2 `loglik` + `n_parameters` times the logarithm of the number of subjects."""
        self.require_likelihood("BIC")
        return float(-2 * self.loglik + np.log(len(self.cohort)) * self.n_parameters)

    def require_likelihood(self, purpose: str) -> None:
        """Raise `OptionError` if sampling weights make `loglik` a pseudo-likelihood."""
        if (self.cohort.weights != 1).any():
            raise OptionError(
                f"{purpose} does not hold under sampling weights. Use the Wald tests of tidy()."
            )

    @cached_property
    def longitudinal(self) -> MarkerSubmodel:
        """The marker's fixed effects, variances and random effects, corrected for drop-out."""
        own = slice(self.model.log_sigma + 1)
        estimates = self.optimum.parameters[own], self.full_covariance[own, own]
        means = self.optimum.at.means
        return MarkerSubmodel.of(self.model.marker, *estimates, means, self.cohort.ids)

    @property
    def influence(self) -> pd.DataFrame:
        """The derivative of `coef` in each subject's weight."""
        of_scores = self.optimum.inverse @ self.to_coef.T / self.cohort.weights.mean()
        return pd.DataFrame(self.optimum.at.scores @ of_scores, self.cohort.ids, self.coef.index)

    def _by_cause(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        if len(tables) == 1:
            return tables[0]
        return pd.concat(tables, keys=list(self.cohort.causes), names=["cause"])

    @property
    def baseline(self) -> pd.DataFrame:
        """The `estimate` and `se` of each baseline parameter, where every term is zero.

        A Weibull hazard is shape·t^(shape - 1)·exp(intercept). The other baselines are given as
        the log hazard at each knot or on each piece, or as the log mass at each event time.
        """
        estimates = self.optimum.parameters, self.full_covariance
        kind = self.call.options["baseline"]
        return self._by_cause(diagnostics.baseline_tables(self.model, kind, *estimates))

    @property
    def baseline_hazard(self) -> pd.DataFrame:
        """The `hazard` (or its mass) and the `cumulative` hazard at each event time.

        Every term is zero. The table is indexed by time, or by cause and time.
        """
        curves = diagnostics.baseline_curves(self.model, self.data, self.optimum.parameters)
        return self._by_cause(curves)

    @property
    def marker_residuals(self) -> pd.DataFrame:
        """A row for each measurement, with `observed`, `predicted`, `population` and `residual`.

        `predicted` uses the subject's mean random effects, and `residual` is in units of σ.
        """
        data, submodel, roles = self.marker.groups[0].data, self.longitudinal, self.cohort.roles
        population = data.fixed @ submodel.coef.to_numpy()
        own = (data.random * submodel.random_effects.to_numpy()[data.subject]).sum(axis=1)
        table = {roles.id: self.cohort.ids[data.subject], roles.time: data.time}
        table |= {"observed": data.response, "predicted": population + own}
        residual = (data.response - population - own) / submodel.sigma
        return pd.DataFrame({**table, "population": population, "residual": residual})

    @cached_property
    def _expected(self) -> Array:
        return diagnostics.expected_events(self.model, self.data, self.optimum)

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

    def _forecaster(self, request: Request, level: float | None, seed: int) -> Forecaster:
        estimates = self.optimum.parameters, self.full_covariance
        return Forecaster(self.model, self.adjusters, *estimates, request, level, seed)

    def predict_survival(
        self,
        cohort: Cohort | None = None,
        *,
        landmark: float,
        times: Any,
        level: float | None = 0.95,
        seed: int = 0,
    ) -> pd.DataFrame:
        r"""The probability of no event by each time, for subjects with none by the landmark.

        .. math:: \pi(t \mid s) = \int \frac{S(t \mid b)}{S(s \mid b)}\,
                  f(b \mid T > s,\ \text{visits up to } s)\, db

        Parameters
        ----------
        cohort : Cohort, optional
            The subjects, who may be new and need no exit or event. By default those of the fit.
            Only their adjusters and their visits at or before the landmark are used.
        landmark : float
        times : array_like
            On the cohort's time axis, none before the landmark.
        level : float or None
            Of the interval for the subject's own S(t|b)/S(s|b), which allows for what is unknown
            of both their random effects and the parameters. None omits it, and is much quicker.
        seed : int
            Of the draws behind the interval. The estimate itself uses none.

        Returns
        -------
        DataFrame
            The id, the time, `survival`, `lower` and `upper`. `extrapolated` marks times beyond
            the fit's follow-up. `note` marks subjects who were not yet measured, and those known
            to have had an event by the landmark, who are forecast as if they had not.
        """
        request = Request.of(self.cohort, cohort, landmark, times)
        return self._forecaster(request, level, seed).event_table("survival", None)

    def predict_incidence(
        self,
        cohort: Cohort | None = None,
        *,
        landmark: float,
        times: Any,
        cause: str | None = None,
        level: float | None = 0.95,
        seed: int = 0,
    ) -> pd.DataFrame:
        r"""The probability of one cause in (landmark, t], in a column `incidence`.

        It is the mean of :math:`\int_s^t \lambda_k(u \mid b) S(u \mid b)\,du / S(s \mid b)`. The
        incidences of all causes sum with survival to one. `cause` is required when there are
        several; the rest is as in `predict_survival`.
        """
        place = self.cohort.cause_status(cause) - 1
        request = Request.of(self.cohort, cohort, landmark, times)
        return self._forecaster(request, level, seed).event_table("incidence", place)

    def predict_marker(
        self,
        cohort: Cohort | None = None,
        *,
        landmark: float,
        times: Any,
        level: float | None = 0.95,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The mean true marker, in a column `predicted`, given the visits and survival so far.

        Times may precede the landmark. The interval is for the true path, and leaves out the
        error of a future measurement. The rest is as in `predict_survival`.
        """
        request = Request.of(self.cohort, cohort, landmark, times, ahead=False)
        return self._forecaster(request, level, seed).marker_table()

    def summary(self) -> Summary:
        """Both submodels, with the counts and the measures of fit."""
        cohort, options, visits = self.cohort, self.call.options, self.data.subjects.visits
        facts: dict[str, Any] = {"subjects": len(cohort), "visits": int(visits.sum())}
        counts = {
            "visits with the marker missing": len(cohort.visits) - int(visits.sum()),
            "subjects never measured": int((visits == 0).sum()),
            "late entrants": int((cohort.entry_time > self.start).sum()),
        }
        facts |= {name: count for name, count in counts.items() if count}
        for status, cause in enumerate(cohort.causes, start=1):
            facts[f"events ({cause})"] = int((cohort.status == status).sum())
        weighted = (cohort.weights != 1).any()
        variance = "sandwich" if weighted else options["variance"]
        facts["baseline"] = options["baseline"]
        facts["variance"] = "bootstrap" if self.bootstrap else variance
        facts["log-likelihood"] = f"{self.loglik:.2f}"
        facts |= {} if weighted else {"AIC": f"{self.aic:.1f}", "BIC": f"{self.bic:.1f}"}
        hazards = self.tidy()
        with np.errstate(over="ignore"):
            hazards["hazard ratio"] = np.exp(self.coef)
        tables = {
            "Hazard": hazards,
            f"Marker: {self.marker.formula}": self.longitudinal.tidy(),
            "Random effects and error": self.longitudinal.components,
        }
        notes = [
            f"On the boundary: the {name} is at the edge of its range. The fit is valid, but the "
            "standard errors of the variance components are not."
            for name in self.convergence.boundary
        ]
        if self.start != 0:
            notes.append(
                f"The hazards run from the earliest entry, at {self.start:.4g}, and the marker "
                "model describes subjects who are event-free then."
            )
        notes += [self.bootstrap.describe()] if self.bootstrap else []
        return Summary("Joint model (maximum likelihood)", facts, tables, tuple(notes))

    def plot_residuals(self) -> Any:
        """Draw two checks of the marker's submodel above two of the hazard's."""
        from jointsurv.joint.plots import residual_plot

        return residual_plot(self)

    def plot_forecast(self, patient: Any, **options: Any) -> Any:
        """Draw one patient's history and forecast, a row for each of `landmarks=`.

        `patient` is an id of the fitted cohort, or a cohort of one. The other options are
        `until`, the last time shown, and `cause`.
        """
        from jointsurv.prediction.plots import forecast_plot

        own = patient if isinstance(patient, Cohort) else self.cohort.select([patient])
        return forecast_plot(self, own, **options)
