"""`marker_panel`: the same analysis for each of many markers, over one horizon."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jointsurv.cohort.cohort import Cohort, require_cohort
from jointsurv.effect.average import average_effect
from jointsurv.effect.panel_results import MarkerPanel
from jointsurv.effect.panel_rows import Analysis, Row
from jointsurv.errors import (
    JointsurvError,
    OptionError,
    UnknownOptionError,
    check_option,
    check_seed,
    choices,
    listing,
    plain,
)
from jointsurv.inference.bootstrap import Bootstrap
from jointsurv.longitudinal.terms import hazard_terms
from jointsurv.numerics.parallel import parallel_map, wants_progress

# Below this many subjects times fits, starting the workers takes longer than the work.
WORTH_WORKERS = 100_000
PASSED_ON = [
    name
    for name in inspect.signature(average_effect).parameters
    if name
    not in ("cohort", "formula", "marker", "association", "of", "variance", "horizon", "seed")
]


def marker_panel(
    cohort: Cohort,
    formula: str = "",
    *,
    markers: Sequence[str] | Mapping[str, str],
    trajectory: str | None = None,
    random: str | None = None,
    family: str | Mapping[str, str] | None = None,
    limits: Any = "auto",
    horizon: float | None = None,
    bootstrap: int = 0,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> MarkerPanel:
    """Set Cox's estimate beside the average effect, for each marker in turn.

    Each marker gets its own `mixed_model`, and then `cox` and `average_effect` on the same
    window. Where the average comes from the likelihood, it also keeps the subjects who were never
    measured. Markers are not adjusted for one another. One that cannot be fitted, or
    whose estimates rest on a few extreme values, is listed in `failures`, and the rest are kept.

    Parameters
    ----------
    cohort : Cohort
    formula : str
        The adjusters of the hazard, as in "age + sex".
    markers : list of str, or mapping from labels to them
        Each is a column, an expression such as "log(bili)", or a mixed model's whole formula.
    trajectory : str, optional
        The fixed effects of a marker that brings none, as in "year + age". By default, time.
    random : str, optional
        As in `mixed_model`.
    family, limits : optional
        As in `mixed_model`, for every marker; or a mapping from some markers' labels to these.
    horizon : float, optional
        By default the latest that every marker supports, leaving aside any marker that would cost
        the others over half their events. A marker that cannot reach the horizon fails.
    bootstrap : int
        Replicates, for bootstrap errors beside the influence errors. Each redoes both stages and
        the weights, by the method that the marker got. One that cannot reach the horizon stops
        where it must.
    seed : int
    n_jobs : int, optional
        Workers, who share out the markers; -1 is one for each core. By default all cores, unless
        the panel would be done before they had started.
    progress : bool, optional
        Draw a progress bar. By default one is drawn in a terminal or a Jupyter session.
    **options
        For `average_effect`, such as `method`, `censoring` or `start`. Cox's model shares `start`,
        `predict_from`, `ties`, `strata`, `cluster`, `cause` and `extremes`.

    Returns
    -------
    MarkerPanel

    Examples
    --------
    >>> js.marker_panel(pbc, "trt + age", markers=["log(bili)", "albumin"], horizon=8)
    ... # doctest: +SKIP
    """
    require_cohort(cohort)
    seed, options = plain(seed), {name: plain(value) for name, value in options.items()}
    check_seed(seed)
    for name in options.keys() - PASSED_ON:
        valid = [*inspect.signature(marker_panel).parameters, *PASSED_ON]
        raise UnknownOptionError(f"There is no option {name}=. {choices(name, valid)}")
    # A fault in what the markers share is the caller's to hear of once, not a row's.
    status = cohort.cause_status(options.get("cause"))
    cohort.require_exact_times("A partial likelihood")
    hazard_terms(formula, (), cohort)
    terms = (trajectory or f"`{cohort.roles.time}`").strip().removeprefix("~")
    models = {}
    for label, text in _labelled(markers).items():
        text = f"`{text}`" if text in cohort.visits.columns and not text.isidentifier() else text
        models[label] = text if "~" in text else f"{text} ~ {terms}"
    settings = Bootstrap(bootstrap, seed=seed, n_jobs=1, progress=False) if bootstrap else None
    laws = _by_model(models, family=plain(family), limits=plain(limits))
    analysis = Analysis(cohort, formula, random, laws, horizon, {**options, "seed": seed}, settings)
    progress = wants_progress(progress)
    failures: dict[str, JointsurvError] = {}

    def for_each(step: Callable[[str], Any], fits: int, title: str) -> dict[str, Any]:
        labels = [label for label in models if label not in failures]
        heavy = len(labels) > 1 and len(cohort) * len(labels) * fits >= WORTH_WORKERS
        outcomes = parallel_map(
            partial(_attempt, step),
            [models[label] for label in labels],
            n_jobs=(-1 if heavy else 1) if n_jobs is None else n_jobs,
            progress=title if progress else None,
        )
        done = dict(zip(labels, outcomes, strict=True))
        failures.update({k: v for k, v in done.items() if isinstance(v, JointsurvError)})
        if len(failures) == len(models):
            label, error = next(iter(failures.items()))
            raise type(error)(f"No marker could be fitted. For {label!r}: {error}")
        return {label: value for label, value in done.items() if label not in failures}

    limit = None
    if horizon is None:
        reaches = for_each(analysis.reach, 1, "Horizons")
        exits = cohort.exit_time[cohort.status == status]
        events = {label: (exits <= reach[0]).sum() for label, reach in reaches.items()}
        ample = [label for label in reaches if 2 * events[label] >= max(events.values())]
        shortest = min(ample, key=lambda label: reaches[label][0])
        analysis = replace(analysis, horizon=reaches[shortest][0])
        limit = f"The horizon is set by {shortest}: the last time before {reaches[shortest][1]}."
    rows: dict[str, Row] = for_each(analysis.row, 1 + bootstrap, "Markers")
    return MarkerPanel(analysis, models, rows, failures, limit)


def _labelled(markers: Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    texts = [markers] if isinstance(markers, str) else markers
    texts = list(texts.values() if isinstance(texts, Mapping) else texts)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise OptionError("markers= takes columns or formulas as text, as in ['log(bili)', 'ast'].")
    if isinstance(markers, Mapping):
        labels = list(map(str, markers))
    else:
        labels = [text.partition("~")[0].strip() for text in texts]
    repeated = [label for label in labels if labels.count(label) > 1]
    if repeated:
        raise OptionError(f"{listing(repeated)} is in markers= twice. Label each, in a dict.")
    return dict(zip(labels, texts, strict=True))


def _by_model(models: Mapping[str, str], **options: Any) -> dict[str, dict[str, Any]]:
    """For each marker's formula, those of the options that apply to it."""
    for name, value in options.items():
        for label in value if isinstance(value, Mapping) else ():
            check_option(f"a key of {name}", label, list(models))
    chosen: dict[str, dict[str, Any]] = {}
    for label, model in models.items():
        own = {
            name: value[label] if isinstance(value, Mapping) else value
            for name, value in options.items()
            if not isinstance(value, Mapping) or label in value
        }
        if repr(chosen.setdefault(model, own)) != repr(own):
            raise OptionError(f"{model!r} is given two families or limits. Make two panels.")
    return chosen


def _attempt(step: Callable[[str], Any], model: str) -> Any:
    try:
        return step(model)
    except JointsurvError as error:
        return error.with_traceback(None)
