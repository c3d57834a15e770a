"""What max pooling and unpooling share in both languages: the windows, and the indices of their taps.

A tap is one pixel of a window. In every index mode, a tap's index is that of its window's first tap plus a fixed step
for each row and column of the window. The arithmetic is unsigned and wraps round, so a window may start in the padding.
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
    y: Extent
    x: int


class Overhang(NamedTuple):
    """The sides of the input that some window may pass. Only those need a test."""

    top: bool
    left: bool
    bottom: bool
    right: bool

    @classmethod
    def of(cls, problem: MaxPool) -> "Overhang":
        bottom, right = (
            (problem.pads[2 + axis] != 0 or (problem.ceil_mode and problem.stride[axis] > 1))
            and not always_at_most(
                (problem.output[2 + axis] - 1) * problem.stride[axis] - problem.pads[axis] + problem.extent[axis],
                problem.input[2 + axis],
            )
            for axis in (0, 1)
        )
        return cls(problem.pads[0] != 0, problem.pads[1] != 0, bottom, right)


def lane_origins(problem: Pooling, count: int, first: int = 0) -> list[str]:
    """For `count` adjacent elements of the pooled tensor: the index of each one's window, less that of element 0."""
    steps, depth = IndexSteps(*problem.index_strides), input_planes(problem).depth
    next_window = 0 if problem.index_mode == "window" else problem.stride[1] * steps.x
    places = (divmod(element, depth) for element in range(first, first + count))
    if isinstance(steps.channel, Size):
        channel_step = Expr("(u32)INDEX_STEP_CHANNEL")
        return [str(channel_step * channel + pixel * next_window) for pixel, channel in places]
    return [f"{(pixel * next_window + channel * steps.channel) % 2**32}u" for pixel, channel in places]


def _lowest_bits(problem: MaxPool) -> int:
    dtype = DTYPES[problem.dtype]
    lowest = -math.inf if dtype.is_float else np.iinfo(dtype.numpy).min
    return int(np.array(lowest, dtype.numpy).view(DTYPES[dtype.bits].numpy))


def window_context(problem: Pooling) -> dict[str, Any]:
    """For templates/movement/windows.mako."""
    return base_context(problem) | {"steps": IndexSteps(*problem.index_strides)}


def unpool_context(problem: MaxUnpool) -> dict[str, Any]:
    source, result = input_planes(problem), output_planes(problem)
    divisors = {"OUT_AREA": result.height * result.width, "IN_IMAGE": problem.input[1] * source.height * source.width}
    named = {name: Expr.named(name, extent) for name, extent in divisors.items()}
    return window_context(problem) | named | {"divisors": divisors}


def pool_context(problem: MaxPool) -> dict[str, Any]:
    return window_context(problem) | {"overhang": Overhang.of(problem), "lowest": hex(_lowest_bits(problem))}


def shares_rows(problem: MaxPool) -> bool:
    """Whether windows have several columns and overlap the ones below them, so that a row's maximum is reused."""
    return bool(problem.kernel[1] > 1 and problem.kernel[0] > problem.stride[0])


def windows_tile_output(problem: MaxUnpool) -> bool:
    """Whether small windows lie side by side from the output's corner on, and all within it."""
    inside = all(always_at_most(problem.input[2 + a], problem.output[2 + a] // problem.stride[a]) for a in (0, 1))
    small = math.prod(problem.kernel) <= MAX_SELECTED_TAPS
    return inside and small and problem.kernel == problem.stride and problem.pads[:2] == (0, 0)


def vector_axis(problem: MaxUnpool) -> Extent:
    """The length of the axis that unpooling's vectors run along: the channels, or else the row."""
    source = input_planes(problem)
    return source.depth if source.depth > 1 else source.width
