"""What the OpenCL data-movement algorithms share: their parameters, their estimate and their work groups.

A work item takes one aligned vector of `width` elements in each of `item_rows` rows.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Space
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.movement.planes import M, element_bytes, memory_seconds, output_planes
from kernelwright.gen.target import Target

# The widest access that GPUs make in one instruction.
ACCESS_BYTES = 16


class Groups(NamedTuple):
    """Work groups over a matrix. They are numbered along dimension 0 alone: drivers allow few along the others."""

    rows: int
    length: int  # elements in a row
    width: int  # elements in a vector
    local: tuple[int, int]  # work items across and down
    item_rows: int

    @classmethod
    def of(cls, rows: int, length: int, params: Params) -> "Groups":
        across = min(ceil_div(length, params["width"]), params["local_x"])
        # If a row is shorter than the group, the spare work items take further rows.
        down = min(params["local_x"] * params["local_y"] // across, ceil_div(rows, params["item_rows"]))
        return cls(rows, length, params["width"], (across, down), min(params["item_rows"], rows))

    @property
    def vectors(self) -> int:
        """In a row."""
        return ceil_div(self.length, self.width)

    @property
    def across(self) -> int:
        """Work groups along a row."""
        return ceil_div(self.vectors, self.local[0])

    @property
    def grid(self) -> tuple[int, int]:
        groups = self.across * ceil_div(self.rows, self.local[1] * self.item_rows)
        return groups * self.local[0], self.local[1]

    @property
    def straddles(self) -> bool:
        """Whether a vector that is aligned in the whole matrix may start in one row and end in the next."""
        return self.length % self.width > 0

    @property
    def tail(self) -> int:
        """Elements after the matrix's last whole vector."""
        return self.rows * self.length % self.width

    def context(self) -> dict[str, Any]:
        """For templates/movement/opencl/work_items.mako."""
        return {"groups": self, "lane_names": [f"lane{lane}" for lane in range(self.width)]}


class OpenCLMovement(Algorithm[M]):
    """The parameters are the elements of a work item's vector, its rows, and the sides of a work group."""

    def extent(self, problem: M) -> tuple[int, int]:
        """The rows that the work items cover, and the elements in each."""
        result = output_planes(problem)
        return result.rows, result.row

    def widths(self, problem: M) -> list[int]:
        """The vector widths that the kernel can use, the most promising first."""
        most = min(ACCESS_BYTES // element_bytes(problem), self.extent(problem)[1])
        return [width for width in (16, 8, 4, 2, 1) if width <= most]

    def groups(self, problem: M, params: Params) -> Groups:
        return Groups.of(*self.extent(problem), params)

    def space(self, problem: M, target: Target) -> Space:
        return {
            "width": self.widths(problem),
            "item_rows": [1, 2, 4],
            "local_x": [64, 8, 16, 32, 128, 256] if target.max_work_group >= 8 else [1],
            "local_y": [1, 2, 4, 8, 16],
        }

    def legal(self, problem: M, target: Target, params: Params) -> bool:
        items: int = params["local_x"] * params["local_y"]
        return min(32, target.max_work_group) <= items <= min(512, target.max_work_group)

    def guesses(self, problem: M, target: Target) -> Iterable[Params]:
        rows, length = self.extent(problem)
        for width in self.widths(problem)[:2]:
            vectors = ceil_div(length, width)
            # A second row keeps more loads in flight, once there are enough work items to fill the device.
            item_rows = 2 if rows * vectors >= 4096 * target.cores else 1
            # First the shapes that leave the fewest work items idle, and then smaller ones for smaller devices.
            shapes = [(64, 4), (32, 8), (128, 2), (256, 1)]
            shapes.sort(key=lambda shape: round(round_up(vectors, min(vectors, shape[0])) / vectors, 1))
            for local_x, local_y in [*shapes[:2], (32, 2), (8, 4), (16, 1), (8, 1), (1, 1)]:
                yield {"width": width, "item_rows": item_rows, "local_x": local_x, "local_y": local_y}

    def best_seconds(self, problem: M, target: Target) -> float:
        """The estimate for a variant that suits the problem."""
        return memory_seconds(problem, target)

    def cost(self, problem: M, target: Target, params: Params) -> float:
        return self.best_seconds(problem, target) * (1 if params["width"] in self.widths(problem)[:2] else 1.5)
