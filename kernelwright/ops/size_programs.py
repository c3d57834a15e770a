"""Many sizes as one straight-line program, which Python runs at each new size and an export writes as C."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kernelwright.errors import InputError
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.sizes import FUNCTIONS, Atom, Extent, Size


class Instruction(NamedTuple):
    """Sets the variable `result`. An operand is an earlier variable or a number."""

    result: str
    function: str  # "add", "multiply", or one of sizes.FUNCTIONS
    operands: tuple[str, ...]


class Check(NamedTuple):
    requirement: Requirement
    value: str
    limit: str


class SizeProgram:
    """Computes `outputs` from the symbols, which are the variables s0, s1 … in the order of `names`.

    `statements` has the checks first, in their order, each after the instructions that it needs. Nothing is computed
    twice.
    """

    def __init__(self, names: Sequence[str], requirements: Iterable[Requirement], outputs: Iterable[Extent]) -> None:
        self.names = list(names)
        self.statements: list[Instruction | Check] = []
        self._known: dict[Any, str] = {}
        distinct: dict[Any, Requirement] = {}
        for requirement in requirements:
            distinct.setdefault(requirement._replace(subject=""), requirement)
        for requirement in distinct.values():
            sides = [self._extent(requirement.value), self._extent(requirement.limit)]
            if requirement.when != 1:  # 0 has every relation to 0
                sides = [self._emit("multiply", side, self._extent(requirement.when)) for side in sides]
            self.statements.append(Check(requirement, *sides))
        self.outputs = [self._extent(output) for output in outputs]
        self._function = self._compiled()

    def __call__(self, values: Mapping[str, int]) -> list[int]:
        """The outputs. It raises InputError with the first requirement that does not hold."""
        outputs: list[int] = self._function(*(values[name] for name in self.names))
        return outputs

    def _emit(self, function: str, *operands: str) -> str:
        if (function, operands) not in self._known:
            self._known[function, operands] = result = f"v{len(self.statements)}"
            self.statements.append(Instruction(result, function, operands))
        return self._known[function, operands]

    def _atom(self, atom: Atom) -> str:
        if not atom.arguments:
            return f"s{self.names.index(atom.name)}"
        operands = list(map(self._extent, atom.arguments))
        return operands[0] if atom.name == "measured" else self._emit(atom.name, *operands)

    def _extent(self, extent: Extent) -> str:
        if not isinstance(extent, Size):
            return str(int(extent))
        if extent not in self._known:
            total = ""
            for atoms, factor in extent.terms.items():
                term, *others = [*map(self._atom, atoms), *[str(factor)] * (factor != 1 or not atoms)]
                for other in others:
                    term = self._emit("multiply", term, other)
                total = self._emit("add", total, term) if total else term
            self._known[extent] = total
        return self._known[extent]

    def _compiled(self) -> Any:
        """The source holds only numbers and our own names, never a user's text."""
        forms = {"add": "{} + {}", "multiply": "{} * {}"}
        lines = [f"def program({', '.join(f's{i}' for i in range(len(self.names)))}):"]
        for number, statement in enumerate(self.statements):
            if isinstance(statement, Check):
                _, value, limit = statement
                lines.append(
                    f" if not {value} {statement.requirement.relation} {limit}: refuse({number}, {value}, {limit})"
                )
            elif statement.function in forms:
                lines.append(f" {statement.result} = {forms[statement.function].format(*statement.operands)}")
            else:
                lines.append(f" {statement.result} = {statement.function}({', '.join(statement.operands)})")
        lines.append(f" return [{', '.join(self.outputs)}]")
        statements: Any = self.statements

        def refuse(number: int, value: int, limit: int) -> None:
            raise InputError(statements[number].requirement.message(value, limit))

        scope: dict[str, Any] = {**FUNCTIONS, "refuse": refuse}
        exec("\n".join(lines), scope)
        return scope["program"]
