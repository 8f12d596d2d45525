"""Synthetic cohorts with known truths, and the runner of simulation studies."""

from jointsurv.simulate.clustering import TrajectoryCase, TrajectoryChallenge, agreement
from jointsurv.simulate.dating import MacsMasking, SwissLikeDesign, TaffeMayDesign
from jointsurv.simulate.design import Design
from jointsurv.simulate.joint import JointDesign, joint_design
from jointsurv.simulate.scenarios import (
    irregular_visits,
    power_censoring,
    scenario,
    smooth_design,
    step_effect,
    two_group_design,
)
from jointsurv.simulate.study import Study, run_study

__all__ = [
    "Design",
    "JointDesign",
    "MacsMasking",
    "Study",
    "SwissLikeDesign",
    "TaffeMayDesign",
    "irregular_visits",
    "joint_design",
    "power_censoring",
    "TrajectoryCase",
    "TrajectoryChallenge",
    "agreement",
    "run_study",
    "scenario",
    "smooth_design",
    "step_effect",
    "two_group_design",
]
