"""Tensors as strided views of buffers, and the orders in which their axes may lie in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from kernelwright.gen.strides import merge_axes
from kernelwright.model.graph import Shape
from kernelwright.ops import Tensor
from kernelwright.ops.sizes import typical
from kernelwright.ops.windows import dense_strides

# A tensor's axes as they lie in memory, the slowest first. None is the file's own order, at any rank.
Order: TypeAlias = Shape | None


def order_of(layout: str, rank: int) -> Order:
    return (0, *range(2, rank), 1) if layout == "NHWC" and rank > 2 else None


def permuted(values: Sequence[int], order: Order) -> Shape:
    """A value for each axis, in the order of memory."""
    return tuple(values if order is None else (values[axis] for axis in order))


class Strided(NamedTuple):
    buffer: int
    shape: Shape
    strides: Shape
    start: int = 0

    @classmethod
    def whole(cls, buffer: int, shape: Shape, order: Order = None) -> "Strided":
        axes = range(len(shape))
        strides = dict(zip(permuted(axes, order), dense_strides(permuted(shape, order)), strict=True))
        return cls(buffer, shape, tuple(strides[axis] for axis in axes))

    @property
    def order(self) -> Shape:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(typical(self.strides[axis]))))

    def lies_in(self, order: Order) -> bool:
        """Whether its elements follow one another in that order, with no gaps."""
        wanted = self.whole(self.buffer, self.shape, order).strides
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, wanted, strict=True))

    def view_of(self, buffer: Tensor) -> tuple[Any, ...]:
        """As a problem's `views` have it; see ops/operands.py."""
        strides = tuple(stride * (size != 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return buffer.dtype, buffer.size, self.start, strides

    def ranked(self, rank: int) -> "Strided":
        """With the leading axes that broadcasting implies."""
        more = rank - len(self.shape)
        return self._replace(shape=(1,) * more + self.shape, strides=(0,) * more + self.strides)

    def viewed(self, shape: Shape, axes: Shape, steps: Shape, starts: Shape) -> "Strided":
        """As a View node with these fields sees it."""
        strides = tuple(self.strides[axis] * step for axis, step in zip(axes, steps, strict=True))
        start = self.start + sum(at * stride for at, stride in zip(starts, self.strides, strict=True))
        return Strided(self.buffer, shape, strides, start)

    def reshaped(self, shape: Shape) -> "Strided | None":
        """The same elements in another shape, if strides can express that."""
        sizes, (steps,) = merge_axes(self.shape or (1,), [self.strides or (1,)])
        strides = []
        for size in reversed(shape):
            if sizes[-1] == 1 and len(sizes) > 1:
                del sizes[-1], steps[-1]
            if sizes[-1] % size != 0:
                return None
            strides.append(steps[-1])
            sizes[-1], steps[-1] = sizes[-1] // size, steps[-1] * size
        return self._replace(shape=shape, strides=tuple(strides[::-1]))
