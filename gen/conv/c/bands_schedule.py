"""The numbers of one variant of `bands`. bands.py gives the idea and the terms."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from kernelwright.gen.conv.c.arithmetic import FLOAT, FLOAT_LANES, SCALAR_BYTES, Arithmetic, widest_lanes
from kernelwright.gen.conv.c.division import Division, count_tiles, fit, slices_per_task
from kernelwright.gen.conv.c.register_tile import (
    MAX_PREFETCHED,
    UNROLL,
    DepthLoop,
    RegisterTileSchedule,
    register_tiles,
)
from kernelwright.gen.conv.c.schedule import CACHE_LINE, Schedule, step_cycles
from kernelwright.gen.conv.c.tiling import Tile, all_units, padded_pitch, upper_bound
from kernelwright.gen.conv.geometry import Axis, Geometry, Span, geometry
from kernelwright.gen.kernel import Params, ceil_div, even_share, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Conv
from kernelwright.ops.depthwise_block import DepthwiseBlock
from kernelwright.ops.sizes import Extent, Size, larger, smaller

ADDED_PIXELS = 16  # in a task of the launch that adds partial sums
LEAST_PIXELS = 96  # an open kernel does not cut smaller tiles for the sake of idle cores


def _arithmetic(target: Target) -> Arithmetic:
    return FLOAT_LANES if target.is_arm else FLOAT


def _common_parameters(target: Target) -> Params:
    """Those of the other C convolutions, which have one value here."""
    return {"lanes": widest_lanes(target), "stream": False, "multiply": "lane" if target.is_arm else "broadcast"}


def offered_vectors(target: Target, channels: int) -> list[int]:
    """The widths of the register tiles that are no wider than these channels."""
    widths = {vectors for _, vectors in register_tiles(target, _arithmetic(target))}
    return sorted(vectors for vectors in widths if vectors <= ceil_div(channels, widest_lanes(target)))


@lru_cache(maxsize=256)
def _in_f32(layer: Conv) -> Conv:
    return layer.replace(dtype="f32")


@lru_cache(maxsize=1024)
def _register_tile(target: Target, vectors: int, positions: int, evenly_spaced: bool) -> Params:
    """Of those with this width, the one that takes the fewest cycles for so many positions."""
    arithmetic = _arithmetic(target)

    def cycles(mr: int) -> float:
        return ceil_div(positions, mr) * (step_cycles(arithmetic, target, mr, vectors, mr * vectors) + 1)

    # Rows that are evenly spaced need no register for each one's address, so a tile may be taller.
    taller = [(14, 2), (14, 1), (16, 1)] if evenly_spaced and target.has("avx512f") else []
    cells = min((mr for mr, width in register_tiles(target, arithmetic) + taller if width == vectors), key=cycles)
    return {**_common_parameters(target), "cells": cells, "vectors": vectors}


class Product(RegisterTileSchedule):
    """The register tile of the expand or the project stage. Each call sums over `depth` inputs, once or more."""

    share = 0  # the scalars of the next chunk to prefetch in each iteration

    def __init__(self, layer: Conv, target: Target, vectors: int, positions: int, depth: int, spaced: bool) -> None:
        layer = _in_f32(layer)
        super().__init__(layer, target, _register_tile(target, vectors, positions, spaced), geometry(layer))
        self.input_depth = self.depth = depth

    def step_cycles(self) -> float:
        """A core that runs another thread as well issues about three instructions a cycle for this one."""
        instructions = len(self.sums) + self.vectors + self.mr * self.arithmetic.broadcasts
        return self.with_panel_fetch(max(super().step_cycles(), instructions / 2.9), 1)

    @property
    def depth_loops(self) -> list[DepthLoop]:
        depth, nbytes = self.input_depth, SCALAR_BYTES * self.share
        end = depth - depth % UNROLL
        unrolled = [DepthLoop(0, end, UNROLL, nbytes, ceil_div(nbytes, CACHE_LINE))] if end else []
        return unrolled + ([DepthLoop(end, depth, depth - end)] if end < depth else [])


class Window(NamedTuple):
    """How the expand stage finds a position's inputs: as rows of `depth` adjacent scalars, in x or in the patch.

    The patch has x's layout, as [row][plane][column][channel] with one plane or with one channel.
    """

    in_place: bool
    planes: int
    pixel: int  # the channels of a pixel that lie in one plane
    y: Axis
    x: Axis

    @classmethod
    def of(cls, problem: DepthwiseBlock) -> "Window":
        shape, channels = geometry(problem.stages["expand"]), problem.input[1]
        in_place = problem.dtype == "f32" and not (problem.has_expand_window or problem.planar_input)
        planes = channels if problem.planar_input else 1
        return cls(in_place, planes, channels // planes, shape.y, shape.x)

    @property
    def rows(self) -> int:
        return self.y.taps * self.planes

    @property
    def depth(self) -> int:
        return self.x.taps * self.pixel


class BandsSchedule(Schedule):
    """`problem` is the last stage, and `shape` the depthwise one's. A slice is a chunk, and a unit is a run."""

    template = "conv/c/bands.mako"

    def __init__(self, block: DepthwiseBlock, target: Target, params: Params) -> None:
        layer, lanes = block.stages["depthwise"], widest_lanes(target)
        super().__init__(block.last, target, _common_parameters(target), geometry(layer))
        self.block, self.params, self.channels = block, params, layer.groups
        self.window = Window.of(block) if block.expanded else None
        self.chunk: int = params["panels"] * params["vectors"] * lanes
        self.slices = ceil_div(self.channels, self.chunk)
        self.task_slices = ceil_div(self.slices, params["split"])

        y, x = self.shape.y, self.shape.x
        columns = fit(x.positions, params["width"])
        longest = max(4, min(8 if isinstance(x.positions, Size) else 16, target.registers - x.taps - 3))
        self.run = Span(x, even_share(columns, longest))
        self.unit = Tile(1, 1, self.run.positions)
        self.cut_into(Tile(1, fit(y.positions, params["height"]), ceil_div(columns, self.run.positions)))

    def cut_into(self, units: Tile) -> None:
        super().cut_into(units)
        block, tile, y, x = self.block, self.tile, self.shape.y, self.shape.x
        self.band: int = even_share(tile.rows, self.params["band"])
        self.bands = ceil_div(tile.rows, self.band)
        # The tile's *region*: the part of the depthwise stage's input that it reads, without the padding.
        self.region_rows: int = min(y.reach(tile.rows), upper_bound(y.inputs))
        self.region_columns: int = min(x.reach(tile.columns), upper_bound(x.inputs))
        # A band's last register tile may run on into one more row.
        self.ring_rows, self.ring_columns = min(y.reach(self.band) + 1, self.region_rows), x.reach(tile.columns)
        region = self.region_rows * self.region_columns

        self.scratch = {"ring": self.ring_rows * self.ring_columns * self.chunk}
        self.expand: Product | None = None
        self.project: Product | None = None
        if window := self.window:
            layer, vectors = block.stages["expand"], self.params["vectors"]
            self.expand = Product(layer, self.target, vectors, region, window.depth, spaced=False)
            if not window.in_place:
                self.scratch["patch"] = window.y.reach(self.region_rows) * window.planes * self.patch_pitch
        self.scratch["input_at"] = self.scratch["ring_at"] = region + self.bands * self.places_at_once
        if block.projected:
            positions, vectors = self.band * min(tile.columns, upper_bound(x.positions)), self.params["project_vectors"]
            self.project = Product(block.last, self.target, vectors, positions, self.chunk, spaced=True)
            self.band_positions: int = round_up(positions, self.project.mr)
            self.project_panels = ceil_div(block.projected, self.project.nr)
            self.sums_pitch = padded_pitch(self.project_panels * self.project.nr)
            self.scratch["filtered"] = (self.band_positions + self.run.positions) * self.chunk
            self.scratch["sums"] = (self.bands if self.task_slices > 1 else 1) * self.band_positions * self.sums_pitch
        self.packed = {"packed": self.slices * self.chunk_scalars}
        self._share_prefetching()

    @property
    def parts(self) -> int:
        """The tasks that share a tile's chunks; with open sizes, the least number."""
        return ceil_div(self.slices, self.task_slices)

    def divide(self, shape: Geometry) -> Division:
        """An open kernel gives each core rows of its own, as the layers around it do. If the image is small for that,
        or the weights are many, the cores share the chunks instead."""
        whole, largest, cores = all_units(shape, self.unit), self.tile_units, self.target.cores if self.open else 1
        sharers = self.slices if self.packed_bytes > self.target.rates.l2_bytes // 4 else 1
        if largest.rows > 1:
            strips = whole._replace(columns=1), largest._replace(columns=1)
            tiles = count_tiles(*strips, ceil_div(LEAST_PIXELS, self.tile.columns), self.parts, cores, sharers)
            tiles = tiles._replace(columns=largest.counted_in(whole).columns)
        else:
            tiles = count_tiles(whole, largest, ceil_div(LEAST_PIXELS, self.unit.columns), self.parts, cores, sharers)
        task_slices = slices_per_task(self.slices, self.task_slices, tiles.size, cores)
        parts = (self.slices - 1) // task_slices + 1
        return Division(tiles, task_slices, parts, parts * tiles.size)

    # The packed weights of a chunk. A stage that is not the last has its bias and other constants before its weights.

    def packed_constants(self, stage: str) -> list[str]:
        layer = self.block.stages[stage]
        return [] if layer is self.block.last else ["bias", *layer.epilogue.constants]

    @property
    def expand_rows(self) -> int:
        """The scalars for each channel. Likewise `filter_rows` and `project_rows`."""
        return len(self.packed_constants("expand")) + self.window.rows * self.window.depth if self.window else 0

    @property
    def filter_rows(self) -> int:
        return len(self.packed_constants("depthwise")) + self.shape.y.taps * self.shape.x.taps

    @property
    def project_rows(self) -> int:
        return self.project_panels * self.project.nr if self.project else 0

    @property
    def chunk_scalars(self) -> int:
        return self.chunk * (self.expand_rows + self.filter_rows + self.project_rows)

    def _share_prefetching(self) -> None:
        """Other layers have run since the weights were last read. So where they are many for a tile, both products
        prefetch the next chunk's, at an even pace."""
        products, iterations = [product for product in (self.expand, self.project) if product], 0.0
        for product in products:
            iterations += self.calls(product) * (product.input_depth // UNROLL)
        if self.task_slices > 1 and self.chunk_scalars > iterations >= 1:
            for product in products:
                product.share = round_up(min(math.ceil(self.chunk_scalars / iterations), MAX_PREFETCHED), 4)

    # The strategies, and what the templates need besides.

    @property
    def input_file(self) -> str:
        return "bands/input_patch.mako" if "patch" in self.scratch else "bands/input_in_place.mako"

    @property
    def first_stage_file(self) -> str:
        return "bands/expanding.mako" if self.expand else "bands/copying.mako"

    @property
    def output_file(self) -> str:
        return "bands/output_projected.mako" if self.project else "bands/output_filtered.mako"

    @property
    def places_at_once(self) -> int:
        """How many pixels of the region are put into the ring together."""
        return self.expand.mr if self.expand else 1

    @property
    def patch_pitch(self) -> int:
        """With room for the whole vectors that are stored along it."""
        assert self.window
        columns: int = self.window.x.reach(self.region_columns)
        return round_up(columns * self.window.pixel + self.lanes, self.lanes)

    @property
    def input_lines(self) -> int:
        """The cache lines of a pixel that the expand stage prefetches. Products hide the misses of a deeper one."""
        lines = ceil_div(SCALAR_BYTES * self.block.input[1], CACHE_LINE)
        return lines if lines <= 2 and self.bands > 1 and "patch" not in self.scratch else 0

    @property
    def sums_parts(self) -> bool:
        """Whether tasks give partial sums, at any size."""
        return bool(self.project) and upper_bound(self.division.parts) > 1

    @property
    def _is_split(self) -> Any:
        """1 at the sizes where they do, and else 0."""
        return smaller(1, self.division.parts - 1)

    @property
    def pixels(self) -> Any:
        return self.shape.batch * self.shape.y.outputs * self.shape.x.outputs

    @property
    def partial_sums(self) -> Any:
        pixels = self._is_split * self.division.parts * self.pixels
        return larger(1, pixels * round_up(self.problem.out_channels, self.lanes))

    @property
    def adding_tasks(self) -> Extent:
        tasks: Extent = larger(1, self._is_split * ceil_div(self.pixels, ADDED_PIXELS))
        return tasks

    @property
    def whole_runs(self) -> bool:
        return bool(self.shape.x.positions % self.run.positions == 0)

    # Averages, for the pace of prefetching and for the estimate.

    def calls(self, product: Product) -> float:
        """Of a microkernel, for one chunk of one tile."""
        if product is self.project:
            # An open width may end anywhere in a register tile, however round its typical value is.
            spare = 0.5 * isinstance(self.block.input[3], Size)
            return self.project_panels * int(self.tile.rows) / self.band * (self.band_positions / product.mr + spare)
        return self.chunk / product.nr * math.ceil(self.region_pixels / product.mr)

    @property
    def region_pixels(self) -> float:
        """Of an average region. Tiles at the image's sides have padding where others have neighbours."""
        if self.open:
            return self.region_rows * self.region_columns
        lengths: list[float] = []
        for axis, length in ((self.shape.y, self.tile.rows), (self.shape.x, self.tile.columns)):
            overlap, tiles = max(0, axis.reach(1) - axis.step), ceil_div(axis.positions, length)
            lengths.append(min(axis.inputs, axis.reach(length) - overlap / tiles))
        return math.prod(lengths)
