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


def number_sections(contents: nodes.bullet_list, letter: str) -> dict[str, tuple]:
    """Number a page's contents to two levels, as the chapters are; return the numbers by anchor."""
    (page,) = contents.children
    title, *links = page.findall(nodes.reference)
    sections = [link for link in links if link.parent.parent.parent.parent is page]
    title["secnumber"] = [letter]
    for count, link in enumerate(sections, start=1):
        link["secnumber"] = [letter, count]
    return {link["anchorname"]: tuple(link.get("secnumber", ())) for link in (title, *links)}


def letter_appendices(app: Sphinx, env: BuildEnvironment) -> list[str]:
    """Letter the appendices and their tables, as LaTeX does after \\appendix."""
    pages = [p for p in env.toctree_includes[app.config.root_doc] if p.startswith(APPENDICES)]
    for letter, page in zip(ascii_uppercase, pages, strict=False):
        env.toc_secnumbers[page] = number_sections(env.tocs[page], letter)
        env.titles[page]["secnumber"] = [letter]
        for numbers in env.toc_fignumbers.get(page, {}).values():
            numbers.update({name: (letter, count) for count, name in enumerate(numbers, start=1)})
    return pages


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", number_by_chapter, priority=900)
    app.connect("env-get-updated", restore_depth, priority=900)
    app.connect("env-get-updated", letter_appendices, priority=900)
    return {"parallel_read_safe": True}
