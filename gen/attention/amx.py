"""The attention of c.py on AMX, for bf16.

A panel is 32 queries, and both products are computed in *squares* of 32 × 32 sums. AMX needs the terms of a sum side by
side in the first factor, so a block of v is transposed as it is copied. The softmax between the products runs on the
vector units, and takes most of the time unless heads are deep.
"""

import dataclasses

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.amx import SQUARE, square_cycles, takes_squares
from kernelwright.gen.attention.c import SOFTMAX_COST, TRANSPOSE_COST, Panels, Schedule
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.pairs import PAIRING_CYCLES
from kernelwright.gen.target import AMX, Target
from kernelwright.ops.attention import Attention
from kernelwright.ops.sizes import typical

# The other parameters of `panels`.
_FIXED = {"vectors": 2, "rows": SQUARE, "pairs": True}


class Amx(Panels):
    name = "amx"

    def suits(self, target: Target) -> bool:
        return target.features >= AMX

    def applies(self, problem: Attention, target: Target) -> bool:
        return takes_squares(operand.dtype for operand in (*problem.operands[:3], problem.result))

    def space(self, problem: Attention, target: Target) -> Space:
        return {"block": (96, 64, 192), "panels": (8, 2, 16)}

    def legal(self, problem: Attention, target: Target, params: Params) -> bool:
        return True

    def shortlist(self, problem: Attention, target: Target, space: Space) -> Space:
        """Its space is small enough to estimate as a whole."""
        return {}

    def cost(self, problem: Attention, target: Target, params: Params) -> float:
        problem = problem.at_typical_sizes
        plan, rates = Schedule(problem, target, {**params, **_FIXED}), target.rates
        cycle, head = plan.lanes / rates.lanes, problem.depth + problem.width
        block = ceil_div(plan.block, SQUARE) * square_cycles(problem.depth)
        block += ceil_div(problem.width, SQUARE) * (square_cycles(plan.block) + 3 * SQUARE)
        block += plan.block * plan.vectors * (cycle * (SOFTMAX_COST + 2 * len(problem.score_formula)) + PAIRING_CYCLES)
        if 4 * (head + plan.block) * plan.panel + 2 * head * plan.block > 1.5 * rates.l1_bytes:
            block *= 1.2
        panel = problem.keys / plan.block * block + head * plan.vectors * cycle * TRANSPOSE_COST
        copying = problem.keys * (head / plan.lanes * cycle * TRANSPOSE_COST + rates.cache_cycles(2 * head))
        task = panel * plan.all_panels / plan.head_tasks + copying + 300
        return float(rates.launch + task * (ceil_div(typical(plan.tasks), target.cores) + 0.2) / rates.clock)

    def blueprint(self, problem: Attention, target: Target, params: Params) -> Blueprint:
        base = super().blueprint(problem, target, {**params, **_FIXED})
        plan, k = base.context["plan"], base.context["matrices"]["k"]
        keys, depth, width = (round_up(size, SQUARE) for size in (plan.block, problem.depth, problem.width))
        sizes = {
            "queries": plan.most_panels * plan.panel * depth,
            "sums": plan.most_panels * plan.panel * width,
            "scores": max(keys, width) * plan.panel,
            "k_block": keys * depth // 2,
            "v_block": keys * width // 2,
        }
        context = {
            **base.context,
            **_FIXED,
            "heights": {"QUERY_ROWS": depth, "SUM_ROWS": width, "KEY_ROWS": keys},
            "transposed_k": k._replace(row_stride=k.column_stride, column_stride=k.row_stride),
        }
        buffers = tuple(buffer._replace(size=sizes.get(buffer.name, buffer.size)) for buffer in base.buffers)
        return dataclasses.replace(base, template="attention/amx.mako", context=context, buffers=buffers)
