"""Where a problem's candidates come from: the generator, or a list of kernels that it made earlier."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from kernelwright.backends.cache import Cache, digest
from kernelwright.errors import BuildError, Error, InputError
from kernelwright.gen.dialects import compiler_flags
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target
from kernelwright.ops import Problem
from kernelwright.runtime.kernels import cached_kernel, generator_digest
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import Entry

# How many winners of other problems and devices, and how many of the algorithms' guesses, open a search.
BORROWED, GUESSES = 3, 6
# Beside a GPU many are built at once, before the sampler has heard of any.
GPU_GUESSES = 14


class Prerendered(NamedTuple):
    """A problem with its kernels, the default first. They are measured as they are, without templates."""

    problem: Problem
    kernels: Sequence[Kernel]


Item: TypeAlias = Problem | Prerendered


def problem_of(item: Item) -> Problem:
    return item.problem if isinstance(item, Prerendered) else item


class SearchSpace(ABC):
    default: Variant

    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.listed: dict[Variant, float] = {}  # with their estimated times
        self.all_listed = False

    def cost(self, variant: Variant) -> float:
        return self.listed[variant]

    def extend(self, seconds: float, leaders: Sequence[Variant] = ()) -> None:  # noqa: B027
        """Lists the favourites and their neighbours, and then more of the space for a while."""

    @abstractmethod
    def kernel(self, variant: Variant) -> Kernel: ...

    @abstractmethod
    def admit(self, variant: Variant, version: int | None = None) -> Variant | None:
        """A variant from a table or a journal, if it is one of these."""

    @abstractmethod
    def warm_starts(self, lookup: Lookup) -> list[Variant]:
        """What to try before the sampler chooses, the default first."""

    @property
    def generator_id(self) -> str | None:
        """Equal between runs whose variants have the same sources. None if only the sources can tell."""
        return None

    def outranks(self, entry: Entry) -> bool:
        """Whether the runtime would pass over the entry, so that any working variant may replace it."""
        try:
            return VariantSpace(self.problem, self.target).admit(entry.variant, entry.version) is None
        except InputError:
            return False

    def keep(self, variant: Variant) -> None:  # noqa: B027
        """Saves the runtime the work of rendering the winner."""


class TemplateSpace(SearchSpace):
    def __init__(self, problem: Problem, target: Target) -> None:
        super().__init__(problem, target)
        self._variants = VariantSpace(problem, target)

    @cached_property
    def _guesses(self) -> list[Variant]:
        return self._variants.guesses()

    @cached_property
    def default(self) -> Variant:  # type: ignore[override]
        return self._variants.default()

    def extend(self, seconds: float, leaders: Sequence[Variant] = ()) -> None:
        until = time.monotonic() + seconds
        for variant in itertools.chain.from_iterable(map(self._neighbours, leaders)):
            self._list(variant)
        for drawn in self._unlisted:
            self._list(drawn)
            if time.monotonic() > until:
                return
        self.all_listed = True

    def cost(self, variant: Variant) -> float:
        return self._variants.cost(variant)

    def _list(self, variant: Variant | None) -> None:
        if variant and variant not in self.listed:
            self.listed[variant] = self._variants.cost(variant)

    def _neighbours(self, variant: Variant) -> Iterator[Variant]:
        """Those that differ in at most one parameter."""
        algorithm = self._variants.algorithms[variant.algorithm]
        yield variant
        for name, values in algorithm.space(self.problem, self.target).items():
            for params in ({**variant.params, name: value} for value in values):
                if algorithm.legal(self.problem, self.target, params):
                    yield Variant(variant.algorithm, params)

    @cached_property
    def _unlisted(self) -> Iterator[Variant | None]:
        """The algorithms take turns, so that the small ones are whole however early the listing stops."""
        walks = (algorithm.shuffled(self.problem, self.target) for algorithm in self._variants.algorithms.values())
        return itertools.chain.from_iterable(itertools.zip_longest(*walks))

    def kernel(self, variant: Variant) -> Kernel:
        from kernelwright.gen.render import render

        try:
            return render(self.problem, self.target, variant)
        except Error:
            raise
        except Exception as error:  # a template is code, and may raise anything for one variant
            raise BuildError(f"the template failed with {type(error).__name__}: {error}") from error

    def admit(self, variant: Variant, version: int | None = None) -> Variant | None:
        return self._variants.admit(variant, version)

    def warm_starts(self, lookup: Lookup) -> list[Variant]:
        borrowed = [choice.variant for choice in itertools.islice(lookup.choices(self._variants), BORROWED)]
        # Estimates compare variants of one algorithm better than they compare algorithms: each gets a turn,
        # unless it is hopeless.
        count, leeway = (GPU_GUESSES, 2) if self.target.has("gpu") else (GUESSES, 4)
        bound = leeway * self._variants.cost(self.default)
        guesses = [variant for variant in self._guesses if self._variants.cost(variant) <= bound]
        rows = itertools.zip_longest(*([v for v in guesses if v.algorithm == name] for name in self._ranking()))
        spread = [variant for row in rows for variant in row if variant]
        return list(dict.fromkeys([self.default, *borrowed, *spread[:count]]))

    def _ranking(self) -> list[str]:
        return list(dict.fromkeys(variant.algorithm for variant in self._guesses))

    @cached_property
    def generator_id(self) -> str | None:
        # A user's own template is no part of the generator.
        built_in = type(self.problem).__module__.startswith("kernelwright.")
        return digest(generator_digest(), self.target.to_dict()) if built_in else None

    def keep(self, variant: Variant) -> None:
        cached_kernel(self.problem, self.target, variant, Cache())


class PrerenderedSpace(SearchSpace):
    def __init__(self, sources: Prerendered, target: Target) -> None:
        super().__init__(sources.problem, target)
        self._kernels = {kernel.variant: kernel for kernel in sources.kernels}
        fits = [k.language == target.language and set(k.flags) <= set(compiler_flags(target)) for k in sources.kernels]
        if not fits or not all(fits):
            raise InputError(f"{self.problem.label} was not generated for {target.profile} devices")
        self.default = sources.kernels[0].variant
        self.listed, self.all_listed = dict.fromkeys(self._kernels, 1.0), True

    def kernel(self, variant: Variant) -> Kernel:
        return self._kernels[variant]

    def admit(self, variant: Variant, version: int | None = None) -> Variant | None:
        kernel = self._kernels.get(variant)
        return kernel.variant if kernel and version in (None, kernel.version) else None

    def warm_starts(self, lookup: Lookup) -> list[Variant]:
        return [self.default]


def search_space_of(item: Item, target: Target) -> SearchSpace:
    return PrerenderedSpace(item, target) if isinstance(item, Prerendered) else TemplateSpace(item, target)
