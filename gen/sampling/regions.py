"""Region pooling, as a sweep. A row is one bin of a region, and its lanes are channels."""

import math

from kernelwright.gen.layers.sweep import Segment, Sweep, Sweeping, row_coordinates
from kernelwright.ops.roi_align import SAMPLES_PER_PIXEL, RoiAlign


class RegionSweep(Sweeping[RoiAlign]):
    name = "sweep"
    template = "sampling/regions.mako"

    def sweep(self, problem: RoiAlign) -> Sweep:
        *bins, channels = problem.output_shape
        context = {"place": row_coordinates(bins), "samples_per_pixel": SAMPLES_PER_PIXEL}
        taps = 4 * (problem.samples or 2) ** 2
        return Sweep(problem.op, math.prod(bins), [Segment(channels, repeatable=True)], context, taps)
