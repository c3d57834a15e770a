"""C kernels as programs, and a sequence of them that runs in one call into C. The structures are sequence.h's."""

import _ctypes
import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import load_library
from kernelwright.backends.device import Device, LaunchSequence, Program, Step
from kernelwright.backends.ports import Ports
from kernelwright.backends.threads import Threads
from kernelwright.gen.kernel import Kernel
from kernelwright.ops.dtypes import DTYPES, Array

# NumPy keeps an array's data pointer right after the object's header. Reading it there takes a tenth
# of the time of `array.ctypes.data`, which would be most of a small call.
_DATA_OFFSET = object.__basicsize__
_size_t_at = ctypes.c_size_t.from_address


def address(array: Array) -> int:
    return _size_t_at(id(array) + _DATA_OFFSET).value


class _Binding(ctypes.Structure):
    _fields_ = (("buffer", ctypes.c_size_t), ("array", ctypes.c_size_t))


class _Step(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("buffers", ctypes.POINTER(ctypes.c_void_p)),
        ("bindings", ctypes.POINTER(_Binding)),
        ("binding_count", ctypes.c_size_t),
        ("flushes_subnormals", ctypes.c_bool),
    )


class _Sequence(ctypes.Structure):
    _fields_ = (("steps", ctypes.c_void_p), ("step_count", ctypes.c_size_t))


class CpuProgram(Program):
    def __init__(self, device: Device, kernel: Kernel, cache: Cache) -> None:
        super().__init__(device, kernel)
        self._library = load_library(kernel.body, kernel.flags, cache)
        self._extents = np.array(kernel.extents, np.int32)
        self.runtime = Threads.library(cache)

    def _set_up(self, arrays: Mapping[str, Array]) -> None:
        step = self._c_step("kw_setup", arrays, {})
        sequence, threads = _Sequence(ctypes.addressof(step), 1), self.device.target.cores if Threads.usable else 1
        self.runtime.kw_run_sequence(ctypes.byref(sequence), None, threads)

    def recorded(self, step: Step) -> _Step:
        return self._c_step("kw_run", step.arrays, step.ports)

    def _c_step(self, entry: str, arrays: Mapping[str, Array], ports: Mapping[str, int]) -> _Step:
        buffers = self.kernel.buffers
        addresses = [address(arrays[b.name]) if b.name in arrays else None for b in buffers]
        addresses += [address(self._extents)] * bool(self.kernel.extents)
        bindings = [_Binding(index, ports[b.name]) for index, b in enumerate(buffers) if b.name in ports]
        return _Step(
            # A function that ctypes looked up by name would be part of a reference cycle, and keep the library
            # loaded until the collector ran.
            _ctypes.dlsym(self._library._handle, entry),
            (ctypes.c_void_p * len(addresses))(*addresses),
            (_Binding * len(bindings))(*bindings),
            len(bindings),
            self.kernel.flushes_subnormals,
        )


class CpuSequence(LaunchSequence):
    def __init__(self, device: Device, steps: Sequence[Step], ports: Ports) -> None:
        super().__init__(device, steps, ports)
        programs = [cast(CpuProgram, step.program) for step in steps]
        # ctypes keeps alive the arrays that these structures point to.
        self._steps = (_Step * len(steps))(*map(CpuProgram.recorded, programs, steps))
        self._whole = self._part(0, len(steps))
        self._parts = [self._part(index, 1) for index in range(len(steps))]
        self.pointers: Any = (ctypes.c_void_p * len(ports.tensors))()
        # ctypes releases the GIL for the call.
        self._run_sequence, self._threads = programs[0].runtime.kw_run_sequence, device.target.cores
        self._expected = [(t, t.shape, DTYPES[t.dtype].numpy) for t in ports.tensors]
        self._simple = None
        if len(ports.inputs) == len(ports.outputs) == 1 and not ports.check_values:
            (x, *x_form), (y, *y_form) = self._expected
            self._simple = (*x_form, *y_form), x.nbytes, y.nbytes

    def _part(self, first: int, count: int) -> Any:
        return ctypes.byref(_Sequence(ctypes.addressof(self._steps) + first * ctypes.sizeof(_Step), count))

    def run_simple(self, x: Any, y: Any) -> Any:
        # The loops and calls of `run` would double the time of a small kernel's call.
        if not self._simple:
            return None
        forms, x_bytes, y_bytes = self._simple
        if y is None:
            (y,) = self._new_outputs()
        if not (
            type(x) is type(y) is np.ndarray
            and (x.shape, x.dtype, y.shape, y.dtype) == forms
            and x.flags.carray
            and y.flags.carray
        ):
            return None
        x_start, y_start = _size_t_at(id(x) + _DATA_OFFSET).value, _size_t_at(id(y) + _DATA_OFFSET).value
        if -y_bytes < y_start - x_start < x_bytes:
            return None
        pointers = self.pointers
        with self.lock:
            pointers[0], pointers[1] = x_start, y_start
            self._run_sequence(self._whole, pointers, self._threads if Threads.usable else 1)
        return y

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        ports, outputs = self.ports, self._new_outputs() if outputs is None else outputs
        arrays, starts = [*inputs, *outputs], []
        for position, (tensor, shape, dtype) in enumerate(self._expected):
            array = arrays[position]
            if not (type(array) is np.ndarray and array.shape == shape and array.dtype == dtype and array.flags.carray):
                if position < len(inputs):
                    array = arrays[position] = ports.host_input(tensor, array)
                else:
                    ports.check_host_output(tensor, array)
            starts.append(address(array))
        ports.refuse_overlap(starts)
        if ports.check_values:
            ports.check_values(arrays[: len(inputs)])
        with self.lock:
            self.pointers[:] = starts
            self.launch()
        return outputs

    def bind(self, arrays: Sequence[Array]) -> None:
        self.pointers[:] = [address(array) for array in arrays]

    def launch(self) -> None:
        self._run_sequence(self._whole, self.pointers, self._threads if Threads.usable else 1)

    def launch_step(self, index: int) -> None:
        self._run_sequence(self._parts[index], self.pointers, self._threads if Threads.usable else 1)
