"""`joint_model`: the public call."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.errors import (
    CollinearityError,
    FitError,
    FormulaError,
    NoEventsError,
    OptionError,
    check_option,
    checks_keywords,
    listing,
)
from jointsurv.inference.bootstrap import Bootstrap, bootstrap, resample_subjects
from jointsurv.inference.call import Call
from jointsurv.joint.baselines import BASELINES, MOST_MASSES, Clock, build_baseline
from jointsurv.joint.estimation import maximise
from jointsurv.joint.likelihood import FollowUp
from jointsurv.joint.markers import ASSOCIATIONS, MarkerForms
from jointsurv.joint.results import JointFit
from jointsurv.joint.structure import Structure, Subjects
from jointsurv.longitudinal.results import MixedFit
from jointsurv.numerics import Array
from jointsurv.survival.data import as_markers, hazard_data

MOST_RANDOM = 4
VARIANCES = ("model", "profile", "sandwich", "bootstrap")
Associations: TypeAlias = str | Sequence[str]


@checks_keywords
def joint_model(
    cohort: Cohort,
    formula: str = "",
    *,
    marker: MixedFit,
    baseline: str = "spline",
    knots: Any = None,
    association: Associations | Mapping[str, Associations] = "value",
    variance: str | Bootstrap = "model",
) -> JointFit:
    r"""Fit a marker and an event together, through shared random effects, by maximum likelihood.

    The marker follows the mixed model, with true path :math:`m_i(t)`. Cause k has the hazard

    .. math:: \lambda_{ik}(t \mid b_i) = \lambda_{0k}(t) \exp\{\beta_k m_i(t) + \gamma_k' a_i\},

    and the estimates maximise

    .. math:: \sum_i w_i \log \frac{\int f(y_i \mid b)\, \lambda_{i,\delta_i}(X_i \mid b)\,
              S_i(X_i \mid b) f(b)\, db}{\int S_i(E_i \mid b) f(b)\, db},

    where a censored subject has no hazard factor, and the denominator is one without delayed
    entry. The quadrature follows each subject's posterior at every step, and is refined until
    refining no longer moves the estimates.

    Parameters
    ----------
    cohort : Cohort
        With several causes, each gets its own baseline and coefficients. Subjects who were never
        measured are kept.
    formula : str
        The adjusters, which have one value for each subject, as in "trt + age". May be empty.
    marker : fit of `mixed_model`
        It gives the marker's formulas, with at most four random effects, and the starting values.
    baseline : {"spline", "weibull", "piecewise", "breslow"}
        The log hazard is a natural cubic spline in log time; or a straight line in it; or
        constant between knots; or a mass at each of at most 2,000 distinct event times. Under
        delayed entry a Weibull hazard runs from time zero, and the others from the earliest
        entry, so that their marker model describes those who were event-free then. The spline is
        then in log(t + c), where c is the time from the earliest entry to the median one.
    knots : int, list of times, or a mapping of these by cause, optional
        The interior knots, or how many to place at quantiles of the event times. By default one
        for every 30 events, up to three, for a spline, and one for every 12, up to seven, for
        a piecewise baseline.
    association : {"value", "slope", "area"}, a list of these, or a mapping of either by cause
        What enters the hazard: :math:`m_i(t)`, :math:`m_i'(t)` or :math:`\int_0^t m_i`. An empty
        list leaves the marker out of it.
    variance : {"model", "profile", "sandwich", "bootstrap"} or Bootstrap
        "model" inverts the observed information of all parameters, which is the same as inverting
        the curvature of the likelihood with the baseline profiled out: "profile" is its other
        name. Under sampling weights both give way to the sandwich. The bootstrap serves `coef`.

    Returns
    -------
    JointFit
    """
    require_cohort(cohort)
    check_option("baseline", baseline, BASELINES)
    variance = _read_variance(variance)
    mixed = _read_marker(marker, cohort)
    first_cause = next(iter(cohort.causes), None)
    data = hazard_data(
        cohort, formula, mixed, predict_from="all_visits", strata=None, cause=first_cause
    )
    if mixed.groups[0].solution.rank == 0:
        raise FitError(
            f"Every variance of the random effects is zero: subjects do not differ in "
            f"{mixed.name}, so there is nothing for the hazard to share."
        )
    chosen = [_read_associations(each) for each in _by_cause(association, cohort, "association")]
    associations = tuple(name for name in ASSOCIATIONS if any(name in own for own in chosen))
    terms = [
        mixed.name if name == "value" else f"{name}({mixed.name})" for name in associations
    ] + data.design.names
    if not terms:
        raise FormulaError("The hazard has no term: give a formula, an association or both.")
    model, follow_up = _prepare(mixed, data.adjusters, terms, associations, baseline, knots)
    estimated = np.ones(model.effects.shape, dtype=bool)
    estimated[:, : len(associations)] = [[name in own for name in associations] for own in chosen]
    free = np.setdiff1d(np.arange(model.size), model.effects[~estimated])
    factor = mixed.groups[0].solution.scaled_factor
    optimum = maximise(model, follow_up, factor, free, _parameter_names(model, cohort, terms))

    options = {"baseline": baseline, "knots": knots, "association": association}
    call = Call(joint_model, {"formula": formula, "marker": mixed, **options, "variance": variance})
    fit = JointFit.of(call, data.design, model, follow_up, optimum, terms)
    if not isinstance(variance, Bootstrap):
        return fit
    draw, estimate = partial(resample_subjects, cohort), partial(_estimates, call)
    replicates = bootstrap(draw, estimate, fit.coef.index, variance)
    return replace(fit, covariance=replicates.estimates.cov().to_numpy(), bootstrap=replicates)


def _estimates(call: Call, cohort: Cohort) -> pd.Series:
    return call.on(cohort, variance="model").coef


def _read_variance(variance: str | Bootstrap) -> str | Bootstrap:
    if not isinstance(variance, Bootstrap):
        check_option("variance", variance, VARIANCES)
        return Bootstrap() if variance == "bootstrap" else variance
    if variance.parametric:
        raise OptionError("A joint model's bootstrap resamples subjects; drop parametric=True.")
    return variance


def _read_marker(marker: Any, cohort: Cohort) -> MixedFit:
    markers = as_markers(marker)
    if len(markers) != 1 or not isinstance(markers[0], MixedFit):
        raise OptionError(
            "A joint model takes one fit of mixed_model as marker=. For last_value, or for several "
            "markers, use cox."
        )
    mixed = markers[0]
    if mixed.by is not None:
        raise OptionError(
            "A joint model takes one mixed model for everyone. In place of by=, put the group in "
            "its formula, as in 'y ~ time * group'."
        )
    names = mixed.model.random.names
    if len(names) > MOST_RANDOM:
        raise OptionError(
            f"A joint model integrates over at most {MOST_RANDOM} random effects, and this marker "
            f"has {len(names)}: {listing(names)}."
        )
    return mixed if mixed.cohort is cohort else mixed.refit(cohort)


def _by_cause(value: Any, cohort: Cohort, option: str) -> list[Any]:
    if not isinstance(value, Mapping):
        return [value] * len(cohort.causes)
    for cause in value:
        check_option(f"a key of {option}", cause, list(cohort.causes))
    absent = [cause for cause in cohort.causes if cause not in value]
    if absent:
        raise OptionError(f"{option}= has no entry for the cause {listing(absent)}.")
    return [value[cause] for cause in cohort.causes]


def _read_associations(given: Any) -> list[str]:
    names = list(given) if isinstance(given, list | tuple) else [given]
    for name in names:
        check_option("association", name, ASSOCIATIONS)
    if len(set(names)) < len(names):
        raise OptionError(f"association={given!r} names one of them twice.")
    return names


def _prepare(
    mixed: MixedFit,
    adjusters: Array,
    terms: list[str],
    associations: tuple[str, ...],
    kind: str,
    knots: Any,
) -> tuple[Structure, FollowUp]:
    cohort, marker = mixed.cohort, MarkerForms.of(mixed)
    if knots is not None and kind in ("weibull", "breslow"):
        raise OptionError(f"baseline={kind!r} has no knots; 'spline' and 'piecewise' do.")
    baselines = []
    for status, (cause, own) in enumerate(
        zip(cohort.causes, _by_cause(knots, cohort, "knots"), strict=True), start=1
    ):
        if not (cohort.status == status).any():
            raise NoEventsError(f"No subject has the event {cause!r}. Take it out of causes=.")
        events = cohort.exit_time[cohort.status == status]
        baselines.append(build_baseline(kind, own, events, cohort.entry_time, cause))
    masses = sum(each.size for each in baselines)
    if masses > MOST_MASSES:
        raise OptionError(
            f"baseline={kind!r} would have {masses:,} parameters here, and the limit is "
            f"{MOST_MASSES:,}. With so many events the default spline gives all but the same fit."
        )
    clock = Clock.of(kind, baselines, cohort.entry_time, cohort.exit_time.max())
    parts = marker.design.subject_part(cohort)
    centre, scale = _standards(mixed, marker, parts, adjusters, associations)
    for term, middle, spread in zip(terms, centre, scale, strict=True):
        if spread <= 1e-9 * abs(middle):
            raise CollinearityError(f"The term {term!r} is the same for everyone. Drop it.")
    count = len(associations)
    visits, grams = marker.grams(mixed.groups[0].data, len(cohort))
    subjects = Subjects(parts, (adjusters - centre[count:]) / scale[count:], visits, grams)
    weights = cohort.weights / cohort.weights.mean()
    return (
        Structure(marker, associations, tuple(baselines), clock, centre, scale),
        FollowUp(subjects, cohort.entry_time, cohort.exit_time, cohort.status, weights),
    )


def _standards(
    mixed: MixedFit,
    marker: MarkerForms,
    parts: Array,
    adjusters: Array,
    associations: tuple[str, ...],
) -> tuple[Array, Array]:
    """The mean and standard deviation of each term of the hazard, at the exit times."""
    centre, scale = [], []
    factor = mixed.groups[0].solution.scaled_factor
    for name in associations:
        forms = (marker.time_part(name, mixed.cohort.exit_time) * parts) @ marker.transform
        between = ((forms[:, 1 + marker.n_fixed :] @ factor) ** 2).sum(axis=1).mean()
        centre.append(forms[:, 0].mean())
        scale.append(np.sqrt(forms[:, 0].var() + between))
    return np.r_[centre, adjusters.mean(axis=0)], np.r_[scale, adjusters.std(axis=0)]


def _parameter_names(model: Structure, cohort: Cohort, terms: list[str]) -> list[str]:
    marker = model.marker.model
    labels = [f" ({cause})" if len(cohort.causes) > 1 else "" for cause in cohort.causes]
    random = np.array(marker.random.names)[np.tril_indices(model.marker.n_random)[0]]
    return [
        *(f"the marker's {name}" for name in marker.fixed.names),
        *(f"the variance of {name}" for name in random),
        "the error variance",
        *(term + label for label in labels for term in terms),
        *(
            f"the baseline hazard{label}"
            for label, baseline in zip(labels, model.baselines, strict=True)
            for _ in range(baseline.size)
        ),
    ]
