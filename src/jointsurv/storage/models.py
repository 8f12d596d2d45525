"""`load`, and the writing of each kind of fit."""

import io
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np

from jointsurv.errors import DataError, checks_keywords
from jointsurv.inference.saving import file_of
from jointsurv.report.files import FilePath, as_path
from jointsurv.storage import cox, dating, joint, mixed, mixture
from jointsurv.storage.archive import ModelFileError, Record, pack, unpack

KINDS: dict[str, tuple[type, Callable[[Any], dict[str, Any]], Callable[[Record], Any]]] = {
    "mixed": (mixed.MixedFit, mixed.write_mixed, mixed.read_mixed),
    "cox": (cox.CoxFit, cox.write_cox, cox.read_cox),
    "landmark": (cox.LandmarkFit, cox.write_landmark, cox.read_landmark),
    "joint": (joint.JointFit, joint.write_joint, joint.read_joint),
    "mixture": (mixture.MixtureClustering, mixture.write_mixture, mixture.read_mixture),
    "dating": (dating.LatentDates, dating.write_dating, dating.read_dating),
}
# What the libraries that parse a zip, JSON, an array or an expression raise for a bad one.
DAMAGE = (
    *(ValueError, TypeError, LookupError, ArithmeticError, SyntaxError, RuntimeError, MemoryError),
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


def _read(stream: IO[bytes]) -> Any:
    try:
        document = unpack(stream)
        if (kind := document.text("kind")) not in KINDS:
            raise ModelFileError(f"this release has no model of kind {kind[:40]!r}; upgrade it")
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            return KINDS[kind][2](document)
    except ModelFileError:
        raise
    except DAMAGE as error:
        raise ModelFileError(f"it is damaged: {str(error)[:300].rstrip('.')}") from error


@checks_keywords
def load(path: FilePath) -> Any:
    """Read a model that a fit's `save` wrote, in this release or any earlier one.

    The model summarises, tabulates and predicts for new subjects as the fit did. Whatever needs
    the cohort that was fitted, such as a residual, raises a `DataError` that says so.

    The file is data. Nothing in it is unpickled or imported, and its formulas can call only the
    functions that the appendix on saved models lists.

    Raises
    ------
    ModelFileError
        If the file is damaged, too large, of a newer format, or not a saved model.
    """
    file = as_path(path)
    if file.exists() and not file.is_file():
        raise ModelFileError(f"Cannot load {file}: it is not a file.")
    with file.open("rb") as stream:
        try:
            return _read(stream)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot load {file}: {error}.") from error.__cause__


def _file(write: Callable[[Any], dict[str, Any]], fit: Any) -> bytes:
    document = write(fit)
    try:
        content = pack(document)
        # A file that could not be loaded is never written.
        _read(io.BytesIO(content))
    except (TypeError, ValueError) as error:
        reason = str(error).removeprefix("it is damaged: ")
        raise DataError(f"The model cannot be saved: {reason}.") from error
    return content


for fit_type, writer, _ in KINDS.values():
    file_of.register(fit_type, partial(_file, writer))
