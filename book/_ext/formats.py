"""Sphinx hooks for one format each: name the TeX packages a PDF lacks, and tidy the HTML."""

import shutil
import subprocess

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.errors import ConfigError

PROGRAMS = {"xelatex": "texlive-xetex", "latexmk": "latexmk"}
FILES = {"pzdr.tfm": "texlive-fonts-recommended", "FreeSerif.otf": "fonts-freefont-otf"}


def tex_finds(file: str) -> bool:
    if shutil.which("kpsewhich") is None:
        return False
    return subprocess.run(["kpsewhich", file], capture_output=True).returncode == 0


def require_tex(app: Sphinx) -> None:
    if app.builder.format != "latex":
        return
    missing = [package for program, package in PROGRAMS.items() if shutil.which(program) is None]
    missing += [package for file, package in FILES.items() if not tex_finds(file)]
    if missing:
        raise ConfigError(
            "The PDF needs TeX. On Debian or Ubuntu:\n\n"
            f"    sudo apt-get install --no-install-recommends {' '.join(missing)}\n\n"
            "Elsewhere, a full TeX Live has all of it."
        )


def drop_thebe(app: Sphinx, page: str, template: str, context: dict, doctree: object) -> None:
    # Live code is off, yet Jupyter Book adds its script twice, which is an error in a browser.
    scripts = context["script_files"]
    scripts[:] = [script for script in scripts if "thebe" not in repr(vars(script)).lower()]


def keep_stills(app: Sphinx, doctree: nodes.document) -> None:
    """Only one form of an output is kept. A slider needs its stills too, for print."""
    for raw in list(doctree.findall(nodes.raw)):
        if raw.astext().startswith('<div class="slider"'):
            form, bundle = raw.parent, raw.parent.parent
            bundle.remove(form)
            bundle.parent.insert(bundle.parent.index(bundle) + 1, raw)


def free_heights(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """An image that shrinks to fit its column must be free to lose height as well."""
    for image in doctree.findall(nodes.image):
        image.attributes.pop("height", None)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", require_tex)
    app.connect("doctree-read", keep_stills)
    app.connect("doctree-resolved", free_heights)
    app.connect("html-page-context", drop_thebe, priority=900)
    return {"parallel_read_safe": True}
