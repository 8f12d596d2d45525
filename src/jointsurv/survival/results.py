"""What the results of `cox` and `average_effect` share."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import check_option
from jointsurv.inference.bootstrap import Bootstrap, Replicates
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import Estimates
from jointsurv.numerics.solvers import Convergence
from jointsurv.survival.influence import Solved
from jointsurv.survival.variance import covariance_of


@dataclass(frozen=True, eq=False, repr=False)
class HazardFit(Estimates):
    """A fitted hazard model; `coef` holds log hazard ratios, the markers' first.

    Attributes
    ----------
    bootstrap : Replicates or None
        With a bootstrap variance, its `estimates` and its `failures`.
    start, horizon : float
        The events used are those in (start, horizon].
    """

    solved: Solved
    call: Call
    bootstrap: Replicates | None
    start: float
    horizon: float

    @classmethod
    def build(cls, solved: Solved, call: Call, variance: str | Bootstrap, **fields: Any) -> Self:
        """The result of solved equations, with the variance asked for."""
        covariance, replicates = covariance_of(solved, call, variance)
        coef = pd.Series(solved.estimates, solved.data.names, name="estimate")
        return cls(coef, covariance, solved, call, replicates, **fields)

    @property
    def cohort(self) -> Cohort:
        """The cohort that was fitted."""
        return self.solved.data.cohort

    @property
    def convergence(self) -> Convergence:
        """The solver's record."""
        return self.solved.convergence

    @property
    def unused(self) -> pd.Series:
        """The reason why a subject was never at risk, by id."""
        return self.solved.data.unused(self.start, self.horizon)

    @property
    def n_subjects(self) -> int:
        """The number of subjects who were at risk at some time."""
        return len(self.cohort) - len(self.unused)

    @property
    def n_events(self) -> int:
        """The number of events used."""
        return len(self.solved.at.equations.sets.event_set)

    def refit(self, cohort: Cohort, **changes: Any) -> Self:
        """The whole analysis again on another cohort, markers included; options may be changed."""
        return self.call.on(cohort, **changes)

    @property
    def influence(self) -> pd.DataFrame:
        """The derivative of `coef` in each subject's weight, through every stage of the fit.

        Leaving a subject out changes the estimates by about minus their weight times their row.
        """
        return pd.DataFrame(self.solved.influence.total, self.solved.influence.ids, self.coef.index)

    @property
    def influence_parts(self) -> dict[str, pd.DataFrame]:
        """`influence` as a sum of tables, one for each route that a subject's weight takes."""
        influence = self.solved.influence
        return {
            name: pd.DataFrame(part, influence.ids, self.coef.index)
            for name, part in influence.parts.items()
        }

    def variance_ladder(self) -> pd.DataFrame:
        """Standard errors as the influence's parts are added, from the sandwich to the whole."""
        influence = self.solved.influence
        running = np.cumsum(list(influence.parts.values()), axis=0) * influence.weights[:, None]
        steps = [("+ " if place else "") + name for place, name in enumerate(influence.parts)]
        return pd.DataFrame(np.linalg.norm(running, axis=1), steps, self.coef.index)

    def most_influential(self, term: str | None = None, count: int = 5) -> pd.Series:
        """The subjects who move one estimate (by default the first) most, and by how much."""
        term = self.coef.index[0] if term is None else term
        check_option("term", term, list(self.coef.index))
        shift = self.influence[term] * self.solved.influence.weights
        return shift.iloc[np.argsort(-shift.abs().to_numpy(), kind="stable")[:count]]

    def plot_influence(self, term: str | None = None, count: int = 5, **options: Any) -> Any:
        """Draw each subject's pull on one estimate against their exit time, naming the largest."""
        from jointsurv.survival.plots import influence_plot

        return influence_plot(self, term, count, **options)

    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"subjects": self.n_subjects, "events": self.n_events}
        for reason, count in self.unused.value_counts().items():
            facts[f"not used, {reason}"] = count
        for marker in self.solved.data.markers:
            missing = len(self.cohort.visits) - len(marker.measured(self.cohort)[0])
            facts |= {f"visits without {marker.name}": missing} if missing else {}
        options = self.call.options
        facts |= {"cause": options["cause"]} if options["cause"] else {}
        facts |= {"strata": len(self.solved.data.strata)} if options["strata"] is not None else {}
        if any(path.source for path in self.solved.data.paths):
            facts["marker predicted from"] = options["predict_from"].replace("_", " ")
        facts["ties"] = options["ties"].capitalize()
        return {**facts, "variance": "bootstrap" if self.bootstrap else options["variance"]}

    def _notes(self) -> tuple[str, ...]:
        return (self.bootstrap.describe(),) if self.bootstrap else ()
