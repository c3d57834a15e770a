"""Max pooling along the rows and then down the columns, for large windows that overlap.

Windows that lie one above the other share the maxima of their rows, so an output takes about kh + kw comparisons
instead of kh · kw. Rows come first, which keeps the first maximum and the last NaN in row-major order.

A task takes a tile of the output, and of a deep pixel one cache line of channels. It copies the tile's inputs to a
staging buffer, with the lowest value as padding and the columns sorted by their remainder modulo the stride. Every tap
is then a plain vector load at a fixed offset, whatever the layout, stride and dilation.
"""

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import Buffer, Params, ceil_div, even_share, round_up
from kernelwright.gen.movement.c.base import vector_sizes
from kernelwright.gen.movement.c.pool import comparison_cycles, pool_lanes
from kernelwright.gen.movement.planes import element_bytes, input_planes, memory_seconds, output_planes, whole_launch
from kernelwright.gen.movement.windows import pool_context, shares_rows
from kernelwright.gen.target import Target
from kernelwright.ops import MaxPool
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.sizes import Extent, smaller, typical

LINE_BYTES = 64
MAX_THREAD_SCRATCH = 8 << 20
# The loop over a window's columns is unrolled this far.
UNROLL = 16


def _has_plain_maximum(problem: MaxPool) -> bool:
    """Whether a tile without a NaN can use the processor's own maximum, which gives no index and drops NaNs."""
    dtype = DTYPES[problem.dtype]
    return dtype.is_float and not dtype.is_narrow and not problem.indices


class Tiles:
    """The sizes of one variant. Pitches are in elements."""

    def __init__(self, problem: MaxPool, params: Params) -> None:
        source, result, size = input_planes(problem), output_planes(problem), element_bytes(problem)
        self.problem, self.lanes = problem, pool_lanes(problem, params["vector_bytes"])
        # One tile.
        self.depth = source.depth if source.depth * size <= 2 * LINE_BYTES else LINE_BYTES // size
        self.width = even_share(result.width, params["tile_bytes"] // (self.depth * size))
        self.height = even_share(result.height, params["tile_rows"])
        self.input_rows: Extent = smaller(source.height, (self.height - 1) * problem.stride[0] + problem.extent[0])
        self.vectors = ceil_div(self.width * self.depth, self.lanes)  # in a row
        # The number of tiles.
        self.deep = ceil_div(result.depth, self.depth)
        self.across, self.down = ceil_div(result.width, self.width), ceil_div(result.height, self.height)
        self.tasks = result.planes * self.down * self.across * self.deep
        # A staged row has a part for each phase of the stride, with the further columns that the last window reads.
        further_columns = (problem.extent[1] - 1) // problem.stride[1]
        self.phase_pitch = self.vectors * self.lanes + round_up(further_columns * self.depth, self.lanes)
        self.staged_columns = self.width + further_columns
        self.staged_row: Extent = problem.stride[1] * self.phase_pitch
        # Rows of maxima that lay a multiple of 1 KiB apart would crowd into a few of the cache's sets.
        self.row_pitch = (self.vectors + 1 - smaller(1, self.vectors * self.lanes * size % 1024)) * self.lanes

    @property
    def copies_whole_rows(self) -> bool:
        """Whether a staged row is adjacent in the input. If not, it is copied pixel by pixel."""
        return bool(self.deep == 1 and self.problem.stride[1] == 1)

    @property
    def staged_size(self) -> Extent:
        return self.input_rows * self.staged_row

    @property
    def scratch(self) -> list[Buffer]:
        """After the maxima of the input rows comes one more row, for those of whole windows."""
        bits, maxima = DTYPES[self.problem.dtype].bits, (self.input_rows + 1) * self.row_pitch
        buffers = [("staged", bits, self.staged_size), ("maxima", bits, maxima)]
        buffers += [("taps", "u32", maxima)] if self.problem.indices else []
        return [Buffer(*buffer, "thread_scratch") for buffer in buffers]

    def cycles(self) -> float:
        """Of one task."""
        problem, (kh, kw) = self.problem, self.problem.kernel
        comparisons = typical(self.vectors * (self.input_rows * kw + self.height * kh))
        comparing = comparisons * (1 if _has_plain_maximum(problem) else comparison_cycles(problem))
        staging = typical(self.staged_size) * (3 / self.lanes + (0 if self.copies_whole_rows else 1 / self.depth))
        storing = self.height * (2 * self.vectors + (8 * self.width * self.depth if problem.indices else 0))
        return float(comparing + staging + typical(storing + 10 * (self.input_rows + self.height)) + 100)


class SeparablePool(Algorithm[MaxPool]):
    name = "separable_pool"
    open_sizes = True

    def applies(self, problem: MaxPool, target: Target) -> bool:
        return shares_rows(problem) and any(self.variants(problem, target))

    def space(self, problem: MaxPool, target: Target) -> Space:
        return {
            "vector_bytes": vector_sizes(target)[::-1],
            "tile_rows": (32, 16, 64, 128),
            "tile_bytes": (2048, 256, 512, 1024, 4096),  # of one row
        }

    def legal(self, problem: MaxPool, target: Target, params: Params) -> bool:
        return sum(buffer.nbytes for buffer in Tiles(problem.at_typical_sizes, params).scratch) <= MAX_THREAD_SCRATCH

    def cost(self, problem: MaxPool, target: Target, params: Params) -> float:
        tiles, rates = Tiles(problem.at_typical_sizes, params), target.rates
        # A tile that outgrows the first-level cache is a little slower for each doubling.
        crowding = max(1, sum(buffer.nbytes for buffer in tiles.scratch) / rates.l1_bytes) ** 0.15
        cycles = ceil_div(typical(tiles.tasks), target.cores) * tiles.cycles() * crowding
        return float(memory_seconds(problem, target) + cycles / rates.clock)

    def blueprint(self, problem: MaxPool, target: Target, params: Params) -> Blueprint:
        tiles = Tiles(problem, params)
        context = {
            "lanes": tiles.lanes,
            "tiles": tiles,
            "has_plain_maximum": _has_plain_maximum(problem),
            "unroll": min(problem.kernel[1], UNROLL),
        }
        launch = whole_launch(problem.op, problem, (tiles.tasks,), scratch=tiles.scratch)
        context |= pool_context(problem)
        return Blueprint("movement/c/separable_pool.mako", context, (launch,), buffers=tuple(tiles.scratch))
