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
Sides: TypeAlias = tuple[Any, Any, Any, Any]  # top, left, bottom, right; "same" padding may make them open sizes

SAME_PADDINGS = ("same_upper", "same_lower")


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


def pair(field: str, value: Any, least: int = 1, most: int = 2**31 - 1) -> Pair:
    """(h, w), from one integer or two."""
    values = tuple(value) if is_sequence(value) else (value, value)
    if len(values) != 2:
        raise InputError(f"{field} must be one whole number or two (h, w), not {value!r}")
    return integer(field, values[0], least, most), integer(field, values[1], least, most)


def sides(field: str, value: Any) -> Sides:
    """(top, left, bottom, right), from one integer, (h, w) or all four."""
    values = tuple(value) if is_sequence(value) else (value, value)
    if len(values) not in (2, 4):
        raise InputError(
            f"{field} must be one whole number, two (h, w) or four (top, left, bottom, right), not {value!r}"
        )
    top, left, bottom, right = (integer(field, side, 0) for side in (values * 2)[:4])
    return top, left, bottom, right


def padding(value: object) -> Sides | str:
    """Explicit sides, or one of SAME_PADDINGS."""
    return choice("padding", value, SAME_PADDINGS) if isinstance(value, str) else sides("padding", value)


def split_padding(mode: str, totals: Sequence[Extent]) -> Sides:
    """Each axis's total as sides. The odd element goes after the data in "same_upper", before it otherwise."""
    top, left = (total // 2 if mode == "same_upper" else total - total // 2 for total in totals)
    return top, left, totals[0] - top, totals[1] - left


def window_padding(given: Sides | str, size: Sequence[Extent], extent: Pair, stride: Pair) -> Sides:
    """The sides of a sliding window's padding; "same" makes the output ceil(size / stride)."""
    if not isinstance(given, str):
        return given
    totals = [larger(0, k - 1 - (i - 1) % s) for i, k, s in zip(size, extent, stride, strict=True)]
    return split_padding(given, totals)
