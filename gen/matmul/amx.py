"""The blocked product of c.py on AMX, for bf16. Its register tile is a square of 32 × 32 sums."""

import dataclasses
import math

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.amx import CONFIGURE_CYCLES, SIDE, SQUARE, square_cycles, takes_squares
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.matmul import DEPTH_BLOCK, runs_down
from kernelwright.gen.matmul.c import Blocked, task_counts
from kernelwright.gen.target import AMX, Target
from kernelwright.ops.matmul import MatMul

# The other parameters of `blocked`.
_FIXED = {"rows": SQUARE, "vectors": 2, "in_place": False, "pairs": True}
_COPY_CYCLES, _TRANSPOSE_CYCLES, _STORE_CYCLES = 4, 8, 3  # for each vector of floats


class Amx(Blocked):
    name = "amx"

    def suits(self, target: Target) -> bool:
        return target.features >= AMX

    def applies(self, problem: MatMul, target: Target) -> bool:
        """AMX needs the terms of a sum side by side in a strip, which keeps the order of `a`."""
        return takes_squares(operand.dtype for operand in problem.operands) and not runs_down(problem.operands[0])

    def space(self, problem: MatMul, target: Target) -> Space:
        return {"tiles": (4, 1, 16), "panels": (4, 1, 16)}

    def legal(self, problem: MatMul, target: Target, params: Params) -> bool:
        return True

    def cost(self, problem: MatMul, target: Target, params: Params) -> float:
        problem, rates = problem.at_typical_sizes, target.rates
        (rows, depth, columns), (down, across) = problem.sizes, task_counts(problem, target, {**params, **_FIXED})
        tiles, panels = ceil_div(rows, SQUARE) / down, ceil_div(columns, SQUARE) / across  # of a mean task
        block, vectors = min(depth, DEPTH_BLOCK), SQUARE // SIDE

        # Cycles for one step of the depth.
        square = (square_cycles(block) + SQUARE * vectors * _STORE_CYCLES) / block
        fetching = rates.cache_cycles(2 * SQUARE)
        panel = vectors * (_TRANSPOSE_CYCLES if runs_down(problem.operands[1]) else _COPY_CYCLES) + fetching
        strip = (vectors * _COPY_CYCLES + fetching) * min(1, rows / SQUARE)
        task = 200 + CONFIGURE_CYCLES + depth * (tiles * panels * square + panels * panel + tiles * strip)
        turns = ceil_div(math.prod(problem.batch) * down * across, target.cores)
        return rates.launch + float(task * (turns + 0.05) / rates.clock)

    def blueprint(self, problem: MatMul, target: Target, params: Params) -> Blueprint:
        base = super().blueprint(problem, target, {**params, **_FIXED})
        block = round_up(base.context["block"], SQUARE)  # with room to fill up the last chunk
        sizes = {"packed": block * SQUARE * params["panels"], "strip": SQUARE * (block + SIDE)}
        buffers = tuple(buffer._replace(size=sizes.get(buffer.name, buffer.size)) for buffer in base.buffers)
        context = {**base.context, **_FIXED, "block": block, "pitch": block + SIDE}
        return dataclasses.replace(base, template="matmul/amx.mako", context=context, buffers=buffers)
