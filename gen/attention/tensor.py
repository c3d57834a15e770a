"""Attention on NVIDIA's tensor cores (sm_80 and later), through inline PTX. The template is tensor.mako.

A work group takes some queries of one head, and goes through the keys in *steps*. Asynchronous copies bring the rows of
k and v for the next steps into a ring of buffers in local memory, the *stages*. A warp keeps its queries in registers.
In each step it multiplies them by k, turns those scores into weights, and multiplies the weights by v. An mma gives its
result in the layout in which the next one takes its first factor, so scores and weights never leave the registers.

    queries, keys  what a warp has in one step
    query_warps    the warps along the work group's queries
    key_warps      the warps along a step's keys, which fills the GPU where there are few queries. They merge their
                   results at the end
    channel_warps  the warps that share a head which is too large for the registers of one. Each has a part of the
                   depth and of the columns of v. They add up their scores in local memory
    stages         the buffers in the ring. With one, v arrives while k is multiplied, and the next k while v is
    split          the work groups that share the keys. A second launch merges their results

tensor_tiles.py derives the sizes from these, and tensor_cost.py estimates a variant's time.
"""

import math
from functools import lru_cache
from typing import Any

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.attention.tensor_cost import estimated_seconds
from kernelwright.gen.attention.tensor_tiles import Tiles
from kernelwright.gen.dialects.opencl_vectors import OpenCLVectors
from kernelwright.gen.expressions import coordinates
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.matmul.split import MAX_PARTIAL_SUMS
from kernelwright.gen.mma import FLOAT_MMAS, MAX_REGISTERS, VECTOR_BYTES, WARP, multiplies_in_own_dtype
from kernelwright.gen.repacking import Repacking, has_aligned_runs
from kernelwright.gen.strides import Matrix
from kernelwright.gen.target import Target
from kernelwright.ops.attention import Attention
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.sizes import Size, typical

# The bits of a register that is full of ones.
_ONES = {"f16": "0x3c003c00u", "bf16": "0x3f803f80u", "f32": "0x3f800000u"}
_MERGE_ITEMS, _MERGE_COLUMNS = 128, 4


def _at_scores(matrix: Matrix, words: OpenCLVectors) -> str:
    """An input of the formula, at a lane's four scores of one mma. Places past the end repeat the last."""
    rows = "min(query, QUERIES - 1)", "min(query + 8, QUERIES - 1)"
    keys = "min(key, KEYS - 1)", "min(key + 1, KEYS - 1)"
    elements = (words.element(matrix.name, matrix.at(row, key)) for row in rows for key in keys)
    return "(float4)(\n" + ",\n".join(elements) + "\n)"


class TensorCores(Algorithm[Attention]):
    name = "tensor"
    open_sizes = True
    tiles = Tiles

    def suits(self, target: Target) -> bool:
        return target.has("sm_80")

    def applies(self, problem: Attention, target: Target) -> bool:
        served = multiplies_in_own_dtype(problem.dtype, problem.precision, problem.operands[:3])
        return served and _repacking(problem).fits and any(self.variants(problem, target))

    def space(self, problem: Attention, target: Target) -> Space:
        outputs = problem.outputs[0].size
        most = min(typical(problem.keys) // 64, MAX_PARTIAL_SUMS // typical(outputs))
        # A split's scratch is a multiple of the result, which may grow large if its size is open.
        splits = (2,) if isinstance(outputs, Size) else (2, 4, 8)
        head_bytes = max(problem.depth, problem.width) * DTYPES[problem.dtype].itemsize
        return {
            "queries": (16, 32),
            "keys": (16, 32, 64, 128, *[8] * (head_bytes > 1024 and problem.dtype == "f32")),
            "query_warps": (4, 1, 2, 8),
            "key_warps": (1, 2, 4),
            "channel_warps": (1, *(warps for warps in (2, 4, 8) if head_bytes > 128 * warps)),
            "stages": (2, 1, 3),
            "split": (1, *(split for split in splits if split <= most)),
        }

    def legal(self, problem: Attention, target: Target, params: Params) -> bool:
        """The work items copy at least one whole row at a time."""
        tiles = Tiles(problem, params)
        fits = tiles.registers <= MAX_REGISTERS and tiles.local_bytes <= target.local_memory
        return fits and max(tiles.k_vectors, tiles.v_vectors) <= tiles.items <= target.max_work_group

    def cost(self, problem: Attention, target: Target, params: Params) -> float:
        tiles = self.tiles(problem.at_typical_sizes, params)
        return estimated_seconds(tiles, target) + _repacking(problem).seconds(target)

    def blueprint(self, problem: Attention, target: Target, params: Params) -> Blueprint:
        tiles, repacking = self.tiles(problem, params), _repacking(problem)
        read = [*repacking.operands.values(), *problem.operands[3:]]
        part, batch, query_tile = coordinates("group", tiles.groups)
        # The scale can join the exponent's factor, which spares a multiplication. For that it must not change which
        # score is the highest, and no formula may need the scaled scores.
        scales_late = problem.scale > 0 and not problem.formula
        context: dict[str, Any] = {
            **{name: Matrix.of(operand) for name, operand in repacking.operands.items()},
            "y": Matrix.of(problem.result),
            "others": [Matrix.of(operand) for operand in problem.operands[3:]],
            "tiles": tiles,
            "repacking": repacking,
            "mma": FLOAT_MMAS[problem.dtype],
            "ones": _ONES[problem.dtype],
            "factors_file": f"/attention/tensor/{'tf32' if problem.precision else 'pairs'}.mako",
            "products_file": f"/attention/tensor/{tiles.products}.mako",
            "place": {"part": part, "batch": batch, "first_query": query_tile * tiles.queries},
            "score_scale": 1 if scales_late else problem.scale,
            "exponent_scale": math.log2(math.e) * (problem.scale if scales_late else 1),
            "at_scores": _at_scores,
            "aligned_runs": [length for length in (2, 4) if has_aligned_runs(problem.result, length)],
        }
        partials = _partials(tiles) if params["split"] > 1 else ()
        writes = tuple(buffer.name for buffer in partials) or ("y",)
        grid, group = (math.prod(tiles.groups) * WARP, tiles.warps), (WARP, tiles.warps)
        launches = [*repacking.launches, Launch("attend", (*(x.name for x in read), *writes), writes, grid, group)]
        if partials:
            counts = math.prod(problem.batch), problem.queries, ceil_div(problem.width, _MERGE_COLUMNS)
            context |= {"merge_items": math.prod(counts), "merge_place": coordinates("item", counts)}
            items = round_up(math.prod(counts), _MERGE_ITEMS)
            launches.append(Launch("merge_parts", (*writes, "y"), ("y",), (items,), (_MERGE_ITEMS,)))
        return Blueprint("attention/tensor.mako", context, tuple(launches), buffers=(*repacking.scratch, *partials))


@lru_cache(maxsize=8)
def _repacking(problem: Attention) -> Repacking:
    return Repacking(problem.operands[:3], problem.dtype)


def _partials(tiles: Tiles) -> tuple[Buffer, ...]:
    """For each query, every part leaves its sums, and its highest score with its total."""
    columns = tiles.v_vectors * VECTOR_BYTES // tiles.element_bytes
    return (
        Buffer("part_sums", "f32", tiles.partial_rows * columns, "scratch"),
        Buffer("part_totals", "f32", tiles.partial_rows * 2, "scratch"),
    )
