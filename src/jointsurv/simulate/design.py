"""A generator of cohorts with a marker and an event, which knows its own average effect."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import DataError, HorizonError, OptionError, check_option
from jointsurv.numerics import Array
from jointsurv.survival.sampling import blocks, sample_event_times

OfTime: TypeAlias = float | Callable[[Array], Any]
Draw: TypeAlias = Callable[["People", np.random.Generator], Array]

TRUTH_SAMPLE = 10_000


class People:
    """Simulated subjects. Each attribute is a column vector, so it broadcasts against times."""

    def __init__(self, columns: dict[str, Array]) -> None:
        vars(self).update({name: np.reshape(values, (-1, 1)) for name, values in columns.items()})

    def __getattr__(self, name: str) -> Array:
        raise AttributeError(f"The simulated subjects have no {name!r}, only {list(vars(self))}.")

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> "People":
        return People({name: values[rows] for name, values in vars(self).items()})


def _at(value: OfTime, times: Array) -> Array:
    return np.broadcast_to(value(times) if callable(value) else value, times.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    r"""Cohorts with hazard :math:`\lambda_0(t)\exp\{\beta(t)\,m_i(t) + \gamma' a_i\}`.

    A sample has visit columns `time` and `marker`, and subject columns `exit`, `event`, the
    adjusters and any other `observed` ones. In the functions below, `people` has one attribute
    for each column that `population` draws, a column vector that broadcasts against times.

    Parameters
    ----------
    n : int
        Subjects in a sample.
    population : callable
        ``(n, rng)`` to a dict of columns: covariates, groups and random effects.
    trajectory : callable
        ``(people, t)`` to the marker's true value.
    effect, baseline : float or callable of time
        β(t) and λ₀(t).
    adjusters : dict, optional
        Each adjuster's log hazard ratio, a number or a function of time.
    observed : tuple of str
        Other columns of the population to show in the subject table.
    visits : float or callable
        The gap between visits from entry, or ``(people, rng)`` to a row of visit times for each.
    error_sd : float
        Of the normal measurement error.
    censoring, entry : callable, optional
        ``(people, rng)`` to a time for each subject. Only those event-free and uncensored at
        entry are sampled.
    competing : callable, optional
        ``(people, t)`` to the hazard of a second cause. The causes are "event" and "competing".
    end : float
        Everyone still followed is censored at this time.
    steps : int
        The hazard is taken as constant on this many equal steps, at its value in the middle.
    """

    n: int = 800
    population: Callable[[int, np.random.Generator], dict[str, Array]]
    trajectory: Callable[[People, Array], Array]
    effect: OfTime
    baseline: OfTime = 1.0
    adjusters: dict[str, OfTime] | None = None
    observed: tuple[str, ...] = ()
    visits: float | Draw = 0.5
    error_sd: float = 0.1
    censoring: Draw | None = None
    entry: Draw | None = None
    competing: Callable[[People, Array], Any] | None = None
    end: float = 4.0
    steps: int = 400

    def __post_init__(self) -> None:
        gap = 1 if callable(self.visits) else self.visits
        if min(self.n, self.end, self.steps, gap) <= 0 or self.error_sd < 0:
            raise OptionError(
                "n, end, steps and visits must be positive, and error_sd not negative."
            )

    def __getstate__(self) -> dict[str, Any]:
        # Workers are sent the truth ready-made, and a study's cache key always includes it.
        return {**vars(self), "_event_mass": self._event_mass}

    @property
    def _edges(self) -> Array:
        return np.linspace(0, self.end, self.steps + 1)

    @property
    def _middles(self) -> Array:
        return (self._edges[:-1] + self._edges[1:]) / 2

    @property
    def _marker_effects(self) -> dict[str, OfTime]:
        return {"marker": self.effect}

    def _increments(self, people: People) -> list[Array]:
        """Each cause's cumulative hazard on each step, a row for each subject."""
        times, step = self._middles, self.end / self.steps
        exponent = _at(self.effect, times) * self.trajectory(people, times)
        for name, effect in (self.adjusters or {}).items():
            exponent = exponent + getattr(people, name) * (
                effect(times) if callable(effect) else effect
            )
        hazards = [np.exp(exponent) * _at(self.baseline, times)]
        hazards += [self.competing(people, times)] if self.competing else []
        return [np.broadcast_to(hazard * step, (len(people), self.steps)) for hazard in hazards]

    def _follow(self, rng: np.random.Generator) -> People:
        """Draw `n` subjects with their follow-up, and keep those who reach their entry."""
        people = People(self.population(self.n, rng))
        times = np.hstack(
            [
                [sample_event_times(self._edges, h, rng) for h in self._increments(people[block])]
                for block in blocks(self.n, self.steps)
            ]
        )
        censoring = np.ravel(self.censoring(people, rng)) if self.censoring else np.inf
        times = np.vstack([np.minimum(censoring, np.full(self.n, self.end)), times])
        entry = np.ravel(self.entry(people, rng)) if self.entry else np.zeros(self.n)
        followed = {"entry": entry, "exit": times.min(axis=0), "event": times.argmin(axis=0)}
        # A cohort would take an exit within rounding of entry for an exit at entry.
        return People({**vars(people), **followed})[followed["exit"] > entry + 1e-6 * self.end]

    def sample(self, rng: np.random.Generator | int = 0) -> Cohort:
        """One synthetic cohort, from a generator or a seed."""
        rng = np.random.default_rng(rng)
        batches = [self._follow(rng)]
        while sum(map(len, batches)) < self.n:
            if len(batches) == 200:
                raise DataError("Hardly anyone in this design is still followed at their entry.")
            batches.append(self._follow(rng))
        people = People(
            {k: np.vstack([vars(b)[k] for b in batches])[: self.n] for k in vars(batches[0])}
        )
        return self._observe(people, rng)

    def _measure(self, people: People, times: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Each marker's measurements at `times`, which has a row for each subject."""
        truth = np.broadcast_to(self.trajectory(people, times), times.shape)
        return {"marker": rng.normal(truth, self.error_sd)}

    def _observe(self, people: People, rng: np.random.Generator) -> Cohort:
        """Measure the markers of people whose follow-up is settled."""
        if callable(self.visits):
            times = np.asarray(self.visits(people, rng), dtype=float)
        else:
            times = people.entry + np.arange(0, self.end, self.visits)
        times = np.broadcast_to(times, (len(people), times.shape[-1]))
        measured = self._measure(people, times, rng)
        kept = times < people.exit
        unseen = kept.sum(axis=1) == 0
        # Someone who leaves before any visit stays in the cohort, with the marker missing.
        kept = np.hstack([kept, unseen[:, None]])
        visits = pd.DataFrame(
            {
                "id": np.nonzero(kept)[0],
                "time": np.hstack([times, people.entry])[kept],
                **{k: np.hstack([y, people.entry * np.nan])[kept] for k, y in measured.items()},
            }
        )
        shown = [*(self.adjusters or {}), *self.observed, "exit", "event"] + ["entry"] * bool(
            self.entry
        )
        subjects = pd.DataFrame(
            {"id": range(len(people)), **{k: getattr(people, k)[:, 0] for k in shown}}
        )
        causes = {"event": 1, "competing": 2} if self.competing else None
        return Cohort(
            visits, subjects, entry="entry" if self.entry else None, causes=causes, unit="years"
        )

    def expected_cohort(
        self, kinds: dict[str, Array], shares: Array, uncensored: Callable[[Array], Array]
    ) -> Cohort:
        """The whole population as a weighted cohort, on which a fit gives its large-sample limit.

        It has a subject for every kind of person, step and outcome, weighted by its probability,
        and so suits designs with a few kinds, regular visits and one cause. The marker carries
        only enough error for a mixed model to be fitted.

        Parameters
        ----------
        kinds : dict
            Columns as `population` draws them, with a row for each kind of person.
        shares : ndarray
            The probability of each kind.
        uncensored : callable
            P(C > t), in place of the design's censoring.
        """
        if callable(self.visits) or self.entry or self.competing:
            raise OptionError("An expected cohort needs regular visits, no entry and one cause.")
        alive = np.exp(-np.cumsum(self._increments(People(kinds))[0], axis=1))
        followed = np.append(uncensored(self._edges[:-1]), 0)
        mass = np.stack([-alive * np.diff(followed), -np.diff(alive, prepend=1) * followed[:-1]])
        event, kind, step = np.nonzero(mass > 0)
        exit = np.where(event, self._middles[step], self._edges[step + 1])
        follow_up = {"entry": np.zeros(len(exit)), "exit": exit, "event": event}
        people = People({**vars(People(kinds)[kind]), **follow_up})
        cohort = replace(self, error_sd=1e-4)._observe(people, np.random.default_rng(0))
        return cohort.with_weights(self.n * np.asarray(shares)[kind] * mass[event, kind, step])

    @cached_property
    def _event_mass(self) -> Array:
        """The probability of the event on each step, averaged over a large fixed population."""
        people = People(self.population(TRUTH_SAMPLE, np.random.default_rng(0)))
        mass = np.zeros(self.steps)
        for block in blocks(TRUTH_SAMPLE, self.steps):
            increments = self._increments(people[block])
            total = np.maximum(sum(increments), 1e-300)
            failing = -np.diff(np.exp(-np.cumsum(total, axis=1)), axis=1, prepend=1)
            mass += (failing * increments[0] / total).sum(axis=0)
        return mass / TRUTH_SAMPLE

    def incidence(self, times: Any) -> Array:
        """F(t): the probability of the event by each time, had nobody been censored."""
        return np.interp(times, self._edges, np.append(0, np.cumsum(self._event_mass)))

    def average_effect(
        self, horizon: float | None = None, start: float = 0.0, term: str = "marker"
    ) -> float:
        r"""The true :math:`\int \beta\,dF / \int dF` of the marker or an adjuster over a window."""
        horizon = self.end if horizon is None else horizon
        if not 0 <= start < horizon <= self.end:
            raise HorizonError(f"The window must lie within 0 to {self.end}.")
        effects = {**self._marker_effects, **(self.adjusters or {})}
        check_option("term", term, effects)
        mass = np.diff(self.incidence(np.clip(self._edges, start, horizon)))
        return float(mass @ _at(effects[term], self._middles) / mass.sum())

    def score(self, fit: Any) -> dict[str, float]:
        """A fit's first `estimate` and `se`, with its `horizon` and the `truth` over its window."""
        truth = self.average_effect(fit.horizon, fit.start, fit.coef.index[0])
        estimate, se = fit.coef.iloc[0], fit.se.iloc[0]
        return {"estimate": estimate, "se": se, "truth": truth, "horizon": fit.horizon}
