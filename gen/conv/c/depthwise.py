"""Depthwise convolution, where each output channel reads one input channel, on the loops of `gemm`.

A block of channels is treated as one group, with a depth of 1: where the GEMM broadcasts one input, this loads a
vector of channels, and multiplies it lane by lane with the weights. It copies a patch, so it serves both layouts.

Parameters, besides those of base.py:

    cells, vectors  the register tile: positions, and vectors of channels
    channels        the most channels in a block, which is what one task takes
"""

import dataclasses
from collections.abc import Iterable
from functools import lru_cache

from kernelwright.gen.algorithm import Space, values_up_to
from kernelwright.gen.conv.c.arithmetic import widest_lanes
from kernelwright.gen.conv.c.base import CConvolution, flat_geometry, thickness_space, worthwhile_lanes
from kernelwright.gen.conv.c.gemm import TILES, WIDTHS, GemmSchedule
from kernelwright.gen.conv.c.tiling import most_positions
from kernelwright.gen.conv.geometry import Geometry, WeightStrides
from kernelwright.gen.kernel import Params, ceil_div, even_share, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution


def is_depthwise(problem: Convolution) -> bool:
    return bool(1 < problem.groups == problem.input[1] == problem.out_channels)


@lru_cache(maxsize=256)
def blocks_as_groups(problem: Convolution, block: int) -> Geometry:
    """The geometry in which each `block` channels are one group."""
    shape = flat_geometry(problem)
    area = shape.weights.group
    return dataclasses.replace(
        shape,
        groups=ceil_div(problem.groups, block),
        in_channels=block,
        out_channels=block,
        weights=WeightStrides(group=block * area, input=0, output=area, row=shape.weights.row),
    )


class DepthwiseSchedule(GemmSchedule):
    template = "conv/c/depthwise.mako"
    across_channels = shares_slices = False

    def step_cycles(self) -> float:
        """Bound by loads: one for each product, and one for each vector of weights."""
        return 0.6 * (self.mr * self.vectors + self.vectors)


class Depthwise(CConvolution):
    name = "depthwise"

    def applies(self, problem: Convolution, target: Target) -> bool:
        return is_depthwise(problem)

    def schedule(self, problem: Convolution, target: Target, params: Params) -> DepthwiseSchedule:
        block = round_up(even_share(problem.groups, params["channels"]), params["vectors"] * params["lanes"])
        return DepthwiseSchedule(problem, target, params, blocks_as_groups(problem, block))

    def space(self, problem: Convolution, target: Target) -> Space:
        shape = flat_geometry(problem)
        return {
            **self.common_space(problem, target),
            "cells": (4, 2, 6, 8),
            "vectors": (2, 1, 4),
            "tile": values_up_to(TILES[:-3], most_positions(shape)),
            "width": values_up_to(WIDTHS, shape.x.positions if shape.y.positions != 1 else 1),
            **thickness_space(shape),
            "channels": values_up_to((16, 32, 64, 128, 256), problem.groups),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        return (
            8 <= params["cells"] * params["vectors"] <= target.registers * 3 // 4
            and params["vectors"] <= ceil_div(min(problem.groups, params["channels"]), params["lanes"])
            and worthwhile_lanes(target, params["lanes"], problem.groups)
            and super().legal(problem, target, params)
        )

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        channels = self.space(problem, target)["channels"][:3][-1]
        mr, vectors = (6, 2) if problem.groups > widest_lanes(target) else (8, 1)
        yield {"cells": mr, "vectors": vectors, "channels": channels}
