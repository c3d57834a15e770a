"""One view of both layouts, and what else all the data-movement algorithms share.

A tensor is planes of rows of pixels, and a pixel is `depth` adjacent elements. In NCHW there are N·C planes and the
depth is 1. In NHWC there are N planes and the depth is C. A volume has a plane for each of its D slices, so there are
D times as many.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Buffer, Launch
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.movement import Movement
from kernelwright.ops.sizes import Extent, typical

M = TypeVar("M", bound=Movement)


class Planes(NamedTuple):
    planes: Extent
    height: Extent
    width: Extent
    depth: int
    slices: Extent  # planes in a volume

    @classmethod
    def of(cls, problem: Movement, sizes: Sequence[Any]) -> "Planes":
        n, c, (d, h, w) = sizes[0], sizes[1], (1, *sizes[2:])[-3:]
        return cls(n * d, h, w, c, d) if problem.layout == "NHWC" else cls(n * c * d, h, w, 1, d)

    @property
    def rows(self) -> Extent:
        """In all planes."""
        return self.planes * self.height

    @property
    def row(self) -> Extent:
        """Elements in a row."""
        return self.width * self.depth

    @property
    def plane(self) -> Extent:
        """Elements in a plane."""
        return self.height * self.row

    def extents(self, prefix: str) -> dict[str, Extent]:
        """By their names in generated source."""
        sizes = {"PLANES": self.planes, "HEIGHT": self.height, "WIDTH": self.width}
        sizes |= {"ROW": self.row, "PLANE": self.plane, "SIZE": self.planes * self.plane}
        return {f"{prefix}_{name}": size for name, size in sizes.items()}


def input_planes(problem: Movement) -> Planes:
    return Planes.of(problem, problem.input)


def output_planes(problem: Movement) -> Planes:
    return Planes.of(problem, problem.output)


def element_bytes(problem: Movement) -> int:
    return DTYPES[problem.dtype].itemsize


def named_extents(problem: Movement) -> dict[str, Expr]:
    """IN_HEIGHT, OUT_ROW and the others that templates/movement/common.mako declares, as terms to divide by."""
    source, result = input_planes(problem), output_planes(problem)
    extents = source.extents("IN") | result.extents("OUT") | {"IN_SLICES": source.slices, "OUT_SLICES": result.slices}
    return {name: Expr.named(name, extent) for name, extent in extents.items()}


def base_context(problem: Movement) -> dict[str, Any]:
    """What every template under templates/movement may use."""
    tensors = {"source": input_planes(problem), "result": output_planes(problem), "dtype": DTYPES[problem.dtype]}
    return tensors | named_extents(problem) | {"Expr": Expr, "is_volume": problem.spatial_rank == 3}


def whole_launch(
    function: str,
    problem: Movement,
    grid: tuple[Extent, ...],
    local: tuple[int, ...] | None = None,
    scratch: Sequence[Buffer] = (),
) -> Launch:
    """A launch that takes all the problem's tensors, and writes its outputs and the scratch."""
    reads = tuple(tensor.name for tensor in problem.inputs + problem.constants)
    writes = (*(tensor.name for tensor in problem.outputs), *(buffer.name for buffer in scratch))
    return Launch(function, reads + writes, writes, grid, local)


def memory_seconds(problem: Movement, target: Target) -> float:
    """The time of one launch that is bound by the problem's memory traffic."""
    return target.rates.launch + typical(problem.bytes_moved) / target.rates.bandwidth
