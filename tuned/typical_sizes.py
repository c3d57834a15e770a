"""The sizes at which open problems are tuned: a spread to time them at, and a small awkward size to check them at."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from kernelwright.errors import InputError
from kernelwright.ops import Problem
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import MAX_SIZE, Extent, substituted, symbols
from kernelwright.ops.valid_sizes import REACH, Values, values_that_meet
from kernelwright.tuned.layers import elements, open_sizes

# The spread grows only while each layer's tensors stay within this, since the tuner holds several copies of them.
MAX_SPREAD_BYTES = 2**29


def at_each_size(problem: Problem, sizes: Sequence[Mapping[str, int]] | None) -> list[Problem]:
    """The open problem with each of the sizes as its typical values; by default with each of its spread.

    A symbol that a size leaves out keeps its typical value. A fixed problem is returned once.
    """
    typical, requirements = problem.size_symbols, problem.size_requirements
    if not typical:
        return [problem]
    check, found = SizeProgram(list(typical), requirements, ()), []
    for given in sizes or spread(typical, requirements, [problem]) or [typical]:
        values = {name: int(given.get(name, value)) for name, value in typical.items()}
        try:
            check(values)
        except InputError as error:
            raise InputError(f"{problem.label} cannot be tuned at the sizes {values}: {error}") from None
        found.append(problem.with_typical(values))
    return list(dict.fromkeys(found))


def values_like(problem: Problem, measured: dict[str, Any]) -> Values:
    """Values for the problem's symbols that give it the sizes at which an entry of its layer was measured.

    They are exact if the entry is from the same model, or if each of the input's sizes grows with one symbol.
    """
    theirs, own = open_sizes(measured), open_sizes(problem.to_dict())
    values = {name: n for size in theirs for name, n in symbols(size).items()}
    wanted = substituted(theirs, values)
    if values.keys() == problem.size_symbols.keys() and substituted(own, values) == wanted:
        return values
    values, unsolved = dict(problem.size_symbols), set(problem.size_symbols)
    for size, length in sorted(zip(own, wanted, strict=True), key=lambda pair: len(symbols(pair[0]))):
        if names := [name for name in symbols(size) if name in unsolved]:
            unsolved.remove(name := max(names, key=values.__getitem__))
            values[name] = _least_value(size, length, name, values)
    return values


def _least_value(size: Extent, length: int, name: str, values: Values) -> int:
    """The value of one symbol from which on the size is at least `length`."""
    return 1 + bisect.bisect_left(range(1, MAX_SIZE), length, key=lambda n: substituted(size, values | {name: n}))


def spread(typical: Values, requirements: Sequence[Requirement], problems: Sequence[Problem]) -> list[Values]:
    """Up to three valid sizes, the smallest first: the typical one, and about a quarter and four times its elements.

    A symbol whose typical value is 1, such as the batch, stays 1.
    """
    varying = [name for name, value in typical.items() if value > 1]
    factor, found = 4 if len(varying) == 1 else 2, list[Values]()
    for scale in (1 / factor, 1, factor):
        wanted = typical | {name: min(max(1, round(typical[name] * scale)), MAX_SIZE) for name in varying}
        values = values_that_meet(requirements, wanted, nearest=True)
        if isinstance(values, Requirement) or values in found:
            continue
        if scale <= 1 or all(problem.at_sizes(values).bytes_moved <= MAX_SPREAD_BYTES for problem in problems):
            found.append(values)
    return found


def awkward_size(problem: Problem) -> Values | None:
    """A small valid size that fills no tile evenly, such as 13 × 19. None for a fixed problem.

    The lengths are the layer's own: after five poolings, its symbols are 32 times as large.
    """
    typical, requirements = problem.size_symbols, problem.size_requirements
    if not typical:
        return None
    least = values_that_meet(requirements, dict.fromkeys(typical, 1), nearest=True)
    if isinstance(least, Requirement):
        return None
    count, lengths, wanted = SizeProgram(list(typical), (), [elements(problem)]), itertools.cycle((13, 19, 7)), {}
    for name in typical:
        # The values of the symbol at which the layer's tensors grow.
        growth = itertools.groupby(range(least[name], least[name] + REACH), lambda n: count(least | {name: n}))  # noqa: B023
        steps = [next(run) for _, run in itertools.islice(growth, next(lengths) if typical[name] > 1 else 3)]
        wanted[name] = steps[-1]
    found = values_that_meet(requirements, wanted, nearest=True)
    return least if isinstance(found, Requirement) else found
