"""Nearest and zero upsampling and the four block moves: each output is written once, in order, from its source.

gen/movement/sources.py describes the output as rows of runs. Runs that fill a vector are copied one by one. Shorter
ones repeat a pattern along the row, and a block of whole periods becomes a fixed sequence of loads and shuffles.
"""

from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.kernel import Params
from kernelwright.gen.movement.c.base import CMovement, Pieces, staging_buffers, writing_blueprint
from kernelwright.gen.movement.c.shuffles import MAX_SHUFFLES, Shuffles, plan_shuffles
from kernelwright.gen.movement.planes import base_context, element_bytes, whole_launch
from kernelwright.gen.movement.sources import Source, only_copies, sources
from kernelwright.gen.target import Target
from kernelwright.ops import Upsample
from kernelwright.ops.movement import Movement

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
        if columns > period.end - period.first or length > MAX_SHUFFLES * lanes:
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
        nearest = isinstance(problem, Upsample) and problem.mode == "nearest"
        context = {
            "lanes": params["vector_bytes"] // element_bytes(problem),
            "plans": plans,
            "pieces": pieces,
            "run": source.run,
            "runtime_block": source.block is not None,
            # Streamed rows have left the cache, so they cannot be copied.
            "copies_rows": nearest and not self.vectorised(problem, params) and not params["stream"],
        }
        launch = whole_launch(problem.op, problem, (pieces.tasks,), scratch=staging)
        return writing_blueprint("movement/c/gather.mako", context | base_context(problem), [launch], staging)
