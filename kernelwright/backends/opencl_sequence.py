"""A sequence of OpenCL launches as a flat list of prepared enqueues, and the checks on a caller's device arrays."""

import ctypes
import inspect
import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from kernelwright.backends.device import Device, DeviceArray, LaunchSequence, Step
from kernelwright.backends.opencl_devices import cl, driver_errors, require_own_driver
from kernelwright.backends.ports import Ports
from kernelwright.errors import DeviceError, InputError
from kernelwright.gen.kernel import ALIGNMENT, Launch
from kernelwright.ops.dtypes import DTYPES, Array

# To ask for the process's id at each launch would be a system call.
_forked = threading.Event()
os.register_at_fork(after_in_child=_forked.set)


@cache
def _enqueue_function() -> Any:
    """clEnqueueNDRangeKernel, from the loader that PyOpenCL is linked to.

    PyOpenCL's own call always makes an event, which can cost a GPU more than a small kernel does.
    """
    return ctypes.CDLL(inspect.getfile(cl.Kernel)).clEnqueueNDRangeKernel


class Enqueue:
    """A launch with a pyopencl.Kernel of its own, so that its arguments stay set."""

    def __init__(
        self, program: Any, launch: Launch, arrays: Mapping[str, DeviceArray], extents: Sequence[int] = ()
    ) -> None:
        self.launch, self.function = launch, cl.Kernel(program, launch.function)
        self._buffers: dict[str, Any] = {}  # a pyopencl.Kernel does not keep its arguments alive
        for name in arrays.keys() & launch.args:
            self.set_argument(name, arrays[name])
        if launch.takes_sizes:
            self.function.set_arg(len(launch.args) + len(launch.offsets), np.array(extents, np.int32))

    def set_argument(self, name: str, array: DeviceArray) -> None:
        launch, memory = self.launch, array.base_data
        if name in launch.offsets:
            self.function.set_arg(len(launch.args) + launch.offsets.index(name), np.uint64(array.offset))
        elif array.offset:  # as for a user's own kernel between the tuner's guards
            memory = memory.get_sub_region(array.offset, array.nbytes)
        self.function.set_arg(launch.args.index(name), memory)
        self._buffers[name] = memory

    def call_arguments(self, queue: Any) -> tuple[Any, ...]:
        """For clEnqueueNDRangeKernel. They hold bare handles, so they are valid while this object lives."""
        grid, local = self.launch.grid, self.launch.local
        sizes = ctypes.c_size_t * len(grid)
        handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(self.function.int_ptr)
        return *handles, len(grid), None, sizes(*grid), sizes(*local) if local else None, 0, None, None


def _on_device(array: Any) -> bool:
    return hasattr(array, "base_data")


