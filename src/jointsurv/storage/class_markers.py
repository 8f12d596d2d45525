"""The stored form of one marker of a mixture: its scales, its functions of time and its means."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jointsurv.clustering.families import Family, polynomial_family
from jointsurv.clustering.trajectories import Reader, Terms
from jointsurv.cohort.axis import TimeAxis
from jointsurv.longitudinal.response import Response
from jointsurv.numerics import Array
from jointsurv.numerics.splines import SplineBasis
from jointsurv.storage import formulas, mixed
from jointsurv.storage.archive import Record

MOST_KNOTS, HIGHEST_DEGREE = 200, 30


@dataclass(frozen=True, eq=False)
class StoredMarker:
    """A marker's form, and its parameters on the standardised scale."""

    response: Response
    reader: Reader
    family: Family
    extremes: Array
    means: Array
    effects: Array
    scale: float


def write_terms(writer: formulas.FormulaWriter, terms: Terms) -> dict[str, Any]:
    scales = {"centre": terms.centre.tolist(), "spread": terms.spread.tolist()}
    return {"columns": writer.design(terms.design), **scales}


def read_terms(record: Record, reader: formulas.FormulaReader) -> Terms:
    design = reader.design(record, "columns")
    centre, spread = (record.numbers(key, len(design.names)) for key in ("centre", "spread"))
    record.require((spread > 0).all(), "spread", "positive")
    return Terms(design, centre, spread)


def write_marker(writer: formulas.FormulaWriter, marker: StoredMarker) -> dict[str, Any]:
    reader, family, basis = marker.reader, marker.family, marker.family.basis
    if isinstance(basis, SplineBasis):
        functions = {"kind": "b-spline", "degree": basis.degree, "knots": basis.knots}
    else:
        functions = {"kind": "legendre", "degree": len(family.mean) - 1}
    return {
        "response": mixed.write_response(writer, marker.response),
        "centre": reader.centre,
        "spread": reader.spread,
        "range": marker.extremes.tolist(),
        "time_start": reader.start,
        "time_span": reader.span,
        "basis": functions,
        "variant": family.name,
        "mean_map": family.mean,
        "random_map": family.random,
        "shape_map": family.random_by_mean,
        "covariates": write_terms(writer, reader.covariates),
        "class_means": marker.means,
        "covariate_effects": marker.effects,
        "scale": marker.scale,
    }


def _basis(record: Record) -> tuple[SplineBasis | partial, int]:
    """The functions of time, and their number."""
    degree = record.count("degree", 0, HIGHEST_DEGREE)
    if record.text("kind", ("legendre", "b-spline")) == "legendre":
        return polynomial_family(degree, 0).basis, degree + 1  # type: ignore[return-value]
    knots = record.array("knots", None)
    valid = 2 <= len(knots) <= MOST_KNOTS and (np.diff(knots) >= 0).all() and np.ptp(knots) > 0
    record.require(valid, "knots", "in order")
    return SplineBasis(knots, degree), len(knots) + degree - 1


def read_marker(
    record: Record,
    reader: formulas.FormulaReader,
    axis: TimeAxis,
    membership: Terms,
    classes: int,
    shared: bool,
    df: float,
) -> StoredMarker:
    response = mixed.read_response(record.record("response"))
    record.require(response.distribution.is_continuous, "response", "continuous")
    covariates, (basis, size) = (
        read_terms(record.record("covariates"), reader),
        _basis(record.record("basis")),
    )
    mean, random = record.array("mean_map", size, None), record.array("random_map", size, None)
    width, effects = mean.shape[1], random.shape[1]
    record.require(0 < width <= size and effects <= mixed.MOST_EFFECTS, "mean_map", "narrower")
    family = Family(
        mean=mean,
        random=random,
        random_by_mean=record.array("shape_map", size, effects, width),
        penalty=np.zeros((width, width)),  # penalties matter only in fitting
        variance_penalty=np.zeros(effects),
        shared=shared,
        name=record.text("variant", ("polynomial", "plain", "shape")),
        basis=basis,
        df=df,
    )
    scales = Reader(
        axis=axis,
        marker=response.expression,
        covariates=covariates,
        membership=membership,
        start=record.number("time_start"),
        span=record.number("time_span", positive=True),
        time_sd=np.nan,
        centre=record.number("centre"),
        spread=record.number("spread", positive=True),
    )
    means = record.array("class_means", classes, width)
    own = record.array("covariate_effects", len(covariates.centre))
    scale = record.number("scale", positive=True)
    return StoredMarker(response, scales, family, record.numbers("range", 2), means, own, scale)
