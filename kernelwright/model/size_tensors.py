"""The small tensors that a file computes from open sizes, where fixed shapes would give constants.

Each is a NumPy array of objects. An integer is an Extent, a boolean is an Extent of 0 or 1, and a float is an exact
Ratio, so floor(float(size) · scale) is a quotient of sizes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Size, UndecidedError


@dataclass(frozen=True)
class Ratio:
    """Its denominator is positive."""

    numerator: Any
    denominator: Any = 1

    def __repr__(self) -> str:
        return f"{self.numerator}" if self.denominator == 1 else f"({self.numerator}) / ({self.denominator})"


def objects(values: Iterable[Any], shape: Sequence[int]) -> Array:
    return np.fromiter(values, object).reshape(shape)


def as_constant(array: Array, dtype: Any) -> Array | None:
    """The array with that NumPy dtype, if nothing in it is open."""
    if any(map(_is_open, array.flat)):
        return None
    numbers = [item.numerator / item.denominator if isinstance(item, Ratio) else item for item in array.flat]
    return np.array(numbers, dtype).reshape(array.shape)


def cannot_stay_open(role: str, *arrays: Array) -> UndecidedError:
    items = dict.fromkeys(
        repr(item) for array in arrays if array.dtype == object for item in array.flat if _is_open(item)
    )
    return UndecidedError(f"{role} cannot be computed from an open size, here {', '.join(items)}")


def _is_open(item: Any) -> bool:
    parts = (item.numerator, item.denominator) if isinstance(item, Ratio) else (item,)
    return any(isinstance(part, Size) for part in parts)
