"""The result of `cluster` for a mixture, which also has parameters."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy.special import entr

from jointsurv.clustering import reporting
from jointsurv.clustering.methods import OPTIONS
from jointsurv.clustering.mixture import Mixture
from jointsurv.clustering.model import ClusterModel
from jointsurv.clustering.partition import Partition
from jointsurv.clustering.profiles import Sensitivity, class_means
from jointsurv.clustering.reporting import Membership
from jointsurv.clustering.results import Clustering, Evidence
from jointsurv.clustering.trajectories import Reader, Trajectories, subject_rows_of
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import parse
from jointsurv.errors import OptionError, check_count, checks_keywords, listing
from jointsurv.inference.call import Call
from jointsurv.inference.delta import delta_method
from jointsurv.inference.estimates import Estimates
from jointsurv.inference.saving import Saveable
from jointsurv.latent.membership import log_prior
from jointsurv.latent.mixture import Evaluation, Parameters
from jointsurv.latent.mixture_fit import STEP, covariance
from jointsurv.longitudinal.distribution import Transform
from jointsurv.numerics import Array
from jointsurv.numerics.power import PowerTransform
from jointsurv.report.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class MixtureClustering(Saveable, Clustering, Estimates):  # type: ignore[misc]  # `plot` draws clusters
    """A clustering by a mixture of mixed models.

    `coef` holds each class's polynomial in time, where the means are polynomials, and then the
    covariates' effects. Standard errors come from the observed information, so they allow for
    the uncertainty of the labels but not for that of k; with sampling weights they are sandwich
    estimates. Weights are scaled to a mean of one. Under a `transform`, `coef`, `sigma` and
    `random_cov` are on the scale of `transformed`.
    """

    _membership: Membership | None

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        call: Call,
        reader: Reader,
        data: Trajectories,
        partition: Partition,
        evidence: Evidence,
    ) -> Self:
        """Put a mixture's classes in order, and its parameters in the data's units."""
        model = ClusterModel.of(reader, data, partition)
        coef, variance, membership = _estimates(model, data)
        jacobian, table = float(data.weights @ data.counts * np.log(reader.spread)), evidence.table
        table = table.assign(
            loglik=table["loglik"] - jacobian,
            bic=table["bic"] + 2 * jacobian,
            icl=table["icl"] + 2 * jacobian,
        )
        evidence = replace(evidence, table=table)
        return cls(coef, variance, call, model, cohort, data, partition, evidence, membership)

    @property
    def _mixture(self) -> Mixture:
        return cast(Mixture, self.model.assign)

    @property
    def _transform(self) -> Transform | None:
        return self._mixture.in_units(self.model.reader)

    @property
    def _prior(self) -> Array:
        return _prior(self.model, self.data)

    def _option(self, name: str) -> Any:
        return self.call.options.get(name, OPTIONS[self.call.options["method"]][name])

    @property
    def family(self) -> str:
        """The law of a subject's values in a class: "normal" or "multivariate_t"."""
        return "normal" if self.df == np.inf else "multivariate_t"

    @property
    def df(self) -> float:
        """The degrees of freedom of that law, which for the normal are infinite."""
        return self._mixture.family.df

    @property
    def limits(self) -> tuple[float, float]:
        """The values at or beyond which the marker is censored."""
        return -np.inf, np.inf

    @property
    def loglik(self) -> float:
        """The log-likelihood of the marker in its own units, with any transform's Jacobian."""
        return float(self.criteria.loc[self.k, "loglik"])

    @property
    def variant(self) -> str:
        """The spline mixture's "plain" or "shape", or else "polynomial"."""
        return self._mixture.family.name

    @property
    def proportions(self) -> pd.Series:
        """Each class's share of the population."""
        shares = self._prior @ self._weights / len(self._weights)
        return pd.Series(shares, self._clusters, name="proportion")

    @property
    def entropy(self) -> float:
        """One less the mean entropy of the probabilities over log k, so 1 if all are certain."""
        if self.k == 1:
            return np.nan
        doubt = np.average(entr(self._memberships).sum(axis=0), weights=self._weights)
        return float(1 - doubt / np.log(self.k))

    @property
    def transform(self) -> pd.Series | None:
        """The `power` and `origin` of the estimated transform, or None if there is none.

        The classes are normal in ``|marker - origin|`` raised to the power, where zero means the
        logarithm. Very different pairs can give nearly the same curve, so read `transformed`.
        """
        if (transform := self._transform) is None:
            return None
        power, origin = cast(PowerTransform, transform.curve).power_and_origin(transform.parameters)
        centre, spread = transform.moments[:2]
        return pd.Series({"power": power, "origin": centre + spread * origin})

    def transformed(self, values: Array) -> Array:
        """Values of the marker on the scale on which the classes are normal.

        The scale is fixed by leaving the marker's 10th and 90th percentiles where they are.
        """
        transform, values = self._transform, np.asarray(values, float)
        return transform(values.ravel())[0].reshape(values.shape) if transform else values

    @property
    def membership(self) -> Membership:
        """The coefficients of `membership=`, with `tidy`, `wald` and `contrast`."""
        if self._membership is None:
            raise OptionError(
                "Odds of membership need covariates and two clusters, as in "
                "cluster(..., k=2, membership='age + sex')."
            )
        return self._membership

    @checks_keywords
    def odds_ratios(self, level: float = 0.95, *, reference: int = 1) -> pd.DataFrame:
        r"""How each term of `membership=` multiplies the odds of each cluster against `reference`.

        .. math:: \log(\pi_{ig} / \pi_{ir}) = w_i'(\xi_g - \xi_r)

        The classes and ξ are estimated together, so the intervals allow for doubt about who is in
        which class. A regression of `labels` on the terms would not.

        Returns
        -------
        DataFrame
            By cluster and term: `ratio`, `ratio_lower`, `ratio_upper`, `z` and `p`.
        """
        fit = self.membership
        check_count("reference", reference, 1, self.k)
        terms, identity = len(fit.coef) // (self.k - 1), np.eye(self.k)
        others = np.delete(identity, reference - 1, axis=0) - identity[reference - 1]
        rows = np.kron(others[:, 1:], np.eye(terms))
        variance = rows @ np.nan_to_num(fit.covariance) @ rows.T
        variance[np.abs(rows) @ fit.se.isna().to_numpy() > 0] = np.nan
        index = reporting.membership_index(
            self.model.reader.membership, self._clusters.drop(reference)
        )
        table = Membership(pd.Series(rows @ fit.coef.to_numpy(), index), variance)
        return table.tidy(level, exponentiate=True).drop("Intercept", level="term")

    @checks_keywords
    def profiles(self, terms: str, level: float = 0.95) -> pd.DataFrame:
        r"""The mean of subject columns in each class, and the share with each level of a category.

        Means by `labels` are pulled together by those who are misclassified, and so are means
        weighted by the probabilities :math:`p_{ig}`, unless these already used the column. For a
        column x that the model did not use, the `estimate` therefore comes from the regression

        .. math:: E(x_i \mid \text{data}_i) = \sum_g p_{ig}\, \mu_g.

        That assumes that within a class x is unrelated to the data of the fit. If it is related,
        the classes' differences are overstated, and a share may even leave [0, 1]; put x in
        `membership=` or `covariates=`. For a column that the model used, `estimate` is the
        `weighted_mean`. The errors allow for the estimation of the probabilities.

        Parameters
        ----------
        terms : str
            Subject columns, as in "age + sex + log(weight)".
        level : float

        Returns
        -------
        DataFrame
            By term and cluster: `estimate`, `se`, `lower`, `upper` and `weighted_mean`.
        """
        rows = subject_rows_of(self.cohort, self._position)
        return class_means(terms, rows, self._weights, self._modelled, self._sensitivity, level)

    @property
    def _modelled(self) -> set[str]:
        """The subject columns that the posterior probabilities depend on."""
        formulas = (parse(self._option(name)) for name in ("membership", "covariates"))
        return {name for formula in formulas for name in formula.variables}

    @property
    def _sensitivity(self) -> Sensitivity:
        problem, at = self._mixture.problem(self.data), self._mixture.at
        axes, _, inverse = covariance(problem, at)

        def moved(change: Array) -> tuple[Array, Array]:
            here = Evaluation(problem, at.like(at.flat() + axes @ change))
            return here.posterior[self.model.order], here.subject_loglik

        return Sensitivity(moved, inverse, STEP)

    @property
    def sigma(self) -> float:
        """The standard deviation of the measurement error, or under a t law its scale."""
        return float(self.model.reader.spread * np.exp(self._mixture.at.log_sigma))

    @property
    def random_cov(self) -> pd.DataFrame:
        """The covariance of the random effects; with `covariance="class"`, by cluster.

        The shape effects multiply μ (`amplitude`), μ′ (`timing`) and tμ′ (`speed`).
        """
        family, roots = self._mixture.family, self._mixture.at.root
        names, to_units = reporting.effect_units(family, self.model.reader)
        return reporting.covariance_table(
            to_units @ roots, pd.Index(names), family.shared, self.model.order
        )

    @property
    def _errors(self) -> str:
        name = "multivariate t" if self.family == "multivariate_t" else "Student's t"
        return "normal" if self.df == np.inf else f"{name}, {self.df:g} df"

    def _model_facts(self) -> dict[str, Any]:
        heavy = {"error scale": self.sigma, "errors": self._errors}
        facts: dict[str, Any] = {"error sd": self.sigma} if self.family == "normal" else heavy
        return facts | ({"variant": self.variant} if self.variant != "polynomial" else {})

    def summary(self) -> Summary:
        """The clusters, the model's parameters, the evidence on k, and anything amiss."""
        summary = super().summary()
        facts = {**summary.facts, "log-likelihood": f"{self.loglik:.2f}", **self._model_facts()}
        facts |= {"entropy": self.entropy} if self.k > 1 else {}
        if self.k > 1:
            reached = self.criteria.loc[self.k, "reached"]
            facts["starts that reached these classes"] = f"{reached} of {self.evidence.starts}"
        tables = {**summary.tables, **({"Means": self.tidy()} if len(self.coef) else {})}
        if self._membership is not None:
            ratios = reporting.ratio_table(self.odds_ratios(), "odds ratio", "OR")
            tables["Odds of each cluster against cluster 1"] = ratios
        return replace(summary, facts=facts, tables=tables)

    def _scale_notes(self) -> list[str]:
        notes = []
        if (transform := self.transform) is not None:
            power, origin = transform
            sign = "-" if origin >= 0 else "+"
            notes.append(
                f"The classes are normal in |{self.name} {sign} {abs(origin):.4g}| to the power "
                f"{power:.2f}, where 0 is the logarithm. The error sd and any effects are on that "
                "scale, matched to the marker's at its 10th and 90th percentiles. The curves are "
                "medians on the marker's own. transform=None fits the marker as it is."
            )
        return notes

    def _notes(self) -> tuple[str, ...]:
        notes = [*super()._notes(), *self._scale_notes()]
        if self._membership is not None and (lost := self._membership.se.isna()).any():
            terms = lost.index[lost].get_level_values("term")
            notes.append(
                f"Some odds have no finite estimate, because {listing(terms)} all but decides who "
                "can be in a cluster. Fewer clusters, or fewer terms in membership=, may have one."
            )
        if self.k > 1 and self.criteria.loc[self.k, "reached"] == 1 < self.evidence.starts:
            notes.append("Only one start reached these classes, so more starts= may find better.")
        change = self.criteria[["loglik", "parameters"]].diff()
        if len(missed := change.index[(change["loglik"] < -1) & (change["parameters"] > 0)]):
            notes.append(
                f"The search missed the highest maximum for k = {listing(missed)}, since fewer "
                "classes fit better. More starts= may find it."
            )
        return tuple(notes)


