"""A matrix product with Hopper's wgmma, in f16, bf16 and TF32. The template is hopper.mako.

A work group computes one tile of the result, and walks the depth in *steps* of 128 bytes. Asynchronous copies bring the
factors of later steps into a ring of buffers in local memory, the *stages*, from which the wgmmas read them.

A factor in 16 bits is read as it lies, whether its rows or its columns are contiguous. A wgmma cannot transpose or
round floats, so in TF32 a launch before does both.

    rows, columns  a warpgroup's sums
    warpgroups     along the rows of a work group's tile
    stages         the buffers in the ring
    split          work groups that share a tile's depth
"""

import math
from functools import lru_cache

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.expressions import Expr, Term
from kernelwright.gen.kernel import Params, ceil_div
from kernelwright.gen.matmul import runs_down
from kernelwright.gen.matmul.split import Parts, splits
from kernelwright.gen.mma import VECTOR_BYTES, WARPGROUP, WGMMA_TYPES, multiplies_in_own_dtype
from kernelwright.gen.mma_cost import resident_groups, soft_maximum
from kernelwright.gen.panels import SWIZZLE_BYTES, Panels
from kernelwright.gen.repacking import Repacking, has_vectors
from kernelwright.gen.strides import Matrix
from kernelwright.gen.target import HOPPER, HOPPER_LOCAL_MEMORY, Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.operands import Operand

STEP_BYTES = 128
_MAX_SUMS = 128 * WARPGROUP


def _factors(problem: MatMul) -> tuple[Operand, Operand]:
    """As a wgmma sees them: a is (rows, depth), and b is (columns, depth)."""
    return problem.operands[0], problem.operands[1].transposed


def _transposed(problem: MatMul) -> list[str]:
    """The factors that a wgmma reads transposed, because their depth is not the contiguous axis."""
    return [factor.name for factor in _factors(problem) if runs_down(factor) and not problem.precision]


@lru_cache(maxsize=8)
def _repacking(problem: MatMul) -> Repacking:
    stored = (factor.transposed if factor.name in _transposed(problem) else factor for factor in _factors(problem))
    return Repacking(stored, problem.dtype, rounds=bool(problem.precision))


class Tiles:
    """The numbers of one variant."""

    def __init__(self, problem: MatMul, params: Params) -> None:
        self.element_bytes = DTYPES[problem.dtype].itemsize
        self.vector_elements, self.step = VECTOR_BYTES // self.element_bytes, STEP_BYTES // self.element_bytes
        self.items: int = WARPGROUP * params["warpgroups"]
        self.sides = {"a": params["rows"] * params["warpgroups"], "b": params["columns"]}
        self.parts = Parts(problem, (self.sides["a"], self.sides["b"]), self.step, params["split"])
        self.transposed = _transposed(problem)
        # With more than two stages, one step's wgmmas still run while the next step's start.
        self.pending_products = int(params["stages"] > 2)
        self.lead: int = params["stages"] - 1 - self.pending_products
        # A lane's two adjacent results in 16 bits are too few for a store, so they are gathered in local memory.
        self.staged = self.element_bytes == 2 and params["split"] == 1 and has_vectors(problem.result, problem.dtype)
        staging = self.staged * self.sides["a"] * (self.sides["b"] * self.element_bytes + VECTOR_BYTES)
        self.local_bytes: int = max(params["stages"] * sum(self.sides.values()) * STEP_BYTES, staging)

    def panels(self, factor: str) -> Panels:
        side = self.sides[factor]
        rows, columns = (self.step, side) if factor in self.transposed else (side, self.step)
        return Panels.of(rows, columns // self.vector_elements)

    def at(self, factor: str, row: Term, k: Term) -> Expr:
        """Where a factor's tile has the operand of a step's kth wgmma, from this row on."""
        if factor in self.transposed:
            return self.panels(factor).at(Expr(k) * (2 * self.vector_elements), Expr(row) // self.vector_elements)
        return self.panels(factor).at(row, Expr(k) * 2)


class Hopper(Algorithm[MatMul]):
    name = "hopper"
    open_sizes = True

    def suits(self, target: Target) -> bool:
        return target.has(HOPPER)

    def applies(self, problem: MatMul, target: Target) -> bool:
        served = multiplies_in_own_dtype(problem.dtype, problem.precision, problem.operands)
        return served and _repacking(problem).fits and target.max_work_group >= WARPGROUP

    def space(self, problem: MatMul, target: Target) -> Space:
        return {
            "rows": (64, 128),
            "columns": (64, 32, 128, 256),
            "warpgroups": (1, 2),
            "stages": (2, 3, 4, 6),
            "split": splits(problem, (2, 4, 8, 16, 64)),
        }

    def legal(self, problem: MatMul, target: Target, params: Params) -> bool:
        tiles = Tiles(problem, params)
        fits = tiles.items <= target.max_work_group and tiles.local_bytes + SWIZZLE_BYTES <= HOPPER_LOCAL_MEMORY
        return fits and params["rows"] * params["columns"] <= _MAX_SUMS

    def cost(self, problem: MatMul, target: Target, params: Params) -> float:
        """A multiprocessor is bound by its throughput or by the latency of its waves.

        The bare numbers are cycles, fitted to 450 timings of ten products on an H200.
        """
        typical, rates = problem.at_typical_sizes, target.rates
        tiles = Tiles(typical, params)
        rows, columns = tiles.sides.values()
        groups, steps = ceil_div(tiles.parts.groups, target.cores), tiles.parts.depth // tiles.step
        resident = resident_groups(rates, tiles.items, params["rows"] * columns // WARPGROUP + 32, tiles.local_bytes)
        multiplying, fetching, storing = rows * max(columns, 64) / 34, (rows + columns) * 1.8, rows * columns / 9.5
        busy = groups * (steps * soft_maximum(3, multiplying, fetching) + storing)
        wave = steps * math.hypot(0.38 * multiplying + 110, 710 / tiles.lead) + storing + 930
        cycles = soft_maximum(3, busy, ceil_div(groups, resident) * wave)
        seconds = rates.launch + soft_maximum(3, cycles / rates.clock, 0.6 * typical.bytes_moved / rates.bandwidth)
        return float(seconds + tiles.parts.adding_seconds(target) + _repacking(problem).seconds(target))

    def blueprint(self, problem: MatMul, target: Target, params: Params) -> Blueprint:
        tiles, repacking = Tiles(problem, params), _repacking(problem)
        context = {
            **{name: Matrix.of(operand) for name, operand in repacking.operands.items()},
            "tiles": tiles,
            "parts": tiles.parts,
            "repacking": repacking,
            "operand_type": WGMMA_TYPES[problem.dtype],
        }
        launches = tiles.parts.launches((operand.name for operand in repacking.operands.values()), tiles.items)
        scratch = repacking.scratch + tiles.parts.scratch
        return Blueprint("matmul/hopper.mako", context, repacking.launches + launches, buffers=scratch)
