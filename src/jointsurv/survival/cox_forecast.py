"""Forecasts from a Cox model, with their intervals."""

from dataclasses import dataclass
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
from jointsurv.numerics.linalg import sum_by
from jointsurv.survival.request import Request, walk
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
    # Only a moving marker or a contest between causes depends on the order of the events.
    step_by_step = any(path and path.source for path in paths) or (incidence and len(fits) > 1)
    for code in np.unique(stratum[~unmeasured]):
        members = np.flatnonzero((stratum == code) & ~unmeasured)
        last[members] = min(fit.horizon, fit.cohort.exit_time[data.stratum == code].max())
        jumps = _Jumps(fits, code, request, step_by_step)
        bases = [path.basis(jumps.times) for path in paths if path]
        for block in blocks(len(members), len(jumps.times) * (len(paths) + len(fits))):
            own = members[block]
            markers = [
                path.coefficients[piece[own]] @ basis.T
                for path, piece, basis in zip(filter(None, paths), pieces, bases, strict=True)
            ]
            values[:, own] = jumps.forecast(markers, adjusters[own], wanted, z)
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
            fits[place] = call.function(fit.cohort, **{**options, "cause": cause})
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


@dataclass(frozen=True, eq=False)
class _Steps:
    """One cause's baseline hazard in each step of a forecast.

    Attributes
    ----------
    noise : ndarray
        The variance of `log_hazard` at fixed coefficients.
    mean : ndarray
        Minus its derivative in them, which is a mean of u.
    """

    fit: HazardFit
    log_hazard: Array
    noise: Array
    mean: Array

    @classmethod
    def of(cls, fit: HazardFit, own: Array, ends: Array) -> "_Steps":
        """From some of the fit's risk sets, pooled into steps that close at `ends`."""
        at, sets = fit.solved.at, fit.solved.at.equations.sets
        step, log_jump = np.searchsorted(ends, sets.time[own]), at.log_baseline[own]
        log_hazard = np.full(len(ends), -np.inf)
        np.logaddexp.at(log_hazard, step, log_jump)
        share = np.exp(log_jump - log_hazard[step])
        noise = (np.bincount(sets.event_set, sets.event_weight**2) / sets.mass**2)[own]
        mean = share[:, None] * (at.centre[own, 1:] + sets.offset[own])
        pooled = np.bincount(step, share**2 * noise, len(ends)), sum_by(step, mean, len(ends))
        return cls(fit, log_hazard, *pooled)

    def increments(self, markers: list[Array], adjusters: Array) -> Array:
        """The hazard, subject by step; each marker is subject by step."""
        of_markers, of_adjusters = np.split(self.fit.coef.to_numpy(), [len(markers)])
        log_hazard = (adjusters @ of_adjusters)[:, None] + self.log_hazard
        for effect, values in zip(of_markers, markers, strict=True):
            log_hazard += effect * values
        return np.exp(np.minimum(log_hazard, 100, out=log_hazard), out=log_hazard)


class _Jumps:
    """One stratum's baseline hazards, from the landmark to the times that were asked for."""

    def __init__(
        self, fits: dict[int, HazardFit], stratum: int, request: Request, step_by_step: bool
    ) -> None:
        self.n_causes, inside, times = len(request.fitted.causes), {}, [request.times]
        for cause, fit in fits.items():
            sets = fit.solved.at.equations.sets
            ahead = (sets.time > request.landmark) & (sets.time <= request.times[-1])
            inside[cause] = np.flatnonzero(ahead & (sets.stratum == stratum))
            times += [sets.time[inside[cause]]] if step_by_step else []
        self.times = np.unique(np.concatenate(times))
        self.steps = {k: _Steps.of(fits[k], own, self.times) for k, own in inside.items()}
        self.ends = np.searchsorted(self.times, request.times)

    def forecast(
        self, markers: list[Array], adjusters: Array, wanted: int | None, z: float | None
    ) -> Array:
        """The probability, with its bounds if `z` is given, each subject by time."""
        if list(self.steps) == [wanted]:
            # Near one, a lone cause's incidence has lost the digits that its interval needs.
            flipped = 1 - self.forecast(markers, adjusters, None, z)
            return flipped if z is None else flipped[[0, 2, 1]]
        increments = np.zeros((self.n_causes, len(adjusters), len(self.times)))
        for cause, steps in self.steps.items():
            increments[cause] = steps.increments(markers, adjusters)
        survival, running = walk(increments, wanted)
        estimate = running[:, self.ends]
        if z is None:
            return estimate[None]
        variance = np.zeros_like(estimate)
        for cause, steps in self.steps.items():
            # A step's log hazard moves the estimate by early - estimate·jump.
            jump = increments[cause]
            of_steps = estimate**2 * self._so_far(jump * jump, steps.noise)
            gradient = -estimate[:, :, None] * self._gradient(jump, steps, markers, adjusters)
            if wanted is not None:
                early = jump * (running + survival * (cause == wanted))
                of_steps += self._so_far(early * early, steps.noise)
                of_steps -= 2 * estimate * self._so_far(early * jump, steps.noise)
                gradient += self._gradient(early, steps, markers, adjusters)
            variance += of_steps + np.vecdot(gradient @ steps.fit.covariance, gradient)
        if wanted is None:
            return np.stack([estimate, *_log_log_limits(estimate, variance, z)])
        # An incidence is one minus something like a survival, and gets that one's interval.
        lower, upper = _log_log_limits(1 - estimate, variance, z)
        return np.stack([estimate, 1 - upper, 1 - lower])

    def _so_far(self, values: Array, weights: Array) -> Array:
        """Σ values[subject, step]·weights[step] over the steps up to each time asked for."""
        parts = map(slice, np.r_[0, self.ends[:-1] + 1], self.ends + 1)
        return np.stack([values[:, part] @ weights[part] for part in parts], axis=1).cumsum(axis=1)

    def _gradient(
        self, pull: Array, steps: _Steps, markers: list[Array], adjusters: Array
    ) -> Array:
        """Σ pull·(u - mean) over those steps: subject by time by term."""
        ones = np.ones(len(self.times))
        of_markers = [self._so_far(pull * values, ones)[:, :, None] for values in markers]
        of_adjusters = self._so_far(pull, ones)[:, :, None] * adjusters[:, None]
        return np.concatenate([*of_markers, of_adjusters], axis=2) - self._so_far(pull, steps.mean)


def _log_log_limits(survival: Array, variance: Array, z: float) -> tuple[Array, Array]:
    inside = (survival > 0) & (survival < 1)
    safe = np.where(inside, survival, 0.5)
    spread = np.sqrt(np.maximum(variance, 0)) / (safe * -np.log(safe)) * inside
    stretch = np.exp(np.minimum(z * spread, 100))
    return survival**stretch, survival ** (1 / stretch)
