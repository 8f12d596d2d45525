"""The four methods of dating, each as a function of a selection and the result that it returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.dating import delay_law, imputation
from jointsurv.dating.back_calculation import (
    FEWEST_PEOPLE,
    BackCalculation,
    fit_models,
    require_people,
)
from jointsurv.dating.latent import NODES, LatentSolution, fit_latent
from jointsurv.dating.priors import SetPointPrior, gather_priors
from jointsurv.dating.results import InfectionDates
from jointsurv.dating.rules import KNOWN, Selection
from jointsurv.dating.slopes import mixed_line
from jointsurv.errors import DataError, OptionError, check_option
from jointsurv.inference.call import Call
from jointsurv.inference.estimates import normal_quantile
from jointsurv.numerics import Array
from jointsurv.numerics.solvers import Convergence

LATENT_DEFAULTS = {"prior": None, "dropout": "hazard", "enrolment": "first_count"}
TAFFE_MAY_DEFAULTS = {"models": None, "back_time": "lognormal", "variance": "robust"}
TAFFE_MAY_DEFAULTS |= {"impute": "mean", "interval": "average"}


def _limits(cells: delay_law.Cells, level: float) -> list[Array]:
    return [cells.quantile((1 - level) / 2), cells.quantile((1 + level) / 2)]


@dataclass(frozen=True, eq=False, repr=False)
class LatentDates(InfectionDates):
    """Posterior means and equal-tailed intervals from the latent-date model."""

    solution: LatentSolution
    cells: delay_law.Cells
    title = "Dates of infection from the latent-date model"
    defaults = LATENT_DEFAULTS

    def _times(self) -> list[Array]:
        return self._from_delays(self.cells.mean(), *_limits(self.cells, self.options["level"]))

    def _draw(self, count: int, rng: np.random.Generator) -> list[Array]:
        return self._from_drawn_delays(self.solution.draw(count, rng), rng)

    def _notes(self) -> tuple[str, ...]:
        return tuple(
            f"On the boundary: {name} is as strong as the model lets it be, so its standard error "
            "means little."
            for name in self.convergence.boundary
        )

    @property
    def convergence(self) -> Convergence:
        return self.solution.convergence

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimates, without the priors, under weights of mean one."""
        return self.solution.loglik

    @property
    def random_effects(self) -> pd.DataFrame:
        """By id, the posterior mean `set_point` and `slope` of the root count, at the estimates."""
        effects = self.solution.effects
        return pd.DataFrame(
            self.selection.spread(effects.T), self.cohort.ids, ["set_point", "slope"]
        )

    @property
    def set_point_prior(self) -> SetPointPrior:
        """What this cohort says of the set point, as a `prior=` for one without known dates."""
        return self.solution.set_point_prior()

    def density(self, id: Any) -> pd.Series:
        """One prevalent case's posterior density, by years from infection to the first count."""
        is_own = self.cohort.ids[self.cells.people.position] == self.cohort.select([id]).ids[0]
        chosen = np.flatnonzero(is_own & ~self.cells.people.known)
        if len(chosen) == 0:
            raise DataError(f"Id {id!r} has no posterior: {self.basis[id]}.")
        person = self.cells.people.take(chosen)
        delay, weights = delay_law.nodes(person, NODES)
        density = self.cells.mass[:, chosen] / weights / (person.upper - person.lower)
        return pd.Series(density[:, 0], pd.Index(delay[:, 0], name="delay"), name="density")


