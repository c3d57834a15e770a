"""Nearest and zero upsampling and the four block moves: a work item gathers aligned vectors of the output.

gen/movement/sources.py says where each element comes from. A vector is one load if it lies within one run of the
input, and otherwise each lane is loaded alone.
"""

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.kernel import Params
from kernelwright.gen.movement.opencl.base import OpenCLMovement
from kernelwright.gen.movement.planes import base_context, element_bytes, whole_launch
from kernelwright.gen.movement.sources import only_copies, sources
from kernelwright.gen.target import Target
from kernelwright.ops.movement import Movement
from kernelwright.ops.sizes import Extent


def _scatters(problem: Movement) -> bool:
    """Whether lanes are loaded alone, from inputs that lie further apart than their outputs."""
    skips_inputs = problem.op == "space_to_depth" or (problem.op == "depth_to_space" and problem.layout == "NHWC")
    return skips_inputs and sources(problem)[0].run % 4 != 0


class Gather(OpenCLMovement[Movement]):
    name = "gather"

    def applies(self, problem: Movement, target: Target) -> bool:
        return only_copies(problem)

    def extent(self, problem: Movement) -> tuple[Extent, Extent]:
        source = sources(problem)[0]
        return source.rows, source.columns * source.run

    def item_shapes(self, problem: Movement, target: Target) -> dict[int, int]:
        if not (target.has("gpu") and _scatters(problem)):
            return super().item_shapes(problem, target)
        # Wider vectors would spread each load of a warp over more cache lines. More rows keep as many loads in flight.
        widths = [width for width in self.widths(problem) if width <= max(2, 4 // element_bytes(problem))]
        return {widths[0]: 4}

    def blueprint(self, problem: Movement, target: Target, params: Params) -> Blueprint:
        groups, described = self.groups(problem, params), sources(problem)
        context = {
            "sources": described,
            "run": described[0].run,
            "loads_vectors": described[0].run % groups.width == 0,
            "runtime_block": described[0].block is not None,
        }
        launch = whole_launch("gather_rows", problem, groups.grid, groups.local)
        return Blueprint("movement/opencl/gather.mako", context | groups.context() | base_context(problem), (launch,))
