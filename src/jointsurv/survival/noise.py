"""How far a predicted marker is from the true one, on the scale of the log hazard."""

import numpy as np

from jointsurv.longitudinal.generalised import LatentPredictor, LatentSolution
from jointsurv.longitudinal.paths import pieces_at
from jointsurv.longitudinal.prediction import MixedGroup
from jointsurv.longitudinal.results import MixedFit
from jointsurv.numerics import Array
from jointsurv.survival.influence import Solved


def prediction_variance(solved: Solved) -> Array:
    """For each event, the variance of its true linear predictor given the visits before it.

    With one marker that is β(t)² times the variance of the BLUP's error.
    """
    data, sets = solved.data, solved.at.equations.sets
    subject, time = sets.subject[sets.event_member], sets.time[sets.event_set]
    total = np.zeros(len(subject))
    for place, marker in enumerate(data.markers):
        own = [term for term, column in enumerate(data.covariates) if column.marker == place]
        if not own or not isinstance(marker, MixedFit):
            continue
        design = marker.model.path_design(data.cohort)
        scale = solved.at.coefficients[sets.event_set] * data.subject_parts[subject]
        features = [(term, data.covariates[term].feature) for term in own]
        form = sum(scale[:, [term]] * f(design.time_part, time) for term, f in features if f)
        form = (form * design.subject_part(data.cohort)[subject])[
            :, len(marker.model.fixed.columns) :
        ]
        for group in marker.groups:
            visits = group.data
            last = pieces_at(
                visits.subject, visits.time, subject, data.cohort.exit_time[subject], side="left"
            )
            known = last >= 0
            covariance = _covariances(group, last[known])
            total[known] += np.einsum("na,nab,nb->n", form[known], covariance, form[known])
    return total


def _covariances(group: MixedGroup, last: Array) -> Array:
    """The covariance of the random effects given a subject's visits up to each of `last`."""
    visits, solution = group.data, group.solution
    subject = visits.subject[last]
    histories = visits.histories(subject, last + 1 - np.searchsorted(visits.subject, subject))
    root = solution.parameters.root
    if isinstance(solution, LatentSolution):
        return root @ LatentPredictor(histories, solution, history=False).covariances @ root.T
    z = histories.random @ root / solution.sigma
    precision = np.add.reduceat(z[:, :, None] * z[:, None], histories.first) + np.eye(z.shape[1])
    return root @ np.linalg.inv(precision) @ root.T


def attenuation(solved: Solved) -> float:
    r"""Roughly, the share of a marker's effect that a two-stage fit loses.

    What the visits leave unknown acts as a frailty of variance v. Of those with the same
    prediction the frail fail first, which shrinks the log hazard ratio by vΛ/(1 + vΛ) for a
    subject whose cumulative hazard is Λ.
    """
    sets = solved.at.equations.sets
    expected = np.bincount(sets.subject, solved.at.expected())
    subject = sets.subject[sets.event_member]
    selection = (
        prediction_variance(solved) * expected[subject] / solved.data.cohort.weights[subject]
    )
    return float(np.average(selection / (1 + selection), weights=sets.event_weight))
