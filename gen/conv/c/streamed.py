"""A convolution for many weights on few pixels: a tile reads each weight once, while the next ones are prefetched.

`gemm` holds a register tile through all taps and input channels. Where a panel of those is too large for the cache,
every register tile fetches it again. Here a tile's sums stay in the cache instead, and the weights pass by in
*blocks*: all taps of one *chunk* of input channels, for one panel's output channels.

Each tap has a list of the positions at which it reads inside the image. So no product with padding is computed, which
spares most of an atrous layer's on a small image. The layout must be NHWC. An input in f32 is read where it lies,
and any other through a patch of one chunk.

Parameters, besides `tile`, `split`, `cells`, `vectors` and `multiply` of gemm.py:

    chunk  the most input channels in a chunk
"""

import math
from collections.abc import Iterable

from kernelwright.gen.algorithm import Space, values_up_to
from kernelwright.gen.conv.c.arithmetic import SCALAR_BYTES, chosen_arithmetic, plain_arithmetics, promising
from kernelwright.gen.conv.c.base import SPLITS, CConvolution, flat_geometry
from kernelwright.gen.conv.c.division import expected
from kernelwright.gen.conv.c.register_tile import (
    MAX_PREFETCHED,
    UNROLL,
    DepthLoop,
    RegisterTileSchedule,
    best_register_tile,
    register_tile_fits,
    register_tile_space,
    register_tiles,
)
from kernelwright.gen.conv.c.schedule import CACHE_LINE, FEW_POSITIONS, TaskCost
from kernelwright.gen.conv.c.tiling import Tile, inside_share, most_positions, phase_offsets
from kernelwright.gen.kernel import Params, ceil_div, even_share
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Conv, Convolution
from kernelwright.ops.sizes import typical

LINE = CACHE_LINE // SCALAR_BYTES  # the input channels in a cache line. A chunk has whole lines
MAX_TAPS = 25  # their lists lie on the stack, in up to 80 KB
# It is offered where a pixel has at least this many input channels, and the image at most this many pixels for each.
LEAST_CHANNELS, PIXELS_PER_CHANNEL = 32, 8


class StreamedSchedule(RegisterTileSchedule):
    template = "conv/c/streamed.mako"
    unhidden = 0.1

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        shape = flat_geometry(problem)
        super().__init__(problem, target, params, shape)
        self.chunk: int = LINE * even_share(shape.in_channels // LINE, params["chunk"] // LINE)
        self.in_place = problem.dtype == "f32" and not problem.assembles_input
        self.lay_out_panels(self.nr, self.input_depth, shape.row_phases, phase_offsets(shape.x), params["split"])
        self.choose_tile(params["tile"], width=params["tile"])

    def cut_into(self, units: Tile) -> None:
        super().cut_into(units)
        self.smallest = False
        # One more position takes the sums of a register tile's spare rows.
        self.scratch["sums"] = self.task_slices * (self.tile.size + 1) * self.nr
        if not self.in_place:
            self.patch = self.patch_for_tile(self.chunk)
            self.scratch["patch"] = self.patch.size

    @property
    def input_file(self) -> str:
        return "streamed/input_in_place.mako" if self.in_place else "streamed/input_patch.mako"

    @property
    def calls(self) -> float:
        """Of the microkernel, for one block of an average tile."""
        share = 1.0 if self.open else inside_share(self.shape.y, 1) * inside_share(self.shape.x, 1)
        positions = min(self.tile.size, typical(self.shape.batch * self.shape.y.positions * self.shape.x.positions))
        tiles: float = share * positions / self.mr
        return self.taps * (math.ceil(tiles) if share == 1 else tiles + 0.5)

    @property
    def depth_loops(self) -> list[DepthLoop]:
        """Over one cache line of inputs. A block's calls prefetch the next block, at an even pace."""
        share = min(math.ceil(UNROLL * self.nr * self.taps / self.calls), MAX_PREFETCHED)
        nbytes = SCALAR_BYTES * share
        return [DepthLoop(0, LINE, UNROLL, nbytes, ceil_div(nbytes, CACHE_LINE))]

    def task_cost(self) -> TaskCost:
        chunks, block = ceil_div(self.depth, self.chunk), self.chunk * self.nr
        step = self.with_panel_fetch(self.step_cycles(), self.chunk / self.depth)
        calls = self.task_slices * self.calls
        inputs, outputs = SCALAR_BYTES * self.tile.size * self.chunk, SCALAR_BYTES * self.scratch["sums"]
        # A chunk's patch is small enough for the first-level cache, so filling it costs less than in `gemm`.
        copying = 0 if self.in_place else chunks * self.patch.vectors * (1 + self.prologue_cycles)
        return TaskCost(
            inputs=3 * self.taps * self.tile.size + self.target.rates.cache_cycles(inputs) + copying,
            products=calls * (self.depth * step + chunks * (10 + len(self.sums))),
            outputs=4 * self.target.rates.cache_cycles(outputs),  # no products hide their stores
            weight_bytes=SCALAR_BYTES * self.task_slices * self.taps * self.depth * self.nr,
            reused_bytes=outputs + 2 * (SCALAR_BYTES * self.taps * block + inputs),
        )


class Streamed(CConvolution):
    name = "streamed"

    def applies(self, problem: Convolution, target: Target) -> bool:
        if not isinstance(problem, Conv) or problem.quantized or (problem.layout, problem.groups) != ("NHWC", 1):
            return False
        channels, pixels = problem.input[1], expected(math.prod(problem.output[2:]))
        deep = channels >= LEAST_CHANNELS and channels % LINE == 0 and pixels <= PIXELS_PER_CHANNEL * channels
        few_taps = problem.spatial_rank == 2 and math.prod(problem.kernel) <= MAX_TAPS
        return deep and few_taps and self.can_start(problem, target)

    def schedule(self, problem: Convolution, target: Target, params: Params) -> StreamedSchedule:
        return StreamedSchedule(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        return {
            **self.common_space(problem, target),
            "stream": (False,),
            **register_tile_space(target, plain_arithmetics(problem, target)),
            "chunk": values_up_to((64, 128, 256), problem.input[1]),
            "tile": values_up_to((64, 128, 256, 512), most_positions(flat_geometry(problem))),
            "split": values_up_to(SPLITS, ceil_div(problem.out_channels, 16)),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        arithmetic = chosen_arithmetic(problem, target, params)
        fits = register_tile_fits(target, arithmetic, params, problem.out_channels)
        return fits and super().legal(problem, target, params)

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        chunks = self.space(problem, target)["chunk"]
        chunk = chunks[:2][-1] if math.prod(problem.kernel) == 1 else chunks[0]
        for way in promising(plain_arithmetics(problem, target)):
            arithmetic = chosen_arithmetic(problem, target, way)
            yield {**way, **best_register_tile(target, arithmetic, problem.out_channels), "chunk": chunk}
            if most_positions(flat_geometry(problem)) <= FEW_POSITIONS:  # a tall register tile would stay empty
                for cells, vectors in register_tiles(target, arithmetic):
                    yield from [{**way, "cells": cells, "vectors": vectors, "chunk": chunk}] * (cells <= 4)
