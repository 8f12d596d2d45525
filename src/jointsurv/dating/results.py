"""What every method of dating returns."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.dating import checks
from jointsurv.dating.back_calculation import BackCalculation
from jointsurv.dating.rules import KNOWN, Selection, as_given
from jointsurv.dating.slopes import Slopes, compare_slopes, lmeed
from jointsurv.errors import DataError, check_count, check_seed, checks_keywords
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import Estimates
from jointsurv.numerics import Array
from jointsurv.report.summary import Summary

PLOTTED = 30
CAUTION = "A date is an estimate for research. It is no evidence of who infected whom."


@dataclass(frozen=True, eq=False, repr=False)
class InfectionDates(Estimates):
    """A date of infection for each person; `coef` holds the parameters of the model behind it.

    A known date is the middle of its window, and its interval is that window.
    """

    selection: Selection
    call: Call
    title: ClassVar[str]
    defaults: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def _times(self) -> list[Array]:
        """Each subject's estimated, earliest and latest time of infection."""

    @abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> list[Array]:
        """`count` random times of infection for each subject."""

    def _from_delays(self, estimate: Array, shortest: Array, longest: Array) -> list[Array]:
        pairs = (estimate, 0.5), (longest, 0.0), (shortest, 1.0)
        return [self.selection.infection_times(delays, share) for delays, share in pairs]

    def _from_drawn_delays(self, delays: Iterable[Array], rng: np.random.Generator) -> list[Array]:
        return [self.selection.infection_times(row, rng.random(len(self.cohort))) for row in delays]

    @property
    def cohort(self) -> Cohort:
        return self.selection.cohort

    @property
    def options(self) -> Mapping[str, Any]:
        """The method and its options, as given to `infection_dates`."""
        return {**self.defaults, **self.call.options}

    @cached_property
    def times(self) -> pd.DataFrame:
        """`dates` as numbers on the cohort's time axis, also where it was given calendar dates."""
        columns = ["estimate", "lower", "upper"]
        return pd.DataFrame(np.transpose(self._times()), self.cohort.ids, columns)

    def _shown(self, times: Array) -> pd.Series:
        """Numbers as they are; calendar dates to the day, unless that would leave the window."""
        given = as_given(self.cohort, times)
        if self.cohort.origin is None:
            return given
        day = given.dt.round("D")
        return day.where(day.between(*self._window), given)

    @cached_property
    def _window(self) -> list[pd.Series]:
        return [as_given(self.cohort, e) for e in (self.selection.earliest, self.selection.latest)]

    @property
    def dates(self) -> pd.DataFrame:
        """By id, the `estimate` and its `lower` and `upper` limits; missing for those `unused`."""
        return self.times.apply(lambda column: self._shown(column.to_numpy()))

    @property
    def delays(self) -> pd.DataFrame:
        """By id, the years from infection to the first usable count, with the same columns."""
        delays = self.times.rsub(self.selection.first_count, axis=0) * self.selection.years
        return delays.rename(columns={"lower": "upper", "upper": "lower"})[self.times.columns]

    @property
    def basis(self) -> pd.Series:
        """By id, what the date rests on, or why there is none."""
        return pd.Series(self.selection.basis, self.cohort.ids, name="basis")

    @property
    def unused(self) -> pd.Series:
        """The reason why a person has no date, by id."""
        return self.basis[self.times["estimate"].isna()].rename("reason")

    @property
    def accounting(self) -> pd.DataFrame:
        """People by `basis`, with the numbers of their counts used and left out by each rule."""
        return self.selection.table()

    def _drawn_times(self, m: int, seed: int | None) -> list[Array]:
        check_count("m", m, 1)
        rng = np.random.default_rng([check_seed(self.options["seed"] if seed is None else seed), 1])
        return self._draw(m, rng)

    def draws(self, m: int, *, seed: int | None = None) -> pd.DataFrame:
        """`m` imputations of the dates, a column each. A known date is uniform in its window."""
        drawn = [self._shown(times) for times in self._drawn_times(m, seed)]
        return pd.concat(drawn, axis=1).rename_axis(columns="draw")

    def cohorts(self, m: int, *, seed: int | None = None) -> Iterator[Cohort]:
        """The dated people under each of `m` imputations, for an analysis to be given to `pool`.

        Subjects gain `infected`, on the cohort's time axis, and visits gain `since_infection`, in
        years. Counts that the data rules left out are set to missing.
        """
        cohort, selection = self.cohort, self.selection
        is_used = np.isin(np.arange(len(cohort.visits)), selection.visits)
        counts = {selection.rules.cd4: cohort.visits[selection.rules.cd4].where(is_used)}

        def imputed(times: Array) -> Cohort:
            since = (cohort.visit_time - times[cohort.visit_subject]) * selection.years
            visits = {**counts, "since_infection": since}
            everyone = cohort.with_columns(visits=visits, subjects={"infected": times})
            return everyone.select(cohort.ids[~np.isnan(times)])

        return map(imputed, self._drawn_times(m, seed))

    def refit(self, cohort: Cohort, **changes: Any) -> "InfectionDates":
        """The same method on another cohort; options may be changed."""
        return self.call.on(cohort, **changes)

    def lmeed(self) -> BackCalculation:
        """The mixed model on the time since these dates, joined to model 3 if anyone is treated.

        Its `random_effects` hold each person's set point and slope, and covariates act on both.
        Its standard errors take the dates as known.
        """
        fit = lmeed(self.selection, self.delays["estimate"].to_numpy())
        return replace(fit, call=Call(_lmeed, {"dates": self.call}))

    def slopes(self) -> Slopes:
        """The six estimators of the CD4 slope in Taffé and May's Table I."""
        return compare_slopes(self.selection, self.delays["estimate"].to_numpy())

    def masking_check(self, *, share: float = 0.6, seed: int = 0) -> pd.DataFrame:
        """Hide a `share` of the known dates, refit, and see how well they are recovered.

        Each window opens up to 2,000 days before the date and closes up to 1,000 after, and the
        counts inside it are erased. By id, for those left with counts at two times: the `error`
        of the date, the `width` of its interval and of the `window` in years, and `covered`.
        """
        return checks.masking(self.selection, self.call, share, check_seed(seed))

    def split_half(self, *, seed: int = 0) -> pd.DataFrame:
        """Prevalent cases' delays from the `whole` cohort, and from their own random `half`."""
        half = checks.split_half(self.selection, self.call, check_seed(seed))
        return pd.DataFrame({"whole": self.delays["estimate"], "half": half})[self.basis != KNOWN]

    def summary(self) -> Summary:
        """The counts, the estimated delays and the model's parameters."""
        delays, known = self.delays[self.basis != KNOWN].dropna(), int((self.basis == KNOWN).sum())
        facts: dict[str, Any] = {"people": len(self.cohort), "known dates": known}
        facts |= {"estimated": int(self.times["estimate"].notna().sum()) - known}
        facts |= {"not dated": len(self.unused)}
        if len(delays):
            weights = pd.Series(self.cohort.weights, self.cohort.ids)[delays.index]
            mean = delays.mul(weights, axis=0).sum() / weights.sum()
            width = f"mean width of the {100 * self.options['level']:g}% intervals"
            facts["mean delay to the first count"] = f"{mean['estimate']:.2f} years"
            facts[width] = f"{mean['upper'] - mean['lower']:.2f} years"
        accounting = self.accounting
        tables = {"": accounting.loc[:, accounting.any()]}
        if len(self.coef):
            tables["Parameters"] = self.tidy().drop(columns=["z", "p"])
        return Summary(self.title, facts, tables, (*self._notes(), CAUTION))

    def _notes(self) -> tuple[str, ...]:
        return ()

    @checks_keywords
    def plot(  # type: ignore[override]
        self, *, ids: Any = None, truth: pd.Series | None = None, ax: Any = None
    ) -> Any:
        """Draw some people's windows, dates and intervals, and their `truth` if it is given by id.

        By default they are thirty prevalent cases, spread over the range of the estimates.
        """
        from jointsurv.dating.plots import dates_in_windows

        cohort, table = (
            self.cohort,
            self.dates.assign(opens=self._window[0], closes=self._window[1]),
        )
        table = table[self.basis != KNOWN] if ids is None else table.loc[cohort.select(ids).ids]
        table = table.dropna().sort_values("estimate", kind="stable")
        if len(table) == 0:
            raise DataError("There is no estimated date to draw.")
        if ids is None:
            shown = (np.arange(0.5, PLOTTED) / PLOTTED * len(table)).astype(int)
            table = table.iloc[np.unique(shown)]
        if truth is not None:
            table["truth"] = cohort.with_columns(subjects={"truth": truth}).subjects["truth"]
        unit = cohort.unit if cohort.origin is None else None
        return dates_in_windows(table, self.options["level"], unit, ax)


def _lmeed(cohort: Cohort, *, dates: Call, **changes: Any) -> BackCalculation:
    return dates.on(cohort, **changes).lmeed()
