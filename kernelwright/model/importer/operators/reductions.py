"""ONNX's reductions and Softmax."""

from collections.abc import Sequence

from kernelwright.model.graph import LogSoftmax, Softmax
from kernelwright.model.importer.source import AnyDType, Converter, Source
from kernelwright.ops.dtypes import FLOATS
from kernelwright.ops.reduction import FLOAT_OPERATIONS

_REDUCTIONS = {
    "ReduceL1": "sum",
    "ReduceL2": "l2",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum",
}


def _with_kept_axes(node: Source, result: str, axes: Sequence[int]) -> str:
    if node.attribute("keepdims", 1):
        return result
    return node.reshaped(result, tuple(size for axis, size in enumerate(node.shape()) if axis not in axes))


@AnyDType
def reduction(node: Source, x: str) -> str:
    """Roots and logarithms of integers are taken in f32, and rounded towards zero."""
    given, rank = node.attribute("axes") or node.integers(1, "axes"), len(node.shape())
    otherwise = () if node.attribute("noop_with_empty_axes") else range(rank)
    axes, operation = node.axes(given or otherwise), _REDUCTIONS[node.op]
    if node.op == "ReduceL1":
        x = node.step("abs", x)
    elif node.op == "ReduceSumSquare":
        x = node.step("mul", x, x)
    elif operation in FLOAT_OPERATIONS and node.dtype not in FLOATS:
        x = node.cast(x, "f32")
    return _with_kept_axes(node, node.cast(node.reduced(x, axes, operation), node.dtype), axes)


@AnyDType
def search(node: Source, x: str) -> str:
    """ArgMax and ArgMin."""
    axes, operation = node.axes([node.attribute("axis", 0)]), node.op.lower()
    operation = f"last_{operation}" if node.attribute("select_last_index") else operation
    return _with_kept_axes(node, node.reduced(x, axes, operation), axes)


def softmax(node: Source, x: str) -> str:
    """Softmax and LogSoftmax. Before opset 13 they take all the axes from `axis` on as one."""
    (axis,) = node.axes([node.attribute("axis", -1 if node.opset >= 13 else 1)])
    axes = [axis] if node.opset >= 13 else range(axis, len(node.shape()))
    return node.add((Softmax if node.op == "Softmax" else LogSoftmax)(axes=tuple(axes)), node.shape())


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_REDUCTIONS, reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), search),
    **dict.fromkeys(("Softmax", "LogSoftmax"), softmax),
}
