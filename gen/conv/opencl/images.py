"""The sizes and strides of the image tensors that a kernel reads and writes."""

import math
from typing import NamedTuple

from kernelwright.gen.conv.geometry import Geometry
from kernelwright.ops.sizes import Extent
from kernelwright.ops.windows import dense_strides


class Strides(NamedTuple):
    """In elements: from one image or volume to the next, from one channel to the next, and along each side."""

    n: Extent
    c: Extent
    sides: tuple[Extent, ...]


class Image(NamedTuple):
    """One image or volume of a batch."""

    layout: str
    channels: int  # of all groups
    sides: tuple[Extent, ...]  # (height, width), or (depth, height, width)
    # For an input that is assembled: its strides then count pixels, since each of its tensors has its own channels.
    counts_pixels: bool = False

    @classmethod
    def input_of(cls, shape: Geometry, layout: str) -> "Image":
        return cls(layout, shape.groups * shape.in_channels, tuple(axis.inputs for axis in shape.axes))

    @classmethod
    def output_of(cls, shape: Geometry, layout: str) -> "Image":
        return cls(layout, shape.groups * shape.out_channels, tuple(axis.outputs for axis in shape.axes))

    @property
    def pixels(self) -> Extent:
        return math.prod(self.sides)

    @property
    def size(self) -> Extent:
        return self.channels * self.pixels

    @property
    def strides(self) -> Strides:
        if self.counts_pixels:
            return Strides(self.pixels, 1 if self.layout == "NHWC" else self.pixels, tuple(dense_strides(self.sides)))
        if self.layout == "NHWC":
            return Strides(self.size, 1, tuple(dense_strides((*self.sides, self.channels))[:-1]))
        return Strides(self.size, self.pixels, tuple(dense_strides(self.sides)))
