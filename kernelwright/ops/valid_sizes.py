"""Finds values for the symbols that meet some requirements."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from kernelwright.errors import InputError
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import MAX_SIZE, substituted, symbol_name, symbols

Values: TypeAlias = dict[str, int]  # by the symbols' names

# So many values of a symbol are tried, one by one.
REACH = 4096


def values_that_meet(
    requirements: Sequence[Requirement], wanted: Mapping[str, int], *, nearest: bool = False
) -> Values | Requirement:
    """Values near the wanted ones that meet all the requirements, or the first requirement that none was found for.

    Each broken requirement is mended in turn, by the first move that breaks no earlier one. The moves prefer round
    sizes in the wanted proportions. With `nearest`, they change the values as little as possible.
    No requirement is waived, so no tensor is empty at these values.
    """
    values, requirements = dict(wanted), [requirement._replace(when=1) for requirement in requirements]
    if _meets(SizeProgram(list(wanted), requirements, ()), values):
        return values
    for count, requirement in enumerate(requirements, 1):
        if _meets(SizeProgram(list(wanted), [requirement], ()), values):
            continue
        so_far = SizeProgram(list(wanted), requirements[:count], ())
        moves = (_smallest_moves if nearest else _proportional_moves)(values, requirement)
        moves = itertools.chain(moves, _tied_moves(values, requirements[:count]))
        found = next((moved for moved in moves if _meets(so_far, moved)), None)
        if found is None:
            return requirement
        values = found
    return values


def _meets(program: SizeProgram, values: Values) -> bool:
    try:
        program(values)
    except InputError:
        return False
    return True


def _proportional_moves(values: Values, broken: Requirement) -> Iterator[Values]:
    """Scales all the sides together, or some of the symbols involved. Round and near values come first."""
    involved = list(symbols(broken.value) | symbols(broken.limit))
    are_symbols = symbol_name(broken.value) and symbol_name(broken.limit)
    if broken.relation == "==" and are_symbols and 1 in map(values.get, involved):
        yield values | dict.fromkeys(involved, 1)  # a vector with an element for each of a batch
    sides = [name for name, value in values.items() if value > 1]
    groups = [sides, [name for name in involved if name in sides], *([name] for name in involved), involved]
    for group in dict.fromkeys(map(tuple, filter(None, groups))):
        pivot = values[next((name for name in group if name in involved), group[0])]
        for step in (32, 1) if pivot > 1 else (1,):
            for value in sorted(range(step, REACH + 1, step), key=lambda value: abs(value - pivot)):
                yield values | {name: max(1, values[name] * value // pivot) for name in group}


def _tied_moves(values: Values, requirements: Sequence[Requirement]) -> Iterator[Values]:
    """Moves a symbol of the last requirement, which is broken, with all those that earlier ones tie to it."""
    pairs = [{symbol_name(each.value), symbol_name(each.limit)} for each in requirements if each.relation == "=="]
    for name in symbols(requirements[-1].value) | symbols(requirements[-1].limit):
        tied: set[str | None] = {name}
        while more := {other for pair in pairs if all(pair) and pair & tied for other in pair} - tied:
            tied |= more
        for value in sorted(range(1, REACH + 1), key=lambda value: abs(value - values[name])) if len(tied) > 1 else ():
            yield values | dict.fromkeys(filter(None, tied), value)


def _smallest_moves(values: Values, broken: Requirement) -> Iterator[Values]:
    """Moves each symbol involved and then all together, by ever longer steps. The last step is the whole gap."""
    gap = broken.value - broken.limit
    involved = list(symbols(gap))
    groups = [[name] for name in involved] + [involved] * (len(involved) > 1)
    for step, sign, group in itertools.product([*range(1, REACH), substituted(gap, values)], (1, -1), groups):
        moved = {name: values[name] + sign * step for name in group}
        if all(1 <= value <= MAX_SIZE for value in moved.values()):
            yield values | moved
