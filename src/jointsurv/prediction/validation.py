"""Cross-validation of predicted risks, by subject."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.cohort.groups import Grouping
from jointsurv.errors import JointsurvError, OptionError, check_count, checks_keywords
from jointsurv.numerics import Array
from jointsurv.numerics.parallel import parallel_map
from jointsurv.prediction.accuracy import Accuracy, by_name, risks_of
from jointsurv.prediction.window import Window
from jointsurv.survival.request import Request


@checks_keywords
def cross_validate(
    cohort: Cohort,
    models: Any,
    *,
    landmark: float,
    horizon: float,
    cause: str | None = None,
    censoring: Grouping | None = None,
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
    models : fit of `cox` or `joint_model`, function, or a mapping of these by name
        A function takes the training cohort and the held-out one, whose visits end at the
        landmark, and returns the latter's risks as a Series by id.
    landmark, horizon, cause, censoring
        As in `accuracy`.
    folds : int
    seed : int
    n_jobs : int, optional
        Workers; -1 is one for each core.

    Returns
    -------
    Accuracy
    """
    window, named = Window(cohort, landmark, horizon, cause, censoring), by_name(models)
    for name, model in named.items():
        if not (hasattr(model, "predict_incidence") or callable(model)):
            raise OptionError(
                f"{name!r} cannot be fitted again: give a fit of cox or joint_model, or a function "
                "of the training and the held-out cohort. accuracy scores fixed risks."
            )
    check_count("folds", folds, 2, len(np.unique(cohort.lineage)))
    fold = pd.Series(_deal(cohort, folds, np.random.default_rng(seed)), cohort.ids, name="fold")
    task = partial(_held_out, cohort, named, window, fold)
    parts = parallel_map(task, np.unique(fold[window.cohort.ids]).tolist(), n_jobs=n_jobs)
    return Accuracy.of(window, pd.concat(list(parts)).reindex(window.cohort.ids), fold)


def _deal(cohort: Cohort, folds: int, rng: np.random.Generator) -> Array:
    """Each subject's fold, from one; copies of one person share it."""
    _, first, person = np.unique(cohort.lineage, return_index=True, return_inverse=True)
    order = np.argsort(np.argsort(cohort.outcome_order())[first])
    rounds = rng.random((-(-len(first) // folds), folds)).argsort(axis=1)
    fold = np.empty(len(first), dtype=np.intp)
    fold[order] = rounds.ravel()[: len(first)] + 1
    return fold[person]


def _held_out(
    cohort: Cohort, models: dict[Any, Any], window: Window, fold: pd.Series, number: int
) -> pd.DataFrame:
    training = cohort.select(fold != number)
    held = window.cohort.select(fold[window.cohort.ids] == number)
    held = Request.of(cohort, held, window.landmark, window.horizon).cohort
    risks = {}
    for name, model in models.items():
        try:
            given = (
                model(training, held)
                if callable(model)
                else model.refit(training, variance="model")
            )
            risks[name] = risks_of(given, window, name, held)
        except JointsurvError as error:
            raise type(error)(f"{name!r}, without fold {number}: {error}") from error
    return pd.DataFrame(risks)
