"""The problem for each node that is not a layer. These take their arrays as they lie in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwright.model.graph import (
    Attention,
    Chain,
    Join,
    LogSoftmax,
    Moments,
    Node,
    Norm,
    Normalization,
    Padding,
    Reduce,
    Shape,
)
from kernelwright.model.lowering.views import Order, Strided, order_of, permuted
from kernelwright.ops import Problem, arrays, attention, reduction
from kernelwright.ops.dtypes import FLOATS, QUANTIZED, constant_dtype
from kernelwright.ops.sizes import typical

# Kernels keep a summary for each column of a set, which pays only while it has fewer columns than rows, or few.
_MAX_SET_COLUMNS = 256


def memory_orders(node: Node, first: Strided, layout: str) -> list[Order]:
    """The orders in which the node's kernel can take its arrays, the preferred one first."""
    orders = [order_of(layout, len(first.shape)), None]
    if not isinstance(node, Reduce | Normalization) or (isinstance(node, Normalization) and node.groups):
        return orders

    def suits(order: Order) -> bool:
        sets = reduction.Sets.of(permuted(first.shape, order), _positions(node.axes, order))
        if sets is None:
            return False
        return sets.contiguous or typical(sets.run) <= max(typical(sets.length), _MAX_SET_COLUMNS)

    reduced_last = tuple(sorted(range(len(first.shape)), key=lambda axis: axis in node.axes))
    return [order for order in (*orders, first.order, reduced_last) if suits(order)]


def _positions(axes: Sequence[int], order: Order) -> list[int]:
    """Where the axes lie in memory."""
    return [axis if order is None else order.index(axis) for axis in axes]


def array_problem(
    node: Node, shapes: Sequence[Shape], order: Order, dtype: str, input_dtypes: Sequence[str]
) -> tuple[Problem, dict[str, Any]]:
    """The problem and its operands. `shapes` are those of the node's inputs in memory."""
    first, *others = shapes
    match node:
        case Join():
            (axis,) = _positions([node.axis], order)
            return arrays.Concat(input=first, dtype=dtype, axis=axis, others=[shape[axis] for shape in others]), {}
        case Padding():
            before, after = permuted(node.before, order), permuted(node.after, order)
            operands = {"fill": node.fill} if node.mode == "constant" else {}
            return arrays.Pad(input=first, dtype=dtype, before=before, after=after, mode=node.mode), operands
        case Reduce():
            axes, given = _positions(node.axes, order), input_dtypes[0]
            dtype = given if node.operation in reduction.SEARCHES else dtype
            stored = given if given in QUANTIZED and dtype in FLOATS else None
            fields: dict[str, Any] = {"axes": axes, "operation": node.operation, "input_dtype": stored}
            return reduction.Reduce(input=first, dtype=dtype, **fields), {}
        case Moments():
            shape, axes = _grouped(node, first, order), _grouped_axes(node, order)
            copies = first[_positions([1], order)[0]] // node.groups if node.groups else 1
            dtype = input_dtypes[0]
            return reduction.Moments(input=shape, dtype=dtype, axes=axes, epsilon=node.epsilon, copies=copies), {}
        case Chain():
            return _formula_problem(node, shapes, order, dtype, input_dtypes)
    raise AssertionError(f"{type(node).__name__} nodes have no kernel")


def attention_problem(node: Attention, shape: Shape, order: Shape, dtype: str, views: Sequence[Any]) -> Problem:
    """`shape` and `order` are those of its result, and `views` those of its inputs."""
    return attention.Attention(
        input=(*shape[:-1], node.depth),
        dtype=dtype,
        keys=node.keys,
        width=shape[-1],
        views=views,
        order=order,
        scale=node.scale,
        formula=node.formula or None,
        diagonal=node.diagonal,
        zero_masked_rows=node.zero_masked_rows,
    )


def _formula_problem(
    node: Chain, shapes: Sequence[Shape], order: Order, dtype: str, input_dtypes: Sequence[str]
) -> tuple[Problem, dict[str, Any]]:
    constants = [np.array(constant, ndmin=len(shapes[0])) for constant in node.constants]
    constants = [constant if order is None else constant.transpose(order) for constant in constants]
    kind: type[arrays.Broadcasting] = arrays.Elementwise
    fields: dict[str, Any] = {}
    operand_dtypes = [*input_dtypes, *map(constant_dtype, constants)]
    if isinstance(node, Normalization):
        kind = reduction.LogSoftmax if isinstance(node, LogSoftmax) else reduction.Softmax
        fields = {"axes": _grouped_axes(node, order)}
        if input_dtypes[0] in QUANTIZED:
            fields["input_dtype"] = input_dtypes[0]
        if dtype in QUANTIZED:  # the problem's is that of the floats that it reads
            dtype = next((given for given in input_dtypes if given in FLOATS), "f32")
        if isinstance(node, Norm):
            kind, fields = reduction.Norm, fields | {"epsilon": node.epsilon, "centred": node.centred}
        shapes = [_grouped(node, shape, order) for shape in shapes]
        constants = [constant.reshape(_grouped(node, constant.shape, order)) for constant in constants]
    elif set(node.formula.dtypes(operand_dtypes).values()) != {"f32"}:
        fields["operand_dtypes"] = operand_dtypes
    problem = kind(
        input=shapes[0],
        dtype=dtype,
        formula=node.formula or None,
        others=shapes[1:],
        constant_shapes=[constant.shape for constant in constants],
        **fields,
    )
    return problem, dict(zip(node.formula.constants + node.formula.tables, constants + node.tables, strict=True))


def _grouped(node: Normalization | Moments, shape: Shape, order: Order) -> Shape:
    """With groups the channels become two axes, of which the first is kept and the second reduced."""
    if not node.groups:
        return shape
    (axis,) = _positions([1], order)
    parts = (1, 1) if shape[axis] == 1 else (node.groups, shape[axis] // node.groups)
    return *shape[:axis], *parts, *shape[axis + 1 :]


def _grouped_axes(node: Normalization | Moments, order: Order) -> list[int]:
    """The reduced axes of such a shape."""
    axes = _positions(node.axes, order)
    return [axis + (axis >= _positions([1], order)[0]) for axis in axes] if node.groups else axes
