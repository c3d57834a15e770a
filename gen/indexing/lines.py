"""Scans, and the reductions that the vector kernels of gen/reduction do not take, which are those of integers.

A unit walks down a few neighbouring columns, with a running total for each. To occupy the device a column may be split
into `parts`: a first stage stores each part's total, and the second starts from those.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelwright.gen.algorithm import Space
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.expressions import coordinates
from kernelwright.gen.indexing.stages import Stage, Staged, part_counts
from kernelwright.gen.kernel import Buffer, Params, ceil_div
from kernelwright.gen.reduction.base import has_vector_kernels
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.reduction import SEARCHES, Reduce, Sets
from kernelwright.ops.scans import Scan

# That one unit takes together.
MAX_COLUMNS = 64


def _columns(problem: Reduce | Scan) -> Sets:
    """A contiguous set becomes a matrix of one column."""
    sets = problem.sets
    return Sets(sets.outer, sets.run, 1, 1) if sets.run != 1 and sets.contiguous else sets


def _neutral(problem: Reduce | Scan, infinity: str) -> str:
    """The total of no elements, in C."""
    if problem.operation in ("sum", "mean", "prod"):
        return "1" if problem.operation == "prod" else "0"
    dtype, least = DTYPES[problem.dtype], problem.operation.endswith("max")
    if dtype.is_float:
        return "-" * least + infinity
    low, high = dtype.limits
    # The lowest signed integer has no literal.
    return (f"{low + 1} - 1" if low else "0") if least else f"{high}{'' if low else 'u'}"


def _summaries(problem: Reduce | Scan, params: Params, kind: str) -> list[Buffer]:
    """A total for each column of each part, and in a search its place: those "stored" between stages, or "running".

    One column's running total is a variable. Several would be an array on the stack, which GCC 12 may misalign for its
    own vector stores.
    """
    sets, parts = _columns(problem), params["parts"]
    is_needed = parts > 1 if kind == "stored" else sets.across != 1 and params["share"] > 1
    dtypes = {"totals": DTYPES[problem.dtype].wide} | ({"places": "i32"} if problem.operation in SEARCHES else {})
    count = sets.outer * parts * sets.across
    return [Buffer(f"{kind}_{name}", dtype, count, "scratch") for name, dtype in dtypes.items() if is_needed]


class Lines(Staged[Reduce | Scan]):
    name = "lines"
    template = "indexing/lines.mako"

    def applies(self, problem: Reduce | Scan, target: Target) -> bool:
        return isinstance(problem, Scan) or not has_vector_kernels(problem)

    def space(self, problem: Reduce | Scan, target: Target) -> Space:
        return {**super().space(problem, target), "parts": part_counts(_columns(problem).length)}

    def scratch(self, problem: Reduce | Scan, params: Params) -> Sequence[Buffer]:
        return [*_summaries(problem, params, "stored"), *_summaries(problem, params, "running")]

    def stages(self, problem: Reduce | Scan, params: Params) -> Mapping[str, Stage]:
        sets, parts = _columns(problem), params["parts"]
        stored, running = (tuple(b.name for b in _summaries(problem, params, kind)) for kind in ("stored", "running"))
        work = ceil_div(sets.length, parts) * sets.run
        walk = Stage(("x",), ("y", *running), sets.outer * parts, sets.across, work, MAX_COLUMNS)
        if not stored:
            return {"finish": walk}
        if isinstance(problem, Scan):
            finish = walk._replace(reads=("x", *stored), work=work + parts)
        else:
            finish = walk._replace(reads=stored, rows=sets.outer, work=parts)
        return {"summarize": walk._replace(writes=stored + running), "finish": finish}

    def context(self, problem: Reduce | Scan, target: Target, params: Params) -> Mapping[str, Any]:
        sets = _columns(problem)
        matrix, part = coordinates("row", [sets.outer, params["parts"]])
        return {
            "sets": sets,
            "scans": isinstance(problem, Scan),
            "search": SEARCHES.get(problem.operation),
            "neutral": _neutral(problem, DIALECTS[target.language].infinity),
            "reverses": isinstance(problem, Scan) and problem.reverse,
            "matrix": matrix,
            "part": part,
        }
