"""Quantile residuals that allow for drop-out.

Each measurement is placed in its law given its subject's earlier visits and, in a joint model,
their survival until then. Under the model those probabilities are independent and uniform, however
subjects leave, so their normal quantiles are independent standard normals in every family.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, softmax

from jointsurv.cohort.cohort import Cohort
from jointsurv.latent.classes import Classes
from jointsurv.latent.likelihood import Blocks, Data, FollowUp, mixtures
from jointsurv.latent.markers import MarkerParameters
from jointsurv.latent.rows import Covariates, Subjects
from jointsurv.latent.rules import Rule
from jointsurv.latent.structure import Structure
from jointsurv.longitudinal.distribution import Distribution
from jointsurv.longitudinal.generalised import batches
from jointsurv.longitudinal.measurements import Measurements
from jointsurv.numerics import Array

# The linear predictor's law in each class is taken as normal, and summed over on this grid.
GRID = np.linspace(-5, 5, 101)
MASS = softmax(-(GRID**2) / 2)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model at its estimates, with the measurements of each marker."""

    structure: Structure
    classes: Classes
    theta: Array
    rule: Rule
    measurements: Sequence[Measurements]
    covariates: Covariates | None = None


def quantile_residuals(
    fitted: Fitted, marker: int, distribution: Distribution, rng: np.random.Generator
) -> tuple[Array, Array]:
    """For each measurement of one marker, what its past predicts and its quantile residual.

    A discrete or censored value has a range of probabilities, from which one is drawn.
    """
    model, data = fitted.structure, fitted.measurements[marker]
    earlier = [
        np.searchsorted(each.subject + 1j * each.time, data.subject + 1j * data.time)
        - np.searchsorted(each.subject, data.subject)
        for each in fitted.measurements
    ]
    forms = np.hstack([data.fixed, data.random]) @ model.markers[marker].transform
    expected, bounds = np.zeros(len(forms)), np.zeros((2, len(forms)))
    for batch in batches(np.sum(earlier, axis=0)):
        pasts = _pasts(fitted, data.subject[batch], data.time[batch], [n[batch] for n in earlier])
        for cases, mixture in mixtures(
            Blocks(model, pasts, fitted.rule), fitted.theta, fitted.classes
        ):
            rows = batch[cases.positions]
            for probability, at in zip(mixture.probability, mixture.posteriors, strict=True):
                theta = at.laplace.matrix[model.columns[marker]]
                loadings = forms[rows] @ theta / theta[0, 0]
                mean = np.vecdot(loadings, at.mean)
                square = np.einsum("na,nab,nb->n", loadings, at.second_moment, loadings)
                law = distribution, model.marker_parameters(at.laplace.parameters, marker)
                own = _predictive(*law, data.take(rows), mean, np.maximum(square - mean**2, 0))
                expected[rows] += probability * own[0]
                bounds[:, rows] += probability * own[1:]
    drawn = bounds[0] + rng.random(len(forms)) * (bounds[1] - bounds[0])
    return expected, ndtri(np.clip(drawn, 1e-16, 1 - 1e-16))


def residual_table(
    cohort: Cohort, data: Measurements, expected: Array, residual: Array
) -> pd.DataFrame:
    """The result of `quantile_residuals`, with each measurement's id, time and value."""
    table = {cohort.roles.id: cohort.ids[data.subject], cohort.roles.time: data.time}
    return pd.DataFrame(
        {**table, "observed": data.observed, "expected": expected, "residual": residual}
    )


def _pasts(fitted: Fitted, subjects: Array, times: Array, counts: list[Array]) -> Data:
    model = fitted.structure
    markers = tuple(
        each.histories(subjects, own).laid_out(marker, len(times))
        for each, own, marker in zip(fitted.measurements, counts, model.markers, strict=True)
    )
    data = Data(Subjects(markers), np.ones(len(times)))
    if not (fitted.covariates and model.clock):
        return data
    survival = FollowUp(np.full(len(times), model.clock.start), times, times, 0 * subjects)
    return replace(
        data, subjects=Subjects(markers, fitted.covariates.take(subjects)), follow_up=survival
    )


def _predictive(
    distribution: Distribution,
    parameters: MarkerParameters,
    data: Measurements,
    mean: Array,
    variance: Array,
) -> Array:
    """The expected value, and the probabilities of a lower value and of one no higher."""
    predictor = mean[:, None] + np.sqrt(variance)[:, None] * GRID
    if distribution.family == "normal":
        upper = ndtr((data.response - mean) / np.sqrt(variance + parameters.scale**2))
    else:
        upper = distribution.cdf(data.response[:, None], predictor, parameters) @ MASS
    if distribution.is_continuous:
        lower, upper = np.where(data.beyond < 0, 0, upper), np.where(data.beyond > 0, 1, upper)
    else:
        lower = distribution.cdf(data.response[:, None] - 1, predictor, parameters) @ MASS
    return np.array([distribution.mean(predictor, parameters) @ MASS, lower, upper])
