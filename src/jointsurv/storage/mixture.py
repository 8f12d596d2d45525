"""The stored form of a mixture, whichever engine fitted it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.clustering import methods, reporting
from jointsurv.clustering.cluster import cluster
from jointsurv.clustering.joint_results import JointClustering
from jointsurv.clustering.latent_model import LatentClassModel
from jointsurv.clustering.latent_results import LatentClassClustering
from jointsurv.clustering.mixture import Mixture
from jointsurv.clustering.mixture_results import MixtureClustering
from jointsurv.clustering.model import ClusterModel
from jointsurv.clustering.results import Evidence
from jointsurv.cohort.base import ABSENT
from jointsurv.inference.call import Call
from jointsurv.latent.mixture import Parameters
from jointsurv.longitudinal.distribution import Distribution
from jointsurv.longitudinal.response import Response
from jointsurv.numerics import Array
from jointsurv.numerics.power import PowerTransform
from jointsurv.numerics.solvers import Convergence
from jointsurv.storage import common, formulas, latent_classes, mixed
from jointsurv.storage.archive import Record, triangle
from jointsurv.storage.class_markers import (
    StoredMarker,
    read_marker,
    read_terms,
    write_marker,
    write_terms,
)

OPTIONS = {
    "marker": (str, list),
    "method": tuple(methods.MIXTURES),
    "k": (int,),
    "criterion": (None, str),
    "seed": (int,),
}
MOST_CLASSES, MOST_MARKERS = 100, 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Loaded(common.Loaded):
    shares: pd.Series
    separation: float

    @property
    def convergence(self) -> Convergence:
        return self.training.convergence or ABSENT

    @property
    def proportions(self) -> pd.Series:
        return self.shares.copy()

    @property
    def entropy(self) -> float:
        return self.separation


@dataclass(frozen=True, eq=False, repr=False)
class LoadedMixture(_Loaded, MixtureClustering):  # type: ignore[misc]  # as in its base
    """A `MixtureClustering` without its cohort."""


@dataclass(frozen=True, eq=False, repr=False)
class LoadedLatentClasses(_Loaded, LatentClassClustering):
    """A `LatentClassClustering` without its cohort."""


@dataclass(frozen=True, eq=False, repr=False)
class LoadedJointClasses(_Loaded, JointClustering):
    """A `JointClustering` without its cohort."""


def _closed_form(model: ClusterModel, mixture: Mixture) -> tuple[StoredMarker, dict[str, Any]]:
    """The marker, and what a mixture that needs no integration stores beyond it."""
    reader, at, curve = model.reader, mixture.at, mixture.transform
    response = Response(reader.marker, Distribution(transform=mixture.in_units(reader)))
    scale = float(np.exp(at.log_sigma))
    marker = StoredMarker(
        response, reader, mixture.family, model.extremes, at.beta, at.gamma, scale
    )
    df = mixture.family.df if np.isfinite(mixture.family.df) else None
    return marker, {"df": df, "fixed_points": curve and curve.anchors.tolist()}


def write_mixture(fit: MixtureClustering) -> dict[str, Any]:
    model: Any = fit.model
    writer, at = formulas.FormulaWriter(fit.cohort), fit._mixture.at
    if isinstance(model, LatentClassModel):
        markers = [
            StoredMarker(
                m.response, m.reader, m.family, ends, p.beta, p.gamma, math.exp(p.log_sigma)
            )
            for m, p, ends in zip(model.markers, model.parameters, model.extremes, strict=True)
        ]
        factors, closed = model.layout.roots(model.theta, model.families), None
        engine = latent_classes.write_engine(writer, model, fit._option("baseline"))
    else:
        marker, closed = _closed_form(model, fit._mixture)
        markers, factors, engine = [marker], at.root, None
    odds, evidence = fit._membership, fit.evidence
    return {
        "kind": "mixture",
        "axis": formulas.write_axis(model.reader.axis),
        "options": common.write_options(fit.call, list(fit.call.options)),
        "markers": [write_marker(writer, each) for each in markers],
        "membership": write_terms(writer, markers[0].reader.membership),
        "factors": writer.factors,
        "log_odds": at.logits,
        "shared_covariance": markers[0].family.shared,
        "random_factors": factors,
        "order": model.order.tolist(),
        "closed_form": closed,
        "general": engine,
        "covariance": triangle(fit.covariance),
        "membership_covariance": odds and triangle(odds.covariance),
        "proportions": fit.proportions.tolist(),
        "entropy": fit.entropy if fit.k > 1 else None,
        "choice": {
            "criterion": evidence.criterion,
            "starts": evidence.starts,
            "table": common.write_table(evidence.table),
        },
        "training": common.write_training(fit),
    }


def _read_closed_form(
    record: Record, marker: StoredMarker, factors: Array, log_odds: Array, order: Array
) -> ClusterModel:
    reader, curve, power = marker.reader, None, np.empty(0)
    if marker.response.distribution.transform:
        own = record.records("markers")[0].record("response").record("transform")
        ends = (own.numbers("range", 2) - reader.centre) / reader.spread
        rate = reader.spread / (reader.centre - own.number("origin"))
        anchors = record.record("closed_form").numbers("fixed_points", 2)
        curve = PowerTransform(ends, anchors, rate + abs(rate) * np.array([-1, 1]))
        power = np.array([(own.number("power") - 1) * rate, 0])
    log_sigma = np.array(np.log(marker.scale))
    at = Parameters(log_odds, marker.means, marker.effects, factors, log_sigma, power)
    mixture = Mixture(marker.family, at, curve)
    return ClusterModel(reader, mixture, mixture.curves, order, marker.extremes)


def _read_call(record: Record) -> Call:
    """The call, which holds only those of the method's options that were given."""
    given = record.record("options")
    known = methods.OPTIONS[given.text("method", methods.MIXTURES)]
    plain = (None, str, int, float, bool, list, dict)
    more = {name: plain for name in given.fields if name in known}
    return common.read_call(record, cluster, OPTIONS | more)


