"""Walking several arrays together, where some of them broadcast."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelwright.gen.expressions import Expr, Term, coordinates, offset
from kernelwright.ops.operands import Operand
from kernelwright.ops.windows import dense_strides


def broadcast_strides(shape: Sequence[Any]) -> list[Any]:
    """A dense array's strides, with 0 on the axes along which it may be repeated."""
    return [stride * (size != 1) for size, stride in zip(shape, dense_strides(shape), strict=True)]


def merge_axes(shape: Sequence[Any], strides: Sequence[Sequence[Any]]) -> tuple[list[Any], list[list[Any]]]:
    """The same walk over several arrays in the fewest axes, which makes the rows as long as they can be."""
    axes: list[tuple[Any, tuple[Any, ...]]] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if axes and axes[-1][1] == tuple(step * size for step in steps):
            axes[-1] = axes[-1][0] * size, steps
        elif size != 1:
            axes.append((size, steps))
    axes = axes or [(1, (1,) * len(strides))]
    return [size for size, _ in axes], [[steps[array] for _, steps in axes] for array in range(len(strides))]


def broadcast_index(index: Term, whole: Sequence[Any], shape: Sequence[Any]) -> Expr:
    """Where an array of `shape` has the element that broadcasting puts at `index` in an array of the shape `whole`."""
    sizes, (strides,) = merge_axes(whole, [broadcast_strides(shape)])
    return offset(coordinates(index, sizes), strides)


class Matrix(NamedTuple):
    """An operand or the result, for the product that a template has numbered `batch`."""

    name: str
    dtype: str
    start: Expr
    row_stride: Any
    column_stride: Any

    @classmethod
    def of(cls, operand: Operand) -> "Matrix":
        sizes, (strides,) = merge_axes(operand.shape[:-2], [operand.strides[:-2]])
        start = offset(coordinates("batch", sizes), strides, operand.start)
        return cls(operand.name, operand.dtype, start, *operand.strides[-2:])

    def at(self, row: Any, column: Any) -> Expr:
        """An element's place, counted from the matrix's start."""
        return offset((row, column), (self.row_stride, self.column_stride))
