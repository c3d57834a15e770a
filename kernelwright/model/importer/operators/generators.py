"""ONNX's operators that make a tensor from a shape, from chance or from a mask, and sizes that are read as data."""

import math
import zlib
from collections.abc import Callable

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import Reshape, Shape
from kernelwright.model.importer.expansion import Expander, Expansion
from kernelwright.model.importer.operators.arrays import joined
from kernelwright.model.importer.size_arithmetic import Arithmetic, as_ratios
from kernelwright.model.importer.source import ELEMENT_DTYPES, AnyDType, Converter, Source, Span
from kernelwright.ops import fields
from kernelwright.ops.dtypes import FLOATS
from kernelwright.ops.generators import RANDOM_BITS, NonZero, RandomBits, Range, Sizes
from kernelwright.ops.scans import Scan
from kernelwright.ops.sizes import Extent, Size, is_measured, typical


def write_sizes(node: Source, tensor: str) -> None:
    """Gives a tensor that the file computes from open sizes a kernel that writes it."""
    ratios, dtype = as_ratios(node.computed[tensor]).ravel(), node.dtype_of(tensor)

    def written(values: list[int]) -> str:
        is_open = any(isinstance(value, Size) for value in values)
        return node.operation(Sizes(values=values))[0] if is_open else node.new_constant(np.array(values), "i64")

    result = node.cast(written([ratio.numerator for ratio in ratios]), dtype)
    if any(ratio.denominator != 1 for ratio in ratios):
        result = node.step("div", result, node.cast(written([ratio.denominator for ratio in ratios]), dtype))
    node.add(Reshape(inputs=[result], outputs=[tensor]), node.shape(tensor))


def constant_of_shape(node: Source, _: str) -> str:
    given = node.attribute("value")
    value = np.zeros(1, np.float32) if given is None else onnx.numpy_helper.to_array(given)
    if (dtype := ELEMENT_DTYPES.get(onnx.helper.np_dtype_to_tensor_dtype(value.dtype))) is None:
        raise InputError(f"a tensor of {value.dtype} is not supported")
    return node.expanded(node.new_constant(value.item(), dtype), tuple(node.extents(0, "shape") or ()))


def _equals(node: Source, tensor: str, number: int) -> bool:
    return tensor in node.graph.constants and bool(node.graph.constants[tensor] == number)


def _range_length(node: Source, start: str, limit: str, delta: str) -> Extent:
    known = [node.graph.constants.get(name, node.computed.get(name)) for name in (start, limit, delta)]
    if all(value is not None for value in known):
        return Arithmetic(onnx.NodeProto(), known, node.opset, node.sizes, node.title).range_length()
    distance = limit if _equals(node, start, 0) else node.step("sub", limit, start)
    if node.dtype in FLOATS:
        distance = node.cast(node.step("ceil", node.step("div", distance, delta)), "i64")
    elif not _equals(node, delta, 1):  # away from zero
        distance = node.step(
            "div", node.step("add", distance, node.step("sub", delta, node.step("sign", delta))), delta
        )
    length: Extent = node.measured(distance, "size")[0]
    return length


def range_(node: Source, start: str) -> str:
    node.attribute("stash_type")  # kernels compute in f32 anyway
    if any(math.prod(node.shape(position)) != 1 for position in range(3)):
        raise InputError("its start, limit and delta must be one number each")
    start, limit, delta = node.inputs
    if _equals(node, delta, 0):
        raise InputError("its delta is 0, so it never ends")
    length = _range_length(node, start, limit, delta)
    if is_measured(length) or isinstance(length, int):
        length = node.sizes.larger(0, length)
    if length == 0:
        return node.new_constant(np.empty(0), node.dtype)
    result = node.cast(node.operation(Range(length=length))[0], node.dtype)
    result = result if _equals(node, delta, 1) else node.step("mul", result, delta)
    return result if _equals(node, start, 0) else node.step("add", result, start)


