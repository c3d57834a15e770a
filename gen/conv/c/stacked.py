"""8-bit depthwise convolution on x86's dot products, straight from an NHWC input.

A depthwise sum has one input channel, so the bytes of a lane cannot be channels. They are vertical taps instead:
shuffles put one channel of up to four rows into each lane, which makes a *stack*. Without VNNI, a stack is two rows in
16 bits. As in sliding.py, the kernel computes a *run* of neighbouring positions for one vector of channels. It stacks
each column once, and adds it to every sum of the run that needs it.

Inputs keep their zero point, which the first value of the sums cancels. So padding must be multiplied too: a row
outside the image is read from a constant one. The last vector of channels moves back to overlap the one before it.

Parameters, besides `lanes`, `tile` and `thickness` of base.py:

    cells  positions in a run
"""

from collections.abc import Iterable

from kernelwright.gen.algorithm import Space, values_up_to
from kernelwright.gen.conv.c.arithmetic import SCALAR_BYTES, widest_lanes
from kernelwright.gen.conv.c.base import CConvolution, flat_geometry, thickness_space
from kernelwright.gen.conv.c.depthwise import blocks_as_groups, is_depthwise
from kernelwright.gen.conv.c.division import expected
from kernelwright.gen.conv.c.schedule import Schedule, TaskCost
from kernelwright.gen.conv.c.tiling import Tile, most_positions, phase_offsets
from kernelwright.gen.conv.geometry import Span
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

# Bounds the code's size: a run's products are unrolled, and inlined twice.
MAX_RUN_PRODUCTS = 256
# The constant row is as long as a run's reach, which a wide dilation stretches.
MAX_PADDING_BYTES = 1 << 20


class StackedSchedule(Schedule):
    template = "conv/c/stacked.mako"
    smallest = True  # it has no scratch
    shares_slices = False

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        shape = blocks_as_groups(problem, round_up(problem.groups, params["lanes"]))
        super().__init__(problem, target, params, shape)
        self.run = run = Span(shape.x, params["cells"])
        rows, height = range(len(self.all_y_taps)), self.arithmetic.lane_channels
        self.stacks = [rows[first : first + height] for first in rows[::height]]  # the vertical taps of each
        self.lay_out_panels(self.lanes, 1, [self.stacks], phase_offsets(shape.x), split=1)
        self.padding_bytes: int = shape.x.reach(run.positions) * problem.groups
        self.packed["compensation"] = self.pack_tasks * self.lanes
        self.packed["padding"] = ceil_div(self.padding_bytes, SCALAR_BYTES)

        self.unit, self.least_units = Tile(1, 1, run.positions), ceil_div(32, run.positions)
        runs = ceil_div(params["tile"], run.positions)
        self.choose_tile(runs, width=runs)
        if self.open:  # No buffer limits a tile's width, and whole rows are read in the order of memory.
            self.cut_into(self.tile_units._replace(columns=runs))

    def task_cost(self) -> TaskCost:
        z, y, x, run = self.shape.z, self.shape.y, self.shape.x, self.run
        calls = self.tile.size // run.positions * self.channel_blocks
        spilled = 1.5 if run.positions + x.taps + 4 + self.arithmetic.spare_registers > self.target.registers else 1
        shuffles = len(run.uses) * len(self.all_y_taps)
        products = run.positions * self.taps * self.arithmetic.effort
        pixels = z.reach(self.tile.images) * y.reach(self.tile.rows) * x.reach(self.tile.columns)
        return TaskCost(
            # A little for each vector of inputs, which counts against tiles whose rows overlap much.
            inputs=0.3 * pixels * self.channel_blocks,
            products=calls * (max(shuffles, (shuffles + products) / 2) * spilled + self.taps + 5),
            outputs=self.output_cycles(calls * run.positions, False),
            weight_bytes=0,
            reused_bytes=0,
        )


class Stacked(CConvolution):
    name = "stacked"

    def suits(self, target: Target) -> bool:
        return target.has("avx2")

    def applies(self, problem: Convolution, target: Target) -> bool:
        pixels_of_bytes = problem.quantized and problem.layout == "NHWC"
        return pixels_of_bytes and is_depthwise(problem) and self.can_start(problem, target)

    def schedule(self, problem: Convolution, target: Target, params: Params) -> StackedSchedule:
        return StackedSchedule(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        shape = flat_geometry(problem)
        return {
            "lanes": (widest_lanes(target) if problem.groups >= 16 else 8,),
            "stream": (False,),
            "cells": (4, 7, 8, 12, 16),
            "tile": values_up_to((64, 256, 1024, 4096), most_positions(shape)),
            **thickness_space(shape),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        run = params["cells"]
        if problem.groups < params["lanes"] or run > target.registers * 3 // 4:
            return False
        schedule = self.schedule(problem, target, params)
        return (
            run < max(5, 2 * expected(schedule.shape.x.positions))
            and run * schedule.taps <= MAX_RUN_PRODUCTS
            and schedule.padding_bytes <= MAX_PADDING_BYTES
        )

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        first, space = self.first_values(problem, target), self.space(problem, target)
        points = [first | {"cells": run, "tile": space["tile"][:2][-1]} for run in space["cells"]]
        legal = [point for point in points if self.legal(problem, target, point)]
        return sorted(legal, key=lambda point: self.cost(problem, target, point))[:2]
