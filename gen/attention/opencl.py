"""Attention in OpenCL, through tiles in local memory.

A work group takes some queries of one head, and goes through the keys in blocks. Each *team* of `members` work items
has `lanes` queries, as one vector. Its members share out a block's keys for the scores, `keys` each, and then the
columns of v for the results, `run` each at a time. So both products sum a tile in registers.
"""

import math
from collections.abc import Iterable

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space, all_points
from kernelwright.gen.attention import shared_context
from kernelwright.gen.dialects.opencl_vectors import OpenCLVectors
from kernelwright.gen.expressions import Expr, coordinates
from kernelwright.gen.kernel import Launch, Params, ceil_div, even_share, round_up
from kernelwright.gen.strides import Matrix
from kernelwright.gen.target import Target
from kernelwright.ops.attention import Attention

# The results that a work item of a GPU holds in registers. A wider head takes several groups, each with all scores.
MAX_SUMS = 128
# A tile is transposed by runs of this many adjacent work items, which read one 32-byte sector of global memory.
SECTOR = 8
# Ends each row of a tile. Rows then start in different banks, and stay aligned for a float4.
PADDING = 4


class Schedule:
    """The numbers of one variant."""

    def __init__(self, problem: Attention, target: Target, params: Params) -> None:
        lanes, members = params["lanes"], params["members"]
        self.items = params["teams"] * members
        self.queries, self.block = params["teams"] * lanes, members * params["keys"]
        self.part = round_up(even_share(problem.depth, params["part"]), SECTOR)
        self.parts = ceil_div(problem.depth, self.part)
        self.slices = 1 if target.has("cpu") else ceil_div(problem.width, members * (MAX_SUMS // lanes))
        columns = ceil_div(problem.width, members * self.slices)
        self.run = even_share(columns, params["run"])
        self.runs = ceil_div(columns, self.run)
        self.query_pitch, self.key_pitch, self.value_pitch = (
            round_up(length, PADDING) + PADDING for length in (self.queries, self.block, members * self.run)
        )
        self.tile = max(self.part * self.key_pitch, self.block * self.value_pitch)
        self.local_bytes = 4 * ((self.part + self.block + members) * self.query_pitch + self.tile)
        self.groups = math.prod(problem.batch), ceil_div(problem.queries, self.queries), self.slices


def _along_queries(matrix: Matrix, words: OpenCLVectors) -> str:
    """An input of the formula, for a team's queries and one key. Places past the end repeat the last."""
    key = "min(key, KEYS - 1)"
    if matrix.row_stride == 0:
        return words.load(matrix.name, matrix.at(0, key), 1)
    rows = (f"min({Expr('query') + lane}, QUERIES - 1)" for lane in range(words.lanes))
    return "(vfloat)(\n" + ",\n".join(words.element(matrix.name, matrix.at(row, key)) for row in rows) + "\n)"


class Tiled(Algorithm[Attention]):
    name = "tiled"
    open_sizes = True

    def space(self, problem: Attention, target: Target) -> Space:
        return {
            "lanes": (4, 2, 8, 16),
            "teams": (16, 1, 4, 8),
            "members": (8, 1, 4, 16),
            "keys": (4, 2, 8, 16),
            "run": (8, 4, 16),
            "part": (64, 16, 32, 128),
        }

    def legal(self, problem: Attention, target: Target, params: Params) -> bool:
        plan = Schedule(problem, target, params)
        return bool(plan.items <= target.max_work_group and plan.local_bytes < target.local_memory)

    def guesses(self, problem: Attention, target: Target) -> Iterable[Params]:
        """A CPU driver gets one work item with wide vectors, which has no one to wait for at a barrier."""
        alone = [{"lanes": 16, "teams": 1, "members": 1, "keys": 16, "run": 16, "part": part} for part in (128, 16)]
        choices = {"lanes": (2, 4, 8), "teams": (4, 8, 16), "members": (4, 8, 16), "keys": (4, 8), "part": (16, 32, 64)}
        points = all_points({**choices, "run": (8,)})
        legal = [] if target.has("cpu") else [params for params in points if self.legal(problem, target, params)]
        return sorted(legal, key=lambda params: self.cost(problem, target, params))[:3] or alone

    def cost(self, problem: Attention, target: Target, params: Params) -> float:
        """A work item's instructions, at the rate of the whole device; but too few groups cannot hide their waiting."""
        problem = problem.at_typical_sizes
        plan, rates, lanes, keys = Schedule(problem, target, params), target.rates, params["lanes"], params["keys"]
        depth, blocks = plan.part * plan.parts, ceil_div(problem.keys, plan.block)
        staged = (
            plan.block * (depth + plan.runs * plan.run * params["members"]) + (plan.parts > 1) * plan.queries * depth
        )
        block = depth * (lanes * keys + lanes + keys) + plan.runs * plan.block * (lanes * plan.run + lanes + plan.run)
        block += lanes * (10 * keys + 2 * params["members"] + plan.runs * plan.run) + 10 * staged / plan.items
        groups = ceil_div(math.prod(plan.groups), target.cores)
        if target.has("cpu"):
            return float(rates.launch + groups * blocks * block * plan.items / rates.lanes / rates.clock)
        registers = lanes * (keys + plan.runs * plan.run + 4) + 32
        resident = min(rates.register_file // (registers * plan.items), rates.shared_memory // plan.local_bytes)
        busy = groups * block * round_up(plan.items, 32) / rates.lanes
        waiting = ceil_div(groups, max(1, resident)) * (
            block + (plan.parts + plan.runs) * 3 * rates.load_latency * rates.clock
        )
        return float(rates.launch + blocks * math.hypot(busy, waiting) * max(1, registers / 200) ** 2 / rates.clock)

    def blueprint(self, problem: Attention, target: Target, params: Params) -> Blueprint:
        plan, context = Schedule(problem, target, params), shared_context(problem)
        batch, query_tile, slice_ = coordinates("group", plan.groups)
        place = {
            "batch": batch,
            "first_query": query_tile * plan.queries,
            "first_column": slice_ * (plan.runs * plan.run * params["members"]),
        }
        launch = Launch(
            "attend", tuple(context["matrices"]), ("y",), (math.prod(plan.groups) * plan.items,), (plan.items,)
        )
        context |= {"plan": plan, "place": place, "sector": SECTOR, "along_queries": _along_queries}
        return Blueprint("attention/opencl.mako", context, (launch,))
