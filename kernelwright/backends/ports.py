"""The arrays that a caller passes to a plan or a model, and the checks on them that every back end needs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import Tensor
from kernelwright.ops.dtypes import DTYPES, Array


class Ports:
    """The inputs and then the outputs of a sequence of launches, numbered in that order.

    `layout` is only for messages. `check_values` may refuse the values of inputs that are on the host.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        layout: str | None = None,
        check_values: Callable[[Sequence[Any]], None] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.tensors = inputs, outputs, (*inputs, *outputs)
        self.check_values, self._layout = check_values, layout
        self.sizes = [tensor.nbytes for tensor in self.tensors]
        self.forms = [(tensor, tensor.shape, DTYPES[tensor.dtype].numpy) for tensor in self.tensors]
        # For `run_simple`: the shapes and dtypes of the only input and the only output, and then the bytes of each.
        self.simple: tuple[tuple[Any, ...], int, int] | None = None
        if len(inputs) == len(outputs) == 1 and not check_values:
            self.simple = (*self.forms[0][1:], *self.forms[1][1:]), self.sizes[0], self.sizes[1]

    def check_form(self, tensor: Tensor, array: Any) -> None:
        """Checks the shape and the dtype of an array, on the host or on a device."""
        role = f"out ({tensor.name})" if tensor in self.outputs else tensor.name
        if array.shape != tensor.shape:
            hint = f" ({self._layout})" if self._layout and len(tensor.shape) in (4, 5) else ""
            raise InputError(f"{role} has shape {array.shape}, but this plan needs {tensor.shape}{hint}")
        if array.dtype != (dtype := DTYPES[tensor.dtype].numpy):
            raise InputError(f"{role} has dtype {array.dtype}, but this plan needs {dtype}; convert it with astype")

    def host_input(self, tensor: Tensor, value: Any) -> Array:
        """The value as a kernel can read it: a copy only if it is strided or unaligned."""
        if isinstance(value, tuple | list) and len(tensor.shape) == 1 and tensor.dtype == "i32":
            if not all(isinstance(item, int | np.integer) and abs(int(item)) < 2**31 for item in value):
                raise InputError(f"{tensor.name} must hold 32-bit whole numbers, not {value!r}")
            value = np.array(value, np.int32)
        if not isinstance(value, np.ndarray):
            raise InputError(f"{tensor.name} must be a NumPy array, not {type(value).__name__}")
        self.check_form(tensor, value)
        return np.require(value, requirements=["C", "A", "E"])

    def check_host_output(self, tensor: Tensor, array: Any) -> None:
        if not isinstance(array, np.ndarray):
            raise InputError(f"out must be a NumPy array, like the input, not {type(array).__name__}")
        self.check_form(tensor, array)
        if not array.flags.writeable:
            raise InputError("out is read-only")
        if not array.flags.carray:
            raise InputError("out must be C-contiguous and aligned; leave it out, or make it with np.empty")

    def refuse_overlap(self, starts: Sequence[int]) -> None:
        """`starts` has the address of each input and output."""
        sizes = self.sizes
        for i in range(len(self.inputs), len(starts)):
            for j in range(i):
                if -sizes[i] < starts[i] - starts[j] < sizes[j]:
                    raise InputError(f"out overlaps {self.tensors[j].name}; give it memory of its own")
