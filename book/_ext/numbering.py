"""Sphinx hooks that give everything the same number in the HTML and in the PDF."""

from string import ascii_uppercase

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment

APPENDICES = "book/appendices/"


def number_by_chapter(app: Sphinx) -> None:
    # Jupyter Book counts parts as a level for LaTeX. The writer needs that, but exercises and
    # propositions are numbered before it runs, and would be numbered by section.
    app.config.numfig_secnum_depth = 1


def restore_depth(app: Sphinx, env: BuildEnvironment) -> list[str]:
    if app.builder.format == "latex":
        app.config.numfig_secnum_depth = 2
    return []


def letter_appendices(app: Sphinx, env: BuildEnvironment) -> list[str]:
    """Letter the appendices and their tables, as LaTeX does after \\appendix."""
    pages = [p for p in env.toctree_includes[app.config.root_doc] if p.startswith(APPENDICES)]
    for letter, page in zip(ascii_uppercase, pages, strict=False):
        env.toc_secnumbers[page] = {"": (letter,)}
        env.titles[page]["secnumber"] = [letter]
        next(env.tocs[page].findall(nodes.reference))["secnumber"] = [letter]
        for numbers in env.toc_fignumbers.get(page, {}).values():
            numbers.update({name: (letter, count) for count, name in enumerate(numbers, start=1)})
    return pages


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", number_by_chapter, priority=900)
    app.connect("env-get-updated", restore_depth, priority=900)
    app.connect("env-get-updated", letter_appendices, priority=900)
    return {"parallel_read_safe": True}
