"""Sphinx hooks: never show stale output, keep restricted data apart, and offer the notebooks."""

import hashlib
import os
import shutil
from importlib.metadata import distributions
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.config import Config

SETTINGS = ("JOINTSURV_PROFILE",)
RESTRICTED = ("JOINTSURV_ADNI", "JOINTSURV_HICDEP")
MARKER = "PRIVATE"
WARNING = "Restricted data. Do not publish."


def restricted_data() -> dict[str, Path]:
    """The path in each variable that is set."""
    given = {name: os.environ.get(name) for name in RESTRICTED}
    return {name: Path(path).expanduser().resolve() for name, path in given.items() if path}


def cache_key(root: Path) -> str:
    """A hash of all that a chapter's output depends on, other than its own cells."""
    versions = sorted(f"{package.name}={package.version}" for package in distributions())
    digest = hashlib.sha256(repr([versions, *map(os.environ.get, SETTINGS)]).encode())
    for pattern in ("src/**/*.py", "data/*.csv", "tests/reference/*.json"):
        for path in sorted(root.glob(pattern)):
            digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    for name, source in restricted_data().items():
        for path in sorted(source.iterdir()) if source.is_dir() else [source]:
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(f"{name}/{path.name}".encode())
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


def claim_folder(root: Path, build: Path) -> None:
    """Refuse a build whose output could mix with one of the other kind, or be committed.

    What a private build writes stays outside the project, in a folder that ignores itself.
    A refusal exits, since Sphinx would bury an exception's advice under two tracebacks.
    """
    sources = restricted_data()
    if not sources:
        if (build / MARKER).exists():
            raise SystemExit(f"{build} holds a private build. Build the public book elsewhere.")
        return
    for name, source in sources.items():
        if not source.exists():
            raise SystemExit(f"{name} is {source}, which does not exist.")
        if source.is_relative_to(root):
            raise SystemExit(f"{name} is inside the project, where it could be committed. Move it.")
    holds_public = not (build / MARKER).exists() and (build / ".jupyter_cache").exists()
    if build.is_relative_to(root) or holds_public:
        raise SystemExit(
            f"{' and '.join(sources)} makes this a private build, which needs a folder of its own "
            "outside the project:\n\n    jupyter-book build . --path-output ~/private-book\n"
        )
    build.mkdir(parents=True, exist_ok=True)
    build.chmod(0o700)
    (build / ".gitignore").write_text("*\n", encoding="utf-8")
    (build / MARKER).write_text(WARNING + "\n", encoding="utf-8")


def key_caches(app: Sphinx, config: Config) -> None:
    root, build = Path(app.srcdir).resolve(), Path(app.outdir).resolve().parent
    claim_folder(root, build)
    key = cache_key(root)
    config.nb_execution_cache_path = str(build / ".jupyter_cache" / key)
    # numba does not notice an edit to a function that a cached kernel calls from another file.
    os.environ["NUMBA_CACHE_DIR"] = str(build / ".kernels" / key)
    os.environ["JOINTSURV_BUILDING"] = "1"
    os.environ.setdefault("JOINTSURV_CACHE", str(build / ".studies"))
    if sources := restricted_data():
        # A chapter runs in its own folder, where a relative path would mean something else.
        os.environ.update({name: str(path) for name, path in sources.items()})
        os.environ["JOINTSURV_CACHE"] = str(build / ".studies")
        config.html_theme_options = {**config.html_theme_options, "announcement": WARNING}
        config.latex_elements = {**config.latex_elements, "releasename": WARNING}
        config.release = " "


def offer_notebook(app: Sphinx, page: str, template: str, context: dict, doctree: object) -> None:
    if restricted_data():
        context["metatags"] = context.get("metatags", "") + '<meta name="robots" content="noindex">'
        return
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
