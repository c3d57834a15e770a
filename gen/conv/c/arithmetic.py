"""How products are summed. Each 32-bit lane, a word, holds one, two or four input channels."""

from typing import NamedTuple

from kernelwright.gen.kernel import ceil_div
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution


class Arithmetic(NamedTuple):
    name: str
    channels: int  # in a word
    effort: float  # of one multiply-add of two vectors of words, where that of floats is 1
    spare_registers: int = 0  # that the products pass through

    @property
    def dtype(self) -> str:
        return "f32" if self.name == "float" else "u32"

    @property
    def raw_bytes(self) -> bool:
        """Inputs keep their zero point, so each sum starts at −zero point · Σ weights."""
        return self.channels == 4

    def cycles(self, target: Target) -> float:
        """For one multiply-add of two vectors of words."""
        return self.effort * (target.vector_bytes // 4) / target.rates.lanes

    def words(self, channels: int) -> int:
        return ceil_div(channels, self.channels)


FLOAT = Arithmetic("float", 1, 1.0)
INT32 = Arithmetic("int32", 1, 2.0, 1)
# x86's byte products (pmaddubsw) saturate, so exact results need 16-bit pairs where there is no VNNI.
INT16_PAIRS = Arithmetic("int16 pairs", 2, 1.1, 1)
BYTE_DOT = Arithmetic("byte dot", 4, 1.0)


def arithmetic(problem: Convolution, target: Target, across_channels: bool = True) -> Arithmetic:
    """The fastest exact way. Words hold several channels only where sums run `across_channels`."""
    if not problem.quantized:
        return FLOAT
    if not across_channels:
        return INT32
    if problem.weight_symmetric and (target.has("avx512vnni") or target.has("dotprod")):
        return BYTE_DOT
    return INT16_PAIRS if target.has("sse2") else INT32
