"""Finding the measurements that a normal mixed model cannot account for.

An ordinary residual hides a wild value, which inflates σ and drags its subject's own line. So each
measurement is compared with the population's path, and with the path that its subject's other
visits predict, under parameters estimated without the extreme ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import FitError
from jointsurv.longitudinal.generalised import LatentSolution, screened
from jointsurv.longitudinal.likelihood import Solution, fit_mixed
from jointsurv.longitudinal.measurements import Measurements, Specification
from jointsurv.longitudinal.prediction import MixedGroup, Predictor
from jointsurv.numerics import Array

# One normal value in 500 million lies this many standard deviations from its mean.
LIMIT = 6.0
SUSPECT = 0.75  # of the limit
MOST_REFITS = 4
# Extreme values that add less than this share to the variance are not worth a refit.
SLIGHT = 0.1


@dataclass(frozen=True, eq=False)
class Screening:
    """The extreme rows of some measurements, with what was expected of each."""

    rows: Array
    expected: Array
    residual: Array


def _none() -> Screening:
    return Screening(np.arange(0), np.empty(0), np.empty(0))


def screen(model: Specification, group: MixedGroup) -> Screening:
    """The extreme measurements of a fitted group, with what was expected on the marker's scale.

    Counts are judged by a normal fit to their logarithms. Levels and t errors are never extreme.
    """
    solution, distribution = group.solution, model.distribution
    linear = solution.linear if isinstance(solution, LatentSolution) else solution
    if linear is None:
        return _none()
    data = replace(group.data, response=screened(distribution, group.data.response))
    found = _screen(data, linear, group.weights)
    return replace(found, expected=distribution.mean(found.expected, linear.parameters))


def _screen(data: Measurements, solution: Solution, weights: Array) -> Screening:
    """Judge the measurements, refit without the extreme ones, and judge all again."""
    subjects = len(data.first)
    # With few subjects the variances are uncertain, so the limit comes from Student's t.
    limit = max(LIMIT, -stdtrit(subjects - 1, 1e-3 / len(data.time)))
    aside = np.arange(0)
    # Where most values are one number, as at a floor, the bulk says nothing of the spread.
    if np.mean(data.response == np.median(data.response)) > 0.5:
        return _judge(data, solution, limit, slack=np.inf)
    # Wild values that were fitted mask one another, so the first look is the most suspicious.
    found = _judge(data, solution, SUSPECT * limit, slack=1)
    for refits in range(MOST_REFITS):
        fitted = found.residual[~np.isin(found.rows, aside)]
        readmitted = np.setdiff1d(aside, found.rows)
        change = fitted @ fitted + len(readmitted) * (SUSPECT * limit) ** 2
        if change < SLIGHT * len(data.time):
            if refits:
                return found
            if (np.abs(found.residual) > limit).any():
                return _judge(data, solution, limit, slack=2)
            return _none()
        aside = found.rows
        kept = data.take(np.delete(np.arange(len(data.time)), aside))
        try:
            refitted = fit_mixed(*kept.arrays(weights), restricted=solution.restricted)
            refitted.convergence.require("mixed model")
        except (FitError, np.linalg.LinAlgError):
            # The rest cannot be fitted alone, so only the last fit's own variances can be trusted.
            return _judge(data, solution, limit, slack=np.inf)
        solution, found = refitted, _judge(data, refitted, limit, slack=2)
    return found


def _judge(data: Measurements, solution: Solution, limit: float, slack: float) -> Screening:
    """The measurements beyond `limit` from the population's path or from their subject's own.

    No standard deviation counts for more than `slack` times what the bulk of the residuals shows.
    """
    expected = data.fixed @ solution.alpha
    sd = solution.sigma * np.sqrt(1 + ((data.random @ solution.factor) ** 2).sum(axis=1))
    residual = (data.response - expected) / sd
    centre, scale = _bulk(residual, slack)
    expected, residual = expected + centre * sd, (residual - centre) / scale
    extreme = np.abs(residual) > limit
    rows, bulk = np.flatnonzero(~extreme), None
    while len(rows):
        own = data if len(rows) == len(extreme) else data.take(rows)
        difference, deleted = _deletion_residuals(own, solution)
        bulk = bulk or _bulk(deleted, slack)
        deleted = (deleted - bulk[0]) / bulk[1]
        # A wild value makes its neighbours look extreme, so a subject loses one at a time.
        beyond = np.flatnonzero(np.abs(deleted) > limit)
        beyond = beyond[np.argsort(-np.abs(deleted[beyond]), kind="stable")]
        subjects, place = np.unique(own.subject[beyond], return_index=True)
        worst = beyond[place]
        extreme[rows[worst]], residual[rows[worst]] = True, deleted[worst]
        expected[rows[worst]] = own.response[worst] - difference[worst]
        rows = rows[np.isin(own.subject, subjects) & ~extreme[rows]]
    rows = np.flatnonzero(extreme)
    return Screening(rows, expected[rows], residual[rows])


def _bulk(residuals: Array, slack: float) -> tuple[float, float]:
    """The median of standardised residuals, and `slack` times the SD that their nearest three
    quarters imply; or zero and one, if that is no smaller."""
    middle, upper = len(residuals) // 2, 3 * len(residuals) // 4
    centre = np.partition(residuals, middle)[middle]
    scale = slack * float(np.partition(np.abs(residuals - centre), upper)[upper] / ndtri(7 / 8))
    return (centre, scale) if 0 < scale < 1 else (0.0, 1.0)


def _deletion_residuals(data: Measurements, solution: Solution) -> tuple[Array, Array]:
    """Each value less its prediction from the subject's other visits, and that over its SD.

    With e the ordinary residual and h = z′Kz its leverage, they are e/(1 - h) and e/(σ√(1 - h)).
    """
    predictor = Predictor(data, solution, history=False)
    z, counts = predictor.z, np.diff(predictor.first, append=len(data.time))
    own = (z * np.repeat(predictor.scaled_effects, counts, axis=1)).sum(axis=0)
    residual = data.response - data.fixed @ solution.alpha - own
    leverage = np.einsum("an,abn,bn->n", z, np.repeat(predictor.shrink, counts, axis=2), z)
    # For a very precise marker and a subject with few visits, e and 1 - h are mostly rounding.
    size = np.abs(predictor.shrink).max(axis=(0, 1)) * np.abs(predictor.score).max(axis=0)
    rounding = 100 * np.finfo(float).eps * np.repeat(size, counts)
    free = np.maximum(1 - leverage, 1e-12)
    return residual / free, residual / np.sqrt(solution.sigma**2 * free + rounding**2)


def extremes_table(
    model: Specification, cohort: Cohort, groups: Sequence[MixedGroup]
) -> pd.DataFrame:
    """The fitted groups' extreme measurements, the most extreme first, by row of `visits`."""
    found, response = [screen(model, group) for group in groups], model.response.expression
    visit, value = np.arange(0), np.empty(0)
    if any(len(own.rows) for own in found):
        measured, values = model.response.measured(cohort)
        subject = cohort.visit_subject[measured]
        rows = np.concatenate(
            [
                np.flatnonzero(np.isin(subject, group.subjects))[own.rows]
                for group, own in zip(groups, found, strict=True)
            ]
        )
        visit, value = measured[rows], values[rows]
    residual = np.concatenate([own.residual for own in found])
    order = np.argsort(-np.abs(residual), kind="stable")
    visit = visit[order]
    table = {
        cohort.roles.id: cohort.ids[cohort.visit_subject[visit]],
        cohort.roles.time: cohort.visit_time[visit],
        "value": value[order],
        "expected": np.concatenate([own.expected for own in found])[order],
        "residual": residual[order],
    }
    for name in () if response.is_column else response.variables:
        if name in cohort.visits.columns:
            table.setdefault(name, cohort.visits[name].array[visit])
    return pd.DataFrame(table, pd.Index(visit, name="visit"))
