"""Winograd's algorithm for many cores and a small image.

When tasks are tiles, a small image leaves each task few blocks, and each reads all the weights or transforms
the same inputs again. Here three passes go over the whole image: transform, multiply, finish. The products'
tasks are points, so that each weight is read once, by the same core in every call.
"""

import dataclasses
import itertools

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.conv.c.winograd import Winograd, WinogradDesign
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

# The passes hand their results on through the last-level cache, so larger images are left to the tiled form.
MAX_SHARED_SCRATCH = 32 << 20


class PointsDesign(WinogradDesign):
    template = "conv/c/winograd_points.mako"
    fetched_cells = 0  # its products and its outputs are different tasks' work

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        super().__init__(problem, target, params)
        self.task_panels = ceil_div(self.panels, params["split"])

    def count_slots(self, blocks: int) -> tuple[int, int]:
        return blocks, round_up(blocks * self.tiles.size, self.cells)

    def place_planes(self) -> None:
        self.taps = sum(map(len, self.y.live)) * sum(map(len, self.x.live))
        self.shared = {
            "transformed": self.points * self.input_plane,
            "products": (1 + self.panels * self.taps) * self.product_plane,
        }

    @property
    def taps_by_point(self) -> list[tuple[int, int]]:
        """(point, index) of each tap of a panel, whose indices are in the packed order."""
        phases = itertools.product(self.y.live, self.x.live)
        points = [i * self.x.points + j for rows, columns in phases for i in rows for j in columns]
        return sorted((point, index) for index, point in enumerate(points))

    @property
    def pass_tasks(self) -> tuple[int, int, int]:
        shares = ceil_div(self.panels, self.task_panels)
        return self.tiles.size * self.chunks, self.taps * shares, self.tiles.size * self.strips

    def seconds(self) -> float:
        # `work` is that of one tile and some strips; here each part of it is done once for the whole image.
        work, tiles, parts = self.work(), self.tiles.size, self.strips / self.task_strips
        rates = self.target.rates
        inputs, products = (rates.cache_cycles(4 * words) for words in self.shared.values())
        weights = 4 * self.packed["packed"]
        fetching = rates.fetch_cycles(weights, weights)
        multiplying = 1.1 * work.products * parts * self.slots / self.blocks + 0.3 * fetching
        totals = work.staging * tiles + inputs, multiplying + inputs + products, work.output * parts * tiles + products
        cores = self.target.cores
        rounds = (ceil_div(tasks, cores) / tasks for tasks in self.pass_tasks)
        cycles = sum(total * share + rates.launch_cycles for total, share in zip(totals, rounds, strict=True))
        return cycles / rates.clock


class WinogradPoints(Winograd):
    name = "winograd_points"

    def applies(self, problem: Convolution, target: Target) -> bool:
        small = problem.inputs[0].size + problem.outputs[0].size < MAX_SHARED_SCRATCH // 4
        return small and problem.groups == 1 and super().applies(problem, target)

    def design(self, problem: Convolution, target: Target, params: Params) -> PointsDesign:
        return PointsDesign(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        full = super().space(problem, target)
        return {**full, "tile": (8, 4, 16), "width": (2048,), "split": (1, 2, 4), "stream": (False,)}

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        return (
            super().legal(problem, target, params)
            and 4 * sum(self.design(problem, target, params).shared.values()) <= MAX_SHARED_SCRATCH
        )

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        base, design = super().blueprint(problem, target, params), self.design(problem, target, params)
        sums = ("sums",) if design.planar_output else ()
        passes = (
            ("transform", ("x",), ("patch", "transformed", "products")),
            ("multiply_point", ("packed", "transformed"), ("products",)),
            ("finish", ("products", *(name for name in base.context["epilogue"] if name != "y")), ("y", *sums)),
        )
        launches = tuple(
            Launch(function, reads + writes, writes, (tasks,))
            for (function, reads, writes), tasks in zip(passes, design.pass_tasks, strict=True)
        )
        shared = tuple(Buffer(name, "f32", words, "scratch") for name, words in design.shared.items())
        return dataclasses.replace(base, launches=launches, buffers=base.buffers + shared)
