"""One way through memory for every operator whose outputs are independent.

The output is a matrix. Each row is a few segments, such as the inputs of a join, and each segment is walked
in vectors, with one shorter step at its end. In OpenCL a work item takes one step. In C a task takes a piece
of each of a few rows.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, P, Space
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target


class Segment(NamedTuple):
    width: int
    scalar: bool = False  # taken one element at a time, as a border is whose lanes would not act alike


@dataclass(frozen=True)
class Stage:
    """One launch, as an algorithm describes it. Its function writes the last of `args`."""

    function: str
    args: tuple[str, ...]
    rows: int
    segments: Sequence[Segment]
    work: int = 1  # elements read for each one written
    transposes: bool = False  # neighbouring rows read the same cache lines
    context: Mapping[str, Any] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return sum(segment.width for segment in self.segments)


class Run(NamedTuple):
    """`steps` equal steps of `length` elements within a segment, from the row's column `start`."""

    segment: int
    start: int
    steps: int
    length: int
    first_step: int  # among those of the whole row


@dataclass(frozen=True)
class Sweep:
    """A stage divided among tasks or work items."""

    stage: Stage
    runs: tuple[Run, ...]
    task_rows: int
    pieces: int  # of a row

    @property
    def steps(self) -> int:
        """In one row."""
        return sum(run.steps for run in self.runs)


def _runs(segments: Sequence[Segment], lanes: int) -> Iterator[Run]:
    column = step = 0
    for index, segment in enumerate(segments):
        count = 1 if segment.scalar else lanes
        whole, rest = divmod(segment.width, count)
        for steps, length in ((whole, count), (1, rest)):
            if steps and length:
                yield Run(index, column, steps, length, step)
                column, step = column + steps * length, step + steps


def _sweep(stage: Stage, params: Params) -> Sweep:
    runs = tuple(_runs(stage.segments, params["lanes"]))
    elements = max(params["lanes"], params.get("task", 0) // stage.work)
    # 16 rows use the whole of each cache line that a transposing task reads.
    task_rows = min(stage.rows, max(16 if stage.transposes else 1, elements // stage.width))
    return Sweep(stage, runs, task_rows, ceil_div(stage.width * task_rows, max(elements, task_rows * params["lanes"])))


class Sweeping(Algorithm[P]):
    """An algorithm of one or more stages, whose template gives the body of each."""

    template: str

    def stages(self, problem: P, params: Params) -> Sequence[Stage]:
        raise NotImplementedError

    def scratch(self, problem: P, params: Params) -> tuple[Buffer, ...]:
        return ()

    def space(self, problem: P, target: Target) -> Space:
        if target.language == "c":
            lanes = [count for count in (16, 8, 4) if 4 * count <= target.vector_bytes]
            return {"lanes": lanes, "task": (8192, 1024, 2048, 32768, 131072)}
        return {
            "lanes": (4, 1, 2, 8, 16),
            "local": [n for n in (64, 16, 128, 256) if n <= target.max_work_group] or [1],
        }

    def guesses(self, problem: P, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        first = {name: values[0] for name, values in space.items()}
        if target.has("gpu") and 128 in space["local"]:
            first["local"] = 128
        return [first | {"lanes": lanes} for lanes in space["lanes"]]

    def cost(self, problem: P, target: Target, params: Params) -> float:
        """The memory traffic, and the steps. On a GPU, steps beyond 16 bytes no longer coalesce."""
        rates = target.rates
        # A step takes a work item about 11 instructions, and a core little more than a cycle.
        steps_a_second = rates.clock * (rates.lanes / 11 if target.has("gpu") else 1 / 1.2)
        seconds = problem.bytes_moved / rates.bandwidth
        for stage in self.stages(problem, params):
            sweep = _sweep(stage, params)
            steps = stage.rows * sweep.steps * stage.work * (1 + params["lanes"] / 64)
            if target.has("gpu"):
                steps *= max(1, params["lanes"] / 4) ** 2
                seconds += stage.work * rates.load_latency
            elif stage.transposes:
                steps *= params["lanes"]  # each lane is a load of its own
            seconds += rates.launch + steps / (steps_a_second * target.cores)
        return seconds

    def blueprint(self, problem: P, target: Target, params: Params) -> Blueprint:
        sweeps = [_sweep(stage, params) for stage in self.stages(problem, params)]
        launches = []
        for sweep in sweeps:
            stage, local = sweep.stage, params.get("local")
            if local:
                grid = round_up(stage.rows * sweep.steps, local)
            else:
                grid = ceil_div(stage.rows, sweep.task_rows) * sweep.pieces
            launches.append(Launch(stage.function, stage.args, stage.args[-1:], (grid,), (local,) if local else None))
        context = dict(itertools.chain.from_iterable(sweep.stage.context.items() for sweep in sweeps))
        return Blueprint(
            self.template, context | {"sweeps": sweeps}, tuple(launches), (), self.scratch(problem, params)
        )
