"""Where an output of a resize lies in its input, in exact integer arithmetic."""

from typing import NamedTuple

from kernelwright.gen.expressions import Expr
from kernelwright.ops.upsample import Sampling, Upsample


class Position(NamedTuple):
    """Along one axis: numerator / divisor, clamped to the input."""

    numerator: Expr  # unsigned
    divisor: int
    dtype: str  # of the numerator: 64 bits only where 32 could overflow
    varies: bool  # whether the numerator uses the output's number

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

    @property
    def reciprocal(self) -> float:
        return 1 / self.divisor


def bilinear_positions(problem: Upsample) -> dict[str, Position]:
    """For templates/movement/positions.mako."""
    return {
        name: Position.of("at", problem.sampling(axis), problem.output[2 + axis])
        for axis, name in enumerate(("row", "column"))
    }
