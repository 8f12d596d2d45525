"""Sphinx hooks: never show stale output, and offer each chapter as a notebook."""

import hashlib
import os
import shutil
from importlib.metadata import distributions
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.config import Config

SETTINGS = ("JOINTSURV_PROFILE",)


def cache_key(root: Path) -> str:
    """A hash of all that a chapter's output depends on, other than its own cells."""
    versions = sorted(f"{package.name}={package.version}" for package in distributions())
    digest = hashlib.sha256(repr([versions, *map(os.environ.get, SETTINGS)]).encode())
    for pattern in ("src/**/*.py", "data/*.csv", "tests/reference/*.json"):
        for path in sorted(root.glob(pattern)):
            digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]


def key_caches(app: Sphinx, config: Config) -> None:
    build = Path(app.outdir).parent
    config.nb_execution_cache_path = str(build / ".jupyter_cache" / cache_key(Path(app.srcdir)))
    os.environ.setdefault("JOINTSURV_CACHE", str(build / ".studies"))


def offer_notebook(app: Sphinx, page: str, template: str, context: dict, doctree: object) -> None:
    executed = Path(app.outdir).parent / "jupyter_execute" / f"{page}.ipynb"
    if doctree is not None and executed.exists():
        target = Path(app.outdir) / "_sources" / f"{page}.ipynb"
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(executed, target)
        context["ipynb_source"] = f"{page}.ipynb"


def reread_everything(app: Sphinx, env: object, *changes: set[str]) -> list[str]:
    # Sphinx warns about a page only when it reads it, so a second build would pass.
    return sorted(app.env.found_docs)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", key_caches)
    app.connect("env-get-outdated", reread_everything)
    app.connect("html-page-context", offer_notebook, priority=400)
    return {"parallel_read_safe": True}
