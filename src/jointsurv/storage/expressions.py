"""A frozen expression as a file holds it: functions of one row, and constants written out.

It is a narrower language than a formula's. Nothing in it is learnt, and nothing is computed from
constants alone, so a short text cannot ask for a long computation.
"""

import ast
from typing import Any

import numpy as np

from jointsurv.cohort import syntax
from jointsurv.errors import FormulaError

LONGEST, MOST_KNOTS, HIGHEST_DEGREE = 20_000, 200, 30
BASES = ("ns", "bs", "poly", "powers")
TYPES = {"bool", "int", "float", "str"}
TYPE_NAMES = TYPES | {repr(name) for name in (*TYPES, "category", "int64", "float64")}
TYPE_NAMES |= {"np.int64", "np.float64"}
CONVERSIONS = {".astype", "np.array", "np.asarray", "np.ones_like", "np.zeros_like"}
CONVERSIONS |= {"np.int64", "np.float64"}
KEYWORDS = {
    *("axis", "decimals", "right", "left", "side", "bins", "inclusive", "rtol", "atol", "invert"),
    *("a_min", "a_max", "min", "max", "lower", "upper", "default", "base", "xp", "fp", "ddof"),
    *("nan", "posinf", "neginf", "weights", "q"),
}


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _written(value: Any) -> str:
    """A constant's text."""
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, np.ndarray):
        return f"np.array({_written(list(value))})" if value.ndim else _written(value[()])
    if isinstance(value, np.datetime64 | np.timedelta64):
        unit = np.datetime_data(value.dtype)[0]
        return f"np.{type(value).__name__}({value.astype(np.int64)}, {unit!r})"
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not np.isfinite(value):
        return "-" * (value < 0) + f"np.{abs(value)}"
    if not isinstance(value, str | int | float | None):
        raise FormulaError(
            f"The model cannot be saved: a formula holds {value!r}, which is no number, text or "
            f"date. {syntax.ADVICE}"
        )
    return repr(value)


def _is_scalar(node: ast.AST | None) -> bool:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        node = node.operand
    if isinstance(node, ast.Call) and syntax.name_of(node.func).endswith(("time64", "delta64")):
        simple = all(not isinstance(each, ast.Call) and _is_scalar(each) for each in node.args)
        return simple and not node.keywords
    if isinstance(node, ast.Constant):
        is_short = type(node.value) is not int or node.value < 2**63
        return is_short and isinstance(node.value, str | int | float | None)
    return isinstance(node, ast.Attribute) and ast.unparse(node) in ("np.inf", "np.nan")


def _is_constant(node: ast.AST) -> bool:
    """Whether it is a number, text or date, or a flat list, array or dictionary of these."""
    if isinstance(node, ast.Call) and syntax.name_of(node.func) == "np.array":
        listed = len(node.args) == 1 and isinstance(node.args[0], ast.List)
        return listed and not node.keywords and _is_constant(node.args[0])
    if isinstance(node, ast.List | ast.Tuple):
        return all(map(_is_scalar, node.elts))
    if isinstance(node, ast.Dict):
        return all(map(_is_scalar, [*node.keys, *node.values]))
    return _is_scalar(node)


def _value(node: ast.expr) -> Any:
    return syntax.run(ast.unparse(node), [])


class _Storing(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.expr) or syntax.reads_rows(node):
            return super().visit(node)
        if isinstance(node, ast.Dict | ast.Slice | ast.Tuple):
            return self.generic_visit(node)
        return node if ast.unparse(node) in TYPE_NAMES else _parsed(_written(_value(node)))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, named = syntax.name_of(node.func), {k.arg: k.value for k in node.keywords}
        if name not in ("C", "ns", "cr", "bs", "poly", "center", "scale"):
            node.func = self.visit(node.func) if name[0] == "." else node.func
            node.args = [self.visit(each) for each in node.args]
            node.keywords = [self.visit(each) for each in node.keywords]
            return node
        operand = self.visit(node.args[0])
        if name == "C":  # its levels and its contrasts are stored beside it
            return operand

        def argument(place: int, key: str, default: Any) -> Any:
            given = node.args[place] if place < len(node.args) else named.get(key)
            return default if given is None else _value(given)

        x, state = ast.unparse(operand), _value(named["_state"])
        if name in ("center", "scale"):
            for sign, constant in (("-", state["center"]), ("/", state["scale"])):
                x = x if constant is None else f"({x}) {sign} ({_written(constant)})"
            return _parsed(x)
        if name == "poly" and argument(2, "raw", False):
            return _parsed(f"powers({x}, {argument(1, 'degree', 1)})")
        if name == "poly":
            lists = ([own[k] for k in sorted(own)] for own in (state["alpha"], state["norms2"]))
            return _parsed(f"poly({x}, {', '.join(map(_written, lists))})")
        knots = _written(list(state["knots"]))
        if name == "bs":
            return _parsed(f"bs({x}, {knots}, {argument(3, 'degree', 3)})")
        return _parsed(f"ns({x}, {knots})")


