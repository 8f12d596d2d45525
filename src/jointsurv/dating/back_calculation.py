"""`back_calculation`: Taffé and May's three models, alone or joined."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.dating import kernel as k
from jointsurv.dating.histories import Histories
from jointsurv.dating.published import MODELS, SHAPE, SHAPES, Likelihood, State, fit_published
from jointsurv.dating.rules import KNOWN, Rules, Selection, require_varied, select
from jointsurv.errors import DataError, NoEventsError, OptionError, check_option, checks_keywords
from jointsurv.inference.call import Call
from jointsurv.inference.delta import delta_method
from jointsurv.inference.estimates import Estimates, influence_covariance
from jointsurv.numerics import Array
from jointsurv.numerics.differences import jacobian
from jointsurv.numerics.solvers import Convergence
from jointsurv.report.summary import Summary

FEWEST_PEOPLE = 20
# In the order of the paper's Table II.
NAMES = {k.SLOPE: "beta1", k.ALPHA0: "alpha0", k.ALPHA1: "alpha1", k.ALPHA2: "alpha2"}
NAMES |= {k.GAMMA0: "gamma0", k.GAMMA1: "gamma1", k.GAMMA2: "gamma2", k.ERROR_SD: "sigma_epsilon"}
NAMES |= {k.BACK_SD: "sigma_omega", k.EXIT_SD: "sigma_u", k.SLOPE_SD: "sigma_beta1"}
NAMES |= {k.FRAILTY_SD: "sigma_beta0", k.LINK: "cov_beta0_beta1", SHAPE: "shape"}


@dataclass(frozen=True, eq=False)
class PublishedModel:
    """The fitted parameters, for covariates less their `centre` and divided by their `scale`."""

    parts: k.Parts
    state: State
    covariance: Array
    centre: Array
    scale: Array


@dataclass(frozen=True, eq=False, repr=False)
class BackCalculation(Estimates):
    """A fit of Taffé and May's models; `coef` has the names of their Table II.

    Attributes
    ----------
    people : Histories
        Those who were fitted: everyone with counts at two times.
    loglik : float
        The maximised log-likelihood.
    influence : DataFrame
        The derivative of `coef` in each subject's weight.
    convergence : Convergence
        Its `boundary` names each SD that has collapsed to its floor, and has no standard error.
    """

    selection: Selection
    call: Call
    model: PublishedModel
    people: Histories
    effects: Array
    loglik: float
    influence: pd.DataFrame
    convergence: Convergence

    @property
    def options(self) -> Mapping[str, Any]:
        """The options, as given to `back_calculation`."""
        return self.call.options

    @property
    def random_effects(self) -> pd.DataFrame:
        """By id, the posterior mean `slope`, and model 1's `frailty` or the `set_point`."""
        parts, state = self.model.parts, self.model.state
        frailty, slope = self.effects.T
        columns = {"slope": slope} if parts.differences else {}
        if parts.back_time:
            columns["frailty"] = frailty
        if parts.level:
            mean = state.core[k.GAMMA0] + self.people.covariates @ state.on_level
            columns["set_point"] = mean + frailty
        spread = {name: self.selection.spread(v, self.people) for name, v in columns.items()}
        return pd.DataFrame(spread, self.selection.cohort.ids)

    @property
    def unused(self) -> pd.Series:
        """The reason why a person took no part in the fit, by id."""
        basis = pd.Series(self.selection.basis, self.selection.cohort.ids, name="reason")
        basis = basis.replace({KNOWN: "known date and fewer than two counts"})
        return basis.drop(basis.index[self.people.position])

    def refit(self, cohort: Cohort, **changes: Any) -> "BackCalculation":
        """The same models fitted to another cohort; options may be changed."""
        return self.call.on(cohort, **changes)

    def notes(self) -> tuple[str, ...]:
        """What a reader of the estimates should know."""
        notes = [
            f"On the boundary: {name} has collapsed to its floor, and has no standard error."
            for name in self.convergence.boundary
        ]
        if self.model.parts.back_time and self.options["variance"] == "model":
            notes.append(
                "Model 1 counts one infection again at every visit, so model-based standard "
                "errors are too small."
            )
        return tuple(notes)

    def summary(self) -> Summary:
        """The estimates and the counts."""
        left_out = {rule: int(counts.sum()) for rule, counts in self.selection.left_out.items()}
        facts = {
            "people": len(self.people),
            "not fitted": len(self.unused),
            "counts": len(self.people.time),
            **{f"left out, {rule}": count for rule, count in left_out.items() if count},
            "treated": int(self.people.treated.sum()),
            "standard errors": self.options.get("variance", "robust"),
            "log-likelihood": f"{self.loglik:.2f}",
        }
        title = "Mixed model on the time since the estimated dates (LMEED)"
        if not self.model.parts.level:
            title = f"Taffé and May's model {self.options['models']}"
        return Summary(title, facts, {"": self.tidy().drop(columns=["z", "p"])}, self.notes())


