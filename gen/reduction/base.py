"""What the reduction algorithms share.

A kernel reads a set in blocks, and describes each block by a *summary*: a centre (its mean or its maximum) and a
total about that centre (of squares, of exponentials, or the maximum's place). Two summaries merge into one without
loss, so no sum grows long and a large mean costs no digits. templates/reduction/statistics.mako has the formulas.

One launch does everything if there are enough sets to occupy the device. Otherwise each set is split into *parts*:
a first launch stores a summary of each part, and a second merges them and writes the output. A set of open size is
usually split like that, because it may turn out long.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Buffer, Launch, ceil_div, round_up
from kernelwright.gen.strides import broadcast_index, broadcast_strides, merge_axes
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.reduction import MAX_SEARCHED, SEARCHES, Normalization, Reduction
from kernelwright.ops.sizes import Extent, larger, smaller, typical

# Each merge rounds, so a part has at most MAX_MERGES blocks, unless that would make more than MOST_PARTS parts.
MAX_MERGES, MOST_PARTS = 256, 1024


class Operand(NamedTuple):
    """An array that a normalization's formula reads."""

    name: str
    shape: Sequence[Any]
    at: Expr  # the index of the value that goes with the output's element `at`
    step: int  # from there to the value for the next element of the same line: 1, or 0 if it is the same


@lru_cache(maxsize=64)  # each variant's estimate asks
def operands(problem: Reduction) -> tuple[Operand, ...]:
    if not isinstance(problem, Normalization):
        return ()
    tensors = problem.operands[1:]
    last_axis = max((axis for axis, size in enumerate(problem.input) if size != 1), default=0)
    return tuple(
        Operand(name, shape, broadcast_index("at", problem.input, shape), int(shape[last_axis] != 1))
        for name, shape, _ in tensors
    )


def line_length(problem: Reduction) -> Any:
    """A line is a stretch of a row along which every operand is contiguous or constant. No vector crosses its end."""
    shapes = [tensor.shape for tensor in (problem.operands if isinstance(problem, Normalization) else problem.inputs)]
    sizes, _ = merge_axes(problem.input, [broadcast_strides(shape) for shape in shapes])
    # Both are products of the last axes, so the shorter divides the longer.
    return problem.sets.row if sizes[-1] % problem.sets.row == 0 else sizes[-1]


def part_length(length: Extent, parts: int, block: int, multiple: int = 1) -> Any:
    """The length of each part but the last, where `length` is split into about `parts` parts."""
    longest = block * larger(MAX_MERGES, ceil_div(length, block * MOST_PARTS))
    return smaller(length, longest, round_up(ceil_div(length, parts), multiple))


def has_centre(problem: Reduction) -> bool:
    return problem.statistic in ("variance", "exponentials", "log_exponentials", "log_sum_exp", "extreme_place")


def has_vector_kernels(problem: Reduction) -> bool:
    """They compute in f32, which holds the places of a search only up to 2²⁴. gen/indexing/lines.py takes the rest."""
    too_long = problem.statistic == "extreme_place" and typical(problem.sets.size) > MAX_SEARCHED
    return DTYPES[problem.dtype].is_float and not too_long


def powers_of_two(most: Extent, limit: int) -> list[int]:
    """1, 2, 4 … up to the first that reaches a typical `most`, and none above `limit`."""
    return [1 << bits for bits in range(limit.bit_length()) if 1 << bits < 2 * typical(most)]


class ReductionAlgorithm(Algorithm[Reduction]):
    open_sizes = True

    def applies(self, problem: Reduction, target: Target) -> bool:
        return has_vector_kernels(problem)


def assembled(
    problem: Reduction,
    template: str,
    tiling: Any,
    grids: Sequence[Extent],
    partials: Sequence[Buffer] = (),
    scratch: Sequence[Buffer] = (),
    local: tuple[int, ...] | None = None,
) -> Blueprint:
    """The launch `finish`, after `summarize` if there are buffers for the parts' summaries. `grids` are their sizes."""
    results = tuple(tensor.name for tensor in problem.outputs)
    written = (*results, *(buffer.name for buffer in scratch))
    arrays = (*(tensor.name for tensor in problem.inputs + problem.constants), *written)
    stored = tuple(buffer.name for buffer in partials)
    normalizes = isinstance(problem, Normalization)
    merges_only = stored and not normalizes
    launches = [Launch("finish", stored + results if merges_only else stored + arrays, written, (grids[1],), local)]
    if stored:
        launches.insert(0, Launch("summarize", ("x", *stored), stored, (grids[0],), local))
    context = {
        "tiling": tiling,
        "sets": problem.sets,
        "split": bool(stored),
        "has_centre": has_centre(problem),
        "search": SEARCHES.get(getattr(problem, "operation", "")),
        "normalizes": normalizes,
        "operands": operands(problem),
        "arrays": arrays,
        "written": written,
        "results": results,
    }
    return Blueprint(template, context, tuple(launches), (), (*partials, *scratch))
