"""Cross-validation of predicted risks, by subject."""

from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping
from jointsurv.errors import JointsurvError, OptionError, check_count, check_option, checks_keywords
from jointsurv.numerics import Array
from jointsurv.numerics.parallel import parallel_map
from jointsurv.prediction.accuracy import MISSING, Accuracy, by_name, risks_of
from jointsurv.prediction.window import Window, windows_of


@checks_keywords
def cross_validate(
    cohort: Cohort,
    models: Any,
    *,
    landmark: Any,
    horizon: Any = None,
    window: Any = None,
    cause: str | None = None,
    censoring: Grouping | None = None,
    missing: str = "error",
    folds: int = 5,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Accuracy:
    """Score each subject's risk as predicted by models that never saw them.

    The subjects are dealt into folds that are alike in their outcomes. Each model is fitted again
    without one fold, its mixed models included, and forecasts that fold from the visits up to the
    landmark. The risks of all folds are then scored together, as by `accuracy`.

    Parameters
    ----------
    cohort : Cohort
    models : fit that forecasts, function, or a mapping of these by name
        A function takes the training cohort and the held-out one, whose visits end at the
        landmark, and returns the latter's risks as a Series by id. If it also requires `landmark`
        or `horizon`, it is given those by name.
    landmark, horizon, window, cause, censoring, missing
        As in `accuracy`. Several landmarks share the folds, and one fit for each fold.
    folds : int
    seed : int
    n_jobs : int, optional
        Workers; -1 is one for each core.

    Returns
    -------
    Accuracy
    """
    check_option("missing", missing, MISSING)
    windows = windows_of(cohort, landmark, horizon, window, cause, censoring)
    named = by_name(models)
    for name, model in named.items():
        if not (hasattr(model, "predict_incidence") or callable(model)):
            raise OptionError(
                f"{name!r} cannot be fitted again: give a fit of cox, landmark_model or "
                "joint_model, or a function of the training and the held-out cohort. accuracy "
                "scores fixed risks."
            )
    check_count("folds", folds, 2, len(np.unique(cohort.lineage)))
    fold = pd.Series(_deal(cohort, folds, np.random.default_rng(seed)), cohort.ids, name="fold")
    needed = np.unique(np.concatenate([fold.loc[each.cohort.ids] for each in windows]))
    task = partial(_held_out, cohort, named, windows, missing, fold)
    parts = list(parallel_map(task, needed.tolist(), n_jobs=n_jobs))
    risks = [
        pd.concat([part[place] for part in parts if place in part]).reindex(each.cohort.ids)
        for place, each in enumerate(windows)
    ]
    return Accuracy.of(windows, risks, several=pd.api.types.is_list_like(landmark), folds=fold)


def _deal(cohort: Cohort, folds: int, rng: np.random.Generator) -> Array:
    """Each subject's fold, from one; copies of one person share it."""
    _, first, person = np.unique(cohort.lineage, return_index=True, return_inverse=True)
    order = np.argsort(np.argsort(cohort.outcome_order())[first])
    rounds = rng.random((-(-len(first) // folds), folds)).argsort(axis=1)
    fold = np.empty(len(first), dtype=np.intp)
    fold[order] = rounds.ravel()[: len(first)] + 1
    return fold[person]


def _held_out(
    cohort: Cohort,
    models: dict[Any, Any],
    windows: list[Window],
    missing: str,
    fold: pd.Series,
    number: int,
) -> dict[int, pd.DataFrame]:
    """One fold's risks, by the place of each window in which it has someone at risk."""
    training, ids = cohort.select(fold != number), fold.index[fold == number]
    held = {
        place: window.cohort.select(own).seen_by(window.landmark)
        for place, window in enumerate(windows)
        if len(own := window.cohort.ids.intersection(ids))
    }
    risks: dict[int, dict[Any, pd.Series]] = {place: {} for place in held}
    for name, model in models.items():
        try:
            fit = None if callable(model) else _refitted(model, training)
            for place, own in held.items():
                given = _called(model, training, own, windows[place]) if fit is None else fit
                risks[place][name] = risks_of(given, windows[place], name, missing, own)
        except JointsurvError as error:
            raise type(error)(f"{name!r}, without fold {number}: {error}") from error
    return {place: pd.DataFrame(columns) for place, columns in risks.items()}


def _called(function: Any, training: Cohort, held: Cohort, window: Window) -> Any:
    parameters = list(signature(function).parameters.values())[2:]
    # A parameter that already has a value, as from functools.partial, keeps it.
    wanted = {each.name for each in parameters if each.default is each.empty}
    times = {name: getattr(window, name) for name in wanted & {"landmark", "horizon"}}
    return function(training, held, **times)


def _refitted(fit: Any, training: Cohort) -> Any:
    # No standard error is read, and the fit to everyone has already passed the check of extremes.
    quick = {"variance": "model", "extremes": "keep"}
    return fit.refit(training, **{k: v for k, v in quick.items() if k in fit.call.options})
