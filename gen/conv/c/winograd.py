"""Winograd's algorithm on the phases, for floats.

A task transforms its inputs once, in blocks of `block_y` × `block_x` cells. Each phase then needs one matrix
product, blocks × input channels × output channels, for each of its live points: with a 4 × 4 kernel at
stride 2 and 4 × 4 blocks, 25 for the 64 of the direct form. The price is weights that are larger by that
same factor of points over taps, so small images want small blocks.
"""

import itertools
from collections.abc import Iterable

from kernelwright.gen.algorithm import Space
from kernelwright.gen.conv.c.arithmetic import FLOAT
from kernelwright.gen.conv.c.base import SPLITS, CConvolution, Design, Work, prefetch_space, step_cycles
from kernelwright.gen.conv.c.gemm import fitting_tiles, register_tiles, tile_space, worthwhile_lanes
from kernelwright.gen.conv.c.tiling import Patch, Tile, even_share, fit_tile, ladder, spread
from kernelwright.gen.conv.geometry import Axis, geometry
from kernelwright.gen.conv.transforms import MAX_POINTS, can_transform, transform
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

TILES = (6, 12, 18, 24, 36, 48, 72, 96, 144)
# Rounding errors grow with the points of both axes; this many stay well within 1e-5.
MAX_BLOCK_POINTS = 36
# The input is staged and transformed this many channels at a time, so that its patch stays small.
CHUNK = 64


