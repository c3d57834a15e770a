"""Which variant a problem gets: its own entry, a near problem's, a similar device's, or the default."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from kernelwright.gen.kernel import Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.ops import Problem
from kernelwright.tuned.table import SHIPPED, Entry, Hardware, Table, problem_key, read_folder

Origin: TypeAlias = Literal["tuned", "nearest", "similar", "default"]

# Problems further apart than this many doublings, over all their fields, say little about each other.
MAX_DISTANCE = 6.0
# A borrowed variant is passed over if it is estimated at this many times the default's time.
MAX_BORROWED_COST = 1.3

# Fields that decide which code is generated at all, and fields that hardly bear on speed.
_DECISIVE = ("op", "dtype", "layout", "mode", "precision")
_MINOR = ("activation", "fused", "padding", "output_padding", "crop")


class Choice(NamedTuple):
    variant: Variant
    origin: Origin


def distance(a: dict[str, Any], b: dict[str, Any]) -> float:
    """Between two problems as tables hold them, roughly in doublings."""
    if any(a.get(key) != b.get(key) for key in _DECISIVE):
        return math.inf
    return sum(_apart(a.get(key), b.get(key)) * (0.1 if key in _MINOR else 1) for key in a.keys() | b.keys())


def _apart(a: Any, b: Any) -> float:
    if a == b:
        return 0.0
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return sum(map(_apart, a, b))
    if isinstance(a, int | float) and isinstance(b, int | float) and min(a, b) > 0:
        return abs(math.log2(a / b))
    return 1.0


def _kin(a: Hardware, b: Hardware) -> bool:
    """Of one class, or with the same SIMD registers."""
    x, y = a.target, b.target
    if x.language == y.language == "c":
        return (x.vector_bytes, x.registers) == (y.vector_bytes, y.registers)
    return (x.language, x.profile) == (y.language, y.profile)


class Lookup:
    """One device's view of some tables, of which the earlier take precedence."""

    def __init__(self, hardware: Hardware, tables: Sequence[Table]) -> None:
        self.hardware = hardware
        self._own = [table for table in tables if table.hardware.identity == hardware.identity]
        others = [t for t in tables if t.hardware.identity != hardware.identity and _kin(t.hardware, hardware)]
        self._similar = sorted(
            others,
            key=lambda t: (
                t.hardware.name != hardware.name,
                _apart(t.hardware.target.cores, hardware.target.cores),
            ),
        )

    @classmethod
    def open(cls, hardware: Hardware, folder: Path) -> "Lookup":
        """The user's tables in `folder`, and then the shipped ones."""
        return cls(hardware, [*read_folder(folder).values(), *read_folder(SHIPPED).values()])

    def choose(self, problem: Problem) -> Choice:
        space = VariantSpace(problem, self.hardware.target)
        default = None
        for choice in self.choices(space):
            if choice.origin == "tuned":
                return choice
            default = default or space.default()
            if space.cost(choice.variant) <= MAX_BORROWED_COST * space.cost(default):
                return choice
        return Choice(default or space.default(), "default")

    def measured(self, problem: Problem) -> Entry | None:
        """This very problem's entry for this very device."""
        key = problem_key(problem.to_dict())
        return next((table.entries[key] for table in self._own if key in table.entries), None)

    def choices(self, space: VariantSpace) -> Iterator[Choice]:
        """Every stored variant that is legal for the problem and may suit it, the most promising first."""
        for entry, origin in self._entries(space.problem.to_dict()):
            if variant := space.admit(entry.variant, entry.version):
                yield Choice(variant, origin)

    def _entries(self, problem: dict[str, Any]) -> Iterator[tuple[Entry, Origin]]:
        key = problem_key(problem)
        for table in self._own:
            if key in table.entries:
                yield table.entries[key], "tuned"
        groups: dict[Origin, list[Table]] = {"nearest": self._own, "similar": self._similar}
        for origin, tables in groups.items():
            scored = [(distance(problem, e.problem), e) for table in tables for e in table.entries.values()]
            for apart, entry in sorted(scored, key=lambda pair: pair[0]):
                if apart <= MAX_DISTANCE:
                    yield entry, origin
