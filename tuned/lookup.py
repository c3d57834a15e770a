"""Chooses a problem's variant from the tables.

The problem's own entry decides, if it was measured on this device or on a twin: one with the same features and size.
Otherwise the default competes with variants borrowed from near problems and similar devices. The lowest estimate
wins, after each borrowed variant is credited with part of the speed-up that its entry measured.

A layer with open sizes has an entry for each size at which it was tuned. Each serves the sizes that are nearest to it.
For borrowing, in either direction, an open problem counts as the fixed one at its typical sizes.
It borrows no variant whose scratch holds a whole image, since that could exhaust the memory at a larger size.
"""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from kernelwright.errors import InputError
from kernelwright.gen.kernel import Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import EXTENSIONS, HOPPER, Target
from kernelwright.ops import Problem
from kernelwright.ops.sizes import typical
from kernelwright.tuned.layers import at_typical_sizes, elements, layer_key, problem_key, without_product_precision
from kernelwright.tuned.table import SHIPPED, Entry, Hardware, Table, read_folder
from kernelwright.tuned.typical_sizes import values_like

Origin: TypeAlias = Literal["tuned", "nearest", "similar", "default"]

# Problems further apart than this many doublings, over all their fields, say little about each other.
MAX_DISTANCE = 6.0
# So many of the nearest entries compete with the default.
MAX_BORROWED = 8
# A larger speed-up shows a poor default for the entry's own problem, which says little about other problems.
MAX_SPEED_UP = 1.3

# Fields that decide which code is generated at all, and fields that hardly bear on speed.
_DECISIVE = ("op", "dtype", "layout", "mode", "precision", "operation", "axes")
_MINOR = (
    "activation",
    "fused",
    "joined",
    "prologue",
    "stored_dtypes",
    "placements",
    "pooled",
    "residual_dtypes",
    "output_dtype",
    "padding",
    "output_padding",
    "crop",
)


class Choice(NamedTuple):
    variant: Variant
    origin: Origin


class SizeRange(NamedTuple):
    """`choice` serves the sizes at which `layers.elements(problem)` is at least `start`, up to the next range's start.

    The first range starts at 0. Every range's variant is correct at all sizes; only its speed suits the range.
    """

    start: int
    choice: Choice


def choice_at(ranges: Sequence[SizeRange], size: int) -> Choice:
    return next(choice for start, choice in reversed(ranges) if start <= size)


def _ranges(measured: Sequence[tuple[int, Choice]]) -> list[SizeRange]:
    """Where the winners of two neighbouring sizes differ, their ranges meet at the geometric mean of those sizes.

    A winner of several sizes is rendered as for the largest, where most of the time goes.
    """
    ranges = [SizeRange(0, measured[0][1])]
    for (smaller, _), (larger, choice) in itertools.pairwise(measured):
        if choice == ranges[-1].choice:
            ranges[-1] = SizeRange(ranges[-1].start, choice)
        elif smaller < larger:
            ranges.append(SizeRange(math.isqrt(smaller * larger) + 1, choice))
    return ranges


def _credit(entry: Entry, apart: float) -> float:
    """The entry's speed-up over its default, of which less carries over the further it is borrowed."""
    speed_up = MAX_SPEED_UP if entry.default_time is None else entry.default_time / entry.time
    return math.pow(min(speed_up, MAX_SPEED_UP), 1 / (1 + apart))


def _compared(hardware: Hardware) -> Target:
    """Its target without HOPPER, which a table of the same GPU lacks if it is from an older driver or release."""
    return hardware.target.without([HOPPER])


def _device_distance(a: Hardware, b: Hardware) -> float:
    """On the scale of `distance`: 2 for another model of chip, and a half for each doubling of the cores."""
    if b.owns(a):
        return 0.0 if a.identity == b.identity else 0.01  # a table under a former name is the older one
    x, y = _compared(a), _compared(b)
    is_other_chip = a.name != b.name or (x.language == y.language and x.profile != y.profile)
    return 2 * is_other_chip + _apart(x.cores, y.cores) / 2


def distance(a: dict[str, Any], b: dict[str, Any]) -> float:
    """Between two problems as tables hold them, roughly in doublings."""
    if any(a.get(key) != b.get(key) for key in _DECISIVE) or _takes_volumes(a) != _takes_volumes(b):
        return math.inf
    return sum(_apart(a.get(key), b.get(key)) * (0.1 if key in _MINOR else 1) for key in a.keys() | b.keys())


def _takes_volumes(problem: dict[str, Any]) -> bool:
    return "layout" in problem and isinstance(sizes := problem.get("input"), list) and len(sizes) == 5


