"""Where a study keeps finished replicates, under a key that any change of code alters."""

import hashlib
import io
import json
import os
import pickle
import sys
import sysconfig
import types
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
LIBRARIES = ("numpy", "scipy", "pandas", "numba", "formulaic", "scikit-learn")
INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def default_folder() -> Path:
    """`JOINTSURV_CACHE` if it is set, else a folder in the user's cache directory."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("JOINTSURV_CACHE") or Path(home) / "jointsurv")


@cache
def _code_version() -> bytes:
    digest = hashlib.sha256(repr([sys.version, *map(version, LIBRARIES)]).encode())
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _is_users(module: str | None) -> bool:
    """Whether a module's code is covered by neither the package's hash nor a version number."""
    if module in sys.builtin_module_names:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return file is None or not file.startswith((*INSTALLED, str(PACKAGE)))


def _global_names(code: types.CodeType) -> list[str]:
    nested = [c for c in code.co_consts if isinstance(c, types.CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _global_names(inner))]


class _Fingerprinter(pickle.Pickler):
    """Pickles functions as what they do and read, not as their name or the place they stand."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self.fast = True  # no memo, so that equal objects give equal bytes
        self.seen: set[int] = set()

    def persistent_id(self, value: Any) -> Any:
        # Sets iterate in an order that differs between processes.
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return tuple, ((value.co_code, value.co_consts, value.co_names),)
        if isinstance(value, types.ModuleType):
            file = getattr(value, "__file__", None)
            own = Path(file).read_bytes() if file and _is_users(value.__name__) else b""
            return tuple, ((value.__name__, own),)
        if not isinstance(value, types.FunctionType | type):
            return NotImplemented
        name = f"{value.__module__}.{value.__qualname__}"
        cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        if id(value) in self.seen:
            return str, (name,)
        if not _is_users(value.__module__) and "<" not in name:
            return NotImplemented
        self.seen.add(id(value))
        if isinstance(value, type):
            members = {
                key: getattr(member, "__func__", getattr(member, "fget", member))
                for key, member in vars(value).items()
                if key in ("__call__", "__init__") or not key.startswith(("__", "_abc"))
            }
            return tuple, ((name, value.__bases__, members),)
        scope = value.__globals__
        read = [(key, scope[key]) for key in _global_names(value.__code__) if key in scope]
        return tuple, ((value.__code__, value.__defaults__, value.__kwdefaults__, cells, read),)


def fingerprint(*parts: Any) -> str:
    """A hash of `parts`, of the functions that they reach, and of the package's own code."""
    buffer = io.BytesIO()
    _Fingerprinter(buffer).dump(parts)
    return hashlib.sha256(_code_version() + buffer.getvalue()).hexdigest()[:24]


def load(path: Path) -> Any:
    """What `store` wrote there, or None."""
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def store(path: Path, content: Any) -> None:
    """Write whole or not at all, so that an interruption leaves no partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The folder may sit inside a repository, where it must not be committed.
    (path.parent / ".gitignore").write_text("*\n", encoding="utf-8")
    partial = path.with_suffix(f".{os.getpid()}.part")
    partial.write_text(json.dumps(content), encoding="utf-8")
    partial.replace(path)
