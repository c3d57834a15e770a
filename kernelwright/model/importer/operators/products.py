"""ONNX's matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.graph import Layer, MatMul, Shape
from kernelwright.model.importer.source import AnyDType, Converter, Source
from kernelwright.ops import Conv
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Extent, Size


def arranged(node: Source, x: str, axes: Sequence[int], shape: Shape) -> str:
    """Transposed and then reshaped. A constant stays one, so that it can still serve as weights."""
    if x in node.graph.constants:
        return node.new_constant(node.graph.constants[x].transpose(axes).reshape(shape), node.dtype_of(x))
    return node.reshaped(node.transposed(x, axes), shape)


def _pointwise_layer(x: str, weights: Array, batch: Extent, pixels: Extent, **more: Any) -> Layer:
    """A 1×1 convolution packs its (outputs, inputs) weights once, and gives a product an epilogue."""
    problem = Conv(input=(batch, weights.shape[1], 1, pixels), out_channels=len(weights), kernel=1)
    operands = {"weights": np.asarray(weights, np.float32)[..., None, None], "bias": np.zeros(len(weights), np.float32)}
    return Layer(problem=problem, operands=operands, inputs=[x], **more)


def _with_weights(node: Source, x: str, weights: Array) -> str:
    """x times one constant matrix: the rows of x are the pixels."""
    *outer, columns = node.shape(x) or (0,)
    if weights.ndim == 2 and isinstance(columns, Size):
        columns = node.agreed(columns, len(weights), "to match its weights, the length of its input's rows")
    if weights.ndim != 2 or len(weights) != columns:
        raise InputError(f"its weights must be one matrix of {columns} rows, not of the shape {weights.shape}")
    rows, count = math.prod(outer), weights.shape[1]
    layer = _pointwise_layer(node.reshaped(x, (rows, columns)), weights.T, 1, rows)
    return node.reshaped(node.add(layer, (rows, count)), (*outer, count))


def _are_weights(constant: Array) -> bool:
    """A convolution's weights have the model's dtype, but a product of tensors can stay in f32. See `precision`."""
    return bool(constant.size and np.abs(constant).max() <= np.finfo(np.float16).max)


def _after_weights(node: Source, weights: Array, x: str) -> str:
    """One constant matrix times x: the columns of x are the pixels."""
    *outer, depth, columns = node.shape(x) if len(node.shape(x)) > 1 else (math.prod(node.shape(x)), 1)
    depth = node.agreed(depth, weights.shape[1], "to match the columns of its first factor, the rows of its second")
    batch = math.prod(outer)
    if columns == 1:
        return _with_weights(node, node.reshaped(x, (batch, depth)), weights.T)
    layer = _pointwise_layer(node.reshaped(x, (batch, depth, columns)), weights, batch, columns, any_layout=True)
    return node.reshaped(node.add(layer, (batch, len(weights), columns)), (*outer, len(weights), columns))


def _of_tensors(node: Source, a: str, b: str) -> str:
    """As in NumPy, a vector on the left is a row, and one on the right is a column."""
    left, right = node.shape(a), node.shape(b)
    right = (*right, 1) if len(right) == 1 else right
    rank = max(2, len(left), len(right))
    left, right = ((1,) * (rank - len(shape)) + shape for shape in (left, right))
    if not (node.shape(a) and node.shape(b)):
        raise InputError(f"the shapes {node.shape(a)} and {node.shape(b)} have no matrix product")
    node.require(right[-2], "==", left[-1], "to match the columns of its first factor, the rows of its second")
    batch = node.broadcast(("its first factor", left[:-2]), ("its second factor", right[:-2]))
    if node.graph.is_float(a):
        return node.add(MatMul(inputs=[node.reshaped(a, left), node.reshaped(b, right)]), (*batch, left[-2], right[-1]))
    # Integer products are rare and small, so they have no kernel of their own.
    terms = node.step("mul", node.reshaped(a, (*left, 1)), node.reshaped(b, (*right[:-2], 1, *right[-2:])))
    return node.reduced(terms, [rank - 1], "sum")


def product(node: Source, a: str, b: str) -> str:
    """As NumPy's matmul. A factor that is one constant matrix of floats becomes a convolution's weights."""
    left, right, constants = node.shape(a), node.shape(b), node.graph.constants if node.graph.is_float(a) else {}
    if b in constants and math.prod(right[:-2]) == 1 and 0 not in right:
        result = _with_weights(node, a, constants[b].reshape(right[-2:] if len(right) > 1 else (-1, 1)))
    elif a in constants and math.prod(left[:-2]) == 1 and len(left) > 1 and _are_weights(constants[a]):
        result = _after_weights(node, constants[a].reshape(left[-2:]), b)
    else:
        result = _of_tensors(node, a, b)
    # A factor that is a vector leaves no axis in the result.
    batch = node.broadcast(("its first factor", left[:-2]), ("its second factor", right[:-2]))
    return node.reshaped(result, (*batch, *left[-2:-1], *right[1:][-1:]))


@AnyDType
def matmul(node: Source, x: str) -> str:
    return product(node, x, node.inputs[1])


def _flipped(node: Source, matrix: str) -> str:
    shape, axes = node.shape(matrix), list(range(len(node.shape(matrix))))
    return arranged(node, matrix, axes[:-2] + axes[:-3:-1], shape[:-2] + shape[:-3:-1])


def gemm(node: Source, x: str) -> str:
    a = _flipped(node, x) if node.attribute("transA") else x
    y = product(node, a, _flipped(node, node.inputs[1]) if node.attribute("transB") else node.inputs[1])
    alpha, beta = node.attribute("alpha", 1), node.attribute("beta", 1)
    y = y if alpha == 1 else node.step("mul", y, alpha)
    if not (beta and node.has_input(2)):
        return y
    addend: str | Array = node.inputs[2]
    if beta != 1:
        constant = node.graph.constants.get(node.inputs[2])
        addend = node.step("mul", addend, beta) if constant is None else beta * constant
    return node.step("add", y, addend)


CONVERTERS: dict[str, Converter] = {"Gemm": gemm, "MatMul": matmul}
