"""How products are summed: in floats, or exactly in 32-bit integers.

Every vector has 32-bit lanes. A *scalar* is what one lane holds: a float, a 32-bit sum, or the narrow values of one,
two or four input channels. Patches and packed weights are arrays of scalars, so the same loops serve every dtype.

Where a processor has several ways, the parameter `multiply` chooses among them:

    broadcast  copy each scalar into all lanes of a vector, and multiply by that
    pairs      keep bf16 values as they are, two to a scalar: vdpbf16ps on x86, and bfdot by a lane on Arm
    dot        byte dot products on asymmetric 8-bit weights, whose zero point is taken out of the sums

The others are only Arm's:

    lane       load four scalars at once, and multiply by one lane after the other: fmla, sdot or smlal
    half       the same with sums in f16, if the problem's precision allows that
    matrix     smmla or bfmmla, which multiply 2 positions × 2 scalars by 2 scalars × 2 output channels
"""

from collections.abc import Iterable
from typing import NamedTuple

from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

SCALAR_BYTES = 4


class Arithmetic(NamedTuple):
    name: str  # of its template, in templates/conv/c/arithmetic/
    dtype: str  # of a scalar
    lane_channels: int  # input channels in one scalar
    effort: float  # of one vector multiply-add, where that of floats is 1
    spare_registers: int = 0  # for products that are added by a second instruction, or for what is loaded early
    # The template for the values that sums start from, in templates/conv/c/start/.
    start: str = "zero"
    # The template for the steps of a register tile, in templates/conv/c/register_tile/.
    steps: str = "broadcast"
    instructions: int = 1  # that multiply a vector by one scalar
    sum_vectors: int = 1  # how many vectors of 32-bit sums one register stands for
    depth_unit: int = 1  # scalars that are multiplied together
    arranges_weights: bool = False  # whether its instructions need the packed weights in an order of their own

    @property
    def compensates(self) -> bool:
        """Inputs are multiplied with their zero point still in them, so each sum starts at −zero point · Σ weights."""
        return self.start != "zero"

    @property
    def broadcasts(self) -> bool:
        return self.steps in ("broadcast", "asymmetric")

    def cycles(self, target: Target) -> float:
        """The cycles of one vector multiply-add."""
        return self.effort * widest_lanes(target) / target.rates.lanes

    def scalars(self, channels: int) -> int:
        """How many scalars hold this many input channels."""
        return round_up(ceil_div(channels, self.lane_channels), self.depth_unit)

    def lanes_of(self, scalar: int) -> range:
        """The lanes by which the instructions multiply, for one of a vector's scalars."""
        return range(scalar * self.instructions, (scalar + 1) * self.instructions)


FLOAT = Arithmetic("float", "f32", 1, effort=1.0)
INT32 = Arithmetic("int32", "u32", 1, effort=2.0, spare_registers=1)
# x86's byte products (pmaddubsw) saturate, so exact results need 16-bit pairs where there is no VNNI.
INT16_PAIRS = Arithmetic("int16_pairs", "u32", 2, effort=1.1, spare_registers=1)
BYTE_DOT = Arithmetic("byte_dot", "u32", 4, effort=1.0, start="compensated")
ASYMMETRIC_VNNI = BYTE_DOT._replace(effort=1.3, start="asymmetric", steps="asymmetric")
BF16_PAIRS = Arithmetic("bf16_pairs", "f32", 2, effort=1.0)

# Most Arm cores multiply integers in only one of their two pipes, and 32-bit ones at half of its rate.
ARM_INT32 = INT32._replace(effort=4.0)
INT16_LANES = INT16_PAIRS._replace(effort=4.0, spare_registers=3, steps="lanes", instructions=2, arranges_weights=True)
FLOAT_LANES = FLOAT._replace(spare_registers=1, steps="lanes")
HALF_LANES = Arithmetic("half", "f32", 2, effort=1.0, steps="half_lanes", sum_vectors=2, arranges_weights=True)
DOT_LANES = BYTE_DOT._replace(spare_registers=1, steps="lanes")
ASYMMETRIC_DOT = BYTE_DOT._replace(effort=1.06, start="asymmetric", steps="asymmetric_lanes")
BYTE_MATRIX = BYTE_DOT._replace(effort=0.56, steps="matrix", depth_unit=2, arranges_weights=True)
BF16_LANES = BF16_PAIRS._replace(spare_registers=1, steps="lanes")
BF16_MATRIX = BF16_PAIRS._replace(effort=0.56, steps="matrix", depth_unit=2, arranges_weights=True)


