"""`cluster` and `trajectory_distances`: the public calls."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.clustering import choice, methods
from jointsurv.clustering.mixture import MOST_SCREENED
from jointsurv.clustering.mixture_results import MixtureClustering
from jointsurv.clustering.partition import Clusterer, Partition
from jointsurv.clustering.results import Clustering, Evidence
from jointsurv.clustering.trajectories import Reader, Trajectories
from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.errors import (
    DataError,
    OptionError,
    check_count,
    check_option,
    check_seed,
    checks_keywords,
    plain,
)
from jointsurv.inference.call import Call

DEFAULT_MOST_CLUSTERS = 6
MOST_CLUSTERS = MOST_SCREENED // 20


def cluster(
    cohort: Cohort,
    marker: str,
    *,
    k: int | Iterable[int] | None = None,
    method: str = "spline_mixture",
    criterion: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Clustering:
    r"""Group subjects by the trajectory of a marker, whatever their visits and follow-up.

    The default is a mixture of mixed models with a smooth mean :math:`\mu_g` for each class:

    .. math:: h(y_i) \sim \sum_g \pi_{ig} N\{\mu_g(t_i),\; Z_{ig} D Z_{ig}' + \sigma^2 I\}.

    :math:`Z_{ig}` holds 1 and :math:`t`, and also :math:`\mu_g`, :math:`\mu_g'` and
    :math:`t\mu_g'` if that lowers the BIC. The transform :math:`h` is an estimated power if
    that lowers it too, and otherwise none. Labels do not depend on units, ids or row order.

    Parameters
    ----------
    cohort : Cohort
    marker : str
        A visit column or a function of visit columns, such as "log(bili)". Visits at which it
        is missing are left out and counted.
    k : int or range, optional
        The number of clusters, up to 50, or the numbers to choose among. By default 1 to 6.
    method : str
        A mixture: "spline_mixture"; "growth_mixture", with polynomial means; or "gbtm", with
        polynomial means and no random effects. A k-means method: "two_step", on a mixed model's
        predicted intercepts and slopes; "spline_kmeans", with smooth curves for centres; or "kml",
        on values interpolated to a grid. Or hierarchical clustering on the "partial_mapping",
        "dtw" or "frechet" distance of `trajectory_distances`, which takes at most 10,000 subjects
        and 200,000 visits, and no sampling weights.
    criterion : {"distinct", "bic", "icl", "gap"}, optional
        How k is chosen. The spline and growth mixtures use "distinct": the lowest BIC among fits
        in which no two classes are parts of one continuum, normal or skewed. "gbtm", whose classes
        are meant to stand for degrees, uses "bic". The other methods have only "gap".
    seed : int
        Fixes the starts of k-means, the gap statistic's reference data, and a mixture's starts
        beyond the default number. A mixture's default starts depend on the data alone.

    Other Parameters
    ----------------
    covariates : str
        Mixtures: terms whose effect on the marker is the same in every class, as "age + sex".
    membership : str
        Mixtures: terms, constant for each subject, of a multinomial logit for the class
        probabilities :math:`\pi_{ig}`. The result's `odds_ratios` reports them.
    transform : {"auto", None, "power"}
        Mixtures: "power" estimates :math:`h(y) = |y - c|^\lambda` with the classes, and the
        likelihood has its Jacobian. "auto" does so for the spline mixture, where it lowers the
        BIC. It leaves alone a marker with ten or fewer distinct values, and the polynomial
        mixtures, whose coefficients are then in the marker's units.
    covariance : {"shared", "class"}
        Spline and growth mixtures: one :math:`D` for all classes, or one each.
    variant : {"best", "plain", "shape"}
        Spline mixture: without or with the three random effects on shape, or whichever is better.
    degree : int
        Of the polynomial in time: 1 for "growth_mixture" and "two_step", 2 for "gbtm".
    random_degree : int
        Growth mixture: 1 for a random intercept and slope, 0 for an intercept alone, and so on.
    starts : int
        8 for the spline mixture, 18 for the other mixtures and 10 for k-means. Mixtures compare
        them on at most 1,000 subjects. The summary says how many reached the classes found.
    impute : {"copy_mean", "last_value"}
        "kml": after drop-out, move with the mean of those still seen, or stay level.
    linkage : {"ward", "complete", "average", "single"}
        Hierarchical methods.
    smooth : bool
        Hierarchical methods: as in `trajectory_distances`.
    stretches, printed
        "partial_mapping": as in `trajectory_distances`.

    Returns
    -------
    Clustering
        For a mixture, a `MixtureClustering`. It can be passed as `by=` or `strata=`.

    Examples
    --------
    >>> js.cluster(pbc, "log(bili)", k=range(1, 6)).plot()  # doctest: +SKIP
    """
    require_cohort(cohort)
    seed = check_seed(seed)
    k, options = plain(k), {name: plain(value) for name, value in options.items()}
    method, marker, criterion = plain(method), plain(marker), plain(criterion)
    given = {"marker": marker, "method": method, "criterion": criterion, "seed": seed, **options}
    options = methods.settle_options(method, options)
    criteria = ("distinct", "bic", "icl", "gap") if method in methods.MIXTURES else ("gap",)
    if criterion is None:
        criterion = "bic" if method == "gbtm" else criteria[0]
    check_option("criterion", criterion, criteria)
    reader = Reader.of(cohort, marker, options.get("covariates", ""), options.get("membership", ""))
    data = reader(cohort)
    candidates = _candidates(k, len(data))

    prepare = partial(methods.prepare, method, options, reader, seed)
    clusterer = prepare(data)
    partitions = {count: clusterer(count) for count in candidates}
    chosen, table = _choose(partitions, criterion, prepare, data, seed)
    partitions[chosen].convergence.require(f"{method} fit with k={chosen}")
    kind = MixtureClustering if method in methods.MIXTURES else Clustering
    evidence = Evidence(table, criterion, options.get("starts", 1))
    call = Call(cluster, {**given, "k": chosen})
    return kind.of(cohort, call, reader, data, partitions[chosen], evidence)


def _candidates(k: Any, subjects: int) -> list[int]:
    if subjects < 2:
        raise DataError("Only one subject has the marker, and a clustering needs two.")
    if k is None:
        return list(range(1, min(DEFAULT_MOST_CLUSTERS, subjects // 2) + 1))
    wanted = set()
    for count in k if isinstance(k, Iterable) and not isinstance(k, str) else [k]:
        check_count("k", count, 1)
        if count > subjects:
            raise OptionError(f"k={count} is above the {subjects:,} subjects who have the marker.")
        check_count("k", count, 1, MOST_CLUSTERS)
        wanted.add(int(count))
    if not wanted:
        raise OptionError(f"k={k!r} holds no number of clusters.")
    return sorted(wanted)


def _choose(
    partitions: dict[int, Partition],
    criterion: str,
    prepare: Callable[[Trajectories], Clusterer],
    data: Trajectories,
    seed: int,
) -> tuple[int, pd.DataFrame]:
    """The chosen k, and a table of the evidence on each."""
    rows = [
        {
            **(found.criteria or {"log_within": found.dispersion}),
            "smallest": found.counts.min(),
            "converged": found.convergence.converged,
        }
        for found in partitions.values()
    ]
    table = pd.DataFrame(rows, pd.Index(list(partitions), name="k"))
    sound = table.index[table["converged"] & (table["smallest"] > 0)]
    eligible = {k: partitions[k] for k in (sound if len(sound) else table.index[:1])}
    if len(partitions) == 1:
        return int(table.index[0]), table
    if criterion == "gap":
        table = table.join(choice.gap_statistics(eligible, prepare, data, seed))
        return choice.by_gap(table.loc[list(eligible)]), table
    if criterion == "distinct":
        chosen, distinctness = choice.by_distinct_classes(eligible, data)
        return int(chosen), table.assign(distinctness=distinctness)
    return int(table.loc[list(eligible), criterion].idxmin()), table


@checks_keywords
def trajectory_distances(
    cohort: Cohort,
    marker: str,
    *,
    method: str = "partial_mapping",
    stretches: int | None = None,
    printed: bool = False,
    smooth: bool = False,
) -> pd.DataFrame:
    r"""The distance between every two subjects' trajectories, computed on all cores.

    A trajectory is the polygon through a subject's visits, with time and marker each divided by
    its standard deviation. Measurements at one time are averaged. Partial mapping (Chu, 2024,
    Algorithm 2) lays the shorter polygon, of length :math:`L`, along the first
    :math:`\kappa L` of the longer, and takes the least mean gap between matched points:

    .. math:: \min_\kappa \sum_j \frac{d_j(\kappa) + d_{j+1}(\kappa)}{2}\,\frac{s_{j+1} - s_j}{L}.

    Parameters
    ----------
    cohort : Cohort
        At most 10,000 measured subjects and 200,000 visits.
    marker : str
    method : {"partial_mapping", "dtw", "frechet"}
        The last two match whole polygons vertex to vertex, and take the least sum of gaps and
        the least greatest gap.
    stretches : int, optional
        The steps in which κ goes from one to the ratio of the lengths: 20, or 10 if `printed`.
    printed : bool
        Follow the algorithm as printed: the data's own units, and no κ = 1.
    smooth : bool
        First replace each subject's measurements by their own penalised spline. The penalty is
        on the curvature of their departure from the cohort's curve, with a weight chosen by REML.

    Returns
    -------
    DataFrame
        By id and id. It is NaN for a subject never measured, and under partial mapping for one
        measured at a single time.
    """
    from scipy.spatial.distance import squareform

    require_cohort(cohort)
    check_option("method", method, methods.DISTANCES)
    given = {"stretches": stretches, "printed": printed, "smooth": smooth}
    options = methods.settle_options(
        method,
        {name: value for name, value in given.items() if value is not None and value is not False},
    )
    reader = Reader.of(cohort, marker)
    data = reader(cohort)
    distance = methods.distance_of(method, options, reader, data)
    in_order = np.argsort(data.position)
    data = data.take(in_order[distance.defined_for(data)[in_order]])
    ids = cohort.ids[data.position]
    matrix = pd.DataFrame(squareform(distance(distance.polygons(data))), ids, ids, copy=False)
    return (
        matrix if len(ids) == len(cohort) else matrix.reindex(index=cohort.ids, columns=cohort.ids)
    )
