"""Drawing event times from a hazard."""

import numpy as np

from jointsurv.numerics import Array

# Callers work in blocks of subjects, so that no table of hazards has more cells than this.
BLOCK_CELLS = 1_000_000


def blocks(n_subjects: int, n_times: int) -> list[slice]:
    """Slices of subjects whose hazards on `n_times` times fit comfortably in memory."""
    size = max(1, BLOCK_CELLS // n_times)
    return [slice(first, first + size) for first in range(0, n_subjects, size)]


def sample_event_times(
    edges: Array, increments: Array, rng: np.random.Generator, entry: Array | None = None
) -> Array:
    """Solve Λ(T) - Λ(entry) = a unit exponential draw, for hazards constant between edges.

    Parameters
    ----------
    edges : ndarray
        Increasing times.
    increments : ndarray
        The cumulative hazard gained between consecutive edges, a row for each subject.
    rng : Generator
    entry : ndarray, optional
        The time to which each subject is known to survive.

    Returns
    -------
    ndarray
        The event times, infinite for those who outlive the last edge.
    """
    if entry is not None:
        exposed = np.clip((edges[1:] - entry[:, None]) / np.diff(edges), 0, 1)
        increments = increments * exposed
    cumulative = np.cumsum(increments, axis=1)
    threshold = rng.exponential(size=len(increments))
    interval = (cumulative < threshold[:, None]).sum(axis=1)
    fails = np.flatnonzero(interval < increments.shape[1])
    interval = interval[fails]
    begin = edges[interval] if entry is None else np.maximum(edges[interval], entry[fails])
    unspent = (cumulative[fails, interval] - threshold[fails]) / increments[fails, interval]
    times = np.full(len(increments), np.inf)
    times[fails] = edges[interval + 1] - unspent * (edges[interval + 1] - begin)
    return times
