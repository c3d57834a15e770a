"""The small tensors that a file computes from open sizes, where fixed shapes would give constants.

Each is a NumPy array of objects. An integer is an Extent, a boolean is an Extent of 0 or 1, and a float is an exact
Ratio, so floor(float(size) · scale) is a quotient of sizes.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from kernelwright.model.size_rules import SizeRules
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Size, UndecidedError, larger, reciprocal, smaller
from kernelwright.ops.upsample import exact_scale


@dataclass(frozen=True)
class Ratio:
    """Its denominator is positive."""

    numerator: Any
    denominator: Any = 1
    # For a float32 constant, and for its product with a whole size: the constant's relative distance from its fraction.
    error: Fraction = field(default=Fraction(0), compare=False)

    def __repr__(self) -> str:
        return f"{self.numerator}" if self.denominator == 1 else f"({self.numerator}) / ({self.denominator})"


def as_ratio(number: float) -> Ratio:
    """The fraction that a finite float stands for."""
    if number.is_integer():
        return Ratio(int(number))
    meant = exact_scale(abs(number)) * (1 if number > 0 else -1)
    return Ratio(meant.numerator, meant.denominator, Fraction(number) / meant - 1)


def require_exact_product(rules: SizeRules, product: Ratio, owner: str, *, upwards: bool = False) -> None:
    """For a product that is to be rounded down, or upwards. It refuses the sizes at which the product is whole, but
    float32 misses it on that side: there 90 × 1.3 is 116.99999."""
    # It misses k if k · |error| exceeds half the spacing of float32 on that side. That is 2⁻²⁵ · p, where p is the next
    # power of two; below k, p may be k itself. A reciprocal's multiplier holds 2³¹ · p / k.
    whole, error = product.numerator // product.denominator, product.error if upwards else -product.error
    if error <= 2**-25 or not isinstance(bounded := smaller(larger(whole, 1), 2**24), Size):
        return
    multiplier = reciprocal(bounded)[0] + 2**32 - 1
    misses = rules.is_negative(multiplier - math.floor(error * 2**56))
    misses *= rules.is_negative(product.numerator % product.denominator - 1)
    if upwards:
        misses *= rules.is_negative(2**31 - multiplier)
    subject = (
        f"{owner}: at this size float32 rounds its product to another integer, so use another size, "
        "or a fixed model without tiles; the result"
    )
    rules.require(whole + (misses if upwards else -misses), "<=" if upwards else ">=", whole, subject)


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
