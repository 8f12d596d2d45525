"""The functions that a formula may call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS, stateful_transform

from jointsurv.numerics import Array
from jointsurv.numerics.splines import SplineBasis, quantile_knots


@dataclass(frozen=True)
class Categories:
    """Values to be coded as categories, as `C(...)` asks."""

    values: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None


def categories(
    values: Any, contrasts: Any = None, *, levels: Sequence[Any] | None = None
) -> Categories:
    """`C(x)`, `C(x, levels=[...])` or `C(x, contr.sum)`: treat `x` as categories."""
    return Categories(values, contrasts() if isinstance(contrasts, type) else contrasts, levels)


def _spline_columns(
    x: Array, df: int | None, knots: Sequence[float] | None, state: dict[str, Any], **shape: Any
) -> Array:
    x = np.asarray(x, dtype=float)
    if "knots" not in state:
        spare = 0 if shape.get("natural") else shape["degree"] - 1
        if knots is not None:
            state["knots"] = np.array([x.min(), *sorted(knots), x.max()])
        elif df is None or df <= spare:
            raise ValueError(f"give knots=, or df= of at least {spare + 1}")
        else:
            state["knots"] = quantile_knots(x, df + 1 - spare)
        if (np.diff(state["knots"]) <= 0).any():
            raise ValueError("the knots must be distinct and lie inside the range of the data")
    # The columns sum to one, so the first is left to the intercept.
    return SplineBasis(state["knots"], **shape)(x)[:, 1:]


@stateful_transform
def b_spline(
    x: Array,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    _state: Any = None,
) -> Array:
    """`bs(x, df)`: B-splines with knots at quantiles, linear beyond the data."""
    return _spline_columns(x, df or degree, knots, _state, degree=degree)


@stateful_transform
def natural_spline(
    x: Array, df: int | None = None, knots: Sequence[float] | None = None, _state: Any = None
) -> Array:
    """`ns(x, df)` or `cr(x, df)`: natural cubic splines with knots at quantiles."""
    return _spline_columns(x, df, knots, _state, natural=True)


FUNCTIONS: dict[str, Any] = {
    **{
        name: TRANSFORMS[name]
        for name in ("np", "log", "log2", "log10", "exp", "I", "center", "scale", "poly", "contr")
    },
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "abs": np.abs,
    "C": categories,
    "bs": b_spline,
    "ns": natural_spline,
    "cr": natural_spline,
}