def non_zero(node: Source, x: str) -> str:
    if not (shape := node.shape()):
        raise InputError("its input must have at least one axis")
    elements = math.prod(shape)
    marks = node.reshaped(node.cast(node.cast(x, "bool"), "i32"), (elements,))
    (totals,) = node.operation(Scan(input=(elements,), dtype="i32", axis=0, operation="sum"), marks)
    # The total is read even of an empty tensor, so a zero stands in front.
    ends = totals
    if node.sizes.may_be_zero(elements):
        ends = joined(node, [node.new_constant(np.zeros(1), "i32"), totals], 0)
    last = node.sliced(ends, {0: Span(node.shape(ends)[0] - 1, 1)})
    (count,) = node.measured(last, "count", max(1, typical(elements) // 2))
    node.require(count, ">=", 0, "the number of its results")
    return node.operation(NonZero(input=shape, count=count), totals)[0]


def _uniform(node: Source, shape: Shape, seed: float | None) -> str:
    """From 0 up to 1, which is left out. Draws with the same seed are told apart by their order in the file."""
    graph = node.graph
    key = zlib.crc32(repr((seed, graph.seeds.count(seed))).encode())
    graph.seeds.append(seed)
    graph.call_number = graph.call_number or graph.new_tensor("call", (1,), "i64")
    (bits,) = node.operation(RandomBits(length=math.prod(shape)), graph.call_number, key=np.array([key], np.uint32))
    return node.step("mul", node.cast(node.reshaped(bits, shape), "f32"), 2.0**-RANDOM_BITS)


def random(node: Source) -> str:
    """RandomUniform, RandomNormal, and the two that take the shape of a tensor."""
    if node.op.endswith("Like"):
        shape, dtype = node.shape(), ELEMENT_DTYPES.get(node.attribute("dtype"), node.dtype)
    else:
        shape, dtype = tuple(node.attribute("shape")), ELEMENT_DTYPES.get(node.attribute("dtype"), "f32")
    if dtype not in FLOATS:
        raise InputError(f"its dtype must be a float, not {dtype}")

    def number(name: str, default: float) -> float:
        return fields.number(name, node.attribute(name, default))

    step, seed = node.step, node.attribute("seed")
    draw = _uniform(node, shape, seed)
    if "Uniform" in node.op:
        offset = number("low", 0)
        scale = number("high", 1) - offset
    else:  # by the Box-Muller transform
        radius = step("sqrt", step("mul", step("log", step("sub", 1, draw)), -2))
        draw = step("mul", radius, step("cos", step("mul", _uniform(node, shape, seed), 2 * math.pi)))
        offset, scale = number("mean", 0), number("scale", 1)
    draw = draw if scale == 1 else step("mul", draw, scale)
    return node.cast(step("add", draw, offset) if offset else draw, dtype)


def _uniform_like(node: Expansion, tensor: str) -> str:
    return node("RandomUniformLike", tensor, dtype=onnx.TensorProto.FLOAT, seed=node.attribute("seed"))


def _in_dtype(node: Expansion, tensor: str, default: int) -> str:
    return node("Cast", tensor, to=node.attribute("dtype", default))


def _element(node: Expansion) -> int:
    return int(node.tensors.types[node.proto.input[0]].tensor_type.elem_type)


def bernoulli(node: Expansion) -> str:
    chances = node("Cast", node.inputs[0], to=onnx.TensorProto.FLOAT)
    return _in_dtype(node, node("Less", _uniform_like(node, chances), chances), _element(node))


def multinomial(node: Expansion) -> str:
    """A sample's class is the number of classes whose running total of probability it has passed."""
    logits = node("Cast", node.inputs[0], to=onnx.TensorProto.FLOAT)
    totals = node("Unsqueeze", node("CumSum", node("Softmax", logits, axis=1), 1), [1])
    whole = node("Gather", totals, [-1], axis=2)  # 1, but for rounding
    draws = _uniform_like(node, node("Expand", whole, [1, node.attribute("sample_size", 1), 1]))
    passed = node("Cast", node("LessOrEqual", totals, node("Mul", draws, whole)), to=onnx.TensorProto.INT32)
    return _in_dtype(node, node("ReduceSum", passed, [2], keepdims=0), onnx.TensorProto.INT32)


def eye_like(node: Expansion) -> str:
    if len(node.shape()) != 2:
        raise InputError(f"its input must be a matrix, not of the shape {node.shape()}")
    rows, columns = (node("Range", 0, np.array(size, object), 1) for size in node.shape())
    diagonal = node("Unsqueeze", node("Add", rows, node.attribute("k", 0)), [1])
    return _in_dtype(node, node("Equal", diagonal, columns), _element(node))


def compress(node: Expansion) -> str:
    x, axis = node.inputs[0], node.attribute("axis")
    places = node("Squeeze", node("NonZero", node.inputs[1]), [0])
    return node("Gather", node("Reshape", x, [-1]) if axis is None else x, places, axis=axis or 0)


CONVERTERS: dict[str, Converter] = {
    "ConstantOfShape": AnyDType(constant_of_shape),
    "NonZero": AnyDType(non_zero),
    "Range": AnyDType(range_),
}
EXPANDERS: dict[str, Expander] = {
    "Bernoulli": bernoulli,
    "Compress": compress,
    "EyeLike": eye_like,
    "Multinomial": multinomial,
}
# These are never constants, whatever their inputs are.
RANDOM: dict[str, Callable[[Source], str]] = dict.fromkeys(
    ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), random
)
