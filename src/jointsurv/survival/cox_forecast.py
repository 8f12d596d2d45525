"""Forecasts from a Cox model, with their intervals."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.formulas import subject_rows
from jointsurv.cohort.groups import for_new_subjects, group_codes
from jointsurv.errors import (
    DataError,
    FitError,
    NoEventsError,
    listing,
)
from jointsurv.inference.bootstrap import Bootstrap
from jointsurv.inference.estimates import normal_quantile
from jointsurv.longitudinal.paths import Marker, Path, pieces_at
from jointsurv.numerics import Array
from jointsurv.survival.prediction import Request, walk
from jointsurv.survival.results import HazardFit
from jointsurv.survival.sampling import blocks


def cox_forecast(
    fit: HazardFit,
    cohort: Cohort | None,
    landmark: Any,
    times: Any,
    level: float | None,
    cause: str | None = None,
    *,
    incidence: bool = False,
) -> pd.DataFrame:
    r"""Survival, or one cause's cumulative incidence, from a Cox model.

    The hazard of cause k jumps by :math:`d\hat\Lambda_{0k}(t)\exp\{\hat\beta_k' u(t)\}` at each
    event time after the landmark, with every marker continued from what was known by then.
    Intervals are by the delta method on the log(-log) scale.
    """
    request = Request.of(fit.cohort, cohort, landmark, times)
    start = fit.call.options["start"]
    request.require_watched(fit.cohort.entry_time.min() if start is None else start)
    z = None if level is None else normal_quantile(level)
    wanted = fit.cohort.cause_status(cause or fit.call.options["cause"]) - 1 if incidence else None
    cohort, data, fits = request.cohort, fit.solved.data, _fits_by_cause(fit)
    adjusters = data.design.matrix(subject_rows(cohort))
    everyone, at = np.arange(len(cohort)), np.full(len(cohort), request.landmark)
    paths = [_known_path(marker, request) for marker in data.markers]
    pieces = [
        np.full(len(cohort), -1)
        if path is None
        else pieces_at(path.subject, path.start, everyone, at, side="right")
        for path in paths
    ]
    unmeasured = np.any([piece < 0 for piece in pieces], axis=0) | np.zeros(len(cohort), bool)
    stratum = _strata(fit, cohort, ~unmeasured)
    values = np.full((1 if z is None else 3, len(cohort), len(request.times)), np.nan)
    last = np.full(len(cohort), fit.cohort.exit_time.max())
    for code in np.unique(stratum[~unmeasured]):
        members = np.flatnonzero((stratum == code) & ~unmeasured)
        last[members] = min(fit.horizon, fit.cohort.exit_time[data.stratum == code].max())
        jumps = _Jumps(fits, code, request, len(fit.cohort.causes))
        bases = [path.basis(jumps.times) for path in paths if path]
        for block in blocks(len(members), len(jumps.times) * len(fit.coef)):
            own = members[block]
            markers = [
                path.coefficients[piece[own]] @ basis.T
                for path, piece, basis in zip(filter(None, paths), pieces, bases, strict=True)
            ]
            covariates = [*markers, *adjusters[own].T[:, :, None]]
            values[:, own] = jumps.forecast(covariates, wanted, z)
    return request.table("incidence" if incidence else "survival", values, unmeasured, last)


def _fits_by_cause(fit: HazardFit) -> dict[int, HazardFit]:
    """The fit, and the same model for each other cause that has an event."""
    call, fits = fit.call, {}
    options = dict(call.options)
    if isinstance(options["variance"], Bootstrap):
        options["variance"] = "influence"
    for place, cause in enumerate(fit.cohort.causes):
        if place == fit.cohort.cause_status(call.options["cause"]) - 1:
            fits[place] = fit
            continue
        try:
            fits[place] = call.function(fit.cohort, call.formula, **{**options, "cause": cause})
        except NoEventsError:
            continue
        except FitError as error:
            raise type(error)(f"A forecast needs the hazard of {cause!r} too. {error}") from None
    return fits


def _known_path(marker: Marker, request: Request) -> Path | None:
    return (
        marker.path(request.cohort, "history")
        if request.has_measured(marker.expression.variables)
        else None
    )


def _strata(fit: HazardFit, cohort: Cohort, needed: Array) -> Array:
    strata, known = fit.call.options["strata"], fit.solved.data.strata
    codes, labels = group_codes(cohort, for_new_subjects(strata, cohort), "strata", needed)
    place = np.array([known.index(label) if label in known else -1 for label in labels] + [-1])
    unseen = needed & (place[codes] < 0)
    if unseen.any():
        raise DataError(
            f"The model has no stratum {listing(labels[code] for code in codes[unseen])}, which is "
            f"that of ids {listing(cohort.ids[unseen])}; it knows only {listing(known)}."
        )
    return place[codes]


class _Jumps:
    """One stratum's baseline hazards, on the landmark and the event times that follow it."""

    def __init__(
        self, fits: dict[int, HazardFit], stratum: int, request: Request, n_causes: int
    ) -> None:
        self.fits, self.n_causes, self.sets = fits, n_causes, {}
        times = {}
        for cause, fit in fits.items():
            sets = fit.solved.at.equations.sets
            inside = (sets.time > request.landmark) & (sets.time <= request.times[-1])
            self.sets[cause] = np.flatnonzero(inside & (sets.stratum == stratum))
            times[cause] = sets.time[self.sets[cause]]
        self.times = np.unique(np.concatenate([[request.landmark], *times.values()]))
        self.steps = {cause: np.searchsorted(self.times, own) for cause, own in times.items()}
        self.ends = np.searchsorted(self.times, request.times, side="right") - 1

    def forecast(self, covariates: list[Array], wanted: int | None, z: float | None) -> Array:
        """The probability, with its bounds if `z` is given; covariates are subject by time."""
        shape = len(covariates[0]), len(self.times)
        u = np.stack([np.broadcast_to(values, shape) for values in covariates], axis=2)
        increments = np.zeros((self.n_causes, *shape))
        for cause, fit in self.fits.items():
            log_jump = (u @ fit.coef.to_numpy())[:, self.steps[cause]]
            log_jump += fit.solved.at.log_baseline[self.sets[cause]]
            increments[cause][:, self.steps[cause]] = np.exp(np.minimum(log_jump, 100))
        survival, running = walk(increments, wanted)
        estimate = running[:, self.ends]
        if z is None:
            return estimate[None]
        variance = np.zeros_like(estimate)
        for cause, jump in zip(range(self.n_causes), increments, strict=True):
            if cause in self.fits:
                early = 0 * jump if wanted is None else running + survival * (cause == wanted)
                variance += self._variance(cause, u, jump * early, jump, estimate)
        # An incidence is one minus something like a survival, and gets that one's interval.
        level = estimate if wanted is None else 1 - estimate
        inside = (level > 0) & (level < 1)
        safe = np.where(inside, level, 0.5)
        spread = np.sqrt(np.maximum(variance, 0)) / (safe * -np.log(safe)) * inside
        stretch = np.exp(np.minimum(z * spread, 100))
        lower, upper = level**stretch, level ** (1 / stretch)
        return np.stack([estimate, *((lower, upper) if wanted is None else (1 - upper, 1 - lower))])

    def _variance(self, cause: int, u: Array, early: Array, jump: Array, estimate: Array) -> Array:
        """One cause's share, given that a log jump moves the estimate by early - estimate·jump."""
        fit, own, steps = self.fits[cause], self.sets[cause], self.steps[cause]
        sets = fit.solved.at.equations.sets
        noise, mean = np.zeros(len(self.times)), np.zeros(u.shape[1:])
        noise[steps] = (np.bincount(sets.event_set, sets.event_weight**2) / sets.mass**2)[own]
        mean[steps] = (fit.solved.at.centre[:, 1:] + sets.offset)[own]

        def so_far(values: Array) -> Array:
            return np.cumsum(values, axis=1)[:, self.ends]

        of_jumps = so_far(noise * early**2) - 2 * estimate * so_far(noise * early * jump)
        of_jumps += estimate**2 * so_far(noise * jump**2)
        gradient = so_far(early[:, :, None] * (u - mean))
        gradient -= estimate[:, :, None] * so_far(jump[:, :, None] * (u - mean))
        return of_jumps + np.einsum("ntp,pq,ntq->nt", gradient, fit.covariance, gradient)
