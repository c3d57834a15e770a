"""A convolution as matrix products, one for each group and each pass over the output's phases.

A row is a cell of the grid, a column is an output channel, and the depth runs over taps and input channels.
Folding an axis moves its phases into the columns. That widens a narrow product and lets the phases share
their loads, at the price of zero weights where a phase lacks a tap that another has.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from kernelwright.gen.conv.geometry import Axis, Geometry, geometry
from kernelwright.gen.kernel import ceil_div
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.problem import MAX_ELEMENTS

# Folding is not offered where it multiplies the work by more than this.
MAX_FOLDING_WASTE = 2.5
# A folded axis's weights' positions are a table in constant memory, of which a device need have only 64 KiB.
MAX_FOLDED_TAPS = 4096


class Pass(NamedTuple):
    phase: int  # the first of those that it computes
    first: int  # the input offset of its first tap
    taps: int
    start: int  # how many taps the passes before it have


@dataclass(frozen=True)
class Walk:
    """How the products cover one axis."""

    axis: Axis
    folded: int  # phases in the columns
    pitch: int  # between the input offsets of a pass's taps
    passes: tuple[Pass, ...]  # the longest first, so that short ones fill the device's last wave

    @classmethod
    def of(cls, axis: Axis, fold: bool) -> "Walk":
        offsets = [axis.offsets] if fold else [tuple(tap.offset for tap in phase) for phase in axis.phases]
        pitch = math.gcd(*(offset - run[0] for run in offsets for offset in run)) or 1
        passes, start = [], 0
        for phase, run in sorted(enumerate(offsets), key=lambda item: -len(item[1])):
            taps = (run[-1] - run[0]) // pitch + 1 if run else 0
            passes.append(Pass(phase, run[0] if run else 0, taps, start))
            start += taps
        return cls(axis, len(axis.phases) if fold else 1, pitch, tuple(passes))

    @cached_property
    def taps(self) -> int:
        """Over all passes."""
        return sum(one.taps for one in self.passes)

    @property
    def work(self) -> int:
        return self.axis.positions * self.taps * self.folded

    @property
    def positions(self) -> list[int]:
        """Along the kernel, for each tap of each pass and then each folded phase; -1 where there is no weight."""
        weights = [{tap.offset: tap.kernel_index for tap in phase} for phase in self.axis.phases]
        return [
            weights[one.phase + phase].get(one.first + tap * self.pitch, -1)
            for one in self.passes
            for tap in range(one.taps)
            for phase in range(self.folded)
        ]

    @property
    def first_positions(self) -> list[int]:
        """Unfolded, each phase's taps are evenly spaced along the kernel: these are where they start."""
        return [phase[0].kernel_index if phase else 0 for phase in self.axis.phases]

    @property
    def position_step(self) -> int:
        """And this is their spacing."""
        return next((phase[1].kernel_index - phase[0].kernel_index for phase in self.axis.phases if len(phase) > 1), 0)


class Strides(NamedTuple):
    """Of an image tensor, in elements."""

    image: int
    channel: int
    y: int
    x: int

    @classmethod
    def of(cls, layout: str, channels: int, height: int, width: int) -> "Strides":
        if layout == "NHWC":
            return cls(height * width * channels, 1, width * channels, channels)
        return cls(channels * height * width, height * width, width, 1)


class Gemm:
    """The products' sizes. Columns lie as the output does: channels are adjacent in NHWC, phases of x in NCHW."""

    def __init__(self, shape: Geometry, layout: str, fold_y: bool = False, fold_x: bool = False) -> None:
        self.shape, self.layout = shape, layout
        self.y, self.x = Walk.of(shape.y, fold_y), Walk.of(shape.x, fold_x)
        self.rows = shape.batch * shape.y.positions * shape.x.positions
        self.columns = self.y.folded * self.x.folded * shape.out_channels
        self.passes = len(self.y.passes) * len(self.x.passes)
        self.products = shape.groups * self.passes
        self.taps = self.y.taps * self.x.taps
        self.most_taps = self.y.passes[0].taps * self.x.passes[0].taps
        self.even = self.most_taps * self.passes == self.taps
        self.input = Strides.of(layout, shape.groups * shape.in_channels, shape.y.inputs, shape.x.inputs)
        self.output = Strides.of(layout, shape.groups * shape.out_channels, shape.y.outputs, shape.x.outputs)

    def store_lanes(self, most: int) -> int:
        """How many neighbouring columns, a power of two that divides `most`, make one aligned store."""
        if self.layout == "NHWC":
            return math.gcd(most, 16, self.shape.out_channels)
        return math.gcd(most, 16, self.x.folded, self.shape.x.shift, self.shape.x.outputs)

    def load_lanes(self, most: int) -> int:
        """The same for neighbouring input channels."""
        return math.gcd(most, 16, self.shape.in_channels) if self.layout == "NHWC" else 1


class Tiling(NamedTuple):
    """The share of one work group, and the blocks that the weights are packed in."""

    gemm: Gemm
    rows: int
    columns: int
    channels: int  # of one step along the depth, which covers one tap
    split: int = 1  # work groups that share the depth

    @property
    def row_tiles(self) -> int:
        return ceil_div(self.gemm.rows, self.rows)

    @property
    def column_tiles(self) -> int:
        return ceil_div(self.gemm.columns, self.columns)

    @property
    def chunks(self) -> int:
        """Steps for each tap."""
        return ceil_div(self.gemm.shape.in_channels, self.channels)

    @property
    def work_groups(self) -> int:
        return self.gemm.products * self.row_tiles * self.column_tiles * self.split

    @property
    def most_steps(self) -> int:
        return ceil_div(self.gemm.most_taps * self.chunks, self.split)

    @property
    def mean_steps(self) -> float:
        return self.gemm.taps * self.chunks / self.gemm.passes / self.split

    @property
    def packed_size(self) -> int:
        blocks = self.gemm.shape.groups * self.column_tiles * self.gemm.taps * self.chunks
        return blocks * self.channels * self.columns

    @property
    def padded_outputs(self) -> int:
        return self.gemm.products * self.row_tiles * self.rows * self.column_tiles * self.columns

    def is_sound(self, cores: int) -> bool:
        """Whether its buffers' offsets fit, and any split has idle cores to fill and steps to give them."""
        if self.split > 1:
            useful = self.most_steps >= 2 and self.work_groups <= max(5 * cores, 32)
            if not useful or self.split * self.padded_outputs > MAX_ELEMENTS:
                return False
        return self.packed_size <= MAX_ELEMENTS


@lru_cache(maxsize=256)
def foldings(problem: Convolution) -> dict[str, Gemm]:
    """The problem's forms, by the value of the parameter `fold`."""
    own, shared = geometry(problem), geometry(problem, True, True)
    share_y, share_x = (
        Walk.of(b, True).work < Walk.of(a, True).work for a, b in ((own.y, shared.y), (own.x, shared.x))
    )
    plain = Gemm(own, problem.layout)
    forms = {"none": plain}
    if len(own.x.phases) > 1:
        forms["x"] = Gemm(geometry(problem, False, share_x), problem.layout, False, True)
    if len(own.y.phases) > 1:
        forms["xy"] = Gemm(geometry(problem, share_y, share_x), problem.layout, True, True)
    return {
        fold: gemm
        for fold, gemm in forms.items()
        if gemm is plain
        or (
            gemm.y.work * gemm.x.work <= MAX_FOLDING_WASTE * plain.y.work * plain.x.work
            and max(walk.taps * walk.folded for walk in (gemm.y, gemm.x)) <= MAX_FOLDED_TAPS
        )
    }
