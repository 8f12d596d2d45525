"""The container: a zip of one JSON document and its arrays, read with checks and within limits."""

import io
import json
import math
import zipfile
from collections.abc import Collection, Sequence
from importlib.metadata import version
from typing import IO, Any

import numpy as np

from jointsurv.errors import DataError, listing
from jointsurv.numerics import Array

FORMAT, VERSION, DOCUMENT = "jointsurv model", 1, "model.json"
MOST_BYTES, MOST_DOCUMENT_BYTES, MOST_MEMBERS = 200_000_000, 5_000_000, 5_000
# A list has at most this many entries, unless its reader allows more.
MOST_ENTRIES = 2_000


class ModelFileError(DataError):
    """A file is not a saved model that this release can read."""


def pack(model: dict[str, Any]) -> bytes:
    """The file of a document, whose arrays become members of their own."""
    members: dict[str, bytes] = {}

    def member(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a {type(value).__name__} has no stored form")
        name, stream = f"arrays/{len(members)}.npy", io.BytesIO()
        np.lib.format.write_array(stream, np.ascontiguousarray(value, "<f8"), (1, 0))
        members[name] = stream.getvalue()
        return {"array": name}

    document = {"format": FORMAT, "version": VERSION, "written_by": version("jointsurv"), **model}
    text = json.dumps(document, default=member, allow_nan=False)
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in {DOCUMENT: text.encode("utf-8"), **members}.items():
            # Without the time of writing, one model always gives the same bytes.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def _require_size(what: str, size: int, most: int) -> None:
    if size > most:
        raise ModelFileError(f"it is too large, with {size:,} {what} where the limit is {most:,}")


def unpack(stream: IO[bytes]) -> "Record":
    """The document of a file, once its size, its checksums and its version have passed."""
    _require_size("bytes", stream.seek(0, io.SEEK_END), MOST_BYTES)
    if not zipfile.is_zipfile(stream):
        raise ModelFileError("it is not a saved model, or was cut short; a pickle is never read")
    with zipfile.ZipFile(stream) as archive:
        entries = archive.infolist()
        _require_size("members", len(entries), MOST_MEMBERS)
        _require_size("bytes unpacked", sum(entry.file_size for entry in entries), MOST_BYTES)
        if DOCUMENT not in archive.namelist():
            raise ModelFileError(f"it is not a saved model, since it has no {DOCUMENT}")
        if len(set(archive.namelist())) < len(entries):
            raise ValueError("two members have one name")

        def read(entry: zipfile.ZipInfo) -> bytes:
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{entry.filename} is compressed in an unknown way")
            # Asking for a stated size keeps a member that understates it from filling memory.
            with archive.open(entry) as member:
                return member.read(entry.file_size + 1)

        entry = archive.getinfo(DOCUMENT)
        _require_size(f"bytes in {DOCUMENT}", entry.file_size, MOST_DOCUMENT_BYTES)
        document = Record(json.loads(read(entry).decode("utf-8")), "", {})
        if document.fields.get("format") != FORMAT:
            raise ModelFileError("it is not a saved model of jointsurv")
        if (found := document.count("version", 1)) > VERSION:
            raise ModelFileError(
                f"it has format version {found}, and this release reads up to {VERSION}. Upgrade "
                f"jointsurv to {str(document.fields.get('written_by'))[:20]!r} or later"
            )
        for entry in entries:
            if entry.filename.startswith("arrays/") and not entry.is_dir():
                document.arrays[entry.filename] = _array(read(entry), entry.filename)
    return document


def _array(content: bytes, name: str) -> Array:
    stream = io.BytesIO(content)
    if np.lib.format.read_magic(stream) != (1, 0):
        raise ValueError(f"{name} is not an array of version 1.0")
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype != "<f8" or 8 * math.prod(shape) != len(content) - stream.tell():
        raise ValueError(f"{name} does not hold the doubles that its header promises")
    values = np.frombuffer(content, "<f8", offset=stream.tell())
    return values.reshape(shape, order="F" if by_column else "C").astype(float, order="C")


def triangle(matrix: Array) -> Array:
    """The lower triangle, row by row."""
    return matrix[np.tril_indices(len(matrix))]


class Record:
    """An object of the document. Each getter checks what it returns, and names a bad field."""

    def __init__(self, fields: Any, place: str, arrays: dict[str, Array]) -> None:
        if not isinstance(fields, dict):
            raise ValueError(f"{place or 'the document'} should be an object")
        self.fields, self.place, self.arrays = fields, place, arrays

    def require(self, holds: Any, key: str, expected: str) -> None:
        if not holds:
            raise ValueError(f"{self.place}.{key} should be {expected}".lstrip("."))

    def get(self, key: str) -> Any:
        self.require(key in self.fields, key, "present")
        return self.fields[key]

    def has(self, key: str) -> bool:
        """Whether a field, which must be present, is other than null."""
        return self.get(key) is not None

    def text(self, key: str, among: Collection[str] = ()) -> str:
        value = self.get(key)
        self.require(isinstance(value, str), key, "text")
        self.require(not among or value in among, key, f"one of {listing(among, most=20)}")
        return value

    def optional_text(self, key: str, among: Collection[str] = ()) -> str | None:
        return self.text(key, among) if self.has(key) else None

    def flag(self, key: str) -> bool:
        self.require(isinstance(self.get(key), bool), key, "true or false")
        return self.get(key)

    def number(self, key: str, *, null: float | None = None, positive: bool = False) -> float:
        """A finite number; or `null`, if that is given and the field is null."""
        if null is not None and not self.has(key):
            return null
        value = self.get(key)
        self.require(type(value) in (int, float) and math.isfinite(value), key, "a number")
        self.require(value > 0 or not positive, key, "positive")
        return float(value)

    def count(self, key: str, least: int = 0, most: int = 2**53) -> int:
        value = self.get(key)
        valid = type(value) is int and least <= value <= most
        self.require(valid, key, f"a whole number from {least} to {most}")
        return value

    def entries(self, key: str, *kinds: type, least: int = 0, most: int = MOST_ENTRIES) -> list:
        """A list, whose entries are of these kinds."""
        values = self.get(key)
        valid = isinstance(values, list) and least <= len(values) <= most
        self.require(valid, key, f"a list of {least} to {most} entries")
        names = " or ".join(kind.__name__ for kind in kinds)
        self.require(not kinds or all(type(v) in kinds for v in values), key, f"a list of {names}")
        return values

    def numbers(self, key: str, size: int | None = None) -> Array:
        """A short list of finite numbers."""
        least, most = (0, MOST_ENTRIES) if size is None else (size, size)
        values = np.array(self.entries(key, int, float, least=least, most=most), dtype=float)
        self.require(np.isfinite(values).all(), key, "finite")
        return values

    def record(self, key: str) -> "Record":
        return Record(self.get(key), f"{self.place}.{key}".lstrip("."), self.arrays)

    def records(self, key: str, least: int = 0, most: int = MOST_ENTRIES) -> Sequence["Record"]:
        place = f"{self.place}.{key}".lstrip(".")
        values = enumerate(self.entries(key, least=least, most=most))
        return [Record(value, f"{place}[{k}]", self.arrays) for k, value in values]

    def array(self, key: str, *shape: int | None, finite: bool = True) -> Array:
        """An array of this shape, in which None stands for any length."""
        name = self.record(key).text("array")
        self.require(name in self.arrays, key, "an array of the file")
        values = self.arrays[name]
        fits = all(size in (None, own) for size, own in zip(shape, values.shape, strict=False))
        self.require(fits and values.ndim == len(shape), key, f"of shape {shape}")
        self.require(not finite or np.isfinite(values).all(), key, "finite")
        return values

    def increasing(self, key: str, least: int = 0, most: int = MOST_BYTES) -> Array:
        values = self.array(key, None)
        valid = least <= len(values) <= most and (np.diff(values) > 0).all()
        self.require(valid, key, f"{least} to {most} increasing numbers")
        return values

    def lower(self, key: str, size: int, finite: bool = True) -> Array:
        """A lower triangular matrix, from its `triangle`."""
        values, matrix = (
            self.array(key, size * (size + 1) // 2, finite=finite),
            np.zeros((size, size)),
        )
        matrix[np.tril_indices(size)] = values
        return matrix

    def covariance(self, key: str, size: int, finite: bool = True) -> Array:
        """A symmetric matrix, from its `triangle`."""
        matrix = self.lower(key, size, finite)
        self.require(not (np.diag(matrix) < 0).any(), key, "a covariance")
        return matrix + np.tril(matrix, -1).T
