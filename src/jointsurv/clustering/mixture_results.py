"""The result of `cluster` for a mixture, which also has parameters."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.polynomial import Legendre, Polynomial
from scipy.special import entr

from jointsurv.clustering.mixture import Mixture
from jointsurv.clustering.model import ClusterModel
from jointsurv.clustering.partition import Partition
from jointsurv.clustering.results import Clustering, Evidence
from jointsurv.clustering.trajectories import Reader, Trajectories
from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import OptionError, check_count, checks_keywords, listing
from jointsurv.inference.call import Call
from jointsurv.inference.delta import delta_method
from jointsurv.inference.estimates import Estimates
from jointsurv.latent.membership import log_prior, logit_information
from jointsurv.latent.mixture import Parameters
from jointsurv.latent.mixture_fit import STEP, covariance
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary

# A standard error, in log odds for one standard deviation of a term, that only separation gives.
SEPARATED = 20


@dataclass(frozen=True, eq=False, repr=False)
class Membership(Estimates):
    """The log odds of each cluster against cluster 1, by cluster and term.

    A term that all but decides whether a subject can be in some cluster has no finite estimate,
    and its standard error is NaN.
    """

    def summary(self) -> Summary:
        """The log odds, with their standard errors and intervals."""
        return Summary("Log odds of each cluster against cluster 1", tables={"": self.tidy()})


@dataclass(frozen=True, eq=False, repr=False)
class MixtureClustering(Clustering, Estimates):  # type: ignore[misc]  # `plot` draws clusters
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
        shares = _prior(self.model, self.data) @ self.data.weights / len(self.data)
        return pd.Series(shares, self._clusters, name="proportion")

    @property
    def entropy(self) -> float:
        """One less the mean entropy of the probabilities over log k, so 1 if all are certain."""
        if self.k == 1:
            return np.nan
        doubt = np.average(entr(self._memberships).sum(axis=0), weights=self.data.weights)
        return float(1 - doubt / np.log(self.k))

    @property
    def transform(self) -> pd.Series | None:
        """The `power` and `origin` of the estimated transform, or None if there is none.

        The classes are normal in |marker - origin| raised to the power, where zero means the
        logarithm. Very different pairs can give nearly the same curve, so read `transformed`.
        """
        mixture, reader = self._mixture, self.model.reader
        if mixture.transform is None:
            return None
        power, origin = mixture.transform.power_and_origin(mixture.at.power)
        return pd.Series({"power": power, "origin": reader.centre + reader.spread * origin})

    def transformed(self, values: Array) -> Array:
        """Values of the marker on the scale on which the classes are normal.

        The scale is fixed by leaving the marker's 10th and 90th percentiles where they are.
        """
        mixture, reader, values = self._mixture, self.model.reader, np.asarray(values, float)
        if mixture.transform is None:
            return values
        scaled = (values.ravel() - reader.centre) / reader.spread
        scaled = mixture.transform(scaled, mixture.at.power)[0]
        return reader.centre + reader.spread * scaled.reshape(values.shape)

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
        index = _membership_index(self.model, self._clusters.drop(reference))
        table = Membership(pd.Series(rows @ fit.coef.to_numpy(), index), variance)
        return table.tidy(level, exponentiate=True).drop("Intercept", level="term")

    @property
    def sigma(self) -> float:
        """The standard deviation of the measurement error."""
        return float(self.model.reader.spread * np.exp(self._mixture.at.log_sigma))

    @property
    def random_cov(self) -> pd.DataFrame:
        """The covariance of the random effects; with `covariance="class"`, by cluster.

        The shape effects multiply μ (`amplitude`), μ′ (`timing`) and tμ′ (`speed`).
        """
        reader, roots = self.model.reader, self._mixture.at.root
        powers = 2 if self.variant == "shape" else roots.shape[1]
        names = _power_names(str(self.cohort.roles.time), powers)
        to_units = np.eye(roots.shape[1])
        to_units[:powers, :powers] = _legendre_to_powers(reader, powers)
        if self.variant == "shape":
            names += ["amplitude", "timing", "speed"]
            to_units[0, 2], to_units[3, 3:] = -reader.centre, (reader.span, -reader.start)
        blocks = [pd.DataFrame(root @ root.T, names, names) for root in to_units @ roots]
        if self._mixture.family.shared:
            return blocks[0]
        return pd.concat([blocks[g] for g in self.model.order], keys=self._clusters)

    def summary(self) -> Summary:
        """The clusters, the model's parameters, the evidence on k, and anything amiss."""
        summary = super().summary()
        facts = {**summary.facts, "log-likelihood": f"{self.loglik:.2f}", "error sd": self.sigma}
        facts |= {"entropy": self.entropy} if self.k > 1 else {}
        facts |= {"variant": self.variant} if self.variant != "polynomial" else {}
        if self.k > 1:
            reached = self.criteria.loc[self.k, "reached"]
            facts["starts that reached these classes"] = f"{reached} of {self.evidence.starts}"
        tables = {**summary.tables, **({"Means": self.tidy()} if len(self.coef) else {})}
        if self._membership is not None:
            names = {"ratio": "odds ratio", "ratio_lower": "OR lower 95%"}
            names["ratio_upper"] = "OR upper 95%"
            ratios = self.odds_ratios().drop(columns="z").rename(columns=names)
            tables["Odds of each cluster against cluster 1"] = ratios
        return replace(summary, facts=facts, tables=tables)

    def _notes(self) -> tuple[str, ...]:
        notes = list(super()._notes())
        if (transform := self.transform) is not None:
            power, origin = transform
            sign = "-" if origin >= 0 else "+"
            notes.append(
                f"The classes are normal in |{self.name} {sign} {abs(origin):.4g}| to the power "
                f"{power:.2f}, where 0 is the logarithm. The error sd and any effects are on that "
                "scale, matched to the marker's at its 10th and 90th percentiles. The curves are "
                "medians on the marker's own. transform=None fits the marker as it is."
            )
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


