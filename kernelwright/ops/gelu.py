"""GELU, x · Φ(x), and its approximation by tanh. Transformers apply it to their widest tensors."""

import math

import numpy as np

from kernelwright.ops.dtypes import Array
from kernelwright.ops.spelling import Spelling

# log2 Φ(n) for -_REACH ≤ n ≤ 0, highest power first. It is fitted for the least error in GELU, which is below 1e-6.
_LOG_TAIL = 0.0005028708, 0.00730068, 0.052388065, -0.4593682, 1.1510701, -1.0
_REACH = 6.0  # beyond it, |x| · Φ(-|x|) is below 1e-8
_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def exact(x: Array) -> Array:
    result: Array = np.maximum(x, -40) * np.vectorize(math.erfc, [float])(-x / math.sqrt(2)) / 2
    return result


def _minus_size(v: Spelling, x: str) -> str:
    """-|x|, within the reach. Each form is max(x, 0) + n · Φ(n) for that n."""
    return v.let(v.call("larger", v.splat(-_REACH), v.let(f"-{v.call('fabs', x)}")))


def exact_code(v: Spelling, x: str) -> str:
    """The logarithm of Φ's lower tail is nearly a parabola, so this takes no division."""
    n, (logarithm, *coefficients) = _minus_size(v, x), map(v.number, _LOG_TAIL)
    for coefficient in coefficients:
        logarithm = v.let(f"{logarithm} * {n} + {coefficient}")
    return f"{v.call('larger', v.splat(0), x)} + {n} * {v.call('exp2_nonpositive', logarithm)}"


def by_tanh(x: Array) -> Array:
    x = np.maximum(x, -40)
    result: Array = x / (1 + np.exp(-2 * _SLOPE * (x + _CUBIC * x**3)))
    return result


def by_tanh_code(v: Spelling, x: str) -> str:
    """(1 + tanh u) / 2 is e^2u / (e^2u + 1)."""
    n, slope = _minus_size(v, x), 2 * _SLOPE / math.log(2)
    power = v.let(v.call("exp2_nonpositive", f"{n} * ({n} * {n} * {v.number(slope * _CUBIC)} + {v.number(slope)})"))
    return f"{v.call('larger', v.splat(0), x)} + {n} * {power} / ({power} + {v.number(1)})"
