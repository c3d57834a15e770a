"""Operators on quantized tensors: ONNX's own, and those of com.microsoft that ONNX Runtime's quantizer writes.

Each is written as it is defined: dequantize the inputs, apply the operator on floats, quantize the result. The passes
then treat these files as they treat those in that form, and the kernels multiply bytes all the same.
"""

import math
from typing import Any

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model.importer.expansion import Expander, Expansion
from kernelwright.ops.dtypes import DTYPES, QUANTIZED

MICROSOFT = "com.microsoft"


def _given(node: Expansion, position: int) -> str:
    """The input, or an empty name if it is left out."""
    return node.inputs[position] if node.has_input(position) else ""


def _needed(node: Expansion, position: int) -> str:
    if not node.has_input(position):
        raise InputError(f"it is not valid: its input {position + 1} is missing")
    return node.inputs[position]


def _attributes(node: Expansion) -> dict[str, Any]:
    """The attributes not read so far. They go to the operator on floats, which refuses any that it does not know."""
    return {name: node.attribute(name) for name in list(node.unread)}


def _floats(node: Expansion, x: str) -> str:
    return node("Cast", x, to=onnx.TensorProto.FLOAT)


def _real(node: Expansion, x: str, scale: str, zero: str, axis: int = 1) -> str:
    """A scale of one axis runs along `axis`. One of several axes broadcasts, as it may in a matrix product."""
    if (dtype := node.dtype_of(x)) not in QUANTIZED:
        raise InputError(f"it takes int8 or uint8 data, but {node.described(x)} is {DTYPES[dtype].numpy.name}")
    shapes = {node.shape(name) for name in (scale, zero) if name}
    if all(math.prod(shape) == 1 for shape in shapes):
        return node("DequantizeLinear", x, _scalar(node, _floats(node, scale)), zero and _scalar(node, zero))

    def broadcasting(name: str) -> str:
        ones = [1] * (len(node.shape(x)[axis:]) - 1)
        return node("Reshape", _floats(node, name), [-1, *ones]) if len(node.shape(name)) == 1 else _floats(node, name)

    centred = node("Sub", _floats(node, x), broadcasting(zero)) if zero else _floats(node, x)
    return node("Mul", centred, broadcasting(scale))


def _scalar(node: Expansion, x: str) -> str:
    if math.prod(node.shape(x)) != 1:
        raise InputError(f"its output's scale and zero point must be single numbers, not of the shape {node.shape(x)}")
    return node("Reshape", x, []) if node.shape(x) else x


def _input(node: Expansion, position: int, axis: int = 1) -> str:
    """An input that its scale and its zero point follow."""
    return _real(node, _needed(node, position), _needed(node, position + 1), _given(node, position + 2), axis)


def _output(node: Expansion, y: str, position: int, like: int = 0) -> str:
    """By the scale at `position` and the zero point after it. Without that, the result has the type of input `like`."""
    zero = _given(node, position + 1) or node.tensors.new_value(np.zeros((), DTYPES[node.dtype_of(like)].numpy))
    return node("QuantizeLinear", y, _scalar(node, _floats(node, _needed(node, position))), _scalar(node, zero))


def _bias(node: Expansion, position: int) -> str:
    """The bias as floats. Its scale is the product of the input's and the weights', which are inputs 1 and 4."""
    return node(
        "Mul", _floats(node, node.inputs[position]), node("Mul", *(_floats(node, node.inputs[i]) for i in (1, 4)))
    )


def conv(node: Expansion) -> str:
    operands = _input(node, 0), _input(node, 3, axis=0), *([_bias(node, 8)] if node.has_input(8) else [])
    return _output(node, node("Conv", *operands, **_attributes(node)), 6)


def matmul(node: Expansion) -> str:
    return _output(node, node("MatMul", _input(node, 0, axis=-2), _input(node, 3, axis=-1)), 6)


def gemm(node: Expansion) -> str:
    """Its alpha scales the bias too. With no scale for the output, that stays in floats."""
    attributes = _attributes(node)
    factors = _input(node, 0), _input(node, 3, axis=0 if attributes.get("transB") else 1)
    bias = [_bias(node, 6)] if node.has_input(6) else []
    y = node("Gemm", *factors, *bias, **attributes | {"beta": attributes.get("alpha", 1.0)})
    return _output(node, y, 7) if node.has_input(7) else y


def _whole(node: Expansion, x: str) -> str:
    """The integers that these floats stand for."""
    node.graph.sums_integers = True
    return node("Cast", node("Round", x), to=onnx.TensorProto.INT32)


