"""Reading an event column, with or without named causes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from jointsurv.errors import DataError, OptionError, listing
from jointsurv.numerics import Array


def cause_codes(causes: Any) -> dict[str, Any]:
    """Each cause's code, or its list of codes, checked to share none with another cause."""
    if isinstance(causes, Mapping) and causes:
        given = {name: list(own) if is_list_like(own) else own for name, own in causes.items()}
        codes = [code for own in given.values() for code in _listed(own)]
        if all(map(_listed, given.values())) and len(set(codes)) == len(codes):
            return given
    raise OptionError(
        "causes must give each name its own code or codes, as in {'death': 2} or "
        "{'failure': [1, 2]}."
    )


def _listed(codes: Any) -> list[Any]:
    return codes if isinstance(codes, list) else [codes]


def event_status(column: pd.Series, causes: Mapping[str, Any] | None) -> Array:
    """Zero for a censored subject, and otherwise the cause's place in `causes`, from one."""
    if column.isna().any():
        ids = listing(column.index[column.isna()])
        raise DataError(f"Column {column.name!r} is missing for ids {ids}.")
    place, distinct = pd.factorize(column)
    codes = distinct.tolist()
    if causes is None:
        if not set(codes) <= {0, 1}:
            last = max(codes, key=str)
            example = {last if isinstance(last, str) else "death": last}
            raise DataError(
                f"Column {column.name!r} has codes {listing(sorted(codes, key=str))}, so 1 cannot "
                "be taken for the event and 0 for censoring. Say which codes are events, as in "
                f"causes={example}; every other code is then censored."
            )
        return np.array(codes, dtype=np.int64)[place]
    status = {code: k for k, own in enumerate(causes.values(), start=1) for code in _listed(own)}
    absent = [code for code in status if code not in codes]
    unlisted = [code for code in codes if code not in status]
    if absent and len(unlisted) > 1:
        raise DataError(
            f"causes lists {listing(absent)}, which column {column.name!r} never holds. "
            f"Its codes are {listing(codes)}."
        )
    return np.array([status.get(code, 0) for code in codes], dtype=np.int64)[place]
