"""Element types. A new one is a record here, and its loads and stores in each dialect's vector vocabulary."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernelwright.errors import InputError, suggestion

Array: TypeAlias = NDArray[Any]
# As text: NumPy would import its random package to evaluate it, at a cost to every start.
Rng: TypeAlias = "np.random.Generator"


@dataclass(frozen=True)
class DType:
    name: str
    numpy_name: str
    itemsize: int
    kind: Literal["float", "quantized", "integer", "bool"]
    wide: str  # the dtype that kernels compute and sum in
    precision: float = 0.0  # the relative error that a test allows for storing a result
    fraction_bits: int = 0  # of a float

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bf16":  # NumPy learns it from this import, which only the programs that use it pay for
            import ml_dtypes  # noqa: F401
        return np.dtype(self.numpy_name)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_signed(self) -> bool:
        return self.is_float or self.numpy.kind == "i"

    @property
    def is_narrow(self) -> bool:
        """Whether it holds less than kernels compute in."""
        return self.wide != self.name

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or a boolean."""
        return (0, 1) if self.kind == "bool" else (int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max))

    @property
    def max_exponent(self) -> int:
        """A float's normal numbers have the exponents from 1 - this to this."""
        return (1 << (8 * self.itemsize - self.fraction_bits - 2)) - 1

    @property
    def largest(self) -> float:
        """The greatest finite value of a float."""
        return math.ldexp(2 - 2.0**-self.fraction_bits, self.max_exponent)

    @property
    def has_short_range(self) -> bool:
        """Whether it is a float that overflows and underflows sooner than f32."""
        return self.is_float and self.max_exponent < DTYPES["f32"].max_exponent

    @property
    def bits(self) -> str:
        """The unsigned dtype of the same size, for code that moves elements without reading them."""
        return f"u{8 * self.itemsize}"


class _BuiltIn(dict[str, DType]):
    """Lists the dtypes of the built-in operators. Those that only own kernels have can be looked up in it too."""

    def __missing__(self, name: str) -> DType:
        return ALL_DTYPES[name]


# Exports number the dtypes in this order, so a new one comes last.
ALL_DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f32", "float32", 4, "float", wide="f32", precision=1e-6, fraction_bits=23),
        DType("f16", "float16", 2, "float", wide="f32", precision=1e-3, fraction_bits=10),
        DType("u8", "uint8", 1, "quantized", wide="i32"),
        DType("i8", "int8", 1, "quantized", wide="i32"),
        DType("u16", "uint16", 2, "integer", wide="i32"),
        DType("i16", "int16", 2, "integer", wide="i32"),
        DType("u32", "uint32", 4, "integer", wide="u32"),
        DType("i32", "int32", 4, "integer", wide="i32"),
        DType("i64", "int64", 8, "integer", wide="i64"),
        DType("bool", "bool", 1, "bool", wide="i32"),  # 0 or 1
        DType("u64", "uint64", 8, "integer", wide="u64"),
        DType("f64", "float64", 8, "float", wide="f64", precision=1e-12, fraction_bits=52),
        DType("bf16", "bfloat16", 2, "float", wide="f32", precision=4e-3, fraction_bits=7),
    )
}
DTYPES = _BuiltIn((name, dtype) for name, dtype in ALL_DTYPES.items() if name != "f64")
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.is_float)
QUANTIZED = tuple(name for name, dtype in DTYPES.items() if dtype.kind == "quantized")
INTEGERS = tuple(name for name, dtype in DTYPES.items() if dtype.kind in ("quantized", "integer"))

_NAMES = {spelling: name for name, dtype in ALL_DTYPES.items() for spelling in (name, dtype.numpy_name)}


def dtype_name(value: object, field: str = "dtype", among: Collection[str] = DTYPES) -> str:
    """The short name ("f32") of a dtype given in any letter case, by NumPy's name or as a NumPy type."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = np.dtype(value).name
    name = _NAMES.get(value.strip().lower()) if isinstance(value, str) else None
    if name is None or name not in among:
        raise InputError(f"{field} {value!r} is not supported; {suggestion(value, among)}")
    return name


def is_floating(dtype: DTypeLike) -> bool:
    """Whether a NumPy type is a float. Its `kind` does not tell, because that of bfloat16 is "V"."""
    dtype = np.dtype(dtype)
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def operand_dtype(dtype: str) -> str:
    """What a formula takes a tensor of that dtype as, and what a constant for it is stored in: f32 for any float."""
    return "f32" if DTYPES[dtype].is_float else dtype


def constant_dtype(constant: Array) -> str:
    """The dtype that a model's constant is stored in."""
    return "f32" if is_floating(constant.dtype) else dtype_name(constant.dtype)


def truncation_dtype(dtype: str) -> str:
    """The integer that a float saturates to on its way to the integer `dtype`."""
    return "i64" if dtype == "u32" else DTYPES[dtype].wide


def converted(array: Array, dtype: str) -> Array:
    """The array as kernels convert it: as C does, and with a defined result where C has none.

    A float is truncated and saturates to `truncation_dtype`, with 0 for NaN. An integer wraps around.
    """
    with np.errstate(over="ignore"):
        if is_floating(array.dtype) and dtype in INTEGERS:
            between, values = DTYPES[truncation_dtype(dtype)], array.astype(np.float64)
            low, high = between.limits
            whole = np.where((values >= low) & (values < float(high + 1)), values, 0).astype(between.numpy)
            lowest, highest = between.numpy.type(low), between.numpy.type(high)
            array = np.where(values < low, lowest, np.where(values >= float(high + 1), highest, whole))
        elif not is_floating(array.dtype) and dtype in FLOATS:
            array = array.astype(np.float32)
        return array.astype(DTYPES[dtype].numpy, order="C")


def float_tolerance(dtype: str, roundings: int = 1) -> float:
    """The relative L2 error of a result that is computed in f32 and rounded to `dtype` that many times."""
    return max(1e-5, roundings * DTYPES[dtype].precision)


def tolerance_with_ties(tolerance: float) -> float:
    """For results that depend on comparisons of values which have that error.

    Where two values nearly tie, rounding moves an index or turns a comparison. The share of such places grows with the
    error, and the L2 error with the root of that share.
    """
    return 0.03 + 2 * math.sqrt(tolerance)


def is_finite(array: Array) -> bool:
    """The extremes show any infinity or NaN, and take no memory of the array's size."""
    return bool(np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0)))


def random_input(rng: Rng, shape: tuple[int, ...], dtype: str) -> Array:
    """Test data for a model, which does not tell what its inputs mean.

    An i32 or i64 may be an index, a length or a mask, and 0 and 1 suit all of those. Narrow ones are pixels or samples.
    """
    if dtype in ("i32", "i64"):
        return rng.integers(0, 2, shape, DTYPES[dtype].numpy)
    return random_array(rng, shape, dtype)


def random_array(rng: Rng, shape: tuple[int, ...], dtype: str) -> Array:
    """Test data: uniform in [-1, 1) for floats, over the whole range for integers."""
    element = DTYPES[dtype]
    if element.is_float:
        return (rng.random(shape, dtype=np.float32) * 2 - 1).astype(element.numpy, copy=False)
    return rng.integers(*element.limits, shape, dtype=element.numpy, endpoint=True)
