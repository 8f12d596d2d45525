"""R's .rds and .RData files. rdata parses them, and runs none of the code that they may hold."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointsurv.cohort.readers.dates import from_seconds
from jointsurv.cohort.readers.sheets import (
    Sheet,
    check_sheet,
    header_rank,
    only_fitting,
    typed_sheet,
    wrong_encoding,
)
from jointsurv.errors import DataError

R_FILES = (".rds", ".rdata", ".rda")
SECONDS = {"secs": 1, "mins": 60, "hours": 3_600, "days": 86_400, "weeks": 604_800}


class Classed(NamedTuple):
    """An R vector, with the attributes that say what it means."""

    values: Any
    attributes: Mapping[str, Any]


def r_sheet(
    path: Path, expected: Collection[str], sheet: str | None, encoding: str | None
) -> Sheet:
    """The data frame that `sheet` names, or else the one that has most of the `expected` names."""
    import rdata

    classes = ("data.frame", "factor", "Date", "POSIXct", "difftime", "integer64", "haven_labelled")
    with warnings.catch_warnings():
        # rdata warns of each class that it passes over for the next, such as a tibble's.
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "Exception while decoding")
        try:
            parsed = rdata.parser.parse_file(path)
            convert = partial(
                rdata.conversion.convert,
                constructor_dict=dict.fromkeys(classes, Classed),
                default_encoding=encoding or parsed.extra.encoding or "utf-8",
            )
            frames = {name: convert(own) for name, own in _frames(parsed.object, "", convert)}
        except UserWarning as error:
            raise wrong_encoding(encoding) from error
        # The parser has no error class of its own, and a damaged file can raise any.
        except Exception as error:
            raise DataError(f"It cannot be read as R's data: {error!r}") from error
    if not frames:
        raise DataError("It holds no data frame. In R, save as.data.frame() of the table.")
    if sheet is None:
        found = {name: header_rank(own.values, expected)[0] for name, own in frames.items()}
        sheet = only_fitting(found, "Data frames")
    check_sheet(sheet, list(frames))
    return _sheet(frames[sheet])


def _frames(node: Any, name: str, convert: Any) -> Iterator[tuple[str, Any]]:
    """The data frames in a workspace or a list. Other objects, such as fits, are left unread."""
    while node.info.type.name == "LIST":
        yield from _frames(node.value[0], str(convert(node.tag)), convert)
        node = node.value[1]
    if node.info.type.name != "VEC":
        return
    attributes, pair = {}, node.attributes
    while pair is not None and pair.info.type.name == "LIST":
        if (key := convert(pair.tag)) in ("class", "names"):
            attributes[key] = convert(pair.value[0]).tolist()
        pair = pair.value[1]
    if "data.frame" in attributes.get("class", ()):
        yield name, node
    elif "class" not in attributes:
        labels = attributes.get("names", [""] * len(node.value))
        for place, (label, item) in enumerate(zip(labels, node.value, strict=True), start=1):
            yield from _frames(item, f"{name}${label or place}".removeprefix("$"), convert)


def _sheet(frame: Classed) -> Sheet:
    if len(frame.values) < len(frame.attributes["names"]):
        raise DataError("Two columns have the same name. Rename one.")
    rows = frame.attributes["row.names"]
    # R stores the row numbers 1 to n as a missing value and -n.
    size = abs(rows[1]) if np.ma.is_masked(rows) else len(rows)
    columns, labels, unreadable = [], {}, {}
    if rows.dtype.kind == "U" and not np.char.isdigit(rows).all():
        columns.append(("rownames", pd.Series(rows, dtype=object)))
    for name, vector in dict(frame.values).items():
        values, attributes = vector if isinstance(vector, Classed) else (vector, {})
        if not hasattr(values, "shape") or np.prod(values.shape) != size:
            unreadable[name] = "is a list or a matrix, not one value to a row"
            columns.append((name, pd.Series(np.nan, range(size))))
            continue
        columns.append((name, _column(values, attributes)))
        if hasattr(codes := attributes.get("labels", ()), "coords"):
            names = codes[codes.dims[0]].to_numpy().tolist()
            labels[name] = dict(zip(codes.to_numpy().tolist(), names, strict=True))
    return typed_sheet(columns, labels, unreadable)


def _column(values: Any, attributes: Mapping[str, Any]) -> pd.Series:
    classes = list(attributes.get("class", ()))
    values = np.ma.asarray(values).ravel()
    if values.dtype.kind in "UO":
        return pd.Series(values.data, dtype=object).astype("string")
    if "integer64" in classes:
        whole = values.data.view(np.int64)
        return pd.Series(whole, dtype="Int64").mask(whole == np.iinfo(np.int64).min)
    if values.dtype.kind == "b" and not np.ma.is_masked(values):
        return pd.Series(values.data)
    # R's NA is a signalling NaN, on which arithmetic would warn.
    numbers = values.astype(float).filled(np.nan)
    column = pd.Series(np.where(np.isnan(numbers), np.nan, numbers))
    if "factor" in classes:
        levels = np.asarray(attributes["levels"]).tolist()
        kind = pd.CategoricalDtype([level for level in levels if level is not None])
        return column.map(dict(enumerate(levels, start=1))).astype(kind)
    if "difftime" in classes:
        return from_seconds(column * SECONDS[attributes["units"][0]])
    if "Date" in classes:
        return from_seconds(column * SECONDS["days"], "1970-01-01")
    if "POSIXct" in classes:
        # The clock time that R shows, so that a midnight falls on the day of a Date beside it.
        zone = str(attributes.get("tzone", [""])[0]) or "UTC"
        instants = from_seconds(column, "1970-01-01")
        usual = instants.between("1700-01-01", "2200-01-01")
        local = instants.where(usual).dt.tz_localize("UTC").dt.tz_convert(zone).dt.tz_localize(None)
        return local.where(usual, instants)
    return column
