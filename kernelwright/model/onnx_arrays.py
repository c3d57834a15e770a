"""ONNX's operators on arrays of any rank: joins, padding, and those that only reshape or select."""

import itertools
import math
from collections.abc import Mapping

import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import Cast, Join, Padding, View
from kernelwright.model.onnx_node import FLOAT_TYPES, Converter, Source
from kernelwright.ops import fields
from kernelwright.ops.arrays import PAD_MODES

# An OpenCL device need allow only 1024 bytes of arguments, and each buffer takes 16.
MAX_JOINED = 63


def concat(node: Source, x: str) -> str:
    given = node.attribute("axis")
    (axis,) = node.axes([given])
    parts = [name for position, name in enumerate(node.inputs) if 0 not in node.shape(position)]
    shape = node.inferred_shape
    while len(parts) > MAX_JOINED:
        first, length = parts[:MAX_JOINED], sum(node.shape(name)[axis] for name in parts[:MAX_JOINED])
        parts[:MAX_JOINED] = [node.add(Join(axis=axis, inputs=first), (*shape[:axis], length, *shape[axis + 1 :]))]
    return parts[0] if len(parts) == 1 else node.add(Join(axis=axis, inputs=parts), shape)


def _add_slice(node: Source, ranges: Mapping[int, range], output: str = "") -> str:
    spans = [ranges.get(axis, range(size)) for axis, size in enumerate(node.shape())]
    steps, starts = tuple(span.step if len(span) > 1 else 1 for span in spans), tuple(span.start for span in spans)
    view = View(axes=tuple(range(len(spans))), steps=steps, starts=starts, outputs=[output] if output else [])
    return node.add(view, tuple(map(len, spans)))


def pad(node: Source, x: str) -> str:
    mode = fields.choice("mode", node.attribute("mode", "constant"), PAD_MODES)
    shape, pads, fill = node.shape(), node.integers(1, "pads") or [], node.scalar(2, "constant_value", 0)
    axes = node.axes(node.integers(3, "axes") or range(len(shape)))
    if len(pads) != 2 * len(axes):
        raise InputError(f"pads {pads} must have two values for each of the axes {axes}")
    sides = dict.fromkeys(range(len(shape)), (0, 0)) | {
        axis: tuple(pads[i :: len(axes)]) for i, axis in enumerate(axes)
    }
    kept = {axis: range(max(0, -low), shape[axis] + min(0, high)) for axis, (low, high) in sides.items()}
    before, after = (tuple(max(0, side[end]) for side in sides.values()) for end in (0, 1))
    inside = _add_slice(node, kept) if min(pads, default=0) < 0 else x
    if not any(before + after):
        return inside
    padded = tuple(map(sum, zip(before, map(len, kept.values()), after, strict=True)))
    return node.add(Padding(before=before, after=after, mode=mode, fill=fill, inputs=[inside]), padded)


def slice_(node: Source, x: str) -> str:
    shape, starts, ends = node.shape(), node.integers(1, "starts") or [], node.integers(2, "ends") or []
    axes, steps = (
        node.axes(node.integers(3, "axes") or range(len(starts))),
        node.integers(4, "steps") or [1] * len(starts),
    )
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise InputError("its starts, ends, axes and steps must be equally many, and no step may be 0")
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX clamps a start before the front to the first element even when going backwards.
        ranges[axis] = range(shape[axis])[max(start, -shape[axis]) : end : step]
    return _add_slice(node, ranges)


def split(node: Source, x: str) -> str:
    given, count = node.attribute("axis", 0), node.attribute("num_outputs", len(node.outputs))
    lengths = node.attribute("split") or node.integers(1, "split")
    (axis,) = node.axes([given])
    size = node.shape()[axis]
    share = -(-size // max(1, count))
    lengths = lengths or [min(share, size - i * share) for i in range(count)]
    if len(lengths) != len(node.outputs) or sum(lengths) != size or min(lengths) < 0:
        raise InputError(f"it cannot split {size} into {len(node.outputs)} outputs of the lengths {lengths}")
    for output, end, length in zip(node.outputs, itertools.accumulate(lengths), lengths, strict=True):
        if output:
            _add_slice(node, {axis: range(end - length, end)}, output)
    return node.outputs[0]


def gather(node: Source, x: str) -> str:
    """How `x[:, 2]` is exported."""
    indices, (axis,) = node.constant(1, "indices"), node.axes([node.attribute("axis", 0)])
    shape, given = node.shape(), indices.reshape(-1).tolist()
    if not all(-shape[axis] <= index < shape[axis] for index in given):
        raise InputError(f"its indices reach beyond axis {axis} of the shape {shape}")
    places = [index % shape[axis] for index in given]
    step = places[1] - places[0] if len(places) > 1 else 1
    if not step or list(span := range(places[0], places[-1] + step, step)) != places:
        raise InputError("its indices must be distinct and evenly spaced")
    return node.reshaped(_add_slice(node, {axis: span}), (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


def transpose(node: Source, x: str) -> str:
    shape = node.shape()
    axes = node.axes(node.attribute("perm") or range(len(shape))[::-1])
    if len(axes) != len(shape):
        raise InputError(f"perm {axes} must name every axis of the shape {shape}")
    return node.transposed(x, axes)


def expand(node: Source, x: str) -> str:
    node.optional_constant(1, "shape")
    return node.expanded(x, node.inferred_shape)


def tile(node: Source, x: str) -> str:
    repeats, shape = node.integers(1, "repeats") or [], node.inferred_shape
    spaced = node.reshaped(x, tuple(n for size in node.shape() for n in (1, size)))
    repeated = tuple(n for pair in zip(repeats, node.shape(), strict=True) for n in pair)
    return node.reshaped(node.expanded(spaced, repeated), shape)


def reshape(node: Source, x: str) -> str:
    """Reshape, Flatten, Squeeze and Unsqueeze: shape inference has applied their attributes."""
    for attribute in ("allowzero", "axis", "axes"):
        node.attribute(attribute)
    node.optional_constant(1, "shape" if node.op == "Reshape" else "axes")
    if math.prod(node.inferred_shape) != math.prod(node.shape()):
        raise InputError(f"it cannot turn the shape {node.shape()} into {node.inferred_shape}")
    return node.reshaped(x, node.inferred_shape)


def dropout(node: Source, x: str) -> str:
    for inactive in ("ratio", "seed"):
        node.attribute(inactive)
    if node.scalar(2, "training_mode", 0) or node.has_output(1):
        raise InputError("training mode and the mask are not supported; export the model for inference")
    return x


def cast(node: Source, x: str) -> str:
    for only_for_float8 in ("saturate", "round_mode"):
        node.attribute(only_for_float8)
    if (to := node.attribute("to")) not in FLOAT_TYPES:
        raise InputError(f"a cast to {onnx.TensorProto.DataType.Name(to).lower()} is not supported")
    return node.add(Cast(), node.shape(), FLOAT_TYPES[to])


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), reshape),
    "Cast": cast,
    "Concat": concat,
    "Dropout": dropout,
    "Expand": expand,
    "Gather": gather,
    "Identity": lambda node, x: x,
    "Pad": pad,
    "Slice": slice_,
    "Split": split,
    "Tile": tile,
    "Transpose": transpose,
}
