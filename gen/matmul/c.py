"""A blocked matrix product in C.

A task takes some rows of `a` and some columns of `b`. For each block of the depth it packs those columns as floats, in
*panels* as wide as a register tile. Each *strip* of rows then stays in the first-level cache while it meets all panels.

    rows, vectors  the register tile
    tiles, panels  register tiles down and across a task
    in_place       read `a` where it lies, rather than copy each strip
    pairs          multiply bf16 in pairs; see gen/pairs.py
"""

import math
from typing import Any

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.matmul import DEPTH_BLOCK, matrices, runs_down
from kernelwright.gen.pairs import PAIRING_CYCLES, pairs_space, step_shares
from kernelwright.gen.target import Target
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.sizes import bounds

_L2_BYTES_A_CYCLE = 28
_TRANSPOSE_CYCLES = 5  # for each vector
_ROW_POINTERS = 8  # so many fit in integer registers beside the loop's own


def task_counts(problem: MatMul, target: Target, params: Params) -> tuple[Any, Any]:
    """Down and across one product."""
    rows, _, columns = problem.sizes
    task_columns = params["panels"] * params["vectors"] * target.vector_bytes // 4
    return ceil_div(rows, params["rows"] * params["tiles"]), ceil_div(columns, task_columns)


class Blocked(Algorithm[MatMul]):
    name = "blocked"
    open_sizes = True

    def space(self, problem: MatMul, target: Target) -> Space:
        return {
            "rows": (6, 1, 4, 8, 12),
            "vectors": (2, 1, 3, 4),
            "tiles": (16, 4, 64),
            "panels": (1, 4, 8),
            "in_place": (False, True) if problem.operands[0].dtype == "f32" else (False,),
            **pairs_space(target, (operand.dtype for operand in problem.operands)),
        }

    def legal(self, problem: MatMul, target: Target, params: Params) -> bool:
        """The sums, one row of the panel and one element of `a` fit in registers."""
        fits = (params["rows"] + 1) * params["vectors"] < target.registers
        return bool(fits and not (params["in_place"] and params["rows"] > _ROW_POINTERS))

    def cost(self, problem: MatMul, target: Target, params: Params) -> float:
        problem, rates, lanes = problem.at_typical_sizes, target.rates, target.vector_bytes // 4
        (a, b), (rows, depth, columns) = problem.operands, problem.sizes
        height, vectors, (down, across) = params["rows"], params["vectors"], task_counts(problem, target, params)
        tiles, panels = ceil_div(rows, height) / down, ceil_div(columns, vectors * lanes) / across  # of a mean task
        block, width = min(depth, DEPTH_BLOCK), vectors * lanes

        # Cycles for one step of the depth.
        streaming = 4 * width / _L2_BYTES_A_CYCLE if 4 * block * width * panels > rates.l1_bytes else 0
        (products, others), pairing = step_shares(target, params), PAIRING_CYCLES * params.get("pairs", False)
        waiting = max((height + vectors) * 0.6, rates.sum_latency, streaming)
        tile = max(products * height * width / rates.lanes, others * waiting)
        tile += others * (0.5 + height / 8) + (20 + 2 * height * vectors) / block
        panel = vectors * (pairing + (_TRANSPOSE_CYCLES if runs_down(b) else 2)) + rates.cache_cycles(4 * width)
        fetching = rates.cache_cycles(4 * height) + pairing * (1 if runs_down(a) else height / lanes)
        if not params["in_place"]:
            strip = fetching + (4 if runs_down(a) else 2 * height / lanes)
        else:  # the fetch overlaps the products, unless each step is another cache line
            strip = rates.cache_cycles(64) * 2 if runs_down(a) else fetching / 2
        task = 200 + depth * (tiles * panels * tile + panels * panel + tiles * strip)
        if 4 * panels * width * (block + tiles * height * (depth > block)) > 0.6 * rates.l2_bytes:
            task *= 1.1
        turns = ceil_div(math.prod(problem.batch) * down * across, target.cores)
        return rates.launch + float(task * (turns + 0.05) / rates.clock)

    def blueprint(self, problem: MatMul, target: Target, params: Params) -> Blueprint:
        lanes, longest = target.vector_bytes // 4, bounds(problem.sizes[1])[1]
        block, task_columns = int(min(DEPTH_BLOCK, longest)), params["panels"] * params["vectors"] * lanes
        down, across = task_counts(problem, target, params)
        # A strip keeps the order that its elements have in `a`.
        strip_runs_down = runs_down(problem.operands[0])
        lines, pitch = (block, round_up(params["rows"], lanes)) if strip_runs_down else (params["rows"], block + lanes)
        sizes = {"packed": block * task_columns}
        if not params["in_place"]:
            sizes["strip"] = lines * pitch
        if longest > block:
            sizes["sums"] = params["rows"] * params["tiles"] * task_columns
        scratch = tuple(Buffer(name, "f32", size, "thread_scratch") for name, size in sizes.items())
        tasks = math.prod(problem.batch) * down * across
        launch = Launch("multiply", ("a", "b", "y", *sizes), ("y", *sizes), (tasks,))
        context = {
            **matrices(problem),
            "lanes": lanes,
            "pairs": params.get("pairs", False),
            "block": block,
            "pitch": pitch,
            "several_blocks": longest > block,
            "a_runs_down": strip_runs_down,
            "b_runs_down": runs_down(problem.operands[1]),
            "row_tasks": down,
            "column_tasks": across,
        }
        return Blueprint("matmul/c.mako", context, (launch,), buffers=scratch)
