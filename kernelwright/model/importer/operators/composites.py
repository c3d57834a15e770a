"""Operators that are too rare for kernels of their own, written as others."""

import math
from typing import Any

import onnx

from kernelwright.errors import InputError
from kernelwright.model.importer.expansion import Expander, Expansion
from kernelwright.ops import fields


def local_response_normalization(node: Expansion) -> str:
    """Its window moves along the channels. The squares are in float, where they do not overflow."""
    shape, size = node.shape(), fields.integer("size", node.attribute("size"))
    if len(shape) < 2:
        raise InputError(f"its input must have a batch and channels, not the shape {shape}")
    x = node("Cast", node.inputs[0], to=onnx.TensorProto.FLOAT)
    squares = node("Reshape", node("Mul", x, x), [shape[0], 1, shape[1], math.prod(shape[2:])])
    window = {"kernel_shape": [size, 1], "pads": [(size - 1) // 2, 0, size // 2, 0], "count_include_pad": 1}
    mean = node("Reshape", node("AveragePool", squares, **window), list(shape))
    base = node("Add", node("Mul", mean, node.attribute("alpha", 1e-4)), node.attribute("bias", 1.0))
    return node("CastLike", node("Div", x, node("Pow", base, node.attribute("beta", 0.75))), node.inputs[0])


def lp_normalization(node: Expansion) -> str:
    """Where the norm is zero, so is the result."""
    x, p = node.inputs[0], node.attribute("p", 2)
    if p not in (1, 2):
        raise InputError(f"p must be 1 or 2, not {p}")
    norm = node(f"ReduceL{p}", x, [node.attribute("axis", -1)])
    return node("Div", x, node("Add", norm, node("CastLike", node("Equal", norm, 0.0), x)))


def expm1(node: Expansion) -> str:
    """As tanh(x / 2) · (exp(x) + 1), which keeps its digits near 0."""
    x = node.inputs[0]
    return node("Mul", node("Tanh", node("Mul", x, 0.5)), node("Add", node("Exp", x), 1.0))


def log1p(node: Expansion) -> str:
    """Near 0, where 1 + x would lose the digits of x, it is 2 · atanh(x / (2 + x))."""
    x = node.inputs[0]
    near = node("Mul", node("Atanh", node("Div", x, node("Add", x, 2.0))), 2.0)
    return node("Where", node("Less", node("Abs", x), 0.5), near, node("Log", node("Add", x, 1.0)))


def center_crop_pad(node: Expansion) -> str:
    """An odd element is added or removed at the end."""
    axes, sizes = node.axes(node.attribute("axes") or range(len(node.shape()))), node.extents(1, "shape") or []
    if len(sizes) != len(axes):
        raise InputError(f"its shape {sizes} must have a size for each of the axes {axes}")
    growths = [size - node.shape()[axis] for axis, size in zip(axes, sizes, strict=True)]
    before = [node.sizes.larger(0, growth) // 2 - node.sizes.larger(0, -growth) // 2 for growth in growths]
    after = [growth - front for growth, front in zip(growths, before, strict=True)]
    return node("Pad", node.inputs[0], before + after, "", axes)


def reverse_sequence(node: Expansion) -> str:
    shape, axes = node.shape(), (node.attribute("batch_axis", 1), node.attribute("time_axis", 0))
    if sorted(axes) != [0, 1] or len(shape) < 2:
        raise InputError(f"batch_axis and time_axis must be the first two axes of the shape {shape}, not {axes}")
    batch, time = ([-1 if axis == own else 1 for axis in range(len(shape))] for own in axes)
    steps = node("Reshape", node("Range", 0, shape[axes[1]], 1), time)
    lengths = node("Reshape", node.inputs[1], batch)
    indices = node("Where", node("Less", steps, lengths), node("Sub", node("Sub", lengths, 1), steps), steps)
    return node("GatherElements", node.inputs[0], node("Expand", indices, list(shape)), axis=axes[1])


def _padded(node: Expansion, x: str, axis: int, size: Any) -> str:
    """With zeros at the end of an axis, up to that size."""
    return node("Pad", x, [0, size - node.shape(x)[axis]], "", [axis])


def _overlap_added(node: Expansion, x: str, stride: int, dilation: int) -> str:
    """(A, taps, B, windows, C) to (A, B, places, C). Each value is added at the place window · stride + tap · dilation.

    A window is cut into pieces as long as the stride. Piece q lands q strides later, and reading the pieces' rows
    back as shorter ones shifts each by just that much. What remains is a sum over the pieces.
    """
    a, taps, b, windows, c = node.shape(x)
    pieces = (taps - 1) * dilation // stride + 1
    spaced = _padded(node, node("Reshape", x, [a, taps, 1, b, windows, c]), 2, dilation)
    whole = _padded(node, node("Reshape", spaced, [a, taps * dilation, b, windows, c]), 1, pieces * stride)
    x = node("Transpose", node("Reshape", whole, [a, pieces, stride, b, windows, c]), perm=[0, 3, 1, 4, 2, 5])
    length = windows + pieces - 1
    if pieces > 1:
        rows = node("Reshape", _padded(node, x, 3, length + 1), [a, b, pieces * (length + 1), stride, c])
        shifted = node("Reshape", _padded(node, rows, 2, pieces * length), [a, b, pieces, length, stride, c])
        x = node("ReduceSum", shifted, [2])
    return node("Reshape", x, [a, b, length * stride, c])


def col2im(node: Expansion) -> str:
    """PyTorch's `fold`, an axis at a time."""
    image, block = node.extents(1, "image_shape") or [], node.integers(2, "block_shape") or []
    rank = len(image)
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * 2 * rank
    if not rank or {len(block), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise InputError(f"its block_shape, strides, dilations and pads must fit the {rank} axes of its image_shape")
    if min(block + strides + dilations) < 1:
        raise InputError("its block_shape, strides and dilations must be positive")
    if len(node.shape()) != 3 or node.shape()[1] % math.prod(block) != 0:
        raise InputError(f"its input must have the shape (N, C × {math.prod(block)}, blocks), not {node.shape()}")
    x, batch, channels = node.inputs[0], node.shape()[0], node.shape()[1] // math.prod(block)
    spare = [image[i] + pads[i] + pads[rank + i] - (block[i] - 1) * dilations[i] - 1 for i in range(rank)]
    counts = [room // stride + 1 for room, stride in zip(spare, strides, strict=True)]
    node.require(node.shape()[2], "==", math.prod(counts), "to fit image_shape, its number of blocks")
    for i in range(rank):
        between = math.prod(block[i + 1 :]) * math.prod(image[:i])
        x = node("Reshape", x, [batch * channels, block[i], between, counts[i], math.prod(counts[i + 1 :])])
        x = _overlap_added(node, x, strides[i], dilations[i])
        x = node("Pad", x, [-pads[i], image[i] + pads[i] - node.shape(x)[2]], "", [2])
    return node("Reshape", x, [batch, channels, *image])


EXPANDERS: dict[str, Expander] = {
    "CenterCropPad": center_crop_pad,
    "Col2Im": col2im,
    "Expm1": expm1,
    "LRN": local_response_normalization,
    "Log1p": log1p,
    "LpNormalization": lp_normalization,
    "ReverseSequence": reverse_sequence,
}
