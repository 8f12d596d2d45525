"""A fitted joint model's baseline hazards, and what it expects of each subject."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jointsurv.cohort.cohort import Cohort
from jointsurv.joint.parameters import baseline_parameters
from jointsurv.joint.submodel import MarkerSubmodel
from jointsurv.latent.likelihood import Blocks, Data, mixtures
from jointsurv.latent.rows import hazard_rows
from jointsurv.longitudinal.generalised import batches
from jointsurv.longitudinal.residuals import Fitted, path_coefficients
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


def event_steps(
    model: LatentModel, fitted: Fitted, cohort: Cohort, rng: np.random.Generator
) -> pd.DataFrame:
    """For each step from one visit to the next, any event and the hazard that the past predicts."""
    subject, start, stop = _steps(fitted, cohort)
    counts = fitted.counts(subject, start, "right")
    columns = [own.time_part(start) * own.subject_part(cohort)[subject] for own in model.designs]
    expected, paths = np.zeros(len(start)), np.zeros((len(columns), len(start)))
    for batch in batches(np.sum(counts, axis=0)):
        past = subject[batch], [each[batch] for each in counts]
        for cases, mixture in fitted.posteriors(*past, (stop[batch], stop[batch], 0 * batch)):
            expected[batch[cases.positions]] -= mixture.loglik
        for cases, mixture in fitted.posteriors(*past, (start[batch], start[batch], 0 * batch)):
            rows = batch[cases.positions]
            expected[rows] += mixture.loglik
            for share, at in zip(mixture.probability, mixture.posteriors, strict=True):
                for m, own in enumerate(columns):
                    forms = own[rows] @ path_coefficients(model.structure, at.laplace.parameters, m)
                    paths[m, rows] += share * np.vecdot(forms, at.mean)
    expected = np.maximum(expected, 0)
    # An event in an interval used up a part of the step's hazard: a truncated exponential one.
    drawn = -np.log1p(rng.random(len(start)) * np.expm1(-expected))
    table = {
        cohort.roles.id: cohort.ids[subject],
        "start": start,
        "stop": stop,
        "event": 1 * ((cohort.status[subject] > 0) & (stop == cohort.exit_time[subject])),
        "expected": np.where(start == cohort.event_after_time[subject], drawn, expected),
    }
    names = (f"path of {marker.name}" for marker in model.markers)
    return pd.DataFrame(table | dict(zip(names, paths, strict=True)))


def _steps(fitted: Fitted, cohort: Cohort) -> tuple[Array, Array, Array]:
    """Follow-up cut at each measurement, except that an event's interval is one step."""
    everyone, after = np.arange(len(cohort)), cohort.event_after_time
    subject = np.concatenate([everyone, everyone, *(own.subject for own in fitted.measurements)])
    time = np.concatenate([cohort.entry_time, after, *(own.time for own in fitted.measurements)])
    inside = (cohort.entry_time[subject] <= time) & (time <= after[subject])
    cuts = np.unique((subject + 1j * time)[inside & (time < cohort.exit_time[subject])])
    subject, start = cuts.real.astype(np.intp), cuts.imag
    more = np.diff(subject, append=-1) == 0
    return subject, start, np.where(more, np.roll(start, -1), cohort.exit_time[subject])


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
