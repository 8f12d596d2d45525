"""The code inside a formula's factor: reading it, freezing its statistics, and running it.

Freezing rewrites the code with what it learnt as literals, as R's `predvars` does: `x - x.mean()`
becomes `_0 - 49.6`. What is left must treat each row on its own, which is checked from its syntax.
So a frozen expression is a string, and gives one subject the same value alone as in a batch.
Columns are called `_0`, `_1`, ..., so that none can hide a function.
"""

import ast
import copy
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from types import CodeType
from typing import Any

import numpy as np

from jointsurv.cohort import transforms
from jointsurv.errors import FormulaError, choices

QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""
SYNTAX = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Call, ast.keyword, ast.List, ast.Tuple, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Subscript, ast.Slice),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)
ADVICE = "Compute it as a column of your table, and name that column."


def read(text: str) -> tuple[str, tuple[str, ...]]:
    """The code of a factor with its columns numbered, and their names."""
    quoted: dict[str, str] = {}

    def respell(found: re.Match[str]) -> str:
        token = found[0]
        if token[0] == "`":
            return f" {quoted.setdefault(token[1:-1], f'_quoted_{len(quoted)}')} "
        # As in R, these bind more loosely than a comparison.
        return {"&": " and ", "|": " or "}.get(token, token)

    tree = ast.parse(re.sub(f"{QUOTED}|[&|]", respell, text).strip(), mode="eval").body
    names = {alias: name for name, alias in quoted.items()}
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    called += [
        kind
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and name_of(node.func) == ".astype"
        for kind in node.args
    ]
    modules = _modules(tree)
    numbers: dict[str, int] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in called and node not in modules:
            node.id = f"_{numbers.setdefault(names.get(node.id, node.id), len(numbers))}"
    check_names(tree, text)
    return ast.unparse(tree), tuple(numbers)


def _in_module(node: Any) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("np", "contr")


def _modules(tree: ast.expr) -> list[ast.expr]:
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return [node.value for node in attributes if _in_module(node)]


def _is_column(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id[0] == "_" and node.id[1:].isdigit()


def reads_rows(node: ast.AST) -> bool:
    """Whether any column is in it."""
    return any(map(_is_column, ast.walk(node)))


def name_of(function: ast.expr) -> str:
    """A function's name in `transforms.NAMES`: "log", "np.log", or ".mean" for a method."""
    if isinstance(function, ast.Attribute) and not _in_module(function):
        return f".{function.attr}"
    return ast.unparse(function)


def check_names(tree: ast.expr, text: str) -> None:
    """Refuse any syntax or function that formulas do not have."""
    modules = _modules(tree)
    for node in ast.walk(tree):
        writes = isinstance(node, ast.keyword) and node.arg in ("out", "copy", "overwrite_input")
        if not isinstance(node, SYNTAX) or isinstance(node, ast.MatMult) or writes:
            raise FormulaError(f"{text!r} has syntax that formulas do not. {ADVICE}")
        if not isinstance(node, ast.Name | ast.Attribute) or _is_column(node) or node in modules:
            continue
        name = name_of(node)
        if name not in transforms.NAMES:
            hint = ADVICE if "." in name else choices(name, transforms.FUNCTIONS)
            raise FormulaError(f"Formulas have no function {name!r}. {hint}")


def freeze(code: str, columns: Sequence[Any], text: str) -> str:
    """The code with its statistics, centres and knots as they are on `columns`."""
    tree = _Freezer(columns).visit(ast.parse(code, mode="eval").body)
    if not is_rowwise(tree):
        raise FormulaError(
            f"{text!r} depends on the other rows or on their order, so it would mean something "
            f"else for a new subject or time. {ADVICE}"
        )
    return ast.unparse(tree)


def learns(code: str) -> bool:
    """Whether the code has a statistic, centre or knots to learn."""
    calls = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]
    return any(_is_statistic(call) or name_of(call.func) in transforms.STATEFUL for call in calls)


def _is_statistic(call: ast.Call) -> bool:
    return name_of(call.func) in transforms.STATISTICS and reads_rows(call) and not _across(call)


def _across(call: ast.Call) -> bool:
    """Whether the call sums up several columns within each row: `np.mean([x, y], axis=0)`."""
    name = name_of(call.func)
    if name not in transforms.STATISTICS or not _in_module(call.func) or not call.args:
        return False
    axis = [each.value for each in call.keywords if each.arg == "axis"]
    axis += call.args[1:] if name in transforms.SUMMARIES else []
    is_list = isinstance(call.args[0], ast.List | ast.Tuple)
    return [ast.unparse(node) for node in axis] == ["0" if is_list else "1"]


class _Freezer(ast.NodeTransformer):
    def __init__(self, columns: Sequence[Any]) -> None:
        self.columns = columns

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if _is_statistic(node):
            value = run(ast.unparse(node), self.columns)
            # A value for each row is no statistic. Left in place, it is refused.
            by_row = np.shape(value)[:1] == (len(self.columns[0]),)
            by_row &= name_of(node.func) in transforms.SUMMARIES or "axis=" in ast.unparse(node)
            return node if by_row else _literal(value)
        if name_of(node.func) in transforms.STATEFUL:
            state: dict[str, Any] = {}
            learning = copy.deepcopy(node)
            learning.keywords.append(ast.keyword("_state", ast.Name(f"_{len(self.columns)}")))
            run(ast.unparse(learning), [*self.columns, state])
            node.keywords.append(ast.keyword("_state", _literal(state)))
        return node


