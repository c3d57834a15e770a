"""A gather, and the walk over a selection that a scatter shares with it.

The selection is a matrix whose rows are as long as the three arrays' strides allow. Where one index serves a whole
row, as in an embedding, it is read once and the row is a plain copy.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernelwright.gen.expressions import Expr, coordinates, offset
from kernelwright.gen.indexing.stages import Stage, Staged
from kernelwright.gen.kernel import Params
from kernelwright.gen.strides import broadcast_strides, merge_axes
from kernelwright.gen.target import Target
from kernelwright.ops.indexing import Gather, Indexing
from kernelwright.ops.sizes import Extent
from kernelwright.ops.windows import dense_strides


class Place(NamedTuple):
    """Where an entry of the matrix lies in one array: `row` + column · `column_step` + i · `index_step`."""

    row: Expr
    column_step: Extent
    index_step: Extent  # for a walk that leaves out the indices' own axis, along which i counts

    def at(self, row: str, column: str = "column") -> Expr:
        """`row` is the variable that holds the row's start."""
        return Expr(row) + Expr("i") * self.index_step + Expr(column) * self.column_step


class Walk(NamedTuple):
    rows: Extent
    width: Extent
    data: Place  # before the index adds its offset
    indices: Place
    selection: Place

    @classmethod
    def of(cls, problem: Indexing, *, whole: bool = True) -> "Walk":
        """Over the whole selection, or over all of its axes but the indices' own."""
        shape = list(problem.selection)
        strides: Sequence[Any] = problem.strides, broadcast_strides(problem.indices)[:-1], dense_strides(shape)
        index_steps = [0 if whole else steps[problem.axis] for steps in strides]
        if not whole:
            shape[problem.axis] = 1
        sizes, strides = merge_axes(shape, strides)
        if not whole and all(size == 1 for size in shape[problem.axis :]):  # the columns would lie far apart
            sizes, strides = [*sizes, 1], [[*steps, 0] for steps in strides]
        row = coordinates("row", sizes[:-1])
        places = (Place(offset(row, s[:-1]), s[-1], step) for s, step in zip(strides, index_steps, strict=True))
        return cls(math.prod(sizes[:-1]), sizes[-1], *places)

    @property
    def index_serves_row(self) -> bool:
        return self.indices.column_step == 0


def indexed_axes(problem: Indexing) -> list[tuple[Extent, Extent]]:
    """The length and the stride of each axis that an index has a place on."""
    return list(zip(problem.input, dense_strides(problem.input), strict=True))[problem.indexed]


class GatherRows(Staged[Gather]):
    name = "rows"
    template = "indexing/gather.mako"

    def stages(self, problem: Gather, params: Params) -> Mapping[str, Stage]:
        walk = Walk.of(problem)
        return {"gather": Stage(("x", "indices"), ("y",), walk.rows, walk.width)}

    def context(self, problem: Gather, target: Target, params: Params) -> Mapping[str, Any]:
        return {"walk": Walk.of(problem), "indexed_axes": indexed_axes(problem)}
