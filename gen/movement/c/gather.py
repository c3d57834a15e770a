"""Nearest and zero upsampling and the four block moves: each output is written once, in order, from its source.

gen/movement/sources.py describes the output as rows of runs. Runs that fill a vector are copied one by one. Shorter
ones repeat a pattern along the row, and a block of whole periods becomes a fixed sequence of loads and shuffles.

A resize whose ratio is known only at run time has no such pattern. A first launch then tabulates each column's offset,
and where the image grows, one load and one shuffle by that table make a vector.
"""

from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div
from kernelwright.gen.movement.c.base import TABLE_TASK, CMovement, Pieces, staging_buffers, writing_blueprint
from kernelwright.gen.movement.c.shuffles import MAX_SHUFFLES, Shuffles, plan_shuffles
from kernelwright.gen.movement.planes import base_context, element_bytes, whole_launch
from kernelwright.gen.movement.sources import Source, only_copies, sources
from kernelwright.gen.target import Target
from kernelwright.ops import Upsample
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.movement import Movement
from kernelwright.ops.sizes import always_at_most

# A run of fewer bytes is not worth a copy of its own.
SHORT_RUN_BYTES = 16


class Block(NamedTuple):
    """Whole periods that are moved at once."""

    periods: int
    columns: int
    starts: list[int]  # where each vector is stored; the last may overlap the one before
    shuffles: Shuffles


def plan_block(source: Source, lanes: int) -> Block | None:
    """The shortest block that wastes little on overlap; None if runs fill vectors, or no block is cheap enough."""
    period = source.period
    if period is None or source.run >= lanes:
        return None
    for periods in range(1, lanes + 1):
        columns = periods * len(period.offsets)
        length = columns * source.run
        if always_at_most(period.end - period.first, columns - 1) or length > MAX_SHUFFLES * lanes:
            break
        if length % lanes and length < 4 * lanes:
            continue
        offsets = [
            None if offset is None else repeat * period.step + offset + element
            for repeat in range(periods)
            for offset in period.offsets
            for element in range(source.run)
        ]
        starts = [min(start, length - lanes) for start in range(0, length, lanes)]
        if shuffles := plan_shuffles([offsets[start : start + lanes] for start in starts]):
            return Block(periods, columns, starts, shuffles)
    return None


@lru_cache(maxsize=64)
def _plans(problem: Movement, vector_bytes: int) -> list[tuple[Source, Block | None]]:
    return [(source, plan_block(source, vector_bytes // element_bytes(problem))) for source in sources(problem)]


def _tables(problem: Movement, source: Source, block: Block | None) -> list[Buffer]:
    """Each column's offset, and its low bits in a lane of an element's width. None where an offset is quick to find."""
    if block or "column" not in (source.positions or ()):
        return []
    dtypes = {"column_offsets": "u32", "low_bits": DTYPES[problem.dtype].bits}
    return [Buffer(name, dtype, source.columns, "scratch") for name, dtype in dtypes.items()]


class Gather(CMovement[Movement]):
    name = "gather"

    def applies(self, problem: Movement, target: Target) -> bool:
        return only_copies(problem)

    def vectorised(self, problem: Movement, params: Params) -> bool:
        plans = _plans(problem, params["vector_bytes"])
        return all(block or source.run * element_bytes(problem) >= SHORT_RUN_BYTES for source, block in plans)

    def blueprint(self, problem: Movement, target: Target, params: Params) -> Blueprint:
        plans = _plans(problem, params["vector_bytes"])
        source, block = plans[0]
        run_bytes = source.run * element_bytes(problem)
        pieces = Pieces.of(source.rows, source.columns, run_bytes, params["task_kib"], block.columns if block else 1)
        staging = staging_buffers(params, stage=pieces.length * run_bytes)
        tables = _tables(problem, source, block)
        nearest = isinstance(problem, Upsample) and problem.mode == "nearest"
        context = {
            "lanes": params["vector_bytes"] // element_bytes(problem),
            "plans": plans,
            "pieces": pieces,
            "run": source.run,
            "runtime_block": source.block is not None,
            "table_task": TABLE_TASK if tables else None,
            "permutes": source.run == 1 and (target.has("avx2") or target.has("neon")),
            # Streamed rows have left the cache, so they cannot be copied.
            "copies_rows": nearest and not self.vectorised(problem, params) and not params["stream"],
        }
        names = tuple(table.name for table in tables)
        move = whole_launch(problem.op, problem, (pieces.tasks,), scratch=staging)
        tabulate = [Launch("locate_columns", names, names, (ceil_div(source.columns, TABLE_TASK),))] if tables else []
        launches = [*tabulate, move._replace(args=move.args + names)]
        return writing_blueprint("movement/c/gather.mako", context | base_context(problem), launches, staging + tables)