def widest_lanes(target: Target) -> int:
    return target.vector_bytes // SCALAR_BYTES


def arithmetics(problem: Convolution, target: Target, across_channels: bool = True) -> dict[str, Arithmetic]:
    """By the value of `multiply`. A scalar can hold several input channels only if sums run `across_channels`."""
    if problem.quantized:
        return _integer_arithmetics(bool(problem.weight_symmetric), target, across_channels)
    widened = {"broadcast": FLOAT, "lane": FLOAT_LANES} if target.is_arm else {"broadcast": FLOAT}
    paired = _narrow_float_arithmetics(problem, target) if across_channels else {}
    # The channels must fill each step. Its spare places would hold another pixel's values, which may be NaN.
    channels = problem.input[1] // problem.groups
    return widened | {name: way for name, way in paired.items() if channels % (2 * way.depth_unit) == 0}


def _narrow_float_arithmetics(problem: Convolution, target: Target) -> dict[str, Arithmetic]:
    """Those whose scalars are two 16-bit floats."""
    if problem.precision == "half" and target.has("fp16"):
        return {"half": HALF_LANES}
    if problem.dtype == "bf16" and target.has("bf16"):
        return {"pairs": BF16_LANES, "matrix": BF16_MATRIX}
    if problem.dtype == "bf16" and target.has("avx512bf16"):
        return {"pairs": BF16_PAIRS._replace(effort=target.rates.pair_effort)}
    return {}


def _integer_arithmetics(symmetric: bool, target: Target, across_channels: bool) -> dict[str, Arithmetic]:
    widened = ARM_INT32 if target.is_arm else INT32
    if not across_channels:
        return {"broadcast": widened}
    if symmetric and target.has("dotprod"):
        return {"broadcast": BYTE_DOT, "lane": DOT_LANES} | ({"matrix": BYTE_MATRIX} if target.has("i8mm") else {})
    if target.is_arm:
        return {"broadcast": widened, "lane": INT16_LANES} | ({"dot": ASYMMETRIC_DOT} if target.has("dotprod") else {})
    if target.has_vnni:
        return {"broadcast": BYTE_DOT} if symmetric else {"broadcast": INT16_PAIRS, "dot": ASYMMETRIC_VNNI}
    return {"broadcast": INT16_PAIRS if target.has("sse2") else widened}


def plain_arithmetics(problem: Convolution, target: Target, across_channels: bool = True) -> dict[str, Arithmetic]:
    """Those whose registers hold nothing but 32-bit sums, one in each lane. Only `gemm` has the others."""
    ways = arithmetics(problem, target, across_channels)
    return {name: way for name, way in ways.items() if name in ("broadcast", "lane")}


def holds_dot_inputs(problem: Convolution, target: Target) -> bool:
    """Whether an NHWC input already consists of the scalars that x86's byte dot product takes."""
    whole_scalars: bool = problem.input[1] // problem.groups % BYTE_DOT.lane_channels == 0
    return problem.dtype == "u8" and whole_scalars and list(arithmetics(problem, target).values()) == [BYTE_DOT]


def pair_arithmetics(target: Target) -> dict[str, Arithmetic]:
    """Those that multiply 16-bit values. There is at most one, so it goes by the name of the default."""
    if target.is_arm:
        return {"broadcast": INT16_LANES}
    return {"broadcast": INT16_PAIRS} if target.has("sse2") else {}


def chosen_arithmetic(problem: Convolution, target: Target, params: Params, across_channels: bool = True) -> Arithmetic:
    return arithmetics(problem, target, across_channels)[params.get("multiply", "broadcast")]


def multiply_space(ways: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The parameter `multiply`, if there is a choice."""
    values = tuple(ways)
    return {"multiply": values} if len(values) > 1 else {}


def promising(ways: Iterable[str]) -> list[dict[str, str]]:
    """The settings of `multiply` that a guess may have. Where lanes can take their place, broadcasts are slower."""
    others = [{"multiply": way} for way in ways if way != "broadcast"]
    return others if {"multiply": "lane"} in others else [{}, *others]
