"""The functions that a formula may call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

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
            state["knots"] = np.array([x.min(), *np.sort(np.ravel(knots)), x.max()])
        elif df is None or df <= spare:
            raise ValueError(f"give knots=, or df= of at least {spare + 1}")
        else:
            state["knots"] = quantile_knots(x, df + 1 - spare)
        if not (np.diff(state["knots"]) > 0).all():
            raise ValueError(
                "the knots must be distinct and lie inside the range of the data, "
                f"{x.min():g} to {x.max():g}"
            )
    # The columns sum to one, so the first is left to the intercept.
    return SplineBasis(state["knots"], **shape)(x)[:, 1:]


def b_spline(
    x: Array,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    _state: Any = None,
) -> Array:
    """`bs(x, df)`: B-splines with knots at quantiles, linear beyond the data."""
    return _spline_columns(x, df or degree, knots, _state, degree=degree)


def natural_spline(
    x: Array, df: int | None = None, knots: Sequence[float] | None = None, _state: Any = None
) -> Array:
    """`ns(x, df)` or `cr(x, df)`: natural cubic splines with knots at quantiles."""
    return _spline_columns(x, df, knots, _state, natural=True)


def as_number(value: Any) -> Any:
    """A condition as 0 or 1, so that conditions add as in R; anything else as it is."""
    is_condition = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "b"
    return value.astype(float) if is_condition else value


def as_quantity(value: Any) -> Any:
    """`as_number`, but never text, which a product would repeat without limit."""
    if isinstance(value, list | tuple):
        return [as_quantity(each) for each in value]
    is_text = isinstance(value, str) or isinstance(value, np.ndarray) and value.dtype.kind in "OSUT"
    return np.asarray(value, dtype=float) if is_text else as_number(value)


def log(x: Any, base: Any = None) -> Any:
    """`log(x)` or `log(x, 2)`: the natural logarithm, or that to a base."""
    return np.log(as_number(x)) if base is None else np.log(as_number(x)) / np.log(base)


def method(values: Any, name: str, *args: Any, **options: Any) -> Any:
    """A column's method, with pandas's meaning: `x.std()` divides by n − 1."""
    if np.ndim(values) != 1:
        return getattr(np.asarray(values), name)(*args, **options)
    result = getattr(pd.Series(values), name)(*args, **options)
    if not isinstance(result, pd.Series):
        return result
    return result.array if result.dtype == "category" else result.to_numpy()


def _numpy(names: str) -> set[str]:
    return {f"np.{name}" for name in names.split()}


CONTRASTS = TRANSFORMS["contr"]
FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ("I", "center", "scale", "poly")},
    **{name: getattr(np, name) for name in ("log2", "log10", "log1p", "exp", "sqrt", "abs")},
    **{"log": log, "C": categories, "bs": b_spline, "ns": natural_spline, "cr": natural_spline},
    **{
        "round": np.round,
        "ifelse": np.where,
        "pmin": np.minimum,
        "pmax": np.maximum,
        "c": lambda *v: np.hstack(v),
    },
    **{
        "mean": np.mean,
        "median": np.median,
        "sd": partial(np.std, ddof=1),
        "quantile": np.quantile,
    },
    **{"bool": bool, "int": int, "float": float, "str": str, "list": list, "range": range},
}
UFUNCS: dict[str, np.ufunc] = {
    name: function
    for name, function in (FUNCTIONS | {f"np.{k}": v for k, v in vars(np).items()}).items()
    if isinstance(function, np.ufunc) and function.signature is None and function.nout == 1
}
# These keep what they learn in a `_state` argument.
STATEFUL = {"center", "scale", "poly", "bs", "ns", "cr"}
SUMMARIES = _numpy(
    "mean median average std var min max amin amax ptp sum prod any all count_nonzero "
    "nanmean nanmedian nanstd nanvar nanmin nanmax nansum"
)
STATISTICS = {
    *SUMMARIES,
    *_numpy("quantile percentile nanquantile nanpercentile unique"),
    *("mean", "median", "sd", "quantile"),
    *(".mean", ".median", ".std", ".var", ".min", ".max", ".sum", ".quantile", ".unique"),
}
# For each function that treats rows one by one, the arguments that may be columns.
ROWWISE: dict[str, tuple[int, ...]] = {
    **dict.fromkeys([*UFUNCS, "log", *_numpy("isclose select")], (0, 1)),
    **dict.fromkeys(["ifelse", ".clip", ".between", *_numpy("where clip")], (0, 1, 2)),
    **dict.fromkeys(
        [*STATEFUL, "I", "C", "round", ".astype", ".round", ".abs", ".isin", ".map"], (0,)
    ),
    **dict.fromkeys(
        _numpy("round around isin digitize interp nan_to_num sinc array asarray"), (0,)
    ),
    **dict.fromkeys(_numpy("float64 int64 column_stack ones_like zeros_like"), (0,)),
    **dict.fromkeys(_numpy("searchsorted polyval"), (1,)),
}
# The functions that take a list of columns, and the keywords that take a column.
LISTS = _numpy("select column_stack")
BOUNDS = {"a_min", "a_max", "min", "max", "lower", "upper", "default", "base"}
NAMES = {
    *FUNCTIONS,
    *STATISTICS,
    *ROWWISE,
    *_numpy("pi e inf nan linspace geomspace logspace arange sort concatenate append"),
    *_numpy("datetime64 timedelta64"),
    ".tolist",
    *(f"contr.{name}" for name in vars(CONTRASTS) if name[0] != "_"),
}
