"""How products are summed: in floats, or exactly in 32-bit integers.

Every vector has 32-bit lanes. A *scalar* is what one lane holds: a float, a 32-bit sum, or the 8-bit values of one,
two or four input channels, which a single instruction multiplies and adds up. Patches and packed weights are arrays
of scalars, so the same loops serve every dtype.
"""

from typing import NamedTuple

from kernelwright.gen.kernel import ceil_div
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

SCALAR_BYTES = 4


class Arithmetic(NamedTuple):
    name: str  # of its template, in templates/conv/c/arithmetic/
    dtype: str  # of a scalar
    lane_channels: int  # input channels in one scalar
    effort: float  # of one vector multiply-add, where that of floats is 1
    spare_registers: int = 0  # for products that are added by a second instruction
    # Inputs are multiplied with their zero point still in them, so each sum must start at −zero point · Σ weights.
    compensates: bool = False

    def cycles(self, target: Target) -> float:
        """The cycles of one vector multiply-add."""
        return self.effort * widest_lanes(target) / target.rates.lanes

    def scalars(self, channels: int) -> int:
        """How many scalars hold this many input channels."""
        return ceil_div(channels, self.lane_channels)


FLOAT = Arithmetic("float", "f32", 1, effort=1.0)
INT32 = Arithmetic("int32", "u32", 1, effort=2.0, spare_registers=1)
# x86's byte products (pmaddubsw) saturate, so exact results need 16-bit pairs where there is no VNNI.
INT16_PAIRS = Arithmetic("int16_pairs", "u32", 2, effort=1.1, spare_registers=1)
BYTE_DOT = Arithmetic("byte_dot", "u32", 4, effort=1.0, compensates=True)


def widest_lanes(target: Target) -> int:
    return target.vector_bytes // SCALAR_BYTES


def best_arithmetic(problem: Convolution, target: Target, across_channels: bool = True) -> Arithmetic:
    """The fastest exact arithmetic. A scalar can hold several input channels only if sums run `across_channels`."""
    if not problem.quantized:
        return FLOAT
    if not across_channels:
        return INT32
    if problem.weight_symmetric and (target.has("avx512vnni") or target.has("dotprod")):
        return BYTE_DOT
    return INT16_PAIRS if target.has("sse2") else INT32
