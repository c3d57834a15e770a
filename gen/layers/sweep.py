"""One way through memory for every operator whose outputs are independent.

The output is a matrix. Each row is a few segments, such as the inputs of a join, and each segment is walked
in vectors, with one shorter step at its end, or single elements if its width is open.
A work item takes one step. A thread's task takes a piece of each of a few rows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, P, Space
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.expressions import Expr, coordinates
from kernelwright.gen.kernel import Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops import Problem
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.sizes import Extent, Size, common_factor, larger, smaller


class Segment(NamedTuple):
    width: Extent
    scalar: bool = False  # taken one element at a time: at a border, neighbouring lanes need different code
    repeatable: bool = False  # an output may be stored twice, so a task's last vector may overlap the one before


class Sweep(NamedTuple):
    """An operator's output as a matrix, and what its template needs to compute one step."""

    function: str
    rows: Extent
    segments: Sequence[Segment]
    context: Mapping[str, Any]
    work: int = 1  # elements read for each one written
    transposes: bool = False  # neighbouring rows read the same cache lines

    @property
    def width(self) -> Extent:
        return sum(segment.width for segment in self.segments)


def row_coordinates(sizes: Sequence[Extent]) -> list[Expr]:
    """The place of `row` on each of the axes that it counts through."""
    return [place.cast("int") for place in coordinates("row", sizes)]


class Run(NamedTuple):
    """`steps` equal steps of `length` elements within a segment, from the row's column `start`."""

    segment: int
    start: Extent
    steps: Extent
    length: int
    first_step: Extent  # among those of the whole row
    last_start: "Extent | None" = None  # of its last step, if that may overlap the one before

    def column(self, step: str | Expr) -> Expr:
        """Where the run's step of that number starts."""
        column = Expr(self.start) + Expr(step) * self.length
        return column if self.last_start is None else Expr(f"MIN({column}, {self.last_start})")

    @property
    def item_column(self) -> Expr:
        return self.column(Expr("step_in_row") - self.first_step)

    def multiple(self, *terms: Extent) -> int:
        """A number that divides each step's column, and its sum with any multiples of the terms."""
        return common_factor(self.start, self.length, 0 if self.last_start is None else self.last_start, *terms)


class Schedule(NamedTuple):
    """A sweep divided among work items or tasks."""

    rows: Extent
    width: Extent
    runs: tuple[Run, ...]
    task_rows: Extent
    pieces: Extent  # of a row

    @property
    def steps(self) -> Extent:
        """In one row."""
        return sum(run.steps for run in self.runs)

    @property
    def row_stride(self) -> Extent:
        return self.width if self.rows != 1 else 0

    @property
    def item_row(self) -> Expr:
        return Expr("item") // self.steps

    @property
    def step_in_row(self) -> Expr:
        return Expr("item") % self.steps

    @property
    def task_piece(self) -> Expr:
        return Expr("task") % self.pieces

    @property
    def task_first_row(self) -> Expr:
        return Expr("task") // self.pieces * self.task_rows

    def piece_steps(self, run: Run) -> tuple[Expr, str]:
        """The first of a run's steps that a task's `piece` takes, and the end of them."""
        share = ceil_div(run.steps, self.pieces)
        return Expr("piece") * share, f"MIN({(Expr('piece') + 1) * share}, {run.steps})"


def _runs(segments: Sequence[Segment], lanes: int, may_overlap: bool) -> Iterator[Run]:
    column: Extent = 0
    step: Extent = 0
    for index, segment in enumerate(segments):
        count = 1 if segment.scalar else lanes
        whole, rest = segment.width // count, segment.width % count
        if may_overlap and segment.repeatable and isinstance(rest, Size):
            # Single elements are left only for a segment that is shorter than a vector.
            fills = smaller(1, whole)
            steps, singles = ceil_div(segment.width, count) * fills, rest * (1 - fills)
            yield Run(index, column, steps, count, step, column + segment.width - count)
            yield Run(index, column, singles, 1, step + steps)
            column, step = column + segment.width, step + steps + singles
            continue
        for steps, length in ((whole, count), (rest, 1) if isinstance(rest, Size) else (1, rest)):
            if steps != 0 and length:
                yield Run(index, column, steps, length, step)
                column, step = column + steps * length, step + steps


