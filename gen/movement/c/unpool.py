"""Max unpooling.

`unpool_scatter` fills the output with zeros and then stores each value at its index.

`unpool_select` is for windows that tile the output, and writes each output once: a tap gets its window's value if the
index names that tap, and zero if not. An index may also point outside its own window. A task that meets one sets its
flag, and a second launch scatters the inputs of the flagged tasks.
"""

from collections.abc import Iterable

import numpy as np

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div
from kernelwright.gen.movement.c.base import CMovement, Pieces, staging_buffers, writing_blueprint
from kernelwright.gen.movement.c.shuffles import shuffle
from kernelwright.gen.movement.planes import element_bytes, input_planes, memory_seconds, output_planes, whole_launch
from kernelwright.gen.movement.windows import (
    FLAGS_AT_ONCE,
    IndexSteps,
    lane_origins,
    unpool_context,
    vector_axis,
    windows_tile_output,
)
from kernelwright.gen.target import Target
from kernelwright.ops import MaxUnpool
from kernelwright.ops.sizes import Size, typical


class Scatter(Algorithm[MaxUnpool]):
    name = "unpool_scatter"
    open_sizes = True

    def space(self, problem: MaxUnpool, target: Target) -> Space:
        return {"task_kib": [64, 4, 16, 256]}

    def guesses(self, problem: MaxUnpool, target: Target) -> Iterable[Params]:
        return [{"task_kib": 64 if typical(problem.inputs[0].nbytes) > 2**19 * target.cores else 4}]

    def cost(self, problem: MaxUnpool, target: Target, params: Params) -> float:
        return 2 * memory_seconds(problem, target)

    def blueprint(self, problem: MaxUnpool, target: Target, params: Params) -> Blueprint:
        task_size = params["task_kib"] * 1024 // element_bytes(problem)
        zero_point = tuple(tensor.name for tensor in problem.constants)
        launches = (
            Launch("fill", (*zero_point, "y"), ("y",), (ceil_div(problem.outputs[0].size, task_size),)),
            Launch("scatter", ("x", "indices", "y"), ("y",), (ceil_div(problem.inputs[0].size, task_size),)),
        )
        context = {"vector_bytes": 16, "lanes": 16 // element_bytes(problem), "task_size": task_size}
        return Blueprint("movement/c/unpool_scatter.mako", context | unpool_context(problem), launches)


def _stored_vectors(problem: MaxUnpool, lanes: int) -> dict[int, str]:
    """By their offset in an output row. The vector `column<kx>` holds column kx of each lane's window."""
    depth, across = input_planes(problem).depth, problem.stride[-1]
    if depth > 1:
        return {kx * depth: f"column{kx}" for kx in range(across)}
    interleaved = [(f"column{at % across}", at // across) for at in range(across * lanes)]
    return {start: shuffle(interleaved[start : start + lanes]) for start in range(0, across * lanes, lanes)}


class Select(CMovement[MaxUnpool]):
    name = "unpool_select"

    def applies(self, problem: MaxUnpool, target: Target) -> bool:
        return windows_tile_output(problem) and typical(vector_axis(problem)) >= 4

    def legal(self, problem: MaxUnpool, target: Target, params: Params) -> bool:
        return bool(params["vector_bytes"] // 4 <= typical(vector_axis(problem)))

    def blueprint(self, problem: MaxUnpool, target: Target, params: Params) -> Blueprint:
        source, result, steps = input_planes(problem), output_planes(problem), IndexSteps.of(problem)
        lanes, (back, down, across), size = (
            params["vector_bytes"] // 4,
            (1, *problem.stride)[-3:],
            element_bytes(problem),
        )
        # A piece's columns are windows. The last piece of a row also fills the margin to the right of all windows.
        window_row, margin = across * source.depth, result.row - source.row * across
        pieces = Pieces.of(result.rows, source.width, window_row * size, params["task_kib"])
        may_be_short = isinstance(vector_axis(problem), Size)
        if source.depth == 1 and not may_be_short and 0 < source.width % pieces.length < lanes:
            pieces = pieces._replace(length=source.width, per_row=1)  # the last piece would not fill a vector
        scratch = [
            Buffer("flags", "u8", pieces.tasks, "scratch"),
            *staging_buffers(params, stage=(pieces.length * window_row + margin) * size),
        ]
        launches = [
            whole_launch("select_taps", problem, (pieces.tasks,), scratch=scratch),
            Launch("scatter_flagged", ("x", "indices", "flags", "y"), ("y",), (ceil_div(pieces.tasks, FLAGS_AT_ONCE),)),
        ]
        context = {
            "lanes": lanes,
            "pieces": pieces,
            "may_be_short": may_be_short,
            "margin": margin,
            "flags_at_once": FLAGS_AT_ONCE,
            "origins": lane_origins(problem, lanes),
            "taps": [kz * steps.z + ky * steps.y + kx * steps.x for kz, ky, kx in np.ndindex(back, down, across)],
            "column_taps": [Expr("row_tap") + kx * steps.x for kx in range(across)],
            "stored_vectors": _stored_vectors(problem, lanes),
        }
        return writing_blueprint("movement/c/unpool_select.mako", context | unpool_context(problem), launches, scratch)
