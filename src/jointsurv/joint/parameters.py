"""A joint model's parameters on the scale of the data, under their names."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from jointsurv.inference.delta import delta_method
from jointsurv.latent.baselines import Baseline, LogSpline, interval_names
from jointsurv.latent.classes import Components
from jointsurv.latent.markers import MarkerParameters
from jointsurv.longitudinal.components import other_parameters
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import LatentForm, LatentModel

HAZARD, BASELINE, BETWEEN = "hazard", "baseline", "between markers"


def log_hazard_ratios(model: LatentForm, theta: Array) -> Array:
    """Every cause's coefficients."""
    causes = range(len(model.causes))
    return np.concatenate([model.structure.hazard_coefficients(theta, cause) for cause in causes])


def marker_parameters(model: LatentModel, theta: Array) -> list[MarkerParameters]:
    """Each marker's. Under a mixture, `root` has the covariance of the whole mixture."""
    structure, markers = model.structure, range(len(model.markers))
    own = [structure.marker_parameters(theta, m) for m in markers]
    if not isinstance(model.classes, Components):
        return own
    shares, means, roots = component_laws(model, theta)
    root = np.hstack([*(np.sqrt(shares)[:, None, None] * np.dstack([roots, means]))])
    return [
        MarkerParameters(each.fixed, root[effects], each.scale, each.thresholds)
        for each, effects in zip(own, structure.effects, strict=True)
    ]


def component_laws(model: LatentModel, theta: Array) -> tuple[Array, Array, Array]:
    """Each component's probability, and the mean and the root of its random effects."""
    assert isinstance(model.classes, Components)
    matrices = [model.structure.matrix(each) for each in model.classes.expand(theta)]
    effects = np.array([model.structure.random_effects(matrix) for matrix in matrices])
    return model.classes.parts(theta)[2], effects[..., 0], effects[..., 1:]


def baseline_parameters(model: LatentForm, theta: Array, cause: int, stratum: int) -> Array:
    """One baseline's own parameters, where every term is zero."""
    structure = model.structure
    centre = structure.hazard_coefficients(theta, cause) @ structure.hazards[cause].centre
    return theta[structure.baselines[cause][stratum]] - centre


def _reported_baseline(baseline: Baseline, kind: str, own: Array) -> Array:
    if not isinstance(baseline, LogSpline):
        return own
    if kind != "weibull":
        return baseline.at_knots @ own
    early, late = np.log(baseline.knots)
    shape = 1 + (own[1] - own[0]) / (late - early)
    return np.array([own[0] - (shape - 1) * early - np.log(shape), np.log(shape)])


def _baseline_names(baseline: Baseline, kind: str) -> list[str]:
    if isinstance(baseline, LogSpline):
        at_knots = [f"log hazard at {knot:.4g}" for knot in baseline.knots]
        return ["intercept", "log shape"] if kind == "weibull" else at_knots
    if kind == "piecewise":
        return [f"log hazard on {piece}" for piece in interval_names(baseline.breaks)]
    return [f"log mass at {time:.6g}" for time in baseline.breaks]


def baseline_keys(model: LatentForm) -> tuple[list[tuple], list[str]]:
    """The cause and the stratum of each baseline, and the names of those that vary."""
    keys = [(cause, stratum) for cause in model.causes for stratum in model.strata]
    varies = [len(model.causes) > 1, model.strata != ("all",)]
    names = [name for name, kept in zip(("cause", "stratum"), varies, strict=True) if kept]
    return [tuple(k for k, kept in zip(key, varies, strict=True) if kept) for key in keys], names


def _values(model: LatentModel, kind: str, theta: Array) -> Array:
    markers, effects = marker_parameters(model, theta), model.structure.effects
    root = np.vstack([each.root for each in markers])
    sd = np.linalg.norm(root, axis=1)
    unit = root / np.where(sd > 0, sd, np.nan)[:, None]
    correlation, owner = (
        unit @ unit.T,
        np.searchsorted([e.stop for e in effects], range(len(sd)), "right"),
    )
    values = [log_hazard_ratios(model, theta)]
    for m, (marker, own) in enumerate(zip(model.markers, markers, strict=True)):
        within = np.triu((owner[:, None] == m) & (owner == m), 1)
        others = list(other_parameters(marker, own).values())
        values += [own.fixed, sd[effects[m]], correlation[within], np.array(others)]
    values.append(correlation[owner[:, None] < owner])
    for cause, hazard in enumerate(model.structure.hazards):
        for stratum, baseline in enumerate(hazard.baselines):
            own_baseline = baseline_parameters(model, theta, cause, stratum)
            values.append(_reported_baseline(baseline, kind, own_baseline))
    return np.concatenate(values)


def effect_names(model: LatentForm) -> list[tuple[str, str]]:
    """The marker and the name of each random effect."""
    return [(marker.name, name) for marker in model.markers for name in marker.random.names]


def _labels(model: LatentModel, kind: str) -> list[tuple[str, str]]:
    several, labels = len(model.causes) > 1, []
    for cause, layout in zip(model.causes, model.layouts, strict=True):
        labels += [(HAZARD + f" ({cause})" * several, name) for name in layout.terms.names]
    for marker, own in zip(model.markers, marker_parameters(model, model.theta), strict=True):
        names = [*marker.fixed.names, *(f"sd of {name}" for name in marker.random.names)]
        names += [f"corr. of {a}, {b}" for a, b in combinations(marker.random.names, 2)]
        labels += [(marker.name, name) for name in [*names, *other_parameters(marker, own)]]
    pairs = [(a, b) for a, b in combinations(effect_names(model), 2) if a[0] != b[0]]
    labels += [(BETWEEN, f"corr. of {a[0]}: {a[1]}, {b[0]}: {b[1]}") for a, b in pairs]
    baselines = (each for hazard in model.structure.hazards for each in hazard.baselines)
    for key, baseline in zip(baseline_keys(model)[0], baselines, strict=True):
        part = f"{BASELINE} ({', '.join(map(str, key))})" if key else BASELINE
        labels += [(part, name) for name in _baseline_names(baseline, kind)]
    return labels


def all_parameters(model: LatentModel, kind: str) -> tuple[pd.Series, Array]:
    """Every parameter, indexed by submodel and term, and their covariance.

    The hazards' come first, then each marker's, the correlations between markers, and baselines.
    """
    values, covariance = delta_method(partial(_values, model, kind), model.theta, model.covariance)
    index = pd.MultiIndex.from_tuples(_labels(model, kind), names=["submodel", "term"])
    return pd.Series(values, index, name="estimate"), covariance
