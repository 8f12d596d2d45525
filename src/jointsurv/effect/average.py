"""`average_effect`: the public call."""

from collections.abc import Sequence

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping
from jointsurv.effect.estimators import METHODS, estimate
from jointsurv.effect.groups import censoring_groups
from jointsurv.effect.results import EffectFit
from jointsurv.errors import check_option, checks_keywords
from jointsurv.inference.bootstrap import Bootstrap
from jointsurv.inference.call import Call
from jointsurv.longitudinal.paths import Markers
from jointsurv.survival.data import data_of_call, settled_options
from jointsurv.survival.guard import naming_extremes
from jointsurv.survival.variance import read_variance


@checks_keywords
def average_effect(
    cohort: Cohort,
    formula: str = "",
    *,
    marker: Markers = None,
    association: str | Sequence[str] = "value",
    of: str | Sequence[str] | None = None,
    start: float | None = None,
    horizon: float | None = None,
    method: str = "spline",
    censoring: Grouping = "tree",
    split_on: str | Sequence[str] | None = None,
    predict_from: str = "history",
    ties: str = "efron",
    strata: Grouping | None = None,
    cluster: Grouping | None = None,
    cause: str | None = None,
    variance: str | Bootstrap = "influence",
    extremes: str = "error",
    knot: float | None = None,
    min_at_risk: int = 20,
    min_uncensored: float = 0.1,
    variance_floor: float = 0.1,
    seed: int = 0,
) -> EffectFit:
    r"""Estimate a log hazard ratio's average over event times, whatever the censoring.

    The target is :math:`\int_s^\tau \beta(t)\,dF(t) \big/ \int_s^\tau dF(t)`, where F is the
    distribution of event times had nobody been censored. With :math:`\beta(t) = B(t)'\theta`,
    each method solves

    .. math:: \sum_{\text{events } i} w_i W_i(X_i)\, A(X_i) \{ u_i(X_i) - \bar u(X_i) \} = 0,

    where W is the censoring weight and :math:`\bar u` the mean of those at risk under weights
    :math:`w W e^{\beta(t)'u}`. It reports the mean of the fitted β(t) over the weighted events.

    Parameters
    ----------
    cohort, formula, marker, association, predict_from, ties, strata, cluster, cause, extremes
        As in `cox`. With several causes F is the cumulative incidence of `cause`, and the
        weights undo true censoring only.
    of : str or list of str, optional
        The terms that get their own β(t) and V(t). By default those that read a marker, or every
        term when there is none. The rest are adjusters, as in `cox`. If the formula gives one of
        these terms functions of time, they are its B(t), and one average is reported for them.
    start, horizon : float, optional
        s and τ. By default the widest window that the guards allow; asking for more is an error
        that names the limit. Fix them to compare studies, since the target depends on them.
    method : {"spline", "ipcw", "reweighted", "scaled"}
        With V(t) the weighted variance of the term among those at risk: "ipcw" has A = B = 1,
        and so averages with weight V(t) dF(t); "reweighted" has A = 1/V; "scaled" has
        A = B = 1/V; "spline" has B linear on either side of a knot, and A = B/V.
    censoring : {"tree", "pooled"}, column or Series
        Who shares a censoring curve: the leaves of a cross-validated tree, everyone, or at most
        100 groups of your own.
    split_on : str or list of str, optional
        What the tree may split on: subject columns, and markers by name, which stand for their
        measurement at entry. By default the markers and the formula's variables.
        "random_effects" adds those predicted from all visits, which reveal how long a subject
        was followed and so can bias the estimate.
    variance : {"influence", "sandwich", "model", "bootstrap"} or Bootstrap
        "influence" differentiates every stage but holds the tree, the knot and the window fixed;
        the bootstrap redoes those too. "sandwich" takes W, V and the paths as known.
    knot : float, optional
        Where the spline bends. By default the weighted median event time.
    min_at_risk : int
        The window holds only times with this many subjects at risk, over all strata.
    min_uncensored : float
        It ends before any group's chance of being under observation falls below this share of
        its peak, which without delayed entry caps W at the reciprocal. Likewise it starts only
        once every group has reached this share of its largest size. A group may run out when its
        last member stands for at most ten survivors, and such groups for a tenth of all.
    variance_floor : float
        V(t) is held above this share of its median over the events. Zero removes the floor.
    seed : int
        For the tree's cross-validation folds, and for `variance="bootstrap"`.

    Returns
    -------
    EffectFit
    """
    given = {name: value for name, value in locals().items() if name != "cohort"}
    check_option("method", method, METHODS)
    options, notes = settled_options(cohort, {**given, "variance": read_variance(variance, seed)})
    data = data_of_call(cohort, options)
    groups = censoring_groups(data, censoring, split_on, seed)
    with naming_extremes(data.markers, extremes):
        solved, window = estimate(data, groups, options)
    return EffectFit.from_solution(solved, window, groups[1], Call(average_effect, options), notes)
