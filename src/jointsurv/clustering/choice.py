"""Choosing the number of clusters."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from jointsurv.clustering.families import Family, spline_family
from jointsurv.clustering.likelihood import Evaluation, Problem
from jointsurv.clustering.mixture import ROUGH_TOLERANCE, Mixtures, maximise, run_em
from jointsurv.clustering.partition import Clusterer, Partition
from jointsurv.clustering.trajectories import Trajectories
from jointsurv.numerics.parallel import replicate_rng

REFERENCES = 10
MOST_IN_PAIR = 5000
# What two equal normal classes gain at 2.7 standard deviations apart. A continuum that is merely
# flatter than the normal gains nearly as much, and a large cohort would otherwise split it.
DISTINCT = 0.04


def distinctness(fit: Evaluation, data: Trajectories) -> float:
    """The least, over pairs of classes, of the log-likelihood that two gain over a continuum.

    A pair's subjects are fitted twice: as two classes, and as one class with a further random
    effect on a curve that starts as the difference of the two means. If the second fits as well,
    the subjects fill the space between the means, and the classes differ only in degree. The
    gain is divided by twice the size of the smaller class. The nearest pairs come first, and one
    that is not distinct ends the search.
    """
    curves = fit.problem.family.curves(fit.at.beta, np.quantile(data.time, np.linspace(0, 1, 21)))
    pairs = combinations(range(len(fit.sizes)), 2)
    least = np.inf
    for pair in sorted(pairs, key=lambda pair: np.linalg.norm(np.diff(curves[:, pair]))):
        least = min(least, _gain(fit, data, list(pair)))
        if least <= DISTINCT:
            break
    return least


def _gain(fit: Evaluation, data: Trajectories, pair: list[int]) -> float:
    shares = fit.posterior[pair].sum(axis=0)
    members = np.flatnonzero(shares >= 1e-3 * shares.max())
    every = -(-len(members) // MOST_IN_PAIR)
    members = members[::every]
    family, at = fit.problem.family, fit.at
    problem = Problem.of(family, data.take(members))
    problem = replace(problem, weights=every * (data.weights * shares)[members])
    root = at.root if family.shared else at.root[pair]
    two = replace(at, logits=at.logits[pair], beta=at.beta[pair], root=root)
    apart = maximise(problem, run_em(problem, two, 2).at, ROUGH_TOLERANCE, 100)[0]

    two, proportions = apart.at, apart.at.proportions
    root = np.pad(two.root[:1], [(0, 0), (0, 1), (0, 1)])
    root[0, -1, -1] = np.sqrt(proportions.prod())
    beta = np.append(proportions @ two.beta, two.beta[0] - two.beta[1])[None]
    one = replace(two, logits=np.zeros(1), beta=beta, root=root)
    problem = replace(problem, family=_continuum(family))
    together = maximise(problem, one, ROUGH_TOLERANCE, 100)[0]
    return (apart.loglik - together.loglik) / (2 * max(apart.sizes.min(), 1))


def _continuum(family: Family) -> Family:
    """The family with one more random effect, on a curve whose coefficients follow the mean's."""
    size = family.mean.shape[1]
    moving = np.pad(family.moving, [(0, 0), (0, 1), (0, size)])
    moving[:, -1, size:] = family.mean
    return replace(
        family,
        mean=np.pad(family.mean, [(0, 0), (0, size)]),
        fixed=np.pad(family.fixed, [(0, 0), (0, 1)]),
        moving=moving,
        # Only the product of the curve and its effect matters; a light cost on each fixes both.
        penalty=block_diag(family.penalty, family.penalty + np.eye(size) / 10),
        restraint=np.append(family.restraint, 1),
    )


def by_distinct_classes(
    partitions: Mapping[int, Partition], data: Trajectories
) -> tuple[int, pd.Series]:
    """The k with the lowest BIC whose classes are all distinct, and each k's that was examined."""
    examined: dict[int, float] = {}
    for k in sorted(partitions, key=lambda k: partitions[k].criteria["bic"]):
        fit = partitions[k].mixture
        if k == 1 or fit is None:
            return k, pd.Series(examined, dtype=float)
        examined[k] = distinctness(fit, data)
        if examined[k] > DISTINCT:
            return k, pd.Series(examined, dtype=float)
    return min(partitions), pd.Series(examined, dtype=float)


def gap_statistics(
    partitions: Mapping[int, Partition],
    prepare: Callable[[Trajectories], Clusterer],
    data: Trajectories,
    seed: int,
) -> pd.DataFrame:
    """How much tighter the clusters are than those found in data that have none.

    The reference data come from a one-class spline model, at the same visits.
    """
    families = [spline_family(data.time, shape=shape) for shape in (False, True)]
    null = Mixtures(data, families, starts=1, seed=seed)(1).mixture
    assert null is not None
    at, basis = null.at, null.problem.family.basis(data.time)
    mean = basis @ null.problem.family.mean @ at.beta[0] + data.covariates @ at.gamma
    loadings = basis @ null.design[0] @ at.root[0]
    dispersions = []
    for number in range(REFERENCES):
        rng = replicate_rng(seed, 0, number)
        effects = rng.standard_normal((len(data), loadings.shape[1]))[data.subject]
        value = rng.normal(mean + (loadings * effects).sum(axis=1), np.sqrt(null.variance))
        clusterer = prepare(replace(data, value=value))
        dispersions.append({k: clusterer(k).dispersion for k in partitions})
    reference = pd.DataFrame(dispersions)
    gap = reference.mean() - pd.Series({k: found.dispersion for k, found in partitions.items()})
    error = reference.std(ddof=0) * np.sqrt(1 + 1 / REFERENCES)
    return pd.DataFrame({"gap": gap, "gap_se": error})


def by_gap(table: pd.DataFrame) -> int:
    """The smallest k whose gap is within one standard error of the next k's."""
    beaten = table["gap"] < (table["gap"] - table["gap_se"]).shift(-1)
    return int(table.index[~beaten][0])
