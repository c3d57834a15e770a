"""A resize and a search over its channels, which never stores the resized scores.

A *cell* is the outputs that lie between the same four inputs. The lanes of a vector are a block of pixels of one cell,
so each channel takes four single loads and four multiplications for all of them, in either layout.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from kernelwright.gen.algorithm import Space
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.expressions import coordinates
from kernelwright.gen.indexing.stages import Stage, Staged
from kernelwright.gen.kernel import Params, ceil_div
from kernelwright.gen.movement.positions import positions
from kernelwright.gen.target import Target
from kernelwright.ops.reduction import SEARCHES
from kernelwright.ops.resized_argmax import ResizedArgMax
from kernelwright.ops.sizes import typical
from kernelwright.ops.windows import dense_strides

# A band is this many blocks high. Its edges cut through cells, which wastes part of one block.
BAND_BLOCKS = 8


def _band(params: Params) -> int:
    """The rows that a unit takes together."""
    return 1 if params["down"] == 1 else BAND_BLOCKS * params["down"]


class Cells(Staged[ResizedArgMax]):
    name = "cells"
    template = "indexing/resized_argmax.mako"

    def space(self, problem: ResizedArgMax, target: Target) -> Space:
        if DIALECTS[target.language].work_groups:
            lanes = [1, 4, 16]
        else:
            lanes = [count for count in (16, 8, 4) if 4 * count <= target.vector_bytes]
        return {**super().space(problem, target), "lanes": lanes, "down": (1, 2, 4)}

    def legal(self, problem: ResizedArgMax, target: Target, params: Params) -> bool:
        return bool(params["down"] <= params["lanes"] <= params["down"] * params["share"])

    def guesses(self, problem: ResizedArgMax, target: Target) -> Iterable[Params]:
        """A GPU has a work item for each pixel."""
        return [params for params in super().guesses(problem, target) if params["lanes"] == 1 or not target.has("gpu")]

    def stages(self, problem: ResizedArgMax, params: Params) -> Mapping[str, Stage]:
        (batch, _, height, width), fixed = problem.output, problem.at_typical_sizes
        block, pixels = (params["down"], params["lanes"] // params["down"]), 1.0
        for most, inputs, outputs in zip(block, fixed.input[2:], fixed.output[2:], strict=True):
            cell = max(1, outputs / inputs)
            pixels *= cell / ceil_div(ceil_div(outputs, inputs), most)
        work = min(_band(params), typical(height)) * (4 + round((20 + params["lanes"] + 5 * problem.input[1]) / pixels))
        return {"search_cells": Stage(("x",), ("y",), batch * ceil_div(height, _band(params)), width, work, widest=512)}

    def context(self, problem: ResizedArgMax, target: Target, params: Params) -> Mapping[str, Any]:
        bands = ceil_div(problem.output[2], _band(params))
        return {
            "positions": positions(problem),
            "search": SEARCHES[problem.operation],
            "band": _band(params),
            "place": coordinates("row", [problem.output[0], bands]),
            "strides": problem.from_layout(tuple(dense_strides(problem.input_shape))),
        }
