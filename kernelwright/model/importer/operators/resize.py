"""ONNX's Resize and Upsample.

A plain nearest or linear resize of an image or a volume is one layer. Any other resamples one axis after another.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from kernelwright.model.graph import Graph, Layer
from kernelwright.model.importer.operators.resize_axes import ResizedAxis, resized_axes
from kernelwright.model.importer.source import AnyDType, Converter, Source
from kernelwright.ops import Upsample, fields
from kernelwright.ops.dtypes import DTYPES, FLOATS, QUANTIZED, Array
from kernelwright.ops.resample import RADII, Resample
from kernelwright.ops.sizes import Size, always_at_most, common_factor, larger, smaller, typical
from kernelwright.ops.upsample import COORDINATES, ROUNDINGS, coordinate_line, size_ratio

_CROP = "tf_crop_and_resize"


class _Conventions(NamedTuple):
    mode: str
    coordinates: str = "asymmetric"
    rounding: str | None = None  # None before opset 11, where it depends on the scale
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    fill: float = 0.0

    @classmethod
    def of(cls, node: Source) -> "_Conventions":
        mode = node.attribute("mode", "nearest")
        mode = fields.choice("mode", "linear" if mode == "bilinear" and node.opset < 11 else mode, list(RADII))
        if node.opset < 11:
            return cls(mode)
        name = "coordinate_transformation_mode"
        return cls(
            mode,
            fields.choice(name, node.attribute(name, "half_pixel"), (*COORDINATES, _CROP)),
            fields.choice("nearest_mode", node.attribute("nearest_mode", "round_prefer_floor"), ROUNDINGS),
            fields.shortest_decimal(node.attribute("cubic_coeff_a", -0.75)),
            bool(node.attribute("exclude_outside")),
            bool(node.attribute("antialias")),
            node.attribute("extrapolation_value", 0.0),
        )

    def rounding_along(self, axis: ResizedAxis) -> str | None:
        if self.mode != "nearest":
            return None
        return self.rounding or ("ceil" if always_at_most(axis.ratio[0] + 1, axis.ratio[1]) else "floor")

    def widens(self, axis: ResizedAxis) -> bool:
        """Whether antialiasing may have an effect, which it has only on an axis that shrinks."""
        return self.antialias and self.mode != "nearest" and not always_at_most(axis.ratio[1], axis.ratio[0])


def _upsample(conventions: _Conventions, batch: Any, channels: Any, axes: Sequence[ResizedAxis]) -> Upsample | None:
    """The layer that resizes these spatial axes, if there is one."""
    roundings = {conventions.rounding_along(axis) for axis in axes if axis.changes}
    plain = conventions.mode != "cubic" and conventions.coordinates != _CROP and not any(map(conventions.widens, axes))
    if not plain or len(roundings) > 1 or len(axes) > 3 or isinstance(channels, Size):
        return None
    axes = [ResizedAxis(1, 1, (1, 1), 1), *axes] if len(axes) == 1 else axes
    target: dict[str, Any]
    if all(axis.scale for axis in axes):
        target = {"scale": [axis.scale for axis in axes]}
    elif all(axis.ratio == size_ratio(axis.size, axis.count) for axis in axes):
        target = {"size": [axis.count for axis in axes]}
    else:
        return None
    return Upsample(
        input=(batch, channels, *(axis.size for axis in axes)),
        mode="nearest" if conventions.mode == "nearest" else "bilinear",
        coordinates=conventions.coordinates,
        rounding=roundings.pop(),
        **target,
    )


def _as_layer(node: Source, x: str, conventions: _Conventions, axes: Sequence[ResizedAxis]) -> str | None:
    """The channels may be the second axis or the last."""
    rank = len(axes)
    for order in (range(rank), (0, rank - 1, *range(1, rank - 1))) if rank >= 3 else ():
        batch, channels, *sides = (axes[axis] for axis in order)
        if batch.changes or channels.changes:
            continue
        if problem := _upsample(conventions, batch.size, channels.size, sides):
            shape = batch.size, channels.size, *problem.output[-len(sides) :]
            y = node.add(Layer(problem=problem, inputs=[node.transposed(x, order)]), shape, node.dtype_of(x))
            return node.transposed(y, np.argsort(order).tolist())
    return None


def _cropping_line(axis: ResizedAxis) -> tuple[Any, Any, Any]:
    """As `coordinate_line`. The outputs span the region, and a single one lies at its middle."""
    denominator = math.lcm(*(end.denominator for end in axis.region))
    first, last = (int(end * denominator) for end in axis.region)
    several: Any = smaller(axis.count - 1, 1)
    gaps = larger(axis.count - 1, 1)
    start = 2 * first * gaps * several + (first + last) * (1 - several)
    return start * (axis.size - 1), 2 * (last - first) * (axis.size - 1) * several, denominator * gaps


def _resamplings(conventions: _Conventions, axes: Sequence[ResizedAxis]) -> list[Resample]:
    """The last axis costs the most for each output, so it comes after those that shrink and before those that grow."""
    shape, problems, crops = [axis.size for axis in axes], [], conventions.coordinates == _CROP

    def turn(number: int) -> tuple[int, int]:
        shrinks = typical(axes[number].count) < typical(axes[number].size)
        return (0, number) if shrinks else (1, -number)

    for number in sorted((number for number, axis in enumerate(axes) if axis.changes), key=turn):
        axis = axes[number]
        start, step, unit = (
            _cropping_line(axis)
            if crops
            else coordinate_line(conventions.coordinates, axis.size, axis.count, axis.ratio)
        )
        common = common_factor(start, step, 2 * unit)
        problem = Resample(
            input=shape,
            axis=number,
            size=axis.count,
            step=step // common,
            start=start // common,
            divisor=2 * unit // common,
            mode=conventions.mode,
            rounding=conventions.rounding_along(axis),
            cubic_a=conventions.cubic_a,
            exclude_outside=conventions.exclude_outside,
            antialias=axis.ratio[::-1] if conventions.widens(axis) else None,
            extrapolates=crops,
        )
        problems.append(problem)
        shape[number] = axis.count
    return problems


def _read(node: Source) -> tuple[_Conventions, list[ResizedAxis]]:
    conventions = _Conventions.of(node)
    return conventions, resized_axes(node, conventions.coordinates == _CROP)


def _resized(node: Source, x: str, conventions: _Conventions, axes: Sequence[ResizedAxis]) -> str:
    dtype, blends = node.dtype_of(x), conventions.mode != "nearest"
    layer_dtypes = FLOATS + QUANTIZED if blends else Upsample.dtypes
    if dtype in layer_dtypes and (layer := _as_layer(node, x, conventions, axes)):
        return layer
    if blends and dtype not in FLOATS:
        y = node.step("rint", _resized(node, node.cast(x, "f32"), conventions, axes))
        return node.cast(node.step("clip", y, numbers=DTYPES[dtype].limits), dtype)
    for problem in _resamplings(conventions, axes):
        fill = {tensor.name: np.array(conventions.fill) for tensor in problem.constants}
        (x,) = node.operation(problem.replace(dtype=dtype), x, **fill)
    return x


@AnyDType
def resize(node: Source, x: str) -> str:
    conventions, axes = _read(node)
    for axis in axes if conventions.rounding is None else ():
        if conventions.rounding_along(axis) == "floor":  # an axis that shrinks would round the other way
            node.require(axis.ratio[0], ">=", axis.ratio[1], "before opset 11, each side of its nearest output")
    return _resized(node, x, conventions, axes) if any(axis.changes for axis in axes) else x


def resized_constant(proto: onnx.NodeProto, opset: int, inputs: Sequence[Any]) -> Array:
    """The result of a node whose inputs are all constant."""
    constants = {name: value for name, value in zip(proto.input, inputs, strict=True) if name}
    graph = Graph(constants=constants, shapes={name: value.shape for name, value in constants.items()})
    conventions, axes = _read(Source(proto, list(proto.input), graph, opset, {}))
    y = x = inputs[0]
    for problem in _resamplings(conventions, axes):
        y = problem.filtered(y, np.array(conventions.fill).astype(x.dtype))
    if x.dtype.kind in "iu" and y.dtype != x.dtype:
        y = np.clip(np.rint(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return np.asarray(y, x.dtype)


CONVERTERS: dict[str, Converter] = {"Resize": resize, "Upsample": resize}
