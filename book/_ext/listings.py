"""Print, before a cell, the statements that it needs from cells that the reader cannot see.

The PDF leaves out folded cells and removed ones; the web leaves out only the removed.
"""

import ast
from dataclasses import dataclass
from textwrap import dedent

from docutils import nodes
from myst_nb.core.read import read_myst_markdown_notebook
from sphinx import addnodes
from sphinx.application import Sphinx

REMOVED = {"remove-cell", "remove-input"}
UNSEEN = {"html": REMOVED, "latex": REMOVED | {"hide-input", "hide-cell"}}
HEADING = "# From earlier code that is not shown:"
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
IN_PLACE = {"append", "extend", "update", "add", "insert", "setdefault", "sort"}


def names(node: ast.AST) -> tuple[set[str], set[str]]:
    """The names that some code reads before it has bound them, and those that it binds."""
    if isinstance(node, ast.Name):
        return (set(), {node.id}) if isinstance(node.ctx, ast.Store) else ({node.id}, set())
    if isinstance(node, ast.alias):
        return set(), {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.arg):
        return set(), {node.arg}
    children = list(ast.iter_child_nodes(node))
    # In the order of evaluation: what is assigned or looped over comes before its target.
    first = [getattr(node, field, None) for field in ("value", "iter")]
    if isinstance(node, COMPREHENSIONS):
        first = node.generators
    children.sort(key=lambda child: child not in first)
    read, bound = set(), set()
    for child in children:
        reads, binds = names(child)
        read |= reads - bound
        bound |= binds
    if isinstance(node, ast.AugAssign):
        return read | bound, bound
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return read, {node.name}
    return read, set() if isinstance(node, (ast.Lambda, *COMPREHENSIONS)) else bound


def altered(statement: ast.stmt) -> set[str]:
    """The names whose objects a statement changes in place."""
    found = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Subscript | ast.Attribute) and (
            isinstance(node.ctx, ast.Store) or getattr(node, "attr", "") in IN_PLACE
        ):
            while isinstance(node, ast.Subscript | ast.Attribute):
                node = node.value
            found |= {node.id} if isinstance(node, ast.Name) else set()
    return set() if isinstance(statement, ast.FunctionDef) else found


@dataclass
class Statement:
    text: str
    reads: set[str]
    binds: set[str]
    alters: set[str]
    shown: bool


def statements(code: str, shown: bool) -> list[Statement]:
    lines, found = code.splitlines(), []
    for node in ast.parse(code).body:
        start = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
        text = dedent("\n".join(lines[start - 1 : node.end_lineno]))
        found.append(Statement(text, *names(node), altered(node), shown))
    return found


def borrowed(cells: list[tuple[str, bool]]) -> list[str]:
    """For each cell's code and whether it is shown, the unshown code that must go before it."""
    earlier: list[Statement] = []
    preambles = []
    for code, shown in cells:
        needed = names(ast.parse(code))[0] if shown else set()
        taken = []
        for statement in reversed(earlier):
            if needed & (statement.binds | statement.alters):
                needed -= statement.binds
                if not statement.shown:
                    statement.shown = True
                    needed |= statement.reads
                    taken.append(statement.text)
        preambles.append("\n".join(reversed(taken)))
        earlier += statements(code, shown)
    return preambles


def note_cells(app: Sphinx, page: str, source: list[str]) -> None:
    if "{code-cell}" in source[0]:
        app.env.temp_data["cells"] = read_myst_markdown_notebook(source[0]).cells


def complete_listings(app: Sphinx, doctree: nodes.document) -> None:
    cells = dict(enumerate(app.env.temp_data.get("cells", [])))
    cells = {index: cell for index, cell in cells.items() if cell.cell_type == "code"}
    boxes = {
        box["cell_index"]: box
        for box in doctree.findall(nodes.container)
        if box.get("nb_element") == "cell_code"
    }
    for edition, tags in UNSEEN.items():
        seen = [(c.source, tags.isdisjoint(c.metadata.get("tags", []))) for c in cells.values()]
        for index, code in zip(cells, borrowed(seen), strict=True):
            if code:
                text = f"{HEADING}\n{code}"
                listing = nodes.literal_block(text, text, language="python")
                box = boxes[index].next_node(nodes.literal_block)
                box.parent.insert(box.parent.index(box), addnodes.only("", listing, expr=edition))


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", note_cells, priority=900)
    app.connect("doctree-read", complete_listings)
    return {"parallel_read_safe": True}
