"""A mixture's parameters in the data's units and under their names, whichever engine fitted it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.polynomial import Legendre, Polynomial

from jointsurv.clustering.families import Family
from jointsurv.clustering.trajectories import Reader, Terms
from jointsurv.inference.estimates import Estimates
from jointsurv.inference.presentation import Wording
from jointsurv.latent.membership import logit_information
from jointsurv.latent.mixture import Parameters
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary

# A standard error, in log odds for one standard deviation of a term, that only separation gives.
SEPARATED = 20
RATIO_COLUMNS = ("ratio", "ratio_lower", "ratio_upper")


@dataclass(frozen=True, eq=False, repr=False)
class Membership(Estimates):
    """The log odds of each cluster against cluster 1, by cluster and term.

    A term that all but decides whether a subject can be in some cluster has no finite estimate,
    and its standard error is NaN.
    """

    def _wording(self) -> Wording:
        return Wording("OR", hidden=("Intercept",))

    def summary(self) -> Summary:
        """The log odds, with their standard errors and intervals."""
        return Summary("Log odds of each cluster against cluster 1", tables={"": self.tidy()})


def membership_of(
    odds: Array, variance: Array, terms: Terms, prior: Array, design: Array, weights: Array
) -> Membership | None:
    """`log_odds` under their names, if there are two clusters and a covariate.

    `prior` is by cluster and subject, and `design` by term and subject.
    """
    if len(prior) == 1 or len(design) == 1:
        return None
    # Some log odds could not be fixed even if everyone's class were known.
    information = logit_information(prior, design, weights)[len(design) :, len(design) :]
    lost = np.diag(np.linalg.inv(information + 1e-10 * np.eye(len(information)))) > SEPARATED**2
    index = membership_index(terms, pd.RangeIndex(2, len(prior) + 1))
    variance = np.where(lost | lost[:, None], np.nan, variance)
    return Membership(pd.Series(odds, index, name="estimate"), variance)


def membership_index(terms: Terms, clusters: pd.Index) -> pd.MultiIndex:
    """The labels of the log odds of these clusters."""
    names = ["Intercept", *terms.design.names]
    return pd.MultiIndex.from_product([clusters, names], names=["cluster", "term"])


def log_odds(logits: Array, terms: Terms, order: Array) -> Array:
    """Those of each later cluster against the first, for each unit of each term."""
    odds = logits[order[1:]] - logits[order[0]]
    odds[:, 1:] /= terms.spread
    odds[:, 0] -= odds[:, 1:] @ terms.centre
    return odds.ravel()


class Means:
    """The coefficients of one marker's means: any polynomials in time, then the covariates'."""

    def __init__(self, family: Family, reader: Reader, order: Array) -> None:
        self.reader, self.order = reader, order
        self.size = family.mean.shape[1] * (family.name == "polynomial")
        self.to_powers = _legendre_to_powers(reader, self.size)
        powers = _power_names(str(reader.axis.time), self.size)
        self.labels: list[tuple] = [(g + 1, name) for g in range(len(order)) for name in powers]
        self.labels += [("all", name) for name in reader.covariates.design.names]

    def __call__(self, at: Parameters) -> Array:
        reader = self.reader
        effects = at.gamma * reader.spread / reader.covariates.spread
        means = at.beta[self.order, : self.size] @ self.to_powers.T
        means[:, :1] += reader.centre - reader.covariates.centre @ effects
        return np.append(means, effects)


def effect_units(family: Family, reader: Reader) -> tuple[list[str], Array]:
    """The names of a marker's random effects, and the map from the standardised ones to them."""
    size = family.random.shape[1]
    powers = 2 if family.name == "shape" else size
    names, to_units = _power_names(str(reader.axis.time), powers), np.eye(size)
    to_units[:powers, :powers] = _legendre_to_powers(reader, powers)
    if family.name == "shape":
        names += ["amplitude", "timing", "speed"]
        to_units[0, 2], to_units[3, 3:] = -reader.centre, (reader.span, -reader.start)
    return names, to_units


def covariance_table(roots: Array, names: pd.Index, shared: bool, order: Array) -> pd.DataFrame:
    """The covariance of the random effects, once or for each cluster."""
    blocks = [pd.DataFrame(root @ root.T, names, names) for root in roots]
    clusters = pd.RangeIndex(1, len(order) + 1, name="cluster")
    return blocks[0] if shared else pd.concat([blocks[g] for g in order], keys=clusters)


def ratio_table(table: pd.DataFrame, name: str, short: str) -> pd.DataFrame:
    """A table of ratios as a summary shows it."""
    titles = name, f"{short} lower 95%", f"{short} upper 95%"
    return table.drop(columns="z").rename(columns=dict(zip(RATIO_COLUMNS, titles, strict=True)))


def _power_names(time: str, count: int) -> list[str]:
    return ["Intercept", time, *(f"{time}^{power}" for power in range(2, count))][:count]


def _legendre_to_powers(reader: Reader, count: int) -> Array:
    """From coefficients on the standardised scale to those of 1, t, t², ... in the data's units."""
    matrix = np.zeros((count, count))
    for degree in range(count):
        polynomial = Legendre.basis(degree, [reader.start, reader.start + reader.span])
        matrix[: degree + 1, degree] = polynomial.convert(kind=Polynomial).coef
    return reader.spread * matrix
