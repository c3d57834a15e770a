"""Reductions in C. `rows` takes contiguous sets, with vectors along a set; `columns` all others, across the sets."""

from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.kernel import Buffer, Params, ceil_div
from kernelwright.gen.reduction.base import (
    ReductionAlgorithm,
    assembled,
    has_centre,
    line_length,
    part_length,
    powers_of_two,
)
from kernelwright.gen.target import Target
from kernelwright.ops.reduction import Normalization, Reduction, Softmax
from kernelwright.ops.sizes import Extent, Size, bounds, larger, smaller, typical

MAX_PARTS = 128
# A block is read twice, so it is sized to stay in cache. These are elements of a contiguous set, and rows of a tile.
ROW_BLOCK, COLUMN_BLOCK = 4096, 64
# A softmax of one block keeps its exponentials rather than compute them again, so its blocks are as long as can be.
SOFTMAX_ROW_BLOCK, SOFTMAX_COLUMN_BLOCK = 65536, 512
# Independent accumulators along a contiguous set, which hide the latency of an addition.
ACCUMULATORS = 4


class Tiling(NamedTuple):
    """A *piece* is one part of one contiguous set, or of one tile of columns. A task takes `batch` pieces."""

    lanes: int
    vectors: int  # in one step: along the set, or across the tile
    block: int
    line: Any  # this and the next five are Extents
    part: Any
    parts: Any
    tiles: Any  # across a row
    pieces: Any
    batch: Any
    split: bool  # into two launches
    keeps_terms: bool  # a softmax's exponentials, in the buffer `terms`

    @property
    def tasks(self) -> Any:
        return ceil_div(self.pieces, self.batch)

    @property
    def tile(self) -> int:
        return self.lanes * self.vectors

    @property
    def widths(self) -> list[str]:
        """Of the tiles in a line: all are whole, or the line is narrower than one, or the last is the rest."""
        if self.line % self.tile == 0:
            return ["TILE"]
        return ["LINE"] if bounds(self.line)[1] < self.tile else ["TILE", "LINE % TILE"]

    @property
    def one_block(self) -> bool:
        """Whether a part is certain to be no longer than a block."""
        return bounds(self.part)[1] <= self.block

    def typical(self) -> "Tiling":
        return Tiling._make(map(typical, self))

    @property
    def swaps(self) -> list[str]:
        """The shuffles that exchange halves, quarters and so on, down to neighbouring lanes."""
        distances = [self.lanes >> bits for bits in range(1, self.lanes.bit_length())]
        return [", ".join(str(lane ^ distance) for lane in range(self.lanes)) for distance in distances]

    @property
    def lane_numbers(self) -> str:
        return ", ".join(map(str, range(self.lanes)))


class CReduction(ReductionAlgorithm):
    def tiling(self, problem: Reduction, params: Params) -> Tiling:
        raise NotImplementedError

    def piece_cycles(self, problem: Reduction, tiling: Tiling) -> float:
        raise NotImplementedError

    def common_space(self, target: Target, most_parts: Extent) -> Space:
        return {
            "lanes": [lanes for lanes in (16, 8, 4) if 4 * lanes <= target.vector_bytes],
            "parts": powers_of_two(most_parts, MAX_PARTS),
            "task": (16384, 4096, 65536),  # elements
        }

    def shortlist(self, problem: Reduction, target: Target, space: Space) -> Space:
        return {"task": space["task"][:1]}

    def cost(self, problem: Reduction, target: Target, params: Params) -> float:
        rates, tiling = target.rates, self.tiling(problem, params).typical()
        problem = problem.at_typical_sizes
        # The last task tends to end alone, so a few tasks for each thread are better than one.
        rounds = ceil_div(tiling.tasks, target.cores) + (0.2 if target.cores > 1 else 0)
        cycles = rounds * tiling.batch * self.piece_cycles(problem, tiling)
        # A normalization reads a piece again from memory if the thread's cache cannot hold it until it is rescaled.
        piece_bytes = problem.inputs[0].nbytes / tiling.pieces
        rereads = isinstance(problem, Normalization) and (tiling.split or piece_bytes > rates.l2_bytes / 2)
        traffic = problem.bytes_moved + rereads * problem.inputs[0].nbytes
        cycles += rates.fetch_cycles(traffic * rounds / tiling.tasks, problem.bytes_moved)
        return float(cycles / rates.clock + (1 + tiling.split) * rates.launch * (tiling.tasks > 1))

    def blueprint(self, problem: Reduction, target: Target, params: Params) -> Blueprint:
        tiling, sets = self.tiling(problem, params), problem.sets
        count = sets.outer * tiling.parts * (1 if sets.contiguous else sets.row)
        names = ("centres", "totals") if has_centre(problem) else ("totals",)
        partials = [Buffer(name, "f32", count, "scratch") for name in names if tiling.split]
        kept = int(min(bounds(tiling.part)[1], tiling.block))
        terms = kept + tiling.lanes if sets.contiguous else kept * tiling.tile
        scratch = [Buffer("terms", "f32", terms, "thread_scratch")] * tiling.keeps_terms
        merges_only = tiling.split and not isinstance(problem, Normalization)
        grids = tiling.tasks, sets.outer if merges_only else tiling.tasks
        return assembled(problem, f"reduction/c/{self.name}.mako", tiling, grids, partials, scratch)


