"""Plans: kernels that are ready to call."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from kernelwright.backends.ports import Ports
from kernelwright.errors import InputError
from kernelwright.ops import Problem, Tensor
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import typical
from kernelwright.runtime.layers import Built, Layer, Port
from kernelwright.runtime.sizer import Sizer
from kernelwright.runtime.sizing import Stack, symbol_sources
from kernelwright.tuned.layers import elements
from kernelwright.tuned.lookup import SizeRange, choice_at


class Plan:
    """A kernel built on a device, with its weights packed. Made by `Runtime.plan`.

    Calls from several threads take turns, because they share the plan's scratch memory.

    If the problem has open sizes, each call reads the symbols from the inputs' shapes, and from those of `out` if
    some occur only there. `variant` and `origin` are then those of the typical size.
    """

    def __init__(self, problem: Problem, variants: Sequence[Built], constants: Mapping[str, Array]) -> None:
        self.problem, device = problem, variants[0].program.device
        self.variant, self.origin = choice_at(
            [SizeRange(start, choice) for start, _, choice in variants], typical(elements(problem))
        )
        self._ports, symbols = Ports(problem.inputs, problem.outputs), problem.size_symbols
        layer = Layer.pack(problem, variants, constants, list(map(Port, range(len(self._ports.tensors)))))
        stack, make_ports = Stack([(0, ())], device.alignment), partial(_checked_ports, problem)
        self._sizer = Sizer(device, [layer], self._ports, stack, symbols=symbols, make_ports=make_ports)
        self._sequence, self._fixed = device.record(self._sizer.steps, self._ports), self._sizer.fixed
        self._sized_by_out = symbols.keys() != symbol_sources(problem.inputs).keys()
        if self._fixed:
            self._sequence.resize(self._fixed)

    @property
    def scratch_bytes(self) -> int:
        return self._sequence.arena_bytes

    def __repr__(self) -> str:
        return f"<Plan {self.problem.label}: {self.variant} ({self.origin})>"

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """The output, or a tuple if there are several. With `out` it is written there."""
        if len(inputs) == 1 and not self._sized_by_out:
            geometry = self._fixed or self._sizer.for_arrays(inputs)
            if (result := self._sequence.run_simple(geometry, inputs[0], out)) is not None:
                return result
        ports = self._ports
        if len(inputs) != len(ports.inputs):
            names = ", ".join(tensor.name for tensor in ports.inputs)
            raise InputError(f"this plan takes the inputs ({names}), but was given {len(inputs)}")
        outputs = out if out is None or isinstance(out, tuple | list) else (out,)
        if outputs is not None and len(outputs) != len(ports.outputs):
            raise InputError(f"out must hold the arrays ({', '.join(tensor.name for tensor in ports.outputs)})")
        geometry = self._fixed or self._sizer.for_arrays((*inputs, *(outputs or ())) if self._sized_by_out else inputs)
        results = self._sequence.run(geometry, inputs, outputs)
        return results[0] if len(results) == 1 else tuple(results)


def _checked_ports(
    problem: Problem, values: Mapping[str, int], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Ports:
    check_values = None
    if type(problem).check_inputs is not Problem.check_inputs:
        check_values = (problem.at_sizes(values) if values else problem).check_inputs
    return Ports(inputs, outputs, getattr(problem, "layout", None), check_values)
