"""The stored form of a mixed model, and of the markers of a hazard."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from jointsurv.cohort.base import ABSENT
from jointsurv.latent.markers import CONTINUOUS, FAMILIES, Marker, MarkerParameters
from jointsurv.latent.rules import Rule
from jointsurv.latent.structure import Structure
from jointsurv.longitudinal.distribution import Distribution, Transform
from jointsurv.longitudinal.generalised import LatentSolution
from jointsurv.longitudinal.last_value import LastValue, last_value
from jointsurv.longitudinal.likelihood import Solution
from jointsurv.longitudinal.mixed import mixed_model
from jointsurv.longitudinal.model import MixedModel
from jointsurv.longitudinal.prediction import MixedGroup
from jointsurv.longitudinal.response import Response
from jointsurv.longitudinal.results import MixedFit
from jointsurv.numerics import Array
from jointsurv.numerics.monotone import MonotoneSpline
from jointsurv.numerics.power import PowerTransform
from jointsurv.numerics.solvers import Convergence
from jointsurv.storage import common, formulas
from jointsurv.storage.archive import Record, triangle

OPTIONS = {
    "formula": (str,),
    "random": (None, str),
    "method": (None, "reml", "ml"),
    "by": common.GROUPING,
    "family": (None, *FAMILIES),
    "df": common.NUMBER,
    "limits": (None, "auto", list),
    "transform": (None, "power", "spline"),
}
MOST_MARKERS, MOST_EFFECTS, MOST_NODES, MOST_ON_AN_AXIS = 100, 64, 250_000, 200


@dataclass(frozen=True, eq=False, repr=False)
class LoadedMixedFit(common.LoadedLikelihood, MixedFit):
    """A `MixedFit` without its cohort."""

    @property
    def loglik(self) -> float:
        return self.training.loglik

    @property
    def convergence(self) -> Convergence:
        assert self.training.convergence
        return self.training.convergence


def write_transform(transform: Transform) -> dict[str, Any]:
    (centre, spread, _, curve_spread), curve = transform.moments, transform.curve
    if isinstance(curve, MonotoneSpline):
        knots = centre + spread * curve.knots
        slopes = np.exp(np.insert(transform.parameters, curve.size // 2, 0)) / curve_spread
        first = transform(knots[:1])[0][0]
        return {"kind": "spline", "knots": knots, "slopes": slopes, "first_value": first}
    power, origin = curve.power_and_origin(transform.parameters)
    ends = centre + spread * curve.extremes
    shape = {"power": power, "origin": centre + spread * origin}
    return {"kind": "power", **shape, "range": ends.tolist(), "values": transform(ends)[0].tolist()}


def read_transform(record: Record) -> Transform:
    if record.text("kind", ("power", "spline")) == "spline":
        knots = record.increasing("knots", 2, 200)
        slopes, held = record.array("slopes", len(knots) + 1), len(knots) // 2
        record.require((slopes > 0).all(), "slopes", "positive")
        shift = (knots[0] - record.number("first_value")) / slopes[held]
        moments = np.array([knots[0], 1, shift, 1 / slopes[held]])
        parameters = np.delete(np.log(slopes / slopes[held]), held)
        return Transform(MonotoneSpline(knots - knots[0]), parameters, moments)
    ends, values = record.numbers("range", 2), record.numbers("values", 2)
    origin, power = record.number("origin"), record.number("power")
    rising = ends[0] < ends[1] and values[0] < values[1] and not ends[0] <= origin <= ends[1]
    record.require(rising, "range", "that of a rising curve")
    # On so wide a scale, the rate of a curve that is all but exponential stays clear of zero.
    centre, spread = ends.mean(), np.ptp(ends) * 50
    scaled, rate = (ends - centre) / spread, spread / (centre - origin)
    curve = PowerTransform(scaled, scaled, rate + abs(rate) * np.array([-1, 1]))
    stretch = np.ptp(ends) / np.ptp(values)
    moments = np.array([centre, spread, (centre - values.mean()) * stretch / spread, stretch])
    return Transform(curve, np.array([(power - 1) * rate, 0]), moments)


def write_response(writer: formulas.FormulaWriter, response: Response) -> dict[str, Any]:
    law = response.distribution
    low, high = (limit if np.isfinite(limit) else None for limit in law.limits)
    return {
        **writer.expression(response.expression),
        "family": law.family,
        "df": law.df if law.family == "student" else None,
        "levels": law.levels,
        "lower_limit": low,
        "upper_limit": high,
        "reads_limit_marks": law.marked,
        "transform": law.transform and write_transform(law.transform),
    }


def read_response(record: Record) -> Response:
    family, levels = record.text("family", FAMILIES), record.entries("levels", *formulas.LEVEL)
    valid = {"binomial": len(levels) == 2, "ordinal": len(levels) >= 2}.get(family, not levels)
    record.require(valid, "levels", "those of the family")
    law = Distribution(
        family,
        record.number("df", null=None if family == "student" else 4.0, positive=True),
        tuple(levels),
        (record.number("lower_limit", null=-np.inf), record.number("upper_limit", null=np.inf)),
        record.flag("reads_limit_marks"),
        read_transform(record.record("transform")) if record.has("transform") else None,
    )
    record.require(law.limits[0] < law.limits[1], "lower_limit", "below the upper")
    return Response(formulas.read_expression(record), law)


def has_scale(family: str) -> bool:
    return family in (*CONTINUOUS, "negative_binomial")


def write_parameters(own: MarkerParameters, family: str, basis: Array) -> dict[str, Any]:
    """A marker's own parameters, and the `basis` on which its random effects have their factor."""
    return {
        "fixed_effects": own.fixed,
        "thresholds": own.thresholds.tolist(),
        "scale": own.scale if has_scale(family) else None,
        "random_basis": basis,
    }


