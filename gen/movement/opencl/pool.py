"""Max pooling, window by window. A work item keeps a maximum for each lane of its vector of outputs.

In NHWC the lanes are channels, and each tap is one vector load. In NCHW they are neighbouring windows, whose taps are
loaded one by one; but where small windows tile the row, whole vectors are loaded and taken apart in registers.
"""

import math
from typing import NamedTuple

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Params
from kernelwright.gen.movement.opencl.base import ACCESS_BYTES, OpenCLMovement, may_fit
from kernelwright.gen.movement.planes import element_bytes, input_planes, output_planes, whole_launch
from kernelwright.gen.movement.windows import Overhang, lane_origins, pool_context
from kernelwright.gen.target import Target
from kernelwright.ops import MaxPool
from kernelwright.ops.sizes import Extent, Size, larger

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
    misfit: Extent  # 0 at the sizes where these loads are aligned and within the row


class Lanes(NamedTuple):
    """The windows of a work item."""

    width: int
    tiled: TiledRow | None
    # For each lane, the first column of its window and the column of the tap at hand.
    lefts: list[Expr]
    tap_columns: list[Expr]
    origins: list[str]

    @classmethod
    def of(cls, problem: MaxPool, width: int, tiled: TiledRow | None) -> "Lanes":
        step = 0 if input_planes(problem).depth > 1 else problem.stride[-1]
        lefts, tap_columns = ([Expr(name) + lane * step for lane in range(width)] for name in ("left", "pixel"))
        return cls(width, tiled, lefts, tap_columns, lane_origins(problem, width))

    def best(self, field: str) -> list[str]:
        return [f"best{lane}.{field}" for lane in range(self.width)]


def _tiled_row(problem: MaxPool, width: int) -> TiledRow | None:
    """How a work item reads one input row, if windows of up to four columns tile it."""
    source, across = input_planes(problem), problem.stride[-1]
    adjacent = source.depth == 1 and problem.kernel[-1] == across == problem.extent[-1] <= 4
    if not adjacent or problem.pads_before[-1] != 0:
        return None
    overhang = larger(0, problem.output[-1] * across - source.width) if Overhang.of(problem).right else 0
    if not isinstance(overhang, Size) and overhang:
        return None
    lanes = math.gcd(ACCESS_BYTES // element_bytes(problem), width * across)
    if not isinstance(source.width, Size):
        lanes = math.gcd(lanes, source.width)
    loads = {f"in{start // lanes}": Expr("left") + start for start in range(0, width * across, lanes)}
    taps = [TiledTap(f"in{at // lanes}", at % lanes, *divmod(at, across)) for at in range(width * across)]
    return TiledRow(lanes, loads, taps, larger(overhang, source.width % lanes))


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
        widths = [width for width in super().widths(problem) if width <= (8 if problem.indices else 16)]
        return [width for width in widths if may_fit(axis, width)]

    def best_seconds(self, problem: MaxPool, target: Target) -> float:
        outputs, taps = problem.outputs[0].size, math.prod(problem.kernel)
        comparing = comparing_seconds(problem, target, outputs, self.widths(problem)[0], taps)
        return super().best_seconds(problem, target) + comparing

    def blueprint(self, problem: MaxPool, target: Target, params: Params) -> Blueprint:
        width = params["width"]
        tiled = _tiled_row(problem, width)
        misfit = larger(output_planes(problem).row % width, tiled.misfit if tiled else 0)
        groups = self.groups(problem, params)._replace(misfit=misfit)
        context = {
            "misfit": misfit,
            "wide": Lanes.of(problem, width, tiled),
            "narrow": Lanes.of(problem, 1, None),
            "unroll_y": problem.kernel[-2] if problem.kernel[-2] <= UNROLL else 1,
            "unroll_x": problem.kernel[-1] if problem.kernel[-1] <= UNROLL else 1,
        }
        launch = whole_launch(problem.op, problem, groups.grid, groups.local)
        return Blueprint("movement/opencl/pool.mako", context | groups.context() | pool_context(problem), (launch,))
