"""The study runner: designs by estimators by replicates."""

import pickle
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.errors import JointsurvError, OptionError, check_count, checks_keywords
from jointsurv.inference.estimates import Summarised, normal_quantile
from jointsurv.numerics.parallel import parallel_map, replicate_rng, wants_progress
from jointsurv.report.summary import Summary
from jointsurv.simulate import cache as study_cache

TASKS_PER_DESIGN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Study(Summarised):
    """The outcome of `run_study`.

    Attributes
    ----------
    results : DataFrame
        A row for each design, estimator and replicate, with the numbers recorded and `failure`,
        which is the error's text where the fit failed and otherwise missing.
    keys : list of str
        The columns that name the design and the estimator.
    """

    results: pd.DataFrame
    keys: list[str]

    def table(self, level: float = 0.95, *, se: str = "se") -> pd.DataFrame:
        """The performance of each estimator on each design.

        Each `*_mc` column is the Monte Carlo standard error of the column before it. Errors are
        estimate minus truth, replicate by replicate, because a horizon chosen from the data gives
        each replicate its own truth.

        Parameters
        ----------
        level : float
            The level of the Wald intervals whose coverage is counted.
        se : str
            The recorded column to take as the standard error.
        """
        if not {"estimate", "truth"} <= set(self.results.columns):
            raise OptionError("No estimate and truth were recorded; means() covers other numbers.")
        return self._by_cell(partial(_performance, z=normal_quantile(level), se=se))

    def means(self, *columns: str) -> pd.DataFrame:
        """The mean of recorded numbers (by default all), each with its Monte Carlo error."""
        names = columns or self.results.columns.drop([*self.keys, "replicate", "failure"])
        return self._by_cell(
            lambda rows: {k: v for name in names for k, v in _mean(name, rows[name]).items()}
        )

    def _by_cell(self, measure: Callable[[pd.DataFrame], dict[str, float]]) -> pd.DataFrame:
        cells = {}
        for key, rows in self.results.groupby(self.keys, sort=False):
            fitted = rows[rows["failure"].isna()]
            cells[key] = {**measure(fitted), "fits": len(fitted), "failed": len(rows) - len(fitted)}
        index = pd.MultiIndex.from_tuples(cells, names=self.keys)
        return pd.DataFrame(list(cells.values()), index=index)

    def summary(self) -> Summary:
        """`table()` where estimates were recorded, else `means()`."""
        table = self.table() if {"estimate", "truth"} <= set(self.results) else self.means()
        replicates = self.results["replicate"].nunique()
        return Summary("Simulation study", {"replicates": replicates}, {"": table})


def _mean(name: str, values: pd.Series) -> dict[str, float]:
    return {name: values.mean(), f"{name}_mc": values.sem()}


def _root_mean(name: str, squares: pd.Series) -> dict[str, float]:
    """The root of a mean, with a delta-method error that does not assume normal estimates."""
    root = np.sqrt(squares.mean())
    return {name: root, f"{name}_mc": squares.sem() / (2 * root) if root > 0 else root}


def _performance(rows: pd.DataFrame, z: float, se: str) -> dict[str, float]:
    error = rows["estimate"] - rows["truth"]
    reported = rows[se] if se in rows else error * np.nan
    covered = (error.abs() <= z * reported).astype(float).where(reported.notna())
    deviation = (error - error.mean()) ** 2 * len(rows) / max(len(rows) - 1, 1)
    return {
        "truth": rows["truth"].mean(),
        **_mean("mean", rows["estimate"]),
        **_mean("bias", error),
        **_root_mean("empirical_se", deviation),
        **_mean("mean_se", reported),
        **_root_mean("rmse", error**2),
        **_mean("coverage", covered),
    }