def _centred(node: Expansion, position: int, zero: str, axis: int) -> str:
    return _real(node, node.inputs[position], node.tensors.new_value(1.0), zero, axis)


def conv_integer(node: Expansion) -> str:
    factors = _centred(node, 0, _given(node, 2), 1), _centred(node, 1, _given(node, 3), 0)
    return _whole(node, node("Conv", *factors, **_attributes(node)))


def matmul_integer(node: Expansion) -> str:
    """A kernel multiplies bytes only with a constant zero point. A computed one is thus taken off afterwards."""
    zero, weights = _given(node, 2), _centred(node, 1, _given(node, 3), -1)
    is_computed = zero and node.value(zero) is None and math.prod(node.shape(zero)) == 1
    if not is_computed or node.value(weights) is None or len(node.shape(1)) != 2:
        return _whole(node, node("MatMul", _centred(node, 0, zero, -2), weights))
    middle = node.tensors.new_value(np.uint8(128) if node.dtype == "u8" else np.int8(0))  # which keeps the sums small
    sums = _whole(node, node("MatMul", _centred(node, 0, middle, -2), weights))
    excess = node("Sub", *(node("Cast", x, to=onnx.TensorProto.INT32) for x in (_scalar(node, zero), middle)))
    return node("Sub", sums, node("Mul", excess, _whole(node, node("ReduceSum", weights, [0], keepdims=0))))


def lstm(node: Expansion) -> list[str]:
    """Its weights are transposed. Its input and its state stay floats, which ONNX Runtime rounds at each step."""

    def weights(position: int, scale: int) -> str:
        stored = _needed(node, position)
        shape = [*node.shape(stored)[:1], 1, -1]
        scales, zeros = (node("Reshape", _needed(node, i), shape) for i in (scale, scale + 1))
        return node("Transpose", _real(node, stored, scales, zeros), perm=[0, 2, 1])

    operands = _needed(node, 0), weights(1, 8), weights(2, 10), *node.inputs[3:8]
    return node.several("LSTM", len(node.outputs), *operands, **_attributes(node))


def _elementwise(op: str, operands: int) -> Expander:
    def expand(node: Expansion) -> str:
        inputs = [_input(node, 3 * i) for i in range(operands)]
        return _output(node, node(op, *inputs, **_attributes(node)), 3 * operands)

    return expand


def _pooling(op: str) -> Expander:
    def expand(node: Expansion) -> str:
        x, rank = _input(node, 0), len(node.shape())
        if not node.attribute("channels_last", 0):
            return _output(node, node(op, x, **_attributes(node)), 3)
        y = node(op, node("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)]), **_attributes(node))
        return _output(node, node("Transpose", y, perm=[0, *range(2, rank), 1]), 3)

    return expand


def concat(node: Expansion) -> str:
    parts = [_input(node, position) for position in range(2, max(3, len(node.inputs)), 3)]
    return _output(node, node("Concat", *parts, **_attributes(node)), 0, like=2)


def softmax(node: Expansion) -> str:
    """It names the opset of the Softmax that it stands for. Before 13, that takes all axes from `axis` on as one."""
    x, axis = _input(node, 0), node.attribute("axis", -1)
    if node.attribute("opset", 13) >= 13:
        return _output(node, node("Softmax", x, axis=axis), 3)
    return _output(node, node("Reshape", node("Softmax", node("Flatten", x, axis=axis)), node("Shape", x)), 3)


def where(node: Expansion) -> str:
    return _output(node, node("Where", _needed(node, 0), _input(node, 1), _input(node, 4)), 7, like=1)


def _standard(op: str) -> Expander:
    """com.microsoft has twins of two standard operators, which allow 16-bit types in older opsets."""
    return lambda node: node(op, *node.inputs, **_attributes(node))


EXPANDERS: dict[str, Expander] = {
    "ConvInteger": conv_integer,
    "MatMulInteger": matmul_integer,
    "QLinearConv": conv,
    "QLinearMatMul": matmul,
}
MICROSOFT_EXPANDERS: dict[str, Expander] = {
    **{op: _standard(op) for op in ("DequantizeLinear", "QuantizeLinear")},
    **{f"QLinear{op}": _elementwise(op, 2) for op in ("Add", "Mul")},
    **{f"QLinear{op}": _elementwise(op, 1) for op in ("LeakyRelu", "Sigmoid")},
    **{f"QLinear{op}": _pooling(op) for op in ("AveragePool", "GlobalAveragePool")},
    "DynamicQuantizeLSTM": lstm,
    "QGemm": gemm,
    "QLinearConcat": concat,
    "QLinearSoftmax": softmax,
    "QLinearWhere": where,
}
