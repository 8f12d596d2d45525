"""Checks for an environment that has only the wheel, a Jupyter kernel, nbclient and pytest.

`.ci/run bare` makes one and runs two short chapters in it; `.ci/run bare-all` runs every chapter.
"""

import ast
import importlib
import pkgutil
from importlib.util import find_spec

import nbformat
import pytest
from nbclient import NotebookClient

import jointsurv as js
from chapters import CHAPTERS
from jointsurv.report import book


def test_the_environment_is_bare():
    assert "site-packages" in js.__file__
    assert not any(map(find_spec, ["lifelines", "statsmodels", "dtaidistance", "myst_nb"]))


def test_every_module_loads_and_the_wheel_has_its_files():
    for module in pkgutil.walk_packages(js.__path__, "jointsurv."):
        importlib.import_module(module.name)
    assert len(js.datasets.pbc()) == 312
    assert "coef" in book.reference("cox_veteran_efron")


def test_the_cache_of_studies_names_only_installed_libraries():
    from jointsurv.simulate.cache import _code_version

    assert _code_version()


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_imports(chapter):
    for node in ast.parse("\n".join(CHAPTERS[chapter])).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), {})


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_runs_to_its_end(chapter, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, CHAPTERS[chapter]))
    )
    NotebookClient(notebook, kernel_name="python3").execute(cwd=str(tmp_path))
    assert any(cell.outputs for cell in notebook.cells)
