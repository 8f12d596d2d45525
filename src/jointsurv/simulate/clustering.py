"""Synthetic cohorts of trajectories in known groups, cut short by drop-out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtr

from jointsurv.cohort.alignment import RowLabels, align_subjects
from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import OptionError, check_option
from jointsurv.numerics import Array
from jointsurv.numerics.quadrature import gauss_legendre

END, SPACING, LEAST_VISITS = 4.0, 0.25, 3
DISTORTION = 0.1
EFFECT_SD = np.array([0.1, 0.08])


def _bell(x: Array) -> Array:
    return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


def _log_normal(x: Array) -> Array:
    positive = np.maximum(x, 1e-12)
    return _bell(np.log(positive) - 0.7) / positive


CURVES: dict[str, Callable[[Array], Array]] = {
    "A": lambda x: -0.0396 * x**2 + 0.294 * x + 0.344,
    "B": lambda x: -0.0267 * x**2 + 0.143 * x + 0.604,
    "C": lambda x: 2.5 * ndtr(x - 1.5),
    "D": lambda x: 2.5 * _bell(x - 2),
    "E": lambda x: 1.5 * ndtr(x - 1.5),
    "F": lambda x: 1.5 * _bell(x - 2),
    "G": lambda x: 2.5 * _log_normal(x),
}
CASES = {0: "C", 1: "AB", 2: "CD", 3: "CDE", 4: "CDEF", 5: "CDG"}
QUADRATIC = "AB"


def agreement(labels: pd.Series, truth: pd.Series) -> dict[str, float]:
    """The `error` under the best one-to-one matching of labels, and the adjusted Rand index `ari`.

    Both are Series by id. A subject without a label counts as an error.
    """
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics import adjusted_rand_score

    if labels.index.name != truth.index.name and not labels.index.equals(truth.index):
        _require_ids(labels, truth.index, "labels")
        _require_ids(truth, labels.index, "truth")
    found, true = pd.factorize(labels.reindex(truth.index))[0], pd.factorize(truth)[0]
    table = np.zeros((found.max() + 1, true.max() + 1))
    np.add.at(table, (found[found >= 0], true[found >= 0]), 1)
    matched = table[linear_sum_assignment(table, maximize=True)].sum()
    return {"error": float(1 - matched / len(truth)), "ari": adjusted_rand_score(true, found)}


def _require_ids(values: pd.Series, ids: pd.Index, what: str) -> None:
    if values.index.name is None:
        align_subjects(values, ids, RowLabels(ids, subject_rows=None, visits_as_given=False), what)


class _Grouped:
    """A design whose cohorts have a marker `y` and each subject's true `group`."""

    def score(self, fit: Any) -> dict[str, float]:
        """A clustering's `error`, `ari` and `k`."""
        return {**agreement(fit.labels, fit.cohort.subjects["group"]), "k": fit.k}


def _cohort(group: Array, time: Array, value: Array, seen: Array, **columns: Any) -> Cohort:
    subject = np.nonzero(seen)[0]
    visits = pd.DataFrame({"id": subject, "time": time[seen], "y": value[seen]})
    return Cohort(visits, pd.DataFrame({"id": np.arange(len(group)), "group": group, **columns}))


def _schedule(rng: np.random.Generator, n: int, spacing: float, irregular: bool) -> Array:
    """A row of visit times for each subject; irregular ones move by up to half the spacing."""
    time = np.tile(np.arange(0, END + spacing / 2, spacing), (n, 1))
    if irregular:
        time[:, 1:] += spacing * rng.uniform(-0.5, 0.5, time[:, 1:].shape)
    return time


