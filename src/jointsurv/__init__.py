"""Joint models of longitudinal and survival data."""

from importlib.metadata import version

from jointsurv import simulate
from jointsurv.clustering.cluster import cluster, trajectory_distances
from jointsurv.clustering.joint_results import JointClustering
from jointsurv.clustering.latent_results import LatentClassClustering
from jointsurv.clustering.mixture_results import MixtureClustering
from jointsurv.clustering.results import Clustering
from jointsurv.cohort import datasets
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.readers.adni import read_adni
from jointsurv.cohort.readers.clean import read_table
from jointsurv.cohort.readers.reading import read_cohort
from jointsurv.dating.back_calculation import BackCalculation, back_calculation
from jointsurv.dating.dates import infection_dates
from jointsurv.dating.hicdep import read_hicdep
from jointsurv.dating.priors import SetPointPrior
from jointsurv.dating.results import InfectionDates
from jointsurv.dating.windows import seroconversion_windows
from jointsurv.effect.average import average_effect
from jointsurv.effect.panel import marker_panel
from jointsurv.effect.panel_results import MarkerPanel
from jointsurv.effect.results import EffectFit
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
from jointsurv.inference.bootstrap import Bootstrap, Replicates
from jointsurv.inference.pooling import Pooled, pool
from jointsurv.inference.presentation import forest_plot, model_table
from jointsurv.joint.model import joint_model
from jointsurv.joint.results import JointFit
from jointsurv.longitudinal.comparison import likelihood_ratio
from jointsurv.longitudinal.extremes import ExtremesError, without_extremes
from jointsurv.longitudinal.last_value import last_value
from jointsurv.longitudinal.mixed import mixed_model
from jointsurv.longitudinal.results import MixedFit
from jointsurv.prediction.accuracy import Accuracy, accuracy
from jointsurv.prediction.landmark import LandmarkFit, landmark_model
from jointsurv.prediction.validation import cross_validate
from jointsurv.report.tables import write_table
from jointsurv.storage.archive import ModelFileError
from jointsurv.storage.models import load
from jointsurv.survival.cox import CoxFit, cox
from jointsurv.survival.incidence import IncidenceFit, cumulative_incidence
from jointsurv.survival.kaplan_meier import KaplanMeierFit, kaplan_meier

__version__ = version("jointsurv")

__all__ = [
    "Accuracy",
    "BackCalculation",
    "Bootstrap",
    "Clustering",
    "Cohort",
    "CollinearityError",
    "ConvergenceError",
    "CoxFit",
    "DataError",
    "EffectFit",
    "ExtremesError",
    "FitError",
    "FormulaError",
    "HorizonError",
    "IncidenceFit",
    "InfectionDates",
    "JointClustering",
    "JointFit",
    "JointsurvError",
    "KaplanMeierFit",
    "LandmarkFit",
    "LatentClassClustering",
    "MarkerPanel",
    "MixedFit",
    "MixtureClustering",
    "ModelFileError",
    "NoEventsError",
    "OptionError",
    "Pooled",
    "Replicates",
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
    "forest_plot",
    "infection_dates",
    "joint_model",
    "kaplan_meier",
    "landmark_model",
    "last_value",
    "likelihood_ratio",
    "load",
    "marker_panel",
    "mixed_model",
    "model_table",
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
