"""Cohorts whose dates of infection are known to the simulation and hidden from the analysis.

Numeric times are years since infection, so every true date is zero. The dating methods see only
differences between one person's times, and gain nothing from that.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import gammainc, gammaincinv, log_ndtr, ndtr

from jointsurv.cohort import datasets
from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import DAYS_PER_YEAR
from jointsurv.dating.rules import ACUTE_YEARS
from jointsurv.errors import OptionError, check_option
from jointsurv.numerics import Array
from jointsurv.numerics.normal import log_density
from jointsurv.simulate.infections import Infections, KnownLaw, Person

HIGHEST_ROOT = 80.0


def _assemble(
    law: KnownLaw, times: Array, counts: Array, seen: Array, people: pd.DataFrame, **more: Array
) -> Infections:
    person = np.nonzero(seen)[0]
    columns = {"time": times, "cd4": counts, **more}
    visits = pd.DataFrame({"id": person, **{name: each[seen] for name, each in columns.items()}})
    people = people.assign(infected=0.0).rename_axis("id")
    hidden = ["infected", "prevalent", "delay", "set_point", "slope"]
    subjects = people.drop(columns=hidden).reset_index()
    return Infections(Cohort(visits, subjects, unit="years"), people[hidden], law)


def _through_first(stop: Array) -> Array:
    """In each row, the places up to and including the first that is true."""
    return np.cumsum(stop, axis=1) - stop == 0


def _counts(rng: np.random.Generator, roots: Array, sigma: float) -> Array:
    return np.round(np.maximum(rng.normal(roots, sigma), 0) ** 2)


@dataclass(frozen=True)
class TaffeMayDesign(KnownLaw):
    """Section 4 of Taffé and May (2008).

    Root counts start at 30 and fall by 2.1 a year, with quarterly visits for 20 years. Treatment
    starts at the first count below a threshold that is higher for a steeper slope. The 6 and 1.75
    of the paper are read as variances, and its "slope" as the whole slope.

    Parameters
    ----------
    size : int
    staggered : bool
        Enter a number of years after infection. Otherwise everyone is seen from infection.
    gap : float
        Years from the end of the window to the first count. The paper states 0.5, but its window
        widths and errors reproduce with 0.
    """

    size: int = 500
    staggered: bool = True
    gap: float = 0.0

    set_point, slope, slope_sd, sigma = 30.0, -2.1, 1.2, float(np.sqrt(6))

    def sample(self, rng: np.random.Generator) -> Infections:
        """One cohort."""
        level, deviation = self._lines(rng, self.size)
        set_point, slope = self.set_point + level, self.slope + deviation
        entry = np.clip(rng.normal(3.1 + 0.5 * slope, np.sqrt(1.75)), 0, 8)
        entry = np.round(4 * entry) / 4 * self.staggered
        times = np.tile(np.arange(81) / 4, (self.size, 1))
        # A line that climbs for twenty years would reach counts that nobody has.
        roots = np.minimum(set_point[:, None] + slope[:, None] * times, HIGHEST_ROOT)
        counts = _counts(rng, roots, self.sigma)
        threshold = np.clip(25 - 100 * slope - 10 * rng.lognormal(size=self.size), 50, 350)
        entered = times >= entry[:, None]
        below = entered & (counts < threshold[:, None])
        prevalent = entry > 0
        earliest = -rng.gamma(3, size=self.size) * prevalent
        people = {
            "earliest": earliest,
            "latest": np.maximum(entry - self.gap * prevalent, earliest),
            "treated": np.where(below.any(axis=1), below.argmax(axis=1) / 4, np.nan),
            "prevalent": prevalent,
            "delay": entry,
            "set_point": set_point,
            "slope": slope,
        }
        return _assemble(self, times, counts, entered & _through_first(below), pd.DataFrame(people))

    def _delays(self, lower: float, upper: float) -> Array:
        return np.arange(0.25, min(upper, 8.1), 0.25)

    def _log_rest(self, delay: Array, slope: Array, person: Person, roots: Array) -> Array:
        def threshold_below(count: float) -> Array:
            if not 50 <= count < 350:
                return np.full(len(slope), float(count >= 350))
            return ndtr(-np.log(np.maximum(25 - 100 * slope - count, 1e-300) / 10))

        counts = np.round(roots**2)
        passed = counts[:-1] if person.treated else counts
        chance = threshold_below(passed.min(initial=np.inf))
        chance = chance - person.treated * threshold_below(counts[-1])
        before = person.upper - delay
        entry = log_density((delay - 3.1 - 0.5 * slope) / np.sqrt(1.75))
        return entry + 2 * np.log(before) - before + np.log(np.maximum(chance, 1e-300))


@dataclass(frozen=True)
class SwissLikeDesign(KnownLaw):
    """A synthetic prevalent cohort with the margins that Taffé and May report of the Swiss one.

    Windows are about 14 years wide and say little of the date. The delay is gamma, and shorter
    for a steeper slope. Visits are 0.4 years apart, slopes and the start of treatment follow the
    paper's Table II, and follow-up also ends at a count of zero. Only people with two counts, the
    first of them above 4 cells, are enrolled.

    Parameters
    ----------
    size : int
    mean_delay : float
        The mean years from infection to the first count, among enrolled prevalent cases.
    incident : float
        The share of people whose date is known.
    incident_shift : float
        Added to their set points, which breaks an assumption of every method.
    ccr5_effect : float
        Added to the set point of the 15% who have `ccr5` equal to 1.
    calendar : bool
        Give calendar dates, with first counts from 1992 on, in place of years since infection.
    """

    size: int = 4217
    mean_delay: float = 4.8
    incident: float = 0.068
    incident_shift: float = 0.0
    ccr5_effect: float = 0.0
    calendar: bool = False

    set_point, slope, slope_sd, sigma = 28.0, -2.286, 1.705, 2.484

    def __post_init__(self) -> None:
        if not (1 <= self.mean_delay <= 8 and 0 <= self.incident <= 1):
            raise OptionError("mean_delay must lie in [1, 8] years, and incident in [0, 1].")

    def sample(self, rng: np.random.Generator) -> Infections:
        """One cohort."""
        known, scale = round(self.incident * self.size), _delay_scale(self.mean_delay)
        groups = [self._enrol(rng, known, 0), self._enrol(rng, self.size - known, scale)]
        people = pd.concat(groups).sample(frac=1, random_state=rng).reset_index(drop=True)
        since_first = 0.4 * np.arange(40)
        times = people["delay"].to_numpy()[:, None] + since_first
        set_point, slope = people[["set_point", "slope"]].to_numpy().T[:, :, None]
        counts = _counts(rng, set_point + slope * times, self.sigma)
        counts[:, 0] = people.pop("first")
        seen = (since_first <= people.pop("follow_up").to_numpy()[:, None]) & _through_first(
            counts == 0
        )
        died = (seen & (counts == 0)).any(axis=1)
        people["exit"] = np.where(died, (times * seen).max(axis=1), people["exit"])
        people["event"] = died.astype(int)
        people["treated"] = people["treated"].where(people["treated"] <= people["exit"])
        sample = _assemble(self, times, counts, seen, people)
        return _on_calendar(sample, rng) if self.calendar else sample

    def _enrol(self, rng: np.random.Generator, size: int, scale: float) -> pd.DataFrame:
        """`size` people who meet the conditions of entry; with a `scale` of zero, incident."""
        found = [self._candidates(rng, 2 * size + 10, scale)]
        while sum(map(len, found)) < size:
            found.append(self._candidates(rng, 2 * size + 10, scale))
        return pd.concat(found).head(size)

    def _candidates(self, rng: np.random.Generator, size: int, scale: float) -> pd.DataFrame:
        level, deviation = self._lines(rng, size)
        ccr5, prevalent = (rng.random(size) < 0.15).astype(int), scale > 0
        set_point = self.set_point + level + self.ccr5_effect * ccr5
        set_point += self.incident_shift * (not prevalent)
        slope = self.slope + deviation
        delay = rng.gamma(3, size=size) * scale / 3 * np.exp(0.15 * deviation)
        latest = delay - rng.exponential(0.5, size)
        earliest = latest - np.clip(rng.normal(13.8, 4, size), 1.5, 24)
        if not prevalent:
            delay, earliest, latest = rng.uniform(ACUTE_YEARS, 0.75, size), 0 * delay, 0 * delay
        first = _counts(rng, set_point + slope * delay, self.sigma)
        start = np.exp(rng.normal(_log_exit(np.sqrt(first), deviation), 1.091))
        end = rng.uniform(0, 7.5, size)
        people = {
            "earliest": earliest,
            "latest": latest,
            "treated": delay + start,
            "exit": delay + end,
            "ccr5": ccr5,
            "prevalent": prevalent,
            "delay": delay,
            "set_point": set_point,
            "slope": slope,
            "first": first,
            "follow_up": np.minimum(start, end),
        }
        enrolled = (earliest <= 0) & (latest >= 0) & (first > 4) & (people["follow_up"] > 0.4)
        enrolled &= set_point + slope * (delay + end) < HIGHEST_ROOT
        return pd.DataFrame(people)[enrolled]

    def _set_points(self, sample: Infections) -> Array:
        return self.set_point + self.ccr5_effect * sample.cohort.subjects["ccr5"].to_numpy()

    def _log_rest(self, delay: Array, slope: Array, person: Person, roots: Array) -> Array:
        rate = 3 / _delay_scale(self.mean_delay) * np.exp(-0.15 * (slope - self.slope))
        z = (_log_exit(roots[0], slope - self.slope) - np.log(person.follow_up)) / 1.091
        exit = log_density(z) if person.treated else log_ndtr(z)
        return 2 * np.log(delay) - rate * delay + (3 * np.log(rate) + exit)


def _log_exit(first_root: Array, deviation: Array) -> Array:
    return -0.931 + 0.087 * first_root + 0.6 * deviation


@lru_cache
def _delay_scale(mean_delay: float) -> float:
    """The mean of the gamma law that leaves `mean_delay` after the conditions of entry."""
    scale = mean_delay
    for _ in range(8):
        enrolled = SwissLikeDesign()._candidates(np.random.default_rng(0), 50_000, scale)
        scale *= (mean_delay / enrolled["delay"].mean()) ** 1.3
    return scale


def _on_calendar(sample: Infections, rng: np.random.Generator) -> Infections:
    """The same people with first counts in 1992 or later, and no window before 1980."""
    cohort, truth = sample.cohort, sample.truth
    first = truth["delay"].to_numpy()
    since_1980 = np.maximum(rng.uniform(12, 20, len(cohort)), first - cohort.subjects["earliest"])
    infected = since_1980.to_numpy() - first

    def dates(years: Any) -> Any:
        return pd.Timestamp("1980-01-01") + pd.to_timedelta(np.round(years * DAYS_PER_YEAR), "D")

    visits = cohort.visits.assign(time=dates(cohort.visit_time + infected[cohort.visit_subject]))
    timed = ("earliest", "latest", "treated", "exit")
    subjects = cohort.subjects.assign(**{k: dates(cohort.subjects[k] + infected) for k in timed})
    return Infections(Cohort(visits, subjects), truth.assign(infected=dates(infected)), sample.law)


@dataclass(frozen=True)
class ThresholdDesign(KnownLaw):
    """A synthetic cohort with wide windows, viral loads, and treatment at a personal threshold.

    Windows reach back 9 to 18 years from the first count, and the delay is gamma with shape 2, cut
    to the window. Set points are N(25, 4²) and slopes N(-1.5, 0.8²), independent of it. Visits are
    half a year apart for 1 to 6 years, or until a count, the first included, is below a threshold
    that is uniform on (200, 350). Nobody is left out, so some first counts are zero.

    The log₁₀ of `viral_load` starts at 4 - 0.6(slope + 1.5) with an SD of 0.5 about that, rises by
    0.1 a year, and has errors of SD 0.4.

    Parameters
    ----------
    size : int
    mean_delay : float
        The mean years from infection to the first count, among prevalent cases.
    incident : float
        The share of people whose date is known.
    detection_limit : float
        Lower loads, in copies per millilitre, are given as this and marked in `viral_load_limit`.
    calendar : bool
        Give calendar dates, with first counts from 1992 on, in place of years since infection.
    """

    size: int = 1500
    mean_delay: float = 4.5
    incident: float = 0.1
    detection_limit: float = 1000
    calendar: bool = False

    set_point, slope, slope_sd, sigma = 25.0, -1.5, 0.8, 2.5
    set_point_sd, correlation = 4.0, 0.0
    load_rise, load_sd, load_sigma = 0.1, 0.5, 0.4

    def __post_init__(self) -> None:
        if not (1 <= self.mean_delay <= 8 and 0 <= self.incident <= 1 and self.detection_limit > 0):
            raise OptionError(
                "mean_delay must lie in [1, 8] years, incident in [0, 1], and detection_limit "
                "above 0."
            )

    def sample(self, rng: np.random.Generator) -> Infections:
        """One cohort."""
        size, scale = self.size, _cut_gamma_scale(self.mean_delay)
        level, deviation = self._lines(rng, size)
        set_point, slope = self.set_point + level, self.slope + deviation
        prevalent, reach = rng.random(size) >= self.incident, rng.uniform(9, 18, size)
        delay = scale * gammaincinv(2, rng.random(size) * gammainc(2, reach / scale))
        delay = np.where(prevalent, delay, rng.uniform(ACUTE_YEARS, 0.75, size))
        since_first = np.arange(13) / 2
        times = delay[:, None] + since_first
        counts = _counts(rng, set_point[:, None] + slope[:, None] * times, self.sigma)
        below = counts < rng.uniform(200, 350, (size, 1))
        follow_up = rng.uniform(1, 6, size)
        seen = _through_first(below) & (since_first <= follow_up[:, None])
        start = rng.normal(self._load_set_point(slope), self.load_sd)
        load = 10 ** rng.normal(start[:, None] + self.load_rise * times, self.load_sigma)
        people = {
            "earliest": (delay - reach) * prevalent,
            "latest": delay * prevalent,
            "treated": np.where((below & seen).any(axis=1), (times * seen).max(axis=1), np.nan),
            "exit": delay + follow_up,
            "event": 0,
            "prevalent": prevalent,
            "delay": delay,
            "set_point": set_point,
            "slope": slope,
        }
        loads = {
            "viral_load": np.maximum(load, self.detection_limit),
            "viral_load_limit": -1 * (load < self.detection_limit),
        }
        sample = _assemble(self, times, counts, seen, pd.DataFrame(people), **loads)
        return _on_calendar(sample, rng) if self.calendar else sample

    def _load_set_point(self, slope: Array) -> Array:
        return 4 - 0.6 * (slope - self.slope)

    def _log_rest(self, delay: Array, slope: Array, person: Person, roots: Array) -> Array:
        log_delay = np.log(delay) - delay / _cut_gamma_scale(self.mean_delay)
        if person.loads is None:
            return log_delay
        # The loads depend on the delay and the slope through the mean of their first level alone.
        _, time, value, side = person.loads
        levels, smoothing = _load_grid(self.load_sd)
        z = (levels[:, None] + self.load_rise * time - value) / self.load_sigma
        given_level = np.where(side == 0, log_density(z), log_ndtr(side * z)).sum(axis=1)
        given_mean = np.log(smoothing @ np.exp(given_level - given_level.max()))
        mean = self._load_set_point(slope) + self.load_rise * delay
        return log_delay + np.interp(mean, levels, given_mean)


@lru_cache
def _load_grid(sd: float) -> tuple[Array, Array]:
    levels = np.arange(-1, 10, 0.1)
    return levels, np.exp(log_density((levels[:, None] - levels) / sd))


@lru_cache
def _cut_gamma_scale(mean_delay: float) -> float:
    """The scale of the gamma law of shape 2 that has this mean once it is cut to the windows."""
    reach = 9 + 9 * (np.arange(50) + 0.5) / 50

    def excess(scale: float) -> float:
        return (
            np.mean(2 * scale * gammainc(3, reach / scale) / gammainc(2, reach / scale))
            - mean_delay
        )

    return brentq(excess, 0.1, 100)


@dataclass(frozen=True)
class MacsMasking:
    """The real MACS seroconverters, with most of their dates hidden.

    A fifth of the men, drawn at random, keep their date. The others lose their counts before an
    entry time uniform on (1/3, 3.5) years. To mimic treatment, follow-up stops at the first later
    count below a personal threshold, uniform on (200, 350). Men left with two counts are kept.

    Parameters
    ----------
    windows : {"wide", "grid"}
        From 6 to 14 years before the first count up to that count; or between tests that come
        every four years at a random phase, cut at the first count.
    """

    windows: str = "wide"

    def __post_init__(self) -> None:
        check_option("windows", self.windows, ("wide", "grid"))

    def sample(self, rng: np.random.Generator) -> Infections:
        """One masking of the same men."""
        macs = datasets.macs()
        size, man = len(macs), macs.visit_subject
        masked = pd.Series(rng.random(size) >= 0.2, macs.ids)
        entry = np.where(masked, rng.uniform(ACUTE_YEARS, 3.5, size), ACUTE_YEARS)
        visits = macs.visits[["id", "time", "cd4"]]
        visits = visits.assign(low=visits["cd4"] < rng.uniform(200, 350, size)[man])
        visits = visits[macs.visit_time >= entry[man]]
        low = visits.pop("low") & visits["id"].duplicated()
        kept = (low.groupby(visits["id"]).cumsum() == low) & visits["id"].duplicated(keep=False)
        first = visits[kept].groupby("id")["time"].min()
        masked = masked[first.index]
        if self.windows == "wide":
            earliest, latest = first - rng.uniform(6, 14, len(first)), first
        else:
            earliest = pd.Series(-rng.uniform(0, 4, len(first)), first.index)
            latest = np.minimum(earliest + 4, first)
        subjects = {
            "earliest": earliest * masked,
            "latest": latest * masked,
            "treated": visits[kept & low].set_index("id")["time"].reindex(first.index),
        }
        cohort = Cohort(visits[kept], pd.DataFrame(subjects), unit="years")
        truth = pd.DataFrame({"infected": 0.0, "prevalent": masked, "delay": first})
        return Infections(cohort, truth)
