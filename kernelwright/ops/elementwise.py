"""The element-wise operators: one record each, with its arity, its types, its NumPy reference and its code."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from kernelwright.ops import gelu, integers
from kernelwright.ops.dtypes import DTYPES, INTEGERS, QUANTIZED, Array, converted, operand_dtype
from kernelwright.ops.spelling import Spelling

# JSON has no infinity, so an open side of a clip is stored as the largest float32.
LARGEST = float(np.finfo(np.float32).max)

# In a formula every float is an f32.
FLOAT, BOOL = ("f32",), ("bool",)
NUMBERS = FLOAT + INTEGERS
ANY = NUMBERS + BOOL

DEQUANTIZE = "dequantize"
TABLE_SIZE = 256  # a table has a u8 for each u8


@dataclass(frozen=True)
class Operator:
    """`reference` takes the operands as arrays and then the numbers. `code` takes a Spelling before the same."""

    name: str
    operands: int
    reference: Callable[..., Array]
    code: Callable[..., str]
    numbers: tuple[str, ...] = ()  # the names of the attributes that follow the operands
    dtypes: tuple[str, ...] = FLOAT  # its operands all have the same one of these
    conditions: int = 0  # so many of its first operands are booleans instead
    result: str | None = None  # its dtype, if that is not the operands'
    jumps: bool = False  # whether the least change in a float operand can change the result by much
    domain: Literal["nonzero", "positive"] | None = None  # where test data must keep its last operand
    # "flush" if subnormal operands make it slow and zero serves as well; "either" if they cost it nothing; "keep" if
    # zero could change its result, as a divisor's would. A formula flushes if a step asks for it and none objects.
    subnormals: Literal["flush", "either", "keep"] = "keep"


def _arithmetic(name: str, symbol: str, reference: Callable[..., Array], **more: Any) -> Operator:
    return Operator(name, 2, reference, lambda v, x, y: v.arithmetic(x, symbol, y), dtypes=NUMBERS, **more)


def _function(name: str, reference: Callable[..., Array], **more: Any) -> Operator:
    return Operator(name, 1, reference, lambda v, x: v.call(name, x), **more)


def _extreme(name: str, symbol: str, reference: Callable[..., Array]) -> Operator:
    """Written as a comparison, because fmin and fmax would drop a NaN."""

    def code(v: Spelling, x: str, y: str) -> str:
        return v.pick(f"(({x} {symbol} {y}) | ({x} != {x}))" if v.dtype.is_float else f"{x} {symbol} {y}", x, y)

    return Operator(name, 2, reference, code, dtypes=NUMBERS, subnormals="either")


def _comparison(name: str, symbol: str, reference: Callable[..., Array]) -> Operator:
    return Operator(
        name, 2, reference, lambda v, x, y: v.truth(f"{x} {symbol} {y}"), dtypes=ANY, result="bool", jumps=True
    )


def _bitwise(name: str, symbol: str, reference: Callable[..., Array]) -> Operator:
    return Operator(name, 2, reference, lambda _, x, y: f"{x} {symbol} {y}", dtypes=INTEGERS + BOOL)


def _cast(dtype: str) -> Operator:
    return Operator(
        cast_operator(dtype),
        1,
        lambda x: converted(x, dtype),
        lambda v, x: v.cast(x, dtype),
        dtypes=tuple(source for source in ANY if source != dtype),
        result=dtype,
        jumps=dtype != "f32",
        subnormals="keep" if dtype == "bool" else "either",
    )


def cast_operator(dtype: str) -> str:
    """The name of the operator that converts to `dtype`."""
    return f"to_{operand_dtype(dtype)}"


def _rounding(dtype: str) -> Operator:
    """To the nearest value of an 8-bit dtype, or the even one of two. NaN gives the least."""
    low, high = DTYPES[dtype].limits
    return Operator(
        rounding_operator(dtype),
        1,
        lambda x: np.rint(np.fmin(np.fmax(x, low), high)).astype(DTYPES[dtype].numpy),
        lambda v, x: v.nearest(x, low, high),
        result=dtype,
        jumps=True,
        subnormals="either",
    )


def rounding_operator(dtype: str) -> str:
    return f"round_to_{dtype}"


def _quantizing(dtype: str) -> Operator:
    """ONNX's QuantizeLinear, whose quotient is an f32."""
    rounding = _rounding(dtype)

    def code(v: Spelling, x: str, scale: float, zero: float) -> str:
        steps = v.call("rint", v.let(v.arithmetic(x, "/", v.splat(scale))))
        return rounding.code(v, v.let(f"{steps} + {v.number(zero)}"))

    return replace(
        rounding,
        name=quantizing_operator(dtype),
        reference=lambda x, scale, zero: rounding.reference(np.rint(np.float32(x) / np.float32(scale)) + zero),
        code=code,
        numbers=("scale", "zero"),
    )


