"""A cohort's mean trajectories and survival, beside those of cohorts simulated from a fit."""

import numpy as np
import pandas as pd

from jointsurv.joint.simulation import Outcomes, Simulator
from jointsurv.numerics import Array
from jointsurv.survival.counts import Timeline, before

CURVE_POINTS = 60


def predictive_table(
    simulator: Simulator, replicates: int, bins: int, level: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Each statistic as observed, with its median and its band over the simulated cohorts."""
    statistics = _Statistics(simulator, bins)
    table = statistics.labels()
    table["observed"] = statistics(simulator.observed)
    simulated = pd.DataFrame(map(statistics, simulator.cohorts(replicates, rng)))
    # A simulated cohort with nobody in a bin has no mean there, and is passed over.
    quantiles = simulated.quantile([0.5, (1 - level) / 2, (1 + level) / 2])
    table[["simulated", "lower", "upper"]] = quantiles.to_numpy().T
    return table[table["n"] > 0].reset_index(drop=True)


class _Statistics:
    """Weighted means and curves by group, at times that the real cohort settles."""

    def __init__(self, simulator: Simulator, bins: int) -> None:
        self.model, self.cohort, self.real = simulator.model, simulator.cohort, simulator.observed
        self.groups, self.n_groups = simulator.groups, simulator.groups.max() + 1
        self.edges = [_bin_edges(time, bins) for _, time, _ in self.real.markers]
        self.times = np.linspace(self.cohort.entry_time.min(), self.model.end, CURVE_POINTS + 1)[1:]

    def __call__(self, outcomes: Outcomes) -> Array:
        means = [self._means(m, *own) for m, own in enumerate(outcomes.markers)]
        line, place = self._timeline(outcomes)
        hazards = [
            line.hazard(self.cohort.weights, outcomes.status == cause + 1)[1]
            for cause in range(len(self.model.causes))
        ]
        curves = [np.cumprod(1 - np.sum(hazards, axis=0), axis=1)]
        if len(hazards) > 1:
            curves = [np.cumsum(before(curves[0], 1) * own, axis=1) for own in hazards]
        return np.concatenate([*means, *(curve[:, place].ravel() for curve in curves)])

    def labels(self) -> pd.DataFrame:
        """What each statistic is, and how many measurements or subjects at risk it rests on."""
        parts = []
        for m, (subject, time, _) in enumerate(self.real.markers):
            times = self._means(m, subject, time, time)
            counts = np.bincount(self._cells(m, subject, time), minlength=len(times))
            parts.append((f"mean of {self.model.markers[m].name}", times, counts))
        line, causes = self._timeline(self.real)[0], self.model.causes
        place = np.searchsorted(line.times, self.times)
        at_risk = np.pad(line.at_risk(), ((0, 0), (0, 1)))[:, place].ravel()
        names = [f"incidence of {cause}" for cause in causes] if len(causes) > 1 else ["survival"]
        parts += [(name, np.tile(self.times, self.n_groups), at_risk) for name in names]
        groups = np.arange(self.n_groups)
        tables = (
            pd.DataFrame(
                {"measure": name, "group": groups.repeat(len(n) // len(groups)), "time": t, "n": n}
            )
            for name, t, n in parts
        )
        return pd.concat(tables, ignore_index=True)

    def _cells(self, marker: int, subject: Array, time: Array) -> Array:
        edges = self.edges[marker]
        return self.groups[subject] * (len(edges) + 1) + np.searchsorted(edges, time)

    def _means(self, marker: int, subject: Array, time: Array, values: Array) -> Array:
        cells, weights = self._cells(marker, subject, time), self.cohort.weights[subject]
        size = self.n_groups * (len(self.edges[marker]) + 1)
        total = np.bincount(cells, weights, size)
        return np.bincount(cells, weights * values, size) / np.where(total > 0, total, np.nan)

    def _timeline(self, outcomes: Outcomes) -> tuple[Timeline, Array]:
        # A midpoint is a poor estimate of an onset, but equally poor in real and simulated cohorts.
        middle = (outcomes.after + outcomes.exit) / 2
        line = Timeline(self.cohort.entry_time, middle, self.groups, self.n_groups)
        return line, np.searchsorted(line.times, self.times, "right") - 1


def _bin_edges(times: Array, bins: int) -> Array:
    """Edges between distinct times that split them about equally; a few times get a bin each."""
    distinct, counts = np.unique(times, return_counts=True)
    between = (distinct[:-1] + distinct[1:]) / 2
    if len(distinct) <= bins:
        return between
    shares = np.cumsum(counts)[:-1] / len(times)
    nearest = np.abs(shares[:, None] - np.arange(1, bins) / bins).argmin(axis=0)
    return between[np.unique(nearest)]
