"""A chapter's data: restricted files that the reader supplies, or else a synthetic stand-in."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd


def is_private(variable: str) -> bool:
    """Whether this environment variable names real data. If so, no id or row may be shown."""
    return bool(os.environ.get(variable))


@contextmanager
def data_files(
    variable: str, synthetic: Callable[[], pd.DataFrame | Mapping[str, pd.DataFrame]]
) -> Iterator[Path]:
    """The path in `variable`, or else a temporary CSV file, or folder of them, from `synthetic`."""
    if is_private(variable):
        yield Path(os.environ[variable])
        return
    with tempfile.TemporaryDirectory() as folder:
        made = synthetic()
        tables = {"synthetic": made} if isinstance(made, pd.DataFrame) else made
        for name, table in tables.items():
            table.to_csv(Path(folder) / f"{name}.csv", index=False)
        yield Path(folder) if tables is made else Path(folder) / "synthetic.csv"
