"""A SizeProgram as the lines of a C function, which src/size_function.mako writes. src/sizes.c has the arithmetic."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kernelwright.errors import InputError, printable
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.size_programs import Check, SizeProgram

_RELATIONS = {"==": "EQUAL", ">=": "AT_LEAST", "<=": "AT_MOST"}


class Line(NamedTuple):
    """Sets the variable `result` or, without one, checks a rule whose message starts with `demand`."""

    operands: list[str]
    result: str = ""
    function: str = ""
    demand: str = ""


class Store(NamedTuple):
    """An assignment of a size to `target`, which is C source."""

    target: str
    value: Any  # an Extent
    type: str = "size_t"


class SizeFunction(NamedTuple):
    lines: list[Line]
    stores: list[Store]  # with C source for their values


def size_function(axes: Sequence[str], requirements: Iterable[Requirement], stores: Sequence[Store]) -> SizeFunction:
    """`axes` has a symbol's name for each element of the C array `sizing->lengths`."""
    program = SizeProgram(axes, requirements, [store.value for store in stores])
    lines = []
    for statement in program.statements:
        if isinstance(statement, Check):
            rule = statement.requirement
            operands = [_operand(statement.value), _RELATIONS[rule.relation], _operand(statement.limit)]
            lines.append(Line(operands, demand=printable(rule.demand)))
        else:
            lines.append(Line(list(map(_operand, statement.operands)), statement.result, statement.function))
    values = map(_operand, program.outputs)
    return SizeFunction(lines, [store._replace(value=value) for store, value in zip(stores, values, strict=True)])


def _operand(operand: str) -> str:
    if operand.startswith("s"):
        return f"sizing->lengths[{operand[1:]}]"
    if not operand.startswith("v") and abs(int(operand)) >= 2**63:
        raise InputError(f"the model computes a shape with the number {operand}, which passes 64 bits; fix its sizes")
    return operand
