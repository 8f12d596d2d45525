"""A cohort with hidden dates of infection, and the best dates that its own law allows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.times import YEAR
from jointsurv.dating.rules import Rules, as_given, select
from jointsurv.errors import OptionError
from jointsurv.numerics import Array

SET_POINT_SD = 3.0
CORRELATION = -1.6 / (3.0 * 1.2)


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

    def bayes_dates(self) -> pd.DataFrame:
        """Posterior means and 95% intervals under the true law: no method has a lower RMSE.

        The end of follow-up is taken to say nothing of the date, and a count's rounding and its
        floor at zero are ignored.
        """
        if self.law is None:
            raise OptionError("Real counts have no known law, and so no Bayes dates.")
        return self.law.posterior(self).apply(lambda times: as_given(self.cohort, times.to_numpy()))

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
    """What the two synthetic designs share: the best dates that their own law allows."""

    set_point: float
    slope: float
    slope_sd: float
    sigma: float

    @abstractmethod
    def _delays(self, lower: float, upper: float) -> Array:
        """An even grid of the delays that a window allows."""

    @abstractmethod
    def _log_rest(self, delay: Array, slope: Array, person: "Person", roots: Array) -> Array:
        """The log density of the delay, the window and the exit, given the slope."""

    def posterior(self, sample: Infections) -> pd.DataFrame:
        """Each date's mean and limits, from a grid in the delay and the slope."""
        selection = select(sample.cohort, Rules("cd4", "earliest", "latest", "treated", 0, ""))
        people, lines = selection.histories, selection.histories.lines
        on_slope = CORRELATION * SET_POINT_SD / self.slope_sd
        level_var = SET_POINT_SD**2 * (1 - CORRELATION**2) + self.sigma**2 / people.counts
        precision = self.slope_sd**-2 + lines.time_time / self.sigma**2
        centre = (self.slope / self.slope_sd**2 + lines.time_root / self.sigma**2) / precision
        gap = lines.mean_root - self._set_points(sample)[people.position]
        normal, delays = np.linspace(-5, 5, 101), np.tile(people.lower[:, None], 3)
        for i in np.flatnonzero(~people.known):
            slope = centre[i] + normal / np.sqrt(precision[i])
            delay = self._delays(people.lower[i], people.upper[i])
            level = on_slope * (slope - self.slope) + slope * (delay[:, None] + lines.mean_time[i])
            person = Person(people.upper[i], people.follow_up[i], people.treated[i])
            roots = people.root[people.first[i] :][: people.counts[i]]
            log_mass = self._log_rest(delay[:, None], slope, person, roots)
            log_mass = log_mass - normal**2 / 2 - (gap[i] - level) ** 2 / (2 * level_var[i])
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
    """The longest delay that a window allows, and how untreated follow-up ended."""

    upper: float
    follow_up: float
    treated: bool
