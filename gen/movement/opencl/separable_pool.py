"""Max pooling in two launches, along the rows and then down the columns, for large windows that overlap.

Windows that lie one above the other share the maxima of their rows, so an output takes about kh + kw comparisons
instead of kh · kw. Rows come first, which keeps the first maximum and the last NaN in row-major order. In each launch
a work item takes up to `width` adjacent elements that have the same taps.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import Buffer, Launch, Params, round_up
from kernelwright.gen.movement.opencl.base import ACCESS_BYTES, may_fit, used_width
from kernelwright.gen.movement.opencl.pool import comparing_seconds
from kernelwright.gen.movement.planes import element_bytes, input_planes, memory_seconds, output_planes
from kernelwright.gen.movement.windows import pool_context, shares_rows
from kernelwright.gen.target import Target
from kernelwright.ops import MaxPool
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.problem import MAX_ELEMENTS
from kernelwright.ops.sizes import Extent, typical


class Pass(NamedTuple):
    size: Extent  # elements that it writes
    width: int  # of them, for one work item
    taps: int
    misfit: Extent = 0

    @property
    def items(self) -> Extent:
        return self.size // used_width(self.width, self.misfit)


def _passes(problem: MaxPool, width: int) -> tuple[Pass, Pass]:
    """Along a row, only a pixel's channels have the same taps. Down the columns, the whole row has."""
    source, result = input_planes(problem), output_planes(problem)
    rows = Pass(source.rows * result.row, math.gcd(width, result.depth), problem.kernel[1])
    return rows, Pass(problem.outputs[0].size, width, problem.kernel[0], result.row % width)


def _scratch(problem: MaxPool) -> tuple[Buffer, ...]:
    size = _passes(problem, 1)[0].size
    maxima = Buffer("maxima", DTYPES[problem.dtype].bits, size, "scratch")
    return (maxima, Buffer("taps", "u32", size, "scratch")) if problem.indices else (maxima,)


class SeparablePool(Algorithm[MaxPool]):
    name = "separable_pool"
    open_sizes = True

    def applies(self, problem: MaxPool, target: Target) -> bool:
        return shares_rows(problem) and typical(_scratch(problem)[0].size) <= MAX_ELEMENTS

    def space(self, problem: MaxPool, target: Target) -> Space:
        most, row = min(8, ACCESS_BYTES // element_bytes(problem)), output_planes(problem).row
        return {
            "width": [width for width in (8, 4, 2, 1) if width <= most and may_fit(row, width)],
            "local": [size for size in (128, 64, 256, 32, 8) if size <= target.max_work_group] or [1],
        }

    def guesses(self, problem: MaxPool, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        return [{"width": width, "local": space["local"][0]} for width in space["width"]]

    def cost(self, problem: MaxPool, target: Target, params: Params) -> float:
        problem = problem.at_typical_sizes
        passes, rates = _passes(problem, params["width"]), target.rates
        comparing = sum(comparing_seconds(problem, target, typical(one.size), one.width, one.taps) for one in passes)
        traffic = 2 * sum(buffer.nbytes for buffer in _scratch(problem))
        return memory_seconds(problem, target) + rates.launch + traffic / rates.bandwidth + comparing

    def blueprint(self, problem: MaxPool, target: Target, params: Params) -> Blueprint:
        (rows, columns), scratch, local = _passes(problem, params["width"]), _scratch(problem), params["local"]
        between, outputs = tuple(buffer.name for buffer in scratch), tuple(tensor.name for tensor in problem.outputs)
        launches = (
            Launch("pool_rows", ("x", *between), between, (round_up(rows.items, local),), (local,)),
            Launch("pool_columns", between + outputs, outputs, (round_up(columns.items, local),), (local,)),
        )
        widths = {"row_width": rows.width, "misfit": columns.misfit, "wide": columns.width, "narrow": 1}
        context = widths | {"maxima_size": rows.size} | pool_context(problem)
        return Blueprint("movement/opencl/separable_pool.mako", context, launches, buffers=scratch)
