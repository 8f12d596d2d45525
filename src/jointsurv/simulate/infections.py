"""A cohort with hidden dates of infection, and the best dates that its own law allows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import YEAR
from jointsurv.dating.histories import Loads
from jointsurv.dating.rules import Rules, as_given, select
from jointsurv.errors import OptionError
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class Infections:
    """A cohort for `infection_dates`, and apart from it what only the simulation knows.

    Attributes
    ----------
    cohort : Cohort
        With columns `cd4`, `earliest`, `latest` and `treated`.
    truth : DataFrame
        By id: `infected`, `prevalent`, `delay` in years, and if synthetic `set_point` and `slope`.
    """

    cohort: Cohort
    truth: pd.DataFrame
    law: "KnownLaw | None" = None

    def bayes_dates(self, *, viral_load: str | None = None) -> pd.DataFrame:
        """Posterior means and 95% intervals under the true law: no method has a lower RMSE.

        The end of follow-up is taken to say nothing of the date, and a count's rounding is ignored,
        as is its floor at zero unless it is a person's only count. `viral_load` is as in
        `infection_dates`.
        """
        if self.law is None:
            raise OptionError("Real counts have no known law, and so no Bayes dates.")
        return self.law.posterior(self, viral_load).apply(
            lambda times: as_given(self.cohort, times.to_numpy())
        )

    def score(self, dates: pd.DataFrame) -> dict[str, float]:
        """How well `dates` place the prevalent cases. Errors are in the delay, in years."""
        truth = self.truth[self.truth["prevalent"]]
        year = 1 if self.cohort.origin is None else YEAR
        error, most, least = (
            (truth["infected"] - dates.loc[truth.index, name]) / year
            for name in ("estimate", "lower", "upper")
        )
        return {
            "rmse": np.sqrt((error**2).mean()),
            "bias": error.mean(),
            "coverage": 100 * ((least <= 0) & (most >= 0)).mean(),
            "width": (most - least).mean(),
        }


class KnownLaw(ABC):
    """What the synthetic designs share: the best dates that their own law allows."""

    set_point: float
    slope: float
    slope_sd: float
    sigma: float
    set_point_sd, correlation = 3.0, -1.6 / (3.0 * 1.2)

    def _lines(self, rng: np.random.Generator, size: int) -> tuple[Array, Array]:
        """Deviations of the set point and of the slope."""
        first, second = rng.standard_normal((2, size))
        level = self.correlation * first + np.sqrt(1 - self.correlation**2) * second
        return self.set_point_sd * level, self.slope_sd * first

    def _delays(self, lower: float, upper: float) -> Array:
        """An even grid of the delays that a window allows."""
        return lower + (upper - lower) * (np.arange(80) + 0.5) / 80

    @abstractmethod
    def _log_rest(self, delay: Array, slope: Array, person: "Person", roots: Array) -> Array:
        """The log density of the delay, the window, the exit and any loads, given the slope."""

    def posterior(self, sample: Infections, viral_load: str | None) -> pd.DataFrame:
        """Each date's mean and limits, from a grid in the delay and the slope."""
        rules = Rules("cd4", "earliest", "latest", "treated", 0, "")
        selection = select(sample.cohort, rules, viral_load)
        people, lines = selection.histories, selection.histories.lines
        on_slope = self.correlation * self.set_point_sd / self.slope_sd
        level_var = self.set_point_sd**2 * (1 - self.correlation**2) + self.sigma**2 / people.counts
        precision = self.slope_sd**-2 + lines.time_time / self.sigma**2
        centre = (self.slope / self.slope_sd**2 + lines.time_root / self.sigma**2) / precision
        gap = lines.mean_root - self._set_points(sample)[people.position]
        normal, delays = np.linspace(-5, 5, 101), np.tile(people.lower[:, None], 3)
        for i in np.flatnonzero(~people.known):
            slope = centre[i] + normal / np.sqrt(precision[i])
            delay = self._delays(people.lower[i], people.upper[i])
            level = on_slope * (slope - self.slope) + slope * (delay[:, None] + lines.mean_time[i])
            loads = selection.loads
            own = loads and Loads(*(column[loads.person == i] for column in loads))
            person = Person(people.upper[i], people.follow_up[i], people.treated[i], own)
            roots = people.root[people.first[i] :][: people.counts[i]]
            log_mass = self._log_rest(delay[:, None], slope, person, roots)
            z = (gap[i] - level) / np.sqrt(level_var[i])
            log_mass = log_mass - normal**2 / 2 + (-z * z / 2 if roots.any() else log_ndtr(z))
            mass = np.exp(log_mass - log_mass.max()).sum(axis=1)
            mass /= mass.sum()
            limits = np.interp([0.975, 0.025], np.cumsum(mass) - mass / 2, delay)
            delays[i] = mass @ delay, *limits
        times = selection.first_count[:, None] - selection.spread(delays)
        return pd.DataFrame(times, sample.cohort.ids, ["estimate", "lower", "upper"])

    def _set_points(self, sample: Infections) -> Array:
        return np.full(len(sample.cohort), self.set_point)


@dataclass(frozen=True)
class Person:
    """The longest delay that a window allows, how untreated follow-up ended, and any loads."""

    upper: float
    follow_up: float
    treated: bool
    loads: Loads | None
