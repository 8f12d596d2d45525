"""Synthetic cohorts for latent classes: one population that is not normal, and joint classes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import check_count, check_option
from jointsurv.numerics import Array

SPACING, MOST_VISITS, NOISE = 0.6, 9, 0.4


@dataclass(frozen=True)
class _Lines:
    """Normal levels, slopes and errors, from which each population departs; a row a subject."""

    rng: np.random.Generator
    time: Array
    level: Array
    slope: Array
    error: Array

    @property
    def path(self) -> Array:
        return self.level + self.slope * self.time

    @property
    def value(self) -> Array:
        return self.path + self.error


POPULATIONS: dict[str, Callable[[_Lines], Array]] = {
    "log-normal": lambda d: np.exp(0.55 * d.value / d.value.std()),
    "mildly log-normal": lambda d: np.exp(0.3 * d.value / d.value.std()),
    "squared": lambda d: np.round((24 - 3.5 * d.value) ** 2),
    "floor": lambda d: np.maximum(d.value, -0.6),
    "gamma slopes": lambda d: d.level + d.rng.gamma(2, 0.18, d.slope.shape) * d.time + d.error,
    "unequal noise": lambda d: d.path + d.error * d.rng.lognormal(0, 0.4, d.level.shape),
    "t errors": lambda d: d.path + 0.3 * d.rng.standard_t(4, d.time.shape),
    "score": lambda d: np.minimum(np.round(32 * expit(1.9 - 0.7 * d.value)), 30),
    "detection limit": lambda d: np.where(d.value < -0.3, 0.5 * np.exp(-0.3), np.exp(d.value)),
    "wild values": lambda d: d.value + d.rng.binomial(1, 0.015, d.time.shape) * 4,
    "wandering": lambda d: d.value + (0.2 * d.rng.standard_t(5, d.time.shape)).cumsum(axis=1),
}


def _visit_times(rng: np.random.Generator, n: int) -> Array:
    number = np.arange(MOST_VISITS)
    return SPACING * number + rng.uniform(-0.15, 0.15, (n, MOST_VISITS)) * (number > 0)


def _visits(time: Array, seen: Array, **markers: Array) -> pd.DataFrame:
    columns = {"time": time} | markers
    return pd.DataFrame({"id": np.nonzero(seen)[0]} | {k: v[seen] for k, v in columns.items()})


@dataclass(frozen=True)
class OnePopulation:
    """Straight paths with no classes, in a marker `y` that is not normal.

    Levels have SD 1, slopes are N(0.2, 0.25²), errors have SD 0.4, and a subject has two to nine
    visits about 0.6 apart, until `name` changes one of these.

    Parameters
    ----------
    name : str
        "log-normal" and "mildly log-normal", with log SDs of 0.55 and 0.3; "squared", as a raw CD4
        count is; "floor", with about a fifth of values at a lower limit; "gamma slopes"; "unequal
        noise", whose SD is log-normal between subjects; "t errors", on four degrees of freedom;
        "score", a whole number with a ceiling of 30; "detection limit", log-normal, with values
        below the limit written as half of it; "wild values", of which 1.5% are too high by ten
        error SDs; or "wandering", with a heavy-tailed random walk added to each path.
    n : int
        Subjects.
    """

    name: str
    n: int = 400

    def __post_init__(self) -> None:
        check_option("name", self.name, POPULATIONS)
        check_count("n", self.n, 1)

    def sample(self, rng: np.random.Generator | int = 0) -> Cohort:
        """A cohort with the marker `y`."""
        rng = np.random.default_rng(rng)
        time = _visit_times(rng, self.n)
        level, slope = rng.normal([0, 0.2], [1, 0.25], (self.n, 2)).T[..., None]
        lines = _Lines(rng, time, level, slope, rng.normal(0, NOISE, time.shape))
        seen = np.arange(MOST_VISITS) < rng.integers(2, MOST_VISITS + 1, (self.n, 1))
        return Cohort(_visits(time, seen, y=POPULATIONS[self.name](lines)))


@dataclass(frozen=True)
class JointClasses:
    """Two classes that differ in two markers and in their hazard.

    The log odds of `group` 2 are -0.5 + 0.8 `x`. Its `y` starts higher by one and rises faster by
    0.5, and its `z` falls faster by 0.4; the markers' levels correlate at 0.5 within a class. The
    hazard is Weibull with shape 1.5, times exp(1.2) in group 2 and exp(-0.5) if `treated`.
    Censoring is uniform on (2, 7). The column `w` is higher by one in group 2, and acts on nothing.

    Parameters
    ----------
    n : int
        Subjects, before any are lost to `delayed` entry.
    delayed : bool
        Enter at a time uniform on (0, 1.8), if still event-free, and be seen only from then on.
    competing : bool
        Add a second cause, whose constant hazard of 0.08 is multiplied by exp(-0.7) in group 2.
    """

    n: int = 400
    delayed: bool = False
    competing: bool = False

    def __post_init__(self) -> None:
        check_count("n", self.n, 1)

    def sample(self, rng: np.random.Generator | int = 0) -> Cohort:
        """A cohort with the markers `y` and `z`, and each subject's true `group`."""
        rng, n = np.random.default_rng(rng), self.n
        x, treated = rng.normal(size=n), rng.integers(0, 2, n)
        second = rng.random(n) < expit(-0.5 + 0.8 * x)
        entry = self.delayed * rng.uniform(0, 1.8, n)
        time = entry[:, None] + _visit_times(rng, n)
        levels = rng.multivariate_normal([0, 0], [[0.36, 0.18], [0.18, 0.36]], n).T + [
            second,
            0 * x,
        ]
        slopes = rng.normal([0.5 * second, -0.4 * second], 0.12)
        y, z = rng.normal(levels[..., None] + slopes[..., None] * time, NOISE)
        first = (rng.exponential(size=n) / (0.04 * np.exp(1.2 * second - 0.5 * treated))) ** (2 / 3)
        other = rng.exponential(size=n) / (0.08 * np.exp(-0.7 * second))
        ends = np.array([rng.uniform(2, 7, n), first, *[other] * self.competing])
        columns = {"id": np.arange(n), "entry": entry, "exit": ends.min(axis=0), "x": x}
        columns |= {"event": ends.argmin(axis=0), "treated": treated, "group": 1 + second}
        subjects = pd.DataFrame(columns | {"w": rng.normal(second)})[ends.min(axis=0) > entry]
        return Cohort(
            _visits(time, time < ends.min(axis=0)[:, None], y=y, z=z),
            subjects,
            entry="entry" if self.delayed else None,
            exit="exit",
            event="event",
            causes={"first": 1, "second": 2} if self.competing else None,
        )
