"""Which variant a problem gets: its own entry, a near problem's, a similar device's, or the default."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from kernelwright.gen.kernel import Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target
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


def in_force(entry: Entry, problem: Problem | None, target: Target) -> bool:
    """Whether plans would use an entry. `problem` is its own, or None for an unknown operator."""
    return problem is not None and VariantSpace(problem, target).admit(entry.variant, entry.version) is not None


def _kin(a: Hardware, b: Hardware) -> bool:
    """Of one class, or with the same SIMD registers."""
    x, y = a.target, b.target
    if x.language == y.language == "c":
        return (x.vector_bytes, x.registers) == (y.vector_bytes, y.registers)
    return (x.language, x.profile) == (y.language, y.profile)


class Lookup:
    """One device's view of some tables, of which the earlier take precedence, and then of the shipped ones."""

    def __init__(self, hardware: Hardware, tables: Sequence[Table], shipped: bool = False) -> None:
        self.hardware, self._given, self._shipped = hardware, self._relevant(hardware, tables), shipped

    @classmethod
    def open(cls, hardware: Hardware, folder: Path) -> "Lookup":
        """The user's tables in `folder`, and then the shipped ones."""
        return cls(hardware, list(read_folder(folder).values()), shipped=True)

    @staticmethod
    def _relevant(hardware: Hardware, tables: Iterable[Table]) -> list[Table]:
        return [
            table for table in tables if table.hardware.identity == hardware.identity or _kin(table.hardware, hardware)
        ]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two views that choose alike. It spares a warm start the parsing of the shipped tables."""
        given = [
            (t.hardware.identity, [(key, e.variant, e.version) for key, e in t.entries.items()]) for t in self._given
        ]
        checksum = hashlib.sha256(repr((self.hardware.identity, given)).encode())
        for path in sorted(SHIPPED.glob("*.json")) if self._shipped else ():
            checksum.update(path.read_bytes())
        return checksum.hexdigest()

    @cached_property
    def _tables(self) -> list[Table]:
        return self._given + self._relevant(self.hardware, read_folder(SHIPPED).values() if self._shipped else ())

    @cached_property
    def _own(self) -> list[Table]:
        return [table for table in self._tables if table.hardware.identity == self.hardware.identity]

    @cached_property
    def _similar(self) -> list[Table]:
        name, cores = self.hardware.name, self.hardware.target.cores
        others = (table for table in self._tables if table.hardware.identity != self.hardware.identity)
        return sorted(others, key=lambda t: (t.hardware.name != name, _apart(t.hardware.target.cores, cores)))

    def choose(self, problem: Problem) -> Choice:
        space = VariantSpace(problem, self.hardware.target)
        default, key = None, problem_key(problem.to_dict())
        # An estimate cannot overrule what this very problem measured on a device with the same features and size.
        twins = [table for table in self._similar if table.hardware.target == self.hardware.target]
        proven = [space.admit(e.variant, e.version) for table in twins if (e := table.entries.get(key))]
        for choice in self.choices(space):
            if choice.origin == "tuned" or choice.variant in proven:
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
