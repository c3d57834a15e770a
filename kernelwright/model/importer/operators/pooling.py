"""ONNX's pooling and unpooling."""

from collections.abc import Sequence
from typing import Any

from kernelwright.errors import InputError
from kernelwright.model.graph import INDEX_DTYPE
from kernelwright.model.importer.operators.images import (
    add_layer,
    image_shape,
    per_axis,
    spatial_attribute,
    window_padding,
)
from kernelwright.model.importer.source import AnyDType, Converter, Source
from kernelwright.ops import MaxPool, MaxUnpool
from kernelwright.ops.averaging import AveragePool
from kernelwright.ops.dtypes import FLOATS
from kernelwright.ops.sizes import Extent


def _window(node: Source) -> dict[str, Any]:
    return {
        "input": image_shape(node),
        "kernel": spatial_attribute(node, "kernel_shape", 1),
        "stride": spatial_attribute(node, "strides", 1),
        "padding": window_padding(node),
    }


def _sliding_window(node: Source) -> dict[str, Any]:
    return _window(node) | {
        "dilation": spatial_attribute(node, "dilations", 1),
        "ceil_mode": bool(node.attribute("ceil_mode")),
    }


def _is_global(pool: MaxPool) -> bool:
    return pool.kernel == pool.input[2:] and {*pool.pads} == {0} and {*pool.dilation} == {1}


def _reduce_image(node: Source, x: str, operation: str) -> str:
    return node.reduced(x, range(2, len(node.shape())), operation)


@AnyDType
def max_pool(node: Source, x: str) -> str:
    indices = node.has_output(1)
    mode = "column_major" if node.attribute("storage_order") else "tensor"
    options: dict[str, Any] = {"indices": True, "index_mode": mode} if indices else {}
    problem = MaxPool(**_sliding_window(node), **options)
    if indices:
        node.graph.dtypes[node.outputs[1]] = INDEX_DTYPE
    elif _is_global(problem) and node.dtype in FLOATS:
        return _reduce_image(node, x, "max")
    return add_layer(node, problem, outputs=node.outputs[: 1 + indices])


def _keeps_batch_and_channels(node: Source, sizes: Sequence[Extent]) -> bool:
    """False if the output's sizes cannot begin as the input's do. Open sizes are required to."""
    subject = f"{node.title}: to fit the output's shape, the input's"
    pairs = zip(("batch", "channels"), node.shape(), sizes, strict=False)
    return len(sizes) > 1 and all(node.sizes.require(own, "==", size, f"{subject} {role}") for role, own, size in pairs)


def max_unpool(node: Source, x: str) -> str:
    window, size = _window(node), None
    if len(node.shape(1)) != len(node.shape()):
        raise InputError(f"its indices have the shape {node.shape(1)}, but its values {node.shape()}")
    for axis, (own, needed) in enumerate(zip(node.shape(1), node.shape(), strict=True)):
        node.require(own, "==", needed, f"to match its values, axis {axis} of its indices")
    if wanted := node.extents(2, "output_shape"):
        if not _keeps_batch_and_channels(node, wanted):
            raise InputError(f"output_shape {wanted} must keep the batch and the channels of the shape {node.shape()}")
        size = per_axis(node, "output_shape", wanted[2:], 1)
    return add_layer(node, MaxUnpool(**window, size=size, index_mode="tensor"), inputs=node.inputs[:2])


def global_pool(node: Source, x: str) -> str:
    return _reduce_image(node, x, "max" if node.op == "GlobalMaxPool" else "mean")


def average_pool(node: Source, x: str) -> str:
    problem = AveragePool(**_sliding_window(node), count_padding=bool(node.attribute("count_include_pad")))
    return _reduce_image(node, x, "mean") if _is_global(problem.windows) else add_layer(node, problem)


def lp_pool(node: Source, x: str) -> str:
    """The kernels square the taps and take the root themselves. Other powers are steps around a sum."""
    if (p := node.attribute("p", 2)) < 1:
        raise InputError(f"p must be at least 1, not {p}")
    if p != 2:
        x = node.step("abs", x) if p == 1 else node.step("pow", node.step("abs", x), p)
    if node.op == "GlobalLpPool":
        y = _reduce_image(node, x, "l2" if p == 2 else "sum")
    else:
        y = add_layer(node, AveragePool(**_sliding_window(node), quadratic=p == 2, sums=True), inputs=[x])
    return y if p <= 2 else node.step("pow", y, 1 / p)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": average_pool,
    "GlobalAveragePool": global_pool,
    "GlobalLpPool": lp_pool,
    "GlobalMaxPool": global_pool,
    "LpPool": lp_pool,
    "MaxPool": max_pool,
    "MaxUnpool": max_unpool,
}
