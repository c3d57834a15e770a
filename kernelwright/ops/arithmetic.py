"""Users' expressions, such as "TILE * GROUP <= 1024". They have Python's arithmetic and logic, and nothing else."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

from kernelwright.errors import InputError, suggestion
from kernelwright.ops.syntax import expression_tree

_MAX_LENGTH = 2000
_MAX_BITS = 4096  # of a power, which could otherwise take hours


def _power(base: Any, exponent: Any) -> Any:
    if exponent * math.log2(max(abs(base), 1)) > _MAX_BITS:
        raise OverflowError("the power is too large")
    return base**exponent


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "ceil_div": lambda value, divisor: -(-value // divisor),
    "round_up": lambda value, multiple: -(-value // multiple) * multiple,
}
_NODES = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List, ast.Name, ast.Constant)
_NODES_WITHIN = (ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load)
# The functions have keys that no name in an expression can be.
_GLOBALS: dict[str, Any] = {"__builtins__": {}, "power()": _power} | {f"{name}()": f for name, f in _FUNCTIONS.items()}


def _call(name: str, *arguments: Any) -> ast.Call:
    return ast.Call(ast.Name(f"{name}()", ast.Load()), list(arguments), [])


class _Checked(ast.NodeTransformer):
    """Refuses all but arithmetic and logic, and bounds what those may cost."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in _FUNCTIONS and not node.keywords:
            return _call(ast.unparse(node.func), *map(self.visit, node.args))
        if not isinstance(node, (*_NODES, *_NODES_WITHIN)):
            raise SyntaxError(f"{ast.unparse(node)} is not allowed")
        node = self.generic_visit(node)
        if isinstance(node, ast.Name):
            self.names.add(node.id)
        if not isinstance(node, ast.BinOp):
            return node
        # A plus sign fails on a text or a list, which a product would repeat.
        left, right = (ast.UnaryOp(ast.UAdd(), operand) for operand in (node.left, node.right))
        if isinstance(node.op, ast.LShift):
            return ast.BinOp(left, ast.Mult(), _call("power", ast.Constant(2), right))
        return _call("power", left, right) if isinstance(node.op, ast.Pow) else ast.BinOp(left, node.op, right)


@lru_cache(maxsize=1024)
def _compiled(text: str) -> tuple[Any, frozenset[str], ast.expr]:
    if len(text) > _MAX_LENGTH:
        raise SyntaxError(f"it has more than {_MAX_LENGTH} characters")
    checked, line = _Checked(), " ".join(text.splitlines()).strip()
    tree = ast.fix_missing_locations(ast.Expression(checked.visit(expression_tree(line))))
    return compile(tree, "<expression>", "eval"), frozenset(checked.names), expression_tree(line)


class Expression:
    """`what` is its use, for messages, and `known` has the names that it may contain."""

    def __init__(self, text: str, what: str, known: Collection[str]) -> None:
        self._title = f"{what} {text[:200]!r}"
        try:
            self._code, self.names, self._tree = _compiled(text)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise InputError(
                f"{self._title} is no valid expression: {getattr(error, 'msg', error)}. Use names, numbers, "
                f"Python's operators and the functions {', '.join(_FUNCTIONS)}"
            ) from None
        for name in sorted(self.names.difference(known)):
            raise InputError(f"{self._title} has the unknown name {name!r}; {suggestion(name, list(known))}")

    def __call__(self, values: Mapping[str, Any]) -> Any:
        try:
            return eval(self._code, _GLOBALS, values)
        except (ArithmeticError, TypeError, ValueError) as error:
            given = ", ".join(f"{name}={values[name]!r}" for name in sorted(self.names) if name in values)
            raise InputError(f"{self._title} failed{' with ' * bool(given)}{given}: {error}") from error

    def may_hold(self, bounds: Callable[[str], tuple[Any, Any]]) -> bool:
        """False only if it is false wherever each name lies within its bounds."""
        return _may_hold(self._tree, bounds)


def whole_size(value: object, what: str, values: Mapping[str, Any], known: Collection[str]) -> object:
    """A size that is given as an expression, rounded up. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    size = Expression(value, what, known)(values)
    return math.ceil(size) if isinstance(size, float) and math.isfinite(size) else size


_MONOTONIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_DIVISIONS = {ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv}


def _range(node: ast.expr, bounds: Callable[[str], tuple[Any, Any]]) -> tuple[Any, Any] | None:
    """The least and the greatest value that the node can have, if interval arithmetic tells."""
    if isinstance(node, ast.Name | ast.Constant):
        low, high = bounds(node.id) if isinstance(node, ast.Name) else (node.value, node.value)
        return (low, high) if isinstance(low, Real) else None
    if isinstance(node, ast.BinOp) and (left := _range(node.left, bounds)) and (right := _range(node.right, bounds)):
        operations: dict[Any, Any] = _MONOTONIC | _DIVISIONS if right[0] > 0 else _MONOTONIC
        if operation := operations.get(type(node.op)):
            corners = [operation(a, b) for a in left for b in right]
            return min(corners), max(corners)
    return None


def _may_hold(node: ast.expr, bounds: Callable[[str], tuple[Any, Any]]) -> bool:
    if isinstance(node, ast.BoolOp):
        return (all if isinstance(node.op, ast.And) else any)(_may_hold(value, bounds) for value in node.values)
    if not isinstance(node, ast.Compare):
        return True
    ranges = [_range(operand, bounds) for operand in (node.left, *node.comparators)]
    for comparison, left, right in zip(node.ops, ranges, ranges[1:], strict=False):
        if left and right:
            if left[0] > right[1] and isinstance(comparison, ast.Lt | ast.LtE | ast.Eq):
                return False
            if left[1] < right[0] and isinstance(comparison, ast.Gt | ast.GtE | ast.Eq):
                return False
    return True


class Point:
    """What a plain kernel's functions get as `p`: values as attributes, and also by key."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        try:
            return self._values[name]
        except KeyError:
            raise AttributeError(f"there is no parameter {name!r}") from None
