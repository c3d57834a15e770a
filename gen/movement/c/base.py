"""What the C data-movement algorithms share: their parameters, their estimate and how they divide the output.

The output's rows are cut into pieces that fit the first-level cache. A task writes some consecutive pieces, so its
output is one stretch of memory.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import ALIGNMENT, Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.movement.planes import M, memory_seconds
from kernelwright.gen.target import Target
from kernelwright.ops.sizes import Extent, larger, smaller, typical

# A piece of this size stays in the first-level cache together with its inputs.
PIECE_BYTES = 4096
# Streamed output is flushed once this much is staged. The processor can write that while it reads on.
FLUSH_BYTES = 1024
# Columns of a resize that one task tabulates.
TABLE_TASK = 4096


class Pieces(NamedTuple):
    """A matrix whose rows are cut into pieces."""

    rows: Extent
    columns: Extent
    length: Extent  # columns in a piece; a row's last piece may have fewer
    per_row: Extent
    per_task: Extent

    @classmethod
    def of(cls, rows: Extent, columns: Extent, column_bytes: int, task_kib: int, multiple: int = 1) -> "Pieces":
        """The length of a piece is a multiple of `multiple`, unless it is the whole row."""
        wanted = larger(1, columns * column_bytes // PIECE_BYTES)
        length = smaller(columns, round_up(ceil_div(columns, wanted), multiple))
        per_task = larger(1, task_kib * 1024 // (length * column_bytes))
        return cls(rows, columns, length, ceil_div(columns, length), per_task)

    @property
    def row_pieces(self) -> Expr:
        return Expr.named("ROW_PIECES", self.per_row)

    @property
    def tasks(self) -> Extent:
        return ceil_div(self.rows * self.per_row, self.per_task)


def staging_buffers(params: Params, **piece_bytes: Extent) -> list[Buffer]:
    """Where a thread gathers each output before it streams it; none if the variant does not stream."""
    sizes = piece_bytes.items() if params["stream"] else ()
    return [Buffer(name, "u8", size + FLUSH_BYTES + 2 * ALIGNMENT, "thread_scratch") for name, size in sizes]


def writing_blueprint(
    template: str, context: dict[str, Any], launches: Sequence[Launch], buffers: Sequence[Buffer]
) -> Blueprint:
    """For a template that writes pieces with templates/movement/c/output.mako."""
    return Blueprint(template, context | {"flush_bytes": FLUSH_BYTES}, tuple(launches), buffers=tuple(buffers))


def vector_sizes(target: Target) -> list[int]:
    """In bytes."""
    return [size for size in (16, 32, 64) if size <= target.vector_bytes]


class CMovement(Algorithm[M]):
    """The parameters are the size of a vector, the output of one task, and whether stores bypass the cache."""

    open_sizes = True

    def stream_bytes(self, target: Target) -> int:
        """Less traffic than this tends to stay in the last-level cache, where the next layer will find the output."""
        return target.rates.last_cache_bytes * 3 // 2

    def space(self, problem: M, target: Target) -> Space:
        return {
            "vector_bytes": vector_sizes(target),
            "task_kib": [64, 4, 16, 256],
            "stream": [False, True] if target.has("sse2") else [False],
        }

    def guesses(self, problem: M, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        # At least eight tasks for each core, so that they end together.
        most_kib = typical(problem.outputs[0].nbytes) // (8 * 1024 * target.cores)
        task_kib = next((kib for kib in (256, 64, 16) if kib <= most_kib), 4)
        large = typical(problem.bytes_moved) >= self.stream_bytes(target)
        for stream in sorted(space["stream"], reverse=large):
            for vector_bytes in reversed(space["vector_bytes"]):
                yield {"vector_bytes": vector_bytes, "task_kib": task_kib, "stream": stream}

    def vectorised(self, problem: M, params: Params) -> bool:
        """Whether vectors of this size fit the problem. If not, elements move one by one."""
        return True

    def best_seconds(self, problem: M, target: Target) -> float:
        """The estimate for a variant that suits the problem."""
        return memory_seconds(problem, target)

    def stores_suit(self, problem: M, target: Target, params: Params) -> bool:
        """Whether the kind of store suits the problem's size. For sizes near the cache's, both kinds do.

        Streaming stores evict a small output from the cache. Ordinary ones first read each line of a large output.
        """
        if params["stream"]:
            return problem.bytes_moved >= self.stream_bytes(target) / 2
        can_stream = True in self.space(problem, target)["stream"]
        return not can_stream or sum(tensor.nbytes for tensor in problem.outputs) <= self.stream_bytes(target)

    def cost(self, problem: M, target: Target, params: Params) -> float:
        problem = problem.at_typical_sizes
        seconds = self.best_seconds(problem, target) * (1 if self.vectorised(problem, params) else 3)
        return seconds if self.stores_suit(problem, target, params) else 1.5 * seconds
