"""A real cohort under heavier censoring than it had."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointsurv.cohort.cohort import Cohort
from jointsurv.errors import DataError, listing
from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class CensoredAgain:
    """A design for `run_study` whose samples are one cohort with random censoring added.

    Parameters
    ----------
    cohort : Cohort
    censoring : callable
        ``(subjects, rng)`` to a time for each subject, later than their entry. Follow-up and
        visits stop there, if they had not stopped already.
    """

    cohort: Cohort
    censoring: Callable[[pd.DataFrame, np.random.Generator], Array]

    def sample(self, rng: np.random.Generator | int = 0) -> Cohort:
        """One censored copy, from a generator or a seed."""
        cohort = self.cohort
        cohort.require_follow_up()
        cohort.require_exact_times("Censoring again")
        times = np.ravel(self.censoring(cohort.subjects, np.random.default_rng(rng)))
        if not (times > cohort.entry_time).all():
            early = listing(cohort.ids[~(times > cohort.entry_time)])
            raise DataError(f"The added censoring is not after entry for ids {early}.")
        return censored_at(cohort, times)


def censored_at(cohort: Cohort, times: Array) -> Cohort:
    """The cohort with each subject's follow-up and visits stopped at a time, if not before."""
    roles = cohort.roles
    outcome = {
        str(roles.exit): np.minimum(cohort.exit_time, times),
        str(roles.event): cohort.status * (cohort.exit_time <= times),
    }
    visits = cohort.visits.drop(columns=list(outcome), errors="ignore")
    return Cohort(
        visits if roles.time else None,
        cohort.subjects.assign(**outcome),
        **vars(roles),
        causes={name: code for code, name in enumerate(cohort.causes, start=1)},
        unit=cohort.unit,
        after_exit="drop",
    ).with_weights(cohort.weights)
