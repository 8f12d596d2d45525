"""Ready-made designs: those of Chu (2024, chapter 3), and four of ours with a smooth β(t).

Each is a `Design`, so `dataclasses.replace` changes any part of it.
"""

from typing import Any

import numpy as np

from jointsurv.errors import check_option
from jointsurv.numerics import Array
from jointsurv.simulate.design import Design, Draw, OfTime, People

HAZARDS = ("slope", "intercept", "proportional")
SMOOTH_EFFECTS: dict[str, OfTime] = {
    "waning": lambda t: np.exp(-t / 2),
    "rising": lambda t: 0.8 * np.tanh(t / 2),
    "hump": lambda t: 0.9 * np.sin(np.pi * t / 6),
    "crossing": lambda t: 0.6 * np.cos(np.pi * t / 5),
}


def step_effect(at: float, size: float) -> OfTime:
    """β(t) that is zero before time `at` and `size` from then on."""
    return lambda t: size * (t >= at)


def power_censoring(power: Any, start: float = 0.0, end: float = 4.0) -> Draw:
    """Censoring with P(C ≤ t) = ((t - start)/(end - start))^power.

    `power` is a number, or a function of the people. Above one, censoring comes late.
    """

    def draw(people: People, rng: np.random.Generator) -> Array:
        exponent = power(people) if callable(power) else power
        return start + (end - start) * rng.random((len(people), 1)) ** (1 / exponent)

    return draw


def irregular_visits(mean_gap: float, most: int = 40) -> Draw:
    """A visit at entry, then gaps that are gamma with a standard deviation of half their mean."""

    def draw(people: People, rng: np.random.Generator) -> Array:
        gaps = rng.gamma(4, mean_gap / 4, (len(people), most))
        gaps[:, 0] = 0
        return people.entry + np.cumsum(gaps, axis=1)

    return draw


def group_mean(group: Array, t: Array) -> Array:
    """Chu's two mean trajectories: group 1 starts lower and rises faster than group 2."""
    first = 0.343545 + t * (0.2942684 - 0.03956718 * t)
    return np.where(group == 1, first, 0.603545 + t * (0.142684 - 0.026718 * t))


def two_group_design(
    *, intercept_sd: float = 0.0, slope_sd: float = 0.0, slope_power: int = 1, **changes: Any
) -> Design:
    """The family of Chu's section 3.2.1; the defaults are those of its Table 3.1.

    Four in ten subjects are in `group` 1, and independently four in ten have `z` = 1. The marker
    is the group's mean plus b₀ + b₁·t^`slope_power`, with independent normal b₀ and b₁. Other
    keywords are passed to `Design`.
    """

    def population(n: int, rng: np.random.Generator) -> dict[str, Array]:
        return {
            "group": np.where(rng.random(n) < 0.4, 1, 2),
            "z": (rng.random(n) < 0.4).astype(int),
            "intercept": rng.normal(0, intercept_sd, n),
            "slope": rng.normal(0, slope_sd, n),
        }

    def trajectory(people: People, t: Array) -> Array:
        return group_mean(people.group, t) + people.intercept + people.slope * t**slope_power

    settings = {
        "effect": -1.0,
        "baseline": 0.3,
        "adjusters": {"z": 1.0},
        "error_sd": 0.02,
        **changes,
    }
    return Design(population=population, trajectory=trajectory, observed=("group",), **settings)


def scenario(hazard: str, case: int | None, **changes: Any) -> Design:
    """One of the nine scenarios of Chu's section 3.3.1.

    The printed description is ambiguous. This is the reading that comes closest to the published
    tables: a baseline hazard of one, standard deviations of 0.08 (intercept), 0.04 (slope) and
    0.02 (error), and visits every six months.

    Parameters
    ----------
    hazard : {"slope", "intercept", "proportional"}
        β(t) steps from 0 to log 0.3 at one year, with or without a random slope (Tables 3.3 and
        3.4), or is -0.8 throughout (Table 3.5).
    case : {1, 2, 3, None}
        Censoring comes later in trajectory group 1, for `z` = 1, or for both at once. None
        leaves only the end of the study at four years.
    **changes
        Passed to `two_group_design`.
    """
    check_option("hazard", hazard, HAZARDS)
    check_option("case", case, (1, 2, 3, None))

    def power(people: People) -> Array:
        in_group, exposed = people.group == 1, people.z == 1
        return 0.6 + 0.8 * (in_group if case == 1 else exposed if case == 2 else in_group & exposed)

    proportional = hazard == "proportional"
    settings: dict[str, Any] = {
        "intercept_sd": 0.08,
        "slope_sd": 0.0 if hazard == "intercept" else 0.04,
        "baseline": 1.0,
        "effect": -0.8 if proportional else step_effect(1, np.log(0.3)),
        "adjusters": {"z": -0.4 if proportional else -0.1},
        "censoring": power_censoring(power) if case else None,
    }
    return two_group_design(**{**settings, **changes})


def smooth_design(shape: str, **changes: Any) -> Design:
    """A marker like log bilirubin, measured irregularly and with error, whose effect is smooth.

    Paths are straight, with intercepts N(0, 1) and slopes N(0.2, 0.2²), and the error's SD is
    0.35. Visits come every 0.6 years on average, for at most six years. The adjusters are `trt`
    and a standardised `age`, and censoring is faster for the treated and the old.

    Parameters
    ----------
    shape : {"waning", "rising", "hump", "crossing"}
        β(t) is exp(-t/2), 0.8 tanh(t/2), 0.9 sin(πt/6) or 0.6 cos(πt/5).
    **changes
        Passed to `Design`.
    """
    check_option("shape", shape, SMOOTH_EFFECTS)

    def population(n: int, rng: np.random.Generator) -> dict[str, Array]:
        effects = {"intercept": rng.normal(0, 1, n), "slope": rng.normal(0.2, 0.2, n)}
        return {"trt": rng.integers(2, size=n), "age": rng.normal(0, 1, n), **effects}

    def censoring(people: People, rng: np.random.Generator) -> Array:
        return rng.exponential(1 / (0.12 * np.exp(0.8 * people.trt + 0.3 * people.age)))

    settings: dict[str, Any] = {
        "population": population,
        "trajectory": lambda people, t: people.intercept + people.slope * t,
        "effect": SMOOTH_EFFECTS[shape],
        "baseline": 0.15,
        "adjusters": {"trt": -0.4, "age": 0.3},
        "visits": irregular_visits(0.6),
        "error_sd": 0.35,
        "censoring": censoring,
        "end": 6.0,
        "steps": 300,
    }
    return Design(**{**settings, **changes})
