"""The result of `average_effect`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.effect.estimators import Averaged
from jointsurv.errors import check_count, check_option
from jointsurv.inference.estimates import normal_quantile
from jointsurv.numerics.linalg import sum_by
from jointsurv.report.summary import Summary
from jointsurv.survival.influence import RISK_SETS
from jointsurv.survival.results import HazardFit


@dataclass(frozen=True, eq=False, repr=False)
class EffectFit(HazardFit):
    """Average effects over the window from `start` to `horizon`, and the adjusters' effects.

    Attributes
    ----------
    limit : str or None
        Why the data support no later horizon, when the horizon was left to them.
    """

    solved: Averaged
    limit: str | None
    group_labels: pd.Index

    @property
    def of(self) -> list[str]:
        """The terms whose effect is an average."""
        return list(self.coef.index[self.solved.averaged])

    @property
    def knot(self) -> float | None:
        """The time at which the spline bends, if it does."""
        return self.solved.knot

    @property
    def censoring_groups(self) -> pd.Series:
        """Each subject's censoring group, by id; a tree's groups are labelled with their rules."""
        groups = pd.Categorical.from_codes(self.solved.weighting.group, self.group_labels)
        return pd.Series(groups, self.cohort.ids, name="censoring group")

    @property
    def censoring_weights(self) -> pd.DataFrame:
        """W(t) at each event time, a column for each group; NaN once a group has died out."""
        times = np.unique(self.solved.at.equations.sets.time)
        weights = self.solved.weighting.at(times).T
        index = pd.Index(times, name="time")
        return pd.DataFrame(np.where(weights > 0, weights, np.nan), index, self.group_labels)

    @property
    def largest_weight(self) -> float:
        """The largest censoring weight of anyone at risk at an event."""
        return float(self.solved.at.equations.sets.members.censoring.max())

    @property
    def effective_events(self) -> float:
        """The number of equally weighted events that would be as informative, (Σq)²/Σq²."""
        weight = self.solved.at.equations.sets.event_weight
        return float(weight.sum() ** 2 / (weight @ weight))

    def _term(self, term: str | None) -> int:
        term = self.of[0] if term is None else term
        check_option("term", term, self.of)
        return int(self.coef.index.get_loc(term))

    def effect_over_time(self, term: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """The fitted β(t) of one averaged term (by default the first) at each event time.

        Only the spline lets the data shape it: "ipcw" and "reweighted" fit a constant, and
        "scaled" a multiple of 1/V(t).

        Returns
        -------
        DataFrame
            `time`, `estimate`, `se`, `lower`, `upper`; `share`, the weight of that time in the
            average; `variance`, which is V(t); and `stratum`, if there are strata.
        """
        solved, place = self.solved, self._term(term)
        equations, sets, kind = (
            solved.at.equations,
            solved.at.equations.sets,
            self.call.options["variance"],
        )
        covariance = solved.at.model_covariance
        if kind != "model":
            covariance = solved.parameter_influence.covariance(
                RISK_SETS if kind == "sandwich" else None
            )
        basis = equations.basis * (equations.term == place)
        estimate = solved.at.coefficients[:, place]
        se = np.sqrt(np.einsum("ks,ks->k", basis @ covariance, basis))
        margin = normal_quantile(level) * se
        table = pd.DataFrame({"time": sets.time, "estimate": estimate, "se": se})
        table = table.assign(lower=estimate - margin, upper=estimate + margin, share=solved.share)
        table["variance"] = sets.variance[:, place]
        if self.call.options["strata"] is not None:
            table["stratum"] = [solved.data.strata[code] for code in sets.stratum]
        return table.sort_values("time", kind="stable", ignore_index=True)

    def local_effects(self, term: str | None = None, pieces: int = 6) -> pd.DataFrame:
        """Rough estimates of β(t) in periods with equal numbers of events, to check the shape.

        Each is one Newton step from the fitted β(t), with a model-based standard error.

        Returns
        -------
        DataFrame
            The mean event `time`, the `estimate` and its `se`, for each period.
        """
        check_count("pieces", pieces, 1)
        at, place = self.solved.at, self._term(term)
        sets, information = at.equations.sets, at.information_of(place)[:, place]
        event_time = sets.time[sets.event_set]
        edges = np.quantile(event_time, np.arange(1, pieces) / pieces, method="inverted_cdf")
        weight = np.bincount(sets.event_set, sets.event_weight**2) / sets.mass
        step = information * at.coefficients[:, place] + at.residual[:, place]
        columns = np.column_stack(
            [information, information * sets.time, step, information * weight]
        )
        sums = sum_by(np.searchsorted(edges, sets.time), columns, pieces)
        total, time, estimate, spread = sums[sums[:, 0] > 1e-9 * information.sum()].T
        return pd.DataFrame(
            {"time": time / total, "estimate": estimate / total, "se": np.sqrt(spread) / total}
        )

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each term: its estimate, error and interval, and its `role`."""
        role = np.where(self.coef.index.isin(self.of), "average", "adjuster")
        return super().tidy(level).assign(role=role)

    def summary(self) -> Summary:
        """The estimates, the window, the counts, and how heavy the weights are."""
        unit = f" {self.cohort.unit}" if self.cohort.unit else ""
        facts = {
            "window": f"{self.start:.4g} to {self.horizon:.4g}{unit}",
            **self._facts(),
            "censoring groups": len(self.group_labels),
            "largest censoring weight": f"{self.largest_weight:.1f}",
            "effective events": round(self.effective_events),
        }
        notes = [f"The horizon is the last time before {self.limit}."] if self.limit else []
        for term, shape in self.solved.simplified.items():
            notes.append(f"The effect of {term} is fitted as {shape}: its events allow no more.")
        if self.solved.method != "ipcw":
            for term, share in zip(
                self.of, self.solved.share @ self.solved.variance.floored, strict=True
            ):
                if share >= 0.005:
                    notes.append(
                        f"{term} barely varies in the risk sets of {share:.0%} of the weighted "
                        "events; V(t) is held at its floor there."
                    )
        title = f"Average effect ({self.solved.method})"
        return Summary(title, facts, {"": self.tidy()}, (*notes, *self._notes()))

    def plot(self, **options: Any) -> Any:
        """Draw each averaged effect over time with its average, and the censoring weights."""
        from jointsurv.effect.plots import effect_plot

        return effect_plot(self, **options)
