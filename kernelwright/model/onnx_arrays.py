"""ONNX's operators on arrays of any rank: element-wise ones, joins, padding, and those that only reshape."""

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import Join, Padding, Pointwise, Reshape, Shape, View
from kernelwright.model.onnx_node import Source
from kernelwright.ops import fields
from kernelwright.ops.arrays import PAD_MODES

# Each operator's name in a formula, and its attributes with their defaults.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "Relu": ("relu", {}),
    "Sigmoid": ("sigmoid", {}),
    "Tanh": ("tanh", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
}


def _short(name: str, value: float) -> float:
    """The shortest decimal of a float32, so that a slope of 0.1 is the same problem here as in a workload file."""
    return float(str(np.float32(fields.number(name, value))))


def activation(node: Source) -> None:
    operator, defaults = _ACTIVATIONS[node.op]
    numbers = tuple(_short(name, node.attribute(name, default)) for name, default in defaults.items())
    node.add(Pointwise(operator=operator, numbers=numbers), node.shape())


def clip(node: Source) -> None:
    low, high = _short("min", node.scalar(1, "min", -math.inf)), _short("max", node.scalar(2, "max", math.inf))
    node.add(Pointwise(operator="clip", numbers=(min(low, high), high)), node.shape())


def hard_swish(node: Source) -> None:
    gate = node.add(Pointwise(operator="hard_sigmoid", numbers=(1 / 6, 0.5)), node.shape(), last=False)
    node.add(Pointwise(operator="mul", inputs=[node.inputs[0], gate]), node.shape())


def binary(node: Source) -> None:
    shapes = node.shape(0), node.shape(1)
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        shape = None
    if shape is None or (node.op == "PRelu" and shape != shapes[0]):
        raise InputError(f"the shapes {shapes[0]} and {shapes[1]} do not broadcast")
    node.add(Pointwise(operator=node.op.lower(), inputs=node.inputs[:2]), shape)


def batch_normalization(node: Source) -> None:
    node.attribute("momentum")  # it acts only in training
    if node.attribute("training_mode") or any(node.outputs[1:]):
        raise InputError("training mode is not supported; export the model for inference")
    shape, roles = node.shape(), ("scale", "bias", "mean", "variance")
    scale, bias, mean, variance = (node.constant(i, role).astype(np.float64) for i, role in enumerate(roles, 1))
    channels = shape[1:2] or (1,)
    if any(array.shape != channels for array in (scale, bias, mean, variance)):
        raise InputError(f"its {', '.join(roles)} must each have the shape {channels}")
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + node.attribute("epsilon", 1e-5))
        terms = factor, bias - mean * factor
    times, plus = (node.new_constant(term.reshape(-1, *(1,) * (len(shape) - 2))) for term in terms)
    scaled = node.add(Pointwise(operator="mul", inputs=[node.inputs[0], times]), shape, last=False)
    node.add(Pointwise(operator="add", inputs=[scaled, plus]), shape)


def concat(node: Source) -> None:
    given = node.attribute("axis")
    (axis,) = node.axes([given])
    parts = [name for position, name in enumerate(node.inputs) if 0 not in node.shape(position)]
    node.add(Join(axis=axis, inputs=parts) if len(parts) > 1 else Reshape(inputs=parts), node.inferred_shape)


def _add_slice(node: Source, ranges: Mapping[int, range], output: str = "", *, last: bool = True) -> str:
    spans = [ranges.get(axis, range(size)) for axis, size in enumerate(node.shape())]
    steps, starts = tuple(span.step if len(span) > 1 else 1 for span in spans), tuple(span.start for span in spans)
    view = View(axes=tuple(range(len(spans))), steps=steps, starts=starts, outputs=[output] if output else [])
    return node.add(view, tuple(map(len, spans)), last=last)


def pad(node: Source) -> None:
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
    grows = any(before + after)
    inside = _add_slice(node, kept, last=not grows) if min(pads) < 0 or not grows else node.inputs[0]
    if grows:
        padded = tuple(map(sum, zip(before, map(len, kept.values()), after, strict=True)))
        node.add(Padding(before=before, after=after, mode=mode, fill=fill, inputs=[inside]), padded)


def slice_(node: Source) -> None:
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
    _add_slice(node, ranges)


def split(node: Source) -> None:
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


def transpose(node: Source) -> None:
    shape = node.shape()
    axes = tuple(node.axes(node.attribute("perm") or range(len(shape))[::-1]))
    if len(axes) != len(shape):
        raise InputError(f"perm {list(axes)} must name every axis of the shape {shape}")
    node.add(View(axes=axes, steps=(1,) * len(shape), starts=(0,) * len(shape)), tuple(shape[axis] for axis in axes))


def expand(node: Source) -> None:
    node.optional_constant(1, "shape")
    shape = node.inferred_shape
    ranked: Shape = (1,) * (len(shape) - len(node.shape())) + node.shape()
    source = node.add(Reshape(), ranked, last=False)
    steps = tuple(int(size > 1) for size in ranked)
    node.add(View(axes=tuple(range(len(shape))), steps=steps, starts=(0,) * len(shape), inputs=[source]), shape)


def reshape(node: Source) -> None:
    """Reshape, Flatten, Squeeze and Unsqueeze: shape inference has applied their attributes."""
    for attribute in ("allowzero", "axis", "axes"):
        node.attribute(attribute)
    node.optional_constant(1, "shape" if node.op == "Reshape" else "axes")
    if math.prod(node.inferred_shape) != math.prod(node.shape()):
        raise InputError(f"it cannot turn the shape {node.shape()} into {node.inferred_shape}")
    node.add(Reshape(), node.inferred_shape)


def identity(node: Source) -> None:
    node.same_as = node.inputs[0]


def dropout(node: Source) -> None:
    for inactive in ("ratio", "seed"):
        node.attribute(inactive)
    if node.scalar(2, "training_mode", 0) or node.has_output(1):
        raise InputError("training mode and the mask are not supported; export the model for inference")
    identity(node)


def cast(node: Source) -> None:
    """Between floats, where it marks the ends of a part in float16. The whole network has one dtype instead."""
    for only_for_float8 in ("saturate", "round_mode"):
        node.attribute(only_for_float8)
    if (to := node.attribute("to")) not in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
        raise InputError(f"a cast to {onnx.TensorProto.DataType.Name(to).lower()} is not supported")
    identity(node)


CONVERTERS: dict[str, Callable[[Source], None]] = {
    **dict.fromkeys(_ACTIVATIONS, activation),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "PRelu"), binary),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), reshape),
    "BatchNormalization": batch_normalization,
    "Cast": cast,
    "Clip": clip,
    "Concat": concat,
    "Dropout": dropout,
    "Expand": expand,
    "HardSwish": hard_swish,
    "Identity": identity,
    "Pad": pad,
    "Slice": slice_,
    "Split": split,
    "Transpose": transpose,
}
