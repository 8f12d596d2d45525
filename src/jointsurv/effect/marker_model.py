"""The markers' models as the likelihood route needs them.

A joint model takes the random effects to be independent of the hazard's covariates and of the time
of entry. Where they are plainly not, those join the marker's fixed effects.
"""

from typing import Any

import numpy as np

from jointsurv.errors import FitError, FormulaError
from jointsurv.longitudinal.results import MixedFit
from jointsurv.numerics import Array
from jointsurv.survival.data import HazardData

# In standard errors of a correlation. Less than this moves an effect by about one per cent.
PLAIN = 3.0


def widened(data: HazardData) -> tuple[list[Any], tuple[str, ...]]:
    """The markers, each refitted with the terms that it lacks, and a summary's notes on that."""
    markers, notes = [], []
    for marker in data.markers:
        added = _lacking(data, marker) if isinstance(marker, MixedFit) else []
        if added and isinstance(marker, MixedFit):
            try:
                marker = marker.refit(data.cohort, formula=" + ".join([marker.formula, *added]))
                notes.append(
                    f"The joint model adds {' + '.join(added)} to the fixed effects of "
                    f"{marker.name}, whose random effects would otherwise depend on that."
                )
            except (FitError, FormulaError):
                pass  # the model already holds them under another name
        markers.append(marker)
    return markers, tuple(notes)


def _lacking(data: HazardData, marker: MixedFit) -> list[str]:
    cohort, effects = data.cohort, marker.random_effects.to_numpy()
    columns = zip(data.covariates, data.subject_parts.T, strict=True)
    candidates = [(column.steady_term, part) for column, part in columns if column.marker is None]
    if cohort.roles.entry is not None:
        entry, first = f"`{cohort.roles.entry}`", float(cohort.entry_time.min())
        candidates.append((entry, cohort.entry_time))
        # Those who were there from the start may be a kind of their own.
        if 0.05 < np.average(late := cohort.entry_time > first, weights=cohort.weights) < 0.95:
            candidates.append((f"I({entry} > {first + cohort.tolerance:.12g})", 1.0 * late))
    measured, added = ~np.isnan(effects[:, 0]), []
    for term, values in candidates:
        plain = _plainly_related(values[measured], effects[measured], cohort.weights[measured])
        if plain.any() and term.strip("`") not in marker.coef_terms:
            added.append(term)
        if plain[1:].any():
            added.append(f"{term}:`{cohort.roles.time}`")
    return list(dict.fromkeys(added))


def _plainly_related(values: Array, effects: Array, weights: Array) -> Array:
    """For each random effect, whether it follows `values`; a slope, beyond what the level does."""
    level = np.column_stack([np.ones(len(values)), effects[:, 0]])
    root, plain = np.sqrt(weights), []
    for place, effect in enumerate(effects.T):
        known = level[:, : 1 + (place > 0)] * root[:, None]
        both = np.column_stack([values, effect]) * root[:, None]
        left = both - known @ np.linalg.lstsq(known, both)[0]
        products = left.prod(axis=1)
        varies = (np.linalg.norm(left, axis=0) > 1e-6 * np.linalg.norm(both, axis=0)).all()
        plain.append(varies and abs(products.sum()) > PLAIN * np.linalg.norm(products))
    return np.array(plain)
