"""Reductions in OpenCL.

A *team* of work items takes one part of a set. Each member summarizes every `team`-th vector, and the members'
summaries are merged pairwise in local memory. A work group holds several teams, for neighbouring sets.

A vector's lanes lie along the set's run. Where a set is a single column, they are neighbouring sets instead.
"""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.dialects.opencl_vectors import OpenCLVectors
from kernelwright.gen.expressions import Expr, coordinates, offset
from kernelwright.gen.kernel import Buffer, Params, ceil_div
from kernelwright.gen.reduction.base import ReductionAlgorithm, assembled, line_length, part_length, powers_of_two
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.reduction import Normalization, Reduction, Sets
from kernelwright.ops.sizes import Size, bounds, typical

MAX_PARTS = MAX_TEAM = 256
BLOCK = 8  # vectors that a work item loads together, and holds in registers
SUMMARY_FIELDS = 3
SECTOR_BYTES = 32  # the least that a GPU fetches


class Tiling(NamedTuple):
    """A *slot* is what one team reduces: a set, or a vector of sets. Its vectors are numbered by `position`."""

    sets: Sets
    lanes: int
    team: int
    items: int  # in a work group
    wanted_parts: int

    def typical(self) -> "Tiling":
        return self._replace(sets=Sets._make(map(typical, self.sets)))

    @property
    def lanes_share_a_set(self) -> bool:
        return bool(self.sets.run != 1)

    @property
    def slot_width(self) -> Any:
        return self.sets.run if self.lanes_share_a_set else self.lanes

    @property
    def slots(self) -> Any:
        return self.sets.outer * self.sets.row // self.slot_width

    @property
    def positions(self) -> Any:
        return self.sets.length * self.slot_width // self.lanes

    @property
    def part(self) -> Any:
        return part_length(self.positions, self.wanted_parts, BLOCK * self.team, multiple=self.team)

    @property
    def parts(self) -> Any:
        return ceil_div(self.positions, self.part)

    @property
    def split(self) -> bool:
        return bool(self.parts != 1 or isinstance(self.positions, Size))

    @property
    def block(self) -> int:
        return int(min(BLOCK, bounds(ceil_div(self.part, self.team))[1]))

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

    def places(self, vectors: OpenCLVectors, position: str) -> str:
        """Where each lane of the vector at that position lies in its set."""
        if not self.lanes_share_a_set or self.lanes == 1:
            return f"all_lanes((float)({position}))"
        return f"{vectors.join([str(lane) for lane in range(self.lanes)])} + (float)({Expr(position) * self.lanes})"

    @property
    def swaps(self) -> list[str]:
        """The swizzles that exchange halves, quarters and so on, down to neighbouring lanes."""
        distances = [self.lanes >> bits for bits in range(1, self.lanes.bit_length()) if self.lanes_share_a_set]
        return ["s" + "".join(f"{lane ^ distance:x}" for lane in range(self.lanes)) for distance in distances]


def _tiling(problem: Reduction, params: Params) -> Tiling:
    return Tiling(problem.sets, params["lanes"], params["team"], params["items"], params["parts"])


