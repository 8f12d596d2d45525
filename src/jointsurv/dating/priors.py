"""The normal priors of the latent-date model's parameters."""

from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import numpy as np

from jointsurv.dating.delay_law import COLUMNS
from jointsurv.errors import OptionError

# For each group of parameters, a (name, mean, SD) for each member. An "sd of" is held as its log.
Priors: TypeAlias = dict[str, list[tuple[str, float, float]]]

# Those of κ, η and the enrolment shrink towards a simpler model. The rest steady a small cohort.
DEFAULTS: Priors = {
    "set_point": [("set point", 26, 10)],
    "slope": [("slope", -2, 5)],
    "rho": [("set point on slope", 0, 2)],
    "kappa": [("slope on log delay", 0, 0.2)],
    "eta": [("slope on known date", 0, 0.3)],
    "log_set_point_sd": [("sd of set point", np.log(3.5), 1)],
    "log_slope_sd": [("sd of slope", np.log(1.4), 1)],
    "log_sigma": [("sd of error", np.log(2.5), 1)],
    "selection": [("enrolment midpoint", 0, 3), ("sd of enrolment", np.log(3), 0.3)],
    "dropout": [
        ("exit on slope", 0, 0.5),
        ("exit", -1.5, 10),
        ("exit on count", 0, 1),
        ("exit on first count", 0, 1),
        ("exit on time", 0, 1),
    ],
    "delay": [(f"delay[{k + 1}]", 0, 1) for k in range(COLUMNS)],
}
# The prior SD of a covariate's effect on each of these, for each SD of the covariate.
COVARIATE_SDS = {"set_point": 5, "slope": 2, "delay": 0.5}


@dataclass(frozen=True, kw_only=True)
class SetPointPrior:
    """Outside knowledge of the set point, the square root of the CD4 count at infection.

    It is taken to be N(mean + on_slope·(s + 2), sd²) for a person of slope s a year, whose
    covariates are at the cohort's average. A latent-date fit to seroconverters gives one as
    its `set_point_prior`.

    Parameters
    ----------
    mean, mean_se : float
        The mean set point at a slope of -2, and its standard error. 28 is 784 cells.
    sd, log_sd_se : float
        The SD among people of one slope, and the standard error of its logarithm.
    on_slope, on_slope_se : float
        The change in the mean for a unit of slope, and its standard error.
    """

    mean: float
    sd: float
    on_slope: float = 0.0
    mean_se: float = 0.3
    log_sd_se: float = 0.1
    on_slope_se: float = 0.3

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, Real) and np.isfinite(float(value))):
                raise OptionError(f"{name}={value!r} must be a finite number.")
            if name != "on_slope" and float(value) <= 0:
                raise OptionError(f"{name}={value!r} must be positive.")
        if self.mean > 60:
            raise OptionError(f"mean={self.mean!r} looks like a count. Give its square root.")


def gather_priors(
    covariates: list[str], outside: SetPointPrior | None, *, dropout: bool, selection: bool
) -> Priors:
    """The priors of the model with these parts; a part that is left out has no parameters."""
    priors = dict(DEFAULTS)
    for group, wanted in (("dropout", dropout), ("selection", selection)):
        priors[group] = priors[group] if wanted else []
    if outside is not None:
        for group, mean, sd in (
            ("set_point", outside.mean, outside.mean_se),
            ("rho", outside.on_slope, outside.on_slope_se),
            ("log_set_point_sd", np.log(outside.sd), outside.log_sd_se),
        ):
            priors[group] = [(priors[group][0][0], mean, sd)]
    for group, sd in COVARIATE_SDS.items():
        label = group.replace("_", " ")
        priors[group] = priors[group] + [(f"{label}: {name}", 0, sd) for name in covariates]
    return priors