def read_parameters(record: Record, law: Distribution, fixed: int, random: int) -> MarkerParameters:
    """Those parameters, with the basis as their `root`."""
    cuts = record.numbers("thresholds", (len(law.levels) - 1) * (law.family == "ordinal"))
    record.require((np.diff(cuts) > 0).all(), "thresholds", "increasing")
    scale = record.number("scale", positive=True) if has_scale(law.family) else 1.0
    basis = record.array("random_basis", random, random)
    return MarkerParameters(record.array("fixed_effects", fixed), basis, scale, cuts)


def random_basis(marker: Marker) -> Array:
    return marker.transform[marker.n_fixed :, marker.size - marker.n_random :]


def read_nodes(record: Record, effects: int) -> tuple[int, ...]:
    nodes = record.entries("nodes", int, most=effects)
    valid = all(1 <= n <= MOST_ON_AN_AXIS for n in nodes) and math.prod(nodes) <= MOST_NODES
    record.require(valid, "nodes", f"counts whose product is at most {MOST_NODES:,}")
    return tuple(nodes)


def _write_solution(solution: Solution | LatentSolution, family: str) -> dict[str, Any]:
    if isinstance(solution, Solution):
        basis, factor, nodes = solution.to_random, solution.sigma * solution.scaled_factor, None
    else:
        structure, nodes = solution.structure, solution.rule.counts
        matrix, basis = structure.matrix(solution.theta), random_basis(structure.markers[0])
        factor = matrix[structure.random_rows, 1:] / matrix[1, 0]
    if np.triu(factor, 1).any():
        factor = np.linalg.qr(factor.T).R.T
    own = write_parameters(solution.parameters, family, basis)
    return {**own, "random_factor": triangle(factor), "nodes": nodes}


