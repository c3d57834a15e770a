"""Winograd's algorithm for many cores and a small image. winograd.py has the terms and the parameters.

If tasks are tiles, a small image leaves each task few blocks, and each task either reads all the weights or transforms
the same inputs again. Here three launches each go over the whole image: transform the inputs, multiply, and finish the
outputs. A task of the second launch takes one point, so each weight is read once, by the same core in every call.
The scratch holds the whole image, so with open sizes this is never the default.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.conv.c.arithmetic import SCALAR_BYTES
from kernelwright.gen.conv.c.division import Division, rated_shape, typical_share
from kernelwright.gen.conv.c.tiling import all_units
from kernelwright.gen.conv.c.winograd import Winograd, WinogradSchedule
from kernelwright.gen.conv.geometry import Geometry, geometry
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

# The launches pass their results on through the last-level cache, so larger images are left to `winograd`.
MAX_SHARED_SCRATCH = 32 << 20


class PointsSchedule(WinogradSchedule):
    template = "conv/c/winograd_points.mako"
    residuals_file = "off.mako"  # the task that multiplies is not the one that reads them
    panel_passes = 1

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        super().__init__(problem, target, params)
        self.task_channel_blocks = ceil_div(self.channel_blocks, params["split"])

    def divide(self, shape: Geometry) -> Division:
        """The fewest tiles. The launches have tasks enough, as they also divide the channels and the points."""
        tiles = self.tile_units.counted_in(all_units(shape, self.unit))
        return Division(tiles, self.task_slices, ceil_div(self.slices, self.task_slices), tiles.size)

    def allocate_planes(self, blocks: int) -> None:
        self.tile_blocks = blocks

    @property
    def tile_pitch(self) -> Any:
        """The rows of a plane that belong to one tile."""
        return self.division.tiles.counted_in(all_units(self.shape, self.unit)).size * self.unit_rows

    @property
    def plane_blocks(self) -> Any:
        """A plane holds the blocks of all tiles."""
        return round_up(self.tile_pitch * self.division.tiles.size, self.mr)

    @property
    def shared(self) -> dict[str, Any]:
        """The scalars in each buffer that all threads share."""
        return {
            "transformed": self.points * self.input_plane,
            "products": (1 + self.channel_blocks * self.taps) * self.product_plane,
        }

    @property
    def tap_points(self) -> list[int]:
        """The point of each tap of a channel block, in the order of the packed weights."""
        phases = itertools.product(self.y.live, self.x.live)
        return [i * self.x.points + j for rows, columns in phases for i in rows for j in columns]

    @property
    def taps_by_point(self) -> list[int]:
        """Those taps, sorted by point, so that neighbouring tasks read the same transformed inputs."""
        return sorted(range(self.taps), key=self.tap_points.__getitem__)

    @property
    def launch_tasks(self) -> tuple[Any, ...]:
        shares, tiles = ceil_div(self.channel_blocks, self.task_channel_blocks), self.division.tiles.size
        return tiles * self.chunks, self.taps * shares, tiles * self.slices

    def seconds(self) -> float:
        # `task_cost` is for one tile and some slices. Here each of its steps is done once for the whole image.
        cost, tiles, parts = self.task_cost(), self.division.tiles.size, self.slices / self.task_slices
        rates = self.target.rates
        inputs, products = (rates.cache_cycles(SCALAR_BYTES * size) for size in self.shared.values())
        fetching = rates.fetch_cycles(self.packed_bytes, self.packed_bytes)
        fetching *= 5 if self.whole else 1  # there the products are too quick to hide it
        multiplying = 1.1 * cost.products * parts * self.plane_blocks / self.tile_blocks + 0.3 * fetching
        totals = cost.inputs * tiles + inputs, multiplying + inputs + products, cost.outputs * parts * tiles + products
        busiest_shares = (ceil_div(tasks, self.target.cores) / tasks for tasks in self.launch_tasks)
        cycles = sum(total * share + rates.launch_cycles for total, share in zip(totals, busiest_shares, strict=True))
        return cycles / rates.clock


class WinogradPoints(Winograd):
    name = "winograd_points"
    scratch_grows = True

    def applies(self, problem: Convolution, target: Target) -> bool:
        usual = problem.at_typical_sizes
        small = math.prod(usual.input) + usual.outputs[0].size < MAX_SHARED_SCRATCH // SCALAR_BYTES
        return small and problem.groups == 1 and not geometry(problem).is_volume and super().applies(problem, target)

    def schedule(self, problem: Convolution, target: Target, params: Params) -> PointsSchedule:
        return PointsSchedule(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        full = super().space(problem, target)
        return {**full, "tile": (8, 4, 16), "width": (2048,), "split": (1, 2, 4), "stream": (False,)}

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        if not super().legal(problem, target, params):
            return False
        schedule, share = self.schedule(problem, target, params), 1.0
        if schedule.open:  # the limit is for the typical size
            schedule, share = schedule.at(rated_shape(schedule.shape)), typical_share(schedule.shape, schedule.unit)
        scalars: float = share * sum(schedule.shared.values())
        return SCALAR_BYTES * scalars <= MAX_SHARED_SCRATCH

    def guesses(self, problem: Convolution, target: Target) -> Iterator[Params]:
        # With open sizes only the tuner uses them, so they are not worth a search at each load.
        return iter((self.starting_points if problem.has_open_sizes else super().guesses)(problem, target))

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        base, schedule = super().blueprint(problem, target, params), self.schedule(problem, target, params)
        epilogue_inputs = tuple(name for name in base.context["epilogue"] if name != "y")
        sums = ("sums",) if schedule.planar_output else ()
        # Each function, what it only reads, and what it writes.
        functions = (
            ("transform", (*problem.input_names, *["quant"] * problem.quantized), ("patch", "transformed", "products")),
            ("multiply_point", ("packed", "transformed"), ("products",)),
            ("finish", ("products", *epilogue_inputs), ("y", *sums)),
        )
        launches = tuple(
            Launch(function, reads + writes, writes, (tasks,))
            for (function, reads, writes), tasks in zip(functions, schedule.launch_tasks, strict=True)
        )
        shared = tuple(
            Buffer(name, schedule.arithmetic.dtype, size, "scratch") for name, size in schedule.shared.items()
        )
        return dataclasses.replace(base, launches=launches, buffers=base.buffers + shared)
