"""The largest elements of each line.

A line is split into `parts`. In the first stage a unit keeps the best of one part in a heap, and then sorts them. In
the second each of those *candidates* counts the others that come before it, by a binary search in each part. That
count is its place in the output. One part makes this a heapsort, and many make it a sort by ranks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelwright.gen.algorithm import Space
from kernelwright.gen.expressions import coordinates
from kernelwright.gen.indexing.stages import Stage, Staged, part_counts
from kernelwright.gen.kernel import Buffer, Params, ceil_div
from kernelwright.gen.target import Target
from kernelwright.ops.scans import TopK
from kernelwright.ops.sizes import Extent, smaller, typical


def _part(problem: TopK, params: Params) -> tuple[Extent, Extent]:
    """The length of a part, and the most candidates that it has."""
    length = ceil_div(problem.length, params["parts"])
    return length, smaller(length, problem.count)


class Heaps(Staged[TopK]):
    name = "heaps"
    template = "indexing/top_k.mako"

    def space(self, problem: TopK, target: Target) -> Space:
        return {**super().space(problem, target), "parts": part_counts(problem.length)}

    def scratch(self, problem: TopK, params: Params) -> Sequence[Buffer]:
        lists = problem.sets.outer * problem.sets.across * params["parts"]
        return [Buffer("candidates", "i32", lists * _part(problem, params)[1], "scratch")]

    def stages(self, problem: TopK, params: Params) -> Mapping[str, Stage]:
        lists, (length, kept) = problem.sets.outer * problem.sets.across * params["parts"], _part(problem, params)
        depth = 2 * typical(kept).bit_length()
        return {
            "select_in_parts": Stage(("x",), ("candidates",), lists, work=length + 4 * depth * kept),
            "place_by_rank": Stage(
                ("x", "candidates"), ("y", "indices"), lists, kept, 1 + depth * (params["parts"] - 1)
            ),
        }

    def context(self, problem: TopK, target: Target, params: Params) -> Mapping[str, Any]:
        sets, (length, kept) = problem.sets, _part(problem, params)
        place = coordinates("row", [sets.outer, params["parts"], sets.across])
        return {"sets": sets, "part_length": length, "kept": kept, "place": place}
