"""The implicit GEMM of gemm.py on AMX, Intel's matrix unit.

AMX has eight registers, here called *matrices* because "tile" is taken, each of 16 rows of up to 16 scalars. One
instruction adds the product of 16 positions × 16 scalars of inputs and 16 scalars × 16 output channels of weights to a
matrix of sums. A scalar is two bf16 values or four bytes, as in gemm's patches and panels.

A matrix is loaded from rows that lie equally far apart. So positions are taken in *strips*: 16 pixels of the patch. A
*block* is the strips whose sums fill four matrices; the other four hold operands. A *step* adds the products of 16
scalars of depth to a block. With 2 × 2 matrices of sums it loads 4 KiB, which is more than the second-level cache
delivers meanwhile. So the horizontal taps are the innermost loop: they read nearly the same inputs.

A *run* is neighbouring pixels. It may go on into the patch's next row, and the pixels of the halo on its way yield sums
that nobody reads. Either each strip is a run, or the block is one long run, whose pixels are dealt to its strips in
turn. Such *interleaved* strips save loads, because one strip's inputs at a tap are the next strip's at the tap before.
A step then takes all horizontal taps.

The vector units would idle meanwhile. So after every few steps, a *piece* of the previous block passes through the
epilogue, and some of what comes next is prefetched.

With few input channels a step would be mostly empty. Then the inputs of several horizontal taps can first be
*gathered* side by side, so that one step takes them all. That also leaves no halo between the rows, which pays in a
narrow image. Taps that read only padding are skipped as in gemm.

Other floats than bf16 are split into a high and a low bf16 part, and take three products; see arithmetic/split.mako.

Parameters, besides `fold` and `lookahead` of gemm.py and those of base.py:

    vectors     matrices of sums along the output channels: 2, 1 or 4. A block has 4 / vectors strips
    hold        what is used again at once, and so stays in the first-level cache: a panel of "weights" for all blocks,
                or a block's "inputs" for all panels
    bypass      load weights with the hint that they are not needed again soon, so that they do not evict the inputs
    piece       the most positions in a piece. Larger ones take fewer instructions, but may leave AMX waiting
    gather      gather the horizontal taps
    interleave  interleave the strips of a block
    early       what a step prefetches into the first-level cache for the next: "nothing", the "weights", or "both"
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.algorithm import Space, all_points, values_up_to
from kernelwright.gen.amx import (
    CONFIGURE_CYCLES,
    DEFAULT_DTYPES,
    L1_BYTES,
    L2_BYTES,
    LOAD_CYCLES,
    MISS_CYCLES,
    PRODUCT_CYCLES,
    SIDE,
    STORING_CYCLES,
)
from kernelwright.gen.conv.c.arithmetic import BF16_PAIRS, BYTE_DOT, SCALAR_BYTES, Arithmetic
from kernelwright.gen.conv.c.base import CConvolution, switch
from kernelwright.gen.conv.c.gemm import Gemm, GemmSchedule, lookahead_space
from kernelwright.gen.conv.c.schedule import CACHE_LINE, TapLists, TaskCost
from kernelwright.gen.conv.c.tiling import Tile, most_positions, padded_pitch, upper_bound
from kernelwright.gen.kernel import Params, ceil_div, even_share
from kernelwright.gen.target import AMX, Target
from kernelwright.ops.convolution import Convolution

SUM_MATRICES = 4
TILES = (16, 32, 64, 128, 256, 384, 768, 1536)
WIDTHS = (16, 32, 64, 2048)
MAX_INTERLEAVED_TAPS = 16  # their step is unrolled
ABSENT_TAP = -(1 << 30)  # the offset of a tap that only fills a step. Its inputs and weights are zeros

SPLIT = Arithmetic("split", "f32", 1, effort=3.0, depth_unit=2 * SIDE, arranges_weights=True)
# The parts of the inputs and of the weights that each product takes: 0 is the high one. In this order, each product
# shares an operand with the one before.
SPLIT_PRODUCTS = ((1, 0), (0, 0), (0, 1))


class Load(NamedTuple):
    """Loads a matrix of the "inputs" of a strip, or of the "weights" of a vector of output channels."""

    operand: str
    register: int
    number: int  # of the strip or the vector. Interleaved inputs count the pixels from the first tap's
    part: int  # of split floats
    tap: int  # of weights, within the step


class Product(NamedTuple):
    sums: int
    inputs: int
    weights: int


@lru_cache
def step_instructions(vectors: int, split: bool, taps: int) -> list[Load | Product]:
    """With several `taps` the strips are interleaved, so that strip s + 1 has at one tap what strip s has at the next.

    Matrices are not renamed, so a load waits for its register's last product. Each comes just before its use.
    """
    strips = SUM_MATRICES // vectors
    held_taps = min(taps, 3) if vectors == 1 else 1  # whose weights are in registers together
    first_weights = 8 - min(3, held_taps * vectors)
    registers = {"inputs": range(SUM_MATRICES, first_weights), "weights": range(first_weights, 8)}
    held: dict[int, Load] = {}
    instructions: list[Load | Product] = []

    def loaded(operand: str, number: int, part: int, tap: int = 0) -> int:
        register = registers[operand][(number + tap * vectors) % len(registers[operand])]
        if held.get(register) != (load := Load(operand, register, number, part, tap)):
            held[register] = load
            instructions.append(load)
        return register

    for input_part, weight_part in SPLIT_PRODUCTS if split else ((0, 0),):
        order = itertools.product(range(taps), range(strips), range(vectors))
        for tap, strip, vector in sorted(order, key=lambda each: (each[0] // held_taps, each[0] + each[1])):
            operands = loaded("inputs", tap + strip, input_part), loaded("weights", vector, weight_part, tap)
            instructions.append(Product(strip * vectors + vector, *operands))
    return instructions


@lru_cache(maxsize=1024)
def count_runs(tile: Tile, image_pixels: int, row_pixels: int, length: int) -> int:
    """How many runs cover a tile, as the kernel lays them. A smaller tile in the same patch never needs more."""
    runs = end = 0
    for image, row in itertools.product(range(tile.images), range(tile.rows)):
        first = image * image_pixels + row * row_pixels
        start = max(first, end)
        if (more := ceil_div(first + tile.columns - start, length)) > 0:
            runs, end = runs + more, start + more * length
    return runs


def _arithmetic(problem: Convolution) -> Arithmetic:
    return BYTE_DOT if problem.quantized else BF16_PAIRS if problem.dtype == "bf16" else SPLIT


class AmxSchedule(GemmSchedule):
    template = "conv/c/amx.mako"
    least_units = 64

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        self.strips: int = SUM_MATRICES // params["vectors"]  # of a block
        self.holds_weights: bool = params["hold"] == "weights"
        self.bypass: bool = params["bypass"]
        self.piece: int = params["piece"]
        self.gathers: bool = params["gather"]
        self.interleaves: bool = params["interleave"]
        self.early: str = params["early"]
        self.runs = 1 if self.interleaves else self.strips  # of a block
        self.run = SIDE * self.strips // self.runs  # its pixels
        shape = Gemm().geometry(problem, params["fold"])
        super().__init__(problem, target, {**params, "lanes": SIDE, "cells": SIDE * self.strips}, shape)

    def choose_arithmetic(self, params: Params, across_channels: bool) -> Arithmetic:
        if (arithmetic := _arithmetic(self.problem)) is SPLIT:
            return SPLIT
        # All steps have one depth, since the matrices' shapes are set only once.
        return arithmetic._replace(depth_unit=SIDE if arithmetic.scalars(self.shape.in_channels) > SIDE else 1)

    def lay_out_panels(self, nr: int, depth: int, y_taps: Sequence[Sized], x_taps: TapLists, split: int) -> None:
        # A step takes `step_depth` scalars of each of `step_taps` horizontal taps.
        self.step_depth = self.arithmetic.depth_unit if depth > SIDE else depth
        most_taps = max(1, *map(len, x_taps))
        self.matrix_taps = even_share(most_taps, max(1, SIDE // depth)) if self.gathers else 1
        self.step_taps = most_taps if self.interleaves else self.matrix_taps
        filled = [(*taps, *[ABSENT_TAP] * (-len(taps) % self.matrix_taps)) for taps in x_taps]
        super().lay_out_panels(nr, depth, y_taps, filled, split)

    def cut_into(self, units: Tile) -> None:
        super().cut_into(units)
        self.smallest = self.tile.size <= TILES[0]
        patch = self.patch
        # The buffer that matrices are loaded from, by its pixels: the patch, or the gathered one.
        self.row_pixels = self.tile.columns if self.gathers else patch.x.length
        self.image_pixels = self.row_pixels * patch.y.length
        if self.gathers:
            self.pitch = padded_pitch(max(SIDE, self.depth) * len(self.all_x_taps) // self.matrix_taps)
            # The last run may pass the end.
            self.scratch["gathered"] = (patch.z.length * self.image_pixels + SIDE) * self.pitch
        else:
            self.pitch = patch.pitch
            self.scratch["patch"] += (self.run - SIDE) * self.pitch
        self.blocks = ceil_div(count_runs(self.tile, self.image_pixels, self.row_pixels, self.run), self.runs)

    @property
    def may_skip(self) -> bool:
        return not self.arithmetic.compensates and not self.interleaves

    @property
    def may_interleave(self) -> bool:
        """Whether each panel's taps make one step, and read neighbouring pixels from left to right."""
        if self.gathers or self.strips == 1 or self.shape.x.step > 1 or not 1 < self.step_taps <= MAX_INTERLEAVED_TAPS:
            return False
        return all(taps and list(taps) == list(range(taps[0], taps[0] + self.step_taps)) for taps in self.x_taps)

    @property
    def skips(self) -> bool:
        return self.needed_share < 1

    @property
    def splits(self) -> bool:
        return self.arithmetic is SPLIT

    @property
    def input_file(self) -> str:
        return "amx/input_gathered.mako" if self.gathers else "amx/input_patch.mako"

    @property
    def piece_file(self) -> str:
        return "amx/piece_planar.mako" if self.planar_output else "amx/piece_pixels.mako"

    @property
    def instructions(self) -> list[Load | Product]:
        return step_instructions(self.vectors, self.splits, self.step_taps // self.matrix_taps)

    @property
    def matrix_shapes(self) -> list[tuple[int, int]]:
        """The rows of each of the eight matrices, and the bytes in a row."""
        depth = min(SIDE, self.step_depth * self.matrix_taps)
        shapes = {"inputs": (SIDE, SCALAR_BYTES * depth), "weights": (depth, SCALAR_BYTES * SIDE)}
        operands = {load.register: shapes[load.operand] for load in self.instructions if isinstance(load, Load)}
        return [operands.get(register, (SIDE, SCALAR_BYTES * SIDE)) for register in range(8)]

    @property
    def has_surplus(self) -> bool:
        """Whether a pixel's scalars have room for more channels than there are, and that room must be cleared.

        It holds the next pixel's values. Their weights are zeros, but a NaN times zero is NaN.
        """
        return not self.problem.quantized and self.depth * self.arithmetic.lane_channels > self.shape.in_channels

    @property
    def y_tap_at(self) -> list[int]:
        z, y = self.patch.z.index, self.patch.y.index
        return [(z[tap.dz] * self.image_pixels + y[tap.dy] * self.row_pixels) * self.pitch for tap in self.all_y_taps]

    @property
    def x_tap_at(self) -> list[int]:
        if self.gathers:
            places = (divmod(tap, self.matrix_taps) for tap in range(self.x_first[-1]))
            return [matrix * max(SIDE, self.depth) + tap * self.depth for matrix, tap in places]
        return super().x_tap_at

    @property
    def gathered_from(self) -> list[int]:
        """For each horizontal tap, where a position finds its input in the patch; -1 for an absent one."""
        return [-1 if tap == ABSENT_TAP else self.patch.x.index[tap] * self.patch.pitch for tap in self.all_x_taps]

    @property
    def x_kernel(self) -> list[int]:
        columns = [{tap.offset: tap.kernel_index for tap in phase} for phase in self.shape.x.phases]
        return [phase.get(offset, -1) for phase, taps in zip(columns, self.x_taps, strict=True) for offset in taps]

    @property
    def block_steps(self) -> float:
        """On average over the panels."""
        panel_taps = self.taps / len(self.y_taps) / self.slice_panels
        return panel_taps / self.step_taps * self.depth / self.step_depth

    @property
    def piece_steps(self) -> int:
        """The steps for each piece, so that a block gets through those of the previous one. Prefetches need a few."""
        return max(1, min(4, int(self.needed_share * self.block_steps * self.piece / self.mr)))

    @property
    def max_pieces(self) -> int:
        """A row is cut into pieces, and the end of a run may cut one more."""
        uncut: int = self.tile.images * self.tile.rows * ceil_div(self.tile.columns, self.piece)
        return uncut + self.blocks * self.runs

    @property
    def panel_uses(self) -> int:
        """The turns that `lookahead` gets during each panel."""
        return self.blocks * max(1, int(self.needed_share * self.block_steps / self.piece_steps))

    @property
    def step_lines(self) -> int:
        """The cache lines of weights that a step reads."""
        return SCALAR_BYTES * self.step_depth * self.step_taps * self.nr // CACHE_LINE

    @property
    def prefetch_lines(self) -> int:
        """Of the next panel, in each step. In a network even a small layer's weights have left the core's cache."""
        has_next = self.task_slices * self.slice_panels > 1
        lines = ceil_div(self.step_lines, ceil_div(self.blocks, 2) if self.open else self.blocks)
        most = SIDE * self.step_taps // self.matrix_taps
        return min(most, lines) if self.prefetch and self.holds_weights and has_next else 0

    @property
    def fits_l1(self) -> bool:
        """Whether a task's copies of its inputs stay in the first-level cache."""
        return SCALAR_BYTES * sum(self.scratch.values()) < L1_BYTES * 3 // 4

    def step_cycles(self) -> float:
        """The products, and the loads from whichever cache holds each operand."""
        panel_bytes = self.block_steps * self.step_lines * CACHE_LINE
        row_taps = max(1, sum(map(len, self.shape.x.phases)) / len(self.shape.x.phases) / self.shape.x.step)
        block_bytes = panel_bytes * self.mr / self.nr / (1 if self.gathers else row_taps)
        # The share of each operand's loads that misses the first-level cache.
        misses = {"inputs": 1.0 if self.gathers else 1 / row_taps, "weights": 1.0}
        if self.holds_weights and not self.bypass and panel_bytes + block_bytes < L1_BYTES * 3 // 4:
            misses["weights"] = 1 / self.blocks
        elif not self.holds_weights and block_bytes + (0 if self.bypass else panel_bytes) < L1_BYTES * 3 // 4:
            misses["inputs"] /= self.task_slices * self.slice_panels
        if self.fits_l1:
            misses["inputs"] = 0
        loads = [misses[load.operand] for load in self.instructions if isinstance(load, Load)]
        # Unless the sums are 2 × 2, one operand has a single register, whose next load must wait for its products.
        product = PRODUCT_CYCLES + (0 if self.vectors == 2 else 2)
        return product * (len(self.instructions) - len(loads)) + LOAD_CYCLES * len(loads) + MISS_CYCLES * sum(loads)

    def task_cost(self) -> TaskCost:
        panels = self.task_slices * self.slice_panels
        finishing = self.prologue_cycles + 4 * self.splits + self.has_surplus
        copying = self.patch.vectors * ((8 if self.planar_input else 5) + finishing)
        gathered = self.patch.z.length * self.image_pixels * len(self.all_x_taps) * ceil_div(self.depth, SIDE)
        products = panels * self.blocks * (self.needed_share * self.block_steps * self.step_cycles() + STORING_CYCLES)
        vectors = self.tile.size * panels * self.vectors
        weights, scratch = int(SCALAR_BYTES * self.task_taps * self.depth * self.nr), sum(self.scratch.values())
        first_uses = weights / CACHE_LINE * (1.6 if self.early == "nothing" else 0.8)
        # A thread's consecutive tasks have the same weights. Only if those overflow its cache are they fetched again.
        overflows = weights + SCALAR_BYTES * scratch > L2_BYTES * 3 // 4
        return TaskCost(
            inputs=copying + 2 * self.gathers * gathered + 4 * self.max_pieces + CONFIGURE_CYCLES,
            products=products + first_uses,
            outputs=self.output_cycles(vectors, self.planar_output) + vectors * (5 if self.problem.quantized else 2),
            weight_bytes=overflows * weights * (1 if self.holds_weights else self.blocks),
            reused_bytes=SCALAR_BYTES * scratch,
        )

    def rounds(self, tasks: int) -> float:
        """At any moment, AMX may be four times as fast on one core as on another. Many small tasks even that out."""
        busy = min(tasks, self.target.cores)
        return tasks / busy + 1.5 * (1 - 1 / busy)


class Amx(CConvolution):
    name = "amx"
    most_values = len(TILES)

    def suits(self, target: Target) -> bool:
        return target.features >= AMX

    def applies(self, problem: Convolution, target: Target) -> bool:
        if problem.quantized and not problem.weight_symmetric:
            return False
        # A split step is 32 channels deep. Small groups would leave most of any step empty.
        least = SIDE if _arithmetic(problem) is SPLIT else 4 if problem.groups > 1 else 1
        is_deep = problem.input[1] // problem.groups >= least
        return is_deep and self.legal(problem, target, self.first_values(problem, target))

    def may_be_default(self, problem: Convolution) -> bool:
        return problem.dtype in DEFAULT_DTYPES

    def schedule(self, problem: Convolution, target: Target, params: Params) -> AmxSchedule:
        return AmxSchedule(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        shape, gemm = Gemm().geometry(problem), Gemm().space(problem, target)
        shared = ("prefetch", "thickness", "split", "fold")
        columns = shape.out_channels * len(shape.x.phases)
        has_panels = shape.phases > 1 or shape.out_channels > SIDE
        is_shallow = 2 * _arithmetic(problem).scalars(shape.in_channels) <= SIDE
        return {
            **{name: gemm[name] for name in shared if name in gemm},
            # Products this fast do not hide even the last-level cache, where the other cores left the input.
            **lookahead_space(problem, 128 << 10),
            "stream": gemm["stream"] if problem.layout == "NHWC" and shape.out_channels % SIDE == 0 else (False,),
            "vectors": (1,) if columns <= SIDE else (2, 1) if columns <= 3 * SIDE else (2, 1, 4),
            "tile": values_up_to(TILES, most_positions(shape)),
            "width": values_up_to(WIDTHS, shape.x.positions if shape.y.positions != 1 else 1),
            # A planar output is written when a slice is complete.
            "hold": ("weights", "inputs") if has_panels and problem.layout == "NHWC" else ("weights",),
            "bypass": switch(True),
            "piece": (8, 4, 16),
            "gather": switch((is_shallow or upper_bound(shape.x.positions) < SIDE) and len(shape.x.offsets) > 1),
            "interleave": switch(len(shape.x.offsets) > 1 and _arithmetic(problem) is not SPLIT),
            "early": ("nothing", "weights", "both"),
        }

    def _suits_taps(self, problem: Convolution, target: Target, params: Params) -> bool:
        return not params["interleave"] or self.schedule(problem, target, params).may_interleave

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        return self._suits_taps(problem, target, params) and super().legal(problem, target, params)

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        space, first = self.space(problem, target), self.first_values(problem, target)
        # Few weights stay in the first-level cache anyway.
        early = "both" if math.prod(problem.weights_shape) > L1_BYTES // 4 else "nothing"
        common = {"width": space["width"][:3][-1], "lookahead": space["lookahead"][-1], "early": early}
        middle = first | {"tile": space["tile"][:5][-1]}
        for point in all_points({name: space[name] for name in ("fold", "hold", "gather", "interleave")}):
            start = {**common, **point}
            options = [start | {"vectors": v, "bypass": bypass} for v in space["vectors"] for bypass in space["bypass"]]
            if suitable := [option for option in options if self._suits_taps(problem, target, middle | option)]:
                yield min(suitable, key=lambda option: self.cost(problem, target, middle | option))

    def guesses(self, problem: Convolution, target: Target) -> Iterator[Params]:
        """Only a measurement can say whether the hint pays, so each guess also comes with its opposite."""
        for guess in super().guesses(problem, target):
            # A block of few steps has little to overlap with.
            schedule = self.schedule(problem, target, guess)
            guess = {**guess, "piece": SIDE if schedule.block_steps < schedule.mr / 8 else 8}
            yield guess
            yield {**guess, "bypass": not guess["bypass"]}
