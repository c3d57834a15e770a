"""ONNX's operators on images, as layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.graph import INDEX_DTYPE, Reduce
from kernelwright.model.onnx_images import (
    add_layer,
    image_shape,
    per_axis,
    result_shape,
    spatial_attribute,
    window_padding,
)
from kernelwright.model.onnx_node import Converter, Source
from kernelwright.model.size_tensors import Ratio, as_ratio, require_exact_product
from kernelwright.ops import Conv, ConvTranspose, DepthToSpace, MaxPool, MaxUnpool, SpaceToDepth, Upsample, fields
from kernelwright.ops.averaging import AveragePool
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Extent, Size, UndecidedError, bounds
from kernelwright.ops.upsample import COORDINATES, ROUNDINGS, exact_scale


def _convolution(node: Source) -> tuple[dict[str, Any], Array]:
    """The fields that both convolutions have, and the weights with two spatial axes."""
    image, weights = image_shape(node), node.constant(1, "weights")
    kernel = per_axis(node, "the weights' kernel", weights.shape[2:], 1)
    if (declared := tuple(node.attribute("kernel_shape", weights.shape[2:]))) != weights.shape[2:]:
        raise InputError(f"kernel_shape {list(declared)} differs from the weights' shape {weights.shape}")
    geometry = {"stride": spatial_attribute(node, "strides", 1), "dilation": spatial_attribute(node, "dilations", 1)}
    geometry |= {
        "input": image,
        "kernel": kernel,
        "padding": window_padding(node),
        "groups": node.attribute("group", 1),
    }
    return geometry, weights.reshape(*weights.shape[:2], *kernel)


def _add_convolution(node: Source, problem: Convolution, weights: Array) -> str:
    bias = node.optional_constant(2, "bias")
    operands = {
        "weights": weights.astype(np.float32, copy=False),
        "bias": np.zeros(problem.out_channels, np.float32) if bias is None else bias.astype(np.float32),
    }
    problem.prepare(**operands)
    explicit = all(not isinstance(pad, Size) and pad >= 0 for pad in problem.pads)
    return add_layer(node, problem.replace(padding=problem.pads) if explicit else problem, operands=operands)


def conv(node: Source, x: str) -> str:
    geometry, weights = _convolution(node)
    return _add_convolution(node, Conv(out_channels=len(weights), **geometry), weights)


def conv_transpose(node: Source, x: str) -> str:
    geometry, weights = _convolution(node)
    geometry |= {"out_channels": weights.shape[1] * geometry["groups"]}
    extra = spatial_attribute(node, "output_padding", 0)
    if wanted := node.attribute("output_shape"):
        # It overrides pads. Some exporters put N and C before it; one beyond the unpadded size extends the far side.
        wanted = per_axis(node, "output_shape", wanted[2:] if len(wanted) == len(node.shape()) else wanted, 1)
        unpadded: dict[str, Any] = geometry | {"padding": 0, "output_padding": extra}
        whole = ConvTranspose(**unpadded).output[2:]
        totals = [node.fixed(whole[axis], "with output_shape, its size") - wanted[axis] for axis in (0, 1)]
        extra = extra[0] - min(0, totals[0]), extra[1] - min(0, totals[1])
        split = "same_upper" if geometry["padding"] == "same_upper" else "same_lower"
        geometry["padding"] = fields.split_padding(split, [max(0, total) for total in totals])
    return _add_convolution(node, ConvTranspose(**geometry, output_padding=extra), weights)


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
    return pool.kernel == pool.input[2:] and pool.pads == (0, 0, 0, 0) and pool.dilation == (1, 1)


def _reduce_image(node: Source, pool: MaxPool, operation: str) -> str:
    return node.add(Reduce(axes=tuple(range(2, len(node.shape()))), operation=operation), result_shape(node, pool))


def max_pool(node: Source, x: str) -> str:
    indices = node.has_output(1)
    if node.attribute("storage_order") and indices:
        raise InputError("storage_order 1 (indices in column-major order) is not supported")
    options: dict[str, Any] = {"indices": True, "index_mode": "tensor"} if indices else {}
    problem = MaxPool(**_sliding_window(node), **options)
    if indices:
        node.graph.dtypes[node.outputs[1]] = INDEX_DTYPE
    elif _is_global(problem):
        return _reduce_image(node, problem, "max")
    return add_layer(node, problem, outputs=node.outputs[: 1 + indices])


def _keeps_batch_and_channels(node: Source, sizes: Sequence[Extent]) -> bool:
    """False if the output's sizes cannot begin as the input's do. An open batch is required to."""
    subject = f"{node.title}: to fit the output's shape, the input's batch"
    return tuple(sizes[1:2]) == node.shape()[1:2] and node.sizes.require(node.shape()[0], "==", sizes[0], subject)


def max_unpool(node: Source, x: str) -> str:
    window, size = _window(node), None
    if len(node.shape(1)) == len(node.shape()):
        for axis, sizes in enumerate(zip(node.shape(1), node.shape(), strict=True)):
            node.require(sizes[0], "==", sizes[1], f"to match its values, axis {axis} of its indices")
    else:
        raise InputError(f"its indices have the shape {node.shape(1)}, but its values {node.shape()}")
    if wanted := node.extents(2, "output_shape"):
        if not _keeps_batch_and_channels(node, wanted):
            raise InputError(f"output_shape {wanted} must keep the batch and the channels of the shape {node.shape()}")
        size = per_axis(node, "output_shape", wanted[2:], 1)
    return add_layer(node, MaxUnpool(**window, size=size, index_mode="tensor"), inputs=node.inputs[:2])


def average_pool(node: Source, x: str) -> str:
    problem = AveragePool(**_sliding_window(node), count_padding=bool(node.attribute("count_include_pad")))
    return _reduce_image(node, problem.windows, "mean") if _is_global(problem.windows) else add_layer(node, problem)


def _resize_conventions(node: Source) -> dict[str, Any]:
    mode = fields.choice("mode", node.attribute("mode", "nearest"), ("nearest", "linear"))
    name = "coordinate_transformation_mode"
    coordinates = fields.choice(name, node.attribute(name, "half_pixel"), COORDINATES)
    rounding = fields.choice("nearest_mode", node.attribute("nearest_mode", "round_prefer_floor"), ROUNDINGS)
    # By the specification these act only in the cubic, cropping and antialiased forms, which are refused.
    for inactive in ("cubic_coeff_a", "extrapolation_value", "exclude_outside"):
        node.attribute(inactive)
    return {
        "mode": "nearest" if mode == "nearest" else "bilinear",
        "coordinates": coordinates,
        "align_corners": coordinates == "align_corners",
        "rounding": rounding if mode == "nearest" else None,
    }


def reaching_scale(size: Extent, scale: float) -> float:
    """The scale, raised where only its rounding to float32 would cost a pixel: 10 × 0.7 is 7, not 6.9999999."""
    if isinstance(size, Size):
        if not 0 < scale < math.inf:
            return scale
        meant = exact_scale(scale)
        return float(meant) if float(meant) >= meant else math.nextafter(float(meant), math.inf)
    with np.errstate(over="ignore"):
        length = float(np.float32(size) * np.float32(scale))
    return math.nextafter(length / size, math.inf) if length.is_integer() and size * scale < length else scale


def _scaled_size(node: Source, size: Extent, scale: Ratio) -> Any:
    """For a scale that the file computes from open sizes, as target / size."""
    if node.sizes.agree([size], [scale.denominator]):
        return scale.numerator
    if size * scale.numerator % scale.denominator != 0:
        raise UndecidedError(f"its scale {scale} depends on an open size, and does not make a whole size of {size}")
    return size * scale.numerator // scale.denominator


def _resize_target(node: Source) -> dict[str, Any]:
    """The field `scale` or `size`."""
    shape, policy = node.shape(), node.attribute("keep_aspect_ratio_policy", "stretch")
    policy = fields.choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    axes = node.axes(node.attribute("axes") or range(len(shape)))
    computed = node.computed.get(node.inputs[2]) if node.has_input(2) else None
    if computed is not None and computed.size == len(axes) and not node.extents(3, "sizes"):
        scales, sizes = None, [_scaled_size(node, shape[a], s) for a, s in zip(axes, computed.flat, strict=True)]
    else:
        scales, sizes = node.optional_constant(2, "scales"), node.extents(3, "sizes") or []
    if (scales is None) == (not sizes):
        raise InputError("it needs either scales or sizes")
    field, given = ("size", sizes) if scales is None else ("scale", scales.reshape(-1).tolist())
    if len(given) != len(axes):
        raise InputError(f"its {field}s {given} must have a value for each of the axes {axes}")
    if sizes and policy != "stretch":
        for size in (*sizes, *(shape[axis] for axis in axes)):
            node.fixed(size, f"with keep_aspect_ratio_policy {policy!r}, a size")
        ratio = (min if policy == "not_larger" else max)(
            size / shape[axis] for axis, size in zip(axes, sizes, strict=True)
        )
        if any(shape[axis] * ratio + 1e-6 < math.floor(shape[axis] * ratio + 0.5) for axis in axes):
            raise InputError(f"keep_aspect_ratio_policy {policy!r} is not supported where it rounds a size up")
        field, given = "scale", [ratio] * len(axes)
    kept = shape if field == "size" else (1,) * len(shape)
    values: list[Any] = [dict(zip(axes, given, strict=True)).get(axis, same) for axis, same in enumerate(kept)]
    if not (_keeps_batch_and_channels(node, values) if field == "size" else values[:2] == [1, 1]):
        raise InputError(f"its {field}s {values} resize the batch or the channels, which is not supported")
    if field == "scale":
        for size, scale in zip(shape, values, strict=True):
            if isinstance(size, Size) and 0 < scale < math.inf:
                ratio = as_ratio(float(scale))
                require_exact_product(
                    node.sizes, Ratio(size * ratio.numerator, ratio.denominator, ratio.error), node.title
                )
        values = list(map(reaching_scale, shape, values))
    return {field: per_axis(node, f"its {field}s", values[2:], 1)}


def resize(node: Source, x: str) -> str:
    conventions, antialias = _resize_conventions(node), node.attribute("antialias")
    problem = Upsample(input=image_shape(node), **conventions, **_resize_target(node))
    # The filter only widens on an axis that shrinks.
    for axis in (2, 3) if antialias and problem.mode == "bilinear" else ():
        if bounds(problem.output[axis] - problem.input[axis])[1] < 0:
            raise InputError("antialias is not supported")
        node.require(problem.output[axis], ">=", problem.input[axis], "with antialias, each side of its output")
    return (
        x if problem.output == problem.input and (problem.size or problem.scale == (1, 1)) else add_layer(node, problem)
    )


def _blocks(node: Source, x: str) -> str:
    problem = DepthToSpace if node.op == "DepthToSpace" else SpaceToDepth
    block, order = node.attribute("blocksize"), node.attribute("mode", "DCR")
    if len(node.shape()) != 4:
        raise InputError(f"its input must have four axes, not the shape {node.shape()}")
    return add_layer(node, problem(input=image_shape(node), block=block, order=order))


CONVERTERS: dict[str, Converter] = {
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DepthToSpace": _blocks,
    "MaxPool": max_pool,
    "MaxUnpool": max_unpool,
    "Resize": resize,
    "SpaceToDepth": _blocks,
}
