"""What the OpenCL data-movement algorithms share: their parameters, their estimate and their work groups.

A work item takes one aligned vector of `width` elements in each of `item_rows` rows.

Some algorithms need rows that are whole vectors. If that depends on an open size, their kernel holds its body twice:
for vectors, and for single elements. The sizes of each call decide which one runs, and on how many work items.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Space
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.movement.planes import M, element_bytes, memory_seconds, output_planes
from kernelwright.gen.target import Target
from kernelwright.ops.sizes import Extent, Size, bounds, smaller, typical

# The widest access that GPUs make in one instruction.
ACCESS_BYTES = 16


def may_fit(length: Extent, width: int) -> bool:
    """Whether the length is whole vectors at some size."""
    return isinstance(length % width, Size) or length % width == 0


def used_width(width: int, misfit: Extent) -> Extent:
    """The elements that a work item takes. `misfit` is 0 where whole vectors fit, and otherwise positive."""
    return width - (width - 1) * smaller(1, misfit)


class Groups(NamedTuple):
    """Work groups over a matrix. They are numbered along dimension 0 alone: drivers allow few along the others."""

    rows: Extent
    length: Extent  # elements in a row
    width: int  # elements in a vector
    local: tuple[int, int]  # work items across and down
    item_rows: int
    misfit: Extent = 0  # see `used_width`

    @classmethod
    def of(cls, rows: Extent, length: Extent, params: Params) -> "Groups":
        items, most_rows = params["local_x"] * params["local_y"], int(bounds(rows)[1])
        local = items, 1
        if not isinstance(length, Size):
            across = min(ceil_div(length, params["width"]), params["local_x"])
            # If a row is shorter than the group, the spare work items take further rows.
            local = across, min(items // across, ceil_div(most_rows, params["item_rows"]))
        return cls(rows, length, params["width"], local, min(params["item_rows"], most_rows))

    @property
    def is_flat(self) -> bool:
        """Whether work items count on from one row into the next, which leaves none idle at any open length."""
        return isinstance(self.length, Size)

    @property
    def vectors(self) -> Extent:
        """In a row."""
        return ceil_div(self.length, used_width(self.width, self.misfit))

    @property
    def row_vectors(self) -> Expr:
        return Expr.named("ROW_VECTORS", self.vectors)

    @property
    def across(self) -> Extent:
        """Work groups along a row."""
        return ceil_div(self.vectors, self.local[0])

    @property
    def grid(self) -> tuple[Extent, int]:
        down = ceil_div(self.rows, self.local[1] * self.item_rows)
        groups = ceil_div(self.vectors * down, self.local[0]) if self.is_flat else self.across * down
        return groups * self.local[0], self.local[1]

    @property
    def straddles(self) -> bool:
        """Whether a vector that is aligned in the whole matrix may start in one row and end in the next."""
        return self.length % self.width != 0

    @property
    def has_partial_vector(self) -> bool:
        """Whether the matrix may end within a vector, or a row be shorter than one."""
        return self.straddles and (self.is_flat or self.rows * self.length % self.width != 0)

    def context(self) -> dict[str, Any]:
        """For templates/movement/opencl/work_items.mako."""
        return {"groups": self, "lane_names": [f"lane{lane}" for lane in range(self.width)]}


class OpenCLMovement(Algorithm[M]):
    """The parameters are the elements of a work item's vector, its rows, and the sides of a work group."""

    open_sizes = True

    def extent(self, problem: M) -> tuple[Extent, Extent]:
        """The rows that the work items cover, and the elements in each."""
        result = output_planes(problem)
        return result.rows, result.row

    def widths(self, problem: M) -> list[int]:
        """The vector widths that the kernel can use, the most promising first."""
        most = min(ACCESS_BYTES // element_bytes(problem), typical(self.extent(problem)[1]))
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

    def item_shapes(self, problem: M, target: Target) -> dict[int, int]:
        """The widths that are likely to be fast, each with the rows that a work item should then take."""
        rows, length = map(typical, self.extent(problem))
        widths = self.widths(problem)[:2]
        # A second row keeps more loads in flight, once there are enough work items to fill the device.
        return {width: 2 if rows * ceil_div(length, width) >= 4096 * target.cores else 1 for width in widths}

    def guesses(self, problem: M, target: Target) -> Iterable[Params]:
        for width, item_rows in self.item_shapes(problem, target).items():
            vectors = ceil_div(typical(self.extent(problem)[1]), width)
            # First the shapes that leave the fewest work items idle, and then smaller ones for smaller devices.
            shapes = [(64, 4), (32, 8), (128, 2), (256, 1)]
            shapes.sort(key=lambda shape: round(round_up(vectors, min(vectors, shape[0])) / vectors, 1))
            for local_x, local_y in [*shapes[:2], (32, 2), (8, 4), (16, 1), (8, 1), (1, 1)]:
                yield {"width": width, "item_rows": item_rows, "local_x": local_x, "local_y": local_y}

    def best_seconds(self, problem: M, target: Target) -> float:
        """The estimate for a variant that suits the problem."""
        return memory_seconds(problem, target)

    def cost(self, problem: M, target: Target, params: Params) -> float:
        seconds = self.best_seconds(problem.at_typical_sizes, target)
        return seconds * (1 if params["width"] in self.item_shapes(problem, target) else 1.5)
