"""The open sizes of one model: its symbols, the requirements of its nodes, and what follows from those.

Every requirement is checked before any kernel runs. So once a node has required something, all passes may rely on it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kernelwright.errors import InputError
from kernelwright.ops import sizes
from kernelwright.ops.requirements import Relation, Requirement, assume
from kernelwright.ops.sizes import Extent, Size

_SIZE_TEXT = re.compile(f"{sizes.OPENING}([^{sizes.CLOSING}]*){sizes.CLOSING}")
_SYMBOL_TEXT = re.compile(r"(\w+)\(\d+\)")


class Dimension(NamedTuple):
    """An open dimension of an input."""

    symbol: Size
    tensor: str
    axis: int


def readable(text: str) -> str:
    """The text with each size in it written plainly, as in `height // 2`."""
    return _SIZE_TEXT.sub(lambda size: _SYMBOL_TEXT.sub(r"\1", size[1]), text)


class SizeRules:
    def __init__(self) -> None:
        self.dimensions: list[Dimension] = []
        self.requirements: list[Requirement] = []
        self._least: dict[Extent, float] = {}  # lower bounds, for sizes with no constant term
        self._replacements: dict[Extent, Extent] = {}  # for a size, a simpler one that is required to equal it

    def copy(self) -> "SizeRules":
        copied = SizeRules()
        vars(copied).update({name: value.copy() for name, value in vars(self).items()})
        return copied

    @property
    def symbols(self) -> dict[str, int]:
        """The typical value of each, by name."""
        return {name: value for each in self.dimensions for name, value in sizes.symbols(each.symbol).items()}

    def least(self, extent: Extent) -> float:
        """A lower bound that holds wherever the requirements do."""
        if not isinstance(extent, Size):
            return extent
        varying, constant = sizes.split_constant(extent)
        return max(extent.bounds[0], self._least.get(varying, extent.bounds[0] - constant) + constant)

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

    def simplest(self, extent: Extent) -> Any:
        """One size for all those that are required to be equal: a number if there is one, else the shortest."""
        while extent in self._replacements:
            extent = self._replacements[extent]
        return extent

    def simplest_shape(self, shape: Sequence[Extent]) -> tuple[Any, ...]:
        return tuple(map(self.simplest, shape))

    def agree(self, a: Sequence[Extent], b: Sequence[Extent]) -> bool:
        """Whether the shapes are equal wherever the requirements hold."""
        return self.simplest_shape(a) == self.simplest_shape(b)

    def require(self, value: Extent, relation: Relation, limit: Extent, subject: str) -> bool:
        """False if the relation cannot hold. Unless earlier requirements imply it, it becomes one."""
        if not assume(value, relation, limit, subject):
            return False
        margins = [value - limit] * (relation != "<=") + [limit - value] * (relation != ">=")
        is_new = any(self.least(margin) < 0 for margin in margins)
        if relation == "==":
            kept, *replaced = sorted(
                {self.simplest(value), self.simplest(limit)},
                key=lambda size: (isinstance(size, Size), len(str(size)), str(size)),
            )
            if not all(isinstance(size, Size) for size in replaced):
                return False
            self._replacements |= dict.fromkeys(replaced, kept)
            is_new = is_new and bool(replaced)
        if is_new:
            self.requirements.append(Requirement(value, relation, limit, subject))
        for margin in margins:
            self.note_least(margin, 0)
        return True

    def adopt(self, requirements: Iterable[Requirement], owner: str) -> None:
        """Takes over the requirements of a problem. `owner` names its node."""
        for requirement in requirements:
            if not self.require(*requirement[:3], f"{owner}: {requirement.subject}"):
                # With fixed sizes it may hold after all: a size of 1 would broadcast.
                is_open = isinstance(requirement.value, Size) or isinstance(requirement.limit, Size)
                kind = sizes.UndecidedError if is_open else InputError
                raise kind(f"{requirement.demand}{requirement.limit}, not {requirement.value}")

    def with_advice(self, message: str) -> str:
        """The message of an UndecidedError, with the dimensions that the sizes in it depend on."""
        names = {name for size in _SIZE_TEXT.findall(message) for name in _SYMBOL_TEXT.findall(size)}
        culprits = [each for each in self.dimensions if names & set(sizes.symbols(each.symbol))]
        listed = " and ".join(f"axis {axis} of {tensor!r} ({symbol})" for symbol, tensor, axis in culprits)
        advice = f"; fix {listed} with --shape or shapes=" if culprits else ""
        return readable(message.removesuffix("; fix that size") + advice)
