"""Nearest and zero upsampling and the four block moves: each output is written once, in order, from its source.

In C, deep cells are copied in vectors. Shallow ones repeat a pattern along the row, which becomes a fixed
sequence of loads and shuffles. In OpenCL a work item gathers one aligned vector of the output.
"""

from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.kernel import Launch, Params
from kernelwright.gen.movement.rows import CRows, OpenCLRows, Pieces, element_bytes, stage, tensor_names
from kernelwright.gen.movement.shuffles import MAX_SHUFFLES, Shuffles, plan_shuffles
from kernelwright.gen.movement.sources import Source, sources
from kernelwright.gen.target import Target
from kernelwright.ops import Upsample
from kernelwright.ops.movement import Movement


class Block(NamedTuple):
    """Whole periods that are moved at once, in vectors stored at `starts`. The last may overlap its neighbour."""

    periods: int
    starts: list[int]
    shuffles: Shuffles


def plan_block(source: Source, lanes: int) -> Block | None:
    period = source.period
    if period is None or source.run >= lanes:
        return None
    for periods in range(1, lanes + 1):
        length = periods * len(period.offsets) * source.run
        if periods * len(period.offsets) > period.end - period.first or length > MAX_SHUFFLES * lanes:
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
            return Block(periods, starts, shuffles)
    return None


@lru_cache(maxsize=64)
def _plans(problem: Movement, vector_bytes: int) -> dict[tuple[int, int] | None, tuple[Source, Block | None]]:
    lanes = vector_bytes // element_bytes(problem)
    return {block: (source, plan_block(source, lanes)) for block, source in sources(problem).items()}


def _only_copies(problem: Movement) -> bool:
    return not (isinstance(problem, Upsample) and problem.mode == "bilinear")


class CGather(CRows[Movement]):
    name = "gather"

    def applies(self, problem: Movement, target: Target) -> bool:
        return _only_copies(problem)

    def vectorised(self, problem: Movement, params: Params) -> bool:
        plans = _plans(problem, params["vector_bytes"]).values()
        return all(block or source.run * element_bytes(problem) >= 16 for source, block in plans)

    def blueprint(self, problem: Movement, target: Target, params: Params) -> Blueprint:
        plans = _plans(problem, params["vector_bytes"])
        source, block = next(iter(plans.values()))
        grain = block.periods * len(source.period.offsets) if block and source.period else 1
        cell_bytes = source.run * element_bytes(problem)
        pieces = Pieces.of(source.rows, source.cells, cell_bytes, params["task_kib"], grain)
        stages = [stage("stage", pieces.cells * cell_bytes)] * params["stream"]
        args, writes = ((*names, *(buffer.name for buffer in stages)) for names in tensor_names(problem))
        context = {"plans": plans, "pieces": pieces, "run": source.run, "size": element_bytes(problem)}
        return self._blueprint("gather", context, [Launch(problem.op, args, writes, (pieces.tasks,))], stages)


class OpenCLGather(OpenCLRows[Movement]):
    name = "gather"

    def applies(self, problem: Movement, target: Target) -> bool:
        return _only_copies(problem)

    def extent(self, problem: Movement) -> tuple[int, int]:
        source = next(iter(sources(problem).values()))
        return source.rows, source.cells * source.run

    def blueprint(self, problem: Movement, target: Target, params: Params) -> Blueprint:
        groups = self._groups(problem, params)
        context = {
            "sources": sources(problem),
            "groups": groups,
            "length": self.extent(problem)[1],
            "size": element_bytes(problem),
        }
        return Blueprint(
            "movement/opencl/gather.mako", context, (groups.launch("gather_rows", *tensor_names(problem)),)
        )
