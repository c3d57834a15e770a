"""Implicit GEMM: a convolution as a matrix product, without building the matrix of inputs (im2col).

    sums[position][output channel] = Σ over taps and input channels of  input[position + tap][input channel]
                                                                      · weight[tap][input channel][output channel]

A *position* is one stop of the sliding window, and a *tap* one element of the kernel. In a plain convolution each
position yields one output pixel. In a transposed one it yields a pixel for each *phase* (py, px), that is, each
remainder modulo the stride, and every phase is a product of its own, with its own taps (see ../geometry.py).

Once, the weights are packed in *panels*: all taps of one phase for NR output channels, in the order of use.
A *slice* is the panels of all horizontal phases for the same channels and py; it yields whole output rows.
In a plain convolution, a slice is just one panel.

In each call, a task takes a tile of positions and some slices. It copies the tile's inputs into the *patch*, a small
buffer that includes the padding. Then, panel by panel, the microkernel holds MR positions × NR channels of sums in
vector registers (the *register tile*), and adds each broadcast input times a row of the panel. The finished sums
pass through the *epilogue* (bias, then an activation or requantization) into the output.

Parameters (the first seven are common to the C convolutions; see base.py):

    tile       the most positions in a task's tile, which is a box of images × rows × columns
    width      the most columns in that box, unless the image has too few rows to fill it
    thickness  in a volume, the images in that box, or more if whole images fit
    split      the number of tasks that share a tile's slices. Each of them fills its own patch
    lanes      32-bit lanes in a vector
    stream     write the output with non-temporal stores
    prefetch   prefetch the next panel of *weights* while multiplying, if the weights are many
    multiply   the instruction that multiplies, where there are several; see arithmetic.py
    cells      MR
    vectors    NR / lanes
    in_place   read an NHWC input where it lies, with no patch. Needs f32 or VNNI's bytes, and no padding
    direct     write NHWC outputs straight from the registers. Needs no phase outside the output, and full panels.
               8-bit layers need not fill them: a last panel moves back to overlap the one before it
    join       on 8-bit data, treat the horizontal taps as one, with the channels of all. A scalar then holds several
               pixels if channels are few, and the patch is a plain copy of whole rows
    fold       let a panel span several horizontal phases, to fill the vectors when output channels are few.
               In NHWC the phases of a position lie side by side, so they can be treated as more channels.
               A slice then holds all output channels
    lookahead  prefetch the next task's *inputs* while multiplying

One more choice is not a parameter. Where many taps read only padding, as with a wide dilation on a small image,
the microkernel skips the taps that none of its positions needs.

An *open* size (a `Size`) is a batch, height or width that is known only at run time. See division.py.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from kernelwright.gen.algorithm import Space, values_up_to
from kernelwright.gen.conv.c.arithmetic import (
    SCALAR_BYTES,
    Arithmetic,
    arithmetics,
    chosen_arithmetic,
    holds_dot_inputs,
    promising,
    widest_lanes,
)
from kernelwright.gen.conv.c.base import SPLITS, CConvolution, flat_geometry, prefetch_space, switch, thickness_space
from kernelwright.gen.conv.c.division import expected, rated_shape
from kernelwright.gen.conv.c.register_tile import (
    RegisterTileSchedule,
    best_register_tile,
    register_tile_fits,
    register_tile_space,
)
from kernelwright.gen.conv.c.schedule import CACHE_LINE, TaskCost
from kernelwright.gen.conv.c.tiling import (
    JoinedPatch,
    Tile,
    all_positions,
    inside_share,
    phase_offsets,
    stays_inside,
    upper_bound,
)
from kernelwright.gen.conv.geometry import Axis, Geometry
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Conv, Convolution
from kernelwright.ops.problem import MAX_ELEMENTS
from kernelwright.ops.sizes import Extent, Size

TILES = (1, 12, 24, 36, 48, 72, 96, 144, 192, 288, 384, 576, 768, 1536)
WIDTHS = (16, 64, 2048)

# Taps are skipped if that leaves at most this share of the products, and a tap has enough input channels
# (counted in scalars) to repay its test.
SKIPPING_SHARE, SKIPPING_DEPTH = 0.8, 16
# Taps are joined up to this many scalars in a pixel. Larger pixels gain nothing, and would crowd a few cache sets.
JOINED_DEPTH = 32
MASK_BITS = 32  # a mask of the needed taps has a bit for each tap of an axis


class Lookahead(NamedTuple):
    """The cache lines of the next task's inputs, in one tensor."""

    channels: int
    row_lines: int  # in one input row
    rows: int  # in one image
    lines: int  # in all
    per_call: int  # to prefetch before each call of the microkernel


