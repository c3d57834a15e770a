"""ONNX's operators that scan an axis or select by position: running totals, TopK, OneHot, Hardmax and Trilu."""

import math
from typing import Any

from kernelwright.errors import InputError
from kernelwright.model.importer.operators.indexing import counting
from kernelwright.model.importer.source import AnyDType, Converter, Source, Span
from kernelwright.ops.scans import Scan, TopK

_SCANS = {"CumSum": "sum", "CumProd": "prod"}


def _one(node: Source, position: int, role: str) -> Any:
    """A whole number, which may be an open size."""
    values = node.extents(position, role) or []
    if len(values) != 1:
        raise InputError(f"its {role} must be one number, not {values}")
    return values[0]


def scan(node: Source, x: str) -> str:
    (axis,) = node.axes([int(node.scalar(1, "axis", 0))])
    flags: dict[str, Any] = {name: bool(node.attribute(name)) for name in ("exclusive", "reverse")}
    problem = Scan(input=node.shape(), dtype=node.dtype, axis=axis, operation=_SCANS[node.op], **flags)
    return node.operation(problem, x)[0]


def top_k(node: Source, x: str) -> str:
    """The results are sorted even where the file does not ask for that."""
    node.attribute("sorted")
    (axis,), largest = node.axes([node.attribute("axis", -1)]), bool(node.attribute("largest", 1))
    count = _one(node, 1, "k")
    if count == 0:
        raise InputError("its output would be empty, since k is 0")
    problem = TopK(input=node.shape(), dtype=node.dtype, axis=axis, count=count, largest=largest)
    values, indices = node.operation(problem, x)
    node.further_output(1, indices)
    return values


def one_hot(node: Source, x: str) -> str:
    shape, axis, depth = node.shape(), node.attribute("axis", -1), _one(node, 1, "depth")
    if not -len(shape) - 1 <= axis <= len(shape) or node.shape(2) != (2,):
        raise InputError(f"it needs one of {len(shape) + 1} axes and two values, not {axis} and {node.shape(2)}")
    node.require(depth, ">=", 1, "its depth")
    axis %= len(shape) + 1
    indices = node.reshaped(node.cast(x, "i64"), (*shape[:axis], 1, *shape[axis:]))
    places = counting(node, depth, len(shape) - axis)
    # A negative index counts from the end.
    from_end = node.step("sub", places, node.as_operand(depth))
    is_hot = node.step("or", node.step("equal", indices, places), node.step("equal", indices, from_end))
    off, on = (_element(node, node.inputs[2], position) for position in (0, 1))
    return node.step("where", is_hot, on, off)


def _element(node: Source, values: str, position: int) -> str:
    if values in node.graph.constants:
        return node.new_constant(node.graph.constants[values][position], node.dtype_of(values))
    return node.sliced(values, {0: Span(position, 1)})


def hardmax(node: Source, x: str) -> str:
    """Before opset 13 it takes all the axes from `axis` on as one."""
    (axis,), shape = node.axes([node.attribute("axis", -1 if node.opset >= 13 else 1)]), node.shape()
    rows = shape if node.opset >= 13 else (*shape[:axis], math.prod(shape[axis:]))
    best = node.reduced(node.reshaped(x, rows), [axis], "argmax")
    is_best = node.step("equal", best, counting(node, rows[axis], len(rows) - axis - 1))
    return node.reshaped(node.cast(is_best, node.dtype), shape)


def trilu(node: Source, x: str) -> str:
    if len(node.shape()) < 2 or (node.has_input(1) and math.prod(node.shape(1)) != 1):
        raise InputError(f"its input must have two axes or more, not the shape {node.shape()}, and k be one number")
    rows, columns = node.shape()[-2:]
    diagonal = counting(node, rows, 1)  # its column in each row
    if node.has_input(1):  # clamped, so that the sum cannot wrap round
        diagonal = node.step("add", diagonal, node.step("max", node.step("min", node.inputs[1], 2**31), -(2**31)))
    is_cleared = node.step("less" if node.attribute("upper", 1) else "greater", counting(node, columns, 0), diagonal)
    return node.step("where", is_cleared, 0, x)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_SCANS, AnyDType(scan)),
    "Hardmax": hardmax,
    "OneHot": AnyDType(one_hot),
    "TopK": AnyDType(top_k),
    "Trilu": AnyDType(trilu),
}