def _vector_cycles(problem: Reduction, tiling: Tiling) -> float:
    """For one vector of the input, over all passes."""
    if not isinstance(problem, Normalization):
        return {"extreme_place": 4, "log_sum_exp": 12}.get(problem.statistic, 1)
    exponentials = {"exponentials": 1 if tiling.keeps_terms else 2, "log_exponentials": 1}.get(problem.statistic, 0)
    return 4 + 10 * exponentials + 2 * len(problem.epilogue)


class Rows(CReduction):
    name = "rows"

    def applies(self, problem: Reduction, target: Target) -> bool:
        return super().applies(problem, target) and problem.sets.contiguous

    def space(self, problem: Reduction, target: Target) -> Space:
        return self.common_space(target, ceil_div(problem.sets.run, 1024))

    def tiling(self, problem: Reduction, params: Params) -> Tiling:
        sets, lanes, softmax = problem.sets, params["lanes"], isinstance(problem, Softmax)
        block = SOFTMAX_ROW_BLOCK if softmax else ROW_BLOCK
        part = part_length(sets.run, params["parts"], block, multiple=lanes)
        # An open set may stay whole. Short ones, such as attention's rows, would lose most by a second launch.
        if isinstance(sets.run, Size) and params["parts"] == 1:
            part = sets.run
        parts = ceil_div(sets.run, part)
        return Tiling(
            lanes=lanes,
            vectors=max(1, min(ACCUMULATORS, typical(part) // (2 * lanes))),
            line=line_length(problem),
            block=block,
            part=part,
            parts=parts,
            tiles=1,
            pieces=sets.outer * parts,
            batch=smaller(sets.outer * parts, larger(1, params["task"] // larger(part, 4 * lanes))),
            split=parts != 1,
            keeps_terms=softmax and parts == 1 and typical(part) <= block,
        )

    def piece_cycles(self, problem: Reduction, tiling: Tiling) -> float:
        vectors = ceil_div(tiling.part, tiling.line) * ceil_div(min(tiling.line, tiling.part), tiling.lanes)
        across_lanes = 6 * tiling.lanes.bit_length()
        merging = 30 * tiling.parts * tiling.split
        return float(vectors * _vector_cycles(problem, tiling) + across_lanes + merging)


class Columns(CReduction):
    name = "columns"

    def applies(self, problem: Reduction, target: Target) -> bool:
        return super().applies(problem, target) and not problem.sets.contiguous

    def space(self, problem: Reduction, target: Target) -> Space:
        most = ceil_div(line_length(problem), 4)
        return {**self.common_space(target, ceil_div(problem.sets.length, 16)), "vectors": powers_of_two(most, 8)}

    def legal(self, problem: Reduction, target: Target, params: Params) -> bool:
        return bool(params["vectors"] == 1 or params["vectors"] * params["lanes"] < 2 * typical(line_length(problem)))

    def tiling(self, problem: Reduction, params: Params) -> Tiling:
        sets, softmax, line = problem.sets, isinstance(problem, Softmax), line_length(problem)
        block, tile = SOFTMAX_COLUMN_BLOCK if softmax else COLUMN_BLOCK, params["lanes"] * params["vectors"]
        part = part_length(sets.length, params["parts"], block)
        parts, tiles = ceil_div(sets.length, part), sets.row // line * ceil_div(line, tile)
        # A set of several columns is always split, because those may lie in different tiles.
        split = parts != 1 or sets.run != 1 or isinstance(sets.length, Size)
        return Tiling(
            lanes=params["lanes"],
            vectors=params["vectors"],
            line=line,
            block=block,
            part=part,
            parts=parts,
            tiles=tiles,
            pieces=sets.outer * parts * tiles,
            batch=smaller(sets.outer * parts * tiles, larger(1, params["task"] // (part * tile))),
            split=split,
            keeps_terms=softmax and not split and part <= block,
        )

    def piece_cycles(self, problem: Reduction, tiling: Tiling) -> float:
        sets = problem.sets
        # A narrow tile waits for its additions, and gives the prefetcher only short stretches of each row.
        row = max(4, tiling.vectors * _vector_cycles(problem, tiling)) + 12 * (tiling.tiles > 1)
        merges = tiling.parts * sets.run * ceil_div(tiling.tile, sets.run * tiling.lanes)
        return float(tiling.part * row + 20 * tiling.vectors + tiling.split * (15 * merges + 3 * tiling.tile))