def _power_names(time: str, count: int) -> list[str]:
    return ["Intercept", time, *(f"{time}^{power}" for power in range(2, count))][:count]


def _legendre_to_powers(reader: Reader, count: int) -> Array:
    """From coefficients on the standardised scale to those of 1, t, t², ... in the data's units."""
    matrix = np.zeros((count, count))
    for degree in range(count):
        polynomial = Legendre.basis(degree, [reader.start, reader.start + reader.span])
        matrix[: degree + 1, degree] = polynomial.convert(kind=Polynomial).coef
    return reader.spread * matrix


def _estimates(
    model: ClusterModel, data: Trajectories
) -> tuple[pd.Series, Array, Membership | None]:
    """The means' coefficients with their covariance, and any membership model."""
    mixture, reader = cast(Mixture, model.assign), model.reader
    at, size = mixture.at, mixture.at.beta.shape[1] * (mixture.family.name == "polynomial")
    powers, to_powers = _power_names(str(reader.axis.time), size), _legendre_to_powers(reader, size)
    names = [(label, name) for label in model.clusters for name in powers]
    names += [("all", name) for name in reader.covariates.design.names]
    has_odds = len(at.logits) > 1 and at.logits.shape[1] > 1
    axes, variance = np.zeros((at.flat().size, 1)), np.zeros((1, 1))
    if names or has_odds:
        axes, variance = covariance(mixture.problem(data), at)

    def reported(step: Array) -> Array:
        moved: Parameters = at.like(at.flat() + axes @ step)
        effects = moved.gamma * reader.spread / reader.covariates.spread
        means = moved.beta[model.order, :size] @ to_powers.T
        means[:, :1] += reader.centre - reader.covariates.centre @ effects
        odds = moved.logits[model.order[1:]] - moved.logits[model.order[0]]
        odds[:, 1:] /= reader.membership.spread
        odds[:, 0] -= odds[:, 1:] @ reader.membership.centre
        return np.concatenate([means.ravel(), effects, odds.ravel()])

    values, variance = delta_method(reported, np.zeros(len(variance)), variance, STEP)
    count = len(names)
    index = pd.MultiIndex.from_tuples(names, names=["cluster", "term"])
    coef, membership = pd.Series(values[:count], index, name="estimate"), None
    if has_odds:
        odds = pd.Series(values[count:], _membership_index(model, model.clusters[1:]))
        lost = _separated(model, data)
        of_odds = np.where(lost | lost[:, None], np.nan, variance[count:, count:])
        membership = Membership(odds.rename("estimate"), of_odds)
    return coef, variance[:count, :count], membership


def _membership_index(model: ClusterModel, clusters: pd.Index) -> pd.MultiIndex:
    terms = ["Intercept", *model.reader.membership.design.names]
    return pd.MultiIndex.from_product([clusters, terms], names=["cluster", "term"])


def _prior(model: ClusterModel, data: Trajectories) -> Array:
    """Each subject's probability of each cluster, before the marker is seen."""
    logits = cast(Mixture, model.assign).at.logits[model.order]
    return np.exp(log_prior(logits, data.membership.T))


def _separated(model: ClusterModel, data: Trajectories) -> Array:
    """Which log odds the data could not fix, even if everyone's class were known."""
    terms = data.membership.shape[1]
    information = logit_information(_prior(model, data), data.membership.T, data.weights)
    information = information[terms:, terms:]
    return np.diag(np.linalg.inv(information + 1e-10 * np.eye(len(information)))) > SEPARATED**2
