"""A problem's variants across all its algorithms."""

from kernelwright.errors import InputError
from kernelwright.gen.kernel import Variant
from kernelwright.gen.registry import algorithms
from kernelwright.gen.target import Target
from kernelwright.ops import Problem

# Packing goes element by element, and takes as long as writing its result this many times.
_PACKING_PASSES = 4


class VariantSpace:
    """The legal variants of one problem on one target."""

    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.algorithms = algorithms(problem, target)
        if not self.algorithms:
            raise InputError(f"{problem.label} has no {target.language} kernel for {target.profile} devices")

    def all(self) -> list[Variant]:
        return [v for algorithm in self.algorithms.values() for v in algorithm.variants(self.problem, self.target)]

    def cost(self, variant: Variant) -> float:
        """Estimated seconds."""
        algorithm, rates = self.algorithms[variant.algorithm], self.target.rates
        seconds = algorithm.cost(self.problem, self.target, variant.params)
        if any(tensor.name == "weights" for tensor in self.problem.inputs):  # they are packed at each call
            buffers = algorithm.blueprint(self.problem, self.target, variant.params).buffers
            seconds += _PACKING_PASSES * sum(b.nbytes for b in buffers if b.role == "packed") / rates.bandwidth
        return seconds

    def guesses(self) -> list[Variant]:
        """Every algorithm's legal guesses: the default, and then the cheapest first. Unbounded scratch comes last."""
        admitted = (
            algorithm.admit(self.problem, self.target, params)
            for algorithm in self.algorithms.values()
            for params in algorithm.guesses(self.problem, self.target)
        )
        cheapest_first = sorted(dict.fromkeys(variant for variant in admitted if variant), key=self.cost)
        ranked = sorted(cheapest_first, key=self.has_unbounded_scratch)
        eligible = [variant for variant in ranked if self.algorithms[variant.algorithm].may_be_default(self.problem)]
        return list(dict.fromkeys(eligible[:1] + ranked))

    def has_unbounded_scratch(self, variant: Variant) -> bool:
        """Whether its scratch holds a whole image whose size is open."""
        return self.problem.has_open_sizes and self.algorithms[variant.algorithm].scratch_grows

    def default(self) -> Variant:
        if guesses := self.guesses():
            return guesses[0]
        raise InputError(
            f"{self.problem.label} is too large for every {self.target.language} kernel "
            f"for {self.target.profile} devices; split its channels"
        )

    def admit(self, variant: Variant, version: int | None = None) -> Variant | None:
        """A variant from a table or another problem, completed, if it is legal here."""
        algorithm = self.algorithms.get(variant.algorithm)
        if algorithm is None or version not in (None, algorithm.version):
            return None
        return algorithm.admit(self.problem, self.target, variant.params)
