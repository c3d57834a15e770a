"""The OpenCL back end, on PyOpenCL."""

import ctypes
import inspect
import math
import os
import sqlite3
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from kernelwright.backends.cache import Cache, digest
from kernelwright.backends.cpu import available_memory
from kernelwright.backends.device import Device, DeviceArray, Instance, Program, WorkGroupError
from kernelwright.backends.opencl_devices import (
    cl,
    describe,
    list_devices,
    require_own_driver,
    select_device,
    shortfall,
)
from kernelwright.errors import BuildError, DeviceError, InputError
from kernelwright.gen.kernel import ALIGNMENT, Kernel, Launch
from kernelwright.ops.dtypes import DTYPES, Array

# To ask for the process's id at each launch would be a system call.
_forked = threading.Event()
os.register_at_fork(after_in_child=_forked.set)


@contextmanager
def driver_errors(doing: str) -> Iterator[None]:
    require_own_driver()
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"OpenCL failed while {doing}: {error}") from error


_builders: list[None] = []
_builders_lock, _builders_filter = threading.Lock(), ExitStack()


@contextmanager
def _without_compiler_warnings() -> Iterator[None]:
    """NVIDIA's log is never empty. Filters are the whole process's, so threads that build together share one."""
    with _builders_lock:
        if not _builders:
            _builders_filter.enter_context(warnings.catch_warnings(action="ignore", category=cl.CompilerWarning))
        _builders.append(None)
    try:
        yield
    finally:
        with _builders_lock:
            _builders.pop()
            if not _builders:
                _builders_filter.close()


@cache
def _shared_queue(device: Any) -> Any:
    """One in-order queue a device, so that arrays pass between runtimes."""
    return cl.CommandQueue(cl.Context([device]))


@cache
def _enqueue_function() -> Any:
    """clEnqueueNDRangeKernel, from the loader that PyOpenCL is linked to.

    PyOpenCL's own call always makes an event, which can cost a GPU more than a small kernel does.
    """
    return ctypes.CDLL(inspect.getfile(cl.Kernel)).clEnqueueNDRangeKernel


def _enqueue_arguments(queue: Any, function: Any, launch: Launch) -> tuple[Any, ...]:
    sizes = ctypes.c_size_t * len(launch.grid)
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(function.int_ptr)
    local = sizes(*launch.local) if launch.local else None
    return *handles, len(launch.grid), None, sizes(*launch.grid), local, 0, None, None


def _set_argument(function: Any, launch: Launch, name: str, array: DeviceArray) -> Any:
    """Returns the buffer that was set. A function does not keep its arguments alive."""
    memory = array.base_data
    if name in launch.offsets:
        function.set_arg(len(launch.args) + launch.offsets.index(name), np.uint64(array.offset))
    elif array.offset:  # as for a user's own kernel between the tuner's guards
        memory = memory.get_sub_region(array.offset, array.nbytes)
    function.set_arg(launch.args.index(name), memory)
    return memory


def _require(launch: Launch, needed: int, what: str, limit: int) -> None:
    if needed > limit:
        raise BuildError(f"{launch.function} needs {needed} {what}, but the device allows it {limit}")


