"""Max pooling in vectors: along the channels where a cell is deep enough, and otherwise along the row.

Along the row, shuffles sort the loaded cells by their column in the window. Values are compared in their own
width, halves as integers, so no dtype needs a conversion.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.kernel import Launch, Params, ceil_div
from kernelwright.gen.movement.rows import (
    PIECE_BYTES,
    CRows,
    OpenCLRows,
    Pieces,
    Planes,
    element_bytes,
    stage,
    tensor_names,
)
from kernelwright.gen.movement.shuffles import MAX_SHUFFLES, Shuffles, plan_shuffles
from kernelwright.gen.target import Target
from kernelwright.ops import MaxPool
from kernelwright.ops.pooling import Pooling

# The bits of the least value. It stands in for padding: only a greater value, or a NaN, takes the lead.
LOWEST = {"f32": 0xFF800000, "f16": 0xFC00, "u8": 0, "i8": 0x80}
# The most elements that the windows of a block may span, since a copy of them goes on the stack.
MAX_SPAN = 2048


class Steps(NamedTuple):
    """An index is the sum of these, each times the winner's coordinate of that name."""

    image: int
    channel: int
    y: int
    x: int

    @classmethod
    def of(cls, problem: Pooling) -> "Steps":
        return cls(*problem.index_strides)


def pooling_context(problem: Pooling) -> dict[str, Any]:
    return {
        "source": Planes.of(problem, problem.input),
        "result": Planes.of(problem, problem.output),
        "steps": Steps.of(problem),
        "size": element_bytes(problem),
    }


class Block(NamedTuple):
    """Neighbouring windows that fill whole vectors. `shuffles` gives each vector for each column of the window."""

    cells: int
    vectors: int
    span: int  # input cells
    shuffles: Shuffles


def _lanes(problem: MaxPool, params: Params) -> int:
    return int(params["vector_bytes"]) // (4 if problem.indices else element_bytes(problem))


@lru_cache(maxsize=64)
def plan_block(problem: MaxPool, lanes: int) -> Block | None:
    depth, stride = Planes.of(problem, problem.input).depth, problem.stride[1]
    cells = lanes // math.gcd(lanes, depth)
    vectors, span = cells * depth // lanes, (cells - 1) * stride + problem.extent[1]
    if depth >= lanes or vectors * problem.kernel[1] > MAX_SHUFFLES or span * depth > MAX_SPAN:
        return None
    corners = [cell * stride * depth + channel for cell in range(cells) for channel in range(depth)]
    wanted = [
        [corner + kx * problem.dilation[1] * depth for corner in corners[start : start + lanes]]
        for start in range(0, len(corners), lanes)
        for kx in range(problem.kernel[1])
    ]
    shuffles = plan_shuffles(wanted)
    return Block(cells, vectors, span, shuffles) if shuffles else None


class CPool(CRows[MaxPool]):
    name = "pool"

    def vectorised(self, problem: MaxPool, params: Params) -> bool:
        lanes, result = _lanes(problem, params), Planes.of(problem, problem.output)
        block = plan_block(problem, lanes)
        return block.cells <= result.width or params["vector_bytes"] == 16 if block else result.depth >= lanes

    def blueprint(self, problem: MaxPool, target: Target, params: Params) -> Blueprint:
        lanes, result = _lanes(problem, params), Planes.of(problem, problem.output)
        block, cell_bytes = plan_block(problem, lanes), result.depth * element_bytes(problem)
        pieces = Pieces.of(result.rows, result.width, cell_bytes, params["task_kib"], block.cells if block else 1)
        piece_bytes = [pieces.cells * result.depth * tensor.nbytes // tensor.size for tensor in problem.outputs]
        stages = list(map(stage, ("stage", "index_stage"), piece_bytes)) * params["stream"]
        args, writes = ((*names, *(buffer.name for buffer in stages)) for names in tensor_names(problem))
        context = {"lanes": lanes, "block": block, "pieces": pieces, "lowest": LOWEST[problem.dtype], "prefetches": 0}
        row_bytes = problem.input[3] * cell_bytes
        if row_bytes * problem.stride[0] <= 4 * PIECE_BYTES:
            context["prefetches"] = problem.stride[0] * ceil_div(PIECE_BYTES // 2, row_bytes * problem.stride[0])
        launch = Launch(problem.op, args, writes, (pieces.tasks,))
        return self._blueprint("pool", context | pooling_context(problem), [launch], stages)


class OpenCLPool(OpenCLRows[MaxPool]):
    name = "pool"

    def widths(self, problem: MaxPool) -> list[int]:
        result = Planes.of(problem, problem.output)
        along = result.depth if result.depth > 1 else result.width
        return [w for w in super().widths(problem) if along % w == 0 and w <= (8 if problem.indices else 16)]

    def blueprint(self, problem: MaxPool, target: Target, params: Params) -> Blueprint:
        groups, source = self._groups(problem, params), Planes.of(problem, problem.input)
        # Windows that tile a row are read as whole vectors, and taken apart in registers.
        tiled = source.depth == 1 and problem.kernel[1] == problem.stride[1] == problem.extent[1] <= 4
        tiled = tiled and not problem.pads[1] and problem.output[3] * problem.stride[1] <= source.width
        longest = math.gcd(16 // element_bytes(problem), params["width"] * problem.stride[1], source.width)
        context = {
            "groups": groups,
            "length": self.extent(problem)[1],
            "lowest": LOWEST[problem.dtype],
            "tiled_load": longest if tiled else 0,
        }
        launch = groups.launch(problem.op, *tensor_names(problem))
        return Blueprint("movement/opencl/pool.mako", context | pooling_context(problem), (launch,))
