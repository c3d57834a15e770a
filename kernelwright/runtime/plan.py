"""Plans: kernels that are ready to call, and the checks on the arrays that they are called with."""

import ctypes
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwright.backends.device import DeviceArray, Instance
from kernelwright.errors import InputError
from kernelwright.gen.kernel import ALIGNMENT
from kernelwright.ops import Problem, Tensor
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.tuned.lookup import Choice

_plans: "weakref.WeakSet[Plan]" = weakref.WeakSet()


def _renew_locks() -> None:
    """The thread that held a plan's lock at a fork does not exist in the child."""
    for plan in _plans:
        plan._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


class Plan:
    """A kernel built on a device, with its weights packed. Made by `Runtime.plan`.

    Calls from several threads take turns, because they share the plan's scratch memory.
    """

    def __init__(self, problem: Problem, choice: Choice, instance: Instance) -> None:
        self.problem = problem
        self.variant, self.origin = choice
        self.scratch_bytes = instance.program.scratch_bytes
        self._instance, self._device = instance, instance.program.device
        self._inputs, self._outputs = problem.inputs, problem.outputs
        self._expected = [(t, t.shape, DTYPES[t.dtype].numpy, t.nbytes) for t in self._inputs + self._outputs]
        self._lock = threading.Lock()
        _plans.add(self)

    def __repr__(self) -> str:
        return f"<Plan {self.problem.label}: {self.variant} ({self.origin})>"

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """The output, or a tuple if there are several. With `out` it is written there."""
        if len(inputs) != len(self._inputs):
            names = ", ".join(tensor.name for tensor in self._inputs)
            raise InputError(f"this plan takes the inputs ({names}), but was given {len(inputs)}")
        outputs = out if out is None or isinstance(out, tuple | list) else (out,)
        if outputs is not None and len(outputs) != len(self._outputs):
            raise InputError(f"out must hold the arrays ({', '.join(t.name for t in self._outputs)})")
        results = self._run(inputs, outputs)
        return results[0] if len(results) == 1 else tuple(results)

    def _run(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        raise NotImplementedError

    def _new_outputs(self) -> list[DeviceArray]:
        return [self._device.empty(tensor.shape, tensor.dtype) for tensor in self._outputs]

    def _check(self, tensor: Tensor, array: Any) -> None:
        role = f"out ({tensor.name})" if tensor in self._outputs else tensor.name
        if array.shape != tensor.shape:
            layout = getattr(self.problem, "layout", None)
            hint = f" ({layout})" if layout and len(tensor.shape) == 4 else ""
            raise InputError(f"{role} has shape {array.shape}, but this plan needs {tensor.shape}{hint}")
        if array.dtype != DTYPES[tensor.dtype].numpy:
            raise InputError(
                f"{role} has dtype {array.dtype}, but this plan needs {DTYPES[tensor.dtype].numpy}; "
                "convert it with astype"
            )

    def _host_input(self, tensor: Tensor, value: Any) -> Array:
        """The value as a kernel can read it: a copy only if it is strided or unaligned."""
        if isinstance(value, tuple | list) and len(tensor.shape) == 1 and tensor.dtype == "i32":
            if not all(isinstance(item, int | np.integer) and abs(int(item)) < 2**31 for item in value):
                raise InputError(f"{tensor.name} must hold 32-bit whole numbers, not {value!r}")
            value = np.array(value, np.int32)
        if not isinstance(value, np.ndarray):
            raise InputError(f"{tensor.name} must be a NumPy array, not {type(value).__name__}")
        self._check(tensor, value)
        return np.require(value, requirements=["C", "A", "E"])

    def _check_host_output(self, tensor: Tensor, array: Any) -> None:
        if not isinstance(array, np.ndarray):
            raise InputError(f"out must be a NumPy array, like the input, not {type(array).__name__}")
        self._check(tensor, array)
        if not array.flags.writeable:
            raise InputError("out is read-only")
        if not array.flags.carray:
            raise InputError("out must be C-contiguous and aligned; leave it out, or make it with np.empty")

    def _refuse_overlap(self, starts: Sequence[int]) -> None:
        """`starts` has the address of each input and output."""
        for i in range(len(self._inputs), len(starts)):
            for j in range(i):
                if -self._expected[i][3] < starts[i] - starts[j] < self._expected[j][3]:
                    raise InputError(f"out overlaps {self._expected[j][0].name}; give it memory of its own")


# NumPy keeps an array's data pointer right after the object's header. Reading it there takes a tenth
# of the time of `array.ctypes.data`, which would be most of a small call.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


class CpuPlan(Plan):
    def __init__(self, problem: Problem, choice: Choice, instance: Instance) -> None:
        super().__init__(problem, choice, instance)
        simple = len(self._inputs) == len(self._outputs) == 1 and type(problem).check_inputs is Problem.check_inputs
        self._simple = (*self._expected[0][1:], *self._expected[1][1:]) if simple else None

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        # The usual call, from one faultless array to another, without the loops that would double a small one's time.
        if self._simple and len(inputs) == 1:
            x_shape, x_dtype, x_bytes, y_shape, y_dtype, y_bytes = self._simple
            x, y = inputs[0], self._device.empty(y_shape, self._outputs[0].dtype) if out is None else out
            if (
                type(x) is type(y) is np.ndarray
                and (x.shape, x.dtype, y.shape, y.dtype) == (x_shape, x_dtype, y_shape, y_dtype)
                and x.flags.carray
                and y.flags.carray
            ):
                x_start, y_start = _word_at(id(x) + _DATA_OFFSET).value, _word_at(id(y) + _DATA_OFFSET).value
                if not -y_bytes < y_start - x_start < x_bytes:
                    instance: Any = self._instance
                    with self._lock:
                        instance.pointers[0], instance.pointers[1] = x_start, y_start
                        instance.launch()
                    return y
        return super().__call__(*inputs, out=out)

    def _run(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        outputs = self._new_outputs() if outputs is None else outputs
        arrays, starts = [*inputs, *outputs], []
        for position, (tensor, shape, dtype, _) in enumerate(self._expected):
            array = arrays[position]
            if not (type(array) is np.ndarray and array.shape == shape and array.dtype == dtype and array.flags.carray):
                if position < len(inputs):
                    array = arrays[position] = self._host_input(tensor, array)
                else:
                    self._check_host_output(tensor, array)
            starts.append(_word_at(id(array) + _DATA_OFFSET).value)
        self._refuse_overlap(starts)
        self.problem.check_inputs(arrays[: len(inputs)])
        instance: Any = self._instance
        with self._lock:
            instance.pointers[: len(starts)] = starts
            instance.launch()
        return outputs


class OpenCLPlan(Plan):
    """With a NumPy array first, a call copies both ways and waits. With a device array it only enqueues."""

    def __init__(self, problem: Problem, choice: Choice, instance: Instance) -> None:
        super().__init__(problem, choice, instance)
        self._staging: dict[Tensor, DeviceArray] = {}
        self._last: list[Any] = []

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        # The same two arrays again, at the least cost: on a fast GPU the host's time bounds a small kernel's.
        with self._lock:
            last = self._last
            if len(last) == 2 and len(inputs) == 1 and inputs[0] is last[0] and out is last[1]:
                self._instance.launch()
                return out
        return super().__call__(*inputs, out=out)

    def _run(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        if not hasattr(inputs[0], "base_data"):
            return self._run_from_host(inputs, outputs)
        outputs = self._new_outputs() if outputs is None else outputs
        arrays = [*inputs, *outputs]
        with self._lock:
            if not self._last or any(a is not b for a, b in zip(arrays, self._last, strict=True)):
                self._bind(arrays)
            self._instance.launch()
        return outputs

    def _bind(self, given: list[Any]) -> None:
        arrays = list(given)
        on_host = [i for i in range(len(self._inputs)) if not hasattr(given[i], "base_data")]
        for i in on_host:
            arrays[i] = self._host_input(self._inputs[i], given[i])
        if on_host:
            self.problem.check_inputs(arrays[: len(self._inputs)])
        for i in on_host:
            arrays[i] = self._upload(self._inputs[i], arrays[i])
        starts = [self._device_address(t, a) for (t, *_), a in zip(self._expected, arrays, strict=True)]
        self._refuse_overlap(starts)
        self._last = []
        self._instance.bind(arrays)
        # The same arrays again need no checks, unless some must be copied anew.
        self._last = [] if on_host else given

    def _device_address(self, tensor: Tensor, array: Any) -> int:
        """Checks a device array, and places it in a space where distinct allocations lie far apart."""
        from pyopencl import MemoryObjectHolder, mem_flags, mem_info

        memory = getattr(array, "base_data", None)
        if not isinstance(memory, MemoryObjectHolder):  # a buffer, or a memory pool's
            raise InputError(f"{tensor.name} must be a pyopencl array on a buffer, like the input")
        self._check(tensor, array)
        if memory.context != self._device.context:  # type: ignore[attr-defined]
            raise InputError(f"{tensor.name} is in another OpenCL context; give its queue to Runtime(queue=)")
        # Nothing orders the work of two queues.
        if array.queue is not None and array.queue != self._device.queue:  # type: ignore[attr-defined]
            raise InputError(
                f"{tensor.name} is on another OpenCL queue; give that queue to Runtime(queue=), "
                f"or finish it and pass {tensor.name}.with_queue(None)"
            )
        written = tensor in self._outputs
        for flag, barred in (("READ_ONLY", written), ("WRITE_ONLY", not written or self._instance.reads_outputs)):
            if barred and memory.flags & getattr(mem_flags, flag):
                raise InputError(f"{tensor.name}'s buffer is {flag} for kernels; make it READ_WRITE")
        if array.offset or not array.flags.c_contiguous:
            raise InputError(f"{tensor.name} must be C-contiguous and start at its buffer's start; copy it first")
        if memory.size < tensor.nbytes:
            raise InputError(f"{tensor.name} needs {tensor.nbytes} bytes, but its buffer has {memory.size}")
        if memory.flags & mem_flags.USE_HOST_PTR:
            # The driver may work in that very memory. A GPU's kernels load aligned vectors, and a CPU's do not.
            start = memory.get_host_array((1,), np.dtype(np.uint8)).ctypes.data
            alignment = array.dtype.itemsize if self._device.target.has("cpu") else ALIGNMENT
            if start % alignment:
                raise InputError(
                    f"{tensor.name}'s buffer uses host memory that does not start on a multiple of {alignment} bytes; "
                    "align it, or use COPY_HOST_PTR"
                )
            return int(start)
        whole = memory.get_info(mem_info.ASSOCIATED_MEMOBJECT) or memory
        return int((whole.int_ptr << 48) + memory.get_info(mem_info.OFFSET))

    def _staged(self, tensor: Tensor) -> DeviceArray:
        if tensor not in self._staging:
            self._staging[tensor] = self._device.empty(tensor.shape, tensor.dtype)
        return self._staging[tensor]

    def _upload(self, tensor: Tensor, array: Array) -> DeviceArray:
        return self._device.to_device(array, self._staged(tensor))

    def _run_from_host(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        arrays = [self._host_input(tensor, value) for tensor, value in zip(self._inputs, inputs, strict=True)]
        outputs = [np.empty(t.shape, DTYPES[t.dtype].numpy) for t in self._outputs] if outputs is None else outputs
        for tensor, array in zip(self._outputs, outputs, strict=True):
            self._check_host_output(tensor, array)
        self._refuse_overlap([array.ctypes.data for array in (*arrays, *outputs)])
        self.problem.check_inputs(arrays)
        with self._lock:
            self._last = []
            results = [self._staged(tensor) for tensor in self._outputs]
            self._instance.bind([*map(self._upload, self._inputs, arrays), *results])
            self._instance.launch()
            for result, array in zip(results, outputs, strict=True):
                self._device.to_host(result, array)
        return outputs
