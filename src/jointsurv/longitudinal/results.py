"""The result of `mixed_model`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import Expression, measurements
from jointsurv.cohort.groups import Grouping, for_new_subjects, group_name
from jointsurv.errors import check_option, checks_keywords
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import influence_covariance
from jointsurv.longitudinal.extremes import name_extremes
from jointsurv.longitudinal.means import MeanModel, MeanTrajectories
from jointsurv.longitudinal.model import MixedModel
from jointsurv.longitudinal.outliers import extremes_table
from jointsurv.longitudinal.paths import PREDICT_FROM, Path
from jointsurv.longitudinal.prediction import (
    MixedGroup,
    PathPredictor,
    Predictor,
    TrainingSource,
    path_design,
)
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence
from jointsurv.report.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(MeanTrajectories):
    """A fitted linear mixed model; `coef` holds the fixed effects.

    Standard errors are model-based, as in lme4, unless the cohort has sampling weights: then they
    come from `influence`. After `by=`, `coef`, `sigma` and `random_cov` are indexed by group.

    Attributes
    ----------
    call : Call
    model : MixedModel
        The designs and parameters, which hold no subject's data and are enough to predict.
    cohort, groups
        The training cohort, and its measurements by group.
    """

    call: Call
    model: MixedModel
    cohort: Cohort
    groups: tuple[MixedGroup, ...]

    @classmethod
    def of(cls, call: Call, model: MixedModel, cohort: Cohort, groups: list[MixedGroup]) -> Self:
        """Gather the solutions of the groups into one result."""
        terms = _by_group(call.options["by"], groups, model.fixed.names)
        coef = pd.Series(np.concatenate([g.solution.alpha for g in groups]), terms, name="estimate")
        blocks = [
            influence_covariance(g.influence[0], cohort.weights[g.subjects])
            if (cohort.weights != 1).any()
            else g.solution.alpha_covariance
            for g in groups
        ]
        return cls(coef, block_diag(*blocks), call, model, cohort, tuple(groups))

    @property
    def name(self) -> str:
        """The response, as the formula writes it."""
        return self.model.response.text

    @property
    def expression(self) -> Expression:
        return self.model.response

    @property
    def formula(self) -> str:
        """The response and fixed effects, as given."""
        return self.call.options["formula"]

    @property
    def by(self) -> Grouping | None:
        """The grouping whose groups were fitted separately, if any."""
        return self.call.options["by"]

    @property
    def coef_terms(self) -> list[str]:
        """The formula's term that each coefficient belongs to."""
        return [column.term for column in self.model.fixed.columns] * len(self.groups)

    @property
    def sigma(self) -> Any:
        """The standard deviation of the measurement error."""
        sigmas = {group.label: group.solution.sigma for group in self.groups}
        return self.groups[0].solution.sigma if self.by is None else pd.Series(sigmas)

    @property
    def random_cov(self) -> pd.DataFrame:
        """The covariance matrix of the random effects."""
        roots = [g.solution.sigma * g.solution.factor for g in self.groups]
        names = self.model.random.names
        index = _by_group(self.by, self.groups, names)
        return pd.DataFrame(np.vstack([root @ root.T for root in roots]), index, names)

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each subject's random effects, predicted from all their visits; NaN if never measured."""
        effects = np.full((len(self.cohort), len(self.model.random.names)), np.nan)
        for group in self.groups:
            effects[group.subjects] = Predictor(group.data, group.solution, history=False).effects
        return pd.DataFrame(effects, self.cohort.ids, self.model.random.names)

    @property
    def unused(self) -> pd.Series:
        """The reason why a subject took no part in the fit, by id."""
        absent = np.ones(len(self.cohort), dtype=bool)
        absent[np.concatenate([group.subjects for group in self.groups])] = False
        return pd.Series(f"{self.name} never measured", self.cohort.ids[absent], name="reason")

    @property
    def loglik(self) -> float:
        """The maximised log-likelihood, restricted under REML."""
        return sum(group.solution.loglik for group in self.groups)

    @property
    def influence(self) -> pd.DataFrame:
        """The derivative of `coef` in each subject's weight."""
        influence = np.zeros((len(self.cohort), len(self.groups), len(self.model.fixed.columns)))
        for place, group in enumerate(self.groups):
            influence[group.subjects, place] = group.influence[0]
        return pd.DataFrame(
            influence.reshape(len(self.cohort), -1), self.cohort.ids, self.coef.index
        )

    @property
    def convergence(self) -> Convergence:
        """The solver's record; with groups, that of the slowest, and the boundaries of all."""
        records = [group.solution.convergence for group in self.groups]
        boundary = tuple(
            name if self.by is None else f"{name} in group {group.label}"
            for group in self.groups
            for name in group.solution.convergence.boundary
        )
        return replace(max(records, key=lambda record: record.iterations), boundary=boundary)

    @property
    def extremes(self) -> pd.DataFrame:
        """The measurements that lie six or more standard deviations from what the rest predict.

        Each is compared with its subject's other visits and with the population, under the model
        fitted without the extreme ones. They remain in this fit: `without_extremes` removes them.

        The table has the id, the time, the `value`, the `expected` value and the standardised
        `residual`, then the columns that a transformed marker was computed from. The most extreme
        comes first, and the index gives the row of `cohort.visits`.
        """
        return self._extremes.copy()

    @cached_property
    def _extremes(self) -> pd.DataFrame:
        return extremes_table(self.expression, self.cohort, self.groups)

    def refit(self, cohort: Cohort, **changes: Any) -> "MixedFit":
        """The same model fitted to another cohort; options may be changed."""
        return self.call.on(cohort, **changes)

    def with_response(self, column: str) -> Self:
        """This fit, set to `refit` itself with a column in place of its response."""
        options = {**self.call.options, "formula": f"`{column}` ~{self.formula.partition('~')[2]}"}
        return replace(self, call=replace(self.call, options=options))

    def measured(self, cohort: Cohort) -> tuple[Array, Array]:
        """The visits of `cohort` at which the marker was measured, and its values."""
        return measurements(self.model.response, cohort)

    def path(self, cohort: Cohort, predict_from: str = "history") -> Path:
        """The predicted path of each subject of `cohort`, in the form that hazard models use."""
        check_option("predict_from", predict_from, PREDICT_FROM)
        paths = PathPredictor(self.model, *self._split(cohort), predict_from == "history")
        return paths.path(TrainingSource(self.cohort, self.groups, paths))

    def draw(self, cohort: Cohort, rng: np.random.Generator) -> tuple[Path, Array]:
        """A new true path from the fitted model for each subject, and the error's SD for each."""
        cohort, groups = self._split(cohort)
        design = path_design(self.model, cohort)
        terms, sigma = design.subject_part(cohort), np.zeros(len(cohort))
        for group in groups:
            own, solution = group.subjects, group.solution
            effects = (
                rng.normal(0, solution.sigma, (len(own), len(solution.factor))) @ solution.factor.T
            )
            terms[own] *= np.hstack([np.tile(solution.alpha, (len(own), 1)), effects])
            sigma[own] = solution.sigma
        always = np.full(len(cohort), -np.inf)
        return Path(np.arange(len(cohort)), always, design.on_basis(terms), design.basis), sigma

    def _adopt(self, cohort: Cohort | None) -> tuple[Cohort, Grouping | None]:
        """The cohort on the model's time axis, and its subjects' groups."""
        if cohort is None or cohort is self.cohort:
            return self.cohort, self.by
        cohort = self.model.axis.adopt(cohort)
        return cohort, for_new_subjects(self.by, cohort)

    def _split(self, cohort: Cohort) -> tuple[Cohort, Sequence[MixedGroup]]:
        """The cohort on the model's time axis, and its measurements by fitted group."""
        cohort, by = self._adopt(cohort)
        return cohort, self.groups if cohort is self.cohort else self.model.split(cohort, by)

    @checks_keywords
    def predict(
        self,
        cohort: Cohort | None = None,
        *,
        times: Any = None,
        predict_from: str = "all_visits",
    ) -> pd.DataFrame:
        """Predict the marker, free of measurement error: x(t)′α + z(t)′b.

        Parameters
        ----------
        cohort : Cohort, optional
            The subjects, who may be new. By default those of the fit.
        times : array_like, optional
            Times at which to predict for every subject. By default, at each measured visit.
        predict_from : {"all_visits", "history"}
            Predict b from all of a subject's visits, or from those strictly before each time.
            With no visit to go on, b is zero. After `by=`, someone with neither a visit nor a
            group gets the groups' paths averaged by their sizes.

        Returns
        -------
        DataFrame
            The id, the time, `predicted`, and `population`, which is x(t)′α alone. At visits
            it also has `observed`.
        """
        cohort, by = self._adopt(cohort)
        return self.model.predict(cohort, times=times, predict_from=predict_from, by=by)

    def _mean_model(self) -> MeanModel:
        groups = None if self.by is None else (group_name(self.by), list(self.model.solutions))
        return MeanModel(self.name, self.model.fixed, self.cohort, groups)

    def summary(self) -> Summary:
        """The fixed effects, the variance components and the counts."""
        used = sum(len(group.data.time) for group in self.groups)
        facts = {"subjects": len(self.cohort) - len(self.unused), "visits": used}
        if used < len(self.cohort.visits):
            facts["visits with the marker missing"] = len(self.cohort.visits) - used
        if len(self.unused):
            facts["subjects never measured"] = len(self.unused)
        notes = tuple(
            f"On the boundary: the {name} is at the edge of its range. The fit is valid, and "
            "fewer random effects would describe these data as well."
            for name in self.convergence.boundary
        )
        if len(self._extremes):
            named = name_extremes(self.name, self._extremes)
            notes += (f"{named} The fit uses all values; see its `extremes`.",)
        return Summary(
            f"Linear mixed model ({self.call.options['method'].upper()}): {self.formula}",
            {**facts, "log-likelihood": f"{self.loglik:.2f}"},
            {"": self.tidy(), "Random effects and error": self._components()},
            notes,
        )

    def _components(self) -> pd.DataFrame:
        names, tables = self.model.random.names, {}
        for group in self.groups:
            root = group.solution.sigma * group.solution.factor
            sd = np.linalg.norm(root, axis=1)
            unit = root / np.where(sd > 0, sd, np.nan)[:, None]
            table = pd.DataFrame({"sd": sd}, names)
            for place, name in enumerate(names[:-1]):
                table[f"corr. with {name}"] = pd.Series(unit @ unit[place], names).iloc[place + 1 :]
            table.loc["error", "sd"] = group.solution.sigma
            tables[group.label] = table
        return table if self.by is None else pd.concat(tables)

    @checks_keywords
    def plot(self, *, ids: Sequence[Any] | None = None) -> Any:  # type: ignore[override]
        """Draw some subjects' measurements and fitted paths.

        `ids` chooses them. By default eight are shown, spread over the range of the marker's mean.
        """
        from jointsurv.longitudinal.plots import fitted_paths

        shown = None if ids is None else self.cohort.select(ids).ids
        return fitted_paths(self.predict(), shown, self.model.axis.label, self.name)


def _by_group(by: Grouping | None, groups: Sequence[MixedGroup], names: list[str]) -> pd.Index:
    if by is None:
        return pd.Index(names)
    pairs = [(group.label, name) for group in groups for name in names]
    return pd.MultiIndex.from_tuples(pairs, names=["group", "term"])