def latent(selection: Selection, call: Call) -> LatentDates:
    options = {**LATENT_DEFAULTS, **call.options}
    people, prior = selection.histories, options["prior"]
    check_option("dropout", options["dropout"], ("hazard", "none"))
    check_option("enrolment", options["enrolment"], ("first_count", "none"))
    if not (prior is None or isinstance(prior, SetPointPrior)):
        raise OptionError(f"prior= takes a SetPointPrior, not {type(prior).__name__}.")
    require_people(people)
    if prior is None and not people.known.any():
        raise DataError(
            "Nobody with a usable count has a known date of infection, and there is no prior. "
            "Counts alone cannot tell a long fall from a high set point from a short fall from a "
            "low one. Add seroconverters, raise known_within=, or give "
            "prior=js.SetPointPrior(...)."
        )
    priors = gather_priors(
        selection.covariate_names,
        prior,
        dropout=options["dropout"] == "hazard" and bool((people.treated & people.repeated).any()),
        selection=options["enrolment"] == "first_count",
    )
    solution = fit_latent(people, priors)
    names, estimates, covariance = solution.natural()
    cells = solution.posterior(np.random.default_rng(options["seed"]))
    coef = pd.Series(estimates, names, name="estimate")
    return LatentDates(coef, covariance, selection, call, solution, cells)


@dataclass(frozen=True, eq=False, repr=False)
class TaffeMayDates(InfectionDates):
    """Conditional imputations from Taffé and May's joint model, which is in `model`.

    `draws` come from the conditional law at a random count, with the estimates held fixed.
    """

    model: BackCalculation
    imputation: imputation.Imputation
    title = "Dates of infection from Taffé and May's joint model"
    defaults = TAFFE_MAY_DEFAULTS

    def _everyone(self, delays: Array) -> Array:
        """Rows of prevalent cases' delays, with those of the known dates filled in."""
        filled = np.tile(self.selection.histories.lower, (len(delays), 1))
        filled[:, self.imputation.places] = delays
        return filled

    def _times(self) -> list[Array]:
        limits = self.imputation.limits(self.options["interval"], self.options["level"])
        delays = np.array([self.imputation.merged(self.options["impute"]), *limits])
        return self._from_delays(*self._everyone(delays))

    def _draw(self, count: int, rng: np.random.Generator) -> list[Array]:
        delays = np.array([self.imputation.draw(rng) for _ in range(count)])
        return self._from_drawn_delays(self._everyone(delays), rng)

    def _notes(self) -> tuple[str, ...]:
        return self.model.notes()

    @property
    def convergence(self) -> Convergence:
        return self.model.convergence

    @property
    def loglik(self) -> float:
        """The maximised log-likelihood."""
        return self.model.loglik

    @property
    def random_effects(self) -> pd.DataFrame:
        """By id, the empirical Bayes `frailty` and `slope`; one count gets the mean slope."""
        effects = self.selection.spread(self.imputation.effects)
        return pd.DataFrame(effects, self.cohort.ids, ["frailty", "slope"])

    def by_count(self, *, se: bool = False) -> pd.DataFrame:
        """What each count of a prevalent case says of their delay to the first count, in years.

        The columns are the id, the count's `number` and `years` since the first, the conditional
        `mean` and `median`, the prediction interval from `lower` to `upper`, and if asked for the
        delta-method `se` of the mean.
        """
        imputed, people, level = self.imputation, self.imputation.people, self.options["level"]
        table = {
            self.cohort.roles.id: self.cohort.ids[people.position[people.person]],
            "number": np.arange(len(people.time)) - people.first[people.person] + 1,
            "years": people.time,
            "mean": imputed.means(),
            "median": imputed.quantiles(0.5),
            "lower": imputed.quantiles((1 - level) / 2),
            "upper": imputed.quantiles((1 + level) / 2),
        }
        return pd.DataFrame({**table, **({"se": self._mean_errors[0]} if se else {})})

    @cached_property
    def _mean_errors(self) -> tuple[Array, Array]:
        return imputation.mean_errors(self.model)

    def conditional_means(self) -> pd.DataFrame:
        """By id, the mean imputation of the delay, with a delta-method `se` and interval.

        That interval is for the conditional mean, and is far too narrow for the delay itself.
        """
        people = self.imputation.people
        mean, se = self.imputation.merged("mean"), self._mean_errors[1]
        margin = normal_quantile(self.options["level"]) * se
        table = self.selection.spread(np.array([mean, se, mean - margin, mean + margin]).T, people)
        return pd.DataFrame(table, self.cohort.ids, ["estimate", "se", "lower", "upper"])


