"""What happens to each of the joint latent classes: hazard ratios, survival and incidence."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from jointsurv.clustering.events import ORDER, cumulative_hazards, increments, with_edges
from jointsurv.clustering.latent_model import LatentClassModel
from jointsurv.cohort.cohort import Cohort
from jointsurv.inference.delta import delta_method
from jointsurv.inference.estimates import Estimates, hazard_table, normal_quantile
from jointsurv.inference.presentation import Wording
from jointsurv.latent.rows import Covariates, hazard_rows
from jointsurv.longitudinal.hazards import covariates_of
from jointsurv.numerics import Array
from jointsurv.numerics.differences import jacobian
from jointsurv.report.summary import Summary
from jointsurv.survival.request import walk

MOST_PATTERNS = 400  # of covariates, over which a class's survival is averaged
STEPS = 24  # within which the causes' hazards are taken to be proportional


@dataclass(frozen=True, eq=False, repr=False)
class ClassHazards(Estimates):
    """Log hazard ratios, by term, and by cause too if there are several."""

    def _wording(self) -> Wording:
        return Wording("HR")

    def summary(self) -> Summary:
        """The log hazard ratios and the ratios, with their intervals."""
        return Summary("Hazard ratios of the latent classes", tables={"": hazard_table(self)})


def _covariates(model: LatentClassModel, cohort: Cohort) -> Covariates:
    return covariates_of(cohort, model.layouts, np.zeros(len(cohort), np.intp))[0]


def median_event_times(cohort: Cohort) -> list[float]:
    """By cause."""
    causes = 1 + np.arange(len(cohort.causes))
    return [float(np.median(cohort.exit_time[cohort.status == cause])) for cause in causes]


def log_hazard_ratios(model: LatentClassModel, cohort: Cohort, reference: int) -> ClassHazards:
    """Each cluster's against `reference`, and each term's; see `hazard_ratios`."""
    structure, layout, clusters = model.structure, model.layout, model.clusters
    # With its features at zero, a row's hazard is that at the mean of every term.
    one, start = _covariates(model, cohort).take(np.zeros(1, np.intp)), cohort.entry_time.min()
    tables = []
    for cause, time in enumerate(median_event_times(cohort)):
        span = np.zeros(1, np.intp), np.array([start]), np.array([time]), np.zeros(1)
        rows = hazard_rows(structure, one, *span, ORDER)[cause]
        tables.append(replace(rows, features=0 * rows.features))
    own = [bool((places != places[0]).any()) for places in layout.coefficients]

    def values(theta: Array) -> Array:
        parts, by_cluster = [], model.by_cluster(theta)
        for cause, rows in enumerate(tables):
            totals = np.log([increments(structure, each, rows).sum() for each in by_cluster])
            parts.append(np.delete(totals - totals[reference - 1], reference - 1))
            places = layout.coefficients[cause][model.order if own[cause] else [0]]
            parts.append((theta[places] / structure.hazards[cause].scale).ravel())
        return np.concatenate(parts)

    labels = []
    for label, hazard, each in zip(model.causes, model.layouts, own, strict=True):
        suffixes = [f":cluster[{g}]" for g in clusters] if each else [""]
        names = [f"cluster[T.{g}]" for g in clusters.drop(reference)]
        names += [name + suffix for suffix in suffixes for name in hazard.terms.names]
        labels += [(label, name) for name in names]
    index = pd.MultiIndex.from_tuples(labels, names=["cause", "term"])
    estimates, variance = delta_method(values, model.theta, model.covariance)
    index = index if len(model.causes) > 1 else index.droplevel(0)
    return ClassHazards(pd.Series(estimates, index, name="estimate"), variance)


def class_curves(
    model: LatentClassModel,
    cohort: Cohort,
    shares: Array,
    start: float,
    times: Array,
    cause: int | None,
    level: float,
) -> dict[str, Array]:
    """Survival from `start`, or one cause's incidence, with its error; by cluster and time.

    A cluster's curve is the mean over the cohort's covariates, weighted by its row of `shares`.
    """
    structure, covariates = model.structure, _covariates(model, cohort)
    assert structure.clock
    chosen, shares = _patterns(covariates, shares)
    end = max(times.max(), start)
    clock = with_edges(structure.clock, np.r_[times, np.linspace(start, end, STEPS)])
    span = np.full(len(chosen), start), np.full(len(chosen), end)
    tables = hazard_rows(structure, covariates, chosen, *span, 0 * chosen, 3, clock)
    ends = np.searchsorted(tables[0].time[: tables[0].first[1]], times)
    hazards = (*model.layout.coefficients, *model.layout.baselines, *model.layout.levels)
    places = np.unique(np.concatenate([each.ravel() for each in hazards]))

    def curves(own: Array) -> Array:
        theta, found = model.theta.copy(), []
        theta[places] = own
        for parameters, share in zip(model.by_cluster(theta), shares, strict=True):
            steps = [increments(structure, parameters, r).reshape(len(chosen), -1) for r in tables]
            padded = np.pad(steps, [(0, 0), (0, 0), (1, 0)])
            found.append(share @ walk(padded, cause)[1][:, ends] / share.sum())
        return np.array(found)

    estimate, slopes = curves(model.theta[places]), jacobian(curves, model.theta[places], 1e-4)
    variance = (slopes @ model.covariance[np.ix_(places, places)] * slopes).sum(axis=2)
    se, inside = np.sqrt(np.maximum(variance, 0)), np.clip(estimate, 1e-12, 1 - 1e-12)
    margin = normal_quantile(level) * se / (inside * (1 - inside))
    lower, upper = (np.where(se > 0, expit(logit(inside) + s * margin), estimate) for s in (-1, 1))
    return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}


def _patterns(covariates: Covariates, shares: Array) -> tuple[Array, Array]:
    """Subjects whose covariates stand for everyone's, and each cluster's weight on them."""
    rows = np.hstack([*covariates.parts, covariates.offsets])
    first, pattern = np.unique(rows, axis=0, return_index=True, return_inverse=True)[1:]
    run = -(-len(first) // MOST_PATTERNS)  # neighbours in sorted order share their middle one
    chosen = first[np.minimum(np.arange(0, len(first), run) + run // 2, len(first) - 1)]
    return chosen, np.array([np.bincount(pattern // run, own) + 1e-12 for own in shares])


def window_risks(
    model: LatentClassModel, cohort: Cohort, landmarks: Array, window: float, cause: int
) -> Array:
    """The risk of a cause within `window` of each subject's landmark, by cluster and subject."""
    steps = STEPS if len(model.causes) > 1 else 1
    edges = landmarks[:, None] + np.linspace(0, window, steps + 1)
    covariates = _covariates(model, cohort).take(np.repeat(np.arange(len(cohort)), steps))
    spans = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    hazards = cumulative_hazards(model.structure, model.by_cluster(model.theta), covariates, *spans)
    return np.array([walk(own.reshape(len(own), -1, steps), cause)[1][:, -1] for own in hazards])