@checks_keywords
def back_calculation(
    cohort: Cohort,
    *,
    treated: str | None,
    models: str | None = None,
    cd4: str = "cd4",
    earliest: str = "earliest",
    latest: str = "latest",
    known_within: float = 1,
    covariates: str = "",
    back_time: str = "lognormal",
    variance: str = "robust",
) -> BackCalculation:
    r"""Fit the models of Taffé and May (2008) to everyone with counts at two times.

    The symbols, like the names in `coef`, are the paper's. With y the square root of the count,
    T the time back from a count to infection, and :math:`T_D` the time from the first count to
    treatment,

    .. math::
        \log T_{ij} &= \gamma_0 + \beta_{0i} + \{\gamma_1 + \gamma_2(\beta_1 + \beta_{1i})\}y_{ij}
                       + \sigma_\omega\omega_{ij} \quad (1) \\
        y_{ij} - y_{i1} &= (\beta_1 + \beta_{1i})t_{ij}
                           + \varepsilon_{ij} - \varepsilon_{i1} \quad (2) \\
        \log T_{Di} &= \alpha_0 + \alpha_1 y_{i1} + \alpha_2\beta_{1i} + \sigma_u u_i \quad (3)

    The normal :math:`(\beta_{0i}, \beta_{1i})` are integrated out numerically, on as many nodes as
    each person needs. For dates, use `infection_dates`.

    Parameters
    ----------
    cohort, treated, cd4, earliest, latest, known_within
        As in `infection_dates`.
    models : {"1&2&3", "1&2", "2&3", "1", "2", "3"}, optional
        By default all three, or "1&2" if nobody is treated. Alone, model 1 takes the slopes of
        the other two as given, and model 3 has no :math:`\alpha_2`.
    covariates : str
        Terms that shift the mean slope, as in "ccr5 + age".
    back_time : {"lognormal", "weibull", "gengamma"}
        The law of T. The generalised gamma's `shape` is 0 for the first and 1 for the second.
    variance : {"robust", "model"}
        The sandwich, or the inverse information as in the paper, which sampling weights rule out.

    Returns
    -------
    BackCalculation
    """
    selection = select(cohort, Rules(cd4, earliest, latest, treated, known_within, covariates))
    return fit_models(selection, models=models, back_time=back_time, variance=variance)


