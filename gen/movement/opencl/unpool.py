"""Max unpooling.

`unpool_scatter` fills the output with zeros and then stores each value at its index.

`unpool_select` is for windows that tile the output, and writes each output once. A work item loads a vector of values
with their indices, and writes their whole windows: a tap gets the value if the index names that tap, and zero if not.
An index may also point outside its own window. That sets the vector's flag, and a second launch scatters its values.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.movement.opencl.base import ACCESS_BYTES, OpenCLMovement
from kernelwright.gen.movement.planes import element_bytes, input_planes, memory_seconds, output_planes, whole_launch
from kernelwright.gen.movement.windows import (
    FLAGS_AT_ONCE,
    IndexSteps,
    lane_origins,
    vector_axis,
    window_context,
    windows_tile_output,
)
from kernelwright.gen.target import Target
from kernelwright.ops import MaxUnpool


def _launch(function: str, reads: Iterable[str], items: int, local: int) -> Launch:
    return Launch(function, (*reads, "y"), ("y",), (round_up(items, local),), (local,))


class Scatter(Algorithm[MaxUnpool]):
    name = "unpool_scatter"

    def space(self, problem: MaxUnpool, target: Target) -> Space:
        sizes = [size for size in (256, 128, 64, 32, 512, 8) if size <= target.max_work_group] or [1]
        return {"fill_local": sizes, "scatter_local": sizes}

    def guesses(self, problem: MaxUnpool, target: Target) -> Iterable[Params]:
        return [{"fill_local": size, "scatter_local": size} for size in self.space(problem, target)["fill_local"][:3]]

    def cost(self, problem: MaxUnpool, target: Target, params: Params) -> float:
        return 2 * memory_seconds(problem, target)

    def blueprint(self, problem: MaxUnpool, target: Target, params: Params) -> Blueprint:
        width, zero_point = ACCESS_BYTES // element_bytes(problem), [tensor.name for tensor in problem.constants]
        launches = (
            _launch("fill", zero_point, ceil_div(problem.outputs[0].size, width), params["fill_local"]),
            _launch("scatter", ("x", "indices"), problem.inputs[0].size, params["scatter_local"]),
        )
        return Blueprint("movement/opencl/unpool_scatter.mako", {"width": width} | window_context(problem), launches)


class Tap(NamedTuple):
    """One element that a work item writes in each output row."""

    offset: int  # in the row
    lane: int  # of the input vector: its window
    step: Expr  # what it adds to its window's index
    name: str


class Store(NamedTuple):
    pointer: Expr
    taps: list[Tap]

    @property
    def names(self) -> list[str]:
        return [tap.name for tap in self.taps]


def _stores(problem: MaxUnpool, width: int, store_lanes: int) -> list[Store]:
    """A work item's stores to one output row, in the order of their addresses."""
    depth, across, step = input_planes(problem).depth, problem.stride[1], IndexSteps(*problem.index_strides).x
    taps = [
        Tap(
            kx * depth + lane if depth > 1 else lane * across + kx, lane, Expr("row_tap") + kx * step, f"out{lane}_{kx}"
        )
        for lane in range(width)
        for kx in range(across)
    ]
    taps.sort(key=lambda tap: tap.offset)
    starts = range(0, len(taps), store_lanes)
    return [Store(Expr("out") + taps[start].offset, taps[start : start + store_lanes]) for start in starts]


class Select(OpenCLMovement[MaxUnpool]):
    name = "unpool_select"

    def applies(self, problem: MaxUnpool, target: Target) -> bool:
        # The last work items fill what lies beyond the windows, so there must be little of it.
        near = all(problem.output[2 + a] < (problem.input[2 + a] + 1) * problem.stride[a] for a in (0, 1))
        return windows_tile_output(problem) and near

    def extent(self, problem: MaxUnpool) -> tuple[int, int]:
        source = input_planes(problem)
        return source.rows, source.row

    def widths(self, problem: MaxUnpool) -> list[int]:
        spread = problem.stride[1] if input_planes(problem).depth == 1 else 1
        fitting = [width for width in super().widths(problem) if vector_axis(problem) % width == 0 and width <= 8]
        # Neighbouring work items should store to adjacent addresses, which they cannot if each needs several stores.
        return sorted(fitting, key=lambda width: width * spread * element_bytes(problem) > ACCESS_BYTES)

    def blueprint(self, problem: MaxUnpool, target: Target, params: Params) -> Blueprint:
        groups, source, result = self.groups(problem, params), input_planes(problem), output_planes(problem)
        down, across = problem.stride
        flags = Buffer("flags", "u8", groups.rows * groups.vectors, "scratch")
        readers, local = ceil_div(flags.size, FLAGS_AT_ONCE), min(64, target.max_work_group)
        launches = (
            whole_launch("select_taps", problem, groups.grid, groups.local, [flags]),
            _launch("scatter_flagged", ("x", "indices", "flags"), readers, local),
        )
        interleaved = math.gcd(ACCESS_BYTES // element_bytes(problem), groups.width * across, result.width)
        store_lanes = groups.width if source.depth > 1 else interleaved
        context = {
            "flags_at_once": FLAGS_AT_ONCE,
            "origins": lane_origins(problem, groups.width),
            "store_lanes": store_lanes,
            "stores": _stores(problem, groups.width, store_lanes),
            # The output's rows and columns beyond all windows.
            "extra_rows": result.height - source.height * down,
            "extra_columns": result.width - source.width * across,
        }
        context |= groups.context() | window_context(problem)
        return Blueprint("movement/opencl/unpool_select.mako", context, launches, buffers=(flags,))
