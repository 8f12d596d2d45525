"""Estimating a closed-form mixture from one start: EM steps, the maximum, and the covariance."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag, null_space

from jointsurv.inference.estimates import influence_covariance
from jointsurv.latent.membership import logit_information
from jointsurv.latent.mixture import POWER_PENALTY, Evaluation, Parameters, Problem, t_constant
from jointsurv.numerics import Array
from jointsurv.numerics.differences import jacobian
from jointsurv.numerics.solvers import Convergence, minimize

# Bounds on the squared distance to the maximum, in standard errors, so they hold at any size.
TOLERANCE, CHECK_TOLERANCE, ROUGH_TOLERANCE = 1e-6, 1e-3, 5e-3
RESCALE_EVERY, MOST_RESCALINGS = 100, 9
DEGREES = np.array([1, 2, 3, 4, 6, 9, 15, 30.0])  # of freedom, among which the tails are chosen
STEP = 1e-3  # for differences, in standard errors


def mean_step(here: Evaluation) -> Parameters:
    """The class shares updated, and the means by generalised least squares."""
    at = here.at
    step = np.linalg.solve(_mean_information(here), np.append(*here.mean_gradient()))
    logits = at.logits.copy()
    expected = (here.prior * here.problem.weights).sum(axis=1)
    logits[:, 0] += np.log((here.sizes + 1e-8) / expected)
    return replace(
        at,
        logits=logits,
        beta=at.beta + step[: at.beta.size].reshape(at.beta.shape),
        gamma=at.gamma + step[at.beta.size :],
    )


def em_step(here: Evaluation) -> Parameters:
    """`mean_step`, with D and σ² set to the expected squares of the effects and the errors."""
    # F′ times the gradient in F is Σ{E(uu′ | y) - I}, for effects u scaled to unit variance.
    excess = here.pooled(here.map_gradient[:, :-1] @ here.maps[:, :-1].mT)
    moments = np.eye(excess.shape[1]) + excess / (here.pooled(here.sizes)[:, None, None] + 1e-3)
    errors = (here.rss - np.einsum("gaa->", excess)) / here.visits
    return replace(
        mean_step(here),
        root=here.at.root @ _matrix_power(moments, 0.5),
        log_sigma=np.array(here.at.log_sigma + np.log(max(errors, 1e-4)) / 2),
    )


def run_em(
    problem: Problem, at: Parameters, steps: int, memberships: Array | None = None
) -> Parameters:
    """The parameters after some EM steps, which hold any `memberships` fixed."""
    for _ in range(steps):
        at = em_step(Evaluation(problem, at, memberships, with_normal=True))
    return at


def best_tails(here: Evaluation, charge: float) -> tuple[float, Parameters]:
    """The degrees of freedom that suit a fit's residuals, and its parameters rescaled for them.

    They are infinite unless the multivariate t gains more than `charge` over the normal.
    """
    problem, df = here.problem, DEGREES[:, None]
    squares, counts, weights = np.maximum(here.squares(), 1e-12), problem.counts, problem.weights
    normal = np.log(weights @ squares / here.visits)
    log_scale = np.full(df.shape, np.log(np.median(squares / counts)))
    for _ in range(5):
        share = 1 / (1 + df * np.exp(log_scale) / squares)
        slope = ((df + counts) * share - counts) @ weights
        curvature = ((df + counts) * share * (1 - share)) @ weights
        log_scale += np.clip(slope / curvature, -1, 1)[:, None]
    deviance = (df + counts) * np.log1p(squares / df / np.exp(log_scale)) + counts * log_scale
    sizes, which = np.unique(counts, return_inverse=True)
    gains = t_constant(df, sizes) @ np.bincount(which, weights) - deviance @ weights / 2
    gains += here.visits * (1 + normal) / 2
    best = int(gains.argmax())
    chosen, shift = (
        (DEGREES[best], log_scale[best, 0]) if gains[best] > charge else (np.inf, normal)
    )
    if chosen == problem.model.df:
        return float(chosen), here.at
    root, log_sigma = here.at.root * np.exp(shift / 2), np.array(here.at.log_sigma + shift / 2)
    return float(chosen), replace(here.at, root=root, log_sigma=log_sigma)


def approach(problem: Problem, at: Parameters, most: int) -> tuple[Evaluation, Convergence]:
    """At most `most` quasi-Newton steps towards a maximum, enough to compare it with another."""
    return _ascend(problem, at, most, final=False)


def maximise(problem: Problem, at: Parameters) -> tuple[Evaluation, Convergence]:
    """The maximum that `at` leads to, with its curvature checked, so that it is no saddle."""
    fit, record = _ascend(problem, at, RESCALE_EVERY, final=True)
    for _ in range(MOST_RESCALINGS):
        if record.converged:
            break
        fit, later = _ascend(problem, fit.at, RESCALE_EVERY, final=True)
        record = _after(record, later)
    return fit, record


def _ascend(
    problem: Problem, at: Parameters, most: int, *, final: bool
) -> tuple[Evaluation, Convergence]:
    best = first = Evaluation(problem, at, with_normal=True)
    axes, start = _free_axes(best) if final else _standard_axes(best), at.flat()

    def objective(step: Array) -> tuple[float, Array, None]:
        nonlocal best
        here = Evaluation(problem, at.like(start + axes @ step)) if step.any() else first
        gradient = here.gradient().flat() @ axes
        if not np.isfinite(here.objective + gradient.sum()):
            return np.inf, gradient, None
        best = here if here.objective > best.objective else best
        return -here.objective, -gradient, None

    search = partial(minimize, objective, max_iterations=most, longest=np.sqrt(best.visits))
    tolerance = TOLERANCE if final else ROUGH_TOLERANCE
    with np.errstate(all="ignore"):
        point, record = search(np.zeros(axes.shape[1]), tolerance=tolerance, check_curvature=False)
        if final and (record.converged or record.criterion < CHECK_TOLERANCE):
            # Under the same tolerance, the true Hessian would ask for a step and a second check.
            point, checked = search(point, tolerance=CHECK_TOLERANCE)
            objective(point)
            record = _after(record, checked)
    return best, record


def _after(earlier: Convergence, later: Convergence) -> Convergence:
    return replace(
        later,
        iterations=earlier.iterations + later.iterations,
        evaluations=earlier.evaluations + later.evaluations,
    )


def covariance(problem: Problem, at: Parameters) -> tuple[Array, Array, Array]:
    """Axes in the flat parameters, and the covariance of the estimate's coordinates on them.

    It is the inverse of the observed information, which comes last, or with unequal weights the
    sandwich.
    """
    axes = _free_axes(Evaluation(problem, at, with_normal=True))
    size, weighted = axes.shape[1], np.ptp(problem.weights) > 0

    def gradient_and_terms(step: Array) -> Array:
        here = Evaluation(problem, at.like(at.flat() + axes @ step))
        return np.append(here.gradient().flat() @ axes, here.subject_loglik if weighted else [])

    slopes = jacobian(gradient_and_terms, np.zeros(size), STEP)
    # An empty class, or a variance of zero, leaves directions in which nothing changes.
    inverse = np.linalg.pinv(-(slopes[:size] + slopes[:size].T) / 2, 1e-5, hermitian=True)
    if weighted:
        return axes, influence_covariance(slopes[size:] @ inverse, problem.weights), inverse
    return axes, inverse, inverse


def _mean_information(here: Evaluation) -> Array:
    """The information on (β, γ) if the classes were known."""
    model, (k, size) = here.problem.model, here.at.beta.shape
    timed, normal = len(model.mean), here.normal[:, :-1, :-1] / here.variance
    information = np.zeros((k * size + len(here.at.gamma),) * 2)
    within = model.mean.T @ normal[:, :timed, :timed] @ model.mean + model.penalty
    between = (model.mean.T @ normal[:, :timed, timed:]).reshape(k * size, -1)
    for g, matrix in enumerate(within):
        information[g * size : (g + 1) * size, g * size : (g + 1) * size] = matrix
    information[: k * size, k * size :] = between
    information[k * size :, : k * size] = between.T
    information[k * size :, k * size :] = normal[:, timed:, timed:].sum(axis=0)
    return information


def _standard_axes(here: Evaluation) -> Array:
    """Steps of about one standard error in independent directions, a column each."""
    at, problem, model = here.at, here.problem, here.problem.model
    timed, sizes = len(model.mean), here.pooled(here.sizes) + 1
    normal = here.normal[:, :timed, :timed] / here.variance
    precision = here.pooled(here.random_design.mT @ normal @ here.random_design)
    revealed = at.root.mT @ precision @ at.root / sizes[:, None, None]
    # The additions stand in for the curvature that is left where a variance is near zero.
    revealed += np.eye(revealed.shape[1]) / np.sqrt(sizes)[:, None, None]
    precision += np.diag(model.variance_penalty + 0.01)
    # A mean is also known through the random effects that multiply it.
    moved = np.einsum("dap,gar->grdp", model.random_by_mean, at.root)
    of_means, size = _mean_information(here), at.beta.shape[1]
    for g, matrix in enumerate((moved.mT @ normal[:, None] @ moved).sum(axis=1)):
        of_means[g * size : (g + 1) * size, g * size : (g + 1) * size] += matrix
    prior = np.broadcast_to(here.prior, here.posterior.shape)
    of_logits = logit_information(prior, problem.design, problem.weights) + np.eye(at.logits.size)
    return block_diag(
        _matrix_power(of_logits, -0.5),
        _matrix_power(of_means, -0.5),
        *map(np.kron, _matrix_power(precision, -0.5), _matrix_power(2 * revealed, -0.5)),
        _scale_axes(here),
    )


def _scale_axes(here: Evaluation) -> Array:
    """The axes of log σ and the transform, whose log slope acts as a local log σ would."""
    axes = np.eye(1 + here.at.power.size) / np.sqrt(here.visits)
    if here.at.power.size:
        assert here.problem.visits is not None
        weights = here.problem.weights[here.problem.visits.subject]
        mean = here.of_log_slope @ weights / here.visits
        centred = here.of_log_slope - mean[:, None]
        information = 2 * centred * weights @ centred.T + np.diag(POWER_PENALTY + 1)
        axes[1:, 1:] = _matrix_power(information, -0.5)
        axes[0, 1:] = mean @ axes[1:, 1:]
    return axes


def _free_axes(here: Evaluation) -> Array:
    """`_standard_axes` less the moves that change nothing, whose curvature would be noise.

    They are adding to every class's logits, and rotating a root of D.
    """
    at, axes = here.at, _standard_axes(here)
    place, idle = at.like(np.arange(len(axes))), np.zeros((len(axes) - at.count, len(axes)))
    moves = iter(idle)
    for term in place.logits.T:
        next(moves)[term] = 1
    for entries, root in zip(place.root, at.root, strict=True):
        for a, b in zip(*np.triu_indices(len(root), 1), strict=True):
            next(moves)[entries[:, [a, b]]] = root[:, [b, a]] * [1, -1]
    return axes @ null_space(np.linalg.solve(axes, idle.T).T, 1e-8)


def _matrix_power(matrices: Array, exponent: float) -> Array:
    """A power of symmetric matrices, with eigenvalues kept above rounding."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, 1e-14 * values.max(initial=1.0))
    return vectors * values[..., None, :] ** exponent @ vectors.mT
