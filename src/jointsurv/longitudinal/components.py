"""What a summary says of a marker's model, whether it was fitted alone or jointly."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jointsurv.latent.markers import MarkerParameters
from jointsurv.longitudinal.generalised import lacks_dispersion
from jointsurv.longitudinal.likelihood import NEGLIGIBLE
from jointsurv.longitudinal.measurements import Measurements, Specification
from jointsurv.numerics import Array

SCALE_NAMES = {
    "normal": "sd of error",
    "student": "scale of error",
    "negative_binomial": "dispersion k",
}


def other_parameters(model: Specification, parameters: MarkerParameters) -> dict[str, float]:
    """The error's scale, the dispersion or the thresholds, by name."""
    family, levels = model.distribution.family, model.distribution.levels
    if family in SCALE_NAMES:
        return {SCALE_NAMES[family]: parameters.scale}
    cuts = zip(levels, levels[1:], parameters.thresholds, strict=False)
    return {f"{below}|{above}": float(cut) for below, above, cut in cuts}


def n_parameters(model: Specification, groups: int = 1) -> int:
    """The number in a marker's model that was fitted to `groups` groups."""
    distribution, effects = model.distribution, len(model.random.columns)
    others = (distribution.family in SCALE_NAMES) + (distribution.family == "ordinal") * (
        len(distribution.levels) - 1
    )
    own = len(model.fixed.columns) + effects * (effects + 1) // 2 + others
    return groups * own + (len(distribution.transform.parameters) if distribution.transform else 0)


def log_jacobian(model: Specification, data: Measurements, weights: Array) -> float:
    """What turns the log-likelihood of transformed values into that of the marker's own."""
    transform, exact = model.distribution.transform, data.beyond == 0
    if transform is None:
        return 0.0
    return float(weights[data.subject[exact]] @ transform(data.observed[exact])[1])


def boundary_names(
    model: Specification, data: Measurements, parameters: MarkerParameters
) -> tuple[str, ...]:
    """The variances, correlations and dispersion that lie on the edge of their range."""
    distribution, names = model.distribution, model.random.names
    root = parameters.root / (parameters.scale if distribution.is_continuous else 1)
    squares = data.random.T @ data.random / len(data.time)
    rank = (
        np.linalg.svd(np.linalg.cholesky(squares).T @ root, compute_uv=False) > NEGLIGIBLE
    ).sum()
    sizes = np.linalg.norm(root, axis=1) * np.sqrt(np.diag(squares))
    flat = [
        n for n, size in zip(names, sizes, strict=True) if rank < len(names) and size < NEGLIGIBLE
    ]
    rest = [name for name in names if name not in flat]
    found = [f"variance of {name}" for name in flat]
    found += [f"correlation of {', '.join(rest)}"] if rank < len(rest) else []
    found += ["dispersion"] * bool(lacks_dispersion(distribution.family, parameters, data.response))
    return tuple(found)


def describe(
    model: Specification, data: Sequence[Measurements]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The facts and the notes on a marker's family, censoring and transform."""
    distribution, name = model.distribution, model.name
    facts: dict[str, Any] = {}
    notes = []
    if distribution.family != "normal":
        df = f", {distribution.df:g} df" * (distribution.family == "student")
        facts["family"] = distribution.family + df
    if distribution.family == "binomial":
        notes.append(f"The path of {name} is the log odds that it is {distribution.levels[1]!r}.")
    elif distribution.family == "ordinal":
        notes.append(f"The path of {name} is the log odds of a higher level, less a threshold.")
    elif distribution.transform:
        notes.append(
            f"The path of {name} is on the scale of {distribution.transform.describe()}, estimated "
            "and rescaled to the marker's own mean and standard deviation."
        )
    elif distribution.scale:
        notes.append(f"The path of {name} is the logarithm of its mean.")
    beyond, observed = (
        np.concatenate([getattr(d, n) for d in data]) for n in ("beyond", "observed")
    )
    for side, word in ((-1, "below"), (1, "above")):
        if len(values := np.unique(np.clip(observed[beyond == side], *distribution.limits))):
            count = facts[f"values censored {word}"] = int((beyond == side).sum())
            where = f"{values[0]:.4g}" if len(values) == 1 else "their limits"
            notes.append(
                f"{count:,} values of {name} are censored: known only to lie at or {word} {where}. "
                "limits=None takes them as exact."
            )
    return facts, tuple(notes)
