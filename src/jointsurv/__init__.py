"""Joint models of longitudinal and survival data."""

from jointsurv import simulate
from jointsurv.cohort import datasets
from jointsurv.cohort.cohort import Cohort
from jointsurv.effect.average import average_effect
from jointsurv.errors import (
    CollinearityError,
    ConvergenceError,
    DataError,
    FitError,
    FormulaError,
    HorizonError,
    JointsurvError,
    NoEventsError,
    OptionError,
    SeparationError,
)
from jointsurv.inference.bootstrap import Bootstrap
from jointsurv.longitudinal.last_value import last_value
from jointsurv.longitudinal.mixed import mixed_model
from jointsurv.survival.cox import cox
from jointsurv.survival.kaplan_meier import kaplan_meier

__all__ = [
    "Bootstrap",
    "Cohort",
    "CollinearityError",
    "ConvergenceError",
    "DataError",
    "FitError",
    "FormulaError",
    "HorizonError",
    "JointsurvError",
    "NoEventsError",
    "OptionError",
    "SeparationError",
    "average_effect",
    "cox",
    "datasets",
    "kaplan_meier",
    "last_value",
    "mixed_model",
    "simulate",
]
