"""One view of both layouts, and what else all the data-movement algorithms share.

A tensor is planes of rows of pixels, and a pixel is `depth` adjacent elements. In NCHW there are N·C planes and the
depth is 1. In NHWC there are N planes and the depth is C.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from kernelwright.gen.kernel import Buffer, Launch
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.movement import Movement

M = TypeVar("M", bound=Movement)


class Planes(NamedTuple):
    planes: int
    height: int
    width: int
    depth: int

    @classmethod
    def of(cls, problem: Movement, sizes: Sequence[int]) -> "Planes":
        n, c, h, w = sizes
        return cls(n, h, w, c) if problem.layout == "NHWC" else cls(n * c, h, w, 1)

    @property
    def rows(self) -> int:
        """In all planes."""
        return self.planes * self.height

    @property
    def row(self) -> int:
        """Elements in a row."""
        return self.width * self.depth

    @property
    def plane(self) -> int:
        """Elements in a plane."""
        return self.height * self.row


def input_planes(problem: Movement) -> Planes:
    return Planes.of(problem, problem.input)


def output_planes(problem: Movement) -> Planes:
    return Planes.of(problem, problem.output)


def element_bytes(problem: Movement) -> int:
    return DTYPES[problem.dtype].itemsize


def base_context(problem: Movement) -> dict[str, Any]:
    """What every template under templates/movement may use."""
    return {"source": input_planes(problem), "result": output_planes(problem), "dtype": DTYPES[problem.dtype]}


def whole_launch(
    function: str,
    problem: Movement,
    grid: tuple[int, ...],
    local: tuple[int, ...] | None = None,
    scratch: Sequence[Buffer] = (),
) -> Launch:
    """A launch that takes all the problem's tensors, and writes its outputs and the scratch."""
    reads = tuple(tensor.name for tensor in problem.inputs + problem.constants)
    writes = (*(tensor.name for tensor in problem.outputs), *(buffer.name for buffer in scratch))
    return Launch(function, reads + writes, writes, grid, local)


def memory_seconds(problem: Movement, target: Target) -> float:
    """The time of one launch that is bound by the problem's memory traffic."""
    return target.rates.launch + problem.bytes_moved / target.rates.bandwidth
