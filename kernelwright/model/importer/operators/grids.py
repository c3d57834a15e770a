"""ONNX's operators that sample at coordinates from the data, and AffineGrid, which makes such coordinates."""

from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.importer.source import Converter, Source, Span
from kernelwright.ops import fields
from kernelwright.ops.grid_sample import GridSample
from kernelwright.ops.resample import Resample
from kernelwright.ops.roi_align import RoiAlign
from kernelwright.ops.sizes import Size, larger, smaller

# Opset 20 dropped the "bi".
_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


def grid_sample(node: Source, x: str) -> str:
    shape, grid = node.shape(), node.shape(1)
    if len(shape) < 3 or len(grid) != len(shape):
        raise InputError(f"its input {shape} and its grid {grid} must have the same number of axes, at least three")
    node.require(grid[0], "==", shape[0], "to match its input, its grid's batch")
    node.require(grid[-1], "==", len(shape) - 2, "with a coordinate for each spatial axis, its grid's last axis")
    problem = GridSample(
        input=(shape[0], node.fixed(shape[1], "its number of channels"), *shape[2:]),
        size=grid[1:-1],
        dtype=node.dtype,
        mode=_MODES[fields.choice("mode", node.attribute("mode", "linear"), list(_MODES))],
        padding=node.attribute("padding_mode", "zeros"),
        align_corners=bool(node.attribute("align_corners")),
    )
    return node.operation(problem, x, node.inputs[1])[0]


def _pixel_centres(node: Source, count: Any, align_corners: bool, inner_axes: int) -> str:
    """The coordinates of an axis's pixels, which interpolate -1 and 1. With `align_corners`, a lone pixel has 0."""
    ends = np.array([-1, 1], np.float32).reshape(2, *(1,) * inner_axes)
    several: Any = smaller(count - 1, 1)
    start, divisor = (1 - several, 2 * larger(count - 1, 1)) if align_corners else (1, 2 * count)
    line = Resample(input=ends.shape, axis=0, size=count, step=2, start=start, divisor=divisor)
    if isinstance(count, Size):
        return node.operation(line, node.new_constant(ends))[0]
    return node.new_constant(line.filtered(ends))


def affine_grid(node: Source, theta: str) -> str:
    """Each coordinate is computed as a plane of its own, which GridSample reads as it is."""
    batch, _, *sides = size = node.extents(1, "size") or [0, 0]
    align_corners, rank = bool(node.attribute("align_corners")), len(sides)
    if rank not in (2, 3) or len(node.shape()) != 3:
        raise InputError(f"theta {node.shape()} and size {size} must be (N, 2, 3) and 2-D, or (N, 3, 4) and 3-D")
    for own, wanted, role in zip(node.shape(), (batch, rank, rank + 1), ("batch", "rows", "columns"), strict=True):
        node.require(own, "==", wanted, f"to match its size, theta's {role}")

    def column(number: int) -> str:
        taken = node.sliced(theta, {1: Span(0, rank), 2: Span(number, 1)})
        return node.reshaped(taken, (node.shape()[0], rank, *(1,) * rank))

    planes = column(rank)
    for number, count in zip(reversed(range(rank)), sides, strict=True):  # theta's first column is for the last axis
        term = node.step("mul", column(number), _pixel_centres(node, count, align_corners, number))
        planes = node.step("add", planes, term)
    return node.transposed(planes, (0, *range(2, rank + 2), 1))


def roi_align(node: Source, x: str) -> str:
    """The kernel has the channels last."""
    shape, rois, images = (node.shape(position) for position in range(3))
    if (len(shape), len(images), rois[1:]) != (4, 1, (4,)):
        raise InputError(
            f"it needs images (N, C, H, W), rois (R, 4) and batch indices (R,), not {shape}, {rois}, {images}"
        )
    node.require(images[0], "==", rois[0], "to match its rois, the number of its batch indices")
    name, options = "coordinate_transformation_mode", ("output_half_pixel", "half_pixel")
    x = node.transposed(x, (0, 2, 3, 1))
    problem = RoiAlign(
        input=node.shape(x),
        dtype=node.dtype,
        regions=rois[0],
        size=(node.attribute("output_height", 1), node.attribute("output_width", 1)),
        operation="max" if fields.choice("mode", node.attribute("mode", "avg"), ("avg", "max")) == "max" else "mean",
        scale=fields.shortest_decimal(node.attribute("spatial_scale", 1)),
        samples=node.attribute("sampling_ratio", 0),
        half_pixel=fields.choice(name, node.attribute(name, options[node.opset >= 16]), options) == "half_pixel",
    )
    return node.transposed(node.operation(problem, x, *node.inputs[1:])[0], (0, 3, 1, 2))


CONVERTERS: dict[str, Converter] = {"AffineGrid": affine_grid, "GridSample": grid_sample, "RoiAlign": roi_align}
