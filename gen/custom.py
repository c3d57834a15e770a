"""The one algorithm of a user's own template, and what a plain file's shares with it."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from kernelwright.errors import InputError
from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.kernel import Buffer, Kernel, Launch, Params, round_up
from kernelwright.gen.target import Target
from kernelwright.ops import Problem, fields
from kernelwright.ops.arithmetic import whole_size
from kernelwright.ops.custom import WORKSPACE_ROLES, CustomProblem, call_own, is_plain, names_with_role, source_of
from kernelwright.ops.problem import field_values

# The tuner lists the legal space before it searches.
MAX_POINTS = 2_000_000


def version_of(text: str) -> int:
    """It stands for the user's code, so that entries which were tuned before an edit are passed over."""
    return int(hashlib.sha256(text.encode()).hexdigest()[:7], 16)


class Custom(Algorithm[CustomProblem]):
    def __init__(self, problem: CustomProblem) -> None:
        self.name, self.text = problem.op, problem._template_text()
        self.version = version_of(self.text)

    def applies(self, problem: CustomProblem, target: Target) -> bool:
        return problem.language == DIALECTS[target.language].own_language

    def space(self, problem: CustomProblem, target: Target) -> Space:
        if (points := math.prod(map(len, problem.parameters.values()))) > MAX_POINTS:
            raise InputError(f"{problem.op}'s parameters make {points:,} combinations; the limit is {MAX_POINTS:,}")
        return {name: tuple(dict.fromkeys(values)) for name, values in problem.parameters.items()}

    def legal(self, problem: CustomProblem, target: Target, params: Params) -> bool:
        if not call_own(problem.legal, SimpleNamespace(**params)):
            return False
        return fits(target, [_launch(problem, params)], workspace(problem, {**field_values(problem), **params}))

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
        buffers = workspace(problem, {**context, **params})
        return Blueprint(origin, context, (_launch(problem, params),), buffers=buffers, text=self.text)


def _launch(problem: CustomProblem, params: Params) -> Launch:
    sizes = call_own(problem.launch, SimpleNamespace(**params))
    return launch_of(problem, f"{problem.op}_kernel", [tensor.name for tensor, _ in problem._tensors], sizes)


def launch_of(problem: CustomProblem, function: str, arguments: Sequence[str], sizes: Any) -> Launch:
    """`sizes` are as the user's `launch` gives them."""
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
        elif DIALECTS[problem.language].needs_local_size:
            raise InputError(f"{problem.op}: a {problem.language} launch needs a local size, the threads of a block")
    written = names_with_role(problem, "output", "inout", *WORKSPACE_ROLES)
    return Launch(function, tuple(arguments), tuple(name for name in written if name in arguments), grid, local)


def _sizes(what: str, value: object) -> tuple[int, ...]:
    sizes = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"{what} must have one to three axes, not {value!r}")
    return tuple(fields.integer(what, size) for size in sizes)


def workspace(problem: CustomProblem, values: Params) -> tuple[Buffer, ...]:
    """Its scratch and local memory. `values` has the fields and the parameters."""
    buffers = []
    for (name, shape, dtype), role in problem._tensors:
        if role in WORKSPACE_ROLES:
            what, known = f"the size of {name}", [*problem.parameters, *field_values(problem)]
            size = math.prod(fields.integer(what, whole_size(length, what, values, known)) for length in shape)
            kind = "scratch" if role == "scratch" else DIALECTS[problem.language].local_role
            buffers.append(Buffer(name, dtype, fields.integer(what, size), kind))
    return tuple(buffers)


def fits(target: Target, launches: Iterable[Launch], buffers: Sequence[Buffer]) -> bool:
    """Whether the device has room for each launch's work group and local arguments."""
    items, local_bytes = DIALECTS[target.language].own_limits(target)
    return all(
        (launch.local is None or launch.group_items <= items)
        and sum(b.nbytes for b in buffers if b.role == "local" and b.name in launch.args) <= local_bytes
        for launch in launches
    )


def with_own_settings(kernel: Kernel, problem: Problem) -> Kernel:
    """Adds what an own kernel declares for all its variants."""
    flags = kernel.flags
    if is_plain(problem):
        # A file that is compiled as it is chooses its own version of OpenCL C.
        ours = [flag for flag in flags if not flag.startswith("-cl-std=")]
        flags = (*ours, *DIALECTS[kernel.language].plain_flags, *source_of(problem).flags)
    scalars, updated = names_with_role(problem, "scalar"), names_with_role(problem, "inout")
    return replace(kernel, flags=flags, scalars=scalars, updated=updated)
