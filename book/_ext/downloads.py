"""Ship the PDF and the source with the site, and say how to install the package.

`JOINTSURV_SITE` is the site's public address, if it has one. GitHub's own variables name the
repository.
"""

import os
import shutil
import subprocess
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from bookext import restricted_data
from docutils import nodes
from solutions import as_published, pdf_stem
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

ARCHIVE = "jointsurv-source.zip"


def address(file: str) -> str:
    """A file's public address; or nothing, if the site's is unknown."""
    site = os.environ.get("JOINTSURV_SITE")
    return f"{site.rstrip('/')}/{file}" if site else ""


def repository() -> str:
    server, name = map(os.environ.get, ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY"))
    return f"{server}/{name}" if server and name else ""


def tracked_files(root: Path) -> list[str]:
    """What git tracks, so that no stray file of an author's is published."""
    if not (root / ".git").exists() or shutil.which("git") is None:
        return []
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=root, encoding="utf-8")
    return [name for name in listing.split("\0") if (root / name).is_file()]


def write_archive(root: Path, names: list[str], target: Path) -> None:
    with ZipFile(target, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in names:
            if name.startswith("book/") and name.endswith(".md"):
                text = (root / name).read_text(encoding="utf-8")
                archive.writestr(f"jointsurv/{name}", as_published(text))
            else:
                archive.write(root / name, f"jointsurv/{name}")


def ship(app: Sphinx) -> None:
    """Put the downloads beside the pages, and give the sidebar a link to each."""
    if app.builder.format != "html":
        return
    root, site = Path(app.srcdir), Path(app.outdir)
    site.mkdir(parents=True, exist_ok=True)
    for stale in [*site.glob("jointsurv*.pdf"), *site.glob(ARCHIVE)]:
        stale.unlink()
    files = {}
    pdf = site.parent / "latex" / f"{pdf_stem()}.pdf"
    if pdf.exists():
        shutil.copy(pdf, site)
        files["PDF"] = pdf.name
    if not restricted_data() and (names := tracked_files(root)):
        write_archive(root, names, site / ARCHIVE)
        files["Source"] = ARCHIVE
    app.config.html_context.update(downloads=files, repository=repository())


class Install(SphinxDirective):
    """The command that installs the package, from the site if its address is known."""

    def run(self) -> list[nodes.Node]:
        command = f"pip install {address(ARCHIVE) or ARCHIVE}"
        return [nodes.literal_block(command, command, language="text")]


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("install-command", Install)
    app.connect("builder-inited", ship)
    return {"parallel_read_safe": True}