@dataclass(frozen=True)
class TrajectoryCase(_Grouped):
    """One of the five designs of Chu (2024, section 5.3).

    Groups A and B are quadratics with a random intercept and slope. In the others a subject
    follows a₂f(a₁t + b₁) + b₂, with each a within 0.1 of one and each b within 0.1 of zero.
    Follow-up has the distribution function (t/4)ʳ, given that it covers three visits, and each
    group draws its r between 0.8 and 1.4. The source gives no size, schedule or noise, and prints
    E as a copy of C; the defaults, and E = 1.5Φ(t - 1.5), are our reading.

    Parameters
    ----------
    case : {1, 2, 3, 4, 5, 0}
        Case 0 is ours: group C alone.
    size : int
        Subjects in each group.
    noise : float
        The standard deviation of the measurement error.
    spacing : float
        The time between visits.
    irregular : bool
        Move each visit after the first by up to half the spacing.
    """

    case: int
    size: int = 50
    noise: float = 0.02
    spacing: float = SPACING
    irregular: bool = False

    def __post_init__(self) -> None:
        check_option("case", self.case, CASES)
        if self.size < 1 or self.noise <= 0 or not 0 < self.spacing <= 1:
            raise OptionError("size and noise must be positive, and spacing between 0 and 1.")

    @property
    def k(self) -> int:
        """The number of groups."""
        return len(CASES[self.case])

    def curves(self, times: Array) -> pd.DataFrame:
        """Each group's undistorted curve, a column each."""
        return pd.DataFrame({name: CURVES[name](times) for name in CASES[self.case]}, times)

    def sample(self, rng: np.random.Generator | int = 0) -> Cohort:
        """A cohort with the marker `y` and each subject's true `group`, and the `case`."""
        rng = np.random.default_rng(rng)
        group = np.repeat(list(CASES[self.case]), self.size)
        time = _schedule(rng, len(group), self.spacing, self.irregular)
        value, follow_up = np.empty_like(time), np.empty(len(group))
        for name in CASES[self.case]:
            own, curve = time[group == name], CURVES[name]
            if name in QUADRATIC:
                level, slope = rng.normal(0, EFFECT_SD, (self.size, 2)).T[..., None]
                value[group == name] = curve(own) + level + slope * own
            else:
                speed, gain, shift, level = rng.uniform(-DISTORTION, DISTORTION, (4, self.size, 1))
                value[group == name] = (1 + gain) * curve((1 + speed) * own + shift) + level
            power = rng.uniform(0.8, 1.4)
            too_short = (own[:, LEAST_VISITS - 1] / END) ** power
            follow_up[group == name] = END * rng.uniform(too_short, 1) ** (1 / power)
        value += rng.normal(0, self.noise, value.shape)
        return _cohort(group, time, value, time <= follow_up[:, None], case=self.case)

    def bayes_labels(self, cohort: Cohort, nodes: int = 20) -> pd.Series:
        """Each subject's most probable group under the true model, given their visit times.

        No clustering has a lower expected error: this is the Bayes floor. The distortions are
        integrated out by a Gauss–Legendre rule with `nodes` points for each.
        """
        time, value = cohort.visit_time, cohort.visits["y"].to_numpy()
        first = np.flatnonzero(np.diff(cohort.visit_subject, prepend=-1))
        names = CASES[self.case]
        densities = [
            _quadratic_density(time, value - CURVES[name](time), first, self.noise)
            if name in QUADRATIC
            else _distorted_density(CURVES[name], time, value, first, self.noise, nodes)
            for name in names
        ]
        return pd.Series(np.array(list(names))[np.argmax(densities, axis=0)], cohort.ids)


def _quadratic_density(time: Array, residual: Array, first: Array, noise: float) -> Array:
    """The log density under a random intercept and slope, less terms that all groups share."""
    z = np.column_stack([np.ones(len(time)), time]) * EFFECT_SD / noise
    gram = np.add.reduceat(z[:, :, None] * z[:, None], first) + np.eye(2)
    cross = np.add.reduceat(z * residual[:, None], first)[..., None]
    explained = (cross * np.linalg.solve(gram, cross)).sum(axis=(1, 2))
    return (explained - np.add.reduceat(residual**2, first)) / (2 * noise**2)


def _distorted_density(
    curve: Callable[[Array], Array],
    time: Array,
    value: Array,
    first: Array,
    noise: float,
    nodes: int,
) -> Array:
    """The log density under uniform distortions, less terms that all groups share."""
    points, mass = gauss_legendre(nodes)
    change = DISTORTION * (2 * points - 1)
    distinct, which = np.unique(time, return_inverse=True)
    warped = curve(distinct[:, None, None] * (1 + change[:, None]) + change)
    warped = warped.reshape(len(distinct), -1)
    gain, log_mass = 1 + change[:, None], np.log(np.outer(mass, np.outer(mass, mass)))
    densities = np.empty(len(first))
    for i, rows in enumerate(np.split(np.arange(len(time)), first[1:])):
        f, y = warped[which[rows]], value[rows]
        f_mean, y_mean = f.mean(axis=0), y.mean()
        f, y = f - f_mean, y - y_mean
        fit = -(y @ y - 2 * gain * (y @ f) + gain**2 * (f * f).sum(axis=0)) / (2 * noise**2)
        # The level enters linearly, so its integral is a difference of normal probabilities.
        level, sharpness = np.abs(y_mean - gain * f_mean), np.sqrt(len(y)) / noise
        bound = fit - (sharpness * np.maximum(level - DISTORTION, 0)) ** 2 / 2
        near = bound > bound.max() - 20
        inside = ndtr(sharpness * (DISTORTION - level[near]))
        inside -= ndtr(-sharpness * (DISTORTION + level[near]))
        densities[i] = logsumexp(fit[near] + log_mass[near] + np.log(inside + 1e-300))
    return densities