def _apart(a: Any, b: Any) -> float:
    if a == b:
        return 0.0
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return sum(map(_apart, a, b))
    if isinstance(a, int | float) and isinstance(b, int | float) and min(a, b) > 0:
        return abs(math.log2(a / b))
    return 1.0


def by_size(problem: Problem, entries: Iterable[Entry]) -> list[tuple[int, Entry]]:
    """Entries of the problem's layer, each with its number of elements where it was measured, the smallest first."""
    sized = []
    for entry in entries:
        with suppress(InputError):  # an edited entry may have sizes that the layer cannot take
            sizes = {
                key: value for key, value in at_typical_sizes(entry.problem).items() if value != entry.problem[key]
            }
            sized.append((typical(elements(problem.replace(**sizes) if sizes else problem)), entry))
    return sorted(sized, key=lambda pair: pair[0])


def in_force(entry: Entry, problem: Problem | None, target: Target) -> bool:
    """Whether plans would use an entry. `problem` is its own, or None for an unknown operator."""
    return problem is not None and VariantSpace(problem, target).admit(entry.variant, entry.version) is not None


def _as_measured(space: VariantSpace, entry: Entry) -> Variant | None:
    """The variant of one of the layer's own entries, if it is legal, with the typical sizes that it was tuned for."""
    problem = space.problem
    if problem.has_open_sizes and (values := values_like(problem, entry.problem)) != problem.size_symbols:
        with suppress(InputError):
            if variant := VariantSpace(problem.with_typical(values), space.target).admit(entry.variant, entry.version):
                return Variant(variant.algorithm, variant.params, values)
    return space.admit(entry.variant, entry.version)


