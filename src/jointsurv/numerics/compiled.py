"""The one way in which a kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that loops vectorise, but infinities and NaN keep their meaning.
REORDERED = {"reassoc", "contract", "nsz", "arcp"}


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with NumPy's arithmetic errors, cached wherever a cache can be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, error_model="numpy", **options)(function)
        except RuntimeError:  # numba found no folder to write to
            return numba.njit(error_model="numpy", **options)(function)

    return decorate
