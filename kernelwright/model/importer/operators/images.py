"""What the converters of operators on images and volumes share. 1-D data becomes an image of one row."""

from collections.abc import Sequence
from typing import Any

from kernelwright.errors import InputError
from kernelwright.model.graph import Layer, Shape
from kernelwright.model.importer.source import Source
from kernelwright.ops import fields
from kernelwright.ops.problem import ImageProblem


def image_shape(node: Source) -> Shape:
    """The first input's shape as the `input` of an ImageProblem."""
    shape = node.shape()
    if len(shape) not in (3, 4, 5):
        raise InputError(f"its input has the shape {shape}, but only one, two or three spatial axes are supported")
    return shape[0], node.fixed(shape[1], "its number of channels"), *per_axis(node, "input", shape[2:], 1)


def per_axis(node: Source, role: str, values: Sequence[Any], neutral: Any) -> tuple[Any, ...]:
    """A value for each spatial axis, as (h, w) or (d, h, w)."""
    if len(values) != len(node.shape()) - 2:
        raise InputError(f"{role} {list(values)} must have a value for each spatial axis of the shape {node.shape()}")
    return (neutral, *values) if len(values) == 1 else tuple(values)


def spatial_attribute(node: Source, name: str, neutral: int) -> tuple[int, ...]:
    return per_axis(node, name, node.attribute(name, [neutral] * (len(node.shape()) - 2)), neutral)


def window_padding(node: Source) -> Any:
    """`auto_pad` and `pads` as the `padding` of a problem."""
    mode = fields.choice(
        "auto_pad", node.attribute("auto_pad") or "NOTSET", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    )
    pads = node.attribute("pads")
    if mode != "NOTSET" and any(pads or ()):
        raise InputError(f"auto_pad {mode} and pads {pads} contradict each other")
    if mode.startswith("SAME"):
        return mode.lower()
    if not pads:
        return 0
    halves = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return tuple(side for half in halves for side in per_axis(node, "each half of pads", half, 0))


def result_shape(node: Source, problem: ImageProblem) -> Shape:
    n, c, *sides = problem.output
    return n, c, *sides[2 - len(node.shape()) :]


def add_layer(node: Source, problem: ImageProblem, **more: Any) -> str:
    return node.add(Layer(problem=problem, **more), result_shape(node, problem))
