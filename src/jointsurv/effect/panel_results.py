"""The result of `marker_panel`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from jointsurv.effect.panel_rows import Analysis, Row, cox_beside
from jointsurv.effect.panel_tables import comparison_table, error_table
from jointsurv.effect.results import EffectFit
from jointsurv.errors import JointsurvError, OptionError, check_option
from jointsurv.inference.estimates import Summarised, normal_quantile
from jointsurv.report.summary import Summary
from jointsurv.survival.cox import CoxFit

SCALED = ("estimate", "se", "model_se", "bootstrap_se")


@dataclass(frozen=True, eq=False, repr=False)
class MarkerPanel(Summarised):
    """Cox's estimate and the average effect of each of several markers.

    Methods that show estimates take `per`: "sd" for a log hazard ratio per standard deviation of
    the true marker at entry, which makes markers comparable, or "unit" for one per unit. That
    deviation is the mixed model's, free of measurement error as the estimates are, and is taken as
    known. Where they take `variance`, it is "influence" or "bootstrap".

    Attributes
    ----------
    models : dict
        Each marker's mixed-model formula, by label.
    """

    analysis: Analysis
    models: Mapping[str, str]
    rows: Mapping[str, Row]
    errors: Mapping[str, JointsurvError]
    limit: str | None

    @property
    def horizon(self) -> float:
        """The horizon of every row."""
        assert self.analysis.horizon is not None
        return float(self.analysis.horizon)

    @property
    def failures(self) -> pd.Series:
        """Why each marker that has no estimate failed."""
        reasons = {
            label: f"{type(error).__name__}: {error}" for label, error in self.errors.items()
        }
        return pd.Series(reasons, dtype=object, name="reason").rename_axis("marker")

    def effect(self, marker: str) -> EffectFit:
        """One marker's `average_effect` in full, with its diagnostics. It is fitted again."""
        check_option("marker", marker, list(self.models))
        return self.analysis.effect(self.models[marker])

    def cox(self, marker: str) -> CoxFit:
        """The same for its Cox model."""
        return cox_beside(self.effect(marker))

    def tidy(
        self, level: float = 0.95, *, per: str = "sd", variance: str = "influence"
    ) -> pd.DataFrame:
        """A row for each marker that was fitted and each estimator, "Cox" or "average".

        `se` is from the influence values, and `model_se` is Cox's usual one, which takes the
        predicted paths as known. `lower`, `upper`, `z` and `p` follow `variance`.
        """
        check_option("per", per, ("sd", "unit"))
        check_option("variance", variance, ("influence", "bootstrap"))
        table = pd.concat(
            {label: row.numbers for label, row in self.rows.items()}, names=["marker"]
        )
        if variance == "bootstrap" and "bootstrap_se" not in table:
            raise OptionError("This panel has no bootstrap. Fit it with bootstrap=200, say.")
        error = "se" if variance == "influence" else "bootstrap_se"
        z = table["estimate"] / table[error]
        if per == "sd":
            scaled = table.columns.intersection(SCALED)
            table[scaled] = table[scaled].mul(table["baseline_sd"], axis=0)
        margin, estimate = normal_quantile(level) * table[error], table["estimate"]
        return table.assign(
            lower=estimate - margin, upper=estimate + margin, z=z, p=2 * ndtr(-z.abs())
        )

    def table(
        self, level: float = 0.95, *, per: str = "sd", variance: str = "influence"
    ) -> pd.DataFrame:
        """For print: a row for each marker, with its counts and both estimates side by side."""
        return comparison_table(
            list(self.models), self.tidy(level, per=per, variance=variance), level
        )

    def error_table(self, *, per: str = "sd") -> pd.DataFrame:
        """For print: each average effect with its influence and its bootstrap error."""
        return error_table(list(self.models), self.tidy(per=per, variance="bootstrap"))

    def summary(self) -> Summary:
        """The table, the window, and a note of every marker that failed or needs care."""
        cohort, tidy = self.analysis.cohort, self.tidy()
        facts = {
            "horizon": f"{self.horizon:.4g} {cohort.unit or ''}".rstrip(),
            "adjusters": self.analysis.formula or "none",
            "estimates": "log hazard ratios per standard deviation of the true marker at entry",
            "variance": "influence",
        }
        notes = [self.limit] if self.limit else []
        if np.ptp(tidy["start"]) > cohort.tolerance:
            notes.append(
                f"The windows start between {tidy['start'].min():.4g} and {tidy['start'].max():.4g}"
                ", as each marker allows. Give start= to make them one."
            )
        if gaps := [f"{k} {row.unmeasured:,}" for k, row in self.rows.items() if row.unmeasured]:
            notes.append(f"Visits without the marker, which are left out: {'; '.join(gaps)}.")
        for label, row in self.rows.items():
            notes += [f"{label}: {note}" for note in row.notes]
            if row.numbers["baseline_sd"].isna().any():
                notes.append(f"{label} is the same for everyone at entry; see table(per='unit').")
        notes += [f"{label} was not fitted. {reason}" for label, reason in self.failures.items()]
        tables = {"": self.table()}
        if self.analysis.bootstrap:
            heading = (
                f"Errors of the average effect ({self.analysis.bootstrap.replicates} replicates)"
            )
            tables[heading] = self.error_table()
        return Summary("Panel of markers", facts, tables, tuple(notes))

    def plot(
        self, level: float = 0.95, *, per: str = "sd", variance: str = "influence", ax: Any = None
    ) -> Any:
        """Draw a forest plot of both estimates of each marker, and return the axes."""
        from jointsurv.report.forest import paired_forest

        unit = "SD of the true marker at entry" if per == "sd" else "unit"
        label = f"log hazard ratio per {unit}, with {level:.0%} interval"
        return paired_forest(self.tidy(level, per=per, variance=variance), label, ax=ax)
