"""Plans: kernels that are ready to call."""

from collections.abc import Mapping
from typing import Any

from kernelwright.backends.device import Program
from kernelwright.backends.ports import Ports
from kernelwright.errors import InputError
from kernelwright.ops import Problem
from kernelwright.ops.dtypes import Array
from kernelwright.tuned.lookup import Choice


class Plan:
    """A kernel built on a device, with its weights packed. Made by `Runtime.plan`.

    Calls from several threads take turns, because they share the plan's scratch memory.
    """

    def __init__(self, problem: Problem, choice: Choice, program: Program, constants: Mapping[str, Array]) -> None:
        self.problem = problem
        self.variant, self.origin = choice
        self.scratch_bytes = program.scratch_bytes
        check_values = None if type(problem).check_inputs is Problem.check_inputs else problem.check_inputs
        ports = Ports(problem.inputs, problem.outputs, getattr(problem, "layout", None), check_values)
        self._sequence = program.instance(constants, ports=ports)

    def __repr__(self) -> str:
        return f"<Plan {self.problem.label}: {self.variant} ({self.origin})>"

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """The output, or a tuple if there are several. With `out` it is written there."""
        if len(inputs) == 1 and (result := self._sequence.run_simple(inputs[0], out)) is not None:
            return result
        ports = self._sequence.ports
        if len(inputs) != len(ports.inputs):
            names = ", ".join(tensor.name for tensor in ports.inputs)
            raise InputError(f"this plan takes the inputs ({names}), but was given {len(inputs)}")
        outputs = out if out is None or isinstance(out, tuple | list) else (out,)
        if outputs is not None and len(outputs) != len(ports.outputs):
            raise InputError(f"out must hold the arrays ({', '.join(tensor.name for tensor in ports.outputs)})")
        results = self._sequence.run(inputs, outputs)
        return results[0] if len(results) == 1 else tuple(results)
