"""Work groups that share a tile's depth, for a small result. Each leaves its sums, and a second launch adds them."""

import math
from collections.abc import Iterable
from typing import Any

from kernelwright.gen.expressions import Expr, coordinates, offset
from kernelwright.gen.kernel import Buffer, Launch, ceil_div, round_up
from kernelwright.gen.strides import Matrix
from kernelwright.gen.target import Target
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.sizes import Size, typical

MAX_PARTIAL_SUMS = 1 << 24  # in the scratch of all parts together


def splits(problem: MatMul, offered: Iterable[int]) -> tuple[int, ...]:
    """A result whose rows or columns are open may grow large, and is never split."""
    rows, depth, columns = problem.sizes
    most = min(typical(depth) // 32, MAX_PARTIAL_SUMS // typical(problem.outputs[0].size))
    return 1, *(split for split in offered if split <= most and not isinstance(rows * columns, Size))


class Parts:
    """A product's work groups, each with a tile of the result and a part of the depth in whole chunks."""

    def __init__(self, problem: MatMul, tile: tuple[int, int], chunk: int, split: int) -> None:
        self.problem, self.tile, self.split = problem, tile, split
        rows, depth, columns = problem.sizes
        self.counts = split, math.prod(problem.batch), ceil_div(rows, tile[0]), ceil_div(columns, tile[1])
        self.groups: Any = math.prod(self.counts)
        self.depth: Any = round_up(ceil_div(depth, split), chunk)
        self.outputs: Any = problem.outputs[0].size
        self.result = "partial_sums" if split > 1 else "y"

    @property
    def place(self) -> dict[str, Expr]:
        """Of the work group numbered `group`."""
        part, batch, row, column = coordinates("group", self.counts)
        return {"part": part, "batch": batch, "first_row": row * self.tile[0], "first_column": column * self.tile[1]}

    @property
    def result_start(self) -> Expr:
        return offset(["part" if self.split > 1 else 0], [self.outputs], Matrix.of(self.problem.result).start)

    @property
    def scratch(self) -> tuple[Buffer, ...]:
        return (Buffer(self.result, "f32", self.split * self.outputs, "scratch"),) * (self.split > 1)

    def launches(self, factors: Iterable[str], items: int) -> tuple[Launch, ...]:
        multiply = Launch("multiply", (*factors, self.result), (self.result,), (self.groups * items,), (items,))
        add = Launch("add_parts", (self.result, "y"), ("y",), (round_up(self.outputs, items),), (items,))
        return (multiply, add) if self.split > 1 else (multiply,)

    def adding_seconds(self, target: Target) -> float:
        return target.rates.launch + 8 * self.split * self.outputs / target.rates.bandwidth if self.split > 1 else 0.0
