"""A sequence's OpenCL launches as flat lists of prepared calls into the driver."""

import ctypes
import inspect
import os
import threading
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from kernelwright.backends.device import DeviceArray, Geometry, Step
from kernelwright.backends.opencl_devices import cl, require_own_driver
from kernelwright.errors import DeviceError
from kernelwright.gen.kernel import Launch
from kernelwright.ops.dtypes import Array

Call: TypeAlias = tuple[Any, ...]  # the arguments of one of the driver's functions

# To ask for the process's id at each launch would be a system call.
_forked = threading.Event()
os.register_at_fork(after_in_child=_forked.set)


@cache
def _driver() -> Any:
    """The loader that PyOpenCL is linked to.

    PyOpenCL's own launch always makes an event, which can cost a GPU more than a small kernel does.
    """
    return ctypes.CDLL(inspect.getfile(cl.Kernel))


def _call_each(function: Any, calls: Iterable[Call], action: str) -> None:
    if _forked.is_set():
        require_own_driver()
    for call in calls:
        if status := function(*call):
            raise DeviceError(f"OpenCL failed while {action}: {cl.status_code.to_string(status, 'error %d')}")


def set_argument(function: Any, launch: Launch, name: str, array: DeviceArray) -> Any:
    """Returns the buffer that it has set, which a pyopencl.Kernel does not keep alive."""
    memory = array.base_data
    if name in launch.offsets:
        function.set_arg(len(launch.args) + launch.offsets.index(name), np.uint64(array.offset))
    elif array.offset:  # as for a user's own kernel between the tuner's guards
        memory = memory.get_sub_region(array.offset, array.nbytes)
    function.set_arg(launch.args.index(name), memory)
    return memory


def _pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class Launches:
    """Each launch of the steps has a pyopencl.Kernel of its own, so that its arguments stay set.

    The prepared calls point into this object's copy of a geometry's numbers, so they serve every size.
    """

    def __init__(self, queue: Any, steps: Sequence[Step], port_count: int) -> None:
        self.geometry: Geometry | None = None  # the size that they are set to
        self.has_arena = False  # whether their arena is still the sequence's
        kernels = [step.program.kernel for step in steps]
        self._extents = np.zeros(sum(len(kernel.extents) for kernel in kernels), np.int32)
        self._grids = np.zeros(sum(len(kernel.grids) for kernel in kernels), np.uintp)
        self._offsets = np.zeros(sum(len(step.placed) for step in steps), np.uint64)
        self._arena = np.zeros(1, np.uintp)  # its handle
        self._kept: list[Any] = []  # the calls hold bare handles of these
        self._users: list[list[tuple[Any, Launch, str]]] = [[] for _ in range(port_count)]  # each port's arguments
        self._arena_calls: list[Call] = []
        self._size_calls: list[list[Call]] = []  # for each step
        self._launch_calls: list[list[Call]] = []  # for each step
        self._running_calls: list[Call] = []
        self._enqueue = _driver().clEnqueueNDRangeKernel
        extents, grids, offsets = self._extents, self._grids, self._offsets
        for step, kernel in zip(steps, kernels, strict=True):
            self._size_calls.append([])
            self._launch_calls.append([])
            for launch in kernel.launches:
                self._record(queue, step, launch, extents[: len(kernel.extents)], grids, offsets)
                grids = grids[len(launch.grid) :]
            extents, offsets = extents[len(kernel.extents) :], offsets[len(step.placed) :]

    def _record(self, queue: Any, step: Step, launch: Launch, extents: Array, grid: Array, offsets: Array) -> None:
        """Adds a launch of the last step. The arrays start where its numbers will lie."""
        program: Any = step.program
        self._kept.append(function := cl.Kernel(program.built, launch.function))
        handle, count = ctypes.c_void_p(function.int_ptr), len(launch.args)

        def setting(index: int, value: Array) -> Call:
            return handle, index, ctypes.c_size_t(value.nbytes), _pointer(value)

        for index, name in enumerate(launch.args):
            if name in step.ports:
                self._users[step.ports[name]].append((function, launch, name))
            elif name in step.placed:
                offset = offsets[step.placed.index(name) :][:1]
                self._arena_calls.append(setting(index, self._arena))
                self._size_calls[-1].append(setting(count + launch.offsets.index(name), offset))
            else:
                self._kept.append(set_argument(function, launch, name, step.arrays[name]))
        if launch.takes_sizes:
            self._size_calls[-1].append(setting(count + len(launch.offsets), extents))
        local = (ctypes.c_size_t * len(launch.local))(*launch.local) if launch.local else None
        where = ctypes.c_void_p(queue.int_ptr), handle
        self._launch_calls[-1].append((*where, len(launch.grid), None, _pointer(grid), local, 0, None, None))

    def resize(self, geometry: Geometry, arena: DeviceArray) -> None:
        """The driver copies a launch's arguments when it is enqueued, so this does not disturb earlier launches."""
        self.geometry, running = None, geometry.running.tolist()
        self._extents[:], self._grids[:], self._offsets[:] = geometry.extents, geometry.grids, geometry.offsets
        calls = [call for step in running for call in self._size_calls[step]]
        if self._arena_calls and not self.has_arena:
            self._arena[0] = arena.base_data.int_ptr
            calls += self._arena_calls
        _call_each(_driver().clSetKernelArg, calls, "setting a kernel's arguments")
        self._running_calls = [call for step in running for call in self._launch_calls[step]]
        self.geometry, self.has_arena = geometry, True

    def bind(self, port: int, array: DeviceArray) -> list[Any]:
        """Returns the buffers that the caller must keep alive."""
        return [set_argument(*user, array) for user in self._users[port]]

    def enqueue(self) -> None:
        _call_each(self._enqueue, self._running_calls, "launching a kernel")

    def enqueue_step(self, step: int) -> None:
        _call_each(self._enqueue, self._launch_calls[step], "launching a kernel")