class GemmSchedule(RegisterTileSchedule):
    template = "conv/c/gemm.mako"
    across_channels = True  # whether a sum runs over the input channels, as it does in all but `depthwise`

    def __init__(self, problem: Convolution, target: Target, params: Params, shape: Geometry) -> None:
        super().__init__(problem, target, params, shape, self.across_channels)
        self.in_place: bool = params.get("in_place", False)
        self.direct: bool = params.get("direct", False)
        self.folded_panels = params.get("fold", False)
        self.looks_ahead: bool = params.get("lookahead", False)
        self.join: bool = params.get("join", False)

        x_taps = folded_offsets(shape.x, shape.out_channels, self.nr) if self.folded_panels else phase_offsets(shape.x)
        if self.join:
            x_taps, self.joined_taps = [shape.x.offsets[:1]], shape.x.taps
            self.input_depth = self.arithmetic.scalars(shape.x.taps * shape.in_channels)
        self.unaligned_inputs = problem.quantized and (self.join or self.in_place)
        if self.direct and _overlap(shape.out_channels, self.nr):
            # Outputs that are written twice must belong to one task.
            self.overlapping_panels, self.shares_slices = True, False
        # The rows of weights for each tap: one for each scalar (32-bit lane) of input channels.
        depth = self.input_depth if self.across_channels else 1
        self.lay_out_panels(self.nr, depth, shape.row_phases, x_taps, params.get("split", 1))
        self.choose_tile(params["tile"], params["width"])

    def cut_into(self, units: Tile) -> None:
        """Sets the tile, and sizes a thread's buffers for it. A unit is one position here."""
        super().cut_into(units)
        self.max_positions: int = round_up(self.tile.size, self.mr)  # of a tile, in whole register tiles
        self.smallest = self.tile.size == 1
        if self.join:
            row = self.arithmetic.scalars(self.shape.x.reach(self.tile.columns) * self.shape.in_channels)
            self.patch = JoinedPatch.of(self.shape, self.tile, row, self.lanes)
        else:
            self.patch = self.patch_for_tile(self.input_depth)
        if not self.in_place:
            self.scratch["patch"] = self.patch.size
        if self.planar_output:
            # The transpose reads whole blocks of `lanes` pixels, so it may read past the last one.
            self.scratch["sums"] = (self.max_positions * self.slice_panels + self.lanes) * self.nr

    # The strategies. Each is a file under templates/conv/c/, and off.mako stands for an option that is off.

    @property
    def input_file(self) -> str:
        if self.join:
            return "gemm/input_joined.mako"
        return "gemm/input_in_place.mako" if self.in_place else "gemm/input_patch.mako"

    @property
    def output_file(self) -> str:
        if self.planar_output:
            return "gemm/output_planar.mako"
        if self.direct:
            return "gemm/output_direct.mako"
        return "gemm/output_folded.mako" if self.folded_panels else "gemm/output_buffered.mako"

    @property
    def skipping_file(self) -> str:
        return "gemm/skipping.mako" if self.needed_share < 1 else "off.mako"

    @property
    def lookahead_file(self) -> str:
        return "gemm/lookahead.mako" if self.looks_ahead else "off.mako"

    # The numbers that the strategies need.

    @property
    def y_tap_factor(self) -> Extent:
        """What the kernel multiplies `y_tap_at` by. Usually 1.

        In place, a vertical tap's distance depends on the input's width. If that is open, a table of literals cannot
        include it, so it is this factor.
        """
        width: Extent = self.shape.x.inputs
        return width if self.in_place and isinstance(width, Size) and any(self._tap_rows) else 1

    @property
    def _tap_rows(self) -> list[int]:
        """For each vertical tap, the input rows from a position's own to the tap's."""
        return [tap.dz * self.shape.y.inputs + tap.dy for tap in self.all_y_taps]

    @property
    def _pixel_scalars(self) -> int:
        return self.arithmetic.scalars(self.problem.input[1])

    @property
    def y_tap_at(self) -> list[int]:
        """For each vertical tap, the distance in scalars from a position's own address to the tap's input."""
        if self.in_place:
            row = self.shape.x.inputs // self.y_tap_factor * self._pixel_scalars
            return [rows * row for rows in self._tap_rows]
        return self.patch.row_taps_at(self.all_y_taps)

    @property
    def x_tap_at(self) -> list[int]:
        """The same for each horizontal tap."""
        if self.in_place:
            return [offset * self._pixel_scalars for offset in self.all_x_taps]
        return self.patch.columns_at(self.all_x_taps)

    def direct_lanes(self, vector: int) -> int:
        """How many lanes of a panel's vector are outputs. Only a layer's sole panel has spare ones."""
        return min(self.lanes, self.shape.out_channels - vector * self.lanes)

    @cached_property
    def direct_groups(self) -> dict[tuple[int, int], Sequence[tuple[int, int]]]:
        """The sums that are written together, by the last of them."""
        groups = self.write_groups([(m, v) for m, v in self.sums if self.direct_lanes(v) == self.lanes])
        groups += [[(m, v)] for m, v in self.sums if 0 < self.direct_lanes(v) < self.lanes]
        return {group[-1]: group for group in groups}

    @property
    def panel_uses(self) -> int:
        """The calls of the microkernel for each panel."""
        return self.max_positions // self.mr

    @property
    def may_skip(self) -> bool:
        """Compensated 8-bit sums start from a value that cancels the padding's bytes, so a tap may be left out only if
        those are 0. The kernel tests that. With VNNI's unsigned inputs it holds after every ReLU."""
        return not self.arithmetic.compensates or self.target.has_vnni

    @property
    def needed_share(self) -> float:
        """The estimated share of the products that are computed. It is 1 unless taps are skipped."""
        shape = rated_shape(self.shape) if self.open else self.shape
        y, x = shape.y, shape.x
        too_many_taps = max(len(self.all_y_taps), sum(map(len, self.x_taps))) > MASK_BITS
        if not self.may_skip or self.join or self.depth < SKIPPING_DEPTH or too_many_taps:
            return 1.0
        rows = ceil_div(self.mr, self.tile.columns)
        share = inside_share(shape.z, ceil_div(rows, self.tile.rows)) * inside_share(y, rows) * inside_share(x, self.mr)
        return share if share <= SKIPPING_SHARE else 1.0

    @property
    def lookaheads(self) -> dict[str, Lookahead]:
        """For each of the tensors that the input is joined from."""
        return dict(zip(self.problem.source_names, map(self._lookahead, self.problem.source_channels), strict=True))

    def _lookahead(self, channels: int) -> Lookahead:
        row_bytes = self.shape.x.reach(self.tile.columns) * channels * self.element_bytes
        row_lines = ceil_div(row_bytes, CACHE_LINE) + 1  # a row need not start on a line
        rows = self.shape.y.reach(self.tile.rows)
        lines = (self.shape.z.reach(self.tile.images) if self.shape.is_volume else 1) * rows * row_lines
        calls = self.task_slices * self.slice_panels * self.panel_uses
        return Lookahead(channels, row_lines, rows, lines, min(16, ceil_div(lines, calls)))

    @property
    def panel_phases(self) -> int:
        """The most horizontal phases that a folded panel spans."""
        return min(len(self.shape.x.phases), ceil_div(self.nr - 1, self.shape.out_channels) + 1)

    @property
    def folded_x_kernel(self) -> list[int]:
        """The kernel's column for each folded panel, each of its taps and each of its phases; -1 if there is none."""
        columns = [{tap.offset: tap.kernel_index for tap in phase} for phase in self.shape.x.phases]
        columns += [{}] * self.panel_phases
        table = []
        for panel, offsets in enumerate(self.x_taps):
            first = panel * self.nr // self.shape.out_channels
            phases = columns[first : first + self.panel_phases]
            table += [phase.get(offset, -1) for offset in offsets for phase in phases]
        return table

    def _volume_stalls(self, panel_taps: float) -> float:
        """The cycles that a tap loses because a volume's many taps overflow the caches."""
        if not self.shape.is_volume:
            return 0
        # With few channels, each position's input takes a cache line of its own for just a few products.
        sparse_patch = self.mr if self.input_depth < self.lanes else 0
        large_panel = SCALAR_BYTES * panel_taps * self.depth * self.nr > self.target.rates.l2_bytes // 2
        return sparse_patch + large_panel * self.depth * self.nr / 4

    def task_cost(self) -> TaskCost:
        """In rough cycles, only to rank variants. A step multiplies a register tile by one row of a panel."""
        taps, panels = self.task_taps, self.task_slices * self.slice_panels
        step = self.with_panel_fetch(self.step_cycles(), taps / panels)
        per_vector = (4 if self.planar_input else 2.5) + self.prologue_cycles
        copying = self.patch.vectors * per_vector * (0.5 if self.in_place else 1)
        tap = self.depth * step + 4 + self._volume_stalls(taps / panels)
        call = 25 if self.narrowing and self.direct else 20 + 4 * self.mr
        multiplying = self.needed_share * taps * tap + panels * call
        outputs = self.output_cycles(self.tile.size * panels * self.vectors, self.planar_output)
        if self.narrowing and not self.direct and not self.planar_output:
            outputs *= 2.5  # vectors are tested and narrowed one by one
        return TaskCost(
            inputs=copying + 4 * self.tile.size,
            products=self.panel_uses * multiplying,
            outputs=outputs,
            weight_bytes=int(SCALAR_BYTES * taps * self.depth * self.nr),
            reused_bytes=SCALAR_BYTES * self.patch.size,
        )


