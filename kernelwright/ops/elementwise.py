"""The element-wise operators: one record each, with its arity, its types, its NumPy reference and its code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from kernelwright.ops.dtypes import FLOATS, Array

# JSON has no infinity, so an open side of a clip is stored as the largest float32.
LARGEST = float(np.finfo(np.float32).max)


class Spelling(Protocol):
    """What an operator's code is written in. Each dialect spells these for a vector of floats."""

    def number(self, value: float) -> str: ...

    def pick(self, condition: str, yes: str, no: str) -> str:
        """`yes` in the lanes where the comparison holds, and `no` in the others."""

    def clamp(self, x: str, low: float, high: float) -> str:
        """An infinite bound leaves that side open. NaN stays NaN."""

    def call(self, function: str, *arguments: str) -> str:
        """A function of C's math library by its name there, such as "erf", or else "sigmoid" or "softplus"."""


@dataclass(frozen=True)
class Operator:
    """`reference` takes the operands as arrays and then the numbers. `code` takes a Spelling before the same."""

    name: str
    operands: int
    reference: Callable[..., Array]
    code: Callable[..., str]
    numbers: tuple[str, ...] = ()  # the names of the attributes that follow the operands
    dtypes: tuple[str, ...] = FLOATS  # of its operands and its result
    domain: Literal["nonzero", "positive"] | None = None  # where test data must keep its last operand
    # "flush" if subnormal operands make it slow and zero serves as well; "either" if they cost it nothing; "keep" if
    # zero could change its result, as a divisor's would. A formula flushes if a step asks for it and none objects.
    subnormals: Literal["flush", "either", "keep"] = "keep"


def _infix(name: str, symbol: str, reference: Callable[..., Array], **more: Any) -> Operator:
    return Operator(name, 2, reference, lambda _, x, y: f"{x} {symbol} {y}", **more)


def _function(name: str, reference: Callable[..., Array], **more: Any) -> Operator:
    return Operator(name, 1, reference, lambda v, x: v.call(name, x), **more)


def _extreme(name: str, symbol: str, reference: Callable[..., Array]) -> Operator:
    """Written as a comparison, because fmin and fmax would drop a NaN."""
    return Operator(
        name, 2, reference, lambda v, x, y: v.pick(f"(({x} {symbol} {y}) | ({x} != {x}))", x, y), subnormals="either"
    )


def _leaky(x: Array, slope: Array | float) -> Array:
    return np.where(x < 0, x * slope, x)


def open_bounds(low: float, high: float) -> tuple[float, float]:
    """A clip's stored bounds, with infinity on an open side."""
    return -math.inf if low == -LARGEST else low, math.inf if high == LARGEST else high


OPERATORS = {
    operator.name: operator
    for operator in (
        _infix("add", "+", np.add, subnormals="either"),
        _infix("sub", "-", np.subtract, subnormals="either"),
        _infix("mul", "*", np.multiply, subnormals="flush"),
        _infix("div", "/", np.divide, domain="nonzero"),
        _extreme("min", "<", np.minimum),
        _extreme("max", ">", np.maximum),
        _function("sqrt", np.sqrt, domain="positive"),
        _function("exp", np.exp),
        _function("erf", np.vectorize(math.erf, [float]), subnormals="flush"),
        _function("tanh", np.tanh, subnormals="flush"),
        _function("sigmoid", lambda x: np.exp(-np.logaddexp(0, -x)), subnormals="flush"),
        _function("softplus", lambda x: np.logaddexp(0, x)),
        Operator("abs", 1, np.abs, lambda v, x: v.call("fabs", x), subnormals="either"),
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
    )
}
