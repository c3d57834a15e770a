"""Choices between forms of a network whose speed depends on the device, such as a fusion that may lose.

A choice is known by its kind and by the layers that it is about, so every model with those layers shares it.
`tune` times the options in the network and stores the winner in the device's table. Until then, estimates decide.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kernelwright.backends.cache import Cache, digest
from kernelwright.errors import InputError
from kernelwright.gen.registry import ALGORITHMS
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target
from kernelwright.ops import Problem
from kernelwright.runtime.kernels import generator_digest
from kernelwright.tuned.layers import layer_key, without_product_precision
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import CHOICE


class Subject(NamedTuple):
    """What a choice is about."""

    kind: str
    layers: str  # a digest of their problems, in which open sizes have no names or values

    @classmethod
    def of(cls, kind: str, layers: Iterable[Problem]) -> "Subject":
        return cls(kind, digest(*(layer_key(problem.to_dict()) for problem in layers)))

    @classmethod
    def of_rewrite(cls, kind: str, layers: Iterable[Problem]) -> "Subject":
        """A layer's reduced precision counts in the estimates, but is no part of the keys that tables hold."""
        return cls.of(kind, map(_in_full_precision, layers))

    @classmethod
    def of_layout(cls, problems: Iterable[Problem]) -> "Subject":
        return cls.of("layout", map(without_product_precision, problems))

    def to_dict(self) -> dict[str, Any]:
        """The `problem` of its entry in a table."""
        return {"op": CHOICE, **self._asdict()}


def _in_full_precision(problem: Problem) -> Problem:
    return problem.replace(precision=None) if getattr(problem, "precision", None) else problem


class Decision(NamedTuple):
    """If it is stored, the other options are not estimated: the stored one is its only option, and its default."""

    option: str
    options: Mapping[str, float]  # those that the device has kernels for, with their estimated seconds
    default: str
    is_stored: bool
    name: str = ""  # a label for its entry


class Choices:
    """Makes the choices of one network, for one device and layout, and lists them in `made`.

    `given` overrides the tables, for the tuner. `others` are further targets that must be able to run the network,
    as an export's are.
    """

    def __init__(
        self, lookup: Lookup, layout: str, given: Mapping[Subject, str] = {}, others: Sequence[Target] = ()
    ) -> None:
        self.target, self.layout = lookup.hardware.target, layout
        self._lookup, self._given, self._others = lookup, given, others
        self.made: dict[Subject, Decision] = {}

    def choose(
        self, kind: str, options: Mapping[str, Sequence[Problem]], extra_seconds: Mapping[str, float] = {}
    ) -> str:
        """Returns the name of the option to take. Each option lists the kernels that it would run.

        The first option leaves the graph as it is, and its problems are the choice's key. Another is offered only if
        the device has kernels for it. The default is the one whose estimate plus its `extra_seconds` is the lowest.
        But where the user has tuned the layers of some options, an untuned one does not replace them unmeasured.
        """
        first, layers = next(iter(options.items()))
        subject = Subject.of_rewrite(kind, layers)
        if made := self.made.get(subject):
            # Layers with one key may differ in their precision or their open sizes, and so in the kernels they have.
            return made.option if made.option == first or self._offered(options, [made.option]) else first
        stored = stored_option(self._lookup, subject, options)
        offered = (stored and self._offered(options, [stored])) or self._offered(options, options)
        tuned = [name for name in offered if self._are_tuned(options[name])]
        default = min(tuned or offered, key=lambda name: offered[name] + extra_seconds.get(name, 0))
        name = " + ".join(filter(None, (problem.name for problem in layers)))
        self.made[subject] = Decision(self._given.get(subject, default), offered, default, stored in offered, name)
        return self.made[subject].option

    def _offered(self, options: Mapping[str, Sequence[Problem]], names: Iterable[str]) -> dict[str, float]:
        """The estimates of those of the named options that every target can run. The first option always counts."""
        offered = {}
        for name in names:
            seconds = [estimate(options[name], target) for target in (self.target, *self._others)]
            if name == next(iter(options)) or max(seconds) < math.inf:
                offered[name] = seconds[0]
        return offered

    def _are_tuned(self, problems: Sequence[Problem]) -> bool:
        """Where some have weights only those count, since lowering may give the others another shape."""
        layers = [problem for problem in problems if any(t.name.endswith("weights") for t in problem.constants)]
        layers = layers or [problem for problem in problems if problem.op != "copy"]
        return bool(layers) and all(map(self._lookup.was_tuned, layers))


def stored_option(lookup: Lookup, subject: Subject, options: Container[str]) -> str | None:
    """An entry that names none of the options, as one of a later release may, is ignored."""
    entry = lookup.model_choice(subject.to_dict())
    return entry.variant.algorithm if entry and entry.variant.algorithm in options else None


def estimate(problems: Iterable[Problem], target: Target) -> float:
    """The seconds that their default variants should take, or inf if one has no kernel.

    Estimating imports every algorithm, which a warm load must not, so each problem's is cached.
    """
    cache, total = Cache(), 0.0
    for problem in problems:
        name = f"choices/{digest('estimate', problem.key, target.to_dict(), ALGORITHMS, generator_digest())}"
        if not (seconds := cache.read(name)):
            cache.write(name, seconds := str(_default_cost(problem, target)).encode(), warn=False)
        total += float(seconds)
    return total


def _default_cost(problem: Problem, target: Target) -> float:
    try:
        space = VariantSpace(problem, target)
        return float(space.cost(space.default()))
    except InputError:
        return math.inf
