"""Synthetic cohorts with several correlated markers, of any family, that drive one hazard."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from jointsurv.errors import OptionError, check_option
from jointsurv.inference.estimates import normal_quantile
from jointsurv.latent.markers import FAMILIES
from jointsurv.numerics import Array
from jointsurv.simulate.design import Design, OfTime, People
from jointsurv.simulate.joint import trial_follow_up


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulatedMarker:
    """One marker of `markers_design`: a straight linear predictor, and measurements around it.

    The draws share no code with the fitted models, so that a study can check those.

    Parameters
    ----------
    effect : float
        The log hazard ratio for a unit of the linear predictor.
    family : {"normal", "student", "binomial", "ordinal", "poisson", "negative_binomial"}
        As in `mixed_model`. Levels are numbered from zero.
    intercept, slope : float
        Their means in the population.
    intercept_sd, slope_sd : float
        Their standard deviations; either may be zero.
    error_sd, df : float
        The scale of normal or t errors, and the degrees of freedom of t errors.
    thresholds : tuple of float
        Of an ordinal marker, rising.
    size : float
        A negative binomial count has the variance μ + μ²/`size`.
    record : callable, optional
        ``(values, rng)`` to what is written down: rounded, skewed, mistyped or missing.
    limits : (low, high)
        A recorded value beyond one of these is set to it. Either may be None.
    """

    effect: float = 0.5
    family: str = "normal"
    intercept: float = 0.0
    slope: float = 0.25
    intercept_sd: float = 1.0
    slope_sd: float = 0.25
    error_sd: float = 0.5
    df: float = 4.0
    thresholds: tuple[float, ...] = (-1.0, 0.5, 2.0)
    size: float = 2.0
    record: Callable[[Array, np.random.Generator], Array] | None = None
    limits: tuple[float | None, float | None] = (None, None)

    def __post_init__(self) -> None:
        check_option("family", self.family, FAMILIES)
        spreads = self.intercept_sd, self.slope_sd, self.error_sd
        if min(spreads) < 0 or min(self.df, self.size) <= 0:
            raise OptionError("df and size must be positive, and no standard deviation negative.")
        bounds = [limit for limit in self.limits if limit is not None]
        if (np.diff(self.thresholds) <= 0).any() or (np.diff(bounds) <= 0).any():
            raise OptionError("thresholds and limits must be given in rising order.")

    def measure(self, predictor: Array, rng: np.random.Generator) -> Array:
        """A recorded value for each value of the linear predictor."""
        values = self._draw(predictor, rng).astype(float)
        return np.clip(self.record(values, rng) if self.record else values, *self.limits)

    def _draw(self, predictor: Array, rng: np.random.Generator) -> Array:
        match self.family:
            case "normal":
                return rng.normal(predictor, self.error_sd)
            case "student":
                return predictor + self.error_sd * rng.standard_t(self.df, predictor.shape)
            case "poisson":
                return rng.poisson(np.exp(predictor))
            case "negative_binomial":
                return rng.negative_binomial(self.size, expit(np.log(self.size) - predictor))
        chance = rng.random(predictor.shape)
        thresholds = self.thresholds if self.family == "ordinal" else (0.0,)
        return np.sum([chance > expit(cut - predictor) for cut in thresholds], axis=0)


def _line(people: People, name: str) -> Array:
    return np.array([getattr(people, f"{name}_intercept"), getattr(people, f"{name}_slope")])


@dataclass(frozen=True, eq=False, kw_only=True)
class MarkersDesign(Design):
    """A `Design` with a visit column for each of `markers`, as `markers_design` makes it.

    Its `trajectory` is the markers' share of the log hazard. The population has the columns
    `<name>_intercept` and `<name>_slope` for each marker, which `observed=` shows.
    """

    markers: Mapping[str, SimulatedMarker]

    @property
    def _marker_effects(self) -> dict[str, OfTime]:
        return {name: marker.effect for name, marker in self.markers.items()}

    def _measure(self, people: People, times: Array, rng: np.random.Generator) -> dict[str, Array]:
        measured = {}
        for name, marker in self.markers.items():
            intercept, slope = _line(people, name)
            # Visits after exit are discarded, and a count's mean might overflow at them.
            predictor = intercept + slope * np.minimum(times, people.exit)
            measured[name] = marker.measure(predictor, rng)
        return measured

    def score(self, fit: Any) -> dict[str, float]:
        """A fit's first `estimate`, `se` and `truth`, and scores for each marker and adjuster.

        Those of `y2` are "y2 bias", its estimate minus the truth, "y2 se", and "y2 coverage",
        whether its 95% interval holds the truth. `Study.means` averages them.
        """
        table = pd.DataFrame({"estimate": fit.coef, "se": fit.se})
        table = table.loc["event"] if table.index.nlevels > 1 else table
        known = {**self._marker_effects, **(self.adjusters or {})}
        scores: dict[str, float] = {}
        for term, estimate, se in table[table.index.isin(list(known))].itertuples():
            effect = known[term]
            truth = self.average_effect(term=term) if callable(effect) else effect
            scores = scores or {"estimate": estimate, "se": se, "truth": truth}
            covered = abs(estimate - truth) <= normal_quantile(0.95) * se
            scores |= {f"{term} bias": estimate - truth, f"{term} se": se}
            scores[f"{term} coverage"] = float(covered)
        return scores


def markers_design(
    markers: Mapping[str, SimulatedMarker] | None = None,
    *,
    correlation: Any = 0.3,
    standardised: Callable[[np.random.Generator, tuple[int, int]], Array] | None = None,
    **changes: Any,
) -> MarkersDesign:
    r"""Cohorts with the hazard :math:`\lambda_0(t)\exp\{\sum_l \beta_l m_{il}(t) + \gamma a_i\}`.

    Each :math:`m_{il}` is the straight linear predictor of one marker, and all are measured at
    every visit. The baseline, `trt`, the visits and the censoring are those of `joint_design`.

    Parameters
    ----------
    markers : mapping of SimulatedMarker by name, optional
        By default three normal markers, `y1` to `y3`, with effects of 0.8, -0.5 and 0.4.
    correlation : float or matrix
        Between any two random effects; or their matrix, in the order of the first marker's
        intercept, its slope, the second's intercept, and so on.
    standardised : callable, optional
        ``(rng, shape)`` to uncorrelated draws of mean zero and variance one, a row for each
        subject. They are mixed by the Cholesky root of `correlation`, so the first intercept has
        their own law. By default they are normal.
    **changes
        Passed to `MarkersDesign`, such as `n`, `baseline` or `entry`.
    """
    if markers is None:
        effects = {"y1": 0.8, "y2": -0.5, "y3": 0.4}
        markers = {name: SimulatedMarker(effect=effect) for name, effect in effects.items()}
    markers = dict(markers)
    if not markers or set(markers) & {"id", "time", "trt", "entry", "exit", "event"}:
        raise OptionError("Give a marker, and name none id, time, trt, entry, exit or event.")
    if fixed := sorted(set(changes) & {"effect", "error_sd", "trajectory"}):
        raise OptionError(f"{fixed[0]}= is set by each SimulatedMarker, not by the design.")
    names = [f"{name}_{part}" for name in markers for part in ("intercept", "slope")]
    means = np.ravel([(marker.intercept, marker.slope) for marker in markers.values()])
    spreads = np.ravel([(marker.intercept_sd, marker.slope_sd) for marker in markers.values()])
    root = spreads[:, None] * _correlation_root(correlation, len(names))

    def population(n: int, rng: np.random.Generator) -> dict[str, Array]:
        shape = n, len(names)
        draws = standardised(rng, shape) if standardised else rng.standard_normal(shape)
        columns = dict(zip(names, (means + draws @ root.T).T, strict=True))
        return {"trt": rng.integers(2, size=n), **columns}

    def log_hazard_ratio(people: People, t: Array) -> Array:
        lines = [marker.effect * _line(people, name) for name, marker in markers.items()]
        intercept, slope = np.sum(lines, axis=0)
        return intercept + slope * t

    settings = {"population": population, "trajectory": log_hazard_ratio, "effect": 1.0}
    return MarkersDesign(markers=markers, **{**trial_follow_up(), **settings, **changes})


def _correlation_root(correlation: Any, size: int) -> Array:
    matrix = np.asarray(correlation, dtype=float)
    matrix = np.where(np.eye(size), 1.0, matrix) if matrix.ndim == 0 else matrix
    if (
        matrix.shape != (size, size)
        or not np.allclose(matrix, matrix.T)
        or not np.allclose(np.diag(matrix), 1)
        or np.linalg.eigvalsh(matrix)[0] <= 0
    ):
        raise OptionError(
            f"correlation= must give a positive definite {size} by {size} correlation matrix: "
            "an intercept and a slope for each marker."
        )
    return np.linalg.cholesky(matrix)
