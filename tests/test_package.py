import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import jointsurv as js

PACKAGE = Path(js.__file__).parent
LAYERS = (
    "errors",
    "numerics",
    "report",
    "cohort",
    "inference",
    "latent",
    "longitudinal",
    "survival",
    "prediction",
    "joint",
    "effect",
    "clustering",
    "dating",
    "storage",
    "simulate",
    "__init__",
)


def test_import_loads_no_plotting_library():
    check = (
        "import sys, jointsurv; print({'matplotlib', 'seaborn', 'lifelines'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def imports():
    """Each module with the package's modules that it imports, inside functions too."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for name, path in paths.items():
        named = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                named |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
            elif isinstance(node, ast.Import):
                named |= {each.name for each in node.names}
        graph[name] = named & set(paths)
    return graph


def test_imports_point_up_the_layers():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    graph = imports()
    assert [(a, b) for a in graph for b in graph[a] if layer(b) > layer(a)] == []


def test_no_modules_import_one_another_in_a_circle():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_the_readme_example_runs(capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})
    assert "Average effect" in capsys.readouterr().out
