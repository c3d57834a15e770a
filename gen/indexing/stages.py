"""What the algorithms on single elements share: one way to divide a launch among work items or tasks.

A kernel is a few *stages*, each one launch over a matrix. A *unit*, which is a work item or a task, takes a piece of
each of a few rows. The parameter `share` is about how many elements that makes.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, P, Space, all_points
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.sizes import Extent, bounds, larger, smaller, typical

MAX_PARTS = 512


class Stage(NamedTuple):
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    rows: Extent
    width: Extent = 1
    work: Extent = 1  # the steps, one after another, that each entry of the matrix takes
    widest: int = 2**30  # the most columns that one unit may take


class Division(NamedTuple):
    """A stage among its units. templates/indexing/stages.mako walks it."""

    stage: Stage
    share: int

    @property
    def piece(self) -> Extent:
        return smaller(self.stage.width, self.longest_piece)

    @property
    def longest_piece(self) -> int:
        return int(min(self.share, self.stage.widest, bounds(self.stage.width)[1]))

    @property
    def pieces(self) -> Extent:
        """Of one row."""
        return ceil_div(self.stage.width, self.longest_piece)

    @property
    def batch(self) -> Extent:
        """The rows that a unit takes."""
        return 1 if self.share == 1 else larger(1, self.share // (self.piece * self.stage.work))

    @property
    def units(self) -> Extent:
        return ceil_div(self.stage.rows, self.batch) * self.pieces

    @property
    def first_row(self) -> Expr:
        return Expr("unit") // self.pieces * self.batch

    @property
    def first_column(self) -> Expr:
        return Expr("unit") % self.pieces * self.longest_piece

    @property
    def first_element(self) -> Expr:
        """In a stage of one row."""
        return Expr("unit") * self.longest_piece

    def launch(self, function: str, local: int | None) -> Launch:
        reads, writes = self.stage[:2]
        grid = round_up(larger(1, self.units), local or 1)  # a scatter may have no updates
        return Launch(function, reads + writes, writes, (grid,), (local,) if local else None)


def part_counts(length: Extent) -> list[int]:
    """The numbers of parts that a line of this length may be split into."""
    return [parts for parts in (1, 8, 64, MAX_PARTS) if parts == 1 or parts <= typical(length)]


class Staged(Algorithm[P]):
    """An algorithm whose template has a launched function for each stage."""

    template: str
    open_sizes = True

    def stages(self, problem: P, params: Params) -> Mapping[str, Stage]:
        """By the names of their functions, in the order of running."""
        raise NotImplementedError

    def context(self, problem: P, target: Target, params: Params) -> Mapping[str, Any]:
        raise NotImplementedError

    def scratch(self, problem: P, params: Params) -> Sequence[Buffer]:
        return ()

    def space(self, problem: P, target: Target) -> Space:
        if not DIALECTS[target.language].work_groups:
            return {"share": (16384, 2048, 131072)}
        sizes = [items for items in (64, 16, 256) if items <= target.max_work_group]
        return {"share": (1, 4, 256), "local": sizes or [1]}

    def guesses(self, problem: P, target: Target) -> Iterable[Params]:
        space = dict(self.space(problem, target))
        if "local" not in space:
            space["share"] = space["share"][:1]
        return all_points(space)

    def cost(self, problem: P, target: Target, params: Params) -> float:
        rates, stages = target.rates, self.stages(problem, params).values()
        seconds = sum(_seconds(Division(stage, params["share"]), target, params.get("local", 1)) for stage in stages)
        return float(seconds + len(stages) * rates.launch + typical(problem.bytes_moved) / rates.bandwidth)

    def blueprint(self, problem: P, target: Target, params: Params) -> Blueprint:
        divisions = {name: Division(stage, params["share"]) for name, stage in self.stages(problem, params).items()}
        launches = tuple(division.launch(name, params.get("local")) for name, division in divisions.items())
        context = {"divisions": divisions, "dtype": DTYPES[problem.inputs[0].dtype]}
        context |= self.context(problem, target, params)
        return Blueprint(self.template, context, launches, (), tuple(self.scratch(problem, params)))


def _seconds(division: Division, target: Target, local: int) -> float:
    """On a GPU each step waits for a load, and only other resident work items hide that."""
    rates, groups = target.rates, ceil_div(typical(division.units), local)
    rows = min(typical(division.batch), typical(division.stage.rows))
    steps = rows * (4 + typical(division.piece) * typical(division.stage.work))
    if not target.has("gpu"):
        return ceil_div(groups, target.cores) * (200 + min(local, typical(division.units)) * steps) / rates.clock
    resident_groups = min(16, max(1, rates.register_file // 32 // local))
    coalescing = max(1, typical(division.piece) / 4)
    return ceil_div(groups, target.cores * resident_groups) * steps * coalescing * rates.load_latency
