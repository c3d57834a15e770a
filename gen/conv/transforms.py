"""Winograd's minimal filtering F(m, r) on one axis: m outputs of an r-tap filter from m + r − 1 products.

    outputs = output_matrix · ((weight_matrix · taps) ⊙ (input_matrix · inputs))

The filter spans the offsets of all phases together, so the phases share one transform of the input. A phase
that lacks the first or the last of those taps has a zero at the point 0 or ∞, and needs one product less.

A long filter leaves room for few outputs, or for none. It can be *nested* instead: cut into pieces of r taps, and its
outputs into runs of r. Each run is then a short filter over the pieces, whose every product is F(r, r). Both levels are
transformed, like the two axes of an image. So 11 taps take 35 products for 12 outputs.

8-bit data is transformed in whole numbers, with no rounding at all. See `whole_transform`.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.conv.geometry import Axis, Tap
from kernelwright.ops.sizes import typical

Matrix = tuple[tuple[float, ...], ...]

# With ∞. Pairing a point with its negated reciprocal keeps rounding errors low.
POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, 0.5, -2.0)
MAX_POINTS = len(POINTS) + 1
MIN_NESTED_TAPS = 6  # with fewer, one level saves as much


@dataclass(frozen=True)
class Transform:
    outputs: int
    spacing: int  # between a tile's positions, and between its inputs: that many tiles interleave
    input_matrix: Matrix  # points × points
    weight_matrix: Matrix  # points × offsets
    output_matrix: Matrix  # outputs × points
    live: tuple[tuple[int, ...], ...]  # for each phase, the points where its weights are not zero
    gain: int = 1  # the outputs come out this many times too large

    @property
    def points(self) -> int:
        return len(self.input_matrix)

    @property
    def taps(self) -> int:
        """The input offsets that the phases read, together."""
        return len(self.weight_matrix[0])

    @property
    def span(self) -> int:
        """The positions that `spacing` interleaved tiles cover."""
        return self.outputs * self.spacing


class Nest(NamedTuple):
    """The two levels of a nested filter."""

    padded: Axis  # with the taps that fill up its last piece. Their kernel index is -1
    outer: Axis  # has the first tap of each piece
    inner: Axis  # has the taps of the first piece


def _is_regular(axis: Axis) -> bool:
    """Whether the taps are evenly spaced, and the inputs not strided."""
    gaps = {b - a for a, b in itertools.pairwise(axis.offsets)}
    return axis.step == 1 and len(gaps) == 1 and typical(axis.positions) > min(gaps)


def can_transform(axis: Axis) -> bool:
    """Whether tiles of several outputs exist."""
    return _is_regular(axis) and len(axis.offsets) < MAX_POINTS


def can_nest(axis: Axis) -> bool:
    return _is_regular(axis) and len(axis.phases) == 1 and len(axis.offsets) >= MIN_NESTED_TAPS


@lru_cache(maxsize=256)
def nest(axis: Axis, piece: int) -> Nest:
    (taps,), gap = axis.phases, axis.offsets[1] - axis.offsets[0]
    taps += tuple(Tap(-1, taps[-1].offset + (1 + i) * gap) for i in range(-len(taps) % piece))
    return Nest(*(replace(axis, phases=(some,)) for some in (taps, taps[::piece], taps[:piece])))


@lru_cache(maxsize=256)
def transform(axis: Axis, outputs: int) -> Transform:
    """For one output it is the plain sum over the taps, which any axis allows."""
    taps = len(axis.offsets)
    if outputs == 1:
        inputs = weights = tuple(tuple(float(i == j) for j in range(taps)) for i in range(taps))
        spacing, results = 1, ((1.0,) * taps,)
    else:
        spacing = axis.offsets[1] - axis.offsets[0]
        inputs, weights, results = _toom_cook(outputs, taps)  # type: ignore[assignment]
    live = tuple(
        tuple(p for p, row in enumerate(weights) if any(row[axis.offsets.index(tap.offset)] for tap in phase))
        for phase in axis.phases
    )
    return Transform(outputs, spacing, inputs, weights, results, live)


@lru_cache(maxsize=256)
def whole_transform(one: Transform, small_weights: bool) -> Transform:
    """The same with whole numbers in all three matrices, at the price of a gain.

    A point's row of the input matrix, its row of the weight matrix and its column of the output matrix are each scaled
    to the smallest whole numbers. That leaves a fraction for each point, and the gain is their common denominator.
    The numerators go into the weight matrix, where they cost nothing, or with `small_weights` into the output matrix.
    """
    columns = tuple(zip(*one.output_matrix, strict=True))
    inputs, weights, results = (list(map(_reduced, rows)) for rows in (one.input_matrix, one.weight_matrix, columns))
    fractions = [i[0] * w[0] * r[0] for i, w, r in zip(inputs, weights, results, strict=True)]
    gain = math.lcm(*(fraction.denominator for fraction in fractions))

    def matrix(rows: list[tuple[Fraction, list[int]]], with_numerators: bool) -> Matrix:
        factors = (int(fraction * gain) if with_numerators else 1 for fraction in fractions)
        return tuple(tuple(factor * n for n in row) for factor, (_, row) in zip(factors, rows, strict=True))

    return replace(
        one,
        input_matrix=matrix(inputs, False),
        weight_matrix=matrix(weights, not small_weights),
        output_matrix=tuple(zip(*matrix(results, small_weights), strict=True)),
        gain=gain,
    )


def _reduced(row: Iterable[float]) -> tuple[Fraction, list[int]]:
    """A row of simple fractions as a factor times whole numbers that have no common divisor."""
    exact = [Fraction(value).limit_denominator(1 << 16) for value in row]
    factor = Fraction(math.gcd(*(x.numerator for x in exact)), math.lcm(*(x.denominator for x in exact)))
    return factor, [int(x / factor) for x in exact]


def _toom_cook(outputs: int, taps: int) -> tuple[Matrix, Matrix, Matrix]:
    points = POINTS[: outputs + taps - 2]
    others = [[b for b in points if b != a] for a in points]
    inputs = (*((*_polynomial(roots), 0.0) for roots in others), _polynomial(list(points)))
    weights = [
        tuple(a**j / math.prod(a - b for b in roots) for j in range(taps))
        for a, roots in zip(points, others, strict=True)
    ]
    weights.append((0.0,) * (taps - 1) + (1.0,))
    results = tuple((*(a**i for a in points), float(i == outputs - 1)) for i in range(outputs))
    return inputs, tuple(weights), results


def _polynomial(roots: list[float]) -> tuple[float, ...]:
    """The coefficients of Π (x − root), from the constant up."""
    coefficients = [1.0]
    for root in roots:
        coefficients = [a - root * b for a, b in zip([0.0, *coefficients], [*coefficients, 0.0], strict=True)]
    return tuple(coefficients)


def weighted_sum(factors: Iterable[tuple[int | str, float]], term: str, number: Callable[[float], str]) -> str:
    """A row of a transform as a C expression, from its numbered factors. `term` has {} for a factor's number."""
    text = ""
    for index, factor in factors:
        if factor:
            scale = "" if abs(factor) == 1 else f"{number(abs(factor))} * "
            text += f" {'-' if factor < 0 else '+'} {scale}{term.format(index)}"
    return text.strip().removeprefix("+ ")
