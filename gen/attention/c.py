"""Attention in C.

A task takes a few *panels* of one head's queries, each `vectors` vectors wide, and transposes them into scratch. For
each block of keys it copies k and v to scratch too. Both products then have one form: numbers from the block, each
times a row of a panel, summed in a register tile of `rows` rows. The first gives a panel of scores with a row for
each key, and the second a panel of results with a row for each column of v.

With the parameter `pairs` (see gen/pairs.py), the weights are rounded to bf16 for the second product.
"""

import math
from typing import NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.attention import shared_context
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, even_share, round_up
from kernelwright.gen.pairs import PAIRING_CYCLES, pairs_space, step_shares
from kernelwright.gen.strides import Matrix
from kernelwright.gen.target import Target
from kernelwright.ops.attention import Attention
from kernelwright.ops.sizes import bounds, larger, smaller, typical

# A deep head is multiplied in parts, so that a part of a panel of queries stays in the first-level cache.
PART_BYTES = 20 * 1024
# What one entry of the queue of prefetches stands for.
PIECE_BYTES = 128
# Instructions for each vector of scores, from its maximum to its weight, and for each vector that is transposed.
SOFTMAX_COST, TRANSPOSE_COST = 12, 12


class Block(NamedTuple):
    """A block of k or v in scratch. It keeps the direction in which the operand is contiguous."""

    key_step: int
    column_step: int
    size: int

    @classmethod
    def of(cls, matrix: Matrix, keys: int, columns: int, lanes: int) -> "Block":
        """An odd number of vectors in a row spreads the rows over the cache's sets."""
        if matrix.row_stride == 1 != matrix.column_stride:
            pitch = (ceil_div(keys, lanes) | 1) * lanes
            return cls(1, pitch, columns * pitch)
        pitch = (ceil_div(columns, lanes) | 1) * lanes
        return cls(pitch, 1, keys * pitch)


