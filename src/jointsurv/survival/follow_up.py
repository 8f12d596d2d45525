"""How a cohort's subjects would have been followed, had their events not come.

A simulated subject may outlive the real one, and then needs a later censoring time and more visits.
"""

import numpy as np

from jointsurv.cohort.cohort import Cohort
from jointsurv.numerics import Array
from jointsurv.survival.counts import Timeline

# A further visit imitates one of this many that came nearest in time, or of all that tie.
NEIGHBOURS = 20


def other_exits(
    cohort: Cohort, entry: Array, event: Array, groups: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each subject's end of follow-up had the `event` not come, and the status it would carry.

    Those without the event keep theirs. The rest draw a later one from the reverse Kaplan–Meier
    curve of their group.
    """
    exit, status = cohort.exit_time.copy(), cohort.status.copy()
    for group in np.unique(groups):
        own = np.flatnonzero(groups == group)
        cases = event[own]
        line = Timeline(entry[own], exit[own], np.zeros(len(own), dtype=np.intp), 1)
        hazard = line.hazard(cohort.weights[own], ~cases)[1][0]
        cumulative = np.cumsum(-np.log1p(-np.minimum(hazard, 1 - 1e-12)))
        reached = cumulative[line.hi[cases] - 2] + rng.exponential(size=cases.sum())
        position = np.minimum(np.searchsorted(cumulative, reached), len(cumulative) - 1)
        status_at = np.zeros(len(cumulative), dtype=np.int64)
        status_at[line.hi[~cases] - 1] = status[own[~cases]]
        exit[own[cases]], status[own[cases]] = line.times[position], status_at[position]
    return exit, status


def visits_until(
    cohort: Cohort, exit: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The visits up to a new `exit`: each one's subject, its time, and the cohort's row it is like.

    A subject keeps their own visits. After their real exit they return at the gaps that followed
    others' visits at about the same time, so that a protocol's schedule is kept.
    """
    rows = np.arange(len(cohort.visit_time))
    found = [(cohort.visit_subject, cohort.visit_time, rows)]
    gaps = np.diff(cohort.visit_time)
    followed = np.flatnonzero((np.diff(cohort.visit_subject) == 0) & (gaps > 0))
    followed = followed[np.argsort(cohort.visit_time[followed], kind="stable")]
    starts = cohort.visit_time[followed]
    clock = cohort.entry_time.copy()
    clock[cohort.visit_subject] = cohort.visit_time
    longer = np.flatnonzero(exit > cohort.exit_time)
    while len(longer) and len(followed):
        low, high = (np.searchsorted(starts, clock[longer], side) for side in ("left", "right"))
        reach = np.maximum(NEIGHBOURS - (high - low), 0) // 2 + (high == low)
        like = followed[
            rng.integers(np.maximum(low - reach, 0), np.minimum(high + reach, len(starts)))
        ]
        clock[longer] += gaps[like]
        new = clock[longer] > cohort.exit_time[longer]
        found.append((longer[new], clock[longer[new]], like[new] + 1))
        longer = longer[clock[longer] < exit[longer]]
    subject, time, row = map(np.concatenate, zip(*found, strict=True))
    kept = time <= exit[subject] + cohort.tolerance
    return subject[kept], np.minimum(time, exit[subject])[kept], row[kept]