def _estimates(
    model: ClusterModel, data: Trajectories
) -> tuple[pd.Series, Array, Membership | None]:
    """The means' coefficients with their covariance, and any membership model."""
    mixture, reader = cast(Mixture, model.assign), model.reader
    at, means = mixture.at, reporting.Means(mixture.family, reader, model.order)
    count, axes, variance = len(means.labels), np.zeros((at.flat().size, 1)), np.zeros((1, 1))
    if count or min(at.logits.shape) > 1:
        axes, variance, _ = covariance(mixture.problem(data), at)

    def reported(step: Array) -> Array:
        moved: Parameters = at.like(at.flat() + axes @ step)
        odds = reporting.log_odds(moved.logits, reader.membership, model.order)
        return np.append(means(moved), odds)

    values, variance = delta_method(reported, np.zeros(len(variance)), variance, STEP)
    index = pd.MultiIndex.from_tuples(means.labels, names=["cluster", "term"])
    odds = values[count:], variance[count:, count:]
    membership = reporting.membership_of(
        *odds, reader.membership, _prior(model, data), data.membership.T, data.weights
    )
    return pd.Series(values[:count], index, name="estimate"), variance[:count, :count], membership


def _prior(model: ClusterModel, data: Trajectories) -> Array:
    """Each subject's probability of each cluster, before the marker is seen."""
    logits = cast(Mixture, model.assign).at.logits[model.order]
    return np.exp(log_prior(logits, data.membership.T))
