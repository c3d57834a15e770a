"""ONNX's reductions, Softmax and normalizations. A norm's scale and bias are steps after it, which fusion puts back."""

from collections.abc import Iterable

import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import Norm, Reduce, Softmax
from kernelwright.model.onnx_node import Converter, Source
from kernelwright.ops import fields

_REDUCTIONS = {"ReduceL2": "l2", "ReduceMax": "max", "ReduceMean": "mean", "ReduceMin": "min", "ReduceSum": "sum"}
_GLOBAL_POOLS = {"GlobalAveragePool": "mean", "GlobalMaxPool": "max"}


def _reduce(node: Source, axes: Iterable[int], operation: str) -> str:
    axes = tuple(sorted(axes))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(node.shape()))
    return node.add(Reduce(axes=axes, operation=operation), shape)


def reduction(node: Source, x: str) -> str:
    given, rank = node.attribute("axes") or node.integers(1, "axes"), len(node.shape())
    otherwise = () if node.attribute("noop_with_empty_axes") else range(rank)
    axes = node.axes(given or otherwise)
    result = _reduce(node, axes, _REDUCTIONS[node.op])
    if node.attribute("keepdims", 1):
        return result
    return node.reshaped(result, tuple(size for axis, size in enumerate(node.shape()) if axis not in axes))


def global_pool(node: Source, x: str) -> str:
    return _reduce(node, range(2, len(node.shape())), _GLOBAL_POOLS[node.op])


def softmax(node: Source, x: str) -> str:
    """Before opset 13 it takes all the axes from `axis` on as one."""
    (axis,) = node.axes([node.attribute("axis", -1 if node.opset >= 13 else 1)])
    axes = [axis] if node.opset >= 13 else range(axis, len(node.shape()))
    return node.add(Softmax(axes=tuple(axes)), node.shape())


def _norm(node: Source, first_axis: int, *, centred: bool = True, groups: int | None = None) -> str:
    """Over the axes from `first_axis` on."""
    if node.attribute("stash_type", onnx.TensorProto.FLOAT) != onnx.TensorProto.FLOAT:
        raise InputError("a stash_type other than float is not supported")
    epsilon = fields.shortest_decimal(node.attribute("epsilon", 1e-5))
    axes = tuple(range(first_axis, len(node.shape())))
    return node.add(Norm(axes=axes, groups=groups, epsilon=epsilon, centred=centred), node.shape())


def _channels(node: Source) -> int:
    if len(node.shape()) < 2:
        raise InputError(f"its input must have a batch and channels, not the shape {node.shape()}")
    return node.fixed(node.shape()[1], "its number of channels")


def _scaled(node: Source, x: str) -> str:
    scale, bias = node.channel_constants("scale", "bias")
    x = x if (scale == 1).all() else node.step("mul", x, scale)
    return node.step("add", x, bias) if bias.any() else x


def instance_normalization(node: Source, x: str) -> str:
    _channels(node)
    return _scaled(node, _norm(node, 2))


def group_normalization(node: Source, x: str) -> str:
    channels, groups = _channels(node), fields.integer("num_groups", node.attribute("num_groups"))
    if channels % groups:
        raise InputError(f"num_groups {groups} must divide the {channels} channels")
    return _scaled(node, _norm(node, 1, groups=groups))


def layer_normalization(node: Source, x: str) -> str:
    """LayerNormalization, and RMSNormalization, which is the same but for the mean and the bias."""
    if any(node.outputs[1:]):
        raise InputError("its outputs for training are not supported; export the model for inference")
    (axis,) = node.axes([node.attribute("axis", -1)])
    scaled = node.step("mul", _norm(node, axis, centred=node.op == "LayerNormalization"), node.inputs[1])
    return node.step("add", scaled, node.inputs[2]) if node.has_input(2) else scaled


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_REDUCTIONS, reduction),
    **dict.fromkeys(_GLOBAL_POOLS, global_pool),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), layer_normalization),
    "GroupNormalization": group_normalization,
    "InstanceNormalization": instance_normalization,
    "Softmax": softmax,
}
