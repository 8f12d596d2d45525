"""What a mixture on the general engine stores beyond its markers: hazards and a covariance."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from jointsurv.clustering.class_markers import ClassMarker
from jointsurv.clustering.families import Family
from jointsurv.clustering.latent_model import LatentClassModel
from jointsurv.clustering.layout import CLASS_HAZARDS, NOISE_SCALES, Layout
from jointsurv.cohort.design import Design
from jointsurv.latent.baselines import LogSpline
from jointsurv.latent.class_blocks import FreeLoadings
from jointsurv.latent.structure import Hazard, Structure
from jointsurv.longitudinal.hazards import HazardLayout
from jointsurv.longitudinal.paths import split_by_time
from jointsurv.numerics import Array
from jointsurv.storage import coordinates, formulas, joint
from jointsurv.storage.archive import Record, triangle
from jointsurv.storage.class_markers import StoredMarker
from jointsurv.storage.cox import MOST_CAUSES


def _distinct(places: Array) -> Array:
    """A block's places: a row for each class, or one if the classes share it."""
    return places if (places != places[0]).any() else places[:1]


def _hazard_blocks(structure: Structure, layout: Layout, theta: Array) -> list[list[Array]]:
    """By cause: the coefficients, the baselines where the terms are zero, and class levels."""
    blocks = []
    for cause, hazard in enumerate(structure.hazards):
        coefficients = theta[_distinct(layout.coefficients[cause])] / hazard.scale
        values = theta[_distinct(layout.baselines[cause])] - (coefficients @ hazard.centre)[:, None]
        if isinstance(baseline := hazard.baselines[0], LogSpline):
            values = values @ baseline.at_knots.T
        blocks.append([coefficients, values, theta[layout.levels[cause]]])
    return blocks


def _natural(
    structure: Structure, layout: Layout, families: Sequence[Family], theta: Array
) -> Array:
    """The stored parameters, in the order of their covariance. `theta` may be complex."""
    parts, divisors = [], []
    for m, family in enumerate(families):
        tau = theta[layout.tau[m]]
        parts += [theta[layout.beta[m]] / tau, theta[layout.gamma[m]] / tau, -np.log(tau)]
        # An effect on shape multiplies a mean that already holds τ.
        divisors.append(np.where(family.random_by_mean.any(axis=(0, 2)), 1, tau))
    rows = np.tril_indices(structure.n_random)[0]
    parts.append(
        theta[layout.root[: 1 if families[0].shared else None]] / np.hstack(divisors)[rows]
    )
    parts += [theta[layout.logits], theta[layout.noise]]
    parts += [part for block in _hazard_blocks(structure, layout, theta) for part in block]
    return np.concatenate([np.ravel(part) for part in parts])


def write_engine(
    writer: formulas.FormulaWriter, model: LatentClassModel, kind: str
) -> dict[str, Any]:
    structure, layout = model.structure, model.layout
    theta, free = model.theta[: layout.size], np.arange(layout.size)
    slopes = coordinates.slopes(partial(_natural, structure, layout, model.families), theta, free)
    root = coordinates.covariance_root(slopes, model.covariance[np.ix_(free, free)])
    blocks = _hazard_blocks(structure, layout, theta)
    causes = [
        {
            "name": name,
            "hazard": writer.hazard(own.terms),
            "coefficients": coefficients,
            "baseline": {**joint.write_baseline(hazard.baselines[0]), "log_values": values},
            "class_log_ratios": levels,
            "draws": {"centre": hazard.centre.tolist(), "scale": hazard.scale.tolist()},
        }
        for name, own, hazard, (coefficients, values, levels) in zip(
            model.causes, model.layouts, structure.hazards, blocks, strict=True
        )
    ]
    own_terms = any(len(coefficients) > 1 for coefficients, _, _ in blocks)
    by_class = (
        "proportional" if any(map(len, layout.levels)) else "all" if own_terms else "baseline"
    )
    events = {"baseline": kind, "class_hazard": by_class, "causes": causes}
    noise = {"scales": NOISE_SCALES.tolist(), "log_odds": theta[layout.noise].tolist()}
    return {
        "noise": noise if len(layout.noise) else None,
        "events": {**events, "start": model.start, "end": model.end} if causes else None,
        "covariance_root": triangle(root),
        "integration": joint.write_integration(model.rule, structure.clock),
    }


