"""The plan of an own kernel that has scalars or updates arrays in place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import CustomProblem
from kernelwright.ops.custom import call_arrays, names_with_role
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.runtime.layers import Built
from kernelwright.runtime.plan import Plan


class OwnPlan(Plan):
    """Takes its arguments in the order of the kernel's signature. `out` holds the outputs that are not inout."""

    def __init__(self, problem: CustomProblem, variants: Sequence[Built], constants: Mapping[str, Array]) -> None:
        super().__init__(problem, variants, constants)
        self._own, self._written = problem, names_with_role(problem, "output")
        self._updated = names_with_role(problem, "inout")

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        arrays = call_arrays(self._own, inputs)
        for name in self._updated:
            array = arrays[name]
            is_unfit = isinstance(array, np.ndarray) and not (array.flags.carray and array.flags.writeable)
            if is_unfit or not hasattr(array, "shape"):
                raise InputError(f"{name} is updated in place, so it must be a writable and C-contiguous array")
        if out is not None:
            given = out if isinstance(out, tuple | list) else (out,)
            if len(given) != len(self._written):
                raise InputError(f"out must hold the arrays ({', '.join(self._written)}), which are not inout")
            arrays |= zip(self._written, given, strict=True)
        on_device = not all(isinstance(array, np.ndarray) for array in arrays.values())
        for name, shape, dtype in self._ports.outputs:
            if name not in arrays:
                arrays[name] = (
                    self._sequence.device.empty(shape, dtype) if on_device else np.empty(shape, DTYPES[dtype].numpy)
                )
        outputs = [arrays[tensor.name] for tensor in self._ports.outputs]
        assert self._fixed
        self._sequence.run(self._fixed, [arrays[tensor.name] for tensor in self._ports.inputs], outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
