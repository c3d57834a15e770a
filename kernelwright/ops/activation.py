"""Activations that fuse into a convolution."""

import math
from typing import Any, TypeAlias

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.dtypes import Array

Activation: TypeAlias = str | tuple[Any, ...] | None

_ARGUMENTS = {
    "relu": (),
    "relu6": (),
    "sigmoid": (),
    "tanh": (),
    "leaky_relu": ("slope",),
    "clip": ("low", "high"),
}
_LARGEST = float(np.finfo(np.float32).max)


def checked_activation(value: Any) -> Activation:
    """None, a name, or (name, numbers...)."""
    if value is None:
        return None
    given, *numbers = value if fields.is_sequence(value) and len(value) else [value]
    name = fields.choice("activation", given, list(_ARGUMENTS))
    if len(numbers) != len(_ARGUMENTS[name]):
        form = f"({', '.join([repr(name), *_ARGUMENTS[name]])})" if _ARGUMENTS[name] else repr(name)
        raise InputError(f"activation {value!r} must have the form {form}")
    # JSON has no infinity, so an open side of a clip is kept as the largest float32.
    numbers = [min(max(fields.number(f"{name}'s argument", n), -_LARGEST), _LARGEST) for n in numbers]
    if name == "clip" and numbers[0] > numbers[1]:
        raise InputError(f"activation {value!r} has its low bound above its high one")
    return (name, *numbers) if numbers else name


def clamp_bounds(activation: Activation) -> tuple[float, float] | None:
    """(low, high), infinite on an open side, if the activation does no more than clamp."""
    match activation:
        case None:
            return -math.inf, math.inf
        case "relu":
            return 0.0, math.inf
        case "relu6":
            return 0.0, 6.0
        case ("clip", low, high):
            return (-math.inf if low == -_LARGEST else low), (math.inf if high == _LARGEST else high)
    return None


def activate(activation: Activation, values: Array) -> Array:
    """The reference for floats. NaN stays NaN."""
    result: Array
    match activation:
        case None:
            result = values
        case "sigmoid":
            result = np.exp(-np.logaddexp(0, -values))
        case "tanh":
            result = np.tanh(values)
        case ("leaky_relu", slope):
            result = np.where(values < 0, values * slope, values)
        case _:
            bounds = clamp_bounds(activation)
            assert bounds is not None
            result = np.clip(values, *bounds)
    return result
