"""Names and typical values for the open dimensions of a model's inputs. Estimates and untuned choices use them."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from kernelwright.errors import InputError
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import symbols

_BATCH, _SIDE = 1, 256
_LARGEST_TRIED = 4096


def default_symbol(shape: Sequence[object], axis: int, taken: Collection[str]) -> tuple[str, int]:
    """A name that is not taken and a typical value, for an axis of a shape that has None where it is open."""
    roles = ["length"] * len(shape)
    if len(shape) == 4:
        channels_last = shape[1] is None and shape[3] is not None
        roles[1:] = ("height", "width", "channels") if channels_last else ("channels", "height", "width")
    role = "batch" if axis == 0 and len(shape) > 1 else roles[axis]
    names = itertools.chain([role], (f"{role}{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken), _BATCH if role == "batch" else _SIDE


def values_that_meet(requirements: Sequence[Requirement], wanted: Mapping[str, int]) -> dict[str, int] | Requirement:
    """Values near the wanted ones that meet all the requirements, or the first requirement that none was found for."""
    values = dict(wanted)
    if _meets(SizeProgram(list(wanted), requirements, ()), values):
        return values
    for count, requirement in enumerate(requirements, 1):
        if _meets(SizeProgram(list(wanted), [requirement], ()), values):
            continue
        so_far = SizeProgram(list(wanted), requirements[:count], ())
        involved = list(symbols(requirement.value) | symbols(requirement.limit))
        found = next((moved for moved in _moves(values, involved) if _meets(so_far, moved)), None)
        if found is None:
            return requirement
        values = found
    return values


def _meets(program: SizeProgram, values: Mapping[str, int]) -> bool:
    try:
        program(values)
    except InputError:
        return False
    return True


def _moves(values: dict[str, int], involved: list[str]) -> Iterator[dict[str, int]]:
    """Scales all the sides together, or some of the symbols involved. Round and near values come first."""
    sides = [name for name, value in values.items() if value > _BATCH]
    groups = [sides, [name for name in involved if name in sides], *([name] for name in involved), involved]
    for group in dict.fromkeys(map(tuple, filter(None, groups))):
        pivot = values[next((name for name in group if name in involved), group[0])]
        for step in (32, 1) if pivot > _BATCH else (1,):
            for value in sorted(range(step, _LARGEST_TRIED + 1, step), key=lambda value: abs(value - pivot)):
                yield values | {name: max(1, values[name] * value // pivot) for name in group}
