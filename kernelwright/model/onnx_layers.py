"""ONNX's operators on images, as layers."""

from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.onnx_images import (
    add_layer,
    image_shape,
    per_axis,
    spatial_attribute,
    window_padding,
)
from kernelwright.model.onnx_node import Converter, Source
from kernelwright.ops import Conv, ConvTranspose, DepthToSpace, SpaceToDepth, fields
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Size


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


def _blocks(node: Source, x: str) -> str:
    problem = DepthToSpace if node.op == "DepthToSpace" else SpaceToDepth
    block, order = node.attribute("blocksize"), node.attribute("mode", "DCR")
    if len(node.shape()) != 4:
        raise InputError(f"its input must have four axes, not the shape {node.shape()}")
    return add_layer(node, problem(input=image_shape(node), block=block, order=order))


CONVERTERS: dict[str, Converter] = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DepthToSpace": _blocks,
    "SpaceToDepth": _blocks,
}
