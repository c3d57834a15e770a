"""Where an output of a resize lies in its input, in exact integer arithmetic."""

from typing import NamedTuple, TypeAlias

from kernelwright.gen.expressions import Expr
from kernelwright.ops.sizes import Extent, Size
from kernelwright.ops.upsample import Sampling, Upsample


class Position(NamedTuple):
    """Along an axis of fixed sizes: numerator / divisor, clamped to the input."""

    numerator: Expr  # unsigned
    divisor: int
    dtype: str  # of the numerator: 64 bits only where 32 could overflow
    varies: bool  # whether the numerator uses the output's number
    is_open: bool = False

    @classmethod
    def of(cls, index: str, sampling: Sampling, count: int) -> "Position":
        """For the output whose number, below `count`, is in the variable `index`."""
        step, start, divisor, last = sampling
        highest = step * (count - 1) + start
        bits = 32 if max(step, highest + abs(start), abs(start), divisor) < 2**31 else 64
        numerator = Expr(index).cast(f"i{bits}") * step + start
        if start < 0:
            numerator = Expr(f"MAX({numerator}, 0)")
        if highest > last * divisor:
            numerator = Expr(f"MIN({numerator}, {last * divisor})")
        return cls(numerator.cast(f"u{bits}"), divisor, f"u{bits}", step != 0)


class OpenPosition(NamedTuple):
    """Along an axis of open sizes: output `at` lies at whole + part / divisor, before it is clamped to 0 … last.

    `part` may pass 32 bits, and the divisor may be open. So the quotient is estimated in fixed point, which makes it
    right or one too small, and is then corrected by its remainder, for which the low 32 bits of `part` are enough.
    """

    whole: Expr
    part: Expr
    divisor: Extent
    last: Extent
    estimate: Expr | None  # of part / divisor, times 2³¹. None if a 32-bit division by a number will do
    is_open: bool = True

    @classmethod
    def of(cls, sampling: Sampling) -> "OpenPosition":
        step, start, divisor, last = sampling
        at, part_step, part_start = Expr("at"), step % divisor, start % divisor
        divides = part_step in (0, 1, 2) and not isinstance(divisor, Size) and divisor < 2**25
        fixed_step, fixed_start = (part * 2**31 // divisor for part in (part_step, part_start))
        estimate = None if divides else Expr(f"(u64)at * (u32){fixed_step} + (u32){fixed_start}")
        return cls(at * (step // divisor) + start // divisor, at * part_step + part_start, divisor, last, estimate)

    @property
    def varies(self) -> bool:
        return self.whole.value is None or self.part.value is None


AnyPosition: TypeAlias = Position | OpenPosition


def positions(problem: Upsample) -> dict[str, AnyPosition]:
    """For templates/movement/positions.mako."""
    found: dict[str, AnyPosition] = {}
    for axis, name in enumerate(("slice", "row", "column")[-problem.spatial_rank :]):
        sampling, count = problem.sampling(axis), problem.output[2 + axis]
        is_open = any(isinstance(extent, Size) for extent in (*sampling, count))
        found[name] = OpenPosition.of(sampling) if is_open else Position.of("at", sampling, count)
    return found
