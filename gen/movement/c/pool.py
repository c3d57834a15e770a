"""Max pooling, window by window.

Vectors run along the channels where a pixel fills one. Otherwise they run along the row: a block of neighbouring
windows loads its span of each input row, and shuffles sort the elements by their column in the window. Values are
compared in their own width, halves as integers, so no dtype is converted.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.kernel import Params, ceil_div
from kernelwright.gen.movement.c.base import PIECE_BYTES, CMovement, Pieces, staging_buffers, writing_blueprint
from kernelwright.gen.movement.c.shuffles import MAX_SHUFFLES, plan_shuffles
from kernelwright.gen.movement.planes import element_bytes, input_planes, output_planes, whole_launch
from kernelwright.gen.movement.windows import Overhang, lane_origins, pool_context
from kernelwright.gen.target import Target
from kernelwright.ops import MaxPool
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.sizes import Extent, smaller, typical

# The most elements that the windows of a block may span, since a copy of them goes on the stack.
MAX_SPAN = 2048
# Loops over a window's rows or columns are unrolled this far.
UNROLL = 3


class OutputVector(NamedTuple):
    start: int  # its first element within the block
    taps: list[str]  # for each column of the window, the expression that gathers its inputs
    origins: list[str]  # of its lanes' indices


class Block(NamedTuple):
    """Neighbouring windows whose outputs fill whole vectors."""

    pixels: int  # of the output
    span: int  # pixels of an input row that it reads
    loads: dict[str, Extent]  # each loaded vector's name and offset
    vectors: list[OutputVector]


def pool_lanes(problem: MaxPool, vector_bytes: int) -> int:
    """With indices, each lane also needs 32 bits in a second vector."""
    return vector_bytes // (4 if problem.indices else element_bytes(problem))


def comparison_cycles(problem: MaxPool) -> float:
    """To load a vector and update a maximum with it. Floats need a test for NaN, and halves several steps more."""
    dtype = DTYPES[problem.dtype]
    comparing = 1.0 if not dtype.is_float else 6.0 if dtype.is_narrow else 2.5
    return comparing + (2 if problem.indices else 0)


@lru_cache(maxsize=64)
def plan_block(problem: MaxPool, lanes: int) -> Block | None:
    """None if vectors should run along the channels, or if the shuffles would be too many."""
    depth, stride, columns = input_planes(problem).depth, problem.stride[-1], problem.kernel[-1]
    pixels = lanes // math.gcd(lanes, depth)
    starts, span = range(0, pixels * depth, lanes), (pixels - 1) * stride + problem.extent[-1]
    if depth >= lanes or len(starts) * columns > MAX_SHUFFLES or span * depth > MAX_SPAN:
        return None
    first_taps = [pixel * stride * depth + channel for pixel in range(pixels) for channel in range(depth)]
    wanted = [
        [first + kx * problem.dilation[-1] * depth for first in first_taps[start : start + lanes]]
        for start in starts
        for kx in range(columns)
    ]
    if not (shuffles := plan_shuffles(wanted)):
        return None
    vectors = [
        OutputVector(start, shuffles.results[i * columns : (i + 1) * columns], lane_origins(problem, lanes, start))
        for i, start in enumerate(starts)
    ]
    return Block(pixels, span, shuffles.loads, vectors)


def _prefetched_rows(problem: MaxPool) -> Extent:
    """How many input rows ahead a block prefetches: about half a piece, and none if rows are long."""
    step_bytes = problem.stride[-2] * input_planes(problem).row * element_bytes(problem)
    steps: Extent = problem.stride[-2] * ceil_div(PIECE_BYTES // 2, step_bytes)
    return steps * smaller(1, 4 * PIECE_BYTES // step_bytes)


class Pool(CMovement[MaxPool]):
    name = "pool"

    def vectorised(self, problem: MaxPool, params: Params) -> bool:
        lanes, result = pool_lanes(problem, params["vector_bytes"]), output_planes(problem)
        if block := plan_block(problem, lanes):
            return block.pixels <= result.width or params["vector_bytes"] == 16
        return result.depth >= lanes

    def best_seconds(self, problem: MaxPool, target: Target) -> float:
        result = output_planes(problem)
        vectors = typical(result.rows * ceil_div(result.row, pool_lanes(problem, target.vector_bytes)))
        cycles = vectors * math.prod(problem.kernel) * comparison_cycles(problem)
        return super().best_seconds(problem, target) + float(cycles) / (target.cores * target.rates.clock)

    def blueprint(self, problem: MaxPool, target: Target, params: Params) -> Blueprint:
        lanes, result = pool_lanes(problem, params["vector_bytes"]), output_planes(problem)
        block, pixel_bytes = plan_block(problem, lanes), result.depth * element_bytes(problem)
        pieces = Pieces.of(result.rows, result.width, pixel_bytes, params["task_kib"], block.pixels if block else 1)
        staging = staging_buffers(params, stage=pieces.length * pixel_bytes)
        if problem.indices:
            staging += staging_buffers(params, index_stage=pieces.length * result.depth * 4)
        context = {
            "lanes": lanes,
            "block": block,
            "pieces": pieces,
            "prefetched_rows": _prefetched_rows(problem),
            # Small windows that may pass the borders of an open size get a second, unrolled copy for the interior.
            "splits_interior": problem.has_open_sizes and any(Overhang.of(problem)) and max(problem.kernel) <= UNROLL,
            "unroll_y": min(problem.kernel[-2], UNROLL),
            "unroll_x": min(problem.kernel[-1], UNROLL),
        }
        launch = whole_launch(problem.op, problem, (pieces.tasks,), scratch=staging)
        return writing_blueprint("movement/c/pool.mako", context | pool_context(problem), [launch], staging)
