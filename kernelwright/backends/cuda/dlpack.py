"""DLPack, through which arrays on a GPU pass between libraries with no copy.

NumPy makes the capsules that we hand out, and the producers free those that we read. So no C code calls back into
Python, which it might do while the interpreter ends.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

CUDA, CUDA_MANAGED = 2, 13  # of DLDeviceType
NO_WAIT = -1  # as a stream: the producer need not order its work before ours

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODES = {kind: code for code, kind in _KINDS.items()}


class _Tensor(ctypes.Structure):
    """A DLTensor, with which a DLManagedTensor starts."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Exchange(ctypes.Structure):
    """A DLPackExchangeAPI."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("unused", ctypes.c_void_p * 5),
        ("current_work_stream", ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int32, ctypes.c_void_p)),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Described(NamedTuple):
    """Another library's array. Its memory stays valid while `capsule` lives."""

    capsule: object
    address: int
    shape: tuple[int, ...]
    dtype: str  # as NumPy names it
    is_contiguous: bool


def described(capsule: object) -> Described:
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    shape, kind = tuple(tensor.shape[: tensor.ndim]), _KINDS.get(tensor.code, "unknown")
    dtype = kind + str(tensor.bits) * (kind != "bool") + f"x{tensor.lanes}" * (tensor.lanes > 1)
    strides = enumerate(tensor.strides[: tensor.ndim]) if tensor.strides and 0 not in shape else ()
    is_contiguous = all(shape[axis] == 1 or stride == math.prod(shape[axis + 1 :]) for axis, stride in strides)
    return Described(capsule, tensor.data + tensor.byte_offset, shape, dtype, is_contiguous)


def capsule_for(owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], gpu: int) -> object:
    """A capsule of a contiguous array on a GPU, which keeps `owner` alive."""
    interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": f"=u{dtype.itemsize}"}
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id, tensor.code = CUDA, gpu, _CODES[dtype.name.rstrip("0123456789")]
    return capsule


@cache
def _stream_query(array_type: type) -> Callable[..., int] | None:
    capsule = getattr(array_type, "__dlpack_c_exchange_api__", None)
    table = capsule and _Exchange.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    return table.current_work_stream if table and table.version[0] == 1 else None


def current_stream(array: object, gpu: int) -> int | None:
    """The stream on which the array's library now works, if it tells, as PyTorch does. 0 is the default stream."""
    query, stream = _stream_query(type(array)), ctypes.c_void_p()  # type: ignore[arg-type]
    return None if query is None or query(CUDA, gpu, ctypes.byref(stream)) else stream.value or 0
