"""The `save` method of the fits that have a stored form, which `jointsurv.storage` defines."""

from functools import singledispatch
from typing import Any

from jointsurv.errors import OptionError
from jointsurv.report.files import FilePath, write_whole


@singledispatch
def file_of(fit: Any) -> bytes:
    """The content of a fit's file."""
    raise OptionError(f"A {type(fit).__name__} cannot be saved.")


class Saveable:
    """A fit that can be kept, and handed on, without its cohort."""

    def save(self, path: FilePath) -> None:
        """Write the model to a file, from which `jointsurv.load` predicts as this fit does.

        The file holds the frozen formulas, the time axis, the estimates with their covariance and
        the summary, and no id or row of the cohort. It is written whole or not at all. A Cox or
        landmark model's baseline, like any step function, holds the event times, and something of
        the subjects behind them can be worked out from it: see the appendix on saved models.
        """
        write_whole(path, file_of(self))
