"""What an exported library holds: for each named problem, a kernel for each device."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from kernelwright.errors import InputError
from kernelwright.gen.export.problem_text import Field, problem_fields
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.registry import algorithms
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES, Target
from kernelwright.ops import Conv, ConvTranspose, Problem
from kernelwright.ops.blocks import BatchBlocks
from kernelwright.ops.movement import Movement


@dataclass(frozen=True, eq=False)
class Device:
    """Something to export for. `choose` gives a problem's variant there, and where that came from."""

    name: str
    target: Target
    choose: Callable[[Problem], tuple[Variant, str]]
    fallback: bool = False


def fallback(language: str) -> Device:
    """The defaults for a device of which nothing is known: no instruction set, or small work groups."""
    target = PROFILES["portable"] if language == "c" else replace(PROFILES["mobile-gpu"], max_work_group=64)
    return Device("any", target, lambda problem: (VariantSpace(problem, target).default(), "default"), fallback=True)


def architecture_of(target: Target) -> str:
    """As compilers name it; empty if the target's code suits any."""
    return "aarch64" if target.has("neon") else "x86_64" if target.has("sse2") else ""


class Unit(NamedTuple):
    """A kernel's source file, which equal kernels share."""

    name: str  # an identifier
    kernel: Kernel
    architecture: str

    @property
    def path(self) -> str:
        return f"kernels/{self.name}.c"


class Build(NamedTuple):
    device: Device
    unit: Unit
    variant: Variant
    origin: str


@dataclass
class Entry:
    """One row of the library's table."""

    name: str
    problem: Problem
    builds: list[Build] = field(default_factory=list)

    @cached_property
    def fields(self) -> list[Field]:
        return problem_fields(self.problem)

    @property
    def takes_weights(self) -> bool:
        """Whether the C runtime makes the constants from weights, bias and scales."""
        return type(self.problem) in (Conv, ConvTranspose)

    @property
    def takes_zero_point(self) -> bool:
        return isinstance(self.problem, Movement) and bool(self.problem.constants)

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """The blocks that a call may give, if it gives one."""
        problem = self.problem
        if not isinstance(problem, BatchBlocks) or not problem.runtime_block:
            return []
        area, least = math.prod(problem.block), problem.least_block
        return [(h, area // h) for h in range(least[0], area // least[1] + 1) if area % h == 0]


class Library:
    """`problems` are by name, in the order of the C table. Rendering happens here."""

    def __init__(self, problems: Mapping[str, Problem], devices: Sequence[Device]) -> None:
        # The C runtime takes the first device that it can run, so those that ask most come first.
        self.devices = sorted(devices, key=lambda d: (d.target.language, d.fallback, -len(d.target.features)))
        self._units: dict[tuple[str, str], Unit] = {}
        builds: dict[Problem, list[Build]] = {}
        for name, problem in problems.items():
            if "\0" in name:
                raise InputError(f"the name {name!r} has a NUL character, at which a C string ends; rename it")
            if problem not in builds:
                able = [device for device in self.devices if algorithms(problem, device.target)]
                builds[problem] = [self._build(name, problem, device) for device in able]
            if not builds[problem]:
                profiles = ", ".join(dict.fromkeys(device.target.profile for device in self.devices))
                raise InputError(f"{problem.label} has no kernel for any of the devices ({profiles})")
        self.entries = [Entry(name, problem, builds[problem]) for name, problem in problems.items()]

    @property
    def units(self) -> list[Unit]:
        return list(self._units.values())

    def has(self, language: str) -> bool:
        return any(unit.kernel.language == language for unit in self._units.values())

    def _build(self, name: str, problem: Problem, device: Device) -> Build:
        variant, origin = device.choose(problem)
        target = device.target
        kernel = render(problem, target, variant)
        architecture = architecture_of(target)
        words = re.findall("[a-z0-9]+", f"{target.profile} {name[:40]}".lower())
        unit = Unit("_".join([*words, str(len(self._units))]), kernel, architecture)
        return Build(device, self._units.setdefault((kernel.digest, architecture), unit), kernel.variant, origin)


def by_name(problems: Sequence[Problem]) -> dict[str, Problem]:
    """Where different problems have one name, each gets its layout after it ("up1/NHWC"), or else a number."""
    namesakes: dict[str, dict[Problem, None]] = {}
    for problem in problems:
        namesakes.setdefault(problem.label, {})[problem] = None
    named: dict[str, Problem] = {}
    for label, group in namesakes.items():
        layouts = [getattr(problem, "layout", "") for problem in group]
        for number, (problem, layout) in enumerate(zip(group, layouts, strict=True), 1):
            name = label
            while len(group) > 1 and (name in namesakes or name in named):
                name += f"/{layout if len(set(layouts)) == len(group) and layout else number}"
            named[name] = problem
    return named
