"""The result of `average_effect`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.effect.estimators import Averaged, Root, estimate
from jointsurv.effect.horizon import Window
from jointsurv.errors import OptionError, check_count, check_option
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import wald_table
from jointsurv.inference.presentation import Wording
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import sum_by
from jointsurv.report.summary import Summary
from jointsurv.survival.changing import tests_of_basis
from jointsurv.survival.guard import check_extremes
from jointsurv.survival.influence import RISK_SETS
from jointsurv.survival.results import HazardFit
from jointsurv.survival.wording import hazard_wording


@dataclass(frozen=True, eq=False, repr=False)
class EffectFit(HazardFit):
    """Average effects over the window from `start` to `horizon`, and the adjusters' effects.

    Attributes
    ----------
    of : list of str
        The terms whose effect is an average.
    method : str
        The estimator that ran.
    knot : float or None
        The time at which the spline bends, if it does.
    limit : str or None
        Why the data support no later horizon, when the horizon was left to them.
    censoring_weights : DataFrame
        W(t) at each event time, a column for each group; NaN once a group has died out.
    effective_events : float
        The number of equally weighted events that would be as informative, (Σq)²/Σq².
    """

    of: list[str]
    method: str
    knot: float | None
    limit: str | None
    censoring_weights: pd.DataFrame
    effective_events: float
    root: Root
    group_codes: Array  # each subject's censoring group, which spares a diagnostic the tree

    @classmethod
    def from_solution(
        cls, solved: Averaged, window: Window, groups: list, call: Call, notes: tuple[str, ...]
    ) -> Self:
        """The result of solved equations, with the variance that the call asks for."""
        sets, variance = solved.at.equations.sets, call.options["variance"]
        times = np.unique(sets.time)
        weights = window.censoring.at(times).T
        labels = pd.Index(times, name="time"), pd.Index(groups, tupleize_cols=False)
        held = {
            "censoring": pd.Series(window.censoring.group, solved.data.cohort.ids).clip(lower=0),
            "split_on": None,
        }
        check = check_extremes(solved, call, (window.start, window.horizon), **held)
        return cls(
            **cls.shared_fields(solved, call, variance, window.start, window.horizon),
            notes=(*_remarks(solved, window), *notes),
            extremes_check=check,
            of=[solved.data.names[term] for term in solved.averaged],
            method=solved.method,
            knot=solved.knot,
            limit=window.limit,
            censoring_weights=pd.DataFrame(np.where(weights > 0, weights, np.nan), *labels),
            effective_events=float(sets.mass.sum() ** 2 / (sets.event_weight**2).sum()),
            root=solved.root,
            group_codes=window.censoring.group,
        )

    def _solved(self) -> Averaged:
        groups = self.group_codes, list(self.group_labels)
        return estimate(self._data(), groups, self.call.options, self.root)[0]

    @property
    def group_labels(self) -> pd.Index:
        """The names of the censoring groups."""
        return self.censoring_weights.columns

    @property
    def censoring_groups(self) -> pd.Series:
        """Each subject's censoring group, by id; a tree's groups are labelled with their rules."""
        ids = self._training().ids
        groups = pd.Categorical.from_codes(self.group_codes, self.group_labels)
        return pd.Series(groups, ids, name="censoring group")

    @property
    def largest_weight(self) -> float:
        """The largest censoring weight of anyone at risk at an event."""
        return float(np.nanmax(self.censoring_weights.to_numpy()))

    def _term(self, term: str | None) -> str:
        term = self.of[0] if term is None else term
        changing = [column.covariate for column in self.terms.columns if column.changes]
        check_option("term", term, list(dict.fromkeys([*self.of, *changing])))
        return term

    def effect_over_time(self, term: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """The fitted β(t) of one averaged term (by default the first) at each event time.

        Only the spline lets the data shape it: "ipcw" and "reweighted" fit a constant, and
        "scaled" a multiple of 1/V(t). An adjuster that the formula lets change may be named too.

        Returns
        -------
        DataFrame
            `time`, `estimate`, `se`, `lower`, `upper`; `share`, the weight of that time in the
            average; `variance`, which is V(t); and `stratum`, if there are strata.
        """
        return self._curve(self._solved(), self._term(term), level)

    def _curve(self, solved: Averaged, term: str, level: float) -> pd.DataFrame:
        equations, place = solved.at.equations, solved.data.names.index(term)
        sets, covariance = equations.sets, self._parameter_covariance(solved)
        basis = equations.basis * (equations.term == place)
        se = np.sqrt(np.einsum("ks,ks->k", basis @ covariance, basis))
        table = wald_table(pd.Series(solved.at.coefficients[:, place]), se, level)
        table = table.drop(columns=["z", "p"]).assign(
            share=solved.share, variance=sets.variance[:, place]
        )
        table.insert(0, "time", sets.time)
        if self.call.options["strata"] is not None:
            table["stratum"] = [solved.data.strata[code] for code in sets.stratum]
        return table.sort_values("time", kind="stable", ignore_index=True)

    def _parameter_covariance(self, solved: Averaged) -> Array:
        kind = self.call.options["variance"]
        if kind == "model":
            return solved.at.model_covariance
        return solved.parameter_influence.covariance(RISK_SETS if kind == "sandwich" else None)

    def test_constant(self) -> pd.DataFrame:
        """Wald tests that β(t) is constant, for each term whose shape was fitted to the data."""
        solved = self._solved()
        data, equations = solved.data, solved.at.equations
        shaped = {*data.changing, *(term for term, knots in self.root.term_knots.items() if knots)}
        shaped -= set(solved.averaged) if self.method == "scaled" else set()
        if not shaped:
            raise OptionError(
                "No effect in this fit is free to change with time. method='spline' frees the "
                "averaged terms, where their events allow it."
            )
        labels = [(data.covariates[term].steady_term, data.names[term]) for term in equations.term]
        changing, covariance = (
            [data.names[t] for t in sorted(shaped)],
            self._parameter_covariance(solved),
        )
        return tests_of_basis(equations.basis, labels, changing, self.root.theta, covariance)

    def local_effects(self, term: str | None = None, pieces: int = 6) -> pd.DataFrame:
        """Rough estimates of β(t) in periods with equal numbers of events, to check the shape.

        Each is one Newton step from the fitted β(t), with a model-based standard error.

        Returns
        -------
        DataFrame
            The mean event `time`, the `estimate` and its `se`, for each period.
        """
        check_count("pieces", pieces, 1)
        return _local_effects(self._solved(), self._term(term), pieces)

    def _table(self, level: float) -> pd.DataFrame:
        role = np.where(self.coef.index.isin(self.of), "average", "adjuster")
        return super()._table(level).assign(role=role)

    def _wording(self) -> Wording:
        return hazard_wording(self, self.cohort.unit, averaged=True)

    def summary(self) -> Summary:
        """The estimates, the window, the counts, and how heavy the weights are."""
        unit = f" {self.cohort.unit}" if self.cohort is not None and self.cohort.unit else ""
        weights = {
            "censoring groups": self.censoring_weights.shape[1],
            "largest censoring weight": f"{self.largest_weight:.1f}",
            "effective events": round(self.effective_events),
        }
        window = {"window": f"{self.start:.4g} to {self.horizon:.4g}{unit}"}
        return self._summary(f"Average effect ({self.method})", window, weights)

    def plot(self, *, terms: Any = None, **options: Any) -> Any:
        """Draw each averaged effect over time with its average, and the censoring weights."""
        from jointsurv.effect.plots import effect_plot

        solved = self._solved()
        terms = self.of if terms is None else [terms] if isinstance(terms, str) else terms
        shared = [] if self.method == "scaled" else ["stratum"]
        curves = {term: self._curve(solved, self._term(term), 0.95) for term in terms}
        return effect_plot(
            {term: curve.drop(columns=shared, errors="ignore") for term, curve in curves.items()},
            {term: _local_effects(solved, term, 6) for term in terms},
            self.coef[self.of],
            (self.start, self.horizon),
            self.censoring_weights,
            self.cohort.unit,
            **options,
        )


def _local_effects(solved: Averaged, term: str, pieces: int) -> pd.DataFrame:
    at, place = solved.at, solved.data.names.index(term)
    sets, information = at.equations.sets, at.information_of(place)[:, place]
    event_time = sets.time[sets.event_set]
    edges = np.quantile(event_time, np.arange(1, pieces) / pieces, method="inverted_cdf")
    weight = np.bincount(sets.event_set, sets.event_weight**2) / sets.mass
    step = information * at.coefficients[:, place] + at.residual[:, place]
    columns = np.column_stack([information, information * sets.time, step, information * weight])
    sums = sum_by(np.searchsorted(edges, sets.time), columns, pieces)
    total, time, effect, spread = sums[sums[:, 0] > 1e-9 * information.sum()].T
    return pd.DataFrame(
        {"time": time / total, "estimate": effect / total, "se": np.sqrt(spread) / total}
    )


def _remarks(solved: Averaged, window: Window) -> list[str]:
    """What a summary should say of the horizon, and of the shape and variance of each effect."""
    notes = [f"The horizon is the last time before {window.limit}."] if window.limit else []
    for term, shape in solved.simplified.items():
        notes.append(f"The effect of {term} is fitted as {shape}: its events allow no more.")
    for place, share in zip(solved.averaged, solved.share @ solved.variance.floored, strict=True):
        term = solved.data.names[place]
        if place in solved.data.changing:
            notes.append(f"{term} is the average of the β(t) that the formula gives it.")
        if solved.method != "ipcw" and share >= 0.005:
            notes.append(
                f"{term} barely varies in the risk sets of {share:.0%} of the weighted events; "
                "V(t) is held at its floor there."
            )
    return notes
