"""Element types and their names."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernelwright.errors import InputError, suggestion

Array: TypeAlias = NDArray[Any]
# As text: NumPy would import its random package to evaluate it, at a cost to every start.
Rng: TypeAlias = "np.random.Generator"

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "u8": np.dtype(np.uint8),
    "i8": np.dtype(np.int8),
    "u16": np.dtype(np.uint16),
    "i16": np.dtype(np.int16),
    "u32": np.dtype(np.uint32),
    "i32": np.dtype(np.int32),
}
FLOATS = ("f32", "f16")
QUANTIZED = ("u8", "i8")

_NAMES = {name: name for name in DTYPES} | {dtype.name: name for name, dtype in DTYPES.items()}


def dtype_name(value: object, field: str = "dtype") -> str:
    """The short name ("f32") of a dtype given in any letter case, by NumPy's name or as a NumPy type."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = np.dtype(value).name
    name = _NAMES.get(value.strip().lower()) if isinstance(value, str) else None
    if name is None:
        raise InputError(f"{field} {value!r} is not supported; {suggestion(value, DTYPES)}")
    return name


def random_array(rng: Rng, shape: tuple[int, ...], dtype: str) -> Array:
    """Test data: uniform in [-1, 1) for floats, over the whole range for integers."""
    if dtype in FLOATS:
        return (rng.random(shape, dtype=np.float32) * 2 - 1).astype(DTYPES[dtype], copy=False)
    limits = np.iinfo(DTYPES[dtype])
    return rng.integers(limits.min, limits.max, shape, dtype=DTYPES[dtype], endpoint=True)
