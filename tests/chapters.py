"""The code of the book's chapters, read without the book's tools."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def code_cells(path):
    """A chapter's code cells, without their options."""
    text = path.read_text(encoding="utf-8")
    cells = re.findall(r"(?ms)^(`{3,})\{code-cell\}[^\n]*\n(.*?)^\1$", text)
    return [re.sub(r"(?s)\A(---\n.*?\n---\n|(:[^\n]*\n)*)", "", cell) for _, cell in cells]


CHAPTERS = {
    path.relative_to(ROOT / "book").with_suffix("").as_posix(): cells
    for path in sorted((ROOT / "book").rglob("*.md"))
    if (cells := code_cells(path))
}
