"""Division, powers and shifts, with a result for every pair of integers. In C some of those trap, or are undefined.

A quotient or a remainder by zero is 0. The least integer divided by -1 is itself.
A shift by the width or more, or by a negative amount, leaves only the sign that a right shift fills in.
"""

import numpy as np

from kernelwright.ops.dtypes import Array, is_floating
from kernelwright.ops.spelling import Spelling

# A larger exponent overflows with every base but 0, 1 and -1, so only its parity is kept.
_EXPONENT_BITS = 6
_MAX_EXPONENT = 2**_EXPONENT_BITS - 1


def quotient(x: Array, y: Array) -> Array:
    """Integers round towards zero."""
    result: Array = x / y if is_floating(x.dtype) else (x - np.fmod(x, y)) // y
    return result


def _safe_divisor(v: Spelling, y: str) -> str:
    """1 in place of the divisors that can trap. Their remainder is 0, as that of 1 is."""
    return v.let(v.pick(f"(({y} == 0) | ({y} == -1))" if v.dtype.is_signed else f"{y} == 0", v.splat(1), y))


def quotient_code(v: Spelling, x: str, y: str) -> str:
    if v.dtype.is_float:
        return v.arithmetic(x, "/", y)
    result = v.let(f"{x} / {_safe_divisor(v, y)}")
    if v.dtype.is_signed:
        result = v.let(v.pick(f"{y} == -1", v.arithmetic(v.splat(0), "-", x), result))
    return v.pick(f"{y} == 0", v.splat(0), result)


def remainder_code(v: Spelling, x: str, y: str) -> str:
    return v.call("fmod", x, y) if v.dtype.is_float else f"{x} % {_safe_divisor(v, y)}"


def modulus_code(v: Spelling, x: str, y: str) -> str:
    if not v.dtype.is_signed:
        return remainder_code(v, x, y)
    rest, zero = v.let(remainder_code(v, x, y)), v.number(0)
    opposite = f"(({rest} != {zero}) & (({rest} < {zero}) != ({y} < {zero})))"
    return v.pick(opposite, v.arithmetic(rest, "+", y), rest)


def power(x: Array, y: Array) -> Array:
    """An integer's negative power is rounded towards zero."""
    if is_floating(x.dtype):
        return np.asarray(np.power(x, y))
    exponent = np.where((y < 0) | (y > _MAX_EXPONENT), y & 1 | _MAX_EXPONENT - 1, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, exponent))


def power_code(v: Spelling, x: str, y: str) -> str:
    """For integers, by repeated squaring."""
    if v.dtype.is_float:
        return v.call("pow", x, y)
    beyond = f"(({y} < 0) | ({y} > {_MAX_EXPONENT}))" if v.dtype.is_signed else f"{y} > {_MAX_EXPONENT}"
    exponent, result, square = v.let(v.pick(beyond, f"(({y} & 1) | {_MAX_EXPONENT - 1})", y)), v.splat(1), x
    for bit in range(_EXPONENT_BITS):
        square = v.let(v.arithmetic(square, "*", square)) if bit else square
        result = v.let(v.pick(f"({exponent} & {1 << bit}) != 0", v.arithmetic(result, "*", square), result))
    if not v.dtype.is_signed:
        return result
    return v.pick(f"(({y} < 0) & ({x} != 1) & ({x} != -1))", v.splat(0), result)


def _shift(v: Spelling, y: str) -> tuple[str, str]:
    """The condition that a shift by y leaves none of the bits, and an amount that is always within the width."""
    last = 8 * v.dtype.itemsize - 1
    return f"({y} & {last}) != {y}", f"({y} & {last})"


def left_shift_code(v: Spelling, x: str, y: str) -> str:
    beyond, amount = _shift(v, y)
    return v.pick(beyond, v.splat(0), v.arithmetic(x, "<<", amount))


def right_shift_code(v: Spelling, x: str, y: str) -> str:
    beyond, amount = _shift(v, y)
    return v.pick(beyond, f"{x} >> {8 * v.dtype.itemsize - 1}" if v.dtype.is_signed else v.splat(0), f"{x} >> {amount}")