# Each of these gives the marker at `time`, a row for each subject, and who is in the second group.
def _wander(rng: np.random.Generator, time: Array) -> tuple[Array, Array]:
    second = rng.random((len(time), 1)) < 0.5
    departure = rng.normal(0, 0.3, time.shape)
    for j in range(1, time.shape[1]):
        memory = np.exp(-(time[:, j] - time[:, j - 1]) / 0.5)
        departure[:, j] = memory * departure[:, j - 1] + np.sqrt(1 - memory**2) * departure[:, j]
    mean = np.where(second, CURVES["D"](time), CURVES["C"](time))
    return mean + departure + 0.1 * rng.standard_t(2, time.shape), second


def _onset(rng: np.random.Generator, time: Array) -> tuple[Array, Array]:
    second = rng.random((len(time), 1)) < 0.5
    since = (time - rng.uniform(0.3, 1.8, (len(time), 1))) / 0.2
    return rng.normal(np.where(second, np.exp(-(since**2) / 4), ndtr(since)), 0.1), second


def _unequal(rng: np.random.Generator, time: Array) -> tuple[Array, Array]:
    second = rng.random((len(time), 1)) < 0.2
    level = rng.normal(0, np.where(second, 0.6, 0.2))
    slope = rng.normal(np.where(second, 0.4, 0), np.where(second, 0.3, 0.03))
    return rng.normal(level + slope * time, np.where(second, 0.3, 0.1)), second


def _threshold(rng: np.random.Generator, time: Array) -> tuple[Array, Array]:
    second = rng.random((len(time), 1)) < 0.5
    path = rng.normal(0, 0.3, second.shape) + rng.normal(np.where(second, 0.7, 0.2), 0.1) * time
    return np.where((path > 1.2) & (time > 0), np.nan, rng.normal(path, 0.15)), second


def _rhythm(rng: np.random.Generator, time: Array) -> tuple[Array, Array]:
    second = rng.random((len(time), 1)) < 0.5
    swing = second * np.sin(2 * np.pi * (time / 1.5 + rng.random(second.shape)))
    return rng.normal(rng.normal(0, 0.2, second.shape) + swing, 0.1), second


def _skewed(rng: np.random.Generator, time: Array) -> tuple[Array, Array]:
    level, slope = rng.lognormal(0, 0.8, (2, len(time), 1))
    return rng.normal(level + 0.3 * slope * time, 0.2), np.zeros((len(time), 1), dtype=bool)


CHALLENGES = {
    "wander": _wander,
    "onset": _onset,
    "unequal": _unequal,
    "threshold": _threshold,
    "rhythm": _rhythm,
    "skewed": _skewed,
}


@dataclass(frozen=True)
class TrajectoryChallenge(_Grouped):
    """Designs of ours, each of which breaks an assumption of the spline mixture.

    Visits are irregular, about four a year, and follow-up is uniform on one to four years.

    Parameters
    ----------
    name : str
        "wander": curves C and D, with autocorrelated departures and t errors on two degrees of
        freedom. "onset": a lasting or a passing rise, at a time of each subject's own. "unequal":
        four in five are stable, and the rest rise, with far more spread and noise. "threshold":
        slow or fast risers, who leave when their true value passes a limit. "rhythm": one mean,
        about which half oscillate, each in their own phase. "skewed": one group, with log-normal
        levels and slopes.
    n : int
        Subjects.
    """

    name: str
    n: int = 150

    def __post_init__(self) -> None:
        check_option("name", self.name, CHALLENGES)
        if self.n < 1:
            raise OptionError("n must be positive.")

    @property
    def k(self) -> int:
        """The number of groups."""
        return 1 if self.name == "skewed" else 2

    def sample(self, rng: np.random.Generator | int = 0) -> Cohort:
        """A cohort with the marker `y` and each subject's true `group`."""
        rng = np.random.default_rng(rng)
        time = _schedule(rng, self.n, SPACING, irregular=True)
        value, second = CHALLENGES[self.name](rng, time)
        seen = (time <= rng.uniform(1, END, (self.n, 1))) & ~np.isnan(value)
        return _cohort(1 + second[:, 0], time, value, seen)
