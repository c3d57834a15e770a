"""ONNX's Resize."""

import math
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.onnx_images import (
    add_layer,
    image_shape,
    per_axis,
)
from kernelwright.model.onnx_node import Converter, Source
from kernelwright.model.onnx_pooling import _keeps_batch_and_channels
from kernelwright.model.size_tensors import Ratio, as_ratio, require_exact_product
from kernelwright.ops import Upsample, fields
from kernelwright.ops.sizes import Extent, Size, UndecidedError, bounds
from kernelwright.ops.upsample import COORDINATES, ROUNDINGS, exact_scale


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


CONVERTERS: dict[str, Converter] = {"Resize": resize}
