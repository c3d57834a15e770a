"""Scatters. The first stage starts the output as the input, and the second applies the updates.

Two updates can meet only if they differ in nothing but their index. `ordered` gives all those to one unit, which
applies them in turn. `atomic` gives each update a work item, for when that would leave a GPU idle.

A reduction of narrow elements gathers its totals in scratch, in the wide dtype, and a third stage stores them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelwright.gen.indexing.gather import Walk, indexed_axes
from kernelwright.gen.indexing.stages import Stage, Staged
from kernelwright.gen.kernel import Buffer, Params
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.indexing import Scatter


class Ordered(Staged[Scatter]):
    name = "ordered"
    template = "indexing/scatter.mako"

    def scratch(self, problem: Scatter, params: Params) -> Sequence[Buffer]:
        dtype = DTYPES[problem.dtype]
        widens = problem.reduction is not None and dtype.is_narrow
        return [Buffer("totals", dtype.wide, problem.outputs[0].size, "scratch")] * widens

    def walk(self, problem: Scatter) -> Walk:
        return Walk.of(problem, whole=False)

    def stages(self, problem: Scatter, params: Params) -> Mapping[str, Stage]:
        walk, size = self.walk(problem), problem.outputs[0].size
        scratch = tuple(buffer.name for buffer in self.scratch(problem, params))
        stages = {
            "start": Stage(("x",), scratch or ("y",), 1, size),
            "apply": Stage(("indices", "updates"), scratch or ("y",), walk.rows, walk.width, problem.count, widest=256),
        }
        return stages | ({"finish": Stage(scratch, ("y",), 1, size)} if scratch else {})

    def context(self, problem: Scatter, target: Target, params: Params) -> Mapping[str, Any]:
        totals = "totals" if self.scratch(problem, params) else "y"
        return {"walk": self.walk(problem), "indexed_axes": indexed_axes(problem), "totals": totals}
