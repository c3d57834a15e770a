"""What max pooling and unpooling share in both languages: the windows, and the indices of their taps.

A tap is one pixel of a window. In every index mode, a tap's index is that of its window's first tap plus a fixed step
along each axis of the window. The arithmetic is unsigned and wraps round, so a window may start in the padding.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelwright.gen.expressions import Expr
from kernelwright.gen.movement.planes import base_context, input_planes, output_planes
from kernelwright.ops import MaxPool, MaxUnpool
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.pooling import Pooling
from kernelwright.ops.sizes import Extent, Size, always_at_most

# The most taps in a window of `unpool_select`, which writes out a comparison for each.
MAX_SELECTED_TAPS = 16
# `unpool_select` sets a flag where an index is outside its own window. A task or work item checks this many flags.
FLAGS_AT_ONCE = 16


class IndexSteps(NamedTuple):
    """What a step along each axis adds to an index."""

    image: Extent
    channel: Extent
    z: Extent
    y: Extent
    x: Extent

    @classmethod
    def of(cls, problem: Pooling) -> "IndexSteps":
        image, channel, *sides = problem.index_strides
        return cls(image, channel, *(0, *sides)[-3:])


class Overhang(NamedTuple):
    """The sides of the input that some window may pass. Only those need a test."""

    front: bool
    top: bool
    left: bool
    back: bool
    bottom: bool
    right: bool

    @classmethod
    def of(cls, problem: MaxPool) -> "Overhang":
        after = [
            (problem.pads_after[axis] != 0 or (problem.ceil_mode and problem.stride[axis] > 1))
            and not always_at_most(
                (problem.output[2 + axis] - 1) * problem.stride[axis] - problem.pads[axis] + problem.extent[axis],
                problem.input[2 + axis],
            )
            for axis in range(problem.spatial_rank)
        ]
        before = [pad != 0 for pad in problem.pads_before]
        return cls(*(False, *before)[-3:], *(False, *after)[-3:])


def lane_origins(problem: Pooling, count: int, first: int = 0) -> list[str]:
    """For `count` adjacent elements of the pooled tensor: the index of each one's window, less that of element 0."""
    steps, depth = IndexSteps.of(problem), input_planes(problem).depth
    next_window = 0 if problem.index_mode == "window" else problem.stride[-1] * steps.x
    places = (divmod(element, depth) for element in range(first, first + count))
    if isinstance(steps.channel, Size):
        channel_step = Expr("(u32)INDEX_STEP_CHANNEL")
        pixel_step = Expr("(u32)INDEX_STEP_X") * problem.stride[-1] if isinstance(next_window, Size) else next_window
        return [str(channel_step * channel + pixel_step * pixel) for pixel, channel in places]
    return [f"{(pixel * next_window + channel * steps.channel) % 2**32}u" for pixel, channel in places]


def _lowest_bits(problem: MaxPool) -> int:
    dtype = DTYPES[problem.dtype]
    lowest = -math.inf if dtype.is_float else np.iinfo(dtype.numpy).min
    return int(np.array(lowest, dtype.numpy).view(DTYPES[dtype.bits].numpy))


def window_context(problem: Pooling) -> dict[str, Any]:
    """For templates/movement/windows.mako."""
    return base_context(problem) | {"steps": IndexSteps.of(problem)}


def unpool_context(problem: MaxUnpool) -> dict[str, Any]:
    source, result = input_planes(problem), output_planes(problem)
    divisors = {"OUT_AREA": math.prod(problem.output[2:]), "IN_IMAGE": math.prod(problem.input[1:])}
    volumes = {"IN_VOLUME": source.slices * source.plane, "OUT_VOLUME": result.slices * result.plane}
    named = {name: Expr.named(name, extent) for name, extent in (divisors | volumes).items()}
    return window_context(problem) | named | {"divisors": divisors | volumes if problem.spatial_rank == 3 else divisors}


def pool_context(problem: MaxPool) -> dict[str, Any]:
    return window_context(problem) | {"overhang": Overhang.of(problem), "lowest": hex(_lowest_bits(problem))}


def shares_rows(problem: MaxPool) -> bool:
    """Whether an image's windows have several columns and overlap the ones below, so a row's maximum is reused."""
    return bool(problem.spatial_rank == 2 and problem.kernel[1] > 1 and problem.kernel[0] > problem.stride[0])


def whole_windows(problem: MaxUnpool) -> list[Extent]:
    """How many strides fit along each spatial axis of the output."""
    return [size // stride for size, stride in zip(problem.output[2:], problem.stride, strict=True)]


def windows_tile_output(problem: MaxUnpool) -> bool:
    """Whether small windows lie side by side from the output's corner on, and all within it."""
    inside = all(map(always_at_most, problem.input[2:], whole_windows(problem)))
    small = math.prod(problem.kernel) <= MAX_SELECTED_TAPS
    return inside and small and problem.kernel == problem.stride and all(pad == 0 for pad in problem.pads_before)


def vector_axis(problem: MaxUnpool) -> Extent:
    """The length of the axis that unpooling's vectors run along: the channels, or else the row."""
    source = input_planes(problem)
    return source.depth if source.depth > 1 else source.width
