"""Average pooling, window by window. A model's global averages are reductions instead."""

import math

from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import ceil_div
from kernelwright.gen.layers.sweep import Segment, Sweep, Sweeping, row_coordinates
from kernelwright.gen.movement.windows import Overhang
from kernelwright.ops.averaging import AveragePool
from kernelwright.ops.sizes import Extent, larger, smaller

# A longer sum in one float would drift, so a larger window is summed in blocks of this many taps.
BLOCK = 256


def _within(place: str, first: Extent, end: Extent) -> str:
    """One comparison tests both ends, because a place before the first wraps round to a large number."""
    return f"{(Expr(place) - first).cast('unsigned')} < (unsigned){end - first}"


class AverageWindows(Sweeping[AveragePool]):
    """Lanes are channels in NHWC. In NCHW they are neighbouring windows, except for those that reach into padding."""

    name = "windows"
    template = "layers/average_windows.mako"

    def sweep(self, problem: AveragePool) -> Sweep:
        (n, channels, height, width), (top, left, _, _) = problem.output, problem.windows.pads
        area, overhang = problem.input[2] * problem.input[3], Overhang.of(problem.windows)
        if problem.layout == "NHWC":
            sizes, segments = [n, height, width], [Segment(channels)]
            (image, y, x), pixel, lane_stride = row_coordinates(sizes), channels, 1
            start = image * (area * channels) + "column"
        else:
            step = problem.stride[1]
            first = smaller(width, ceil_div(left, step))
            end = smaller(width, larger(first, (problem.input[3] + left - problem.windows.extent[1]) // step + 1))
            end = end if overhang.right else width
            interior = Segment(end - first, repeatable=True)
            sizes, segments = [n * channels, height], [Segment(first, True), interior, Segment(width - end, True)]
            (image, y), x, pixel, lane_stride = row_coordinates(sizes), Expr("column"), 1, step
            start = image * area
        taps = math.prod(problem.kernel)
        context = {
            "image_start": start,
            "tap_y": y * problem.stride[0] + Expr("ky") * problem.dilation[0] - top,
            "tap_x": x * problem.stride[1] + Expr("kx") * problem.dilation[1] - left,
            "tap_index": Expr("image") + (Expr("iy") * problem.input[3] + "ix") * pixel,
            # Whether a tap may lie outside the input: by its row, and in each segment by its column.
            "tests_rows": overhang.top or overhang.bottom,
            "tests_columns": [(overhang.left or overhang.right) and not segment.repeatable for segment in segments],
            "row_is_inside": _within("iy", 0, problem.input[2]),
            "row_counts": _within("iy", *problem.counted(0)),
            "column_is_inside": _within("ix", 0, problem.input[3]),
            "column_counts": _within("ix", *problem.counted(1)),
            "lane_stride": lane_stride,
            "block": BLOCK if taps > BLOCK else None,
        }
        return Sweep("average", math.prod(sizes), segments, context, taps)
