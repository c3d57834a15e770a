"""C kernels as programs, and a sequence of them that runs in one call into C. The structures are sequence.h's."""

import _ctypes
import ctypes
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import load_library, process_machine
from kernelwright.backends.device import Device, Geometry, LaunchSequence, Program, Step
from kernelwright.backends.ports import Ports
from kernelwright.backends.threads import Threads
from kernelwright.errors import DeviceError
from kernelwright.gen.kernel import Kernel
from kernelwright.ops.dtypes import Array

# NumPy keeps an array's data pointer right after the object's header. Reading it there takes a tenth
# of the time of `array.ctypes.data`, which would be most of a small call.
_DATA_OFFSET = object.__basicsize__
_size_t_at = ctypes.c_size_t.from_address
_TILE_DATA_REQUEST = 158, 0x1023, 18  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)


def address(array: Array) -> int:
    return _size_t_at(id(array) + _DATA_OFFSET).value


def request_amx() -> bool:
    """Asks Linux to let all of this process's threads use AMX's tiles, and returns whether they may.

    Without that, a tile instruction ends the process. A forked child keeps the permission, but a new program does not.
    """
    if (os.uname().sysname, process_machine()) != ("Linux", "x86_64"):
        return False
    return bool(ctypes.CDLL(None).syscall(*map(ctypes.c_long, _TILE_DATA_REQUEST)) == 0)


class _Binding(ctypes.Structure):
    _fields_ = (("buffer", ctypes.c_size_t), ("array", ctypes.c_size_t))


class _Step(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("buffers", ctypes.c_void_p),
        ("bindings", ctypes.POINTER(_Binding)),
        ("binding_count", ctypes.c_size_t),
        ("flushes_subnormals", ctypes.c_bool),
    )


class _Sequence(ctypes.Structure):
    _fields_ = (("steps", ctypes.c_void_p), ("step_count", ctypes.c_size_t))


class CpuProgram(Program):
    def __init__(self, device: Device, kernel: Kernel, cache: Cache) -> None:
        super().__init__(device, kernel)
        # The device may have been opened in another process, as a tuner's worker's is.
        if "-mamx-tile" in kernel.flags and not request_amx():
            raise DeviceError(
                "the kernel uses AMX, which the system does not allow this process; that takes Linux 5.16 or later, "
                "and no thread with a small signal stack"
            )
        self._library = load_library(kernel.body, kernel.flags, cache)
        self.runtime = Threads.library(cache)

    def _set_up(self, arrays: Mapping[str, Array]) -> None:
        addresses = np.array([*self.addresses(arrays), 0], np.uintp)
        step = self.c_step("kw_setup", address(addresses), {})
        sequence, threads = _Sequence(ctypes.addressof(step), 1), self.device.target.cores if Threads.usable else 1
        self.runtime.kw_run_sequence(ctypes.byref(sequence), None, threads)

    def addresses(self, arrays: Mapping[str, Array]) -> list[int]:
        """One for each of the kernel's buffers, or 0 if it is not among the arrays."""
        return [address(arrays[b.name]) if b.name in arrays else 0 for b in self.kernel.buffers]

    def c_step(self, entry: str, buffers: int, ports: Mapping[str, int]) -> _Step:
        """`buffers` is the address of a table that has the buffers' addresses, and then that of the extents."""
        bindings = [_Binding(index, ports[b.name]) for index, b in enumerate(self.kernel.buffers) if b.name in ports]
        return _Step(
            # A function that ctypes looked up by name would be part of a reference cycle, and keep the library
            # loaded until the collector ran.
            _ctypes.dlsym(self._library._handle, entry),
            buffers,
            (_Binding * len(bindings))(*bindings),
            len(bindings),
            self.kernel.flushes_subnormals,
        )


class CpuSequence(LaunchSequence):
    """All steps' addresses lie in one table and their extents in another, so a resize is a few array copies."""

    def __init__(self, device: Device, steps: Sequence[Step], ports: Ports) -> None:
        super().__init__(device, steps)
        programs = [cast(CpuProgram, step.program) for step in steps]
        self._extents = np.zeros(sum(len(program.kernel.extents) for program in programs), np.int32)
        self._addresses = np.zeros(sum(len(program.kernel.buffers) + 1 for program in programs), np.uintp)
        recorded, placed, first_address, first_extent = [], [], 0, 0
        for program, step in zip(programs, steps, strict=True):
            row = [*program.addresses(step.arrays), address(self._extents[first_extent:])]
            self._addresses[first_address : first_address + len(row)] = row
            recorded.append(program.c_step("kw_run", address(self._addresses[first_address:]), step.ports))
            names = [buffer.name for buffer in program.kernel.buffers]
            placed += [first_address + names.index(name) for name in step.placed]
            first_address, first_extent = first_address + len(row), first_extent + len(program.kernel.extents)
        self._placed = np.array(placed, np.intp)  # the entries of `_addresses` that point into the arena
        # A row of bytes for each step. ctypes keeps alive the bindings that they point to.
        table = memoryview((_Step * len(steps))(*recorded))
        self._recorded = np.frombuffer(table, np.uint8).reshape(len(steps), -1)
        self._running = self._recorded.copy()  # it starts with the geometry's steps
        self._sequence = _Sequence(address(self._running), 0)
        self._whole = ctypes.byref(self._sequence)
        self._parts = [ctypes.byref(_Sequence(address(row), 1)) for row in self._running]
        self.pointers: Any = (ctypes.c_void_p * len(ports.tensors))()
        # ctypes releases the GIL for the call.
        self._run_sequence, self._threads = programs[0].runtime.kw_run_sequence, device.target.cores

    def _resize(self, geometry: Geometry) -> None:
        # A C kernel computes its grids from its extents.
        self._extents[:] = geometry.extents
        if self.arena_bytes:
            self._addresses[self._placed] = geometry.offsets + address(self.arena)
        self._sequence.step_count = count = len(geometry.running)
        self._recorded.take(geometry.running, 0, self._running[:count])

    def run_simple(self, geometry: Geometry, x: Any, y: Any) -> Any:
        # The loops and calls of `run` would double the time of a small kernel's call.
        if not (simple := geometry.ports.simple):
            return None
        forms, x_bytes, y_bytes = simple
        if y is None:
            (y,) = self.new_outputs(geometry.ports)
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
            if geometry is not self.geometry:
                self.resize(geometry)
            pointers[0], pointers[1] = x_start, y_start
            self._run_sequence(self._whole, pointers, self._threads if Threads.usable else 1)
        return y

    def run(self, geometry: Geometry, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        ports = geometry.ports
        outputs = self.new_outputs(ports) if outputs is None else outputs
        arrays, starts = [*inputs, *outputs], []
        for position, (tensor, shape, dtype) in enumerate(ports.forms):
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
            if geometry is not self.geometry:
                self.resize(geometry)
            self.pointers[:] = starts
            self.launch()
        return outputs

    def bind(self, arrays: Sequence[Array]) -> None:
        self.pointers[:] = [address(array) for array in arrays]

    def launch(self) -> None:
        self._run_sequence(self._whole, self.pointers, self._threads if Threads.usable else 1)

    def launch_step(self, index: int) -> None:
        self._run_sequence(self._parts[index], self.pointers, self._threads if Threads.usable else 1)
