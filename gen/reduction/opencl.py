"""Reductions in OpenCL.

A *team* of work items takes one part of a set. Each member summarizes every `team`-th vector, and the members'
summaries are merged pairwise in local memory. A work group holds several teams, for neighbouring sets.

A vector's lanes lie along the set's run, and go on into neighbouring sets if that is shorter. A GPU has nothing to gain
from several lanes for one set, so it *folds* those into one lane of the summary.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.dialects.opencl_vectors import OpenCLVectors
from kernelwright.gen.expressions import Expr, coordinates, offset
from kernelwright.gen.kernel import Buffer, Params, ceil_div
from kernelwright.gen.reduction.base import (
    Operand,
    ReductionAlgorithm,
    assembled,
    line_length,
    operands,
    part_length,
    powers_of_two,
)
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.reduction import Normalization, Reduction, Sets
from kernelwright.ops.sizes import Size, bounds, common_factor, typical

MAX_PARTS, MAX_TEAM = 1024, 256
BLOCK = 8  # vectors that a work item usually loads together, and holds in registers
SUMMARY_FIELDS = 3
SECTOR_BYTES = 32  # the least that a GPU fetches


class Tiling(NamedTuple):
    """A *slot* is what one team reduces: a set, or a vector of sets. Its vectors are numbered by `position`."""

    sets: Sets
    lanes: int
    team: int
    items: int  # in a work group
    wanted_parts: int
    longest_block: int
    may_fold: bool

    def typical(self) -> "Tiling":
        return self._replace(sets=Sets._make(map(typical, self.sets)))

    @property
    def set_lanes(self) -> int:
        """The lanes of a vector that belong to one set."""
        return common_factor(self.lanes, self.sets.run)

    @property
    def slot_sets(self) -> int:
        return self.lanes // self.set_lanes

    @property
    def folds(self) -> int:
        """A vector is taken apart into so many, each with the lanes of a summary."""
        return self.set_lanes if self.may_fold else 1

    @property
    def summary_lanes(self) -> int:
        return self.lanes // self.folds

    @property
    def slot_width(self) -> Any:
        return self.sets.run * self.slot_sets

    @property
    def slots(self) -> Any:
        return self.sets.outer * self.sets.row // self.slot_width

    @property
    def positions(self) -> Any:
        return self.sets.length * self.slot_width // self.lanes

    @property
    def part(self) -> Any:
        return part_length(self.positions, self.wanted_parts, self.longest_block * self.team, multiple=self.team)

    @property
    def parts(self) -> Any:
        return ceil_div(self.positions, self.part)

    @property
    def split(self) -> bool:
        return bool(self.parts != 1 or isinstance(self.positions, Size))

    @property
    def block(self) -> int:
        return int(min(self.longest_block, bounds(ceil_div(self.part, self.team))[1]))

    @property
    def has_short_blocks(self) -> bool:
        return bool(self.positions % self.part != 0 or self.part % (self.block * self.team) != 0)

    @property
    def teams(self) -> int:
        """In a work group."""
        return self.items // self.team

    @property
    def groups(self) -> Any:
        """Work groups for each part."""
        return ceil_div(self.slots, self.teams)

    @property
    def members_adjacent(self) -> bool:
        """Whether neighbouring work items are of one team, rather than of neighbouring teams.

        Either way, they are those that read neighbouring addresses.
        """
        return self.sets.contiguous

    @property
    def member_stride(self) -> int:
        return 1 if self.members_adjacent else self.teams

    @property
    def place(self) -> dict[str, Expr]:
        """A work item's `member` of its team, its team's `slot`, and its work group's `part`."""
        if self.members_adjacent:
            team, member = coordinates("item", [self.teams, self.team])
        else:
            member, team = coordinates("item", [self.team, self.teams])
        part, group = coordinates("group", [self.parts, self.groups])
        return {"member": member, "slot": group * self.teams + team, "part": part}

    @property
    def element_index(self) -> Expr:
        """Of the first element of the vector at `position` in `slot`."""
        sets = self.sets
        outer, column = coordinates("slot", [sets.outer, sets.row // self.slot_width])
        row, vector = coordinates("position", [sets.length, self.slot_width // self.lanes])
        return offset([outer, column, row, vector], [sets.length * sets.row, self.slot_width, sets.row, self.lanes])

    def keeps_its_place(self, shape: Sequence[Any], whole: Sequence[Any]) -> bool:
        """Whether all of a work item's vectors go with the same values of an operand of this shape."""
        if isinstance(self.part, int) and self.part <= self.team:
            return True
        if self.sets.contiguous or (self.team * self.lanes) % self.slot_width != 0:
            return False
        # A work item then moves down one column, so the operand must be the same in each row.
        first = next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
        return bool(self.sets.row % math.prod(whole[first:]) == 0)

    def fold(self, vector: str, fold: int) -> str:
        """That one of the vectors which a loaded one is taken apart into."""
        lanes = "".join(f"{lane:x}" for lane in range(fold, self.lanes, self.folds))
        return f"{vector}.s{lanes}" if self.folds > 1 else vector

    def unfolded(self, folded: OpenCLVectors, whole: OpenCLVectors, name: str) -> str:
        """The vector whose folds are the variables `name`0, `name`1 and so on."""
        lanes = [folded.lane(f"{name}{lane % self.folds}", lane // self.folds) for lane in range(self.lanes)]
        return whole.join(lanes) if self.folds > 1 else f"{name}0"

    def places(self, vectors: OpenCLVectors, position: str, fold: int) -> str:
        """Where each lane of a fold of the vector at that position lies in its set."""
        first = f"(float)({Expr(position) * self.set_lanes + fold})"
        if self.summary_lanes == self.slot_sets:
            return f"all_lanes({first})"
        return f"{vectors.join([str(lane) for lane in range(self.lanes)])} + {first}"

    @property
    def swaps(self) -> list[str]:
        """Where a summary has several lanes for one set: the swizzles that exchange halves, quarters and so on."""
        distances = [self.lanes >> bits for bits in range(1, (self.summary_lanes // self.slot_sets).bit_length())]
        return ["s" + "".join(f"{lane ^ distance:x}" for lane in range(self.lanes)) for distance in distances]


def _tiling(problem: Reduction, target: Target, params: Params) -> Tiling:
    sizes = (params[name] for name in ("lanes", "team", "items", "parts", "block"))
    return Tiling._make((problem.sets, *sizes, target.has("gpu")))


def _fixed_operands(problem: Reduction, tiling: Tiling) -> list[Operand]:
    return [each for each in operands(problem) if tiling.keeps_its_place(each.shape, problem.input)]


class Teams(ReductionAlgorithm):
    name = "teams"

    def space(self, problem: Reduction, target: Target) -> Space:
        sets, line = problem.sets, line_length(problem)
        spans_sets = sets.run == 1 or (target.has("gpu") and sets.run in (2, 4, 8))
        stretches = [line] if spans_sets else [line, sets.run]
        return {
            "lanes": [lanes for lanes in (1, 2, 4, 8, 16) if all(stretch % lanes == 0 for stretch in stretches)],
            "team": powers_of_two(sets.size, min(MAX_TEAM, target.max_work_group)),
            "items": [items for items in (1, 16, 64, 128, 256) if items <= target.max_work_group],
            "parts": powers_of_two(ceil_div(sets.size, 16), MAX_PARTS),
            "block": (BLOCK, BLOCK // 2),
        }

    def legal(self, problem: Reduction, target: Target, params: Params) -> bool:
        if params["team"] > params["items"]:
            return False
        tiling = _tiling(problem, target, params).typical()
        local_bytes = (tiling.team > 1) * tiling.items * SUMMARY_FIELDS * 4 * tiling.summary_lanes
        return (
            tiling.team * params["parts"] < 2 * tiling.positions
            and 2 * local_bytes <= target.local_memory  # leaves room for the compiler's padding
            and tiling.groups * tiling.parts * tiling.items < 2**31
        )

    def shortlist(self, problem: Reduction, target: Target, space: Space) -> Space:
        if not target.has("gpu"):  # a CPU driver runs work items one after another, and gains nothing from a team
            return {"lanes": space["lanes"][-1:], "team": (1,), "items": space["items"][:2], "block": (BLOCK,)}
        # Vectors of 16 bytes, in work groups that fill a warp.
        widest = [lanes for lanes in space["lanes"] if int(lanes) * DTYPES[problem.dtype].itemsize <= 16]
        return {"lanes": widest[-2:], "items": space["items"][-2:], "block": (BLOCK,)}

    def cost(self, problem: Reduction, target: Target, params: Params) -> float:
        tiling = _tiling(problem, target, params).typical()
        launches = 1 + (tiling.split or isinstance(problem.sets.size, Size))
        seconds = _gpu_seconds if target.has("gpu") else _cpu_seconds
        return launches * target.rates.launch + seconds(problem.at_typical_sizes, target, tiling)

    def blueprint(self, problem: Reduction, target: Target, params: Params) -> Blueprint:
        tiling = _tiling(problem, target, params)
        floats = tiling.parts * tiling.slots * SUMMARY_FIELDS * tiling.summary_lanes
        partials = [Buffer("partials", "f32", floats, "scratch")] * tiling.split
        one_part = tiling.groups * tiling.items
        grids = one_part * tiling.parts, one_part * (tiling.parts if isinstance(problem, Normalization) else 1)
        blueprint = assembled(problem, "reduction/opencl/teams.mako", tiling, grids, partials, local=(tiling.items,))
        context = {
            "lanes": tiling.summary_lanes,  # which the statistics are written for
            "fixed_operands": _fixed_operands(problem, tiling),
        }
        return replace(blueprint, context={**blueprint.context, **context})


def _gpu_seconds(problem: Reduction, target: Target, tiling: Tiling) -> float:
    """The traffic, and the waits for loads and barriers that other resident work groups do not hide."""
    rates, normalizes, split = target.rates, isinstance(problem, Normalization), tiling.split
    groups, element = tiling.groups * tiling.parts, DTYPES[problem.dtype].itemsize
    teams = min(tiling.teams, tiling.slots)
    stretch = element * (tiling.team * tiling.lanes if tiling.members_adjacent else teams * tiling.slot_width)
    waste = max(1, SECTOR_BYTES / stretch) * (1 + SECTOR_BYTES / stretch / 2)
    traffic = (problem.bytes_moved + normalizes * problem.inputs[0].nbytes) * waste
    traffic += split * groups * teams * (tiling.parts if normalizes else 1) * SUMMARY_FIELDS * 4 * tiling.summary_lanes
    # One compute unit can draw about twice its share of the bandwidth.
    moving = traffic / (rates.unit_bandwidth * min(target.cores, 2 * groups))

    blocks = ceil_div(tiling.part, tiling.team * BLOCK) * (1 + 2 * normalizes)
    merges = (tiling.team.bit_length() + len(tiling.swaps)) * (1 + split)
    merges += 2 * split * ceil_div(tiling.parts, tiling.team)
    # A work item merges about three lanes of a summary in the time that it waits for a barrier.
    waits = rates.load_latency * (4 * blocks + merges * max(1, tiling.summary_lanes / 3))
    if len(_fixed_operands(problem, tiling)) < len(operands(problem)):  # each vector then waits for its own
        waits += rates.load_latency * 2 * ceil_div(tiling.part, tiling.team)
    waiting = waits * ceil_div(groups * tiling.items, target.cores * rates.register_file // 64)
    return float(max(moving, waiting) + min(moving, waiting) / 2)


def _cpu_seconds(problem: Reduction, target: Target, tiling: Tiling) -> float:
    merges = 20 * (tiling.team + tiling.parts)
    group_cycles = 500 + min(tiling.teams, tiling.slots) * (10 * tiling.part + merges)
    rounds = ceil_div(tiling.groups * tiling.parts, target.cores) + 0.2
    return float(rounds * group_cycles / target.rates.clock + problem.bytes_moved / target.rates.bandwidth)