class OpenCLDevice(Device):
    def __init__(self, selector: str = "", queue: Any = None) -> None:
        with driver_errors("opening the device"):
            devices = list_devices()
            if queue is None:
                queue = _shared_queue(select_device(selector, devices))
            elif not isinstance(queue, cl.CommandQueue):
                raise InputError(f"queue must be a pyopencl.CommandQueue, not {type(queue).__name__}")
            elif queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
                raise InputError("queue must be in order: a kernel's launches depend on one another")
            elif selector and select_device(selector, devices) != queue.device:
                raise InputError(f"queue is on {queue.device.name!r}, which is not 'opencl:{selector}'")
        if lacking := shortfall(queue.device):
            raise DeviceError(f"the OpenCL device {queue.device.name.strip()!r} lacks {lacking}; choose another device")
        self.queue, self.context, self.device = queue, queue.context, queue.device
        self.spec = f"opencl:{devices.index(self.device)}" if self.device in devices else "opencl"
        self.hardware = describe(self.device)
        self.memory, self.max_allocation = self.device.global_mem_size, self.device.max_mem_alloc_size
        if self.target.has("cpu"):
            self.memory = min(self.memory, available_memory())
        self.alignment = max(ALIGNMENT, self.device.mem_base_addr_align // 8)

    @property
    def toolchain(self) -> str:
        return f"{self.device.platform.name} {self.device.driver_version}"

    def build(self, kernel: Kernel, cache: Cache) -> Program:
        with driver_errors("building a kernel"):
            return OpenCLProgram(self, kernel, cache)

    def _array(self, shape: tuple[int, ...], dtype: np.dtype[Any], data: Any = None, offset: int = 0) -> DeviceArray:
        from pyopencl.array import Array as ClArray

        return ClArray(self.queue, shape, dtype, data=data, offset=offset)

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        with driver_errors(f"allocating an array of shape {shape}"):
            return self._array(shape, DTYPES[dtype].numpy)

    def view(self, memory: DeviceArray, offset: int, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        return self._array(shape, DTYPES[dtype].numpy, memory.base_data, offset)

    def to_device(self, array: Array, out: DeviceArray | None = None) -> DeviceArray:
        with driver_errors("copying to the device"):
            out = self._array(array.shape, array.dtype) if out is None else out
            cl.enqueue_copy(self.queue, out.base_data, np.ascontiguousarray(array), dst_offset=out.offset)
        return out

    def to_host(self, array: DeviceArray, out: Array | None = None) -> Array:
        out = np.empty(array.shape, array.dtype) if out is None else out
        with driver_errors("running a kernel or copying its result"):
            cl.enqueue_copy(self.queue, out, array.base_data, src_offset=array.offset)
        return out

    def finish(self) -> None:
        with driver_errors("running a kernel"):
            self.queue.finish()


class OpenCLProgram(Program):
    device: OpenCLDevice

    def __init__(self, device: OpenCLDevice, kernel: Kernel, cache: Cache) -> None:
        super().__init__(device, kernel)
        driver = device.device.platform.version, device.device.driver_version, device.device.name
        flags = kernel.flags, os.environ.get("PYOPENCL_BUILD_OPTIONS", "")  # PyOpenCL adds those to every build
        name = f"binaries/{digest(kernel.body, flags, driver)}.bin"
        launches = kernel.setup + kernel.launches
        for launch in launches:
            self._check_device_limits(launch)
        self.program: Any = None
        if binary := cache.read(name):
            with suppress(cl.Error):  # a driver may refuse a binary of its own; the source is still there
                self.program = self._compile([device.device], [binary])
        from_source = self.program is None
        if from_source:
            try:
                self.program = self._compile(kernel.source)
            except cl.Error as error:
                raise BuildError(f"the OpenCL driver could not compile the kernel:\n{str(error)[:4000]}") from error
        for launch in launches:
            self._check_built_limits(launch)
        if from_source:
            # Only now, with the kernels created: some drivers compile no sooner.
            index = self.program.get_info(cl.program_info.DEVICES).index(device.device)
            cache.write(name, bytes(self.program.get_info(cl.program_info.BINARIES)[index]))

    def _compile(self, *content: Any) -> Any:
        program = cl.Program(self.device.context, *content)
        with _without_compiler_warnings():
            # Without -w, PoCL counts its warnings on the user's terminal. PyOpenCL's cache would repeat ours.
            return program.build([*self.kernel.flags, "-w"], [self.device.device], cache_dir=False)

    def _check_device_limits(self, launch: Launch) -> None:
        device = self.device.device
        arguments = len(launch.args) * device.address_bits // 8 + len(launch.offsets) * 8
        _require(launch, arguments, "bytes of arguments", device.max_parameter_size)
        for axis, (items, limit) in enumerate(zip(launch.local or (), device.max_work_item_sizes, strict=False)):
            _require(launch, items, f"work items along dimension {axis} of a group", limit)

    def _check_built_limits(self, launch: Launch) -> None:
        try:
            function = cl.Kernel(self.program, launch.function)
        except cl.Error as error:
            raise BuildError(f"the source has no usable kernel {launch.function!r}: {error}") from error
        except (OSError, sqlite3.Error) as error:
            raise DeviceError(
                f"PyOpenCL cannot use its own cache, the folder 'pytools' in the user's cache folder ({error}); "
                "set PYOPENCL_NO_CACHE=1, or XDG_CACHE_HOME to a folder that can be written"
            ) from error
        device, info = self.device.device, cl.kernel_work_group_info
        # NVIDIA counts the padding before local arguments, which a kernel without them does not need.
        padding = 16 if self.device.target.has("nvidia") else 0
        items, local_bytes = (
            function.get_work_group_info(key, device) for key in (info.WORK_GROUP_SIZE, info.LOCAL_MEM_SIZE)
        )
        if (needed := math.prod(launch.local or (1,))) > items:
            message = f"{launch.function} needs {needed} work items in a group, but the device allows it {items}"
            raise WorkGroupError(message, items)
        _require(launch, local_bytes - padding, "bytes of local memory", device.local_mem_size)

    def function(self, launch: Launch, held: Mapping[str, DeviceArray]) -> tuple[Any, list[Any]]:
        """A new pyopencl.Kernel with those of its arguments set that are held, and their buffers."""
        function = cl.Kernel(self.program, launch.function)
        return function, [_set_argument(function, launch, name, held[name]) for name in held.keys() & launch.args]

    def _set_up(self, held: Mapping[str, DeviceArray]) -> None:
        with driver_errors("packing weights"):
            for launch in self.kernel.setup:
                function, _buffers = self.function(launch, held)
                cl.enqueue_nd_range_kernel(self.device.queue, function, launch.grid, launch.local)
            self.device.queue.finish()

    def _instance(self, held: Mapping[str, DeviceArray]) -> Instance:
        with driver_errors("setting a kernel's arguments"):
            return OpenCLInstance(self, held)


class OpenCLInstance(Instance):
    def __init__(self, program: OpenCLProgram, held: Mapping[str, DeviceArray]) -> None:
        super().__init__(program, held)
        launches = program.kernel.launches
        functions, self._buffers = zip(*(program.function(launch, held) for launch in launches), strict=True)
        self._functions, self._enqueue = functions, _enqueue_function()  # the calls hold bare handles
        self._calls = [_enqueue_arguments(program.device.queue, f, k) for f, k in zip(functions, launches, strict=True)]
        # For each input and output: the functions that take it, and the array and the buffers that they have.
        self._slots = [
            [(f, k, b.name) for f, k in zip(functions, launches, strict=True) if b.name in k.args]
            for b in self.arguments
        ]
        self._bound: list[tuple[DeviceArray, list[Any]]] = [(None, [])] * len(self.arguments)

    def bind(self, arrays: Sequence[DeviceArray]) -> None:
        for position, array in enumerate(arrays):
            if array is not self._bound[position][0]:
                with driver_errors("setting a kernel's arguments"):
                    self._bound[position] = array, [_set_argument(*slot, array) for slot in self._slots[position]]

    def launch(self) -> None:
        if _forked.is_set():
            require_own_driver()
        for call in self._calls:
            if status := self._enqueue(*call):
                reason = cl.status_code.to_string(status, "error %d")
                raise DeviceError(f"OpenCL failed while launching a kernel: {reason}")