@checks_keywords
def run_study(
    designs: Mapping[Hashable, Any],
    estimators: Mapping[str, Callable[[Any], Any]],
    *,
    replicates: int,
    names: Sequence[str] = ("design",),
    seed: int = 0,
    paired: bool = False,
    n_jobs: int = -1,
    cache: bool | str | Path = True,
    progress: bool | None = None,
) -> Study:
    """Apply every estimator to the same simulated samples of every design.

    The work runs on joblib's active back end. Inside ``joblib.parallel_config(backend="dask")``
    it runs on a Dask cluster, and gives the same numbers: a sample depends only on the seed, the
    design's name and the replicate's number.

    Parameters
    ----------
    designs : mapping
        By name, objects with ``sample(rng)``. For a grid, name them with tuples and give `names`.
    estimators : mapping
        By name, functions of one sample. Each returns a fit, which the design's ``score(fit)``
        turns into `estimate`, `se` and `truth`, or a mapping of numbers to record, which may
        also hold such a fit under "fit". One of the package's errors counts as a failed fit; any
        other error stops the study.
    replicates : int
    names : sequence of str
        What each part of a design's name stands for.
    seed : int
    paired : bool
        Give every design the same random numbers, which makes their differences more precise
        and their errors dependent.
    n_jobs : int
        Workers; -1 is all that the back end has.
    cache : bool or path
        Where finished replicates are kept, so that an interrupted study resumes. By default the
        folder in ``JOINTSURV_CACHE``, or ``~/.cache/jointsurv``. A change to the package, a design
        or an estimator starts afresh; a change to a file that an estimator opens does not.
    progress : bool, optional
        Draw a progress bar. By default one is drawn in a terminal or a notebook.
    """
    labels = {name: name if isinstance(name, tuple) else (name,) for name in designs}
    check_count("replicates", replicates, 1)
    if not designs or not estimators:
        raise OptionError("A study needs a design and an estimator.")
    if any(len(label) != len(names) for label in labels.values()):
        raise OptionError(f"Each design's name needs one part for each of names={tuple(names)}.")
    size = -(-replicates // TASKS_PER_DESIGN)
    numbers = range(replicates)
    tasks = [(name, numbers[first : first + size]) for name in designs for first in numbers[::size]]
    folders = {
        name: _folder(cache, name, designs[name], estimators, seed, paired) for name in designs
    }
    files = {
        (name, batch): folder / f"{batch.start}-{batch.stop}.json"
        for name, batch in tasks
        if (folder := folders[name])
    }
    done = {task: study_cache.load(file) for task, file in files.items()}
    pending = [task for task in tasks if done.get(task) is None]
    shown = wants_progress(progress)
    outcomes = parallel_map(
        partial(_run_batch, dict(estimators), seed),
        [(designs[name], () if paired else labels[name], batch) for name, batch in pending],
        n_jobs=n_jobs,
        progress="Study" if shown else None,
    )
    for task, records in zip(pending, outcomes, strict=True):
        done[task] = records
        if task in files:
            study_cache.store(files[task], records)
    rows = [
        {**dict(zip(names, labels[name], strict=True)), **record}
        for name, batch in tasks
        for record in done[name, batch]
    ]
    return Study(pd.DataFrame(rows), [*names, "estimator"])


def _folder(cache: bool | str | Path, *parts: Any) -> Path | None:
    if cache is False:
        return None
    try:
        key = study_cache.fingerprint(*parts)
    except (pickle.PicklingError, TypeError, ValueError, RecursionError) as error:
        raise OptionError(f"This study cannot be cached ({error}). Pass cache=False.") from error
    return (study_cache.default_folder() if cache is True else Path(cache)) / key


def _run_batch(
    estimators: Mapping[str, Callable[[Any], Any]], seed: int, task: tuple[Any, tuple, range]
) -> list[dict[str, Any]]:
    design, label, numbers = task
    stream = zlib.crc32("\0".join(map(str, label)).encode())
    records = []
    for number in numbers:
        sample = design.sample(replicate_rng(seed, stream, number))
        for name, estimator in estimators.items():
            record: dict[str, Any] = {"estimator": name, "replicate": number, "failure": None}
            try:
                outcome = estimator(sample)
                scores = dict(outcome) if isinstance(outcome, Mapping) else {"fit": outcome}
                scores |= design.score(scores.pop("fit")) if "fit" in scores else {}
                record |= {key: float(value) for key, value in scores.items()}
            except JointsurvError as error:
                record["failure"] = f"{type(error).__name__}: {error}"
            records.append(record)
    return records
