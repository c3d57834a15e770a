"""An exported library with the prefix "kw", called through its C interface."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from kernelwright import Quant
from kernelwright.ops.convolution import WEIGHT_ORDERS
from kernelwright.ops.dtypes import Array


class StatusError(Exception):
    """Its text is the library's."""


class _Quant(ctypes.Structure):
    _fields_ = (("scale", c_float), ("zero_point", c_int32))


class _Operands(ctypes.Structure):
    _fields_ = (
        ("weights", c_void_p),
        ("weights_order", c_int),
        ("bias", c_void_p),
        ("input_quant", _Quant),
        ("weight_quant", _Quant),
        ("output_quant", _Quant),
        ("weight_scales", c_void_p),
        ("constants", c_void_p),
    )


class _Options(ctypes.Structure):
    _fields_ = (("threads", c_int), ("variant", c_void_p))


def _pointers(addresses: Sequence[int]) -> Any:
    return (c_void_p * len(addresses))(*addresses)


def _operands(given: dict[str, Any]) -> tuple[_Operands, dict[str, Array]]:
    """What `Runtime.plan` takes, as the C struct and the arrays that it points to."""
    operands = _Operands()
    arrays: dict[str, Array] = {
        name: np.ascontiguousarray(given[name]) for name in ("weights", "bias") if name in given
    }
    if "bias" in arrays and arrays["bias"].dtype.kind == "f":
        arrays["bias"] = arrays["bias"].astype(np.float32)
    for name, quant in given.items():
        if isinstance(quant, Quant):
            setattr(operands, name, _Quant(np.ravel(quant.scale)[0], quant.zero_point))
            if np.ndim(quant.scale):
                arrays["weight_scales"] = np.array(quant.scale, np.float32)
    for name, array in arrays.items():
        setattr(operands, name, array.ctypes.data)
    operands.weights_order = (None, *WEIGHT_ORDERS).index(given.get("weights_order"))
    return operands, arrays


class CLibrary:
    """Plans last as long as the process."""

    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path))
        self.c.kw_status_text.restype = c_char_p

    def _require(self, status: int) -> None:
        if status:
            raise StatusError(self.c.kw_status_text(status).decode())

    def _find(self, function: str, text: str) -> c_void_p:
        kernel = c_void_p()
        self._require(self.c[function](text.encode(), byref(kernel)))
        return kernel

    def name_of(self, problem: str) -> str:
        name: bytes = ctypes.cast(self._find("kw_find_problem", problem), POINTER(c_char_p))[0]
        return name.decode()

    def _scratch_bytes(self, function: str, plan: c_void_p) -> int:
        ask = self.c[function]
        ask.restype = c_size_t
        return int(ask(plan))

    def bind(
        self, name: str, given: dict[str, Any], inputs: Sequence[Array], outputs: Sequence[Array], threads: int = 0
    ) -> Callable[[], None]:
        """A call that runs the kernel on the CPU, on arrays that the caller keeps alive."""
        (operands, _arrays), plan = _operands(given), c_void_p()
        self._require(
            self.c.kw_create(self._find("kw_find", name), byref(operands), byref(_Options(threads)), byref(plan))
        )
        scratch = np.empty(self._scratch_bytes("kw_scratch_bytes", plan), np.uint8)
        lists = [_pointers([array.ctypes.data for array in arrays]) for arrays in (inputs, outputs)]
        arguments = plan, *lists, scratch.ctypes.data_as(c_void_p), c_size_t(scratch.size)
        return lambda: self._require(self.c.kw_run(*arguments))

    def bind_opencl(
        self, name: str, given: dict[str, Any], inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Callable[[], None]:
        """A call that enqueues the kernel on the queue of its pyopencl arrays."""
        import pyopencl as cl

        (operands, _arrays), plan, queue = _operands(given), c_void_p(), inputs[0].queue
        kernel = self._find("kw_find", name)
        self._require(self.c.kw_cl_create(kernel, byref(operands), c_void_p(queue.int_ptr), None, byref(plan)))
        size = max(1, self._scratch_bytes("kw_cl_scratch_bytes", plan))
        scratch = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
        self._require(self.c.kw_cl_set_scratch(plan, c_void_p(scratch.int_ptr), c_size_t(0)))
        lists = [_pointers([array.base_data.int_ptr for array in arrays]) for arrays in (inputs, outputs)]
        return lambda: self._require(self.c.kw_cl_run(plan, *lists))
