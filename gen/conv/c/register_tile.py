"""The register tile of `gemm`, `depthwise` and Winograd's products: MR rows by NR output channels of sums.

Its parameters are `cells`, which is MR, and `vectors`, which is NR counted in vectors. With sums in f16, those have
twice as many lanes. Some processors also have `multiply`; see arithmetic.py.
"""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Space
from kernelwright.gen.conv.c.arithmetic import SCALAR_BYTES, Arithmetic, multiply_space, widest_lanes
from kernelwright.gen.conv.c.base import worthwhile_lanes
from kernelwright.gen.conv.c.schedule import CACHE_LINE, Schedule, step_cycles
from kernelwright.gen.conv.c.tiling import all_units
from kernelwright.gen.conv.geometry import Geometry
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.sizes import Extent, smaller, typical

UNROLL = 4  # rows of weights in one iteration of the innermost loop
MAX_PREFETCHED = 64  # scalars of weights, in such an iteration


def register_tiles(target: Target, arithmetic: Arithmetic) -> list[tuple[int, int]]:
    """Each (MR, vectors) that keeps the multipliers busy and fits in the registers."""
    if not arithmetic.broadcasts:
        return _lane_tiles(target, arithmetic)
    if arithmetic.steps == "asymmetric":  # each row has one more vector of sums
        return [(5, 4), (6, 3), (8, 2), (12, 1)] if target.registers == 32 else [(4, 2), (6, 1)]
    if target.registers == 32:
        return [(6, 4), (5, 4), (4, 4), (8, 3), (7, 3), (4, 6), (5, 5), (12, 2), (10, 2), (8, 2), (12, 1), (8, 1)]
    wide = [(3, 3)] if arithmetic.spare_registers else [(4, 3), (2, 5)]
    return [(6, 2), (5, 2), (4, 2), *wide, (10, 1), (8, 1)]


def weight_registers(target: Target) -> int:
    """Multiplying by lanes, the weights are loaded into this many registers in turn."""
    return target.registers // 8


def _lane_tiles(target: Target, arithmetic: Arithmetic) -> list[tuple[int, int]]:
    """Each row needs a register for its inputs besides its sums. Compilers spill unless about two stay free."""
    if target.registers == 16:  # vmlal takes its lane from one of only four registers
        return [(4, 2), (3, 3), (4, 1)]
    if arithmetic.steps == "asymmetric_lanes":  # each row also has a total of its inputs
        return [(4, 4), (5, 3), (6, 2), (8, 1)]
    if arithmetic.steps == "matrix":  # it takes rows in pairs
        return [(4, 4), (6, 3), (8, 2), (8, 1)]
    return [(5, 4), (4, 4), (6, 3), (8, 2), (8, 1)]


def register_tile_space(target: Target, ways: Mapping[str, Arithmetic]) -> Space:
    rows, vectors = zip(*(tile for way in ways.values() for tile in register_tiles(target, way)), strict=True)
    return {**multiply_space(ways), "cells": sorted(set(rows)), "vectors": sorted(set(vectors))}


def register_tile_fits(target: Target, arithmetic: Arithmetic, params: Params, columns: int) -> bool:
    """Whether the parameters give a listed register tile that is no wider than the product's columns."""
    return (
        (params["cells"], params["vectors"]) in register_tiles(target, arithmetic)
        and params["vectors"] <= ceil_div(columns, params["lanes"] * arithmetic.sum_vectors)
        and worthwhile_lanes(target, params["lanes"], columns)
    )


def best_register_tile(target: Target, arithmetic: Arithmetic, columns: int) -> dict[str, int]:
    """The parameters of the tile that takes the fewest cycles for each row of a product with this many columns."""
    lanes = widest_lanes(target) * arithmetic.sum_vectors

    def cycles(tile: tuple[int, int]) -> float:
        mr, vectors = tile
        return step_cycles(arithmetic, target, mr, vectors, mr * vectors) * ceil_div(columns, vectors * lanes) / mr

    fitting = [tile for tile in register_tiles(target, arithmetic) if tile[1] <= ceil_div(columns, lanes)]
    mr, vectors = min(fitting, key=cycles)
    return {"cells": mr, "vectors": vectors}


class DepthLoop(NamedTuple):
    """A loop over some rows of one tap's weights."""

    start: int
    end: int
    unroll: int
    prefetch_bytes: Extent = 0  # of the next panel, in each iteration
    prefetch_lines: int = 0  # the cache lines that they touch at most


