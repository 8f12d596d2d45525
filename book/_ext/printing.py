"""Sphinx hooks that lay out the PDF's tables, figures and proofs."""

import re

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.transforms.post_transforms import SphinxPostTransform

# In ems of a table's type: the width of the text, and the space around each column.
LINE, PADDING = 50, 1.0


def latex(text: str) -> nodes.raw:
    return nodes.raw(text=text, format="latex")


def width(text: str) -> float:
    """A generous guess at the width of a table's text, in ems."""
    return sum(0.3 if letter in " \u00a0.,:()/fijlrt" else 0.57 for letter in text)


def column_spec(table: nodes.table) -> str:
    """Numbers go to the right and are never broken. If space is short, their headings wrap."""
    columns = list(zip(*(row.children for row in table.findall(nodes.row)), strict=True))
    natural = sum(max(width(cell.astext()) for cell in column) + PADDING for column in columns)
    spec = ""
    for heading, *cells in columns:
        if "text-right" not in heading["classes"]:
            spec += "L" if natural > LINE else "l"
        elif natural > LINE:
            unbroken = [*heading.astext().split(), *(cell.astext() for cell in cells)]
            spec += rf">{{\raggedleft\arraybackslash}}p{{{max(map(width, unbroken)):.1f}em}}"
        else:
            spec += "r"
    return spec


def lay_out_table(table: nodes.table) -> None:
    before = table.parent[: table.parent.index(table)]
    if not (before and isinstance(before[-1], addnodes.tabular_col_spec)):
        table.parent.insert(len(before), addnodes.tabular_col_spec(spec=column_spec(table)))
    # An empty paragraph would make its row twice as high.
    for cell in table.findall(nodes.entry):
        if not cell.astext().strip():
            cell.clear()
    # A numbered table floats, as a figure does, and leaves no blank at the foot of a page.
    if isinstance(table[0], nodes.title):
        table.parent.insert(table.parent.index(table), latex(r"\begin{table}[!htbp]"))
        table.parent.insert(table.parent.index(table) + 1, latex(r"\end{table}"))


def set_as_prose(proof: nodes.admonition) -> None:
    """A proof runs on from its proposition, and ends with a square."""
    opening = proof.next_node(nodes.Text)
    rest = nodes.Text(re.sub(r"^Proof\.", "", opening))
    opening.parent.replace(opening, [nodes.emphasis(text="Proof."), rest])
    proof[-1].append(latex(r"\nobreak\hfill\(\mdlgwhtsquare\)"))
    proof.parent.replace(proof, proof.children)


class LayOut(SphinxPostTransform):
    formats = ("latex",)
    default_priority = 900

    def run(self) -> None:
        for table in list(self.document.findall(nodes.table)):
            lay_out_table(table)
        for box in list(self.document.findall(nodes.admonition)):
            if "proof" in box["classes"]:
                set_as_prose(box)
        for image in self.document.findall(nodes.image):
            # Figures are drawn as wide as the text. A height in pixels would leave a gap.
            image.attributes.pop("height", None)
            image["width"] = "100%"
        # Without its box, a cell that prints no code leaves no blank where its figure floated.
        for cell in list(self.document.findall(nodes.container)):
            if "tag_hide-input" in cell["classes"]:
                for output in cell.findall(nodes.container):
                    if "cell_output" in output["classes"]:
                        output["classes"].remove("cell_output")


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_post_transform(LayOut)
    return {"parallel_read_safe": True}