class WinogradDesign(Design):
    template = "conv/c/winograd.mako"
    smallest = False

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        shape = geometry(problem, params["share"], params["share"])
        super().__init__(problem, target, params, shape)
        self.cells, self.vectors = params["cells"], params["vectors"]
        self.y, self.x = y, x = transform(shape.y, params["block_y"]), transform(shape.x, params["block_x"])
        self.points = y.points * x.points
        self.lay_out_panels(self.vectors * self.lanes, self.words, y.live, x.live, params["split"])

        interleaved = y.spacing * x.spacing
        whole = Tile(shape.batch, ceil_div(shape.y.positions, y.span), ceil_div(shape.x.positions, x.span))
        spans = fit_tile(whole, max(1, params["tile"] // interleaved), max(1, params["width"] // x.span))
        self.cut_into(Tile(spans.images, spans.rows * y.span, spans.columns * x.span))
        self.patch = Patch.of(shape, self.tile, round_up(even_share(self.words, CHUNK), self.lanes), False, self.lanes)
        self.chunks = ceil_div(self.words, self.patch.words)
        self.scratch["patch"] = self.patch.size
        if self.planar_output:
            self.scratch["sums"] = (self.tile.size * len(self.steps) + self.lanes) * self.panel

        # A plane holds one point's transformed inputs, or its products, for `slots` blocks.
        self.blocks, self.slots = self.count_slots(spans.size * interleaved)
        self.input_pitch = spread(self.chunks * self.patch.words)
        self.input_plane, self.product_plane = (spread(self.slots * n) for n in (self.input_pitch, self.panel))
        self.place_planes()

    @property
    def most_live(self) -> int:
        """Points in one phase."""
        return max(map(len, self.y.live)) * max(map(len, self.x.live))

    @property
    def fetched_cells(self) -> int:
        """For how many cells each register tile fetches the epilogue's other inputs while it multiplies."""
        if len(self.problem.inputs) == 1 or self.planar_output:
            return 0
        return ceil_div(self.cells * self.y.outputs * self.x.outputs, self.most_live)

    def count_slots(self, blocks: int) -> tuple[int, int]:
        """Of one tile and of a plane, for a tile of this many blocks."""
        return round_up(blocks, self.cells), round_up(blocks, self.cells)

    def place_planes(self) -> None:
        self.scratch["transformed"] = self.points * self.input_plane
        self.scratch["products"] = (self.points + 1) * self.product_plane

    def work(self) -> Work:
        step = step_cycles(self.math, self.target, self.cells, self.vectors, self.cells * self.vectors)
        if 4 * self.depth * self.panel > self.target.rates.l1_bytes:
            step = max(1.02 * step, self.panel / 5)
        transforms = self.blocks * self.chunks * self.patch.words / self.lanes * self.points * 5
        vectors = self.task_strips * len(self.steps) * self.vectors
        return Work(
            self.chunks * self.patch.vectors * (4 if self.planar_input else 2.5) + transforms,
            self.blocks / self.cells * self.task_taps * (self.depth * step + 25),
            self.blocks * vectors * self.points * 3.5
            + self.output_cycles(self.tile.size * vectors, self.planar_output),
            int(4 * self.task_taps * self.depth * self.panel),
            4 * self.points * self.input_plane,
        )


def _block_sizes(axis: Axis) -> tuple[int, ...]:
    """Longer blocks first. For the fewest taps that the axis has when it shares."""
    largest = min(MAX_POINTS + 1 - len(axis.offsets), axis.positions) if can_transform(axis) else 1
    return tuple(size for size in (4, 3, 2, 6, 5, 1) if size <= largest)


class Winograd(CConvolution):
    name = "winograd"

    def applies(self, problem: Convolution, target: Target) -> bool:
        shape = geometry(problem)
        wide = min(shape.in_channels, shape.out_channels) >= 8
        return not problem.quantized and wide and self.can_start(problem, target)

    def design(self, problem: Convolution, target: Target, params: Params) -> WinogradDesign:
        return WinogradDesign(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        plain, shared = geometry(problem), geometry(problem, True, True)
        shortens = len(shared.y.offsets) * len(shared.x.offsets) < len(plain.y.offsets) * len(plain.x.offsets)
        shape = shared if shortens else plain
        return {
            **self.common_space(problem, target),
            **prefetch_space(problem, target),
            **tile_space(target, FLOAT),
            "block_y": _block_sizes(shape.y),
            "block_x": _block_sizes(shape.x),
            "share": (False, True)[: 1 + shortens],
            "tile": ladder(TILES, shape.batch * shape.y.positions * shape.x.positions // 2),
            "width": ladder((32, 2048), shape.x.positions if shape.y.positions > 1 else 1),
            "split": ladder(SPLITS[:-1], ceil_div(shape.out_channels, 16) * len(shape.y.phases)),
        }

    def _saving(self, problem: Convolution, share: bool, block_y: int, block_x: int) -> float:
        """The direct form's products over these blocks'; 0 if the blocks are not allowed."""
        shape, plain = geometry(problem, share, share), geometry(problem)
        saving, points = 1.0, 1
        for axis, direct, size in ((shape.y, plain.y, block_y), (shape.x, plain.x, block_x)):
            if size + len(axis.offsets) - 1 > MAX_POINTS or (size > 1 and not can_transform(axis)):
                return 0.0
            one = transform(axis, size)
            saving *= (
                direct.positions
                * direct.taps
                / (ceil_div(axis.positions, one.span) * one.spacing * sum(map(len, one.live)))
            )
            points *= one.points
        # Blocks far from square save less than square ones of as many points.
        flat = min(len(_block_sizes(shape.y)), len(_block_sizes(shape.x))) == 1
        return saving if points <= MAX_BLOCK_POINTS and (flat or abs(block_y - block_x) <= 2) else 0.0

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        columns = problem.out_channels // problem.groups
        return (
            (params["cells"], params["vectors"]) in register_tiles(target, FLOAT)
            and params["vectors"] <= ceil_div(columns, params["lanes"])
            and worthwhile_lanes(target, params["lanes"], columns)
            and self._saving(problem, params["share"], params["block_y"], params["block_x"]) >= 1.15
            and super().legal(problem, target, params)
        )

    def starts(self, problem: Convolution, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        cells, vectors = fitting_tiles(target, FLOAT, geometry(problem).out_channels, target.vector_bytes // 4)[0]
        options = itertools.product(space["share"], space["block_y"], space["block_x"])
        savings = {(bool(s), int(y), int(x)): self._saving(problem, bool(s), int(y), int(x)) for s, y, x in options}
        # The best blocks of all, and the best of those whose weights are fewer.
        picks = [
            max((key for key in savings if key[1] * key[2] <= area), key=savings.__getitem__, default=None)
            for area in (16, 9, 4)
        ]
        for share, y, x in dict.fromkeys(key for key in picks if key and savings[key] >= 1.15):
            yield {"cells": cells, "vectors": vectors, "share": share, "block_y": y, "block_x": x}
