"""Run the solutions to the problems in every build, and show them only in the instructor's.

A problem is an exercise whose label starts with `pr-`. `JOINTSURV_SOLUTIONS=1` makes the
instructor's edition.
"""

import os
import re
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.config import Config

SOLUTION = re.compile(
    r"(?ms)^(`{3,}|:{3,})\{solution-start\} +pr-.*?^(`{3,}|:{3,})\{solution-end\}\s*?^\2$"
    r"|^(`{3,}|:{3,})\{solution\} +pr-.*?^\3$"
)
CODE = re.compile(r"(?ms)^(`{3,})\{code-cell\}[^\n]*\n(?:---\n.*?\n---\n|(?::[^\n]*\n)*)(.*?)^\1$")
TAG = "withheld"
EDITION = "Instructor's edition, with the solutions to the problems"


def for_instructor() -> bool:
    return os.environ.get("JOINTSURV_SOLUTIONS") == "1"


def pdf_stem() -> str:
    # With one name for both, a later build of the public site would offer the instructor's PDF.
    return "jointsurv-instructor" if for_instructor() else "jointsurv"


def unseen_cells(solution: re.Match) -> str:
    return "\n".join(
        f"{fence}{{code-cell}} python\n:tags: [remove-cell, {TAG}]\n\n{code}{fence}\n"
        for fence, code in CODE.findall(solution[0])
    )


def as_published(text: str) -> str:
    """A chapter's source as this edition's readers may download it."""
    return text if for_instructor() else SOLUTION.sub("", text)


def withhold(app: Sphinx, page: str, source: list[str]) -> None:
    if not for_instructor():
        source[0] = SOLUTION.sub(unseen_cells, source[0])


def withhold_from_downloads(app: Sphinx, error: Exception | None) -> None:
    for path in Path(app.outdir, "_sources").rglob("*.md"):
        path.write_text(as_published(path.read_text(encoding="utf-8")), encoding="utf-8")


def name_edition(app: Sphinx, config: Config) -> None:
    if for_instructor():
        config.html_theme_options = {"announcement": EDITION, **config.html_theme_options}
        config.latex_elements = {"releasename": EDITION, **config.latex_elements}
        config.release = " "


def name_pdf(app: Sphinx, env: object) -> None:
    # Jupyter Book sets the name after the configuration has been read.
    if for_instructor():
        ((start, _, *rest),) = app.config.latex_documents
        app.config.latex_documents = [(start, f"{pdf_stem()}.tex", *rest)]


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", name_edition, priority=900)
    app.connect("env-updated", name_pdf)
    app.connect("source-read", withhold)
    app.connect("build-finished", withhold_from_downloads)
    return {"parallel_read_safe": True}
