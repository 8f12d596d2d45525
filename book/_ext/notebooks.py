"""Rewrite each downloadable notebook's prose as plain Markdown, which JupyterLab can show.

MyST's roles become the text that the book prints for them, and its boxes become headed paragraphs.
"""

import json
import re
from ast import literal_eval
from pathlib import Path

import nbformat
from solutions import TAG
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment

KINDS = {"figure": "Fig.", "displaymath": ""}
ROLE = re.compile(r"\{(ref|numref|eq|term|prf:ref|cite:[tp]|glue:text)\}`([^`]+)`")
OPENING = re.compile(r"^(?:```|:::)\{([\w:-]+)\} ?(.*)\n((?::\w+: .*\n)*)", re.MULTILINE)
CLOSING = re.compile(r"^(?:```|:::)$", re.MULTILINE)
DEFINITION = re.compile(r"^(\S.*)\n\n?: +(.*(?:\n  .*)*)", re.MULTILINE)


class Translator:
    """The numbers, titles, citations and quoted values that one notebook's prose refers to."""

    def __init__(self, env: BuildEnvironment, page: str) -> None:
        labels = env.domains["std"].labels
        self.titles = {name: title for name, (*_, title) in labels.items()}
        self.chapters = {
            name: str(env.toc_secnumbers[source][""][0])
            for name, (source, *_) in labels.items()
            if source in env.toc_secnumbers
        }
        self.works = env.domains["cite"].bibdata.data.entries
        self.numbers = {}
        for kinds in env.toc_fignumbers.values():
            for kind, numbers in kinds.items():
                for name, parts in numbers.items():
                    word, number = KINDS.get(kind, kind.title()), ".".join(map(str, parts))
                    self.numbers[name] = f"{word} {number}" if word else f"({number})"
        glued = Path(env.mystnb_config.output_folder) / f"{page}.glue.json"
        outputs = json.loads(glued.read_text(encoding="utf-8")) if glued.exists() else {}
        self.values = {name: literal_eval(o["data"]["text/plain"]) for name, o in outputs.items()}

    def work(self, key: str, form: str) -> str:
        entry = self.works[key]
        names = [
            " ".join(part.render_as("text") for part in a.rich_prelast_names + a.rich_last_names)
            for a in entry.persons["author"]
        ]
        authors = " and ".join(names) if len(names) < 3 else f"{names[0]} et al."
        return form.format(authors, entry.fields["year"])

    def role(self, match: re.Match) -> str:
        role, target = match.groups()
        if role == "glue:text":
            return self.values[target]
        if role == "cite:t":
            return self.work(target, "{} ({})")
        if role == "cite:p":
            return (
                "(" + "; ".join(self.work(key, "{}, {}") for key in re.split(", *", target)) + ")"
            )
        if "<" in target:
            text, _, label = target.removesuffix(">").partition("<")
            return text.strip().replace("%s", self.chapters.get(label, ""))
        if role == "term":
            return target
        if role == "eq":
            return self.numbers[f"equation-{target}"]
        return self.numbers.get(target) or f"*{self.titles[target]}*"

    def role_or_target(self, match: re.Match) -> str:
        try:
            return self.role(match)
        except KeyError:
            # Sphinx has warned of it, and will list the book's other faults if the build goes on.
            return match[2]

    def heading(self, match: re.Match) -> str:
        kind, argument, options = match.groups()
        if label := re.search(r":(?:label|name): (\S+)", options):
            return f"**{self.numbers[label[1]]}.** {argument}\n\n"
        headings = {"solution-start": "Solution", "prf:proof": "Proof", "admonition": argument}
        return f"**{headings[kind]}.**\n\n" if kind in headings else ""

    def equation(self, match: re.Match) -> str:
        number = self.numbers[f"equation-{match[1]}"].strip("()")
        return f"\\tag{{{number}}}\n$$"

    def plain(self, text: str) -> str:
        # Real code blocks keep their fences.
        parts = re.split(r"(?ms)(^```\w+\n.*?^```$)", text)
        for index in range(0, len(parts), 2):
            part = re.sub(r"(?ms)^```\{raw\}.*?^```$|^\([\w-]+\)=\n", "", parts[index])
            part = CLOSING.sub("", OPENING.sub(self.heading, part))
            part = re.sub(r"(?m)^\$\$ \((\S+)\)$", self.equation, part)
            part = DEFINITION.sub(r"**\1**\\\n\2", part)
            parts[index] = ROLE.sub(self.role_or_target, part)
        return re.sub(r"\n{3,}", "\n\n", "".join(parts)).strip()


def rewrite(path: Path, translator: Translator) -> None:
    notebook = nbformat.read(path, as_version=4)
    cells = []
    for cell in notebook.cells:
        if TAG in cell.metadata.get("tags", []):
            continue
        if cell.cell_type == "markdown":
            cell.source = translator.plain(cell.source)
        else:
            # myst-nb gathers a cell's printed text into its first output, and leaves the others.
            printed = [output for output in cell.outputs if output.output_type == "stream"]
            repeats = {id(later) for later in printed[1:] if later.text in printed[0].text}
            cell.outputs = [output for output in cell.outputs if id(output) not in repeats]
            for data in (output.get("data", {}) for output in cell.outputs):
                if data.get("text/html", "").startswith('<div class="slider"'):
                    del data["text/html"]
                if "text/markdown" in data:
                    data["text/markdown"] = translator.plain(data["text/markdown"])
        if cell.source:
            cells.append(cell)
        if figure := cell.metadata.get("mystnb", {}).get("figure"):
            caption = f"**{{numref}}`{figure['name']}`.** {figure['caption']}"
            cells.append(nbformat.v4.new_markdown_cell(translator.plain(caption)))
    notebook.cells = cells
    notebook.metadata.kernelspec["language"] = "python"
    nbformat.write(notebook, path)


def rewrite_offered(app: Sphinx, page: str, template: str, context: dict, doctree: object) -> None:
    if "ipynb_source" in context:
        rewrite(Path(app.outdir) / "_sources" / context["ipynb_source"], Translator(app.env, page))


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("html-page-context", rewrite_offered, priority=450)
    return {"parallel_read_safe": True}