class OpenCLSequence(LaunchSequence):
    """If the first input is a NumPy array, `run` copies both ways and waits. With a device array it only enqueues."""

    def __init__(self, device: Device, queue: Any, steps: Sequence[Step], ports: Ports) -> None:
        super().__init__(device, steps, ports)
        self._queue, self._enqueue = queue, _enqueue_function()
        self._enqueues: list[Enqueue] = []
        self._step_starts = [0]  # where each step's enqueues begin, and the last step's end
        self._users: list[list[tuple[Enqueue, str]]] = [[] for _ in ports.tensors]  # each port's arguments
        self._read = set(range(len(ports.inputs)))  # a model's output may be a later layer's input too
        for step in steps:
            program: Any = step.program
            for launch in program.kernel.launches:
                self._enqueues.append(enqueue := Enqueue(program.built, launch, step.arrays, program.kernel.extents))
                for name in step.ports.keys() & launch.args:
                    self._users[step.ports[name]].append((enqueue, name))
            self._step_starts.append(len(self._enqueues))
            self._read |= {step.ports[b.name] for b in program.kernel.with_role("input") if b.name in step.ports}
        self._calls = [enqueue.call_arguments(queue) for enqueue in self._enqueues]
        self._bound: list[DeviceArray] = [None] * len(ports.tensors)
        self._checked: list[Any] = []  # the caller's device arrays, while they are the bound ones
        self._staging: dict[int, DeviceArray] = {}  # for each port that has been given a NumPy array

    def bind(self, arrays: Sequence[DeviceArray]) -> None:
        self._checked = []
        for port, array in enumerate(arrays):
            if array is not self._bound[port]:
                self._bound[port] = None  # in case only some of its users are set
                with driver_errors("setting a kernel's arguments"):
                    for enqueue, name in self._users[port]:
                        enqueue.set_argument(name, array)
                self._bound[port] = array

    def launch(self) -> None:
        self._submit(self._calls)

    def launch_step(self, index: int) -> None:
        self._submit(self._calls[self._step_starts[index] : self._step_starts[index + 1]])

    def _submit(self, calls: Sequence[tuple[Any, ...]]) -> None:
        if _forked.is_set():
            require_own_driver()
        for call in calls:
            if status := self._enqueue(*call):
                reason = cl.status_code.to_string(status, "error %d")
                raise DeviceError(f"OpenCL failed while launching a kernel: {reason}")

    def run_simple(self, x: Any, y: Any) -> Any:
        # The same two arrays again. On a fast GPU, the host's time bounds a small kernel's.
        with self.lock:
            checked = self._checked
            if len(checked) == 2 and x is checked[0] and y is checked[1]:
                self._submit(self._calls)
                return y
        return None

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        if not _on_device(inputs[0]):
            return self._run_from_host(inputs, outputs)
        outputs = self._new_outputs() if outputs is None else outputs
        arrays = [*inputs, *outputs]
        with self.lock:
            if not self._checked or any(a is not b for a, b in zip(arrays, self._checked, strict=True)):
                self._check_and_bind(arrays)
            self.launch()
        return outputs

    def _run_from_host(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        ports = self.ports
        arrays = [ports.host_input(tensor, value) for tensor, value in zip(ports.inputs, inputs, strict=True)]
        if outputs is None:
            outputs = [np.empty(tensor.shape, DTYPES[tensor.dtype].numpy) for tensor in ports.outputs]
        for tensor, array in zip(ports.outputs, outputs, strict=True):
            ports.check_host_output(tensor, array)
        ports.refuse_overlap([array.ctypes.data for array in (*arrays, *outputs)])
        if ports.check_values:
            ports.check_values(arrays)
        with self.lock:
            results = [self._staged(port) for port in range(len(arrays), len(ports.tensors))]
            self.bind([*(self._upload(port, array) for port, array in enumerate(arrays)), *results])
            self.launch()
            for result, array in zip(results, outputs, strict=True):
                self.device.to_host(result, array)
        return outputs

    def _staged(self, port: int) -> DeviceArray:
        if port not in self._staging:
            tensor = self.ports.tensors[port]
            self._staging[port] = self.device.empty(tensor.shape, tensor.dtype)
        return self._staging[port]

    def _upload(self, port: int, array: Array) -> DeviceArray:
        return self.device.to_device(array, self._staged(port))

    def _check_and_bind(self, given: list[Any]) -> None:
        ports, arrays = self.ports, list(given)
        on_host = [port for port in range(len(ports.inputs)) if not _on_device(given[port])]
        for port in on_host:
            arrays[port] = ports.host_input(ports.inputs[port], given[port])
        if on_host and ports.check_values:
            ports.check_values(arrays[: len(ports.inputs)])
        for port in on_host:
            arrays[port] = self._upload(port, arrays[port])
        for port, array in enumerate(arrays):
            self._check_device_array(port, array)
        ports.refuse_overlap([self._start(port, array) for port, array in enumerate(arrays)])
        self.bind(arrays)
        if not on_host:  # those must be copied again in each run
            self._checked = given

    def _check_device_array(self, port: int, array: Any) -> None:
        tensor, memory = self.ports.tensors[port], getattr(array, "base_data", None)
        if not isinstance(memory, cl.MemoryObjectHolder):  # a buffer, or a memory pool's
            raise InputError(f"{tensor.name} must be a pyopencl array on a buffer, like the input")
        self.ports.check_form(tensor, array)
        if memory.context != self._queue.context:
            raise InputError(f"{tensor.name} is in another OpenCL context; give its queue to Runtime(queue=)")
        # Nothing orders the work of two queues.
        if array.queue is not None and array.queue != self._queue:
            raise InputError(
                f"{tensor.name} is on another OpenCL queue; give that queue to Runtime(queue=), "
                f"or finish it and pass {tensor.name}.with_queue(None)"
            )
        for flag, barred in (("READ_ONLY", port >= len(self.ports.inputs)), ("WRITE_ONLY", port in self._read)):
            if barred and memory.flags & getattr(cl.mem_flags, flag):
                raise InputError(f"{tensor.name}'s buffer is {flag} for kernels; make it READ_WRITE")
        if array.offset or not array.flags.c_contiguous:
            raise InputError(f"{tensor.name} must be C-contiguous and start at its buffer's start; copy it first")
        if memory.size < tensor.nbytes:
            raise InputError(f"{tensor.name} needs {tensor.nbytes} bytes, but its buffer has {memory.size}")

    def _start(self, port: int, array: DeviceArray) -> int:
        """An address for the overlap check. Distinct allocations on the device get addresses that lie far apart."""
        memory = array.base_data
        if not memory.flags & cl.mem_flags.USE_HOST_PTR:
            whole = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or memory
            return int((whole.int_ptr << 48) + memory.get_info(cl.mem_info.OFFSET))
        # The driver may work in the host's memory itself. A GPU's kernels load aligned vectors, and a CPU's do not.
        start = memory.get_host_array((1,), np.dtype(np.uint8)).ctypes.data
        alignment = array.dtype.itemsize if self.device.on_host else ALIGNMENT
        if start % alignment:
            raise InputError(
                f"{self.ports.tensors[port].name}'s buffer uses host memory that does not start on a multiple of "
                f"{alignment} bytes; align it, or use COPY_HOST_PTR"
            )
        return int(start)
