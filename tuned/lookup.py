"""Chooses a problem's variant from the tables.

The problem's own entry decides, if it was measured on this device or on a twin: one with the same features and size.
Otherwise the default competes with variants borrowed from near problems and similar devices. The lowest estimate
wins, after each borrowed variant is credited with part of the speed-up that its entry measured.
"""

import hashlib
import itertools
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
# So many of the nearest entries compete with the default.
MAX_BORROWED = 8
# A larger speed-up shows a poor default for the entry's own problem, which says little about other problems.
MAX_SPEED_UP = 1.3

# Fields that decide which code is generated at all, and fields that hardly bear on speed.
_DECISIVE = ("op", "dtype", "layout", "mode", "precision", "operation", "axes")
_MINOR = ("activation", "fused", "padding", "output_padding", "crop")


class Choice(NamedTuple):
    variant: Variant
    origin: Origin


class _Candidate(NamedTuple):
    choice: Choice
    decisive: bool = False  # chosen whatever its estimate
    credit: float = 1.0  # its estimate is divided by this


def _credit(entry: Entry, apart: float) -> float:
    """The entry's speed-up over its default, of which less carries over the further it is borrowed."""
    speed_up = MAX_SPEED_UP if entry.default_time is None else entry.default_time / entry.time
    return math.pow(min(speed_up, MAX_SPEED_UP), 1 / (1 + apart))


def _device_distance(a: Hardware, b: Hardware) -> float:
    """On the scale of `distance`: 2 for another model of chip, and a half for each doubling of the cores."""
    return 2 * ((a.name, a.target.profile) != (b.name, b.target.profile)) + _apart(a.target.cores, b.target.cores) / 2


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


def _similar(a: Hardware, b: Hardware) -> bool:
    """Whether two devices have the same SIMD registers (C) or the same profile (OpenCL)."""
    x, y = a.target, b.target
    if x.language == y.language and not x.max_work_group:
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
            table
            for table in tables
            if table.hardware.identity == hardware.identity or _similar(table.hardware, hardware)
        ]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two views that choose alike. It spares a warm start the parsing of the shipped tables."""
        given = [
            (
                table.hardware.identity,
                table.hardware.target.to_dict(),
                [(key, e.variant, e.version, e.time, e.default_time) for key, e in table.entries.items()],
            )
            for table in self._given
        ]
        checksum = hashlib.sha256(repr((self.hardware.identity, given)).encode())
        for path in sorted(SHIPPED.glob("*.json")) if self._shipped else ():
            checksum.update(path.read_bytes())
        return checksum.hexdigest()

    @cached_property
    def _tables(self) -> list[Table]:
        return self._given + self._relevant(self.hardware, read_folder(SHIPPED).values() if self._shipped else ())

    def choose(self, problem: Problem) -> Choice:
        space = VariantSpace(problem, self.hardware.target)
        borrowed = []
        for candidate in itertools.islice(self._candidates(space), MAX_BORROWED):
            if candidate.decisive:
                return candidate.choice
            borrowed.append((space.cost(candidate.choice.variant) / candidate.credit, candidate.choice))
        default = space.default()
        # Of equal estimates the first wins: the default, and then the nearest entry.
        return min([(space.cost(default), Choice(default, "default")), *borrowed], key=lambda pair: pair[0])[1]

    def measured(self, problem: Problem) -> Entry | None:
        """The entry of this problem on this device, if there is one."""
        key = problem_key(problem.to_dict())
        own = (table for table in self._tables if table.hardware.identity == self.hardware.identity)
        return next((table.entries[key] for table in own if key in table.entries), None)

    def choices(self, space: VariantSpace) -> Iterator[Choice]:
        """Every stored variant that is legal for the problem and may suit it, the nearest first."""
        return (candidate.choice for candidate in self._candidates(space))

    def _candidates(self, space: VariantSpace) -> Iterator[_Candidate]:
        """The legal entries: those that decide, and then the others by their distance."""
        problem = space.problem.to_dict()
        key = problem_key(problem)
        tables = sorted(self._tables, key=lambda table: _device_distance(table.hardware, self.hardware))
        for table in tables:
            own, entry = table.hardware.identity == self.hardware.identity, table.entries.get(key)
            twin = table.hardware.target == self.hardware.target
            if entry and (own or twin) and (variant := space.admit(entry.variant, entry.version)):
                yield _Candidate(Choice(variant, "tuned" if own else "similar"), decisive=True)

        near: list[tuple[float, Entry, Origin]] = []
        for table in tables:
            origin: Origin = "nearest" if table.hardware.identity == self.hardware.identity else "similar"
            for entry in table.entries.values():
                if (apart := distance(problem, entry.problem)) <= MAX_DISTANCE:
                    near.append((apart + _device_distance(table.hardware, self.hardware), entry, origin))
        for apart, entry, origin in sorted(near, key=lambda item: item[0]):
            if variant := space.admit(entry.variant, entry.version):
                yield _Candidate(Choice(variant, origin), credit=_credit(entry, apart))