class Teams(ReductionAlgorithm):
    name = "teams"

    def space(self, problem: Reduction, target: Target) -> Space:
        sets, line = problem.sets, line_length(problem)
        stretches = [line, sets.run] if sets.run != 1 else [line]
        return {
            "lanes": [lanes for lanes in (1, 2, 4, 8, 16) if all(stretch % lanes == 0 for stretch in stretches)],
            "team": powers_of_two(sets.size, min(MAX_TEAM, target.max_work_group)),
            "items": [items for items in (1, 16, 64, 128, 256) if items <= target.max_work_group],
            "parts": powers_of_two(ceil_div(sets.size, 16), MAX_PARTS),
        }

    def legal(self, problem: Reduction, target: Target, params: Params) -> bool:
        if params["team"] > params["items"]:
            return False
        tiling = _tiling(problem, params).typical()
        local_bytes = (tiling.team > 1) * tiling.items * SUMMARY_FIELDS * 4 * tiling.lanes
        return (
            tiling.team * params["parts"] < 2 * tiling.positions
            and 2 * local_bytes <= target.local_memory  # leaves room for the compiler's padding
            and tiling.groups * tiling.parts * tiling.items < 2**31
        )

    def candidates(self, problem: Reduction, target: Target) -> Iterable[Params]:
        space = dict(self.space(problem, target))
        if target.has("gpu"):  # vectors of 16 bytes, in work groups that fill a warp
            widest = [lanes for lanes in space["lanes"] if int(lanes) * DTYPES[problem.dtype].itemsize <= 16]
            space |= {"lanes": widest[-2:], "items": space["items"][-2:]}
        else:  # a CPU driver runs work items one after another, and gains nothing from a team
            space |= {"lanes": space["lanes"][-1:], "team": (1,), "items": space["items"][:2]}
        return (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))

    def cost(self, problem: Reduction, target: Target, params: Params) -> float:
        tiling = _tiling(problem, params).typical()
        launches = 1 + (tiling.split or isinstance(problem.sets.size, Size))
        seconds = _gpu_seconds if target.has("gpu") else _cpu_seconds
        return launches * target.rates.launch + seconds(problem.at_typical_sizes, target, tiling)

    def blueprint(self, problem: Reduction, target: Target, params: Params) -> Blueprint:
        tiling = _tiling(problem, params)
        floats = tiling.parts * tiling.slots * SUMMARY_FIELDS * tiling.lanes
        partials = [Buffer("partials", "f32", floats, "scratch")] * tiling.split
        one_part = tiling.groups * tiling.items
        grids = one_part * tiling.parts, one_part * (tiling.parts if isinstance(problem, Normalization) else 1)
        return assembled(problem, "reduction/opencl/teams.mako", tiling, grids, partials, local=(tiling.items,))


def _gpu_seconds(problem: Reduction, target: Target, tiling: Tiling) -> float:
    """The traffic, and the waits for loads and barriers that other resident work groups do not hide."""
    rates, normalizes, split = target.rates, isinstance(problem, Normalization), tiling.split
    groups, element = tiling.groups * tiling.parts, DTYPES[problem.dtype].itemsize
    teams = min(tiling.teams, tiling.slots)
    stretch = element * (tiling.team * tiling.lanes if tiling.members_adjacent else teams * tiling.slot_width)
    waste = max(1, SECTOR_BYTES / stretch) * (1 + SECTOR_BYTES / stretch / 2)
    traffic = (problem.bytes_moved + normalizes * problem.inputs[0].nbytes) * waste
    traffic += split * groups * teams * (tiling.parts if normalizes else 1) * SUMMARY_FIELDS * 4 * tiling.lanes
    # One compute unit can draw about twice its share of the bandwidth.
    moving = traffic / (rates.unit_bandwidth * min(target.cores, 2 * groups))

    blocks = ceil_div(tiling.part, tiling.team * BLOCK) * (1 + 2 * normalizes)
    merges = (tiling.team.bit_length() + len(tiling.swaps)) * (1 + split)
    waits = rates.load_latency * (4 * blocks + merges + 2 * split * ceil_div(tiling.parts, tiling.team))
    waiting = waits * ceil_div(groups * tiling.items, target.cores * rates.register_file // 64)
    return float(max(moving, waiting) + min(moving, waiting) / 2)


def _cpu_seconds(problem: Reduction, target: Target, tiling: Tiling) -> float:
    merges = 20 * (tiling.team + tiling.parts)
    group_cycles = 500 + min(tiling.teams, tiling.slots) * (10 * tiling.part + merges)
    rounds = ceil_div(tiling.groups * tiling.parts, target.cores) + 0.2
    return float(rounds * group_cycles / target.rates.clock + problem.bytes_moved / target.rates.bandwidth)
