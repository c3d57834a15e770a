"""Reading the fields of a problem: each function checks one kind of value and returns its canonical form."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from kernelwright.errors import InputError, suggestion
from kernelwright.ops.requirements import assume
from kernelwright.ops.sizes import Extent, Size, larger

Pair: TypeAlias = tuple[int, int]
# What goes before each spatial axis, and then what goes after each: (top, left, bottom, right) for an image.
# "same" padding may make them open sizes.
Sides: TypeAlias = tuple[Any, ...]

LAYOUTS = ("NCHW", "NHWC")
SAME_PADDINGS = ("same_upper", "same_lower")

# For messages, by the number of spatial axes.
EACH_AXIS = {2: "two (h, w)", 3: "three (d, h, w)"}
_EACH_SIDE = {2: "four (top, left, bottom, right)", 3: "six (front, top, left, back, bottom, right)"}


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def integer(field: str, value: object, least: int = 1, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{field} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        rule = f"at least {least}" if int(value) < least else f"at most {most}"
        raise InputError(f"{field} must be {rule}, not {value}")
    return int(value)


def extent(field: str, value: object, least: int = 1, most: int = 2**31 - 1) -> Any:
    """As `integer`, for a field that may be an open size. Its limits then become requirements."""
    if not isinstance(value, Size):
        return integer(field, value, least, most)
    if not (assume(value, ">=", least, field) and assume(value, "<=", most, field)):
        raise InputError(f"{field} must be from {least} to {most}, not {value}")
    return value


def number(field: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise InputError(f"{field} must be a number, not {value!r}")
    return float(value)


def shortest_decimal(value: float) -> float:
    """Of the nearest float32. A model's slope of 0.1 then makes the same problem as a workload file's."""
    return float(str(np.float32(value)))


def flag(field: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{field} must be true or false, not {value!r}")
    return bool(value)


def choice(field: str, value: object, options: Sequence[str]) -> str:
    """One of `options`, given in any letter case; "ConvTranspose" is "conv_transpose"."""
    if isinstance(value, str):
        spelled = value.strip().lower()
        for option in options:
            if spelled in (option.lower(), option.lower().replace("_", "")):
                return option
    raise InputError(f"{field} {value!r} is not supported; {suggestion(value, options)}")


def layout(value: object) -> str:
    """One of LAYOUTS. They put the channels first or last, with any number of spatial axes."""
    spelled = value.strip().upper() if isinstance(value, str) else ""
    return {"NCDHW": "NCHW", "NDHWC": "NHWC"}.get(spelled) or choice("layout", value, LAYOUTS)


def per_axis(field: str, value: Any, rank: int, least: int = 1, most: int = 2**31 - 1) -> tuple[int, ...]:
    """(h, w) or (d, h, w), from one integer or one for each of `rank` spatial axes."""
    values = tuple(value) if is_sequence(value) else (value,) * rank
    if len(values) != rank:
        raise InputError(f"{field} must be one whole number or {EACH_AXIS[rank]}, not {value!r}")
    return tuple(integer(field, item, least, most) for item in values)


def pair(field: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> Pair:
    h, w = per_axis(field, value, 2, least, most)
    return h, w


def sides(field: str, value: Any, rank: int = 2) -> Sides:
    """From one integer, one for each spatial axis, or all of them."""
    values = tuple(value) if is_sequence(value) else (value,) * rank
    if len(values) not in (rank, 2 * rank):
        raise InputError(f"{field} must be one whole number, {EACH_AXIS[rank]} or {_EACH_SIDE[rank]}, not {value!r}")
    return tuple(integer(field, side, 0) for side in (values * 2)[: 2 * rank])


def padding(value: object, rank: int = 2) -> Sides | str:
    """Explicit sides, or one of SAME_PADDINGS."""
    return choice("padding", value, SAME_PADDINGS) if isinstance(value, str) else sides("padding", value, rank)


def split_padding(mode: str, totals: Sequence[Extent]) -> Sides:
    """Each axis's total as sides. The odd element goes after the data in "same_upper", before it otherwise."""
    before = [total // 2 if mode == "same_upper" else total - total // 2 for total in totals]
    return *before, *(total - first for total, first in zip(totals, before, strict=True))


def dilated(kernel: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    """A window's size once its taps are `dilation` apart."""
    return tuple(step * (taps - 1) + 1 for taps, step in zip(kernel, dilation, strict=True))


def window_padding(given: Sides | str, size: Sequence[Extent], extent: Sequence[int], stride: Sequence[int]) -> Sides:
    """The sides of a sliding window's padding; "same" makes the output ceil(size / stride)."""
    if not isinstance(given, str):
        return given
    totals = [larger(0, k - 1 - (i - 1) % s) for i, k, s in zip(size, extent, stride, strict=True)]
    return split_padding(given, totals)
