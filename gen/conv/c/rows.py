"""Direct convolution with vectors along the width: it loads a vector of inputs and broadcasts each weight.

Lanes are full however few the output channels, and NCHW needs no transposing, so this suits narrow outputs, small
groups and planar data. The patch is planar, and so are the sums: a plane for each horizontal phase and channel.
Where the output has those side by side, a row of each plane is interleaved with the others before it is written.

Parameters, besides those of base.py:

    vectors, channels  the register tile: vectors of positions, by output channels (NR)
    fold               the register tile holds all horizontal phases, which then share their loads of inputs
    multiply           the instruction; see arithmetic.py. Those by a lane load the weights of four channels at once
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from kernelwright.gen.algorithm import Space, values_up_to
from kernelwright.gen.conv.c.arithmetic import (
    SCALAR_BYTES,
    Arithmetic,
    arithmetics,
    chosen_arithmetic,
    multiply_space,
    promising,
)
from kernelwright.gen.conv.c.base import SPLITS, CConvolution, flat_geometry, switch, worthwhile_lanes
from kernelwright.gen.conv.c.division import expected
from kernelwright.gen.conv.c.schedule import Schedule, TaskCost, step_cycles
from kernelwright.gen.conv.c.tiling import Tile, padded_pitch, phase_offsets, upper_bound
from kernelwright.gen.kernel import Params, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

TILES = (32, 64, 128, 192, 256, 384, 512, 1024, 2048, 4096)
WIDTHS = (32, 64, 128, 4096)
MAX_FOLDED_TAPS = 32  # they are unrolled


class Weight(NamedTuple):
    """One weight that the microkernel broadcasts."""

    phase: int  # within the register tile
    channel: int
    at: int  # from the start of the phase's present row of taps

    @property
    def name(self) -> str:
        return f"{self.phase}_{self.channel}"

    @property
    def vector_name(self) -> str:
        """Multiplying by lanes, four channels share a vector."""
        return f"{self.phase}_{self.channel // 4}"


class Load(NamedTuple):
    """One column of the patch that the microkernel loads, and the weights that multiply it."""

    column: int
    weights: list[Weight]


class RowsSchedule(Schedule):
    template = "conv/c/rows.mako"
    smallest = False
    arranges_weights = False  # here they are the scalars, and the inputs are the vectors

    def __init__(self, problem: Convolution, target: Target, params: Params) -> None:
        shape = flat_geometry(problem)
        super().__init__(problem, target, params, shape, across_channels=shape.in_channels > 1)
        self.fold: bool = params["fold"]
        self.vectors: int = params["vectors"]
        x_taps = phase_offsets(shape.x)
        self.lay_out_panels(params["channels"], self.input_depth, shape.row_phases, x_taps, params["split"])
        if not self.arithmetic.broadcasts:
            self.packed["packed"] += self.lanes  # the last vector of weights may reach past them
        self.held_phases = len(x_taps) if self.fold else 1  # in the register tile

        # How many planes of sums alternate in one row of the output.
        self.interleaved = len(x_taps) * (1 if self.planar_output else shape.out_channels)
        # Planes are ordered as the output is: [channel][phase] in NCHW, and [phase][channel] in NHWC.
        self.phase_stride, self.channel_stride = (1, len(x_taps)) if self.planar_output else (shape.out_channels, 1)

        self.unit, self.least_units = Tile(1, 1, self.lanes), 2 * self.vectors
        self.shares_slices = self.planar_output and shape.out_channels >= 32
        self.choose_tile(params["tile"] // self.lanes, params["width"] // self.lanes, spans_images=False)

    def cut_into(self, units: Tile) -> None:
        super().cut_into(units)
        self.max_vectors = round_up(units.size, self.vectors)  # of a tile, in whole register tiles
        self.patch = self.patch_for_tile(self.input_depth, planar=True)
        self.plane_pitch = padded_pitch(self.max_vectors * self.lanes)
        # NHWC is written in whole pixels, so the sums of all channels are kept.
        planes = self.nr * (1 if self.planar_output else self.channel_blocks) * self.slice_panels
        self.scratch = {"patch": self.patch.size, "sums": planes * self.plane_pitch + self.lanes}
        if self.interleaved > 1:
            self.scratch["line"] = self.tile.columns * self.interleaved + 2 * self.lanes

    @property
    def writes_whole_lines(self) -> bool:
        return bool(self.tile.columns * self.interleaved >= 256)

    @property
    def steps_file(self) -> str:
        return f"rows/{self.arithmetic.steps}.mako"

    @property
    def sums(self) -> list[tuple[int, int, int]]:
        """The (phase, channel, vector) of each vector of sums in the register tile."""
        return list(itertools.product(range(self.held_phases), range(self.nr), range(self.vectors)))

    @property
    def y_tap_at(self) -> list[int]:
        return self.patch.row_taps_at(self.all_y_taps)

    @property
    def x_tap_at(self) -> list[int]:
        return self.patch.columns_at(self.all_x_taps)

    @property
    def phases_with_taps(self) -> list[int]:
        return [phase for phase, offsets in enumerate(self.x_taps) if offsets]

    @property
    def single_load(self) -> Load:
        """Without `fold`, the microkernel loops over the taps, and each has one load."""
        return Load(0, [Weight(0, channel, channel) for channel in range(self.nr)])

    @property
    def folded_loads(self) -> list[Load]:
        """With `fold`, a row of taps is unrolled, and each offset is loaded once for all phases that read it."""
        loads = []
        for offset in self.shape.x.offsets:
            taps = [(phase, offsets.index(offset)) for phase, offsets in enumerate(self.x_taps) if offset in offsets]
            weights = [Weight(phase, c, tap * self.depth * self.nr + c) for phase, tap in taps for c in range(self.nr)]
            loads.append(Load(self.patch.x.index[offset], weights))
        return loads

    def row_cycles(self) -> float:
        """The cycles of a register tile for one row of taps and one scalar of depth, over all horizontal phases."""
        x, sums = self.shape.x, self.nr * self.vectors
        # Loads at an offset are unaligned, and some cross a cache line.
        load = 1 if x.offsets == (0,) else 1 + self.lanes / 16
        if self.arithmetic.arranges_weights:  # here it is each vector of inputs that is shuffled
            load += 4
        if self.fold and not self.arithmetic.broadcasts:
            input_loads = len(x.offsets) / x.taps * self.vectors * load  # for each tap
            phases = self.held_phases  # their sums do not wait for each other
            held = step_cycles(self.arithmetic, self.target, phases * self.nr, phases * input_loads, phases * sums)
            cycles = x.taps / phases * held
        elif self.fold:
            loads = len(x.offsets) * self.vectors * load + x.taps * self.nr
            products = x.taps * sums * self.arithmetic.cycles(self.target) + 0.5
            cycles = max(products, 0.55 * loads, 4 * x.taps / len(x.phases))
        else:
            cycles = x.taps * step_cycles(self.arithmetic, self.target, self.nr, self.vectors * load, sums)
        if SCALAR_BYTES * self.patch.size > self.target.rates.l1_bytes:
            cycles = max(1.05 * cycles, (1 if self.fold else x.taps) * (self.vectors * self.lanes + 12) / 5)
        return cycles

    def task_cost(self) -> TaskCost:
        phases, y_taps = self.slice_panels, self.task_taps / self.shape.x.taps
        calls = self.task_slices * phases // self.held_phases
        planes = self.task_slices * self.nr * phases
        overhead = calls * (20 + 2 * self.vectors) + planes * self.vectors + 4 * y_taps
        vectors = self.tile_units.size * planes
        if self.interleaved > 2:
            vectors = int(vectors * (2 + round_up(self.interleaved, self.lanes) / self.interleaved) / 2.5)
        interleaving = vectors * min(2, 2 * (self.interleaved - 1))
        transposing = 4.5 if self.problem.quantized else 9
        copying = self.patch.vectors * ((2.5 if self.planar_input else transposing) + self.prologue_cycles)
        if self.problem.quantized:  # transposes are as slow as with floats, and hide behind fewer products
            copying, interleaving = copying * (1 if self.planar_input else 1.5), interleaving * 2.5
        return TaskCost(
            inputs=copying + self.patch.z.length * self.patch.y.length * (30 + 6 * self.depth),
            products=self.max_vectors // self.vectors * (y_taps * self.depth * self.row_cycles() + overhead),
            outputs=self.output_cycles(vectors, False)
            + interleaving
            + 25 * self.tile.rows * self.task_slices * self.nr,
            weight_bytes=int(SCALAR_BYTES * self.task_taps * self.depth * self.nr),
            reused_bytes=SCALAR_BYTES * self.patch.size,
        )


class Rows(CConvolution):
    name = "rows"

    def applies(self, problem: Convolution, target: Target) -> bool:
        # In NHWC a task writes whole pixels, so it must hold the sums of all channels.
        few_sums = problem.layout == "NCHW" or (problem.groups == 1 and problem.out_channels <= 64)
        return few_sums and expected(flat_geometry(problem).x.positions) >= 4 and self.can_start(problem, target)

    def schedule(self, problem: Convolution, target: Target, params: Params) -> RowsSchedule:
        return RowsSchedule(problem, target, params)

    def space(self, problem: Convolution, target: Target) -> Space:
        shape = flat_geometry(problem)
        return {
            **self.common_space(problem, target),
            **multiply_space(self._arithmetics(problem, target)),
            "channels": [n for n in (1, 2, 3, 4, 5, 6, 8, 10, 12) if n <= shape.out_channels],
            "vectors": (1, 2, 3, 4, 6, 8),
            "fold": switch(1 < shape.x.taps <= MAX_FOLDED_TAPS),
            "tile": values_up_to(TILES, upper_bound(shape.y.positions) * round_up(upper_bound(shape.x.positions), 16)),
            "width": values_up_to(WIDTHS, shape.x.positions if shape.y.positions != 1 else 1),
            "split": values_up_to(SPLITS, shape.out_channels // 16 if problem.layout == "NCHW" else 1),
        }

    def _arithmetics(self, problem: Convolution, target: Target) -> dict[str, Arithmetic]:
        ways = arithmetics(problem, target, flat_geometry(problem).in_channels > 1)
        return {name: way for name, way in ways.items() if way.steps in ("broadcast", "lanes")}

    def _fits(self, problem: Convolution, target: Target, params: Params) -> bool:
        """Whether the register tile fits in the registers, and fills a good part of them."""
        shape, vectors = flat_geometry(problem), int(params["vectors"])
        columns = int(params["channels"]) * (len(shape.x.phases) if params["fold"] else 1)
        spare = chosen_arithmetic(problem, target, params, shape.in_channels > 1).spare_registers
        fewest_sums = 8 if shape.out_channels < 4 else target.registers // 2
        return fewest_sums <= columns * vectors <= target.registers - min(columns, vectors) - 1 - spare

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        return (
            self._fits(problem, target, params)
            and worthwhile_lanes(target, params["lanes"], expected(flat_geometry(problem).x.positions))
            and super().legal(problem, target, params)
        )

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        """With and without `fold`, the register tile that is cheapest in a task of middling size."""
        space = self.space(problem, target)
        middle = self.first_values(problem, target) | {"tile": space["tile"][:6][-1], "width": space["width"][-1]}
        for fold, way in itertools.product(space["fold"], promising(self._arithmetics(problem, target))):
            points = [
                middle | way | {"channels": channels, "vectors": vectors, "fold": fold}
                for channels in space["channels"]
                for vectors in space["vectors"]
            ]
            if points := [point for point in points if self._fits(problem, target, point)]:
                yield min(points, key=lambda point: self.cost(problem, target, point)) | {"tile": TILES[0]}
