"""Max unpooling.

`unpool_scatter` fills the output with zeros and then stores each value at its index.

`unpool_select` is for windows that tile the output, and writes each output once. A work item loads a vector of values
with their indices, and writes their whole windows: a tap gets the value if the index names that tap, and zero if not.
An index may also point outside its own window. That sets the vector's flag, and a second launch scatters its values.
A "window" index cannot, so there one launch does it all. A model has those where its indices come from a MaxPool.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.movement.opencl.base import ACCESS_BYTES, OpenCLMovement, may_fit, used_width
from kernelwright.gen.movement.planes import element_bytes, input_planes, memory_seconds, output_planes, whole_launch
from kernelwright.gen.movement.windows import (
    FLAGS_AT_ONCE,
    IndexSteps,
    lane_origins,
    unpool_context,
    vector_axis,
    whole_windows,
    windows_tile_output,
)
from kernelwright.gen.target import Target
from kernelwright.ops import MaxUnpool
from kernelwright.ops.sizes import Extent, Size, always_at_most, bounds, common_factor, larger


def _launch(function: str, reads: Iterable[str], items: Extent, local: int) -> Launch:
    return Launch(function, (*reads, "y"), ("y",), (round_up(items, local),), (local,))


class Scatter(Algorithm[MaxUnpool]):
    name = "unpool_scatter"
    open_sizes = True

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
        return Blueprint("movement/opencl/unpool_scatter.mako", {"width": width} | unpool_context(problem), launches)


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
    depth, across, step = input_planes(problem).depth, problem.stride[-1], IndexSteps.of(problem).x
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


class Lanes(NamedTuple):
    """The windows of a work item."""

    width: int
    origins: list[str]
    store_lanes: int
    stores: list[Store]

    @classmethod
    def of(cls, problem: MaxUnpool, width: int, row_factor: int) -> "Lanes":
        """The output's width is a multiple of `row_factor`; 0 puts no limit on the stores."""
        interleaved = math.gcd(ACCESS_BYTES // element_bytes(problem), width * problem.stride[-1], row_factor)
        store_lanes = width if input_planes(problem).depth > 1 else interleaved
        return cls(width, lane_origins(problem, width), store_lanes, _stores(problem, width, store_lanes))


class Select(OpenCLMovement[MaxUnpool]):
    name = "unpool_select"

    def applies(self, problem: MaxUnpool, target: Target) -> bool:
        # The last work items fill what lies beyond the windows, so there must be little of it, and no slice.
        near = all(map(always_at_most, whole_windows(problem), problem.input[2:]))
        whole_slices = problem.spatial_rank == 2 or problem.output[2] % problem.stride[0] == 0
        return windows_tile_output(problem) and near and whole_slices

    def extent(self, problem: MaxUnpool) -> tuple[Extent, Extent]:
        source = input_planes(problem)
        return source.rows, source.row

    def widths(self, problem: MaxUnpool) -> list[int]:
        spread = problem.stride[-1] if input_planes(problem).depth == 1 else 1
        fitting = [width for width in super().widths(problem) if may_fit(vector_axis(problem), width) and width <= 8]
        # Neighbouring work items should store to adjacent addresses, which they cannot if each needs several stores.
        return sorted(fitting, key=lambda width: width * spread * element_bytes(problem) > ACCESS_BYTES)

    def blueprint(self, problem: MaxUnpool, target: Target, params: Params) -> Blueprint:
        source, result, (down, across) = input_planes(problem), output_planes(problem), problem.stride[-2:]
        wide = Lanes.of(problem, params["width"], 0 if isinstance(result.width, Size) else result.width)
        misfit = larger(source.row % wide.width, result.row % wide.store_lanes)
        groups = self.groups(problem, params)._replace(misfit=misfit)
        may_stray, vectors = problem.index_mode != "window", groups.rows * groups.vectors
        scratch = (Buffer("flags", "u8", vectors, "scratch"),) * may_stray
        launches = [whole_launch("select_taps", problem, groups.grid, groups.local, scratch)]
        if may_stray:
            readers, local = ceil_div(vectors, FLAGS_AT_ONCE), min(64, target.max_work_group)
            launches.append(_launch("scatter_flagged", ("x", "indices", "flags"), readers, local))
        context = {
            "may_stray": may_stray,
            "flags_at_once": FLAGS_AT_ONCE,
            "misfit": misfit,
            "wide": wide,
            "narrow": Lanes.of(problem, 1, common_factor(result.width)),
            "flag_lanes": used_width(wide.width, misfit),
            # The output's rows and columns beyond all windows.
            "extra_rows": result.height % down,
            "extra_columns": result.width % across,
            "most_extra": [int(bounds(extra)[1]) for extra in (result.height % down, result.width % across)],
        }
        context |= groups.context() | unpool_context(problem)
        return Blueprint("movement/opencl/unpool_select.mako", context, tuple(launches), buffers=scratch)