def fit_models(
    selection: Selection,
    *,
    models: str | None = None,
    back_time: str = "lognormal",
    variance: str = "robust",
    delays: Array | None = None,
) -> BackCalculation:
    """Fit to a selection. Given each person's delay, the level of the counts replaces model 1."""
    check_option("models", models, (None, *MODELS))
    check_option("back_time", back_time, SHAPES)
    check_option("variance", variance, ("robust", "model"))
    people = selection.histories
    if delays is not None:
        people = replace(people, lower=delays, upper=delays)
    people = people.take(np.flatnonzero(people.repeated))
    models = models or ("1&2&3" if people.treated.any() else "1&2")
    parts = MODELS[models]._replace(level=delays is not None)
    _check(selection, people, parts, variance)

    unit, (people, centre, scale) = people.weights.mean(), people.standardised()
    solution = fit_published(people, parts, SHAPES[back_time])
    solution.convergence.require(f"model {models}")
    inverse = solution.inverse_information()
    of_vector = solution.outcome.scores @ inverse
    inner = influence_covariance(of_vector, people.weights) if variance == "robust" else inverse
    names, convert = _natural(solution.likelihood, selection.learnt.design.names, centre, scale)
    vector = solution.likelihood.vector(solution.state)
    coef, covariance = delta_method(convert, vector, inner)
    boundary = tuple(NAMES[solution.likelihood.free[j]] for j in solution.at_floor)
    collapsed = np.isin(names, boundary)
    covariance[collapsed] = covariance[:, collapsed] = np.nan
    influence = selection.spread(of_vector @ jacobian(convert, vector).T / unit, people)
    options = {"models": models, "back_time": back_time, "variance": variance}
    call = Call(back_calculation, vars(selection.rules) | options)
    model = PublishedModel(parts, solution.state, inner, centre, scale)
    loglik = float(unit * people.weights @ solution.outcome.loglik)
    fitted = selection, call, model, people, solution.outcome.effects, loglik
    table = pd.DataFrame(np.nan_to_num(influence), selection.cohort.ids, names)
    record = replace(solution.convergence, boundary=boundary)
    estimates = pd.Series(coef, names, name="estimate")
    return BackCalculation(estimates, covariance, *fitted, table, record)


def require_people(people: Histories) -> None:
    """Raise `DataError` unless enough people have a slope."""
    if people.repeated.sum() < FEWEST_PEOPLE:
        raise DataError(
            f"Only {people.repeated.sum()} people have a window and untreated counts at two "
            f"times, and the model needs {FEWEST_PEOPLE}. "
            "infection_dates(method='midpoint'), given no covariates, needs no counts."
        )


def _check(selection: Selection, people: Histories, parts: k.Parts, variance: str) -> None:
    require_people(people)
    if selection.learnt.design.names:
        if not (parts.differences or parts.given_slopes):
            raise OptionError("Covariates act on the slope, and model 3 alone has none.")
        require_varied(people.covariates, selection.learnt.design.names)
    if variance == "model" and (people.weights != 1).any():
        raise OptionError("With sampling weights only variance='robust' is valid.")
    if parts.exit and not people.treated.any():
        raise NoEventsError(
            "Model 3 describes the start of treatment, and nobody with two counts is treated. "
            "Name that column with treated=, or leave 3 out of models=."
        )
    if parts.back_time and not people.known.any():
        raise DataError(
            "Nobody with two counts has a known date of infection, and without one the spread of "
            "model 1 collapses. Raise known_within=, or use "
            "infection_dates(method='latent', prior=js.SetPointPrior(...))."
        )


def _natural(
    likelihood: Likelihood, covariates: list[str], centre: Array, scale: Array
) -> tuple[list[str], Callable[[Array], Array]]:
    """The names of the paper's parameters, and the function that gives them from the vector."""
    labels = {**NAMES, k.GAMMA0: "beta0"} if likelihood.parts.level else NAMES
    places = [place for place in NAMES if place in likelihood.free]
    names = [labels[place] for place in places]
    names += [f"{labels[place]}: {name}" for place in likelihood.linked for name in covariates]

    def convert(vector: Array) -> Array:
        core, *effects = likelihood.state(vector)
        effects = [effect / scale for effect in effects[: len(likelihood.linked)]]
        for place, effect in zip(likelihood.linked, effects, strict=True):
            core[place] -= effect @ centre
        sds = [k.SLOPE_SD, k.ERROR_SD, k.EXIT_SD, k.BACK_SD, k.FRAILTY_SD]
        core[sds] = np.exp(core[sds])
        core[k.FRAILTY_SD] = np.hypot(core[k.FRAILTY_SD], core[k.LINK] * core[k.SLOPE_SD])
        core[k.LINK] *= core[k.SLOPE_SD] ** 2
        return np.concatenate([core[places], *effects])

    return names, convert