def _class_marker(marker: StoredMarker) -> ClassMarker:
    design, time = marker.reader.covariates.design, str(marker.reader.axis.time)
    factors = [factor for column in design.columns for factor, _ in column.parts]
    timed = [factor for factor in factors if time in factor.expression.variables]
    has_path = all(len(f.expression.variables) == 1 and f.levels is None for f in timed)
    path = split_by_time(design, time) if has_path else None
    return ClassMarker(marker.response, design, Design(()), marker.reader, marker.family, path)


def read_engine(
    record: Record,
    reader: formulas.FormulaReader,
    stored: Sequence[StoredMarker],
    factors: Array,
    log_odds: Array,
    order: Array,
) -> LatentClassModel:
    markers, families = tuple(map(_class_marker, stored)), [own.family for own in stored]
    events = record.record("events") if record.has("events") else None
    causes = events.records("causes", 1, MOST_CAUSES) if events else []
    kind = events.text("baseline", ("spline", "weibull", "piecewise")) if events else ""
    layouts = tuple(HazardLayout(reader.hazard(own.record("hazard"), []), ()) for own in causes)
    hazards: tuple[Hazard, ...] = tuple(
        joint.read_hazard(own, terms, [own.record("baseline")], kind)
        for own, terms in zip(causes, layouts, strict=True)
    )
    clock = joint.read_clock(events, record, kind, hazards) if events else None
    loaded = tuple(family.span.shape[1] for family in families)
    structure = FreeLoadings(tuple(own.engine for own in markers), hazards, clock, loaded=loaded)
    noise = np.empty(0)
    if record.has("noise"):
        own = record.record("noise")
        own.require(own.get("scales") == NOISE_SCALES.tolist(), "scales", str(NOISE_SCALES))
        noise = own.numbers("log_odds", len(NOISE_SCALES) - 1)
    by_class = events.text("class_hazard", CLASS_HAZARDS) if events else "baseline"
    layout = Layout.of(
        structure, families, len(order), log_odds.shape[1], by_class, bool(len(noise))
    )
    most = joint.MOST_PARAMETERS
    record.require(layout.size <= most, "markers", f"of {most:,} parameters at most")
    record.require(not np.triu(factors, 1).any(), "random_factors", "lower triangular")
    theta, free = np.zeros(layout.size), np.arange(layout.size)
    theta[list(layout.tau)] = [1 / own.scale for own in stored]
    values = [part for own in stored for part in (own.means, own.effects, np.log(own.scale))]
    values += [*map(triangle, factors), log_odds[1:] - log_odds[0], noise]
    for own, (terms, baseline, levels) in zip(
        causes, _hazard_blocks(structure, layout, theta), strict=True
    ):
        values.append(own.array("coefficients", *terms.shape))
        values.append(own.record("baseline").array("log_values", *baseline.shape))
        values.append(own.array("class_log_ratios", *levels.shape))
    vector, root = (
        np.concatenate([*map(np.ravel, values)]),
        record.lower("covariance_root", layout.size),
    )
    natural = partial(_natural, structure, layout, families)
    theta, covariance = coordinates.engine_estimates(natural, theta, free, vector, root)
    embedding = layout.embedding
    return LatentClassModel(
        axis=markers[0].reader.axis,
        markers=markers,
        layouts=layouts,
        causes=tuple(own.text("name") for own in causes),
        strata=("all",),
        structure=structure,
        end=events.number("end") if events else np.inf,
        classes=layout.classes(structure, families, embedding @ theta),
        theta=embedding @ theta,
        covariance=embedding @ covariance @ embedding.T,
        rule=joint.read_rule(record, structure.n_random),
        layout=layout,
        order=order,
        extremes=np.array([own.extremes for own in stored]),
    )