def quantizing_operator(dtype: str) -> str:
    return f"quantize_to_{dtype}"


def _absolute(v: Spelling, x: str) -> str:
    if v.dtype.is_float:
        return v.call("fabs", x)
    return v.pick(f"{x} < 0", v.arithmetic(v.splat(0), "-", x), x) if v.dtype.is_signed else x


def _sign(v: Spelling, x: str) -> str:
    rest = v.let(v.pick(f"{x} < {v.number(0)}", v.splat(-1), x)) if v.dtype.is_signed else x
    return v.pick(f"{x} > {v.number(0)}", v.splat(1), rest)


def _inverted(v: Spelling, x: str) -> str:
    return f"~{x}" if v.dtype.is_signed or not v.dtype.is_narrow else f"{x} ^ {v.dtype.limits[1]}"


def _leaky(x: Array, slope: Array | float) -> Array:
    return np.where(x < 0, x * slope, x)


def open_bounds(low: float, high: float) -> tuple[float, float]:
    """A clip's stored bounds, with infinity on an open side."""
    return -math.inf if low == -LARGEST else low, math.inf if high == LARGEST else high


OPERATORS = {
    operator.name: operator
    for operator in (
        _arithmetic("add", "+", np.add, subnormals="either"),
        _arithmetic("sub", "-", np.subtract, subnormals="either"),
        _arithmetic("mul", "*", np.multiply, subnormals="flush"),
        # A kernel may round once or twice.
        Operator(
            "multiply_add", 3, lambda x, y, z: x * y + z, lambda _, x, y, z: f"{x} * {y} + {z}", subnormals="flush"
        ),
        Operator("div", 2, integers.quotient, integers.quotient_code, dtypes=NUMBERS, domain="nonzero"),
        # The first has the sign of the dividend, as in C, and the second that of the divisor, as in Python.
        Operator("fmod", 2, np.fmod, integers.remainder_code, dtypes=NUMBERS, jumps=True, domain="nonzero"),
        Operator("mod", 2, np.mod, integers.modulus_code, dtypes=NUMBERS, jumps=True, domain="nonzero"),
        Operator("pow", 2, integers.power, integers.power_code, dtypes=NUMBERS),
        _extreme("min", "<", np.minimum),
        _extreme("max", ">", np.maximum),
        _function("sqrt", np.sqrt, domain="positive"),
        _function("exp", np.exp),
        _function("erf", np.vectorize(math.erf, [float]), subnormals="flush"),
        _function("tanh", np.tanh, subnormals="flush"),
        _function("sigmoid", lambda x: np.exp(-np.logaddexp(0, -x)), subnormals="flush"),
        _function("softplus", lambda x: np.logaddexp(0, x)),
        _function("log", np.log, domain="positive"),
        *(_function(name, getattr(np, name), subnormals="flush") for name in ("sin", "cos")),
        *(_function(name, getattr(np, name)) for name in ("tan", "sinh", "cosh")),
        *(_function(f"a{name}", getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "sinh", "tanh")),
        _function("acosh", np.arccosh, domain="positive"),
        *(_function(name, getattr(np, name), jumps=True) for name in ("floor", "ceil", "rint")),
        Operator("abs", 1, np.abs, _absolute, dtypes=NUMBERS, subnormals="either"),
        Operator("sign", 1, np.sign, _sign, dtypes=NUMBERS, jumps=True),
        Operator("relu", 1, lambda x: np.maximum(x, 0), lambda v, x: v.clamp(x, 0, math.inf), subnormals="either"),
        Operator(
            "prelu", 2, _leaky, lambda v, x, slope: v.pick(f"{x} < 0.0f", f"{x} * {slope}", x), subnormals="flush"
        ),
        Operator(
            "leaky_relu",
            1,
            _leaky,
            lambda v, x, slope: v.pick(f"{x} < 0.0f", f"{x} * {v.number(slope)}", x),
            numbers=("slope",),
            subnormals="flush",
        ),
        Operator(
            "elu",
            1,
            lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
            lambda v, x, alpha: v.pick(f"{x} < 0.0f", f"{v.call('expm1', x)} * {v.number(alpha)}", x),
            numbers=("alpha",),
            subnormals="flush",
        ),
        Operator(
            "clip",
            1,
            lambda x, low, high: np.clip(x, *open_bounds(low, high)),
            lambda v, x, low, high: v.clamp(x, *open_bounds(low, high)),
            numbers=("low", "high"),
            subnormals="either",
        ),
        Operator(
            "hard_sigmoid",
            1,
            lambda x, slope, offset: np.clip(slope * x + offset, 0, 1),
            lambda v, x, slope, offset: v.clamp(f"{x} * {v.number(slope)} + {v.number(offset)}", 0, 1),
            numbers=("slope", "offset"),
            subnormals="flush",
        ),
        # These four are the activations of recurrent layers, whose formulas cannot have constants.
        Operator(
            "affine",
            1,
            lambda x, slope, offset: slope * x + offset,
            lambda v, x, slope, offset: f"{x} * {v.number(slope)} + {v.number(offset)}",
            numbers=("slope", "offset"),
        ),
        Operator(
            "scaled_tanh",
            1,
            lambda x, height, slope: height * np.tanh(slope * x),
            lambda v, x, height, slope: f"{v.call('tanh', f'{x} * {v.number(slope)}')} * {v.number(height)}",
            numbers=("height", "slope"),
        ),
        Operator("softsign", 1, lambda x: x / (1 + np.abs(x)), lambda v, x: f"{x} / (1.0f + {v.call('fabs', x)})"),
        Operator(
            "thresholded_relu",
            1,
            lambda x, threshold: np.where(x > threshold, x, 0),
            lambda v, x, threshold: v.pick(f"{x} > {v.number(threshold)}", x, v.splat(0)),
            numbers=("threshold",),
            jumps=True,
        ),
        Operator("gelu", 1, gelu.exact, gelu.exact_code, subnormals="flush"),
        Operator("gelu_tanh", 1, gelu.by_tanh, gelu.by_tanh_code, subnormals="flush"),
        _comparison("equal", "==", np.equal),
        _comparison("less", "<", np.less),
        _comparison("less_equal", "<=", np.less_equal),
        _comparison("greater", ">", np.greater),
        _comparison("greater_equal", ">=", np.greater_equal),
        Operator("is_nan", 1, np.isnan, lambda v, x: v.truth(f"{x} != {x}"), result="bool", subnormals="either"),
        Operator(
            "where",
            3,
            np.where,
            lambda v, condition, x, y: v.pick(v.holds(condition), x, y),
            dtypes=ANY,
            conditions=1,
            subnormals="either",
        ),
        _bitwise("and", "&", np.bitwise_and),
        _bitwise("or", "|", np.bitwise_or),
        _bitwise("xor", "^", np.bitwise_xor),
        Operator("not", 1, np.invert, _inverted, dtypes=INTEGERS + BOOL),
        Operator("shift_left", 2, np.left_shift, integers.left_shift_code, dtypes=INTEGERS),
        Operator("shift_right", 2, np.right_shift, integers.right_shift_code, dtypes=INTEGERS),
        *map(_cast, ANY),
        Operator("look_up", 2, lambda x, table: table[x], lambda v, x, table: v.look_up(table, x), dtypes=("u8",)),
        *map(_rounding, QUANTIZED),
        *map(_quantizing, QUANTIZED),
        Operator(
            DEQUANTIZE,
            1,
            lambda x, scale, zero: (x - np.float64(zero)) * np.float32(scale),
            lambda v, x, scale, zero: f"({v.cast(x, 'f32')} - {float(zero)}f) * {float(scale)}f",
            numbers=("scale", "zero"),
            dtypes=QUANTIZED,
            result="f32",
            subnormals="either",
        ),
    )
}
# Those that round a float to the nearest value of 8 bits.
ROUNDINGS = frozenset(name(dtype) for name in (rounding_operator, quantizing_operator) for dtype in QUANTIZED)
