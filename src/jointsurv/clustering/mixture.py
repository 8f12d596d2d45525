"""Fitting a mixture: many short EM runs, then quasi-Newton steps from the best."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
from scipy.special import entr

from jointsurv.clustering.families import Family
from jointsurv.clustering.likelihood import Evaluation, Parameters, Problem
from jointsurv.clustering.lloyd import indicators
from jointsurv.clustering.partition import Partition
from jointsurv.clustering.starts import Starts
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.numerics import Array
from jointsurv.numerics.parallel import replicate_rng
from jointsurv.numerics.solvers import Convergence

MOST_SCREENED = 1000  # subjects on whom the starts are compared
FINALISTS = 3
# Gradients are measured in standard errors, so these hold at any sample size.
TOLERANCE, ROUGH_TOLERANCE = 1e-3, 0.05
# First standard deviations of level, slope, amplitude, timing and speed; further ones are 0.1.
FIRST_SD = (0.5, 0.3, 0.1, 0.02, 0.05)


class Mixtures:
    """Fits each of `families` with k classes, and keeps the one with the lowest BIC."""

    def __init__(
        self, data: Trajectories, families: Sequence[Family], *, starts: int, seed: int
    ) -> None:
        self.data, self.n_starts, self.seed = data, starts, seed
        self.problems = self.screens = [Problem.of(family, data) for family in families]
        self.sample = data
        if len(data) > MOST_SCREENED:
            chosen = replicate_rng(seed, 0).choice(len(data), MOST_SCREENED, replace=False)
            self.sample = data.take(np.sort(chosen))
            self.screens = [Problem.of(family, self.sample) for family in families]

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.sample)

    def __call__(self, k: int) -> Partition:
        firsts = [np.ones((1, len(self.sample)))]
        if k > 1:
            partitions = islice(self._starts(k, replicate_rng(self.seed, k)), self.n_starts)
            firsts = [indicators(labels, k) for labels in partitions]
        fits = []
        for screen, problem in zip(self.screens, self.problems, strict=True):
            best = _best_start(screen, firsts)
            fits.append(_partition(*maximise(problem, best.at)))
            firsts = [*firsts, best.posterior] if k > 1 else firsts
        return min(fits, key=lambda fit: (not fit.convergence.converged, fit.criteria["bic"]))


def _best_start(problem: Problem, firsts: list[Array]) -> Evaluation:
    runs = [run_em(problem, _from_memberships(problem, first), 3) for first in firsts]
    # Rounding keeps the last bits of two runs that met from deciding between them.
    runs.sort(key=lambda run: -round(run.objective, 6))
    finals = [maximise(problem, run.at, ROUGH_TOLERANCE, 25)[0] for run in runs[:FINALISTS]]
    return max(finals, key=lambda run: round(run.objective, 6))


def _from_memberships(problem: Problem, memberships: Array) -> Parameters:
    family, k = problem.family, len(memberships)
    sd = np.array([*FIRST_SD, *[0.1] * family.fixed.shape[1]][: family.fixed.shape[1]])
    at = Parameters(
        logits=np.zeros(k),
        beta=np.zeros((k, family.mean.shape[1])),
        gamma=np.zeros(len(problem.grams[0]) - len(family.mean) - 1),
        root=np.tile(np.diag(sd), (1 if family.shared else k, 1, 1)),
        log_sigma=np.array(np.log(0.3)),
    )
    # A trace of everyone in every class gives each a sensible mean where it has no visits.
    memberships = memberships + 1e-6
    at = Evaluation(problem, at, memberships, with_normal=True).mean_step()
    for _ in range(2):
        at = Evaluation(problem, at, memberships, with_normal=True).em_step()
    return at


def run_em(problem: Problem, at: Parameters, steps: int) -> Evaluation:
    """The likelihood after some EM steps."""
    for _ in range(steps):
        at = Evaluation(problem, at, with_normal=True).em_step()
    return Evaluation(problem, at)


def maximise(
    problem: Problem, at: Parameters, tolerance: float = TOLERANCE, most: int = 1000
) -> tuple[Evaluation, Convergence]:
    """Climb by L-BFGS, in coordinates that are rescaled by the information every 100 steps."""
    from scipy.optimize import minimize

    iterations = evaluations = 0
    while True:
        scaling = Evaluation(problem, at, with_normal=True).scaling()
        options = {"gtol": tolerance, "ftol": 0, "maxcor": 30, "maxiter": min(100, most)}
        found = minimize(
            partial(_downhill, problem, at, scaling),
            np.zeros(len(scaling)),
            jac=True,
            method="L-BFGS-B",
            options=options,
        )
        at = at.like(at.flat() + scaling @ found.x)
        iterations, evaluations = iterations + max(found.nit, 1), evaluations + found.nfev
        steepest = float(np.abs(found.jac).max())
        if steepest <= tolerance or found.nit <= 1 or iterations >= most:
            break
    converged = steepest <= max(tolerance, ROUGH_TOLERANCE)
    stop = (
        "the iteration limit was reached" if iterations >= most else "no step raises the likelihood"
    )
    message = "the gradient vanished" if converged else stop
    return Evaluation(problem, at), Convergence(
        converged, iterations, evaluations, steepest, message
    )


def _downhill(problem: Problem, at: Parameters, scaling: Array, step: Array) -> tuple[float, Array]:
    with np.errstate(all="ignore"):
        here = Evaluation(problem, at.like(at.flat() + scaling @ step))
        gradient = here.gradient().flat() @ scaling
    if not np.isfinite(here.objective + gradient.sum()):
        return 1e30, np.zeros(len(step))  # a line search steps back from this, but not from NaN
    return -here.objective, -gradient


def _partition(fit: Evaluation, convergence: Convergence) -> Partition:
    at, problem = fit.at, fit.problem
    covariances, effects = at.root.shape[:2]
    free = len(at.logits) + at.beta.size + at.gamma.size
    free += covariances * effects * (effects + 1) // 2
    bic = -2 * fit.loglik + free * np.log(len(problem.counts))
    entropy = float(entr(fit.posterior).sum(axis=0) @ problem.weights)
    criteria = {"loglik": fit.loglik, "parameters": free, "bic": bic, "icl": bic + 2 * entropy}
    if effects and np.linalg.svd(at.root, compute_uv=False).min() < 1e-3 * np.sqrt(fit.variance):
        convergence = replace(convergence, boundary=("covariance of the random effects",))
    dispersion = -2 * fit.loglik / (problem.weights @ problem.counts)
    assign = partial(_posterior, problem.family, at)
    return Partition(fit.posterior, assign, dispersion, convergence, criteria, fit)


def _posterior(family: Family, at: Parameters, data: Trajectories) -> Array:
    return Evaluation(Problem.of(family, data), at).posterior
