"""The two ways for an implicit GEMM to get an input that is assembled; see kernelwright/ops/assembling.py.

It finds a channel's tensor *as it reads*, which costs little. But it reads each input once for each tap and each tile
of columns, and would repeat a prologue as often. So a launch may instead assemble the input *ahead*, into scratch.
"""

import math
from typing import NamedTuple

from kernelwright.gen.conv.opencl.estimates import scales
from kernelwright.gen.conv.opencl.images import Image
from kernelwright.gen.conv.opencl.launches import flat_launch
from kernelwright.gen.kernel import Buffer, Launch
from kernelwright.gen.target import Target
from kernelwright.ops.assembling import channel_multiple
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import DTYPES

ASSEMBLED = "assembled"  # the scratch


class Reading(NamedTuple):
    """How the launch `convolve` gets its input."""

    problem: Convolution
    image: Image  # the tensor that it reads, or the one that the problem's tensors would make
    ahead: bool = False
    plain: str = "x"  # the buffer that holds an input which needs no assembling

    @property
    def assembles(self) -> bool:
        """Whether `convolve` itself assembles the input."""
        return self.problem.assembles_input and not self.ahead

    @property
    def lanes(self) -> int:
        """The channels that a work item assembles ahead."""
        return channel_multiple(self.problem.dtype) if self.image.layout == "NHWC" else 1

    @property
    def buffers(self) -> tuple[str, ...]:
        """The buffers that `convolve` reads the input from."""
        return (ASSEMBLED,) if self.ahead else (self.plain, *self.problem.input_names[1:])

    @property
    def scratch(self) -> tuple[Buffer, ...]:
        return (Buffer(ASSEMBLED, self.problem.dtype, math.prod(self.problem.input), "scratch"),) if self.ahead else ()

    def launches(self, target: Target) -> tuple[Launch, ...]:
        """The launch that assembles the input ahead, if there is one."""
        if not self.ahead:
            return ()
        items = math.prod(self.problem.input) // self.lanes
        return (flat_launch("assemble_input", self.problem.input_names, ASSEMBLED, items, target),)

    def seconds(self, target: Target) -> float:
        """What that launch adds to an estimate."""
        if not self.ahead:
            return 0.0
        problem, rates = self.problem, target.rates
        traffic = 2 * math.prod(problem.at_typical_sizes.input) * DTYPES[problem.dtype].itemsize
        return float(sum(w * (rates.launch + s * traffic / rates.bandwidth) for s, w in scales(problem).items()))
