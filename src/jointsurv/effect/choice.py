"""`method="auto"`: whether a marker's noise matters enough to need the likelihood."""

from collections.abc import Mapping
from typing import Any

from jointsurv.effect.estimators import Averaged, is_modelled
from jointsurv.errors import JointsurvError
from jointsurv.inference.bootstrap import Bootstrap
from jointsurv.joint.model import MOST_RANDOM
from jointsurv.longitudinal.results import MixedFit
from jointsurv.survival.data import HazardData
from jointsurv.survival.noise import prediction_variance

# The two-stage bias grows with the variance that the visits leave in the log hazard. Below this
# it stays under about 0.03, for a skewed marker too.
NOISE_THAT_MATTERS = 0.06
# Paths wander when curves take this share of the error's variance, and raise the log-likelihood by
# more than chance would once in a thousand times.
WANDERING_SHARE, PLAIN_GAIN = 0.2, 12.0
FEW_CENSORED = 0.02


def obstacle(data: HazardData, options: Mapping[str, Any]) -> str | None:
    """What keeps a call from the likelihood, if anything does."""
    fits = [marker for marker in data.markers if isinstance(marker, MixedFit)]
    variance = options["variance"]
    weighted_only = {
        "censoring=": not is_modelled(options),
        "split_on=": options["split_on"] is not None,
        "knot=": options["knot"] is not None,
        "predict_from='all_visits'": options["predict_from"] != "history",
        "the parametric bootstrap": isinstance(variance, Bootstrap) and variance.parametric,
        "a mixed model with by=": any(fit.by is not None for fit in fits),
    }
    if not any(path.source for path in data.paths):
        return "the hazard reads no mixed model's marker"
    for option, given in weighted_only.items():
        if given:
            return f"{option} belongs to the weighted methods"
    if sum(len(fit.model.random.columns) for fit in fits) > MOST_RANDOM:
        return f"a joint model takes at most {MOST_RANDOM} random effects"
    return None


def noise(pilot: Averaged) -> float:
    """The mean over the weighted events of β(t)² times the variance of the marker's prediction."""
    weights = pilot.at.equations.sets.event_weight
    return float(weights @ prediction_variance(pilot) / weights.sum())


def choose(pilot: Averaged) -> tuple[bool, str]:
    """Whether to use the likelihood, and the reason as a summary gives it."""
    level = noise(pilot)
    matters = level > NOISE_THAT_MATTERS
    reason = (
        f"the marker's noise leaves a variance of {level:.2g} in the log hazard, "
        f"{'over' if matters else 'under'} the {NOISE_THAT_MATTERS} at which two stages are biased"
    )
    for marker in pilot.data.markers if matters else ():
        if isinstance(marker, MixedFit) and wanders(marker):
            return False, (
                f"{reason}; but the paths of {marker.name} wander from their straight lines, which "
                "a joint model would take for error, and correct too much. Give mixed_model "
                "curved paths, with a spline in time in its formula and in random="
            )
    return matters, reason


def wanders(marker: MixedFit) -> bool:
    """Whether much of what straight paths call error is plainly part of each subject's path."""
    model, cohort = marker.model, marker.cohort
    # A few values at a limit can be taken as exact here. Many would bend every path.
    censored = (marker.groups[0].data.beyond != 0).mean()
    if len(model.random.columns) > 2 or marker.family != "normal" or censored > FEW_CENSORED:
        return False
    curve = f"ns(`{cohort.roles.time}`, 3)"
    formula = f"{marker.formula.partition('~')[0]} ~ {curve}"
    read = [
        (c.term, {v for f, _ in c.parts for v in f.expression.variables})
        for c in model.fixed.columns
    ]
    others = [term for term, names in read if names and cohort.roles.time not in names]
    formula = " + ".join([formula, *dict.fromkeys(others)])
    try:
        straight = marker.refit(cohort, formula=formula, limits=None)
        curved = straight.refit(cohort, random=f"~ {curve}")
    except JointsurvError:
        return False  # too few visits to tell
    gain = (curved.loglik - straight.loglik) / cohort.weights.mean()
    return gain > PLAIN_GAIN and curved.sigma**2 < (1 - WANDERING_SHARE) * straight.sigma**2