def _literal(value: Any) -> ast.expr:
    if isinstance(value, dict):
        return ast.Dict([ast.Constant(key) for key in value], [*map(_literal, value.values())])
    if np.ndim(value):
        items = ast.List([_literal(each) for each in value])
        return ast.Call(ast.parse("np.array", mode="eval").body, [items], [])
    value = np.asarray(value.to_numpy() if hasattr(value, "to_numpy") else value)
    if value.dtype.kind in "Mm":
        kind = "datetime64" if value.dtype.kind == "M" else "timedelta64"
        unit = np.datetime_data(value.dtype)[0]
        return ast.parse(f"np.{kind}({value.astype(np.int64)}, {unit!r})", mode="eval").body
    # Parsed, so that a negative number keeps its sign under a power.
    return ast.parse(ast.unparse(ast.Constant(value.item())), mode="eval").body


def is_rowwise(node: ast.AST) -> bool:
    """Whether each row of the result depends on that row of the columns alone."""
    if _is_column(node) or not reads_rows(node):
        return True
    if isinstance(node, ast.Subscript):
        index = node.slice
        picks_column = isinstance(index, ast.Tuple) and ast.unparse(index.elts[0]) == ":"
        if reads_rows(node.value):
            return picks_column and not reads_rows(index) and is_rowwise(node.value)
        return is_rowwise(index)
    if isinstance(node, ast.Call):
        return _is_rowwise_call(node)
    if isinstance(node, ast.Compare):
        pairs = zip(node.ops, node.comparators, strict=True)
        if any(isinstance(op, ast.In | ast.NotIn) and reads_rows(among) for op, among in pairs):
            return False
    is_operation = isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.Compare | ast.IfExp)
    return is_operation and all(map(is_rowwise, ast.iter_child_nodes(node)))


def _is_rowwise_call(call: ast.Call) -> bool:
    name, across = name_of(call.func), _across(call)
    operands = [call.func.value] if name[0] == "." else []  # type: ignore[attr-defined]
    operands += call.args
    places = (0,) if across else transforms.ROWWISE.get(name, ())
    for place, operand in enumerate(operands):
        is_list = isinstance(operand, ast.List | ast.Tuple) and (across or name in transforms.LISTS)
        parts = operand.elts if is_list else [operand]
        if reads_rows(operand) and not (place in places and all(map(is_rowwise, parts))):
            return False
    return all(
        is_rowwise(each.value) if each.arg in transforms.BOUNDS else not reads_rows(each)
        for each in call.keywords
    )


class _Operators(ast.NodeTransformer):
    """Give operators their meaning on columns: conditions add as numbers, and join row by row."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operand = "_number" if isinstance(node.op, ast.Add) else "_quantity"
        left, right = (_call(operand, self.visit(side)) for side in (node.left, node.right))
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_not", self.visit(node.operand))
        return ast.UnaryOp(node.op, _call("_number", self.visit(node.operand)))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _call(
            "_all" if isinstance(node.op, ast.And) else "_any", *map(self.visit, node.values)
        )

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _call("ifelse", *map(self.visit, (node.test, node.body, node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        tests: list[ast.expr] = []
        for left, op, right in zip(sides, node.ops, sides[1:], strict=False):
            if isinstance(op, ast.In | ast.NotIn):
                among = _call("_isin", left, right)
                tests.append(among if isinstance(op, ast.In) else _call("_not", among))
            else:
                tests.append(ast.Compare(left, [op], [right]))
        return _call("_all", *tests)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = name_of(node.func)
        if name[0] == ".":
            owner = node.func.value  # type: ignore[attr-defined]
            node.func, node.args = (
                ast.Name("_method", ast.Load()),
                [owner, ast.Constant(name[1:]), *node.args],
            )
        elif name in transforms.UFUNCS:
            # A further argument would be the array that NumPy writes its result to.
            if len(node.args) != transforms.UFUNCS[name].nin or node.keywords:
                hint = " Write a base as log(x, 2)." if "log" in name else ""
                raise FormulaError(f"{name} takes {transforms.UFUNCS[name].nin} argument(s).{hint}")
            if "bitwise" not in name and name != "np.invert":
                on_text = any(word in name for word in ("equal", "less", "greater", "add"))
                node.args = [_call("_number" if on_text else "_quantity", x) for x in node.args]
        elif name in ("np.prod", "np.polyval"):
            node.args = [_call("_quantity", each) for each in node.args]
        return node


def _call(name: str, *operands: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(operands), [])


def _joined(operation: Any) -> Callable[..., Any]:
    return lambda *conditions: reduce(operation, conditions)


NAMESPACE = {
    **transforms.FUNCTIONS,
    "__builtins__": {},
    "np": np,
    "contr": transforms.CONTRASTS,
    "_number": transforms.as_number,
    "_quantity": transforms.as_quantity,
    "_method": transforms.method,
    "_isin": np.isin,
    "_not": np.logical_not,
    "_all": _joined(np.logical_and),
    "_any": _joined(np.logical_or),
}


@lru_cache(maxsize=1024)
def _compiled(code: str) -> CodeType:
    tree = ast.parse(code, mode="eval")
    # Frozen code may come from a saved model, so it too is held to the formulas' own functions.
    check_names(tree.body, code)
    return compile(ast.fix_missing_locations(_Operators().visit(tree)), "<formula>", "eval")


def run(code: str, columns: Sequence[Any]) -> Any:
    """The code's value on these columns."""
    with np.errstate(all="ignore"):
        return eval(_compiled(code), NAMESPACE, {f"_{k}": own for k, own in enumerate(columns)})
