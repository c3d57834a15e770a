"""Vectors along the width, with broadcast weights.

Lanes are full however few the output channels, and NCHW needs no transposing, so this suits narrow outputs,
small groups and planar data. A register tile is `vectors` vectors of cells by `channels` output channels;
with `fold` it holds all horizontal phases, which then share the loads of their inputs.
"""

from collections.abc import Iterable

from kernelwright.gen.algorithm import Space
from kernelwright.gen.conv.c.arithmetic import arithmetic
from kernelwright.gen.conv.c.base import SPLITS, CConvolution, Design, Work, flat_geometry, step_cycles
from kernelwright.gen.conv.c.gemm import worthwhile_lanes
from kernelwright.gen.conv.c.tiling import Patch, Tile, fit_tile, ladder, phase_offsets, spread
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

TILES = (32, 64, 128, 192, 256, 384, 512, 1024, 2048, 4096)
WIDTHS = (32, 64, 128, 4096)
MAX_FOLDED_TAPS = 32  # they are unrolled


class RowsDesign(Design):
    template = "conv/c/rows.mako"
    smallest = False

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        shape = flat_geometry(problem)
        super().__init__(problem, target, params, shape, across_channels=shape.in_channels > 1)
        self.fold, self.vectors = params["fold"], params["vectors"]
        self.lay_out_panels(params["channels"], self.words, shape.y.phases, phase_offsets(shape.x), params["split"])

        whole = Tile(1, shape.y.positions, ceil_div(shape.x.positions, self.lanes))
        self.vector_tile = fit_tile(whole, params["tile"] // self.lanes, params["width"] // self.lanes)
        self.cut_into(self.vector_tile._replace(columns=self.vector_tile.columns * self.lanes))
        self.patch = Patch.of(shape, self.tile, self.words, True, self.lanes)

        # How many streams of sums interleave in a row of the output.
        self.streams = len(self.steps) * (1 if self.planar_output else shape.out_channels)
        self.sums_pitch = spread(round_up(self.vector_tile.size, self.vectors) * self.lanes)
        channels = self.panel * (1 if self.planar_output else self.panels)
        self.scratch = {"patch": self.patch.size, "sums": channels * len(self.steps) * self.sums_pitch + self.lanes}
        if self.streams > 1:
            self.scratch["line"] = self.tile.columns * self.streams + 2 * self.lanes

    @property
    def writes_whole_lines(self) -> bool:
        return self.tile.columns * self.streams >= 256

    def work(self) -> Work:
        x, phases = self.shape.x, len(self.steps)
        # Loads at an offset are unaligned, and some cross a cache line.
        load = 1 if x.offsets == (0,) else 1 + self.lanes / 16
        sums = self.panel * self.vectors
        if self.fold:
            loads = len(x.offsets) * self.vectors * load + x.taps * self.panel
            row = max(x.taps * sums * self.math.cycles(self.target) + 0.5, 0.55 * loads, 4 * x.taps / phases)
        else:
            row = x.taps * step_cycles(self.math, self.target, self.panel, self.vectors * load, sums)
        y_taps = self.task_taps / x.taps
        if 4 * self.patch.size > self.target.rates.l1_bytes:
            row = max(1.05 * row, (1 if self.fold else x.taps) * (self.vectors * self.lanes + 12) / 5)
        calls = self.task_strips * (1 if self.fold else phases)
        overhead = calls * (20 + 2 * self.vectors) + self.task_strips * phases * sums + 4 * y_taps
        vectors = self.vector_tile.size * self.task_strips * self.panel * phases
        if self.streams > 2:
            vectors = int(vectors * (2 + round_up(self.streams, self.lanes) / self.streams) / 2.5)
        return Work(
            self.patch.vectors * (2.5 if self.planar_input else 4.5) + self.patch.y.length * (30 + 6 * self.words),
            ceil_div(self.vector_tile.size, self.vectors) * (y_taps * self.depth * row + overhead),
            self.output_cycles(vectors, False)
            + vectors * min(2, 2 * (self.streams - 1))
            + 25 * self.tile.rows * self.task_strips * self.panel,
            int(4 * self.task_taps * self.depth * self.panel),
            4 * self.patch.size,
        )


class Rows(CConvolution):
    name = "rows"

    def applies(self, problem: Convolution, target: Target) -> bool:
        # In NHWC a task writes whole pixels.
        whole_pixels = problem.layout == "NCHW" or (problem.groups == 1 and problem.out_channels <= 64)
        return whole_pixels and flat_geometry(problem).x.positions >= 4 and self.can_start(problem, target)

    def design(self, problem: Convolution, target: Target, params: Params) -> RowsDesign:
        return RowsDesign(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        shape = flat_geometry(problem)
        planar = problem.layout == "NCHW"
        return {
            **self.common_space(problem, target),
            "channels": [n for n in (1, 2, 3, 4, 5, 6, 8, 10, 12) if n <= shape.out_channels],
            "vectors": (1, 2, 3, 4, 6, 8),
            "fold": (False, True)[: 1 + (1 < shape.x.taps <= MAX_FOLDED_TAPS)],
            "tile": ladder(TILES, shape.y.positions * round_up(shape.x.positions, 16)),
            "width": ladder(WIDTHS, shape.x.positions if shape.y.positions > 1 else 1),
            "split": ladder(SPLITS, shape.out_channels // 16 if planar else 1),
        }

    def _fits(self, problem: Convolution, target: Target, channels: int, vectors: int, fold: bool) -> bool:
        """Whether the register tile fills a good part of the registers, and no more than all."""
        shape = flat_geometry(problem)
        columns = channels * (len(shape.x.phases) if fold else 1)
        spare = arithmetic(problem, target, shape.in_channels > 1).spare_registers
        needed = columns * vectors + min(columns, vectors) + 1 + spare
        return (
            columns * vectors >= (8 if shape.out_channels < 4 else target.registers // 2) and needed <= target.registers
        )

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        return (
            self._fits(problem, target, params["channels"], params["vectors"], params["fold"])
            and worthwhile_lanes(target, params["lanes"], flat_geometry(problem).x.positions)
            and super().legal(problem, target, params)
        )

    def starts(self, problem: Convolution, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        middle = self.first_values(problem, target) | {"tile": space["tile"][:6][-1], "width": space["width"][-1]}
        for fold in space["fold"]:
            points = [
                middle | {"channels": channels, "vectors": vectors, "fold": fold}
                for channels in space["channels"]
                for vectors in space["vectors"]
                if self._fits(problem, target, int(channels), int(vectors), bool(fold))
            ]
            if points:
                yield min(points, key=lambda point: self.cost(problem, target, point)) | {"tile": TILES[0]}
