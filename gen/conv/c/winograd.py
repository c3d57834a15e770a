"""Winograd's algorithm: fewer products, at the price of transforming inputs, weights and results.

Positions are taken in *blocks* of `block_y` × `block_x`. A block's inputs are transformed into a grid of *points*
(see transforms.py). At each point, the convolution is a plain matrix product: blocks × input channels × output
channels. A second transform turns the points' products into the block's sums.

All phases of a transposed convolution share the transformed inputs. A phase multiplies only at its *live* points,
where its transformed weights are not zero; in the packed weights, those take the place of taps. With a 4 × 4 kernel at
stride 2 and 4 × 4 blocks, a phase has 25 products where the direct form has 64. But the weights grow by points over
taps, so small images want small blocks.

A long filter along x, with a single tap along y, can be *nested* (see transforms.py). The transform of y is then the
outer level: a block is `block_y` runs of `block_x` positions, all in one row.

In a volume, each image of the patch is transformed once. A point's product then also sums over the taps of z, each of
which reads the transformed blocks of another image.

8-bit data is transformed into 16-bit pairs, and gives exactly the sums of the direct form (see whole_blocks.py). Those
multiply half as fast as a byte dot product, so where there is one, only blocks that save more than that can pay.

Parameters, besides those of base.py:

    block_y, block_x  positions in a block
    cells, vectors    the register tile: blocks (MR), and vectors of output channels
    multiply          on Arm, by broadcasts or by lanes
    share             shift the positions so that all phases read the same inputs, which needs fewer points
    tile              the most blocks in a task's tile
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Space, values_up_to
from kernelwright.gen.conv.c.arithmetic import (
    SCALAR_BYTES,
    Arithmetic,
    arithmetics,
    pair_arithmetics,
    plain_arithmetics,
    promising,
)
from kernelwright.gen.conv.c.base import SPLITS, CConvolution, prefetch_space, switch, thickness_space
from kernelwright.gen.conv.c.division import rated_shape
from kernelwright.gen.conv.c.register_tile import (
    RegisterTileSchedule,
    best_register_tile,
    register_tile_fits,
    register_tile_space,
)
from kernelwright.gen.conv.c.schedule import TaskCost
from kernelwright.gen.conv.c.tiling import (
    Tile,
    most_positions,
    padded_pitch,
    upper_bound,
)
from kernelwright.gen.conv.c.whole_blocks import whole_blocks
from kernelwright.gen.conv.geometry import Axis, Geometry, geometry
from kernelwright.gen.conv.transforms import (
    MAX_POINTS,
    Transform,
    can_nest,
    can_transform,
    nest,
    transform,
    weighted_sum,
)
from kernelwright.gen.kernel import Params, ceil_div, even_share, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

TILES = (6, 12, 18, 24, 36, 48, 72, 96, 144)
# Rounding errors grow with the points of both axes; this many stay well within 1e-5.
MAX_BLOCK_POINTS = 36
# Blocks must divide the number of products by at least this, to repay their transforms.
MIN_SAVING = 1.15
# Where `gemm` may sum in f16, its weights take a third of the memory or less. A default must gain this much to beat it.
GAIN_OVER_HALF = 1.25
# The input is copied and transformed this many channels at a time, so that its patch stays small.
CHUNK = 64


class AxisTables(NamedTuple):
    """What the kernel needs to know about one axis."""

    name: str  # "y" or "x"
    transform: Transform
    points: list[int]  # the live points, phase after phase
    input_at: list[int]  # where each of a block's inputs lies in the patch
    kernel: list[int]  # the kernel index for each phase and offset; -1 where the phase has no such tap


def _arithmetics(problem: Convolution, target: Target) -> dict[str, Arithmetic]:
    return pair_arithmetics(target) if problem.quantized else plain_arithmetics(problem, target)


def _arithmetic(problem: Convolution, target: Target, params: Params) -> Arithmetic:
    return _arithmetics(problem, target)[params.get("multiply", "broadcast")]


class Block(NamedTuple):
    """The two transforms of a block."""

    shape: Geometry
    y: Transform
    x: Transform
    nested: bool

    @property
    def unit(self) -> Tile:
        """With a dilation, a block's positions are spaced out, and several blocks interleave in this box."""
        return Tile(1, 1, self.y.span) if self.nested else Tile(1, self.y.span, self.x.span)

    @property
    def interleaved(self) -> int:
        return int(self.unit.size // (self.y.outputs * self.x.outputs))


def _may_nest(shape: Geometry) -> bool:
    return len(shape.y.phases) == 1 == shape.y.taps and can_nest(shape.x)


@lru_cache(maxsize=1024)
def _block(problem: Convolution, share: bool, block_y: int, block_x: int) -> Block | None:
    """None if the filter has no such block."""
    shape = geometry(problem, share, share)
    y, x, nested = shape.y, shape.x, block_y > 1 and _may_nest(shape)
    if nested and block_x == 1:  # pieces of one tap
        return None
    if nested:
        padded, y, x = nest(shape.x, block_x)
        shape = dataclasses.replace(shape, x=padded)
    for axis, size in ((y, block_y), (x, block_x)):
        if size + len(axis.offsets) - 1 > MAX_POINTS or (size > 1 and not can_transform(axis)):
            return None
    return Block(shape, transform(y, block_y), transform(x, block_x), nested)


def linear_combination(coefficients: Sequence[float], number: Callable[[float], str]) -> str:
    """C for Σ coefficients[i] · in[i]. It starts with a term that needs no multiplication, if there is one."""
    return weighted_sum(sorted(enumerate(coefficients), key=lambda term: term[1] != 1), "in[{}]", number)


class WinogradSchedule(RegisterTileSchedule):
    template = "conv/c/winograd.mako"
    smallest = False

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        block = _block(problem, params["share"], params["block_y"], params["block_x"])
        assert block
        shape, y, x, self.nested = block
        super().__init__(problem, target, params, shape)
        self.whole = problem.quantized and whole_blocks(shape, y, x, problem.weight_symmetric)
        self.y, self.x = y, x = self.whole or (y, x)
        self.points = y.points * x.points
        # A point's weights have room for the most taps that a phase of z has, each with all input channels.
        self.z_taps = max(map(len, shape.z.phases))
        depth = self.z_taps * self.input_depth
        self.lay_out_panels(self.nr, depth, y.live * len(shape.z.phases), x.live, params["split"])

        self.unit, self.unit_rows = block.unit, block.interleaved
        self.least_units = ceil_div(self.mr, self.unit_rows)
        self.choose_tile(max(1, params["tile"] // self.unit_rows), max(1, params["width"] // self.unit.columns))

    def choose_arithmetic(self, params: Params, across_channels: bool) -> Arithmetic:
        return _arithmetic(self.problem, self.target, params)

    def cut_into(self, units: Tile) -> None:
        super().cut_into(units)
        chunk = round_up(even_share(self.input_depth, CHUNK), self.lanes)
        self.patch = self.patch_for_tile(chunk)
        self.chunks = ceil_div(self.input_depth, chunk)
        # The blocks of the images that the patch has beyond the tile's own.
        self.halo_blocks = (self.patch.z.length - units.images) * units.rows * units.columns * self.unit_rows
        self.scratch["patch"] = self.patch.size
        if self.planar_output:
            self.scratch["sums"] = (self.tile.size * self.slice_panels + self.lanes) * self.nr

        self.input_pitch = padded_pitch(self.chunks * self.patch.depth)
        self.allocate_planes(units.size * self.unit_rows)

    def allocate_planes(self, blocks: int) -> None:
        self.tile_blocks = round_up(blocks, self.mr)  # the room for a tile's blocks
        self.scratch["transformed"] = self.points * self.input_plane
        self.scratch["products"] = (self.points + 1) * self.product_plane  # the first plane holds zeros

    # A plane is one point's matrix of transformed inputs, or of products. It has a row for each block.

    @property
    def plane_blocks(self) -> Any:
        return self.tile_blocks

    @property
    def input_plane(self) -> Any:
        return padded_pitch((self.plane_blocks + self.halo_blocks) * self.input_pitch)

    @property
    def product_plane(self) -> Any:
        return padded_pitch(self.plane_blocks * self.nr)

    @property
    def output_file(self) -> str:
        return "winograd/output_planar.mako" if self.planar_output else "winograd/output_pixels.mako"

    @property
    def numbers_file(self) -> str:
        return "winograd/whole_numbers.mako" if self.whole else "winograd/floats.mako"

    @property
    def depth_file(self) -> str:
        return "winograd/depth_taps.mako" if self.shape.is_volume else "winograd/no_depth.mako"

    @property
    def z_first(self) -> list[int]:
        """The number of the first tap of each phase of z, and then the total."""
        return list(itertools.accumulate(map(len, self.shape.z.phases), initial=0))

    @property
    def z_image(self) -> list[int]:
        """For each tap of z, the image of the patch that the tile's first image reads."""
        return [self.patch.z.index[tap.offset] for phase in self.shape.z.phases for tap in phase]

    @property
    def residuals_file(self) -> str:
        """Residuals are the epilogue's other input tensors. In NHWC they are prefetched during the products."""
        return (
            "winograd/residuals.mako" if self.problem.epilogue.other_inputs and not self.planar_output else "off.mako"
        )

    @property
    def panel_uses(self) -> int:
        return int(self.plane_blocks // self.mr)

    @property
    def block_positions(self) -> list[tuple[int, int]]:
        return list(itertools.product(range(self.y.outputs), range(self.x.outputs)))

    @property
    def panel_points(self) -> int:
        """The most live points in one phase."""
        return max(map(len, self.y.live)) * max(map(len, self.x.live))

    @property
    def prefetched_positions(self) -> int:
        """How many positions' residuals each register tile prefetches, so that a panel covers the whole tile."""
        return ceil_div(self.mr * self.y.outputs * self.x.outputs, self.panel_points)

    @property
    def axes(self) -> list[AxisTables]:
        z, y, x, patch = self.shape.z, self.shape.y, self.shape.x, self.patch
        y_phases = [[0] * self.y.taps] if self.nested else _kernel_indices(y)
        rows = [
            z_phase[tap].kernel_index * y.taps + ky if tap < len(z_phase) and ky >= 0 else -1
            for z_phase, y_phase, tap in itertools.product(z.phases, y_phases, range(self.z_taps))
            for ky in y_phase
        ]
        columns = list(itertools.chain(*_kernel_indices(x)))
        y_points, x_points = (list(itertools.chain(*live)) for live in (self.y.live * len(z.phases), self.x.live))
        y_at = _block_inputs(self.y, patch.rows_at(y.offsets), patch.pitch if self.nested else patch.row_pitch)
        x_at = _block_inputs(self.x, patch.columns_at(x.offsets), patch.pitch)
        return [AxisTables("y", self.y, y_points, y_at, rows), AxisTables("x", self.x, x_points, x_at, columns)]

    def task_cost(self) -> TaskCost:
        step = self.with_panel_fetch(self.step_cycles(), panel_taps=1)
        copying = self.chunks * self.patch.vectors * ((4 if self.planar_input else 2.5) + self.prologue_cycles)
        vectors = self.task_slices * self.slice_panels * self.vectors
        input_blocks = self.tile_blocks + self.halo_blocks
        depth = self.input_depth * self.shape.z.taps / len(self.shape.z.phases)  # on average
        input_transforms = input_blocks * self.chunks * self.patch.depth / self.lanes * self.points * 5
        output_transforms = self.tile_blocks * vectors * self.points * 3.5
        cost = TaskCost(
            inputs=copying + input_transforms,
            products=self.tile_blocks / self.mr * self.task_taps * (depth * step + 25),
            outputs=output_transforms + self.output_cycles(self.tile.size * vectors, self.planar_output),
            weight_bytes=int(SCALAR_BYTES * self.task_taps * depth * self.nr),
            reused_bytes=SCALAR_BYTES * self.points * self.input_plane,
        )
        return self._beside_bytes(cost) if self.whole else cost

    def _beside_bytes(self, cost: TaskCost) -> TaskCost:
        """On 8-bit data the direct form is close, and its weights are up to eight times fewer. So more costs count.

        Integer transforms have no fused multiply-add. The weights share the cache with all of the scratch, and in a
        network they come from the last level even if they are few.
        """
        cache = self.target.rates.l2_bytes
        first_use = min(1, self.target.cores / self.panel_passes)  # the share of the tasks
        first_fetch = first_use * self.target.rates.cache_cycles(cost.weight_bytes)
        return cost._replace(
            inputs=1.25 * cost.inputs + (first_fetch if self.packed_bytes < cache else 0),
            weight_bytes=int(2.5 * cost.weight_bytes),
            reused_bytes=SCALAR_BYTES * sum(self.scratch.values()) + min(self.packed_bytes, cache) // 2,
        )


def _block_inputs(one: Transform, taps_at: list[int], pitch: int) -> list[int]:
    # A block of one position is not transformed: its inputs are its taps, however those are spaced.
    return taps_at if one.outputs == 1 else [i * one.spacing * pitch for i in range(one.points)]


def _kernel_indices(axis: Axis) -> list[list[int]]:
    phases = [{tap.offset: tap.kernel_index for tap in phase} for phase in axis.phases]
    return [[phase.get(offset, -1) for offset in axis.offsets] for phase in phases]


@lru_cache(maxsize=256)
def _block_sizes(axis: Axis) -> tuple[int, ...]:
    """The sizes that a block can have along this axis, the most promising first."""
    largest = min(MAX_POINTS + 1 - len(axis.offsets), upper_bound(axis.positions)) if can_transform(axis) else 1
    return tuple(size for size in (4, 3, 2, 6, 5, 1) if size <= largest)


@lru_cache(maxsize=1024)
def _saving(problem: Convolution, share: bool, block_y: int, block_x: int) -> float:
    """The direct form's products divided by those of such blocks; 0 if the blocks are not allowed."""
    block = _block(problem, share, block_y, block_x)
    if not block or block.y.points * block.x.points > MAX_BLOCK_POINTS:
        return 0.0
    if problem.quantized and not whole_blocks(block.shape, block.y, block.x, problem.weight_symmetric):
        return 0.0
    # Blocks far from square save less than square ones of as many points.
    if abs(block_y - block_x) > 2 and min(len(_block_sizes(block.shape.y)), len(_block_sizes(block.shape.x))) > 1:
        return 0.0
    large, plain = rated_shape(block.shape), rated_shape(geometry(problem))
    blocks = block.unit.counted_in(Tile(1, large.y.positions, large.x.positions)).size * block.interleaved
    products = blocks * sum(map(len, block.y.live)) * sum(map(len, block.x.live))
    return float(plain.y.positions * plain.y.taps * plain.x.positions * plain.x.taps / products)


class Winograd(CConvolution):
    name = "winograd"

    def applies(self, problem: Convolution, target: Target) -> bool:
        shape = geometry(problem)
        wide = min(shape.in_channels, shape.out_channels) >= 8
        return wide and bool(_arithmetics(problem, target)) and self.can_start(problem, target)

    def schedule(self, problem: Convolution, target: Target, params: Params) -> WinogradSchedule:
        return WinogradSchedule(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        plain, shared = geometry(problem), geometry(problem, True, True)
        sharing_helps = len(shared.y.offsets) * len(shared.x.offsets) < len(plain.y.offsets) * len(plain.x.offsets)
        shape = shared if sharing_helps else plain
        widths = (16, 32, 2048) if shape.is_volume else (32, 2048)
        return {
            **self.common_space(problem, target),
            **prefetch_space(problem),
            **register_tile_space(target, _arithmetics(problem, target)),
            "block_y": (1, 2, 3, 4, 5) if _may_nest(shape) else _block_sizes(shape.y),
            "block_x": (4, 3, 2, 1) if _may_nest(shape) else _block_sizes(shape.x),
            "share": switch(sharing_helps),
            "tile": values_up_to(TILES, most_positions(shape) // 2),
            "width": values_up_to(widths, shape.x.positions if shape.y.positions != 1 else 1),
            **thickness_space(shape),
            "split": values_up_to(SPLITS[:-1], ceil_div(shape.out_channels, 16) * len(shape.row_phases)),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        arithmetic = _arithmetic(problem, target, params)
        return (
            register_tile_fits(target, arithmetic, params, geometry(problem).out_channels)
            and _saving(problem, params["share"], params["block_y"], params["block_x"]) >= MIN_SAVING
            and super().legal(problem, target, params)
        )

    def cost(self, problem: Convolution, target: Target, params: Params) -> float:
        return super().cost(problem, target, params) * (GAIN_OVER_HALF if "half" in arithmetics(problem, target) else 1)

    def improvements(self, problem: Convolution) -> list[tuple[str, ...]]:
        # On 8-bit data the gain is often no more than what a register tile's spare rows can waste.
        return super().improvements(problem) + [("cells", "tile")] * problem.quantized

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        """The blocks that save most among those of up to 16, 9 and 4 positions. Smaller ones have fewer weights."""
        space = self.space(problem, target)
        (way,) = promising(_arithmetics(problem, target))
        arithmetic = _arithmetic(problem, target, way)
        register_tile = best_register_tile(target, arithmetic, geometry(problem).out_channels)
        options = itertools.product(map(bool, space["share"]), map(int, space["block_y"]), map(int, space["block_x"]))
        savings = {option: _saving(problem, *option) for option in options}
        picks = [
            max((key for key in savings if key[1] * key[2] <= area), key=savings.__getitem__, default=None)
            for area in (16, 9, 4)
        ]
        for share, y, x in dict.fromkeys(key for key in picks if key and savings[key] >= MIN_SAVING):
            yield {**way, **register_tile, "share": share, "block_y": y, "block_x": x}
