"""The last steps of an epilogue whose outputs are bytes, which x86 does for four vectors at once.

Its packs saturate, so they spare a rounding its clamp. Without AVX-512, which can look up whole lanes, a table is also
far quicker to apply to the packed bytes.
"""

from typing import NamedTuple

from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import QUANTIZED
from kernelwright.ops.elementwise import rounding_operator


class Narrowing(NamedTuple):
    value: str  # the step or the input of the formula that is narrowed
    rounds: bool  # whether that is a float
    table: str | None  # in which the bytes are then looked up


def narrowing(problem: Convolution, target: Target, lanes: int) -> Narrowing | None:
    """None where outputs are narrowed one vector at a time."""
    dtype, formula = problem.outputs[0].dtype, problem.epilogue
    if dtype not in QUANTIZED or problem.requantizes or not target.has("avx2") or lanes < 8:
        return None
    steps = {f"step{position}": step for position, step in enumerate(formula)}
    value, table = formula.result, None
    if formula[-1][0] == "look_up" and not target.has("avx512f"):
        value, table = formula[-1].operands
    if value in steps and steps[value][0] == rounding_operator(dtype):
        return Narrowing(steps[value].operands[0], True, table)
    return Narrowing(value, False, table)
