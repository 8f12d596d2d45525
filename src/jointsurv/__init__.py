"""Joint models of longitudinal and survival data."""

from jointsurv import simulate
from jointsurv.clustering.cluster import cluster, trajectory_distances
from jointsurv.cohort import datasets
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.readers.adni import read_adni
from jointsurv.cohort.readers.clean import read_table
from jointsurv.cohort.readers.reading import read_cohort
from jointsurv.dating.back_calculation import back_calculation
from jointsurv.dating.dates import infection_dates
from jointsurv.dating.hicdep import read_hicdep
from jointsurv.dating.priors import SetPointPrior
from jointsurv.dating.windows import seroconversion_windows
from jointsurv.effect.average import average_effect
from jointsurv.effect.panel import marker_panel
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
from jointsurv.inference.pooling import pool
from jointsurv.joint.model import joint_model
from jointsurv.longitudinal.comparison import likelihood_ratio
from jointsurv.longitudinal.extremes import ExtremesError, without_extremes
from jointsurv.longitudinal.last_value import last_value
from jointsurv.longitudinal.mixed import mixed_model
from jointsurv.prediction.accuracy import accuracy
from jointsurv.prediction.landmark import landmark_model
from jointsurv.prediction.validation import cross_validate
from jointsurv.report.tables import write_table
from jointsurv.survival.cox import cox
from jointsurv.survival.incidence import cumulative_incidence
from jointsurv.survival.kaplan_meier import kaplan_meier

__all__ = [
    "Bootstrap",
    "Cohort",
    "CollinearityError",
    "ConvergenceError",
    "DataError",
    "ExtremesError",
    "FitError",
    "FormulaError",
    "HorizonError",
    "JointsurvError",
    "NoEventsError",
    "OptionError",
    "SeparationError",
    "SetPointPrior",
    "accuracy",
    "average_effect",
    "back_calculation",
    "cluster",
    "cox",
    "cross_validate",
    "cumulative_incidence",
    "datasets",
    "infection_dates",
    "joint_model",
    "kaplan_meier",
    "landmark_model",
    "last_value",
    "likelihood_ratio",
    "marker_panel",
    "mixed_model",
    "pool",
    "read_adni",
    "read_cohort",
    "read_hicdep",
    "read_table",
    "seroconversion_windows",
    "simulate",
    "trajectory_distances",
    "without_extremes",
    "write_table",
]
