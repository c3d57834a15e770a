"""The sizes and strides of the image tensors that a kernel reads and writes."""

from typing import NamedTuple

from kernelwright.ops.sizes import Extent


class Strides(NamedTuple):
    """In elements: from one image, channel, row and column to the next."""

    n: Extent
    c: Extent
    h: Extent
    w: int


class Image(NamedTuple):
    """One image of a batch."""

    layout: str
    channels: int  # of all groups
    height: Extent
    width: Extent

    @property
    def size(self) -> Extent:
        return self.channels * self.height * self.width

    @property
    def strides(self) -> Strides:
        if self.layout == "NHWC":
            return Strides(self.size, 1, self.width * self.channels, self.channels)
        return Strides(self.size, self.height * self.width, self.width, 1)