def _schedule(sweep: Sweep, params: Params) -> Schedule:
    elements = max(params["lanes"], params.get("task", 0) // sweep.work)
    # 16 rows use the whole of each cache line that a transposing task reads.
    task_rows = smaller(sweep.rows, larger(16 if sweep.transposes else 1, elements // sweep.width))
    pieces = ceil_div(sweep.width * task_rows, larger(elements, task_rows * params["lanes"]))
    runs = tuple(_runs(sweep.segments, params["lanes"], may_overlap="task" in params))
    return Schedule(sweep.rows, sweep.width, runs, task_rows, pieces)


def _coalesced_lanes(problem: Problem, sweep: Sweep, target: Target) -> int:
    """The most that a step should take on a GPU. On NVIDIA's, an aligned vector of up to 16 bytes is one access."""
    lanes = 16 // max(DTYPES[tensor.dtype].itemsize for tensor in problem.inputs + problem.outputs)
    aligned = not sweep.transposes and (sweep.rows == 1 or all(each.width % lanes == 0 for each in sweep.segments))
    return max(4, lanes) if aligned and target.has("nvidia") else 4


class Sweeping(Algorithm[P]):
    """An algorithm whose template gives the body of one step."""

    template: str
    open_sizes = True

    def sweep(self, problem: P) -> Sweep:
        raise NotImplementedError

    def space(self, problem: P, target: Target) -> Space:
        if DIALECTS[target.language].work_groups:
            sizes = [items for items in (64, 16, 128, 256) if items <= target.max_work_group]
            return {"lanes": (4, 1, 2, 8, 16), "local": sizes or [1]}
        lanes = [count for count in (16, 8, 4) if 4 * count <= target.vector_bytes]
        return {"lanes": lanes, "task": (8192, 1024, 2048, 32768, 131072)}

    def guesses(self, problem: P, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        first = {name: values[0] for name, values in space.items()}
        if target.has("gpu"):
            first["local"] = max(items for items in space["local"] if int(items) <= target.rates.streaming_group)
        return [first | {"lanes": lanes} for lanes in space["lanes"]]

    def cost(self, problem: P, target: Target, params: Params) -> float:
        """The memory traffic, and the steps. On a GPU, steps beyond 16 bytes no longer coalesce."""
        rates, problem = target.rates, problem.at_typical_sizes
        # A step takes a work item about 11 instructions, and a core little more than a cycle.
        steps_a_second = rates.clock * (rates.lanes / 11 if target.has("gpu") else 1 / 1.2)
        sweep, traffic = (
            self.sweep(problem),
            rates.fetch_cycles(problem.bytes_moved / target.cores, problem.bytes_moved),
        )
        seconds = rates.launch + traffic / rates.clock
        steps = sweep.rows * _schedule(sweep, params).steps * sweep.work * (1 + params["lanes"] / 64)
        if target.has("gpu"):
            steps *= max(1, params["lanes"] / _coalesced_lanes(problem, sweep, target)) ** 2
            seconds += sweep.work * rates.load_latency
        elif sweep.transposes:
            steps *= params["lanes"]  # each lane is a load of its own
        return float(seconds + steps / (steps_a_second * target.cores))

    def blueprint(self, problem: P, target: Target, params: Params) -> Blueprint:
        sweep = self.sweep(problem)
        schedule, local = _schedule(sweep, params), params.get("local")
        if local:
            grid = round_up(sweep.rows * schedule.steps, local)
        else:
            grid = ceil_div(sweep.rows, schedule.task_rows) * schedule.pieces
        arrays = tuple(tensor.name for tensor in problem.inputs + problem.constants + problem.outputs)
        launch = Launch(sweep.function, arrays, ("y",), (grid,), (local,) if local else None)
        return Blueprint(self.template, {**sweep.context, "function": sweep.function, "schedule": schedule}, (launch,))
