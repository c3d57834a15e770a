"""ONNX's operators on images, as layers."""

import math
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.graph import Shape
from kernelwright.model.importer.operators.images import (
    add_layer,
    image_shape,
    per_axis,
    spatial_attribute,
    window_padding,
)
from kernelwright.model.importer.source import Converter, Source
from kernelwright.ops import Conv, ConvTranspose, DepthToSpace, SpaceToDepth, fields, problem_from_dict
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.sizes import Size, symbol_name


def _convolution(node: Source) -> tuple[dict[str, Any], Shape]:
    """The fields that both convolutions have, and the weights' shape with two or three spatial axes."""
    weights, groups = (
        tuple(node.fixed(size, "each size of its weights") for size in node.shape(1)),
        node.attribute("group", 1),
    )
    if min(len(weights), len(node.shape())) > 2 and symbol_name(node.shape()[1]):
        node.sizes.fixed_by_weights[node.shape()[1]] = weights[1] * groups if node.op == "Conv" else weights[0]
    image = image_shape(node)
    kernel = per_axis(node, "the weights' kernel", weights[2:], 1)
    if (declared := tuple(node.attribute("kernel_shape", weights[2:]))) != weights[2:]:
        raise InputError(f"kernel_shape {list(declared)} differs from the weights' shape {weights}")
    geometry = {"stride": spatial_attribute(node, "strides", 1), "dilation": spatial_attribute(node, "dilations", 1)}
    geometry |= {
        "input": image,
        "kernel": kernel,
        "padding": window_padding(node),
        "groups": groups,
    }
    return geometry, (*weights[:2], *kernel)


def _add_convolution(node: Source, problem: Convolution, weights_shape: Shape) -> str:
    """Computed weights are the kernel's second input, and a computed bias is a step after it."""
    if weights_shape != problem.weights_shape:
        raise InputError(f"its weights are of shape {weights_shape}, but its input needs {problem.weights_shape}")
    constants, (x, weights, *_) = node.graph.constants, node.inputs
    computed_bias = node.has_input(2) and node.inputs[2] not in constants
    bias = None if computed_bias else node.optional_constant(2, "bias")
    operands = {"bias": np.zeros(problem.out_channels, np.float32) if bias is None else bias.astype(np.float32)}
    changes: dict[str, Any] = {}
    if all(not isinstance(pad, Size) and pad >= 0 for pad in problem.pads):
        changes["padding"] = problem.pads
    if weights in constants:
        operands["weights"] = constants[weights].reshape(weights_shape).astype(np.float32, copy=False)
    else:
        changes["computed_weights"] = True
    layer: Any = problem_from_dict(problem.to_dict() | changes)
    layer.prepare(**operands)
    y = add_layer(node, layer, operands=operands, inputs=[x] if weights in constants else [x, weights])
    if not computed_bias:
        return y
    node.require(math.prod(node.shape(2)), "==", problem.out_channels, "the length of its bias")
    return node.step("add", y, node.reshaped(node.inputs[2], (problem.out_channels, *(1 for _ in node.shape()[2:]))))


def conv(node: Source, x: str) -> str:
    geometry, weights = _convolution(node)
    return _add_convolution(node, Conv(out_channels=weights[0], **geometry), weights)


def conv_transpose(node: Source, x: str) -> str:
    geometry, weights = _convolution(node)
    geometry |= {"out_channels": weights[1] * geometry["groups"]}
    extra = spatial_attribute(node, "output_padding", 0)
    if wanted := node.attribute("output_shape"):
        # It overrides pads. Some exporters put N and C before it; one beyond the unpadded size extends the far side.
        wanted = per_axis(node, "output_shape", wanted[2:] if len(wanted) == len(node.shape()) else wanted, 1)
        unpadded: dict[str, Any] = geometry | {"padding": 0, "output_padding": extra}
        whole = ConvTranspose(**unpadded).output[2:]
        totals = [node.fixed(size, "with output_shape, its size") - wanted[axis] for axis, size in enumerate(whole)]
        extra = tuple(given - min(0, total) for given, total in zip(extra, totals, strict=True))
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
