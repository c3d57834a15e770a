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

import numpy as np

from kernelwright.gen.conv.geometry import Geometry
from kernelwright.gen.conv.transforms import Matrix, Transform, weighted_sum, whole_transform

BYTE_RANGE = 255  # the most that two bytes differ by
# The polynomials whose roots are the points other than 0, from the constant up. Those that more rows share come first.
FACTORS = ((-1, 0, 1), (-2, 1), (1, 2), (-1, 2), (2, 1), (-1, 1), (1, 1))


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


def factored(input_matrix: Matrix) -> tuple[dict[str, str], list[str]]:
    """An input transform as partial sums of in[i] in C, by their names, and the name of each row's result.

    Integers have no fused multiply-add, so the plain sums take twice the instructions of floats. But a row holds the
    coefficients of a product of FACTORS. Applied one after the other, those give partial sums that the rows share.
    """
    names: dict[str, str] = {}  # by their code

    def applied(factors: list[tuple[int, ...]], first: int) -> str:
        if not factors:
            return f"in[{first}]"
        terms = [(applied(factors[:-1], first + i), n) for i, n in reversed(list(enumerate(factors[-1]))) if n]
        return names.setdefault(weighted_sum(terms, "{}", str), f"part{len(names)}")

    results = []
    for row in input_matrix:
        first = next(i for i, n in enumerate(row) if n)
        rest, factors = np.array(row[first:], float), list[tuple[int, ...]]()
        for factor in FACTORS:
            quotient, remainder = np.polynomial.polynomial.polydiv(rest, factor)
            if not remainder.any():
                rest, factors = np.asarray(quotient), [*factors, factor]
        assert not any(rest[1:]) and rest[0] == 1, row
        results.append(applied(factors, first))
    return {name: code for code, name in names.items()}, results