def _overlap(channels: int, nr: int) -> bool:
    """Whether direct stores need the last panel to overlap the one before it."""
    return channels > nr and channels % nr > 0


@lru_cache(maxsize=256)
def folded_offsets(x: Axis, channels: int, nr: int) -> list[tuple[int, ...]]:
    """The horizontal taps of each panel, when the pairs (phase, channel) are cut into panels of `nr`.

    A panel has a tap at every offset that any of its phases reads. Its other phases get zero weights there.
    """
    starts = range(0, len(x.phases) * channels, nr)
    spans = (x.phases[start // channels : (start + nr - 1) // channels + 1] for start in starts)
    return [tuple(sorted({tap.offset for phase in span for tap in phase})) for span in spans]


def lookahead_space(problem: Convolution, least_bytes: int) -> Space:
    """The parameter `lookahead`, which is offered for inputs of more than this size."""
    large = sum(expected(x.nbytes) for x in problem.inputs[: len(problem.source_names)]) > least_bytes
    return {"lookahead": switch(problem.layout == "NHWC" and problem.groups == 1 and large)}


class Gemm(CConvolution):
    name = "gemm"

    def geometry(self, problem: Convolution, fold: bool = False) -> Geometry:
        # Folded phases share their loads, so `share_x` shifts the positions until all phases read the same inputs.
        return flat_geometry(problem, share_x=fold)

    def schedule(self, problem: Convolution, target: Target, params: Params) -> GemmSchedule:
        return GemmSchedule(problem, target, params, self.geometry(problem, params["fold"]))

    def space(self, problem: Convolution, target: Target) -> Space:
        shape, nhwc = self.geometry(problem), problem.layout == "NHWC"
        can_fold = (
            (nhwc or problem.out_channels == 1)
            and shape.groups == 1
            and len(shape.x.phases) > 1
            and shape.out_channels % 64 > 0  # a multiple of 64 fills its panels as it is
        )
        unpadded = isinstance(problem, Conv) and not problem.is_padded
        reads_padding = not (unpadded or all(map(stays_inside, shape.axes)))
        # In place, the distance to a tap in another image depends on the height, which must then be a literal.
        literal_taps = shape.z.offsets == (0,) or not isinstance(shape.y.inputs, Size)
        stored_pixels = nhwc and not problem.assembles_input  # which the kernel can read without the usual patch
        all_phases_inside = all(axis.outputs % len(axis.phases) == 0 for axis in shape.axes)
        adjacent_taps = isinstance(problem, Conv) and problem.dilation[-1] == 1 and not shape.is_volume
        holds_scalars = problem.dtype == "f32" or holds_dot_inputs(problem, target)
        # Folding may add a position to each row.
        images, rows, columns = map(upper_bound, all_positions(shape))
        positions = images * rows * (columns + can_fold)
        return {
            **self.common_space(problem, target),
            **prefetch_space(problem),
            **register_tile_space(target, arithmetics(problem, target)),
            "tile": values_up_to(TILES, positions),
            "width": values_up_to(WIDTHS, shape.x.positions if shape.y.positions != 1 else 1),
            **thickness_space(shape),
            "split": values_up_to(SPLITS, ceil_div(shape.out_channels, 16) * len(shape.row_phases)),
            "fold": switch(can_fold),
            "in_place": switch(stored_pixels and holds_scalars and literal_taps and not reads_padding),
            "direct": switch(nhwc and all_phases_inside and (problem.quantized or shape.out_channels % 8 == 0)),
            **({"join": switch(stored_pixels and shape.groups == 1 and adjacent_taps)} if problem.quantized else {}),
            **lookahead_space(problem, 512 << 10 if problem.quantized else 2 << 20),
        }

    def _columns(self, problem: Convolution, fold: bool) -> int:
        """The columns of one matrix product (not of the image): its output channels, times any folded phases."""
        shape = self.geometry(problem)
        return shape.out_channels * (len(shape.x.phases) if fold else 1)

    def _cached_columns(self, problem: Convolution, target: Target, arithmetic: Arithmetic) -> int:
        """The widest panel that fills at most half a core's cache. Only a volume has so many taps that it matters."""
        shape, lanes = self.geometry(problem), widest_lanes(target)
        if not shape.is_volume:
            return MAX_ELEMENTS
        taps = math.prod(max(map(len, axis.phases)) for axis in shape.axes)
        vector_bytes = taps * arithmetic.scalars(shape.in_channels) * SCALAR_BYTES * lanes
        return lanes * max(2, target.rates.l2_bytes // 2 // vector_bytes)

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        fold, arithmetic = params["fold"], chosen_arithmetic(problem, target, params)
        columns = self._columns(problem, fold)
        if not register_tile_fits(target, arithmetic, params, columns):
            return False
        # Folding shifts the positions, which may then read padding.
        if params["in_place"] and fold and not stays_inside(self.geometry(problem, fold).x):
            return False
        if params["in_place"] and params.get("join"):
            return False
        nr = params["vectors"] * arithmetic.sum_vectors * params["lanes"]
        full_panels = columns % nr == 0 or (problem.quantized and params["split"] == 1)
        if params["direct"] and (fold or not full_panels):
            return False
        return super().legal(problem, target, params)

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        for fold, way in itertools.product(space["fold"], promising(arithmetics(problem, target))):
            arithmetic = chosen_arithmetic(problem, target, way)
            columns = min(self._columns(problem, bool(fold)), self._cached_columns(problem, target, arithmetic))
            register_tile = best_register_tile(target, arithmetic, columns)
            # Pixels a multiple of 1 KiB apart compete for the same cache sets. The patch pads them to avoid that.
            in_place = space["in_place"][-1] and not fold and problem.input[1] % 256 > 0
            start = {**way, **register_tile, "fold": fold, "in_place": in_place, "width": space["width"][-1]}
            if problem.quantized:
                small_pixels = arithmetic.scalars(problem.input[1]) <= JOINED_DEPTH
                start["join"] = space["join"][-1] and small_pixels and not in_place
                start["direct"] = space["direct"][-1] and not fold
                if start["direct"] and _overlap(columns, register_tile["vectors"] * widest_lanes(target)):
                    yield start | {"direct": False}  # overlapping panels cannot be split among tasks
            yield start

    def guesses(self, problem: Convolution, target: Target) -> Iterator[Params]:
        # The estimate ignores `lookahead`, and `direct` on floats. They usually pay, so the guess that has them comes
        # first. But a non-temporal store tests its alignment, and with such branches in the microkernel GCC spills.
        space = self.space(problem, target)
        for guess in super().guesses(problem, target):
            yield {**guess, "direct": space["direct"][-1] and not guess["stream"], "lookahead": space["lookahead"][-1]}
            yield guess
