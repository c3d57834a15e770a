"""The open sizes of one model: its symbols, the requirements of its nodes, and what follows from those.

Every requirement is checked before any kernel runs that has its sizes. So once a node has required something, all
passes may rely on it.
"""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kernelwright.errors import InputError
from kernelwright.model.typical_sizes import free_names
from kernelwright.ops import sizes
from kernelwright.ops.requirements import Relation, Requirement, assume
from kernelwright.ops.sizes import Extent, Size

_SIZE_TEXT = re.compile(f"{sizes.OPENING}([^{sizes.CLOSING}]*){sizes.CLOSING}")
_SYMBOL_TEXT = re.compile(r"(\w+)\(\d+\)")
_MEASURED_TEXT = re.compile(r"\bmeasured\((\w+)\)")

READOUT = "#sizes"  # after a tensor's name, it names the graph's output from which sizes are measured


class Dimension(NamedTuple):
    """An open dimension of an input."""

    symbol: Size
    tensor: str
    axis: int


def readable(text: str) -> str:
    """The text with each size in it written plainly, as in `height // 2`."""
    return _SIZE_TEXT.sub(lambda size: _MEASURED_TEXT.sub(r"\1", _SYMBOL_TEXT.sub(r"\1", size[1])), text)


class SizeRules:
    def __init__(self, typical_values: Mapping[str, int] = {}) -> None:
        self.typical_values = dict(typical_values)  # for some symbols, in place of their defaults
        self.dimensions: list[Dimension] = []
        self.readouts: dict[str, list[Size]] = {}  # the measured sizes, by the graph's output that holds their values
        self.fixed_by_weights: dict[Extent, int] = {}  # the open sizes that a convolution has as its channels
        self.requirements: list[Requirement] = []
        self._waivable: set[Requirement] = set()  # those of them that have a `when`, without their subjects
        self._least: dict[Extent, float] = {}  # lower bounds, for sizes with no constant term
        self._replacements: dict[Extent, Extent] = {}  # for a size, a simpler one that is required to equal it

    def copy(self) -> "SizeRules":
        copied = SizeRules()
        vars(copied).update({name: value.copy() for name, value in vars(self).items()})
        return copied

    @property
    def symbols(self) -> dict[str, int]:
        """The typical value of each, by name."""
        every = [each.symbol for each in self.dimensions] + [size for row in self.readouts.values() for size in row]
        return {name: value for size in every for name, value in sizes.symbols(size).items()}

    def measure(self, output: str, count: int, role: str, typical: int) -> list[Size]:
        """New sizes for the values in one of the graph's outputs, which then goes to the host and not to the caller."""
        if output not in self.readouts:
            names = itertools.islice(free_names(role, self.symbols), count)
            self.readouts[output] = [sizes.measured(name, self.typical_values.get(name, typical)) for name in names]
        return list(self.readouts[output])

    def with_channels_fixed(self, shapes: Mapping[str, Sequence[Extent]]) -> dict[str, tuple[Extent, ...]]:
        """The shapes of the inputs that have a size which weights fix, with that size filled in."""
        inputs = (each.tensor for each in self.dimensions if each.symbol in self.fixed_by_weights)
        return {name: tuple(self.fixed_by_weights.get(size, size) for size in shapes[name]) for name in inputs}

    def read_from(self, name: str) -> str | None:
        """The tensor that holds a symbol's value, if it is measured."""
        holders = (output for output, row in self.readouts.items() if any(name in sizes.symbols(size) for size in row))
        return next((output.removesuffix(READOUT) for output in holders), None)

    def least(self, extent: Extent) -> float:
        """A lower bound that holds wherever the requirements do."""
        if not isinstance(extent, Size):
            return extent
        varying, constant = sizes.split_constant(extent)
        least = max(extent.bounds[0], self._least.get(varying, extent.bounds[0] - constant) + constant)
        if sizes.is_measured(extent):  # whose bounds say nothing of its sign
            terms = [[n, *(self._least.get(f, f.bounds[0]) for f in factors)] for n, factors in sizes.factored(varying)]
            if min(map(min, terms)) >= 0:
                return max(least, sum(map(math.prod, terms)) + constant)
        return least

    def note_least(self, extent: Extent, least: float) -> None:
        """Records a lower bound that the caller has proved."""
        if isinstance(extent, Size) and least > self.least(extent):
            varying, constant = sizes.split_constant(extent)
            self._least[varying] = least - constant

    def smaller(self, a: Extent, b: Extent) -> Any:
        return b if self.least(a - b) >= 0 else a if self.least(b - a) >= 0 else sizes.smaller(a, b)

    def larger(self, a: Extent, b: Extent) -> Any:
        return a if self.least(a - b) >= 0 else b if self.least(b - a) >= 0 else sizes.larger(a, b)

    def is_negative(self, extent: Extent) -> Any:
        """1 or 0, as a size if it depends on one."""
        if self.least(extent) >= 0:
            return 0
        return 1 if self.least(-extent) > 0 else sizes.smaller(1, self.larger(0, -extent))

    def may_be_zero(self, extent: Extent) -> bool:
        """Of an axis. Only one whose length depends on the data may be empty; any other is required not to be."""
        return sizes.is_measured(extent) and self.least(extent) < 1

    def has_elements(self, shape: Sequence[Extent]) -> Any:
        """1 or 0, as a size if it depends on one."""
        return math.prod(
            sizes.smaller(1, sizes.larger(0, size)) for size in dict.fromkeys(shape) if self.may_be_zero(size)
        )

    def _complexity(self, extent: Extent) -> tuple[Any, ...]:
        names = list(self.symbols) if sizes.is_measured(extent) else []
        known_from = max(map(names.index, sizes.symbols(extent))) if names else -1
        return isinstance(extent, Size), known_from, len(str(extent)), str(extent)

    def simplest(self, extent: Extent) -> Any:
        """One size for all those that are required to be equal: a number, else the shortest of those known first."""
        while extent in self._replacements:
            extent = self._replacements[extent]
        return extent

    def simplest_shape(self, shape: Sequence[Extent]) -> tuple[Any, ...]:
        return tuple(map(self.simplest, shape))

    def agree(self, a: Sequence[Extent], b: Sequence[Extent]) -> bool:
        """Whether the shapes are equal wherever the requirements hold."""
        return self.simplest_shape(a) == self.simplest_shape(b)

    def require(self, value: Extent, relation: Relation, limit: Extent, subject: str, when: Extent = 1) -> bool:
        """False if the relation cannot hold. Unless earlier requirements imply it, it becomes one."""
        if not assume(value, relation, limit, subject):
            return False
        margins = [value - limit] * (relation != "<=") + [limit - value] * (relation != ">=")
        is_new = any(self.least(margin) < 0 for margin in margins)
        if when != 1:  # nothing follows from it
            if is_new and (key := Requirement(value, relation, limit, "", when)) not in self._waivable:
                self._waivable.add(key)
                self.requirements.append(key._replace(subject=subject))
            return True
        if relation == "==":
            kept, *replaced = sorted({self.simplest(value), self.simplest(limit)}, key=self._complexity)
            if not all(isinstance(size, Size) for size in replaced):
                return False
            if replaced and sizes.is_measured(value - limit) and {kept, *replaced} != {value, limit}:
                # Kernels that run before these sizes are measured may already take the two for one.
                self.requirements.append(Requirement(replaced[0], "==", kept, subject))
            self._replacements |= dict.fromkeys(replaced, kept)
            is_new = is_new and bool(replaced)
        if is_new:
            self.requirements.append(Requirement(value, relation, limit, subject))
        for margin in margins:
            self.note_least(margin, 0)
        return True

    def adopt(self, requirements: Iterable[Requirement], owner: str, when: Extent = 1) -> None:
        """Takes over the requirements of a problem. `owner` names its node."""
        for requirement in requirements:
            if not self.require(*requirement[:3], f"{owner}: {requirement.subject}", when):
                # With fixed sizes it may hold after all: a size of 1 would broadcast.
                is_open = isinstance(requirement.value, Size) or isinstance(requirement.limit, Size)
                kind = sizes.UndecidedError if is_open else InputError
                raise kind(f"{requirement.demand}{requirement.limit}, not {requirement.value}")

    def lift_limit(self, extent: Extent, limit: int) -> None:
        """Takes back the requirement that the size is at most `limit`. A later node or kernel may make it again."""

        def is_lifted(each: Requirement) -> bool:
            return (each.relation, each.limit) == ("<=", limit) and self.agree([each.value], [extent])

        for each in filter(is_lifted, self.requirements):
            self._least.pop(sizes.split_constant(-each.value)[0], None)
        self.requirements = [each for each in self.requirements if not is_lifted(each)]

    def with_advice(self, message: str) -> str:
        """The message of an UndecidedError, with the dimensions that the sizes in it depend on."""
        names = {name for size in _SIZE_TEXT.findall(message) for name in _SYMBOL_TEXT.findall(size)}
        culprits = [each for each in self.dimensions if names & set(sizes.symbols(each.symbol))]
        listed = " and ".join(f"axis {axis} of {tensor!r} ({symbol})" for symbol, tensor, axis in culprits)
        advice = f"; fix {listed} with --shape or shapes=" if culprits else ""
        for tensor in sorted(set(filter(None, map(self.read_from, names)))):
            advice += f"; to know it at load, the tensor that it is read from ({tensor!r}) must be constant"
        return readable(message.removesuffix("; fix that size") + advice)
