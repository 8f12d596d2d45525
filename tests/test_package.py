import ast
import re
import subprocess
import sys
from pathlib import Path

import jointsurv as js

PACKAGE = Path(js.__file__).parent
METHODS = ("effect", "joint", "dating", "clustering")
LAYERS = (
    "errors",
    "numerics",
    "cohort",
    "inference",
    "longitudinal",
    "survival",
    *METHODS,
    "simulate",
    "report",
)


def test_import_loads_no_plotting_library():
    check = (
        "import sys, jointsurv; print({'matplotlib', 'seaborn', 'lifelines'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_imports_point_up_the_layers():
    wrong = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer, tree = (
            path.relative_to(PACKAGE).parts[0].removesuffix(".py"),
            ast.parse(path.read_text()),
        )
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jointsurv."):
                target = node.module.split(".")[1]
                drawn_on_call = target == "report" and node not in tree.body
                sideways = target != layer and {target, layer} <= set(METHODS)
                if sideways or LAYERS.index(target) > LAYERS.index(layer) and not drawn_on_call:
                    wrong.append(f"{path.name} imports {node.module}")
    assert wrong == []


def test_the_readme_example_runs(capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})
    assert "Average effect" in capsys.readouterr().out