def _reported(record: Record, markers: list[StoredMarker], log_odds: Array, order: Array) -> dict:
    """The coefficients of the means and of membership, in the data's units."""
    labels, values, none = [], [], np.empty(0)
    for own in markers:
        means = reporting.Means(own.family, own.reader, order)
        labels += [(own.response.expression.text, *label) for label in means.labels]
        values.append(means(Parameters(log_odds, own.means, own.effects, none, none, none)))
    index = pd.MultiIndex.from_tuples(labels, names=["marker", "cluster", "term"])
    coef = pd.Series(
        np.hstack(values), index if markers[1:] else index.droplevel(0), name="estimate"
    )
    terms, odds = markers[0].reader.membership, None
    if record.has("membership_covariance"):
        index = reporting.membership_index(terms, pd.RangeIndex(2, len(order) + 1))
        estimates = pd.Series(reporting.log_odds(log_odds, terms, order), index, name="estimate")
        variance = record.covariance("membership_covariance", len(index), finite=False)
        odds = reporting.Membership(estimates, variance)
    covariance = record.covariance("covariance", len(coef), finite=False)
    return {"coef": coef, "covariance": covariance, "_membership": odds}


def read_mixture(record: Record) -> MixtureClustering:
    reader, axis = formulas.FormulaReader(record), formulas.read_axis(record.record("axis"))
    order = np.array(record.entries("order", int, least=1, most=MOST_CLASSES))
    record.require(sorted(order) == list(range(k := len(order))), "order", "a permutation")
    terms, shared = (
        read_terms(record.record("membership"), reader),
        record.flag("shared_covariance"),
    )
    closed = record.record("closed_form") if record.has("closed_form") else None
    df = closed.number("df", null=np.inf, positive=True) if closed else np.inf
    markers = [
        read_marker(own, reader, axis, terms, k, shared, df)
        for own in record.records("markers", 1, 1 if closed else MOST_MARKERS)
    ]
    size = sum(own.family.random.shape[1] for own in markers)
    record.require(size <= mixed.MOST_EFFECTS, "markers", "of fewer random effects")
    factors = record.array("random_factors", 1 if shared else k, size, size)
    log_odds, choice = record.array("log_odds", k, 1 + len(terms.centre)), record.record("choice")
    table, clusters = (
        common.read_table(choice.record("table")),
        pd.RangeIndex(1, k + 1, name="cluster"),
    )
    fields: dict[str, Any] = _reported(record, markers, log_odds, order) | {
        **dict.fromkeys(["cohort", "data", "partition"], ABSENT),
        "call": _read_call(record),
        "evidence": Evidence(table, choice.text("criterion"), choice.count("starts")),
        "training": common.read_training(record),
        "shares": pd.Series(record.numbers("proportions", k), clusters, name="proportion"),
        "separation": record.number("entropy", null=np.nan),
    }
    if closed:
        model = _read_closed_form(record, markers[0], factors, log_odds, order)
        return LoadedMixture(**fields, model=model)
    general = record.record("general")
    latent = latent_classes.read_engine(general, reader, markers, factors, log_odds, order)
    fields |= dict.fromkeys(["_problem", "_positions", "_inverse"], ABSENT)
    kind = LoadedJointClasses if latent.causes else LoadedLatentClasses
    return kind(**fields, model=latent, _trajectories=(ABSENT,) * len(markers))
