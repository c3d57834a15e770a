"""Convolution and transposed convolution in one form, which every algorithm works from.

A window slides over the input and stops at *positions*. On each axis, position q yields one output for each
*phase* r, and each phase has its own *taps* (elements of the kernel):

    output[q·len(phases) + r − shift] = Σ (r's taps) kernel[tap.kernel_index] · input[q·step + origin + tap.offset]

A convolution has one phase, so a position is an output pixel, and the step is the stride.
A transposed convolution of stride s has s phases and step 1: it is s small convolutions whose outputs interleave
(the sub-pixel or polyphase form), so none of the zeros that the textbook method inserts is multiplied.

An image has the axes y and x, and a volume also has z. The slices of a volume along z are called *images* too.

The batch and an axis's inputs, outputs and positions may be open sizes. Steps, shifts, phases and taps are always
fixed. `origin` is 0 unless the padding itself is open, as "same" with a stride makes it: then it is minus that padding.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from kernelwright.gen.kernel import ceil_div
from kernelwright.ops.convolution import Convolution, ConvTranspose
from kernelwright.ops.sizes import Size

# An axis with a single input gets a phase for each tap, if its kernel's extent is at most this.
MAX_LONE_PHASES = 64


class Tap(NamedTuple):
    kernel_index: int  # along this axis of the kernel
    offset: int  # position q reads the input q·step + origin + offset


@dataclass(frozen=True, eq=False)  # hashed by identity, which keeps the caches that it keys quick
class Axis:
    """Depth, height or width, in the terms of the formula above."""

    inputs: Any  # an Extent, like `outputs` and `origin`
    outputs: Any
    step: int
    shift: int
    phases: tuple[tuple[Tap, ...], ...]  # taps by rising offset; a phase with none holds the bias alone
    origin: Any = 0

    @cached_property
    def positions(self) -> Any:
        """How many positions it takes to cover the outputs."""
        return ceil_div(self.outputs + self.shift, len(self.phases))

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """The offsets that any phase reads, in rising order."""
        return tuple(sorted({tap.offset for phase in self.phases for tap in phase}))

    @cached_property
    def taps(self) -> int:
        """The number of taps, over all phases."""
        return sum(map(len, self.phases))

    def reach(self, positions: Any) -> Any:
        """How many inputs, from offsets[0] on, this many positions read."""
        return (positions - 1) * self.step + self.offsets[-1] - self.offsets[0] + 1


# The depth of a plain image.
FLAT = Axis(1, 1, 1, 0, ((Tap(0, 0),),))


class RowTap(NamedTuple):
    """A tap of z and one of y together, which select a row of the kernel and a row of the input."""

    kernel_row: int  # counted through the kernel's depth and height
    dz: int
    dy: int


class Span(NamedTuple):
    """Neighbouring positions of one axis that an unrolled kernel computes together."""

    axis: Axis
    positions: int

    @property
    def outputs(self) -> int:
        return self.positions * len(self.axis.phases)

    @property
    def tiles(self) -> Any:
        return ceil_div(self.axis.positions, self.positions)

    @property
    def uses(self) -> dict[int, list[tuple[int, int]]]:
        """For each input offset: the outputs that it adds to, each with the kernel index of its weight."""
        uses = defaultdict(list)
        for output in range(self.outputs):
            position, phase = divmod(output, len(self.axis.phases))
            for tap in self.axis.phases[phase]:
                uses[position * self.axis.step + tap.offset].append((output, tap.kernel_index))
        return dict(sorted(uses.items()))


class WeightStrides(NamedTuple):
    """The strides of the constant `weights`, in elements. Kernel columns are adjacent, and rows are evenly spaced."""

    group: int
    input: int
    output: int
    row: int


@dataclass(frozen=True)
class Geometry:
    """A whole convolution: its channels and its axes."""

    batch: Any  # an Extent
    groups: int
    in_channels: int  # of one group
    out_channels: int  # of one group
    y: Axis
    x: Axis
    weights: WeightStrides
    source: str = "x"  # the buffer that holds the input
    z: Axis = FLAT

    @property
    def is_volume(self) -> bool:
        return self.z is not FLAT

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self.z, self.y, self.x) if self.is_volume else (self.y, self.x)

    @property
    def phases(self) -> int:
        return math.prod(len(axis.phases) for axis in self.axes)

    @cached_property
    def row_phases(self) -> list[list[RowTap]]:
        """The taps of each pair of phases (pz, py). A kernel that loops over these needs no loop for the depth."""
        return [
            [RowTap(z.kernel_index * self.y.taps + y.kernel_index, z.offset, y.offset) for z in z_taps for y in y_taps]
            for z_taps in self.z.phases
            for y_taps in self.y.phases
        ]


@lru_cache(maxsize=256)
def geometry(problem: Convolution, share_y: bool = False, share_x: bool = False) -> Geometry:
    """Splits the problem into positions, phases and taps.

    By default position 0 starts at output 0, which gives the fewest positions. With `share_y` or `share_x` it starts
    where the output would without padding. That may add one position, but all phases then read the same inputs,
    which a kernel needs in order to share their loads or their Winograd transform.

    If the window covers only the depth of a volume, each image is one long row and the volume is an image of those.
    """
    in_channels, out_channels = problem.input[1] // problem.groups, problem.out_channels // problem.groups
    area = math.prod(problem.kernel)
    transposed = isinstance(problem, ConvTranspose)
    per_input, per_output = (out_channels * area, area) if transposed else (area, in_channels * area)
    strides = WeightStrides(in_channels * out_channels * area, per_input, per_output, problem.kernel[-1])
    y, x = _axis(problem, -2, transposed, share_y), _axis(problem, -1, transposed, share_x)
    shape = Geometry(problem.input[0], problem.groups, in_channels, out_channels, y, x, strides)
    if problem.spatial_rank == 2:
        return shape
    if is_pointwise(y) and is_pointwise(x):
        return replace(shape, y=_axis(problem, -3, transposed, share_y), x=joined(y, x))
    return replace(shape, z=_axis(problem, -3, transposed, False))


def prologue_cycles(problem: Convolution) -> int:
    """For estimates: the cycles of the prologue on one vector. A step with one operand may be a whole function."""
    return sum(1 if step.operator.operands > 1 else 4 for step in problem.input_formula)


def is_pointwise(axis: Axis) -> bool:
    """Whether each output comes from the input in its own place, and from no other."""
    return axis.phases == FLAT.phases and (axis.step, axis.origin, axis.outputs) == (1, 0, axis.inputs)


def joined(outer: Axis, inner: Axis) -> Axis:
    """Two pointwise axes as one."""
    return replace(inner, inputs=outer.inputs * inner.inputs, outputs=outer.inputs * inner.inputs)


def _axis(problem: Convolution, axis: int, transposed: bool, share: bool) -> Axis:
    """`axis` counts from the last, which is -1."""
    stride, dilation, pad = problem.stride[axis], problem.dilation[axis], problem.pads[problem.spatial_rank + axis]
    inputs, outputs, kernel = problem.input[axis], problem.output[axis], range(problem.kernel[axis])
    if not transposed:
        origin, pad = (-pad, 0) if isinstance(pad, Size) else (0, pad)
        return Axis(inputs, outputs, stride, 0, (tuple(Tap(k, k * dilation - pad) for k in kernel),), origin)
    if inputs == 1 and stride < problem.extent[axis] <= MAX_LONE_PHASES:
        # The stride of a lone input is arbitrary. This one gives each tap a phase, and no tap reads padding.
        stride, share = problem.extent[axis], False
    shift = pad % stride if share else 0
    phases: list[list[Tap]] = [[] for _ in range(stride)]
    for k in reversed(kernel):
        # Input i reaches the output i·stride + k·dilation − pad.
        positions_ahead, phase = divmod(k * dilation - pad + shift, stride)
        phases[phase].append(Tap(k, -positions_ahead))
    return Axis(inputs, outputs, 1, shift, tuple(map(tuple, phases)))


@lru_cache(maxsize=64)
def upscaled_geometry(problem: Convolution) -> Geometry:
    """A transposed convolution of images as a plain one, with flipped weights, of the buffer `upscaled`.

    That holds sample i at extent − 1 − pad + i·stride on each axis, and zeros everywhere else.
    """

    def flipped(axis: int) -> Axis:
        size, outputs = problem.kernel[axis], problem.output[2 + axis]
        taps = tuple(Tap(size - 1 - k, k * problem.dilation[axis]) for k in range(size))
        return Axis(outputs + problem.extent[axis] - 1, outputs, 1, 0, (taps,))

    return replace(geometry(problem), y=flipped(0), x=flipped(1), source="upscaled")
