"""Whether one joint model is a special case of another."""

from typing import TypeAlias

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.latent.baselines import Baseline, LogSpline
from jointsurv.latent.likelihood import Data
from jointsurv.longitudinal.comparison import marker_nesting, spans
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import LatentModel

Fitted: TypeAlias = tuple[LatentModel, Cohort, Data]
PROBES = 4000


def nesting(smaller: Fitted, larger: Fitted) -> dict[str, bool]:
    """For each part of the smaller model, worded for a message, whether the larger contains it."""
    parts: dict[str, bool] = {}
    markers = [
        [(each, each.measure(cohort)) for each in sorted(model.markers, key=lambda m: m.name)]
        for model, cohort, _ in (smaller, larger)
    ]
    for pair in zip(*markers, strict=True):
        for part, nested in marker_nesting(*pair).items():
            parts[part] = parts.get(part, True) and nested
    covariates = associations = True
    for cause in range(len(smaller[0].causes)):
        small, of_marker, offset = _probe(*smaller[:2], cause)
        large, _, large_offset = _probe(*larger[:2], cause)
        large = np.c_[np.ones(PROBES), large]
        covariates &= spans(large, np.c_[small[:, ~of_marker], offset - large_offset])
        associations &= spans(large, small[:, of_marker])
    return parts | {
        "adjusters are not": covariates,
        "associations are not": associations,
        "baseline is not": _baselines_nest(smaller, larger),
        # Under fewer components the larger model is not identified, and the test has no χ² law.
        "number of components is not": smaller[0].classes.count == larger[0].classes.count,
    }


def _probe(model: LatentModel, cohort: Cohort, cause: int) -> tuple[Array, ...]:
    """A cause's terms at arbitrary subjects, times and paths; which read a marker; the offsets.

    The points are the same for every model of one cohort, so that their terms can be compared.
    """
    rng, layout = np.random.default_rng(0), model.layouts[cause]
    subjects = rng.integers(len(cohort), size=PROBES)
    entry, exit = cohort.entry_time[subjects], cohort.exit_time[subjects]
    times = exit - rng.random(PROBES) * (exit - entry)
    steps = layout.steps(cohort)
    values = layout.terms.time_part(times) * layout.terms.subject_part(cohort)[subjects]
    for j, (column, marker) in enumerate(zip(layout.terms.columns, layout.markers, strict=True)):
        if j in steps:
            values[:, j] *= steps[j].at(subjects, times)
        elif marker is not None:
            key = f"{model.markers[marker].name} {column.feature}"
            own = np.random.default_rng(list(key.encode()))
            values[:, j] *= own.standard_normal(PROBES)
    of_marker = np.array([marker is not None for marker in layout.markers], dtype=bool)
    return values, of_marker, layout.terms.offset(cohort)[subjects]


def _baselines_nest(smaller: Fitted, larger: Fitted) -> bool:
    small, large = (fit[0].structure for fit in (smaller, larger))
    covariates = [fit[2].subjects.covariates for fit in (smaller, larger)]
    assert small.clock and large.clock and covariates[0] and covariates[1]
    pairs = np.unique(np.c_[covariates[0].stratum, covariates[1].stratum], axis=0)
    return (
        (small.clock.start, small.clock.discrete) == (large.clock.start, large.clock.discrete)
        and len(pairs) == len(larger[0].strata)
        and all(
            _baseline_nests(own.baselines[a], other.baselines[b])
            for own, other in zip(small.hazards, large.hazards, strict=True)
            for a, b in pairs
        )
    )


def _baseline_nests(small: Baseline, large: Baseline) -> bool:
    if not isinstance(large, LogSpline):
        return not isinstance(small, LogSpline) and set(small.breaks) <= set(large.breaks)
    if not isinstance(small, LogSpline):
        return small.size == 1
    return large.shift == small.shift and (small.size == 2 or set(small.knots) <= set(large.knots))