def stored(code: str) -> str:
    """The stored form of a learnt expression's code."""
    return ast.unparse(_Storing().visit(_parsed(code)))


def _check(node: ast.AST, columns: int, in_basis: bool = False) -> None:
    """Refuse whatever the stored language lacks, and a formula's own checks would let pass."""
    parts: list[ast.AST] = [n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
    if not syntax.reads_rows(node):
        valid, parts = _is_constant(node), []
    elif isinstance(node, ast.Name):
        valid = int(node.id[1:]) < columns
    elif isinstance(node, ast.Subscript) and syntax.reads_rows(node.value):
        index = node.slice.elts if isinstance(node.slice, ast.Tuple) else []
        valid = len(index) == 2 and ast.unparse(index[1]).lstrip("-").isdigit()
        parts = [node.value]
    elif isinstance(node, ast.Call):
        name = syntax.name_of(node.func)
        parts = [node.func.value] if name[0] == "." else []  # type: ignore[attr-defined]
        parts += [*node.args, *(each.value for each in node.keywords)]
        valid = isinstance(node.func, ast.Name | ast.Attribute) and not (in_basis and name in BASES)
        valid &= name not in ("C", "cr", "center", "scale")
        if name in CONVERSIONS:
            valid &= all(ast.unparse(each) in TYPE_NAMES for each in parts[1:])
            parts = parts[:1]
        else:
            valid &= all(each.arg in KEYWORDS for each in node.keywords)
        in_basis |= name in BASES
    else:
        valid = True
    if not valid:
        raise FormulaError(f"{ast.unparse(node)[:80]!r} is not allowed in a saved model.")
    for part in parts:
        _check(part, columns, in_basis)


class _Restoring(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if (name := syntax.name_of(node.func)) not in BASES:
            return node
        x, given = ast.unparse(node.args[0]), [ast.literal_eval(each) for each in node.args[1:]]
        lists = [np.array(each, dtype=float) for each in given if isinstance(each, list)]
        degree = len(lists[0]) if name == "poly" else 3 if name == "ns" else given[-1]
        valid = type(degree) is int and 0 <= degree <= HIGHEST_DEGREE and not node.keywords
        valid &= len(given) == 1 + (name in ("bs", "poly"))
        if name == "powers":
            code = f"poly({x}, {degree}, raw=True, _state={{}})"
        elif name == "poly":
            valid &= len(lists[1]) == degree + 1 and bool((lists[1] > 0).all())
            alpha, norms = (dict(enumerate(each.tolist())) for each in lists)
            code = f"poly({x}, {degree}, _state={ {'alpha': alpha, 'norms2': norms} })"
        else:
            valid &= 2 <= len(lists[0]) <= MOST_KNOTS and bool((np.diff(lists[0]) > 0).all())
            shape = f"degree={degree}, " * (name == "bs")
            code = f"{name}({x}, {shape}_state={{'knots': {_written(lists[0])}}})"
        if not valid:
            raise FormulaError(f"The constants of {name}() are not those of a saved model.")
        return _parsed(code)


def restored(text: str, columns: int) -> str:
    """The code of a stored expression of so many columns. It is checked, and not run."""
    if len(text) > LONGEST:
        raise FormulaError(f"A saved expression has at most {LONGEST:,} characters.")
    tree = _parsed(text)
    if not syntax.reads_rows(tree):
        raise FormulaError(f"{text[:80]!r} reads no column.")
    _check(tree, columns)
    tree = _Restoring().visit(tree)
    syntax.check_names(tree, text[:80])
    if not syntax.is_rowwise(tree):
        raise FormulaError(f"{text[:80]!r} does not treat each row on its own.")
    return ast.unparse(tree)
