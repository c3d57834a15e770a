"""Rewrites a formula that quantizes or dequantizes, so that it takes few instructions and holds no scale as a number.

Whatever is linear on the way to a quantization becomes one sum of products: the sum of two quantized tensors is two
multiply-adds and a rounding. Scales become constants, so layers that differ only in them share a kernel and an entry.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from kernelwright.model.graph import Chain, Graph
from kernelwright.model.passes.quantized.levels import QUANTIZERS, Levels
from kernelwright.model.passes.quantized.tables import Tabulated, tabulate
from kernelwright.ops.activation import clamp_bounds
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.ops.elementwise import DEQUANTIZE, rounding_operator
from kernelwright.ops.formula import Formula, Step

# Up to this many steps, a zero point may be part of a sum's offset. Its rounding is then below 1/1000 of a step.
_MAX_OFFSET = 2.0**13
# A constant factor is merged with the scales only within this range, where their product stays a normal float.
_MAX_FACTOR = 2.0**30
# These give c · f(x) for c · x, where c is positive.
_HOMOGENEOUS = ("relu", "leaky_relu", "prelu", "abs")


def merge_scales(graph: Graph, chain: Chain) -> Chain:
    if not any(step[0] == DEQUANTIZE or step[0] in QUANTIZERS for step in chain.formula):
        return chain
    inputs = dict(zip(chain.formula.inputs, chain.inputs, strict=True))
    given = [operand for operand, x in inputs.items() if any(port.tensor == x for port in graph.inputs.values())]
    return _Writer(chain, given, tabulate(chain, {name: graph.dtypes[x] for name, x in inputs.items()})).rewritten()


def split_off_scaling(chain: Chain) -> tuple[Array, Array, Chain]:
    """(factor, offset, rest), where the rest takes input0 · factor + offset as its input0."""
    users = [position for position, step in enumerate(chain.formula) if "input0" in step.operands]
    constants = dict(zip(chain.formula.constants, chain.constants, strict=True))
    match [chain.formula[position] for position in users]:
        case [("multiply_add", "input0", factor, offset)] if {factor, offset} <= set(constants):
            writer = _Writer(chain, (), {})
            writer.written[f"step{users[0]}"] = "input0"
            return constants[factor], constants[offset], writer.rewritten()
    return np.ones(()), np.zeros(()), chain


class _Writer:
    """Writes the steps that a value of the old formula needs, each once.

    `given` are the inputs that come from the caller. They may well hold ties, so they are quantized by a true division.
    """

    def __init__(self, chain: Chain, given: Collection[str], tabulated: Mapping[str, Tabulated]) -> None:
        self.chain, self.given, self.tabulated, self.tables = chain, given, tabulated, list(chain.tables)
        self.old = {f"step{position}": step for position, step in enumerate(chain.formula)}
        self.old_constants = dict(zip(chain.formula.constants, chain.constants, strict=True))
        self.steps: list[Step] = []
        self.constants: list[Array] = []
        self.written = {name: name for name in chain.formula.inputs + chain.formula.tables}
        self.scalar = cache(self.constant)  # for the numbers of a step, which may be written for several readers

    def rewritten(self) -> Chain:
        self.exact(self.chain.formula.result)
        return replace(self.chain, formula=Formula(self.steps), constants=self.constants, tables=self.tables)

    def constant(self, value: Any) -> str:
        self.constants.append(np.asarray(value, np.float32))
        return f"constant{len(self.constants) - 1}"

    def step(self, *words: Any) -> str:
        if (step := Step(words)) not in self.steps:
            self.steps.append(step)
        return f"step{self.steps.index(step)}"

    def exact(self, name: str) -> str:
        """The value, as the file computes it."""
        if name not in self.written:
            self.written[name] = self._write(name)
        return self.written[name]

    def _write(self, name: str) -> str:
        if name in self.old_constants:
            self.constants.append(self.old_constants[name])
            return f"constant{len(self.constants) - 1}"
        if table := self.tabulated.get(name):
            index = self.exact(table.byte)
            self.tables.append(table.values)
            return self.step("look_up", index, f"table{len(self.tables) - 1}")
        operator, x, *numbers = step = self.old[name]
        if operator == DEQUANTIZE:
            return self.step("mul", self._centred(x, numbers[1]), self.scalar(numbers[0]))
        if operator in QUANTIZERS:
            levels = Levels(QUANTIZERS[operator], *numbers)
            return self.step(rounding_operator(levels.dtype), self._in_steps(x, levels))
        return self.step(operator, *map(self.exact, step.operands), *step.numbers)

    def _centred(self, stored: str, zero: float) -> str:
        values = self.step("to_f32", self.exact(stored))
        return self.step("sub", values, self.scalar(zero)) if zero else values

    def _in_steps(self, x: str, levels: Levels) -> str:
        """x / scale + zero."""
        if x in self.given:
            quotient = self.step("div", self.exact(x), self.scalar(levels.scale))
            return self.step("add", self.step("rint", quotient), self.scalar(levels.zero)) if levels.zero else quotient
        while x in self.old and _saturation_implies(self.old[x], levels):
            x = self.old[x].operands[0]
        terms = defaultdict[str, Any](float)
        total = self.constant(levels.zero + self._add_terms(x, 1 / levels.scale, terms))
        for term, factor in terms.items():
            total = self.step("multiply_add", term, self.constant(factor), total)
        return total

    def _add_terms(self, x: str, factor: Any, terms: dict[str, Any]) -> Any:
        """Writes x · factor as a sum. It adds each new value's factor to `terms`, and returns the constant part."""
        if x in self.old_constants:
            return self.old_constants[x].astype(np.float64) * factor
        match self.old.get(x):
            case (operator, stored, scale, zero) if operator == DEQUANTIZE and _is_small(zero * scale * factor):
                value, own, offset = self._centred(stored, 0), scale, -zero * scale * factor
            case ("add" | "sub" as operator, a, b):
                sign = 1 if operator == "add" else -1
                return self._add_terms(a, factor, terms) + self._add_terms(b, sign * factor, terms)
            case ("mul", a, b) if self._is_moderate(a) or self._is_moderate(b):
                a, b = (a, b) if self._is_moderate(b) else (b, a)
                return self._add_terms(a, factor * self.old_constants[b].astype(np.float64), terms)
            case ("div", a, b) if self._is_moderate(b):
                return self._add_terms(a, factor / self.old_constants[b].astype(np.float64), terms)
            case _:
                (value, own), offset = self._unscaled(x), 0
        terms[value] = terms[value] + own * factor
        return offset

    def _is_moderate(self, name: str) -> bool:
        size = np.abs(self.old_constants.get(name, np.zeros(())).astype(np.float64))
        return bool(((size > 1 / _MAX_FACTOR) & (size < _MAX_FACTOR)).all())

    def _unscaled(self, x: str) -> tuple[str, float]:
        """A new value, and the positive factor by which it gives x."""
        match self.old.get(x):
            case (operator, stored, scale, zero) if operator == DEQUANTIZE:
                return self._centred(stored, zero), scale
            case ("mul", a, b):
                (a, first), (b, second) = self._unscaled(a), self._unscaled(b)
                return self.step("mul", a, b), first * second
            case Step() as step if step[0] in _HOMOGENEOUS:
                value, factor = self._unscaled(step.operands[0])
                return self.step(step[0], value, *map(self.exact, step.operands[1:]), *step.numbers), factor
        return self.exact(x), 1.0


def _is_small(offset: Any) -> bool:
    return bool(np.abs(offset).max() <= _MAX_OFFSET)


def _saturation_implies(step: Step, levels: Levels) -> bool:
    """Whether the step is a clamp that changes nothing once its result is quantized, as a ReLU often is."""
    bounds = clamp_bounds(Formula([step]))
    return bounds is not None and tuple(levels.quantized(np.array(bounds))) == DTYPES[levels.dtype].limits
