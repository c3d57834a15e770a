"""A depthwise block in one launch: its widest tensors never leave local memory.

A work group takes a tile of the output. The *patch* is the part of the depthwise stage's input that the tile reads.
For each *chunk* of the depthwise channels, the group runs all stages:

1. It expands the patch into local memory. Neighbouring patches overlap, so their rims are expanded more than once.
   A block with no expand stage copies the patch there.
2. It filters the patch. A work item takes a *run* of neighbouring outputs.
3. It projects the filtered tile, and adds that to sums in registers. After the last chunk those pass through the
   epilogue. A block with no project stage writes the filtered values instead, and has a work group for each chunk.

Steps 1 and 3 are matrix products, whose rows are pixels. They are cut into *pieces*, each of which one *team* computes.

    height, width   the outputs of a tile
    chunk           the most channels in a chunk
    run             the outputs of a run
    local           the work items of a group
    products        "plain": a team is one work item, which multiplies and adds in f32
                    "mma": a team is a warp on NVIDIA's tensor cores, and the filtered values are rounded to 16 bits
"""

import math

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space, values_up_to
from kernelwright.gen.conv.opencl.launches import flat_launch
from kernelwright.gen.conv.opencl.patches_cost import estimated_seconds
from kernelwright.gen.conv.opencl.patches_tiles import PatchTiles
from kernelwright.gen.expressions import coordinates
from kernelwright.gen.kernel import Buffer, Launch, Params
from kernelwright.gen.mma import FLOAT_MMAS
from kernelwright.gen.target import Target
from kernelwright.ops.depthwise_block import DepthwiseBlock
from kernelwright.ops.problem import MAX_ELEMENTS

SIDES = (1, 2, 4, 8, 16)
CHUNKS = (16, 32, 64, 96, 128, 256, 512)
MAX_SUMS = 64  # of the project stage, in one work item
MAX_ROW_TAPS = 16  # they are unrolled


class Patches(Algorithm[DepthwiseBlock]):
    name = "patches"
    open_sizes = True

    def applies(self, problem: DepthwiseBlock, target: Target) -> bool:
        return target.max_work_group >= 64 and any(self.variants(problem, target))

    def space(self, problem: DepthwiseBlock, target: Target) -> Space:
        _, channels, height, width = problem.stages["depthwise"].output
        return {
            "height": values_up_to(SIDES, height),
            "width": values_up_to(SIDES, width),
            "chunk": values_up_to(CHUNKS, channels),
            "run": values_up_to((1, 2, 4), width),
            "local": [size for size in (64, 128, 256) if size <= target.max_work_group],
            "products": ("plain", "mma") if target.has("sm_80") and problem.dtype != "f32" else ("plain",),
        }

    def legal(self, problem: DepthwiseBlock, target: Target, params: Params) -> bool:
        tiles = PatchTiles(problem, params)
        return (
            params["run"] <= params["width"]
            and problem.kernel[1] <= MAX_ROW_TAPS
            and tiles.local_bytes <= target.local_memory
            and tiles.project_sums <= MAX_SUMS
            and sum(tiles.packed.values()) <= MAX_ELEMENTS
        )

    def shortlist(self, problem: DepthwiseBlock, target: Target, space: Space) -> Space:
        """It passes over the smallest work groups, and over plain products where there are tensor cores."""
        return {"local": space["local"][-2:], "products": space["products"][-1:]}

    def cost(self, problem: DepthwiseBlock, target: Target, params: Params) -> float:
        return estimated_seconds(PatchTiles(problem, params), target)

    def blueprint(self, problem: DepthwiseBlock, target: Target, params: Params) -> Blueprint:
        tiles, local = PatchTiles(problem, params), params["local"]
        weights = {stage: problem.constant_name(stage, "weights") for stage in problem.stages}
        packed = [Buffer(f"{stage}_packed", problem.dtype, size, "packed") for stage, size in tiles.packed.items()]
        setup = (
            flat_launch(f"pack_{stage}", (weights[stage],), buffer.name, buffer.size, target)
            for stage, buffer in zip(tiles.packed, packed, strict=True)
        )
        reads = [tensor.name for tensor in problem.inputs + problem.constants if tensor.name not in weights.values()]
        args = *reads, *(buffer.name for buffer in packed), "y"
        context = {
            "tiles": tiles,
            "place": coordinates("work_group", tiles.grid),
            "products_file": f"patches/{params['products']}.mako",
            "instruction": FLOAT_MMAS[problem.dtype],
            # A CPU driver gains little from unrolling, and takes long to build it.
            "unroll_on_gpu": "#pragma unroll 1" if target.has("cpu") else "#pragma unroll",
        }
        launch = Launch("convolve", args, ("y",), (math.prod(tiles.grid) * local,), (local,))
        return Blueprint("conv/opencl/patches.mako", context, (launch,), tuple(setup), tuple(packed))
