"""A step curve as a figure needs it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointsurv.numerics import Array


@dataclass(frozen=True, eq=False)
class Drawn:
    """One curve from its `start`, and the follow-up behind it.

    Attributes
    ----------
    table : DataFrame
        The estimate and its two limits, by time; `censored` marks the rows with a censoring.
    entry, exit : ndarray
        Of the curve's subjects, each sorted.
    """

    label: str
    start: float
    table: pd.DataFrame
    censored: Array
    entry: Array
    exit: Array

    def at_risk(self, times: Array) -> Array:
        """The number with entry < t ≤ exit; at the curve's start, the number who enter then."""
        entered = np.searchsorted(self.entry, times)
        entered[times == self.start] = np.searchsorted(self.entry, self.start, "right")
        return entered - np.searchsorted(self.exit, times)
