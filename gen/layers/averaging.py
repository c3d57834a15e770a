"""Average pooling: window by window, or in two stages where one window is the whole image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kernelwright.gen.algorithm import Space
from kernelwright.gen.kernel import Buffer, Params, ceil_div
from kernelwright.gen.layers.sweep import Segment, Stage, Sweeping
from kernelwright.gen.layers.vectors import coordinates
from kernelwright.gen.target import Target
from kernelwright.ops.averaging import AveragePool

# A longer sum in one float would take too long on one thread, and round too much.
MAX_GLOBAL_WINDOW = 256


class AverageWindows(Sweeping[AveragePool]):
    """Lanes are channels in NHWC. In NCHW they are neighbouring windows, but for those that meet a side."""

    name = "windows"
    template = "layers/average_windows.mako"

    def applies(self, problem: AveragePool, target: Target) -> bool:
        return not problem.is_global or math.prod(problem.kernel) <= MAX_GLOBAL_WINDOW

    def stages(self, problem: AveragePool, params: Params) -> Sequence[Stage]:
        n, channels, height, width = problem.output
        if problem.layout == "NHWC":
            sizes, segments = [n, height, width], [Segment(channels)]
            places, pixel, lane_stride = coordinates(sizes), channels, 1
        else:
            left, step = problem.windows.pads[1], problem.stride[1]
            first = min(width, ceil_div(left, step))
            end = min(width, max(first, (problem.input[3] + left - problem.windows.extent[1]) // step + 1))
            sizes, segments = (
                [n * channels, height],
                [Segment(first, True), Segment(end - first), Segment(width - end, True)],
            )
            places, pixel, lane_stride = [*coordinates(sizes), "column"], 1, step
        context = {"places": places, "pixel": pixel, "lane_stride": lane_stride}
        return [Stage("average", ("x", "y"), math.prod(sizes), segments, math.prod(problem.kernel), context=context)]


class Images(NamedTuple):
    """A global average's input as it lies in memory."""

    number: int  # planes, in NCHW
    area: int
    pixel: int  # elements in one

    @classmethod
    def of(cls, problem: AveragePool) -> "Images":
        n, channels, height, width = problem.input
        pixel = channels if problem.layout == "NHWC" else 1
        return cls(n * channels // pixel, height * width, pixel)


class Stripes(NamedTuple):
    """An image as a `number` of stripes of `pixels` pixels, in `blocks` that are each summed into one stripe."""

    images: int  # planes, in NCHW
    area: int
    pixel: int  # elements in one
    pixels: int
    number: int
    blocks: int

    @property
    def width(self) -> int:
        return self.pixels * self.pixel


class AverageImage(Sweeping[AveragePool]):
    """Partial sums first, so that all threads have work however few the channels, and then their sum."""

    name = "two_stage"
    template = "layers/average_image.mako"

    def applies(self, problem: AveragePool, target: Target) -> bool:
        return problem.is_global

    def space(self, problem: AveragePool, target: Target) -> Space:
        return {**super().space(problem, target), "terms": (64, 16, 256), "stripe": (32, 16, 128)}

    def _stripes(self, problem: AveragePool, params: Params) -> Stripes:
        images, area, pixel = Images.of(problem)
        pixels = min(area, ceil_div(params["stripe"], pixel))
        count = area // pixels
        return Stripes(images, area, pixel, pixels, count, ceil_div(count, params["terms"]))

    def scratch(self, problem: AveragePool, params: Params) -> tuple[Buffer, ...]:
        stripes = self._stripes(problem, params)
        return (Buffer("partial", "f32", stripes.images * stripes.blocks * stripes.width, "scratch"),)

    def stages(self, problem: AveragePool, params: Params) -> Sequence[Stage]:
        stripes = self._stripes(problem, params)
        images, blocks, terms = stripes.images, stripes.blocks, min(params["terms"], stripes.number)
        context = {"stripes": stripes}
        return [
            Stage("sum_blocks", ("x", "partial"), images * blocks, [Segment(stripes.width)], terms, context=context),
            Stage("average", ("x", "partial", "y"), images, [Segment(stripes.pixel)], blocks * stripes.pixels),
        ]
