"""Synthetic cohorts from a joint model, whose hazard may follow a marker's slope or area."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jointsurv.numerics import Array
from jointsurv.simulate.design import Design, People
from jointsurv.simulate.scenarios import irregular_visits


@dataclass(frozen=True, eq=False, kw_only=True)
class JointDesign(Design):
    """A `Design` whose log hazard also has terms in the marker's slope and in its area from zero.

    Parameters
    ----------
    slope_effect, area_effect : float
        Their log hazard ratios; `effect` is that of the value.
    """

    slope_effect: float = 0.0
    area_effect: float = 0.0

    def _increments(self, people: People) -> list[Array]:
        event, *others = super()._increments(people)
        if self.slope_effect or self.area_effect:
            step, middle = self.end / self.steps, self.trajectory(people, self._middles)
            slope = np.diff(self.trajectory(people, self._edges)) / step
            area = (np.cumsum(middle, axis=-1) - middle / 2) * step
            event = event * np.exp(self.slope_effect * slope + self.area_effect * area)
        return [event, *others]

    def score(self, fit: Any) -> dict[str, float]:
        """A fit's first `estimate` and `se`, with the `truth` of that term."""
        label = fit.coef.index[0]
        term = label[-1] if isinstance(label, tuple) else label
        truths = {"slope(marker)": self.slope_effect, "area(marker)": self.area_effect}
        truth = truths[term] if term in truths else self.average_effect(term=term)
        return {"estimate": fit.coef.iloc[0], "se": fit.se.iloc[0], "truth": truth}


def trial_follow_up() -> dict[str, Any]:
    """The baseline hazard, treatment effect, visits and censoring that `joint_design` describes."""
    return {
        "baseline": lambda t: 0.045 * t**0.3,
        "adjusters": {"trt": -0.5},
        "visits": irregular_visits(0.8, most=24),
        "censoring": lambda people, rng: rng.exponential(12, len(people)),
        "end": 7.0,
        "steps": 350,
    }


def joint_design(
    *, late_entry: float = 0.0, competing_effect: float | None = None, **changes: Any
) -> JointDesign:
    """A cohort of our own design, in which every assumption of `joint_model` holds.

    Paths are straight, with intercepts N(0, 1) and slopes N(0.25, 0.25²), correlated at 0.3, and
    the error's SD is 0.5. Visits come at entry and then every 0.8 years on average. The hazard is
    Weibull, 0.045·t^0.3, with log hazard ratios of 1 for the marker's value and -0.5 for `trt`.
    Censoring is exponential with a mean of twelve years, and the study ends at seven.

    Parameters
    ----------
    late_entry : float
        Entry is uniform from zero to this time.
    competing_effect : float, optional
        Add a second cause, of hazard 0.04·exp(`competing_effect`·marker).
    **changes
        Passed to `JointDesign`.
    """

    def population(n: int, rng: np.random.Generator) -> dict[str, Array]:
        level, other = rng.standard_normal((2, n))
        slope = 0.25 + 0.25 * (0.3 * level + np.sqrt(1 - 0.3**2) * other)
        return {"trt": rng.integers(2, size=n), "intercept": level, "slope": slope}

    def line(people: People, t: Array) -> Array:
        return people.intercept + people.slope * t

    trajectory = changes.get("trajectory", line)

    def competing(people: People, t: Array) -> Array:
        return 0.04 * np.exp((competing_effect or 0.0) * trajectory(people, t))

    def entry(people: People, rng: np.random.Generator) -> Array:
        return rng.uniform(0, late_entry, len(people))

    settings: dict[str, Any] = {
        "population": population,
        "trajectory": trajectory,
        "effect": 1.0,
        "error_sd": 0.5,
        "entry": entry if late_entry else None,
        "competing": None if competing_effect is None else competing,
    }
    return JointDesign(**{**trial_follow_up(), **settings, **changes})
