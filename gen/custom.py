"""The one algorithm of a user's own kernel: its template, launched once."""

import hashlib
import math
from collections.abc import Iterable
from types import SimpleNamespace

from kernelwright.errors import InputError
from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.kernel import Launch, Params, round_up
from kernelwright.gen.target import Target
from kernelwright.ops import fields
from kernelwright.ops.custom import CustomProblem, call_own
from kernelwright.ops.problem import field_values

# The tuner lists the legal space before it searches.
MAX_POINTS = 2_000_000


class Custom(Algorithm[CustomProblem]):
    def __init__(self, problem: CustomProblem) -> None:
        self.name, self.text = problem.op, problem._template_text()
        # The version stands for the template, so that entries which were tuned before an edit are passed over.
        self.version = int(hashlib.sha256(self.text.encode()).hexdigest()[:7], 16)

    def applies(self, problem: CustomProblem, target: Target) -> bool:
        return problem.language == DIALECTS[target.language].family

    def space(self, problem: CustomProblem, target: Target) -> Space:
        if (points := math.prod(map(len, problem.parameters.values()))) > MAX_POINTS:
            raise InputError(f"{problem.op}'s parameters make {points:,} combinations; the limit is {MAX_POINTS:,}")
        return {name: tuple(dict.fromkeys(values)) for name, values in problem.parameters.items()}

    def legal(self, problem: CustomProblem, target: Target, params: Params) -> bool:
        if not call_own(problem.legal, SimpleNamespace(**params)):
            return False
        local = _launch(problem, params).local
        return local is None or math.prod(local) <= target.max_work_group

    def guesses(self, problem: CustomProblem, target: Target) -> Iterable[Params]:
        for variant in self.variants(problem, target):
            return [variant.params]
        raise InputError(f"{problem.label} has no legal variant on {target.profile} devices; see its legal and launch")

    def cost(self, problem: CustomProblem, target: Target, params: Params) -> float:
        """Only an order of magnitude, the same for every variant."""
        return problem.flops / 5e10 + problem.bytes_moved / 1e10

    def blueprint(self, problem: CustomProblem, target: Target, params: Params) -> Blueprint:
        # The template sees data alone, never the problem's methods, so the blueprint decides its text.
        context = field_values(problem)
        origin = f"{problem.op}'s template" if isinstance(problem.template, str) else problem.template.name
        return Blueprint(origin, context, (_launch(problem, params),), text=self.text)


def _launch(problem: CustomProblem, params: Params) -> Launch:
    sizes = call_own(problem.launch, SimpleNamespace(**params))
    grid: tuple[int, ...]
    local = None
    if not DIALECTS[problem.language].work_groups:
        grid = (fields.integer(f"{problem.op}'s number of tasks", sizes),)
    elif not fields.is_sequence(sizes) or len(sizes) != 2:
        raise InputError(f"{problem.op}: launch() must return (global size, local size or None), not {sizes!r}")
    else:
        grid = _sizes(f"{problem.op}'s global size", sizes[0])
        if sizes[1] is not None:
            local = _sizes(f"{problem.op}'s local size", sizes[1])
            if len(local) != len(grid):
                raise InputError(f"{problem.op}: the global size {grid} and the local size {local} differ in length")
            grid = tuple(map(round_up, grid, local))
    names = tuple(tensor.name for tensor, _ in problem._tensors)
    return Launch(f"{problem.op}_kernel", names, tuple(tensor.name for tensor in problem.outputs), grid, local)


def _sizes(what: str, value: object) -> tuple[int, ...]:
    sizes = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"{what} must have one to three axes, not {value!r}")
    return tuple(fields.integer(what, size) for size in sizes)


def fingerprint(problem: CustomProblem, target: Target, params: Params) -> object:
    """All that the user's code and template contribute to a kernel."""
    return Custom(problem).blueprint(problem, target, params), problem._tensors