class LaneStep(NamedTuple):
    """One vector of weights, and the lanes of each row's inputs that multiply it."""

    loads: range  # the vectors of weights to load first, counted from the iteration's start
    column: int  # which of a row's registers of sums takes the products
    lanes: range


class RegisterTileSchedule(Schedule):
    """What templates/conv/c/register_tile.mako needs."""

    unit_rows = 1  # of the matrix product, in one unit

    def __init__(
        self, problem: Convolution, target: Target, params: Params, shape: Geometry, across_channels: bool = True
    ) -> None:
        super().__init__(problem, target, params, shape, across_channels)
        self.mr: int = params["cells"]
        self.row_registers: int = params["vectors"]  # that hold the sums of one row
        self.vectors: int = self.row_registers * self.arithmetic.sum_vectors  # of 32-bit sums
        self.nr = self.vectors * self.lanes

    @property
    def steps_file(self) -> str:
        return f"register_tile/{self.arithmetic.steps}.mako"

    def lane_steps(self, scalars: int) -> list[LaneStep]:
        """Those of an iteration that takes this many scalars of each row, in the order of the packed weights."""
        steps, count = [], scalars * self.vectors
        ahead = weight_registers(self.target) - 1
        for i in range(count):
            k, v = divmod(i, self.vectors)
            # With sums in f16, a row of weights has the vectors of its first input channel, and then of its second.
            channel, column = divmod(v, self.row_registers)
            loads = range(i + ahead if i else 0, min(i + ahead + 1, count))
            steps.append(LaneStep(loads, column, self.arithmetic.lanes_of(k * self.arithmetic.sum_vectors + channel)))
        return steps

    @property
    def panel_uses(self) -> int:
        """How many register tiles are computed with one panel before the next is needed."""
        raise NotImplementedError

    @property
    def panel_share(self) -> Extent:
        """The scalars of the next panel to prefetch in each iteration, so that the uses of this panel cover it."""
        if not self.open:
            return round_up(ceil_div(UNROLL * self.nr, self.panel_uses), 4)
        rows: Extent = all_units(self.shape, self.unit).size * self.unit_rows
        return smaller(UNROLL * self.nr, UNROLL * self.nr * self.mr * self.panel_passes // rows + 1)

    @property
    def panel_passes(self) -> Any:
        """How often a call of the kernel goes through the weights."""
        return self.division.tiles.size

    @property
    def sums(self) -> list[tuple[int, int]]:
        """The (row, vector) of each vector of sums."""
        return list(itertools.product(range(self.mr), range(self.vectors)))

    @property
    def weights_are_late(self) -> bool:
        """Whether they are worth prefetching. In a network even few are not in a core's cache, and 8-bit products are
        so quick that the wait shows."""
        return self.weights_exceed_cache or (self.problem.quantized and self.packed_bytes > self.target.rates.l1_bytes)

    @property
    def depth_loops(self) -> list[DepthLoop]:
        """An unrolled loop over the depth and a loop over the remainder, or just one of them."""
        depth, unit = self.input_depth, self.arithmetic.depth_unit
        if depth < (8 if self.arithmetic.broadcasts else UNROLL):
            return [DepthLoop(0, depth, unit)]
        end = depth - depth % UNROLL
        # The panel's uses share the prefetching evenly.
        share = SCALAR_BYTES * self.panel_share if self.prefetch and self.weights_are_late else 0
        lines = ceil_div(typical(share), CACHE_LINE)
        if self.open and lines:  # enough for a small image, which uses a panel only three times
            lines = max(lines, ceil_div(SCALAR_BYTES * UNROLL * self.nr, 3 * CACHE_LINE))
        remainder = [DepthLoop(end, depth, unit)] if end < depth else []
        return [DepthLoop(0, end, UNROLL, smaller(share, lines * CACHE_LINE), lines), *remainder]

    def step_cycles(self) -> float:
        """The cycles for one row of weights."""
        return step_cycles(self.arithmetic, self.target, self.mr, self.vectors, self.mr * self.vectors)

    def with_panel_fetch(self, step: float, panel_taps: float) -> float:
        """`step`, slowed down if the panel is too large for the first-level cache."""
        fits = SCALAR_BYTES * panel_taps * self.depth * self.nr <= self.target.rates.l1_bytes
        return step if fits else max(1.02 * step, self.nr / 5)
