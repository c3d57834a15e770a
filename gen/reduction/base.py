"""What the reduction algorithms share.

A kernel reads a set in blocks, and describes each block by a *summary*: a centre (its mean or its maximum) and a
total about that centre (of squares or of exponentials). Two summaries merge into one without loss, so no sum grows
long and a large mean costs no digits. templates/reduction/statistics.mako has the formulas.

One launch does everything if there are enough sets to occupy the device. Otherwise each set is split into *parts*:
a first launch stores a summary of each part, and a second merges them and writes the output.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.strides import broadcast_index, broadcast_strides, merge_axes
from kernelwright.gen.target import Target
from kernelwright.ops.reduction import Normalization, Reduction

# Each merge rounds, so a part has at most this many blocks, unless there would be more parts still.
MAX_MERGES = 256


class Operand(NamedTuple):
    """An array that a normalization's formula reads."""

    name: str
    at: Expr  # the index of the value that goes with the output's element `at`
    step: int  # from there to the value for the next element of the same line: 1, or 0 if it is the same


def operands(problem: Reduction) -> list[Operand]:
    if not isinstance(problem, Normalization):
        return []
    tensors = problem.other_inputs + problem.constants
    last_axis = max((axis for axis, size in enumerate(problem.input) if size > 1), default=0)
    return [
        Operand(name, broadcast_index("at", problem.input, shape), int(shape[last_axis] > 1))
        for name, shape, _ in tensors
    ]


def line_length(problem: Reduction) -> int:
    """A line is a stretch of a row along which every operand is contiguous or constant. No vector crosses its end."""
    shapes = [tensor.shape for tensor in problem.inputs + problem.constants]
    sizes, _ = merge_axes(problem.input, [broadcast_strides(shape) for shape in shapes])
    return min(sizes[-1], problem.sets.row)


def part_length(length: int, parts: int, block: int, multiple: int = 1) -> int:
    """The length of each part but the last, where `length` is split into about `parts` parts."""
    longest = block * max(MAX_MERGES, math.isqrt(length // block))
    return min(length, longest, round_up(ceil_div(length, parts), multiple))


def has_centre(problem: Reduction) -> bool:
    return problem.statistic in ("variance", "exponentials")


def powers_of_two(most: int, limit: int) -> list[int]:
    """1, 2, 4 … up to the first that reaches `most`, and none above `limit`."""
    return [1 << bits for bits in range(limit.bit_length()) if 1 << bits < 2 * most]


class ReductionAlgorithm(Algorithm[Reduction]):
    def candidates(self, problem: Reduction, target: Target) -> Iterable[Params]:
        """The points among which the estimate chooses."""
        raise NotImplementedError

    def guesses(self, problem: Reduction, target: Target) -> Iterable[Params]:
        legal = [params for params in self.candidates(problem, target) if self.legal(problem, target, params)]
        return sorted(legal, key=lambda params: self.cost(problem, target, params))[:3]


def assembled(
    problem: Reduction,
    template: str,
    tiling: Any,
    grids: Sequence[int],
    partials: Sequence[Buffer] = (),
    scratch: Sequence[Buffer] = (),
    local: tuple[int, ...] | None = None,
) -> Blueprint:
    """The launch `finish`, after `summarize` if there are buffers for the parts' summaries. `grids` are their sizes."""
    written = ("y", *(buffer.name for buffer in scratch))
    arrays = (*(tensor.name for tensor in problem.inputs + problem.constants), *written)
    stored = tuple(buffer.name for buffer in partials)
    normalizes = isinstance(problem, Normalization)
    finish_reads = stored if stored and not normalizes else ()
    launches = [
        Launch("finish", (*finish_reads, "y") if finish_reads else stored + arrays, written, (grids[1],), local)
    ]
    if stored:
        launches.insert(0, Launch("summarize", ("x", *stored), stored, (grids[0],), local))
    context = {
        "tiling": tiling,
        "sets": problem.sets,
        "split": bool(stored),
        "has_centre": has_centre(problem),
        "normalizes": normalizes,
        "operands": operands(problem),
        "arrays": arrays,
        "written": written,
    }
    return Blueprint(template, context, tuple(launches), (), (*partials, *scratch))
