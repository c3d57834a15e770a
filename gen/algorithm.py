"""What an algorithm tells the rest of the program."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from kernelwright.gen.kernel import Buffer, BufferImage, Launch, Params, Value, Variant
from kernelwright.gen.target import Target
from kernelwright.ops import Problem
from kernelwright.ops.sizes import Extent, bounds

P = TypeVar("P", bound=Problem)
Space: TypeAlias = Mapping[str, Sequence[Value]]


def all_points(space: Space) -> Iterator[Params]:
    """Every combination of its values, legal or not."""
    return (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))


def values_up_to(values: Sequence[int], enough: Extent) -> tuple[int, ...]:
    """A parameter's rising values, up to the first that reaches `enough`. Larger ones would give the same kernel."""
    return tuple(value for i, value in enumerate(values) if i == 0 or values[i - 1] < bounds(enough)[1])


@dataclass(frozen=True)
class Blueprint:
    """A kernel short of its text: the template, the numbers that it lays out, and how to launch it."""

    template: str  # a path under templates/
    context: Mapping[str, Any]
    launches: tuple[Launch, ...]
    setup: tuple[Launch, ...] = ()
    buffers: tuple[Buffer, ...] = ()  # packed and scratch; the renderer adds the problem's tensors
    text: str | None = None  # a user's own template; `template` is then only its name in messages
    includes: tuple["Include", ...] = ()  # kernels whose source goes above the template's
    images: tuple[BufferImage, ...] = ()
    verbatim: str = ""  # a user's plain source, with which the file starts

    def for_inputs(self, inputs: Iterable[str]) -> "Blueprint":
        """Setup launches that read one of these buffers, or its packed form, run at each call and pack into scratch.

        So an algorithm that packs constant weights also serves a problem whose weights are an input.
        """
        varying, once, each_call = set(inputs), list[Launch](), list[Launch]()
        for launch in self.setup:
            if varying.isdisjoint(launch.args):
                once.append(launch)
            else:
                each_call.append(launch)
                varying.update(launch.writes)
        buffers = (buffer._replace(role="scratch") if buffer.name in varying else buffer for buffer in self.buffers)
        return replace(self, setup=tuple(once), launches=(*each_call, *self.launches), buffers=tuple(buffers))


class Include(NamedTuple):
    """Another problem's kernel, whose functions a blueprint launches on its own buffers."""

    problem: Problem
    params: Params
    blueprint: Blueprint


class Algorithm(Generic[P]):
    """One way to compute some problems. Nothing here may be slow, but for walking `variants`."""

    name: str
    # Raise it when stored parameters would no longer mean the same: older entries are then passed over.
    version = 1
    # Whether it also takes problems with open sizes. Every method then gets those: a legal variant must be right at
    # every size, `at_typical_sizes` is for estimates and guesses, and packed weights may not depend on an open size.
    open_sizes = False
    # The further work that it can do for a model's layers, such as PLACED and POOLED; see `Problem.needed_abilities`.
    abilities: Collection[str] = ()
    # Whether its scratch holds a whole image. With open sizes it is then the last guess, and is never borrowed.
    scratch_grows = False

    def suits(self, target: Target) -> bool:
        """Whether the target has the instructions that it needs. Its other methods get only such targets."""
        return True

    def applies(self, problem: P, target: Target) -> bool:
        """Whether the problem has any legal variant here; if so, `guesses` gives at least one."""
        return True

    def may_be_default(self, problem: P) -> bool:
        """If not, only the tuner chooses it: for an algorithm whose estimates have not been checked on a device."""
        return True

    def space(self, problem: P, target: Target) -> Space:
        """Each parameter's values. The first is the one that an entry without the parameter gets."""
        raise NotImplementedError

    def legal(self, problem: P, target: Target, params: Params) -> bool:
        """Whether this point of the space builds and runs on the target."""
        return True

    def guesses(self, problem: P, target: Target) -> Iterable[Params]:
        """A few points that are likely to be fast. Illegal ones are dropped.

        By default, the three of the `shortlist` with the lowest estimates, or of the whole space if none is legal.
        """
        space = self.space(problem, target)
        for values in ({**space, **self.shortlist(problem, target, space)}, space):
            if legal := [params for params in all_points(values) if self.legal(problem, target, params)]:
                break
        return sorted(legal, key=lambda params: self.cost(problem, target, params))[:3]

    def shortlist(self, problem: P, target: Target, space: Space) -> Space:
        """Fewer values for some parameters, where the others are not worth estimating."""
        return {}

    def cost(self, problem: P, target: Target, params: Params) -> float:
        """Estimated seconds. The cheapest guess of all algorithms is the default."""
        raise NotImplementedError

    def blueprint(self, problem: P, target: Target, params: Params) -> Blueprint:
        raise NotImplementedError

    def variants(self, problem: P, target: Target) -> Iterator[Variant]:
        """The whole legal space."""
        for params in all_points(self.space(problem, target)):
            if self.legal(problem, target, params):
                yield Variant(self.name, params)

    def shuffled(self, problem: P, target: Target) -> Iterator[Variant | None]:
        """`variants` in random order, so any beginning is a fair sample. None stands for a run of illegal points."""
        space, rng = self.space(problem, target), np.random.default_rng(0)
        shape = [len(values) for values in space.values()]
        if math.prod(shape) < 2000 or type(self).variants is not Algorithm.variants:
            # An algorithm that lists its own variants has a quicker way than trying every point.
            variants = list(self.variants(problem, target))
            yield from (variants[i] for i in rng.permutation(len(variants)).tolist())
            return
        for chunk in np.array_split(rng.permutation(math.prod(shape)), math.prod(shape) // 500):
            axes = zip(space.values(), np.unravel_index(chunk, shape), strict=True)
            for point in zip(*([values[i] for i in indices.tolist()] for values, indices in axes), strict=True):
                params = dict(zip(space, point, strict=True))
                if self.legal(problem, target, params):
                    yield Variant(self.name, params)
            yield None

    def admit(self, problem: P, target: Target, params: Params) -> Variant | None:
        """`params`, from any source, as a complete and legal variant; None if they make none."""
        space = self.space(problem, target)
        complete = {name: params.get(name, values[0]) for name, values in space.items()}
        known = params.keys() <= space.keys() and all(
            any(type(option) is type(value) and option == value for option in space[name])
            for name, value in complete.items()
        )
        return Variant(self.name, complete) if known and self.legal(problem, target, complete) else None
