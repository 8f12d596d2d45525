"""Checks of a dating method that need no simulated truth."""

import numpy as np
import pandas as pd

from jointsurv.cohort.times import DAYS_PER_YEAR
from jointsurv.dating.rules import KNOWN, REPEATED, Selection, as_given
from jointsurv.errors import DataError, OptionError
from jointsurv.inference.call import Call

DAYS_BEFORE, DAYS_AFTER = 2000, 1000


def masking(selection: Selection, call: Call, share: float, seed: int) -> pd.DataFrame:
    """Refit with some known dates hidden in random windows, and score those people."""
    if not 0 < share < 1:
        raise OptionError(f"share={share!r} must lie between 0 and 1: some dates must stay known.")
    cohort, rng = selection.cohort, np.random.default_rng(seed)
    known = np.flatnonzero(selection.basis == KNOWN)
    hidden = np.zeros(len(cohort), dtype=bool)
    hidden[rng.permutation(known)[: round(share * len(known))]] = True
    truth, day = (selection.earliest + selection.latest) / 2, 1 / DAYS_PER_YEAR / selection.years
    earliest = truth - day * rng.uniform(0, DAYS_BEFORE, len(cohort))
    latest = truth + day * rng.uniform(0, DAYS_AFTER, len(cohort))
    erased = (hidden & np.isfinite(latest))[cohort.visit_subject]
    erased &= cohort.visit_time <= latest[cohort.visit_subject]
    windows = {
        "masked earliest": as_given(cohort, np.where(hidden, earliest, selection.earliest)),
        "masked latest": as_given(cohort, np.where(hidden, latest, selection.latest)),
    }
    counts = {name: cohort.visits[name].mask(erased) for name in selection.used}
    counts |= {f"{name}_limit": cohort.beyond_limit(name) * ~erased for name in counts}
    masked = cohort.with_columns(visits=counts, subjects=windows)
    again = call.on(masked, earliest="masked earliest", latest="masked latest")
    times, scored = again.times, hidden & (again.selection.basis == REPEATED)
    if not scored.any():
        raise DataError("No hidden date has counts at two times after its window.")
    table = {
        "error": (times["estimate"] - truth) * selection.years,
        "width": (times["upper"] - times["lower"]) * selection.years,
        "window": (latest - earliest) * selection.years,
        "covered": (times["lower"] <= truth) & (truth <= times["upper"]),
    }
    return pd.DataFrame(table)[scored]


def split_half(selection: Selection, call: Call, seed: int) -> pd.Series:
    """The delays from refits on two random halves, which share the known dates equally."""
    cohort, rng = selection.cohort, np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(cohort)), selection.basis == KNOWN))
    halves = [call.on(cohort.select(cohort.ids[order[k::2]])) for k in (0, 1)]
    return pd.concat([fit.delays["estimate"] for fit in halves]).reindex(cohort.ids)
