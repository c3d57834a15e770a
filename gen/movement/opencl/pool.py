"""Max pooling, window by window. A work item keeps a maximum for each lane of its vector of outputs.

In NHWC the lanes are channels, and each tap is one vector load. In NCHW they are neighbouring windows, whose taps are
loaded one by one; but where small windows tile the row, whole vectors are loaded and taken apart in registers.
"""

import math
from typing import NamedTuple

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Params
from kernelwright.gen.movement.opencl.base import ACCESS_BYTES, OpenCLMovement
from kernelwright.gen.movement.planes import element_bytes, input_planes, output_planes, whole_launch
from kernelwright.gen.movement.windows import lane_origins, pool_context
from kernelwright.gen.target import Target
from kernelwright.ops import MaxPool

# A loop over at most this many rows or columns of a window is unrolled.
UNROLL = 3


class TiledTap(NamedTuple):
    """Where windows tile the row: one loaded element, and the tap that it is."""

    load: str  # the vector that holds it
    load_lane: int
    lane: int  # its window
    kx: int


class TiledRow(NamedTuple):
    load_lanes: int
    loads: dict[str, Expr]  # each vector's name and column
    taps: list[TiledTap]


def _tiled_row(problem: MaxPool, width: int) -> TiledRow | None:
    """How a work item reads one input row, if windows of up to four columns tile it."""
    source, across = input_planes(problem), problem.stride[1]
    adjacent = source.depth == 1 and problem.kernel[1] == across == problem.extent[1] <= 4
    if not adjacent or problem.pads[1] or problem.output[3] * across > source.width:
        return None
    lanes = math.gcd(ACCESS_BYTES // element_bytes(problem), width * across, source.width)
    loads = {f"in{start // lanes}": Expr("left") + start for start in range(0, width * across, lanes)}
    taps = [TiledTap(f"in{at // lanes}", at % lanes, *divmod(at, across)) for at in range(width * across)]
    return TiledRow(lanes, loads, taps)


def comparing_seconds(problem: MaxPool, target: Target, outputs: int, width: int, taps: int) -> float:
    """For one launch whose work items each find `width` maxima of `taps` values."""
    rates, instructions = target.rates, 4 + width * (5 if problem.indices else 4)  # of one work item, for each tap
    items, steps = outputs / width, taps + 3  # finding its window and storing cost about three taps
    if target.has("cpu"):
        # A CPU driver runs these loops one work item at a time.
        return items * steps * instructions / 3 / (target.cores * rates.clock)
    # On a GPU, each work item also waits for its loads in turn.
    return steps * (items * instructions / (target.cores * rates.lanes) + instructions + 30) / rates.clock


class Pool(OpenCLMovement[MaxPool]):
    name = "pool"

    def widths(self, problem: MaxPool) -> list[int]:
        result = output_planes(problem)
        axis = result.depth if result.depth > 1 else result.width
        return [w for w in super().widths(problem) if axis % w == 0 and w <= (8 if problem.indices else 16)]

    def best_seconds(self, problem: MaxPool, target: Target) -> float:
        outputs, taps = problem.outputs[0].size, math.prod(problem.kernel)
        comparing = comparing_seconds(problem, target, outputs, self.widths(problem)[0], taps)
        return super().best_seconds(problem, target) + comparing

    def blueprint(self, problem: MaxPool, target: Target, params: Params) -> Blueprint:
        groups = self.groups(problem, params)
        lanes, lane_step = range(groups.width), 0 if input_planes(problem).depth > 1 else problem.stride[1]
        context = {
            "tiled": _tiled_row(problem, groups.width),
            "unroll_y": problem.kernel[0] if problem.kernel[0] <= UNROLL else 1,
            "unroll_x": problem.kernel[1] if problem.kernel[1] <= UNROLL else 1,
            # For each lane, the first column of its window and the column of the tap at hand.
            "lefts": [Expr("left") + lane * lane_step for lane in lanes],
            "tap_columns": [Expr("pixel") + lane * lane_step for lane in lanes],
            "best_values": [f"best{lane}.value" for lane in lanes],
            "best_taps": [f"best{lane}.tap" for lane in lanes],
            "origins": lane_origins(problem, groups.width),
        }
        launch = whole_launch(problem.op, problem, groups.grid, groups.local)
        return Blueprint("movement/opencl/pool.mako", context | groups.context() | pool_context(problem), (launch,))