class Schedule:
    """The numbers of one variant."""

    def __init__(self, problem: Attention, target: Target, params: Params) -> None:
        self.lanes, self.vectors, self.rows = target.vector_bytes // 4, params["vectors"], params["rows"]
        self.panel = self.lanes * self.vectors
        self.pairs, self._shares = params.get("pairs", False), step_shares(target, params)
        # Rows that fill no whole tile go in short ones, which have just enough sums to hide the latency.
        self.short_rows = min(self.rows, ceil_div(8, self.vectors))
        self.block = int(min(params["block"], bounds(problem.keys)[1]))
        self.part = even_share(problem.depth, PART_BYTES // (4 * self.panel))
        self.all_panels = ceil_div(problem.queries, self.panel)
        self.most_panels = int(min(params["panels"], bounds(self.all_panels)[1]))
        # A task gets fewer panels where cores would otherwise be idle.
        heads = math.prod(problem.batch)
        for_all_cores = smaller(self.all_panels, ceil_div(target.cores, heads))
        self.head_tasks = larger(ceil_div(self.all_panels, self.most_panels), for_all_cores)
        self.tasks = heads * self.head_tasks

    def tiles_cycles(self, rows: int, steps: int, target: Target) -> float:
        """For that many rows of a panel, each summed over `steps` steps."""

        def tile(height: int) -> float:
            products, others = self._shares
            products *= height * self.panel / target.rates.lanes
            # With no register to spare, the compiler reads the panel again for each row.
            is_full = (height + 1) * self.vectors + 1 == target.registers
            loads = height + self.vectors + height * is_full
            step = max(products, others * max(loads * 0.6, target.rates.sum_latency)) + others * loads * 0.3
            return float(steps * step + height * self.vectors + 10)

        whole, rest = divmod(rows, self.rows)
        return float(whole * tile(self.rows) + ceil_div(rest, self.short_rows) * tile(self.short_rows))


def _most_pieces(problem: Attention, plan: Schedule) -> int:
    """That are queued during one block: its successor, and the queries and results of each panel."""

    def pieces(rows: int, columns: int) -> int:
        return max(rows * ceil_div(4 * columns, PIECE_BYTES), columns * ceil_div(4 * rows, PIECE_BYTES))

    heads = problem.depth, problem.width
    return sum(pieces(plan.block, head) + plan.most_panels * pieces(plan.panel, head) for head in heads)


class Panels(Algorithm[Attention]):
    name = "panels"
    open_sizes = True

    def space(self, problem: Attention, target: Target) -> Space:
        dtypes = problem.dtype, *(operand.dtype for operand in problem.operands[:3])
        space: Space = {"vectors": (2, 1, 3, 4), "rows": (6, 4, 8, 12), "block": (96, 48, 192), "panels": (4, 1, 2, 8)}
        return {**space, **pairs_space(target, dtypes)}

    def legal(self, problem: Attention, target: Target, params: Params) -> bool:
        """The sums, one row of the panel and one number of the block fit in registers."""
        return bool((params["rows"] + 1) * params["vectors"] < target.registers)

    def shortlist(self, problem: Attention, target: Target, space: Space) -> Space:
        return {"block": space["block"][:1]}

    def cost(self, problem: Attention, target: Target, params: Params) -> float:
        problem = problem.at_typical_sizes
        plan, rates, head = Schedule(problem, target, params), target.rates, problem.depth + problem.width
        cycle, blocks = plan.lanes / rates.lanes, problem.keys / plan.block
        block = plan.tiles_cycles(plan.block, problem.depth, target)
        block += plan.tiles_cycles(problem.width, plan.block, target)
        block += plan.block * plan.vectors * cycle * (SOFTMAX_COST + 2 * len(problem.score_formula))
        if plan.pairs:  # the weights, and the panel's share of k and v
            block += PAIRING_CYCLES * plan.block * (plan.vectors + head / plan.lanes / plan.most_panels)
        if 4 * head * (plan.most_panels * plan.panel + plan.block) > rates.l2_bytes:
            block += rates.cache_cycles(4 * head * plan.panel)
        panel = blocks * block + head * plan.vectors * cycle * TRANSPOSE_COST
        task = panel * plan.all_panels / plan.head_tasks + rates.cache_cycles(4 * head * problem.keys)
        return float(rates.launch + task * (ceil_div(typical(plan.tasks), target.cores) + 0.2) / rates.clock)

    def blueprint(self, problem: Attention, target: Target, params: Params) -> Blueprint:
        plan, context = Schedule(problem, target, params), shared_context(problem)
        # The last short tile may overhang the keys of a block, or the columns of v.
        keys, columns = plan.block + plan.short_rows - 1, problem.width + plan.short_rows - 1
        blocks = {
            "k": Block.of(context["matrices"]["k"], keys, problem.depth, plan.lanes),
            "v": Block.of(context["matrices"]["v"], keys, columns, plan.lanes),
        }
        heights = {
            "QUERY_ROWS": round_up(problem.depth, plan.lanes),
            "SUM_ROWS": round_up(columns, plan.lanes),
        }
        staged = [matrix for matrix in context["others"] if matrix.row_stride != 0]
        sizes = {
            "queries": plan.most_panels * plan.panel * heights["QUERY_ROWS"],
            "sums": plan.most_panels * plan.panel * heights["SUM_ROWS"],
            "scores": keys * plan.panel,
            **{f"{name}_block": block.size for name, block in blocks.items()},
            **{f"{matrix.name}_panel": round_up(plan.block, plan.lanes) * plan.panel for matrix in staged},
        }
        scratch = tuple(Buffer(name, "f32", size, "thread_scratch") for name, size in sizes.items())
        scratch += (Buffer("pieces", "u64", _most_pieces(problem, plan), "thread_scratch"),)
        written = tuple(buffer.name for buffer in scratch)
        launch = Launch("attend", (*context["matrices"], *written), ("y", *written), (plan.tasks,))
        context |= {"plan": plan, "blocks": blocks, "heights": heights, "staged": staged, "piece_bytes": PIECE_BYTES}
        # Scaled queries would no longer be bf16 values, so with pairs the scores take that factor.
        context["score_scale"] = context["query_scale"] if plan.pairs else 1
        context["query_scale"] = 1 if plan.pairs else context["query_scale"]
        return Blueprint("attention/c.mako", context, (launch,), buffers=scratch)
