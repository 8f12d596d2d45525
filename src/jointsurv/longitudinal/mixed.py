"""`mixed_model`: the public call."""

from dataclasses import replace

import numpy as np

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.cohort.design import build_design
from jointsurv.cohort.formulas import Expression, learn, measurements, parse, visit_rows
from jointsurv.cohort.groups import Grouping, group_codes
from jointsurv.errors import (
    ConvergenceError,
    FitError,
    FormulaError,
    check_option,
    checks_keywords,
)
from jointsurv.inference.call import Call
from jointsurv.longitudinal.extremes import name_extremes
from jointsurv.longitudinal.likelihood import NEGLIGIBLE, Solution, fit_mixed
from jointsurv.longitudinal.model import MixedModel
from jointsurv.longitudinal.outliers import extremes_table
from jointsurv.longitudinal.prediction import Measurements, MixedGroup, Specification
from jointsurv.longitudinal.results import MixedFit
from jointsurv.numerics import Array
from jointsurv.numerics.linalg import require_independent


@checks_keywords
def mixed_model(
    cohort: Cohort,
    formula: str,
    *,
    random: str | None = None,
    method: str = "reml",
    by: Grouping | None = None,
) -> MixedFit:
    r"""Fit a linear mixed model to a repeatedly measured marker.

    .. math:: y_{ij} = x_{ij}'\alpha + z_{ij}'b_i + \varepsilon_{ij}, \qquad
              b_i \sim N(0, D), \quad \varepsilon_{ij} \sim N(0, \sigma^2)

    Maximum likelihood maximises :math:`\sum_i w_i \ell_i`. REML subtracts
    :math:`\tfrac12 \log|\sum_i w_i X_i'\Sigma_i^{-1}X_i|` from it, where :math:`\Sigma_i` is the
    covariance of subject i's measurements.

    Parameters
    ----------
    cohort : Cohort
    formula : str
        The response and fixed effects, as in "log(bili) ~ ns(year, 3) + sex". Visits at which
        the response is missing are left out and counted.
    random : str, optional
        The random effects, as in "~ 1". By default an intercept and a slope on time.
    method : {"reml", "ml"}
    by : str, list of str, Series or clustering, optional
        Fit each group of subjects separately.

    Returns
    -------
    MixedFit
        It can be passed as `marker=` to a hazard model. A singular D is a valid estimate, and
        is named in `convergence.boundary` and in the summary, as are any `extremes`.
    """
    require_cohort(cohort)
    check_option("method", method, ("reml", "ml"))
    fixed = parse(formula)
    if fixed.response is None:
        raise FormulaError(f"{formula!r} needs a response, as in 'marker ~ time'.")
    marker = learn(fixed.response, cohort)
    visits, response = measurements(marker, cohort)
    varying = parse(f"`{cohort.roles.time}`" if random is None else random)
    if varying.response or not (varying.terms or varying.intercept):
        raise FormulaError(f"random={random!r} should list effects only, as '~ time' does.")
    if not (fixed.terms or fixed.intercept):
        raise FormulaError(f"{formula!r} has no fixed effect.")
    rows = visit_rows(cohort, visits)
    (fixed_design, x), (random_design, z) = build_design(fixed, rows), build_design(varying, rows)
    model = Specification(marker, fixed_design, random_design)
    data = Measurements(cohort.visit_subject[visits], cohort.visit_time[visits], response, x, z)

    codes, labels = group_codes(
        cohort, by, "by", np.bincount(data.subject, minlength=len(cohort)) > 0
    )
    groups = []
    for code, label in enumerate(labels):
        own = data if by is None else data.take(np.flatnonzero(codes[data.subject] == code))
        if len(own.time) == 0:
            continue
        try:
            group = MixedGroup(
                label, own, _solve(model, own, cohort.weights, method), cohort.weights
            )
            _require_converged(group, model.response, cohort)
        except FitError as error:
            raise error if by is None else type(error)(f"In group {label!r}: {error}") from None
        groups.append(group)
    options = {"formula": formula, "random": random, "method": method, "by": by}
    fitted = MixedModel.of(model, cohort, groups)
    return MixedFit.of(Call(mixed_model, options), fitted, cohort, groups)


def _solve(model: Specification, data: Measurements, weights: Array, method: str) -> Solution:
    first = data.first
    if len(first) < 2 or len(data.time) <= data.fixed.shape[1]:
        raise FitError(
            f"{len(data.time)} measurements on {len(first)} subjects cannot tell the variance "
            "between subjects from that within them."
        )
    for kind, design, matrix in (
        ("fixed", model.fixed, data.fixed),
        ("random", model.random, data.random),
    ):
        require_independent(matrix.T @ matrix, design.names, f"{kind} effect", 1e-14)
    solution = fit_mixed(*data.arrays(weights), restricted=method == "reml")
    boundary = boundary_names(solution.factor, solution.rank, data.random, model.random.names)
    return replace(solution, convergence=replace(solution.convergence, boundary=boundary))


def _require_converged(group: MixedGroup, response: Expression, cohort: Cohort) -> None:
    try:
        group.solution.convergence.require("mixed model")
    except ConvergenceError as error:
        found = extremes_table(response, cohort, [group])
        if found.empty:
            raise
        named = name_extremes(response.text, found)
        raise ConvergenceError(f"{error} {named} Correct them, or make them missing.") from None


def boundary_names(factor: Array, rank: int, random: Array, names: list[str]) -> tuple[str, ...]:
    """The variances and correlations that a factor of this rank puts on their boundary."""
    if rank == len(names):
        return ()
    contribution = np.linalg.norm(factor, axis=1) * np.sqrt(np.mean(random**2, axis=0))
    flat = [name for name, size in zip(names, contribution, strict=True) if size < NEGLIGIBLE]
    rest = [name for name in names if name not in flat]
    correlated = [f"correlation of {', '.join(rest)}"] if rank < len(rest) else []
    return (*(f"variance of {name}" for name in flat), *correlated)
