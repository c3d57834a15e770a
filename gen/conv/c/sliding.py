"""Depthwise convolution that reads an NHWC input where it lies: a patch would cost more than the few products.

The kernel computes a *run* of neighbouring positions in a row, for one vector of channels. It loads each input once
and adds it to every sum of the run that needs it. All channels of a run are done before the next run, so memory is
read in order.

Parameters, besides `lanes`, `tile` and `thickness` of base.py:

    cells     positions in a run
    prefetch  prefetch the next run's inputs and outputs; with open sizes, only if the image is large
"""

from collections.abc import Iterable

from kernelwright.gen.algorithm import Space, values_up_to
from kernelwright.gen.conv.c.base import CConvolution, flat_geometry, thickness_space, worthwhile_lanes
from kernelwright.gen.conv.c.depthwise import blocks_as_groups, is_depthwise
from kernelwright.gen.conv.c.division import expected
from kernelwright.gen.conv.c.schedule import Schedule, TaskCost
from kernelwright.gen.conv.c.tiling import Tile, most_positions, phase_offsets
from kernelwright.gen.conv.geometry import Span
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.sizes import Extent, smaller

# Bounds the code's size: a run's products with one row of taps are unrolled, and inlined three times.
MAX_ROW_PRODUCTS = 128

# Prefetching pays once the tensors exceed this many bytes, and costs time below it.
CACHED_BYTES = 2 << 20


class SlidingSchedule(Schedule):
    template = "conv/c/sliding.mako"
    smallest = True  # it has no scratch
    shares_slices = False

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        shape = blocks_as_groups(problem, round_up(problem.groups, params["lanes"]))
        super().__init__(problem, target, params, shape, across_channels=False)
        self.run = run = Span(shape.x, params["cells"])
        self.lay_out_panels(self.lanes, 1, shape.row_phases, phase_offsets(shape.x), split=1)
        self.unit, self.least_units = Tile(1, 1, run.positions), ceil_div(32, run.positions)
        runs = ceil_div(params["tile"], run.positions)
        self.choose_tile(runs, width=runs)
        if self.open:  # No buffer limits a tile's width, and whole rows are read in the order of memory.
            self.cut_into(self.tile_units._replace(columns=runs))

    @property
    def prefetching(self) -> Extent:
        """With `prefetch`: 1 where it is done, else 0."""
        return smaller(1, self.problem.bytes_moved // CACHED_BYTES) if self.open else 1

    @property
    def weight_rows(self) -> dict[int, Expr]:
        """For each column of the kernel, which vector of the slice holds its weights.

        It is C text in `rows`, the number of vertical taps in the slice's phase, and `row`, the one at hand.
        """
        return {
            tap.kernel_index: Expr("rows") * first + Expr("row") * len(phase) + i
            for first, phase in zip(self.x_first, self.shape.x.phases, strict=False)
            for i, tap in enumerate(phase)
        }

    def task_cost(self) -> TaskCost:
        z, y, x, run = self.shape.z, self.shape.y, self.shape.x, self.run
        calls = self.tile.size // run.positions * self.channel_blocks
        spilled = 1.5 if run.outputs + x.taps + 1 + self.arithmetic.spare_registers > self.target.registers else 1
        products = run.positions * x.taps * self.arithmetic.cycles(self.target) * spilled
        loads = (len(run.uses) + x.taps) * (0.6 if self.problem.dtype == "f32" else 1)  # others must be converted
        row = max(products, loads, 4 * len(self.x_taps[0]))
        pixels = z.reach(self.tile.images) * y.reach(self.tile.rows) * x.reach(self.tile.columns)
        return TaskCost(
            # A cycle for each vector of inputs, which counts against tiles whose rows overlap much.
            inputs=pixels * self.channel_blocks,
            products=calls * (z.taps * y.taps * (row + 4) + 10 * len(self.y_taps)),
            outputs=self.output_cycles(calls * run.outputs * len(self.y_taps), False),
            weight_bytes=0,
            reused_bytes=0,
        )


class Sliding(CConvolution):
    name = "sliding"

    def applies(self, problem: Convolution, target: Target) -> bool:
        return is_depthwise(problem) and problem.layout == "NHWC" and self.can_start(problem, target)

    def schedule(self, problem: Convolution, target: Target, params: Params) -> SlidingSchedule:
        return SlidingSchedule(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        shape = flat_geometry(problem)
        return {
            **self.common_space(problem, target),
            "stream": (False,),
            "prefetch": (True, False),
            "cells": (1, 2, 4, 5, 6, 7, 8, 10, 12, 16),
            "tile": values_up_to((32, 64, 128, 256, 512, 1024, 2048, 4096), most_positions(shape)),
            **thickness_space(shape),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        x, run = flat_geometry(problem).x, params["cells"]
        return (
            run * len(x.phases) <= target.registers * 3 // 4
            and run * x.taps <= MAX_ROW_PRODUCTS
            and run < 2 * expected(x.positions)
            and worthwhile_lanes(target, params["lanes"], problem.groups)
            and super().legal(problem, target, params)
        )

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        first, space = self.first_values(problem, target), self.space(problem, target)
        # The estimate ignores `prefetch`. It pays on a large image, unless one run fills much of the cache.
        first["prefetch"] = (problem.has_open_sizes or problem.bytes_moved > CACHED_BYTES) and problem.groups <= 128
        first["tile"] = space["tile"][:4][-1]
        points = [first | {"cells": run} for run in space["cells"] if int(run) <= target.registers // 2]
        legal = [point for point in points if self.legal(problem, target, point)]
        return sorted(legal, key=lambda point: self.cost(problem, target, point))[:2]
