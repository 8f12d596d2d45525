"""Numerical routines that know nothing of cohorts or models."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
