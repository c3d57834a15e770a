"""The recurrence of an RNN, a GRU or an LSTM. The projection of its inputs is a matrix product of its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.arrays import ArrayProblem
from kernelwright.ops.dtypes import DTYPES, Array, Rng, float_tolerance, random_array
from kernelwright.ops.formula import Formula, checked_formula
from kernelwright.ops.problem import MAX_ELEMENTS, Tensor, sample_tensor
from kernelwright.ops.requirements import assume

GATES = {"rnn": 1, "gru": 3, "lstm": 4}
# The activations of one direction, by ONNX's names: f for the gates, g for the candidate, and h for the cell state.
FUNCTIONS = {"rnn": "f", "gru": "fg", "lstm": "fgh"}
DIRECTIONS = ("forward", "reverse", "bidirectional")


@dataclass(frozen=True, kw_only=True)
class Recurrent(ArrayProblem):
    """`input` is (steps, batch, directions · gates · hidden): what the layer's input adds to each gate.

    The gates are in ONNX's order: i, o, f, c in an LSTM, and z, r, h in a GRU. `activations` has a formula for each
    function of each direction in turn. `given` names the inputs after the first, which are among `optional_inputs`.
    The recurrent weights are a constant unless they are given.

    The outputs are every step's state, as (steps, batch, directions, hidden), and then the last states. Beyond a
    sequence's length the first is zero, and a sequence of no steps ends in zeros.
    """

    op: ClassVar[str] = "recurrent"

    cell: str
    direction: str = "forward"
    activations: Any
    given: Any = ()
    linear_before_reset: bool = False  # a GRU resets the product with the state, rather than the state
    input_forget: bool = False  # an LSTM's forget gate is 1 - its input gate

    def _validate(self) -> None:
        super()._validate()
        self._set(
            cell=fields.choice("cell", self.cell, list(GATES)),
            direction=fields.choice("direction", self.direction, DIRECTIONS),
            linear_before_reset=fields.flag("linear_before_reset", self.linear_before_reset),
            input_forget=fields.flag("input_forget", self.input_forget),
        )
        parts, count = self.directions * self.gates, self.directions * len(FUNCTIONS[self.cell])
        if len(self.input) != 3 or fields.integer("the last size in input", self.input[2]) % parts:
            raise InputError(f"input must be (steps, batch, {parts} × hidden), not {self.input}")
        # Kernels keep up to four states of each sequence, in whole vectors.
        states = 4 * self.directions * self.batch * (self.hidden + 15)
        if not assume(states, "<=", MAX_ELEMENTS, "the number of elements in its states"):
            raise InputError(f"the states of {self.batch:,} sequences are too large for one kernel; split the batch")
        if not fields.is_sequence(self.activations) or len(self.activations) != count:
            raise InputError(f"activations must be a list of {count} formulas, not {self.activations!r}")
        self._set(activations=tuple(map(checked_formula, self.activations)))
        if any(formula.other_inputs or formula.constants for formula in self.activations):
            raise InputError("an activation may read nothing but input0")
        if not fields.is_sequence(self.given):
            raise InputError(f"given must be a list of names, not {self.given!r}")
        given = [fields.choice("each name in given", name, list(self.optional_inputs)) for name in self.given]
        self._set(given=tuple(name for name in self.optional_inputs if name in given))

    @property
    def steps(self) -> Any:
        return self.input[0]

    @property
    def batch(self) -> Any:
        return self.input[1]

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def gates(self) -> int:
        return GATES[self.cell]

    @property
    def hidden(self) -> int:
        return int(self.input[2] // (self.directions * self.gates))

    def functions(self, direction: int) -> dict[str, Formula]:
        names = FUNCTIONS[self.cell]
        return dict(zip(names, self.activations[direction * len(names) :], strict=False))

    @property
    def optional_inputs(self) -> dict[str, Tensor]:
        """By name. `bias` is added to the product with the state."""
        directions, hidden, state = self.directions, self.hidden, (self.directions, self.batch, self.hidden)
        tensors = [
            Tensor("weights", (directions, self.gates * hidden, hidden), self.dtype),
            Tensor("bias", (directions, self.gates * hidden), "f32"),
            Tensor("lengths", (self.batch,), "i32"),
            Tensor("initial_h", state, self.dtype),
        ]
        if self.cell == "lstm":
            tensors += [Tensor("initial_c", state, self.dtype), Tensor("peepholes", (directions, 3 * hidden), "f32")]
        return {tensor.name: tensor for tensor in tensors}

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return *super().inputs, *(self.optional_inputs[name] for name in self.given)

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return () if "weights" in self.given else (self.optional_inputs["weights"],)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.steps, self.batch, self.directions, self.hidden

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        last = ("last_h", "last_c") if self.cell == "lstm" else ("last_h",)
        return *super().outputs, *(self.optional_inputs["initial_h"]._replace(name=name) for name in last)

    @property
    def flops(self) -> int:
        flops: int = 2 * math.prod(self.input) * self.hidden
        return flops

    @property
    def tolerance(self) -> float:
        return float_tolerance(self.dtype)

    def prepare(self, **operands: Any) -> dict[str, Array]:
        return self._take_constants(operands, self.constants) | super().prepare(**operands)

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        if tensor.name == "lengths":
            return rng.integers(0, self.steps + 2, tensor.shape, np.int32)
        # With small weights, a rounding error dies away over the steps.
        scale = self.hidden**-0.5 if tensor.name == "weights" else 1
        return random_array(rng, tensor.shape, tensor.dtype) * scale

    def sample_operands(self, rng: Rng) -> dict[str, Any]:
        return {tensor.name: sample_tensor(self, rng, tensor) for tensor in self.constants}

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        given = {**constants, **dict(zip(("x", *self.given), inputs, strict=True))}
        x = given["x"].reshape(self.steps, self.batch, self.directions, -1)
        lengths = given.get("lengths", np.full(self.batch, self.steps))[:, None]
        y, *last = (np.zeros(tensor.shape) for tensor in self.outputs)
        with np.errstate(all="ignore"):
            for direction in range(self.directions):
                own = {
                    name: given[name][direction].astype(np.float64) if name in given else np.zeros(tensor.shape[1:])
                    for name, tensor in self.optional_inputs.items()
                    if name != "lengths"
                }
                states = [own[name] for name in ("initial_h", "initial_c") if name in own]
                for time in range(self.steps)[:: -1 if direction or self.direction == "reverse" else 1]:
                    new = self._step(self.functions(direction), x[time, :, direction], own, *states)
                    states = [np.where(time < lengths, *pair) for pair in zip(new, states, strict=True)]
                    y[time, :, direction] = np.where(time < lengths, states[0], 0)
                for output, state in zip(last, states, strict=True):
                    output[direction] = np.where(lengths > 0, state, 0)
            return [output.astype(DTYPES[self.dtype].numpy) for output in (y, *last)]

    def _step(
        self, functions: Mapping[str, Formula], x: Array, own: Mapping[str, Array], h: Array, c: Any = None
    ) -> list[Array]:
        """The next states of one direction, whose operands are `own`."""

        def apply(function: str, value: Array) -> Array:
            return functions[function].evaluate({"input0": value})

        def products(state: Array) -> list[Array]:
            return np.split(state @ own["weights"].T + own["bias"], self.gates, axis=1)

        projected, recurrent = np.split(x, self.gates, axis=1), products(h)
        sums = list(map(np.add, projected, recurrent))
        if self.cell == "rnn":
            return [apply("f", sums[0])]
        if self.cell == "gru":
            update, reset = apply("f", sums[0]), apply("f", sums[1])
            recalled = reset * recurrent[2] if self.linear_before_reset else products(reset * h)[2]
            return [(1 - update) * apply("g", projected[2] + recalled) + update * h]

        def gate(number: int, state: Array) -> Array:
            peeped = np.split(own["peepholes"], 3)[number] * state if "peepholes" in self.given else 0
            return apply("f", sums[number] + peeped)

        c = (1 - gate(0, c) if self.input_forget else gate(2, c)) * c + gate(0, c) * apply("g", sums[3])
        return [gate(1, c) * apply("h", c), c]
