"""Quantization parameters, and the integer arithmetic that every 8-bit kernel reproduces bit for bit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.dtypes import DTYPES, Array

_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Quant:
    """real = scale · (stored − zero_point). Symmetric weights may have one scale per output channel."""

    scale: float | Sequence[float] | Array
    zero_point: int = 0

    def __post_init__(self) -> None:
        given: Any = self.scale
        per_channel = fields.is_sequence(given)
        scales = tuple(fields.number("scale", one) for one in (given if per_channel else [given]))
        if not scales or not all(float(_FLOAT32.tiny) <= scale <= float(_FLOAT32.max) for scale in scales):
            raise InputError(f"scale must be positive and finite in float32, not {given!r}")
        object.__setattr__(self, "scale", scales if per_channel else scales[0])
        object.__setattr__(self, "zero_point", fields.integer("zero_point", self.zero_point, -(2**31)))


def checked_quant(field: str, quant: object, dtype: str, channels: int = 1) -> Quant:
    """`quant`, once it is known to suit `dtype` and to have one scale or `channels` of them."""
    if not isinstance(quant, Quant):
        raise InputError(f"{dtype} data needs {field}=kw.Quant(scale, zero_point), not {quant!r}")
    if np.size(quant.scale) not in (1, channels):
        allowed = "one" if channels == 1 else f"one, or one for each of the {channels} output channels"
        raise InputError(f"{field} has {np.size(quant.scale)} scales; give {allowed}")
    limits = np.iinfo(DTYPES[dtype].numpy)
    fields.integer(f"the zero point of {field} ({dtype})", quant.zero_point, limits.min, limits.max)
    return quant


def fixed_point(x: Quant, weights: Quant, y: Quant) -> tuple[Array, Array]:
    """scale_x·scale_w / scale_y as multiplier·2^(exponent − 31), with 2³⁰ ≤ multiplier < 2³¹."""
    scale_x, scale_w, scale_y = (np.atleast_1d(np.asarray(q.scale, np.float32)) for q in (x, weights, y))
    with np.errstate(over="ignore", under="ignore"):
        ratio = scale_x * scale_w / scale_y
    if not np.all((ratio >= 2.0**-32) & (ratio < 2.0**30)):
        raise InputError(
            f"input scale × weight scale / output scale runs from {ratio.min():g} to {ratio.max():g}; "
            "it must lie between 2^-32 and 2^30"
        )
    # A float32 has 24 significant bits, so the product is exact and never rounds up to 2³¹.
    fraction, exponent = np.frexp(ratio.astype(np.float64))
    return (fraction * 2.0**31).astype(np.int32), exponent.astype(np.int32)


def requantize(acc: Array, multiplier: Array, exponent: Array) -> Array:
    """32-bit sums scaled by `fixed_point`'s factor, before the zero point and the clamp."""
    left, right = np.maximum(exponent, 0).astype(np.int64), np.maximum(-exponent, 0).astype(np.int64)
    scaled = np.clip(acc.astype(np.int64) << left, -(2**31), 2**31 - 1)
    high = (scaled * multiplier + 2**30) >> 31
    rounded: Array = np.sign(high) * ((np.abs(high) + ((1 << right) >> 1)) >> right)
    return rounded