def _similar(a: Hardware, b: Hardware) -> bool:
    """Whether two devices have the same SIMD registers (C) or profile, or are NVIDIA GPUs of one generation."""
    x, y = _compared(a), _compared(b)
    if x.language != y.language:
        return x.has("nvidia") and x.features == y.features
    if not x.max_work_group:
        return (x.vector_bytes, x.registers) == (y.vector_bytes, y.registers)
    return x.profile == y.profile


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
        return [table for table in tables if hardware.owns(table.hardware) or _similar(table.hardware, hardware)]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two views that choose alike. It spares a warm start the parsing of the shipped tables."""
        given = [
            (
                table.hardware.identity,
                table.hardware.target.to_dict(),
                [(key, e.variant, e.version, e.time, e.default_time) for key, e in table.all_entries.items()],
            )
            for table in self._given
        ]
        checksum = hashlib.sha256(repr((self.hardware.identity, self.hardware.former, given)).encode())
        for path in sorted(SHIPPED.glob("*.json")) if self._shipped else ():
            checksum.update(path.read_bytes())
        return checksum.hexdigest()

    @cached_property
    def _tables(self) -> list[Table]:
        return self._given + self._relevant(self.hardware, read_folder(SHIPPED).values() if self._shipped else ())

    @cached_property
    def _layers(self) -> list[tuple[Table, dict[str, list[Entry]]]]:
        """Each table with its entries by layer, the most similar device first."""
        found = []
        for table in sorted(self._tables, key=lambda table: _device_distance(table.hardware, self.hardware)):
            layers: dict[str, list[Entry]] = {}
            for entry in table.entries.values():
                layers.setdefault(layer_key(entry.problem), []).append(entry)
            found.append((table, layers))
        return found

    @cached_property
    def _lenders(self) -> list[tuple[Hardware, Entry, dict[str, Any]]]:
        """Every entry with its device, and with its problem at the sizes that were measured."""
        return [(t.hardware, e, at_typical_sizes(e.problem)) for t, _ in self._layers for e in t.entries.values()]

    def choose(self, problem: Problem) -> Choice:
        """For open sizes, the choice at their typical values."""
        return choice_at(self.ranges(problem), typical(elements(problem)))

    def ranges(self, problem: Problem) -> list[SizeRange]:
        """The choice for each range of sizes, in rising order. A fixed or untuned problem has one range."""
        space = VariantSpace(problem, self.hardware.target)
        if measured := next(self._decisive(space), None):
            return _ranges(measured)
        bounded = (pair for pair in self._borrowed(space) if not space.has_unbounded_scratch(pair[0].variant))
        borrowed = [
            (space.cost(choice.variant) / credit, choice) for choice, credit in itertools.islice(bounded, MAX_BORROWED)
        ]
        default = space.default()
        # Of equal estimates the first wins: the default, and then the nearest entry.
        _, best = min([(space.cost(default), Choice(default, "default")), *borrowed], key=lambda pair: pair[0])
        return [SizeRange(0, best)]

    def measured(self, problem: Problem) -> Entry | None:
        """The entry of this problem on this device, if any. For open sizes, the one nearest to their typical values."""
        key, size = layer_key(problem.to_dict()), typical(elements(problem))
        for table, layers in self._layers:
            if self.hardware.owns(table.hardware) and (sized := by_size(problem, layers.get(key, ()))):
                return min(sized, key=lambda pair: _apart(pair[0], size))[1]
        return None

    def model_choice(self, subject: dict[str, Any]) -> Entry | None:
        """The entry of a choice about a model, from this device or else a twin."""
        key = problem_key(subject)
        tables = (table for table in self._tables if key in table.choices and self._is_own_or_equal(table))
        nearest = min(tables, key=lambda table: _device_distance(table.hardware, self.hardware), default=None)
        return nearest.choices[key] if nearest else None

    def own_choices(self) -> list[Entry]:
        """The entries of all choices that were measured on this very device, those that take precedence first."""
        own = (table for table, _ in self._layers if self.hardware.owns(table.hardware))
        return [entry for table in own for entry in table.choices.values()]

    def has_entry(self, problem: Problem) -> bool:
        """Whether the problem's layer was measured on this device or a twin, so that its own entry decides."""
        key = layer_key(problem.to_dict())
        return any(key in layers and self._is_own_or_twin(table, problem) for table, layers in self._layers)

    def was_tuned(self, problem: Problem) -> bool:
        """Whether the user's own tables have its layer, for this device or a twin. It reads no shipped table."""
        return layer_key(problem.to_dict()) in self._tuned_layers

    @cached_property
    def _tuned_layers(self) -> set[str]:
        tables = filter(self._is_own_or_equal, self._given)
        return {layer_key(entry.problem) for table in tables for entry in table.entries.values()}

    def _is_own_or_equal(self, table: Table) -> bool:
        return self.hardware.owns(table.hardware) or _compared(table.hardware) == _compared(self.hardware)

    def _is_own_or_twin(self, table: Table, problem: Problem) -> bool:
        """A processor that lacks only this one's extensions is a twin for the problems whose default they leave."""
        ours, theirs = self.hardware.target, table.hardware.target
        if self._is_own_or_equal(table):
            return True
        return (
            theirs == ours.without(EXTENSIONS)
            and VariantSpace(problem, theirs).default() == VariantSpace(problem, ours).default()
        )

    def choices(self, space: VariantSpace) -> Iterator[Choice]:
        """Every stored variant that is legal for the problem and may suit it, the nearest first."""
        size = typical(elements(space.problem))
        for measured in self._decisive(space):
            for _, (stored, origin) in sorted(measured, key=lambda pair: _apart(pair[0], size)):
                if variant := space.admit(stored):
                    yield Choice(variant, origin)
        yield from (choice for choice, _ in self._borrowed(space))

    def _decisive(self, space: VariantSpace) -> Iterator[list[tuple[int, Choice]]]:
        """The layer's own legal entries with their sizes, from each table of this device or a twin that has some."""
        key = layer_key(space.problem.to_dict())
        for table, layers in self._layers:
            if key in layers and self._is_own_or_twin(table, space.problem):
                own = self.hardware.owns(table.hardware)
                measured = [
                    (size, Choice(variant, "tuned" if own else "similar"))
                    for size, entry in by_size(space.problem, layers[key])
                    if (variant := _as_measured(space, entry))
                ]
                if measured:
                    yield measured
        # A product's precision adds algorithms and changes none. Where it adds none, the kernels are those without it.
        if (without := without_product_precision(space.problem)) is not space.problem:
            exact = VariantSpace(without, space.target)
            if exact.algorithms == space.algorithms:
                yield from self._decisive(exact)

    def _borrowed(self, space: VariantSpace) -> Iterator[tuple[Choice, float]]:
        """The legal entries of near problems, the nearest first, each with the credit that divides its estimate."""
        problem = at_typical_sizes(space.problem.to_dict())
        near: list[tuple[float, Entry, Origin]] = []
        for hardware, entry, measured in self._lenders:
            if (apart := distance(problem, measured)) <= MAX_DISTANCE:
                origin: Origin = "nearest" if self.hardware.owns(hardware) else "similar"
                near.append((apart + _device_distance(hardware, self.hardware), entry, origin))
        for apart, entry, origin in sorted(near, key=lambda item: item[0]):
            if variant := space.admit(entry.variant, entry.version):
                yield Choice(variant, origin), _credit(entry, apart)
