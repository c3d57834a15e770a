"""Formulas, joins, padding and copies: each is one sweep over its output."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from kernelwright.gen.kernel import Params, round_up
from kernelwright.gen.layers.sweep import Segment, Stage, Sweeping
from kernelwright.gen.layers.vectors import contiguous_strides, coordinates, merge_axes, offset
from kernelwright.ops.arrays import ArrayProblem, Concat, Copy, Elementwise, Pad


class Read(NamedTuple):
    """Where a step's first lane reads, and how far apart its lanes do."""

    at: str
    stride: int


def _args(problem: ArrayProblem) -> tuple[str, ...]:
    return tuple(tensor.name for tensor in problem.inputs + problem.constants + problem.outputs)


def _read(shape: Sequence[int], strides: Sequence[int], start: int = 0) -> Read:
    return Read(offset([*coordinates(shape[:-1]), "column"], strides, start), strides[-1])


class ElementwiseSweep(Sweeping[Elementwise]):
    name = "sweep"
    template = "layers/elementwise.mako"

    def stages(self, problem: Elementwise, params: Params) -> Sequence[Stage]:
        operands = problem.inputs + problem.constants
        broadcast = [
            [stride * (size > 1) for size, stride in zip(tensor.shape, contiguous_strides(tensor.shape), strict=True)]
            for tensor in operands
        ]
        shape, strides = merge_axes(problem.output_shape, broadcast)
        reads = {tensor.name: _read(shape, steps) for tensor, steps in zip(operands, strides, strict=True)}
        rows, segments = math.prod(shape[:-1]), [Segment(shape[-1])]
        return [Stage("elementwise", _args(problem), rows, segments, len(problem.inputs), context={"reads": reads})]


class CopySweep(Sweeping[Copy]):
    name = "sweep"
    template = "layers/copy.mako"

    def stages(self, problem: Copy, params: Params) -> Sequence[Stage]:
        shape, (strides,) = merge_axes(problem.shape, [problem.strides])
        read, rows, segments = _read(shape, strides, problem.start), math.prod(shape[:-1]), [Segment(shape[-1])]
        return [Stage("copy", _args(problem), rows, segments, transposes=read.stride != 1, context={"read": read})]


class ConcatSweep(Sweeping[Concat]):
    name = "sweep"
    template = "layers/concat.mako"

    def stages(self, problem: Concat, params: Params) -> Sequence[Stage]:
        widths = [math.prod(tensor.shape[problem.axis :]) for tensor in problem.inputs]
        starts = itertools.accumulate(widths, initial=0)
        reads = [
            offset(["(int)row", "column"], [width, 1], -start) for width, start in zip(widths, starts, strict=False)
        ]
        rows, segments = math.prod(problem.input[: problem.axis]), list(map(Segment, widths))
        return [Stage("concat", _args(problem), rows, segments, context={"reads": reads})]


class PaddedAxis(NamedTuple):
    place: str  # in the output
    before: int
    size: int
    after: int
    stride: int

    def source(self, mode: str, place: str) -> str:
        """The coordinate that stands for `place`, which may lie outside the input."""
        if mode == "constant" or not (self.before or self.after):
            return place
        if mode == "edge" or self.size == 1:
            return f"MIN(MAX({place}, 0), {self.size - 1})"
        period = self.size if mode == "wrap" else 2 * (self.size - 1)
        phase = f"({place} + {round_up(self.before, period)}) % {period}"
        return f"({phase})" if mode == "wrap" else f"MIN({phase}, {period} - {phase})"


class PadSweep(Sweeping[Pad]):
    name = "sweep"
    template = "layers/pad.mako"

    def stages(self, problem: Pad, params: Params) -> Sequence[Stage]:
        sides: list[tuple[int, int, int]] = []
        for before, size, after in zip(problem.before, problem.input, problem.after, strict=True):
            plain = not (before or after)
            # Constant padding of whole pixels is constant padding of their elements.
            if plain and sides and (problem.mode == "constant" or sides[-1][::2] == (0, 0)):
                sides[-1] = sides[-1][0] * size, sides[-1][1] * size, sides[-1][2] * size
            else:
                sides.append((before, size, after))
        outer = [sum(side) for side in sides[:-1]]
        places, strides = [*coordinates(outer), "column"], contiguous_strides([size for _, size, _ in sides])
        axes = [PaddedAxis(place, *side, stride) for place, side, stride in zip(places, sides, strides, strict=True)]
        mirrored = problem.mode != "constant"
        segments = [Segment(sides[-1][0], mirrored), Segment(sides[-1][1]), Segment(sides[-1][2], mirrored)]
        return [Stage("pad", _args(problem), math.prod(outer), segments, context={"axes": axes})]
