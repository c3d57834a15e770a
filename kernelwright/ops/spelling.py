"""The words in which element-wise operators give their code, for any language."""

from typing import Protocol

from kernelwright.ops.dtypes import DType


class Spelling(Protocol):
    """What an operator's code is written in. Each dialect spells these for a vector of the operands' dtype."""

    dtype: DType  # of the operands

    def number(self, value: float) -> str: ...

    def splat(self, value: float) -> str:
        """The number in every lane."""

    def let(self, value: str) -> str:
        """A variable that holds the value."""

    def arithmetic(self, x: str, symbol: str, y: str) -> str:
        """A sum, a difference, a product, a left shift or a quotient of floats. Integers wrap around."""

    def pick(self, condition: str, yes: str, no: str) -> str:
        """`yes` in the lanes where the comparison holds, and `no` in the others."""

    def truth(self, condition: str) -> str:
        """The comparison as a boolean."""

    def holds(self, boolean: str) -> str:
        """The boolean as a comparison, for `pick`."""

    def cast(self, x: str, dtype: str) -> str: ...

    def nearest(self, x: str, low: int, high: int) -> str:
        """Floats as the nearest integers within the bounds. A tie goes to the even one, and NaN to `low`."""

    def look_up(self, table: str, x: str) -> str:
        """The elements at the indices x of a buffer of 256 bytes."""

    def clamp(self, x: str, low: float, high: float) -> str:
        """An infinite bound leaves that side open. NaN stays NaN."""

    def call(self, function: str, *arguments: str) -> str:
        """A function of C's math library by its name there, such as "erf", or another that `Vectors.call` lists."""
