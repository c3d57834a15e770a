"""ONNX's reductions and Softmax."""

from collections.abc import Iterable

from kernelwright.model.graph import Reduce, Softmax
from kernelwright.model.onnx_node import Converter, Source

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


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_REDUCTIONS, reduction),
    **dict.fromkeys(_GLOBAL_POOLS, global_pool),
    "Softmax": softmax,
}
