"""A network that is ready to be built: problems in the order of running, and the buffers between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import Problem, Tensor
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import substituted


class Step(NamedTuple):
    """One kernel. Its problem is named after the nodes that it does the work of."""

    problem: Problem
    operands: Mapping[str, Any]
    buffers: tuple[int, ...]  # its inputs and then its outputs, as indices into the network's

    def constants(self) -> dict[str, Array]:
        """The operands as the problem's kernels take them."""
        dtypes = {tensor.name: DTYPES[tensor.dtype].numpy for tensor in self.problem.constants}
        try:
            with np.errstate(over="raise"):
                operands = {name: np.asarray(value, dtypes[name]) for name, value in self.operands.items()}
        except FloatingPointError:
            raise InputError(f"the weights of {self.problem.label} are too large for f16; use f32") from None
        return self.problem.prepare(**operands)


@dataclass
class Network:
    """Inputs and outputs are as the file has them; `layout` and `dtype` are those of the images between them.

    Each open dimension of an input is one of `symbols`. The buffers' shapes and the problems hold sizes of those.
    """

    layout: str
    dtype: str
    steps: list[Step] = field(default_factory=list)
    buffers: list[Tensor] = field(default_factory=list)  # those of inputs and outputs have their names
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    constants: dict[int, Array] = field(default_factory=dict)  # buffers that hold a constant of the graph
    # By the name of an input or output: the file's type, if host arrays are converted from and to that.
    host_dtypes: dict[str, str] = field(default_factory=dict)
    symbols: dict[str, int] = field(default_factory=dict)  # the typical value of each, by name
    requirements: list[Requirement] = field(default_factory=list)  # in the order of the nodes, which they name

    @property
    def problems(self) -> list[Problem]:
        return [step.problem for step in self.steps]

    def as_in_file(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, with those on the host in the file's types."""
        wider = self.host_dtypes
        return {
            name: y.astype(wider[name]) if name in wider and isinstance(y, np.ndarray) else y
            for name, y in outputs.items()
        }

    def at(self, values: Mapping[str, int]) -> "Network":
        """The fixed network with a value for each symbol. It raises InputError with the first requirement not met."""
        SizeProgram(list(self.symbols), self.requirements, ())(values)
        return replace(
            self,
            steps=[step._replace(problem=step.problem.at_sizes(values)) for step in self.steps],
            buffers=[buffer._replace(shape=substituted(buffer.shape, values)) for buffer in self.buffers],
            symbols={},
            requirements=[],
        )

    def reference(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, computed with each problem's NumPy reference."""
        values = self.constants | dict(zip(self.inputs, inputs, strict=True))
        last_use = {buffer: step for step in self.steps for buffer in step.buffers}
        for step in self.steps:
            given = [values[i].reshape(t.shape) for i, t in zip(step.buffers, step.problem.inputs, strict=False)]
            values.update(zip(step.buffers[len(given) :], step.problem.reference(given, step.constants()), strict=True))
            for buffer in set(step.buffers).difference(self.outputs):
                if last_use[buffer] is step:
                    del values[buffer]
        return [values[i].reshape(self.buffers[i].shape) for i in self.outputs]
