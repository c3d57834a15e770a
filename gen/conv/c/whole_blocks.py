"""When Winograd's algorithm is exact on 8-bit data.

Inputs and weights, less their zero points, are transformed in whole numbers, and must then still fit in 16 bits.
Their products are summed, and transformed back, modulo 2³². That gives each sum times the gain of both axes. The odd
part of the gain has an inverse modulo 2³², and a shift removes the rest. So the result is exact, whatever wrapped on
the way, if the sum fits in the bits that the shift leaves.

The points 0, 1, −1, 2, −1/2 and ∞ suit this well: F(4, 3) has the gain 30, so 4 × 4 blocks lose only two bits.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.conv.geometry import Geometry
from kernelwright.gen.conv.transforms import Matrix, Transform, whole_transform

BYTE_RANGE = 255  # the most that two bytes differ by


class WholeBlocks(NamedTuple):
    y: Transform
    x: Transform

    @property
    def gain(self) -> int:
        return self.y.gain * self.x.gain

    @property
    def shift(self) -> int:
        """The factors of 2 in the gain."""
        return (self.gain & -self.gain).bit_length() - 1

    @property
    def inverse(self) -> int:
        """Of the gain's odd part, modulo 2³²."""
        return pow(self.gain >> self.shift, -1, 1 << 32)


@lru_cache(maxsize=1024)
def whole_blocks(shape: Geometry, along_y: Transform, along_x: Transform, symmetric: bool) -> WholeBlocks | None:
    """These transforms in whole numbers, or None if some data would overflow them."""
    taps = math.prod(max(map(len, axis.phases)) for axis in shape.axes)
    largest_sum = taps * shape.in_channels * BYTE_RANGE * (128 if symmetric else BYTE_RANGE)
    for small_y, small_x in ((False, False), (True, False), (True, True)):  # the cheapest output transforms first
        y, x = whole_transform(along_y, small_y), whole_transform(along_x, small_x)
        inputs = _largest_point(y.input_matrix, x.input_matrix, centred=False)
        weights = _largest_point(y.weight_matrix, x.weight_matrix, centred=symmetric)
        if max(inputs, weights) < 1 << 15 and largest_sum << WholeBlocks(y, x).shift < 1 << 31:
            return WholeBlocks(y, x)
    return None


def _largest_point(y: Matrix, x: Matrix, centred: bool) -> float:
    """The largest magnitude that bytes less their zero point can be transformed to. If `centred`, they lie in ±128."""
    largest = 0.0
    for y_row, x_row in itertools.product(y, x):
        factors = [a * b for a in y_row for b in x_row]
        total = sum(map(abs, factors))
        # At worst the zero point is at one end of the range, and the bytes that count have factors of one sign.
        largest = max(largest, 128 * total if centred else BYTE_RANGE * (total + abs(sum(factors))) / 2)
    return largest
