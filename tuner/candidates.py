"""Where a problem's candidates come from: the generator, or a list of kernels that it made earlier."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from kernelwright.backends.cache import Cache, digest
from kernelwright.errors import BuildError, Error, InputError
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.registry import ALGORITHMS
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target
from kernelwright.ops import Problem
from kernelwright.runtime.kernels import cached_kernel, generator_digest
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import Entry

# How many winners of other problems and devices, and how many of the algorithms' guesses, open a search.
BORROWED, GUESSES = 3, 6


class Prebuilt(NamedTuple):
    """A problem with its kernels, the default first. They are measured as they are, without templates."""

    problem: Problem
    kernels: Sequence[Kernel]


Item: TypeAlias = Problem | Prebuilt


def problem_of(item: Item) -> Problem:
    return item.problem if isinstance(item, Prebuilt) else item


class Candidates(ABC):
    default: Variant

    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target = problem, target

    @property
    @abstractmethod
    def variants(self) -> list[Variant]:
        """All of them. Listing them can take a second."""

    def costs(self) -> list[float] | None:
        """The estimated time of each of `variants`."""
        return None

    @abstractmethod
    def kernel(self, variant: Variant) -> Kernel: ...

    @abstractmethod
    def admit(self, variant: Variant, version: int | None = None) -> Variant | None:
        """A variant from a table or a journal, if it is one of these."""

    @abstractmethod
    def warm_starts(self, lookup: Lookup) -> list[Variant]:
        """What to try before the sampler chooses, the default first."""

    @property
    def stamp(self) -> str | None:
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


class Generated(Candidates):
    def __init__(self, problem: Problem, target: Target) -> None:
        super().__init__(problem, target)
        self._space = VariantSpace(problem, target)

    @cached_property
    def _guesses(self) -> list[Variant]:
        return self._space.guesses()

    @cached_property
    def default(self) -> Variant:  # type: ignore[override]
        return self._space.default()

    @cached_property
    def variants(self) -> list[Variant]:
        return self._space.all()

    def costs(self) -> list[float]:
        return [self._space.cost(variant) for variant in self.variants]

    def kernel(self, variant: Variant) -> Kernel:
        from kernelwright.gen.render import render

        try:
            return render(self.problem, self.target, variant)
        except Error:
            raise
        except Exception as error:  # a template is code, and may raise anything for one variant
            raise BuildError(f"the template failed with {type(error).__name__}: {error}") from error

    def admit(self, variant: Variant, version: int | None = None) -> Variant | None:
        return self._space.admit(variant, version)

    def warm_starts(self, lookup: Lookup) -> list[Variant]:
        borrowed = [choice.variant for choice in itertools.islice(lookup.choices(self._space), BORROWED)]
        # Estimates compare variants of one algorithm better than they compare algorithms: each gets a turn,
        # unless it is hopeless.
        bound = 4 * self._space.cost(self.default)
        guesses = [variant for variant in self._guesses if self._space.cost(variant) <= bound]
        turns = itertools.zip_longest(*([v for v in guesses if v.algorithm == name] for name in self._ranking()))
        spread = [variant for turn in turns for variant in turn if variant]
        return list(dict.fromkeys([self.default, *borrowed, *spread[:GUESSES]]))

    def _ranking(self) -> list[str]:
        return list(dict.fromkeys(variant.algorithm for variant in self._guesses))

    @cached_property
    def stamp(self) -> str | None:
        # A user's own template is no part of the generator.
        built_in = any(self.problem.op in ops for _, ops, _ in ALGORITHMS)
        return digest(generator_digest(), self.target.to_dict()) if built_in else None

    def keep(self, variant: Variant) -> None:
        cached_kernel(self.problem, self.target, variant, Cache())


class Listed(Candidates):
    def __init__(self, prebuilt: Prebuilt, target: Target) -> None:
        super().__init__(prebuilt.problem, target)
        self._kernels = {kernel.variant: kernel for kernel in prebuilt.kernels}
        fits = [k.language == target.language and set(k.flags) <= set(target.flags) for k in prebuilt.kernels]
        if not fits or not all(fits):
            raise InputError(f"{self.problem.label} was not generated for {target.profile} devices")
        self.default = prebuilt.kernels[0].variant

    @property
    def variants(self) -> list[Variant]:
        return list(self._kernels)

    def kernel(self, variant: Variant) -> Kernel:
        return self._kernels[variant]

    def admit(self, variant: Variant, version: int | None = None) -> Variant | None:
        kernel = self._kernels.get(variant)
        return kernel.variant if kernel and version in (None, kernel.version) else None

    def warm_starts(self, lookup: Lookup) -> list[Variant]:
        return [self.default]


def candidates_of(item: Item, target: Target) -> Candidates:
    return Listed(item, target) if isinstance(item, Prebuilt) else Generated(item, target)
