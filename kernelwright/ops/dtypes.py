"""Element types. A new one is a record here, and its loads and stores in each dialect's vector vocabulary."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernelwright.errors import InputError, suggestion

Array: TypeAlias = NDArray[Any]
# As text: NumPy would import its random package to evaluate it, at a cost to every start.
Rng: TypeAlias = "np.random.Generator"


@dataclass(frozen=True)
class DType:
    name: str
    numpy: np.dtype[Any]
    kind: Literal["float", "quantized", "integer"]
    wide: str  # the dtype that kernels compute and sum in
    precision: float = 0.0  # the relative error that a test allows for storing a result

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_narrow(self) -> bool:
        """Whether it holds less than kernels compute in."""
        return self.wide != self.name

    @property
    def bits(self) -> str:
        """The unsigned dtype of the same size, for code that moves elements without reading them."""
        return f"u{8 * self.itemsize}"


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f32", np.dtype(np.float32), "float", wide="f32", precision=1e-6),
        DType("f16", np.dtype(np.float16), "float", wide="f32", precision=1e-3),
        DType("u8", np.dtype(np.uint8), "quantized", wide="i32"),
        DType("i8", np.dtype(np.int8), "quantized", wide="i32"),
        DType("u16", np.dtype(np.uint16), "integer", wide="i32"),
        DType("i16", np.dtype(np.int16), "integer", wide="i32"),
        DType("u32", np.dtype(np.uint32), "integer", wide="u32"),
        DType("i32", np.dtype(np.int32), "integer", wide="i32"),
    )
}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.is_float)
QUANTIZED = tuple(name for name, dtype in DTYPES.items() if dtype.kind == "quantized")

_NAMES = {name: name for name in DTYPES} | {dtype.numpy.name: name for name, dtype in DTYPES.items()}


def dtype_name(value: object, field: str = "dtype") -> str:
    """The short name ("f32") of a dtype given in any letter case, by NumPy's name or as a NumPy type."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = np.dtype(value).name
    name = _NAMES.get(value.strip().lower()) if isinstance(value, str) else None
    if name is None:
        raise InputError(f"{field} {value!r} is not supported; {suggestion(value, DTYPES)}")
    return name


def float_tolerance(dtype: str, roundings: int = 1) -> float:
    """The relative L2 error of a result that is computed in f32 and rounded to `dtype` that many times."""
    return max(1e-5, roundings * DTYPES[dtype].precision)


def is_finite(array: Array) -> bool:
    """The extremes show any infinity or NaN, and take no memory of the array's size."""
    return bool(np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0)))


def random_array(rng: Rng, shape: tuple[int, ...], dtype: str) -> Array:
    """Test data: uniform in [-1, 1) for floats, over the whole range for integers."""
    element = DTYPES[dtype]
    if element.is_float:
        return (rng.random(shape, dtype=np.float32) * 2 - 1).astype(element.numpy, copy=False)
    limits = np.iinfo(element.numpy)
    return rng.integers(limits.min, limits.max, shape, dtype=element.numpy, endpoint=True)
