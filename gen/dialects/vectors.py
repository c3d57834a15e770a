"""The vector vocabulary that every dialect has: loads, stores and element-wise arithmetic on lanes of floats."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from kernelwright.gen.dialects.base import Dialect
from kernelwright.gen.expressions import Term
from kernelwright.ops.formula import Formula


class Code(NamedTuple):
    """A formula as statements. Before them, a template declares `Vectors.variable(name)` for each of its operands."""

    statements: list[str]
    result: str
    calls_functions: bool  # so the dialect's math functions must be declared


class Vectors(ABC):
    """Expressions of the type `type`. Where only the first `count` lanes matter, none touches memory beyond those."""

    type: str

    def __init__(self, dialect: Dialect, lanes: int) -> None:
        self.dialect, self.lanes = dialect, lanes

    def _dtype(self, buffer: str) -> str:
        return self.dialect.buffers[buffer].dtype

    @abstractmethod
    def splat(self, scalar: str) -> str:
        """The scalar in every lane."""

    @abstractmethod
    def element(self, buffer: str, at: Term) -> str:
        """One element of a buffer, as a float."""

    @abstractmethod
    def load(self, buffer: str, at: Term, count: int | None = None, stride: int = 1) -> str:
        """`count` elements that lie `stride` apart, by default one for each lane."""

    @abstractmethod
    def store(self, buffer: str, at: Term, value: str, count: int | None = None) -> str:
        """Statements that store the first `count` lanes of the variable `value`."""

    @abstractmethod
    def pick(self, condition: str, yes: str, no: str) -> str:
        """`yes` in the lanes where the comparison holds, and `no` in the others."""

    @abstractmethod
    def call(self, function: str, *arguments: str) -> str:
        """A function of C's math library by its name there, on each lane.

        There are also "sigmoid", "softplus", "exp_nonpositive" (a quicker exp for arguments of at most zero) and
        "larger" (a maximum that gives its second argument where either is NaN).
        """

    @staticmethod
    def variable(operand: str) -> str:
        """The variable for an operand of a formula. Its own name is taken by its buffer."""
        return operand if operand.startswith("step") else f"{operand}_values"

    def formula(self, formula: Formula) -> Code:
        """Declares a variable for each step."""
        writer = _FormulaWriter(self)
        for position, step in enumerate(formula):
            writer.name = f"step{position}"
            value = step.operator.code(writer, *map(self.variable, step.operands), *step.numbers)
            if value != writer.name:
                writer.declare(value)
        return Code(writer.statements, self.variable(formula.result), writer.calls_functions)


class _FormulaWriter:
    """The Spelling that operators' records write their code in. It gathers the statements of one formula."""

    def __init__(self, vectors: Vectors) -> None:
        self.vectors, self.name = vectors, ""  # the variable of the step at hand
        self.statements: list[str] = []
        self.calls_functions = False

    def declare(self, value: str) -> None:
        declared = any(line.startswith(f"{self.vectors.type} {self.name} =") for line in self.statements)
        self.statements.append(f"{'' if declared else f'{self.vectors.type} '}{self.name} = {value};")

    def number(self, value: float) -> str:
        return self.vectors.dialect.number(value)

    def pick(self, condition: str, yes: str, no: str) -> str:
        return self.vectors.pick(condition, yes, no)

    def call(self, function: str, *arguments: str) -> str:
        self.calls_functions = True
        return self.vectors.call(function, *arguments)

    def clamp(self, x: str, low: float, high: float) -> str:
        self.declare(x)
        for bound, beyond in ((low, "<"), (high, ">")):
            if math.isfinite(bound):
                limit = self.number(bound)
                self.declare(self.pick(f"{self.name} {beyond} {limit}", self.vectors.splat(limit), self.name))
        return self.name
