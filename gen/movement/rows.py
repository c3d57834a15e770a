"""How the work of these operators is divided.

Both layouts are planes of rows of cells: in NCHW a cell is one element and there are N·C planes, in NHWC it
is a pixel's channels and there are N. A C task writes one stretch of the output, and an OpenCL work item one
aligned vector in each of a few rows.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import ALIGNMENT, Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.movement import Movement

M = TypeVar("M", bound=Movement)

# A piece of a row, and what it is made from, stay in the first-level cache.
PIECE_BYTES = 4096
# Streaming waits until so much is staged, which the processor can then write while it reads on.
DRAIN_BYTES = 1024


class Planes(NamedTuple):
    planes: int
    height: int
    width: int
    depth: int  # elements in a cell

    @classmethod
    def of(cls, problem: Movement, sizes: Sequence[int]) -> "Planes":
        n, c, h, w = sizes
        return cls(n, h, w, c) if problem.layout == "NHWC" else cls(n * c, h, w, 1)

    @property
    def rows(self) -> int:
        return self.planes * self.height

    @property
    def row(self) -> int:
        """Elements in a row."""
        return self.width * self.depth

    @property
    def plane(self) -> int:
        return self.height * self.row


def element_bytes(problem: Movement) -> int:
    return DTYPES[problem.dtype].itemsize


def tensor_names(problem: Movement) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of all the problem's tensors, and of its outputs."""
    tensors = problem.inputs + problem.constants + problem.outputs
    return tuple(t.name for t in tensors), tuple(t.name for t in problem.outputs)


def memory_seconds(problem: Movement, target: Target) -> float:
    return target.rates.launch + problem.bytes_moved / target.rates.bandwidth


class Pieces(NamedTuple):
    """Rows cut into `cuts` pieces of `cells` cells, of which a C task takes `per_task` in turn."""

    rows: int
    width: int
    cells: int
    cuts: int
    per_task: int

    @classmethod
    def of(cls, rows: int, width: int, cell_bytes: int, task_kib: int, grain: int = 1) -> "Pieces":
        """All pieces but a row's last are a multiple of `grain` cells."""
        cuts = max(1, width * cell_bytes // PIECE_BYTES)
        cells = min(width, round_up(ceil_div(width, cuts), grain))
        return cls(rows, width, cells, ceil_div(width, cells), max(1, task_kib * 1024 // (cells * cell_bytes)))

    @property
    def tasks(self) -> int:
        return ceil_div(self.rows * self.cuts, self.per_task)


def stage(name: str, piece_bytes: int) -> Buffer:
    """Where one thread assembles output before it is streamed."""
    return Buffer(name, "u8", piece_bytes + DRAIN_BYTES + 2 * ALIGNMENT, "thread_scratch")


class CRows(Algorithm[M]):
    """Parameters: the SIMD width, the output of one task, and whether stores bypass the cache."""

    def stream_bytes(self, target: Target) -> int:
        """Less traffic than this tends to stay in the last-level cache, where the next layer will find the output."""
        return target.rates.last_cache_bytes * 3 // 2

    def space(self, problem: M, target: Target) -> Space:
        return {
            "vector_bytes": [size for size in (16, 32, 64) if size <= target.vector_bytes],
            "task_kib": [64, 4, 16, 256],
            "stream": [False, True] if target.has("sse2") else [False],
        }

    def guesses(self, problem: M, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        share = problem.outputs[0].nbytes // (8 * 1024 * target.cores)
        task_kib = next((kib for kib in (256, 64, 16) if kib <= share), 4)
        large = problem.bytes_moved >= self.stream_bytes(target)
        for stream in sorted(space["stream"], reverse=large):
            for vector_bytes in reversed(space["vector_bytes"]):
                yield {"vector_bytes": vector_bytes, "task_kib": task_kib, "stream": stream}

    def vectorised(self, problem: M, params: Params) -> bool:
        """Whether vectors of this width fit the problem, or elements move one by one."""
        return True

    def cost(self, problem: M, target: Target, params: Params) -> float:
        evicts_output = params["stream"] and problem.bytes_moved < self.stream_bytes(target) / 2
        factor = (1 if self.vectorised(problem, params) else 3) * (1.5 if evicts_output else 1)
        return memory_seconds(problem, target) * factor

    def _blueprint(
        self, template: str, context: dict[str, Any], launches: Sequence[Launch], buffers: Sequence[Buffer]
    ) -> Blueprint:
        context |= {"drain_bytes": DRAIN_BYTES}
        return Blueprint(f"movement/c/{template}.mako", context, tuple(launches), buffers=tuple(buffers))


class Groups(NamedTuple):
    """Work groups over `rows` rows of `vectors` vectors. Groups are numbered along dimension 0 alone, since
    drivers allow far fewer along the others."""

    rows: int
    vectors: int
    local: tuple[int, int]
    item_rows: int

    @classmethod
    def of(cls, rows: int, length: int, params: Params) -> "Groups":
        vectors = ceil_div(length, params["width"])
        across = min(vectors, params["local_x"])
        # A row that is shorter than the group leaves its share of the work items to further rows.
        down = min(params["local_x"] * params["local_y"] // across, ceil_div(rows, params["item_rows"]))
        return cls(rows, vectors, (across, down), min(params["item_rows"], rows))

    @property
    def across(self) -> int:
        return ceil_div(self.vectors, self.local[0])

    def launch(self, function: str, args: tuple[str, ...], writes: tuple[str, ...]) -> Launch:
        groups = self.across * ceil_div(self.rows, self.local[1] * self.item_rows)
        return Launch(function, args, writes, (groups * self.local[0], self.local[1]), self.local)


class OpenCLRows(Algorithm[M]):
    """Parameters: the elements of a work item's vector, its rows, and the work group's sides."""

    def extent(self, problem: M) -> tuple[int, int]:
        """The rows to be covered, and the elements in each."""
        planes = Planes.of(problem, problem.output)
        return planes.rows, planes.row

    def widths(self, problem: M) -> list[int]:
        """The vector widths that the kernel can use, the most promising first."""
        most = min(16 // element_bytes(problem), self.extent(problem)[1])
        return [width for width in (16, 8, 4, 2, 1) if width <= most]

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
            # A second row keeps more loads in flight, once there are work items enough to fill the device.
            item_rows = 2 if rows * vectors >= 4096 * target.cores else 1
            shapes = [(64, 4), (32, 8), (128, 2), (256, 1)]
            shapes.sort(key=lambda shape: round(round_up(vectors, min(vectors, shape[0])) / vectors, 1))
            for local_x, local_y in [*shapes[:2], (32, 2), (8, 4), (16, 1), (8, 1), (1, 1)]:
                yield {"width": width, "item_rows": item_rows, "local_x": local_x, "local_y": local_y}

    def cost(self, problem: M, target: Target, params: Params) -> float:
        return memory_seconds(problem, target) * (1 if params["width"] in self.widths(problem)[:2] else 1.5)

    def _groups(self, problem: M, params: Params) -> Groups:
        return Groups.of(*self.extent(problem), params)
