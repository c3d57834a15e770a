"""Sampling at the coordinates in a grid. A pixel's taps are found once, and then serve many of its channels.

In C a task finds the taps of a block of pixels, in vectors. In NHWC it then sums each pixel in vectors along the
channels. In NCHW it takes one channel after another, and fills vectors with scalar loads of two adjacent inputs: many
x86 processors run their gather instruction several times slower than that.

In OpenCL a work item takes a few channels of one pixel, and neighbouring work items store neighbouring elements.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.grid_sample import CUBIC_A, FAR, GridSample
from kernelwright.ops.sizes import Extent, typical
from kernelwright.ops.windows import dense_strides

# The most taps of all a block's pixels. Their offsets and weights lie on the stack, and in the first-level cache.
MAX_BLOCK_TAPS = 2048


class Axis(NamedTuple):
    name: str
    side: Extent
    stride: Extent  # in x
    coordinate: Expr  # of a pixel, in the grid


def _taps(problem: GridSample) -> int:
    return int(problem.axis_taps ** len(problem.size))


def _context(problem: GridSample) -> dict[str, Any]:
    """For templates/sampling/taps.mako."""
    rank, pixels, area = len(problem.size), math.prod(problem.size), math.prod(problem.sides)
    depth = problem.input[1] if problem.layout == "NHWC" else 1
    grid_step, coordinate_step = (1, pixels) if problem.planar_grid else (rank, 1)
    first = Expr("image") * (pixels * rank) + Expr("pixel") * grid_step
    axes = [
        Axis(name, side, stride * depth, first + number * coordinate_step)
        for number, (name, side, stride) in enumerate(
            zip("xyz", problem.sides[::-1], dense_strides(problem.sides)[::-1], strict=False)
        )
    ]
    return {
        "axes": axes,
        "extents": {"CHANNELS": problem.input[1], "AREA": area, "PIXELS": pixels, "TAPS": _taps(problem)},
        "grid_step": grid_step,
        "far": FAR,
        "cubic_a": CUBIC_A,
        "Expr": Expr,
    }


def _seconds(problem: GridSample, target: Target) -> float:
    return target.rates.launch + typical(problem.bytes_moved) * _taps(problem) / 2 / target.rates.bandwidth


class Blocks(Algorithm[GridSample]):
    name = "blocks"
    open_sizes = True

    def space(self, problem: GridSample, target: Target) -> Space:
        return {
            "lanes": [lanes for lanes in (16, 8, 4) if 4 * lanes <= target.vector_bytes],
            "block": [pixels for pixels in (256, 512, 64, 32) if pixels * _taps(problem) <= MAX_BLOCK_TAPS],
        }

    def guesses(self, problem: GridSample, target: Target) -> Iterable[Params]:
        space, pixels = self.space(problem, target), typical(problem.outputs[0].size) // problem.input[1]
        # At least four tasks for each core, so that they end together.
        block = next((block for block in space["block"] if 4 * target.cores * block <= pixels), 32)
        return [{"lanes": space["lanes"][0], "block": block}]

    def cost(self, problem: GridSample, target: Target, params: Params) -> float:
        return _seconds(problem, target)

    def blueprint(self, problem: GridSample, target: Target, params: Params) -> Blueprint:
        blocks = ceil_div(math.prod(problem.size), params["block"])
        loads_pairs = problem.layout == "NCHW" and problem.mode != "nearest"
        context = {"blocks": blocks, "pair_bits": 16 * DTYPES[problem.dtype].itemsize if loads_pairs else None}
        launch = Launch(problem.op, ("x", "grid", "y"), ("y",), (problem.input[0] * blocks,))
        return Blueprint("sampling/grid_blocks.mako", context | _context(problem), (launch,))


class Pixels(Algorithm[GridSample]):
    name = "pixels"
    open_sizes = True

    def space(self, problem: GridSample, target: Target) -> Space:
        sizes = [items for items in (128, 64, 256, 16) if items <= target.max_work_group]
        return {"channels": (4, 1, 8, 32), "local": sizes or [1]}

    def guesses(self, problem: GridSample, target: Target) -> Iterable[Params]:
        # In NHWC, a work item that takes more than 16 bytes no longer coalesces with its neighbours.
        fills_device = typical(problem.outputs[0].size) >= 8 * 2048 * target.cores
        channels = 8 if problem.layout == "NCHW" and fills_device else 4
        return [{"channels": channels, "local": self.space(problem, target)["local"][0]}]

    def cost(self, problem: GridSample, target: Target, params: Params) -> float:
        return _seconds(problem, target)

    def blueprint(self, problem: GridSample, target: Target, params: Params) -> Blueprint:
        (batch, channels), pixels = problem.input[:2], math.prod(problem.size)
        groups, item = ceil_div(channels, params["channels"]), Expr("item")
        if problem.layout == "NHWC":
            width, group, pixel = math.gcd(channels, params["channels"], 4), item % groups, item // groups % pixels
        else:
            width, group, pixel = 1, item // pixels % groups, item % pixels
        items = batch * groups * pixels
        context = {"width": width, "items": items, "image": item // (groups * pixels), "group": group, "pixel": pixel}
        launch = Launch(problem.op, ("x", "grid", "y"), ("y",), (round_up(items, params["local"]),), (params["local"],))
        return Blueprint("sampling/grid_pixels.mako", context | _context(problem), (launch,))
