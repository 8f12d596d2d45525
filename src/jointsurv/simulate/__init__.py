"""Synthetic cohorts with known truths, and the runner of simulation studies."""

from jointsurv.simulate.study import Study, run_study

__all__ = ["Study", "run_study"]
