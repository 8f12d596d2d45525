"""A fitted joint model's baseline hazards, and what it expects of each subject."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jointsurv.cohort.cohort import Cohort
from jointsurv.joint.parameters import baseline_parameters
from jointsurv.joint.submodel import MarkerSubmodel
from jointsurv.latent.likelihood import Blocks, Data, mixtures
from jointsurv.latent.rows import hazard_rows
from jointsurv.numerics import Array
from jointsurv.prediction.latent_model import LatentModel


def baseline_curve(model: LatentModel, cause: int, stratum: int, times: Array) -> pd.DataFrame:
    """One baseline's hazard and cumulative hazard at increasing times."""
    baseline, clock = model.structure.hazards[cause].baselines[stratum], model.structure.clock
    assert clock
    own = baseline_parameters(model, model.theta, cause, stratum)
    nodes, weights, owner, place = clock.nodes(np.r_[clock.start, times[:-1]], times, order=8)
    first, multipliers = baseline(np.r_[times, nodes])
    acting = own[first + np.arange(baseline.width)[:, None]]
    with np.errstate(over="ignore"):
        hazard, at_nodes = np.split(np.exp((acting * multipliers).sum(axis=0)), [len(times)])
    gained = hazard if clock.discrete else np.bincount(owner, (weights * at_nodes)[place])
    table = {"hazard": hazard, "cumulative": np.cumsum(gained)}
    return pd.DataFrame(table, pd.Index(times, name="time"))


def expected_events(model: LatentModel, data: Data) -> Array:
    """Each subject's mean cumulative hazard from entry to exit, given their data, by cause."""
    structure, covariates = model.structure, data.subjects.covariates
    assert data.follow_up and covariates
    expected = np.zeros((len(data.weights), len(model.causes)))
    for cases, mixture in mixtures(Blocks(structure, data, model.rule), model.theta, model.classes):
        if cases.sign < 0:
            break
        own = cases.positions[cases.subject]
        span = data.follow_up.entry[own], cases.time
        tables = hazard_rows(structure, covariates, own, *span, 0 * own, model.rule.order)
        for share, at in zip(mixture.probability, mixture.posteriors, strict=True):
            for cause, rows in enumerate(tables):
                cumulative = rows.total(rows.hazards(structure, at.laplace.parameters, at.nodes))
                mean = share * np.vecdot(cumulative, at.probability)
                expected[cases.positions, cause] += cases.total(mean)
    return expected


def fitted_values(submodel: MarkerSubmodel, cohort: Cohort) -> pd.DataFrame:
    """Each measurement of one marker beside its subject's fitted path and the population's."""
    data, own = submodel.model.measure(cohort), submodel.parameters
    distribution, population = submodel.model.distribution, data.fixed @ own.fixed
    path = population + np.vecdot(data.random, submodel.effects[data.subject])
    if distribution.is_continuous:
        residual = (data.response - path) / own.scale
    else:
        places = [distribution.cdf(data.response - step, path, own) for step in (0, 1)]
        residual = ndtri(np.mean(places, axis=0))
    table = {cohort.roles.id: cohort.ids[data.subject], cohort.roles.time: data.time}
    table |= {"observed": data.observed, "predicted": distribution.mean(path, own)}
    return pd.DataFrame(
        {**table, "population": distribution.mean(population, own), "residual": residual}
    )
