"""A scatter with a work item for each update.

A reduction combines by compare-and-swap. Without one, each place of the output takes the atomic maximum of its
updates' numbers, and the last stage fetches that update. So the last of several wins, as in `ordered`.
"""

from collections.abc import Mapping, Sequence

from kernelwright.gen.indexing.gather import Walk
from kernelwright.gen.indexing.scatter import Ordered
from kernelwright.gen.indexing.stages import Stage
from kernelwright.gen.kernel import Buffer, Params
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.indexing import Scatter

# An atomic function takes about as long as this many loads.
_ATOMIC_STEPS = 8


class Atomic(Ordered):
    name = "atomic"
    template = "indexing/opencl/scatter.mako"

    def applies(self, problem: Scatter, target: Target) -> bool:
        """64-bit atomic functions are an extension."""
        return problem.reduction is None or DTYPES[problem.dtype].itemsize <= 4

    def scratch(self, problem: Scatter, params: Params) -> Sequence[Buffer]:
        winners = Buffer("winners", "i32", problem.outputs[0].size, "scratch")
        return super().scratch(problem, params) if problem.reduction else [winners]

    def walk(self, problem: Scatter) -> Walk:
        return Walk.of(problem)

    def stages(self, problem: Scatter, params: Params) -> Mapping[str, Stage]:
        walk, size = self.walk(problem), problem.outputs[0].size
        if problem.reduction:
            stages = super().stages(problem, params)
            return {**stages, "apply": stages["apply"]._replace(work=_ATOMIC_STEPS)}
        return {
            "start": Stage((), ("winners",), 1, size),
            "apply": Stage(("indices",), ("winners",), walk.rows, walk.width, _ATOMIC_STEPS),
            "finish": Stage(("x", "updates", "winners"), ("y",), 1, size),
        }
