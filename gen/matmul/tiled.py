"""A matrix product for GPUs, through local memory.

A work group computes one tile of the result. It copies a chunk of the depth of both factors to local memory, in reads
that follow their strides, and each work item multiplies those in registers.

    rows, columns  a work item's sums
    down, across   work items in a group
    chunk          the depth in local memory
    split          work groups that share a tile's depth, for a small result. A second launch adds their sums
"""

import math
from collections.abc import Iterable
from typing import Any

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.expressions import Expr, coordinates
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.matmul import DEPTH_BLOCK, matrices, runs_down
from kernelwright.gen.target import Target
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.sizes import Size, bounds, typical

# Summing in blocks doubles a work item's registers, so sums up to this length go without.
_LONGEST_PLAIN_SUM = 8 * DEPTH_BLOCK
_MAX_PARTIAL_SUMS = 1 << 24
_ITEMS_TO_HIDE_LATENCY = 384  # in one compute unit


def _tile(params: Params) -> tuple[int, int]:
    return params["rows"] * params["down"], params["columns"] * params["across"]


def _group_counts(problem: MatMul, params: Params) -> tuple[Any, ...]:
    """Along the depth, the batch, the rows and the columns."""
    (rows, _, columns), (height, width) = problem.sizes, _tile(params)
    return params["split"], math.prod(problem.batch), ceil_div(rows, height), ceil_div(columns, width)


def _part_depth(problem: MatMul, params: Params) -> Any:
    return round_up(ceil_div(problem.sizes[1], params["split"]), params["chunk"])


class Tiled(Algorithm[MatMul]):
    name = "tiled"
    open_sizes = True

    def applies(self, problem: MatMul, target: Target) -> bool:
        return target.has("local_memory") and target.max_work_group >= 64 and target.local_memory >= 1 << 14

    def space(self, problem: MatMul, target: Target) -> Space:
        """A result whose rows or columns are open may grow large, and is never split."""
        rows, depth, columns = problem.sizes
        most = min(typical(depth) // 32, _MAX_PARTIAL_SUMS // typical(problem.outputs[0].size))
        splits = () if isinstance(rows * columns, Size) else (4, 16, 64)
        return {
            "rows": (4, 8),
            "columns": (4, 8),
            "down": (8, 16),
            "across": (8, 16),
            "chunk": (16, 8),
            "split": (1, *(split for split in splits if split <= most)),
        }

    def legal(self, problem: MatMul, target: Target, params: Params) -> bool:
        """The work items fill whole rows and whole columns of a chunk."""
        items, sides = params["down"] * params["across"], _tile(params)
        fills = all(items % side == 0 and side * params["chunk"] % items == 0 for side in sides)
        return (
            fills and items <= target.max_work_group and 4 * params["chunk"] * (sum(sides) + 8) <= target.local_memory
        )

    def guesses(self, problem: MatMul, target: Target) -> Iterable[Params]:
        return self.cheapest(problem, target)

    def cost(self, problem: MatMul, target: Target, params: Params) -> float:
        """A compute unit's instructions, at a lower rate where it has few work items."""
        problem, rates = problem.at_typical_sizes, target.rates
        items, sums = params["down"] * params["across"], params["rows"] * params["columns"]
        depth, groups = _part_depth(problem, params), ceil_div(math.prod(_group_counts(problem, params)), target.cores)
        step = sums + 1.5 * (params["rows"] + params["columns"]) + 8 * sum(_tile(params)) / items + 20 / params["chunk"]
        filled = min(1, (groups * items / _ITEMS_TO_HIDE_LATENCY) ** 0.5)
        busy = groups * items * (depth * step + 4 * sums) / (rates.lanes * rates.clock * filled)
        seconds = max(busy, depth / params["chunk"] * 2 * rates.load_latency, problem.bytes_moved / rates.bandwidth)
        if params["split"] > 1:
            seconds += rates.launch + 8 * params["split"] * problem.outputs[0].size / rates.bandwidth
        return float(rates.launch + seconds)

    def blueprint(self, problem: MatMul, target: Target, params: Params) -> Blueprint:
        counts, items, outputs = (
            _group_counts(problem, params),
            params["down"] * params["across"],
            problem.outputs[0].size,
        )
        (part, batch, row_tile, column_tile), (height, width) = coordinates("group", counts), _tile(params)
        context: dict[str, Any] = {
            **matrices(problem),
            "a_runs_down": runs_down(problem.operands[0]),
            "b_runs_down": runs_down(problem.operands[1]),
            "place": {
                "part": part,
                "batch": batch,
                "first_row": row_tile * height,
                "first_column": column_tile * width,
            },
            "part_depth": (depth := _part_depth(problem, params)),
            "in_blocks": bounds(depth)[1] > _LONGEST_PLAIN_SUM,
            "block": DEPTH_BLOCK,
            "outputs": outputs,
        }
        context["result_start"] = context["y"].start + Expr("part" if params["split"] > 1 else 0) * outputs
        result = "partial_sums" if params["split"] > 1 else "y"
        multiply = Launch("multiply", ("a", "b", result), (result,), (math.prod(counts) * items,), (items,))
        if result == "y":
            return Blueprint("matmul/tiled.mako", context, (multiply,))
        add = Launch("add_parts", (result, "y"), ("y",), (round_up(outputs, items),), (items,))
        scratch = Buffer(result, "f32", params["split"] * outputs, "scratch")
        return Blueprint("matmul/tiled.mako", context, (multiply, add), buffers=(scratch,))
