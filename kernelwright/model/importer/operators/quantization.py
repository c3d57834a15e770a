"""QuantizeLinear and DequantizeLinear.

For 8 bits with one constant scale, each is one step, which `passes.quantized` moves into its neighbours. Any other is
plain arithmetic, and the layers around it run on floats.
"""

import math

import onnx

from kernelwright.errors import InputError
from kernelwright.model.importer.source import ELEMENT_DTYPES, AnyDType, Converter, Source, Span
from kernelwright.model.importer.tensors import type_name
from kernelwright.ops.dtypes import DTYPES, QUANTIZED
from kernelwright.ops.elementwise import DEQUANTIZE, quantizing_operator

# Within this range, the products and quotients of a few scales are normal floats.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-40, 2.0**20


def _numbers(node: Source, dtype: str, parameters: list[str]) -> tuple[float, float] | None:
    """The scale and the zero point of 8-bit data, if they are constants that hold for the whole tensor."""
    values = [node.graph.constants.get(name) for name in parameters]
    numbers = [float(value.item()) for value in values if value is not None and value.size == 1]
    if dtype not in QUANTIZED or len(numbers) < len(values) or not _LEAST_SCALE <= numbers[0] <= _GREATEST_SCALE:
        return None
    return numbers[0], sum(numbers[1:], 0.0)


def _parameters(node: Source) -> list[str]:
    """The scale and the zero point, if there is one, as floats that broadcast to the first input."""
    given_axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)

    def broadcasting(name: str) -> str:
        if math.prod(node.shape(name)) == 1:
            constant = node.graph.constants.get(name)
            return node.reshaped(name, ()) if constant is None else node.new_constant(constant.reshape(()))
        (axis,) = node.axes([given_axis])
        if block:
            return _repeated(node, name, axis, block)
        return node.reshaped(name, (math.prod(node.shape(name)), *(1,) * (len(node.shape()) - axis - 1)))

    return [broadcasting(node.cast(name, "f32")) for name in node.inputs[1:] if name]


def _repeated(node: Source, values: str, axis: int, block: int) -> str:
    """Each value once for every element of its block. The last block may be shorter."""
    shape, rank = node.shape(values), len(node.shape())
    if len(shape) != rank:
        raise InputError(f"with block_size, its scale of the shape {shape} must have the rank of its input, {rank}")
    before, count, after, length = shape[:axis], shape[axis], shape[axis + 1 :], node.shape()[axis]
    node.require(count, "==", -(-length // block), f"to have a value for each block, axis {axis} of its scale")
    blocks = node.expanded(node.reshaped(values, (*before, count, 1, *after)), (*before, count, block, *after))
    joined = node.reshaped(blocks, (*before, count * block, *after))
    return node.sliced(joined, {axis: Span(0, length)})


def _output_dtype(node: Source, default: str) -> str:
    element = node.attribute("output_dtype")
    if element and element not in ELEMENT_DTYPES:
        raise InputError(f"its output has the type {type_name(element)}, which is not supported")
    return ELEMENT_DTYPES[element] if element else default


@AnyDType
def quantize(node: Source, x: str) -> str:
    node.attribute("saturate")  # it acts only on 8-bit floats
    if node.attribute("precision", 0) not in (0, onnx.TensorProto.FLOAT):
        raise InputError("a precision other than float is not supported")
    dtype, (scale, *zero) = _output_dtype(node, node.dtype_of(2) if node.has_input(2) else "u8"), _parameters(node)
    if numbers := _numbers(node, dtype, [scale, *zero]):
        return node.step(quantizing_operator(dtype), node.cast(x, "f32"), numbers=numbers)
    steps = node.step("rint", node.step("div", node.cast(x, "f32"), scale))
    shifted = node.step("add", steps, *zero) if zero else steps
    return node.cast(node.step("clip", shifted, numbers=DTYPES[dtype].limits), dtype)


@AnyDType
def dequantize(node: Source, x: str) -> str:
    scale, *zero = _parameters(node)
    if numbers := _numbers(node, node.dtype, [scale, *zero]):
        result = node.step(DEQUANTIZE, x, numbers=numbers)
    else:
        steps = node.cast(x, "f32")
        result = node.step("mul", node.step("sub", steps, *zero) if zero else steps, scale)
    return node.cast(result, _output_dtype(node, node.dtype_of(1)))


CONVERTERS: dict[str, Converter] = {"DequantizeLinear": dequantize, "QuantizeLinear": quantize}
