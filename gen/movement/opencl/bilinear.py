"""Bilinear resizing.

`bilinear` blends the four neighbours of each element of an aligned vector, which suits images that do not grow.

In `bilinear_walk` a work item walks down a few columns. It keeps two input rows in registers, already interpolated
along the row, and loads new ones only when the output moves past them.

In a volume, both take a row to be a blend of the same row in two neighbouring slices.
"""

from typing import Any

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.kernel import Params
from kernelwright.gen.movement.opencl.base import Groups, OpenCLMovement
from kernelwright.gen.movement.planes import base_context, input_planes, whole_launch
from kernelwright.gen.movement.positions import positions
from kernelwright.gen.target import Target
from kernelwright.ops import Upsample
from kernelwright.ops.sizes import larger, smaller, typical


class Bilinear(OpenCLMovement[Upsample]):
    name = "bilinear"

    def applies(self, problem: Upsample, target: Target) -> bool:
        return problem.mode == "bilinear"

    def context(self, problem: Upsample, groups: Groups) -> dict[str, Any]:
        # Lanes that are channels of one pixel share their position, and are loaded together.
        loads_vectors = input_planes(problem).depth % groups.width == 0
        own = {
            "positions": positions(problem),
            "loads_vectors": loads_vectors,
            "load_lanes": groups.width if loads_vectors else 1,
        }
        return own | groups.context() | base_context(problem)

    def blueprint(self, problem: Upsample, target: Target, params: Params) -> Blueprint:
        groups = self.groups(problem, params)
        launch = whole_launch(self.name, problem, groups.grid, groups.local)
        return Blueprint(f"movement/opencl/{self.name}.mako", self.context(problem, groups), (launch,))


class BilinearWalk(Bilinear):
    name = "bilinear_walk"

    def widths(self, problem: Upsample) -> list[int]:
        depth = input_planes(problem).depth
        # Unless the lanes are channels of one pixel, each needs registers for its own position.
        return sorted(super().widths(problem), key=lambda width: width > 4 and depth % width > 0)

    def space(self, problem: Upsample, target: Target) -> Space:
        return {**super().space(problem, target), "item_rows": [8, 2, 4, 16, 32]}

    def item_shapes(self, problem: Upsample, target: Target) -> dict[int, int]:
        def rows(width: int) -> int:
            per_unit = typical(problem.outputs[0].size) // (width * target.cores)
            return next((rows for rows in (8, 4) if per_unit >= 512 * rows), 2)

        return {width: rows(width) for width in super().item_shapes(problem, target)}

    def best_seconds(self, problem: Upsample, target: Target) -> float:
        return super().best_seconds(problem, target) * (0.9 if problem.output[-2] > problem.input[-2] else 1.1)

    def context(self, problem: Upsample, groups: Groups) -> dict[str, Any]:
        # Where lanes lie `groups.vectors` apart: for each lane that is in the row at all, how many work items have it.
        rests = (larger(0, groups.length - lane * groups.vectors) for lane in range(groups.width))
        items = [smaller(groups.vectors, rest) for rest in rests if rest != 0]
        return super().context(problem, groups) | {"items_with_lane": items}
