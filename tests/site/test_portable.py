"""What would work here and fail for a reader: an undeclared import, or the locale's encoding."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from chapters import CHAPTERS, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for folder in ("src", "tests", "book")
    for path in sorted((ROOT / folder).rglob("*.py"))
} | {name: "\n".join(cells) for name, cells in CHAPTERS.items()}


@pytest.fixture(scope="module")
def installed():
    """The modules that `pip install .` provides."""
    declared = {re.match(r"[\w-]+", each)[0] for each in PROJECT["dependencies"]}
    provided = {
        module
        for module, owners in packages_distributions().items()
        if declared & {owner.replace("_", "-") for owner in owners}
    }
    return provided | sys.stdlib_module_names | {"jointsurv", "mpl_toolkits"}


def imported(nodes):
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_chapter_needs_only_the_package_and_a_kernel(chapter, installed):
    code = SOURCES[chapter]
    optional = set(re.findall(r'optional\(\s*"(\w+)', code))
    needed = imported(ast.walk(ast.parse(code))) | ({"dtaidistance"} if '"dtw"' in code else set())
    assert needed - installed - optional - {"IPython"} == set()
    assert "__file__" not in code, "a downloaded chapter has no clone beside it"


def test_the_package_loads_with_its_declared_dependencies(installed):
    modules = [ast.parse(code).body for name, code in SOURCES.items() if name.startswith("src/")]
    assert set().union(*map(imported, modules)) - installed == set()


def test_tests_load_without_lifelines_which_holds_pandas_below_3():
    tests = {name: code for name, code in SOURCES.items() if "/test_" in name}
    assert [name for name in tests if "lifelines" in imported(ast.parse(tests[name]).body)] == []


def lacks_encoding(call):
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    if any(keyword.arg == "encoding" for keyword in call.keywords):
        return False
    if name == "open":
        is_file = isinstance(call.func, ast.Name) or not re.match(
            r"(Image|os|tarfile|archive)\.", ast.unparse(call.func)
        )
        return is_file and not re.search(r"'[rwax]\+?b\+?'", ast.unparse(call))
    return {"read_text": 0, "write_text": 1}.get(name) == len(call.args)


def test_no_text_file_is_opened_without_an_encoding():
    calls = [
        f"{name}: {ast.unparse(node)[:60]}"
        for name, code in SOURCES.items()
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Call) and lacks_encoding(node)
    ]
    assert calls == []
