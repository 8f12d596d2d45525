"""Writing a file whole or not at all."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import TypeAlias

from jointsurv.errors import OptionError

FilePath: TypeAlias = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    """A user's path, with `~` and links followed."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"Give the name of a file, not {type(path).__name__}.")
    return Path(path).expanduser().resolve()


def write_whole(path: FilePath, content: bytes) -> None:
    """Write beside `path` and then rename, so that a failure leaves any older file as it was."""
    file = as_path(path)
    if not file.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {file.parent} to write {file.name} in.")
    if file.exists() and not file.is_file():
        raise OptionError(f"{file} is not a file. Give the name of one.")
    with tempfile.TemporaryDirectory(prefix=".jointsurv-", dir=file.parent) as folder:
        draft = Path(folder) / "draft"
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
