"""The sizes and strides of the image tensors that a kernel reads and writes."""

from typing import NamedTuple


class Strides(NamedTuple):
    """In elements: from one image, channel, row and column to the next."""

    n: int
    c: int
    h: int
    w: int


class Image(NamedTuple):
    """One image of a batch."""

    layout: str
    channels: int  # of all groups
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    @property
    def strides(self) -> Strides:
        if self.layout == "NHWC":
            return Strides(self.size, 1, self.width * self.channels, self.channels)
        return Strides(self.size, self.height * self.width, self.width, 1)
