"""Convolutions with one input for each output channel, with vectors along the channels.

`depthwise` is the GEMM's loops over a patch, with a vector of inputs in place of a broadcast, and serves both layouts.
`sliding` reads NHWC where it lies, since the copy would cost more than the few products. It loads each input of a
row once for a run of `cells` cells, and takes all channels before the next run, so that memory is walked in order.
"""

import dataclasses
from collections.abc import Iterable

from kernelwright.gen.algorithm import Space
from kernelwright.gen.conv.c.base import CConvolution, Design, Work, flat_geometry
from kernelwright.gen.conv.c.gemm import TILES, WIDTHS, GemmDesign, worthwhile_lanes
from kernelwright.gen.conv.c.tiling import Tile, even_share, fit_tile, ladder, phase_offsets
from kernelwright.gen.conv.geometry import Geometry, Span, WeightStrides
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

# The products of one row of taps are written out, three times over.
MAX_ROW_PRODUCTS = 128


def _is_depthwise(problem: Convolution) -> bool:
    return bool(1 < problem.groups == problem.input[1] == problem.out_channels)


def _in_blocks(problem: Convolution, block: int) -> Geometry:
    """With each block of channels presented as one group."""
    shape = flat_geometry(problem)
    area = shape.weights.group
    return dataclasses.replace(
        shape,
        groups=ceil_div(problem.groups, block),
        in_channels=block,
        out_channels=block,
        weights=WeightStrides(block * area, 0, area, shape.weights.row),
    )


class Depthwise(CConvolution):
    name = "depthwise"

    def applies(self, problem: Convolution, target: Target) -> bool:
        return _is_depthwise(problem)

    def design(self, problem: Convolution, target: Target, params: Params) -> GemmDesign:
        block = round_up(even_share(problem.groups, params["channels"]), params["vectors"] * params["lanes"])
        return GemmDesign(problem, target, params, _in_blocks(problem, block), depthwise=True)

    def space(self, problem: Convolution, target: Target) -> Space:
        shape = flat_geometry(problem)
        return {
            **self.common_space(problem, target),
            "cells": (4, 2, 6, 8),
            "vectors": (2, 1, 4),
            "tile": ladder(TILES[:-3], shape.batch * shape.y.positions * shape.x.positions),
            "width": ladder(WIDTHS, shape.x.positions if shape.y.positions > 1 else 1),
            "channels": ladder((16, 32, 64, 128, 256), problem.groups),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        return (
            8 <= params["cells"] * params["vectors"] <= target.registers * 3 // 4
            and params["vectors"] <= ceil_div(min(problem.groups, params["channels"]), params["lanes"])
            and worthwhile_lanes(target, params["lanes"], problem.groups)
            and super().legal(problem, target, params)
        )

    def starts(self, problem: Convolution, target: Target) -> Iterable[Params]:
        channels = self.space(problem, target)["channels"][:3][-1]
        paired = problem.groups > target.vector_bytes // 4
        yield {"cells": 6 if paired else 8, "vectors": 2 if paired else 1, "channels": channels}


class SlidingDesign(Design):
    template = "conv/c/sliding.mako"
    smallest = True  # it has no scratch

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        shape = _in_blocks(problem, round_up(problem.groups, params["lanes"]))
        super().__init__(problem, target, params, shape, across_channels=False)
        self.run = run = Span(shape.x, params["cells"])
        self.lay_out_panels(self.lanes, 1, shape.y.phases, phase_offsets(shape.x), 1)
        runs = fit_tile(
            Tile(shape.batch, shape.y.positions, run.tiles), ceil_div(params["tile"], run.positions), run.tiles
        )
        self.cut_into(runs._replace(columns=runs.columns * run.positions))

    def work(self) -> Work:
        shape, run, vectors = self.shape, self.run, self.tile.size // self.run.positions * self.panels
        spilled = 1.5 if run.outputs + shape.x.taps + 1 + self.math.spare_registers > self.target.registers else 1
        loads = (len(run.uses) + shape.x.taps) * (0.6 if self.problem.dtype == "f32" else 1)
        row = max(run.positions * shape.x.taps * self.math.cycles(self.target) * spilled, loads, 4 * len(self.steps[0]))
        # The rows that a task shares with the one above come from further off.
        fetched = self.tile.images * shape.y.reach(self.tile.rows) * shape.x.reach(self.tile.columns) * self.panels
        outputs = self.output_cycles(vectors * run.outputs * len(shape.y.phases), False)
        return Work(fetched, vectors * (shape.y.taps * (row + 4) + 10 * len(shape.y.phases)), outputs, 0, 0)


class Sliding(CConvolution):
    name = "sliding"

    def applies(self, problem: Convolution, target: Target) -> bool:
        return _is_depthwise(problem) and problem.layout == "NHWC" and self.can_start(problem, target)

    def design(self, problem: Convolution, target: Target, params: Params) -> SlidingDesign:
        return SlidingDesign(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        shape = flat_geometry(problem)
        return {
            **self.common_space(problem, target),
            "stream": (False,),
            "prefetch": (True, False),
            "cells": (1, 2, 4, 5, 6, 7, 8, 10, 12, 16),
            "tile": ladder(
                (32, 64, 128, 256, 512, 1024, 2048, 4096), shape.batch * shape.y.positions * shape.x.positions
            ),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        x = flat_geometry(problem).x
        return (
            params["cells"] * len(x.phases) <= target.registers * 3 // 4
            and params["cells"] * x.taps <= MAX_ROW_PRODUCTS
            and params["cells"] < 2 * x.positions
            and worthwhile_lanes(target, params["lanes"], problem.groups)
            and super().legal(problem, target, params)
        )

    def starts(self, problem: Convolution, target: Target) -> Iterable[Params]:
        first, space = self.first_values(problem, target), self.space(problem, target)
        # The estimate does not see it: fetching ahead pays on a large image, unless a run is a large part of the cache.
        first["prefetch"] = problem.bytes_moved > 2 << 20 and problem.groups <= 128
        longest = 8 * target.registers // 16
        points = [first | {"cells": n, "tile": space["tile"][:4][-1]} for n in space["cells"] if int(n) <= longest]
        legal = [point for point in points if self.legal(problem, target, point)]
        return sorted(legal, key=lambda point: self.cost(problem, target, point))[:2]
