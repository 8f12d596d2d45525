"""Synthetic randomised trials, which between them have every kind of term of a joint model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import check_option, checks_keywords
from jointsurv.joint.model import joint_model
from jointsurv.joint.overall import MEASURES
from jointsurv.joint.results import JointFit
from jointsurv.longitudinal.last_value import last_value
from jointsurv.longitudinal.mixed import mixed_model
from jointsurv.numerics import Array
from jointsurv.simulate.design import Design, People
from jointsurv.simulate.scenarios import irregular_visits
from jointsurv.simulate.study import Study, run_study
from jointsurv.survival.sampling import blocks

TRIALS = ("interaction", "lag", "window", "centres")
TRUTH_SAMPLE, CENTRE_SIZE = 40_000, 10


@dataclass(frozen=True, eq=False, kw_only=True)
class TrialDesign(Design):
    """A `Design` with any terms in its log hazard, and the joint model that is right for it.

    Parameters
    ----------
    terms : callable
        ``(people, t)`` to their sum, in place of `effect` and `adjusters`. The population draws
        `trt`, and `resistance`, the unit exponential that the cumulative hazard must reach. If it
        draws `switch`, the visit column `rescue` is one from that time on.
    formula, options
        For `joint_model`.
    truths : dict
        True coefficients by name, and by (name, time) true values of `effect_over_time`.
    overall_times : tuple
        The times at which the overall effect of `trt` is scored.
    """

    baseline: Callable[[Array], Array]
    terms: Callable[[People, Array], Array]
    formula: str
    options: Mapping[str, Any] = field(default_factory=dict)
    truths: Mapping[Any, float] = field(default_factory=dict)
    overall_times: tuple[float, ...] = ()

    def _hazard(self, people: People, times: Array) -> Array:
        return np.exp(self.terms(people, times)) * self.baseline(times)

    def _increments(self, people: People) -> list[Array]:
        return [self._hazard(people, self._middles) * self.end / self.steps]

    def _follow(self, rng: np.random.Generator) -> People:
        people, times = People(self.population(self.n, rng)), []
        for block in blocks(self.n, self.steps):
            gained = self._increments(people[block])[0]
            left = people[block].resistance - gained.cumsum(axis=1) + gained
            times.append(np.clip(left / gained, 0, 1).mean(axis=1) * self.end)
        time = np.maximum(np.concatenate(times), 1e-5 * self.end)
        censoring = np.ravel(self.censoring(people, rng)) if self.censoring else self.end
        exit = np.minimum(time, np.clip(censoring, 1e-5 * self.end, self.end))
        event = ((time == exit) & (time < self.end)).astype(int)
        return People({**vars(people), "entry": 0 * exit, "exit": exit, "event": event})

    def _observe(self, people: People, rng: np.random.Generator) -> Cohort:
        cohort = super()._observe(people, rng)
        if "switch" not in vars(people):
            return cohort
        switch = people.switch[:, 0]
        started = np.flatnonzero(switch < people.exit[:, 0])
        visits = pd.concat([cohort.visits, pd.DataFrame({"id": started, "time": switch[started]})])
        visits["rescue"] = (visits["time"] >= switch[visits["id"]]).astype(int)
        return Cohort(visits.reset_index(drop=True), cohort.subjects, unit="years")

    def fit(self, cohort: Cohort, **changes: Any) -> JointFit:
        """The joint model that is right for this design."""
        markers: list[Any] = [mixed_model(cohort, "marker ~ time + time:trt")]
        markers += [last_value("rescue")] if "rescue" in cohort.visits else []
        return joint_model(cohort, self.formula, marker=markers, **{**self.options, **changes})

    def overall_effect(self, times: Any) -> pd.Series:
        """The true overall effect of `trt`, from one large population given each arm in turn."""
        times, by_arm = np.atleast_1d(times).astype(float), []
        columns = self.population(TRUTH_SAMPLE, np.random.default_rng(0))
        # Linear interpolation between the steps' edges, as a matrix.
        at_times = np.maximum(1 - abs(self._edges[:, None] - times) * self.steps / self.end, 0)
        for arm in (0, 1):
            people = People({**columns, "trt": np.full(TRUTH_SAMPLE, arm)})
            survival, density = np.zeros(self.steps + 1), np.zeros(len(times))
            for block in blocks(TRUTH_SAMPLE, self.steps):
                gained = np.pad(self._increments(people[block])[0], ((0, 0), (1, 0)))
                alive = np.exp(-gained.cumsum(axis=1))
                survival += alive.sum(axis=0) / TRUTH_SAMPLE
                density += (self._hazard(people[block], times) * (alive @ at_times)).sum(axis=0)
            area = (survival.cumsum() - (1 + survival) / 2) * self.end / self.steps
            left = survival @ at_times
            by_arm.append(np.r_[1 - left, area @ at_times, np.log(density / left)])
        index = pd.MultiIndex.from_product([MEASURES, times], names=["measure", "time"])
        return pd.Series(by_arm[1] - by_arm[0], index, name="truth")

    @cached_property
    def all_truths(self) -> dict[str, float]:
        """`truths` and the true overall effects, by the labels that `estimates` gives them."""
        overall = self.overall_effect(self.overall_times).to_dict() if self.overall_times else {}
        return {_label(key): value for key, value in {**self.truths, **overall}.items()}

    def estimates(self, cohort: Cohort, **changes: Any) -> dict[Any, pd.Series]:
        """Fit a cohort, and give the `estimate` and `se` of each of `all_truths`."""
        fit, rows = self.fit(cohort, **changes), {}
        for key in self.truths:
            if isinstance(key, str):
                rows[key] = pd.Series({"estimate": fit.coef[key], "se": fit.se[key]})
            else:
                rows[key] = fit.effect_over_time(key[0], times=key[1]).iloc[0]
        if self.overall_times:
            rows |= dict(fit.overall_effect("trt", self.overall_times).iterrows())
        return {_label(key): row[["estimate", "se"]] for key, row in rows.items()}


def _label(key: Any) -> str:
    return key if isinstance(key, str) else f"{key[0]} at {key[1]:g}"


def _path(people: People, t: Array) -> Array:
    return people.intercept + (people.slope - 0.15 * people.trt) * t


def _waning(t: Any) -> Any:
    return 0.5 + 0.7 * np.exp(-t / 3)


def _population(kind: str, n: int, rng: np.random.Generator) -> dict[str, Array]:
    centre = np.arange(n) // CENTRE_SIZE

    def normal() -> Array:
        shared = 0.3 if kind == "centres" else 0.0
        of_centres = rng.standard_normal(centre[-1] + 1)[centre]
        return np.sqrt(shared) * of_centres + np.sqrt(1 - shared) * rng.standard_normal(n)

    level = normal()
    columns = {
        "intercept": level,
        "slope": 0.25 + 0.25 * (0.3 * level + np.sqrt(1 - 0.3**2) * normal()),
        "resistance": -log_ndtr(normal()),
        "trt": rng.integers(2, size=n)[centre if kind == "centres" else slice(None)],
        "x": rng.standard_normal(n),
        "exposure": rng.uniform(0.4, 2, n),
        "region": rng.integers(2, size=n),
        "centre": centre,
    }
    # Switches fall on the edges of the steps, within which the hazard is constant.
    return columns | ({"switch": np.ceil(rng.exponential(250, n)) / 50} if kind == "window" else {})


def _terms(kind: str, people: People, t: Array) -> Array:
    if kind == "interaction":
        value = (_waning(t) - 0.3 * people.trt) * _path(people, t)
        return value + 0.2 * people.trt + 0.5 * people.x
    if kind == "lag":
        changing = people.trt * (0.15 * t - 0.7)
        baseline = people.region * (0.7 - 0.5 * np.log(t))
        return _path(people, np.maximum(t - 1, 0)) + changing + np.log(people.exposure) + baseline
    if kind == "window":
        width = np.minimum(t, 2)
        area = width * _path(people, t - width / 2)
        return 0.5 * area - 0.6 * (t > people.switch) - 0.3 * people.trt
    return _path(people, t) - 0.3 * people.trt


_ANALYSES: dict[str, dict[str, Any]] = {
    "interaction": {
        "formula": "trt + x + marker:trt + marker:ns(time, 3)",
        "truths": {"marker:trt": -0.3, **{("marker", t): _waning(t) for t in (1, 3, 5)}},
        "overall_times": (2, 5),
        "observed": ("trt", "x"),
    },
    "lag": {
        "formula": "lag(marker, by=1) + trt + trt:time + offset(log(exposure))",
        "options": {"association": [], "strata": "region"},
        "truths": {"lag(marker, by=1)": 1.0, "trt": -0.7, "trt:time": 0.15},
        "overall_times": (5,),
        "observed": ("trt", "exposure", "region"),
    },
    "window": {
        "formula": "area(marker, window=2) + rescue + trt",
        "options": {"association": []},
        "truths": {"area(marker, window=2)": 0.5, "rescue": -0.6, "trt": -0.3},
        "observed": ("trt",),
    },
    "centres": {
        "formula": "trt",
        "options": {"cluster": "centre"},
        "truths": {"marker": 1.0, "trt": -0.3},
        "overall_times": (5,),
        "observed": ("trt", "centre"),
    },
}


@checks_keywords
def trial_design(kind: str = "interaction", *, n: int = 600) -> TrialDesign:
    """A trial of our own design, in which `trt` acts both directly and through the marker.

    Paths, visits, censoring and the baseline hazard are those of `joint_design`, and treatment
    lowers the marker's slope by 0.15.

    Parameters
    ----------
    kind : {"interaction", "lag", "window", "centres"}
        The log hazard is, for each in turn:

        - (0.5 + 0.7·exp(-t/3) - 0.3·trt)·m(t) + 0.2·trt + 0.5·x. The model's spline in time only
          approximates this β(t).
        - m(t - 1) + (0.15·t - 0.7)·trt + log(exposure), with a baseline for each `region`.
        - 0.5·(the area under m over the last two years) - 0.6·rescue(t) - 0.3·trt, where a rescue
          treatment starts at an exponential time with a mean of five years.
        - m(t) - 0.3·trt. Centres of ten are randomised whole. Within one, the random effects and
          the normal scores of the event times given those have a correlation of 0.3, which leaves
          each subject's own law as it was.
    n : int
    """
    check_option("kind", kind, TRIALS)
    return TrialDesign(
        n=n,
        population=partial(_population, kind),
        trajectory=_path,
        terms=partial(_terms, kind),
        effect=0.0,
        baseline=lambda t: 0.045 * t**0.3,
        visits=irregular_visits(0.8, most=24),
        error_sd=0.5,
        censoring=lambda people, rng: rng.exponential(12, len(people)),
        end=7.0,
        steps=350,
        **_ANALYSES[kind],
    )


def _record(design: TrialDesign, cohort: Cohort) -> dict[str, float]:
    rows = design.estimates(cohort).items()
    return {f"{name} of {label}": value for label, row in rows for name, value in row.items()}


def trial_study(designs: Mapping[str, TrialDesign], *, replicates: int, **options: Any) -> Study:
    """Fit each design's own model to its samples, with a row of `table()` for each true quantity.

    The other options are those of `run_study`.
    """
    parts = []
    for name, design in designs.items():
        estimators = {"joint": partial(_record, design)}
        results = run_study({name: design}, estimators, replicates=replicates, **options).results
        for label, truth in design.all_truths.items():
            own = {key: results.get(f"{key} of {label}", np.nan) for key in ("estimate", "se")}
            keys = results[["design", "replicate", "failure"]]
            parts.append(keys.assign(quantity=label, truth=truth, **own))
    return Study(pd.concat(parts, ignore_index=True), ["design", "quantity"])
