"""ONNX's DeformConv, written as a GridSample of all the taps and then a convolution of one tap."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model.importer.expansion import Expander, Expansion
from kernelwright.ops import fields


def _float(node: Expansion, value: Any) -> str:
    return node("Cast", value, to=onnx.TensorProto.FLOAT)


def _by_pixel(node: Expansion, tensor: str, images: Any, sides: Sequence[Any], count: int, role: str) -> str:
    """(N, offset groups × count, *sides) as (images, *sides, count), where each offset group is an image."""
    shape = node.shape(tensor)
    wanted = node.shape()[0], images // node.shape()[0] * count, *sides
    if len(shape) != len(wanted):
        raise InputError(f"its {role} must have the shape {wanted}, not {shape}")
    for axis, (size, needed) in enumerate(zip(shape, wanted, strict=True)):
        node.require(size, "==", needed, f"axis {axis} of its {role}")
    return node("Transpose", node("Reshape", tensor, [images, count, *sides]), perm=[0, *range(2, len(shape)), 1])


def _grid(node: Expansion, images: Any, kernel: Sequence[int]) -> tuple[str, list[Any]]:
    """The coordinates of each output's taps, which follow one another along the last axis, and the output's sides."""
    sizes, rank, taps = node.shape()[2:], len(kernel), math.prod(kernel)
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * 2 * rank
    if {len(strides), len(dilations), len(pads) / 2} != {rank} or min(strides + dilations) < 1:
        raise InputError(f"its strides, dilations and pads must fit the {rank} spatial axes of its input")
    extents = fields.dilated(kernel, dilations)
    sides = [(sizes[i] + pads[i] + pads[rank + i] - extents[i]) // strides[i] + 1 for i in range(rank)]

    # In pixels from the input's edge. The last axis has each tap's coordinates in turn, x first.
    places = np.array(list(np.ndindex(*kernel))) * dilations - pads[:rank] + 0.5
    centres = _float(node, places[:, ::-1].reshape(-1).tolist())
    for axis, side in enumerate(sides):
        steps = node("Reshape", _float(node, node("Range", 0, side, 1)), [side, *[1] * (rank - axis)])
        own = [float(strides[axis] * (i == axis)) for i in reversed(range(rank))] * taps
        centres = node("Add", centres, node("Mul", steps, own))
    offsets = _by_pixel(node, node.inputs[2], images, sides, taps * rank, "offsets")
    offsets = node("Slice", node("Reshape", offsets, [images, *sides, taps, rank]), [rank - 1], [-rank - 1], [-1], [-1])
    pixels = node("Add", _float(node, node("Reshape", offsets, [images, *sides, taps * rank])), centres)
    halves = node("Mul", _float(node, list(sizes[::-1]) * taps), 0.5)
    grid = node("Sub", node("Div", pixels, halves), 1.0)
    return node("Reshape", grid, [images, *sides[:-1], sides[-1] * taps, rank]), sides


def deformable_convolution(node: Expansion) -> str:
    (x, weights, *_), shape = node.inputs, node.shape(1)
    if len(node.shape()) < 3 or len(shape) != len(node.shape()):
        raise InputError(f"its input {node.shape()} and its weights {shape} must have the same axes, at least three")
    (batch, channels, *sizes), (filters, group_channels, *kernel) = node.shape(), shape
    groups, offset_groups = (fields.integer(name, node.attribute(name, 1)) for name in ("group", "offset_group"))
    if node.attribute("kernel_shape", kernel) != kernel:
        raise InputError(f"kernel_shape differs from the weights' shape {shape}")
    if node.fixed(channels, "its number of channels") != groups * group_channels or channels % offset_groups:
        raise InputError(
            f"{channels} channels do not fit weights {shape}, group {groups} and offset_group {offset_groups}"
        )
    images, taps, rank = batch * offset_groups, math.prod(kernel), len(kernel)

    grid, sides = _grid(node, images, kernel)
    samples = node("GridSample", node("Reshape", x, [images, channels // offset_groups, *sizes]), grid)
    if node.has_input(4):
        mask = _by_pixel(node, node.inputs[4], images, sides, taps, "mask")
        samples = node("Mul", samples, node("Reshape", mask, [images, 1, *node.shape(samples)[2:]]))

    # The taps become channels, outside a group's own. With one group in NHWC, that moves nothing.
    samples = node("Reshape", samples, [batch, groups, group_channels, *sides, taps])
    samples = node("Transpose", samples, perm=[0, 1, rank + 3, *range(2, rank + 3)])
    weights = node("Transpose", node("Reshape", weights, [filters, group_channels, taps]), perm=[0, 2, 1])
    weights = node("Reshape", weights, [filters, taps * group_channels, *[1] * rank])
    bias = node.inputs[3:4] if node.has_input(3) else []
    return node("Conv", node("Reshape", samples, [batch, taps * channels, *sides]), weights, *bias, group=groups)


EXPANDERS: dict[str, Expander] = {"DeformConv": deformable_convolution}