def _read_solution(
    record: Record, law: Distribution, sizes: tuple[int, int], restricted: bool, ended: Any
) -> Solution | LatentSolution:
    (fixed, random), own = sizes, read_parameters(record, law, *sizes)
    factor, cuts = record.lower("random_factor", random), len(own.thresholds)
    if not record.has("nodes"):
        record.require(law.family == "normal", "nodes", "given for this family")
        scaled = factor / own.scale
        return Solution(
            own.fixed, ABSENT, own.scale, scaled, np.nan, restricted, ended, ABSENT, own.root
        )
    # The engine's coordinates are centred on the estimates, where all but the factor are zero.
    unit = own.scale if law.is_continuous else 1.0
    transform = block_diag(np.c_[own.fixed, unit * np.eye(fixed, fixed + cuts)], own.root)
    thresholds = np.c_[own.thresholds, np.eye(cuts, fixed + cuts + random, fixed)]
    structure = Structure((Marker(law.family, law.df, transform, thresholds, unit, random),))
    theta = np.zeros(structure.size)
    matrix = structure.matrix(theta)
    matrix[1, 0], matrix[structure.random_rows, 1:] = 1, factor
    theta[: structure.n_entries] = matrix[structure.entries]
    theta[structure.dispersions[0]] = np.log(own.scale)
    rule = Rule(read_nodes(record, random))
    return LatentSolution(structure, theta, ABSENT, rule, np.nan, ended, None)


def write_mixed(fit: MixedFit) -> dict[str, Any]:
    model, writer = fit.model, formulas.FormulaWriter(fit.cohort)
    groups = zip(model.solutions.values(), model.sizes, strict=True)
    return {
        "kind": "mixed",
        "axis": formulas.write_axis(model.axis),
        "options": common.write_options(fit.call, list(OPTIONS)),
        "response": write_response(writer, model.response),
        "fixed": writer.design(model.fixed),
        "random": writer.design(model.random),
        "factors": writer.factors,
        "restricted": fit.method == "reml",
        "group_labels": common.write_groups(writer, fit.call, "by", list(model.solutions)),
        "groups": [{**_write_solution(own, fit.family), "weight": size} for own, size in groups],
        "covariance": triangle(fit.covariance),
        "training": common.write_training(fit, [fit]),
    }


def read_mixed(record: Record) -> LoadedMixedFit:
    reader, training = formulas.FormulaReader(record), common.read_training(record)
    call, response = (
        common.read_call(record, mixed_model, OPTIONS),
        read_response(record.record("response")),
    )
    fixed, random = reader.design(record, "fixed"), reader.design(record, "random")
    record.require(
        1 <= len(random.columns) <= MOST_EFFECTS, "random", f"1 to {MOST_EFFECTS} columns"
    )
    labels, sizes = (
        common.read_groups(record, "group_labels"),
        (len(fixed.names), len(random.names)),
    )
    groups, ended = record.records("groups", len(labels), len(labels)), training.convergence
    covariance = record.covariance("covariance", len(labels) * sizes[0])
    solutions = {
        label: _read_solution(own, response.distribution, sizes, record.flag("restricted"), ended)
        for label, own in zip(labels, groups, strict=True)
    }
    weights = np.array([own.number("weight", positive=True) for own in groups])
    axis = formulas.read_axis(record.record("axis"))
    pairs = [(label, name) for label in labels for name in fixed.names]
    by_group = pd.MultiIndex.from_tuples(pairs, names=["group", "term"])
    index = pd.Index(fixed.names) if call.options["by"] is None else by_group
    return LoadedMixedFit(
        coef=pd.Series(
            np.concatenate([s.alpha for s in solutions.values()]), index, name="estimate"
        ),
        covariance=covariance,
        call=call,
        model=MixedModel(response, fixed, random, axis, solutions, weights),
        cohort=ABSENT,
        groups=tuple(MixedGroup(label, ABSENT, own, ABSENT) for label, own in solutions.items()),
        training=training,
    )


def write_markers(markers: Sequence[Any]) -> list[dict[str, Any]]:
    return [
        {"kind": "last_value", "text": _quoted(own)}
        if isinstance(own, LastValue)
        else write_mixed(own)
        for own in markers
    ]


def _quoted(marker: LastValue) -> str:
    return f"`{marker.name}`" if marker.expression.is_column else marker.name


def read_markers(record: Record) -> list[Any]:
    return [
        read_mixed(own)
        if own.text("kind", ("mixed", "last_value")) == "mixed"
        else last_value(own.text("text"))
        for own in record.records("markers", most=MOST_MARKERS)
    ]
