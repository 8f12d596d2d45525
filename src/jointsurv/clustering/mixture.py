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
SAME_CLASS = 0.15  # the share of a class's members over which two runs may differ and be one
OUT_OF_REACH = 20  # a lead in BIC that the last steps will not overturn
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
            extremes = data.subject[[data.time.argmin(), data.time.argmax()]]
            self.sample = data.take(np.union1d(chosen, extremes))
            self.screens = [Problem.of(family, self.sample) for family in families]

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.sample)

    def __call__(self, k: int) -> Partition:
        firsts = [np.ones((1, len(self.sample)))]
        if k > 1:
            partitions = islice(self._starts(k, replicate_rng(self.seed, k)), self.n_starts)
            firsts = [indicators(labels, k) for labels in partitions]
        heats = []
        for screen in self.screens:
            heat = _Heat(
                [run_em(screen, _from_memberships(screen, m), 2) for m in firsts], self.n_starts
            )
            heats.append(heat)
            if k > 1:  # The next family starts from the trees, and from this one's best.
                later = [heat.leader, *heat.distinct[1 : self.n_starts // 4]]
                firsts = [*firsts[:2], *(run.posterior for run in later)]
        fits: list[Partition] = []
        to_beat = np.inf
        for problem, heat in sorted(
            zip(self.problems, heats, strict=True), key=lambda pair: _bic(pair[1].leader)
        ):
            if _bic(heat.leader) <= to_beat + OUT_OF_REACH:
                winner = heat.winner()
                fits.append(_partition(*maximise(problem, winner.at)))
                to_beat = _bic(winner) if fits[-1].convergence.converged else to_beat
        return min(fits, key=lambda fit: (not fit.convergence.converged, fit.criteria["bic"]))


class _Heat:
    """One family's short EM runs, of which the best few have climbed a little further."""

    def __init__(self, runs: list[Evaluation], n_starts: int) -> None:
        has_shape = runs[0].problem.family.name == "shape"
        self.distinct = _ranked(runs)
        chosen = self.distinct[: max(2, n_starts // (6 if has_shape else 3))]
        self.climbs = [_climb(run, 20) for run in chosen]
        self.leader = _ranked([run for run, _ in self.climbs])[0]
        # With effects on shape, starts that begin with the same classes may end far apart.
        self.reserves = [run for run in runs if has_shape and run not in chosen]

    def winner(self) -> Evaluation:
        """The best run, once all that might still overtake the leader have finished."""
        climbs = self.climbs
        if not all(record.converged for _, record in climbs):
            climbs = climbs + [_climb(run, 20) for run in self.reserves]
        lead = max(run.objective for run, _ in climbs)
        close = [climb for climb in climbs if 2 * (lead - climb[0].objective) <= OUT_OF_REACH]
        ends = [
            r if record.converged or len(close) == 1 else _climb(r, 100)[0] for r, record in close
        ]
        return _ranked(ends)[0]


def _climb(run: Evaluation, most: int) -> tuple[Evaluation, Convergence]:
    return maximise(run.problem, run.at, ROUGH_TOLERANCE, most)


def _ranked(runs: list[Evaluation]) -> list[Evaluation]:
    """The runs from best to worst, less those that repeat a better run's classes."""
    kept: list[Evaluation] = []
    # Rounding keeps the last bits of two runs that met from deciding between them.
    for run in sorted(runs, key=lambda run: -round(run.objective, 6)):
        if not any(_same_classes(run.posterior, better.posterior) for better in kept):
            kept.append(run)
    return kept


def _same_classes(first: Array, second: Array) -> bool:
    apart = np.abs(first[:, None] - second).sum(axis=2).min(axis=1)
    return bool((apart <= SAME_CLASS * first.sum(axis=1)).all())


def _from_memberships(problem: Problem, memberships: Array) -> Parameters:
    family, k = problem.family, len(memberships)
    sd = np.array([*FIRST_SD, *[0.1] * family.fixed.shape[1]][: family.fixed.shape[1]])
    at = Parameters(
        logits=np.zeros(k),
        beta=np.zeros((k, family.mean.shape[1])),
        gamma=np.zeros(problem.pattern.shape[1] - len(family.mean) - 1),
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


def _free_parameters(at: Parameters) -> int:
    covariances, effects = at.root.shape[:2]
    # The proportions have one fewer than the classes, and σ makes it up.
    return (
        len(at.logits) + at.beta.size + at.gamma.size + covariances * effects * (effects + 1) // 2
    )


def _bic(fit: Evaluation) -> float:
    return -2 * fit.loglik + _free_parameters(fit.at) * np.log(len(fit.problem.counts))


def _partition(fit: Evaluation, convergence: Convergence) -> Partition:
    at, problem, free, bic = fit.at, fit.problem, _free_parameters(fit.at), _bic(fit)
    entropy = float(entr(fit.posterior).sum(axis=0) @ problem.weights)
    criteria = {"loglik": fit.loglik, "parameters": free, "bic": bic, "icl": bic + 2 * entropy}
    if at.root.size and np.linalg.svd(at.root, compute_uv=False).min() < 1e-3 * np.sqrt(
        fit.variance
    ):
        convergence = replace(convergence, boundary=("covariance of the random effects",))
    dispersion = -2 * fit.loglik / (problem.weights @ problem.counts)
    assign = partial(_posterior, problem.family, at)
    return Partition(fit.posterior, assign, dispersion, convergence, criteria, fit)


def _posterior(family: Family, at: Parameters, data: Trajectories) -> Array:
    return Evaluation(Problem.of(family, data), at).posterior
