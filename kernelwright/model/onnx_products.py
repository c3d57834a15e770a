"""ONNX's matrix products."""

import math

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.graph import Layer, MatMul
from kernelwright.model.onnx_node import Converter, Source
from kernelwright.ops import Conv
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Size


def _with_weights(node: Source, x: str, weights: Array) -> str:
    """x times one constant matrix is a 1×1 convolution whose pixels are the rows of x.

    That packs the weights once, and gives the product an epilogue.
    """
    *outer, columns = node.shape(x) or (0,)
    if weights.ndim == 2 and isinstance(columns, Size):
        columns = node.agreed(columns, len(weights), "to match its weights, the length of its input's rows")
    if weights.ndim != 2 or len(weights) != columns:
        raise InputError(f"its weights must be one matrix of {columns} rows, not of the shape {weights.shape}")
    rows, count = math.prod(outer), weights.shape[1]
    problem = Conv(input=(1, columns, 1, rows), out_channels=count, kernel=1)
    operands = {"weights": np.asarray(weights.T, np.float32)[..., None, None], "bias": np.zeros(count, np.float32)}
    layer = Layer(problem=problem, operands=operands, inputs=[node.reshaped(x, (rows, columns))])
    return node.reshaped(node.add(layer, (rows, count)), (*outer, count))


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
    return node.add(MatMul(inputs=[node.reshaped(a, left), node.reshaped(b, right)]), (*batch, left[-2], right[-1]))


def matmul(node: Source, x: str) -> str:
    weights = node.graph.constants.get(node.inputs[1])
    if weights is None or math.prod(weights.shape[:-2]) > 1:
        product = _of_tensors(node, x, node.inputs[1])
    else:
        weights = node.constant(1, "second factor")
        product = _with_weights(node, x, weights.reshape(weights.shape[-2:] if weights.ndim > 1 else (-1, 1)))
    # A factor that is a vector leaves no axis in the result.
    left, right = node.shape(), node.shape(1)
    batch = node.broadcast(("its first factor", left[:-2]), ("its second factor", right[:-2]))
    return node.reshaped(product, (*batch, *left[-2:-1], *right[1:][-1:]))


def _flipped(node: Source, matrix: str) -> str:
    axes = list(range(len(node.shape(matrix))))
    return node.transposed(matrix, axes[:-2] + axes[:-3:-1])


def gemm(node: Source, x: str) -> str:
    x, flips = _flipped(node, x) if node.attribute("transA") else x, node.attribute("transB")
    if node.inputs[1] in node.graph.constants:
        weights = node.constant(1, "second factor")
        product = _with_weights(node, x, weights.T if flips else weights)
    else:
        product = _of_tensors(node, x, _flipped(node, node.inputs[1]) if flips else node.inputs[1])
        product = node.reshaped(product, node.shape(product)[-len(node.shape(x)) :])  # a vector's row has no axis
    alpha, beta = node.attribute("alpha", 1), node.attribute("beta", 1)
    product = product if alpha == 1 else node.step("mul", product, alpha)
    if not (beta and node.has_input(2)):
        return product
    addend: str | Array = node.inputs[2]
    if beta != 1:
        constant = node.graph.constants.get(node.inputs[2])
        addend = node.step("mul", addend, beta) if constant is None else beta * constant
    return node.step("add", product, addend)


CONVERTERS: dict[str, Converter] = {"Gemm": gemm, "MatMul": matmul}
