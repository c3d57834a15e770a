"""ONNX's operators that reduce axes, as pooling layers; and the normalizations, which are those and formulas."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import Layer, Reshape
from kernelwright.model.onnx_node import Converter, Source
from kernelwright.ops import MaxPool, fields
from kernelwright.ops.averaging import AveragePool

# Only the average of a whole image is summed in blocks. Any other is one sum, which rounds too much beyond this length.
_LONGEST_WINDOW = 1 << 14
# The reciprocal of the least normal f16.
_HALF_RANGE = 1 << 14


def _pooled(node: Source, x: str, axes: Sequence[int], pool: type[AveragePool | MaxPool], **options: Any) -> str:
    """One window over the axes, which stay, with the size 1."""
    shape = node.shape(x)
    result = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    length = math.prod(shape[axis] for axis in axes)
    accurate = pool is MaxPool or length <= _LONGEST_WINDOW or math.prod(result[2:]) == 1
    if len(shape) in (3, 4) and min(axes, default=2) >= 2 and accurate:
        kernel = [size // kept for size, kept in zip(shape, result, strict=True)][2:]
        problem = pool(input=(*shape[:2], *(1, *shape[2:])[-2:]), kernel=(1, *kernel)[-2:], **options)
        return node.add(Layer(problem=problem, inputs=[x]), result)
    # Any other reduction is that of a matrix's rows, in runs. Neighbouring axes get there without a copy.
    end = max(axes, default=-1) + 1
    order = [*sorted(range(end), key=lambda axis: axis in axes), *range(end, len(shape))]
    runs, columns = math.prod(result[:end]), math.prod(shape[end:])
    matrix = node.reshaped(node.transposed(x, order), (runs * length, columns))
    problem = pool(input=(runs, columns, 1, length), kernel=(1, length), **options)
    return node.reshaped(node.add(Layer(problem=problem, inputs=[matrix]), (runs, columns)), result)


def _mean(node: Source, x: str, axes: Sequence[int]) -> str:
    return _pooled(node, x, axes, AveragePool)


def maximum(node: Source, x: str, axes: Sequence[int]) -> str:
    if len(node.shape(x)) == 4 and sorted(axes) == [2, 3]:
        # Kernels have a lane or a work item for each window, so they need many windows: first each column is one.
        x, axes = _pooled(node, x, [2], MaxPool), [3]
    return _pooled(node, x, axes, MaxPool)


def _root_mean_square(node: Source, x: str, axes: Sequence[int]) -> str:
    return _pooled(node, x, axes, AveragePool, quadratic=True)


def _count(node: Source, axes: Sequence[int]) -> int:
    return math.prod(node.shape()[axis] for axis in axes)


_REDUCTIONS: dict[str, Callable[[Source, str, Sequence[int]], str]] = {
    "ReduceMean": _mean,
    "ReduceMax": maximum,
    "ReduceMin": lambda node, x, axes: node.step("mul", maximum(node, node.step("mul", x, -1), axes), -1),
    "ReduceSum": lambda node, x, axes: node.step("mul", _mean(node, x, axes), _count(node, axes)),
    "ReduceL2": lambda node, x, axes: node.step("mul", _root_mean_square(node, x, axes), _count(node, axes) ** 0.5),
}


def reduction(node: Source, x: str) -> str:
    given, rank = node.attribute("axes") or node.integers(1, "axes"), len(node.shape())
    otherwise = () if node.attribute("noop_with_empty_axes") else range(rank)
    axes = node.axes(given or otherwise)
    result = _REDUCTIONS[node.op](node, x, axes)
    if node.attribute("keepdims", 1):
        return result
    return node.reshaped(result, tuple(size for axis, size in enumerate(node.shape()) if axis not in axes))


def global_pool(node: Source, x: str) -> str:
    return (_mean if node.op == "GlobalAveragePool" else maximum)(node, x, range(2, len(node.shape())))


def softmax(node: Source, x: str) -> str:
    """Before opset 13 it takes all the axes from `axis` on as one."""
    (axis,) = node.axes([node.attribute("axis", -1 if node.opset >= 13 else 1)])
    axes = [axis] if node.opset >= 13 else range(axis, len(node.shape()))
    powers = node.step("exp", node.step("sub", x, maximum(node, x, axes)))
    if (count := _count(node, axes)) <= _HALF_RANGE:
        return node.step("div", powers, _REDUCTIONS["ReduceSum"](node, powers, axes))
    # In f16 the sum of so many could overflow and their mean vanish. The mean of these does neither.
    powers = node.step("mul", powers, _HALF_RANGE)
    return node.step("div", node.step("div", powers, _mean(node, powers, axes)), count)


def _standardized(node: Source, x: str, axes: Sequence[int], groups: int | None = None) -> str:
    """With the mean 0 and the variance 1 over the axes, and over each of some groups of channels.

    The variance is that of the centred values, so a large mean costs no digits. Only its root is stored, which
    fits in f16 wherever the data does.
    """

    def measured(measure: Callable[[Source, str, Sequence[int]], str], tensor: str) -> str:
        each = measure(node, tensor, axes)
        if groups is None or groups == (shape := node.shape(each))[1]:
            return each
        rows = node.reshaped(each, (shape[0] * groups, shape[1] // groups))
        return node.reshaped(node.expanded(measure(node, rows, [1]), node.shape(rows)), shape)

    if node.attribute("stash_type", onnx.TensorProto.FLOAT) != onnx.TensorProto.FLOAT:
        raise InputError("a stash_type other than float is not supported")
    centred = node.step("sub", x, measured(_mean, x))
    deviation = measured(_root_mean_square, centred)
    variance = node.step("add", node.step("mul", deviation, deviation), node.attribute("epsilon", 1e-5))
    return node.step("div", centred, node.step("sqrt", variance))


def _spatial_axes(node: Source, x: str) -> range:
    if len(shape := node.shape(x)) < 2:
        raise InputError(f"its input must have a batch and channels, not the shape {shape}")
    return range(2, len(shape))


def _scaled(node: Source, x: str) -> str:
    scale, bias = node.channel_constants("scale", "bias")
    x = x if (scale == 1).all() else node.step("mul", x, scale)
    return node.step("add", x, bias) if bias.any() else x


def instance_normalization(node: Source, x: str) -> str:
    """PyTorch writes a group normalization as this one on a reshaped image, which in NHWC would take copies."""
    _spatial_axes(node, x)
    (batch, groups, *_), before = node.shape(), node.graph.producers().get(x)
    if isinstance(before, Reshape) and len(image := node.shape(before.inputs[0])) > 2:
        x = before.inputs[0] if image[0] == batch and image[1] % groups == 0 else x
    return _scaled(node, node.reshaped(_standardized(node, x, _spatial_axes(node, x), groups), node.shape()))


def group_normalization(node: Source, x: str) -> str:
    axes, groups = _spatial_axes(node, x), fields.integer("num_groups", node.attribute("num_groups"))
    if node.shape()[1] % groups:
        raise InputError(f"num_groups {groups} must divide the {node.shape()[1]} channels")
    return _scaled(node, _standardized(node, x, axes, groups))


def layer_normalization(node: Source, x: str) -> str:
    if any(node.outputs[1:]):
        raise InputError("its outputs for training are not supported; export the model for inference")
    (axis,) = node.axes([node.attribute("axis", -1)])
    scaled = node.step("mul", _standardized(node, x, range(axis, len(node.shape()))), node.inputs[1])
    return node.step("add", scaled, node.inputs[2]) if node.has_input(2) else scaled


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_REDUCTIONS, reduction),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), global_pool),
    "GroupNormalization": group_normalization,
    "InstanceNormalization": instance_normalization,
    "LayerNormalization": layer_normalization,
    "Softmax": softmax,
}
