"""The questions that surveillance asks of the dates: after what, and in which year."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.cohort.times import YEAR_SPAN
from jointsurv.dating.delay_law import Cells
from jointsurv.dating.rules import KNOWN, Selection
from jointsurv.errors import DataError
from jointsurv.inference.estimates import normal_quantile
from jointsurv.numerics import Array


class YearlyInfections(pd.DataFrame):
    """Infections by year in people later diagnosed: `estimate`, `se`, `lower` and `upper`."""

    def plot(self, *, ax: Any = None) -> Any:
        """Draw each year's number with its interval, and return the axes."""
        from jointsurv.dating.plots import infections_by_year

        return infections_by_year(self, ax)


def probability_after(selection: Selection, law: Cells | None, times: Array) -> Array:
    """The probability of infection after rows of `times`, which have a column for each subject.

    A known date is uniform in its window, and so is every date without a `law`.
    """
    width = np.maximum(selection.latest - selection.earliest, 1e-12)
    probability = (selection.latest - times) / width
    if law is not None:
        delay, position = (selection.first_count - times) * selection.years, law.people.position
        from_law = selection.spread(law.cdf(delay[:, position]).T).T
        from_law = np.where(abs(probability - 0.5) < 0.5, from_law, probability + 0 * from_law)
        probability = np.where(selection.basis == KNOWN, probability, from_law)
    return np.clip(probability, 0, 1)


def by_year(
    selection: Selection, law: Cells | None, variance: Callable[..., Any], level: float
) -> YearlyInfections:
    """The yearly totals. `variance` gives what the parameters add to a statistic of the law."""
    cohort, weights = selection.cohort, selection.cohort.weights
    is_dated = np.isfinite(probability_after(selection, law, selection.latest[None])[0])
    if not is_dated.any():
        raise DataError("Nobody has a date of infection; `unused` says why.")
    ends = pd.concat([end[is_dated] for end in selection.window])
    ends = np.floor(ends * selection.years) if cohort.origin is None else ends.dt.year
    starts = years = np.arange(int(ends.min()), int(ends.max()) + 2)[:, None]
    if cohort.origin is not None:
        starts = ((years - 1970).astype("datetime64[Y]") - cohort.origin) / YEAR_SPAN

    def shares(law: Cells | None) -> Array:
        # An infection on the first instant of a year belongs to that year.
        after = probability_after(selection, law, (starts - 1e-10) / selection.years)
        return np.nan_to_num(after[:-1] - after[1:]).round(14)

    share = shares(law)
    estimate = share @ weights
    se = np.sqrt((share * (1 - share)) @ weights**2 + variance(lambda law: shares(law) @ weights))
    # The interval is normal on the scale of the root, which keeps it above zero.
    root, margin = np.sqrt(estimate), normal_quantile(level) * se
    margin = np.divide(margin, 2 * root, out=0 * root, where=root > 0)
    lower, upper = np.maximum(root - margin, 0) ** 2, (root + margin) ** 2
    table = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
    return YearlyInfections(table, pd.Index(years[:-1, 0], name="year"))
