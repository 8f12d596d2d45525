"""The result of `mixed_model`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.formulas import Expression, measurements
from jointsurv.cohort.groups import Grouping, for_new_subjects, group_codes, regroup
from jointsurv.cohort.times import read_times
from jointsurv.errors import DataError, check_option, listing
from jointsurv.inference.estimates import Estimates, influence_covariance
from jointsurv.longitudinal.paths import PREDICT_FROM, Path, pieces_at, separate
from jointsurv.longitudinal.prediction import (
    Measurements,
    MixedGroup,
    PathPredictor,
    Predictor,
    Specification,
    measure,
    path_design,
)
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence
from jointsurv.report.summary import Summary


@dataclass(frozen=True, eq=False)
class MixedCall:
    """The arguments of a call of `mixed_model`."""

    formula: str
    random: str | None
    method: str
    by: Grouping | None


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(Estimates):
    """A fitted linear mixed model; `coef` holds the fixed effects.

    Standard errors are model-based, as in lme4, unless the cohort has sampling weights: then they
    come from `influence`. After `by=`, `coef`, `sigma` and `random_cov` are indexed by group.
    """

    cohort: Cohort
    call: MixedCall
    model: Specification
    groups: tuple[MixedGroup, ...]

    @classmethod
    def of(
        cls, cohort: Cohort, call: MixedCall, model: Specification, groups: list[MixedGroup]
    ) -> Self:
        """Gather the solutions of the groups into one result."""
        terms = _by_group(call, groups, model.fixed.names)
        coef = pd.Series(np.concatenate([g.solution.alpha for g in groups]), terms, name="estimate")
        blocks = [
            influence_covariance(g.solution.influence[0], cohort.weights[g.subjects])
            if (cohort.weights != 1).any()
            else g.solution.alpha_covariance
            for g in groups
        ]
        return cls(coef, block_diag(*blocks), cohort, call, model, tuple(groups))

    @property
    def name(self) -> str:
        """The response, as the formula writes it."""
        return self.model.response.text

    @property
    def expression(self) -> Expression:
        return self.model.response

    @property
    def sigma(self) -> Any:
        """The standard deviation of the measurement error."""
        sigmas = {group.label: group.solution.sigma for group in self.groups}
        return self.groups[0].solution.sigma if self.call.by is None else pd.Series(sigmas)

    @property
    def random_cov(self) -> pd.DataFrame:
        """The covariance matrix of the random effects."""
        roots = [g.solution.sigma * g.solution.factor for g in self.groups]
        names = self.model.random.names
        index = _by_group(self.call, self.groups, names)
        return pd.DataFrame(np.vstack([root @ root.T for root in roots]), index, names)

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each subject's random effects, predicted from all their visits; NaN if never measured."""
        effects = np.full((len(self.cohort), len(self.model.random.names)), np.nan)
        for group in self.groups:
            effects[group.subjects] = group.solution.effects
        return pd.DataFrame(effects, self.cohort.ids, self.model.random.names)

    @property
    def unused(self) -> pd.Series:
        """The reason why a subject took no part in the fit, by id."""
        absent = self.random_effects.iloc[:, 0].isna()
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
            influence[group.subjects, place] = group.solution.influence[0]
        return pd.DataFrame(
            influence.reshape(len(self.cohort), -1), self.cohort.ids, self.coef.index
        )

    @property
    def convergence(self) -> Convergence:
        """The solver's record; with groups, that of the slowest, and the boundaries of all."""
        records = [group.solution.convergence for group in self.groups]
        boundary = tuple(
            name if self.call.by is None else f"{name} in group {group.label}"
            for group in self.groups
            for name in group.solution.convergence.boundary
        )
        return replace(max(records, key=lambda record: record.iterations), boundary=boundary)

    def refit(self, cohort: Cohort) -> "MixedFit":
        """The same model fitted to another cohort."""
        from jointsurv.longitudinal.mixed import mixed_model

        return mixed_model(cohort, **{**vars(self.call), "by": regroup(self.call.by, cohort)})

    def measured(self, cohort: Cohort) -> tuple[Array, Array]:
        """The visits of `cohort` at which the marker was measured, and its values."""
        return measurements(self.model.response, cohort)

    def path(self, cohort: Cohort, predict_from: str = "history") -> Path:
        """The predicted path of each subject of `cohort`, in the form that hazard models use."""
        check_option("predict_from", predict_from, PREDICT_FROM)
        history = predict_from == "history"
        return PathPredictor(self.model, self.cohort, cohort, self._split(cohort), history).path()

    def draw(self, cohort: Cohort, rng: np.random.Generator) -> tuple[Path, Array]:
        """A new true path from the fitted model for each subject, and the error's SD for each."""
        design = path_design(self.model, cohort)
        terms, sigma = design.subject_part(cohort), np.zeros(len(cohort))
        for group in self._split(cohort):
            own, solution = np.unique(group.data.subject), group.solution
            effects = (
                rng.normal(0, solution.sigma, (len(own), len(solution.factor))) @ solution.factor.T
            )
            terms[own] *= np.hstack([np.tile(solution.alpha, (len(own), 1)), effects])
            sigma[own] = solution.sigma
        always = np.full(len(cohort), -np.inf)
        return Path(np.arange(len(cohort)), always, design.on_basis(terms), design.basis), sigma

    def _split(self, cohort: Cohort) -> list[MixedGroup]:
        """The fitted groups, each with the measurements of its members in `cohort`."""
        if cohort is self.cohort:
            return list(self.groups)
        require_cohort(cohort, self.cohort)
        data = measure(self.model, cohort)
        if self.call.by is None:
            return [replace(self.groups[0], data=data)]
        fitted = {group.label: group for group in self.groups}
        by = for_new_subjects(self.call.by, cohort)
        codes, labels = group_codes(cohort, by, "by", np.isin(np.arange(len(cohort)), data.subject))
        present = np.unique(codes[data.subject])
        unseen = [labels[code] for code in present if labels[code] not in fitted]
        if unseen:
            raise DataError(f"The model was fitted to no group {listing(unseen)}.")
        return [
            replace(fitted[labels[c]], data=data.take(codes[data.subject] == c)) for c in present
        ]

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
            With no visit to go on, b is zero.

        Returns
        -------
        DataFrame
            The id, the time, `predicted`, and `population`, which is x(t)′α alone. At visits
            it also has `observed`.
        """
        check_option("predict_from", predict_from, PREDICT_FROM)
        cohort = self.cohort if cohort is None else cohort
        tables = []
        for group in self._split(cohort):
            data, solution = group.data, group.solution
            at = data if times is None else self._on_grid(cohort, data, times)
            predictor = Predictor(data, solution, history=predict_from == "history")
            start = data.time if predictor.history else np.full(len(predictor.rows), -np.inf)
            when = at.time if times is None else cohort.snap(at.time)
            piece = pieces_at(data.subject[predictor.rows], start, at.subject, when, side="left")
            population = at.fixed @ solution.alpha
            own = np.where(piece < 0, 0, (at.random * predictor.effects[piece]).sum(axis=1))
            table = {cohort.roles.id: cohort.ids[at.subject], cohort.roles.time: at.time}
            table |= {"observed": at.response} if times is None else {}
            table |= {"predicted": population + own, "population": population}
            tables.append(pd.DataFrame(table))
        return pd.concat(tables).sort_values(cohort.roles.id, kind="stable", ignore_index=True)

    def _on_grid(self, cohort: Cohort, data: Measurements, times: Any) -> Measurements:
        times = read_times(times)
        subjects = np.arange(len(cohort)) if self.call.by is None else np.unique(data.subject)
        x, z = (
            (design.subject_part(cohort)[subjects, None] * design.time_part(times)).reshape(
                len(subjects) * len(times), -1
            )
            for design in (separate(self.model.fixed, cohort), separate(self.model.random, cohort))
        )
        subject = np.repeat(subjects, len(times))
        return Measurements(subject, np.tile(times, len(subjects)), np.empty(0), x, z)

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
        return Summary(
            f"Linear mixed model ({self.call.method.upper()}): {self.call.formula}",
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
        return table if self.call.by is None else pd.concat(tables)

    def plot(self, **options: Any) -> Any:
        """Draw some subjects' measurements and fitted paths; `ids=` chooses them."""
        from jointsurv.longitudinal.plots import fitted_paths

        return fitted_paths(self, **options)


def _by_group(call: MixedCall, groups: Any, names: list[str]) -> pd.Index:
    if call.by is None:
        return pd.Index(names)
    pairs = [(group.label, name) for group in groups for name in names]
    return pd.MultiIndex.from_tuples(pairs, names=["group", "term"])
