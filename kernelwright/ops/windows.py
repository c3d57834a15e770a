"""Windows of tensors, with which a reference can be computed a part at a time, in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelwright.ops.dtypes import Array

# A range along each axis of a tensor. Each slice has its start and stop, and no step.
Window: TypeAlias = tuple[slice, ...]
# Computes a window of a problem's output, given the output's number.
WindowedReference: TypeAlias = Callable[[int, Window], Array]

# The elements that are computed at once: 8 MB for each temporary array of doubles.
PIECE = 2**20


def whole(shape: Sequence[int]) -> Window:
    return tuple(slice(0, size) for size in shape)


def shape_of(window: Window) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in window)


def size_of(window: Window) -> int:
    return math.prod(shape_of(window))


def positions(window: Window) -> list[Array]:
    """The indices along each axis."""
    return [np.arange(span.start, span.stop) for span in window]


def with_span(window: Window, axis: int, span: slice) -> Window:
    return *window[:axis], span, *window[axis + 1 :]


def relative(window: Window, outer: Window) -> Window:
    """The window's place within one that contains it."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(window, outer, strict=True))


def span_of(indices: Array) -> slice:
    """The shortest range that holds the indices."""
    return slice(int(indices.min()), int(indices.max()) + 1) if indices.size else slice(0, 0)


def broadcast_window(window: Window, shape: Sequence[int]) -> Window:
    """The window of an array of `shape` that broadcasts to `window`."""
    return tuple(span if size > 1 else slice(0, 1) for span, size in zip(window, shape, strict=True))


def halves(window: Window, axis: int) -> list[Window]:
    start, stop = window[axis].start, window[axis].stop
    middle = (start + stop) // 2
    return [with_span(window, axis, slice(start, middle)), with_span(window, axis, slice(middle, stop))]


def pieces(window: Window) -> Iterator[Window]:
    """The window in pieces of at most PIECE elements, in the order of memory."""
    if size_of(window) <= PIECE:
        yield window
        return
    outermost = next(axis for axis, size in enumerate(shape_of(window)) if size > 1)
    for half in halves(window, outermost):
        yield from pieces(half)


def dense_strides(shape: Sequence[Any]) -> list[Any]:
    """The strides, in elements, of a row-major array. Its lengths may be open sizes."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def first_offset(window: Window, strides: Sequence[int]) -> int:
    return int(sum(span.start * stride for span, stride in zip(window, strides, strict=True)))


def offsets(indices: Sequence[Array], strides: Sequence[int]) -> Array:
    """The offsets of all combinations of each axis's indices."""
    return np.asarray(sum(index * stride for index, stride in zip(np.ix_(*indices), strides, strict=True)))


def bounding_window(shape: Sequence[int], window: Window, strides: Sequence[int], start: int = 0) -> Window:
    """A window of a dense array of `shape` that contains `window` of the view with these strides and this start."""
    low = np.array(np.unravel_index(start + first_offset(window, strides), shape))
    high = low.copy()
    for size, stride in zip(shape_of(window), strides, strict=True):
        if size > 1:
            reach = (size - 1) * np.array(np.unravel_index(abs(stride), shape))
            low, high = (low, high + reach) if stride > 0 else (low - reach, high)
    # An index that leaves its axis carries into the next one out, and wraps round to any place on its own.
    for axis in reversed(range(1, len(shape))):
        if low[axis] < 0 or high[axis] >= shape[axis]:
            low[axis - 1] += low[axis] // shape[axis]
            high[axis - 1] += high[axis] // shape[axis]
            low[axis], high[axis] = 0, shape[axis] - 1
    return tuple(slice(max(int(a), 0), min(int(b) + 1, size)) for a, b, size in zip(low, high, shape, strict=True))


@dataclass(frozen=True)
class LazyArray:
    """A dense tensor that need not be in memory. `take` gives its elements at an array of flat offsets."""

    shape: tuple[int, ...]
    take: Callable[[Array], Array]

    def at(self, indices: Sequence[Array]) -> Array:
        """The elements at all combinations of each axis's indices."""
        return self.take(offsets(indices, dense_strides(self.shape)))

    def __getitem__(self, window: Window) -> Array:
        return self.at(positions(window))

    def read(self) -> Array:
        """All of it, in memory."""
        flat = whole([math.prod(self.shape)])
        return np.concatenate([self.take(*positions(piece)) for piece in pieces(flat)]).reshape(self.shape)


class Period(NamedTuple):
    """How an operator repeats along an axis. Cutting `inputs` positions off either end of its input cuts `outputs`
    off that end of its output, and changes only the `before` first or `after` last outputs that remain."""

    inputs: int = 1
    outputs: int = 1
    before: int = 0
    after: int = 0

    @classmethod
    def sliding(cls, stride: int, pad_before: int, pad_after: int) -> "Period":
        """Of a window that slides over padded data. The outputs that change are those that would meet the padding."""
        return cls(stride, 1, -(-pad_before // stride), -(-pad_after // stride))

    def then(self, window: "Period") -> "Period":
        """Of this sliding window and another one that slides over its outputs."""
        reached = Period.sliding(window.inputs, self.before, self.after)
        return Period(self.inputs * window.inputs, 1, reached.before + window.before, reached.after + window.after)

    def crop(self, wanted: slice, input_size: int, output_size: int) -> tuple[slice, slice]:
        """The shortest range of inputs that gives the `wanted` outputs unchanged, and all the outputs that it gives."""
        spare = (input_size - 1) // self.inputs
        front = min(max(wanted.start - self.before, 0) // self.outputs, spare)
        back = min(max(output_size - wanted.stop - self.after, 0) // self.outputs, spare - front)
        inputs = slice(front * self.inputs, input_size - back * self.inputs)
        return inputs, slice(front * self.outputs, output_size - back * self.outputs)
