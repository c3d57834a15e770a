"""Configurations as points in the unit cube, for the surrogate model.

A number is placed on a log scale, with a flag for powers of two, which hardware favours. Neighbouring
sizes also enter as their product: a tile's area or a work group's size often matters more than its sides.
Any other value, and the absence of a conditional parameter, is a category.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelwright.ops.dtypes import Array

Config: TypeAlias = Mapping[str, Any]

# A column's weight in the model before anything is measured: for a size, and for any other column.
_SIZE_WEIGHT, _MINOR_WEIGHT = 1.0, 0.3


class Parameter(NamedTuple):
    name: str
    numbers: Array  # its distinct numeric values, ascending
    levels: int  # the number of its distinct values, numeric or not
    codes: Array  # for each configuration, the index of its value: the numbers come first

    @property
    def values(self) -> Array:
        """Each configuration's number, or NaN."""
        padded: Array = np.append(self.numbers, np.full(self.levels - len(self.numbers), np.nan))[self.codes]
        return padded

    @property
    def is_size(self) -> bool:
        return len(self.numbers) > 2 and self.numbers[0] > 0


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _parameters(name: str, column: list[Any]) -> Iterator[Parameter]:
    if any(isinstance(value, tuple | list) for value in column):
        rows = [value if isinstance(value, tuple | list) else (value,) for value in column]
        for axis, part in enumerate(itertools.zip_longest(*rows)):
            yield from _parameters(f"{name}[{axis}]", list(part))
        return
    labels = list(map(repr, column))  # values need not be hashable
    distinct = dict(zip(labels, column, strict=True))
    numbers = sorted({float(value) for value in distinct.values() if _is_number(value)})
    rank, others = {number: i for i, number in enumerate(numbers)}, itertools.count(len(numbers))
    code = {label: rank[float(v)] if _is_number(v) else next(others) for label, v in distinct.items()}
    if (levels := next(others)) > 1:
        yield Parameter(name, np.array(numbers), levels, np.array([code[label] for label in labels]))


def _unit(values: Array) -> Array:
    """Scaled to [0, 1], with absent values in the middle."""
    present = values[~np.isnan(values)]
    if not present.size or not np.ptp(present):
        return np.zeros(len(values))
    scaled: Array = np.nan_to_num((values - present.min()) / np.ptp(present), nan=0.5)
    return scaled


def _columns(parameters: Sequence[Parameter]) -> Iterator[tuple[Array, float, tuple[str, ...]]]:
    """Each column, its expected weight and the parameters that it is computed from."""
    for p in parameters:
        for level in range(len(p.numbers), p.levels):
            yield (p.codes == level) * 1.0, _MINOR_WEIGHT, (p.name,)
        if p.is_size:
            yield _unit(np.log2(p.values)), _SIZE_WEIGHT, (p.name,)
            yield _unit(np.ceil(np.log2(p.values) % 1)), _MINOR_WEIGHT, (p.name,)
        else:
            ranks = np.where(p.codes < len(p.numbers), p.codes, np.nan)
            yield _unit(ranks), _SIZE_WEIGHT if len(p.numbers) > 2 else _MINOR_WEIGHT, (p.name,)
    for a, b in itertools.pairwise(p for p in parameters if p.is_size):
        yield _unit(np.log2(a.values * b.values)), _MINOR_WEIGHT, (a.name, b.name)


class Features:
    """`points` has a row for each configuration; `weights` and `owners` have an item for each column."""

    def __init__(self, configs: Sequence[Config]) -> None:
        names = dict.fromkeys(itertools.chain.from_iterable(configs))
        self.parameters = [p for name in names for p in _parameters(name, [c.get(name) for c in configs])]
        distinct: dict[bytes, tuple[Array, float, tuple[str, ...]]] = {}
        for column, weight, owners in _columns(self.parameters):
            if np.ptp(column):
                # Equal columns are kept once: an algorithm's flag equals the presence of each of its parameters.
                distinct.setdefault(np.abs(column - column[0]).tobytes(), (column, weight, owners))
        columns = list(distinct.values())
        self.points = np.array([c[0] for c in columns], np.float32).reshape(len(columns), len(configs)).T.copy()
        self.weights = np.array([c[1] for c in columns])
        self.owners = [c[2] for c in columns]
        # How many of each configuration's sizes are not powers of two.
        self.non_powers_of_two = np.zeros(len(configs))
        for p in self.parameters:
            if p.is_size:
                self.non_powers_of_two += np.log2(p.values) % 1 > 0
