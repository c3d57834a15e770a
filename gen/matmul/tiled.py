"""A matrix product for GPUs, through local memory.

A work group computes one tile of the result. It copies a chunk of the depth of both factors to local memory, in reads
that follow their strides, and each work item multiplies those in registers.

    rows, columns  a work item's sums
    down, across   work items in a group
    chunk          the depth in local memory
    split          work groups that share a tile's depth, for a small result. A second launch adds their sums
"""

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import Params, ceil_div
from kernelwright.gen.matmul import DEPTH_BLOCK, matrices, runs_down
from kernelwright.gen.matmul.split import Parts, splits
from kernelwright.gen.target import Target
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.sizes import bounds

# Summing in blocks doubles a work item's registers, so sums up to this length go without.
_LONGEST_PLAIN_SUM = 8 * DEPTH_BLOCK
_ITEMS_TO_HIDE_LATENCY = 384  # in one compute unit


def _tile(params: Params) -> tuple[int, int]:
    return params["rows"] * params["down"], params["columns"] * params["across"]


def _parts(problem: MatMul, params: Params) -> Parts:
    return Parts(problem, _tile(params), params["chunk"], params["split"])


class Tiled(Algorithm[MatMul]):
    name = "tiled"
    open_sizes = True

    def applies(self, problem: MatMul, target: Target) -> bool:
        return target.has("local_memory") and target.max_work_group >= 64 and target.local_memory >= 1 << 14

    def space(self, problem: MatMul, target: Target) -> Space:
        return {
            "rows": (4, 8),
            "columns": (4, 8),
            "down": (8, 16),
            "across": (8, 16),
            "chunk": (16, 8),
            "split": splits(problem, (4, 16, 64)),
        }

    def legal(self, problem: MatMul, target: Target, params: Params) -> bool:
        """The work items fill whole rows and whole columns of a chunk."""
        items, sides = params["down"] * params["across"], _tile(params)
        fills = all(items % side == 0 and side * params["chunk"] % items == 0 for side in sides)
        return (
            fills and items <= target.max_work_group and 4 * params["chunk"] * (sum(sides) + 8) <= target.local_memory
        )

    def cost(self, problem: MatMul, target: Target, params: Params) -> float:
        """A compute unit's instructions, at a lower rate where it has few work items."""
        problem, rates = problem.at_typical_sizes, target.rates
        items, sums = params["down"] * params["across"], params["rows"] * params["columns"]
        parts = _parts(problem, params)
        depth, groups = parts.depth, ceil_div(parts.groups, target.cores)
        step = sums + 1.5 * (params["rows"] + params["columns"]) + 8 * sum(_tile(params)) / items + 20 / params["chunk"]
        filled = min(1, (groups * items / _ITEMS_TO_HIDE_LATENCY) ** 0.5)
        busy = groups * items * (depth * step + 4 * sums) / (rates.lanes * rates.clock * filled)
        seconds = max(busy, depth / params["chunk"] * 2 * rates.load_latency, problem.bytes_moved / rates.bandwidth)
        return float(rates.launch + (seconds + parts.adding_seconds(target)))

    def blueprint(self, problem: MatMul, target: Target, params: Params) -> Blueprint:
        parts = _parts(problem, params)
        context = {
            **matrices(problem),
            "a_runs_down": runs_down(problem.operands[0]),
            "b_runs_down": runs_down(problem.operands[1]),
            "parts": parts,
            "in_blocks": bounds(parts.depth)[1] > _LONGEST_PLAIN_SUM,
            "block": DEPTH_BLOCK,
        }
        launches = parts.launches(("a", "b"), params["down"] * params["across"])
        return Blueprint("matmul/tiled.mako", context, launches, buffers=parts.scratch)
