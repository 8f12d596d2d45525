"""The result of `cluster` for a mixture, which also has parameters."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.polynomial import Legendre, Polynomial

from jointsurv.clustering.likelihood import Evaluation
from jointsurv.clustering.partition import Partition
from jointsurv.clustering.results import ClusterCall, Clustering, by_level
from jointsurv.clustering.trajectories import Reader, Trajectories
from jointsurv.cohort.cohort import Cohort
from jointsurv.inference.estimates import Estimates, influence_covariance
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary

STEP = 1e-3  # standard errors


@dataclass(frozen=True, eq=False, repr=False)
class MixtureClustering(Clustering, Estimates):
    """A clustering by a mixture of mixed models.

    `coef` holds each class's polynomial in time, where the means are polynomials, and then the
    covariates' effects. Standard errors come from the observed information, so they allow for
    the uncertainty of the labels but not for that of k; with sampling weights they are sandwich
    estimates. Weights are scaled to a mean of one.
    """

    fit: Evaluation

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        call: ClusterCall,
        reader: Reader,
        data: Trajectories,
        partition: Partition,
        criteria: pd.DataFrame,
    ) -> Self:
        """Put a mixture's classes in order, and its parameters in the data's units."""
        fit, order = partition.mixture, by_level(partition, data)
        assert fit is not None
        names, to_units = _coefficients(fit, reader, order, str(cohort.roles.time))
        estimates = to_units @ fit.at.flat()
        estimates[names.get_level_values("term") == "Intercept"] += reader.centre
        covariance = _covariance(fit, to_units) if len(names) else np.empty((0, 0))
        jacobian = float(data.weights @ data.counts * np.log(reader.spread))
        criteria = criteria.assign(
            loglik=criteria["loglik"] - jacobian,
            bic=criteria["bic"] + 2 * jacobian,
            icl=criteria["icl"] + 2 * jacobian,
        )
        means = partial(fit.problem.family.curves, fit.at.beta)
        coef = pd.Series(estimates, names, name="estimate")
        return cls(
            coef, covariance, cohort, call, reader, data, partition, order, means, criteria, fit
        )

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimates."""
        return float(self.criteria.loc[self.k, "loglik"])

    @property
    def variant(self) -> str:
        """The spline mixture's "plain" or "shape", or else "polynomial"."""
        return self.fit.problem.family.name

    @property
    def proportions(self) -> pd.Series:
        """Each class's share of the population."""
        return pd.Series(self.fit.at.proportions[self.order], self._clusters, name="proportion")

    @property
    def sigma(self) -> float:
        """The standard deviation of the measurement error."""
        return float(self.reader.spread * np.sqrt(self.fit.variance))

    @property
    def random_cov(self) -> pd.DataFrame:
        """The covariance of the random effects; with `covariance="class"`, by cluster.

        The shape effects multiply μ (`amplitude`), μ′ (`timing`) and tμ′ (`speed`).
        """
        reader, roots = self.reader, self.fit.at.root
        powers = 2 if self.variant == "shape" else roots.shape[1]
        names = _power_names(str(self.cohort.roles.time), powers)
        to_units = np.eye(roots.shape[1])
        to_units[:powers, :powers] = _legendre_to_powers(reader, powers)
        if self.variant == "shape":
            names += ["amplitude", "timing", "speed"]
            to_units[0, 2], to_units[3, 3:] = -reader.centre, (reader.span, -reader.start)
        blocks = [pd.DataFrame(root @ root.T, names, names) for root in to_units @ roots]
        if self.fit.problem.family.shared:
            return blocks[0]
        return pd.concat([blocks[g] for g in self.order], keys=self._clusters)

    def summary(self) -> Summary:
        """The clusters, the model's parameters, the evidence on k, and anything amiss."""
        summary = super().summary()
        facts = {**summary.facts, "log-likelihood": f"{self.loglik:.2f}", "error sd": self.sigma}
        facts |= {"entropy": self.entropy} if self.k > 1 else {}
        facts |= {"variant": self.variant} if self.variant != "polynomial" else {}
        tables = {**summary.tables, **({"Means": self.tidy()} if len(self.coef) else {})}
        return replace(summary, facts=facts, tables=tables)


def _power_names(time: str, count: int) -> list[str]:
    return ["Intercept", time, *(f"{time}^{power}" for power in range(2, count))][:count]


def _legendre_to_powers(reader: Reader, count: int) -> Array:
    """From coefficients on the standardised scale to those of 1, t, t², ... in the data's units."""
    matrix = np.zeros((count, count))
    for degree in range(count):
        polynomial = Legendre.basis(degree, [reader.start, reader.start + reader.span])
        matrix[: degree + 1, degree] = polynomial.convert(kind=Polynomial).coef
    return reader.spread * matrix


def _coefficients(
    fit: Evaluation, reader: Reader, order: Array, time: str
) -> tuple[pd.MultiIndex, Array]:
    """The reported coefficients, and the matrix that gives them from the flat parameters."""
    parts = fit.at.like(np.arange(fit.at.flat().size))
    identity = np.eye(fit.at.flat().size)
    effects = identity[parts.gamma] * (reader.spread / reader.covariate_spread)[:, None]
    names: list[tuple[int | str, str]] = []
    rows = []
    for label, beta in enumerate(parts.beta[order], start=1):
        if fit.problem.family.name == "polynomial":
            rows.append(_legendre_to_powers(reader, len(beta)) @ identity[beta])
            rows[-1][0] -= reader.covariate_centre @ effects
            names += [(label, name) for name in _power_names(time, len(beta))]
    names += [("all", name) for name in reader.design.names]
    return pd.MultiIndex.from_tuples(names, names=["cluster", "term"]), np.vstack([*rows, effects])


def _covariance(fit: Evaluation, to_units: Array) -> Array:
    """The covariance of the reported coefficients, from differences of the exact gradient."""
    problem, at = fit.problem, fit.at
    scaling = Evaluation(problem, at, with_normal=True).scaling()
    information, scores = [], []
    for step in STEP * scaling.T:
        up, down = (Evaluation(problem, at.like(at.flat() + sign * step)) for sign in (1, -1))
        information.append((down.gradient().flat() - up.gradient().flat()) @ scaling / (2 * STEP))
        scores.append((up.subject_loglik - down.subject_loglik) / (2 * STEP))
    # Rotating D's root, or adding to every logit, changes nothing: hence the pseudo-inverse.
    inverse = np.linalg.pinv(np.array(information), 1e-5, hermitian=True)
    if np.ptp(problem.weights) > 0:
        inverse = influence_covariance(np.transpose(scores) @ inverse, problem.weights)
    covariance = to_units @ scaling @ inverse @ (to_units @ scaling).T
    # A class that the data do not support can leave a direction in which the fit is no maximum.
    return np.where(np.diag(covariance) < 0, np.nan, covariance)