def taffe_may(selection: Selection, call: Call) -> TaffeMayDates:
    options = {**TAFFE_MAY_DEFAULTS, **call.options}
    check_option("models", options["models"], (None, "1&2&3", "1&2"))
    check_option("impute", options["impute"], imputation.IMPUTE)
    check_option("interval", options["interval"], imputation.INTERVALS)
    model = fit_models(selection, **{k: options[k] for k in ("models", "back_time", "variance")})
    imputed = imputation.impute(model, model.model.state, model.effects)
    return TaffeMayDates(model.coef, model.covariance, selection, call, model, imputed)


@dataclass(frozen=True, eq=False, repr=False)
class MidpointDates(InfectionDates):
    """The middle of each window, with the interval of a uniform date. It needs no count."""

    title = "Dates of infection at the middle of each window"

    def _at(self, share: Array | float) -> Array:
        return self.selection.earliest + share * (self.selection.latest - self.selection.earliest)

    def _times(self) -> list[Array]:
        tail = np.where(self.selection.basis == KNOWN, 0, (1 - self.options["level"]) / 2)
        return [self._at(0.5), self._at(tail), self._at(1 - tail)]

    def _draw(self, count: int, rng: np.random.Generator) -> list[Array]:
        return [self._at(rng.random(len(self.cohort))) for _ in range(count)]


def midpoint(selection: Selection, call: Call) -> MidpointDates:
    nothing = pd.Series(dtype=float, name="estimate")
    return MidpointDates(nothing, np.empty((0, 0)), selection, call)


@dataclass(frozen=True, eq=False, repr=False)
class InversionDates(InfectionDates):
    """The time that the known cases' mean line takes to reach a person's first count.

    It is cut to the window. The interval is ours: that of a uniform date, updated by the one count.
    """

    cells: delay_law.Cells
    title = "Dates of infection by inverting the first count"

    def _times(self) -> list[Array]:
        people, (set_point, slope) = self.cells.people, self.coef
        delay = np.clip((people.root[people.first] - set_point) / slope, people.lower, people.upper)
        shortest, longest = _limits(self.cells, self.options["level"])
        return self._from_delays(delay, np.minimum(shortest, delay), np.maximum(longest, delay))

    def _draw(self, count: int, rng: np.random.Generator) -> list[Array]:
        size = len(self.cells.people)
        delays = [self.cells.quantile(rng.random(size)) for _ in range(count)]
        return self._from_drawn_delays(delays, rng)


def inversion(selection: Selection, call: Call) -> InversionDates:
    people = selection.histories
    known = people.take(np.flatnonzero(people.known))
    if known.repeated.sum() < FEWEST_PEOPLE // 2:
        raise DataError(
            f"Inversion needs {FEWEST_PEOPLE // 2} people with a known date and counts at two "
            f"times, and there are {known.repeated.sum()}."
        )
    line = mixed_line(known, known.lower)
    coef = line.coef.set_axis(["set point", "slope"])
    if coef["slope"] >= 0:
        raise DataError("The counts of people with known dates do not fall, so cannot be inverted.")
    delay, weights = delay_law.nodes(people, NODES)
    (level, mixed), (_, slope) = line.random_cov.to_numpy()
    variance = line.sigma**2 + level + delay * (2 * mixed + delay * slope)
    misfit = (people.root[people.first] - coef["set point"] - coef["slope"] * delay) ** 2 / variance
    mass = weights * np.exp((misfit.min(axis=0) - misfit) / 2) / np.sqrt(variance)
    cells = delay_law.Cells(people, mass / mass.sum(axis=0))
    return InversionDates(coef, line.covariance, selection, call, cells)
